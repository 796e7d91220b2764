// survey.h: what is known of a program's planned steps when choosing work to move between one call and the next.
#pragma once

#include "worker/backends/native/compile/compiler.h"

typedef PD_VECTOR(size_t) pd_step_list;

// Where a step lies in control flow. Each index is the step's own if there is no such thing round it.
typedef struct {
    bool is_nested;   // In a loop, a branch or a for_each.
    size_t outermost; // The first step of the outermost of those.
    size_t for_each;  // The outermost for_each.
} pd_step_nesting;

// The steps that use one root storage, in order.
typedef struct {
    pd_step_list users, writers;
} pd_storage_usage;

// The bytes that a step touches stand for its work.
typedef struct {
    double work, exchanged_bytes;
} pd_progress;

typedef struct {
    const pd_compiler *c;
    const pd_step_nesting *nesting;
    pd_map usages;
    pd_progress *before; // Of the steps before each, and last of them all.
} pd_survey;

// The exchanges that overlap must be marked already. It lives in the compiler's arena.
pd_survey pd_survey_steps(const pd_compiler *c, const pd_step_nesting *nesting);

bool pd_step_writes(const pd_compiler *c, const pd_planned_step *planned, size_t place);
const pd_storage_usage *pd_place_usage(const pd_survey *survey, const pd_planned_step *planned, size_t place);
// The steps that this one cannot change places with, on account of one of its places.
pd_step_list pd_step_conflicts(const pd_survey *survey, const pd_planned_step *planned, size_t place);
int64_t pd_exchange_bytes(const pd_planned_step *planned); // Of the larger of its source and its target.
// In proportion to what the step sends in the background.
double pd_overlapped_bytes(const pd_planned_step *planned);
// Into the order in which they run.
void pd_sort_moved_steps(pd_moved_steps steps);
