// Compiled once for each build of the driver.
#include "driver.h"

#ifndef VERSION
#define VERSION CUDA_VERSION
#endif

const int built_version = VERSION;
