// sizes.h: tensors whose sizes are known only at run time, and the padding that fills them out to their bounds.
// All of this costs nothing for a tensor whose sizes are static.
#pragma once

#include "replication/lower/facts.h"
#include "replication/lower/rule.h"

// The size of one axis: `bound`, unless `size` is an i32 scalar that lies between 0 and it.
typedef struct {
    int64_t bound;
    pd_value *size;
} pd_extent;

typedef struct {
    pd_dims bounds;
    pd_value *sizes[PD_MAX_RANK];
} pd_extents;

enum { PD_NO_LIMIT = -1 };

bool pd_is_padded(const pd_lowered *x);
void pd_require_static(pd_site *s, const pd_lowered *x, int axis);
pd_extents pd_extents_of(const pd_lowered *x);
pd_extent pd_extent_at(const pd_lowered *x, int axis);
void pd_extents_push(pd_site *s, pd_extents *extents, pd_extent extent);
// Appends the axes of `x` from `begin` to before `end`.
void pd_extents_append(pd_site *s, pd_extents *extents, const pd_lowered *x, int begin, int end);
pd_lowered pd_with_extents(pd_value *value, const pd_extents *extents);
// `value` with the run-time sizes that `x` has on `axes`, in that order.
pd_lowered pd_with_axes(pd_value *value, const pd_lowered *x, pd_dims axes);
// `value` with the run-time sizes of `x`.
pd_lowered pd_with_sizes(pd_value *value, const pd_lowered *x);

pd_value *pd_extent_size(pd_site *s, pd_extent extent); // An i32 scalar in either case, like the next two.
pd_value *pd_size_of(pd_site *s, const pd_lowered *x, int axis);
pd_value *pd_element_count(pd_site *s, const pd_lowered *x, pd_dims axes);

pd_range pd_scalar_range(pd_site *s, pd_value *scalar);
// The extent that an integer scalar gives. Its bound is what can be proved, or `limit` if that is lower.
pd_extent pd_extent_from(pd_site *s, pd_value *scalar, int64_t limit, const char *what);
// The extents that a vector of sizes gives.
pd_extents pd_operand_extents(pd_site *s, size_t operand, const char *what);
// Lowers each bound to what can be proved, and drops the run-time sizes that turn out to be known.
void pd_tighten(pd_site *s, pd_lowered *x);

// Bools of the shape of `x`, false where one of `axes` is past its size. Null if none of them has padding.
pd_value *pd_valid_mask(pd_site *s, const pd_lowered *x, pd_dims axes);
pd_value *pd_fill_padding(pd_site *s, const pd_lowered *x, pd_dims axes, pd_value *fill);
pd_value *pd_zero_padding(pd_site *s, const pd_lowered *x); // On every axis.
// Cuts the end of each axis, or extends it with zeros.
pd_value *pd_fit(pd_site *s, pd_value *x, pd_dims dims);

// `x` as a tensor that is static, like a variable: a run-time size is taken to be the one in `dims`.
pd_value *pd_as_static(pd_site *s, const pd_lowered *x, pd_dims dims);

// Gives two axes that must be equal the same bound and run-time size. Static sizes are left for the caller to check.
void pd_match_axes(pd_site *s, pd_lowered *a, int a_axis, pd_lowered *b, int b_axis);
// Matches all axes but `skipped`, which may be -1, and rejects tensors that differ on them.
void pd_match_shapes(pd_site *s, pd_lowered *tensors, size_t count, int skipped);
// A bool that says whether a run-time size is 1 and is broadcast against `other`, or null if that cannot happen.
pd_value *pd_is_broadcast(pd_site *s, pd_extent own, pd_extent other);
// Spreads a run-time size of 1 on either axis over the other. Static sizes are left for the caller to check.
void pd_broadcast_together(pd_site *s, pd_lowered *a, int a_axis, pd_lowered *b, int b_axis);
// Readies tensors for an element-wise op, and returns the extents of its result.
pd_extents pd_broadcast_extents(pd_site *s, pd_lowered *tensors, size_t count);
// The same elements in row-major order, under other extents.
pd_lowered pd_reshape(pd_site *s, const pd_lowered *x, const pd_extents *extents);
