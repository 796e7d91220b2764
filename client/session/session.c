// session.c: each call appends some entries that halt, and waits for them while it watches for a signal.
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/signal_name.h"
#include "client/session/state.h"
#include "coordinator/unlogged_tasks.h"

enum {
    SIGNAL_CHECK_MS = 20,
    RUNS_IN_FLIGHT = 3,
    GRACE_IN_RUNS = 3,
    MOST_SNAPSHOT_MS = 10 * 60 * 1000,
    PUT_BATCH_BYTES = 16 << 20, // Smaller tensors travel together, up to about this much.
};

pd_session *pd_session_create(const pd_runtime_options *options) {
    pd_session *session = pd_allocate(1, sizeof *session);
    *session = (pd_session){*options, pd_arena_create()};
    session->options.snapshot_ms = pd_has_embedded_worker(options) ? 0 : MOST_SNAPSHOT_MS;
    session->tracer = options->take_trace ? pd_tracer_create() : NULL;
    return session;
}

void pd_session_destroy(pd_session **session) {
    if (!*session)
        return;
    pd_tracer_destroy(&(*session)->tracer);
    pd_arena_destroy(&(*session)->arena);
    free(PD_MOVE(*session));
}

void pd_session_count_checkpoint(pd_session *session) { session->own.checkpoints++; }

pd_runtime_report pd_session_get_report(const pd_session *session) {
    pd_runtime_report report = session->runtime ? pd_runtime_get_report(session->runtime) : session->report;
    report.checkpoints = session->own.checkpoints;
    report.compile_ns = session->own.compile_ns;
    report.transfer_ns = session->own.transfer_ns;
    report.step_ns = session->own.step_ns;
    report.checkpoint_ns = session->own.checkpoint_ns;
    return report;
}

pd_job_progress pd_session_get_progress(const pd_session *session) { return session->progress; }

bool pd_session_has_stray_thread(const pd_session *session) { return session->has_stray_thread; }

int pd_session_signal(const pd_session *session) { return session->options.signal ? *session->options.signal : 0; }

void pd_session_defer_sigterm(pd_session *session, bool defers) { session->defers_sigterm = defers; }

// The workers end before the call returns, since one in this process may be reading the caller's memory.
static pd_status stop(pd_session *session) {
    pd_runtime_stop(session->runtime);
    return pd_error(PD_ERROR_CANCELLED, "stopped by %s", pd_signal_name(pd_session_signal(session)));
}

static pd_status check_signal(pd_session *session) {
    int number = pd_session_signal(session);
    return !number || (number == SIGTERM && session->defers_sigterm) ? NULL : stop(session);
}

pd_status pd_session_await(pd_session *session, pd_future *future) {
    do
        PD_TRY(check_signal(session));
    while (!pd_future_wait(future, SIGNAL_CHECK_MS));
    return pd_failure_copy(pd_future_failure(future));
}

pd_status pd_session_poll(pd_session *session) {
    if (session->saving.future)
        pd_future_wait(session->saving.future, SIGNAL_CHECK_MS);
    return check_signal(session);
}

pd_status pd_session_memory_bytes(pd_session *session, int64_t *out_bytes) {
    PD_AUTO(pd_future) *started = NULL;
    pd_runtime_mark(session->runtime, (pd_ending){&started});
    PD_TRY(pd_session_await(session, started));
    *out_bytes = 0;
    for (int32_t device = 0; device < PD_MAX(session->options.core_count, 1); device++)
        *out_bytes += pd_runtime_device_memory(session->runtime, device).limit_bytes;
    return NULL;
}

// A call's wall time, less what the runtime puts down to something else.
typedef struct {
    pd_session *session;
    const char *name;
    int64_t *total_ns;
    int64_t begin_ns;
    int64_t elsewhere_ns;
} call_timer;

static int64_t counted_elsewhere_ns(const pd_session *session) {
    pd_runtime_report report = pd_runtime_get_report(session->runtime);
    return report.launch_ns + report.input_ns + report.snapshot_ns + report.recovery_ns + report.replay_ns;
}

static void stop_timer(call_timer *timer) {
    int64_t elsewhere_ns = counted_elsewhere_ns(timer->session) - timer->elsewhere_ns;
    int64_t own_ns = pd_clock_now_ns() - timer->begin_ns - elsewhere_ns;
    *timer->total_ns = PD_MAX(*timer->total_ns + own_ns, 0);
    pd_tracer_end(timer->session->tracer, "dispatch", timer->name, timer->begin_ns);
}

