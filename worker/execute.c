// execute.c: a run, which binds its shards once and then repeats a host plan's actions in order.
#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "worker/actions.h"

static bool is_updated(const pd_bound_buffer *bound) { return bound->is_written && !bound->is_overwritten; }

static bool is_updated_in_same_place(const pd_host_plan *host_plan, const pd_bound_buffer *bound, int64_t id) {
    const pd_shard_storage *storage = pd_shards_find(host_plan->host->shards, id);
    return storage && storage->reference_count == 1 && storage->buffer == host_plan->buffers[bound->buffer];
}

// What is only read comes first and is held, so that it stays as it is if the same shard is also written.
static pd_status open_shards(pd_host_plan *host_plan, const pd_entry *entry) {
    assert(entry->ids.count == host_plan->load.bound.count);
    for (int is_written = 0; is_written <= 1; is_written++) {
        for (size_t i = 0; i < host_plan->load.bound.count; i++) {
            const pd_bound_buffer *bound = &host_plan->load.bound.items[i];
            if (bound->is_written != is_written)
                continue;
            pd_purpose purpose = PD_TO_READ;
            if (host_plan->host->postponing && is_updated(bound) &&
                !is_updated_in_same_place(host_plan, bound, entry->ids.items[i]))
                PD_TRY(pd_host_finish_step(host_plan->host));
            if (is_written)
                purpose = bound->is_overwritten ? PD_TO_OVERWRITE : PD_TO_UPDATE;
            PD_TRY(pd_shards_open(
                host_plan->host->shards, entry->ids.items[i], pd_host_plan_core_of(host_plan, bound->buffer),
                pd_plan_buffer_shape(&host_plan->plan, bound->buffer), purpose, &host_plan->storage[i]));
            host_plan->storage[i]->reference_count++;
        }
    }
    return NULL;
}

// Packing pays for what is read again and again, such as frozen weights. Another run's output may be read only once.
static pd_status pack_shards(pd_host_plan *host_plan, int64_t step_count) {
    for (size_t i = 0; i < host_plan->load.bound.count; i++) {
        const pd_bound_buffer *bound = &host_plan->load.bound.items[i];
        pd_shard_storage *storage = host_plan->storage[i];
        const char *layout = host_plan->layouts[bound->buffer];
        if (layout && !bound->is_written && !storage->is_packed && (step_count > 1 || !storage->is_fresh_output))
            PD_TRY(pd_storage_pack(storage, pd_plan_buffer_shape(&host_plan->plan, bound->buffer), layout));
        storage->is_fresh_output = bound->is_written;
    }
    return NULL;
}

static void list_buffers(const pd_host_plan *host_plan, pd_indices indices, pd_buffer *const *list) {
    for (size_t i = 0; i < indices.count; i++)
        ((pd_buffer **)list)[i] = host_plan->buffers[indices.items[i]];
}

static pd_status bind_shards(pd_host_plan *host_plan, const pd_entry *entry) {
    if (host_plan->host->postponing != host_plan || host_plan->constants_to_repeat.count)
        PD_TRY(pd_host_finish_step(host_plan->host));
    PD_TRY(open_shards(host_plan, entry));
    PD_TRY(pack_shards(host_plan, entry->step_count));
    for (size_t i = 0; i < host_plan->load.bound.count; i++)
        host_plan->buffers[host_plan->load.bound.items[i].buffer] = host_plan->storage[i]->buffer;
    for (size_t i = 0; i < host_plan->plan.actions.count; i++) {
        pd_launch *launch = &host_plan->actions[i].launch;
        launch->forbids_overlap = entry->forbids_overlap;
        const pd_plan_call *calls = host_plan->plan.actions.items[i].calls.items;
        if (launch->call_count)
            PD_TRY(pd_shards_check_room(host_plan->host->shards, host_plan->plan.devices.items[calls->device].number,
                                        host_plan->actions[i].scratch_bytes));
        for (size_t k = 0; k < launch->call_count; k++) {
            const pd_plan_call *call = &calls[k];
            list_buffers(host_plan, call->inputs, launch->calls[k].arguments);
            list_buffers(host_plan, call->outputs, launch->calls[k].results);
            host_plan->transfer_counts[launch->calls[k].core] = 0;
        }
    }
    host_plan->print_count = 0;
    for (size_t i = 0; i < host_plan->constants_to_repeat.count; i++)
        PD_TRY(pd_host_plan_write_constant(host_plan, host_plan->constants_to_repeat.items[i], true));
    return NULL;
}

