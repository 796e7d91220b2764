// When weights are made ready. Each is converted only as it is needed, but sharded ones are gathered ahead of that, so
// that one layer's travel while the layer before it computes.
#include "ir/markers.h"
#include "worker/backends/native/compile/overlap.h"
#include "worker/backends/native/rewrite/counted_loop.h"
#include "worker/backends/native/rewrite/expand.h"

enum {
    MOST_PREPARING_OPS = 24, // That may lie between a weight and its gather, such as a conversion.
    GATHERS_AHEAD = 2,       // The memory that is spent on it, in units of the block's largest gather.
    FEWEST_TRIPS = 3,
};

typedef struct {
    pd_op *gather;
    pd_op *first_use; // The op that followed it at first.
    int64_t size_bytes;
} weight;

typedef PD_VECTOR(weight) weight_list;

// A scan over layers takes each weight from a stack, at an index that it works out from its counter.
static bool may_prepare(const pd_op *op) {
    return pd_op_is_fusible(op) && op->region_count == 0 &&
           (op->operand_count <= 1 || op->code == PD_OP_HLO_DYNAMIC_SLICE ||
            pd_value_element_count(op->results[0]) == 1);
}

static bool is_ready_within(const pd_value *value, const pd_block *block, int *op_budget) {
    const pd_op *op = value->op;
    if (!op || op->block != block)
        return true;
    bool is_ready = --*op_budget >= 0 && may_prepare(op);
    for (size_t k = 0; is_ready && k < op->operand_count; k++)
        is_ready = is_ready_within(pd_op_operand(op, k), block, op_budget);
    return is_ready;
}

static bool is_ready_from_the_start(const pd_value *value, const pd_block *block) {
    return is_ready_within(value, block, &(int){MOST_PREPARING_OPS});
}

static bool is_preparation(const pd_op *op) {
    return op->result_count == 1 && is_ready_from_the_start(op->results[0], op->block);
}

// A slice stays, since its operand may be overwritten meanwhile.
static bool may_be_late(const pd_op *op) {
    return op->operand_count == 1 && is_preparation(op) &&
           pd_value_element_count(op->results[0]) == pd_value_element_count(pd_op_operand(op, 0));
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
    for (size_t k = 0; k < op->operand_count; k++)
        move_up(pd_op_operand(op, k)->op, anchor);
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

static bool is_weight_gather(const pd_op *op) {
    return op->code == PD_OP_HLO_ALL_GATHER && !pd_op_attr(op, PD_ATTR_NAME_UNMERGED) &&
           is_ready_from_the_start(pd_op_operand(op, 0), op->block);
}

static bool follows_from_counter(const pd_counted_loop *counted, const pd_value *value) {
    if (pd_value_block(value) != counted->loop->regions[1])
        return true;
    bool follows = value->op || value == counted->counter;
    for (size_t k = 0; follows && value->op && k < value->op->operand_count; k++)
        follows = follows_from_counter(counted, pd_op_operand(value->op, k));
    return follows;
}

// `copies` starts with the counter of the trip that the value is wanted for.
static pd_value *copy_before(const pd_block *body, pd_value *value, pd_map *copies, pd_op *place) {
    if (pd_value_block(value) != body)
        return value;
    if (!pd_map_get(copies, value)) {
        for (size_t k = 0; k < value->op->operand_count; k++)
            copy_before(body, pd_op_operand(value->op, k), copies, place);
        pd_op_move_before(pd_op_clone(value->op, copies), place);
    }
    return pd_map_get(copies, value);
}

// Nothing in a trip comes before its first weights, so the trip before gathers those. What the last one gathers is not
// used, and its slices are clamped.
static void gather_a_trip_ahead(const pd_counted_loop *counted) {
    PD_AUTO(pd_arena) *scratch = pd_arena_create();
    pd_op *loop = counted->loop;
    pd_block *body = loop->regions[1];
    pd_ops gathers = {0};
    int64_t room_bytes = 0;
    PD_EACH_OP (op, body) {
        if (pd_op_holds_exchanges_back(op))
            return;
        if (is_weight_gather(op) && follows_from_counter(counted, op->results[0])) {
            PD_PUSH(scratch, gathers, op);
            room_bytes = PD_MAX(room_bytes, pd_value_bytes(op->results[0]));
        }
    }
    if (room_bytes < PD_LEAST_OVERLAPPED_BYTES)
        return;
    pd_map first = {scratch}, next = {scratch};
    pd_map_put(&first, counted->counter, pd_op_operand(loop, counted->counter->index));
    pd_map_put(&next, counted->counter, pd_op_operand(body->last, counted->counter->index));
    for (size_t k = 0; k < gathers.count && room_bytes > 0; k++) {
        pd_value *gathered = gathers.items[k]->results[0];
        room_bytes -= pd_value_bytes(gathered);
        pd_op_add_operand(loop, copy_before(body, gathered, &first, loop));
        pd_op_add_operand(body->last, copy_before(body, gathered, &next, body->last));
        pd_op_add_result(loop, gathered->type);
        pd_block_add_argument(loop->regions[0], gathered->type);
        pd_op_replace(gathers.items[k], (pd_value *[]){pd_block_add_argument(body, gathered->type)});
    }
    pd_rewrite_erase_dead(body);
}

void pd_rewrite_prefetch(pd_block *block) {
    PD_EACH_OP (op, block) {
        pd_counted_loop counted;
        if (pd_loop_is_counted(op, &counted) && counted.trip_count >= FEWEST_TRIPS)
            gather_a_trip_ahead(&counted);
    }
    PD_AUTO(pd_arena) *scratch = pd_arena_create();
    weight_list weights = {0};
    PD_PUSH(scratch, weights, {0}); // This stands for the start of the block, or the last op that holds exchanges back.
    size_t placed_count = 0;        // Those of them that have their `first_use`.
    PD_EACH_OP (op, block) {
        if (is_weight_gather(op)) {
            PD_PUSH(scratch, weights, (weight){op, .size_bytes = pd_value_bytes(op->results[0])});
            continue;
        }
        // An op that prepares a later gather may itself be moved, so it marks no place.
        bool may_move = is_preparation(op);
        while (!may_move && placed_count < weights.count)
            weights.items[placed_count++].first_use = op;
        if (op == block->last || pd_op_holds_exchanges_back(op)) {
            prefetch(weights);
            weights.count = 1;
            placed_count = 0;
        }
        for (size_t r = 0; pd_op_is_control_flow(op) && r < op->region_count; r++)
            pd_rewrite_prefetch(op->regions[r]);
    }
}
