#include "wire/messages.h"

#include <endian.h>
#include <string.h>

enum { MAX_PROBLEMS = 100 };

static const pd_record nothing_record = {.name = "nothing"};
static PD_RECORD(hello_record, pd_hello, PD_FIELD(pd_hello, host, I32), PD_FIELD(pd_hello, lane, I32),
                 PD_FIELD(pd_hello, machine, STRING), PD_FIELD(pd_hello, process, I32),
                 PD_FIELD(pd_hello, free_bytes, I64));
static PD_RECORD(pong_record, pd_pong, PD_FIELD(pd_pong, progress, I64), PD_FIELD(pd_pong, is_working, BOOL),
                 PD_FIELD(pd_pong, is_leaving, BOOL), PD_FIELD(pd_pong, places, STRING),
                 PD_FIELD(pd_pong, free_bytes, I64));
static PD_RECORD(block_record, pd_member_block, PD_FIELD(pd_member_block, first_host, I32),
                 PD_FIELD(pd_member_block, host_count, I32), PD_FIELD(pd_member_block, members_per_host, I32));
static PD_RECORD(members_record, pd_launch_members, PD_LIST(pd_launch_members, members, I32),
                 PD_NESTED_LIST(pd_launch_members, blocks, block_record), PD_FIELD(pd_launch_members, action, I32));
static PD_RECORD(setup_record, pd_setup, PD_NESTED(pd_setup, backend, pd_backend_choice_record),
                 PD_FIELD(pd_setup, core_count, I32), PD_NESTED(pd_setup, spread, pd_spread_record),
                 PD_FIELD(pd_setup, traces, BOOL), PD_FIELD(pd_setup, store_path, STRING),
                 PD_FIELD(pd_setup, store_name, STRING), PD_FIELD(pd_setup, keeper, U64),
                 PD_FIELD(pd_setup, keeper_wait_ms, I64));
static PD_RECORD(facts_record, pd_host_facts, PD_FIELD(pd_host_facts, reaches_store, BOOL),
                 PD_FIELD(pd_host_facts, version, STRING), PD_FIELD(pd_host_facts, memory_bytes, I64),
                 PD_FIELD(pd_host_facts, keeper_path, STRING));
static PD_RECORD(bound_record, pd_bound_buffer, PD_FIELD(pd_bound_buffer, buffer, I32),
                 PD_FIELD(pd_bound_buffer, is_written, BOOL), PD_FIELD(pd_bound_buffer, is_overwritten, BOOL));
static PD_RECORD(load_record, pd_load, PD_FIELD(pd_load, host_plan, BYTES),
                 PD_NESTED_LIST(pd_load, launches, members_record), PD_NESTED_LIST(pd_load, bound, bound_record),
                 PD_FIELD(pd_load, feed, BYTES));
static PD_RECORD(loaded_record, pd_load_reply, PD_FIELD(pd_load_reply, target, DIGEST),
                 PD_LIST(pd_load_reply, missing, I32), PD_FIELD(pd_load_reply, cpu_target, DIGEST),
                 PD_FIELD(pd_load_reply, encoded_target, BYTES));
static PD_RECORD(size_record, pd_loaded_plan_size, PD_FIELD(pd_loaded_plan_size, code_bytes, I64),
                 PD_FIELD(pd_loaded_plan_size, scratch_bytes, I64), PD_FIELD(pd_loaded_plan_size, postponing, U64),
                 PD_FIELD(pd_loaded_plan_size, overlapping, U64));
static PD_RECORD(build_record, pd_build_order, PD_FIELD(pd_build_order, program, I32),
                 PD_FIELD(pd_build_order, returns_code, BOOL));
static PD_RECORD(code_record, pd_code, PD_FIELD(pd_code, program, I32), PD_FIELD(pd_code, code, BYTES),
                 PD_FIELD(pd_code, was_compiled, BOOL), PD_FIELD(pd_code, compile_ns, I64));
static PD_RECORD(outcome_record, pd_outcome, PD_FIELD(pd_outcome, data, BYTES));
static PD_RECORD(copy_record, pd_copy_order, PD_FIELD(pd_copy_order, folder, STRING),
                 PD_FIELD(pd_copy_order, step, I64), PD_FIELD(pd_copy_order, previous_step, I64),
                 PD_FIELD(pd_copy_order, name, STRING), PD_FIELD(pd_copy_order, offset, I64),
                 PD_FIELD(pd_copy_order, data, BYTES));
static PD_RECORD(key_value_record, pd_key_value, PD_FIELD(pd_key_value, key, BYTES),
                 PD_FIELD(pd_key_value, value, BYTES), PD_FIELD(pd_key_value, is_present, BOOL));

