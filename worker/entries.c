// entries.c: a batch of the log's entries, carried out in order. An entry that fails leaves its targets with any
// content: the coordinator knows them for poisoned, and lets nothing that comes of them reach its client.
#include <stdlib.h>
#include <xxhash.h>

#include "base/clock.h"
#include "worker/files.h"

enum { KEPT_STAGING_BYTES = 16 << 20, PUT_PART_BYTES = 16 << 20 };
// Past these, finding out whether copies fill a shard could cost more than clearing it.
enum { LEAST_FILLED_BYTES = 1 << 20, MOST_FILLING_COPIES = 64 };

static pd_status open_box(pd_host *host, const pd_entry_box *box, bool is_written, pd_shard_storage **out_storage) {
    pd_shape shape = pd_entry_box_shape(box);
    pd_purpose purpose = PD_TO_READ;
    if (is_written)
        purpose = pd_entry_box_bytes(box) == pd_shape_bytes(&shape) ? PD_TO_OVERWRITE : PD_TO_UPDATE;
    return pd_shards_open(host->shards, box->id, box->core, &shape, purpose, out_storage);
}

static pd_status put(pd_host *host, const pd_entry *entry) {
    const pd_entry_box *target = entry->boxes.items;
    pd_shard_storage *storage;
    PD_TRY(open_box(host, target, true, &storage));
    if (entry->path)
        return pd_read_file_entry(host, entry, storage);
    pd_box box = pd_entry_box_part(target);
    pd_tensor source = {{target->dtype, box.extent}, (void *)entry->data.data};
    pd_region_copy region = {pd_dims_filled(box.start.count, 0), box.start, box.extent};
    if (entry->address && host->endpoint->memory) {
        source = (pd_tensor){pd_entry_box_shape(&entry->boxes.items[1]), (void *)(intptr_t)entry->address};
        region.source_start = pd_entry_box_part(&entry->boxes.items[1]).start;
    }
    if (storage->backend->functions->finish || pd_entry_box_bytes(target) <= PUT_PART_BYTES)
        return storage->backend->functions->write(storage->backend, &source, storage->buffer, &region);
    // A coordinator that cancels frees its tensor soon after, so a large one is written in parts.
    int64_t limit = (int64_t)(PUT_PART_BYTES / pd_dtype_bytes(target->dtype));
    for (int64_t number = 0; number < pd_box_part_count(&box, limit) && !host->activity->is_cancelled; number++) {
        pd_box part = pd_box_part(&box, limit, number);
        pd_region_copy copy = {pd_index_rebase(part.start, box.start, region.source_start), part.start, part.extent};
        PD_TRY(storage->backend->functions->write(storage->backend, &source, storage->buffer, &copy));
    }
    return NULL;
}

static pd_status read_box(const pd_shard_storage *storage, pd_dtype dtype, const pd_box *box, void *data) {
    pd_region_copy region = {box->start, pd_dims_filled(box->start.count, 0), box->extent};
    return storage->backend->functions->read(storage->backend, storage->buffer,
                                             &(pd_tensor){{dtype, box->extent}, data}, &region);
}

typedef pd_failure *part_taker(void *context, const pd_get_part *part);

static pd_status read_in_parts(pd_host *host, const pd_entry *entry, const pd_shard_storage *storage, part_taker *take,
                               void *context) {
    pd_dtype dtype = entry->boxes.items->dtype;
    pd_box box = pd_entry_box_part(entry->boxes.items);
    int64_t limit = (int64_t)(PD_CHUNK_BYTES / pd_dtype_bytes(dtype));
    PD_TRY(pd_staging_reserve(&host->staging, PD_CHUNK_BYTES));
    for (pd_get_part part = {entry->position}; part.part < pd_box_part_count(&box, limit); part.part++) {
        pd_box piece = pd_box_part(&box, limit, part.part);
        PD_TRY(read_box(storage, dtype, &piece, host->staging.data));
        part.data = (pd_bytes){host->staging.data, pd_shape_bytes(&(pd_shape){dtype, piece.extent})};
        PD_TRY(take(context, &part));
        part.offset += (int64_t)part.data.size;
    }
    return NULL;
}

