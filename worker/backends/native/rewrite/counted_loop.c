#include "worker/backends/native/rewrite/counted_loop.h"

#include "worker/backends/native/rewrite/contraction.h"

enum { MOST_INDEX_OPS = 8 };

static bool is_integer(const pd_value *value, int64_t *out_number) {
    const void *splat = pd_value_splat(value);
    if (!splat || (pd_value_dtype(value) != PD_I32 && pd_value_dtype(value) != PD_I64))
        return false;
    *out_number = pd_load_int(pd_value_dtype(value), splat, 0);
    return *out_number >= INT32_MIN / 256 && *out_number <= INT32_MAX / 256; // So that a few added cannot overflow.
}

// An integer that is `step` times the counter plus `start`.
typedef struct {
    int64_t step, start;
} linear;

static bool is_linear(const pd_counted_loop *s, const pd_value *value, int depth, linear *out) {
    const pd_op *op = value->op;
    *out = (linear){value == s->counter};
    if (value == s->counter || is_integer(value, &out->start))
        return true;
    linear a, b;
    if (!op || depth == MOST_INDEX_OPS || (op->code != PD_OP_HLO_ADD && op->code != PD_OP_HLO_SUBTRACT) ||
        !is_linear(s, pd_op_operand(op, 0), depth + 1, &a) || !is_linear(s, pd_op_operand(op, 1), depth + 1, &b))
        return false;
    int64_t sign = op->code == PD_OP_HLO_ADD ? 1 : -1;
    *out = (linear){a.step + sign * b.step, a.start + sign * b.start};
    return true;
}

bool pd_loop_is_counted(pd_op *loop, pd_counted_loop *s) {
    if (loop->code != PD_OP_HLO_WHILE)
        return false;
    s->loop = loop;
    const pd_op *test = pd_op_operand(s->loop->regions[0]->last, 0)->op;
    if (!test || test->code != PD_OP_HLO_COMPARE || pd_hlo_comparison(test) != PD_LT ||
        pd_op_operand(test, 0)->block != s->loop->regions[0] || !is_integer(pd_op_operand(test, 1), &s->trip_count))
        return false;
    size_t position = pd_op_operand(test, 0)->index;
    s->counter = s->loop->regions[1]->arguments.items[position];
    int64_t first;
    linear next;
    return is_integer(pd_op_operand(s->loop, position), &first) && first == 0 &&
           is_linear(s, pd_op_operand(s->loop->regions[1]->last, position), 0, &next) && next.step == 1 &&
           next.start == 1;
}

int pd_loop_direction(const pd_counted_loop *s, const pd_value *index) {
    linear row;
    if (!is_linear(s, index, 0, &row))
        return 0;
    return row.step == 1 && row.start == 0 ? 1 : row.step == -1 && row.start == s->trip_count - 1 ? -1 : 0;
}

bool pd_is_row_of(const pd_value *part, const pd_value *stack) {
    return pd_value_rank(stack) > 0 && part->type->dims[0] == 1 &&
           pd_value_element_count(part) * stack->type->dims[0] == pd_value_element_count(stack);
}

pd_op *pd_loop_find_stacking(const pd_counted_loop *s, size_t position) {
    const pd_value *stack = s->loop->regions[1]->arguments.items[position];
    pd_op *update = pd_only_user(stack);
    if (!update || update->code != PD_OP_HLO_DYNAMIC_UPDATE_SLICE || pd_op_operand(update, 0) != stack ||
        s->loop->regions[0]->arguments.items[position]->uses || !pd_only_user(update->results[0]) ||
        pd_op_operand(s->loop->regions[1]->last, position) != update->results[0] ||
        !pd_is_row_of(pd_op_operand(update, 1), stack) || stack->type->dims[0] != s->trip_count)
        return NULL;
    return pd_loop_direction(s, pd_op_operand(update, 2)) ? update : NULL;
}

static void set_starts(pd_builder *b, pd_value *row, pd_value **out_starts, int rank) {
    for (int axis = 0; axis < rank; axis++)
        out_starts[axis] = axis == 0 ? row : pd_hlo_int(b, pd_value_dtype(row), 0);
}

pd_value *pd_build_row(pd_builder *b, pd_value *stack, pd_value *index) {
    pd_value *starts[PD_MAX_RANK];
    pd_dims sizes = pd_value_dims(stack);
    sizes.at[0] = 1;
    set_starts(b, index, starts, sizes.count);
    return pd_hlo_dynamic_slice(b, stack, starts, sizes);
}

pd_value *pd_loop_add_stack(pd_builder *b, pd_op *loop, pd_value *first, pd_value *value, pd_value *index) {
    pd_op_add_operand(loop, first);
    pd_block_add_argument(loop->regions[0], first->type);
    pd_value *starts[2], *stack = pd_block_add_argument(loop->regions[1], first->type);
    set_starts(b, index, starts, 2);
    pd_value *row = pd_hlo_reshape(b, value, PD_DIMS(1, pd_value_element_count(value)));
    pd_op_add_operand(loop->regions[1]->last, pd_hlo_dynamic_update_slice(b, stack, row, starts));
    return pd_op_add_result(loop, first->type);
}
