// Puts the stack of a request together: the backward pass that it is part of, Python's frames, the native
// frames and the call.
#pragma once
#include "record.h"

// The backward pass that a thread is working for. All zeros outside one.
struct cg_backward {
    bool inside;
    uint32_t began;   // the stack that began the pass
    const char *node; // the mangled name of the autograd node's type, or NULL
    uint64_t stop;    // the position of this thread's Python frame that waits for a pass, or 0
};

// `call` is NULL for a tensor, whose stack has native frames only where Python has none to give.
// Needs a record. May change errno.
uint32_t cg_stack(const char *call, const struct cg_origin *origin, const struct cg_backward *backward);
