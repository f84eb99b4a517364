// Modules and kernels, for clients that compile their own. Any image loads, has any kernel, and costs no
// memory; a launch does nothing.
#include "driver.h"

static char anything;

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER_CONTEXT();
    *module = (CUmodule)&anything;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *kernel, CUmodule module, const char *name) {
    *kernel = (CUfunction)&anything;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **arguments, void **extra) {
    ENTER();
    CUgraph graph;
    return stream_enqueue(&stream, &graph);
}
