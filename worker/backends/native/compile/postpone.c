// Choosing the exchanges that may outlast their call, with the updates that wait for them.
//
// With replicated weights nothing crosses the link during the forward pass, since no gradient exists yet. But the next
// forward pass needs each new weight only as it reaches its layer. So some gradients can travel during that pass: as
// large a share of all the bytes as the work before their weights are needed is of all the work.
#include "worker/backends/native/compile/overlap.h"

#include <stdlib.h>

enum { MOST_DEPENDENTS = 1024 }; // Of one exchange, which keeps the time to find them linear.

// An exchange with all the later steps that must follow it.
typedef struct {
    pd_step_list steps;
    size_t due;
} candidate;

typedef struct {
    pd_compiler *c;
    const pd_survey *survey;
    size_t *found_for; // For each step, one more than the exchange among whose dependents it was last found.
} chooser;

// The next call may start by overwriting an operand such as a learning rate, so a postponed step saves one that is
// small.
static bool is_small_operand(const chooser *self, const pd_planned_step *planned, size_t place) {
    enum { LARGEST_SAVED_BYTES = 64 };
    const pd_storage *root = pd_storage_root(planned->places.items[place].storage);
    return root->size_bytes <= LARGEST_SAVED_BYTES && root->base != PD_BASE_CONSTANTS &&
           !pd_step_writes(self->c, planned, place);
}

// Between calls, other arguments may be written and other results read.
static bool is_private(const pd_storage *root) {
    return root->is_updated_argument || root->base == PD_BASE_SCRATCH || root->base == PD_BASE_CONSTANTS;
}

static bool may_follow(const chooser *self, size_t index) {
    pd_native_step_kind kind = self->c->steps.items[index].step.kind;
    return !self->survey->nesting[index].is_nested && (kind == PD_STEP_KERNEL || kind == PD_STEP_COPY);
}

static bool find_dependents(chooser *self, size_t exchange, candidate *out_found) {
    *out_found = (candidate){.due = exchange};
    PD_PUSH(self->c->arena, out_found->steps, exchange);
    for (size_t next = 0; next < out_found->steps.count; next++) {
        size_t index = out_found->steps.items[next];
        const pd_planned_step *planned = &self->c->steps.items[index];
        for (size_t k = 0; k < planned->places.count; k++) {
            if (is_small_operand(self, planned, k))
                continue;
            if (!is_private(pd_storage_root(planned->places.items[k].storage)))
                return false;
            pd_step_list others = pd_step_conflicts(self->survey, planned, k);
            if (others.count > 0)
                out_found->due = PD_MIN(out_found->due, self->survey->nesting[others.items[0]].outermost);
            for (size_t at = others.count; at-- > 0 && others.items[at] > index;) {
                size_t later = others.items[at];
                if (!may_follow(self, later) || out_found->steps.count > MOST_DEPENDENTS)
                    return false;
                if (self->found_for[later] != exchange + 1)
                    PD_PUSH(self->c->arena, out_found->steps, later);
                self->found_for[later] = exchange + 1;
            }
        }
    }
    return true;
}

static int compare_candidates(const void *one, const void *other) {
    const candidate *a = one, *b = other;
    return a->due != b->due ? (a->due > b->due) - (a->due < b->due) : (int)(b->steps.items[0] - a->steps.items[0]);
}

static void postpone(pd_compiler *c, const candidate *chosen, size_t *dues) {
    for (size_t k = 0; k < chosen->steps.count; k++) {
        size_t index = chosen->steps.items[k];
        pd_native_step *step = &c->steps.items[index].step;
        dues[index] = step->may_be_postponed ? PD_MIN(dues[index], chosen->due) : chosen->due;
        step->may_be_postponed = true;
    }
}

static bool is_saved(chooser *self, size_t index, size_t place) {
    const pd_planned_step *planned = &self->c->steps.items[index];
    pd_step_list writers = pd_place_usage(self->survey, planned, place)->writers;
    for (size_t k = 0; k < writers.count && writers.items[k] < index; k++)
        if (self->c->steps.items[writers.items[k]].step.may_be_postponed)
            return false;
    return is_small_operand(self, planned, place);
}

