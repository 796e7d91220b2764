#include "simulation.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "check.h"

enum { LONGEST_DELAY_MS = 4, MAX_TICKS = 2000000 };

typedef struct letter {
    struct letter *next;
    int64_t due_ms;
    pd_message message;
} letter;

typedef struct {
    letter *first;
    letter *last;
} queue;

typedef struct {
    pd_plan plan;
    pd_load load;
    uint32_t built;
} loaded_share;

typedef struct {
    simulated_machine *machine;
    queue inboxes[PD_LANE_COUNT];
    queue outboxes[PD_LANE_COUNT];
    PD_VECTOR(uint32_t *) shards;
    pd_map shares;
    int64_t busy_until_ms;
    int64_t progress;
    bool has_abandoned;

    // Of the batch in progress.
    size_t next_entry;
    int64_t next_step;
    bool has_posted; // What other hosts need of it for this entry or step.
    char *watched;
    pd_acknowledgement answer;
} worker;

struct simulated_launch {
    pd_arena *arena;
    pd_coord *coord;
    worker *workers;
    pd_map posted; // What hosts send each other.
    int64_t next_tick_ms;
    pd_failure *failure;
};

pd_plan *simulated_plan(int32_t core_count, int64_t width, bool is_fussy) {
    pd_plan *plan = pd_plan_create();
    pd_arena *arena = plan->arena;
    PD_PUSH(arena, plan->shapes, (pd_shape){PD_I32, PD_DIMS(width)});
    pd_plan_tensor tensors[] = {{"arg0", PD_ROLE_CARRIED, {PD_I32, PD_DIMS(core_count * width)}},
                                {"arg1", PD_ROLE_CARRIED, plan->shapes.items[0]},
                                {"result0", PD_ROLE_RESULT, {PD_I32, PD_DIMS(core_count * width)}}};
    pd_plan_action launch = {PD_ACTION_LAUNCH, core_count, .name = is_fussy ? "fussy" : NULL};
    for (int32_t core = 0; core < core_count; core++) {
        PD_PUSH(arena, plan->devices, (pd_plan_device){"", 0, core});
        pd_indices buffers = {0};
        for (int kind = 0; kind < SIMULATED_BUFFERS; kind++) {
            pd_region_copy region = {PD_DIMS(kind == SIMULATED_WEIGHTS ? 0 : core * width), PD_DIMS(0), PD_DIMS(width)};
            PD_PUSH(arena, tensors[kind].pieces,
                    (pd_plan_piece){(int32_t)plan->buffers.count, pd_plan_add_region(plan, &region)});
            PD_PUSH(arena, buffers, (int32_t)plan->buffers.count);
            PD_PUSH(arena, plan->buffers, (pd_plan_buffer){core, 0});
        }
        PD_PUSH(arena, launch.calls, (pd_plan_call){core, core % SIMULATED_PROGRAMS, {buffers.items, 2}, buffers});
    }
    for (int program = 0; program < SIMULATED_PROGRAMS; program++)
        PD_PUSH(arena, plan->programs, (pd_plan_program){{pd_arena_copy(arena, &(char){(char)program}, 1), 1}});
    PD_PUSH(arena, plan->actions, launch);
    PD_PUSH(arena, plan->arguments, tensors[SIMULATED_STATE]);
    PD_PUSH(arena, plan->arguments, tensors[SIMULATED_WEIGHTS]);
    PD_PUSH(arena, plan->results, tensors[SIMULATED_RESULT]);
    return plan;
}

uint32_t simulated_contribution(int32_t member, uint32_t *const buffers[SIMULATED_BUFFERS]) {
    return (buffers[SIMULATED_STATE][0] + 7 * buffers[SIMULATED_WEIGHTS][0] + 1) * (uint32_t)(2 * member + 1);
}

