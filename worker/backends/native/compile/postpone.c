// Choosing the exchanges that may outlast their call, with the updates that wait for them.
//
// With replicated weights nothing crosses the link during the forward pass, since no gradient exists yet. But the next
// forward pass needs each new weight only as it reaches its layer. So some gradients can travel during that pass: as
// large a share of all the bytes as the work before their weights are needed is of all the work.
#include "worker/backends/native/compile/overlap.h"

#include <stdlib.h>

enum { MOST_DEPENDENTS = 1024 }; // Of one exchange, which keeps the time to find them linear.

typedef PD_VECTOR(size_t) step_list;

// The steps that use one root storage, in order.
typedef struct {
    step_list users, writers;
} usage;

// An exchange with all the later steps that must follow it.
typedef struct {
    step_list steps;
    size_t due;
} candidate;

typedef struct {
    pd_compiler *c;
    const pd_step_nesting *nesting;
    pd_map usages;
    size_t *found_for; // For each step, one more than the exchange among whose dependents it was last found.
} chooser;

static bool writes(const pd_compiler *c, const pd_planned_step *planned, size_t place) {
    const pd_native_step *step = &planned->step;
    if (step->kind == PD_STEP_CALL)
        return (int64_t)place >= step->numbers.items[0];
    if (step->kind != PD_STEP_KERNEL)
        return place > 0 || (step->kind != PD_STEP_COPY && !pd_step_is_exchange(step));
    const pd_kernel *kernel = c->kernels.items[step->numbers.items[0]];
    bool is_written = false;
    for (size_t k = 0; k < kernel->stores.count; k++)
        is_written |= kernel->stores.items[k].buffer == (int)place;
    for (size_t k = 0; k < kernel->folds.count; k++)
        is_written |= kernel->folds.items[k].buffer == (int)place;
    return is_written;
}

static usage *usage_of(chooser *self, const pd_planned_step *planned, size_t place) {
    const pd_storage *root = pd_storage_root(planned->places.items[place].storage);
    usage *found = pd_map_get(&self->usages, root);
    if (!found)
        pd_map_put(&self->usages, root, found = PD_NEW(self->c->arena, usage, 1));
    return found;
}

static void list_usages(chooser *self) {
    for (size_t index = 0; index < self->c->steps.count; index++) {
        const pd_planned_step *planned = &self->c->steps.items[index];
        for (size_t k = 0; k < planned->places.count; k++) {
            usage *of_place = usage_of(self, planned, k);
            PD_PUSH(self->c->arena, of_place->users, index);
            if (writes(self->c, planned, k))
                PD_PUSH(self->c->arena, of_place->writers, index);
        }
    }
}

// The steps that this one cannot change places with, on account of one of its places.
static step_list conflicts(chooser *self, const pd_planned_step *planned, size_t place) {
    const usage *of_place = usage_of(self, planned, place);
    return writes(self->c, planned, place) ? of_place->users : of_place->writers;
}

// The next call may start by overwriting an operand such as a learning rate, so a postponed step saves one that is
// small.
static bool is_small_operand(const chooser *self, const pd_planned_step *planned, size_t place) {
    enum { LARGEST_SAVED_BYTES = 64 };
    const pd_storage *root = pd_storage_root(planned->places.items[place].storage);
    return root->size_bytes <= LARGEST_SAVED_BYTES && root->base != PD_BASE_CONSTANTS &&
           !writes(self->c, planned, place);
}

// Between calls, other arguments may be written and other results read.
static bool is_private(const pd_storage *root) {
    return root->is_updated_argument || root->base == PD_BASE_SCRATCH || root->base == PD_BASE_CONSTANTS;
}

static bool may_follow(const chooser *self, size_t index) {
    pd_native_step_kind kind = self->c->steps.items[index].step.kind;
    return !self->nesting[index].is_nested && (kind == PD_STEP_KERNEL || kind == PD_STEP_COPY);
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
            step_list others = conflicts(self, planned, k);
            if (others.count > 0)
                out_found->due = PD_MIN(out_found->due, self->nesting[others.items[0]].outermost);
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

static int compare_postponed(const void *one, const void *other) {
    const pd_postponed_step *a = one, *b = other;
    return a->due != b->due ? a->due - b->due : a->step - b->step;
}

// Of the steps before one. The bytes that a step touches stand for its work.
typedef struct {
    double work, exchanged_bytes;
} progress;

static double exchanged_bytes(const pd_planned_step *planned) {
    const pd_place *places = planned->places.items;
    if (!planned->step.may_overlap)
        return 0;
    double size_bytes = (double)PD_MAX(places[0].storage->size_bytes, places[1].storage->size_bytes);
    return planned->step.kind == PD_STEP_ALL_REDUCE ? 2 * size_bytes : size_bytes;
}

static progress *measure_progress(const pd_compiler *c) {
    progress *before = PD_NEW(c->arena, progress, c->steps.count + 1);
    for (size_t index = 0; index < c->steps.count; index++) {
        const pd_planned_step *planned = &c->steps.items[index];
        before[index + 1] = before[index];
        before[index + 1].exchanged_bytes += exchanged_bytes(planned);
        for (size_t k = 0; !pd_step_is_exchange(&planned->step) && k < planned->places.count; k++)
            before[index + 1].work += (double)planned->places.items[k].storage->size_bytes;
    }
    return before;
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
    step_list writers = usage_of(self, planned, place)->writers;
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
            step_list others = conflicts(self, planned, k);
            for (size_t at = others.count; at-- > 0 && others.items[at] > index;)
                if (c->steps.items[others.items[at]].step.may_be_postponed)
                    dues[index] = PD_MIN(dues[index], dues[others.items[at]]);
        }
        PD_PUSH(c->arena, schedule->postponed, {(int32_t)index, (int32_t)dues[index]});
    }
    if (schedule->postponed.count > 0)
        qsort(schedule->postponed.items, schedule->postponed.count, sizeof(pd_postponed_step), compare_postponed);
}

void pd_choose_postponed(pd_compiler *c, const pd_step_nesting *nesting, pd_schedule *schedule) {
    size_t end = c->steps.count; // Of the steps up to the last exchange that overlaps.
    while (end > 0 && !c->steps.items[end - 1].step.may_overlap)
        end--;
    if (end == 0 || nesting[end - 1].is_nested)
        return;
    schedule->postponed_start = (int32_t)end;
    chooser self = {c, nesting, {c->arena}, PD_NEW(c->arena, size_t, c->steps.count)};
    list_usages(&self);
    PD_VECTOR(candidate) candidates = {0};
    for (size_t index = 0; index < end; index++) {
        candidate found;
        if (c->steps.items[index].step.may_overlap && !nesting[index].is_nested &&
            find_dependents(&self, index, &found))
            PD_PUSH(c->arena, candidates, found);
    }
    if (candidates.count == 0)
        return;
    qsort(candidates.items, candidates.count, sizeof(candidate), compare_candidates);

    const progress *before = measure_progress(c), *whole = &before[c->steps.count];
    size_t *dues = PD_NEW(c->arena, size_t, c->steps.count);
    double postponed_bytes = 0;
    for (const candidate *each = candidates.items; each < candidates.items + candidates.count; each++) {
        double more_bytes = postponed_bytes + exchanged_bytes(&c->steps.items[each->steps.items[0]]);
        const progress *at_due = &before[each->due];
        if ((more_bytes + at_due->exchanged_bytes) * whole->work > at_due->work * whole->exchanged_bytes)
            continue;
        postponed_bytes = more_bytes;
        postpone(c, each, dues);
    }
    list_postponed(&self, dues, schedule);
    place_lasting(&self, schedule);
}
