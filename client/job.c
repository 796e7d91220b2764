// job.c: the Plans and sessions of client/job.h.
#include "client/job.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "client/timeline.h"
#include "coordinator/standing/lease.h"
#include "ir/text/text.h"

enum { PLAN_WAIT_MS = 60000 };

static const int ending_signals[] = {SIGINT, SIGTERM, SIGHUP};
static volatile sig_atomic_t caught_signal;

pd_status pd_job_plan_options(const pd_job_flags *flags, pd_tensor_file **out_inputs, pd_plan_options *out_options) {
    *out_inputs = NULL;
    *out_options = (pd_plan_options){.inputs_name = flags->inputs,
                                     .carry_count = (int)flags->carry_count,
                                     .topology = flags->topology,
                                     .state_copies = flags->state_copies,
                                     .overlaps_lookups = flags->overlaps_lookups};
    if (flags->inputs) {
        PD_TRY(pd_tensor_file_open(flags->inputs, out_inputs));
        out_options->inputs = (*out_inputs)->tensors;
    }
    return NULL;
}

static pd_cache_key plan_key(const char *path, pd_bytes source, const pd_plan_options *options, pd_arena *arena) {
    pd_cache_key key = pd_cache_plan_key(arena, path, source, options->inputs);
    pd_cache_key_add(arena, &key, "carry", "%d", options->carry_count);
    pd_cache_key_add(arena, &key, "lookups", "%s", options->overlaps_lookups ? "overlapped" : "in turn");
    if (options->state_copies)
        pd_cache_key_add(arena, &key, "state copies", "%" PRId64, options->state_copies);
    if (options->shards_are_parameters)
        pd_cache_key_add(arena, &key, "shards", "parameters");
    pd_cache_key_add(arena, &key, "topology", "%s", options->topology ? options->topology : "default");
    return key;
}

pd_status pd_job_plan_key(const char *path, const pd_plan_options *options, pd_arena *arena, pd_bytes *out_source,
                          pd_cache_key *out_key) {
    PD_TRY(pd_file_read(path, PD_MAX_PROGRAM_BYTES, arena, out_source));
    *out_key = plan_key(path, *out_source, options, arena);
    return NULL;
}

typedef struct {
    const char *path;
    pd_bytes source;
    const pd_plan_options *options;
} planning;

static pd_status make_plan(void *context, pd_arena *arena, pd_bytes *out_value) {
    const planning *job = context;
    PD_AUTO(pd_module) *module = NULL;
    PD_AUTO(pd_plan) *plan = NULL;
    PD_TRY(pd_parse_text(job->source, job->path, (pd_parse_options){0}, &module));
    PD_TRY(pd_plan_program_module(module, job->options, &plan));
    pd_module_destroy(&module); // It may hold large constants too.
    *out_value = pd_record_encode(&pd_plan_record, plan, arena);
    return NULL;
}

pd_status pd_job_plan(pd_cache *cache, const char *path, const pd_plan_options *options, pd_plan **out_plan) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    pd_bytes source;
    PD_TRY(pd_file_read(path, PD_MAX_PROGRAM_BYTES, arena, &source));
    return pd_job_plan_text(cache, path, source, options, out_plan);
}

pd_status pd_job_plan_text(pd_cache *cache, const char *name, pd_bytes source, const pd_plan_options *options,
                           pd_plan **out_plan) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    planning job = {name, source, options};
    pd_cache_key key = plan_key(name, source, options, arena);
    pd_bytes value;
    PD_TRY(pd_cache_get_or_make(cache, &key, &(pd_cache_maker){make_plan, &job, PLAN_WAIT_MS}, arena, &value));
    PD_AUTO(pd_failure) *failure = pd_plan_decode(value, out_plan);
    if (failure) {
        pd_cache_reject(cache, &key);
        PD_TRY(make_plan(&job, arena, &value));
        PD_TRY(pd_plan_decode(value, out_plan));
    }
    return NULL;
}

podium_cluster_options pd_job_cluster_options(const pd_job_flags *flags) {
    return (podium_cluster_options){.hosts = (int32_t)flags->host_count,
                                    .machines = flags->machines,
                                    .hostfile = flags->hostfile,
                                    .connect = flags->connect,
                                    .listen = flags->listen,
                                    .keys = flags->keys_folder,
                                    .cache = flags->cache_folder,
                                    .topology = flags->backend.topology,
                                    .backend = flags->backend.name,
                                    .plugin = flags->backend.plugin,
                                    .plugin_options = flags->plugin_options,
                                    .timeout_ms = flags->timeout_ms,
                                    .restarts = (int32_t)flags->restart_limit};
}

// No more hosts are started than the Plan has cores.
static pd_status choose_hosts(const pd_job_flags *flags, const pd_plan *plan, pd_arena *arena,
                              pd_runtime_options *out_options, pd_lease **out_lease) {
    podium_cluster_options given = pd_job_cluster_options(flags);
    given.cores = pd_plan_core_count(plan);
    int32_t most = PD_MIN(PD_MAX(given.cores, 1), PD_MAX_HOSTS);
    if (given.hosts > most)
        pd_log(PD_LOG_WARNING, "the program has work for %d of the %d hosts, so no more are started", most,
               given.hosts);
    given.hosts = PD_MIN(given.hosts, most);
    PD_TRY(pd_cluster_options_import(&given, PD_OPTIONS_AS_FLAGS, arena, out_options));
    out_options->backend.only_compiles = flags->backend.only_compiles;
    out_options->signal = &caught_signal;
    // The command is this very program, wherever its library is.
    PD_AUTO_FREE char *executable = realpath("/proc/self/exe", NULL);
    if (executable)
        out_options->executable = pd_arena_format(arena, "%s", executable);
    if (flags->connect)
        PD_TRY(pd_lease_take(&(pd_standing_flags){flags->connect, flags->keys_folder}, flags->title,
                             out_options->host_count, out_options, out_lease));
    int64_t machine_count = (int64_t)out_options->machines.count;
    if (!given.hosts)
        out_options->host_count = (int32_t)PD_MAX(PD_MIN(machine_count ? machine_count : plan->task_count, most), 1);
    return NULL;
}

