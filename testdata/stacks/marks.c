// Names its steps and phases as docs/marks.md shows, and then gives far too many names.
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>

int main(void) {
    void (*mark)(int step, const char *phase) = dlsym(RTLD_DEFAULT, "cudaguard_mark");
    if (!mark) return puts("alone") < 0;
    mark(0, "before the card is used");
    void *block;
    cudaMalloc(&block, 1);
    mark(1, "train");
    mark(2, NULL);
    mark(-1, "evaluate");
    mark(-1, "");
    mark(-1, "");
    for (int i = 0; i < 2000; i++) {
        char name[32];
        snprintf(name, sizeof name, "request %d", i);
        mark(-1, name);
    }
    mark(-1, "train");
    return 0;
}
