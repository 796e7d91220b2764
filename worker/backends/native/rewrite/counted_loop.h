// counted_loop.h: loops of a known length, such as scans, and the stacks that they read and write a row at a time.
#pragma once

#include "worker/backends/native/rewrite/rewrite.h"

typedef struct {
    pd_op *loop;
    const pd_value *counter; // An argument of its body.
    int64_t trip_count;
} pd_counted_loop;

// Returns false unless the op is a loop that counts from 0 up to a constant.
bool pd_loop_is_counted(pd_op *loop, pd_counted_loop *s);
// 1 if an index is the number of the trip, -1 if it is that counted from the last, and otherwise 0.
int pd_loop_direction(const pd_counted_loop *s, const pd_value *index);
// The update, if the loop's value at `position` is a stack whose every row it writes and that it never reads.
pd_op *pd_loop_find_stacking(const pd_counted_loop *s, size_t position);
// Makes the loop write `value` to the row `index` of a matrix that starts as `first`, and returns the new result. The
// builder is at the end of the body.
pd_value *pd_loop_add_stack(pd_builder *b, pd_op *loop, pd_value *first, pd_value *value, pd_value *index);

// Whether `part` is one whole row of `stack`.
bool pd_is_row_of(const pd_value *part, const pd_value *stack);
pd_value *pd_build_row(pd_builder *b, pd_value *stack, pd_value *index);
