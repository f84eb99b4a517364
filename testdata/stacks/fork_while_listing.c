// fork_while_listing library|program: forks while other threads look through the loader's list of modules,
// on the library's behalf or their own. A child that inherits the list's lock hangs if it asks for it.
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FORKS = 100, THREADS = 2, PATIENCE = 60 };

static bool by_library;

static void close_a_library(void) {
    dlclose(dlopen(NULL, RTLD_NOW));
}

static int pass_over(struct dl_phdr_info *module, size_t size, void *data) {
    return !module || !size || data;
}

static void *keep_listing(void *unused) {
    for (;;) {
        if (by_library) {
            close_a_library();
        } else {
            dl_iterate_phdr(pass_over, NULL);
        }
    }
    return unused;
}

int main(int argc, char **argv) {
    void *block;
    if (argc != 2 || cudaMalloc(&block, 1) != cudaSuccess) return 1;
    by_library = strcmp(argv[1], "library") == 0;
    for (int i = 0; i < THREADS; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, keep_listing, NULL);
    }
    for (int i = 0; i < FORKS; i++) {
        if (fork() == 0) {
            alarm(PATIENCE);
            close_a_library();
            if (by_library) cudaFreeHost(NULL); // the first call of a hook lists the modules
            _exit(0);
        }
        int status;
        if (wait(&status) < 0 || status != 0) _exit(1);
    }
    _exit(0);
}
