// The memory that a core's calls work in.
#include "worker/backends/native/run/program.h"

void pd_workspace_release(pd_workspace *space) {
    pd_pool_destroy(&space->pool);
    pd_background_destroy(&space->background);
    pd_pages_release(&space->scratch);
    pd_pages_release(&space->lasting);
    pd_pages_release(&space->pointers);
    pd_pages_release(&space->task_scratch);
    pd_pages_release(&space->trips);
    pd_pages_release(&space->converted);
}

void pd_workspace_forget(pd_workspace *space, const pd_loaded *program) {
    enum { NEGLIGIBLE_BYTES = 4 << 20 };
    if (space->scratch.size_bytes > NEGLIGIBLE_BYTES &&
        space->scratch.size_bytes == (size_t)program->schedule.scratch_bytes) {
        pd_pages_release(&space->scratch);
        space->has_gathered = false;
    }
    if (program->schedule.lasting.count > 0 && space->postponed_left == 0)
        pd_pages_release(&space->lasting);
    if (space->trips.size_bytes > NEGLIGIBLE_BYTES && program->schedule.trip_bytes > 0)
        pd_pages_release(&space->trips);
    if (space->converted.size_bytes > NEGLIGIBLE_BYTES && program->schedule.layouts.count > 0)
        pd_pages_release(&space->converted);
}

static size_t converted_bytes(const pd_buffer *buffer, const pd_layout *layout) {
    return pd_layout_equal(&buffer->layout, layout) ? 0 : (pd_shape_bytes(&buffer->tensor.shape) + 63) / 64 * 64;
}

// One buffer may be passed twice, so all have their final layouts before any address is taken.
static pd_status bind_buffers(const pd_backend_call *call, pd_workspace *space, void **bases) {
    static const pd_layout row_major;
    const pd_loaded *program = call->program;
    const pd_schedule *schedule = &program->schedule;
    for (int32_t k = 0; k < schedule->result_count; k++)
        PD_TRY(pd_buffer_keep_layout(call->results[k], &row_major));
    for (int32_t k = 0; k < schedule->argument_count; k++)
        PD_TRY(pd_buffer_keep_layout(call->arguments[k], &program->argument_layouts[k]->layout));
    size_t size_bytes = 0;
    for (int32_t k = 0; k < schedule->argument_count; k++)
        size_bytes += converted_bytes(call->arguments[k], &program->argument_layouts[k]->layout);
    PD_TRY(pd_pages_reserve(&space->converted, size_bytes));

    char *converted = space->converted.data;
    for (int32_t k = 0; k < schedule->argument_count; k++) {
        size_bytes = converted_bytes(call->arguments[k], &program->argument_layouts[k]->layout);
        if (size_bytes > 0)
            program->kernels[program->argument_layouts[k]->kernel](
                (void *[]){call->arguments[k]->tensor.data, converted}, 0, 1);
        *bases++ = size_bytes > 0 ? converted : call->arguments[k]->tensor.data;
        converted += size_bytes;
    }
    for (int32_t k = 0; k < schedule->result_count; k++)
        *bases++ = call->results[k]->tensor.data;
    return NULL;
}

static pd_status bind_lasting(const pd_schedule *schedule, pd_workspace *space, bool outlasts_call, void **bases) {
    int64_t size_bytes = 0;
    for (size_t k = 0; outlasts_call && k < schedule->lasting.count; k++)
        size_bytes += pd_trip_aligned(schedule->lasting.items[k].size_bytes);
    PD_TRY(pd_pages_reserve(&space->lasting, (size_t)size_bytes));
    void **own = bases + pd_schedule_lasting_base(schedule, 0);
    for (size_t k = 0, offset = 0; k < schedule->lasting.count; k++) {
        const pd_lasting_memory *each = &schedule->lasting.items[k];
        own[k] =
            outlasts_call ? (char *)space->lasting.data + offset : (char *)bases[each->home_base] + each->home_offset;
        offset += (size_t)pd_trip_aligned(each->size_bytes);
    }
    return NULL;
}

pd_status pd_workspace_bind(pd_workspace *space, const pd_backend_call *call, bool postpones) {
    const pd_loaded *program = call->program;
    const pd_schedule *schedule = &program->schedule;
    size_t thread_count = (size_t)space->thread_count;
    PD_TRY(pd_pages_reserve(&space->scratch, (size_t)schedule->scratch_bytes));
    PD_TRY(pd_pages_reserve(&space->task_scratch, thread_count * program->task_scratch_bytes));
    PD_TRY(pd_pages_reserve(&space->pointers, (thread_count + 1) * pd_pointer_count(program) * sizeof(void *)));
    PD_TRY(pd_pages_reserve(&space->trips, thread_count * (size_t)schedule->trip_bytes));
    void **bases = space->pointers.data;
    bases[PD_BASE_SCRATCH] = space->scratch.data;
    bases[PD_BASE_CONSTANTS] = program->constants.data;
    bases[PD_BASE_MEMBER] = (void *)&call->member;
    PD_TRY(bind_buffers(call, space, bases + PD_BASE_ARGUMENTS));
    return bind_lasting(schedule, space, postpones || space->postponed_left > 0, bases);
}
