// For each line of input, makes events in the pattern of a training step for a while, at five million a
// second or as fast as it can, and prints how many it made.
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { LAYERS = 12, BLOCKS = 20, STEPS = 1000, NANOSECONDS_PER_EVENT = 200 };

static long events;

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static inline __attribute__((always_inline)) CUdeviceptr take(size_t bytes) {
    CUdeviceptr block;
    if (cuMemAlloc(&block, bytes)) exit(1);
    events++;
    return block;
}

static void give(CUdeviceptr block) {
    if (cuMemFree(block)) exit(1);
    events++;
}

// Each layer is a frame deeper, and so has sites of its own.
static __attribute__((noinline)) void layer(int depth) {
    CUdeviceptr saved[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++) {
        CUdeviceptr scratch = take(512 * (i + 1));
        saved[i] = take(4096 * (i % 3 + 1));
        give(scratch);
    }
    if (depth > 1) layer(depth - 1);
    for (size_t i = BLOCKS; i--;) {
        CUdeviceptr gradient = take(4096 * (i % 3 + 1));
        give(saved[i]);
        give(gradient);
    }
}

int main(void) {
    CUcontext context;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
    while (getchar() != EOF) {
        long long began = now();
        events = 0;
        for (int step = 0; step < STEPS; step++) {
            layer(LAYERS);
            while (now() < began + events * NANOSECONDS_PER_EVENT) {
            }
        }
        printf("%ld\n", events);
        fflush(stdout);
    }
    return 0;
}
