// Stands in for PyTorch's libc10: it prints the reports that reach it. TOTALS is how a version's mangled
// names spell the allocator's totals.
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

void usage(void *, int64_t, size_t, size_t,
           uint16_t) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvl" TOTALS "NS_6DeviceE");
void failure(int64_t, size_t, size_t,
             uint16_t) __asm__("_ZN3c1027reportOutOfMemoryToProfilerEl" TOTALS "NS_6DeviceE");
bool grad_enabled(void) __asm__("_ZN3c108GradMode10is_enabledEv");

#ifndef ALLOCATOR

void usage(void *address, int64_t bytes, size_t allocated, size_t reserved, uint16_t device) {
    printf("usage %d %ld %zu %zu %d\n", address != NULL, bytes, allocated, reserved, device);
}

void failure(int64_t bytes, size_t allocated, size_t reserved, uint16_t device) {
    printf("failure %ld %zu %zu %d\n", bytes, allocated, reserved, device);
}

bool grad_enabled(void) {
    return true;
}

#else

// With ALLOCATOR it stands in for libc10_cuda instead, and makes those reports.
#include <cuda_runtime_api.h>

enum { CPU = 0, FIRST_CARD = 1 };

struct stream {
    uint16_t device;
    int64_t id;
};

struct stream current_stream(int8_t) __asm__("_ZN3c104cuda20getCurrentCUDAStreamEa");
void *stream_handle(const struct stream *) __asm__("_ZNK3c104cuda10CUDAStream6streamEv");

struct stream current_stream(int8_t ordinal) {
    return (struct stream){.device = FIRST_CARD | ordinal << 8};
}

void *stream_handle(const struct stream *stream) {
    return (void *)stream->id;
}

void use_cpu(void) {
    static char tensor[64];
    usage(tensor, sizeof tensor, 1, 2, CPU);
    usage(tensor, -(int64_t)sizeof tensor, 3, 4, CPU);
    failure(128, 5, 6, CPU);
    fflush(stdout);
}

void use_card(void) {
    char *block;
    cudaMalloc((void **)&block, 2 << 20);
    usage(block, 512, 1, 2, FIRST_CARD);
    usage(block + 512, 1024, 3, 4, FIRST_CARD);
    usage(block, -512, 5, 6, FIRST_CARD);
    failure(4096, 7, 8, FIRST_CARD);
    fflush(stdout);
}

#endif
