// rewrite.h: the rewrites that leave a program with only the ops that fusion knows.
//
// Besides StableHLO, the ops of ir/ops/native.def come out of them. No verifier knows those or the changed collectives.
// A collective has one operand and works on its first axis. Its attributes `members` and `group_size` are its groups
// in flattened ids, and `reduce` is a pd_reduce.
#pragma once

#include "ir/hlo_build.h"
#include "worker/backends/native/product/calls.h"
#include "worker/backends/native/schedule.h"

#define PD_OP_NAME_MEMBER "native.member"
#define PD_OP_NAME_SORT_ORDER "native.sort_order"

// Marks an all-reduce between cores that run different programs, which might not merge it alike.
#define PD_ATTR_NAME_UNMERGED "podium.unmerged"

typedef struct {
    int64_t replica_count, partition_count;
} pd_process_grid;

// Replaces ops that others can express, and those on empty tensors.
pd_status pd_rewrite_expand(pd_block *block, pd_process_grid grid);
// Folds identities, merges equal ops and erases dead ones.
void pd_rewrite_simplify(pd_block *block);
// The last part of that alone, in this block's op.
void pd_rewrite_erase_dead(pd_block *block);
// Takes thin products out of scans, and does those of all the trips at once.
pd_status pd_rewrite_across_trips(pd_block *block);
// Leaves out the first values of the stacks that scans fill, and the stacks that are cheap to compute again.
pd_status pd_rewrite_stacks(pd_block *block);
// Computes attention in blocks (attention/attention.h).
pd_status pd_rewrite_attention(pd_block *block);
// Replaces products and convolutions by native ops.
pd_status pd_rewrite_contractions(pd_block *block, const pd_machine *machine);

// Computes cheap values again for their distant users. A later simplification would undo that.
void pd_rewrite_recompute(pd_block *block);
// Brings all-reduces together, and erases the optimization barriers, which have kept recomputed values apart until now.
void pd_rewrite_order(pd_block *block);

// Parts of the expansion. Each builds the op's new results, or returns false if it stays as it is.
bool pd_expand_collective(pd_builder *b, pd_op *op, pd_process_grid grid, pd_value **out_results);
bool pd_expand_random(pd_builder *b, pd_op *op, pd_value **out_results);

// Parts of the simplification. Each returns a value that equals the op's result, or null.
pd_value *pd_fold_scatter(pd_builder *b, const pd_op *op);
pd_value *pd_fold_sum_with_scatter(pd_builder *b, const pd_op *sum);

// The op that a reducer applies if its operands may be combined in any order; otherwise PD_OP_OTHER.
pd_opcode pd_commutative_reducer(const pd_block *region);
// The one element of a constant whose elements are all equal, or null.
const void *pd_value_splat(const pd_value *value);
bool pd_op_is_control_flow(const pd_op *op);
int64_t pd_value_element_count(const pd_value *value);
int64_t pd_value_bytes(const pd_value *value);
pd_value *pd_before_reshapes(pd_value *value);

// For each point of `loops`, result[offset + strides] += lhs[offset + strides] * rhs[offset + strides].
typedef struct {
    int64_t offsets[3];
    int64_t loop_count;
    pd_strided_loop loops[3 * PD_MAX_RANK];
} pd_contraction;

pd_contraction pd_contraction_of(const pd_op *op); // A native.contraction.
