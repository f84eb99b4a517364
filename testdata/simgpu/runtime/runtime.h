// What the files of the runtime share. Like NVIDIA's, it is not linked to the driver: it reaches it
// through dlopen, dlsym and cuGetProcAddress, and asks for each function at that function's version.
#pragma once
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdatomic.h>
#include <string.h>

#pragma GCC visibility push(hidden)

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
enum { STREAM_FLAG = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM };
#else
enum { STREAM_FLAG = CU_GET_PROC_ADDRESS_DEFAULT };
#endif

// The names are prefixed because the static runtime puts them into the program.
extern const int simgpu_runtime_version;
int simgpu_look_up(const char *name, void **function, int version, unsigned long long flags, void *status);
// Never null: without the driver or the function, a function that says so.
void *simgpu_find(const char *name, int version, unsigned long long flags);
// Gives the thread a context, if it has none.
int simgpu_bind(void);
// Keeps a failure as the thread's last error. The driver's codes and the runtime's agree.
cudaError_t simgpu_note(int result);
cudaError_t simgpu_describe(struct cudaDeviceProp *properties, size_t size, int device);

#pragma GCC visibility pop

#define FOUND(text, type, version)                                                                           \
    ({                                                                                                       \
        static void *_Atomic found;                                                                          \
        if (!found) {                                                                                        \
            found = simgpu_find(text, version, STREAM_FLAG);                                                 \
        }                                                                                                    \
        (type *)found;                                                                                       \
    })

// DRIVER(cuMemAlloc, 3020)(...) calls the driver. FORWARD also keeps the error, and IN_CONTEXT also
// makes sure of a context first.
#define DRIVER(name, version) FOUND(#name, __typeof__(name), version)
#define FORWARD(name, version, ...) simgpu_note(FOUND(#name, __typeof__(name), version)(__VA_ARGS__))
#define IN_CONTEXT(name, version, ...)                                                                       \
    simgpu_note(simgpu_bind() ?: (int)FOUND(#name, __typeof__(name), version)(__VA_ARGS__))
