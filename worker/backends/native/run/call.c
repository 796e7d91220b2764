// Running a program's steps on one core.
#include "worker/backends/native/run/program.h"

#include <omp.h>
#include <string.h>

#include "base/clock.h"
#include "worker/backends/native/run/float_mode.h"

typedef struct {
    const pd_launch *launch;
    const pd_backend_call *call;
    pd_workspace *space;
    void **bases;
    void **places;    // Those of the step that is running.
    int thread;       // Of the core's, the one that this is.
    int thread_count; // That its steps may be shared between.
    bool is_observed;
    bool postpones, catches_up; // Whether it leaves steps to the next call, and has any of the last.
    bool runs_ahead, is_early;  // Whether it does steps for the next call, and the running step is one of those.
} core;

// A step that is dealt out to threads in tasks.
typedef struct {
    const core *core;
    size_t index;
    int64_t task_count;
    int round_count;
} shared_step;

static pd_status run_kernel_task(void *context, int64_t task, int thread) {
    (void)thread;
    const shared_step *shared = context;
    const pd_loaded *program = shared->core->call->program;
    int64_t kernel = program->schedule.steps.items[shared->index].numbers.items[0];
    program->kernels[kernel](shared->core->places, task, shared->task_count);
    return NULL;
}

static pd_status run_copy_task(void *context, int64_t task, int thread) {
    (void)thread;
    const shared_step *shared = context;
    int64_t size_bytes = shared->core->call->program->schedule.steps.items[shared->index].numbers.items[0];
    int64_t begin = size_bytes * task / shared->task_count, end = size_bytes * (task + 1) / shared->task_count;
    memcpy((char *)shared->core->places[1] + begin, (const char *)shared->core->places[0] + begin,
           (size_t)(end - begin));
    return NULL;
}

static pd_status run_call_task(void *context, int64_t task, int thread) {
    const shared_step *shared = context;
    const core *c = shared->core;
    const pd_loaded *program = c->call->program;
    const pd_native_step *step = &program->schedule.steps.items[shared->index];
    const pd_loaded_call *call = &program->calls[shared->index];
    char *scratch = (char *)c->space->task_scratch.data + (size_t)(c->thread + thread) * program->task_scratch_bytes;
    omp_set_num_threads(1);
    int64_t count = shared->task_count / shared->round_count;
    pd_call_task described = {call->settings,
                              call->prepared.state,
                              c->places,
                              c->places + step->numbers.items[0],
                              task % count,
                              count,
                              scratch,
                              c->launch,
                              c->call,
                              (int)(task / count),
                              shared->round_count};
    return pd_failure_locate(call->routine->run(&described), step->location);
}

static pd_status run_tasks(const core *c, size_t index, int64_t task_count, int round_count, pd_pool_work *work) {
    round_count = task_count > 1 && c->thread_count > 1 ? PD_MAX(1, round_count) : 1;
    task_count *= round_count;
    shared_step shared = {c, index, task_count, round_count};
    if (task_count > 1 && c->thread_count > 1 && c->call->program->schedule.steps.items[index].most_threads > 1) {
        if (!c->space->pool)
            c->space->pool = pd_pool_create();
        return pd_pool_run(c->space->pool, c->thread_count, task_count, work, &shared);
    }
    for (int64_t task = 0; task < task_count; task++)
        PD_TRY(work(&shared, task, 0));
    return NULL;
}

static pd_status run_steps(const core *c, size_t first, size_t end);

static pd_status run_trip(void *context, int64_t trip, int thread) {
    const shared_step *shared = context;
    const core *outer = shared->core;
    const pd_loaded *program = outer->call->program;
    const pd_ints *numbers = &program->schedule.steps.items[shared->index].numbers;
    void **bases = outer->bases + (size_t)(thread + 1) * pd_pointer_count(program);
    char *own = (char *)outer->space->trips.data + thread * program->schedule.trip_bytes;
    memcpy(bases, outer->bases, pd_schedule_base_count(&program->schedule) * sizeof *bases);
    bases[PD_BASE_TRIP] = own;
    *(int32_t *)own = (int32_t)trip;
    // A lone trip has the threads to itself.
    core inner = {outer->launch,
                  outer->call,
                  outer->space,
                  bases,
                  bases + pd_schedule_base_count(&program->schedule),
                  thread,
                  shared->task_count == 1 ? outer->thread_count : 1,
                  false};
    PD_TRY(run_steps(&inner, shared->index + 1, (size_t)numbers->items[PD_FOR_EACH_END]));
    own += PD_TRIP_ALIGNMENT;
    for (size_t k = 0; PD_FOR_EACH_SIZES + k < numbers->count; k++) {
        int64_t size_bytes = numbers->items[PD_FOR_EACH_SIZES + k];
        memcpy((char *)outer->places[k] + trip * size_bytes, own, (size_t)size_bytes);
        own += pd_trip_aligned(size_bytes);
    }
    return NULL;
}

static pd_status check_running(const core *c) {
    if (c->launch->is_aborted && atomic_load_explicit(c->launch->is_aborted, memory_order_relaxed))
        return pd_error(PD_ERROR_CANCELLED, "the step was aborted");
    return NULL;
}

