// snapshots.c: the content of every live shard at one position of the log, after which the log before it can go.
//
// A snapshot is made of ordinary entries, and writes only the versions that the last one lacks. So frozen weights are
// stored once. Replicas are stored by one of their holders, and then compared, so that a snapshot is committed only if
// the copy that it took was sound.
#include "coordinator/core/snapshots.h"

#include <inttypes.h>

#include "base/log.h"

enum {
    WORK_PER_COST = 60, // So snapshots take under 2% of the time, with some to spare for those that are slow.
    LEAST_WORK_NS = 100000000,
    SHARD_COST_BYTES = 8 << 10, // Any entry takes as long as saving this many more bytes.
    CHECKSUMS_PER_WRITE = 2,    // Of the same bytes, in the same time.
    // The log may hold this much, and this many times what a snapshot writes, up to the third or to all of that.
    LEAST_LOG_BYTES = 4 << 20,
    LOG_BYTES_PER_BYTE = 16,
    MOST_LOG_BYTES = 256 << 20,
    LOADING_LOG_BYTES = 16 << 20,
};

static const double first_ns_per_byte = 0.5; // On each host.

void pd_snapshot_destroy(pd_entry_log *log, pd_snapshot **pointer) {
    pd_snapshot *snapshot = PD_MOVE(*pointer);
    if (!snapshot)
        return;
    for (size_t i = 0; i < snapshot->shards.count; i++)
        pd_entry_log_drop_shard(log, snapshot->shards.items[i].shard);
    pd_arena_destroy(&(pd_arena *){snapshot->arena});
}

// What a snapshot would do if it were taken now.
typedef struct {
    bool only_compares;
    pd_version_groups groups;
    bool has_run;
    int64_t new_bytes;
    int64_t cost_bytes;
} snapshot_outline;

static pd_bytes key_of(const uint64_t *version) { return (pd_bytes){version, sizeof *version}; }

static pd_version_groups group_shards(const pd_entry_log *log, pd_arena *scratch) {
    pd_map stored = {.arena = scratch}, by_version = {.arena = scratch};
    pd_version_groups groups = {0};
    for (size_t i = 0; log->committed && i < log->committed->shards.count; i++) {
        const pd_saved_shard *saved = &log->committed->shards.items[i];
        if (pd_stores_keep_safely(log, saved))
            pd_map_put_bytes(&stored, key_of(&saved->version), saved);
    }
    for (pd_shard *shard = log->newest_shard; shard; shard = shard->older) {
        if (!shard->version || !shard->size_bytes || shard->is_freed || shard->poison)
            continue;
        pd_version_group *group = pd_map_get_bytes(&by_version, key_of(&shard->version));
        if (!group) {
            group = PD_NEW(scratch, pd_version_group, 1);
            group->stored = pd_map_get_bytes(&stored, key_of(&shard->version));
            pd_map_put_bytes(&by_version, key_of(&shard->version), group);
            PD_PUSH(scratch, groups, group);
        }
        PD_PUSH(scratch, group->holders, shard);
        group->has_run |= shard->last_run_at > log->compared_at;
    }
    return groups;
}

static snapshot_outline outline_snapshot(const pd_entry_log *log, bool only_compares, pd_arena *scratch) {
    snapshot_outline self = {only_compares, group_shards(log, scratch)};
    for (size_t i = 0; i < self.groups.count; i++) {
        pd_version_group *group = self.groups.items[i];
        int64_t size_bytes = pd_stored_bytes(group->holders.items[0]);
        bool is_written = !group->stored && !only_compares;
        pd_replicas_choose(log, group, is_written, scratch);
        self.has_run |= group->has_run;
        self.new_bytes += is_written ? size_bytes : 0;
        self.cost_bytes += is_written ? size_bytes + SHARD_COST_BYTES : 0;
        self.cost_bytes += (int64_t)group->compared.count * (size_bytes + SHARD_COST_BYTES) / CHECKSUMS_PER_WRITE;
    }
    return self;
}

pd_log_entry *pd_snapshot_issue(pd_entry_log *log, pd_log_entry *entry) {
    entry->purpose = PD_FOR_SNAPSHOT;
    pd_entry_log_issue(log, entry);
    if (!log->taking->first)
        log->taking->first = entry;
    log->taking->passes_coordinator |= entry->kind == PD_LOG_GET;
    log->taking->has_second_copies |= entry->kind == PD_LOG_EXCHANGE;
    return entry;
}