void simulated_step(uint32_t total, int64_t step, int64_t width, uint32_t *const buffers[SIMULATED_BUFFERS]) {
    for (int64_t i = 0; i < width; i++) {
        buffers[SIMULATED_STATE][i] = 3 * buffers[SIMULATED_STATE][i] + buffers[SIMULATED_WEIGHTS][i] + (uint32_t)step;
        buffers[SIMULATED_WEIGHTS][i] = 5 * buffers[SIMULATED_WEIGHTS][i] + total;
        buffers[SIMULATED_RESULT][i] = buffers[SIMULATED_STATE][i] ^ total;
    }
}

bool simulated_step_fails(uint32_t total) { return (total * 2654435761U) >> 30 == 1; }

static bool has_room(pd_snapshot_store *store, int64_t size_bytes) {
    (void)size_bytes;
    return !((simulation *)store)->is_store_full;
}

static void resize(pd_bytes *file, int64_t size_bytes) {
    *file = (pd_bytes){realloc((void *)file->data, (size_t)size_bytes + 1), (size_t)size_bytes};
}

static pd_bytes part_of(pd_bytes *file, int64_t offset, size_t size_bytes, bool is_written) {
    if (is_written && file->size < (size_t)offset + size_bytes)
        resize(file, offset + (int64_t)size_bytes);
    assert_true((size_t)offset + size_bytes <= file->size);
    return (pd_bytes){(const char *)file->data + offset, size_bytes};
}

static void resize_file(pd_snapshot_store *store, int32_t file, int64_t size_bytes) {
    resize(&((simulation *)store)->files[file], size_bytes);
}

static pd_status write_file(pd_snapshot_store *store, int32_t file, int64_t offset, pd_bytes bytes) {
    memcpy((void *)part_of(&((simulation *)store)->files[file], offset, bytes.size, true).data, bytes.data, bytes.size);
    return NULL;
}

static pd_status read_file(pd_snapshot_store *store, int32_t file, int64_t offset, void *data, size_t size_bytes) {
    memcpy(data, part_of(&((simulation *)store)->files[file], offset, size_bytes, false).data, size_bytes);
    return NULL;
}

static pd_bytes *open_file(simulation *self, const worker *host, const char *path) {
    assert_int_equal(!strcmp(path, "kept"), host->machine->is_far);
    return host->machine->is_far ? &host->machine->kept : &self->files[strtol(path, NULL, 10)];
}

// A lane keeps its order, however long each message takes.
static void send_letter(simulation *self, queue *lane, int64_t time_ms, const pd_message *message) {
    pd_arena *arena = self->launch->arena;
    pd_frame_header header;
    pd_bytes body;
    assert_ok(pd_message_encode(message, arena, &header, &body));
    char *frame = pd_arena_allocate(arena, sizeof header + body.size, 1);
    memcpy(mempcpy(frame, &header, sizeof header), body.data, body.size);
    letter *sent = PD_NEW(arena, letter, 1);
    assert_ok(pd_message_decode((pd_bytes){frame, sizeof header + body.size}, arena, &sent->message));
    sent->due_ms = time_ms + (int64_t)pd_random_below(&self->random, LONGEST_DELAY_MS);
    if (lane->first)
        lane->last->next = sent;
    else
        lane->first = sent;
    lane->last = sent;
    self->message_bytes += (int64_t)body.size;
    if (++self->message_count == self->fault_message) {
        uint64_t victim = pd_random_below(&self->random, (uint64_t)self->options.host_count);
        self->launch->workers[victim].machine->fault = self->fault;
    }
}

static const pd_message *due_message(const simulation *self, const queue *lane) {
    return lane->first && lane->first->due_ms <= self->now_ms ? &lane->first->message : NULL;
}

static void reply(simulation *self, worker *host, pd_lane lane, const pd_message *message) {
    if (!--self->dropped_reply)
        return;
    int64_t time_ms = lane == PD_LANE_CONTROL ? self->now_ms : PD_MAX(self->now_ms, host->busy_until_ms);
    for (int copies = 1 + !pd_random_below(&self->random, 16); copies; copies--)
        send_letter(self, &host->outboxes[lane], time_ms, message);
}

