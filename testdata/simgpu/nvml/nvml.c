// libnvidia-ml.so.1: the cards and their processes, seen from outside. As with NVIDIA's,
// CUDA_VISIBLE_DEVICES has no effect.
#include "../card/card.h"

#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct nvmlDevice_st {
    char unused;
};

static struct nvmlDevice_st devices[MAX_CARDS];
static _Atomic int users;

#define NEED_INIT()                                                                                          \
    if (users <= 0) {                                                                                        \
        return NVML_ERROR_UNINITIALIZED;                                                                     \
    }

#define NEED_CARD(device, output)                                                                            \
    NEED_INIT()                                                                                              \
    if (card_of(device) < 0 || !(output)) {                                                                  \
        return NVML_ERROR_INVALID_ARGUMENT;                                                                  \
    }

static int card_of(nvmlDevice_t device) {
    uintptr_t card = (uintptr_t)device - (uintptr_t)devices;
    return card < (uintptr_t)card_count() ? (int)card : -1;
}

static nvmlReturn_t copy_text(char *to, unsigned room, const char *text) {
    return (unsigned)snprintf(to, room, "%s", text) < room ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlInit(void) {
    cards_open();
    users++;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    return nvmlInit();
}

nvmlReturn_t nvmlShutdown(void) {
    NEED_INIT();
    users--;
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t error) {
    switch (error) {
    case NVML_SUCCESS:
        return "Success";
    case NVML_ERROR_UNINITIALIZED:
        return "Uninitialized";
    case NVML_ERROR_INVALID_ARGUMENT:
        return "Invalid Argument";
    case NVML_ERROR_NOT_SUPPORTED:
        return "Not Supported";
    case NVML_ERROR_NOT_FOUND:
        return "Not Found";
    case NVML_ERROR_INSUFFICIENT_SIZE:
        return "Insufficient Size";
    default:
        return "Unknown Error";
    }
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned room) {
    return copy_text(version, room, "0.0-simulated");
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version) {
    *version = (int)setting("SIMGPU_DRIVER_VERSION", 12090);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) {
    return nvmlSystemGetCudaDriverVersion(version);
}

nvmlReturn_t nvmlDeviceGetCount(unsigned *count) {
    NEED_INIT();
    *count = (unsigned)card_count();
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *device) {
    NEED_INIT();
    if (index >= (unsigned)card_count() || !device) {
        return NVML_ERROR_INVALID_ARGUMENT;
    }
    *device = &devices[index];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    NEED_INIT();
    for (int card = 0; card < card_count(); card++) {
        char text[UUID_TEXT];
        card_uuid_text(card, text);
        if (strcmp(text, uuid) == 0) {
            return nvmlDeviceGetHandleByIndex((unsigned)card, device);
        }
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char *id, nvmlDevice_t *device) {
    const char *bus = strchr(id, ':');
    return bus ? nvmlDeviceGetHandleByIndex((unsigned)strtoul(bus + 1, NULL, 16) - 1, device)
               : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) {
    NEED_CARD(device, index);
    *index = (unsigned)card_of(device);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned room) {
    NEED_CARD(device, name);
    return copy_text(name, room, CARD_NAME);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned room) {
    NEED_CARD(device, uuid);
    char text[UUID_TEXT];
    card_uuid_text(card_of(device), text);
    return copy_text(uuid, room, text);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    NEED_CARD(device, memory);
    cards_reap();
    memory->total = card_capacity(card_of(device));
    memory->used = card_used(card_of(device));
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    NEED_CARD(device, memory);
    if (memory->version != nvmlMemory_v2) {
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    }
    nvmlMemory_t plain = {0};
    nvmlDeviceGetMemoryInfo(device, &plain);
    *memory = (nvmlMemory_v2_t){nvmlMemory_v2, .total = plain.total, .free = plain.free, .used = plain.used};
    return NVML_SUCCESS;
}

// The first version of the record is a prefix of the later ones.
static nvmlReturn_t list_processes(nvmlDevice_t device, unsigned *count, void *records, size_t record_size) {
    NEED_CARD(device, count);
    struct holder holders[MAX_TENANTS];
    unsigned room = *count;
    cards_reap();
    *count = (unsigned)card_holders(card_of(device), holders);
    if (*count > room) {
        return NVML_ERROR_INSUFFICIENT_SIZE;
    }
    // In a container NVML gives the host's pids, which match nothing there.
    int offset = (int)setting("SIMGPU_NVML_PID_OFFSET", 0);
    for (unsigned i = 0; i < *count; i++) {
        nvmlProcessInfo_t record = {(unsigned)(holders[i].pid + offset), holders[i].bytes, ~0U, ~0U};
        memcpy((char *)records + i * record_size, &record, record_size);
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count,
                                                  nvmlProcessInfo_t *processes) {
    return list_processes(device, count, processes, sizeof *processes);
}

// The older names.
#undef nvmlInit
#undef nvmlDeviceGetCount
#undef nvmlDeviceGetHandleByIndex
#undef nvmlDeviceGetComputeRunningProcesses

nvmlReturn_t nvmlInit(void) {
    return nvmlInit_v2();
}

nvmlReturn_t nvmlDeviceGetCount(unsigned *count) {
    return nvmlDeviceGetCount_v2(count);
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *device) {
    return nvmlDeviceGetHandleByIndex_v2(index, device);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count,
                                                  nvmlProcessInfo_v1_t *processes) {
    return list_processes(device, count, processes, sizeof *processes);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_v2_t *processes) {
    return list_processes(device, count, processes, sizeof *processes);
}
