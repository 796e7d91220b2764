// log.c: the order of entries, and how a failure spreads among them.
#include "coordinator/core/log.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { ENTRY_WORK_NS = 1000 }; // What replaying any entry takes, besides its steps and about a nanosecond a byte.

pd_entry_log *pd_entry_log_create(const pd_runtime_options *options, pd_snapshot_store *store) {
    pd_entry_log *log = pd_allocate(1, sizeof *log);
    log->main = (pd_main_task){{.accept = pd_entry_log_accept}, pd_entry_log_advance};
    log->options = options;
    log->store = store;
    log->arena = pd_arena_create();
    log->device_limit = options->core_count;
    log->most_host_count = options->host_count;
    log->work_left_ns = INT64_MAX;
    log->hosts = PD_NEW(log->arena, pd_log_host, options->host_count);
    return log;
}

static void destroy_entries(pd_entry_log *log, pd_entry_list *list) {
    while (list->first) {
        pd_log_entry *entry = list->first;
        list->first = entry->next;
        pd_entry_destroy(log, entry);
    }
}

void pd_entry_log_destroy(pd_entry_log **pointer) {
    pd_entry_log *log = PD_MOVE(*pointer);
    if (!log)
        return;
    assert(!log->settlements.count && !log->oldest_round);
    destroy_entries(log, &log->pending);
    destroy_entries(log, &log->issued);
    pd_snapshot_destroy(log, &log->taking);
    pd_snapshot_destroy(log, &log->committed);
    // Whatever references are left are the client's.
    while (log->newest_shard)
        pd_entry_log_drop_shard(log, log->newest_shard);
    while (log->newest_plan)
        pd_entry_log_drop_plan(log, log->newest_plan);
    pd_poison_destroy(&log->halt);
    pd_arena_destroy(&log->arena);
    free(log);
}

pd_device_table pd_entry_log_devices(const pd_entry_log *log) {
    return (pd_device_table){log->options->host_count, log->options->core_count};
}

pd_job_progress pd_entry_log_progress(const pd_entry_log *log) {
    const pd_runtime_options *options = log->options;
    bool has_slowest = log->progress.step && (size_t)log->slowest_host < options->machines.count;
    return (pd_job_progress){.step = log->progress.step,
                             .host_count = options->host_count,
                             .slowest = has_slowest ? options->machines.items[log->slowest_host] : NULL,
                             .restarts = log->report.restarts};
}

bool pd_entry_log_is_idle(const pd_entry_log *log) {
    return !log->must_relaunch && !log->replay_end && !log->loading_plans.count && log->phase != PD_HOSTS_SETTING_UP;
}

void pd_entry_list_add(pd_entry_list *list, pd_log_entry *entry) {
    entry->next = NULL;
    if (list->first)
        list->last->next = entry;
    else
        list->first = entry;
    list->last = entry;
}

// Frees and unloads cannot fail, and nobody waits for them.
static bool can_fail(const pd_log_entry *entry) {
    return entry->purpose == PD_FOR_CLIENT && entry->kind != PD_LOG_FREE && entry->kind != PD_LOG_UNLOAD;
}

static void add_pending(pd_entry_log *log, pd_log_entry *entry) {
    pd_entry_list_add(&log->pending, entry);
    log->pending_count++;
    log->pending_bytes += entry->weight_bytes;
    log->unfinished_count += can_fail(entry);
}

static pd_log_entry *take_pending(pd_entry_log *log) {
    pd_log_entry *entry = log->pending.first;
    log->pending.first = entry->next;
    log->pending_count--;
    log->pending_bytes -= entry->weight_bytes;
    return entry;
}

// Shards that were released together are freed by one entry, which takes over the client's references.
static void append_frees(pd_entry_log *log) {
    if (!log->released.count)
        return;
    pd_log_entry *entry = pd_entry_create(PD_LOG_FREE, log->released.count, 0);
    for (size_t i = 0; i < log->released.count; i++)
        entry->uses[i].shard = log->released.items[i];
    entry->weight_bytes += log->released.count * sizeof(pd_shard);
    log->released.count = log->released_bytes = 0;
    add_pending(log, entry);
}

