//go:build shim

#include "system.h"
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

uint64_t cg_hash(const void *bytes, size_t length) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
    return hash;
}

void *cg_pages(size_t bytes) {
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

void cg_release_pages(void *pages, size_t bytes) {
    if (pages) munmap(pages, bytes);
}

int cg_open(const char *path, int flags) {
    int fd = (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC | O_NONBLOCK, 0600);
    if (fd < 0 || fd > STDERR_FILENO) return fd;
    // The program closed a standard stream, and what it still prints there must not land in our file.
    int moved = (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    cg_close(fd);
    return moved;
}

void cg_close(int fd) {
    if (fd >= 0) syscall(SYS_close, fd);
}

bool cg_stat(int fd, struct stat *status) {
    return syscall(SYS_fstat, fd, status) == 0;
}

size_t cg_read_at(int fd, void *into, size_t room, uint64_t offset) {
    size_t length = 0;
    while (length < room) {
        long got = syscall(SYS_pread64, fd, (char *)into + length, room - length, offset + length);
        if (got <= 0) break;
        length += (size_t)got;
    }
    return length;
}

size_t cg_read_file(const char *path, char *into, size_t room) {
    int fd = cg_open(path, O_RDONLY);
    size_t length = fd < 0 ? 0 : cg_read_at(fd, into, room - 1, 0);
    cg_close(fd);
    into[length] = '\0';
    return length;
}

void cg_pause(unsigned attempt) {
    if (attempt < 12) {
        for (unsigned spins = 8U << cg_min(attempt, 4); spins; spins--) {
#if defined(__x86_64__)
            __builtin_ia32_pause();
#else
            __asm__ volatile("isb");
#endif
        }
    } else if (attempt < 16) {
        sched_yield();
    } else {
        // Yielding alone would never let a holder of lower priority run.
        struct timespec nap = {.tv_nsec = attempt < 64 ? 50000 : 1000000};
        syscall(SYS_nanosleep, &nap, NULL);
    }
}

const char *cg_setting(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

bool cg_setting_is_on(const char *name) {
    static const char *const off[] = {"0", "false", "no", "off"};
    const char *value = cg_setting(name);
    for (size_t i = 0; value && i < CG_COUNT(off); i++)
        if (!strcasecmp(value, off[i])) return false;
    return value;
}

void cg_say(const char *format, ...) {
    char line[1024] = "cudaguard: ";
    size_t length = strlen(line);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line + length, sizeof line - length, format, arguments);
    va_end(arguments);
    for (; line[length]; length++)
        if ((uint8_t)line[length] < ' ' || line[length] == 0x7f) line[length] = '?';
    line[length++] = '\n';

    struct pollfd output = {.fd = STDERR_FILENO, .events = POLLOUT};
    struct timespec at_once = {0};
    if (syscall(SYS_ppoll, &output, 1, &at_once, NULL, 0) == 1 && output.revents == POLLOUT)
        syscall(SYS_write, STDERR_FILENO, line, length);
}

struct cg_size_text cg_size_text(uint64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct cg_size_text size;
    size_t unit = 0;
    while (unit + 1 < CG_COUNT(units) && bytes >> (10 * unit + 20))
        unit++;
    // In whole numbers, because %f would follow the program's locale.
    unsigned tenths = (unsigned)(((bytes >> (10 * unit)) * 10 + 512) >> 10);
    (void)snprintf(size.text, sizeof size.text, "%u.%u %s", tenths / 10, tenths % 10, units[unit]);
    return size;
}
