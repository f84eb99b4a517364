// The runtime's allocators that take no stream.
#include "runtime.h"

// The driver refuses a size of 0; the runtime answers it with a null pointer.
static cudaError_t nothing(void **address) {
    if (!address) {
        return simgpu_note(cudaErrorInvalidValue);
    }
    *address = NULL;
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
    return IN_CONTEXT(cuMemGetInfo, 3020, available, total);
}

cudaError_t cudaMalloc(void **address, size_t bytes) {
    return bytes ? IN_CONTEXT(cuMemAlloc, 3020, (CUdeviceptr *)address, bytes) : nothing(address);
}

cudaError_t cudaMallocPitch(void **address, size_t *pitch, size_t width, size_t height) {
    return width && height
               ? IN_CONTEXT(cuMemAllocPitch, 3020, (CUdeviceptr *)address, pitch, width, height, 4)
               : nothing(address);
}

cudaError_t cudaMalloc3D(struct cudaPitchedPtr *pitched, struct cudaExtent extent) {
    if (!pitched) {
        return simgpu_note(cudaErrorInvalidValue);
    }
    *pitched = (struct cudaPitchedPtr){.xsize = extent.width, .ysize = extent.height};
    return cudaMallocPitch(&pitched->ptr, &pitched->pitch, extent.width, extent.height * extent.depth);
}

cudaError_t cudaMallocManaged(void **address, size_t bytes, unsigned flags) {
    return IN_CONTEXT(cuMemAllocManaged, 6000, (CUdeviceptr *)address, bytes, flags);
}

cudaError_t cudaFree(void *address) {
    return IN_CONTEXT(cuMemFree, 3020, (CUdeviceptr)address);
}

cudaError_t cudaHostAlloc(void **address, size_t bytes, unsigned flags) {
    return bytes ? IN_CONTEXT(cuMemHostAlloc, 2020, address, bytes, flags) : nothing(address);
}

cudaError_t cudaMallocHost(void **address, size_t bytes) {
    return cudaHostAlloc(address, bytes, cudaHostAllocDefault);
}

cudaError_t cudaFreeHost(void *address) {
    return IN_CONTEXT(cuMemFreeHost, 2000, address);
}

cudaError_t cudaHostRegister(void *address, size_t bytes, unsigned flags) {
    return IN_CONTEXT(cuMemHostRegister, 6050, address, bytes, flags);
}

cudaError_t cudaHostUnregister(void *address) {
    return IN_CONTEXT(cuMemHostUnregister, 4000, address);
}

struct cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w,
                                                   enum cudaChannelFormatKind kind) {
    return (struct cudaChannelFormatDesc){x, y, z, w, kind};
}

// A format that the driver does not have becomes a shape that it refuses.
static CUDA_ARRAY3D_DESCRIPTOR shape_of(const struct cudaChannelFormatDesc *format, struct cudaExtent extent,
                                        unsigned flags) {
    static const CUarray_format formats[][3] = {
        [cudaChannelFormatKindSigned] = {CU_AD_FORMAT_SIGNED_INT8, CU_AD_FORMAT_SIGNED_INT16,
                                         CU_AD_FORMAT_SIGNED_INT32},
        [cudaChannelFormatKindUnsigned] = {CU_AD_FORMAT_UNSIGNED_INT8, CU_AD_FORMAT_UNSIGNED_INT16,
                                           CU_AD_FORMAT_UNSIGNED_INT32},
        [cudaChannelFormatKindFloat] = {0, CU_AD_FORMAT_HALF, CU_AD_FORMAT_FLOAT},
    };
    CUDA_ARRAY3D_DESCRIPTOR shape = {extent.width, extent.height, extent.depth, .Flags = flags};
    if (format && format->f <= cudaChannelFormatKindFloat &&
        (format->x == 8 || format->x == 16 || format->x == 32)) {
        shape.Format = formats[format->f][format->x / 16];
        shape.NumChannels = (unsigned)((format->x + format->y + format->z + format->w) / format->x);
    }
    return shape;
}

cudaError_t cudaMalloc3DArray(cudaArray_t *array, const struct cudaChannelFormatDesc *format,
                              struct cudaExtent extent, unsigned flags) {
    CUDA_ARRAY3D_DESCRIPTOR shape = shape_of(format, extent, flags);
    return IN_CONTEXT(cuArray3DCreate, 3020, (CUarray *)array, &shape);
}

cudaError_t cudaMallocArray(cudaArray_t *array, const struct cudaChannelFormatDesc *format, size_t width,
                            size_t height, unsigned flags) {
    return cudaMalloc3DArray(array, format, (struct cudaExtent){width, height, 0}, flags);
}

cudaError_t cudaMallocMipmappedArray(cudaMipmappedArray_t *array, const struct cudaChannelFormatDesc *format,
                                     struct cudaExtent extent, unsigned levels, unsigned flags) {
    CUDA_ARRAY3D_DESCRIPTOR shape = shape_of(format, extent, flags);
    return IN_CONTEXT(cuMipmappedArrayCreate, 5000, (CUmipmappedArray *)array, &shape, levels);
}

cudaError_t cudaFreeArray(cudaArray_t array) {
    return array ? IN_CONTEXT(cuArrayDestroy, 2000, (CUarray)array) : cudaSuccess;
}

cudaError_t cudaFreeMipmappedArray(cudaMipmappedArray_t array) {
    return array ? IN_CONTEXT(cuMipmappedArrayDestroy, 5000, (CUmipmappedArray)array) : cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *address) {
    __typeof__(cuPointerGetAttribute) *ask = DRIVER(cuPointerGetAttribute, 4000);
    unsigned type;
    unsigned managed;
    *attributes = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered};
    if (ask(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)address)) {
        return cudaSuccess;
    }
    ask(&managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, (CUdeviceptr)address);
    ask(&attributes->device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (CUdeviceptr)address);
    attributes->type = managed ? cudaMemoryTypeManaged : (enum cudaMemoryType)type;
    attributes->devicePointer = (void *)address;
    attributes->hostPointer = attributes->type == cudaMemoryTypeDevice ? NULL : (void *)address;
    return cudaSuccess;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *shared, void *address) {
    return IN_CONTEXT(cuIpcGetMemHandle, 4010, (CUipcMemHandle *)shared, (CUdeviceptr)address);
}

cudaError_t cudaIpcOpenMemHandle(void **address, cudaIpcMemHandle_t shared, unsigned flags) {
    CUipcMemHandle same;
    memcpy(&same, &shared, sizeof same);
    return IN_CONTEXT(cuIpcOpenMemHandle, 11000, (CUdeviceptr *)address, same, flags);
}

cudaError_t cudaIpcCloseMemHandle(void *address) {
    return IN_CONTEXT(cuIpcCloseMemHandle, 4010, (CUdeviceptr)address);
}