static void forget_stream(pd_entry_log *log, const pd_log_entry *entry) {
    size_t index = 0;
    while (log->streams.items[index] != entry)
        index++;
    pd_log_entry **place = log->streams.items + index;
    memmove(place, place + 1, (--log->streams.count - index) * sizeof(pd_log_entry *));
}

void pd_entry_log_finish(pd_entry_log *log, pd_log_entry *entry) {
    if (entry->kind == PD_LOG_GET && entry->is_streaming)
        forget_stream(log, entry);
    entry->is_streaming = false;
    if (entry->is_done)
        return;
    entry->is_done = true;
    if (!can_fail(entry))
        return;
    log->unfinished_count--;
    log->has_progressed |= !entry->failure && entry->kind != PD_LOG_MARK;
    if (entry->future && !entry->failure)
        pd_future_add_steps(entry->future, entry->step_count);
    if (entry->future && entry->waits_for_snapshot && log->store && !entry->failure)
        PD_PUSH(log->arena, log->snapshot_waiters,
                (pd_snapshot_waiter){PD_MOVE(entry->future), entry->position, entry->only_compares});
    if (entry->future && (entry->failure || !entry->has_later_parts))
        PD_PUSH(
            log->arena, log->settlements,
            (pd_settlement){PD_MOVE(entry->future), pd_failure_copy(entry->failure ? entry->failure->failure : NULL)});
}

static void poison_shard(pd_shard *shard, pd_poison *poison, int64_t position) {
    pd_poison_retain(poison);
    pd_poison_destroy(&shard->poison);
    shard->poison = poison;
    shard->poisoned_at = position;
}

static pd_poison *find_poisoned_input(const pd_log_entry *entry) {
    for (const pd_shard_use *use = entry->uses; use < entry->uses + entry->use_count; use++)
        if (use->reads && use->shard->poison && use->shard->poisoned_at < entry->position)
            return use->shard->poison;
    return NULL;
}

// Versions are odd if their shards are only meant to be equal, as replicas are, and even if they are copies.
static uint64_t new_version(pd_entry_log *log) { return 2 * ++log->version_count; }

// Applies an entry's outcome to the shards that it writes. After a failure, their versions describe nothing.
static void mark_outputs(pd_entry_log *log, const pd_log_entry *entry) {
    for (const pd_shard_use *use = entry->uses; use < entry->uses + entry->use_count; use++) {
        if (!use->writes)
            continue;
        if (entry->failure)
            use->shard->version = new_version(log);
        if (entry->failure && !entry->halts)
            poison_shard(use->shard, entry->failure, entry->position);
        else if (!entry->failure && use->shard->poisoned_at < entry->position)
            pd_poison_destroy(&use->shard->poison);
    }
}

static void advance_versions(pd_entry_log *log, const pd_log_entry *entry) {
    for (size_t i = 0; i < entry->use_count; i++) {
        const pd_shard_use *use = &entry->uses[i];
        use->shard->is_freed |= entry->kind == PD_LOG_FREE;
        if (entry->kind == PD_LOG_RUN)
            use->shard->last_run_at = entry->position;
        if (!use->writes)
            continue;
        int32_t replica = entry->kind == PD_LOG_RUN && !log->doubts_replicas ? entry->loaded->replica_of[i] : -1;
        if (entry->kind == PD_LOG_COPY && !use->reads && use[-1].shard->size_bytes == use->shard->size_bytes)
            use->shard->version = use[-1].shard->version;
        else if (replica >= 0 && entry->uses[replica].writes)
            use->shard->version = entry->uses[replica].shard->version |= 1;
        else
            use->shard->version = new_version(log);
    }
}

