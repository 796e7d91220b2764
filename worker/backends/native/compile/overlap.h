// overlap.h: running exchanges beside the steps that follow them.
#pragma once

#include "worker/backends/native/compile/compiler.h"

enum { PD_LEAST_OVERLAPPED_BYTES = 64 << 10 }; // A smaller exchange is over about as soon as another thread has woken.

// Marks each large exchange that has work to overlap with, and the step that must wait for it. This keeps its buffers
// in use for longer, so it comes before scratch is packed.
void pd_overlap_exchanges(pd_compiler *c, const pd_op *function, pd_schedule *schedule);

// Where a step lies in control flow. Each index is the step's own if there is no such thing round it.
typedef struct {
    bool is_nested;   // In a loop, a branch or a for_each.
    size_t outermost; // The first step of the outermost of those.
    size_t for_each;  // The outermost for_each.
} pd_step_nesting;

// The last part of it, which fills in what the schedule says of postponing.
void pd_choose_postponed(pd_compiler *c, const pd_step_nesting *nesting, pd_schedule *schedule);
