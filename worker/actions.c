#include "worker/actions.h"

static int32_t core_count_of(const pd_host_plan *host_plan) {
    int32_t count = 0;
    for (size_t i = 0; i < host_plan->plan.devices.count; i++)
        count += host_plan->plan.devices.items[i].task == host_plan->host->number &&
                 host_plan->plan.devices.items[i].number >= 0;
    return PD_MAX(count, 1);
}

// One more than the number of the last core that the host plan uses.
static int32_t core_limit_of(const pd_host_plan *host_plan) {
    int32_t limit = 1;
    for (size_t i = 0; i < host_plan->plan.devices.count; i++)
        limit = PD_MAX(limit, host_plan->plan.devices.items[i].number + 1);
    return limit;
}

bool pd_host_plan_may_spin(const pd_host_plan *host_plan) {
    return core_count_of(host_plan) <= host_plan->host->cpu_count;
}

static void trace_kernel(void *tracer, const pd_backend_call *call, const pd_kernel_run *run) {
    pd_trace_site site = {run->is_collective ? "collective" : "kernel", run->name, run->location.file,
                          run->location.line};
    pd_tracer_add(tracer, call->core + 1, &site, run->begin_ns, run->end_ns);
}

void pd_action_create_collectives(pd_host_plan *host_plan, size_t action) {
    const pd_host *host = host_plan->host;
    pd_indices member_hosts = host_plan->load.launches.items[action].member_hosts;
    pd_collectives_destroy(&host_plan->actions[action].launch.collectives);
    if (!member_hosts.count)
        return;
    bool fills_host = core_count_of(host_plan) >= host->cpu_count;
    pd_collectives_options options = {.member_count = (int32_t)member_hosts.count,
                                      .member_hosts = member_hosts.items,
                                      .host = host->number,
                                      .peers = host->peers,
                                      .activity = host->activity,
                                      .may_spin = pd_host_plan_may_spin(host_plan),
                                      .fills_host = fills_host,
                                      .fills_machine = host->is_only_machine && fills_host};
    host_plan->actions[action].launch.collectives = pd_collectives_create(&options);
    for (size_t i = 0; i < member_hosts.count; i++)
        host_plan->exchanges |= member_hosts.items[i] != host->number;
}

static void prepare_launch(pd_host_plan *host_plan, size_t index) {
    const pd_plan_action *action = &host_plan->plan.actions.items[index];
    pd_ready_action *ready = &host_plan->actions[index];
    pd_host *host = host_plan->host;
    pd_backend_call *calls = PD_NEW(host_plan->arena, pd_backend_call, action->calls.count);
    for (size_t i = 0; i < action->calls.count; i++) {
        const pd_plan_call *call = &action->calls.items[i];
        calls[i] = (pd_backend_call){.core = PD_MAX(host_plan->plan.devices.items[call->device].number, 0),
                                     .member = host_plan->load.launches.items[index].members.items[i],
                                     .program = host_plan->programs[call->program].loaded,
                                     .arguments = PD_NEW(host_plan->arena, pd_buffer *, call->inputs.count),
                                     .results = PD_NEW(host_plan->arena, pd_buffer *, call->outputs.count)};
        calls[i].place = &host->places[calls[i].core].location;
        ready->scratch_bytes += host_plan->programs[call->program].executable.scratch_bytes;
    }
    ready->launch = (pd_launch){.calls = calls,
                                .call_count = action->calls.count,
                                .is_aborted = &host->activity->is_cancelled,
                                .observe = host->tracer ? trace_kernel : NULL,
                                .observe_context = host->tracer,
                                .argument_count = action->calls.items[0].inputs.count,
                                .result_count = action->calls.items[0].outputs.count,
                                .host_transfer = pd_host_plan_transfer,
                                .host_transfer_context = host_plan};
    ready->backend =
        pd_backends_for_program(&host->backends, &host_plan->plan.programs.items[action->calls.items[0].program]);
    pd_action_create_collectives(host_plan, index);
}

static pd_copy_end copy_end_of(const pd_host_plan *host_plan, int32_t buffer) {
    int32_t host = host_plan->plan.devices.items[host_plan->plan.buffers.items[buffer].device].task;
    return (pd_copy_end){host, pd_host_plan_backend_of(host_plan, buffer),
                         host == host_plan->host->number ? &host_plan->buffers[buffer] : NULL,
                         pd_plan_buffer_shape(&host_plan->plan, buffer)};
}

static void prepare_copies(pd_host_plan *host_plan, const pd_plan_action *action, pd_ready_action *ready) {
    pd_buffer_copy *copies = PD_NEW(host_plan->arena, pd_buffer_copy, action->copies.count);
    for (size_t i = 0; i < action->copies.count; i++) {
        pd_plan_copy planned = action->copies.items[i];
        copies[i] = (pd_buffer_copy){copy_end_of(host_plan, planned.source), copy_end_of(host_plan, planned.target),
                                     pd_plan_region(&host_plan->plan, planned.region),
                                     planned.valid_rows < 0 ? NULL : &host_plan->buffers[planned.valid_rows]};
    }
    ready->copies = pd_copies_prepare(copies, action->copies.count, host_plan->arena);
    host_plan->exchanges |= pd_copies_leave_host(ready->copies);
}

