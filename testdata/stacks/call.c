// call LIBRARY FUNCTION: opens the library RTLD_LOCAL, as Python does, and calls the function.
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *library = argc == 3 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    void (*function)(void) = library ? dlsym(library, argv[2]) : NULL;
    if (!function) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    function();
    return 0;
}
