// What the rest of the library may ask of the recording core. Nothing here changes errno, calls malloc
// or takes the dynamic loader's lock while it holds the process's lock.
#pragma once
#include "abi.h"
#include <stdbool.h>
#include <stddef.h>

#define CG_EXPORT __attribute__((visibility("default")))
#define CG_THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
// Keeps what runs for every tensor on few pages: between two tensors, a framework sweeps the caches.
#define CG_HOT __attribute__((hot))
#define CG_LIKELY(x) __builtin_expect(!!(x), 1)
#define CG_UNLIKELY(x) __builtin_expect(!!(x), 0)
#define CG_COUNT(array) (sizeof(array) / sizeof *(array))

// The registers of the program's frame that called into the library: where its stack begins.
struct cg_origin {
    uintptr_t pc, sp, fp;
};

// Only meaningful in the function that the program itself called.
#define CG_ORIGIN()                                                                                          \
    ((struct cg_origin){(uintptr_t)__builtin_return_address(0), (uintptr_t)__builtin_dwarf_cfa(),            \
                        *(uintptr_t *)__builtin_frame_address(0)})

// Begins the record if this is its first use. False if the process cannot be recorded at all.
bool cg_start(void);

// Zeroed private memory straight from the kernel, or NULL.
void *cg_pages(size_t bytes);
void cg_release_pages(void *pages, size_t bytes);

// These need a record, and take the lock themselves.
uint32_t cg_intern_string(const char *text, size_t length); // 0, which is "", past the limit
uint32_t cg_intern_frame(const struct cg_frame *frame);     // its row; past the limit, frame->caller
void cg_fact(const char *key, const char *value);           // a repeat of the same pair is dropped
void cg_missing(enum cg_missing what);

// Where a request came from.
struct cg_site {
    uint32_t stack;
    uint8_t flags; // CG_GRAD, CG_IN_BACKWARD and CG_FRAMEWORK
};

// The site of the driver or runtime call named `call`, a string that lives for ever. It is asked for
// without the lock, also when stacks are not wanted (for the flags).
struct cg_site cg_site_of_call(const char *call, const struct cg_origin *origin);

// The tensor layer. `ordinal` is the card as the process numbers it, and `stream` a CUstream. These
// begin the record if need be. The first may change errno.
void cg_tensor_alloc(int ordinal, void *stream, uint64_t address, uint64_t bytes, struct cg_site site);
void cg_tensor_free(uint64_t address);
void cg_tensor_failure(int ordinal, void *stream, uint64_t bytes, struct cg_site site);

// From now on each CG_FRAMEWORK driver allocation is also one tensor, and each such failure the
// framework's own: for allocators that cache nothing and report nothing.
void cg_tensors_follow_driver(void);

// Records a CG_STEP (number), CG_ENTER (label) or CG_LEAVE. Does nothing until the record has begun.
void cg_mark(enum cg_op op, uint64_t number, uint32_t label);

// Look-up that bypasses our own dlsym, and leaves no error behind for dlerror.
void *cg_dlsym(void *handle, const char *name);

// The definition of `name` that the code at `caller` would have been bound to without this library,
// also where that lies in a library opened RTLD_LOCAL, which is then kept loaded. NULL if there is none.
void *cg_next(const char *name, const void *caller);
