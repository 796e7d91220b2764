// How ops use their operands, and so how each value is used.
#include "worker/backends/native/compile/compiler.h"
#include "worker/backends/native/rewrite/expand.h"

pd_fact *pd_fact_of(pd_compiler *c, pd_value *value) {
    value = pd_before_reshapes(value);
    pd_fact *fact = pd_map_get(&c->facts, value);
    if (!fact) {
        fact = PD_NEW(c->arena, pd_fact, 1);
        fact->value = value;
        pd_map_put(&c->facts, value, fact);
    }
    return fact;
}

bool pd_op_only_moves(const pd_op *op) {
    switch (op->code) {
    case PD_OP_HLO_CONSTANT:
    case PD_OP_HLO_IOTA:
    case PD_OP_HLO_RESHAPE:
    case PD_OP_HLO_BROADCAST_IN_DIM:
    case PD_OP_HLO_TRANSPOSE:
    case PD_OP_HLO_REVERSE:
    case PD_OP_HLO_SLICE:
    case PD_OP_NATIVE_VIEW: return true;
    default: return false;
    }
}

bool pd_op_is_fusible(const pd_op *op) {
    switch (op->code) {
    case PD_OP_HLO_BITCAST_CONVERT:
    case PD_OP_HLO_PAD:
    case PD_OP_HLO_DYNAMIC_SLICE:
    case PD_OP_HLO_GATHER:
    case PD_OP_HLO_MAP: return true;
    default: return pd_op_only_moves(op) || pd_op_has_trait(op, PD_TRAIT_ELEMENTWISE);
    }
}

static bool windows_overlap_or_pad(const pd_op *op) {
    pd_window window = pd_hlo_window(op);
    for (int axis = 0; axis < window.size.count; axis++)
        if (window.size.at[axis] > window.strides.at[axis] || window.padding_low.at[axis] > 0 ||
            window.padding_high.at[axis] > 0)
            return true;
    return false;
}

pd_operand_use pd_operand_use_of(const pd_op *op, size_t index) {
    int64_t count = pd_value_element_count(pd_op_operand(op, index));
    int64_t result_count = op->result_count > 0 ? pd_value_element_count(op->results[0]) : 0;
    switch (op->code) {
    case PD_OP_HLO_BITCAST_CONVERT: return count == result_count ? PD_OPERAND_ALIGNED : PD_OPERAND_MEMORY;
    case PD_OP_HLO_MAP: return PD_OPERAND_ALIGNED;
    case PD_OP_HLO_PAD:
    case PD_OP_HLO_BROADCAST_IN_DIM: return PD_OPERAND_REPEATED;
    case PD_OP_HLO_GATHER: return index == 0 && result_count > count ? PD_OPERAND_REPEATED : PD_OPERAND_MOVED;
    case PD_OP_HLO_TRANSPOSE:
    case PD_OP_HLO_REVERSE:
    case PD_OP_HLO_SLICE:
    case PD_OP_HLO_DYNAMIC_SLICE:
    case PD_OP_NATIVE_VIEW:
    case PD_OP_HLO_CONCATENATE: return PD_OPERAND_MOVED;
    case PD_OP_HLO_REDUCE: return index < op->result_count ? PD_OPERAND_ALIGNED : PD_OPERAND_MOVED;
    case PD_OP_HLO_REDUCE_WINDOW: return windows_overlap_or_pad(op) ? PD_OPERAND_REPEATED : PD_OPERAND_MOVED;
    case PD_OP_HLO_SELECT_AND_SCATTER:
        return windows_overlap_or_pad(op) || index == 1 ? PD_OPERAND_REPEATED : PD_OPERAND_MOVED;
    case PD_OP_HLO_DYNAMIC_UPDATE_SLICE:
    case PD_OP_HLO_SCATTER: return index < op->result_count ? PD_OPERAND_OVERWRITTEN : PD_OPERAND_MOVED;
    case PD_OP_HLO_WHILE: return PD_OPERAND_OVERWRITTEN;
    case PD_OP_HLO_IF:
    case PD_OP_HLO_CASE: return index + 1 < op->operand_count ? PD_OPERAND_OVERWRITTEN : PD_OPERAND_MEMORY;
    default:
        if (pd_op_is_call(op) && (int64_t)index < pd_op_int(op, "overwritten", 0))
            return PD_OPERAND_OVERWRITTEN;
        if (!pd_op_has_trait(op, PD_TRAIT_ELEMENTWISE))
            return PD_OPERAND_MEMORY;
        return count == result_count ? PD_OPERAND_ALIGNED : PD_OPERAND_REPEATED;
    }
}

static bool repeats_earlier_operand(const pd_op *op, size_t index) {
    return index > 0 && pd_op_has_trait(op, PD_TRAIT_ELEMENTWISE) &&
           pd_op_operand(op, index) == pd_op_operand(op, index - 1);
}

static void note_operands(pd_compiler *c, const pd_op *op) {
    // An op that only moves elements is free to repeat, so its users are its operand's.
    const pd_fact *through = pd_op_only_moves(op) ? pd_fact_of(c, op->results[0]) : NULL;
    through = through && !through->needs_memory ? through : NULL;
    for (size_t k = 0; k < op->operand_count; k++) {
        pd_fact *fact = pd_fact_of(c, pd_op_operand(op, k));
        pd_operand_use use = pd_operand_use_of(op, k);
        fact->evaluation_count += through ? PD_MIN(through->evaluation_count, 2) : !repeats_earlier_operand(op, k);
        fact->is_repeated |= use == PD_OPERAND_REPEATED || (through && through->is_repeated);
        fact->needs_memory |= use == PD_OPERAND_MEMORY || use == PD_OPERAND_OVERWRITTEN;
        fact->is_updated |= use == PD_OPERAND_OVERWRITTEN;
    }
}

// A small part of a value is stored before that is overwritten. Fused into a later kernel, it would force a copy.
static void store_parts_of_overwritten(pd_compiler *c, const pd_op *op) {
    for (size_t k = 0; k < op->operand_count; k++) {
        const pd_value *old = pd_fact_of(c, pd_op_operand(op, k))->value;
        if (pd_operand_use_of(op, k) != PD_OPERAND_OVERWRITTEN || pd_value_block(old) != op->block ||
            pd_value_constant(old))
            continue;
        pd_ops parts = {0};
        pd_find_readers(old, c->arena, &parts);
        for (size_t n = 0; n < parts.count; n++)
            pd_fact_of(c, parts.items[n]->results[0])->needs_memory = true;
    }
}

void pd_find_usage(pd_compiler *c, const pd_block *block) {
    PD_EACH_OP (op, block)
        store_parts_of_overwritten(c, op);
    for (const pd_op *op = block->last; op; op = op->previous) {
        if (op->code != PD_OP_HLO_RESHAPE)
            note_operands(c, op);
        if (op->region_count == 0)
            continue;
        pd_values captures = pd_op_captures(op, c->arena);
        for (size_t k = 0; k < captures.count; k++)
            pd_fact_of(c, captures.items[k])->needs_memory = true;
    }
}
