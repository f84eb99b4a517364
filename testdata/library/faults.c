// What programs and machines do to a library: the job goes on, and the record says what it lacks.
#include "case.h"
#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define REFUSAL "was refused by the job's quota"

static atomic_bool stop;

static void *churn(void *unused) {
    while (!stop)
        OK(cudaFree(allocate(4096)));
    return unused;
}

// The simulator's own locks may be held at a fork, so the child asks what needs none of them. The hook
// would still take the library's lock, and write to its segment, if the child had those.
static void use_the_hooks_and_exit(void) {
    cuStreamDestroy((CUstream)CU_STREAM_LEGACY);
    exit(7);
}

CASE(a_fork_while_threads_are_in_hooks_hangs_nobody) {
    pthread_t threads[3];
    allocate(2 * MIB);
    for (int i = 0; i < 3; i++)
        OK(pthread_create(&threads[i], NULL, churn, NULL));
    for (int i = 0; i < 50; i++) {
        int status;
        pid_t child = fork();
        if (!child) use_the_hooks_and_exit();
        CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
    }
    stop = 1;
    for (int i = 0; i < 3; i++)
        OK(pthread_join(threads[i], NULL));
    LIVE("device:2M");
    SEGMENTS("1/1");
}

CASE(a_child_never_writes_its_parents_segment) {
    void *block = allocate(2 * MIB);
    // A raw clone runs no fork handlers.
    for (int raw = 0; raw < 2; raw++) {
        pid_t child = raw ? (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork();
        if (!child) {
            cuMemFreeHost(block);
            _exit(0);
        }
        wait_for_success(child);
    }
    LIVE("device:2M");
    STREAMS("0:2M,2M,1,0");
}

PART(after_exec) {
    allocate(600 * MIB);
    LIVE("device:600M");
    SEGMENTS("1/2");
}

CASE(exec_keeps_the_pid_but_is_a_new_process) {
    setenv("CUDAGUARD_QUOTA", "1GiB", 1);
    allocate(500 * MIB);
    become("after_exec");
}

PART(do_nothing) {}

CASE(vfork_changes_nothing) {
    allocate(2 * MIB);
    pid_t child = vfork(); // NOLINT(clang-analyzer-security.insecureAPI.vfork)
    if (!child) {
        execl(program, program, "do_nothing", (char *)NULL);
        _exit(1);
    }
    wait_for_success(child);
    allocate(4 * MIB);
    LIVE("device:2M device:4M");
    SEGMENTS("1/1");
}

CASE(closing_every_descriptor_loses_nothing) {
    allocate(2 * MIB);
    for (int fd = 3; fd < 1024; fd++)
        close(fd);
    for (int i = 0; i < 5000; i++)
        allocate(512);
    SEGMENTS("1/1");
    MISSING("");
}

CASE(a_daemonised_child_does_not_keep_its_parent_alive) {
    int report[2];
    OK(pipe(report));
    pid_t parent = fork();
    if (!parent) {
        allocate(2 * MIB);
        if (fork()) _exit(0);
        pid_t self = getpid();
        CHECK(write(report[1], &self, sizeof self) == sizeof self);
        pause();
    }
    pid_t daemon_pid;
    wait_for_success(parent);
    CHECK(read(report[0], &daemon_pid, sizeof daemon_pid) == sizeof daemon_pid);
    SEGMENTS("0/1");
    OK(kill(daemon_pid, SIGKILL));
}

static void *kept;

static void free_at_exit(void) {
    OK(cudaFree(kept));
    LIVE("");
}

CASE(frees_during_exit_are_recorded) {
    OK(atexit(free_at_exit));
    kept = allocate(2 * MIB);
}

static void *fail_once(void *unused) {
    allocate(2 * MIB);
    NO_MEMORY(try_to_allocate(1024 * MIB));
    return unused;
}

CASE(a_thread_with_a_small_stack_can_start_the_record_and_fail) {
    SAYS_ONCE(REFUSAL);
    setenv("CUDAGUARD_QUOTA", "1GiB", 1);
    pthread_attr_t small;
    pthread_t thread;
    OK(pthread_attr_init(&small));
    long least = sysconf(_SC_THREAD_STACK_MIN);
    OK(pthread_attr_setstacksize(&small, least > 65536 ? least : 65536));
    OK(pthread_create(&thread, &small, fail_once, NULL));
    OK(pthread_join(thread, NULL));
    LIVE("device:2M");
}

// Takes exactly 100 MiB in more blocks than a new segment has room for, twice, under a quota of 400.
static void fill_the_quota_exactly(void) {
    static void *blocks[6400];
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 6400; i++)
            blocks[i] = allocate(16384);
        NO_MEMORY(try_to_allocate(1));
        for (int i = 0; i < 6400; i++)
            OK(cudaFree(blocks[i]));
    }
}

static void start_under_quota(void) {
    setenv("CUDAGUARD_QUOTA", "400MiB", 1);
    setenv("CUDAGUARD_CONTROLLED", "1", 1);
    OK(cudaFree(allocate(1)));
}

static void set_limit(int resource, rlim_t value) {
    struct rlimit limit;
    OK(getrlimit(resource, &limit));
    limit.rlim_cur = value;
    OK(setrlimit(resource, &limit));
}

