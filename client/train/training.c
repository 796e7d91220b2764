#include "client/train/training.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "checkpoint/folder.h"
#include "client/display.h"
#include "client/fitting.h"
#include "client/saving/job_files.h"
#include "client/train/divergence.h"
#include "client/train/event_file.h"
#include "client/train/identity.h"
#include "client/train/metrics_log.h"
#include "client/train/progress.h"
#include "client/train/schedule.h"
#include "plan/roles.h"

enum { MOST_LISTED_NAMES = 8, SIGNAL_CHECK_MS = 100 };

typedef struct {
    const pd_training_job *job;
    pd_stage *training;
    const pd_stage *evaluation; // Or null.
    pd_schedule schedule;
    pd_job_files files;
    pd_checkpoint_store *store; // Or null.
    pd_saver *saver;
    pd_metrics_log *log;
    pd_event_files *events;
    pd_progress progress;
    pd_divergence_watch divergence;
    bool has_warned_of_metric;
    bool has_evaluated;
    double evaluation_sums[PD_MAX_METRICS];

    pd_session *session;
    pd_instance *trainer;
    pd_instance *evaluator;
} run;

static int64_t epoch_of(const run *self, int64_t done_steps) {
    return (done_steps - 1) / self->training->feed.steps_per_epoch + 1;
}

static void record(const run *self, const pd_metrics_line *line) {
    pd_metrics_log_write(self->log, line);
    pd_event_files_write(self->events, line);
}

static pd_status observe_training(void *context, int64_t step, const pd_tensor *watched) {
    run *self = context;
    double values[PD_MAX_METRICS];
    pd_stage_measure(self->training, watched, values);
    for (size_t i = 0; i < self->job->training.metrics.count; i++) {
        if (isfinite(values[i]))
            continue;
        self->divergence.has_bad_metric = true;
        if (!self->has_warned_of_metric) {
            pd_progress_pause(&self->progress);
            pd_log(PD_LOG_WARNING, "%s is %g at step %lld", self->job->training.metrics.items[i].name, values[i],
                   (long long)step + 1);
        }
        self->has_warned_of_metric = true;
    }
    record(self, &(pd_metrics_line){false, step + 1, epoch_of(self, step + 1), self->training->feed.batch_size,
                                    self->training, values});
    pd_progress_advance(&self->progress, step + 1, values);
    return NULL;
}

static pd_status observe_evaluation(void *context, __attribute__((unused)) int64_t step, const pd_tensor *watched) {
    run *self = context;
    double values[PD_MAX_METRICS];
    pd_stage_measure(self->evaluation, watched, values);
    for (size_t i = 0; i < self->job->evaluation.metrics.count; i++)
        self->evaluation_sums[i] += values[i];
    return NULL;
}

// Gives the present value of one of the training program's arguments. The caller frees `*out_owned`.
static pd_status fetch(const run *self, int32_t index, pd_tensor *out_value, void **out_owned) {
    const pd_plan_tensor *argument = &self->training->plan->arguments.items[index];
    *out_value = self->training->sources.values[index].value;
    if (!pd_role_is_state(argument->role))
        return NULL;
    PD_TRY(pd_session_get(self->session, self->trainer, argument, out_value));
    *out_owned = out_value->data;
    return NULL;
}

static pd_status put_evaluation_arguments(const run *self) {
    for (int32_t i = 0; i < (int32_t)self->evaluation->arguments.count; i++) {
        const pd_stage_argument *argument = &self->evaluation->arguments.items[i];
        if (argument->origin == PD_FROM_DATA)
            continue;
        int32_t from = argument->training_argument;
        if (argument->origin == PD_FROM_FILE)
            PD_TRY(pd_session_put(self->session, self->evaluator, i, &self->evaluation->sources.values[i].value));
        else if (pd_role_is_state(self->training->plan->arguments.items[from].role))
            PD_TRY(pd_session_copy(self->session, self->trainer, from, self->evaluator, i));
        else if (!self->has_evaluated || pd_role_is_state(self->evaluation->plan->arguments.items[i].role))
            PD_TRY(pd_session_put(self->session, self->evaluator, i, &self->training->sources.values[from].value));
    }
    return pd_session_finish_puts(self->session);
}

