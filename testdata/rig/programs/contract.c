// What the simulator promises, one behaviour to a function. Run as: contract NAME.
#include <assert.h>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define OK(call) assert((call) == 0)
#define MIB ((size_t)1 << 20)

// What the card holds beyond one context.
static size_t used(void) {
    nvmlDevice_t card;
    nvmlMemory_t memory;
    OK(nvmlDeviceGetHandleByIndex(0, &card));
    OK(nvmlDeviceGetMemoryInfo(card, &memory));
    return memory.used - 300 * MIB;
}

static void blocks(void) {
    void *small, *large, *again, *host;
    size_t pitch;
    OK(cudaMalloc(&small, 1));
    OK(cudaMalloc(&large, MIB + 1));
    assert(used() == 512 + 2 * MIB);
    OK(cudaFree(large));
    assert(cudaFree(large) == cudaErrorInvalidValue);
    OK(cudaMallocPitch(&again, &pitch, 1000, 2048));
    assert(again == large && pitch == 1024);
    OK(cudaMallocManaged(&host, 4096 * MIB, cudaMemAttachGlobal));
    OK(cudaMallocHost(&host, 4096 * MIB));
    assert(used() == 512 + 2 * MIB);
    assert(cudaMalloc(&large, 1024 * MIB) == cudaErrorMemoryAllocation);
    assert(cudaGetLastError() == cudaErrorMemoryAllocation);
    OK(cudaGetLastError());
}

static void arrays(void) {
    struct cudaChannelFormatDesc format = cudaCreateChannelDesc(32, 32, 0, 0, cudaChannelFormatKindFloat);
    cudaArray_t array;
    cudaMipmappedArray_t mipmap;
    OK(cudaMallocArray(&array, &format, 1024, 1024, 0));
    OK(cudaMallocMipmappedArray(&mipmap, &format, (struct cudaExtent){64, 64, 0}, 2, 0));
    assert(used() == 8 * MIB + 8 * (64 * 64 + 32 * 32));
    OK(cudaFreeArray(array));
    OK(cudaFreeMipmappedArray(mipmap));
    assert(used() == 0);
}

static void pools(void) {
    void *block;
    cudaMemPool_t pool;
    uint64_t figure = 64 * MIB;
    OK(cudaDeviceGetDefaultMemPool(&pool, 0));
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &figure));
    OK(cudaMallocAsync(&block, 100 * MIB + 1, 0));
    OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &figure));
    assert(figure == 100 * MIB + 1);
    OK(cudaFreeAsync(block, 0));
    assert(used() == 128 * MIB);
    OK(cudaStreamSynchronize(0));
    assert(used() == 64 * MIB);
    OK(cudaMemPoolTrimTo(pool, 32 * MIB));
    assert(used() == 32 * MIB);
    OK(cudaMalloc(&block, 724 * MIB)); // the whole card: the pool has to give way
}

static CUmemGenericAllocationHandle create_physical(void) {
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemGenericAllocationHandle handle;
    OK(cuMemCreate(&handle, 4 * MIB, &properties, 0));
    return handle;
}

static void virtual_memory(void) {
    CUdeviceptr range;
    CUmemGenericAllocationHandle handle;
    OK(cuMemAddressReserve(&range, 64 * MIB, 0, 0, 0));
    for (size_t i = 0; i < 2; i++) {
        handle = create_physical();
        OK(cuMemMap(range + i * 4 * MIB, 4 * MIB, 0, handle, 0));
        OK(cuMemRelease(handle));
    }
    OK(cuMemRetainAllocationHandle(&handle, (void *)(range + 5 * MIB)));
    assert(used() == 8 * MIB);
    OK(cuMemUnmap(range, 8 * MIB));
    assert(used() == 4 * MIB);
    OK(cuMemRelease(handle));
    assert(used() == 0);
}