CASE(a_deleted_folder_leaves_the_quota_exact) {
    SAYS_ONCE("cannot grow (No such file or directory)");
    SAYS_ONCE("was refused by the job's quota");
    start_under_quota();
    unsetenv("CUDAGUARD_CONTROLLED");               // a controller gives this warning itself
    DIR *folder = opendir(getenv("CUDAGUARD_DIR")); // NOLINT(clang-analyzer-core.NonNullParamChecker)
    for (struct dirent *entry; (entry = readdir(folder));)
        unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
    fill_the_quota_exactly();
}

CASE(running_out_of_descriptors_leaves_the_quota_exact) {
    SAYS_ONCE("cannot grow (Too many open files)");
    start_under_quota();
    set_limit(RLIMIT_NOFILE, 3);
    fill_the_quota_exactly();
    MISSING("space");
    set_limit(RLIMIT_NOFILE, 64);
}

CASE(a_file_size_limit_raises_no_signal) {
    SAYS_ONCE("cannot grow");
    start_under_quota();
    set_limit(RLIMIT_FSIZE, MIB);
    fill_the_quota_exactly();
    MISSING("space");
}

CASE(a_segment_stays_within_its_bound) {
    SAYS_ONCE("as large as CUDAGUARD_SEGMENT_SIZE");
    setenv("CUDAGUARD_SEGMENT_SIZE", "1.5MiB", 1);
    start_under_quota();
    fill_the_quota_exactly();
    MISSING("space");
}

CASE(an_address_space_limit_costs_only_the_record) {
    static void *blocks[3000];
    start_under_quota();
    // The simulator needs a heap, and must find it ready.
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
    void *volatile heap = malloc(16 * MIB);
    free(heap);
    set_limit(RLIMIT_AS, 0);
    for (int i = 0; i < 3000; i++)
        blocks[i] = allocate(512);
    for (int i = 0; i < 3000; i++)
        OK(cudaFree(blocks[i]));
    set_limit(RLIMIT_AS, RLIM_INFINITY);
    MISSING("blocks");
}

CASE(a_broken_standard_error_raises_no_signal) {
    int ends[2];
    OK(pipe(ends));
    close(ends[0]);
    dup2(ends[1], STDERR_FILENO);
    NO_MEMORY(try_to_allocate(8192 * MIB));
}

CASE(more_streams_than_have_rows_still_count_on_their_card) {
    for (int i = 0; i < 66000; i++) {
        cudaStream_t stream;
        void *block;
        OK(cudaStreamCreate(&stream));
        OK(cudaMallocAsync(&block, 512, stream));
        if (i < 65999) OK(cudaFreeAsync(block, stream));
        OK(cudaStreamDestroy(stream));
    }
    LIVE("async:512");
    MISSING("streams");
}

CASE(an_overflowing_ring_leaves_the_live_set_and_the_quota_exact) {
    setenv("CUDAGUARD_RING_SIZE", "1MiB", 1);
    start_under_quota();
    fill_the_quota_exactly();
    allocate(2 * MIB);
    LIVE("device:2M");
    STREAMS("0:2M,100M,12802,12801");
}

static int count_entries(const char *path) {
    int count = 0;
    DIR *folder = opendir(path);
    CHECK(folder != NULL);
    while (readdir(folder)) // NOLINT(clang-analyzer-core.NonNullParamChecker)
        count++;
    closedir(folder); // NOLINT(clang-analyzer-core.NonNullParamChecker)
    return count;
}

CASE(no_thread_handler_or_umask_is_changed) {
    int threads = count_entries("/proc/self/task");
    struct sigaction before[32] = {0};
    sigset_t mask_before = {0};
    sigset_t mask_after = {0};
    for (int signal = 1; signal < 32; signal++)
        sigaction(signal, NULL, &before[signal]);
    OK(sigprocmask(SIG_BLOCK, NULL, &mask_before));
    umask(0027);
    start_under_quota();
    fill_the_quota_exactly();
    CHECK(umask(0) == 0027);
    CHECK(count_entries("/proc/self/task") == threads);
    OK(sigprocmask(SIG_BLOCK, NULL, &mask_after));
    for (int signal = 1; signal < 32; signal++) {
        struct sigaction after = {0};
        sigaction(signal, NULL, &after);
        CHECK(after.sa_handler == before[signal].sa_handler);
        CHECK(sigismember(&mask_after, signal) == sigismember(&mask_before, signal));
    }
}

PART(allocate_and_end) {
    allocate(MIB);
}

PART(fail_and_end) {
    NO_MEMORY(try_to_allocate(8192 * MIB));
}

CASE(a_folder_keeps_few_ended_segments_and_prefers_failures) {
    SAYS_ONCE("out of memory");
    setenv("CUDAGUARD_KEEP", "4", 1);
    for (int i = 0; i < 12; i++) {
        pid_t child = fork();
        if (!child) become(i ? "allocate_and_end" : "fail_and_end");
        wait_for_success(child);
    }
    allocate(MIB);
    SEGMENTS("1/5, 1 failed");
}

// For machines that the Go test has made hostile, where it cannot see the folder.
PART(hold_to_the_quota_whatever_the_folder) {
    SAYS_ONCE(getenv("WARNING"));
    start_under_quota();
    fill_the_quota_exactly();
}

PART(stand_alone) {
    SAYS_ONCE("held to the quota alone");
    start_under_quota();
    fill_the_quota_exactly();
    MISSING("share");
}
