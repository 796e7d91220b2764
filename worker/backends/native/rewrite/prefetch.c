// When weights are made ready. Each is converted only as it is needed, but sharded ones are gathered ahead of that, so
// that one layer's travel while the layer before it computes.
#include "ir/markers.h"
#include "worker/backends/native/compile/overlap.h"
#include "worker/backends/native/rewrite/expand.h"

enum {
    LONGEST_PREPARATION = 4, // The ops that may lie between a weight and its gather, such as a conversion.
    GATHERS_AHEAD = 2,       // The memory that is spent on it, in units of the block's largest gather.
};

typedef struct {
    pd_op *gather;
    pd_op *first_use; // The op that followed it at first.
    int64_t size_bytes;
} weight;

typedef PD_VECTOR(weight) weight_list;

static bool is_ready_from_the_start(const pd_value *value, const pd_block *block) {
    for (int depth = 0; depth <= LONGEST_PREPARATION; depth++) {
        if (!value->op || value->op->block != block)
            return true;
        if (!pd_op_is_fusible(value->op) || value->op->operand_count != 1 || value->op->region_count > 0)
            return false;
        value = pd_op_operand(value->op, 0);
    }
    return false;
}

static bool is_preparation(const pd_op *op) {
    return op->result_count == 1 && is_ready_from_the_start(op->results[0], op->block);
}

// A slice stays, since its operand may be overwritten meanwhile.
static bool may_be_late(const pd_op *op) {
    return is_preparation(op) && pd_value_element_count(op->results[0]) == pd_value_element_count(pd_op_operand(op, 0));
}

static void fetch_operand(pd_map *placed, const pd_value *value, pd_op *user) {
    pd_op *maker = value->op;
    if (!maker || maker->block != user->block || pd_map_get(placed, maker) || !may_be_late(maker))
        return;
    pd_map_put(placed, maker, maker);
    pd_op_move_before(maker, user);
    fetch_operand(placed, pd_op_operand(maker, 0), maker);
}

// Programs in mixed precision start by converting every weight. Done just before its use, that leaves the weight in the
// cache, and lets its last update be postponed until then (compile/postpone.c).
void pd_rewrite_prepare_late(pd_block *block) {
    PD_AUTO(pd_arena) *scratch = pd_arena_create();
    pd_map placed = {scratch};
    PD_EACH_OP (op, block) {
        if (may_be_late(op))
            continue;
        for (size_t k = 0; k < op->operand_count; k++)
            fetch_operand(&placed, pd_op_operand(op, k), op);
        pd_values captures = op->region_count > 0 ? pd_op_captures(op, scratch) : (pd_values){0};
        for (size_t k = 0; k < captures.count; k++)
            fetch_operand(&placed, captures.items[k], op);
    }
}

static void move_up(pd_op *op, pd_op *anchor) {
    if (!op || op->block != anchor->block || !pd_op_is_before(anchor, op))
        return;
    move_up(pd_op_operand(op, 0)->op, anchor);
    pd_op_move_before(op, anchor);
}

// Each gather starts as an earlier one is first used: the earliest that keeps those in flight within the budget.
static void prefetch(weight_list weights) {
    int64_t budget_bytes = 0, ahead_bytes = 0;
    for (size_t k = 0; k < weights.count; k++)
        budget_bytes = PD_MAX(budget_bytes, GATHERS_AHEAD * weights.items[k].size_bytes);
    if (budget_bytes < (int64_t)GATHERS_AHEAD * PD_LEAST_OVERLAPPED_BYTES)
        return;
    for (size_t k = 1, earlier = 0; k < weights.count; k++) {
        ahead_bytes += weights.items[k].size_bytes;
        while (ahead_bytes > budget_bytes)
            ahead_bytes -= weights.items[++earlier].size_bytes;
        move_up(weights.items[k].gather, weights.items[earlier].first_use);
    }
}

void pd_rewrite_prefetch(pd_block *block) {
    PD_AUTO(pd_arena) *scratch = pd_arena_create();
    weight_list weights = {0};
    size_t placed_count = 0; // Those of them that have their `first_use`.
    PD_EACH_OP (op, block) {
        if (op->code == PD_OP_HLO_ALL_GATHER && !pd_op_attr(op, PD_ATTR_NAME_UNMERGED) &&
            is_ready_from_the_start(pd_op_operand(op, 0), block)) {
            PD_PUSH(scratch, weights, (weight){op, .size_bytes = pd_value_bytes(op->results[0])});
            continue;
        }
        // An op that prepares a later gather may itself be moved, so it marks no place.
        bool may_move = is_preparation(op);
        while (!may_move && placed_count < weights.count)
            weights.items[placed_count++].first_use = op;
        if (op == block->last || pd_op_holds_exchanges_back(op)) {
            prefetch(weights);
            weights.count = placed_count = 0;
        }
        for (size_t r = 0; pd_op_is_control_flow(op) && r < op->region_count; r++)
            pd_rewrite_prefetch(op->regions[r]);
    }
}
