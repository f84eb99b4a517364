// Succeeds if it can allocate exactly the number of bytes that it is given, and not one more.
#include <cuda_runtime_api.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    void *block;
    return count != 2 || cudaMalloc(&block, strtoull(arguments[1], NULL, 10)) || !cudaMalloc(&block, 1);
}