static pd_status keep_if_best(run *self, double value) {
    const pd_training_job *job = self->job;
    double best = 0;
    if (!self->store || !isfinite(value))
        return NULL;
    bool has_best = pd_checkpoint_store_best(self->store, job->best.metric, &best) > 0;
    if (has_best && (job->best.is_least ? value >= best : value <= best))
        return NULL;
    bool is_saved;
    PD_TRY(pd_saver_save(self->saver, &is_saved));
    return is_saved ? pd_checkpoint_store_keep_as_best(self->store, job->best.metric, value) : NULL;
}

static pd_status evaluate(run *self, int64_t done_steps) {
    const pd_feed_description *feed = &self->evaluation->feed;
    size_t metric_count = self->job->evaluation.metrics.count;
    for (size_t i = 0; i < metric_count; i++)
        self->evaluation_sums[i] = 0;
    PD_TRY(put_evaluation_arguments(self));
    self->has_evaluated = true;
    PD_TRY(pd_session_step(self->session, self->evaluator, 0, feed->steps_per_epoch,
                           &(pd_step_observer){observe_evaluation, self}));
    PD_TRY(pd_saver_check_stop(self->saver));

    int64_t counted = PD_MIN(feed->example_count, feed->steps_per_epoch * feed->batch_size);
    double values[PD_MAX_METRICS];
    for (size_t i = 0; i < metric_count; i++)
        values[i] = self->evaluation_sums[i] * (double)feed->batch_size / (double)counted;
    record(self, &(pd_metrics_line){true, done_steps, epoch_of(self, done_steps), counted, self->evaluation, values});
    printf("evaluation at step %lld: %lld of %lld examples", (long long)done_steps, (long long)counted,
           (long long)feed->example_count);
    pd_progress_print_metrics(self->evaluation, values, stdout);
    putchar('\n');
    fflush(stdout);
    pd_event_files_flush(self->events);
    return self->job->best.metric ? keep_if_best(self, values[self->job->best.index]) : NULL;
}

// It holds all that the job's `variables` gave, so it can start another job. One tensor at a time is in memory.
static pd_status write_output(const run *self) {
    const pd_stage *stage = self->training;
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    pd_named_tensors header = {0};
    pd_indices indices = {0};
    for (int32_t i = 0; i < (int32_t)stage->arguments.count; i++) {
        if (stage->arguments.items[i].origin == PD_FROM_FILE) {
            PD_PUSH(arena, header,
                    {stage->plan->arguments.items[i].name, stage->arguments.items[i].value,
                     stage->arguments.items[i].model_name});
            PD_PUSH(arena, indices, i);
        }
    }
    PD_AUTO(pd_output_file) *file = NULL;
    PD_TRY(pd_output_file_create(self->job->output, &file));
    PD_TRY(pd_tensor_file_write_header(pd_output_file_stream(file), header.items, header.count));
    for (size_t i = 0; i < indices.count; i++) {
        PD_AUTO_FREE void *owned = NULL;
        pd_tensor value;
        PD_TRY(fetch(self, indices.items[i], &value, &owned));
        fwrite(value.data, 1, pd_shape_bytes(&value.shape), pd_output_file_stream(file));
    }
    return pd_output_file_commit(file);
}

static int64_t output_bytes(const pd_stage *stage) {
    int64_t size_bytes = 0;
    for (size_t i = 0; i < stage->arguments.count; i++)
        if (stage->arguments.items[i].origin == PD_FROM_FILE)
            size_bytes += (int64_t)pd_shape_bytes(&stage->arguments.items[i].value.shape);
    return size_bytes;
}

// A job that has finished is done again if this changes, though with no more steps: its evaluation may be new, or its
// output gone.
static pd_digest_hex stamp_files(const run *self) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    pd_strings paths = {0};
    PD_PUSH(arena, paths, self->job->output);
    for (size_t i = 0; i < self->files.read.count; i++)
        if (self->files.read.items[i].path)
            PD_PUSH(arena, paths, self->files.read.items[i].path);
    return pd_files_stamp(paths.items, paths.count);
}