static pd_status run_launch(pd_host_plan *host_plan, size_t action, int64_t step, pd_launch_part part) {
    enum { STEP_STRIDE = 4099, POSITION_STRIDE = 1000003 }; // Primes, so that launches close together differ.
    pd_host *host = host_plan->host;
    pd_backend *backend = host_plan->actions[action].backend;
    pd_launch *launch = &host_plan->actions[action].launch;
    int64_t launch_id = host_plan->position % INT32_MAX * POSITION_STRIDE + step % INT32_MAX * STEP_STRIDE +
                        host_plan->load.launches.items[action].action;
    launch->id = (int32_t)(launch_id % INT32_MAX + 1);
    if (host_plan->actions[action].is_on_host_thread) {
        pd_host_thread_start(host->host_thread, launch);
        return NULL;
    }
    launch->part = part;
    host->activity->working += (int)launch->call_count - 1;
    pd_failure *failure = backend->functions->execute(backend, launch);
    host->postponing = part == PD_LAUNCH_URGENT && !failure ? host_plan : NULL;
    host->activity->working -= (int)launch->call_count - 1;
    if (failure)
        pd_action_create_collectives(host_plan, action);
    if (action && host_plan->actions[action - 1].is_on_host_thread)
        failure = pd_failure_join(failure, pd_host_thread_join(host->host_thread));
    for (size_t i = 0; i < launch->call_count; i++)
        atomic_store_explicit(launch->calls[i].place, NULL, memory_order_relaxed);
    return failure;
}

pd_status pd_host_finish_step(pd_host *host) {
    pd_failure *failure = host->postponing ? run_launch(host->postponing, 0, 0, PD_LAUNCH_POSTPONED) : NULL;
    if (failure) { // The step has been acknowledged, so only new workers can put its shards right, by replaying it.
        failure->code = PD_ERROR_UNAVAILABLE;
        host->has_abandoned_entry = true;
    }
    return failure;
}

static pd_tensor *view_buffers(const pd_host_plan *host_plan, pd_indices buffers, pd_tensor *views) {
    pd_backend *backend = host_plan->host->backends.cpu;
    for (size_t i = 0; i < buffers.count; i++)
        views[i] = (pd_tensor){*pd_plan_buffer_shape(&host_plan->plan, buffers.items[i]),
                               backend->functions->host_data(backend, host_plan->buffers[buffers.items[i]])};
    return views;
}

static pd_status run_host_op(pd_host_plan *host_plan, const pd_plan_action *action, pd_ready_action *ready) {
    const pd_plan_call *call = action->calls.items;
    return pd_host_op_run(ready->host_op, view_buffers(host_plan, call->inputs, ready->tensors), call->inputs.count,
                          view_buffers(host_plan, call->outputs, ready->tensors + call->inputs.count),
                          call->outputs.count, (pd_host_printer){pd_host_plan_print, host_plan});
}

static pd_status run_actions(pd_host_plan *host_plan, int64_t step, pd_launch_part part) {
    pd_host *host = host_plan->host;
    for (size_t i = 0; i < host_plan->plan.actions.count; i++) {
        const pd_plan_action *action = &host_plan->plan.actions.items[i];
        int64_t begin_ns = pd_tracer_begin(host->tracer);
        switch (action->kind) {
        case PD_ACTION_LAUNCH: PD_TRY(run_launch(host_plan, i, step, part)); break;
        case PD_ACTION_COPY:
            PD_TRY(pd_copies_run(host_plan->actions[i].copies, host->peers, pd_host_plan_may_spin(host_plan),
                                 &host->staging));
            pd_tracer_end(host->tracer, "copy", "copies", begin_ns);
            break;
        case PD_ACTION_HOST_OP:
            PD_TRY(run_host_op(host_plan, action, &host_plan->actions[i]));
            pd_tracer_end(host->tracer, "host op", action->name, begin_ns);
            break;
        }
    }
    return NULL;
}

