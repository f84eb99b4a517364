// For shutdown.py.
#include <cuda_runtime_api.h>
#include <stddef.h>

void allocate_once(void) {
    void *block = NULL;
    cudaMalloc(&block, 1);
    cudaFree(block);
}

void allocate_for_ever(void) {
    for (;;) {
        allocate_once();
    }
}
