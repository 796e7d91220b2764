// simulation.h: the coordinator's core with pretend workers, in virtual time. Messages pass through the real codec, and
// are delayed, repeated or dropped. Workers keep real shards, which are all vectors of i32.
#pragma once

#include "base/random.h"
#include "coordinator/core/log.h"
#include "coordinator/core/restarts.h"

enum { SIMULATED_TIMEOUT_MS = 10000, SIMULATED_PROGRAMS = 3 };

// A fault lasts until the next launch, and the last two for ever.
typedef enum { HEALTHY, KILLED, FROZEN, STUCK, GONE, ABSENT } simulated_fault;

typedef struct simulated_launch simulated_launch;

typedef struct {
    simulated_fault fault;
    bool is_far; // It cannot reach the coordinator's store.
    bool has_no_keeper;
    bool is_leaving;
    uint64_t keeper; // Its name, while it is running.
    pd_bytes kept;   // Its store.
    uint8_t target;  // Hosts with one target can run each other's code.
    uint32_t cached; // A bit for each program.
    int32_t compile_count;
    int64_t batch_count;
    int64_t flipped_at_step; // If not 0, a bit of its replica flips once, after this many more steps.
    int64_t flipped_index;   // The first word of a replica is summed with the other cores'.
    int64_t extra_step_ms;
    uint64_t overlapping;    // What it says of each Plan.
    bool was_denied_overlap; // In its last run.
} simulated_machine;

typedef struct {
    pd_snapshot_store store;
    pd_arena *arena;
    pd_random random;
    pd_runtime_options options;
    pd_entry_log *log;
    simulated_machine *machines; // By their numbers, which are also their names.
    int32_t machine_count;
    simulated_launch *launch;
    pd_restarts restarts;
    pd_bytes files[PD_RELAY_FILE + 1];
    bool is_store_full;
    bool takes_machines_back;
    int64_t keeper_count;
    int64_t lost_store_count; // Since the snapshot that the next one counts.
    int64_t snapshot_count;
    int64_t most_lost_store_count;

    int64_t now_ms;
    int64_t compile_ms;
    int64_t step_ms;
    int64_t message_count;
    int64_t message_bytes;
    int64_t core_ns;       // Real time spent in the core.
    int64_t dropped_reply; // Counts down, and the reply at which it reaches zero is lost.
    int64_t fault_message; // When the count of messages reaches this, a random host gets the fault below.
    simulated_fault fault;
    pd_loss last_loss;
    int64_t last_loss_ms;
} simulation;

simulation *simulation_create(int32_t host_count, int32_t core_count, uint64_t seed);
void simulation_destroy(simulation **self);
// Lets a moment pass.
void simulation_tick(simulation *self);
// Turns until the future is ready, and returns a copy of its failure.
pd_status simulation_await(simulation *self, pd_future *future);

// Core K has the buffers 3K to 3K + 2: its part of the state, its replica of the weights, and its part of the result,
// which is watched. A Plan that is fussy fails at about one step in four.
pd_plan *simulated_plan(int32_t core_count, int64_t width, bool is_fussy);
enum { SIMULATED_STATE, SIMULATED_WEIGHTS, SIMULATED_RESULT, SIMULATED_BUFFERS };
// A step sums the first over all cores, and gives each the total.
uint32_t simulated_contribution(int32_t member, uint32_t *const buffers[SIMULATED_BUFFERS]);
void simulated_step(uint32_t total, int64_t step, int64_t width, uint32_t *const buffers[SIMULATED_BUFFERS]);
bool simulated_step_fails(uint32_t total);