// The pieces are there, end to end, once the back end has finished.
static pd_status read_watched(pd_host_plan *host_plan, char *data) {
    for (size_t i = 0; i < host_plan->plan.results.count; i++) {
        const pd_plan_tensor *result = &host_plan->plan.results.items[i];
        for (size_t k = 0; k < result->pieces.count; k++) {
            pd_plan_piece piece = result->pieces.items[k];
            pd_region_copy region = pd_plan_region(&host_plan->plan, piece.region);
            region.source_start = region.target_start;
            region.target_start = pd_dims_filled(region.extent.count, 0);
            pd_backend *backend = pd_host_plan_backend_of(host_plan, piece.buffer);
            const pd_backend_class *functions = backend->functions;
            PD_TRY((functions->begin_read ? functions->begin_read : functions->read)(
                backend, host_plan->buffers[piece.buffer], &(pd_tensor){{result->shape.dtype, region.extent}, data},
                &region));
            data += pd_host_plan_piece_bytes(host_plan, piece);
        }
    }
    return NULL;
}

static bool holds_buffer(void *host_plan, int32_t buffer) { return ((pd_host_plan *)host_plan)->buffers[buffer]; }

static pd_status write_buffer(void *context, const pd_tensor *source, int32_t buffer, const pd_region_copy *copy) {
    pd_host_plan *host_plan = context;
    if (host_plan->is_written[buffer])
        PD_TRY(pd_host_finish_step(host_plan->host));
    pd_backend *backend = pd_host_plan_backend_of(host_plan, buffer);
    return backend->functions->write(backend, source, host_plan->buffers[buffer], copy);
}

static pd_status begin_steps(pd_host_plan *host_plan, const pd_entry *entry, pd_arena *arena, pd_entry_result *result) {
    pd_activity *activity = host_plan->host->activity;
    char *watched = pd_arena_allocate(arena, (size_t)entry->step_count, host_plan->watched_bytes);
    result->data = (pd_bytes){watched, (size_t)entry->step_count * host_plan->watched_bytes};
    for (int64_t step = entry->first_step; step < entry->first_step + entry->step_count; step++) {
        if (activity->is_cancelled)
            return pd_error(PD_ERROR_CANCELLED, "the steps were cancelled");
        if (host_plan->feed) {
            int64_t start_ns = pd_clock_now_ns();
            PD_TRY(pd_feed_fill(host_plan->feed, step, &(pd_feed_sink){host_plan, holds_buffer, write_buffer}));
            result->input_ns += pd_clock_now_ns() - start_ns;
            pd_tracer_end(host_plan->host->tracer, "input", "input", start_ns);
        }
        bool is_followed = entry->is_continued || step + 1 < entry->first_step + entry->step_count;
        pd_failure *failure =
            run_actions(host_plan, step, entry->may_postpone && is_followed ? PD_LAUNCH_URGENT : PD_LAUNCH_WHOLE);
        // A client that calls one step at a time numbers none of them.
        if (failure && (step || entry->step_count > 1 || host_plan->exchanges))
            return pd_failure_note(failure, "in step %" PRId64, step + 1);
        PD_TRY(failure);
        PD_TRY(read_watched(host_plan, watched));
        watched += host_plan->watched_bytes;
        activity->progress++;
    }
    return NULL;
}

static pd_status replace_feed(pd_host_plan *host_plan, pd_bytes description) {
    pd_feed *feed;
    PD_TRY(pd_feed_open(description, &host_plan->plan, &feed));
    pd_feed_destroy(&host_plan->feed);
    host_plan->feed = feed;
    return NULL;
}

pd_status pd_host_plan_run(pd_host_plan *host_plan, const pd_entry *entry, pd_arena *arena,
                           pd_entry_result *out_result) {
    if (entry->data.size)
        PD_TRY(replace_feed(host_plan, entry->data));
    host_plan->position = entry->position;
    pd_failure *failure = bind_shards(host_plan, entry);
    if (!failure)
        failure = begin_steps(host_plan, entry, arena, out_result);
    if (failure && host_plan->host->postponing)
        failure = pd_failure_join(failure, pd_host_finish_step(host_plan->host));
    for (size_t i = 0; i < host_plan->load.bound.count; i++) {
        if (host_plan->host->postponing && is_updated(&host_plan->load.bound.items[i]))
            host_plan->storage[i]->postponed_at = entry->position;
        pd_shards_release(host_plan->host->shards, PD_MOVE(host_plan->storage[i]));
    }
    return failure;
}
