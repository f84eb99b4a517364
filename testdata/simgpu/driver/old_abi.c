// The bare names that cuda.h hides behind macros. Those from before CUDA 3.2 have 32-bit sizes and
// addresses; the others are functions of their own that behave as their successors do.
#include "driver.h"

#undef cuArray3DCreate
#undef cuArrayCreate
#undef cuCtxCreate
#undef cuCtxDestroy
#undef cuCtxPopCurrent
#undef cuCtxPushCurrent
#undef cuDevicePrimaryCtxRelease
#undef cuDevicePrimaryCtxReset
#undef cuDeviceTotalMem
#undef cuEventDestroy
#undef cuGetProcAddress
#undef cuIpcOpenMemHandle
#undef cuMemAlloc
#undef cuMemAllocHost
#undef cuMemAllocPitch
#undef cuMemFree
#undef cuMemGetInfo
#undef cuMemHostRegister
#undef cuStreamDestroy

struct old_shape {
    unsigned width, height;
    CUarray_format format;
    unsigned channels;
};

struct old_shape_3d {
    unsigned width, height, depth;
    CUarray_format format;
    unsigned channels, flags;
};

static unsigned saturate(size_t bytes) {
    return bytes > UINT32_MAX ? UINT32_MAX : (unsigned)bytes;
}

CUresult cuDeviceTotalMem(unsigned *bytes, CUdevice device) {
    size_t wide;
    REQUIRE(bytes, CUDA_ERROR_INVALID_VALUE);
    TRY(cuDeviceTotalMem_v2(&wide, device));
    *bytes = saturate(wide);
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(unsigned *available, unsigned *total) {
    size_t wide_available;
    size_t wide_total;
    REQUIRE(available && total, CUDA_ERROR_INVALID_VALUE);
    TRY(cuMemGetInfo_v2(&wide_available, &wide_total));
    *available = saturate(wide_available);
    *total = saturate(wide_total);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(unsigned *address, unsigned bytes) {
    ENTER_CONTEXT();
    CUdeviceptr wide;
    REQUIRE(address, CUDA_ERROR_INVALID_VALUE);
    TRY(allocate_on_device(&wide, bytes, BELOW_4_GIB));
    *address = (unsigned)wide;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocPitch(unsigned *address, unsigned *pitch, unsigned width, unsigned height,
                         unsigned element) {
    ENTER_CONTEXT();
    CUdeviceptr wide;
    size_t wide_pitch;
    REQUIRE(address && pitch, CUDA_ERROR_INVALID_VALUE);
    TRY(allocate_pitched(&wide, &wide_pitch, width, height, element, BELOW_4_GIB));
    *address = (unsigned)wide;
    *pitch = (unsigned)wide_pitch;
    return CUDA_SUCCESS;
}

CUresult cuArrayCreate(CUarray *array, const struct old_shape *shape) {
    REQUIRE(shape, CUDA_ERROR_INVALID_VALUE);
    return cuArrayCreate_v2(
        array, &(CUDA_ARRAY_DESCRIPTOR){shape->width, shape->height, shape->format, shape->channels});
}

CUresult cuArray3DCreate(CUarray *array, const struct old_shape_3d *shape) {
    REQUIRE(shape, CUDA_ERROR_INVALID_VALUE);
    CUDA_ARRAY3D_DESCRIPTOR wide = {shape->width,  shape->height,   shape->depth,
                                    shape->format, shape->channels, shape->flags};
    return cuArray3DCreate_v2(array, &wide);
}

// The first version has no status, so it reports an unknown name as an error.
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags) {
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

#define AS_V2(name, parameters, arguments)                                                                   \
    CUresult name parameters {                                                                               \
        return name##_v2 arguments;                                                                          \
    }

// clang-format off
AS_V2(cuCtxCreate, (CUcontext *context, unsigned flags, CUdevice device), (context, flags, device))
AS_V2(cuCtxDestroy, (CUcontext context), (context))
AS_V2(cuCtxPopCurrent, (CUcontext *context), (context))
AS_V2(cuCtxPushCurrent, (CUcontext context), (context))
AS_V2(cuDevicePrimaryCtxRelease, (CUdevice device), (device))
AS_V2(cuDevicePrimaryCtxReset, (CUdevice device), (device))
AS_V2(cuEventDestroy, (CUevent event), (event))
AS_V2(cuIpcOpenMemHandle, (CUdeviceptr *address, CUipcMemHandle shared, unsigned flags), (address, shared, flags))
AS_V2(cuMemAllocHost, (void **address, unsigned bytes), (address, bytes))
AS_V2(cuMemFree, (unsigned address), (address))
AS_V2(cuMemHostRegister, (void *address, size_t bytes, unsigned flags), (address, bytes, flags))
AS_V2(cuStreamDestroy, (CUstream stream), (stream))
