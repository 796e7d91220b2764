#include "worker/backends/native/schedule.h"

#include <string.h>

static PD_RECORD(step_record, pd_native_step, PD_FIELD(pd_native_step, kind, I32), PD_LIST(pd_native_step, places, I64),
                 PD_LIST(pd_native_step, numbers, I64), PD_LIST(pd_native_step, members, I32),
                 PD_FIELD(pd_native_step, callee, STRING), PD_FIELD(pd_native_step, settings, BYTES),
                 PD_FIELD(pd_native_step, may_overlap, BOOL), PD_FIELD(pd_native_step, may_be_postponed, BOOL),
                 PD_FIELD(pd_native_step, may_be_early, BOOL), PD_LIST(pd_native_step, saved, I32),
                 PD_FIELD(pd_native_step, awaited, I32), PD_FIELD(pd_native_step, most_threads, I32),
                 PD_FIELD(pd_native_step, name, STRING), PD_FIELD(pd_native_step, location.file, STRING),
                 PD_FIELD(pd_native_step, location.line, I32), PD_FIELD(pd_native_step, location.column, I32));

static PD_RECORD(layout_record, pd_argument_layout, PD_FIELD(pd_argument_layout, argument, I32),
                 PD_FIELD(pd_argument_layout, layout.dims, DIMS), PD_FIELD(pd_argument_layout, layout.strides, DIMS),
                 PD_FIELD(pd_argument_layout, kernel, I32));

static PD_RECORD(moved_record, pd_moved_step, PD_FIELD(pd_moved_step, step, I32), PD_FIELD(pd_moved_step, due, I32));

static PD_RECORD(lasting_record, pd_lasting_memory, PD_FIELD(pd_lasting_memory, size_bytes, I64),
                 PD_FIELD(pd_lasting_memory, home_base, I64), PD_FIELD(pd_lasting_memory, home_offset, I64));

static PD_RECORD(schedule_record, pd_schedule, PD_LIST(pd_schedule, objects, BYTES),
                 PD_FIELD(pd_schedule, kernel_count, I32), PD_NESTED_LIST(pd_schedule, steps, step_record),
                 PD_FIELD(pd_schedule, constant_bytes, I64), PD_FIELD(pd_schedule, scratch_bytes, I64),
                 PD_FIELD(pd_schedule, trip_bytes, I64), PD_FIELD(pd_schedule, argument_count, I32),
                 PD_FIELD(pd_schedule, result_count, I32), PD_NESTED_LIST(pd_schedule, layouts, layout_record),
                 PD_NESTED_LIST(pd_schedule, postponed, moved_record), PD_FIELD(pd_schedule, postponed_start, I32),
                 PD_NESTED_LIST(pd_schedule, lasting, lasting_record),
                 PD_NESTED_LIST(pd_schedule, delayed, moved_record), PD_NESTED_LIST(pd_schedule, early, moved_record));

void *pd_schedule_encode(const pd_schedule *schedule, pd_arena *arena, size_t *out_size) {
    PD_AUTO(pd_arena) *scratch = pd_arena_create();
    pd_bytes record = pd_record_encode(&schedule_record, schedule, scratch);
    uint64_t record_bytes = record.size;
    *out_size = (size_t)schedule->constant_bytes + record.size + sizeof record_bytes;
    char *code = pd_arena_allocate(arena, *out_size, 1);
    memcpy(code + schedule->constant_bytes, record.data, record.size);
    memcpy(code + schedule->constant_bytes + record.size, &record_bytes, sizeof record_bytes);
    return code;
}

pd_status pd_schedule_decode(pd_bytes code, pd_arena *arena, pd_schedule *out_schedule, pd_bytes *out_constants) {
    uint64_t record_bytes = UINT64_MAX;
    size_t size = code.size - PD_MIN(code.size, sizeof record_bytes);
    if (size > 0)
        memcpy(&record_bytes, (const char *)code.data + size, sizeof record_bytes);
    if (record_bytes > size)
        return pd_error(PD_ERROR_INVALID, "the code is cut short");
    *out_constants = (pd_bytes){code.data, size - record_bytes};
    pd_bytes record = {(const char *)code.data + out_constants->size, record_bytes};
    return pd_record_decode(&schedule_record, record, arena, out_schedule);
}

pd_label pd_schedule_kernel_name(int32_t kernel) {
    pd_label name;
    snprintf(name.text, sizeof name.text, "kernel%d", kernel);
    return name;
}