// ZeroMQ keeps a copy of the part, and sends it while later entries run.
static pd_status send_part(void *link, const pd_get_part *part) {
    return pd_link_send(link, &(pd_message){PD_MESSAGE_DATA, .part = *part});
}

static pd_status get(pd_host *host, const pd_entry *entry, pd_arena *arena, pd_bytes *out_data) {
    const pd_entry_box *source = entry->boxes.items;
    pd_shard_storage *storage;
    PD_TRY(open_box(host, source, false, &storage));
    if (entry->path)
        return pd_write_file_entry(host, entry, storage);
    size_t size_bytes = pd_entry_box_bytes(source);
    if (size_bytes > PD_INLINE_GET_BYTES) {
        PD_TRY(pd_host_open_lane(host, PD_LANE_DATA, &host->data_link));
        return read_in_parts(host, entry, storage, send_part, host->data_link);
    }
    void *data = pd_arena_allocate(arena, size_bytes, 1);
    pd_box box = pd_entry_box_part(source);
    *out_data = (pd_bytes){data, size_bytes};
    return read_box(storage, source->dtype, &box, data);
}

static pd_status add_to_checksum(void *state, const pd_get_part *part) {
    XXH3_64bits_update(state, part->data.data, part->data.size);
    return NULL;
}

static pd_status checksum(pd_host *host, const pd_entry *entry, pd_arena *arena, pd_bytes *out_data) {
    pd_shard_storage *storage;
    PD_TRY(open_box(host, entry->boxes.items, false, &storage));
    XXH64_hash_t *sum = PD_NEW(arena, XXH64_hash_t, 1);
    *out_data = (pd_bytes){sum, sizeof *sum};
    const void *data = storage->backend->functions->host_data(storage->backend, storage->buffer);
    if (data) {
        *sum = XXH3_64bits(data, storage->size_bytes);
        return NULL;
    }
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        return pd_error(PD_ERROR_LIMIT, "there is not enough memory for a checksum");
    XXH3_64bits_reset(state);
    pd_failure *failure = read_in_parts(host, entry, storage, add_to_checksum, state);
    *sum = XXH3_64bits_digest(state);
    XXH3_freeState(state);
    return failure;
}

static pd_status open_end(pd_host *host, pd_file_backend *file, const pd_entry_box *box, bool is_target,
                          pd_arena *arena, pd_copy_end *out_end) {
    pd_shape *shape = PD_NEW(arena, pd_shape, 1);
    *shape = pd_entry_box_shape(box);
    *out_end = (pd_copy_end){box->host, .shape = shape};
    if (box->host != host->number)
        return NULL;
    if (box->core == PD_IN_FILE) {
        pd_file_backend_make_end(file, box, arena, out_end);
        return NULL;
    }
    pd_shard_storage *storage;
    PD_TRY(open_box(host, box, is_target, &storage));
    out_end->backend = storage->backend;
    out_end->buffer = &storage->buffer;
    return NULL;
}

static bool involves_other_hosts(const pd_host *host, const pd_entry *copy) {
    for (size_t i = 0; i < copy->boxes.count; i++)
        if (copy->boxes.items[i].host != host->number)
            return true;
    return false;
}

// `pairs` holds a source and then a target for each copy. Says whether the copies from `first` on that have its target
// write each of its bytes once, and no copy reads it.
static bool fills_target(const pd_entry_box *pairs, size_t count, size_t first) {
    const pd_entry_box *target = &pairs[2 * first + 1];
    pd_shape shape = pd_entry_box_shape(target);
    size_t size_bytes = pd_shape_bytes(&shape), written_bytes = 0;
    if (size_bytes < LEAST_FILLED_BYTES)
        return false;
    for (size_t i = first; i < PD_MIN(count, first + MOST_FILLING_COPIES) && pairs[2 * i + 1].id == target->id; i++) {
        pd_box part = pd_entry_box_part(&pairs[2 * i + 1]), shared;
        for (size_t k = first; k < i; k++) {
            pd_box earlier = pd_entry_box_part(&pairs[2 * k + 1]);
            if (pd_box_intersect(&part, &earlier, &shared))
                return false;
        }
        written_bytes += pd_entry_box_bytes(&pairs[2 * i + 1]);
    }
    for (size_t i = 0; i < count; i++)
        if (pairs[2 * i].id == target->id)
            return false;
    return written_bytes == size_bytes;
}

