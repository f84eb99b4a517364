// Virtual memory: physical memory, ranges of addresses, and mappings of the one into the other.
#include "driver.h"

static struct table mappings;

CUresult physical_create(CUmemGenericAllocationHandle *handle, size_t bytes,
                         const CUmemAllocationProp *properties, enum cost cost) {
    struct block model = {.kind = PHYSICAL, .asked = bytes};
    struct block *block;
    REQUIRE(handle && properties && bytes % GRANULE == 0, CUDA_ERROR_INVALID_VALUE);
    TRY(locate(properties->location, &model.device));
    TRY(block_create(&model, cost, ANYWHERE, &block));
    block->physical = malloc(sizeof *block->physical);
    *block->physical = (struct physical){.block = block, .properties = *properties, .handles = 1};
    *handle = block->address;
    return CUDA_SUCCESS;
}

struct physical *physical_find(CUmemGenericAllocationHandle handle) {
    struct block *block = block_find(handle, PHYSICAL);
    return block && block->physical->handles ? block->physical : NULL;
}

static void destroy_if_unused(struct physical *physical) {
    while (physical && !physical->handles && !physical->mappings) {
        struct physical *original = physical->original;
        block_destroy(physical->block);
        free(physical);
        physical = original;
        if (physical) {
            physical->mappings--;
        }
    }
}

void physical_unmapped(struct physical *physical) {
    physical->mappings--;
    destroy_if_unused(physical);
}

struct block *mapping_at(CUdeviceptr address) {
    return table_find_inside(&mappings, address);
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags which) {
    REQUIRE(bytes && properties, CUDA_ERROR_INVALID_VALUE);
    *bytes = GRANULE;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
    ENTER();
    return physical_create(handle, bytes, properties, CHARGED);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    ENTER();
    struct physical *physical = physical_find(handle);
    REQUIRE(physical, CUDA_ERROR_INVALID_VALUE);
    physical->handles--;
    destroy_if_unused(physical);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
    ENTER();
    struct block *mapping = mapping_at((CUdeviceptr)address);
    REQUIRE(handle && mapping, CUDA_ERROR_INVALID_VALUE);
    mapping->physical->handles++;
    *handle = mapping->physical->block->address;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                CUmemGenericAllocationHandle handle) {
    ENTER();
    struct physical *physical = physical_find(handle);
    REQUIRE(properties && physical, CUDA_ERROR_INVALID_VALUE);
    *properties = physical->properties;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    ENTER();
    return block_hand_out((struct block){.kind = RESERVATION, .asked = bytes, .device = HOST}, FREE_OF_CHARGE,
                          address);
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
    ENTER();
    struct block *reservation = block_find(address, RESERVATION);
    REQUIRE(reservation, CUDA_ERROR_INVALID_VALUE);
    block_destroy(reservation);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    ENTER();
    struct physical *physical = physical_find(handle);
    REQUIRE(physical && bytes && bytes <= physical->block->span && offset == 0, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(address && (address | bytes) % GRANULE == 0 && !table_find(&mappings, address),
            CUDA_ERROR_INVALID_VALUE);
    struct block *mapping = malloc(sizeof *mapping);
    *mapping = (struct block){
        .kind = PHYSICAL,
        .address = address,
        .span = bytes,
        .asked = bytes,
        .device = physical->block->device,
        .physical = physical,
    };
    physical->mappings++;
    table_add(&mappings, mapping);
    return CUDA_SUCCESS;
}

// One call may cover many mappings, but no part of one.
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
    ENTER();
    struct block *first = table_find(&mappings, address);
    REQUIRE(first && first->span <= bytes, CUDA_ERROR_INVALID_VALUE);
    for (CUdeviceptr at = address; at - address < bytes;) {
        struct block *mapping = table_find(&mappings, at);
        at += mapping ? mapping->span : GRANULE;
        if (mapping && at - address <= bytes) {
            table_remove(&mappings, mapping);
            physical_unmapped(mapping->physical);
            free(mapping);
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access, size_t count) {
    ENTER();
    return table_find(&mappings, address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
