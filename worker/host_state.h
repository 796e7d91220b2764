// host_state.h: what the thread that runs jobs keeps: its host's devices and shards, and its part of each loaded Plan.
#pragma once

#include <pthread.h>

#include "compile_cache/cache.h"
#include "plan/plan.h"
#include "wire/link.h"
#include "worker/copies.h"
#include "worker/host_thread.h"
#include "worker/input/feed.h"
#include "worker/mapped_store.h"
#include "worker/shards.h"

typedef struct pd_host_plan pd_host_plan;

// A run that an asynchronous back end may still be working on.
typedef struct {
    pd_work *work;
    size_t result; // Its place among those of its batch.
    int64_t start_ns;
    bool exchanges;
} pd_begun_run;

typedef PD_VECTOR(pd_begun_run) pd_begun_runs;

typedef struct {
    int32_t number;
    int32_t cpu_count;
    int32_t hosts_on_machine;
    bool is_only_machine;
    pd_cache *cache;
    const pd_endpoint *endpoint;
    pd_peers *peers; // Null for the only host.
    pd_activity *activity;
    pd_kv_client *kv_store;
    pd_arena *arena;

    // These are made by the setup, or when they are first needed.
    pd_backends backends;
    pd_shards *shards;
    PD_VECTOR(pd_host_plan *) plans; // In the order of their numbers.
    pd_tracer *tracer;
    pd_host_thread *host_thread;
    pd_staging staging;
    pd_mapped_store store;
    pd_link *data_link;
    pd_link *callback_link;
    pthread_mutex_t callback_lock; // Each core makes its own host transfers.
    bool has_abandoned_entry;
    pd_host_plan *postponing; // That whose last step has left work to the next, or null.
    pd_begun_runs begun_runs; // Of the last batch, in the arena of its reply, which is not complete until they end.

    // For each core, the source of the kernel that it is in, or null. The control lane's thread reads them under the
    // lock, which is also held to unload a program.
    struct {
        const pd_location *_Atomic location;
        char rest_of_cache_line[56];
    } places[PD_MAX_CORES_PER_HOST];
    pthread_mutex_t places_lock;
} pd_host;

pd_status pd_host_set_up(pd_host *host, const pd_setup *setup, pd_host_facts *out_reply);
void pd_host_release(pd_host *host);
// Returns null if no Plan of this number is loaded.
pd_host_plan *pd_host_find_plan(const pd_host *host, int32_t number);
void pd_host_unload(pd_host *host, int32_t number);
// Opens one of the lanes on which the worker speaks first, unless `*link` is open already.
pd_status pd_host_open_lane(const pd_host *host, pd_lane lane, pd_link **link);
// "core 0 is at FILE:LINE, ...", or null. Any thread may call it.
const char *pd_host_describe_places(pd_host *host, pd_arena *arena);
// Carries out the entries in order. The reply is made in `arena`.
pd_status pd_host_run_batch(pd_host *host, const pd_batch *batch, pd_arena *arena, pd_acknowledgement *out_reply);
// Puts a copy of the failure in place of the result's data.
void pd_entry_result_fail(pd_entry_result *result, const pd_failure *failure, pd_arena *arena);

typedef struct {
    pd_loaded *loaded;
    pd_bytes code; // Encoded. This and the next last until the host plan is prepared.
    pd_executable executable;
} pd_host_plan_program;

typedef struct pd_ready_action pd_ready_action;

struct pd_host_plan {
    pd_host *host;
    int32_t number;
    pd_arena *arena;
    pd_arena *loading_arena; // For the programs' text and code and the constants, until the host plan is prepared.
    pd_plan plan;            // As pd_load describes it.
    pd_load load;
    pd_host_plan_program *programs;

    bool *is_bound;                 // For each buffer.
    bool *is_written;               // For each buffer, whether it is bound and a step writes it.
    const char **layouts;           // For each buffer, what its first reader wants, or null.
    pd_buffer **buffers;            // Null for those of other hosts. Each run sets the bound ones.
    pd_shard_storage **storage;     // For each bound buffer, during a run.
    pd_indices constants_to_repeat; // The constant arguments that have a piece in a bound buffer.
    pd_feed *feed;
    pd_ready_action *actions;
    bool exchanges; // A step depends on other hosts, or they on it.
    size_t watched_bytes;
    bool has_steady_time; // As pd_host_plan_has_steady_time gives it.
    int64_t step_ns;      // In the last run, or 0.

    int64_t position;         // Of the run in progress.
    int64_t *transfer_counts; // For each core, its host transfers so far in that run.
    int64_t print_count;      // Likewise, this host's prints.
};

// These carry out the jobs of the same names. Replies are made in `arena`.
pd_status pd_host_plan_load(pd_host *host, int32_t number, const pd_load *load, pd_arena *arena,
                            pd_load_reply *out_reply);
pd_status pd_host_plan_build(pd_host_plan *host_plan, const pd_build_order *build, pd_code *out_reply);
pd_status pd_host_plan_install(pd_host_plan *host_plan, const pd_code *code);
pd_status pd_host_plan_prepare(pd_host_plan *host_plan, pd_loaded_plan_size *out_reply);
pd_status pd_host_plan_run(pd_host_plan *host_plan, const pd_entry *entry, pd_arena *arena,
                           pd_entry_result *out_result);
// Does the work that a step has postponed, if there is any. Until then its shards are only for that Plan's next step.
pd_status pd_host_finish_step(pd_host *host);
void pd_host_plan_destroy(pd_host_plan **host_plan);

int32_t pd_host_plan_core_of(const pd_host_plan *host_plan, int32_t buffer);
pd_backend *pd_host_plan_backend_of(const pd_host_plan *host_plan, int32_t buffer);
// Writes the pieces of a constant argument that are in bound buffers, or those that are not.
pd_status pd_host_plan_write_constant(pd_host_plan *host_plan, int32_t argument, bool to_bound);

// Works out ahead all that the actions need, so that a step allocates nothing.
pd_status pd_actions_prepare(pd_host_plan *host_plan);
void pd_actions_release(pd_host_plan *host_plan);

// The `host_transfer` of a host plan's launches.
pd_status pd_host_plan_transfer(void *host_plan, const pd_backend_call *call, int64_t channel, bool is_send,
                                const pd_tensor *tensor);
// The printer of its host ops.
pd_status pd_host_plan_print(void *host_plan, const char *text);
