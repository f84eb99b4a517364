#include <cuda_runtime_api.h>

static inline __attribute__((always_inline)) int inlined(void **block) {
    return cudaMalloc(block, 4096) + 1; // the allocation
}

static __attribute__((noinline)) int outer(void **block) {
    return inlined(block) + 1; // the inlined call
}

int main(void) {
    void *block;
    return outer(&block) != 2; // the real call
}
