// Letting an update overwrite its operand, so that it costs what it writes and not a copy of the whole.
//
// Other readers of the old value go first. And a branch that may pass a value through takes it as an operand, as a loop
// does: its operands are then those values and last its predicate, and each region has an argument for each value. The
// first results start as those values.
#include "ir/func.h"
#include "worker/backends/native/compile/compiler.h"
#include "worker/backends/native/rewrite/expand.h"

enum {
    LEAST_BYTES = 1024, // A smaller copy costs no more than the step that would avoid it.
    MOST_READERS = 256, // These bound the search from one update, which keeps the pass linear.
    MOST_PASSED_OPS = 4096,
    MOST_UPDATES_IN_A_ROW = 64,
};

static bool is_branch(const pd_op *op) { return op->code == PD_OP_HLO_IF || op->code == PD_OP_HLO_CASE; }

pd_ops pd_find_readers(const pd_value *value, pd_arena *arena, pd_ops *out_parts) {
    const pd_block *block = pd_value_block(value);
    pd_ops readers = {0};
    pd_map is_listed = {arena};
    PD_VECTOR(const pd_value *) views = {0};
    PD_PUSH(arena, views, value);
    for (size_t next = 0; next < views.count; next++) {
        for (const pd_use *use = views.items[next]->uses; use && readers.count < MOST_READERS; use = use->next) {
            pd_op *reader = pd_op_ancestor_in(use->op, block);
            if (pd_map_get(&is_listed, reader))
                continue;
            pd_map_put(&is_listed, reader, reader);
            PD_PUSH(arena, readers, reader);
            if (!pd_op_is_fusible(reader))
                continue;
            if (4 * pd_value_element_count(reader->results[0]) > pd_value_element_count(value))
                PD_PUSH(arena, views, reader->results[0]);
            else
                PD_PUSH(arena, *out_parts, reader);
        }
    }
    return readers;
}

static bool must_keep_its_place(const pd_op *op, pd_arena *arena) {
    pd_ops ops = pd_op_nested(op, arena);
    PD_PUSH(arena, ops, (pd_op *)op);
    for (size_t k = 0; k < ops.count; k++)
        if (pd_op_has_trait(ops.items[k], PD_TRAIT_COLLECTIVE | PD_TRAIT_STATEFUL))
            return true;
    return false;
}

// Moves `update`, and what depends on it before `last_reader`, to after that. Does nothing if that cannot be done.
static void delay_update(pd_op *update, pd_op *last_reader, pd_arena *arena) {
    pd_map depends = {arena};
    pd_ops delayed = {0};
    pd_map_put(&depends, update, update);
    size_t passed_count = 0;
    for (pd_op *op = update; op != last_reader; op = op->next) {
        if (++passed_count > MOST_PASSED_OPS)
            return;
        if (!pd_map_get(&depends, op))
            continue;
        if (must_keep_its_place(op, arena))
            return;
        PD_PUSH(arena, delayed, op);
        for (size_t k = 0; k < op->result_count; k++)
            for (const pd_use *use = op->results[k]->uses; use; use = use->next)
                pd_map_put(&depends, pd_op_ancestor_in(use->op, op->block), op);
    }
    if (pd_map_get(&depends, last_reader))
        return;
    for (size_t k = delayed.count; k-- > 0;)
        pd_op_move_after(delayed.items[k], last_reader);
}

// Returns whether `update` is then the last to read `old`.
static bool read_before_updating(pd_op *update, pd_value *old) {
    PD_AUTO(pd_arena) *scratch = pd_arena_create();
    pd_ops readers = pd_find_readers(old, scratch, &(pd_ops){0});
    pd_op *last = update;
    for (size_t k = 0; k < readers.count; k++)
        if (pd_op_is_before(last, readers.items[k]))
            last = readers.items[k];
    if (last != update && last != update->block->last)
        delay_update(update, last, scratch);
    return !pd_op_is_before(update, last);
}

// The value from outside a region that this one is, but for updates that can be made in place. Null if there is none.
static pd_value *captured_origin(const pd_block *region, pd_value *value, int depth) {
    value = pd_before_reshapes(value);
    const pd_op *op = value->op;
    if (!pd_op_contains(region->parent, pd_value_block(value)->parent))
        return value;
    if (!op || depth == MOST_UPDATES_IN_A_ROW)
        return NULL;
    if (value->index < op->operand_count && pd_operand_use_of(op, value->index) == PD_OPERAND_OVERWRITTEN)
        return captured_origin(region, pd_op_operand(op, value->index), depth + 1);
    pd_value *origin = NULL;
    for (size_t r = 0; !origin && is_branch(op) && r < op->region_count; r++)
        origin = captured_origin(region, pd_op_operand(op->regions[r]->last, value->index), depth + 1);
    return origin;
}