static void sharing(void) {
    int fd, status;
    CUdeviceptr block;
    CUipcMemHandle shared;
    CUmemGenericAllocationHandle imported;
    OK(cuMemExportToShareableHandle(&fd, create_physical(), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    OK(cuMemAlloc(&block, 2 * MIB));
    OK(cuIpcGetMemHandle(&shared, block));
    if (fork() == 0) {
        OK(cuMemImportFromShareableHandle(&imported, (void *)(intptr_t)fd,
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
        OK(cuIpcOpenMemHandle(&block, shared, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
        assert(used() == 6 * MIB);
        OK(cuIpcCloseMemHandle(block));
        OK(cuMemRelease(imported));
        _exit(0);
    }
    assert(wait(&status) > 0 && status == 0 && used() == 6 * MIB);
}

static void contexts(void) {
    void *block;
    CUcontext primary, own, current;
    OK(cudaMalloc(&block, 2 * MIB));
    OK(cudaMallocAsync(&block, 32 * MIB, 0));
    OK(cuCtxGetCurrent(&primary));
    OK(cuCtxCreate_v4(&own, NULL, 0, 0));
    OK(cudaMalloc(&block, 8 * MIB));
    assert(used() == 342 * MIB);
    OK(cuCtxDestroy(own));
    OK(cuCtxGetCurrent(&current));
    assert(current == primary && used() == 34 * MIB);
    OK(cudaDeviceReset());
    OK(cudaFree(0));
    assert(used() == 32 * MIB); // a pool's memory belongs to no context
}

static void streams(void) {
    cudaStream_t first, second;
    unsigned long long ids[3];
    OK(cudaStreamCreate(&first));
    OK(cudaStreamGetId(first, &ids[0]));
    OK(cudaStreamDestroy(first));
    OK(cudaStreamCreate(&second));
    OK(cudaStreamGetId(second, &ids[1]));
    assert(first == second && ids[0] != ids[1]);
    OK(cudaStreamGetId(cudaStreamLegacy, &ids[0]));
    OK(cudaStreamGetId(cudaStreamPerThread, &ids[1]));
    OK(cudaStreamGetId(0, &ids[2]));
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    assert(ids[2] == ids[1] && ids[2] != ids[0]);
#else
    assert(ids[2] == ids[0] && ids[2] != ids[1]);
#endif
}

static void graphs(void) {
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    void *scratch, *result;
    uint64_t live;
    OK(cudaStreamCreate(&stream));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaMallocAsync(&scratch, 64 * MIB, stream));
    OK(cudaFreeAsync(scratch, stream));
    OK(cudaMallocAsync(&result, MIB, stream));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&exec, graph, 0));
    assert(used() == 0);
    OK(cudaGraphLaunch(exec, stream));
    OK(cudaStreamSynchronize(stream));
    OK(cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrUsedMemCurrent, &live));
    assert(live == MIB && used() == 64 * MIB);
    assert(cudaGraphLaunch(exec, stream) == cudaErrorInvalidValue);
    OK(cudaFreeAsync(result, stream));
    OK(cudaDeviceGraphMemTrim(0));
    assert(used() == 0);
}

static void ruined_captures(void) {
    cudaStream_t stream;
    cudaGraph_t graph;
    unsigned long long id;
    void *block;
    OK(cudaStreamCreate(&stream));
    for (int way = 0; way < 4; way++) {
        enum cudaStreamCaptureStatus status;
        OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        OK(cudaStreamIsCapturing(stream, &status));
        assert(status == cudaStreamCaptureStatusActive);
        assert(way != 0 || cudaStreamSynchronize(stream) == cudaErrorStreamCaptureUnsupported);
        assert(way != 1 || cudaDeviceSynchronize() == cudaErrorStreamCaptureUnsupported);
        assert(way != 2 || cudaStreamGetId(stream, &id) == cudaErrorStreamCaptureUnsupported);
        assert(way != 3 || cudaMalloc(&block, 1) == cudaErrorStreamCaptureUnsupported);
        assert(cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureInvalidated);
    }
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaThreadExchangeStreamCaptureMode(&mode));
    OK(cudaMalloc(&block, 1));
    OK(cudaStreamEndCapture(stream, &graph));
}

static void *found(const char *name, int version, int flags) {
    void *function;
    OK(cuGetProcAddress(name, &function, version, flags, NULL));
    return function;
}

static void look_up(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    assert(found("cuMemAlloc", 3010, 0) == dlsym(driver, "cuMemAlloc"));
    assert(found("cuMemAlloc", 3020, 2) == dlsym(driver, "cuMemAlloc_v2"));
    assert(found("cuCtxCreate", 12040, 0) == dlsym(driver, "cuCtxCreate_v3"));
    assert(found("cuMemAllocAsync", 12000, 1) == dlsym(driver, "cuMemAllocAsync"));
    assert(found("cuMemAllocAsync", 12000, 2) == dlsym(driver, "cuMemAllocAsync_ptsz"));
    assert(!found("cuMemAllocAsync", 11010, 0) && !found("", 12000, 0));
    unsigned narrow[2] = {0, 7};
    OK(((CUresult(*)(unsigned *, unsigned))found("cuMemAlloc", 2000, 0))(narrow, 512));
    assert(narrow[1] == 7 && used() == 512);
    OK(((CUresult(*)(unsigned))found("cuMemFree", 2000, 0))(narrow[0]));
    setenv("SIMGPU_DRIVER_VERSION", "11080", 1);
    assert(!found("cuStreamGetId", 12000, 0));
}

int main(int argc, char **argv) {
#define CASE(name)                                                                                           \
    { #name, name }
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {CASE(blocks),   CASE(arrays),  CASE(pools),  CASE(virtual_memory),  CASE(sharing),
                 CASE(contexts), CASE(streams), CASE(graphs), CASE(ruined_captures), CASE(look_up)};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        if (argc == 1) {
            puts(cases[i].name);
        } else if (strcmp(argv[1], cases[i].name) == 0) {
            OK(nvmlInit());
            OK(cudaFree(0));
            cases[i].run();
        }
    }
    return 0;
}
