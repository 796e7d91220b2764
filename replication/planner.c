#include "replication/planner.h"

#include <stdlib.h>
#include <string.h>

#include "ir/func.h"
#include "replication/front/front.h"
#include "replication/lookahead.h"
#include "replication/schedule/schedule.h"

static bool is_tensorflow(const pd_module *module, pd_arena *arena) {
    pd_ops ops = pd_op_nested(module->root, arena);
    for (size_t i = 0; i < ops.count; i++)
        if (!strncmp(ops.items[i]->name, "tf.", 3) || !strncmp(ops.items[i]->name, "tf_", 3))
            return true;
    return pd_op_attr(module->root, "tf.versions");
}

// JAX spells a layout as XLA does: the axes from minor to major, and then any tiling, as in "{1,0:T(8,128)}".
static bool is_row_major(const char *layout) {
    char *rest;
    for (long axis = strtol(layout + 1, &rest, 10); *rest == ',';)
        if (strtol(rest + 1, &rest, 10) != --axis)
            return false;
    return !strchr(rest, 'T');
}

static pd_status check_layout(const pd_op *entry, const pd_attr *attr, const char *role, size_t index) {
    const char *layout = pd_attr_text(attr);
    if (!layout || *layout != '{' || is_row_major(layout))
        return NULL;
    return pd_error_at(entry->location, PD_ERROR_UNSUPPORTED,
                       "%s %zu asks for the layout %s, and podium keeps arrays only in row-major order", role, index,
                       layout);
}

static pd_status check_layouts(const pd_op *entry) {
    static const char name[] = "mhlo.layout_mode";
    const pd_block *body = pd_func_body(entry);
    for (size_t i = 0; i < body->arguments.count; i++)
        PD_TRY(check_layout(entry, pd_func_argument_attr(entry, i, name), "argument", i));
    for (size_t i = 0; i < body->last->operand_count; i++)
        PD_TRY(check_layout(entry, pd_func_result_attr(entry, i, name), "result", i));
    return NULL;
}

static void pd_modules_destroy(pd_modules *modules) {
    for (size_t i = 0; i < modules->count; i++)
        pd_module_destroy(&modules->items[i]);
}

pd_status pd_plan_program_module(pd_module *module, const pd_plan_options *options, pd_plan **out_plan) {
    *out_plan = NULL;
    PD_AUTO(pd_plan) *plan = pd_plan_create();
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    PD_AUTO(pd_modules) opened = {0};
    pd_front front = {.options = options, .plan = plan, .arena = arena, .opened = &opened};
    pd_step step;
    PD_TRY(pd_func_entry(module, &front.entry));
    bool has_tensorflow = is_tensorflow(module, arena);
    if (options->shards_are_parameters && (has_tensorflow || options->carry_count > 0))
        return pd_error_at(front.entry->location, PD_ERROR_UNSUPPORTED,
                           "only a StableHLO program that carries no state can take its shards as parameters");
    PD_TRY(has_tensorflow ? pd_front_tensorflow(&front, &step) : pd_front_stablehlo(&front, &step));
    step.shards_are_parameters = options->shards_are_parameters;
    step.state_copies = options->state_copies;
    if (step.shards_are_parameters)
        PD_TRY(check_layouts(front.entry));
    PD_TRY(pd_step_carry(&step, options->carry_count));
    if (options->overlaps_lookups && !pd_step_look_ahead(&step))
        return pd_error_at(front.entry->location, PD_ERROR_INVALID,
                           "there is no lookup to overlap: no host gathers from a variable before a cluster, with "
                           "indices that come from the inputs alone");
    PD_TRY(pd_step_end(&step));
    PD_TRY(pd_schedule(&step));
    if (options->state_copies > 0 && !step.shares_state)
        return pd_failure_note(
            pd_error_at(front.entry->location, PD_ERROR_INVALID, "there is no optimizer state to share out"),
            "that is a carried tensor of 64 KiB or more which only element-wise ops read, and of which "
            "the cores of a mesh hold at least twice the copies asked for");
    *out_plan = PD_MOVE(plan);
    return NULL;
}
