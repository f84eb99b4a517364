// Devices, and the contexts that the runtime makes for them unasked.
#include "runtime.h"

#include <pthread.h>

enum { MAX_DEVICES = 8 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUcontext primaries[MAX_DEVICES];
static __thread int chosen_device;

static int is_bound(void) {
    CUdevice device;
    return DRIVER(cuCtxGetDevice, 2000)(&device) == CUDA_SUCCESS;
}

static int retain_primary(int device) {
    if (primaries[device]) {
        DRIVER(cuCtxSetCurrent, 4000)(primaries[device]);
        if (is_bound()) {
            return CUDA_SUCCESS;
        }
        // It has been reset, and only retaining it again brings it back.
        DRIVER(cuDevicePrimaryCtxRelease, 11000)(device);
        primaries[device] = NULL;
    }
    int result = DRIVER(cuDevicePrimaryCtxRetain, 7000)(&primaries[device], device);
    return result ?: (int)DRIVER(cuCtxSetCurrent, 4000)(primaries[device]);
}

static int bind_primary(void) {
    pthread_mutex_lock(&lock);
    int result = retain_primary(chosen_device);
    pthread_mutex_unlock(&lock);
    return result;
}

// A context that the program made current through the driver is used as it is.
int simgpu_bind(void) {
    return is_bound() ? CUDA_SUCCESS : bind_primary();
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = 0;
    return FORWARD(cuDeviceGetCount, 2000, count);
}

cudaError_t cudaGetDevice(int *device) {
    if (DRIVER(cuCtxGetDevice, 2000)(device)) {
        *device = chosen_device;
    }
    return cudaSuccess;
}

// From CUDA 12 this makes the context; before that, the first call that needs one does.
cudaError_t cudaSetDevice(int device) {
    cudaError_t error = FORWARD(cuDeviceGet, 2000, &chosen_device, device);
    if (error) {
        return error;
    }
    FORWARD(cuCtxSetCurrent, 4000, primaries[device]);
    return simgpu_runtime_version < 12000 ? cudaSuccess : simgpu_note(simgpu_bind());
}

cudaError_t cudaDeviceReset(void) {
    cudaGetDevice(&chosen_device);
    return FORWARD(cuDevicePrimaryCtxReset, 11000, chosen_device);
}

cudaError_t cudaDeviceSynchronize(void) {
    return IN_CONTEXT(cuCtxSynchronize, 2000);
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    return FORWARD(cuDeviceGetAttribute, 2000, value, (CUdevice_attribute)attribute, device);
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int room, int device) {
    return FORWARD(cuDeviceGetPCIBusId, 4010, id, room, device);
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) {
    *can = 0;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -5;
    return cudaSuccess;
}

cudaError_t simgpu_describe(struct cudaDeviceProp *properties, size_t size, int device) {
    struct cudaDeviceProp whole = {
        .major = 8,
        .multiProcessorCount = 108,
        .warpSize = 32,
        .maxThreadsPerBlock = 1024,
        .maxThreadsPerMultiProcessor = 2048,
        .maxBlocksPerMultiProcessor = 32,
        .maxThreadsDim = {1024, 1024, 64},
        .maxGridSize = {INT32_MAX, 65535, 65535},
        .regsPerBlock = 65536,
        .regsPerMultiprocessor = 65536,
        .sharedMemPerBlock = 49152,
        .sharedMemPerBlockOptin = 166912,
        .sharedMemPerMultiprocessor = 167936,
        .unifiedAddressing = 1,
        .managedMemory = 1,
    };
    if (!properties) {
        return simgpu_note(cudaErrorInvalidValue);
    }
    cudaError_t error = FORWARD(cuDeviceTotalMem, 3020, &whole.totalGlobalMem, device);
    if (error) {
        return error;
    }
    DRIVER(cuDeviceGetName, 2000)(whole.name, sizeof whole.name, device);
    DRIVER(cuDeviceGetUuid, 9020)(&whole.uuid, device);
    DRIVER(cuDeviceGetAttribute, 2000)(&whole.pciBusID, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device);
    memcpy(properties, &whole, size);
    return cudaSuccess;
}

// Frameworks size their launches from these two, and divide by the answers.

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel) {
    struct cudaFuncAttributes whole = {
        .maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = 80, .binaryVersion = 80};
    memcpy(attributes, &whole,
           simgpu_runtime_version < 12000 ? offsetof(struct cudaFuncAttributes, clusterDimMustBeSet)
                                          : sizeof whole);
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *kernel,
                                                                   int threads, size_t shared,
                                                                   unsigned flags) {
    *blocks = 2;
    return cudaSuccess;
}
