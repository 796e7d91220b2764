// launches.c: work on cores. A launch is partitioned, and each core's call is given its shards.
#include "ir/func.h"
#include "ir/hlo.h"
#include "replication/schedule/scheduler.h"

static void note_reader(pd_scheduler *s, int32_t buffer, int32_t position) {
    pd_buffer_facts *facts = &s->facts.items[buffer];
    int32_t action = (int32_t)s->plan->actions.count;
    facts->position = facts->last_reader == action ? -1 : position;
    facts->last_reader = action;
}

void pd_schedule_action(pd_scheduler *s, const pd_plan_action *action) {
    if (s->copies.copies.count) {
        for (size_t i = 0; i < s->copies.copies.count; i++) {
            note_reader(s, s->copies.copies.items[i].source, -1);
            if (s->copies.copies.items[i].valid_rows >= 0)
                note_reader(s, s->copies.copies.items[i].valid_rows, -1);
        }
        size_t count = s->copies.copies.count;
        pd_plan_copy *kept = pd_arena_copy(s->plan->arena, s->copies.copies.items, count * sizeof(*kept));
        PD_PUSH(s->plan->arena, s->plan->actions, (pd_plan_action){PD_ACTION_COPY, .copies = {kept, count}});
        s->copies.copies.count = 0;
    }
    if (!action)
        return;
    for (size_t c = 0; c < action->calls.count; c++)
        for (size_t i = 0; i < action->calls.items[c].inputs.count; i++)
            note_reader(s, action->calls.items[c].inputs.items[i], (int32_t)i);
    PD_PUSH(s->plan->arena, s->plan->actions, *action);
}

static pd_dims with_leading_axis(pd_dims dims) { return pd_dims_join(PD_DIMS(1), dims); }

// Makes a function take and give each tensor with a leading axis of size 1.
static pd_status add_leading_axis(pd_op *func) {
    pd_block *body = pd_func_body(func);
    pd_builder b = pd_builder_before(body->last);
    for (size_t i = 0; i < body->last->operand_count; i++) {
        pd_value *result = pd_op_operand(body->last, i);
        pd_op_set_operand(body->last, i, pd_hlo_reshape(&b, result, with_leading_axis(pd_value_dims(result))));
    }
    b.before = body->first;
    for (size_t i = 0; i < body->arguments.count; i++) {
        pd_value *argument = body->arguments.items[i];
        pd_op *reshape =
            pd_build(&b, (pd_op_spec){PD_OP_HLO_RESHAPE, .operand_count = 1, .result_types = PD_TYPES(argument->type)});
        pd_value_replace(argument, reshape->results[0]);
        pd_op_set_operand(reshape, 0, argument);
        argument->type = pd_type_tensor(b.module, pd_value_dtype(argument), with_leading_axis(pd_value_dims(argument)));
    }
    return pd_builder_finish(&b);
}

void pd_find_shard(const pd_step_launch *launch, const pd_shard_layout *layout, const pd_type *whole, int64_t member,
                   pd_region_copy *out_patch) {
    int rank = layout->shard.dims.count;
    const int64_t *starts = &layout->starts[member % launch->core_count * rank];
    out_patch->source_start.count = out_patch->target_start.count = out_patch->extent.count = whole->rank;
    if (launch->is_stacked) {
        out_patch->source_start.at[0] = member / launch->core_count;
        out_patch->target_start.at[0] = 0;
        out_patch->extent.at[0] = 1;
    }
    for (int axis = 0, outer = launch->is_stacked; axis < rank; axis++, outer++) {
        out_patch->source_start.at[outer] = PD_MIN(starts[axis], whole->dims[outer]);
        out_patch->target_start.at[outer] = 0;
        out_patch->extent.at[outer] =
            PD_MIN(layout->shard.dims.at[axis], whole->dims[outer] - out_patch->source_start.at[outer]);
    }
}

int32_t pd_scheduler_shard_shape(pd_scheduler *s, const pd_step_launch *launch, const pd_shard_layout *layout) {
    pd_dims dims = launch->is_stacked ? with_leading_axis(layout->shard.dims) : layout->shard.dims;
    return pd_scheduler_shape(s, pd_type_tensor(launch->func->module, layout->shard.dtype, dims));
}

// Lets the copy of a padded value stop at its last row, if nothing else can see the padding and the number is at hand.
static void skip_padding(pd_scheduler *s, const pd_value *value, pd_plan_copy *copy) {
    const pd_value *rows = pd_map_get(&s->step->valid_rows, value);
    pd_plan_buffer source = s->plan->buffers.items[copy->source];
    if (rows && !value->uses->next && !pd_array_of(s, value)->is_view &&
        source.shape == pd_scheduler_shape(s, value->type))
        copy->valid_rows = pd_array_find_scalar(s, pd_array_of(s, rows), source.device);
}

// Gives each call its shard of one argument or result. `values` has that of replica 0, and `stride` leads to the next.
static void connect(pd_scheduler *s, const pd_step_launch *launch, const pd_shard_layout *layout,
                    pd_value *const *values, size_t stride, bool is_result, pd_plan_call *call) {
    int32_t shape = pd_scheduler_shard_shape(s, launch, layout);
    for (int64_t replica = 0; replica < launch->replica_count; replica++) {
        pd_array *array = pd_array_of(s, values[replica * stride]);
        pd_region_copy patch;
        PD_RESERVE(s->arena, array->holdings, launch->core_count);
        for (int64_t core = 0; core < launch->core_count; core++, call++) {
            if (layout->is_held && !layout->is_held[core])
                continue;
            pd_find_shard(launch, layout, array->type, replica * launch->core_count + core, &patch);
            if (is_result) {
                int32_t buffer = pd_scheduler_buffer(s, call->device, shape);
                pd_array_store(s, array, buffer, &patch);
                call->outputs.items[call->outputs.count++] = buffer;
            } else {
                size_t first_copy = s->copies.copies.count;
                call->inputs.items[call->inputs.count++] = pd_array_demand(s, array, &patch, call->device, shape);
                if (first_copy + 1 == s->copies.copies.count)
                    skip_padding(s, values[replica * stride], &s->copies.copies.items[first_copy]);
            }
        }
    }
}

