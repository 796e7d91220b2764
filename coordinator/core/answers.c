// answers.c: what the hosts say of their batches, and the retiring of entries in order.
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "coordinator/core/log.h"
#include "plan/largest_value.h"

enum { PART_GROWTH = 16, MAX_PART_STEPS = 1 << 16 };

static void unpack_watched(const pd_log_entry *run, const pd_host_placement *on_host, const char *data) {
    pd_watch watch = run->loaded->watch;
    for (int64_t step = 0; step < run->step_count && on_host->watched.count; step++) {
        for (size_t i = 0; i < on_host->watched.count; i++) {
            const pd_watched_part *part = &on_host->watched.items[i];
            char *whole = (char *)run->watched + (size_t)step * watch.step_bytes + watch.offsets[part->index];
            if (part->size_bytes == pd_shape_bytes(part->shape)) {
                memcpy(whole, data, part->size_bytes);
            } else {
                pd_region_copy copy = {pd_dims_filled(part->box.start.count, 0), part->box.start, part->box.extent};
                pd_tensor_copy_region(&(pd_tensor){{part->shape->dtype, part->box.extent}, (void *)data},
                                      &(pd_tensor){*part->shape, whole}, &copy);
            }
            data += part->size_bytes;
        }
    }
}

// These two return false if the host's bytes cannot be right.
static bool take_run_result(pd_log_entry *run, int32_t host, const pd_entry_result *result) {
    const pd_host_placement *on_host = &run->loaded->placement->by_host[host];
    if (result->data.size != (size_t)run->step_count * on_host->watched_bytes)
        return false;
    if (run->watched && !run->is_done)
        unpack_watched(run, on_host, result->data.data);
    run->busy_ns = PD_MAX(run->busy_ns, result->busy_ns);
    run->input_ns = PD_MAX(run->input_ns, result->input_ns);
    return true;
}

static bool take_get_part(pd_entry_log *log, pd_log_entry *get, const pd_get_part *part) {
    const pd_shard *shard = get->uses->shard;
    pd_entry_box own = {.dtype = shard->dtype, .numbers = {get->uses->numbers, 3 * (size_t)shard->rank}};
    int64_t size_bytes = (int64_t)pd_entry_box_bytes(&own);
    if (part->offset != size_bytes - get->missing_bytes || (int64_t)part->data.size > get->missing_bytes)
        return false;
    get->missing_bytes -= (int64_t)part->data.size;
    if (get->purpose == PD_FOR_SNAPSHOT) {
        PD_AUTO(pd_failure) *failure =
            log->store->write(log->store, get->store_file, get->offset + part->offset, part->data);
        if (failure)
            pd_snapshots_abandon(log, failure);
        return true;
    }
    if (get->sink.write) {
        get->sink.write(get->sink.context, get->sink.first_offset + part->offset, part->data);
        return true;
    }
    pd_entry_box outer = {.dtype = shard->dtype, .numbers = {get->outer_numbers, own.numbers.count}};
    pd_tensor target = {pd_entry_box_shape(&outer), get->target};
    if ((int64_t)pd_shape_bytes(&target.shape) == size_bytes) {
        memcpy((char *)get->target + part->offset, part->data.data, part->data.size);
        return true;
    }
    pd_box box = pd_entry_box_part(&outer);
    int64_t limit = (int64_t)(PD_CHUNK_BYTES / pd_dtype_bytes(shard->dtype));
    if (part->part < 0 || part->part >= pd_box_part_count(&box, limit))
        return false;
    box = pd_box_part(&box, limit, part->part);
    pd_tensor source = {{shard->dtype, box.extent}, (void *)part->data.data};
    if (pd_shape_bytes(&source.shape) != part->data.size)
        return false;
    pd_tensor_copy_region(&source, &target, &(pd_region_copy){pd_dims_filled(shard->rank, 0), box.start, box.extent});
    return true;
}

static void take_relayed_parts(pd_entry_log *log, int32_t count) {
    pd_relay *relay = &log->relay;
    if (count > 0 && !relay->staging)
        relay->staging = pd_arena_allocate(log->arena, PD_CHUNK_BYTES, 1);
    for (; count > 0; count--, relay->count--, relay->first = (relay->first + 1) % PD_RELAY_SLOTS) {
        pd_log_entry *get = relay->slots[relay->first].get;
        pd_get_part part = relay->slots[relay->first].part;
        if (!get || get->failure || get->reported)
            continue;
        part.data.data = relay->staging;
        pd_failure *failure = log->store->read(log->store, PD_RELAY_FILE, (int64_t)relay->first * PD_CHUNK_BYTES,
                                               relay->staging, part.data.size);
        if (failure)
            pd_entry_report_failure(get, failure);
        else
            take_get_part(log, get, &part); // The coordinator cut it, so it fits.
    }
}

