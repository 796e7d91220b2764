// The stacks that a scan fills, a row on each trip, and that the scan of its gradient reads.
//
// A stack needs no first value. And one whose rows are cheap to compute from smaller ones, or from other stacks, is not
// kept at all: its readers compute the row again. That is what lets attention in a scan over layers keep no scores.
//
//   while: %x = ...; %xs[i] = %x; %ys[i] = tanh(%x)         while: %x = ...; %xs[i] = %x
//   while: use(%xs[j], %ys[j])                       ->     while: use(%xs[j], tanh(%xs[j]))
#include "worker/backends/native/rewrite/attention/attention.h"
#include "worker/backends/native/rewrite/counted_loop.h"

enum { MOST_REPEATED_OPS = 48, FEWEST_BYTES = 4096 };

typedef struct {
    pd_counted_loop counted;
    pd_arena *arena;
    pd_map stacks; // For each value of the body that is kept, the loop's result that stacks it.
    pd_value *row; // The index that those stacks are written at.
    int64_t *reservation_count;
} scan;

static pd_value *reserve(const scan *s, const pd_type *type) {
    pd_builder b = pd_builder_before(s->counted.loop);
    ++*s->reservation_count;
    return pd_build_call(
               &b, (pd_call_spec){&pd_routine_reserve, s->reservation_count, s->counted.loop, .result_types = &type, 1})
        ->results[0];
}

static bool is_only_read_by_rows(const pd_value *stack) {
    for (const pd_use *use = stack->uses; use; use = use->next)
        if (use->op->code != PD_OP_HLO_DYNAMIC_SLICE || !pd_is_row_of(use->op->results[0], stack))
            return false;
    return true;
}

static bool is_cheap_to_repeat(const pd_op *op) {
    if (op->code == PD_OP_HLO_DOT_GENERAL)
        return pd_attention_may_start_at(op);
    return pd_op_keeps_labels(op) || op->code == PD_OP_HLO_CONSTANT || op->code == PD_OP_HLO_IOTA ||
           op->code == PD_OP_HLO_SLICE;
}

// How a row is computed again: from the rows of `sources`, by `ops` in that order.
typedef struct {
    pd_ops ops;
    pd_values sources;
    pd_map is_listed;
    int op_count;
    int64_t new_bytes; // Of the sources that have no stack yet.
} recipe;

static void add_to_recipe(const scan *s, recipe *r, pd_value *value) {
    if (pd_value_block(value) != s->counted.loop->regions[1] || pd_map_get(&r->is_listed, value) ||
        r->op_count > MOST_REPEATED_OPS)
        return;
    pd_map_put(&r->is_listed, value, value);
    bool has_stack = pd_map_get(&s->stacks, value) != NULL;
    if (has_stack || !value->op || !is_cheap_to_repeat(value->op)) {
        PD_PUSH(s->arena, r->sources, value);
        r->new_bytes += has_stack ? 0 : pd_value_bytes(value);
        return;
    }
    r->op_count++;
    for (size_t k = 0; k < value->op->operand_count; k++)
        add_to_recipe(s, r, pd_op_operand(value->op, k));
    PD_PUSH(s->arena, r->ops, value->op);
}

static pd_status add_stack(scan *s, pd_value *value) {
    pd_builder b = pd_builder_before(s->counted.loop->regions[1]->last);
    pd_dims dims = PD_DIMS(s->counted.trip_count, pd_value_element_count(value));
    pd_value *first = reserve(s, pd_type_tensor(b.module, pd_value_dtype(value), dims));
    pd_map_put(&s->stacks, value, pd_loop_add_stack(&b, s->counted.loop, first, value, s->row));
    return pd_builder_finish(&b);
}

static pd_status replace_reader(const scan *s, const recipe *r, pd_value *value, pd_op *reader) {
    pd_builder b = pd_builder_before(reader);
    pd_map copies = {s->arena};
    for (size_t k = 0; k < r->sources.count; k++) {
        pd_value *row = pd_build_row(&b, pd_map_get(&s->stacks, r->sources.items[k]), pd_op_operand(reader, 1));
        pd_map_put(&copies, r->sources.items[k], pd_hlo_reshape(&b, row, pd_value_dims(r->sources.items[k])));
    }
    for (size_t k = 0; k < r->ops.count; k++)
        pd_op_move_before(pd_op_clone(r->ops.items[k], &copies), reader);
    pd_value *copy = pd_map_get(&copies, value);
    pd_op_replace(reader, (pd_value *[]){pd_hlo_reshape(&b, copy ? copy : value, pd_value_dims(reader->results[0]))});
    return pd_builder_finish(&b);
}

static pd_status keep_or_repeat(scan *s, pd_value *value, pd_value *stack) {
    recipe r = {.is_listed = {s->arena}};
    bool may_repeat = pd_value_bytes(value) >= FEWEST_BYTES && is_only_read_by_rows(stack);
    if (may_repeat)
        add_to_recipe(s, &r, value);
    if (!may_repeat || r.op_count > MOST_REPEATED_OPS || 2 * r.new_bytes > pd_value_bytes(value)) {
        pd_map_put(&s->stacks, value, stack);
        return NULL;
    }
    for (size_t k = 0; k < r.sources.count; k++)
        if (!pd_map_get(&s->stacks, r.sources.items[k]))
            PD_TRY(add_stack(s, r.sources.items[k]));
    while (stack->uses)
        PD_TRY(replace_reader(s, &r, value, stack->uses->op));
    return NULL;
}

typedef struct {
    pd_value *value;
    size_t position;
} stacked;

static bool is_made_before(const pd_value *a, const pd_value *b, const pd_block *body) {
    bool has_op[] = {a->op && a->op->block == body, b->op && b->op->block == body};
    return has_op[1] && (!has_op[0] || (a->op != b->op && pd_op_is_before(a->op, b->op)));
}

static pd_status rewrite_scan(scan *s) {
    PD_VECTOR(stacked) list = {0};
    for (size_t k = 0; k < s->counted.loop->operand_count; k++) {
        const pd_op *update = pd_loop_find_stacking(&s->counted, k);
        if (!update)
            continue;
        pd_op_set_operand(s->counted.loop, k, reserve(s, s->counted.loop->results[k]->type));
        s->row = s->row ? s->row : pd_op_operand(update, 2);
        if (pd_op_operand(update, 2) != s->row)
            continue;
        // In the order that they are made, each is settled before those that might be computed from it.
        stacked added = {pd_before_reshapes(pd_op_operand(update, 1)), k};
        size_t at = list.count;
        PD_PUSH(s->arena, list, added);
        for (; at > 0 && is_made_before(added.value, list.items[at - 1].value, update->block); at--)
            list.items[at] = list.items[at - 1];
        list.items[at] = added;
    }
    for (size_t k = 0; k < list.count; k++)
        if (s->counted.loop->results[list.items[k].position]->uses)
            PD_TRY(keep_or_repeat(s, list.items[k].value, s->counted.loop->results[list.items[k].position]));
    return NULL;
}

pd_status pd_rewrite_stacks(pd_block *block) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    pd_ops ops = pd_op_nested(block->parent, arena);
    int64_t reservation_count = 0;
    for (size_t k = 0; k < ops.count; k++) {
        scan s = {.arena = arena, .stacks = {arena}, .reservation_count = &reservation_count};
        if (pd_loop_is_counted(ops.items[k], &s.counted))
            PD_TRY(rewrite_scan(&s));
    }
    return NULL;
}
