// pairs LIVE THREADS newest|any: for each line of input, prints the nanoseconds that one cuMemAlloc and
// one cuMemFree take a thread, 20 frames deep and with LIVE blocks held. Each free is of the thread's
// newest block, or of one picked at random.
#include <cuda.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { DEPTH = 20, PAIRS = 200000, BLOCK_BYTES = 512 };

struct share {
    pthread_t thread;
    CUdeviceptr *blocks;
    size_t count, candidates;
    uint64_t random;
    double nanoseconds;
} __attribute__((aligned(128)));

static CUcontext context;
static pthread_barrier_t together;

static void check(CUresult result) {
    if (result == CUDA_SUCCESS) return;
    fprintf(stderr, "pairs: CUDA error %d\n", result);
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static __attribute__((noinline)) void descend(struct share *share) {
    void *frames[DEPTH];
    if (backtrace(frames, DEPTH) < DEPTH) {
        descend(share);
        __asm__ volatile(""); // not a tail call
        return;
    }
    pthread_barrier_wait(&together);
    double began = now();
    for (int i = 0; i < PAIRS; i++) {
        share->random = share->random * 6364136223846793005ULL + 1442695040888963407ULL;
        CUdeviceptr *block = &share->blocks[(share->random >> 32) * share->candidates >> 32];
        check(cuMemFree(*block));
        check(cuMemAlloc(block, BLOCK_BYTES));
    }
    share->nanoseconds = (now() - began) / PAIRS;
}

static void *work(void *share) {
    check(cuCtxSetCurrent(context));
    for (;;) {
        descend(share);
        pthread_barrier_wait(&together);
    }
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    size_t live = strtoul(argv[1], NULL, 10);
    size_t threads = strtoul(argv[2], NULL, 10);
    check(cuInit(0));
    check(cuDevicePrimaryCtxRetain(&context, 0));
    check(cuCtxSetCurrent(context));
    pthread_barrier_init(&together, NULL, threads + 1);
    struct share *shares = aligned_alloc(_Alignof(struct share), threads * sizeof *shares);
    for (struct share *share = shares; share < shares + threads; share++) {
        *share = (struct share){.count = live / threads, .blocks = calloc(live, sizeof(CUdeviceptr))};
        share->candidates = strcmp(argv[3], "any") == 0 ? share->count : 1;
        for (size_t i = 0; i < share->count; i++) {
            check(cuMemAlloc(&share->blocks[i], BLOCK_BYTES));
        }
        pthread_create(&share->thread, NULL, work, share);
    }
    while (getchar() != EOF) {
        pthread_barrier_wait(&together);
        pthread_barrier_wait(&together);
        double sum = 0;
        for (size_t i = 0; i < threads; i++) {
            sum += shares[i].nanoseconds;
        }
        printf("%.1f\n", sum / (double)threads);
        fflush(stdout);
    }
    return 0;
}
