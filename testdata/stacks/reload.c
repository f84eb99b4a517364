// Opens each library that is named, allocates from within it, and closes it. The first block is 1 byte
// long, the next 2, and so on. It prints where each library was.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static size_t bytes;

static void allocate(void) {
    void *block;
    if (cudaMalloc(&block, ++bytes) != cudaSuccess) exit(1);
}

int main(int argc, char **argv) {
    cudaFree(NULL);
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        void (*call_back)(void (*)(void)) = library ? dlsym(library, "call_back") : NULL;
        if (!call_back) return 2;
        printf("%p\n", (void *)call_back);
        call_back(allocate);
        dlclose(library);
    }
    return 0;
}
