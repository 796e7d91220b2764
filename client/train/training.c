#include "client/train/training.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "client/display.h"
#include "client/train/metrics_log.h"
#include "client/train/progress.h"
#include "ir/roles.h"

typedef struct {
    const pd_training_job *job;
    const pd_stage *training;
    const pd_stage *evaluation; // Or null.
    int64_t step_count;
    int64_t evaluation_steps;
    pd_checkpoint_options checkpoints;
    pd_metrics_log *log;
    pd_progress progress;
    bool has_diverged;
    double evaluation_sums[PD_MAX_METRICS];

    // These belong to one call of `work`.
    pd_session *session;
    pd_resident *trainer;
    pd_resident *evaluator;
} run;

static int64_t epoch_of(const run *self, int64_t done_steps) {
    return (done_steps - 1) / self->training->feed.steps_per_epoch + 1;
}

static pd_status observe_training(void *context, int64_t step, const pd_tensor *watched) {
    run *self = context;
    double values[PD_MAX_METRICS];
    pd_stage_measure(self->training, watched, values);
    for (size_t i = 0; i < self->job->training.metrics.count && !self->has_diverged; i++) {
        self->has_diverged = !isfinite(values[i]);
        if (self->has_diverged) {
            pd_progress_pause(&self->progress);
            pd_log(PD_LOG_WARNING, "%s is %g at step %lld", self->job->training.metrics.items[i].name, values[i],
                   (long long)step + 1);
        }
    }
    pd_metrics_log_write(self->log, &(pd_metrics_line){false, step + 1, epoch_of(self, step + 1),
                                                       self->training->feed.batch_size, self->training, values});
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
    *out_value = self->training->arguments.items[index].value;
    if (!pd_role_is_state(argument->role))
        return NULL;
    PD_TRY(pd_session_get(self->session, self->trainer, argument, out_value));
    *out_owned = out_value->data;
    return NULL;
}

static pd_status put_arguments(const run *self, const pd_stage *stage, pd_resident *resident, bool is_restored) {
    for (int32_t i = 0; i < (int32_t)stage->arguments.count; i++) {
        pd_stage_argument argument = stage->arguments.items[i];
        if (argument.origin == PD_FROM_DATA || (is_restored && pd_role_is_state(stage->plan->arguments.items[i].role)))
            continue;
        PD_AUTO_FREE void *owned = NULL;
        if (argument.origin == PD_FROM_TRAINING)
            PD_TRY(fetch(self, argument.training_argument, &argument.value, &owned));
        PD_TRY(pd_session_put(self->session, resident, i, &argument.value));
    }
    return NULL;
}

static pd_status evaluate(run *self, int64_t done_steps) {
    const pd_feed_description *feed = &self->evaluation->feed;
    size_t metric_count = self->job->evaluation.metrics.count;
    for (size_t i = 0; i < metric_count; i++)
        self->evaluation_sums[i] = 0;
    PD_TRY(put_arguments(self, self->evaluation, self->evaluator, false));
    PD_TRY(pd_session_step(self->session, self->evaluator, 0, feed->steps_per_epoch,
                           &(pd_step_observer){observe_evaluation, self}));

    int64_t counted = PD_MIN(feed->example_count, feed->steps_per_epoch * feed->batch_size);
    double values[PD_MAX_METRICS];
    for (size_t i = 0; i < metric_count; i++)
        values[i] = self->evaluation_sums[i] * (double)feed->batch_size / (double)counted;
    pd_metrics_log_write(
        self->log, &(pd_metrics_line){true, done_steps, epoch_of(self, done_steps), counted, self->evaluation, values});
    printf("evaluation at step %lld: %lld of %lld examples", (long long)done_steps, (long long)counted,
           (long long)feed->example_count);
    pd_progress_print_metrics(self->evaluation, values, stdout);
    putchar('\n');
    fflush(stdout);
    return NULL;
}

