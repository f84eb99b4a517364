// Arrays. One costs its elements, rounded like any block; a real card pads them further.
#include "driver.h"

static size_t channel_bytes(CUarray_format format) {
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 4;
    default:
        return 0;
    }
}

static size_t extent_at(size_t extent, unsigned level) {
    return extent >> level ?: 1;
}

// Each level halves every side, down to a single element. Layers and a cube's faces are not sides.
static size_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    bool layered = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    size_t sides = shape->Width | shape->Height | (layered ? 0 : shape->Depth);
    size_t elements = 0;
    for (unsigned level = 0; level < levels && sides >> level; level++) {
        elements += extent_at(shape->Width, level) * extent_at(shape->Height, level) *
                    extent_at(shape->Depth, layered ? 0 : level);
    }
    return elements * shape->NumChannels * channel_bytes(shape->Format);
}

static CUresult create(void *handle, enum kind kind, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    enum { LONGEST_SIDE = 1 << 17 };
    ENTER_CONTEXT();
    REQUIRE(shape && shape->Width, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(shape->Width <= LONGEST_SIDE && shape->Height <= LONGEST_SIDE && shape->Depth <= LONGEST_SIDE,
            CUDA_ERROR_INVALID_VALUE);
    REQUIRE(shape->NumChannels == 1 || shape->NumChannels == 2 || shape->NumChannels == 4,
            CUDA_ERROR_INVALID_VALUE);
    TRY(capture_forbid_unsafe_call());
    CUcontext context = current_context();
    struct block model = {.kind = kind,
                          .asked = array_bytes(shape, levels ?: 1),
                          .context = context,
                          .device = context->device};
    bool mapped_later = shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING);
    return block_hand_out(model, mapped_later ? FREE_OF_CHARGE : CHARGED, handle);
}

static CUresult destroy(void *handle, enum kind kind) {
    ENTER();
    struct block *block = block_find((CUdeviceptr)handle, kind);
    REQUIRE(block, CUDA_ERROR_INVALID_HANDLE);
    block_destroy(block);
    return CUDA_SUCCESS;
}

CUresult cuArrayCreate(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape) {
    REQUIRE(shape, CUDA_ERROR_INVALID_VALUE);
    CUDA_ARRAY3D_DESCRIPTOR flat = {shape->Width, shape->Height, 0, shape->Format, shape->NumChannels, 0};
    return create(array, ARRAY, &flat, 1);
}

CUresult cuArray3DCreate(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    return create(array, ARRAY, shape, 1);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                unsigned levels) {
    return create(array, MIPMAP, shape, levels);
}

CUresult cuArrayDestroy(CUarray array) {
    return destroy(array, ARRAY);
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) {
    return destroy(array, MIPMAP);
}

// An array is mapped whole, as with CUDA_ARRAY3D_DEFERRED_MAPPING; a new mapping replaces the old.
static CUresult remap(const CUarrayMapInfo *operation) {
    enum kind kind = operation->resourceType == CU_RESOURCE_TYPE_ARRAY ? ARRAY : MIPMAP;
    struct block *array = block_find((CUdeviceptr)operation->resource.array, kind);
    REQUIRE(array && !array->charged, CUDA_ERROR_INVALID_VALUE);
    struct physical *physical = NULL;
    if (operation->memOperationType == CU_MEM_OPERATION_TYPE_MAP) {
        physical = physical_find(operation->memHandle.memHandle);
        REQUIRE(physical, CUDA_ERROR_INVALID_VALUE);
        physical->mappings++;
    }
    if (array->physical) {
        physical_unmapped(array->physical);
    }
    array->physical = physical;
    return CUDA_SUCCESS;
}

CUresult cuMemMapArrayAsync(CUarrayMapInfo *operations, unsigned count, CUstream stream) {
    ENTER();
    TRY(stream_resolve(&stream));
    REQUIRE(operations, CUDA_ERROR_INVALID_VALUE);
    for (unsigned i = 0; i < count; i++) {
        TRY(remap(&operations[i]));
    }
    return CUDA_SUCCESS;
}
