#include "worker/backends/native/compile/compile.h"

#include "ir/func.h"
#include "ir/text/text.h"
#include "worker/backends/native/compile/compiler.h"
#include "worker/backends/native/compile/overlap.h"
#include "worker/backends/native/compile/small_loops.h"

pd_compiler pd_compiler_make(const pd_machine *machine) {
    pd_arena *arena = pd_arena_create();
    return (pd_compiler){arena, machine, .facts = {arena}, .kernel_numbers = {arena}};
}

void pd_compiler_release(pd_compiler *c) {
    for (size_t k = 0; k < c->kernels.count; k++)
        pd_arena_destroy(&(pd_arena *){c->kernels.items[k]->arena});
    pd_arena_destroy(&c->arena);
}

static pd_status rewrite(pd_module *module, pd_block *body, const pd_machine *machine) {
    pd_process_grid grid = {pd_op_int(module->root, "mhlo.num_replicas", 1),
                            pd_op_int(module->root, "mhlo.num_partitions", 1)};
    PD_TRY(pd_rewrite_expand(body, grid));
    pd_rewrite_simplify(body);
    PD_TRY(pd_rewrite_across_trips(body));
    pd_rewrite_simplify(body);
    PD_TRY(pd_rewrite_stacks(body));
    pd_rewrite_simplify(body);
    PD_TRY(pd_rewrite_attention(body));
    pd_rewrite_simplify(body);
    PD_TRY(pd_rewrite_calls(body, machine));
    PD_TRY(pd_rewrite_contractions(body, machine));
    pd_rewrite_simplify(body);
    pd_rewrite_recompute(body);
    pd_rewrite_order(body);
    return NULL;
}

static int64_t aliased_result(const pd_op *function, size_t argument) {
    int64_t alias = pd_attr_as_int(pd_func_argument_attr(function, argument, "tf.aliasing_output"), -1);
    return alias < (int64_t)pd_func_body(function)->last->operand_count ? alias : -1;
}

// The view that is the only use of `value`, but for reshapes on the way, or null.
static pd_op *only_view(const pd_value *value) {
    while (value->uses && !value->uses->next && value->uses->op->code == PD_OP_HLO_RESHAPE)
        value = value->uses->op->results[0];
    return value->uses && !value->uses->next && value->uses->op->code == PD_OP_NATIVE_VIEW ? value->uses->op : NULL;
}

// An argument that the program would only repack is asked for in that form, which its writer can produce as it copies.
static void choose_layouts(pd_compiler *c, const pd_op *function, pd_schedule *schedule) {
    pd_values arguments = pd_func_body(function)->arguments;
    for (size_t k = 0; k < arguments.count; k++) {
        pd_op *view = only_view(arguments.items[k]);
        if (!view || aliased_result(function, k) >= 0)
            continue;
        pd_dims dims = pd_value_dims(view->results[0]), strides = pd_op_dims(view, "strides");
        pd_argument_layout chosen = {(int32_t)k};
        for (int axis = 0; axis < dims.count; axis++) {
            if (dims.at[axis] > 1) {
                pd_dims_push(&chosen.layout.dims, dims.at[axis]);
                pd_dims_push(&chosen.layout.strides, strides.at[axis]);
            }
        }
        chosen.kernel = (int32_t)pd_lower_layout(c, &chosen.layout, pd_value_dtype(view->results[0]));
        PD_PUSH(c->arena, schedule->layouts, chosen);
        pd_op_rename(view, "stablehlo.reshape");
    }
}

static pd_storage *outside_storage(pd_compiler *c, size_t index, const pd_value *value, const pd_block *owner) {
    pd_storage *storage = PD_NEW(c->arena, pd_storage, 1);
    *storage = (pd_storage){.base = PD_BASE_ARGUMENTS + (int32_t)index,
                            .size_bytes = pd_value_bytes(value),
                            .owner = owner,
                            .is_reserved = true};
    return storage;
}

static pd_status lower_function(pd_compiler *c, const pd_op *function) {
    const pd_block *body = pd_func_body(function);
    size_t argument_count = body->arguments.count, result_count = body->last->operand_count;
    pd_storage **arguments = PD_NEW(c->arena, pd_storage *, argument_count);
    pd_storage **results = PD_NEW(c->arena, pd_storage *, result_count);
    for (size_t k = 0; k < result_count; k++)
        results[k] = outside_storage(c, argument_count + k, pd_op_operand(body->last, k), body);
    for (size_t k = 0; k < argument_count; k++) {
        int64_t alias = aliased_result(function, k);
        arguments[k] = alias >= 0 ? results[alias] : outside_storage(c, k, body->arguments.items[k], NULL);
        arguments[k]->is_updated_argument = alias >= 0;
    }
    return pd_lower_block(c, body, arguments, results);
}

