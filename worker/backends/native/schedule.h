// schedule.h: a compiled program: object code for its kernels, and the steps that a core runs in order.
#pragma once

#include "base/record.h"
#include "worker/backends/native/layout.h"

// Part of the target's version, so that code in another format is never loaded.
#define PD_SCHEDULE_FORMAT "5"

// A place is a byte offset from a base. The arguments' bases follow these, then the results', and then one for each
// pd_lasting_memory.
enum { PD_BASE_SCRATCH, PD_BASE_CONSTANTS, PD_BASE_MEMBER, PD_BASE_TRIP, PD_BASE_ARGUMENTS };

// Each kind with its places, and after a colon its numbers.
typedef enum {
    PD_STEP_KERNEL,   // Its buffers: the kernel.
    PD_STEP_COPY,     // Source, target: bytes.
    PD_STEP_CALL,     // Operands, then results: how many are operands.
    PD_STEP_SORT,     // The comparator's buffers, which start with its answer, then order, room: a pd_sort.
    PD_STEP_JUMP,     // : the next step.
    PD_STEP_BRANCH,   // A bool: the next step if it is false.
    PD_STEP_SWITCH,   // An i32: the next step for each value. Any other value takes the last.
    PD_STEP_LOOP,     // Those of all the steps of a small loop: the kernel that runs the whole loop.
    PD_STEP_FOR_EACH, // The results: the numbers below. The steps of its body follow it.
    // Source, target: a pd_exchange.
    PD_STEP_ALL_REDUCE,
    PD_STEP_REDUCE_SCATTER,
    PD_STEP_ALL_GATHER,
    PD_STEP_ALL_TO_ALL,
    PD_STEP_PERMUTE,
    PD_STEP_BROADCAST,
} pd_native_step_kind;

// A for_each has its count of trips, the step after its body, and the bytes that a trip gives of each result. A trip
// has memory of its own at PD_BASE_TRIP. That starts with its number, as an i32, and then its results, each aligned.
enum { PD_FOR_EACH_COUNT, PD_FOR_EACH_END, PD_FOR_EACH_SIZES };
enum { PD_TRIP_ALIGNMENT = 64 };

static inline int64_t pd_trip_aligned(int64_t size_bytes) {
    return (size_bytes + PD_TRIP_ALIGNMENT - 1) / PD_TRIP_ALIGNMENT * PD_TRIP_ALIGNMENT;
}

// Finds the stable order of the middle axis of an `outer` x `length` x `inner` array.
typedef struct {
    int64_t kernel;
    int64_t outer, length, inner;
    int64_t kept; // Only this many, from the start of the order, are needed.
} pd_sort;

typedef struct {
    int64_t group_size; // Of the step's `members`. A permute's groups are pairs.
    int64_t reduce;     // A pd_reduce.
    int64_t dtype;
    int64_t block_elements;
} pd_exchange;

typedef struct {
    pd_native_step_kind kind;
    pd_ints places; // Pairs of base and offset.
    pd_ints numbers;
    pd_indices members;
    const char *callee; // A call's routine, and its encoded settings.
    pd_bytes settings;
    bool may_overlap;      // An exchange that may run in the background, until a later step awaits it.
    bool may_be_postponed; // It is among the schedule's `postponed` or `delayed`.
    bool may_be_early;     // A gather that is among its `early`.
    pd_indices saved;      // The lasting memory to fill from its home when a postponed step's own turn comes.
    int32_t awaited;       // Before it starts, such exchanges among this many first steps must have ended.
    int32_t most_threads;  // That it has enough work for.
    const char *name;      // The op that it mostly computes, with the shape of its result.
    pd_location location;
} pd_native_step;

static inline bool pd_step_is_jump(const pd_native_step *step) {
    return step->kind == PD_STEP_JUMP || step->kind == PD_STEP_BRANCH || step->kind == PD_STEP_SWITCH;
}

static inline bool pd_step_is_exchange(const pd_native_step *step) { return step->kind >= PD_STEP_ALL_REDUCE; }

// A step that may run out of its turn, just before the step `due`.
typedef struct {
    int32_t step, due;
} pd_moved_step;

typedef PD_VECTOR(pd_moved_step) pd_moved_steps; // In the order that they then run.

// Memory that a postponed step uses. While nothing is postponed, it is at its home.
typedef struct {
    int64_t size_bytes, home_base, home_offset;
} pd_lasting_memory;

typedef struct {
    int32_t argument;
    pd_layout layout;
    int32_t kernel; // Copies its first buffer, which is row-major, to its second in this layout.
} pd_argument_layout;

typedef struct {
    PD_VECTOR(pd_bytes) objects; // Relocatable ELF files that define each kernel.
    int32_t kernel_count;
    PD_VECTOR(pd_native_step) steps;
    int64_t constant_bytes;
    int64_t scratch_bytes;
    int64_t trip_bytes; // For each thread.
    int32_t argument_count;
    int32_t result_count;
    PD_VECTOR(pd_argument_layout) layouts; // Those that are not row-major.
    // What a call may leave to the next (compile/postpone.c). Its exchanges start all the same, after `postponed_start`
    // steps, and are awaited when they are due.
    pd_moved_steps postponed;
    int32_t postponed_start;
    PD_VECTOR(pd_lasting_memory) lasting;
    pd_moved_steps delayed; // What such a call leaves until just before those exchanges start (compile/delay.c).
    pd_moved_steps early;   // What a call may do for the next (compile/gather_early.c).
} pd_schedule;

static inline size_t pd_schedule_lasting_base(const pd_schedule *schedule, size_t index) {
    return PD_BASE_ARGUMENTS + (size_t)schedule->argument_count + (size_t)schedule->result_count + index;
}

static inline size_t pd_schedule_base_count(const pd_schedule *schedule) {
    return pd_schedule_lasting_base(schedule, schedule->lasting.count);
}

// An executable's code is its constants, the record of its schedule, and the size of that record. This makes one with
// its constants zeroed, so that the caller writes them only once.
void *pd_schedule_encode(const pd_schedule *schedule, pd_arena *arena, size_t *out_size);
// The constants and the objects point into `code`.
pd_status pd_schedule_decode(pd_bytes code, pd_arena *arena, pd_schedule *out_schedule, pd_bytes *out_constants);

// A comparator takes the positions of two elements. A loop takes the address of an atomic_bool, and returns early once
// that is set. Any other kernel does share `first` of `second` equal shares.
typedef void pd_kernel_function(void *const *buffers, int64_t first, int64_t second);

// The symbol of a kernel in the objects.
pd_label pd_schedule_kernel_name(int32_t kernel);
