// Random calls from several threads on several streams, each written to a log before it is made and
// again after: "THREAD alloc? BYTES", "THREAD alloc ADDRESS BYTES STREAM", "THREAD free? ADDRESS",
// "THREAD free ADDRESS". STREAM is "none", "legacy", or a name that only one stream ever has.
//
//   model SEED CALLS LOG      0 calls means for ever. It prints "ready" once it is under way.
#define _GNU_SOURCE
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { THREADS = 4, PLACES = 64, KEPT = 32, LOG_BYTES = 64 << 20 };

enum kind { DEVICE, DIRECT, ASYNC, KINDS };

struct worker {
    int number, streams_made;
    unsigned state;
    char *log, *log_end; // mapped, so that a kill loses none of it and mostly lands in a call
    cudaStream_t stream;
};

static long calls;
static void *places[PLACES]; // shared, so that threads free each other's blocks

static void must(int error) {
    if (error) abort();
}

__attribute__((format(printf, 2, 3))) static void note(struct worker *worker, const char *format, ...) {
    while (worker->log_end - worker->log < 128)
        pause();
    va_list arguments;
    va_start(arguments, format);
    worker->log += vsnprintf(worker->log, 128, format, arguments);
    va_end(arguments);
}

static unsigned pick(struct worker *worker, unsigned choices) {
    return (unsigned)rand_r(&worker->state) % choices;
}

static void release(struct worker *worker, void *block) {
    if (!block) return;
    note(worker, "%d free? %p\n", worker->number, block);
    must(pick(worker, 2) ? cudaFree(block) : cudaFreeAsync(block, worker->stream));
    note(worker, "%d free %p\n", worker->number, block);
}

static void *obtain(struct worker *worker) {
    // No two blocks have one size, so that address and size name a block.
    static size_t made;
    size_t bytes = __atomic_add_fetch(&made, 1, __ATOMIC_RELAXED) + (pick(worker, 4) ? 0 : 8 << 20);
    char stream[32] = "none";
    void *block = NULL;
    note(worker, "%d alloc? %zu\n", worker->number, bytes);
    enum kind kind = pick(worker, KINDS);
    if (kind == DEVICE) must(cudaMalloc(&block, bytes));
    if (kind == DIRECT) must(cuMemAlloc((CUdeviceptr *)&block, bytes));
    if (kind == ASYNC) {
        unsigned which = pick(worker, 3);
        cudaStream_t streams[] = {NULL, cudaStreamPerThread, worker->stream};
        must(cudaMallocAsync(&block, bytes, streams[which]));
        (void)snprintf(stream, sizeof stream, which ? "%d.%d" : "legacy", worker->number,
                       which == 2 ? worker->streams_made : -1);
    }
    note(worker, "%d alloc %p %zu %s\n", worker->number, block, bytes, stream);
    return block;
}

static void *work(void *argument) {
    struct worker *worker = argument;
    must(cudaStreamCreate(&worker->stream));
    for (long call = 0; !calls || call < calls; call++) {
        if (!pick(worker, 100)) {
            must(cudaStreamDestroy(worker->stream));
            must(cudaStreamCreate(&worker->stream));
            worker->streams_made++;
        }
        void *block = pick(worker, 3) ? obtain(worker) : NULL;
        release(worker, __atomic_exchange_n(&places[pick(worker, PLACES)], block, __ATOMIC_ACQ_REL));
    }
    // The last thread to finish frees the others' shared blocks, so each also keeps some of its own.
    for (int i = 0; i < KEPT; i++)
        obtain(worker);
    return NULL;
}

int main(int count, char **arguments) {
    if (count != 4) return 2;
    calls = strtol(arguments[2], NULL, 10);
    int fd = open(arguments[3], O_RDWR | O_CREAT | O_TRUNC, 0600);
    must(fd < 0 || ftruncate(fd, (off_t)THREADS * LOG_BYTES));
    char *log = mmap(NULL, (size_t)THREADS * LOG_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    must(log == MAP_FAILED || cudaFree(NULL));

    struct worker workers[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++, log += LOG_BYTES) {
        workers[i] = (struct worker){
            i, 0, (unsigned)strtoul(arguments[1], NULL, 10) * THREADS + i, log, log + LOG_BYTES, NULL};
        must(pthread_create(&threads[i], NULL, work, &workers[i]));
    }
    must(puts("ready") < 0 || fflush(stdout));
    for (int i = 0; i < THREADS; i++)
        must(pthread_join(threads[i], NULL));
    return 0;
}
