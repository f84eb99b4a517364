// Reads a module's .eh_frame: how to get from one frame's registers to its caller's. Only the stack
// pointer, the frame pointer and the return address are followed, which is all that compilers need at a
// call.
#pragma once
#include "module.h"

// What an offset counts from. The CFA is the caller's stack pointer.
enum cg_base { CG_UNCHANGED, CG_FROM_CFA, CG_FROM_SP, CG_FROM_FP };

// Offsets are in words. All zeros ends a stack.
union cg_rule {
    struct {
        int64_t pc_offset : 16, fp_offset : 16;
        uint64_t cfa_base : 2, pc_base : 2, fp_base : 2;
        uint64_t cfa_is_saved : 1; // the CFA is the word at its place, not the place itself
        uint64_t signal : 1;       // the caller was interrupted: its pc is not a return address
        uint64_t in_allocator : 1; // not from .eh_frame: the code is PyTorch's device allocator
        int64_t cfa_offset : 23;
    };
    uint64_t bits;
};

// The rule for the instruction at `address`. Data that is absent, damaged or beyond us ends the stack.
union cg_rule cg_find_rule(const cg_module *module, uintptr_t address);