// A shard that several copies fill between them need not be cleared or copied first.
static pd_status open_filled_targets(pd_host *host, const pd_entry_box *pairs, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const pd_entry_box *target = &pairs[2 * i + 1];
        bool is_first = i == 0 || pairs[2 * i - 1].id != target->id;
        if (!is_first || target->host != host->number || !fills_target(pairs, count, i))
            continue;
        pd_shape shape = pd_entry_box_shape(target);
        pd_shard_storage *storage;
        PD_TRY(pd_shards_open(host->shards, target->id, target->core, &shape, PD_TO_OVERWRITE, &storage));
    }
    return NULL;
}

static pd_status copy(pd_host *host, const pd_entry *entry) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    size_t count = entry->boxes.count / 2;
    const pd_entry_box *boxes = entry->boxes.items;
    pd_buffer_copy *copies = PD_NEW(arena, pd_buffer_copy, count);
    PD_AUTO(pd_file_backend) *file = NULL;
    if (entry->path)
        PD_TRY(pd_file_backend_open(entry->path, &file));
    else
        PD_TRY(open_filled_targets(host, boxes, count));
    // Opening a target may replace its storage, and a source may be another box of the same shard.
    for (size_t i = 0; i < count; i++)
        PD_TRY(open_end(host, file, &boxes[2 * i + 1], true, arena, &copies[i].target));
    for (size_t i = 0; i < count; i++) {
        PD_TRY(open_end(host, file, &boxes[2 * i], false, arena, &copies[i].source));
        pd_box source = pd_entry_box_part(&boxes[2 * i]);
        copies[i].region = (pd_region_copy){source.start, pd_entry_box_part(&boxes[2 * i + 1]).start, source.extent};
    }
    return pd_copies_run(pd_copies_prepare(copies, count, arena), host->peers, host->cpu_count > 0, &host->staging);
}

static pd_status move_file(pd_host *host, const pd_entry *entry) {
    bool is_read = entry->kind == PD_ENTRY_READ_FILE;
    pd_shard_storage *storage;
    PD_TRY(open_box(host, entry->boxes.items, is_read, &storage));
    return is_read ? pd_read_file_entry(host, entry, storage) : pd_write_file_entry(host, entry, storage);
}

static pd_status run(pd_host *host, const pd_entry *entry, size_t place, pd_arena *arena, pd_entry_result *result) {
    pd_host_plan *host_plan = pd_host_find_plan(host, entry->plan);
    if (!host_plan || !host_plan->actions)
        return pd_error(PD_ERROR_INTERNAL, "the coordinator asked for a run of a Plan that is not loaded");
    int64_t start_ns = pd_clock_now_ns(), earlier_wait_ns = host->activity->waited_ns;
    pd_failure *failure = pd_host_plan_run(host_plan, entry, arena, result);
    result->busy_ns = PD_MAX(pd_clock_now_ns() - start_ns, 1);
    host_plan->step_ns = failure ? 0 : PD_MAX(result->busy_ns / entry->step_count, 1);
    result->waited_ns = host->activity->waited_ns - earlier_wait_ns;
    result->is_abandoned = failure && (host_plan->exchanges || host->has_abandoned_entry);
    pd_backend *backend = host->backends.cores;
    if (backend->functions->take_work)
        PD_PUSH(arena, host->begun_runs,
                (pd_begun_run){backend->functions->take_work(backend), place, start_ns, host_plan->exchanges});
    return failure;
}