static uint32_t *shard_of(simulation *self, worker *host, int64_t id, int64_t width) {
    while (host->shards.count <= (size_t)id)
        PD_PUSH(self->launch->arena, host->shards, NULL);
    if (!host->shards.items[id]) {
        host->shards.items[id] = PD_NEW(self->launch->arena, uint32_t, width + 1) + 1;
        host->shards.items[id][-1] = (uint32_t)width;
    }
    assert_int_equal(host->shards.items[id][-1], width); // So an id is not used again before it has been freed.
    return host->shards.items[id];
}

static pd_bytes box_of(simulation *self, worker *host, const pd_entry_box *box) {
    const int64_t *numbers = box->numbers.items;
    assert_ptr_equal(host, &self->launch->workers[box->host]);
    return (pd_bytes){shard_of(self, host, box->id, numbers[0]) + numbers[1], pd_entry_box_bytes(box)};
}

static void forget_shard(worker *host, int64_t id) {
    if ((size_t)id < host->shards.count)
        host->shards.items[id] = NULL;
}

static void alias(simulation *self, worker *host, int64_t source, int64_t target) {
    const uint32_t *content = (size_t)source < host->shards.count ? host->shards.items[source] : NULL;
    forget_shard(host, target);
    if (content)
        memcpy(shard_of(self, host, target, content[-1]), content, content[-1] * sizeof *content);
}

typedef struct {
    int64_t replay_count, position, first, second;
} post_key;

static void *find_posted(simulation *self, post_key key) {
    return pd_map_get_bytes(&self->launch->posted, (pd_bytes){&key, sizeof key});
}

static void *post(simulation *self, post_key key, pd_bytes bytes) {
    void *kept = pd_arena_copy(self->launch->arena, bytes.data, bytes.size);
    pd_map_put_bytes(&self->launch->posted, (pd_bytes){&key, sizeof key}, kept);
    return kept;
}

// An entry is sent again to the same workers after a rewind, and its earlier exchanges must not be taken for new ones.
static post_key key_for(const simulation *self, const pd_entry *entry, int64_t first, int64_t second) {
    return (post_key){self->log->replay_from_ns, entry->position, first, second};
}

static pd_bytes end_of(simulation *self, worker *host, const pd_entry *entry, const pd_entry_box *box, bool is_target) {
    if (box->core != PD_IN_FILE)
        return box_of(self, host, box);
    return part_of(open_file(self, host, entry->path), box->id, pd_entry_box_bytes(box), is_target);
}

// This and the next return false while the host waits for another.
static bool copy_boxes(simulation *self, worker *host, const pd_entry *entry) {
    bool has_all = true;
    for (const pd_entry_box *pair = entry->boxes.items; pair < entry->boxes.items + entry->boxes.count; pair += 2) {
        post_key key = key_for(self, entry, pair[1].id, pair[1].numbers.items[1] * PD_MAX_HOSTS + pair[1].host);
        if (host == &self->launch->workers[pair[0].host] && !host->has_posted)
            post(self, key, end_of(self, host, entry, pair, false));
        if (host != &self->launch->workers[pair[1].host])
            continue;
        pd_bytes target = end_of(self, host, entry, pair + 1, true);
        has_all &= find_posted(self, key) != NULL;
        if (find_posted(self, key))
            memcpy((void *)target.data, find_posted(self, key), target.size);
    }
    host->has_posted = !has_all;
    return has_all;
}

static void find_buffers(simulation *self, worker *host, const loaded_share *share, const pd_entry *entry, size_t call,
                         uint32_t *out_buffers[SIMULATED_BUFFERS]) {
    for (size_t kind = 0; kind < SIMULATED_BUFFERS; kind++)
        out_buffers[kind] = shard_of(self, host, entry->ids.items[SIMULATED_BUFFERS * call + kind],
                                     share->plan.shapes.items->dims.at[0]);
}

