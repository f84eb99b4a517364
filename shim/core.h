// The state of the recording core, and how its parts call one another.
#pragma once
#include "cuda.h"
#include "file.h"
#include "map.h"
#include "policy.h"

#define CG_LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define CG_STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define CG_SWAP(place, expected, value)                                                                      \
    __atomic_compare_exchange_n(&(place), expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)

enum { CG_MAX_ORDINALS = 64, CG_MAX_POOLS = 1024, CG_UUID_TEXT = 41 };

// Each sort of name has a map of its own, since a handle may equal an address.
enum cg_space { CG_POINTERS, CG_HANDLES, CG_ARRAYS, CG_GRAPH_MEMORY, CG_TENSORS, CG_SPACES };

// What the process keeps of a card beside its struct cg_card. The lock guards all but the atomics.
struct cg_card_state {
    uint64_t block_bytes;  // live driver blocks with their padding
    uint64_t pooled_bytes; // the part of them that lies in stream-ordered pools, without padding
    uint64_t graph_bytes;
    bool following_graphs; // a thread is recording their growth
    uint64_t charged;      // what the ledger comes to; the share differs from it by the calls in flight

    uint64_t *share;          // atomic, and in the job's file if there is one
    struct cg_job_card *job;  // likewise
    uint64_t generation;      // atomic: 1 + that of the policy behind `limits`
    uint64_t ceiling;         // atomic: the job's quota, for the fast path
    uint64_t process_ceiling; // atomic: likewise
    struct cg_limits limits;
    uint64_t recounted, signalled_for; // atomic
    bool warned;                       // atomic

    void *nvml;        // its nvmlDevice_t, or NULL
    uint64_t measured; // atomic: when its overhead last was
    uint32_t contexts; // how many this process has on it
    uint32_t contexts_in_the_making;
    bool has_primary;
    char uuid[CG_UUID_TEXT];

    uint64_t own_share; // stand-ins for a process that has no place in a job's file
    struct cg_job_card own_job;
};

#define CG_IN_POOL (1U << 31)

struct cg_pool {
    void *handle; // NULL once destroyed
    uint64_t reserved, used;
    uint8_t card, kind;
    bool reports; // the driver says what it reserves
};

// All zeros until the record begins, and again in a forked child.
struct __attribute__((aligned(4096))) cg_process {
    uint32_t phase, epoch; // atomic
    bool stacks, said_unreadable;
    bool follow_driver, uses_graph_memory, has_idle_pools; // atomic
    struct cg_segment *segment;
    struct cg_job *job;
    uint32_t share;
    uint32_t contexts_destroyed;      // atomic
    uint8_t card_of[CG_MAX_ORDINALS]; // atomic: 1 + the card of an ordinal
    char *extents[CG_TABLES][CG_MAX_EXTENTS];

    __attribute__((aligned(64))) uint32_t lock;
    uint32_t free_slot; // 1 + the first free slot of the ledger, each of which names the next in `slot`
    uint64_t time;
    struct {
        void *handle;
        uint16_t row; // 0 if there is none to reuse
        uint8_t card;
    } last_stream;
    bool ring_is_final;
    struct cg_map blocks[CG_SPACES]; // value: slot; extra: see struct cg_request
    struct cg_map stream_ids;        // value: id; extra: 1 + card, for a created stream
    struct cg_map stream_rows;
    struct cg_map contexts; // value: its number; extra: card
    struct cg_map mappings, strings, frames, facts, labels;
    uint32_t threads, streams, context_numbers, pool_count;
    struct cg_card_state cards[CG_MAX_CARDS];

    uint64_t file_bytes, most_file_bytes, most_ring_rows;
    struct cg_file segment_file, job_file;
    char folder[PATH_MAX];
    struct cg_pool pools[CG_MAX_POOLS];
};

// A call that the program made.
struct cg_call {
    const char *name;
    struct cg_origin origin;
    void *real;
    bool per_thread;     // a null stream means the thread's own
    bool reached_driver; // for a runtime call: a driver hook has taken over its accounting
};