static int64_t estimate_work_ns(const pd_log_entry *entry) {
    int64_t work_ns = ENTRY_WORK_NS;
    if (entry->kind == PD_LOG_RUN)
        return work_ns + entry->step_count * entry->loaded->step_ns;
    for (const pd_shard_use *use = entry->uses; use < entry->uses + entry->use_count; use++)
        if (use->writes && entry->kind != PD_LOG_COPY)
            work_ns += (int64_t)pd_shard_use_bytes(use);
    return work_ns;
}

static int64_t estimate_work_left_ns(const pd_log_entry *run) {
    int64_t left_ns, step_count = run->end_step - run->first_step - run->step_count;
    return !run->end_step || __builtin_mul_overflow(step_count, run->loaded->step_ns, &left_ns) ? INT64_MAX : left_ns;
}

static void place_last(pd_entry_log *log, pd_log_entry *entry) {
    entry->position = ++log->position;
    pd_entry_list_add(&log->issued, entry);
    if (!log->next_to_send)
        log->next_to_send = entry;
    if (!log->next_to_retire)
        log->next_to_retire = entry;
    log->log_bytes += (int64_t)entry->weight_bytes;
    advance_versions(log, entry);
    pd_streak_follow(&log->streak, entry);
}

static void abort_entry(pd_entry_log *log, pd_log_entry *entry, pd_poison *poison) {
    if (!can_fail(entry) || (entry->is_done && !entry->failure))
        return;
    if (!entry->is_done && entry->halts && !log->halt)
        log->halt = pd_poison_retain(poison);
    // Only a replay without it undoes what it has written.
    if (!entry->is_done && entry->is_sent && entry->kind != PD_LOG_GET && entry->kind != PD_LOG_MARK)
        log->must_rewind = true;
    if (!entry->failure)
        entry->failure = pd_poison_retain(poison);
    mark_outputs(log, entry);
    pd_entry_log_finish(log, entry);
}

// Fails `first`, which may be null, and every entry after it. Their futures are settled at once.
static void abort_from(pd_entry_log *log, pd_log_entry *first, pd_poison *poison) {
    PD_AUTO(pd_poison) *held = pd_poison_retain(poison);
    pd_snapshots_abandon(log, NULL);
    for (pd_log_entry *entry = first; entry; entry = entry->next)
        abort_entry(log, entry, poison);
    while (log->pending.first) {
        pd_log_entry *entry = take_pending(log);
        place_last(log, entry);
        abort_entry(log, entry, poison);
    }
    log->must_relaunch |= log->must_rewind && !log->store;
}

void pd_entry_log_fail_all(pd_entry_log *log, pd_failure *failure) {
    PD_AUTO(pd_poison) *poison = pd_poison_create(failure);
    // The workers may be in the middle of a step or a compile that would never end.
    log->must_relaunch |= log->unfinished_count && (log->loading_plans.count || log->oldest_round);
    pd_snapshots_answer(log, INT64_MAX, poison->failure);
    pd_log_entry *first = log->issued.first;
    while (first && (first->is_done || !can_fail(first)))
        first = first->next;
    abort_from(log, first, poison);
}

// What is left of a run of which a part has failed would fail too, or else be of no use.
static void fail_rest_of_run(pd_entry_log *log, pd_poison *poison) {
    if (!log->pending.first->failure)
        log->pending.first->failure = pd_poison_retain(poison);
}

void pd_entry_log_fail(pd_entry_log *log, pd_log_entry *entry, pd_poison *poison) {
    PD_AUTO(pd_poison) *held = pd_poison_retain(poison);
    pd_snapshots_abandon(log, NULL);
    pd_poison *of_earlier_part = NULL;
    for (pd_log_entry *later = entry; later; later = later->next) {
        if (!can_fail(later))
            continue;
        pd_poison *cause = later == entry ? poison : find_poisoned_input(later);
        cause = cause ? cause : of_earlier_part;
        if (cause && later->halts && !later->is_done) {
            abort_from(log, later, cause);
            return;
        }
        if (cause && !later->failure && !later->is_done)
            later->failure = pd_poison_retain(cause);
        mark_outputs(log, later);
        of_earlier_part = later->has_later_parts && !later->halts ? later->failure : NULL;
    }
    if (of_earlier_part && log->pending.first && log->pending.first->is_rest_of_run)
        fail_rest_of_run(log, of_earlier_part);
}