static bool run_steps(simulation *self, worker *host, const pd_entry *entry, pd_entry_result *result) {
    const loaded_share *share = pd_map_get_bytes(&host->shares, (pd_bytes){&entry->plan, sizeof entry->plan});
    assert_non_null(share);
    assert_int_equal(share->built, (1U << share->plan.programs.count) - 1);
    const pd_plan_action *action = share->plan.actions.items;
    pd_indices members = share->load.launches.items->members;
    int64_t width = share->plan.shapes.items->dims.at[0];
    size_t shard_bytes = (size_t)width * sizeof(uint32_t), step_bytes = share->plan.results.count * shard_bytes;
    uint32_t *buffers[SIMULATED_BUFFERS];
    host->machine->was_denied_overlap = entry->forbids_overlap;
    if (!host->watched)
        host->watched = pd_arena_allocate(self->launch->arena, (size_t)entry->step_count, step_bytes);
    for (; host->next_step < entry->step_count; host->next_step++, host->has_posted = false, host->progress++) {
        post_key key = key_for(self, entry, host->next_step, -1);
        uint32_t *sum = find_posted(self, key); // The total, and how many have added to it.
        sum = sum ? sum : post(self, key, (pd_bytes){(uint32_t[2]){0}, 2 * sizeof(uint32_t)});
        for (size_t call = 0; call < members.count && !host->has_posted; call++, sum[1]++) {
            find_buffers(self, host, share, entry, call, buffers);
            sum[0] += simulated_contribution(members.items[call], buffers);
        }
        host->has_posted = true;
        if (sum[1] < (uint32_t)action->partition_count)
            return false;
        for (size_t call = 0; call < members.count; call++) {
            find_buffers(self, host, share, entry, call, buffers);
            simulated_step(sum[0], entry->first_step + host->next_step, width, buffers);
            if (step_bytes)
                memcpy(host->watched + (size_t)host->next_step * step_bytes + call * shard_bytes,
                       buffers[SIMULATED_RESULT], shard_bytes);
            if (!call && host->machine->flipped_at_step && !--host->machine->flipped_at_step)
                buffers[SIMULATED_WEIGHTS][host->machine->flipped_index] ^= 1;
        }
        if (action->name && !members.items[0] && simulated_step_fails(sum[0])) {
            static pd_problem problem = {PD_ERROR_INVALID, .message = "the step is refused"};
            result->failure = (pd_problems){{&problem, 1}};
            result->is_abandoned = members.count < (size_t)action->partition_count;
            break;
        }
    }
    result->data = (pd_bytes){PD_MOVE(host->watched), (size_t)entry->step_count * step_bytes};
    int64_t step_ms = self->step_ms + host->machine->extra_step_ms;
    result->busy_ns = entry->step_count * step_ms * 1000000 + 1;
    host->busy_until_ms = PD_MAX(host->busy_until_ms, self->now_ms) + entry->step_count * step_ms;
    host->next_step = host->has_posted = 0;
    return true;
}

static void get(simulation *self, worker *host, const pd_entry *entry, pd_entry_result *result) {
    pd_bytes box = box_of(self, host, entry->boxes.items);
    if (entry->path) {
        memcpy((void *)part_of(open_file(self, host, entry->path), entry->address, box.size, true).data, box.data,
               box.size);
        return;
    }
    if (box.size <= PD_INLINE_GET_BYTES) {
        result->data = (pd_bytes){pd_arena_copy(self->launch->arena, box.data, box.size), box.size};
        return;
    }
    for (pd_get_part part = {entry->position}; (size_t)part.offset < box.size; part.part++) {
        part.data =
            (pd_bytes){(const char *)box.data + part.offset, PD_MIN(box.size - (size_t)part.offset, PD_CHUNK_BYTES)};
        int64_t lag_ms = (int64_t)pd_random_below(&self->random, 100);
        send_letter(self, &host->outboxes[PD_LANE_DATA], self->now_ms + lag_ms,
                    &(pd_message){PD_MESSAGE_DATA, .part = part});
        part.offset += (int64_t)part.data.size;
    }
}