// A job that cannot go on saves its steps first.
static pd_status await_feed(run *self, pd_stage *stage, int64_t step_count) {
    for (;;) {
        pd_failure *failure = pd_stage_extend_feed(stage, step_count, SIGNAL_CHECK_MS);
        if (failure && self->session) {
            pd_progress_pause(&self->progress);
            return pd_failure_join(failure, pd_saver_save(self->saver, &(bool){false}));
        }
        if (failure || stage->fed_steps >= step_count)
            return failure;
        if (self->session && pd_session_signal(self->session)) {
            PD_TRY(pd_saver_check_stop(self->saver));
            return pd_error(PD_ERROR_CANCELLED, "stopped by a signal");
        }
    }
}

// Waits until the hosts can take that many steps. If the count of the data has ended, the schedule then has its end.
static pd_status extend_feed(run *self, int64_t step_count) {
    const pd_stage *training = self->training;
    int64_t earlier_steps = training->fed_steps, earlier_count = training->feed.example_count;
    PD_TRY(await_feed(self, self->training, step_count));
    PD_TRY(pd_schedule_make(self->job, training, &self->schedule));
    if (self->trainer && training->fed_steps != earlier_steps)
        pd_instance_extend_feed(self->trainer, training->load_options.feed);
    if (self->trainer && training->feed.example_count != earlier_count) {
        pd_progress_pause(&self->progress);
        pd_schedule_announce(&self->schedule, training, NULL);
    }
    return NULL;
}

// The next step after which there is something to do besides training.
static int64_t next_stop(const run *self, int64_t step) {
    return PD_MIN(pd_schedule_next_stop(&self->schedule, step), pd_divergence_next_check(&self->divergence));
}

static pd_status train(run *self, int64_t *step) {
    PD_TRY(extend_feed(self, *step + 1));
    pd_progress_start(&self->progress);
    int64_t end_step = PD_MIN(next_stop(self, *step), self->training->fed_steps);
    pd_failure *failure = pd_saver_step(self->saver, end_step, &(pd_step_observer){observe_training, self}, step);
    pd_event_files_flush(self->events);
    // The bar stays between two stretches of steps.
    if (failure || *step == next_stop(self, *step - 1))
        pd_progress_pause(&self->progress);
    PD_TRY(failure);
    return pd_divergence_check(&self->divergence, self->session, self->trainer, *step,
                               *step == self->schedule.step_count);
}

// A job that is stopped just after this step's checkpoint does all this again when it resumes.
static pd_status follow_step(run *self, int64_t step) {
    bool is_kept = self->job->kept_steps && step % self->job->kept_steps == 0, is_saved = false;
    if (is_kept || step == self->schedule.step_count)
        PD_TRY(pd_saver_save(self->saver, &is_saved));
    if (is_kept && is_saved)
        PD_TRY(pd_checkpoint_store_keep(self->store));
    if (self->evaluation && (step % self->schedule.evaluation_steps == 0 || step == self->schedule.step_count))
        PD_TRY(evaluate(self, step));
    if (step < self->schedule.step_count)
        return NULL;
    if (self->store)
        pd_checkpoint_store_make_room(self->store, output_bytes(self->training) + PD_DISK_MARGIN_BYTES);
    pd_instance_unload(self->trainer); // The tensors on their way to the file take the temporaries' place.
    PD_TRY(write_output(self));
    return is_saved ? pd_checkpoint_store_finish(self->store, stamp_files(self).text) : NULL;
}

static pd_status train_to_end(run *self, pd_session *session) {
    self->session = session;
    const pd_plan *plans[] = {self->training->plan, self->evaluation ? self->evaluation->plan : NULL};
    PD_TRY(pd_saver_read_ahead(self->saver, session));
    PD_TRY(pd_plans_check_fit(session, plans, self->evaluation ? 2 : 1));
    PD_TRY(pd_session_load(session, self->training->plan, &self->training->load_options, &self->trainer));
    if (self->evaluation)
        PD_TRY(pd_session_load(session, self->evaluation->plan, &self->evaluation->load_options, &self->evaluator));
    int64_t step;
    PD_TRY(pd_saver_restore(self->saver, session, self->trainer, &step));
    // A checkpoint that came from another machine may be past what had been counted.
    PD_TRY(extend_feed(self, PD_MIN(step + 1, self->schedule.step_count)));
    if (step > self->schedule.step_count)
        return pd_error(PD_ERROR_INVALID, "the checkpoint is of step %lld, and the job has only %lld; run it again",
                        (long long)step, (long long)self->schedule.step_count);
    PD_TRY(pd_metrics_log_rewind(self->log, step));
    pd_event_files_rewind(self->events, step);
    if (step > 0)
        PD_TRY(follow_step(self, step));
    while (step < self->schedule.step_count) {
        PD_TRY(train(self, &step));
        PD_TRY(follow_step(self, step));
    }
    return NULL;
}

