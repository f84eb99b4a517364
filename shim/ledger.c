//go:build shim

// The rarer half of ledger.h.
#include "ledger.h"

void cg_ledger_forget(enum cg_space space, uint64_t address, uint64_t time) {
    cg_ledger_remove(space, cg_map_find(&cg.blocks[space], address), time, 0);
}

void cg_ledger_overhead(uint8_t card, uint64_t context_bytes, uint64_t pool_bytes) {
    struct cg_card *shared = &cg.segment->cards[card];
    if (shared->context_bytes == context_bytes && shared->pool_bytes == pool_bytes) return;
    cg_publish(&(struct cg_event){.op = CG_OVERHEAD,
                                  .time = cg_clock(CLOCK_MONOTONIC),
                                  .card = card,
                                  .bytes = context_bytes,
                                  .address = pool_bytes});
    shared->context_bytes = context_bytes;
    shared->pool_bytes = pool_bytes;
}
