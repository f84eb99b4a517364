// A library of the kind that Python loads: RTLD_LOCAL, with a CUDA runtime of its own.
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <dlfcn.h>

int plugin_allocate(size_t bytes) {
    void *block;
    return cudaMalloc(&block, bytes);
}

int plugin_last_error(size_t unused) {
    (void)unused;
    return cudaGetLastError();
}

void curl_easy_init(void) {}
void cudnnCreate(void) {}
void cuMemAlloc_v2_and_more(void) {}

// RTLD_DEFAULT includes this library's own scope only if dlsym takes it for the caller.
int find_own_names(size_t unused) {
    (void)unused;
    return dlsym(RTLD_DEFAULT, "curl_easy_init") != curl_easy_init ||
           dlsym(RTLD_DEFAULT, "cudnnCreate") != cudnnCreate ||
           dlsym(RTLD_DEFAULT, "cuMemAlloc_v2_and_more") != cuMemAlloc_v2_and_more ||
           dlsym(RTLD_NEXT, "curl_easy_init") || !dlsym(RTLD_DEFAULT, "cudaMalloc");
}

int open_by_origin(size_t unused) {
    (void)unused;
    void *volatile self = dlopen("$ORIGIN/libplugin.so", RTLD_NOW | RTLD_NOLOAD);
    return !self;
}
