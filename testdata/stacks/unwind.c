// Allocates from many kinds of frame. For each block it prints its size, its name, and the return addresses
// that backtrace() finds beyond the allocating function, as their modules' ELF files number them.
#define _GNU_SOURCE
#include <alloca.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#define FRAME static __attribute__((noinline, noclone))
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")

enum { MAX_FRAMES = 4096, OTHER_STACK = 128 << 10 };

static const char *volatile name; // also read by signal handlers

FRAME void allocate(void) {
    static void *frames[MAX_FRAMES];
    static size_t bytes;
    // The second time, the stack and its rules are remembered.
    for (int time = 0; time < 2; time++) {
        void *block;
        if (cudaMalloc(&block, ++bytes) != cudaSuccess) exit(1);
        printf("%zu %s", bytes, name);
        int depth = backtrace(frames, MAX_FRAMES);
        for (int i = 1; i < depth; i++) {
            Dl_info info;
            struct link_map *module;
            int found = dladdr1(frames[i], &info, (void **)&module, RTLD_DL_LINKMAP);
            printf(" %zu", (size_t)frames[i] - (found ? module->l_addr : 0));
        }
        printf("\n");
    }
}

// Two call sites, so that a frame in the wrong place shows.
FRAME void recurse(int depth) {
    if (depth == 0) {
        allocate();
    } else if (depth % 3) {
        recurse(depth - 1);
        KEEP(1);
    } else {
        recurse(depth - 1);
        KEEP(2);
    }
    KEEP(depth);
}

FRAME void variable_frame(size_t bytes) {
    KEEP(alloca(bytes));
    recurse(2);
}

FRAME void realigned_frame(size_t bytes) {
    _Alignas(256) char aligned[256];
    KEEP(aligned);
    KEEP(alloca(bytes));
    variable_frame(bytes);
}

FRAME void large_frame(void) {
    char large[200 << 10];
    KEEP(large);
    recurse(2);
    KEEP(large);
}

static int compare(const void *a, const void *b) {
    recurse(1);
    return *(const char *)a - *(const char *)b;
}

static void *in_thread(void *unused) {
    realigned_frame(100);
    return unused;
}

static void in_handler(int signal) {
    realigned_frame(signal);
    KEEP(signal);
}

FRAME void interrupt(int flags) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = in_handler, .sa_flags = flags}, NULL);
    raise(SIGUSR1);
    KEEP(flags);
}

static void *map(int protection) {
    return mmap(NULL, OTHER_STACK, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

FRAME void run_coroutine(void) {
    static ucontext_t home, away;
    getcontext(&away);
    away.uc_stack = (stack_t){.ss_sp = map(PROT_READ | PROT_WRITE), .ss_size = OTHER_STACK};
    away.uc_link = &home;
    makecontext(&away, (void (*)(void))recurse, 1, 300);
    swapcontext(&home, &away);
}

// Machine code that calls its argument, and of which no module or unwind table knows.
FRAME void run_generated_code(void) {
#ifdef __x86_64__
    static const unsigned char code[] = {0x50, 0xff, 0xd7, 0x58, 0xc3};
#else
    static const unsigned code[] = {0xa9bf7bfd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif
    char *copy = memcpy(map(PROT_READ | PROT_WRITE | PROT_EXEC), code, sizeof code);
    __builtin___clear_cache(copy, copy + sizeof code);
    ((void (*)(void (*)(void)))copy)(allocate);
}

// The call is this function's last instruction, so its return address is in whatever comes next.
FRAME __attribute__((noreturn)) void leave(void) {
    name = "exit";
    atexit(allocate);
    exit(0);
}

int main(int argc, char **argv) {
    (void)argv;
    name = "recursion";
    recurse(20);
    name = "alloca";
    variable_frame(argc * 1000);
    name = "realigned";
    realigned_frame(argc * 1000);
    name = "large";
    large_frame();
    name = "libc";
    qsort((char[]){2, 1}, 2, 1, compare);
    name = "thread";
    pthread_attr_t small;
    pthread_t thread;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN > 64 << 10 ? PTHREAD_STACK_MIN : 64 << 10);
    pthread_create(&thread, &small, in_thread, NULL);
    pthread_join(thread, NULL);
#ifdef __x86_64__
    name = "signal";
    interrupt(0);
    name = "sigaltstack";
    sigaltstack(&(stack_t){.ss_sp = map(PROT_READ | PROT_WRITE), .ss_size = OTHER_STACK}, NULL);
    interrupt(SA_ONSTACK);
#endif
    name = "coroutine";
    run_coroutine();
    name = "generated";
    run_generated_code();
    name = "deep";
    recurse(1999);
    leave();
}