static bool carry_out(simulation *self, worker *host, const pd_entry *entry, pd_entry_result *result) {
    bool has_box = entry->boxes.count && entry->kind != PD_ENTRY_COPY;
    pd_bytes box = has_box ? box_of(self, host, entry->boxes.items) : (pd_bytes){"", 0};
    pd_bytes *file = entry->path ? open_file(self, host, entry->path) : &(pd_bytes){0};
    switch (entry->kind) {
    case PD_ENTRY_PUT:
        memcpy((void *)box.data, entry->path ? part_of(file, entry->address, box.size, false).data : entry->data.data,
               box.size);
        break;
    case PD_ENTRY_GET: get(self, host, entry, result); break;
    case PD_ENTRY_COPY: return copy_boxes(self, host, entry);
    case PD_ENTRY_RUN: return run_steps(self, host, entry, result);
    case PD_ENTRY_READ_FILE:
        memcpy((void *)box.data, part_of(file, entry->address, box.size, false).data, box.size);
        break;
    case PD_ENTRY_WRITE_FILE:
        memcpy((void *)part_of(file, entry->address, box.size, true).data, box.data, box.size);
        break;
    case PD_ENTRY_TRUNCATE_FILE: resize(file, entry->address); break;
    case PD_ENTRY_CHECKSUM:
        result->data = (pd_bytes){pd_arena_copy(self->launch->arena, pd_digest_of(box).bytes, 8), 8};
        break;
    case PD_ENTRY_ALIAS:
        for (size_t i = 0; i < entry->ids.count; i += 2)
            alias(self, host, entry->ids.items[i], entry->ids.items[i + 1]);
        break;
    case PD_ENTRY_FREE:
        for (size_t i = 0; i < entry->ids.count; i++)
            forget_shard(host, entry->ids.items[i]);
        break;
    case PD_ENTRY_UNLOAD: pd_map_put_bytes(&host->shares, (pd_bytes){&entry->plan, sizeof entry->plan}, NULL); break;
    }
    return true;
}

// A host may stop between any two entries, so that a fault finds batches half done.
static bool run_batch(simulation *self, worker *host, const pd_batch *batch, pd_acknowledgement *out_answer) {
    for (; host->next_entry < batch->entries.count && !host->has_abandoned; host->next_entry++) {
        pd_entry_result result = {batch->entries.items[host->next_entry].position};
        if (!pd_random_below(&self->random, 16) ||
            !carry_out(self, host, &batch->entries.items[host->next_entry], &result))
            return false;
        host->has_abandoned = result.is_abandoned;
        if (result.data.size || result.busy_ns)
            PD_PUSH(self->launch->arena, host->answer.results, result);
    }
    *out_answer = host->answer;
    host->answer = (pd_acknowledgement){0};
    host->next_entry = 0;
    host->machine->batch_count++;
    return true;
}

static uint32_t program_bit(const loaded_share *share, int32_t program) {
    return 1U << *(const char *)share->plan.programs.items[program].text.data;
}

static void load_share(simulation *self, worker *host, const pd_message *request, pd_load_reply *out_reply) {
    pd_arena *arena = self->launch->arena;
    pd_bytes key = {&request->plan, sizeof request->plan};
    assert_null(pd_map_get_bytes(&host->shares, key));
    loaded_share *share = PD_NEW(arena, loaded_share, 1);
    share->load = request->load;
    assert_ok(pd_record_decode(&pd_plan_record, request->load.host_plan, arena, &share->plan));
    pd_map_put_bytes(&host->shares, key, share);
    out_reply->target.bytes[0] = host->machine->target;
    for (int32_t program = 0; program < (int32_t)share->plan.programs.count; program++) {
        if (host->machine->cached & program_bit(share, program))
            share->built |= 1U << program;
        else
            PD_PUSH(arena, out_reply->missing, program);
    }
}