struct cg_thread {
    struct cg_call *call;         // the driver call in progress; hooks further in only forward
    struct cg_call *runtime_call; // the runtime call in progress
    uint32_t epoch, number;
    int pending_signal;
    struct {
        void *handle;
        uint64_t as_of; // the epoch, and how many contexts had been destroyed
        uint32_t number;
        uint8_t card;
    } context; // the last that it allocated in
    struct {
        uint64_t time;
        uint32_t calls;
    } tick;                  // of the coarse clock, and the driver calls made within it
    bool made_first_failure; // and has had no tensor since
};

extern struct cg_process cg __attribute__((visibility("hidden")));
extern CG_THREAD_LOCAL struct cg_thread cg_thread __attribute__((visibility("hidden")));

enum cg_phase { CG_NEW, CG_STARTING, CG_RECORDING, CG_FAILED };

static inline bool cg_recording(void) {
    return CG_LOAD(cg.phase) == CG_RECORDING;
}

// Names the current record, and is 0 until it begins. A forked child begins another, in which every id
// of the parent's is void, and so is any lock that one of the parent's threads held.
static inline uint32_t cg_epoch(void) {
    return CG_LOAD(cg.epoch);
}

// False under CUDAGUARD_STACKS=none.
static inline bool cg_stacks_wanted(void) {
    return cg.stacks;
}

void cg_wait_for_lock(void);

// The process's lock: short, not recursive, never held across a call into the driver, the loader or
// Python. A forked child finds it free.
static inline void cg_lock(void) {
    if (CG_UNLIKELY(__atomic_exchange_n(&cg.lock, 1, __ATOMIC_ACQUIRE))) cg_wait_for_lock();
}

static inline void cg_unlock(void) {
    CG_STORE(cg.lock, 0);
}

// With the lock.
static inline uint32_t cg_thread_number(void) {
    if (CG_UNLIKELY(cg_thread.epoch != cg.epoch)) {
        cg_thread.epoch = cg.epoch;
        cg_thread.number = ++cg.threads;
        cg_thread.made_first_failure = false;
    }
    return cg_thread.number;
}

// describe.c, intern.c
void cg_describe_process(void);
void cg_note(const char *sentence);

// segment.c. All but the first two need the lock.
bool cg_segment_create(void);
void cg_segment_publish(void);
bool cg_table_grow(enum cg_table_id table, uint64_t rows); // makes room for that many
void cg_ring_grow(void);

static const struct cg_shape {
    uint32_t row_bytes, shift;
    uint64_t most_rows;
} cg_shapes[] = {
    [CG_RING] = {sizeof(struct cg_event), 14, 1 << 26},
    [CG_LEDGER] = {sizeof(struct cg_event), 10, 1 << 23},
    [CG_FRAMES] = {sizeof(struct cg_frame), 10, 1 << 20},
    [CG_STRINGS] = {1, 16, 1 << 26},
    [CG_STREAMS] = {sizeof(struct cg_stream), 8, 1 << 16},
    [CG_FACTS] = {sizeof(struct cg_fact), 9, 1 << 14},
    [CG_COPY] = {sizeof(struct cg_event), 10, 1 << 24},
};

static inline const struct cg_shape *cg_shape_of(enum cg_table_id table) {
    return &cg_shapes[table < CG_COPY ? table : CG_COPY];
}

static inline void *cg_row(enum cg_table_id table, uint64_t row) {
    const struct cg_shape *shape = cg_shape_of(table);
    uint64_t high = row >> shape->shift;
    if (!high) return cg.extents[table][0] + row * shape->row_bytes;
    int extent = 64 - __builtin_clzll(high);
    return cg.extents[table][extent] + (row - (1ULL << (shape->shift + extent - 1))) * shape->row_bytes;
}

// streams.c. A stream is given as the driver takes it, or as CG_STREAMLESS.
#define CG_STREAMLESS ((void *)-1)
uint16_t cg_find_stream_row(void *stream, uint8_t card);
uint8_t cg_stream_card(void *stream); // CG_NO_CARD unless it was seen created
void *cg_stream_meant(void *stream);  // by the call in progress

// With the lock.
static inline uint16_t cg_stream_row(void *stream, uint8_t card) {
    bool same = cg.last_stream.row && cg.last_stream.handle == stream && cg.last_stream.card == card;
    return CG_LIKELY(same) ? cg.last_stream.row : cg_find_stream_row(stream, card);
}

