// go-nvml calls NVML's functions by name, and leaves the loader to find them after it has opened the library.
// The loader ends the program if it cannot: at the start, under LD_BIND_NOW or `-z now`, and at the call,
// with a driver that is older than the function. So each name is defined here, and looks for the real one
// itself.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>

enum { NVML_ERROR_FUNCTION_NOT_FOUND = 13 };

// Every function takes at most six integers, pointers or handles, which both machines pass in registers.
typedef uintptr_t word;
typedef word function(word, word, word, word, word, word);

// Inside a guarded job this process has the library preloaded too, which would show it the job's quota as
// the card's size. Its hooks are on the global names and on dlsym, so this uses neither.
static function *find(const char *name) {
    typedef void *lookup(void *, const char *);
    void *libdl = dlopen("libdl.so.2", RTLD_LAZY);
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_NOLOAD);
    lookup *plain_dlsym = libdl ? (lookup *)dlsym(libdl, "dlsym") : dlsym;
    return nvml && plain_dlsym ? (function *)plain_dlsym(nvml, name) : 0;
}

static __attribute__((noinline)) word forward(word a, word b, word c, word d, word e, word f,
                                              const char *name) {
    function *real = find(name);
    return real ? real(a, b, c, d, e, f) : NVML_ERROR_FUNCTION_NOT_FOUND;
}

#define FORWARD(name)                                                                                        \
    __attribute__((visibility("hidden"))) word name(word a, word b, word c, word d, word e, word f) {        \
        return forward(a, b, c, d, e, f, #name);                                                             \
    }
#include "forward.h"