// `place` is where in the reply the result will be, if there is one.
static pd_status carry_out(pd_host *host, const pd_entry *entry, size_t place, pd_arena *arena,
                           pd_entry_result *result) {
    const int64_t *ids = entry->ids.items;
    switch (entry->kind) {
    case PD_ENTRY_PUT: return put(host, entry);
    case PD_ENTRY_GET: return get(host, entry, arena, &result->data);
    case PD_ENTRY_CHECKSUM: return checksum(host, entry, arena, &result->data);
    case PD_ENTRY_RUN: return run(host, entry, place, arena, result);
    case PD_ENTRY_READ_FILE:
    case PD_ENTRY_WRITE_FILE: return move_file(host, entry);
    case PD_ENTRY_TRUNCATE_FILE: return pd_truncate_file_entry(entry);
    case PD_ENTRY_COPY: {
        pd_failure *failure = copy(host, entry);
        result->is_abandoned = failure && involves_other_hosts(host, entry);
        return failure;
    }
    case PD_ENTRY_ALIAS:
        for (size_t i = 0; i + 1 < entry->ids.count; i += 2)
            pd_shards_alias(host->shards, ids[i], ids[i + 1]);
        return NULL;
    case PD_ENTRY_FREE:
        for (size_t i = 0; i < entry->ids.count; i++)
            pd_shards_free(host->shards, ids[i]);
        return NULL;
    case PD_ENTRY_UNLOAD: pd_host_unload(host, entry->plan); return NULL;
    }
    return pd_error(PD_ERROR_INVALID, "the coordinator sent an entry of no known kind");
}

static bool is_unfinished(const pd_host *host, int64_t id) {
    const pd_shard_storage *storage = pd_shards_find(host->shards, id);
    return storage && storage->postponed_at == host->postponing->position;
}

// A run decides for itself.
static bool needs_finished_step(const pd_host *host, const pd_entry *entry) {
    if (entry->kind == PD_ENTRY_PUT || entry->kind == PD_ENTRY_GET)
        return is_unfinished(host, entry->boxes.items->id);
    for (size_t i = 0; entry->kind == PD_ENTRY_FREE && i < entry->ids.count; i++)
        if (is_unfinished(host, entry->ids.items[i]))
            return true;
    return entry->kind != PD_ENTRY_FREE && entry->kind != PD_ENTRY_RUN;
}

static const char *copy_text(pd_arena *arena, const char *text) {
    return text ? pd_arena_format(arena, "%s", text) : NULL;
}

void pd_entry_result_fail(pd_entry_result *result, const pd_failure *failure, pd_arena *arena) {
    result->data = (pd_bytes){0};
    pd_problems list = result->failure = pd_problems_from_failure(failure, arena);
    for (pd_problem *problem = list.problems.items; problem < list.problems.items + list.problems.count; problem++) {
        problem->file = copy_text(arena, problem->file);
        problem->message = copy_text(arena, problem->message);
        problem->notes = copy_text(arena, problem->notes);
    }
}

pd_status pd_host_run_batch(pd_host *host, const pd_batch *batch, pd_arena *arena, pd_acknowledgement *out_reply) {
    if (!host->shards)
        return pd_error(PD_ERROR_INVALID, "the coordinator sent entries before the setup");
    int64_t start_ns = pd_clock_now_ns();
    for (size_t i = 0; i < batch->entries.count && !host->has_abandoned_entry; i++) {
        if (host->activity->is_cancelled)
            return pd_error(PD_ERROR_CANCELLED, "the entries were cancelled");
        if (host->postponing && needs_finished_step(host, &batch->entries.items[i]))
            PD_TRY(pd_host_finish_step(host));
        pd_entry_result result = {batch->entries.items[i].position};
        PD_AUTO(pd_failure) *failure =
            carry_out(host, &batch->entries.items[i], out_reply->results.count, arena, &result);
        if (failure) {
            pd_entry_result_fail(&result, failure, arena);
            host->has_abandoned_entry = result.is_abandoned;
            host->activity->working = 1; // The cores of a launch that failed did not all count themselves back in.
        }
        if (failure || result.data.size || result.busy_ns)
            PD_PUSH(arena, out_reply->results, result);
    }
    if (host->staging.size_bytes > KEPT_STAGING_BYTES && !host->has_abandoned_entry)
        pd_staging_destroy(&host->staging);
    out_reply->busy_ns = pd_clock_now_ns() - start_ns;
    return NULL;
}
