// Finding the driver, and the last error.
#include "runtime.h"

#include <dlfcn.h>
#include <pthread.h>

static __typeof__(cuGetProcAddress) *get_proc;
static CUresult (*get_proc_v1)(const char *name, void **function, int version, cuuint64_t flags);
static int start_error = cudaErrorInsufficientDriver;
static __thread cudaError_t last_error;

static int ask(const char *name, void **function, int version, unsigned long long flags, void *status) {
    return get_proc ? get_proc(name, function, version, flags, status)
                    : get_proc_v1(name, function, version, flags);
}

// NVIDIA's runtime asks cuGetProcAddress for itself, and uses the answer from then on.
static void load_driver(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver) {
        return;
    }
    get_proc = dlsym(driver, "cuGetProcAddress_v2");
    get_proc_v1 = get_proc ? NULL : dlsym(driver, "cuGetProcAddress");
    if (!get_proc && !get_proc_v1) {
        return;
    }
    void *first = NULL;
    void *second = NULL;
    ask("cuGetProcAddress", &first, 11030, 0, NULL);
    ask("cuGetProcAddress", &second, 12000, 0, NULL);
    if (first) {
        get_proc_v1 = first;
        get_proc = second == first ? NULL : second;
    }
    void *init = NULL;
    ask("cuInit", &init, 2000, 0, NULL);
    start_error = ((__typeof__(cuInit) *)init)(0);
}

int simgpu_look_up(const char *name, void **function, int version, unsigned long long flags, void *status) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    return start_error ?: ask(name, function, version, flags, status);
}

static int absent(void) {
    return start_error ?: cudaErrorCallRequiresNewerDriver;
}

void *simgpu_find(const char *name, int version, unsigned long long flags) {
    void *function = NULL;
    simgpu_look_up(name, &function, version, flags, NULL);
    return function ?: (void *)absent;
}

cudaError_t simgpu_note(int result) {
    if (result) {
        last_error = (cudaError_t)result;
    }
    return (cudaError_t)result;
}

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

cudaError_t cudaPeekAtLastError(void) {
    return last_error;
}

struct error {
    cudaError_t code;
    const char *name, *text;
};

static struct error describe(cudaError_t code) {
#define ERROR(code, text)                                                                                    \
    { code, #code, text }
    static const struct error errors[] = {
        ERROR(cudaSuccess, "no error"),
        ERROR(cudaErrorInvalidValue, "invalid argument"),
        ERROR(cudaErrorMemoryAllocation, "out of memory"),
        ERROR(cudaErrorInsufficientDriver, "CUDA driver version is insufficient for CUDA runtime version"),
        ERROR(cudaErrorCallRequiresNewerDriver, "API call is not supported in the installed CUDA driver"),
        ERROR(cudaErrorNoDevice, "no CUDA-capable device is detected"),
        ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
        ERROR(cudaErrorDeviceUninitialized, "invalid device context"),
        ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
        ERROR(cudaErrorNotSupported, "operation not supported"),
        ERROR(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"),
        ERROR(cudaErrorStreamCaptureInvalidated, "operation failed due to a previous error during capture"),
        ERROR(cudaErrorUnknown, "unknown error"),
    };
    size_t i = 0;
    while (errors[i].code != code && errors[i].code != cudaErrorUnknown) {
        i++;
    }
    return errors[i];
}

const char *cudaGetErrorName(cudaError_t error) {
    return describe(error).name;
}

const char *cudaGetErrorString(cudaError_t error) {
    return describe(error).text;
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = 0;
    DRIVER(cuDriverGetVersion, 2020)(version);
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = simgpu_runtime_version;
    return cudaSuccess;
}
