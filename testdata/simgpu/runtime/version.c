// What differs between CUDA 11, 12 and 13. Compiled once for each, with CUDART_VERSION set.
#include "runtime.h"

const int simgpu_runtime_version = CUDART_VERSION;

#undef cudaGetDeviceProperties
#undef cudaStreamGetCaptureInfo

#if CUDART_VERSION / 1000 == 12
cudaError_t cudaGetDeviceProperties_v2(struct cudaDeviceProp *properties, int device) {
    return simgpu_describe(properties, sizeof *properties, device);
}
#endif

// The record of CUDA 11 is a prefix of 12's. That of 13 agrees with it only as far as the clock rate.
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    size_t size = CUDART_VERSION < 13000 ? offsetof(struct cudaDeviceProp, hostRegisterSupported)
                                         : offsetof(struct cudaDeviceProp, clockRate);
    return simgpu_describe(properties, size, device);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id) {
    return cudaStreamGetCaptureInfo_v2(stream, status, id, NULL, NULL, NULL);
}

// In CUDA 11 the third argument is not flags but a place for diagnostics.
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *exec, cudaGraph_t graph, unsigned long long flags) {
    return cudaGraphInstantiateWithFlags(exec, graph, CUDART_VERSION < 12000 ? 0 : flags);
}
