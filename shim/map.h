// A private hash table from a non-zero key to two small numbers. All zeros is an empty one. The
// process's lock guards every map.
#pragma once
#include "record.h"

struct cg_entry {
    uint64_t key; // 0 where the entry is free
    uint32_t value, extra;
};

struct cg_map {
    struct cg_entry *entries;
    uint32_t capacity, count; // capacity is 0 or a power of two
};

static inline uint32_t cg_map_home(const struct cg_map *map, uint64_t key) {
    // Addresses differ in a narrow band of bits; folding the product spreads any such band.
    __uint128_t product = (__uint128_t)key * 0x9e3779b97f4a7c15;
    return (uint32_t)(((uint64_t)(product >> 64) ^ (uint64_t)product) * 0xff51afd7ed558ccd >> 32) &
           (map->capacity - 1);
}

// An entry is valid until the map next changes.
static inline struct cg_entry *cg_map_find(const struct cg_map *map, uint64_t key) {
    if (!map->count) return NULL;
    for (uint32_t i = cg_map_home(map, key); map->entries[i].key; i = (i + 1) & (map->capacity - 1))
        if (map->entries[i].key == key) return &map->entries[i];
    return NULL;
}

// The entry for key, zeroed if it is new. NULL if memory has run out.
struct cg_entry *cg_map_put(struct cg_map *map, uint64_t key);

// May move a later entry into this one's place.
void cg_map_remove(struct cg_map *map, struct cg_entry *entry);