// A program's code is its host's target.
static void take_code(simulation *self, worker *host, const pd_message *request, pd_message *answer) {
    loaded_share *share = pd_map_get_bytes(&host->shares, (pd_bytes){&request->plan, sizeof request->plan});
    int32_t program = request->kind == PD_MESSAGE_BUILD ? request->build.program : request->code.program;
    simulated_machine *machine = host->machine;
    if (request->kind == PD_MESSAGE_INSTALL) {
        assert_int_equal(*(const uint8_t *)request->code.code.data, machine->target);
    } else {
        answer->code = (pd_code){program, {&machine->target, 1}, !(machine->cached & program_bit(share, program))};
        machine->compile_count += answer->code.was_compiled;
        host->busy_until_ms = self->now_ms + answer->code.was_compiled * self->compile_ms;
    }
    machine->cached |= program_bit(share, program);
    share->built |= 1U << program;
}

static bool do_job(simulation *self, worker *host, const pd_message *request) {
    pd_message answer;
    memset(&answer, 0, sizeof answer);
    answer.kind = pd_message_type_of(request->kind)->reply;
    answer.id = request->id;
    if (request->kind == PD_MESSAGE_BATCH && !run_batch(self, host, &request->batch, &answer.acknowledgement))
        return false;
    if (request->kind == PD_MESSAGE_SETUP)
        answer.facts = (pd_host_facts){!host->machine->is_far, .keeper_path = request->setup.keeper ? "kept" : NULL};
    if (request->kind == PD_MESSAGE_LOAD)
        load_share(self, host, request, &answer.loaded);
    if (request->kind == PD_MESSAGE_BUILD || request->kind == PD_MESSAGE_INSTALL)
        take_code(self, host, request, &answer);
    if (answer.kind == PD_MESSAGE_PREPARED)
        answer.size.overlapping = host->machine->overlapping;
    host->progress++;
    reply(self, host, PD_LANE_JOBS, &answer);
    return true;
}

static void handle(simulation *self, const pd_event *event) {
    simulated_launch *launch = self->launch;
    if (launch->failure || self->log->must_relaunch)
        return;
    pd_outbox outbox;
    int64_t start_ns = pd_clock_now_ns();
    self->log->now_ns = PD_MAX(self->log->now_ns + 1, self->now_ms * 1000000);
    launch->failure = pd_coord_step(launch->coord, event, &outbox);
    self->core_ns += pd_clock_now_ns() - start_ns;
    for (const pd_outgoing *sent = outbox.items; sent < outbox.items + outbox.count; sent++)
        send_letter(self, &launch->workers[sent->host].inboxes[pd_message_type_of(sent->message.kind)->lane],
                    self->now_ms, &sent->message);
}

static int64_t free_bytes(const simulation *self) { return self->is_store_full ? 0 : INT32_MAX; }

// Returns whether anything is on its way to or from the host.
static bool tick_host(simulation *self, int32_t number) {
    worker *host = &self->launch->workers[number];
    simulated_fault fault = host->machine->fault;
    if (fault == KILLED || fault == GONE)
        handle(self, &(pd_event){PD_EVENT_DISCONNECTED, .host = number});
    if (fault != HEALTHY && fault != STUCK)
        return false;
    queue *pings = &host->inboxes[PD_LANE_CONTROL], *jobs = &host->inboxes[PD_LANE_JOBS];
    for (const pd_message *ping; (ping = due_message(self, pings)); pings->first = pings->first->next)
        reply(self, host, PD_LANE_CONTROL,
              &(pd_message){PD_MESSAGE_PONG, ping->id,
                            .pong = {host->progress, host->busy_until_ms > self->now_ms, host->machine->is_leaving,
                                     .free_bytes = free_bytes(self)}});
    while (fault == HEALTHY && host->busy_until_ms <= self->now_ms && due_message(self, jobs) &&
           do_job(self, host, due_message(self, jobs)))
        jobs->first = jobs->first->next;
    bool is_active =
        pings->first || (jobs->first && fault == HEALTHY && !host->has_posted && host->busy_until_ms <= self->now_ms);
    for (pd_lane lane = 0; lane < PD_LANE_COUNT; lane++) {
        queue *outbox = &host->outboxes[lane];
        for (const pd_message *message; (message = due_message(self, outbox)); is_active = true) {
            outbox->first = outbox->first->next;
            handle(self, &(pd_event){PD_EVENT_MESSAGE, NULL, number, lane, message});
        }
        is_active |= outbox->first && outbox->first->due_ms < self->now_ms + 100;
    }
    return is_active;
}

