// Memory shared between processes. It stays charged to its maker; an importer gets an address or a
// handle of its own, and not the contents.
#include "driver.h"

#include <sys/syscall.h>
#include <unistd.h>

enum { TICKET_MAGIC = 0x53494d47 };

// What travels in a descriptor or in an opaque handle.
struct ticket {
    int magic;
    pid_t maker;
    int card;
    CUdeviceptr address;
    size_t bytes;
};

static struct ticket ticket_for(CUdevice device, CUdeviceptr address, size_t bytes) {
    return (struct ticket){TICKET_MAGIC, getpid(), device == HOST ? HOST : card_of(device), address, bytes};
}

static CUresult write_descriptor(void *descriptor, CUmemAllocationHandleType type, struct ticket ticket) {
    REQUIRE(descriptor && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_INVALID_VALUE);
    int fd = (int)syscall(SYS_memfd_create, "simgpu", 0); // glibc 2.17 has no wrapper
    REQUIRE(fd >= 0 && write(fd, &ticket, sizeof ticket) == sizeof ticket, CUDA_ERROR_OPERATING_SYSTEM);
    *(int *)descriptor = fd;
    return CUDA_SUCCESS;
}

static CUresult read_descriptor(void *descriptor, CUmemAllocationHandleType type, struct ticket *ticket) {
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_NOT_SUPPORTED);
    REQUIRE(pread((int)(intptr_t)descriptor, ticket, sizeof *ticket, 0) == sizeof *ticket,
            CUDA_ERROR_INVALID_VALUE);
    return ticket->magic == TICKET_MAGIC ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult export_block(void *opaque, CUdeviceptr address, enum kind kind) {
    struct block *block = block_find(address, kind);
    REQUIRE(opaque && block, CUDA_ERROR_INVALID_VALUE);
    struct ticket ticket = ticket_for(block->device, address, block->asked);
    memset(opaque, 0, sizeof(CUipcMemHandle));
    memcpy(opaque, &ticket, sizeof ticket);
    return CUDA_SUCCESS;
}

static CUresult import_block(CUdeviceptr *address, const void *opaque, enum kind kind, CUcontext context) {
    struct ticket ticket;
    memcpy(&ticket, opaque, sizeof ticket);
    REQUIRE(ticket.magic == TICKET_MAGIC, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(kind != IPC || ticket.maker != getpid(), CUDA_ERROR_INVALID_CONTEXT);
    struct block model = {
        .kind = kind, .asked = ticket.bytes, .device = device_of(ticket.card), .context = context};
    return block_hand_out(model, FREE_OF_CHARGE, address);
}

static CUresult close_block(CUdeviceptr address, enum kind kind) {
    ENTER();
    struct block *block = block_find(address, kind);
    REQUIRE(block, CUDA_ERROR_INVALID_VALUE);
    block_destroy(block);
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shared, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
    ENTER();
    struct physical *physical = physical_find(handle);
    REQUIRE(physical && physical->properties.requestedHandleTypes & type, CUDA_ERROR_INVALID_VALUE);
    return write_descriptor(shared, type, ticket_for(physical->block->device, handle, physical->block->span));
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shared,
                                        CUmemAllocationHandleType type) {
    ENTER();
    struct ticket ticket;
    TRY(read_descriptor(shared, type, &ticket));
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .requestedHandleTypes = type};
    properties.location.type = ticket.card == HOST ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = ticket.card == HOST ? 0 : device_of(ticket.card);
    struct block *original = ticket.maker == getpid() ? block_find(ticket.address, PHYSICAL) : NULL;
    TRY(physical_create(handle, ticket.bytes, &properties, FREE_OF_CHARGE));
    if (original) {
        physical_find(*handle)->original = original->physical;
        original->physical->mappings++;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemPoolExportToShareableHandle(void *shared, CUmemoryPool pool, CUmemAllocationHandleType type,
                                          unsigned long long flags) {
    ENTER();
    TRY(pool_check(pool));
    REQUIRE(pool->exportable, CUDA_ERROR_INVALID_VALUE);
    return write_descriptor(shared, type, ticket_for(pool->device, 0, 0));
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool *pool, void *shared, CUmemAllocationHandleType type,
                                            unsigned long long flags) {
    ENTER();
    struct ticket ticket;
    TRY(read_descriptor(shared, type, &ticket));
    *pool = pool_create(device_of(ticket.card));
    (*pool)->imported = true;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData *shared, CUdeviceptr address) {
    ENTER();
    return export_block(shared, address, POOLED);
}

CUresult cuMemPoolImportPointer(CUdeviceptr *address, CUmemoryPool pool, CUmemPoolPtrExportData *shared) {
    ENTER();
    TRY(pool_check(pool));
    REQUIRE(shared, CUDA_ERROR_INVALID_VALUE);
    return import_block(address, shared, IMPORTED, NULL);
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *shared, CUdeviceptr address) {
    ENTER();
    return export_block(shared, address, DEVICE);
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle shared, unsigned flags) {
    ENTER_CONTEXT();
    return import_block(address, &shared, IPC, current_context());
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    return close_block(address, IPC);
}

static CUresult import_external(void *output, enum kind kind, size_t bytes) {
    CUcontext context = current_context();
    struct block model = {.kind = kind, .asked = bytes, .device = context->device, .context = context};
    return block_hand_out(model, FREE_OF_CHARGE, output);
}

// Any descriptor will do for another API's memory. The driver takes it over.
CUresult cuImportExternalMemory(CUexternalMemory *memory, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *source) {
    ENTER_CONTEXT();
    REQUIRE(source && source->type == CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD, CUDA_ERROR_INVALID_VALUE);
    TRY(import_external(memory, EXTERNAL, source->size));
    close(source->handle.fd);
    return CUDA_SUCCESS;
}

CUresult cuExternalMemoryGetMappedBuffer(CUdeviceptr *address, CUexternalMemory memory,
                                         const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *part) {
    ENTER_CONTEXT();
    struct block *whole = block_find((CUdeviceptr)memory, EXTERNAL);
    REQUIRE(whole && part && part->offset + part->size <= whole->asked, CUDA_ERROR_INVALID_VALUE);
    return import_external(address, IMPORTED, part->size);
}

CUresult cuDestroyExternalMemory(CUexternalMemory memory) {
    return close_block((CUdeviceptr)memory, EXTERNAL);
}