void pd_entry_log_issue(pd_entry_log *log, pd_log_entry *entry) {
    place_last(log, entry);
    if (!can_fail(entry))
        return;
    pd_poison *cause = entry->failure ? entry->failure : find_poisoned_input(entry);
    if (cause) {
        pd_entry_log_fail(log, entry, cause);
        return;
    }
    mark_outputs(log, entry);
    log->work_ns += estimate_work_ns(entry);
    if (entry->kind == PD_LOG_RUN)
        log->work_left_ns = estimate_work_left_ns(entry);
    if (entry->kind == PD_LOG_READ_FILE || (entry->waits_for_snapshot && !entry->only_compares))
        log->snapshot_needed_after = entry->position;
}

bool pd_entry_log_issue_next(pd_entry_log *log) {
    append_frees(log);
    pd_log_entry *next = log->hands_over ? NULL : log->pending.first;
    // Somebody is waiting for a get, and a snapshot should not hold what is about to be freed.
    if (!next || (next->kind != PD_LOG_GET && next->kind != PD_LOG_FREE && next->kind != PD_LOG_READ_FILE))
        pd_snapshots_consider(log);
    if (log->next_to_send || !next)
        return log->next_to_send;
    if (next->kind == PD_LOG_RUN && !next->failure && next->step_count > next->loaded->part_steps) {
        next->is_rest_of_run = true;
        log->unfinished_count++;
        pd_entry_log_issue(log, pd_entry_split_run(next, next->loaded->part_steps));
    } else {
        pd_entry_log_issue(log, take_pending(log));
    }
    return true;
}

void pd_entry_log_append(pd_entry_log *log, pd_log_entry *entry, pd_ending ending) {
    entry->halts = ending.halts;
    if (ending.future) {
        entry->future = pd_future_create();
        *ending.future = pd_future_retain(entry->future);
    }
    append_frees(log);
    add_pending(log, entry);
    if (log->halt && can_fail(entry))
        abort_from(log, NULL, log->halt);
}

// A host that is cut short by another's failure says only that, which is not the cause.
static bool is_consequence(const pd_failure *failure) {
    return failure->code == PD_ERROR_CANCELLED || failure->code == PD_ERROR_UNAVAILABLE;
}

void pd_entry_report_failure(pd_log_entry *entry, pd_failure *failure) {
    if (entry->reported && (!is_consequence(entry->reported) || is_consequence(failure))) {
        pd_failure_ignore(failure);
        return;
    }
    pd_failure_destroy(&entry->reported);
    entry->reported = failure;
}

pd_log_entry *pd_entry_log_find(const pd_entry_log *log, int64_t position) {
    for (pd_log_entry *entry = log->next_to_retire; entry; entry = entry->next)
        if (entry->position == position)
            return entry;
    return NULL;
}

void pd_entry_log_trim(pd_entry_log *log, const pd_log_entry *last) {
    for (bool is_last = false; !is_last;) {
        pd_log_entry *entry = log->issued.first;
        assert(entry != log->next_to_retire && entry != log->next_to_send);
        is_last = entry == last;
        log->issued.first = entry->next;
        if (entry->purpose != PD_FOR_RESTORE)
            log->log_bytes -= (int64_t)entry->weight_bytes;
        pd_entry_destroy(log, entry);
    }
}

static void load_plans_for_replay(pd_entry_log *log) {
    for (const pd_log_entry *entry = log->issued.first; entry; entry = entry->next) {
        if (entry->kind == PD_LOG_RUN && !entry->failure) {
            entry->loaded->reference_count++;
            PD_PUSH(log->arena, log->plans_to_load, entry->loaded);
        }
    }
}

void pd_entry_log_hand_over(pd_entry_log *log) {
    log->hands_over = true;
    log->snapshot_needed_after = log->position;
}

