// Under a very low limit on address space or descriptors, Go's runtime dies before main with a page of
// stack traces, and would take the job with it. This runs before the runtime does.
#define _GNU_SOURCE
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

// The runtime reserves 1.25 GiB at once. With less it may seem to start, but maps a table over the program.
enum { MIB = 1 << 20, LEAST_SPACE = 1400 * MIB, LEAST_FILES = 12, THREAD_STACK = 2 * MIB };
enum { OWN_FAILURE = 125, CANNOT_RUN = 126, NOT_FOUND = 127 };

// By default each thread reserves 64 MiB for malloc, and a stack as large as `ulimit -s`.
static void reserve_less(void) {
    pthread_attr_t attributes;
    mallopt(M_ARENA_MAX, 1);
    if (pthread_attr_init(&attributes)) return;
    pthread_attr_setstacksize(&attributes, THREAD_STACK);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

static bool is_set(const char *name) {
    const char *value = getenv(name);
    return value && *value;
}

// The command of an exec that has no flags and no quota, or NULL. A quota is never dropped.
static char **plain_command(char **after_verb) {
    if (!*after_verb || is_set("CUDAGUARD_QUOTA") || is_set("CUDAGUARD_PROCESS_QUOTA")) return NULL;
    if (!strcmp(*after_verb, "--")) return after_verb[1] ? after_verb + 1 : NULL;
    return **after_verb == '-' ? NULL : after_verb;
}

static void give_up(char **args, const char *limit, const char *option) {
    if (!args[0] || !args[1] || strcmp(args[1], "exec") != 0) {
        (void)fprintf(stderr, "cudaguard: `%s` is too low for cudaguard to start; raise it\n", limit);
        _exit(1);
    }
    char **command = plain_command(args + 2);
    (void)fprintf(stderr,
                  "cudaguard: `%s` is too low for cudaguard itself, so the job %s; to limit the job alone, "
                  "use `cudaguard exec prlimit %s=N COMMAND`\n",
                  limit, command ? "runs without a record" : "was not started", option);
    if (!command) _exit(OWN_FAILURE);
    execvp(command[0], command);
    int status = errno == ENOENT ? NOT_FOUND : CANNOT_RUN;
    perror("cudaguard: cannot run the job");
    _exit(status);
}

// glibc passes main's arguments to constructors.
__attribute__((constructor)) static void check_limits(int count, char **args) {
    (void)count;
    struct rlimit limit;
    if (!getrlimit(RLIMIT_AS, &limit) && limit.rlim_cur != RLIM_INFINITY) {
        if (limit.rlim_cur < LEAST_SPACE) give_up(args, "ulimit -v", "--as");
        reserve_less();
    }
    // Go raises the soft limit to the hard one for itself.
    if (!getrlimit(RLIMIT_NOFILE, &limit) && limit.rlim_max < LEAST_FILES)
        give_up(args, "ulimit -n", "--nofile");
}
