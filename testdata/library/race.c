// Threads that allocate and free for ever. Once the context exists it prints "ready", and starts when
// its standard input ends.
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 8, HELD = 4 };

static void *race(void *seed) {
    unsigned state = (unsigned)(size_t)seed;
    void *held[HELD] = {0};
    for (;;) {
        void **block = &held[rand_r(&state) % HELD];
        if (cudaFree(*block)) abort();
        *block = NULL;
        cudaError_t error = cudaMalloc(block, 1 + (size_t)rand_r(&state) % (8 << 20));
        if (error && error != cudaErrorMemoryAllocation) abort();
    }
}

int main(void) {
    if (cudaFree(NULL) || puts("ready") < 0 || fflush(stdout)) return 1;
    while (getchar() != EOF) {
    }
    pthread_t thread;
    for (size_t i = 1; i < THREADS; i++)
        if (pthread_create(&thread, NULL, race, (void *)i)) return 1;
    race(NULL);
}
