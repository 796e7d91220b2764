#include "worker/backends/native/compile/small_loops.h"

enum { MOST_STEPS = 48, MOST_ITERATIONS = 256, MOST_COPIED_BYTES = 1024 };

static bool is_small_kernel(const pd_kernel *kernel) {
    double iterations = 1;
    for (int loop = 0; loop < kernel->loop_count; loop++)
        iterations *= (double)kernel->loops[loop].extent;
    return iterations <= MOST_ITERATIONS;
}

static bool is_small(const pd_native_step *step, pd_kernel *const *kernels) {
    if (step->kind == PD_STEP_KERNEL)
        return is_small_kernel(kernels[step->numbers.items[0]]);
    return step->kind == PD_STEP_COPY ? step->numbers.items[0] <= MOST_COPIED_BYTES : pd_step_is_jump(step);
}

// The count of steps in the largest small loop that starts at `first`, or 0. A loop ends with the jump to its start.
static size_t small_loop_length(const pd_schedule *schedule, pd_kernel *const *kernels, size_t first) {
    size_t length = 0;
    for (size_t k = first; k < PD_MIN(schedule->steps.count, first + MOST_STEPS); k++) {
        const pd_native_step *step = &schedule->steps.items[k];
        if (!is_small(step, kernels))
            break;
        if (step->kind == PD_STEP_JUMP && step->numbers.items[0] == (int64_t)first)
            length = k + 1 - first;
    }
    return length;
}

static pd_native_step loop_step(pd_small_loop loop, size_t number, pd_arena *arena) {
    pd_native_step whole = {PD_STEP_LOOP, .name = "while", .location = loop.steps[loop.count - 1].location};
    PD_PUSH(arena, whole.numbers, (int64_t)number);
    for (const pd_native_step *step = loop.steps; step < loop.steps + loop.count; step++) {
        whole.awaited = PD_MAX(whole.awaited, step->awaited);
        for (size_t k = 0; k < step->places.count; k++)
            PD_PUSH(arena, whole.places, step->places.items[k]);
    }
    return whole;
}

static void renumber(pd_native_step *step, const int64_t *new_indices) {
    int64_t *numbers = step->numbers.items;
    for (size_t k = 0; pd_step_is_jump(step) && k < step->numbers.count; k++)
        numbers[k] = new_indices[numbers[k]];
    if (step->kind == PD_STEP_FOR_EACH)
        numbers[PD_FOR_EACH_END] = new_indices[numbers[PD_FOR_EACH_END]];
    step->awaited = (int32_t)new_indices[step->awaited];
}

static void renumber_moved(pd_moved_steps steps, const int64_t *new_indices) {
    for (size_t k = 0; k < steps.count; k++)
        steps.items[k] =
            (pd_moved_step){(int32_t)new_indices[steps.items[k].step], (int32_t)new_indices[steps.items[k].due]};
}

pd_small_loops pd_collapse_small_loops(pd_schedule *schedule, pd_kernel *const *kernels, size_t kernel_count,
                                       pd_arena *arena) {
    pd_small_loops loops = {0};
    pd_schedule collapsed = {0};
    int64_t *new_indices = PD_NEW(arena, int64_t, schedule->steps.count + 1);
    for (size_t k = 0; k < schedule->steps.count;) {
        pd_small_loop loop = {&schedule->steps.items[k], k, small_loop_length(schedule, kernels, k)};
        PD_PUSH(arena, collapsed.steps,
                loop.count > 0 ? loop_step(loop, kernel_count + loops.count, arena) : schedule->steps.items[k]);
        if (loop.count > 0)
            PD_PUSH(arena, loops, loop);
        k += PD_MAX(loop.count, (size_t)1);
        new_indices[k] = (int64_t)collapsed.steps.count;
    }
    for (size_t k = 0; k < collapsed.steps.count; k++)
        renumber(&collapsed.steps.items[k], new_indices);
    renumber_moved(schedule->postponed, new_indices);
    renumber_moved(schedule->delayed, new_indices);
    renumber_moved(schedule->early, new_indices);
    schedule->postponed_start = (int32_t)new_indices[schedule->postponed_start];
    schedule->steps = collapsed.steps;
    return loops;
}
