//go:build shim

#include "map.h"

enum { FIRST_CAPACITY = 256 };

static struct cg_entry *probe(const struct cg_map *map, uint64_t key) {
    uint32_t i = cg_map_home(map, key);
    while (map->entries[i].key && map->entries[i].key != key)
        i = (i + 1) & (map->capacity - 1);
    return &map->entries[i];
}

static bool grow(struct cg_map *map) {
    struct cg_map larger = {.capacity = map->capacity ? map->capacity * 2 : FIRST_CAPACITY,
                            .count = map->count};
    larger.entries = cg_pages(larger.capacity * sizeof *larger.entries);
    if (!larger.entries) return false;
    for (uint32_t i = 0; i < map->capacity; i++)
        if (map->entries[i].key) *probe(&larger, map->entries[i].key) = map->entries[i];
    cg_release_pages(map->entries, map->capacity * sizeof *map->entries);
    *map = larger;
    return true;
}

struct cg_entry *cg_map_put(struct cg_map *map, uint64_t key) {
    if (CG_UNLIKELY(map->count >= map->capacity / 2) && !grow(map)) return cg_map_find(map, key);
    struct cg_entry *entry = probe(map, key);
    if (!entry->key) {
        entry->key = key;
        map->count++;
    }
    return entry;
}

// Closes the hole by moving entries back, so that no tombstones pile up over a run of weeks.
void cg_map_remove(struct cg_map *map, struct cg_entry *entry) {
    uint32_t mask = map->capacity - 1;
    uint32_t hole = (uint32_t)(entry - map->entries);
    for (uint32_t i = (hole + 1) & mask; map->entries[i].key; i = (i + 1) & mask) {
        uint32_t from_home = (i - cg_map_home(map, map->entries[i].key)) & mask;
        if (from_home < ((i - hole) & mask)) continue;
        map->entries[hole] = map->entries[i];
        hole = i;
    }
    map->entries[hole] = (struct cg_entry){0};
    map->count--;
}
