// job.h: the way from a command line to a Plan and a session, which every command that runs programs shares.
#pragma once

#include <argp.h>

#include "client/api/options.h"
#include "client/session/session.h"
#include "compile_cache/cache.h"
#include "replication/planner.h"

// Set for ranks that share a cache of whose trouble the coordinator has warned already.
#define PD_CACHE_WARNED_VARIABLE "PODIUM_CACHE_WARNED"

// Starts zeroed. Each argp below takes one as its input, and sets the defaults of its own flags.
typedef struct {
    const char *inputs;
    int64_t carry_count;
    const char *topology;
    bool overlaps_lookups;
    int64_t state_copies;

    const char *cache_folder;

    pd_backend_choice backend;
    const char *plugin_options[33]; // A null pointer ends them.

    int64_t host_count;   // 0 for as many as the program was written for.
    const char *machines; // Names between commas.
    const char *hostfile;
    const char *listen;
    const char *keys_folder;
    const char *connect;
    const char *title; // For `podium status`: the program or job file.
    const char *report;
    const char *trace;
    bool profiles;
    int64_t timeout_ms; // This and the next are as in podium_cluster_options.
    int64_t restart_limit;
} pd_job_flags;

extern const struct argp pd_program_argp; // --inputs, --carry and --topology.
extern const struct argp pd_cache_argp;   // --cache.
extern const struct argp pd_backend_argp; // --backend and the flags of plugins.
// Parsing the last also makes SIGTERM end the process with the status that says to run it again.
extern const struct argp pd_cluster_argp; // Those, --hosts, --report and the flags of launching and recovery.

// Read the value of `flag`, or end the process with a usage error.
int64_t pd_flag_integer(struct argp_state *state, const char *flag, const char *text, int64_t least, int64_t most);
int64_t pd_flag_seconds_as_ms(struct argp_state *state, const char *flag, const char *text);

// What the flags say of the cluster. It borrows from them.
podium_cluster_options pd_job_cluster_options(const pd_job_flags *flags);

// Opens --inputs, if given, and fills the planner's options from the flags. The options borrow from the file.
pd_status pd_job_plan_options(const pd_job_flags *flags, pd_tensor_file **out_inputs, pd_plan_options *out_options);
// Reads the program at `path` into `arena`, and gives the key of its Plan.
pd_status pd_job_plan_key(const char *path, const pd_plan_options *options, pd_arena *arena, pd_bytes *out_source,
                          pd_cache_key *out_key);
// Gives the Plan from the cache, or else plans and stores it.
pd_status pd_job_plan(pd_cache *cache, const char *path, const pd_plan_options *options, pd_plan **out_plan);
// Likewise for a program in memory, which errors call `name`.
pd_status pd_job_plan_text(pd_cache *cache, const char *name, pd_bytes source, const pd_plan_options *options,
                           pd_plan **out_plan);

// Runs `work` in a session with the hosts that the flags ask for and `plan` can use, and writes --report. While it
// runs, SIGINT, SIGTERM and SIGHUP make it fail with PD_ERROR_CANCELLED, after ending the workers.
pd_status pd_job_run(const pd_job_flags *flags, pd_cache *cache, const pd_plan *plan, pd_session_work *work,
                     void *context);
// For a job that is already done: writes --report and --trace, of no work.
pd_status pd_job_skip(const pd_job_flags *flags);
pd_status pd_job_write_report(const char *path, pd_runtime_report report);
// Ends the process as the signal that cancelled pd_job_run asks, if one did. A command calls it last, once it has
// released everything, and otherwise gets `failure` back.
pd_status pd_job_finish(pd_failure *failure);