// `number` is for a background job, should the step start one.
static pd_status run_work(const core *c, size_t index, int64_t number) {
    const pd_loaded *program = c->call->program;
    const pd_native_step *step = &program->schedule.steps.items[index];
    const int64_t *numbers = step->numbers.items;
    switch (step->kind) {
    case PD_STEP_KERNEL: {
        // A long kernel has several tasks for each thread, so that one that falls behind leaves some to the others.
        int64_t threads = PD_MAX(1, PD_MIN(c->thread_count, step->most_threads));
        int rounds = step->most_threads >= 16 * threads ? 4 : 1;
        return run_tasks(c, index, threads, rounds, run_kernel_task);
    }
    case PD_STEP_COPY:
        if (step->most_threads > 1)
            return run_tasks(c, index, PD_MIN(c->thread_count, step->most_threads), 1, run_copy_task);
        memcpy(c->places[1], c->places[0], (size_t)numbers[0]);
        return NULL;
    case PD_STEP_CALL: {
        const pd_prepared_call *call = &program->calls[index].prepared;
        int64_t count = call->is_divisible ? PD_MIN(call->task_count, c->thread_count) : call->task_count;
        return run_tasks(c, index, count, call->round_count, run_call_task);
    }
    case PD_STEP_LOOP: {
        static const atomic_bool never;
        program->kernels[numbers[0]](c->places, (intptr_t)(c->launch->is_aborted ?: &never), 0);
        return check_running(c);
    }
    case PD_STEP_FOR_EACH: return run_tasks(c, index, numbers[PD_FOR_EACH_COUNT], 1, run_trip);
    case PD_STEP_SORT:
        pd_run_sort((const pd_sort *)numbers, program->kernels[numbers[0]], c->places, step->places.count / 2);
        return NULL;
    default: return pd_run_exchange(c->launch, c->call, index, c->places, number, c->is_early, c->space);
    }
}

static pd_status run_observed(const core *c, size_t index, int64_t number) {
    const pd_native_step *step = &c->call->program->schedule.steps.items[index];
    const pd_routine *routine = c->call->program->calls[index].routine;
    bool is_collective = routine ? routine->traits & PD_TRAIT_COLLECTIVE : pd_step_is_exchange(step);
    pd_kernel_run run = {step->name, step->location, pd_clock_now_ns(), .is_collective = is_collective};
    PD_TRY(run_work(c, index, number));
    run.end_ns = pd_clock_now_ns();
    c->launch->observe(c->launch->observe_context, c->call, &run);
    return NULL;
}

// `number` is that of the background job which the exchange at `index` started.
static pd_status await_exchange(const core *c, size_t index, int64_t number) {
    if (!c->launch->observe || !c->space->background)
        return pd_background_await(c->space->background, number);
    // The exchange itself took no time to start, so the wait is shown under its name.
    const pd_native_step *awaited = &c->call->program->schedule.steps.items[index];
    pd_kernel_run run = {awaited->name, awaited->location, pd_clock_now_ns(), .is_collective = true};
    PD_TRY(pd_background_await(c->space->background, number));
    run.end_ns = pd_clock_now_ns();
    c->launch->observe(c->launch->observe_context, c->call, &run);
    return NULL;
}

static void enter_step(const core *c, const pd_native_step *step) {
    const int64_t *place = step->places.items;
    if (step->location.file && c->call->place && !c->thread)
        atomic_store_explicit(c->call->place, &step->location, memory_order_relaxed);
    for (size_t k = 0; k < step->places.count / 2; k++)
        c->places[k] = (void *)((uintptr_t)c->bases[place[2 * k]] + (uintptr_t)place[2 * k + 1]);
}

static pd_status run_step(const core *c, size_t index, int64_t number) {
    return c->is_observed ? run_observed(c, index, number) : run_work(c, index, number);
}

static void save_operands(const core *c, const pd_native_step *step) {
    const pd_schedule *schedule = &c->call->program->schedule;
    for (size_t k = 0; k < step->saved.count; k++) {
        const pd_lasting_memory *saved = &schedule->lasting.items[step->saved.items[k]];
        void *copy = c->bases[pd_schedule_lasting_base(schedule, (size_t)step->saved.items[k])];
        memmove(copy, (char *)c->bases[saved->home_base] + saved->home_offset, (size_t)saved->size_bytes);
    }
}

static pd_status start_postponed_exchanges(const core *c) {
    const pd_schedule *schedule = &c->call->program->schedule;
    for (size_t k = 0; k < schedule->delayed.count; k++) {
        enter_step(c, &schedule->steps.items[schedule->delayed.items[k].step]);
        PD_TRY(run_step(c, (size_t)schedule->delayed.items[k].step, 0));
    }
    for (size_t k = 0; k < schedule->postponed.count; k++) {
        size_t index = (size_t)schedule->postponed.items[k].step;
        if (!schedule->steps.items[index].may_overlap)
            continue;
        enter_step(c, &schedule->steps.items[index]);
        PD_TRY(run_step(c, index, c->space->numbers_used + (int64_t)(schedule->steps.count + k + 1)));
    }
    return NULL;
}

