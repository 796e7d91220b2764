// Choosing the weights that a call gathers for the next one, once it has updated them.
//
// Half of a sharded step's bytes are its weights, which are needed in the forward pass, and that has only a third of
// the work. But the last layers are updated first, so theirs can travel during the rest of the backward pass.
#include "worker/backends/native/compile/overlap.h"

enum { PEAK_GROWTH_DIVISOR = 16 }; // The peak of scratch may grow by this part.

// A gather, after the kernel that prepares its operand if there is one, such as a conversion.
typedef struct {
    size_t steps[2], step_count;
    size_t start; // The first step before which it can be done again.
} candidate;

static size_t gather_of(const candidate *each) { return each->steps[each->step_count - 1]; }

// Whether the next call would find in this place, at the step's turn, what this call has left there.
static bool carries_over(const pd_survey *survey, const candidate *of, size_t index, size_t place) {
    const pd_planned_step *planned = &survey->c->steps.items[index];
    const pd_storage *root = pd_storage_root(planned->places.items[place].storage);
    const pd_storage_usage *usage = pd_place_usage(survey, planned, place);
    if (pd_step_writes(survey->c, planned, place))
        return root->base == PD_BASE_SCRATCH && !root->lasting_base && usage->users.items[0] == index;
    if (index != of->steps[0]) // The operand that has just been prepared.
        return usage->writers.count == 1;
    if (root->is_updated_argument)
        return usage->writers.count == 0 || usage->writers.items[0] > gather_of(of);
    return root->base == PD_BASE_CONSTANTS;
}

// Moves the candidate's start past all that one of its steps must follow. Returns false if it cannot be done early.
static bool find_start(const pd_survey *survey, candidate *of, size_t index) {
    const pd_compiler *c = survey->c;
    const pd_planned_step *planned = &c->steps.items[index];
    if (planned->step.may_be_postponed || survey->nesting[index].is_nested)
        return false;
    for (size_t k = 0; k < planned->places.count; k++) {
        if (!carries_over(survey, of, index, k))
            return false;
        pd_step_list others = pd_step_conflicts(survey, planned, k);
        for (const size_t *other = others.items; other < others.items + others.count; other++) {
            const pd_native_step *step = &c->steps.items[*other].step;
            if (step->may_be_postponed || (step->may_overlap && *other != gather_of(of)))
                return false;
            of->start = PD_MAX(of->start, *other + 1);
        }
    }
    return true;
}

static bool find_candidate(const pd_survey *survey, size_t gather, candidate *out_found) {
    const pd_planned_step *steps = survey->c->steps.items;
    if (steps[gather].step.kind != PD_STEP_ALL_GATHER || !steps[gather].step.may_overlap ||
        steps[gather].step.may_be_postponed || !pd_exchange_is_large(&steps[gather]))
        return false;
    *out_found = (candidate){{gather}, 1};
    pd_step_list writers = pd_place_usage(survey, &steps[gather], 0)->writers;
    if (writers.count > 0 && writers.items[0] < gather && steps[writers.items[0]].step.kind == PD_STEP_KERNEL)
        *out_found = (candidate){{writers.items[0], gather}, 2};
    for (size_t k = 0; k < out_found->step_count; k++)
        if (!find_start(survey, out_found, out_found->steps[k]))
            return false;
    while (out_found->start < survey->c->steps.count && survey->nesting[out_found->start].is_nested)
        out_found->start++;
    return true;
}

// How many more bytes are exchanged before a step than the work before it can hide, at the rate of the whole call.
static double excess_bytes(const pd_survey *survey, size_t index) {
    const pd_progress *whole = &survey->before[survey->c->steps.count], *before = &survey->before[index];
    return before->exchanged_bytes - whole->exchanged_bytes * before->work / whole->work;
}

// A weight that is kept for the backward pass costs nothing more at the peak. One that is gathered anew there does.
static int64_t growth_bytes(const pd_compiler *c, const candidate *each, size_t fullest) {
    int64_t size_bytes = 0;
    for (size_t k = 0; k < each->step_count; k++) {
        const pd_planned_step *planned = &c->steps.items[each->steps[k]];
        for (size_t at = 0; at < planned->places.count; at++) {
            const pd_storage *root = pd_storage_root(planned->places.items[at].storage);
            bool is_last = k + 1 == each->step_count;
            bool is_live =
                (root->first_step <= fullest && fullest < root->end_step) || (!is_last && root->first_step > fullest);
            size_bytes += pd_step_writes(c, planned, at) && !is_live ? root->size_bytes : 0;
        }
    }
    return size_bytes;
}

static void choose(pd_compiler *c, const candidate *chosen, pd_schedule *schedule) {
    for (size_t k = 0; k < chosen->step_count; k++) {
        pd_planned_step *planned = &c->steps.items[chosen->steps[k]];
        PD_PUSH(c->arena, schedule->early, {(int32_t)chosen->steps[k], (int32_t)chosen->start});
        planned->step.may_be_early = k + 1 == chosen->step_count;
        for (size_t at = 0; at < planned->places.count; at++) {
            pd_storage *root = pd_storage_root(planned->places.items[at].storage);
            if (pd_step_writes(c, planned, at)) {
                root->first_step = planned->step.may_be_early ? 0 : root->first_step;
                root->end_step = c->steps.count;
            }
        }
    }
}

// It is listed in order of first use.
static void restore_scratch_order(pd_compiler *c) {
    pd_storages ordered = {0};
    for (int is_later = 0; is_later <= 1; is_later++)
        for (size_t k = 0; k < c->scratch.count; k++)
            if ((c->scratch.items[k]->first_step > 0) == is_later)
                PD_PUSH(c->arena, ordered, c->scratch.items[k]);
    c->scratch = ordered;
}

void pd_choose_early_gathers(pd_compiler *c, const pd_survey *survey, pd_schedule *schedule) {
    size_t worst = 0; // Where the link is furthest behind.
    for (size_t index = 0; index < c->steps.count; index++)
        if (c->steps.items[index].step.kind == PD_STEP_ALL_GATHER &&
            excess_bytes(survey, index + 1) > excess_bytes(survey, worst))
            worst = index + 1;
    double wanted_bytes = excess_bytes(survey, worst);
    int64_t peak_bytes;
    size_t fullest = pd_find_fullest_step(c, &peak_bytes);
    int64_t room_bytes = peak_bytes / PEAK_GROWTH_DIVISOR;
    for (size_t index = worst; index-- > 0 && wanted_bytes > 0;) {
        candidate found;
        if (!find_candidate(survey, index, &found) || found.start >= (size_t)schedule->postponed_start)
            continue;
        double moved_bytes = pd_overlapped_bytes(&c->steps.items[index]);
        int64_t added_bytes = growth_bytes(c, &found, fullest);
        if (moved_bytes > excess_bytes(survey, found.start) || added_bytes > room_bytes)
            continue;
        wanted_bytes -= moved_bytes;
        room_bytes -= added_bytes;
        choose(c, &found, schedule);
    }
    pd_sort_moved_steps(schedule->early);
    restore_scratch_order(c);
}