static int32_t add_lasting(pd_compiler *c, pd_storage *home, pd_schedule *schedule) {
    PD_PUSH(c->arena, c->lasting, home);
    PD_PUSH(c->arena, schedule->lasting, {.size_bytes = home->size_bytes});
    return (int32_t)pd_schedule_lasting_base(schedule, schedule->lasting.count - 1);
}

// Scratch is shared by values that live at different times of one call, so what outlasts a call needs another place.
static void place_lasting(chooser *self, pd_schedule *schedule) {
    pd_compiler *c = self->c;
    for (int saves = 0; saves <= 1; saves++) { // A saved operand may have its home in other lasting memory.
        for (size_t k = 0; k < schedule->postponed.count; k++) {
            size_t index = (size_t)schedule->postponed.items[k].step;
            pd_planned_step *planned = &c->steps.items[index];
            for (size_t at = 0; at < planned->places.count; at++) {
                pd_place *place = &planned->places.items[at];
                pd_storage *root = pd_storage_root(place->storage);
                if (is_saved(self, index, at) != saves)
                    continue;
                if (saves) {
                    PD_PUSH(c->arena, planned->step.saved, (int32_t)schedule->lasting.count);
                    pd_storage copy = {.base = add_lasting(c, root, schedule),
                                       .offset = pd_storage_offset(place->storage)};
                    place->storage = pd_arena_copy(c->arena, &copy, sizeof copy);
                } else if (root->base == PD_BASE_SCRATCH && !root->lasting_base) {
                    root->lasting_base = add_lasting(c, root, schedule);
                }
            }
        }
    }
}

// A step is due no later than those that must follow it.
static void list_postponed(chooser *self, size_t *dues, pd_schedule *schedule) {
    pd_compiler *c = self->c;
    for (size_t index = c->steps.count; index-- > 0;) {
        const pd_planned_step *planned = &c->steps.items[index];
        if (!planned->step.may_be_postponed)
            continue;
        for (size_t k = 0; k < planned->places.count; k++) {
            pd_step_list others = pd_step_conflicts(self->survey, planned, k);
            for (size_t at = others.count; at-- > 0 && others.items[at] > index;)
                if (c->steps.items[others.items[at]].step.may_be_postponed)
                    dues[index] = PD_MIN(dues[index], dues[others.items[at]]);
        }
        PD_PUSH(c->arena, schedule->postponed, {(int32_t)index, (int32_t)dues[index]});
    }
    pd_sort_moved_steps(schedule->postponed);
}

void pd_choose_postponed(pd_compiler *c, const pd_survey *survey, pd_schedule *schedule) {
    chooser self = {c, survey, PD_NEW(c->arena, size_t, c->steps.count)};
    PD_VECTOR(candidate) candidates = {0};
    for (size_t index = 0; index < c->steps.count; index++) {
        candidate found;
        if (c->steps.items[index].step.may_overlap && !survey->nesting[index].is_nested &&
            find_dependents(&self, index, &found))
            PD_PUSH(c->arena, candidates, found);
    }
    if (candidates.count == 0)
        return;
    qsort(candidates.items, candidates.count, sizeof(candidate), compare_candidates);

    const pd_progress *whole = &survey->before[c->steps.count];
    size_t *dues = PD_NEW(c->arena, size_t, c->steps.count);
    double postponed_bytes = 0;
    for (const candidate *each = candidates.items; each < candidates.items + candidates.count; each++) {
        double more_bytes = postponed_bytes + pd_overlapped_bytes(&c->steps.items[each->steps.items[0]]);
        const pd_progress *at_due = &survey->before[each->due];
        if ((more_bytes + at_due->exchanged_bytes) * whole->work > at_due->work * whole->exchanged_bytes)
            continue;
        postponed_bytes = more_bytes;
        postpone(c, each, dues);
    }
    list_postponed(&self, dues, schedule);
    place_lasting(&self, schedule);
}
