// Another tool's preloaded library. It wraps getppid and the driver's allocator through RTLD_NEXT and,
// with -DWRAP_DLSYM, answers look-ups of the allocator with its own function.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#ifdef __x86_64__
#define BASE_VERSION "GLIBC_2.2.5"
#else
#define BASE_VERSION "GLIBC_2.17"
#endif

static __typeof__(cuMemAlloc) *looked_up;

static CUresult allocate(__typeof__(cuMemAlloc) *real, CUdeviceptr *block, size_t bytes) {
    dprintf(STDERR_FILENO, "interposer saw %zu\n", bytes);
    return real(block, bytes);
}

#ifdef WRAP_DLSYM
static CUresult allocate_looked_up(CUdeviceptr *block, size_t bytes) {
    return allocate(looked_up, block, bytes);
}

// It finds the next dlsym as a well-behaved wrapper does: libc's by version, then whatever comes first.
void *dlsym(void *library, const char *name) {
    __typeof__(dlsym) *libc = dlvsym(RTLD_NEXT, "dlsym", BASE_VERSION);
    __typeof__(dlsym) *next = libc(RTLD_NEXT, "dlsym");
    void *volatile found = next(library, name);
    if (!found || library == RTLD_NEXT || strcmp(name, "cuMemAlloc_v2") != 0) return found;
    looked_up = found;
    return allocate_looked_up;
}
#endif

CUresult cuMemAlloc(CUdeviceptr *block, size_t bytes) {
    (void)looked_up;
    return allocate(dlsym(RTLD_NEXT, "cuMemAlloc_v2"), block, bytes);
}

// This would call itself for ever if RTLD_NEXT were taken from where our library stands.
pid_t getppid(void) {
    return ((__typeof__(getppid) *)dlsym(RTLD_NEXT, "getppid"))();
}
