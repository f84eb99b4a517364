// Takes 8 MiB and prints "ready". Then "hold" waits for its input to close, "churn" allocates and frees for
// ever, and "crowd" does as "hold" with 1,100 children that each take 512 bytes.
#include <assert.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void crowd(void) {
    int done[2];
    char byte = 0;
    void *block;
    assert(pipe(done) == 0);
    // Each new peak has the simulator check on every process, so get the peak out of the way.
    assert(cudaMalloc(&block, 1 << 20) == cudaSuccess && cudaFree(block) == cudaSuccess);
    for (int i = 0; i < 1100; i++) {
        if (fork() == 0) {
            assert(cudaMalloc(&block, 512) == cudaSuccess && write(done[1], &byte, 1) == 1);
            close(STDERR_FILENO);
            _exit(getchar());
        }
        assert(read(done[0], &byte, 1) == 1);
    }
}

int main(int argc, char **argv) {
    void *block;
    assert(argc == 2 && cudaMalloc(&block, 8 << 20) == cudaSuccess);
    if (strcmp(argv[1], "crowd") == 0) crowd();
    puts("ready");
    fflush(stdout);
    while (strcmp(argv[1], "churn") == 0) {
        assert(cudaFree(block) == cudaSuccess && cudaMalloc(&block, 8 << 20) == cudaSuccess);
    }
    getchar();
    return 0;
}
