// Choosing work to do while a call's last urgent exchanges travel.
//
// The first layers' gradients come last and are needed first, so the core would wait for them with nothing to do. But
// nothing in the call needs a gradient that is postponed, so the product that makes one can be left until then.
#include "worker/backends/native/compile/overlap.h"

enum { PEAK_SHARE = 8 }; // The operands that are kept for longer take no more than this part of the peak of scratch.

static bool are_disjoint(const pd_storage *one, const pd_storage *other) {
    int64_t first = pd_storage_offset(one), second = pd_storage_offset(other);
    return first + one->size_bytes <= second || second + other->size_bytes <= first;
}

// Whether the step can come after those up to `end` that a call runs in their turn, as far as this place goes.
static bool may_pass(const pd_survey *survey, size_t index, size_t place, size_t end) {
    const pd_planned_step *steps = survey->c->steps.items;
    pd_storage *own = steps[index].places.items[place].storage;
    pd_step_list others = pd_step_conflicts(survey, &steps[index], place);
    for (size_t at = others.count; at-- > 0 && others.items[at] > index;) {
        const pd_planned_step *other = &steps[others.items[at]];
        for (size_t k = 0; others.items[at] < end && !other->step.may_be_postponed && k < other->places.count; k++) {
            pd_storage *theirs = other->places.items[k].storage;
            if (pd_storage_root(theirs) == pd_storage_root(own) && !are_disjoint(own, theirs))
                return false;
        }
    }
    return true;
}

static bool may_delay(const pd_survey *survey, size_t index, size_t end) {
    const pd_planned_step *planned = &survey->c->steps.items[index];
    if (planned->step.kind != PD_STEP_CALL || survey->nesting[index].is_nested ||
        pd_routine_named(planned->step.callee)->traits)
        return false;
    for (size_t k = 0; k < planned->places.count; k++) {
        const pd_storage *root = pd_storage_root(planned->places.items[k].storage);
        bool is_gradient = root->lasting_base && root->size_bytes >= PD_LEAST_OVERLAPPED_BYTES;
        if ((pd_step_writes(survey->c, planned, k) && !is_gradient) || !may_pass(survey, index, k, end))
            return false;
    }
    return true;
}

static int64_t kept_bytes(const pd_planned_step *planned, size_t end) {
    int64_t size_bytes = 0;
    for (size_t k = 0; k < planned->places.count; k++) {
        const pd_storage *root = pd_storage_root(planned->places.items[k].storage);
        size_bytes += root->base == PD_BASE_SCRATCH && root->end_step < end ? root->size_bytes : 0;
    }
    return size_bytes;
}

// The work that would fit from the step `end` until the urgent exchanges are over, if the link is as busy as the core.
static double idle_work(const pd_survey *survey, size_t end) {
    const pd_progress *whole = &survey->before[survey->c->steps.count];
    double urgent_bytes = 0, most_work = 0;
    for (size_t index = end; index-- > 0;) {
        const pd_planned_step *planned = &survey->c->steps.items[index];
        urgent_bytes += planned->step.may_be_postponed ? 0 : pd_overlapped_bytes(planned);
        double link_work = urgent_bytes * whole->work / whole->exchanged_bytes;
        most_work = PD_MAX(most_work, link_work - (survey->before[end].work - survey->before[index].work));
    }
    return most_work;
}

void pd_choose_delayed(pd_compiler *c, const pd_survey *survey, pd_schedule *schedule) {
    size_t end = (size_t)schedule->postponed_start;
    double wanted_work = idle_work(survey, end);
    int64_t peak_bytes;
    pd_find_fullest_step(c, &peak_bytes);
    int64_t room_bytes = peak_bytes / PEAK_SHARE;
    for (size_t index = end; index-- > 0 && wanted_work > 0;) {
        pd_planned_step *planned = &c->steps.items[index];
        if (!may_delay(survey, index, end) || kept_bytes(planned, end) > room_bytes)
            continue;
        room_bytes -= kept_bytes(planned, end);
        wanted_work -= survey->before[index + 1].work - survey->before[index].work;
        planned->step.may_be_postponed = true;
        PD_PUSH(c->arena, schedule->delayed, {(int32_t)index, (int32_t)end});
        for (size_t k = 0; k < planned->places.count; k++) {
            pd_storage *root = pd_storage_root(planned->places.items[k].storage);
            root->end_step = PD_MAX(root->end_step, end);
        }
    }
    pd_sort_moved_steps(schedule->delayed);
}