static bool is_writable(const pd_value *value, const pd_block *block) {
    if (pd_value_block(value) != block || pd_value_constant(value))
        return false;
    bool is_parameter = !value->op && block->parent->code == PD_OP_FUNC;
    return !is_parameter || pd_func_argument_attr(block->parent, value->index, "tf.aliasing_output");
}

// The value that result `index` of a branch can start as, or null.
static pd_value *find_passed_value(pd_op *branch, size_t index, const pd_map *is_taken) {
    if (pd_value_bytes(branch->results[index]) < LEAST_BYTES)
        return NULL;
    for (size_t r = 0; r < branch->region_count; r++) {
        pd_value *origin = captured_origin(branch->regions[r], pd_op_operand(branch->regions[r]->last, index), 0);
        if (origin && is_writable(origin, branch->block) && !pd_map_get(is_taken, origin) &&
            read_before_updating(branch, origin))
            return origin;
    }
    return NULL;
}

static void give_regions_an_argument(pd_op *branch, pd_value *passed, pd_arena *arena) {
    for (size_t r = 0; r < branch->region_count; r++)
        pd_block_add_argument(branch->regions[r], passed->type);
    // The regions may know the value under other shapes, which they must now take from their argument.
    pd_values shapes = {0};
    PD_PUSH(arena, shapes, passed);
    for (size_t next = 0; next < shapes.count; next++) {
        for (pd_use *use = shapes.items[next]->uses, *following; use; use = following) {
            following = use->next;
            const pd_op *inner = use->op;
            while (pd_op_parent(inner) && pd_op_parent(inner) != branch)
                inner = pd_op_parent(inner);
            if (pd_op_parent(inner)) {
                pd_builder b = pd_builder_before(inner->block->first);
                pd_value *argument = inner->block->arguments.items[inner->block->arguments.count - 1];
                pd_op_set_operand(use->op, pd_use_index(use), pd_hlo_reshape(&b, argument, pd_value_dims(use->value)));
            } else if (use->op->code == PD_OP_HLO_RESHAPE) {
                PD_PUSH(arena, shapes, use->op->results[0]);
            }
        }
    }
}

static void swap_results(pd_op *branch, size_t first, size_t second) {
    pd_value *moved = branch->results[first];
    branch->results[first] = branch->results[second];
    branch->results[second] = moved;
    branch->results[first]->index = first;
    branch->results[second]->index = second;
    for (size_t r = 0; r < branch->region_count; r++) {
        pd_op *yield = branch->regions[r]->last;
        pd_value *yielded = pd_op_operand(yield, first);
        pd_op_set_operand(yield, first, pd_op_operand(yield, second));
        pd_op_set_operand(yield, second, yielded);
    }
}

static void pass_values_through(pd_op *branch) {
    PD_AUTO(pd_arena) *scratch = pd_arena_create();
    pd_map is_taken = {scratch};
    pd_values operands = {0};
    for (size_t k = 0; k < branch->result_count; k++) {
        pd_value *passed = find_passed_value(branch, k, &is_taken);
        if (!passed)
            continue;
        pd_map_put(&is_taken, passed, passed);
        swap_results(branch, operands.count, k);
        PD_PUSH(scratch, operands, passed);
    }
    for (size_t k = 0; k < operands.count; k++)
        give_regions_an_argument(branch, operands.items[k], scratch);
    PD_PUSH(scratch, operands, pd_op_operand(branch, 0));
    pd_op_set_operands(branch, operands.items, operands.count);
}

void pd_rewrite_for_updates_in_place(pd_block *block) {
    PD_AUTO(pd_arena) *scratch = pd_arena_create();
    pd_ops ops = {0};
    PD_EACH_OP (op, block)
        PD_PUSH(scratch, ops, op);
    for (size_t n = 0; n < ops.count; n++) {
        pd_op *op = ops.items[n];
        for (size_t k = 0; k < PD_MIN(op->operand_count, op->result_count); k++) {
            pd_value *old = pd_before_reshapes(pd_op_operand(op, k));
            if (pd_operand_use_of(op, k) == PD_OPERAND_OVERWRITTEN && is_writable(old, block) &&
                pd_value_bytes(old) >= LEAST_BYTES)
                read_before_updating(op, old);
        }
        if (is_branch(op))
            pass_values_through(op);
        for (size_t r = 0; pd_op_is_control_flow(op) && r < op->region_count; r++)
            pd_rewrite_for_updates_in_place(op->regions[r]);
    }
}