static bool take_result(pd_entry_log *log, pd_log_entry *entry, int32_t host, const pd_entry_result *result) {
    if (entry->failure)
        return true;
    if (entry->kind == PD_LOG_RUN)
        return take_run_result(entry, host, result);
    if (entry->is_done)
        return true;
    if (entry->kind == PD_LOG_CHECKSUM && result->data.size == sizeof entry->checksum) {
        memcpy(&entry->checksum, result->data.data, sizeof entry->checksum);
        return true;
    }
    return entry->kind == PD_LOG_GET && !entry->is_streaming &&
           take_get_part(log, entry, &(pd_get_part){.data = result->data}) && !entry->missing_bytes;
}

static void add_work(pd_round *round, int32_t host, const pd_acknowledgement *answer) {
    int64_t work_ns = 0;
    for (size_t i = 0; i < answer->results.count; i++)
        work_ns += answer->results.items[i].busy_ns - answer->results.items[i].waited_ns;
    round->total_work_ns += work_ns;
    round->worker_count += work_ns > 0;
    if (work_ns > round->longest_work_ns) {
        round->longest_work_ns = work_ns;
        round->slowest_host = host;
    }
}

static pd_status take_acknowledgement(pd_entry_log *log, pd_coord *coord, int32_t host, pd_round *round,
                                      const pd_message *reply) {
    const pd_acknowledgement *answer = &reply->acknowledgement;
    log->full_host_count -= log->hosts[host].batch_count-- == PD_BATCHES_IN_FLIGHT;
    round->unanswered_count--;
    round->busy_ns = PD_MAX(round->busy_ns, answer->busy_ns);
    add_work(round, host, answer);
    pd_log_entry *entry = round->first;
    for (size_t i = 0; i < answer->results.count; i++) {
        const pd_entry_result *result = &answer->results.items[i];
        while (entry && entry->position != result->position)
            entry = entry->next;
        if (!entry || !entry->is_sent)
            return pd_coord_bad_reply(host, reply);
        if (!result->failure.problems.count) {
            if (!take_result(log, entry, host, result))
                return pd_coord_bad_reply(host, reply);
            continue;
        }
        pd_entry_report_failure(entry, pd_coord_host_failure(coord, host, &result->failure));
        if (result->is_abandoned && (!round->abandoned || entry->position < round->abandoned->position))
            round->abandoned = entry;
    }
    return NULL;
}

static pd_status take_data(pd_entry_log *log, int32_t host, const pd_message *message) {
    for (size_t i = 0; i < log->streams.count; i++) {
        pd_log_entry *get = log->streams.items[i];
        if (get->position != message->part.position)
            continue;
        if (!take_get_part(log, get, &message->part))
            return pd_coord_bad_reply(host, message);
        if (!get->missing_bytes && get->is_acknowledged)
            pd_entry_log_finish(log, get);
        break;
    }
    return NULL;
}

// Different builds may combine collectives differently, and then give wrong values or hang.
static pd_status check_version(pd_entry_log *log, pd_coord *coord, int32_t host, const char *version) {
    version = version ? version : "";
    if (!log->version)
        log->version = pd_arena_format(log->arena, "%s", version);
    if (!strcmp(version, log->version))
        return NULL;
    return pd_failure_note(pd_error(PD_ERROR_UNSUPPORTED,
                                    "%s runs other code than the rest; install the same podium on every host",
                                    pd_coord_describe_host(coord, host)),
                           "it has %s, and another has %s", version, log->version);
}

static pd_status take_facts(pd_entry_log *log, pd_coord *coord, int32_t host, const pd_host_facts *facts) {
    PD_TRY(check_version(log, coord, host, facts->version));
    log->hosts[host].facts = *facts;
    log->hosts[host].facts.version = log->version;
    if (facts->keeper_path)
        log->hosts[host].facts.keeper_path = pd_arena_format(log->arena, "%s", facts->keeper_path);
    if (log->main.task.unanswered)
        return NULL;
    log->phase = PD_HOSTS_READY;
    log->replay_from_ns = log->now_ns;
    pd_entry_log_restore(log);
    return NULL;
}

pd_status pd_entry_log_accept(pd_coord_task *task, pd_coord *coord, int32_t host, int64_t note,
                              const pd_message *reply) {
    pd_entry_log *log = (pd_entry_log *)task;
    if (log->must_relaunch)
        return NULL;
    switch (reply->kind) {
    case PD_MESSAGE_SET_UP: return take_facts(log, coord, host, &reply->facts);
    case PD_MESSAGE_DATA: return take_data(log, host, reply);
    case PD_MESSAGE_ACKNOWLEDGEMENT: return take_acknowledgement(log, coord, host, (pd_round *)(intptr_t)note, reply);
    default: break;
    }
    pd_failure *failure = pd_coord_host_failure(coord, host, &reply->failed);
    return failure->code == PD_ERROR_UNAVAILABLE && log->options->host_count > 1 ? pd_coord_lose(coord, -1, failure)
                                                                                 : failure;
}

