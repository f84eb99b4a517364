// Allocates in the way that its argument names, prints what it holds by its own count and the driver's, and
// keeps that until its input closes. It builds against NVIDIA's toolkit and against the simulator.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((size_t)1 << 20)
#define CHECK(call) check((int)(call), #call)

enum { THREADS = 4 };

static void check(int error, const char *call) {
    if (error) {
        fprintf(stderr, "%s: error %d\n", call, error);
        exit(1);
    }
}

static void plain(void) {
    void *block;
    size_t pitch;
    struct cudaPitchedPtr volume;
    cudaArray_t array;
    struct cudaChannelFormatDesc format = cudaCreateChannelDesc(32, 0, 0, 0, cudaChannelFormatKindFloat);
    CHECK(cudaMalloc(&block, 100 * MIB));
    CHECK(cudaFree(block));
    CHECK(cudaMalloc(&block, 64 * MIB + 1));
    CHECK(cudaMallocPitch(&block, &pitch, 1000, 4096));
    CHECK(cudaMalloc3D(&volume, (struct cudaExtent){1000, 64, 64}));
    CHECK(cudaMallocArray(&array, &format, 1024, 1024, 0));
    // Managed memory is kept small: too much of it takes the host down instead of failing.
    CHECK(cudaMallocManaged(&block, 2 * MIB, cudaMemAttachGlobal));
    CHECK(cudaMallocHost(&block, 8 * MIB));
    printf("{\"driver_bytes\": %zu, \"managed_bytes\": %zu, \"pinned_bytes\": %zu}\n",
           64 * MIB + 1 + pitch * 4096 + volume.pitch * 64 * 64 + 4 * MIB, 2 * MIB, 8 * MIB);
}

static void *allocate_on_stream_0(void *unused) {
    void *block;
    CHECK(cudaMallocAsync(&block, 8 * MIB, 0));
    CHECK(cudaStreamSynchronize(0));
    return unused;
}

static void streams(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        CHECK(pthread_create(&threads[i], NULL, allocate_on_stream_0, NULL));
    }
    for (int i = 0; i < THREADS; i++) {
        CHECK(pthread_join(threads[i], NULL));
    }
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    int distinct = THREADS;
#else
    int distinct = 1;
#endif
    printf("{\"driver_bytes\": %zu, \"streams\": %d}\n", 8 * MIB * THREADS, distinct);
}

// The pool keeps what is freed, so the card holds more than is allocated.
static void pool(void) {
    struct cudaMemPoolProps properties = {.allocType = cudaMemAllocationTypePinned,
                                          .location = {cudaMemLocationTypeDevice, 0}};
    cudaMemPool_t pool;
    cudaStream_t first, second;
    void *kept, *freed;
    unsigned long long figure = ~0ULL;
    CHECK(cudaStreamCreate(&first));
    CHECK(cudaStreamCreate(&second));
    CHECK(cudaMemPoolCreate(&pool, &properties));
    CHECK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &figure));
    CHECK(cudaMallocFromPoolAsync(&kept, 48 * MIB, pool, first));
    CHECK(cudaMallocFromPoolAsync(&freed, 256 * MIB, pool, first));
    CHECK(cudaStreamSynchronize(first));
    CHECK(cudaFreeAsync(freed, second));
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &figure));
    printf("{\"driver_bytes\": %llu}\n", figure);
}

// Each piece is released once it is mapped, so only unmapping frees it.
static void virtual_memory(void) {
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUdeviceptr range;
    const size_t piece = 32 * MIB;
    CHECK(cuMemAddressReserve(&range, 8 * piece, 0, 0, 0));
    for (size_t i = 0; i < 5; i++) {
        CUmemGenericAllocationHandle handle;
        CHECK(cuMemCreate(&handle, piece, &properties, 0));
        CHECK(cuMemMap(range + i * piece, piece, 0, handle, 0));
        CHECK(cuMemRelease(handle));
    }
    CHECK(cuMemUnmap(range, 2 * piece));
    printf("{\"driver_bytes\": %zu}\n", 3 * piece);
}

// Above all, the capture has to survive being watched.
static void graph(void) {
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    void *result, *scratch;
    unsigned long long for_graphs;
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaMalloc(&result, 16 * MIB));
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK(cudaMallocAsync(&scratch, 128 * MIB, stream));
    CHECK(cudaMemsetAsync(scratch, 1, 128 * MIB, stream));
    CHECK(cudaMemcpyAsync(result, scratch, 16 * MIB, cudaMemcpyDeviceToDevice, stream));
    CHECK(cudaFreeAsync(scratch, stream));
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiateWithFlags(&exec, graph, 0));
    for (int i = 0; i < 3; i++) {
        CHECK(cudaGraphLaunch(exec, stream));
    }
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrReservedMemCurrent, &for_graphs));
    printf("{\"driver_bytes\": %llu}\n", 16 * MIB + for_graphs);
}

// Stops at 4 GiB, in case the quota does not stop it.
static void fill(void) {
    void *block;
    size_t held = 0, available, total;
    cudaError_t error = cudaSuccess;
    CHECK(cudaMemGetInfo(&available, &total));
    while (held < 4096 * MIB && (error = cudaMalloc(&block, 32 * MIB)) == cudaSuccess) {
        held += 32 * MIB;
    }
    printf("{\"driver_bytes\": %zu, \"error\": %d, \"last_error\": %d, \"total\": %zu}\n", held, error,
           cudaGetLastError(), total);
}

// Leaves 8 GiB of the card.
static void ballast(void) {
    void *block;
    size_t available, total;
    CHECK(cudaMemGetInfo(&available, &total));
    CHECK(available > 8192 * MIB ? cudaMalloc(&block, available - 8192 * MIB) : cudaSuccess);
    puts("{}");
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } ways[] = {{"plain", plain}, {"streams", streams}, {"pool", pool},      {"virtual", virtual_memory},
                {"graph", graph}, {"fill", fill},       {"ballast", ballast}};
    for (size_t i = 0; argc == 2 && i < sizeof ways / sizeof *ways; i++) {
        if (strcmp(argv[1], ways[i].name) == 0) {
            CHECK(cudaFree(NULL));
            ways[i].run();
            fflush(stdout);
            getchar();
            return 0;
        }
    }
    return 2;
}
