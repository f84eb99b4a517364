// cuGetProcAddress. It answers with this library's own functions, never through the dynamic linker's
// search order: a preloaded library sees these calls only if it intercepts the look-up itself.
#include "driver.h"

struct entry {
    const char *name;
    int since;
    bool per_thread;
    void (*function)(void);
};

// The Makefile writes the entries from entries.txt. Declaring the symbols under other names keeps
// them clear of cuda.h's macros and prototypes.
#define ENTRY(name, since, per_thread, symbol) void entry_##symbol(void) __asm__(#symbol);
#include "entries.inc"
#undef ENTRY

static const struct entry entries[] = {
#define ENTRY(name, since, per_thread, symbol) {#name, since, per_thread, entry_##symbol},
#include "entries.inc"
};

// The answer is the newest form that the caller's version knows and this driver has.
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
    REQUIRE(name && function && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
            CUDA_ERROR_INVALID_VALUE);
    int newest = driver_version();
    bool known = false;
    const struct entry *best = NULL;
    for (const struct entry *entry = entries; entry < entries + sizeof entries / sizeof *entries; entry++) {
        if (entry->since > newest || strcmp(entry->name, name) != 0) {
            continue;
        }
        known = true;
        bool suits = entry->since <= version &&
                     (!entry->per_thread || flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
        if (suits && (!best || entry->since + entry->per_thread > best->since + best->per_thread)) {
            best = entry;
        }
    }
    *function = best ? (void *)best->function : NULL;
    if (status) {
        *status = best    ? CU_GET_PROC_ADDRESS_SUCCESS
                  : known ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                          : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    }
    return CUDA_SUCCESS;
}
