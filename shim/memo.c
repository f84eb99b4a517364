//go:build shim

#include "memo.h"

// Doubles the lines in use once they have had two writes each. Half of the keys then look in a new line,
// and are worked out once more.
static uint32_t count_write(struct cg_memo *memo) {
    uint32_t mask = __atomic_load_n(&memo->more_lines, __ATOMIC_RELAXED) | (CG_MEMO_FIRST_LINES - 1);
    uint32_t writes = __atomic_add_fetch(&memo->writes, 1, __ATOMIC_RELAXED);
    if (writes > 2 * mask && mask < CG_MEMO_LINES - 1) {
        __atomic_store_n(&memo->more_lines, 2 * mask + 1, __ATOMIC_RELAXED);
        __atomic_store_n(&memo->writes, 0, __ATOMIC_RELAXED);
    }
    return writes;
}

void cg_remember(struct cg_memo *memo, uint64_t key, uint64_t value) {
    uint32_t writes = count_write(memo);
    struct cg_memo_entry *line = cg_memo_line(memo, key);
    // A victim that varies lets the keys in use settle beside each other, and the stale ones drain away.
    struct cg_memo_entry *entry = &line[cg_mix(key, writes) % CG_MEMO_WAYS];
    for (int way = CG_MEMO_WAYS - 1; way >= 0; way--) {
        if (__atomic_load_n(&line[way].check, __ATOMIC_RELAXED) == 0) entry = &line[way];
    }
    __atomic_store_n(&entry->value, value, __ATOMIC_RELEASE);
    __atomic_store_n(&entry->check, key ^ value, __ATOMIC_RELEASE);
}
