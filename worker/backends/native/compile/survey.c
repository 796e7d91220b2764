#include "worker/backends/native/compile/survey.h"

#include <stdlib.h>

bool pd_step_writes(const pd_compiler *c, const pd_planned_step *planned, size_t place) {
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

const pd_storage_usage *pd_place_usage(const pd_survey *survey, const pd_planned_step *planned, size_t place) {
    return pd_map_get(&survey->usages, pd_storage_root(planned->places.items[place].storage));
}

pd_step_list pd_step_conflicts(const pd_survey *survey, const pd_planned_step *planned, size_t place) {
    const pd_storage_usage *usage = pd_place_usage(survey, planned, place);
    return pd_step_writes(survey->c, planned, place) ? usage->users : usage->writers;
}

int64_t pd_exchange_bytes(const pd_planned_step *planned) {
    return PD_MAX(planned->places.items[0].storage->size_bytes, planned->places.items[1].storage->size_bytes);
}

double pd_overlapped_bytes(const pd_planned_step *planned) {
    if (!planned->step.may_overlap)
        return 0;
    double size_bytes = (double)pd_exchange_bytes(planned);
    return planned->step.kind == PD_STEP_ALL_REDUCE ? 2 * size_bytes : size_bytes;
}

static int compare_moved(const void *one, const void *other) {
    const pd_moved_step *a = one, *b = other;
    return a->due != b->due ? a->due - b->due : a->step - b->step;
}

void pd_sort_moved_steps(pd_moved_steps steps) {
    if (steps.count > 0)
        qsort(steps.items, steps.count, sizeof *steps.items, compare_moved);
}

pd_survey pd_survey_steps(const pd_compiler *c, const pd_step_nesting *nesting) {
    pd_survey survey = {c, nesting, {c->arena}, PD_NEW(c->arena, pd_progress, c->steps.count + 1)};
    for (size_t index = 0; index < c->steps.count; index++) {
        const pd_planned_step *planned = &c->steps.items[index];
        pd_progress *after = &survey.before[index + 1];
        *after = survey.before[index];
        after->exchanged_bytes += pd_overlapped_bytes(planned);
        for (size_t k = 0; k < planned->places.count; k++) {
            pd_storage *storage = planned->places.items[k].storage;
            pd_storage_usage *usage = pd_map_get(&survey.usages, pd_storage_root(storage));
            if (!usage)
                pd_map_put(&survey.usages, pd_storage_root(storage), usage = PD_NEW(c->arena, pd_storage_usage, 1));
            PD_PUSH(c->arena, usage->users, index);
            if (pd_step_writes(c, planned, k))
                PD_PUSH(c->arena, usage->writers, index);
            after->work += pd_step_is_exchange(&planned->step) ? 0 : (double)storage->size_bytes;
        }
    }
    return survey;
}
