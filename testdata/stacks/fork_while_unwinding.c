// Forks while other threads are looking through the loader's list of modules on our behalf. Each child
// closes a library, which looks through that list again: it hangs if it inherited the list's lock.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FORKS = 200, THREADS = 2, PATIENCE = 60 };

static void list_modules(void) {
    dlclose(dlopen(NULL, RTLD_NOW));
}

static void *keep_listing(void *unused) {
    for (;;) {
        list_modules();
    }
    return unused;
}

int main(void) {
    void *block;
    if (cudaMalloc(&block, 1) != cudaSuccess) return 1;
    for (int i = 0; i < THREADS; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, keep_listing, NULL);
    }
    for (int i = 0; i < FORKS; i++) {
        if (fork() == 0) {
            alarm(PATIENCE);
            list_modules();
            _exit(0);
        }
        int status;
        if (wait(&status) < 0 || status != 0) _exit(1);
    }
    _exit(0);
}
