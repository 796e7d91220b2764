#include "client/fitting.h"

#include <ctype.h>
#include <string.h>

#include "client/display.h"
#include "client/view/memory.h"

enum { MOST_COPIES = 2 }; // Of a value, as the back end rewrites a program.

// `type` starts with an element's type. Narrow ones may be widened.
static size_t most_element_bytes(pd_bytes type) {
    if (type.size > 0 && *(const char *)type.data == 'c')
        return pd_dtype_bytes(PD_C128);
    return pd_dtype_bytes(memmem(type.data, PD_MIN(type.size, strlen("ui64")), "64", 2) ? PD_F64 : PD_F32);
}

// Of every tensor type that the text mentions.
static double mentioned_bytes(pd_bytes text) {
    const char *at = text.data, *end = at + text.size;
    double total = 0;
    while ((at = memmem(at, (size_t)(end - at), "tensor<", strlen("tensor<")))) {
        double elements = 1, size = 0;
        for (at += strlen("tensor<"); at < end && (isdigit((unsigned char)*at) || *at == 'x'); at++) {
            elements *= *at == 'x' ? size : 1;
            size = *at == 'x' ? 0 : 10 * size + (*at - '0');
        }
        total += elements * (double)most_element_bytes((pd_bytes){at, (size_t)(end - at)});
    }
    return total;
}

// Far more than the Plan needs. Laying its programs out takes longer than starting a small job, which this spares.
static double generous_bytes(const pd_plan *plan, pd_arena *arena) {
    double *mentioned = PD_NEW(arena, double, plan->programs.count), total = 0;
    for (size_t i = 0; i < plan->programs.count; i++)
        mentioned[i] = mentioned_bytes(plan->programs.items[i].text);
    for (const pd_plan_action *action = plan->actions.items; action < plan->actions.items + plan->actions.count;
         action++)
        for (size_t i = 0; action->kind == PD_ACTION_LAUNCH && i < action->calls.count; i++)
            total += MOST_COPIES * mentioned[action->calls.items[i].program];
    for (int32_t i = 0; i < (int32_t)plan->buffers.count; i++)
        total += (double)pd_shape_bytes(pd_plan_buffer_shape(plan, i));
    return total;
}

static pd_status refuse(const pd_held_value *largest, int64_t needed_bytes, int64_t available_bytes) {
    pd_failure *failure =
        pd_error(PD_ERROR_LIMIT, "there is not enough memory: the job needs %s, and its machines have %s in all",
                 pd_display_size(needed_bytes).text, pd_display_size(available_bytes).text);
    if (largest->location.file)
        failure =
            pd_failure_note(failure, "its largest value is %s (%s), from %s:%d", largest->name,
                            pd_display_size(largest->size_bytes).text, largest->location.file, largest->location.line);
    else if (largest->name)
        failure = pd_failure_note(failure, "its largest value is %s (%s)", largest->name,
                                  pd_display_size(largest->size_bytes).text);
    return pd_failure_note(failure, "`podium plan` says what each core holds; use a smaller batch or more machines");
}

pd_status pd_plans_check_fit(pd_session *session, const pd_plan *const *plans, size_t count) {
    int64_t available_bytes;
    PD_TRY(pd_session_memory_bytes(session, &available_bytes));
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    double bound_bytes = 0;
    for (size_t i = 0; available_bytes && i < count; i++)
        bound_bytes += generous_bytes(plans[i], arena);
    if (bound_bytes <= (double)available_bytes)
        return NULL;
    int64_t needed_bytes = 0;
    pd_held_value largest = {0};
    // A program that cannot be laid out counts for nothing here, and is refused when it is compiled.
    for (size_t i = 0; i < count; i++) {
        pd_plan_memory memory = pd_plan_memory_measure(plans[i], NULL, arena);
        needed_bytes += memory.total_bytes;
        for (const pd_device_peak *peak = memory.devices.items; peak < memory.devices.items + memory.devices.count;
             peak++)
            if (peak->largest.count && peak->largest.items[0].size_bytes > largest.size_bytes)
                largest = peak->largest.items[0];
    }
    return needed_bytes > available_bytes ? refuse(&largest, needed_bytes, available_bytes) : NULL;
}
