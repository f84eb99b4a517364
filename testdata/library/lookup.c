// However a program reaches the driver, it is counted; and no look-up has another result for our being
// there. This program is linked with no CUDA library. $PLUGIN_12 and $PLUGIN_13 are plugin.c, linked
// with those runtimes.
#include "case.h"
#include <dlfcn.h>

typedef CUresult allocator(CUdeviceptr *, size_t);
typedef CUresult async_allocator(CUdeviceptr *, size_t, CUstream);
typedef CUresult finder(const char *, void **, int, cuuint64_t, void *);
typedef CUresult old_finder(const char *, void **, int, cuuint64_t);

#define FIND(library, name) ((__typeof__(name) *)dlsym(library, #name))

static void *open_driver(int scope) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | scope);
    CUcontext context;
    OK(FIND(driver, cuInit)(0));
    OK(FIND(driver, cuDevicePrimaryCtxRetain)(&context, 0));
    OK(FIND(driver, cuCtxSetCurrent)(context));
    return driver;
}

static void use(void *function, size_t bytes) {
    CUdeviceptr block;
    CHECK(function != NULL);
    OK(((allocator *)function)(&block, bytes)); // NOLINT(clang-analyzer-core.CallAndMessage)
}

static void *ask_for(finder *find, const char *name, int version, cuuint64_t flags) {
    void *function = NULL;
    int status;
    OK(find(name, &function, version, flags, &status));
    return function;
}

CASE(dlsym_on_the_drivers_handle) {
    use(dlsym(open_driver(RTLD_LOCAL), "cuMemAlloc_v2"), 2 * MIB);
    LIVE("device:2M");
}