static void answer_waiters(pd_entry_log *log, int64_t position, const pd_failure *failure, bool has_only_compared) {
    size_t kept = 0;
    for (size_t i = 0; i < log->snapshot_waiters.count; i++) {
        pd_snapshot_waiter waiter = log->snapshot_waiters.items[i];
        if (waiter.position < position && (waiter.only_compares || !has_only_compared))
            PD_PUSH(log->arena, log->settlements, (pd_settlement){waiter.future, pd_failure_copy(failure)});
        else
            log->snapshot_waiters.items[kept++] = waiter;
    }
    log->snapshot_waiters.count = kept;
}

void pd_snapshots_answer(pd_entry_log *log, int64_t position, const pd_failure *failure) {
    answer_waiters(log, position, failure, false);
    if (log->snapshot_needed_after < position)
        log->snapshot_needed_after = 0;
}

static void wait_longer(pd_entry_log *log, const char *reason) {
    if (!log->misses_snapshots)
        pd_log(PD_LOG_WARNING, "a snapshot was not taken, so a lost worker would cost more work: %s", reason);
    log->misses_snapshots = true;
    log->snapshot_at_work_ns = 2 * log->work_ns;
    log->snapshot_at_bytes = 2 * log->log_bytes;
    PD_AUTO(pd_failure) *failure = pd_error(PD_ERROR_LIMIT, "cannot take a snapshot: %s", reason);
    pd_snapshots_answer(log, INT64_MAX, failure);
}

static void begin_snapshot(pd_entry_log *log, const snapshot_outline *outline, pd_arena *scratch) {
    pd_arena *arena = pd_arena_create();
    pd_snapshot *snapshot = log->taking = PD_NEW(arena, pd_snapshot, 1);
    *snapshot = (pd_snapshot){arena, .only_compares = outline->only_compares, .cost_bytes = outline->cost_bytes,
                              .covered_work_ns = log->work_ns};
    if (!outline->only_compares && !pd_stores_write(log, outline->groups, scratch)) {
        pd_snapshot_destroy(log, &log->taking);
        wait_longer(log, "there is too little free memory");
        return;
    }
    pd_replicas_issue_checksums(log, outline->groups);
    snapshot->mark = pd_snapshot_issue(log, pd_entry_mark(NULL));
}

static bool has_keepers(const pd_entry_log *log) {
    for (size_t i = 0; i < log->stores.count; i++)
        if (log->stores.items[i].keeper)
            return true;
    return false;
}

static int64_t most_log_bytes(const pd_entry_log *log, const snapshot_outline *outline) {
    // State that is being loaded must be stored once anyway, and until then it takes the coordinator's memory.
    if (!outline->has_run && has_keepers(log))
        return PD_MAX(LOADING_LOG_BYTES, outline->new_bytes / 2);
    return PD_MAX(PD_MIN(LOG_BYTES_PER_BYTE * outline->cost_bytes, MOST_LOG_BYTES), outline->new_bytes);
}

void pd_snapshots_consider(pd_entry_log *log) {
    if (!log->store || log->taking || log->must_relaunch || log->must_rewind)
        return;
    // One host may still be writing an abandoned snapshot into space that another would be given.
    if (log->next_to_retire && log->next_to_retire->position <= log->abandoned_snapshot_end)
        return;
    bool must_write = log->snapshot_needed_after;
    for (size_t i = 0; i < log->snapshot_waiters.count; i++)
        must_write |= !log->snapshot_waiters.items[i].only_compares;
    bool is_needed = must_write || log->snapshot_waiters.count;
    // The only worker of a cluster is a thread of this process, which is never lost.
    int64_t most_work_ns = log->options->snapshot_ms * 1000000;
    bool can_be_lost = !pd_has_embedded_worker(log->options);
    int64_t least_work_ns = can_be_lost ? PD_MIN(LEAST_WORK_NS, most_work_ns) : most_work_ns;
    if (!is_needed && log->work_ns < PD_MAX(log->snapshot_at_work_ns, least_work_ns) &&
        log->log_bytes < PD_MAX(log->snapshot_at_bytes, LEAST_LOG_BYTES))
        return;

    PD_AUTO(pd_arena) *scratch = pd_arena_create();
    snapshot_outline outline = outline_snapshot(log, is_needed && !must_write, scratch);
    if (is_needed) {
        begin_snapshot(log, &outline, scratch);
        return;
    }
    double ns_per_byte =
        log->snapshot_ns_per_byte > 0 ? log->snapshot_ns_per_byte : first_ns_per_byte / log->options->host_count;
    int64_t work_ns = (int64_t)PD_MIN(WORK_PER_COST * ns_per_byte * (double)outline.cost_bytes, (double)most_work_ns);
    int64_t log_bytes = most_log_bytes(log, &outline);
    // What is due may have grown by the next look, so that comes only a good while later.
    log->snapshot_at_work_ns = PD_MAX(work_ns, log->work_ns + log->work_ns / 8);
    log->snapshot_at_bytes = PD_MAX(log_bytes, log->log_bytes + log->log_bytes / 8);
    // One that is taken just before the steps end costs as much as any, and would seldom be used.
    int64_t due_ns = PD_MAX(work_ns, least_work_ns);
    bool ends_soon = log->work_left_ns < PD_MIN(due_ns + due_ns / 2, most_work_ns) - log->work_ns;
    if ((log->work_ns >= due_ns && !ends_soon) || log->log_bytes >= PD_MAX(log_bytes, LEAST_LOG_BYTES))
        begin_snapshot(log, &outline, scratch);
}

