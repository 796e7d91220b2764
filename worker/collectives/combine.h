// combine.h: the arithmetic of reductions.
#pragma once

#include "worker/collectives.h"

// `result` may be either operand.
typedef void pd_combine_kernel(const void *left, const void *right, void *result, size_t size_bytes);

// 16-bit floats are combined as f32, so a partial result is wide: it has twice the bytes of a member's own.
typedef struct {
    pd_combine_kernel *kernel; // Null if the reduction does not apply to the type.
    pd_dtype dtype;
    size_t partial_factor; // 2 if partial results are wide, and else 1.
} pd_combiner;

pd_combiner pd_combiner_for(pd_reduce reduce, pd_dtype dtype);

// The contribution of the member at `position` in a group, or the partial result of a whole subtree that starts there.
typedef struct {
    int32_t position;
    const char *data;
    bool is_partial;
} pd_contribution;

typedef struct {
    pd_combiner combiner;
    pd_contribution *contributions; // In order. The tree pairs positions by their bits, lowest first.
    size_t count;
    char **targets; // Each gets the result. One may be the data of a contribution that is like it in being partial.
    size_t target_count;
    bool is_partial;
} pd_combination;

// Reduces the elements that lie from byte `begin` to `end` of a member's own contribution.
void pd_combine(const pd_combination *combination, size_t begin, size_t end);