// It holds all that the job's `variables` gave, so it can start another job. One tensor at a time is in memory.
static pd_status write_output(const run *self) {
    const pd_stage *stage = self->training;
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    pd_named_tensors header = {0};
    pd_indices indices = {0};
    for (int32_t i = 0; i < (int32_t)stage->arguments.count; i++) {
        if (stage->arguments.items[i].origin == PD_FROM_FILE) {
            PD_PUSH(arena, header, {stage->plan->arguments.items[i].name, stage->arguments.items[i].value});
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

static pd_status train(run *self, int64_t first_step, int64_t count) {
    pd_progress_start(&self->progress);
    pd_failure *failure =
        pd_session_step(self->session, self->trainer, first_step, count, &(pd_step_observer){observe_training, self});
    pd_progress_pause(&self->progress);
    return failure;
}

static pd_status work(pd_session *session, void *context) {
    run *self = context;
    self->session = session;
    PD_TRY(pd_session_load(session, self->training->plan, &self->training->load_options, &self->trainer));
    if (self->evaluation)
        PD_TRY(pd_session_load(session, self->evaluation->plan, &self->evaluation->load_options, &self->evaluator));
    int64_t step = 0;
    if (self->checkpoints.interval_ms)
        PD_TRY(pd_session_resume(session, self->trainer, &self->checkpoints, &step));
    PD_TRY(put_arguments(self, self->training, self->trainer, step > 0));
    PD_TRY(pd_metrics_log_rewind(self->log, step));
    for (;;) {
        if (self->evaluation && step > 0 && (step % self->evaluation_steps == 0 || step == self->step_count))
            PD_TRY(evaluate(self, step));
        if (step == self->step_count)
            return write_output(self);
        int64_t count = PD_MIN(self->step_count - step, self->evaluation_steps - step % self->evaluation_steps);
        PD_TRY(train(self, step, count));
        step += count;
    }
}

static pd_digest identify(void *context) { return pd_stage_identity(((const run *)context)->training); }

static bool is_same_file(const char *first, const char *second) {
    struct stat a, b;
    return first && second && !stat(first, &a) && !stat(second, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static bool reads(const pd_stage_spec *stage, const char *path) {
    for (size_t i = 0; i < stage->data.count; i++)
        if (is_same_file(path, stage->data.items[i].path))
            return true;
    return is_same_file(path, stage->program) || is_same_file(path, stage->inputs);
}

static pd_status check_not_read(const pd_training_job *job, const char *key, const char *path) {
    if (reads(&job->training, path) || reads(&job->evaluation, path) || is_same_file(path, job->path))
        return pd_error_at((pd_location){job->path}, PD_ERROR_INVALID,
                           "%s is %s, which the job also reads; give it a file of its own", key, path);
    return NULL;
}

static pd_status make_schedule(run *self) {
    const pd_training_job *job = self->job;
    const pd_feed_description *feed = &self->training->feed;
    if (job->epoch_count && feed->steps_per_epoch > PD_MAX_TRAINING_STEPS / job->epoch_count)
        return pd_error_at((pd_location){job->path}, PD_ERROR_LIMIT, "the epochs come to over %lld steps",
                           (long long)PD_MAX_TRAINING_STEPS);
    self->step_count = job->step_count ? job->step_count : job->epoch_count * feed->steps_per_epoch;
    self->evaluation_steps = job->evaluation_steps                  ? job->evaluation_steps
                             : self->evaluation && job->epoch_count ? feed->steps_per_epoch
                                                                    : self->step_count;
    pd_log(PD_LOG_INFO, "training for %lld steps of %lld examples; an epoch takes %lld of the %lld examples",
           (long long)self->step_count, (long long)feed->batch_size,
           (long long)feed->steps_per_epoch * feed->batch_size, (long long)feed->example_count);
    feed = self->evaluation ? &self->evaluation->feed : NULL;
    if (feed && feed->steps_per_epoch * feed->batch_size < feed->example_count)
        pd_log(PD_LOG_WARNING,
               "evaluation leaves out its last %lld examples, which do not fill a batch; a mask would count them",
               (long long)(feed->example_count % feed->batch_size));
    return NULL;
}

static void print_summary(const run *self, pd_session_report report) {
    printf("trained to step %lld in %s at %.0f examples/s", (long long)self->step_count,
           pd_display_duration((double)self->progress.timed_ns / 1e9).text,
           pd_progress_examples_per_second(&self->progress));
    pd_progress_print_metrics(self->training, self->progress.averages, stdout);
    printf("\nhosts: %d, programs compiled: %lld, from the cache: %lld\nwrote %s\n", report.hosts,
           (long long)report.compiles, (long long)report.cache_hits, self->job->output);
}

static pd_status work_and_summarize(pd_session *session, void *context) {
    PD_TRY(work(session, context));
    print_summary(context, pd_session_get_report(session));
    return NULL;
}

pd_status pd_training_run(const pd_training_job *job, pd_job_flags flags) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    PD_AUTO(pd_cache) *cache = pd_cache_open(flags.cache_folder);
    PD_AUTO(pd_stage) *training = NULL, *evaluation = NULL;
    PD_AUTO(pd_metrics_log) *log = NULL;
    PD_TRY(check_not_read(job, "output", job->output));
    PD_TRY(check_not_read(job, "log", job->log));
    if (job->log && !strcmp(job->log, job->output))
        return pd_error_at((pd_location){job->path}, PD_ERROR_INVALID, "log and output are both %s", job->log);
    PD_TRY(pd_job_check_writable(job->output));
    PD_TRY(pd_stage_create(&job->training, NULL, cache, &training));
    if (job->evaluation.program)
        PD_TRY(pd_stage_create(&job->evaluation, training, cache, &evaluation));
    if (job->log)
        PD_TRY(pd_metrics_log_open(job->log, &log));

    run self = {job, training, evaluation, .log = log};
    PD_TRY(make_schedule(&self));
    self.progress = pd_progress_make(training, self.step_count);
    self.checkpoints = (pd_checkpoint_options){
        .folder = job->checkpoints ? job->checkpoints : pd_arena_format(arena, "%s.checkpoints", job->output),
        .interval_ms = 1000 * job->checkpoint_s,
        .identify = identify,
        .context = &self,
        .replaces_others = !job->checkpoints,
        .step_count = self.step_count,
    };
    PD_TRY(pd_stage_describe_data(training, &self.checkpoints));
    if (!flags.host_count && !flags.machines && !flags.hostfile)
        flags.host_count = job->host_count;
    flags.backend.topology = job->training.topology;
    PD_TRY(pd_job_run(&flags, cache, training->plan, work_and_summarize, &self));
    if (!job->checkpoints && job->checkpoint_s)
        pd_checkpoints_remove(self.checkpoints.folder);
    return NULL;
}
