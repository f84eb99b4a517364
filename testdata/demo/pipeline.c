// A video pipeline on three streams, with a leak. It uses the driver alone, so that it runs on a real card
// with no CUDA toolkit installed.
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) check(call, #call)

static CUstream decoding, filtering, encoding;
static size_t frame_bytes;

static void check(CUresult result, const char *call) {
    if (result == CUDA_SUCCESS) return;
    fprintf(stderr, "%s: %s\n", call, result == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "failed");
    exit(1);
}

static CUdeviceptr decode(void) {
    CUdeviceptr frame;
    CHECK(cuMemAllocAsync(&frame, 8 * frame_bytes, decoding));
    CHECK(cuStreamSynchronize(decoding));
    return frame;
}

static CUdeviceptr equalise(CUdeviceptr frame) {
    CUdeviceptr histogram, result;
    CHECK(cuMemAllocAsync(&histogram, frame_bytes, filtering)); // never freed
    CHECK(cuMemAllocAsync(&result, 8 * frame_bytes, filtering));
    CHECK(cuMemFreeAsync(frame, filtering));
    CHECK(cuStreamSynchronize(filtering));
    return result;
}

static void encode(CUdeviceptr frame) {
    CUdeviceptr packet;
    CHECK(cuMemAllocAsync(&packet, 2 * frame_bytes, encoding));
    CHECK(cuMemFreeAsync(frame, encoding));
    CHECK(cuMemFreeAsync(packet, encoding));
    CHECK(cuStreamSynchronize(encoding));
}

int main(void) {
    CUdevice card;
    CUcontext context;
    size_t free_bytes, total_bytes;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&card, 0));
    CHECK(cuDevicePrimaryCtxRetain(&context, card));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuMemGetInfo(&free_bytes, &total_bytes));
    frame_bytes = total_bytes / 256;
    CHECK(cuStreamCreate(&decoding, 0));
    CHECK(cuStreamCreate(&filtering, 0));
    CHECK(cuStreamCreate(&encoding, 0));

    for (int number = 0; number < 1000; number++)
        encode(equalise(decode()));
}
