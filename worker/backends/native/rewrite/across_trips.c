// Making one large product of the thin ones that a scan has on each trip, as in a recurrent layer. A thin product reads
// all its weights, or all of a sum, for the sake of a few rows.
//
//   while: use(%xs[i] . %w)           ->    %ys = %xs . %w; while: use(%ys[i])
//   while: %ys[i] = %x . %w           ->    while: %xs[i] = %x; then %ys = %xs . %w
//   while: %sum += %x' . %y           ->    while: %xs[i] = %x, %ys[i] = %y; then %sum += %xs' . %ys
#include "worker/backends/native/rewrite/contraction.h"
#include "worker/backends/native/rewrite/counted_loop.h"

enum { MOST_THIN_ROWS = 64, MOST_THIN_ROWS_IF_CACHED = 16, MOST_CACHED_BYTES = 4 << 20, FEWEST_TRIPS = 4 };

typedef struct {
    pd_counted_loop counted;
    pd_block *body;
    pd_value *index; // That of the first row which the loop reads or writes. New stacks have their rows in its order.
    pd_map stacks;   // For each value of the body that has been given one.
    // New stacks take no more than the loop's own, so one that was written to save memory still does.
    int64_t room_bytes;
} scan;

// The slice, if the value is a row of a stack that the loop reads from end to end.
static pd_op *find_row_reading(const scan *s, pd_value *value) {
    pd_op *slice = pd_before_reshapes(value)->op;
    if (!slice || slice->code != PD_OP_HLO_DYNAMIC_SLICE || slice->block != s->body)
        return NULL;
    const pd_value *stack = pd_op_operand(slice, 0);
    bool is_whole = pd_value_block(stack) != s->body && pd_is_row_of(slice->results[0], stack) &&
                    stack->type->dims[0] == s->counted.trip_count;
    return is_whole && pd_loop_direction(&s->counted, pd_op_operand(slice, 1)) ? slice : NULL;
}

static void note_stack(scan *s, const pd_value *stack, pd_value *index) {
    s->room_bytes += pd_value_bytes(stack);
    s->index = s->index ? s->index : index;
}

static bool has_order_of(const scan *s, const pd_value *index) {
    return pd_loop_direction(&s->counted, index) == pd_loop_direction(&s->counted, s->index);
}

static void survey_stacks(scan *s) {
    for (size_t k = 0; k < s->counted.loop->operand_count; k++) {
        const pd_op *update = pd_loop_find_stacking(&s->counted, k);
        if (update)
            note_stack(s, update->results[0], pd_op_operand(update, 2));
    }
    PD_EACH_OP (op, s->body)
        if (op->code == PD_OP_HLO_DYNAMIC_SLICE && find_row_reading(s, op->results[0]))
            note_stack(s, pd_op_operand(op, 0), pd_op_operand(op, 1));
}

static pd_value *find_stack(const scan *s, pd_value *value) {
    const pd_op *slice = find_row_reading(s, value);
    if (slice && has_order_of(s, pd_op_operand(slice, 1)))
        return pd_op_operand(slice, 0);
    return pd_map_get(&s->stacks, pd_before_reshapes(value));
}

static int64_t stacked_bytes(const scan *s, const pd_value *value) {
    int64_t size_bytes;
    return __builtin_mul_overflow(s->counted.trip_count, pd_value_bytes(value), &size_bytes) ? INT64_MAX / 2
                                                                                             : size_bytes;
}

static int64_t new_bytes(const scan *s, pd_value *value) { return find_stack(s, value) ? 0 : stacked_bytes(s, value); }

static bool take_room(scan *s, int64_t size_bytes) {
    bool fits = size_bytes <= s->room_bytes;
    s->room_bytes -= fits ? size_bytes : 0;
    return fits;
}

static pd_dims with_trips(const scan *s, const pd_value *value) {
    return pd_dims_join(PD_DIMS(s->counted.trip_count), pd_value_dims(value));
}

// The value on every trip, for a builder that follows the loop.
static pd_value *stack_of(scan *s, pd_builder *after, pd_value *value) {
    pd_value *stack = find_stack(s, value);
    if (!stack) {
        pd_builder before = pd_builder_before(s->counted.loop), inside = pd_builder_before(s->body->last);
        pd_dims dims = PD_DIMS(s->counted.trip_count, pd_value_element_count(value));
        stack = pd_loop_add_stack(&inside, s->counted.loop, pd_hlo_full(&before, pd_value_dtype(value), dims, 0), value,
                                  s->index);
        pd_map_put(&s->stacks, pd_before_reshapes(value), stack);
        pd_builder_fail(after, pd_failure_join(pd_builder_finish(&before), pd_builder_finish(&inside)));
    }
    return pd_hlo_reshape(after, stack, with_trips(s, value));
}

static void make_room_for_axis(pd_dims *axes) {
    for (int k = 0; k < axes->count; k++)
        axes->at[k]++;
}

