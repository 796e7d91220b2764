// Starting a sum across cores as soon as its terms exist. The partitioner puts it at its first use, which for a
// gradient may be in the update, after the whole backward pass.
#include "ir/markers.h"
#include "worker/backends/native/compile/overlap.h"
#include "worker/backends/native/rewrite/expand.h"

enum { LONGEST_PREPARATION = 4 }; // The ops that may lie between a product and its exchange, such as a scaling.

static bool is_preparation(const pd_op *op, int depth) {
    return depth < LONGEST_PREPARATION && pd_op_is_fusible(op) && op->region_count == 0;
}

// The last op that must come before the operands of `op` are prepared, or else `anchor`, which may be null.
static pd_op *find_anchor(const pd_op *op, int depth, pd_op *anchor) {
    for (size_t k = 0; k < op->operand_count; k++) {
        pd_op *maker = pd_op_operand(op, k)->op;
        if (maker && maker->block == op->block && (!anchor || pd_op_is_before(anchor, maker)))
            anchor = is_preparation(maker, depth) ? find_anchor(maker, depth + 1, anchor) : maker;
    }
    return anchor;
}

// Moves `op`, and those of its operands' makers that are not yet before `place`, to there.
static void move_with_preparation(pd_op *op, pd_op **place) {
    for (size_t k = 0; k < op->operand_count; k++) {
        pd_op *maker = pd_op_operand(op, k)->op;
        if (maker && maker->block == op->block && !pd_op_is_before(maker, *place))
            move_with_preparation(maker, place);
    }
    if (op == *place)
        *place = op->next;
    else
        pd_op_move_before(op, *place);
}

static bool is_fixed(const pd_op *op) {
    return pd_op_attr(op, PD_ATTR_NAME_UNMERGED) || op->code == PD_OP_NATIVE_COLLECTIVE_CALL;
}

bool pd_op_holds_exchanges_back(const pd_op *op) {
    for (size_t r = 0; pd_op_is_control_flow(op) && r < op->region_count; r++)
        PD_EACH_OP (inner, op->regions[r])
            if (pd_op_has_trait(inner, PD_TRAIT_COLLECTIVE) || pd_op_holds_exchanges_back(inner))
                return true;
    return is_fixed(op) || (pd_op_has_trait(op, PD_TRAIT_STATEFUL) && !pd_op_has_trait(op, PD_TRAIT_COLLECTIVE));
}

void pd_rewrite_hasten(pd_block *block) {
    pd_op *fence = NULL;
    PD_EACH_OP (op, block) {
        bool sums = op->code == PD_OP_HLO_ALL_REDUCE || op->code == PD_OP_HLO_REDUCE_SCATTER;
        if (sums && !is_fixed(op) && pd_value_bytes(pd_op_operand(op, 0)) >= PD_LEAST_OVERLAPPED_BYTES) {
            pd_op *anchor = find_anchor(op, 0, fence), *place = anchor ? anchor->next : block->first;
            move_with_preparation(op, &place);
        } else if (pd_op_holds_exchanges_back(op)) {
            fence = op;
        }
        for (size_t r = 0; pd_op_is_control_flow(op) && r < op->region_count; r++)
            pd_rewrite_hasten(op->regions[r]);
    }
}