CASE(dlsym_in_the_global_scope) {
    open_driver(RTLD_GLOBAL);
    use(dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"), 2 * MIB);
    use(dlsym(RTLD_NEXT, "cuMemAlloc_v2"), 4 * MIB);
    use(dlsym(dlopen(NULL, RTLD_NOW), "cuMemAlloc_v2"), 6 * MIB);
    LIVE("device:2M device:4M device:6M");
}

CASE(get_proc_address_also_as_its_own_answer) {
    finder *find = dlsym(open_driver(RTLD_LOCAL), "cuGetProcAddress_v2");
    finder *again = ask_for(find, "cuGetProcAddress", 12000, 0);
    old_finder *old = ask_for(again, "cuGetProcAddress", 11030, 0);
    void *function;
    use(ask_for(find, "cuMemAlloc", 3020, 0), 2 * MIB);
    use(ask_for(again, "cuMemAlloc", 12090, 2), 4 * MIB);
    OK(old("cuMemAlloc", &function, 11030, 0));
    use(function, 6 * MIB);
    LIVE("device:2M device:4M device:6M");
}

CASE(version_and_flags_choose_the_abi) {
    void *driver = open_driver(RTLD_LOCAL);
    finder *find = dlsym(driver, "cuGetProcAddress_v2");
    CUdeviceptr block;
    CUcontext context;
    OK(((async_allocator *)ask_for(find, "cuMemAllocAsync", 11020, 0))(&block, MIB, NULL));
    OK(((async_allocator *)ask_for(find, "cuMemAllocAsync", 11020, 2))(&block, MIB, NULL));
    OK(((__typeof__(cuCtxCreate_v2) *)ask_for(find, "cuCtxCreate", 3020, 0))(&context, 0, 1));
    OK(((__typeof__(cuCtxCreate_v3) *)ask_for(find, "cuCtxCreate", 11040, 0))(&context, NULL, 0, 0, 1));
    OK(((__typeof__(cuCtxCreate_v4) *)ask_for(find, "cuCtxCreate", 12090, 0))(&context, NULL, 0, 1));
    LIVE("async:1M/1 async:1M/2");
    CHECK(ask_for(find, "cuMemAlloc", 2000, 0) == dlsym(driver, "cuMemAlloc")); // 32-bit, and left alone
}

static void is_absent(void *library, const char *name) {
    dlerror();
    CHECK(!dlsym(library, name));
    const char *error = dlerror();
    CHECK(error && strstr(error, name));
}

CASE(what_is_absent_without_us_is_absent) {
    void *scopes[] = {RTLD_DEFAULT, RTLD_NEXT, dlopen(NULL, RTLD_NOW), dlopen("libm.so.6", RTLD_NOW)};
    for (int loaded = 0; loaded < 2; loaded++) {
        for (int i = 0; i < 4; i++) {
            is_absent(scopes[i], "cuMemAlloc_v2");
            is_absent(scopes[i], "cudaMalloc");
            is_absent(scopes[i], "nvmlDeviceGetMemoryInfo");
        }
        if (!loaded) SEGMENTS("0/0");
        dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    }
}

CASE(what_an_older_driver_lacks_is_not_offered) {
    setenv("SIMGPU_DRIVER_VERSION", "12000", 1);
    void *driver = open_driver(RTLD_GLOBAL);
    finder *find = dlsym(driver, "cuGetProcAddress_v2");
    CHECK(!ask_for(find, "cuGraphAddNode", 12000, 0));
    CHECK(!ask_for(find, "", 12000, 0));
    is_absent(driver, "cuMemGetMemPool");
    is_absent(RTLD_DEFAULT, "cuMemGetMemPool");
    CHECK(dlsym(driver, "cuMemAlloc_v2") && !dlerror());
}

static void *load(const char *variable) {
    void *plugin = dlopen(getenv(variable), RTLD_NOW | RTLD_LOCAL);
    CHECK(plugin != NULL);
    return plugin;
}

static int call(void *plugin, const char *name, size_t bytes) {
    return ((int (*)(size_t))dlsym(plugin, name))(bytes);
}

CASE(names_that_only_look_like_ours_and_the_callers_own_scope_are_untouched) {
    OK(call(load("PLUGIN_12"), "find_own_names", 0));
}

// Each runtime keeps its own last error, which shows which of them took the call.
CASE(each_local_library_reaches_its_own_runtime) {
    SAYS_ONCE("out of memory");
    void *older = load("PLUGIN_12");
    void *newer = load("PLUGIN_13");
    OK(call(older, "plugin_allocate", 2 * MIB));
    NO_MEMORY(call(newer, "plugin_allocate", 8192 * MIB));
    OK(call(older, "plugin_last_error", 0));
    NO_MEMORY(call(newer, "plugin_last_error", 0));
    LIVE("device:2M");
    CALL("cudaMalloc");
}

CASE(a_global_runtime_does_not_capture_another_versions_calls) {
    SAYS_ONCE("out of memory");
    CHECK(dlopen("libcudart.so.12", RTLD_NOW | RTLD_GLOBAL) != NULL);
    void *newer = load("PLUGIN_13");
    NO_MEMORY(call(newer, "plugin_allocate", 8192 * MIB));
    NO_MEMORY(call(newer, "plugin_last_error", 0));
}

CASE(the_runtime_by_dlsym) {
    void *block;
    OK(FIND(dlopen("libcudart.so.12", RTLD_NOW), cudaMalloc)(&block, 2 * MIB));
    LIVE("device:2M");
}

CASE(a_library_can_be_closed_and_loaded_again) {
    for (int i = 0; i < 3; i++) {
        void *plugin = load(i % 2 ? "PLUGIN_13" : "PLUGIN_12");
        OK(call(plugin, "plugin_allocate", 2 * MIB));
        OK(call(plugin, "plugin_last_error", 0));
        OK(dlclose(plugin));
    }
    LIVE("device:2M device:2M device:2M");
}

CASE(dlopen_still_follows_the_callers_own_path) {
    OK(call(load("PLUGIN_12"), "open_by_origin", 0));
}