// A part of a long run takes about PD_PART_NS, so that the next is at each host before it ends.
static void measure_run(pd_entry_log *log, const pd_log_entry *run) {
    pd_loaded_plan *loaded = run->loaded;
    if (!log->has_stepped)
        pd_log(PD_LOG_DEBUG, "the workers have finished their first step");
    log->has_stepped = true;
    log->report.steps += run->step_count;
    log->progress.step = PD_MAX(log->progress.step, run->first_step + run->step_count);
    if (!run->is_done) {
        loaded->patience_ns = 0;
        log->report.input_ns += run->input_ns;
        log->report.step_ns += run->busy_ns - run->input_ns;
    }
    if (!loaded->step_ns)
        log->work_ns += run->busy_ns; // There was no estimate when it was issued.
    loaded->step_ns = PD_MAX(run->busy_ns / run->step_count, 1);
    loaded->longest_run_ns = PD_MAX(loaded->longest_run_ns, run->busy_ns);
    int64_t in_time = PD_PART_NS / loaded->step_ns;
    int64_t in_space = PD_MAX_WATCHED_BYTES / (int64_t)PD_MAX(loaded->watch.step_bytes, 1);
    int64_t most = PD_MAX(loaded->part_steps, run->step_count * PART_GROWTH);
    loaded->part_steps = PD_MAX(PD_MIN(PD_MIN(in_time, in_space), PD_MIN(most, MAX_PART_STEPS)), 1);
}

// Acts on what a host has reported of an entry. Fails if the log cannot go on from there.
static pd_status take_failure(pd_entry_log *log, pd_log_entry *entry) {
    PD_AUTO(pd_failure) *failure = PD_MOVE(entry->reported);
    if (entry->failure)
        return NULL;
    if (entry->purpose == PD_FOR_SNAPSHOT) {
        if (!entry->is_done)
            pd_snapshots_abandon(log, failure);
        return NULL;
    }
    if (entry->purpose == PD_FOR_RESTORE || entry->is_done)
        return pd_failure_note(PD_MOVE(failure), "while bringing new workers to where the last ones were");
    if (entry->kind == PD_LOG_RUN && failure->code == PD_ERROR_LIMIT)
        failure = pd_plan_note_largest_value(entry->loaded->plan, failure);
    PD_AUTO(pd_poison) *poison = pd_poison_create(PD_MOVE(failure));
    pd_entry_log_fail(log, entry, poison);
    return NULL;
}

static pd_status retire_entry(pd_entry_log *log, pd_log_entry *entry) {
    if (entry->reported)
        PD_TRY(take_failure(log, entry));
    if (entry->kind == PD_LOG_RUN && !entry->failure)
        measure_run(log, entry);
    if (entry->position == log->replay_end) {
        log->report.replay_ns += log->now_ns - log->replay_from_ns;
        log->replay_end = 0;
    }
    entry->is_acknowledged = true;
    if (entry->failure || !entry->is_streaming || !entry->missing_bytes)
        pd_entry_log_finish(log, entry);
    log->next_to_retire = entry->next;
    return NULL;
}

// The other hosts will wait for ever for the one that stopped, so the entry fails now, and new workers go on without
// it.
static pd_status give_up_on_round(pd_entry_log *log, pd_coord *coord, pd_log_entry *entry) {
    pd_error_code code = entry->reported->code;
    if (code == PD_ERROR_UNAVAILABLE || code == PD_ERROR_CANCELLED)
        return pd_coord_lose(coord, -1, PD_MOVE(entry->reported));
    PD_TRY(take_failure(log, entry));
    log->must_relaunch = true;
    return NULL;
}

pd_status pd_entry_log_retire(pd_entry_log *log, pd_coord *coord) {
    while (log->oldest_round && !log->must_relaunch) {
        pd_round *round = log->oldest_round;
        if (round->abandoned)
            return give_up_on_round(log, coord, round->abandoned);
        if (round->unanswered_count)
            break;
        take_relayed_parts(log, round->relayed_count);
        for (bool is_last = !round->last; !is_last && !log->must_relaunch;) {
            is_last = log->next_to_retire == round->last;
            PD_TRY(retire_entry(log, log->next_to_retire));
        }
        pd_slow_steps_rank_hosts(log, round);
        if (round->is_of_snapshot)
            log->report.snapshot_ns += round->busy_ns;
        if (round->is_of_snapshot && log->taking)
            log->taking->cost_ns += round->busy_ns;
        log->oldest_round = round->next;
        free(round);
    }
    if (log->must_relaunch)
        return NULL;
    PD_TRY(pd_snapshots_commit(log));
    log->must_relaunch |= log->hands_over && !log->snapshot_needed_after;
    while (!log->store && log->issued.first && log->issued.first != log->next_to_retire && log->issued.first->is_done)
        pd_entry_log_trim(log, log->issued.first);
    return NULL;
}
