// Streams, pools and graphs.
#include "case.h"

cudaError_t cudaMallocAsync_ptsz(void **block, size_t bytes, cudaStream_t stream);

static void *on_stream(size_t bytes, cudaStream_t stream) {
    void *block;
    OK(cudaMallocAsync(&block, bytes, stream));
    return block;
}

static cudaStream_t new_stream(void) {
    cudaStream_t stream;
    OK(cudaStreamCreate(&stream));
    return stream;
}

CASE(a_free_on_another_stream_counts_where_it_was_allocated) {
    cudaStream_t first = new_stream();
    cudaStream_t second = new_stream();
    void *block = on_stream(4 * MIB, first);
    on_stream(2 * MIB, first);
    on_stream(MIB, second);
    OK(cudaFreeAsync(block, second));
    LIVE("async:2M/1 async:1M/2");
    STREAMS("1:2M,6M,2,1 2:1M,1M,1,0");
}

CASE(a_reused_handle_is_a_new_stream) {
    cudaStream_t old = new_stream();
    on_stream(MIB, old);
    OK(cudaStreamDestroy(old));
    CHECK(new_stream() == old);
    on_stream(2 * MIB, old);
    LIVE("async:1M/1 async:2M/2");
}

static void *use_default_streams(void *unused) {
    void *block;
    on_stream(MIB, NULL);
    on_stream(MIB, cudaStreamLegacy);
    on_stream(2 * MIB, cudaStreamPerThread);
    OK(cudaMallocAsync_ptsz(&block, 2 * MIB, NULL));
    return unused;
}

CASE(threads_share_the_legacy_stream_and_each_has_its_own) {
    on_another_thread(use_default_streams, NULL);
    on_another_thread(use_default_streams, NULL);
    STREAMS("1:4M,4M,4,0 2:4M,4M,2,0 3:4M,4M,2,0");
}

CASE(a_stream_says_which_card_is_meant) {
    OK(cudaSetDevice(1));
    cudaStream_t stream = new_stream();
    OK(cudaSetDevice(0));
    on_stream(MIB, stream);
    LIVE("async:1M/1@1");
}

// Each LIVE also holds the charge to the simulator's count, in which the pool's reserve is.
CASE(a_pools_reserve_is_charged_until_it_is_given_back) {
    OK(cudaFreeAsync(on_stream(100 * MIB, NULL), NULL));
    LIVE("");
    OK(cudaDeviceSynchronize());
    LIVE("");

    cudaMemPool_t pool;
    uint64_t keep = UINT64_MAX;
    OK(cudaDeviceGetDefaultMemPool(&pool, 0));
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep));
    OK(cudaFreeAsync(on_stream(100 * MIB, NULL), NULL));
    OK(cudaDeviceSynchronize());
    LIVE("");
    OK(cudaMemPoolTrimTo(pool, 0));
    LIVE("");
}

CASE(a_created_pool_has_its_own_card_and_outlives_its_handle) {
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, 1}};
    CUmemoryPool pool;
    CUdeviceptr block;
    OK(cudaFree(NULL));
    OK(cuMemPoolCreate(&pool, &properties));
    OK(cuMemAllocFromPoolAsync(&block, 64 * MIB, pool, NULL));
    LIVE("async:64M/1@1");
    OK(cuMemPoolDestroy(pool));
    LIVE("async:64M/1@1");
    OK(cuMemFreeAsync(block, NULL));
    LIVE("");
}

CASE(an_allocation_in_a_capture_belongs_to_the_graph) {
    cudaStream_t stream = new_stream();
    cudaGraph_t graph;
    cudaGraphExec_t launchable;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaFreeAsync(on_stream(64 * MIB, stream), stream));
    OK(cudaStreamEndCapture(stream, &graph));
    LIVE("");

    OK(cudaGraphInstantiateWithFlags(&launchable, graph, 0));
    for (int i = 0; i < 3; i++)
        OK(cudaGraphLaunch(launchable, stream));
    LIVE("async:64M/1");
    CALL("cuGraphLaunch");
    OK(cudaStreamSynchronize(stream));
    OK(cudaDeviceGraphMemTrim(0));
    LIVE("");
}

CASE(recording_a_failure_does_not_ruin_a_capture) {
    SAYS_ONCE("out of memory");
    cudaStream_t captured = new_stream();
    cudaGraph_t graph;
    OK(cudaFreeAsync(on_stream(MIB, captured), captured));
    OK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeRelaxed));
    allocate(MIB);
    NO_MEMORY(try_to_allocate(8192 * MIB));
    OK(cudaStreamEndCapture(captured, &graph));
}