pd_status pd_job_write_report(const char *path, pd_runtime_report report) {
    const double second_ns = 1e9;
    json_auto_t *json = json_pack(
        "{s:i, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:f, s:{s:f, s:f, s:f, s:f, s:f, s:f, s:f, s:f, s:f}}", "hosts",
        report.hosts, "compiles", (json_int_t)report.compiles, "cache_hits", (json_int_t)report.cache_hits, "steps",
        (json_int_t)report.steps, "checkpoints", (json_int_t)report.checkpoints, "snapshots",
        (json_int_t)report.snapshots, "restarts", (json_int_t)report.restarts, "corruptions",
        (json_int_t)report.corruptions, "goodput", pd_report_goodput(report), "seconds", "launch",
        report.launch_ns / second_ns, "compile", report.compile_ns / second_ns, "transfer",
        report.transfer_ns / second_ns, "steps", report.step_ns / second_ns, "input", report.input_ns / second_ns,
        "checkpoints", report.checkpoint_ns / second_ns, "recovery", report.recovery_ns / second_ns, "snapshots",
        report.snapshot_ns / second_ns, "replay", report.replay_ns / second_ns);
    PD_AUTO(pd_output_file) *file = NULL;
    PD_TRY(pd_output_file_create(path, &file));
    json_dumpf(json, pd_output_file_stream(file), JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    fputc('\n', pd_output_file_stream(file));
    return pd_output_file_commit(file);
}

static void catch_signal(int number) { caught_signal = number; }

static pd_status run_catching_signals(pd_session *session, pd_session_work *work, void *context) {
    struct sigaction earlier[PD_COUNT_OF(ending_signals)];
    for (size_t i = 0; i < PD_COUNT_OF(ending_signals); i++) {
        sigaction(ending_signals[i], NULL, &earlier[i]);
        if (ending_signals[i] != SIGHUP || earlier[i].sa_handler != SIG_IGN) // As under nohup.
            sigaction(ending_signals[i], &(struct sigaction){.sa_handler = catch_signal, .sa_flags = SA_RESTART}, NULL);
    }
    pd_failure *failure = pd_session_run(session, work, context);
    for (size_t i = 0; i < PD_COUNT_OF(ending_signals); i++)
        sigaction(ending_signals[i], &earlier[i], NULL);
    return failure;
}

// A shell stops its script only if the command died of the signal. SIGTERM has a status of its own, by which a
// scheduler knows that no work was lost, and to run the command again.
static _Noreturn void end_process(pd_failure *failure) {
    pd_failure_print(failure, stderr);
    fflush(NULL);
    if (caught_signal == SIGTERM && failure->code == PD_ERROR_CANCELLED)
        _exit(EX_TEMPFAIL);
    if (caught_signal) {
        signal(caught_signal, SIG_DFL);
        raise(caught_signal);
    }
    _exit(EXIT_FAILURE);
}

pd_status pd_job_run(const pd_job_flags *flags, pd_cache *cache, const pd_plan *plan, pd_session_work *work,
                     void *context) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    pd_runtime_options options;
    PD_AUTO(pd_lease) *lease = NULL;
    PD_TRY(choose_hosts(flags, plan, arena, &options, &lease));
    options.cache = cache;
    if (!options.machines.count && !pd_cache_is_keeping(cache))
        PD_PUSH(arena, options.mpirun_settings, PD_CACHE_WARNED_VARIABLE "=1");
    PD_AUTO(pd_timeline) *timeline = options.trace_context = pd_timeline_create();
    options.take_trace = flags->trace || flags->profiles ? pd_timeline_add : NULL;
    PD_AUTO(pd_session) *session = pd_session_create(&options);
    pd_failure *failure = run_catching_signals(session, work, context);
    if (failure && pd_session_has_stray_thread(session))
        end_process(failure);
    if (failure && caught_signal == SIGTERM && flags->report)
        return pd_failure_join(failure, pd_job_write_report(flags->report, pd_session_get_report(session)));
    PD_TRY(failure);
    if (lease)
        pd_lease_complete(lease, pd_session_get_progress(session));
    if (flags->profiles)
        pd_timeline_print_profile(timeline, stdout);
    if (flags->trace)
        PD_TRY(pd_timeline_write(timeline, flags->trace));
    return flags->report ? pd_job_write_report(flags->report, pd_session_get_report(session)) : NULL;
}

pd_status pd_job_skip(const pd_job_flags *flags) {
    PD_AUTO(pd_timeline) *timeline = pd_timeline_create();
    if (flags->trace)
        PD_TRY(pd_timeline_write(timeline, flags->trace));
    return flags->report ? pd_job_write_report(flags->report, (pd_runtime_report){0}) : NULL;
}

pd_status pd_job_finish(pd_failure *failure) {
    if (failure && caught_signal)
        end_process(failure);
    return failure;
}
