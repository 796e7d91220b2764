// overlap.h: running exchanges beside the steps that follow them.
#pragma once

#include "worker/backends/native/compile/survey.h"

enum { PD_LEAST_OVERLAPPED_BYTES = 64 << 10 }; // For an exchange to be worth overlapping for its own sake.

static inline bool pd_exchange_is_large(const pd_planned_step *planned) {
    return pd_exchange_bytes(planned) >= PD_LEAST_OVERLAPPED_BYTES;
}

// Marks each exchange that has work to overlap with, and the step that must wait for it. This keeps its buffers
// in use for longer, so it comes before scratch is packed.
void pd_overlap_exchanges(pd_compiler *c, const pd_op *function, pd_schedule *schedule);

// The last parts of it, in this order, which fill in what the schedule says of work that moves between calls.
void pd_choose_postponed(pd_compiler *c, const pd_survey *survey, pd_schedule *schedule);
void pd_choose_delayed(pd_compiler *c, const pd_survey *survey, pd_schedule *schedule);
void pd_choose_early_gathers(pd_compiler *c, const pd_survey *survey, pd_schedule *schedule);
