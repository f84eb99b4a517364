// Speaks as cudaguard-probe does, and can be built to show each fault that doctor must notice.
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef ADDRESS_ERROR
#define ADDRESS_ERROR 0
#endif

int main(int count, char **arguments) {
#ifdef LIFT_QUOTA
    unsetenv("CUDAGUARD_QUOTA");
#endif
    CUcontext context;
    CUdeviceptr blocks[2];
    size_t free_bytes, total_bytes;
    if (count != 3 || cuInit(0) || cuCtxCreate(&context, 0, 0) || cuMemGetInfo(&free_bytes, &total_bytes))
        return 2;

    CUresult result = CUDA_SUCCESS;
    printf("{\"total_bytes\": %zu, \"addresses\": [", total_bytes);
    for (int i = 0; i < 2 && !result; i++) {
        result = cuMemAlloc(&blocks[i], strtoull(arguments[i + 1], NULL, 10));
        if (!result) printf("%s%llu", i ? ", " : "", blocks[i] + ADDRESS_ERROR);
    }
    printf("], \"out_of_memory\": %s}\n", result == CUDA_ERROR_OUT_OF_MEMORY ? "true" : "false");
    return result || cuMemFree(blocks[0]) || cuMemFree(blocks[1]);
}