// Times the rest of the scope.
#define TIME_CALL(session, name, total)                                                                                \
    __attribute__((cleanup(stop_timer), unused))                                                                       \
    call_timer timer = {session, name, &(session)->own.total, pd_clock_now_ns(), counted_elsewhere_ns(session)}

pd_status pd_session_load(pd_session *session, const pd_plan *plan, const pd_load_options *options,
                          pd_instance **out_instance) {
    TIME_CALL(session, "load", compile_ns);
    PD_AUTO(pd_future) *loaded = NULL;
    *out_instance = PD_NEW(session->arena, pd_instance, 1);
    PD_PUSH(session->arena, session->instances, *out_instance);
    pd_instance_create(session->runtime, plan, options, &loaded, *out_instance);
    return pd_session_await(session, loaded);
}

bool pd_session_is_starting(const pd_session *session) {
    return session->options.snapshot_ms && !pd_runtime_get_report(session->runtime).launch_ns;
}

pd_status pd_session_copy_value(pd_session *session, const pd_tensor *value, pd_blob **out_blob) {
    return pd_runtime_copy_blob(session->runtime, value, out_blob);
}

// With no log to keep, the runtime is done with the tensor when the put is.
static pd_status lend(pd_session *session, const pd_tensor *tensor, pd_blob **out_blob) {
    if (session->options.snapshot_ms)
        return pd_session_copy_value(session, tensor, out_blob);
    *out_blob = pd_blob_wrap(tensor, NULL, NULL);
    return NULL;
}

static pd_status put(pd_session *session, pd_instance *instance, int32_t argument, pd_blob *blob) {
    const pd_tensor *value = pd_blob_tensor(blob);
    const pd_plan_tensor *tensor = &instance->plan->arguments.items[argument];
    if (!pd_shape_equal(&value->shape, &tensor->shape))
        return pd_error(PD_ERROR_INVALID, "%s is %s, and the program takes %s", tensor->name,
                        pd_shape_format(&value->shape).text, pd_shape_format(&tensor->shape).text);
    PD_AUTO(pd_future) *done = NULL;
    pd_instance_put(instance, argument, blob, (pd_ending){&done, .halts = true});
    // A put that fails halts what follows it, so one with a copy of its own need not cost a round trip.
    session->unawaited_bytes += pd_shape_bytes(&value->shape);
    if (session->options.snapshot_ms && session->unawaited_bytes < PUT_BATCH_BYTES)
        return NULL;
    session->unawaited_bytes = 0;
    return pd_session_await(session, done);
}

pd_status pd_session_put(pd_session *session, pd_instance *instance, int32_t argument, const pd_tensor *value) {
    TIME_CALL(session, "transfer", transfer_ns);
    PD_AUTO(pd_blob) *blob = NULL;
    PD_TRY(lend(session, value, &blob));
    return put(session, instance, argument, blob);
}

pd_status pd_session_put_blob(pd_session *session, pd_instance *instance, int32_t argument, pd_blob *value) {
    TIME_CALL(session, "transfer", transfer_ns);
    return put(session, instance, argument, value);
}

pd_status pd_session_finish_puts(pd_session *session) {
    TIME_CALL(session, "transfer", transfer_ns);
    PD_AUTO(pd_future) *done = NULL;
    session->unawaited_bytes = 0;
    pd_runtime_mark(session->runtime, (pd_ending){&done, .halts = true});
    return pd_session_await(session, done);
}

pd_status pd_session_put_box(pd_session *session, pd_instance *instance, int32_t argument, const pd_tensor *part,
                             pd_dims origin) {
    TIME_CALL(session, "transfer", checkpoint_ns);
    PD_AUTO(pd_blob) *blob = NULL;
    PD_AUTO(pd_future) *done = NULL;
    PD_TRY(lend(session, part, &blob));
    pd_shard_array array = pd_instance_array(instance, &instance->plan->arguments.items[argument]);
    pd_shard_array_put(session->runtime, &array, blob, &origin, (pd_ending){&done, .halts = true});
    return pd_session_await(session, done);
}

pd_status pd_session_get_shape(pd_session *session, pd_instance *instance, const pd_plan_tensor *tensor,
                               pd_shape *out_shape) {
    *out_shape = tensor->shape;
    if (!tensor->sizes.count)
        return NULL;
    TIME_CALL(session, "transfer", transfer_ns);
    int32_t sizes[PD_MAX_RANK];
    PD_AUTO(pd_future) *done = NULL;
    pd_instance_get_sizes(instance, tensor, sizes, (pd_ending){&done, .halts = true});
    PD_TRY(pd_session_await(session, done));
    return pd_sizes_to_shape(tensor->name, &tensor->shape, sizes, out_shape);
}