static void print_done(const run *self) {
    printf("the job is already done: it has trained to step %lld\n", (long long)self->schedule.step_count);
}

// What took under a thousandth of the time is left out.
static void print_goodput(pd_runtime_report report) {
    const struct {
        const char *name;
        int64_t time_ns;
    } parts[] = {{"launch", report.launch_ns},          {"compile", report.compile_ns},
                 {"transfer", report.transfer_ns},      {"snapshots", report.snapshot_ns},
                 {"checkpoints", report.checkpoint_ns}, {"recovery", report.recovery_ns},
                 {"replay", report.replay_ns}};
    if (report.restarts)
        printf("restarts: %lld, ", (long long)report.restarts);
    printf("goodput: %.1f%%", 100 * pd_report_goodput(report));
    for (size_t i = 0; i < PD_COUNT_OF(parts); i++) {
        double percent = 100 * (double)parts[i].time_ns / (double)PD_MAX(pd_report_total_ns(report), 1);
        if (percent >= 0.1)
            printf(", %s: %.1f%%", parts[i].name, percent);
    }
    putchar('\n');
}

static void print_summary(const run *self, pd_runtime_report report) {
    if (self->progress.timed_steps) {
        printf("trained to step %lld in %s at %s examples/s", (long long)self->schedule.step_count,
               pd_display_duration((double)self->progress.timed_ns / 1e9).text,
               pd_progress_format_rate(pd_progress_examples_per_second(&self->progress)).text);
        pd_progress_print_metrics(self->training, self->progress.averages, stdout);
        putchar('\n');
    } else {
        print_done(self);
    }
    printf("hosts: %d, programs compiled: %lld, from the cache: %lld\n", report.hosts, (long long)report.compiles,
           (long long)report.cache_hits);
    if (self->progress.timed_steps)
        print_goodput(report);
    printf("wrote %s\n", self->job->output);
    double value;
    const char *metric = self->job->best.metric;
    int64_t best = metric && self->store ? pd_checkpoint_store_best(self->store, metric, &value) : 0;
    if (best) {
        fputs("the best ", stdout);
        pd_display_string(metric, stdout);
        printf(", %#.4g, is that of the checkpoint of step %lld\n", value, (long long)best);
    }
}

static pd_status work(pd_session *session, void *context) {
    run *self = context;
    PD_TRY(pd_saver_end(self->saver, session, train_to_end(self, session)));
    print_summary(self, pd_session_get_report(session));
    return NULL;
}

static pd_job_files list_files(const run *self, const pd_job_flags *flags, pd_arena *arena) {
    const pd_training_job *job = self->job;
    pd_job_files files = {0};
    if (job->checkpoint_s)
        files.checkpoints = pd_job_checkpoint_folder(job->checkpoints, job->output, arena);
    PD_PUSH(arena, files.read, {"its job file", job->path});
    pd_stage_list_files(self->training, arena, &files);
    if (self->evaluation)
        pd_stage_list_files(self->evaluation, arena, &files);
    PD_PUSH(arena, files.written, {"output", job->output});
    PD_PUSH(arena, files.written, {"log", job->log});
    pd_job_files_add_flags(flags, arena, &files);
    return files;
}

static pd_status open_store(run *self, const pd_checkpoint_job *identity, pd_change_policy policy, pd_arena *arena,
                            pd_checkpoint_store **out_store) {
    pd_checkpoint_store_options options = {self->files.checkpoints,
                                           identity,
                                           policy,
                                           self->schedule.step_count,
                                           .refuses_unsound = true,
                                           .stamp = pd_arena_format(arena, "%s", stamp_files(self).text)};
    if (self->job->log)
        PD_PUSH(arena, options.companions, self->job->log);
    return pd_checkpoint_store_open(&options, out_store);
}

