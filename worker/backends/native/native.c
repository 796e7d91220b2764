// The native back end: programs compiled for this host's processors, with a thread for each core.
#include <llvm/Config/llvm-config.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/build_id.h"
#include "worker/backends/native/compile/compile.h"
#include "worker/backends/native/onednn.h"
#include "worker/backends/native/run/program.h"
#include "worker/backends/native/run/threads.h"

typedef struct {
    pd_workspace space;
    pd_failure *failure;
} core;

typedef struct {
    pd_backend base;
    pd_arena *arena;
    const pd_machine *machine;
    const char *version;
    pd_core_threads *threads;
    pd_linker *linker;
    int cpu_count;
    PD_VECTOR(core) cores; // By position in a launch.
    const pd_launch *launch;
} native;

static pd_status create(const pd_backend_options *options, pd_backend **out_backend) {
    const pd_machine *machine;
    PD_TRY(pd_machine_of_host(&machine));
    native *self = pd_allocate(1, sizeof *self);
    *self = (native){{&pd_backend_native}, pd_arena_create(), machine};
    self->version =
        pd_arena_format(self->arena, "format " PD_SCHEDULE_FORMAT ", LLVM " LLVM_VERSION_STRING ", oneDNN %s, build %s",
                        pd_onednn_version(), pd_build_id());
    self->threads = pd_core_threads_create();
    self->linker = pd_linker_create();
    self->cpu_count = options->cpu_count;
    *out_backend = &self->base;
    return NULL;
}

static void destroy(pd_backend *backend) {
    native *self = (native *)backend;
    pd_core_threads_destroy(&self->threads);
    for (size_t k = 0; k < self->cores.count; k++)
        pd_workspace_release(&self->cores.items[k].space);
    pd_linker_destroy(&self->linker);
    pd_arena_destroy(&self->arena);
    free(self);
}

static pd_target target(const pd_backend *backend) {
    const native *self = (const native *)backend;
    return (pd_target){pd_backend_native.name, self->version, self->machine->features, ""};
}

static pd_status compile(pd_backend *backend, pd_bytes program, const pd_target *for_target, pd_arena *arena,
                         pd_executable *out_executable) {
    (void)backend;
    const pd_machine *machine;
    PD_TRY(pd_machine_with_features(for_target->device, &machine));
    return pd_native_compile(program, machine, arena, out_executable);
}

static pd_status load(pd_backend *backend, const pd_executable *executable, pd_loaded **out_program) {
    return pd_loaded_create(executable, ((native *)backend)->linker, out_program);
}

static void unload(pd_backend *backend, pd_loaded *program) {
    native *self = (native *)backend;
    for (size_t k = 0; program && k < self->cores.count; k++)
        pd_workspace_forget(&self->cores.items[k].space, program);
    pd_loaded_destroy(&program);
}

static pd_status create_buffer(pd_backend *backend, int32_t core_number, const pd_shape *shape, const char *layout,
                               pd_buffer **out_buffer) {
    (void)backend, (void)core_number;
    return pd_buffer_create(shape, layout, out_buffer);
}

static void destroy_buffer(pd_backend *backend, pd_buffer *buffer) {
    (void)backend;
    pd_buffer_destroy(&buffer);
}

static pd_status write_buffer(pd_backend *backend, const pd_tensor *source, pd_buffer *buffer,
                              const pd_region_copy *copy) {
    (void)backend;
    pd_layout_copy_region(&buffer->layout, true, source, &buffer->tensor, copy);
    return NULL;
}

static pd_status read_buffer(pd_backend *backend, pd_buffer *buffer, const pd_tensor *into,
                             const pd_region_copy *copy) {
    (void)backend;
    pd_layout_copy_region(&buffer->layout, false, &buffer->tensor, into, copy);
    return NULL;
}

static void *host_data(pd_backend *backend, pd_buffer *buffer) {
    (void)backend;
    return buffer->layout.dims.count == 0 ? buffer->tensor.data : NULL;
}

static void run_core(void *context, size_t index) {
    native *self = context;
    self->cores.items[index].space.thread_count = PD_MAX(1, self->cpu_count / (int)self->launch->call_count);
    pd_failure *failure = pd_run_call(self->launch, &self->launch->calls[index], &self->cores.items[index].space);
    if (failure) {
        self->cores.items[index].failure = failure;
        if (self->launch->collectives)
            pd_collectives_abort(self->launch->collectives);
    } else if (self->launch->collectives) {
        pd_collectives_end_call(self->launch->collectives, self->launch->calls[index].member);
    }
}

static pd_status execute(pd_backend *backend, const pd_launch *launch) {
    native *self = (native *)backend;
    while (self->cores.count < launch->call_count)
        PD_PUSH(self->arena, self->cores, {0});
    self->launch = launch;
    bool may_spin = launch->call_count <= (size_t)self->cpu_count;
    pd_failure *cause = pd_core_threads_run(self->threads, launch->call_count, may_spin, run_core, self);
    for (size_t k = 0; k < launch->call_count; k++)
        cause = pd_cause_of(cause, PD_MOVE(self->cores.items[k].failure));
    // After a failure, what the other cores have kept for the next call is of no use.
    for (size_t k = 0; cause && k < launch->call_count; k++) {
        pd_workspace *space = &self->cores.items[k].space;
        space->postponed_left = 0;
        space->has_gathered = false;
        cause = pd_background_finish(space->background, cause);
    }
    return cause;
}

static uint64_t overlapping(const pd_loaded *program) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    PD_VECTOR(bool) choices = {0};
    for (size_t k = 0; k < program->schedule.steps.count; k++)
        if (pd_step_is_exchange(&program->schedule.steps.items[k]))
            PD_PUSH(arena, choices, program->schedule.steps.items[k].may_overlap);
    return choices.count > 0 ? XXH3_64bits(choices.items, choices.count * sizeof(bool)) | 1 : 0;
}

// Exchanges are counted apart from the other steps, of which code for another processor may have more or fewer.
static uint64_t postponing(const pd_loaded *program) {
    const pd_schedule *schedule = &program->schedule;
    if (schedule->postponed.count == 0 && schedule->early.count == 0)
        return 0;
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    int64_t *exchanges_before = PD_NEW(arena, int64_t, schedule->steps.count + 1);
    for (size_t k = 0; k < schedule->steps.count; k++)
        exchanges_before[k + 1] = exchanges_before[k] + pd_step_is_exchange(&schedule->steps.items[k]);
    pd_ints order = {0};
    PD_PUSH(arena, order, exchanges_before[schedule->postponed_start]);
    for (size_t k = 0; k < schedule->postponed.count; k++)
        if (schedule->steps.items[schedule->postponed.items[k].step].may_overlap)
            PD_PUSH(arena, order, exchanges_before[schedule->postponed.items[k].step]);
    for (const pd_moved_step *early = schedule->early.items; early < schedule->early.items + schedule->early.count;
         early++) {
        if (schedule->steps.items[early->step].may_be_early) {
            PD_PUSH(arena, order, -1 - exchanges_before[early->step]);
            PD_PUSH(arena, order, exchanges_before[early->due]);
        }
    }
    return XXH3_64bits(order.items, order.count * sizeof *order.items) | 1;
}

const pd_backend_class pd_backend_native = {
    .name = "native",
    .create = create,
    .destroy = destroy,
    .target = target,
    .compile = compile,
    .load = load,
    .unload = unload,
    .create_buffer = create_buffer,
    .destroy_buffer = destroy_buffer,
    .write = write_buffer,
    .read = read_buffer,
    .host_data = host_data,
    .execute = execute,
    .overlapping = overlapping,
    .postponing = postponing,
};
