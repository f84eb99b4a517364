// Device, pitched, managed and pinned memory, and questions about addresses.
#include "driver.h"

enum { PITCH_UNIT = 512 };

static struct block in_context(enum kind kind, size_t bytes) {
    CUcontext context = current_context();
    bool on_host = kind == PINNED || kind == REGISTERED;
    return (struct block){
        .kind = kind, .asked = bytes, .context = context, .device = on_host ? HOST : context->device};
}

CUresult allocate_on_device(CUdeviceptr *address, size_t bytes, enum reach reach) {
    struct block *block;
    REQUIRE(address, CUDA_ERROR_INVALID_VALUE);
    TRY(capture_forbid_unsafe_call());
    struct block model = in_context(DEVICE, bytes);
    TRY(block_create(&model, CHARGED, reach, &block));
    *address = block->address;
    return CUDA_SUCCESS;
}

CUresult allocate_pitched(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element,
                          enum reach reach) {
    REQUIRE(pitch && (element == 4 || element == 8 || element == 16), CUDA_ERROR_INVALID_VALUE);
    size_t row = round_up(width, PITCH_UNIT);
    size_t bytes;
    REQUIRE(!__builtin_mul_overflow(row, height, &bytes), CUDA_ERROR_OUT_OF_MEMORY);
    TRY(allocate_on_device(address, bytes, reach));
    *pitch = row;
    return CUDA_SUCCESS;
}

// cuMemFree and cuMemFreeAsync each take the other's addresses.
CUresult free_address(CUdeviceptr address) {
    struct block *block = table_find(&blocks, address);
    REQUIRE(block, CUDA_ERROR_INVALID_VALUE);
    switch (block->kind) {
    case GRAPH: // keeps its address for the next launch
        REQUIRE(block->backed, CUDA_ERROR_INVALID_VALUE);
        pool_unback(block);
        return CUDA_SUCCESS;
    case POOLED:
        pool_unback(block);
        break;
    case DEVICE:
    case MANAGED:
    case IMPORTED:
        break;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
    block_destroy(block);
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
    ENTER_CONTEXT();
    int card = card_of(current_context()->device);
    cards_reap();
    if (available) {
        *available = card_capacity(card) - card_used(card);
    }
    if (total) {
        *total = card_capacity(card);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    ENTER_CONTEXT();
    return allocate_on_device(address, bytes, ANYWHERE);
}

CUresult cuMemAllocPitch(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element) {
    ENTER_CONTEXT();
    return allocate_pitched(address, pitch, width, height, element, ANYWHERE);
}

// No kernel ever touches it, so it never moves to the card.
CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags) {
    ENTER_CONTEXT();
    TRY(capture_forbid_unsafe_call());
    return block_hand_out(in_context(MANAGED, bytes), FREE_OF_CHARGE, address);
}

CUresult cuMemFree(CUdeviceptr address) {
    ENTER();
    REQUIRE(address, CUDA_SUCCESS);
    TRY(capture_forbid_unsafe_call());
    return free_address(address);
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    ENTER_CONTEXT();
    TRY(capture_forbid_unsafe_call());
    return block_hand_out(in_context(PINNED, bytes), CHARGED, address);
}

CUresult cuMemAllocHost(void **address, size_t bytes) {
    return cuMemHostAlloc(address, bytes, 0);
}

CUresult cuMemFreeHost(void *address) {
    ENTER();
    REQUIRE(address, CUDA_SUCCESS);
    struct block *block = block_find((CUdeviceptr)address, PINNED);
    REQUIRE(block, CUDA_ERROR_INVALID_VALUE);
    block_destroy(block);
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *address, size_t bytes, unsigned flags) {
    ENTER_CONTEXT();
    REQUIRE(address && bytes, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(!table_find(&blocks, (CUdeviceptr)address), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    REQUIRE(charge(HOST, bytes), CUDA_ERROR_OUT_OF_MEMORY);
    struct block *block = malloc(sizeof *block);
    *block = in_context(REGISTERED, bytes);
    block->address = (CUdeviceptr)address;
    block->span = bytes;
    block->charged = bytes;
    table_add(&blocks, block);
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *address) {
    ENTER();
    struct block *block = block_find((CUdeviceptr)address, REGISTERED);
    REQUIRE(block, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    block_destroy(block);
    return CUDA_SUCCESS;
}

static struct block *memory_at(CUdeviceptr address) {
    struct block *block = table_find_inside(&blocks, address);
    return block && block->kind == RESERVATION ? mapping_at(address) : block;
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes, CUdeviceptr address) {
    ENTER();
    struct block *block = memory_at(address);
    REQUIRE(block, CUDA_ERROR_NOT_FOUND);
    if (base) {
        *base = block->address;
    }
    if (bytes) {
        *bytes = block->asked;
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    ENTER();
    struct block *block = memory_at(address);
    REQUIRE(block && value, CUDA_ERROR_INVALID_VALUE);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)value = block->context;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = block->device == HOST ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)value = block->kind == MANAGED;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = block->context ? block->context->device : block->device;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        *(CUmemoryPool *)value = block->kind == POOLED ? block->pool : NULL;
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}