// The same product, of operands that may have the trips as a first axis. If both do, it sums over them.
static pd_value *build_product(pd_builder *b, const pd_op *dot, pd_value *const *operands, const pd_dims *result) {
    pd_dot_dims dims = pd_hlo_dot_dims(dot);
    pd_dims *batch[] = {&dims.lhs_batch, &dims.rhs_batch}, *summed[] = {&dims.lhs_contracting, &dims.rhs_contracting};
    bool sums = operands[PD_LHS] != pd_op_operand(dot, PD_LHS) && operands[PD_RHS] != pd_op_operand(dot, PD_RHS);
    for (int side = PD_LHS; side <= PD_RHS; side++) {
        if (operands[side] == pd_op_operand(dot, (size_t)side))
            continue;
        make_room_for_axis(batch[side]);
        make_room_for_axis(summed[side]);
        if (sums)
            pd_dims_insert(summed[side], 0, 0);
    }
    const pd_type *type = pd_type_tensor(b->module, pd_value_dtype(dot->results[0]), *result);
    pd_op *whole = pd_build(b, (pd_op_spec){dot->code, .operands = operands, 2, PD_TYPES(type)});
    for (size_t k = 0; k < dot->attrs.count; k++)
        pd_op_set_attr(whole, dot->attrs.items[k].name, dot->attrs.items[k].value);
    pd_hlo_set_dot_dims(whole, &dims);
    whole->location = dot->location;
    whole->origin = dot->origin;
    return whole->results[0];
}

// Returns the product's result on every trip, given that of one of its operands.
static pd_value *multiply_rows(const scan *s, pd_builder *b, const pd_op *dot, int side, pd_value *stack) {
    pd_value *operands[] = {pd_op_operand(dot, PD_LHS), pd_op_operand(dot, PD_RHS)};
    operands[side] = stack;
    int axis = pd_hlo_dot_dims(dot).lhs_batch.count + (side == PD_RHS ? pd_dot_free_axes(dot, PD_LHS).count : 0);
    pd_dims dims = pd_value_dims(dot->results[0]);
    pd_dims_insert(&dims, axis, s->counted.trip_count);
    pd_dims order = pd_dims_join(PD_DIMS(axis), pd_dims_complement(PD_DIMS(axis), dims.count));
    return pd_hlo_transpose(b, build_product(b, dot, operands, &dims), order);
}

static bool is_product_in(const scan *s, const pd_op *op) {
    return op->code == PD_OP_HLO_DOT_GENERAL && op->block == s->body &&
           pd_value_rank(pd_op_operand(op, PD_LHS)) < PD_MAX_RANK &&
           pd_value_rank(pd_op_operand(op, PD_RHS)) < PD_MAX_RANK && pd_value_rank(op->results[0]) < PD_MAX_RANK;
}

static int64_t size_along(const pd_op *dot, int side, pd_dims axes) {
    return pd_dims_product(pd_dims_select(pd_value_dims(pd_op_operand(dot, (size_t)side)), axes));
}

// Whether one side has few rows, and the other is the same on every trip. That one is then moved out of the loop.
static bool takes_weights(pd_op *dot, int side) {
    pd_value *weights = pd_op_operand(dot, (size_t)!side);
    int64_t most_rows = pd_value_bytes(weights) > MOST_CACHED_BYTES ? MOST_THIN_ROWS : MOST_THIN_ROWS_IF_CACHED;
    return size_along(dot, side, pd_dot_free_axes(dot, side)) <= most_rows && pd_hoist(weights, dot) != dot;
}

static pd_status move_before_loop(scan *s, pd_op *dot, int side) {
    pd_value *rows = pd_op_operand(dot, (size_t)side);
    const pd_op *slice = find_row_reading(s, rows);
    if (!slice || !takes_weights(dot, side) || !take_room(s, stacked_bytes(s, dot->results[0])))
        return NULL;
    pd_builder before = pd_builder_before(s->counted.loop), inside = pd_builder_before(dot);
    pd_value *stack = pd_hlo_reshape(&before, pd_op_operand(slice, 0), with_trips(s, rows));
    pd_value *row = pd_build_row(&inside, multiply_rows(s, &before, dot, side, stack), pd_op_operand(slice, 1));
    pd_value_replace(dot->results[0], pd_hlo_reshape(&inside, row, pd_value_dims(dot->results[0])));
    return pd_failure_join(pd_builder_finish(&before), pd_builder_finish(&inside));
}

// The loop then passes that value on unchanged, which simplifying removes.
static void replace_result(scan *s, size_t position, pd_value *value) {
    pd_op_set_operand(s->body->last, position, s->body->arguments.items[position]);
    pd_value_replace(s->counted.loop->results[position], value);
}