pd_future *pd_session_begin_get(pd_session *session, pd_instance *instance, const pd_plan_tensor *const *tensors,
                                const pd_tensor *values, size_t count) {
    PD_AUTO_FREE pd_future **futures = pd_allocate(count, sizeof(pd_future *));
    for (size_t i = 0; i < count; i++) {
        pd_shard_array array = pd_instance_array(instance, tensors[i]);
        pd_shard_array_get(session->runtime, &array, &values[i], (pd_ending){&futures[i], .halts = true});
    }
    return pd_future_join(futures, count);
}

pd_status pd_session_finish_get(pd_session *session, pd_future *future) {
    TIME_CALL(session, "transfer", transfer_ns);
    PD_AUTO(pd_future) *done = future;
    return pd_session_await(session, done);
}

pd_status pd_session_get(pd_session *session, pd_instance *instance, const pd_plan_tensor *tensor,
                         pd_tensor *out_value) {
    *out_value = (pd_tensor){0};
    pd_shape shape;
    PD_TRY(pd_session_get_shape(session, instance, tensor, &shape));
    PD_AUTO_FREE void *data = NULL;
    PD_TRY_NOTE(pd_tensor_allocate(pd_shape_bytes(&shape), &data), "while fetching %s", tensor->name);
    PD_TRY(
        pd_session_finish_get(session, pd_session_begin_get(session, instance, &tensor, &(pd_tensor){shape, data}, 1)));
    *out_value = (pd_tensor){shape, PD_MOVE(data)};
    return NULL;
}

pd_status pd_session_copy(pd_session *session, pd_instance *source, int32_t source_argument, pd_instance *target,
                          int32_t argument) {
    TIME_CALL(session, "transfer", transfer_ns);
    PD_AUTO(pd_future) *done = NULL;
    pd_shard_array value = pd_instance_array(source, &source->plan->arguments.items[source_argument]);
    pd_instance_assign(target, argument, &value, (pd_ending){&done, .halts = true});
    return pd_session_await(session, done);
}

typedef struct {
    pd_future *future;
    int64_t first_step;
    char *watched;
} run_in_flight;

// The next runs are already in the log when one finishes, so no host waits for this thread.
typedef struct {
    pd_session *session;
    pd_instance *instance;
    const pd_step_observer *observer;
    pd_watch watch;
    int64_t next_step;
    int64_t end_step;
    int64_t begun_count; // Of runs, and so is the next.
    int64_t ended_count;
    run_in_flight runs[RUNS_IN_FLIGHT];
    pd_tensor *watched; // For the observer.
} stepping;

// The runtime writes a run's watched results until its future is ready.
static void end_stepping(stepping *self) {
    if (self->ended_count < self->begun_count)
        pd_runtime_stop(self->session->runtime);
    for (size_t i = 0; i < RUNS_IN_FLIGHT; i++) {
        pd_future_destroy(&self->runs[i].future);
        free(self->runs[i].watched);
    }
    free(self->watched);
}

static void begin_runs(stepping *self) {
    pd_runtime *runtime = self->session->runtime;
    int64_t part_steps = pd_loaded_plan_part_steps(runtime, self->instance->loaded);
    // A step that takes long needs only one behind it, and a signal must wait for all that have begun.
    int64_t most_runs = part_steps > 1 ? RUNS_IN_FLIGHT : 2;
    while (self->next_step < self->end_step && self->begun_count - self->ended_count < most_runs) {
        run_in_flight *next = &self->runs[self->begun_count++ % RUNS_IN_FLIGHT];
        int64_t count = PD_MIN(part_steps, self->end_step - self->next_step);
        pd_future_destroy(&next->future);
        free(next->watched);
        next->first_step = self->next_step;
        next->watched = self->observer ? pd_allocate((size_t)count * self->watch.step_bytes + 1, 1) : NULL;
        pd_run run = {self->instance->loaded, self->instance->shards,    self->next_step, count,
                      next->watched,          .end_step = self->end_step};
        pd_runtime_run(runtime, &run, (pd_ending){&next->future, .halts = true});
        self->next_step += count;
    }
}

static pd_status observe_run(stepping *self, const run_in_flight *run, int64_t *finished_count) {
    int64_t count = pd_future_step_count(run->future);
    *finished_count += count;
    for (int64_t step = 0; self->observer && step < count; step++) {
        for (size_t i = 0; i < self->watch.count; i++)
            self->watched[i].data = run->watched + (size_t)step * self->watch.step_bytes + self->watch.offsets[i];
        PD_TRY(self->observer->observe(self->observer->context, run->first_step + step, self->watched));
    }
    return NULL;
}