// Runs what the last call left to this one, as far as it is due before the step at `next`.
static pd_status catch_up(const core *c, size_t next) {
    const pd_schedule *schedule = &c->call->program->schedule;
    for (size_t *left = &c->space->postponed_left; *left > 0; --*left) {
        pd_moved_step postponed = schedule->postponed.items[schedule->postponed.count - *left];
        if ((size_t)postponed.due > next)
            break;
        const pd_native_step *step = &schedule->steps.items[postponed.step];
        enter_step(c, step);
        PD_TRY(step->may_overlap
                   ? await_exchange(c, (size_t)postponed.step, c->space->numbers_used + 1 - (int64_t)*left)
                   : run_step(c, (size_t)postponed.step, 0));
    }
    return NULL;
}

// Runs what this call does for the next, as far as it is due before the step at `next`.
static pd_status run_ahead(const core *c, size_t next) {
    const pd_schedule *schedule = &c->call->program->schedule;
    for (size_t *done = &c->space->early_done;
         *done < schedule->early.count && (size_t)schedule->early.items[*done].due <= next; ++*done) {
        size_t index = (size_t)schedule->early.items[*done].step;
        core early = *c;
        early.is_early = true;
        enter_step(c, &schedule->steps.items[index]);
        PD_TRY(run_step(&early, index, c->space->numbers_used + (int64_t)next + 1));
    }
    return NULL;
}

static pd_status run_steps(const core *c, size_t first, size_t end) {
    const pd_schedule *schedule = &c->call->program->schedule;
    for (size_t next = first; next < end;) {
        if (c->catches_up)
            PD_TRY(catch_up(c, next));
        if (c->runs_ahead)
            PD_TRY(run_ahead(c, next));
        const pd_native_step *step = &schedule->steps.items[next++];
        const int64_t *numbers = step->numbers.items;
        enter_step(c, step);
        if (step->awaited > 0)
            PD_TRY(await_exchange(c, (size_t)step->awaited - 1, c->space->numbers_used + step->awaited));
        switch (step->kind) {
        case PD_STEP_JUMP:
            PD_TRY(check_running(c));
            next = (size_t)numbers[0];
            break;
        case PD_STEP_BRANCH: next = *(const uint8_t *)c->places[0] ? next : (size_t)numbers[0]; break;
        case PD_STEP_SWITCH:
            next = (size_t)numbers[PD_MIN(*(const uint32_t *)c->places[0], step->numbers.count - 1)];
            break;
        default:
            if (c->postpones || c->catches_up)
                save_operands(c, step);
            if (!c->postpones || !step->may_be_postponed)
                PD_TRY(run_step(c, next - 1, c->space->numbers_used + (int64_t)next));
            if (step->kind == PD_STEP_FOR_EACH)
                next = (size_t)numbers[PD_FOR_EACH_END];
        }
    }
    return NULL;
}

static pd_status run_program(const core *c) {
    const pd_schedule *schedule = &c->call->program->schedule;
    if (c->launch->part == PD_LAUNCH_POSTPONED)
        return catch_up(c, schedule->steps.count);
    if (!c->postpones)
        return run_steps(c, 0, schedule->steps.count);
    PD_TRY(run_steps(c, 0, (size_t)schedule->postponed_start));
    PD_TRY(start_postponed_exchanges(c));
    PD_TRY(run_steps(c, (size_t)schedule->postponed_start, schedule->steps.count));
    return pd_background_await(c->space->background, c->space->numbers_used + (int64_t)schedule->steps.count);
}

pd_status pd_run_call(const pd_launch *launch, const pd_backend_call *call, pd_workspace *space) {
    const pd_schedule *schedule = &call->program->schedule;
    bool postpones = launch->part == PD_LAUNCH_URGENT && schedule->postponed.count > 0;
    bool runs_ahead = launch->part == PD_LAUNCH_URGENT && schedule->early.count > 0;
    // What was postponed runs with the bases that the last call has left.
    pd_failure *failure = launch->part == PD_LAUNCH_POSTPONED ? NULL : pd_workspace_bind(space, call, postpones);
    if (!failure) {
        void **bases = space->pointers.data;
        core c = {launch,
                  call,
                  space,
                  bases,
                  bases + pd_schedule_base_count(schedule),
                  0,
                  space->thread_count,
                  launch->observe != NULL,
                  postpones,
                  space->postponed_left > 0,
                  runs_ahead};
        space->overlapped_count = space->early_done = 0;
        unsigned mode = pd_float_mode_enter();
        failure = run_program(&c);
        pd_float_mode_restore(mode);
    }
    space->numbers_used += (int64_t)(schedule->steps.count + schedule->postponed.count);
    space->postponed_left = postpones && !failure ? schedule->postponed.count : 0;
    space->has_gathered = runs_ahead;
    return space->postponed_left > 0 ? NULL : pd_background_finish(space->background, failure);
}