// The store needs to know whether the job ends at or before its newest checkpoint.
static pd_status make_schedule(run *self, pd_arena *arena) {
    pd_ints saved = self->files.checkpoints ? pd_checkpoint_list(self->files.checkpoints, arena) : (pd_ints){0};
    return extend_feed(self, self->job->epoch_count && saved.count ? saved.items[0] + 1 : 1);
}

static pd_status run_planned(run *self, pd_job_flags flags, pd_cache *cache, pd_change_policy *policy,
                             bool *out_goes_back) {
    *out_goes_back = false;
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    const pd_training_job *job = self->job;
    PD_TRY(make_schedule(self, arena));
    pd_training_identity identity;
    PD_TRY(pd_training_identity_read(self->training, arena, &identity));
    PD_AUTO(pd_checkpoint_store) *store = NULL;
    if (self->files.checkpoints)
        PD_TRY(open_store(self, &identity.job, *policy, arena, &store));
    if (store && pd_checkpoint_store_is_done(store)) {
        print_done(self);
        return pd_job_skip(&flags);
    }
    PD_TRY(pd_job_check_space(job->output, output_bytes(self->training), store, &identity.job));
    // The metrics of a longer run of this job have every line that this one would write.
    bool writes_metrics = !store || pd_checkpoint_store_reach(store) <= self->schedule.step_count;
    PD_AUTO(pd_metrics_log) *log = NULL;
    PD_AUTO(pd_event_files) *events = NULL;
    if (job->log && writes_metrics)
        PD_TRY(pd_metrics_log_open(job->log, &log));
    if (job->tensorboard && writes_metrics)
        PD_TRY(pd_event_files_open(job->tensorboard, self->evaluation != NULL, &events));
    if (self->training->start && !(store && pd_checkpoint_store_saved_step(store)))
        pd_weights_match_print(&job->training.start, &self->training->match, MOST_LISTED_NAMES, stderr);
    int64_t interval_ms = job->checkpoint_s < 0 ? PD_DEFAULT_INTERVAL : 1000 * job->checkpoint_s;
    PD_AUTO(pd_saver) *saver = pd_saver_create(&self->training->sources, store, interval_ms);
    self->store = store;
    self->log = log;
    self->events = events;
    self->saver = saver;
    self->progress = pd_progress_make(self->training, &self->schedule);
    self->divergence = (pd_divergence_watch){&identity, saver, store, &self->progress};
    pd_schedule_announce(&self->schedule, self->training, self->evaluation);
    if (!flags.host_count && !flags.machines && !flags.hostfile)
        flags.host_count = job->host_count;
    flags.backend.topology = job->training.topology;
    pd_failure *failure = pd_job_run(&flags, cache, self->training->plan, work, self);
    *out_goes_back = pd_saver_goes_back(saver, &failure, policy);
    return failure;
}

pd_status pd_training_run(const pd_training_job *job, pd_job_flags flags) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    PD_AUTO(pd_cache) *cache = pd_cache_open(flags.cache_folder);
    PD_AUTO(pd_stage) *training = NULL, *evaluation = NULL;
    PD_TRY(pd_stage_open(&job->training, NULL, &training));
    PD_TRY(pd_stage_plan(training, &flags, cache));
    if (job->evaluation.program) {
        PD_TRY(pd_stage_open(&job->evaluation, training, &evaluation));
        PD_TRY(pd_stage_plan(evaluation, &flags, cache));
    }
    run self = {job, training, evaluation};
    self.files = list_files(&self, &flags, arena);
    PD_TRY(pd_failure_locate(pd_job_files_check(&self.files), (pd_location){job->path}));
    if (evaluation)
        PD_TRY(await_feed(&self, evaluation, PD_ALL_STEPS));
    pd_change_policy policy = job->policy;
    for (bool goes_back = true; goes_back;) {
        run attempt = self;
        PD_TRY(run_planned(&attempt, flags, cache, &policy, &goes_back));
    }
    return NULL;
}
