// Run with another library preloaded too, and with the runtime linked in other ways.
#include "case.h"
#include <dlfcn.h>

PART(an_interposer_sees_each_call_once) {
    SAYS_ONCE("interposer saw 2097152");
    if (getenv("WRAPS_DLSYM")) SAYS_ONCE("interposer saw 4194304");
    CUdeviceptr block;
    CHECK(getppid() > 0);
    allocate(MIB);
    OK(cuMemAlloc(&block, 2 * MIB));
    OK(((__typeof__(cuMemAlloc) *)dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2"))(&block, 4 * MIB));
    LIVE("device:1M device:2M device:4M");
    STREAMS("0:7M,7M,3,0");
}

PART(count_and_refuse) {
    SAYS_ONCE("was refused by the job's quota");
    setenv("CUDAGUARD_QUOTA", "1GiB", 1);
    OK(cudaFree(allocate(MIB)));
    allocate(2 * MIB);
    NO_MEMORY(try_to_allocate(1024 * MIB));
    NO_MEMORY(cudaGetLastError());
    LIVE("device:2M");
}

PART(count_what_the_driver_hooks_cannot_see) {
    void *block = allocate(2 * MIB);
    LIVE("device:2M");
    CALL("cudaMalloc");
    OK(cudaFree(block));
    LIVE("");
}
