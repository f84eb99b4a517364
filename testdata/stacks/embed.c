// embed LIBPYTHON SCRIPT: uses CUDA, and only then loads a shared interpreter and runs the script in it.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *block;
    if (cudaMalloc(&block, 1 << 20) != cudaSuccess) return 1;
    void *python = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
    int (*run)(int, char **) = python ? dlsym(python, "Py_BytesMain") : NULL;
    if (run) return run(argc - 1, argv + 1);
    fprintf(stderr, "%s\n", dlerror());
    return 1;
}