void pd_entry_log_attach(pd_entry_log *log, pd_coord *coord) {
    log->coord = coord;
    log->must_relaunch = log->must_rewind = log->hands_over = log->has_stepped = false;
    load_plans_for_replay(log);
}

// What the workers held is gone, and no replay can bring it back.
static void lose_everything(pd_entry_log *log, const char *reason) {
    PD_AUTO(pd_poison) *poison = pd_poison_create(
        pd_error(PD_ERROR_UNAVAILABLE, "the tensors were lost when the workers ended, since %s", reason));
    if (log->issued.first || log->committed)
        pd_entry_log_fail_all(log, pd_failure_copy(poison->failure));
    for (pd_shard *shard = log->newest_shard; shard; shard = shard->older)
        if (shard->version && !shard->poison)
            poison_shard(shard, poison, log->position);
    log->next_to_send = log->next_to_retire = NULL;
    if (log->issued.first)
        pd_entry_log_trim(log, log->issued.last);
}

void pd_entry_log_restore(pd_entry_log *log) {
    if (!log->store)
        return;
    if (pd_stores_adopt(log) && !log->is_behind_checkpoint) {
        pd_snapshots_restore(log, false);
        return;
    }
    lose_everything(log, log->is_behind_checkpoint ? "there was too little memory for snapshots"
                                                   : "both copies of a part of the last snapshot are gone");
    pd_snapshot_destroy(log, &log->committed);
    log->work_ns = log->replay_end = 0;
    log->is_behind_checkpoint = false;
    log->report.has_lost_state = true;
}

static void forget_requests(pd_entry_log *log) {
    while (log->oldest_round) {
        PD_AUTO_FREE pd_round *round = log->oldest_round;
        log->oldest_round = round->next;
    }
    for (int32_t host = 0; host < log->most_host_count; host++) {
        log->hosts[host].batch_count = 0;
        log->hosts[host].keeper = 0;
    }
    log->relay.count = 0;
    log->coord = NULL;
    log->straggler_points = 0;
    log->main.task.unanswered = log->full_host_count = 0;
    log->phase = PD_HOSTS_NEW;
    log->version = NULL;
    for (pd_loaded_plan *loaded = log->newest_plan; loaded; loaded = loaded->older)
        pd_loaded_plan_forget_launch(loaded);
    while (log->loading_plans.count)
        pd_entry_log_drop_plan(log, log->loading_plans.items[--log->loading_plans.count]);
}

static void go_back_to_start(pd_entry_log *log) {
    log->next_to_send = log->next_to_retire = NULL;
    while (log->issued.first && log->issued.first->purpose == PD_FOR_RESTORE)
        pd_entry_log_trim(log, log->issued.first);
    log->streams.count = 0;
    for (pd_log_entry *entry = log->issued.first; entry; entry = entry->next) {
        entry->is_sent = entry->is_streaming = false;
        entry->busy_ns = entry->input_ns = 0;
        if (entry->is_done && !entry->failure && entry->purpose == PD_FOR_CLIENT)
            log->replay_end = entry->position;
        if (!entry->has_failed_callback)
            pd_failure_destroy(&entry->reported);
    }
    if (!log->store)
        lose_everything(log, "this cluster keeps no snapshots");
    log->next_to_send = log->next_to_retire = log->issued.first;
    log->next_part = log->next_part_offset = 0;
    log->must_relaunch = log->must_rewind = false;
}

void pd_entry_log_detach(pd_entry_log *log) {
    if (log->taking && !log->taking->first_machines.count)
        pd_snapshots_abandon(log, NULL);
    forget_requests(log);
    go_back_to_start(log);
}

void pd_entry_log_rewind(pd_entry_log *log) {
    assert(!log->oldest_round && !log->taking);
    go_back_to_start(log);
    for (pd_loaded_plan *loaded = log->newest_plan; loaded; loaded = loaded->older)
        if (loaded->state == PD_PLAN_UNLOADED)
            pd_loaded_plan_forget_launch(loaded);
    load_plans_for_replay(log);
    log->replay_from_ns = log->now_ns;
    pd_snapshots_restore(log, true);
}
