// Contexts. Each costs its card CONTEXT_BYTES. Their records are never freed, so that a stale handle
// gets an error.
#include "driver.h"

enum { STACK_DEPTH = 64 };

static struct CUctx_st primaries[MAX_CARDS];
static __thread CUcontext current;
static __thread CUcontext beneath[STACK_DEPTH];
static __thread int depth;

CUresult check_context(void) {
    REQUIRE(current, CUDA_ERROR_INVALID_CONTEXT);
    return current->active ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUcontext current_context(void) {
    return current->owner;
}

static CUresult activate(CUcontext context, CUdevice device) {
    static unsigned long long last_id;
    REQUIRE(charge(device, CONTEXT_BYTES), CUDA_ERROR_OUT_OF_MEMORY);
    context->device = device;
    context->id = ++last_id;
    context->owner = context;
    context->active = true;
    return CUDA_SUCCESS;
}

// Pools' and cuMemCreate's memory belongs to no context, and outlives them all.
static void deactivate(CUcontext context) {
    if (context->active) {
        context->active = false;
        blocks_destroy_in(context);
        refund(context->device, CONTEXT_BYTES);
    }
}

static CUresult push(CUcontext context) {
    REQUIRE(depth < STACK_DEPTH, CUDA_ERROR_OUT_OF_MEMORY);
    beneath[depth++] = current;
    current = context;
    return CUDA_SUCCESS;
}

static void pop(void) {
    current = depth ? beneath[--depth] : NULL;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER_DEVICE(device);
    REQUIRE(context, CUDA_ERROR_INVALID_VALUE);
    if (!primaries[device].active) {
        TRY(activate(&primaries[device], device));
    }
    primaries[device].retained++;
    *context = &primaries[device];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    ENTER_DEVICE(device);
    REQUIRE(primaries[device].retained, CUDA_ERROR_INVALID_CONTEXT);
    if (--primaries[device].retained == 0) {
        deactivate(&primaries[device]);
    }
    return CUDA_SUCCESS;
}

// Resetting does not release: those who retained the context still have to.
CUresult cuDevicePrimaryCtxReset(CUdevice device) {
    ENTER_DEVICE(device);
    deactivate(&primaries[device]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    ENTER_DEVICE(device);
    *flags = 0;
    *active = primaries[device].active;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice device) {
    ENTER_DEVICE(device);
    REQUIRE(context, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(depth < STACK_DEPTH, CUDA_ERROR_OUT_OF_MEMORY);
    CUcontext created = calloc(1, sizeof *created);
    CUresult result = activate(created, device);
    if (result) {
        free(created);
        return result;
    }
    *context = created;
    return push(created);
}

CUresult cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *params, int count, unsigned flags,
                        CUdevice device) {
    return cuCtxCreate(context, flags, device);
}

CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *params, unsigned flags, CUdevice device) {
    return cuCtxCreate(context, flags, device);
}

CUresult cuCtxDestroy(CUcontext context) {
    ENTER();
    REQUIRE(context, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(context->active && context->owner != &primaries[context->device], CUDA_ERROR_INVALID_CONTEXT);
    deactivate(context);
    if (current == context) {
        pop();
    }
    return CUDA_SUCCESS;
}

// The calls that touch only the thread's own stack take no lock.

CUresult cuCtxSetCurrent(CUcontext context) {
    REQUIRE(device_count, CUDA_ERROR_NOT_INITIALIZED);
    if (context) {
        current = context;
    } else {
        pop();
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    REQUIRE(device_count, CUDA_ERROR_NOT_INITIALIZED);
    *context = current;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    REQUIRE(context, CUDA_ERROR_INVALID_VALUE);
    return push(context);
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    REQUIRE(current, CUDA_ERROR_INVALID_CONTEXT);
    if (context) {
        *context = current;
    }
    pop();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    REQUIRE(device_count, CUDA_ERROR_NOT_INITIALIZED);
    TRY(check_context());
    *device = current->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    context = context ?: current;
    REQUIRE(context, CUDA_ERROR_INVALID_CONTEXT);
    REQUIRE(context->active, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    *id = context->id;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    ENTER_CONTEXT();
    TRY(capture_forbid_in(current_context()));
    pools_synchronized();
    return CUDA_SUCCESS;
}

// A green context is a view of the primary context, which it retains.
struct CUgreenCtx_st {
    struct CUctx_st view;
};

CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc resources, CUdevice device, unsigned flags) {
    CUcontext primary;
    REQUIRE(green, CUDA_ERROR_INVALID_VALUE);
    TRY(cuDevicePrimaryCtxRetain(&primary, device));
    *green = malloc(sizeof **green);
    (*green)->view = (struct CUctx_st){.device = device, .active = true, .id = primary->id, .owner = primary};
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx green) {
    REQUIRE(green && green->view.active, CUDA_ERROR_INVALID_CONTEXT);
    green->view.active = false;
    return cuDevicePrimaryCtxRelease(green->view.device);
}

CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green) {
    REQUIRE(context && green, CUDA_ERROR_INVALID_VALUE);
    *context = &green->view;
    return CUDA_SUCCESS;
}