static simulated_machine *machine_of(const simulation *self, size_t host) {
    return &self->machines[strtol(self->options.machines.items[host], NULL, 10)];
}

static void begin_launch(simulation *self) {
    pd_arena *arena = pd_arena_create();
    simulated_launch *launch = self->launch = PD_NEW(arena, simulated_launch, 1);
    *launch = (simulated_launch){arena,
                                 pd_coord_create(self->options.host_count, SIMULATED_TIMEOUT_MS, &self->log->main),
                                 PD_NEW(arena, worker, self->options.host_count),
                                 {arena},
                                 self->now_ms};
    pd_entry_log_attach(self->log, launch->coord);
    for (int32_t number = 0; number < self->options.host_count; number++) {
        simulated_machine *machine = machine_of(self, (size_t)number);
        launch->workers[number] = (worker){machine, .shares.arena = arena};
        if (machine->is_far && !machine->has_no_keeper && !machine->keeper)
            machine->keeper = (uint64_t)++self->keeper_count;
        self->log->hosts[number].keeper = machine->keeper;
    }
    for (int32_t number = 0; number < self->options.host_count; number++) {
        worker *host = &launch->workers[number];
        const char *name = host->machine->is_far ? self->options.machines.items[number] : "pretend";
        for (pd_lane lane = 0; lane < (host->machine->fault == STUCK ? PD_LANE_JOBS : PD_SERVED_LANE_COUNT); lane++)
            send_letter(self, &host->outboxes[lane], self->now_ms,
                        &(pd_message){PD_MESSAGE_HELLO, .hello = {number, lane, name, 100 + number, free_bytes(self)}});
    }
}

static void end_keeper(simulation *self, simulated_machine *machine) {
    if (self->snapshot_count != self->log->report.snapshots)
        self->lost_store_count = 0;
    self->snapshot_count = self->log->report.snapshots;
    self->lost_store_count += machine->keeper != 0;
    self->most_lost_store_count = PD_MAX(self->most_lost_store_count, self->lost_store_count);
    machine->keeper = 0;
    resize(&machine->kept, 0);
}

static void end_launch(simulation *self) {
    simulated_launch *launch = PD_MOVE(self->launch);
    pd_launch_end end = {pd_coord_loss(launch->coord), self->log->has_progressed,
                         .lacks_copies = self->log->lacks_copies};
    for (size_t host = 0; host < self->options.machines.count; host++) {
        simulated_machine *machine = machine_of(self, host);
        if (machine->fault == GONE && end.gone.count + 1 < self->options.machines.count)
            PD_PUSH(launch->arena, end.gone, (int32_t)host);
        else if (machine->fault != ABSENT)
            machine->fault = HEALTHY;
    }
    if (launch->failure) {
        self->last_loss = end.loss;
        self->last_loss_ms = self->now_ms;
        self->log->has_progressed = false;
        pd_failure *failure = pd_restarts_decide(&self->restarts, &self->options, &end, launch->failure);
        self->log->report.restarts += !failure;
        if (failure)
            pd_entry_log_fail_all(self->log, failure);
    }
    if (!launch->failure && pd_coord_leaving_count(launch->coord))
        pd_restarts_set_aside(&self->restarts, &self->options, pd_coord_leaving(launch->coord, launch->arena), 0);
    pd_entry_log_detach(self->log);
    for (size_t i = 0; i < self->restarts.absent.count; i++)
        end_keeper(self, &self->machines[strtol(self->restarts.absent.items[i].name, NULL, 10)]);
    // A machine that was gone may be back.
    while (self->restarts.absent.count && self->takes_machines_back && pd_random_below(&self->random, 2)) {
        const char *name = self->restarts.absent.items[0].name;
        self->machines[strtol(name, NULL, 10)].fault = HEALTHY;
        pd_restarts_take_back(&self->restarts, &self->options, name);
    }
    pd_coord_destroy(&launch->coord);
    pd_arena_destroy(&(pd_arena *){launch->arena});
}