void pd_snapshots_abandon(pd_entry_log *log, const pd_failure *reason) {
    if (!log->taking)
        return;
    log->abandoned_snapshot_end = log->taking->mark->position;
    for (pd_log_entry *entry = log->taking->first; entry != log->taking->mark->next; entry = entry->next)
        pd_entry_log_finish(log, entry);
    pd_snapshot_destroy(log, &log->taking);
    log->snapshot_at_work_ns = log->snapshot_at_bytes = 0;
    if (reason)
        wait_longer(log, reason->message);
}

// Pages that are new to a store, or to a worker's mapping of it, cost several times what later snapshots will. To count
// them would lengthen the interval just when workers are being lost. But a slow link is no faster later.
double pd_snapshot_warm_cost(double cold_ns_per_byte, bool has_second_copies) {
    enum { COLD_FACTOR = 3, NEW_PAGE_NS_PER_BYTE = 1 };
    return PD_MAX(cold_ns_per_byte / COLD_FACTOR, has_second_copies ? cold_ns_per_byte - NEW_PAGE_NS_PER_BYTE : 0);
}

static void measure_cost(pd_entry_log *log, const pd_snapshot *snapshot) {
    enum { LEAST_TELLING_BYTES = 1 << 20, NETWORK_NS_PER_BYTE = 2 };
    if (snapshot->cost_bytes < LEAST_TELLING_BYTES)
        return;
    double ns_per_byte = (double)snapshot->cost_ns / (double)snapshot->cost_bytes, earlier = log->snapshot_ns_per_byte;
    if (2 * snapshot->growth_bytes > snapshot->cost_bytes)
        log->cold_snapshot_count = PD_COLD_SNAPSHOTS + 1;
    bool is_cold = log->cold_snapshot_count > 0;
    log->cold_snapshot_count -= is_cold;
    // What passes the coordinator is also encrypted and sent, beside the steps and on the same processors.
    if (snapshot->passes_coordinator)
        ns_per_byte += NETWORK_NS_PER_BYTE;
    else if (is_cold)
        ns_per_byte =
            PD_MAX(pd_snapshot_warm_cost(ns_per_byte, snapshot->has_second_copies), PD_MIN(earlier, ns_per_byte));
    log->snapshot_ns_per_byte = ns_per_byte;
}

pd_status pd_snapshots_commit(pd_entry_log *log) {
    pd_snapshot *snapshot = log->taking;
    if (!snapshot || !snapshot->mark->is_done)
        return NULL;
    // A client's get that is still on its way would need the log, if a worker were lost.
    if (!snapshot->only_compares && log->streams.count && log->streams.items[0]->position < snapshot->mark->position)
        return NULL;
    bool replicas_agree;
    PD_TRY(pd_replicas_compare(log, &replicas_agree));
    if (!replicas_agree)
        return NULL;
    log->compared_at = snapshot->mark->position;
    if (snapshot->only_compares) {
        answer_waiters(log, snapshot->mark->position, NULL, true);
        pd_snapshot_destroy(log, &log->taking);
        return NULL;
    }
    pd_stores_shrink(log);
    measure_cost(log, snapshot);
    pd_log(PD_LOG_DEBUG, "took a snapshot %s the first step, writing about %" PRId64 " bytes in %.1f ms",
           log->report.steps ? "after" : "before", snapshot->cost_bytes, (double)snapshot->cost_ns / 1e6);
    pd_snapshots_answer(log, snapshot->mark->position, NULL);
    pd_entry_log_trim(log, snapshot->mark);
    pd_snapshot_destroy(log, &log->committed);
    log->committed = PD_MOVE(log->taking);
    log->work_ns -= snapshot->covered_work_ns;
    log->snapshot_at_work_ns = log->snapshot_at_bytes = 0;
    log->lacks_copies = log->misses_snapshots = log->is_behind_checkpoint = false;
    log->report.snapshots++;
    return NULL;
}
