// Ordering ops so that all-reduces come together. Each op waits for the latest round of all-reduces that it needs, and
// those of one round then have no reader between them, so fusion makes one exchange of them.
#include "ir/markers.h"
#include "worker/backends/native/rewrite/expand.h"

// No op moves past one of these.
static bool is_fence(const pd_op *op, pd_arena *arena) {
    if (op->code == PD_OP_HLO_ALL_REDUCE)
        return pd_op_attr(op, PD_ATTR_NAME_UNMERGED) != NULL;
    return op == op->block->last || op->code == PD_OP_HLO_OPTIMIZATION_BARRIER || pd_op_is_control_flow(op) ||
           pd_op_has_trait(op, PD_TRAIT_COLLECTIVE | PD_TRAIT_STATEFUL) ||
           (op->region_count > 0 && pd_op_captures(op, arena).count > 0);
}

static void order_block(pd_block *block) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    PD_VECTOR(pd_ops) rounds = {0};
    pd_map ready_in = {arena}; // For each op since the last fence, the first round that may use its results.
    PD_EACH_OP (op, block) {
        for (size_t k = 0; k < op->region_count; k++)
            order_block(op->regions[k]);
        if (is_fence(op, arena)) {
            for (size_t round = 1; round < rounds.count; round++)
                for (size_t k = 0; k < rounds.items[round].count; k++)
                    pd_op_move_before(rounds.items[round].items[k], op);
            rounds.count = 0;
            ready_in = (pd_map){arena};
            if (op->code == PD_OP_HLO_OPTIMIZATION_BARRIER)
                pd_op_replace(op, pd_op_operands(op, arena).items);
            continue;
        }
        size_t round = 0;
        for (size_t k = 0; k < op->operand_count; k++)
            if (pd_op_operand(op, k)->op)
                round = PD_MAX(round, (size_t)pd_map_get(&ready_in, pd_op_operand(op, k)->op));
        while (rounds.count <= round)
            PD_PUSH(arena, rounds, {0});
        PD_PUSH(arena, rounds.items[round], op);
        round += op->code == PD_OP_HLO_ALL_REDUCE;
        if (round > 0)
            pd_map_put(&ready_in, op, (void *)round);
    }
}

void pd_rewrite_order(pd_block *block) {
    pd_rewrite_prepare_late(block);
    pd_rewrite_hasten(block);
    order_block(block);
    pd_rewrite_prefetch(block);
    pd_rewrite_for_updates_in_place(block);
}
