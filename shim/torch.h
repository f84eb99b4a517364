// PyTorch, which is known to us only by the mangled names of a few of its functions.
#pragma once
#include "site.h"

// The definition that one of our hooks stands in front of, looked up once.
static inline void *cg_forward_to(void **cache, const char *name, uintptr_t caller) {
    void *next = __atomic_load_n(cache, __ATOMIC_ACQUIRE);
    if (CG_UNLIKELY(!next)) {
        next = cg_next(name, (const void *)caller);
        __atomic_store_n(cache, next, __ATOMIC_RELEASE);
    }
    return next;
}

// The flags of a driver or runtime call that the allocator's library made from `caller`.
uint8_t cg_torch_driver_call(const char *call, uintptr_t caller);

// Writes the version of the PyTorch that is loaded, or "".
void cg_torch_version(char *version, size_t size);

void cg_find_backward(struct cg_backward *backward);

// The name that PyTorch's users know a node by, within the mangled name of its type.
const char *cg_node_name(const char *mangled, size_t *length);