// ledger.c, with the lock. See also ledger.h.
void cg_ledger_overhead(uint8_t card, uint64_t context_bytes, uint64_t pool_bytes);

// failure.c. Completes a CG_FAILURE or CG_CROSSING, publishes it and freezes the live set.
void cg_record_incident(struct cg_event *incident, void *stream);

// cards.c
uint8_t cg_card_discover(int ordinal);
uint8_t cg_card_of_nvml(void *device, uint64_t total_bytes);
uint64_t cg_card_free_bytes(uint8_t card);

// Begins the record; CG_NO_CARD on failure.
static inline uint8_t cg_card_of_ordinal(int ordinal) {
    if ((unsigned)ordinal >= CG_MAX_ORDINALS) return CG_NO_CARD;
    uint8_t known = CG_LOAD(cg.card_of[ordinal]);
    return CG_LIKELY(known) ? known - 1 : cg_card_discover(ordinal);
}

// overhead.c
struct cg_census; // who was on a card
struct cg_census *cg_census_take(uint8_t card);
void cg_census_release(struct cg_census *census);
uint64_t cg_overhead_with_new_context(uint8_t card, const struct cg_census *before); // or CG_UNKNOWN
void cg_overhead_refresh(uint8_t card, uint64_t unless_within);

// job.c. Nothing here takes a lock that another process could hold.
void cg_job_join(void);
void cg_job_attach(struct cg_card_state *card, const uint8_t uuid[16]);
uint64_t cg_job_policy(char text[CG_POLICY_BYTES]); // returns its generation
bool cg_job_reserve(uint8_t card, uint64_t bytes, uint64_t ceiling, uint64_t process_ceiling);
void cg_job_adjust(uint8_t card, int64_t bytes);
uint64_t cg_job_recount(uint8_t card); // drops the shares of the dead; returns the job's usage

static inline uint64_t cg_bytes_of(const uint64_t *word) {
    return CG_LOAD(*word) & ((1ULL << CG_BYTES_BITS) - 1);
}

// quota.c
enum cg_verdict { CG_GRANTED, CG_CROSSED, CG_DENIED };
enum cg_verdict cg_reserve(uint8_t card, uint64_t bytes);       // holds the bytes unless CG_DENIED
enum cg_verdict cg_reserve_taken(uint8_t card, uint64_t bytes); // the same, for bytes already on the card
void cg_charge(uint8_t card, int64_t bytes);                    // adds or gives back, without asking
struct cg_limits cg_limits_of(uint8_t card);

// pools.c
void cg_pools_refresh(uint8_t card);
bool cg_pools_trim(uint8_t card); // true if there was something to try
void cg_pool_refresh(uint32_t index);

// graphs.c
bool cg_is_capturing(void *stream);

// request.c: the two halves of every allocation and of every free.
struct cg_request {
    enum cg_space space;
    uint8_t kind, card, flags;
    bool crossed;
    void *stream;
    uint64_t bytes;
    uint32_t padding;
    // CG_IN_POOL and the pool; or for CG_VMM the references to it; or the number of its context.
    uint32_t extra;
    uint64_t reserved;
};

enum cg_admission { CG_UNTRACKED, CG_ADMITTED, CG_TURNED_AWAY };

uint32_t cg_padding(uint64_t bytes);
// Finds the card from the current context. False if the call can only be forwarded.
bool cg_request_locate(struct cg_request *request);
bool cg_request_reserve(struct cg_request *request, uint64_t bytes); // false: refused, and recorded
CUresult cg_request_finish(struct cg_request *request, CUresult result, uint64_t address);
void cg_request_incident(const struct cg_request *request, enum cg_op op, uint8_t flags);

struct cg_release {
    struct cg_event block; // seq is 0 if the address was never seen
    enum cg_space space;
    uint32_t extra;
    int64_t owed;
};

void cg_release_begin(struct cg_release *release, enum cg_space space, uint64_t address, void *stream);
CUresult cg_release_finish(struct cg_release *release, CUresult result);

// contexts.c
// The current context's number and card, or 0. Adopts a context that was not seen created.
uint32_t cg_current_context(uint8_t *card);