// After a deferred SIGTERM a run gets a few times as long as any has taken, or as a silent worker would. If the log is
// kept, a run that is cut short is undone, and the steps before it can still be saved.
static pd_status await_run(pd_session *session, pd_future *future, bool *out_was_cut_short) {
    int64_t start_ms = pd_clock_now_ms(), deadline_ms = INT64_MAX;
    int64_t grace_ms = PD_MAX(session->options.timeout_ms, GRACE_IN_RUNS * session->longest_run_ms);
    for (;;) {
        PD_TRY(check_signal(session));
        if (pd_future_wait(future, SIGNAL_CHECK_MS)) {
            int64_t taken_ms = pd_clock_now_ms() - start_ms;
            session->longest_run_ms = PD_MAX(session->longest_run_ms, taken_ms);
            return NULL;
        }
        if (pd_session_signal(session) && deadline_ms == INT64_MAX)
            deadline_ms = pd_clock_now_ms() + grace_ms;
        if (pd_clock_now_ms() < deadline_ms)
            continue;
        pd_log(PD_LOG_WARNING, "the step in progress has not ended %g s after SIGTERM, so it is given up",
               (double)grace_ms / 1000);
        if (!session->options.snapshot_ms)
            return stop(session);
        pd_runtime_cancel(session->runtime);
        *out_was_cut_short = true;
        deadline_ms = INT64_MAX;
    }
}

pd_status pd_session_step_for(pd_session *session, pd_instance *instance, int64_t first_step, int64_t count,
                              int64_t limit_ms, const pd_step_observer *observer, int64_t *out_count) {
    TIME_CALL(session, "steps", step_ns);
    *out_count = 0;
    __attribute__((cleanup(end_stepping))) stepping self = {
        session, instance, observer, pd_loaded_plan_watch(instance->loaded), first_step, first_step + count};
    self.watched = pd_allocate(self.watch.count + 1, sizeof(pd_tensor));
    for (size_t i = 0; i < self.watch.count; i++)
        self.watched[i].shape = instance->plan->results.items[self.watch.results[i]].shape;
    int64_t start_ms = pd_clock_now_ms();
    bool was_cut_short = false;
    for (begin_runs(&self); self.ended_count < self.begun_count;) {
        run_in_flight *oldest = &self.runs[self.ended_count % RUNS_IN_FLIGHT];
        PD_TRY(await_run(session, oldest->future, &was_cut_short));
        PD_TRY(observe_run(&self, oldest, out_count));
        const pd_failure *failure = pd_future_failure(oldest->future);
        if (failure && !(was_cut_short && failure->code == PD_ERROR_CANCELLED))
            return pd_failure_copy(failure);
        if (failure)
            pd_runtime_resume(session->runtime, failure);
        self.ended_count++;
        if (!pd_session_signal(session) && pd_clock_now_ms() - start_ms < limit_ms)
            begin_runs(&self);
    }
    return check_signal(session);
}

pd_status pd_session_step(pd_session *session, pd_instance *instance, int64_t first_step, int64_t count,
                          const pd_step_observer *observer) {
    return pd_session_step_for(session, instance, first_step, count, INT64_MAX, observer, &(int64_t){0});
}

static pd_coord_task *make_trace_task(void *arena, const pd_runtime_options *options, int32_t far_host) {
    (void)far_host;
    return pd_task_trace(options, arena);
}

static pd_status conclude(pd_session *session) {
    PD_TRY(pd_session_conclude_saving(session));
    if (!session->tracer)
        return NULL;
    PD_AUTO(pd_future) *traced = pd_runtime_start_task(session->runtime, make_trace_task, session->arena);
    PD_TRY(pd_session_await(session, traced));
    pd_trace own = pd_tracer_view(session->tracer, session->arena);
    return session->options.take_trace(session->options.trace_context, -1, &own);
}

pd_status pd_session_run(pd_session *session, pd_session_work *work, void *context) {
    PD_TRY(pd_runtime_create(&session->options, &session->runtime));
    pd_failure *failure = work(session, context);
    PD_AUTO(pd_failure) *late = failure ? NULL : conclude(session);
    if (late)
        pd_log(PD_LOG_WARNING, "the work is done, but after it: %s", late->message);
    pd_runtime_stop(session->runtime);
    session->report = pd_runtime_get_report(session->runtime);
    session->progress = pd_runtime_get_progress(session->runtime);
    for (size_t i = 0; i < session->instances.count; i++)
        pd_instance_release(session->instances.items[i]);
    session->has_stray_thread = !pd_runtime_destroy(&session->runtime);
    pd_session_end_saving(session);
    return failure;
}