static pd_status prepare_host_op(pd_host_plan *host_plan, const pd_plan_action *action, pd_ready_action *ready) {
    const pd_plan_call *call = action->calls.items;
    ready->tensors = PD_NEW(host_plan->arena, pd_tensor, call->inputs.count + call->outputs.count);
    pd_bytes settings = {pd_arena_copy(host_plan->arena, action->settings.data, action->settings.size),
                         action->settings.size};
    return pd_host_op_create(action->name, settings, &ready->host_op);
}

static bool is_launch_on(const pd_host_plan *host_plan, const pd_plan_action *action, bool is_host) {
    return action->kind == PD_ACTION_LAUNCH &&
           host_plan->plan.programs.items[action->calls.items[0].program].is_host == is_host;
}

// Cores see what a host computes only through a copy, so with none between them the two can work at once.
static pd_status overlap_host_segments(pd_host_plan *host_plan) {
    pd_host *host = host_plan->host;
    bool precedes_cores = false;
    for (size_t i = host_plan->plan.actions.count; i-- > 0;) {
        const pd_plan_action *action = &host_plan->plan.actions.items[i];
        pd_ready_action *ready = &host_plan->actions[i];
        ready->is_on_host_thread = precedes_cores && is_launch_on(host_plan, action, true);
        precedes_cores = ready->is_on_host_thread || is_launch_on(host_plan, action, false);
        if (!ready->is_on_host_thread)
            continue;
        ready->launch.observe = NULL; // The tracer has one track for each core, which only its own thread writes.
        ((pd_backend_call *)ready->launch.calls)->place = NULL;
        if (!host->host_thread)
            PD_TRY(pd_host_thread_create(host->backends.cpu->functions, &host->host_thread));
    }
    return NULL;
}

size_t pd_host_plan_piece_bytes(const pd_host_plan *host_plan, pd_plan_piece piece) {
    pd_region_view region = pd_region_numbers(&host_plan->plan, piece.region);
    size_t size_bytes = pd_dtype_bytes(pd_plan_buffer_shape(&host_plan->plan, piece.buffer)->dtype);
    for (int axis = 0; axis < region.rank; axis++)
        size_bytes *= (size_t)region.extent[axis];
    return size_bytes;
}

pd_status pd_actions_prepare(pd_host_plan *host_plan) {
    if (core_limit_of(host_plan) > PD_MAX_CORES_PER_HOST)
        return pd_error(PD_ERROR_LIMIT, "a host would have %d cores, and the limit is %d; use more hosts",
                        core_limit_of(host_plan), PD_MAX_CORES_PER_HOST);
    if (host_plan->host->tracer)
        pd_tracer_reserve(host_plan->host->tracer, core_limit_of(host_plan));
    host_plan->transfer_counts = PD_NEW(host_plan->arena, int64_t, core_limit_of(host_plan));
    host_plan->is_written = PD_NEW(host_plan->arena, bool, host_plan->plan.buffers.count);
    for (size_t i = 0; i < host_plan->load.bound.count; i++)
        host_plan->is_written[host_plan->load.bound.items[i].buffer] = host_plan->load.bound.items[i].is_written;
    host_plan->actions = PD_NEW(host_plan->arena, pd_ready_action, host_plan->plan.actions.count);
    for (size_t i = 0; i < host_plan->plan.actions.count; i++) {
        const pd_plan_action *action = &host_plan->plan.actions.items[i];
        switch (action->kind) {
        case PD_ACTION_LAUNCH: prepare_launch(host_plan, i); break;
        case PD_ACTION_COPY: prepare_copies(host_plan, action, &host_plan->actions[i]); break;
        case PD_ACTION_HOST_OP: PD_TRY(prepare_host_op(host_plan, action, &host_plan->actions[i])); break;
        }
    }
    for (size_t i = 0; i < host_plan->plan.results.count; i++)
        for (size_t k = 0; k < host_plan->plan.results.items[i].pieces.count; k++)
            host_plan->watched_bytes +=
                pd_host_plan_piece_bytes(host_plan, host_plan->plan.results.items[i].pieces.items[k]);
    return overlap_host_segments(host_plan);
}

void pd_actions_release(pd_host_plan *host_plan) {
    if (host_plan->host->postponing == host_plan)
        pd_failure_ignore(pd_host_finish_step(host_plan->host));
    for (size_t i = 0; host_plan->actions && i < host_plan->plan.actions.count; i++) {
        pd_collectives_destroy(&host_plan->actions[i].launch.collectives);
        pd_host_op_destroy(&host_plan->actions[i].host_op);
    }
}