// What `value` is a reshape or transpose of, if nothing else uses that. The ops between are listed last first.
static pd_op *find_sole_source(const scan *s, const pd_value *value, bool may_transpose, pd_ops *out_between) {
    while (value->op && value->op->block == s->body && pd_only_user(value)) {
        if (value->op->code != PD_OP_HLO_RESHAPE && (!may_transpose || value->op->code != PD_OP_HLO_TRANSPOSE))
            return value->op;
        PD_PUSH(s->stacks.arena, *out_between, value->op);
        value = pd_op_operand(value->op, 0);
    }
    return NULL;
}

static pd_status move_stacking_after_loop(scan *s, size_t position) {
    const pd_op *update = pd_loop_find_stacking(&s->counted, position);
    pd_op *dot = update ? find_sole_source(s, pd_op_operand(update, 1), false, &(pd_ops){0}) : NULL;
    if (!dot || !is_product_in(s, dot) || !has_order_of(s, pd_op_operand(update, 2)))
        return NULL;
    for (int side = PD_LHS; side <= PD_RHS; side++) {
        pd_value *rows = pd_op_operand(dot, (size_t)side);
        if (!takes_weights(dot, side) || !take_room(s, new_bytes(s, rows)))
            continue;
        pd_builder b = pd_builder_before(s->counted.loop->next);
        pd_value *stack = multiply_rows(s, &b, dot, side, stack_of(s, &b, rows));
        replace_result(s, position, pd_hlo_reshape(&b, stack, pd_value_dims(update->results[0])));
        return pd_builder_finish(&b);
    }
    return NULL;
}

// A sum of narrower floats is rounded on each trip, and must stay so.
static pd_status move_sum_after_loop(scan *s, size_t position) {
    pd_op *loop = s->counted.loop;
    const pd_value *sum = s->body->arguments.items[position];
    const pd_op *add = pd_only_user(sum);
    if (!add || add->code != PD_OP_HLO_ADD || (pd_value_dtype(sum) != PD_F32 && pd_value_dtype(sum) != PD_F64) ||
        loop->regions[0]->arguments.items[position]->uses || !pd_only_user(add->results[0]) ||
        pd_op_operand(s->body->last, position) != add->results[0])
        return NULL;
    pd_ops between = {0};
    const pd_op *dot = find_sole_source(s, pd_op_operand(add, pd_op_operand(add, 0) == sum), true, &between);
    if (!dot || !is_product_in(s, dot) ||
        size_along(dot, PD_LHS, pd_hlo_dot_dims(dot).lhs_contracting) > MOST_THIN_ROWS)
        return NULL;
    pd_value *lhs = pd_op_operand(dot, PD_LHS), *rhs = pd_op_operand(dot, PD_RHS);
    if (pd_value_bytes(lhs) + pd_value_bytes(rhs) > pd_value_bytes(sum) ||
        !take_room(s, new_bytes(s, lhs) + new_bytes(s, rhs)))
        return NULL;
    pd_op *following = loop->next;
    pd_builder b = pd_builder_before(following);
    pd_value *operands[] = {stack_of(s, &b, lhs), stack_of(s, &b, rhs)};
    pd_dims dims = pd_value_dims(dot->results[0]);
    pd_value *total = build_product(&b, dot, operands, &dims);
    for (size_t k = between.count; k-- > 0;) {
        const pd_op *op = between.items[k];
        total = op->code == PD_OP_HLO_RESHAPE ? pd_hlo_reshape(&b, total, pd_value_dims(op->results[0]))
                                              : pd_hlo_transpose(&b, total, pd_op_dims(op, "permutation"));
    }
    replace_result(s, position, pd_hlo_add(&b, pd_op_operand(loop, position), total));
    return pd_builder_finish(&b);
}

static pd_status rewrite_scan(scan *s) {
    survey_stacks(s);
    size_t carried_count = s->index ? s->counted.loop->operand_count : 0;
    for (size_t k = 0; k < carried_count; k++)
        PD_TRY(move_sum_after_loop(s, k));
    for (size_t k = 0; k < carried_count; k++)
        PD_TRY(move_stacking_after_loop(s, k));
    pd_rewrite_erase_dead(s->body);
    PD_EACH_OP (op, s->body)
        for (int side = PD_LHS; side <= PD_RHS && is_product_in(s, op) && op->results[0]->uses; side++)
            PD_TRY(move_before_loop(s, op, side));
    return NULL;
}

pd_status pd_rewrite_across_trips(pd_block *block) {
    PD_EACH_OP (op, block) {
        for (size_t r = 0; pd_op_is_control_flow(op) && r < op->region_count; r++)
            PD_TRY(pd_rewrite_across_trips(op->regions[r]));
        pd_counted_loop counted;
        if (!pd_loop_is_counted(op, &counted) || counted.trip_count < FEWEST_TRIPS)
            continue;
        PD_AUTO(pd_arena) *arena = pd_arena_create();
        PD_TRY(rewrite_scan(&(scan){counted, op->regions[1], .stacks = {arena}}));
    }
    return NULL;
}