static int64_t total_bytes(pd_value *const *values, size_t count) {
    int64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        pd_shape shape = pd_value_shape(values[i]);
        total += (int64_t)pd_shape_bytes(&shape);
    }
    return total;
}

// Checks one core's collectives against the launch's grid, and counts its bytes into the cluster's figures.
static pd_status measure(const pd_step_launch *launch, const pd_op *func, pd_plan_cluster *cluster) {
    PD_AUTO(pd_arena) *scratch = pd_arena_create();
    PD_AUTO(pd_arena) *ids = pd_arena_create();
    pd_ops ops = pd_op_nested(func, scratch);
    int64_t collective_bytes = 0;
    for (size_t i = 0; i < ops.count; i++) {
        if (!pd_op_has_trait(ops.items[i], PD_TRAIT_COLLECTIVE))
            continue;
        pd_groups groups;
        pd_arena_reset(ids);
        PD_TRY(pd_hlo_flat_groups(ops.items[i], launch->replica_count, launch->core_count, ids, &groups));
        collective_bytes += total_bytes(ops.items[i]->results, ops.items[i]->result_count);
    }
    pd_values arguments = pd_func_body(func)->arguments;
    cluster->argument_bytes = PD_MAX(cluster->argument_bytes, total_bytes(arguments.items, arguments.count));
    cluster->collective_bytes = PD_MAX(cluster->collective_bytes, collective_bytes);
    return NULL;
}

static pd_plan_action make_calls(pd_scheduler *s, const pd_step_launch *launch, const pd_ops *programs) {
    pd_plan_action action = {PD_ACTION_LAUNCH, (int32_t)launch->core_count};
    pd_arena *arena = s->plan->arena;
    for (int64_t member = 0; member < launch->replica_count * launch->core_count; member++) {
        size_t program = programs->count == 1 ? 0 : (size_t)(member % launch->core_count);
        const pd_block *body = pd_func_body(programs->items[program]);
        PD_PUSH(arena, action.calls,
                (pd_plan_call){launch->devices[member], (int32_t)(s->drafts.count + program),
                               .inputs = {PD_NEW(arena, int32_t, body->arguments.count)},
                               .outputs = {PD_NEW(arena, int32_t, body->last->operand_count)}});
    }
    for (size_t i = 0; i < programs->count; i++)
        PD_PUSH(s->arena, s->drafts, (pd_draft_program){programs->items[i], launch->replica_count, launch->core_count});
    return action;
}

static void connect_arrays(pd_scheduler *s, const pd_step_launch *launch, const pd_partitioned *parts,
                           pd_plan_action *action) {
    size_t argument_count = launch->arguments.count / (size_t)launch->replica_count;
    size_t result_count = launch->results.count / (size_t)launch->replica_count;
    pd_plan_call *calls = action->calls.items;
    PD_RESERVE(s->plan->arena, s->plan->buffers, action->calls.count * (argument_count + result_count));
    PD_RESERVE(s->arena, s->facts, action->calls.count * (argument_count + result_count));
    for (size_t i = 0; i < argument_count; i++)
        connect(s, launch, &parts->arguments[i], launch->arguments.items + i, argument_count, false, calls);
    for (size_t i = 0; i < result_count; i++)
        connect(s, launch, &parts->results[i], launch->results.items + i, result_count, true, calls);
}

pd_status pd_schedule_launch(pd_scheduler *s, const pd_step_launch *launch) {
    pd_partitioned parts;
    pd_partition_options options = {launch->replica_count, launch->core_count, launch->updated_arguments,
                                    s->step->shards_are_parameters, s->step->state_copies};
    PD_TRY(pd_partition(launch->func, &options, s->arena, &parts));
    s->step->shares_state |= parts.shares_state;

    pd_plan_cluster cluster = {0};
    for (size_t i = 0; i < parts.programs.count; i++) {
        PD_TRY(measure(launch, parts.programs.items[i], &cluster));
        if (launch->is_stacked)
            PD_TRY(add_leading_axis(parts.programs.items[i]));
    }
    for (size_t i = 0; i < parts.remarks.count; i++)
        PD_PUSH(s->plan->arena, cluster.remarks, pd_arena_format(s->plan->arena, "%s", parts.remarks.items[i]));

    for (size_t i = 0; i < launch->arguments.count; i++)
        pd_schedule_producer(s, launch->arguments.items[i]);
    pd_plan_action action = make_calls(s, launch, &parts.programs);
    if (s->step->shards_are_parameters)
        pd_connect_parameters(s, launch, &parts, &action);
    else
        connect_arrays(s, launch, &parts, &action);
    pd_schedule_ahead(s);
    pd_schedule_action(s, &action);
    cluster.action = (int32_t)s->plan->actions.count - 1;
    PD_PUSH(s->plan->arena, s->plan->clusters, cluster);
    return NULL;
}
