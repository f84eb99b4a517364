// The oldest version of glibc's symbols on each machine. cgo/build links against it.
#pragma once

#if defined(__x86_64__)
#define CG_GLIBC_BASE "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define CG_GLIBC_BASE "GLIBC_2.17"
#else
#error "cudaguard runs on x86-64 and aarch64"
#endif