static void settle_futures(simulation *self) {
    for (size_t i = 0; i < self->log->settlements.count; i++) {
        pd_future_settle(self->log->settlements.items[i].future, self->log->settlements.items[i].failure);
        pd_future_destroy(&self->log->settlements.items[i].future);
    }
    self->log->settlements.count = 0;
}

void simulation_tick(simulation *self) {
    if (!self->launch)
        begin_launch(self);
    simulated_launch *launch = self->launch;
    int64_t earlier_count = self->message_count;
    handle(self, &(pd_event){PD_EVENT_WORK});
    if (self->now_ms >= launch->next_tick_ms) {
        launch->next_tick_ms = self->now_ms + SIMULATED_TIMEOUT_MS / PD_TICKS_PER_TIMEOUT;
        handle(self, &(pd_event){PD_EVENT_TICK});
    }
    bool is_active = false;
    for (int32_t host = 0; host < self->options.host_count; host++)
        is_active |= tick_host(self, host);
    self->now_ms += is_active || self->message_count > earlier_count ? 2 : 20;
    if (launch->failure || self->log->must_relaunch)
        end_launch(self);
    settle_futures(self);
}

pd_status simulation_await(simulation *self, pd_future *future) {
    for (int64_t ticks = 0; !pd_future_is_ready(future); ticks++) {
        if (ticks == MAX_TICKS)
            return pd_error(PD_ERROR_INTERNAL, "the simulation hangs");
        simulation_tick(self);
    }
    return pd_failure_copy(pd_future_failure(future));
}

simulation *simulation_create(int32_t host_count, int32_t core_count, uint64_t seed) {
    pd_arena *arena = pd_arena_create();
    simulation *self = PD_NEW(arena, simulation, 1);
    *self = (simulation){
        {has_room,
         write_file,
         read_file,
         resize_file,
         PD_MIN(host_count, 2),
         {"0", "1", [PD_RELAY_FILE] = "16"},
         "pretend",
         ""},
        arena,
        {seed},
        {host_count, core_count, .timeout_ms = SIMULATED_TIMEOUT_MS, .restart_limit = 3, .snapshot_ms = 30000},
        .machines = PD_NEW(arena, simulated_machine, host_count),
        .machine_count = host_count,
        .compile_ms = 30,
        .step_ms = 1};
    for (int32_t host = 0; host < host_count; host++)
        PD_PUSH(arena, self->options.machines, pd_arena_format(arena, "%d", host));
    self->restarts = (pd_restarts){arena, host_count};
    self->log = pd_entry_log_create(&self->options, &self->store);
    return self;
}

void simulation_destroy(simulation **pointer) {
    simulation *self = PD_MOVE(*pointer);
    pd_entry_log_fail_all(self->log, pd_error(PD_ERROR_CANCELLED, "the simulation has ended"));
    if (self->launch)
        end_launch(self);
    settle_futures(self);
    pd_entry_log_destroy(&self->log);
    for (size_t i = 0; i < PD_COUNT_OF(self->files); i++)
        free((void *)self->files[i].data);
    for (int32_t i = 0; i < self->machine_count; i++)
        free((void *)self->machines[i].kept.data);
    pd_arena_destroy(&(pd_arena *){self->arena});
}
