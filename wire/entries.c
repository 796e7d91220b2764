#include "wire/entries.h"

static PD_RECORD(box_record, pd_entry_box, PD_FIELD(pd_entry_box, id, I64), PD_FIELD(pd_entry_box, host, I32),
                 PD_FIELD(pd_entry_box, core, I32), PD_FIELD(pd_entry_box, dtype, I32),
                 PD_LIST(pd_entry_box, numbers, I64));
static PD_RECORD(entry_record, pd_entry, PD_FIELD(pd_entry, kind, I32), PD_FIELD(pd_entry, position, I64),
                 PD_LIST(pd_entry, ids, I64), PD_NESTED_LIST(pd_entry, boxes, box_record),
                 PD_FIELD(pd_entry, data, BYTES), PD_FIELD(pd_entry, path, STRING), PD_FIELD(pd_entry, address, I64),
                 PD_FIELD(pd_entry, waits_for_disk, BOOL), PD_FIELD(pd_entry, plan, I32),
                 PD_FIELD(pd_entry, first_step, I64), PD_FIELD(pd_entry, step_count, I64),
                 PD_FIELD(pd_entry, forbids_overlap, BOOL), PD_FIELD(pd_entry, may_postpone, BOOL),
                 PD_FIELD(pd_entry, is_continued, BOOL));
PD_RECORD(pd_batch_record, pd_batch, PD_NESTED_LIST(pd_batch, entries, entry_record));

static PD_RECORD(problem_record, pd_problem, PD_FIELD(pd_problem, code, I32), PD_FIELD(pd_problem, file, STRING),
                 PD_FIELD(pd_problem, line, I32), PD_FIELD(pd_problem, column, I32),
                 PD_FIELD(pd_problem, message, STRING), PD_FIELD(pd_problem, notes, STRING));
PD_RECORD(pd_problems_record, pd_problems, PD_NESTED_LIST(pd_problems, problems, problem_record));

static PD_RECORD(result_record, pd_entry_result, PD_FIELD(pd_entry_result, position, I64),
                 PD_FIELD(pd_entry_result, data, BYTES), PD_NESTED(pd_entry_result, failure, pd_problems_record),
                 PD_FIELD(pd_entry_result, is_abandoned, BOOL), PD_FIELD(pd_entry_result, busy_ns, I64),
                 PD_FIELD(pd_entry_result, waited_ns, I64), PD_FIELD(pd_entry_result, input_ns, I64));
PD_RECORD(pd_acknowledgement_record, pd_acknowledgement, PD_NESTED_LIST(pd_acknowledgement, results, result_record),
          PD_FIELD(pd_acknowledgement, busy_ns, I64));

PD_RECORD(pd_get_part_record, pd_get_part, PD_FIELD(pd_get_part, position, I64), PD_FIELD(pd_get_part, part, I64),
          PD_FIELD(pd_get_part, offset, I64), PD_FIELD(pd_get_part, data, BYTES));
PD_RECORD(pd_host_transfer_record, pd_host_transfer, PD_FIELD(pd_host_transfer, position, I64),
          PD_FIELD(pd_host_transfer, member, I32), PD_FIELD(pd_host_transfer, number, I64),
          PD_FIELD(pd_host_transfer, channel, I64), PD_FIELD(pd_host_transfer, is_send, BOOL),
          PD_FIELD(pd_host_transfer, shape, SHAPE), PD_FIELD(pd_host_transfer, data, BYTES));

static size_t rank_of(const pd_entry_box *box) { return box->numbers.count / 3; }

pd_shape pd_entry_box_shape(const pd_entry_box *box) {
    return (pd_shape){box->dtype, pd_dims_from(box->numbers.items, rank_of(box))};
}

pd_box pd_entry_box_part(const pd_entry_box *box) {
    size_t rank = rank_of(box);
    return (pd_box){pd_dims_from(box->numbers.items + rank, rank), pd_dims_from(box->numbers.items + 2 * rank, rank)};
}

size_t pd_entry_box_bytes(const pd_entry_box *box) {
    size_t size_bytes = pd_dtype_bytes(box->dtype);
    for (size_t i = 2 * rank_of(box); i < box->numbers.count; i++)
        size_bytes *= (size_t)box->numbers.items[i];
    return size_bytes;
}