pd_status pd_lower_program(pd_compiler *c, pd_module *module, pd_schedule *out_schedule) {
    pd_op *function;
    PD_TRY(pd_func_entry(module, &function));
    PD_TRY(pd_check_compilable(function, c->arena));
    pd_block *body = pd_func_body(function);
    PD_TRY(rewrite(module, body, c->machine));
    *out_schedule = (pd_schedule){.argument_count = (int32_t)body->arguments.count,
                                  .result_count = (int32_t)body->last->operand_count};
    choose_layouts(c, function, out_schedule);
    PD_TRY(lower_function(c, function));
    pd_overlap_exchanges(c, function, out_schedule);
    return NULL;
}

static pd_status fill_schedule(pd_compiler *c, pd_schedule *schedule) {
    schedule->scratch_bytes = pd_pack_scratch(c);
    if (schedule->scratch_bytes > PD_MAX_TENSOR_BYTES)
        return pd_error(PD_ERROR_LIMIT, "the program needs more than %lld bytes of memory",
                        (long long)PD_MAX_TENSOR_BYTES);
    for (size_t k = 0; k < c->steps.count; k++) {
        pd_planned_step *planned = &c->steps.items[k];
        for (size_t p = 0; p < planned->places.count; p++) {
            pd_place place = planned->places.items[p];
            const pd_storage *root = pd_storage_root(place.storage);
            int64_t start = pd_storage_offset(place.storage) + (root->lasting_base ? 0 : root->offset);
            PD_PUSH(c->arena, planned->step.places, root->lasting_base ?: root->base);
            PD_PUSH(c->arena, planned->step.places, (int64_t)((uint64_t)place.offset + (uint64_t)start));
        }
        PD_PUSH(c->arena, schedule->steps, planned->step);
    }
    int32_t base = (int32_t)pd_schedule_lasting_base(schedule, 0);
    for (size_t k = 0; k < c->lasting.count; k++, base++) {
        const pd_storage *home = c->lasting.items[k];
        bool has_moved = home->lasting_base && home->lasting_base != base;
        schedule->lasting.items[k] = (pd_lasting_memory){home->size_bytes, has_moved ? home->lasting_base : home->base,
                                                         has_moved ? 0 : home->offset};
    }
    pd_small_loops loops = pd_collapse_small_loops(schedule, c->kernels.items, c->kernels.count, c->arena);
    PD_TRY(pd_objects_compile(c->kernels.items, c->kernels.count, loops, c->machine, c->arena, schedule));
    for (size_t k = 0; k < schedule->steps.count; k++) {
        pd_native_step *step = &schedule->steps.items[k];
        if (step->kind == PD_STEP_KERNEL)
            step->most_threads = c->kernels.items[step->numbers.items[0]]->most_threads;
    }
    schedule->trip_bytes = c->trip_bytes;
    schedule->constant_bytes = c->constant_bytes;
    return NULL;
}

static pd_bytes encode(const pd_compiler *c, const pd_schedule *schedule, pd_arena *arena) {
    size_t size;
    char *code = pd_schedule_encode(schedule, arena, &size);
    for (size_t k = 0; k < c->constants.count; k++)
        pd_attr_expand(pd_value_constant(c->constants.items[k]->value), code + c->constants.items[k]->storage->offset);
    return (pd_bytes){code, size};
}

pd_status pd_native_compile(pd_bytes program, const pd_machine *machine, pd_arena *arena,
                            pd_executable *out_executable) {
    PD_AUTO(pd_module) *module = NULL;
    PD_TRY(pd_parse_text(program, "program", (pd_parse_options){.adopts_locations = true}, &module));
    __attribute__((cleanup(pd_compiler_release))) pd_compiler c = pd_compiler_make(machine);
    pd_schedule schedule;
    PD_TRY(pd_lower_program(&c, module, &schedule));
    PD_TRY(fill_schedule(&c, &schedule));

    *out_executable =
        (pd_executable){encode(&c, &schedule, arena), .scratch_bytes = schedule.scratch_bytes + schedule.trip_bytes};
    for (int32_t k = 0; k < schedule.argument_count; k++)
        PD_PUSH(arena, out_executable->argument_layouts, "");
    for (size_t k = 0; k < schedule.layouts.count; k++)
        out_executable->argument_layouts.items[schedule.layouts.items[k].argument] =
            pd_layout_format(&schedule.layouts.items[k].layout, arena);
    for (int32_t k = 0; k < schedule.result_count; k++)
        PD_PUSH(arena, out_executable->result_layouts, "");
    return NULL;
}