#define failed_record pd_problems_record
#define batch_record pd_batch_record
#define acknowledgement_record pd_acknowledgement_record
#define part_record pd_get_part_record
#define transfer_record pd_host_transfer_record
#define trace_record pd_trace_record
#define registration_record pd_registration_record
#define devices_record pd_device_order_record
#define submission_record pd_submission_record
#define progress_record pd_job_progress_record
#define compile_record pd_compile_order_record
#define launch_record pd_launch_order_record

static const pd_message_type types[PD_MESSAGE_KIND_COUNT] = {
#define ROW(kind, member, lane, reply)                                                                                 \
    [PD_MESSAGE_##kind] = {#kind, &member##_record, PD_LANE_##lane, PD_MESSAGE_##reply},
    PD_MESSAGES(ROW)
#undef ROW
};

// Its numbers are little-endian.
typedef struct {
    char magic[2];
    uint16_t version;
    uint32_t kind;
    uint32_t id;
    uint32_t plan;
} header_fields;

_Static_assert(sizeof(header_fields) == sizeof(pd_frame_header), "the header has no padding");

const pd_message_type *pd_message_type_of(pd_message_kind kind) { return &types[kind]; }

pd_status pd_message_encode(const pd_message *message, pd_arena *arena, pd_frame_header *out_header,
                            pd_bytes *out_body) {
    header_fields header = {{'P', 'D'},
                            htole16(PD_PROTOCOL_VERSION),
                            htole32(message->kind),
                            htole32(message->id),
                            htole32((uint32_t)message->plan)};
    memcpy(out_header, &header, sizeof header);
    // Every member of the union starts where `hello` does.
    *out_body = pd_record_encode(types[message->kind].record, &message->hello, arena);
    if (out_body->size > PD_MAX_MESSAGE_BYTES - sizeof header)
        return pd_error(PD_ERROR_LIMIT,
                        "a %s message would hold %zu bytes, and the limit is %d; pass large constants as arguments",
                        types[message->kind].name, out_body->size, PD_MAX_MESSAGE_BYTES);
    return NULL;
}

pd_status pd_message_decode(pd_bytes frame, pd_arena *arena, pd_message *out_message) {
    header_fields header = {0};
    if (frame.size)
        memcpy(&header, frame.data, PD_MIN(frame.size, sizeof header));
    if (frame.size < offsetof(header_fields, kind) || memcmp(header.magic, "PD", 2) != 0)
        return pd_error(PD_ERROR_INVALID, "the message is not in podium's protocol");
    if (le16toh(header.version) != PD_PROTOCOL_VERSION)
        return pd_error(PD_ERROR_UNSUPPORTED,
                        "the other side speaks version %d of the protocol, and this podium speaks version %d; "
                        "install the same podium on every host",
                        le16toh(header.version), PD_PROTOCOL_VERSION);
    uint32_t kind = le32toh(header.kind);
    if (frame.size < sizeof header || kind == PD_MESSAGE_NONE || kind >= PD_MESSAGE_KIND_COUNT)
        return pd_error(PD_ERROR_INVALID, "the message is of no known kind");
    memset(out_message, 0, sizeof *out_message);
    out_message->kind = kind;
    out_message->id = le32toh(header.id);
    out_message->plan = (int32_t)le32toh(header.plan);
    pd_bytes body = {(const char *)frame.data + sizeof header, frame.size - sizeof header};
    PD_TRY_NOTE(pd_record_decode(types[kind].record, body, arena, &out_message->hello), "in a %s message",
                types[kind].name);
    return NULL;
}

pd_problems pd_problems_from_failure(const pd_failure *failure, pd_arena *arena) {
    pd_problems list = {0};
    for (; failure && list.problems.count < MAX_PROBLEMS; failure = failure->next)
        PD_PUSH(arena, list.problems,
                (pd_problem){failure->code, failure->location.file, failure->location.line, failure->location.column,
                             failure->message, failure->notes});
    return list;
}

static pd_status problem_to_failure(const pd_problem *problem) {
    bool is_known = problem->code >= PD_ERROR_INVALID && problem->code <= PD_ERROR_INTERNAL;
    pd_failure *failure =
        pd_error_at((pd_location){problem->file, problem->line, problem->column},
                    is_known ? problem->code : PD_ERROR_INTERNAL, "%s", problem->message ? problem->message : "");
    static const char prefix[] = "note: ";
    for (const char *line = problem->notes; line && *line;) {
        if (!strncmp(line, prefix, strlen(prefix)))
            line += strlen(prefix);
        size_t length = strcspn(line, "\n");
        failure = pd_failure_note(failure, "%.*s", (int)length, line);
        line += length + (line[length] == '\n');
    }
    return failure;
}

pd_status pd_problems_to_failure(const pd_problems *problems) {
    pd_failure *failure = NULL;
    for (size_t i = 0; i < PD_MIN(problems->problems.count, (size_t)MAX_PROBLEMS); i++)
        failure = pd_failure_join(failure, problem_to_failure(&problems->problems.items[i]));
    return failure ? failure : pd_error(PD_ERROR_INTERNAL, "a worker failed and gave no reason");
}
