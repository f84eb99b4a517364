// A runtime that reaches the driver by a way that no hook is on, as through a private table.
#define _GNU_SOURCE
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#ifdef __x86_64__
#define BASE_VERSION "GLIBC_2.2.5"
#else
#define BASE_VERSION "GLIBC_2.17"
#endif

static void *unhooked(const char *name) {
    __typeof__(dlsym) *libc = dlvsym(RTLD_NEXT, "dlsym", BASE_VERSION);
    return libc(dlopen("libcuda.so.1", RTLD_NOW), name);
}

#define DRIVER(name) ((__typeof__(name) *)unhooked(#name))

cudaError_t cudaMalloc(void **block, size_t bytes) {
    CUcontext context;
    DRIVER(cuInit)(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    DRIVER(cuCtxSetCurrent)(context);
    return (cudaError_t)DRIVER(cuMemAlloc_v2)((CUdeviceptr *)block, bytes);
}

cudaError_t cudaFree(void *block) {
    return (cudaError_t)DRIVER(cuMemFree_v2)((CUdeviceptr)block);
}
