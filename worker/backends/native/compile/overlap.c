#include "worker/backends/native/compile/overlap.h"

#include "ir/markers.h"

// The cores of a group must agree on what runs in the background, which they do if they all take the same steps.
static bool do_cores_keep_in_step(const pd_compiler *c, const pd_op *function) {
    pd_ops ops = pd_op_nested(function, c->arena);
    for (size_t k = 0; k < ops.count; k++)
        if (pd_op_attr(ops.items[k], PD_ATTR_NAME_UNMERGED))
            return false;
    for (size_t k = 0; k < c->steps.count; k++)
        if (pd_routine_named(c->steps.items[k].step.callee) == &pd_routine_check_in)
            return false;
    return true;
}

static bool can_overlap(pd_native_step_kind kind) {
    return kind == PD_STEP_ALL_REDUCE || kind == PD_STEP_REDUCE_SCATTER || kind == PD_STEP_ALL_GATHER ||
           kind == PD_STEP_ALL_TO_ALL;
}

static pd_step_nesting *find_nesting(const pd_compiler *c) {
    size_t *ends = PD_NEW(c->arena, size_t, c->steps.count); // Past the steps that control flow ties each to.
    for (size_t index = 0; index < c->steps.count; index++) {
        const pd_native_step *step = &c->steps.items[index].step;
        for (size_t k = 0; pd_step_is_jump(step) && k < step->numbers.count; k++) {
            size_t target = (size_t)step->numbers.items[k], first = PD_MIN(index, target);
            ends[first] = PD_MAX(ends[first], PD_MAX(index + 1, target));
        }
        if (step->kind == PD_STEP_FOR_EACH)
            ends[index] = (size_t)step->numbers.items[PD_FOR_EACH_END];
    }
    pd_step_nesting *nesting = PD_NEW(c->arena, pd_step_nesting, c->steps.count);
    for (size_t index = 0, end = 0, trips_end = 0; index < c->steps.count; index++) {
        const pd_native_step *step = &c->steps.items[index].step;
        nesting[index].outermost = index < end ? nesting[index - 1].outermost : index;
        nesting[index].for_each = index < trips_end ? nesting[index - 1].for_each : index;
        end = PD_MAX(end, ends[index]);
        nesting[index].is_nested = index < end;
        if (step->kind == PD_STEP_FOR_EACH)
            trips_end = PD_MAX(trips_end, (size_t)step->numbers.items[PD_FOR_EACH_END]);
    }
    return nesting;
}

// Past a jump it is not known which step comes next. So an exchange within a loop or branch ends before the next jump,
// and one outside ends before the whole of a loop or branch that uses its memory.
static size_t *find_waiters(pd_compiler *c, const pd_step_nesting *nesting) {
    size_t *waiters = PD_NEW(c->arena, size_t, c->steps.count);
    pd_map next_use = {c->arena}; // For each root storage, the nearest later step that uses it.
    size_t next_jump = c->steps.count;
    for (size_t index = c->steps.count; index-- > 0;) {
        pd_planned_step *planned = &c->steps.items[index];
        size_t waiter = nesting[index].is_nested ? next_jump : c->steps.count;
        for (size_t k = 0; k < planned->places.count; k++) {
            size_t user = (size_t)pd_map_get(&next_use, pd_storage_root(planned->places.items[k].storage));
            if (user)
                waiter = PD_MIN(waiter, nesting[index].is_nested ? nesting[user].for_each : nesting[user].outermost);
        }
        for (size_t k = 0; k < planned->places.count; k++)
            pd_map_put(&next_use, pd_storage_root(planned->places.items[k].storage), (void *)index);
        if (pd_step_is_jump(&planned->step))
            next_jump = index;
        waiters[index] = waiter;
    }
    return waiters;
}

// A small exchange is over about as soon as another thread has woken, unless it finds the link busy with large ones.
// It joins those if it is needed no sooner than they are.
static void mark_overlapping(pd_compiler *c, const pd_step_nesting *nesting, const size_t *waiters) {
    size_t busy_until = 0;
    for (size_t index = 0; index < c->steps.count; index++) {
        pd_planned_step *planned = &c->steps.items[index];
        size_t waiter = waiters[index];
        if (waiter <= index + 1 || !can_overlap(planned->step.kind))
            continue;
        if (pd_exchange_is_large(planned))
            busy_until = PD_MAX(busy_until, waiter);
        else if (nesting[index].is_nested || busy_until <= index || waiter < busy_until)
            continue;
        planned->step.may_overlap = true;
        if (waiter < c->steps.count) {
            int32_t *awaited = &c->steps.items[waiter].step.awaited;
            *awaited = PD_MAX(*awaited, (int32_t)index + 1);
        }
        for (size_t k = 0; k < planned->places.count; k++) {
            pd_storage *storage = pd_storage_root(planned->places.items[k].storage);
            storage->end_step = PD_MAX(storage->end_step, waiter);
        }
    }
}

void pd_overlap_exchanges(pd_compiler *c, const pd_op *function, pd_schedule *schedule) {
    if (!do_cores_keep_in_step(c, function))
        return;
    const pd_step_nesting *nesting = find_nesting(c);
    mark_overlapping(c, nesting, find_waiters(c, nesting));
    size_t end = c->steps.count; // Of the steps up to the last exchange that overlaps.
    while (end > 0 && !c->steps.items[end - 1].step.may_overlap)
        end--;
    if (end == 0 || nesting[end - 1].is_nested)
        return;
    schedule->postponed_start = (int32_t)end;
    pd_survey survey = pd_survey_steps(c, nesting);
    pd_choose_postponed(c, &survey, schedule);
    if (schedule->postponed.count > 0)
        pd_choose_delayed(c, &survey, schedule);
    pd_choose_early_gathers(c, &survey, schedule);
}
