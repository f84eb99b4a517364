#define _GNU_SOURCE
#include "signals.h"
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

uint64_t launch_ignored, launch_blocked;

__attribute__((constructor)) static void remember_signals(void) {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number <= 64; number++) {
        struct sigaction action;
        uint64_t bit = 1ULL << (number - 1);
        if (!sigaction(number, NULL, &action) && action.sa_handler == SIG_IGN) launch_ignored |= bit;
        if (sigismember(&blocked, number) == 1) launch_blocked |= bit;
    }
}

static sigset_t only(int number) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    return set;
}

void launch_raise(int number) {
    struct sigaction plain = {.sa_handler = SIG_DFL};
    struct sigaction before;
    sigset_t set = only(number);
    sigset_t mask;
    int unchanged = sigaction(number, &plain, &before);
    pthread_sigmask(SIG_UNBLOCK, &set, &mask);
    (void)raise(number);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    if (!unchanged) sigaction(number, &before, NULL);
}

// Runs in a copy of a process that had threads, so it makes system calls and nothing else.
static void testify(int socket, char *title, size_t title_bytes) {
    // Under the command's own name, `pkill cudaguard` would look like a signal to the whole group.
    static const char name[] = "signal-witness";
    prctl(PR_SET_NAME, name);
    memset(title, 0, title_bytes);
    if (title_bytes >= sizeof name) memcpy(title, name, sizeof name);

    // Above all it must not hold the run's claim, or a pipe that somebody waits to see closed.
    enum { CLOSE_RANGE = 436, LOW_DESCRIPTORS = 256 };
    dup2(socket, 0);
    if (syscall(CLOSE_RANGE, 1, ~0U, 0))
        for (int fd = 1; fd < LOW_DESCRIPTORS; fd++)
            close(fd);

    for (unsigned char number; read(0, &number, 1) == 1;) {
        // A service manager signals a job's processes one after another.
        struct timespec patience = {.tv_nsec = 20L * 1000 * 1000};
        sigset_t set = only(number);
        unsigned char seen = sigtimedwait(&set, NULL, &patience) == number;
        if (write(0, &seen, 1) != 1) break;
    }
    _exit(0);
}

int launch_witness(int socket, int other_end, char *title, size_t title_bytes) {
    sigset_t all;
    sigset_t mask;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &mask);
    int pid = fork();
    if (!pid) {
        close(other_end);
        testify(socket, title, title_bytes);
    }
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return pid;
}
