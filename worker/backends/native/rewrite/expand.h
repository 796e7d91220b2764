// expand.h: the parts of the expansion that have files of their own.
#pragma once

#include "worker/backends/native/rewrite/rewrite.h"

pd_status pd_refuse_custom_call(const pd_op *op);

// These become calls of routines before any other rewrite, which would take a custom call to be pure.
// The first returns false if its op is malformed, and the second fails the builder.
bool pd_expand_host_transfer(pd_builder *b, const pd_op *op, pd_value **out_results);
pd_value *pd_expand_ragged_all_to_all(pd_builder *b, const pd_op *op, pd_process_grid grid);
// Follows a loop or branch with a check-in for each group that meets inside it. Its regions are not yet expanded.
void pd_expand_check_ins(pd_builder *b, pd_op *control, pd_process_grid grid);

// Returns null if the op is left for its routine.
pd_value *pd_expand_ragged_dot(pd_builder *b, const pd_op *op);

// Applies a region that combines two lists of `count` scalars to each position of two lists of tensors.
void pd_apply_reducer(pd_builder *b, const pd_block *region, size_t count, pd_value *const *first,
                      pd_value *const *second, pd_value **out_results);
// Builds a reduce in a form that runs in vectors, if it finds the first maximum or minimum and its position.
bool pd_expand_argmax(pd_builder *b, const pd_op *op, pd_value **out_results);

// Builds a running reduction in linear time, or returns false if the reduce_window is something else.
bool pd_expand_scan(pd_builder *b, const pd_op *op, pd_value **out_results);
// The same for one of 8 to 16 floats, which rounds each total as XLA does. A longer one keeps a wider total.
bool pd_expand_short_scan(pd_builder *b, const pd_op *op, pd_value **out_results);
// A running add, multiply, minimum or maximum along an axis, or null if the routine lacks the op or the type.
pd_value *pd_build_scan_call(pd_builder *b, const pd_op *original, pd_opcode reducer, pd_value *x, int axis,
                             bool is_reversed);

// The groups of a @ragged_all_to_all, as it states them.
pd_groups pd_ragged_groups(const pd_op *op, pd_arena *arena);
// Those of any collective, in flattened ids. If they do not fit the grid there are none, and the builder fails.
pd_groups pd_flat_groups_of(pd_builder *b, const pd_op *collective, pd_process_grid grid);
pd_indices pd_group_members(pd_groups groups, pd_arena *arena);

// In hasten.c: starts the sums of gradients early.
void pd_rewrite_hasten(pd_block *block);
// In hasten.c: whether no exchange may move up past the op, since other programs or the host rely on their order.
bool pd_op_holds_exchanges_back(const pd_op *op);
// In prefetch.c: converts weights late, and starts their gathers early.
void pd_rewrite_prepare_late(pd_block *block);
void pd_rewrite_prefetch(pd_block *block);

// The last of the rewrites, in in_place.c. It leaves branches in a form that only lowering knows.
void pd_rewrite_for_updates_in_place(pd_block *block);
// The ops of the value's block that read it, or read a fusible op that passes most of it on. Those of them that are
// fusible and take only a small part are also listed in `out_parts`.
pd_ops pd_find_readers(const pd_value *value, pd_arena *arena, pd_ops *out_parts);

// Where profiles and errors at run time place an op: the line that made it if that is known, else its own.
static inline pd_location pd_source_location(const pd_op *op) { return op->origin.file ? op->origin : op->location; }
