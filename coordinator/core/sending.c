// sending.c: from the log's entries to batches for the hosts. Each host gets its part of one total order, so the
// collectives and copies of different entries cannot deadlock.
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/core/log.h"
#include "plan/binding.h"

enum {
    ROUND_BYTES = 1 << 20,
    ROUND_ENTRIES = 2048,
    // A run that takes longer than this has a round to itself, so that no other entry's answer waits for it.
    QUICK_RUN_NS = 200000,
    QUICK_ROUND_NS = 4000000,
};

// The round that is being made.
typedef struct {
    pd_entry_log *log;
    pd_coord *coord;
    pd_arena *scratch;
    pd_device_table devices;
    pd_round *round;
    pd_indices hosts;
    size_t entry_count;
    size_t size_bytes;
    int64_t work_ns;
} round_maker;

static void set_up_hosts(pd_entry_log *log, pd_coord *coord) {
    const pd_runtime_options *options = log->options;
    pd_setup setup = {options->backend, .traces = options->take_trace};
    if (options->backend.name)
        setup.spread.machines = options->machines;
    for (int32_t host = 0; options->backend.name && host < options->host_count; host++)
        PD_PUSH(pd_coord_scratch(coord), setup.spread.core_counts,
                pd_device_count_on(pd_entry_log_devices(log), host, PD_MAX(log->device_limit, 1)));
    for (int32_t host = 0; host < options->host_count; host++) {
        bool is_near = log->store &&
                       (!options->machines.count || !strcmp(pd_coord_host(coord, host).machine, log->store->machine));
        setup.core_count = pd_device_count_on(pd_entry_log_devices(log), host, PD_MAX(log->device_limit, 1));
        setup.store_path = is_near ? log->store->paths[host % log->store->file_count] : NULL;
        setup.store_name = is_near ? log->store->name : NULL;
        setup.keeper = log->hosts[host].keeper;
        setup.keeper_wait_ms = log->hosts[host].keeper_wait_ms;
        pd_coord_request(coord, &log->main.task, host, 0, &(pd_message){PD_MESSAGE_SETUP, .setup = setup});
    }
    log->set_up_device_limit = PD_MAX(log->device_limit, 1);
    log->phase = PD_HOSTS_SETTING_UP;
}

// An accelerator's compiler numbers the cores through the hosts.
static int32_t *number_cores(const pd_entry_log *log, const pd_device_address *addresses, size_t count,
                             pd_arena *arena) {
    pd_device_table table = pd_entry_log_devices(log);
    int32_t *firsts = PD_NEW(arena, int32_t, table.host_count), *cores = PD_NEW(arena, int32_t, count);
    for (int32_t host = 1; host < table.host_count; host++)
        firsts[host] = firsts[host - 1] + pd_device_count_on(table, host - 1, log->set_up_device_limit);
    for (size_t i = 0; i < count; i++)
        cores[i] = firsts[addresses[i].host] + addresses[i].core;
    return cores;
}

static pd_status place_plan(const pd_entry_log *log, pd_loaded_plan *loaded) {
    pd_arena *arena = loaded->launch_arena = pd_arena_create();
    const pd_plan *plan = loaded->plan;
    pd_device_address *addresses = PD_NEW(arena, pd_device_address, plan->devices.count);
    for (size_t i = 0; i < plan->devices.count; i++)
        addresses[i] = pd_device_find(pd_entry_log_devices(log), loaded->devices[i]);
    if (log->options->backend.name)
        PD_TRY(pd_plan_bind(plan, number_cores(log, addresses, plan->devices.count, arena), arena, &plan));
    pd_placement_request request = {.plan = plan,
                                    .number = loaded->number,
                                    .host_count = log->options->host_count,
                                    .addresses = addresses,
                                    .bound = loaded->bound,
                                    .is_put = loaded->is_put,
                                    .watched = loaded->options.watched,
                                    .has_feed = loaded->options.feed.size};
    loaded->placement = pd_placement_create(&request, arena);
    return NULL;
}

// A copy, since the client may replace the feed before it has been sent.
static pd_bytes take_feed(pd_loaded_plan *loaded, pd_arena *arena) {
    pd_bytes feed = loaded->options.feed;
    loaded->has_unsent_feed = false;
    return (pd_bytes){pd_arena_copy(arena, feed.data, feed.size), feed.size};
}

static void begin_loading(pd_entry_log *log, pd_coord *coord, pd_loaded_plan *loaded) {
    if (loaded->state != PD_PLAN_ABSENT || loaded->failure || loaded->placement)
        return;
    pd_failure *failure = place_plan(log, loaded);
    if (failure) {
        loaded->failure = pd_poison_create(failure);
        return;
    }
    loaded->state = PD_PLAN_LOADING;
    loaded->loading_arena = pd_arena_create();
    loaded->loading = pd_task_load(loaded->placement, take_feed(loaded, loaded->loading_arena),
                                   loaded->options.only_compiles, &log->report, loaded->loading_arena);
    loaded->offer = (pd_compile_offer){0};
    if (log->options->take_offer && !log->options->backend.name)
        pd_task_pause_for_offer(loaded->loading, &loaded->offer);
    loaded->reference_count++;
    PD_PUSH(log->arena, log->loading_plans, loaded);
    pd_coord_start(coord, loaded->loading);
}

static void poll_loads(pd_entry_log *log, pd_coord *coord) {
    for (size_t i = 0; i < log->plans_to_load.count; i++) {
        begin_loading(log, coord, log->plans_to_load.items[i]);
        pd_entry_log_drop_plan(log, log->plans_to_load.items[i]);
    }
    log->plans_to_load.count = 0;
    size_t kept = 0;
    for (size_t i = 0; i < log->loading_plans.count; i++) {
        pd_loaded_plan *loaded = log->loading_plans.items[i];
        if (!loaded->loading->is_finished || pd_task_is_paused(loaded->loading)) {
            log->loading_plans.items[kept++] = loaded;
            continue;
        }
        loaded->size = pd_task_loaded_size(loaded->loading);
        pd_failure *failure = pd_task_take_load_failure(PD_MOVE(loaded->loading));
        if (failure)
            loaded->failure = pd_poison_create(failure);
        pd_arena_destroy(&loaded->loading_arena);
        loaded->state = PD_PLAN_PRESENT;
        pd_entry_log_drop_plan(log, loaded);
    }
    log->loading_plans.count = kept;
}

// Gives a host's part of an entry, which is added to its batch unless the last one there is that part.
static pd_entry *part_for(round_maker *self, int32_t host, const pd_log_entry *entry, pd_entry_kind kind) {
    pd_batch *batch = &self->log->hosts[host].batch;
    if (batch->entries.count) {
        pd_entry *last = &batch->entries.items[batch->entries.count - 1];
        if (last->position == entry->position && last->kind == kind && kind != PD_ENTRY_PUT && kind != PD_ENTRY_GET)
            return last;
    } else {
        PD_PUSH(self->scratch, self->hosts, host);
    }
    PD_PUSH(self->scratch, batch->entries, (pd_entry){kind, entry->position});
    return &batch->entries.items[batch->entries.count - 1];
}

static pd_entry_box box_of(const round_maker *self, const pd_shard *shard, int64_t *numbers) {
    pd_device_address address = pd_device_find(self->devices, shard->device);
    return (pd_entry_box){shard->id, address.host, address.core, shard->dtype, {numbers, 3 * (size_t)shard->rank}};
}

// A null box is the whole tensor.
static int64_t *numbers_of(const round_maker *self, int rank, const int64_t *dims, const pd_box *box) {
    int64_t *numbers = PD_NEW(self->scratch, int64_t, 3 * (size_t)rank);
    pd_write_box_numbers(numbers, rank, dims, box ? &box->start : NULL, box ? &box->extent : NULL);
    return numbers;
}

// The part of an entry that is about one box, and the tensor outside if it has one.
static pd_entry *add_box_entry(round_maker *self, const pd_log_entry *entry, pd_entry_kind kind, bool names_outer) {
    pd_entry_box *boxes = PD_NEW(self->scratch, pd_entry_box, 2);
    boxes[0] = boxes[1] = box_of(self, entry->uses->shard, entry->uses->numbers);
    boxes[1].numbers.items = entry->outer_numbers;
    pd_entry *part = part_for(self, boxes->host, entry, kind);
    part->boxes.items = boxes;
    part->boxes.count = 1 + names_outer;
    return part;
}

static pd_status gather_put(round_maker *self, const pd_log_entry *entry, const pd_box *whole, const pd_box *part,
                            pd_bytes *out_data) {
    const pd_shard *shard = entry->uses->shard;
    pd_tensor gathered = {{shard->dtype, part->extent}};
    size_t size_bytes = pd_shape_bytes(&gathered.shape);
    const pd_tensor *source = entry->blob ? pd_blob_tensor(entry->blob) : NULL;
    if (source && pd_dims_equal(source->shape.dims, whole->extent)) {
        *out_data = (pd_bytes){(const char *)source->data + self->log->next_part_offset, size_bytes};
        return NULL;
    }
    gathered.data = pd_arena_allocate(self->scratch, size_bytes, 1);
    *out_data = (pd_bytes){gathered.data, size_bytes};
    pd_snapshot_store *store = self->log->store;
    if (!source)
        return store->read(store, entry->store_file, entry->offset + self->log->next_part_offset, gathered.data,
                           size_bytes);
    pd_dims origin = pd_dims_from(entry->outer_numbers + shard->rank, (size_t)shard->rank);
    pd_region_copy region = {pd_index_rebase(part->start, whole->start, origin), pd_dims_filled(shard->rank, 0),
                             part->extent};
    pd_tensor_copy_region(source, &gathered, &region);
    return NULL;
}

// Narrows a box of the entry that is being sent to its next part, which it returns.
static pd_box narrow_to_next_part(round_maker *self, pd_entry_box *box) {
    pd_box whole = pd_entry_box_part(box);
    if (pd_entry_box_bytes(box) <= PD_CHUNK_BYTES)
        return whole;
    pd_box part = pd_box_part(&whole, (int64_t)(PD_CHUNK_BYTES / pd_dtype_bytes(box->dtype)), self->log->next_part);
    box->numbers.items = numbers_of(self, part.start.count, box->numbers.items, &part);
    return part;
}

// Returns whether that part was the last.
static bool end_part(round_maker *self, const pd_log_entry *entry, size_t size_bytes) {
    self->size_bytes += size_bytes;
    self->log->next_part++;
    self->log->next_part_offset += (int64_t)size_bytes;
    return (size_t)self->log->next_part_offset == pd_shard_use_bytes(entry->uses);
}

static bool is_in_reach_of_store(const round_maker *self, const pd_shard *shard) {
    return self->log->hosts[pd_device_find(self->devices, shard->device).host].facts.reaches_store;
}

static bool is_read_from_spool(const round_maker *self, const pd_log_entry *put) {
    return put->blob && pd_blob_file(put->blob).path && is_in_reach_of_store(self, put->uses->shard);
}

static bool is_relayed(const round_maker *self, const pd_log_entry *entry) {
    return (entry->kind == PD_LOG_GET || entry->kind == PD_LOG_PUT) &&
           pd_shard_use_bytes(entry->uses) > PD_INLINE_GET_BYTES && is_in_reach_of_store(self, entry->uses->shard) &&
           !pd_has_embedded_worker(self->log->options) && !is_read_from_spool(self, entry);
}

// Makes the next slot of the relay the tensor outside of a put or a get, which has been narrowed to one part.
static pd_relayed_part *take_slot(round_maker *self, pd_entry *part) {
    pd_relay *relay = &self->log->relay;
    pd_dims extent = pd_entry_box_part(part->boxes.items).extent;
    part->boxes.items[1].numbers.items = numbers_of(self, extent.count, extent.at, NULL);
    int32_t slot = (relay->first + relay->count++) % PD_RELAY_SLOTS;
    part->path = self->log->store->paths[PD_RELAY_FILE];
    part->address = (int64_t)slot * PD_CHUNK_BYTES;
    self->round->relayed_count++;
    relay->slots[slot] = (pd_relayed_part){0};
    return &relay->slots[slot];
}

// This and the next return whether the whole entry has now been added.
static bool add_put(round_maker *self, pd_log_entry *entry) {
    if (is_read_from_spool(self, entry)) {
        pd_entry *read = add_box_entry(self, entry, PD_ENTRY_READ_FILE, true);
        read->path = pd_blob_file(entry->blob).path;
        read->address = pd_blob_file(entry->blob).offset;
        self->work_ns += (int64_t)pd_shard_use_bytes(entry->uses);
        return true;
    }
    if (entry->blob && pd_has_embedded_worker(self->log->options)) {
        add_box_entry(self, entry, PD_ENTRY_PUT, true)->address = (intptr_t)pd_blob_tensor(entry->blob)->data;
        return true;
    }
    bool uses_relay = is_relayed(self, entry);
    pd_entry *put = add_box_entry(self, entry, PD_ENTRY_PUT, uses_relay);
    pd_box whole = pd_entry_box_part(put->boxes.items), part = narrow_to_next_part(self, put->boxes.items);
    pd_bytes data;
    pd_failure *failure = gather_put(self, entry, &whole, &part, &data);
    if (uses_relay) {
        take_slot(self, put);
        failure = failure ? failure : self->log->store->write(self->log->store, PD_RELAY_FILE, put->address, data);
    } else {
        put->data = data;
    }
    if (failure)
        pd_entry_report_failure(entry, failure);
    return end_part(self, entry, data.size);
}

static bool add_get(round_maker *self, pd_log_entry *entry) {
    pd_entry_log *log = self->log;
    size_t size_bytes = pd_shard_use_bytes(entry->uses);
    if (log->next_part == 0) {
        entry->is_acknowledged = false;
        entry->missing_bytes = (int64_t)size_bytes;
    }
    bool uses_relay = is_relayed(self, entry);
    pd_entry *get = add_box_entry(self, entry, PD_ENTRY_GET, uses_relay);
    if (uses_relay) {
        narrow_to_next_part(self, get->boxes.items);
        pd_get_part part = {
            entry->position, log->next_part, log->next_part_offset, {NULL, pd_entry_box_bytes(get->boxes.items)}};
        *take_slot(self, get) = (pd_relayed_part){entry, part};
        return end_part(self, entry, part.data.size);
    }
    if ((entry->is_streaming = size_bytes > PD_INLINE_GET_BYTES))
        PD_PUSH(log->arena, log->streams, entry);
    else
        self->size_bytes += size_bytes;
    return true;
}

static bool can_alias(const round_maker *self, const pd_shard_use *source, const pd_shard_use *target) {
    pd_device_address from = pd_device_find(self->devices, source->shard->device);
    pd_device_address to = pd_device_find(self->devices, target->shard->device);
    return !target->reads && source->shard->size_bytes == target->shard->size_bytes && from.host == to.host &&
           (from.core == to.core || !self->log->options->backend.name);
}

static void add_copies(round_maker *self, const pd_log_entry *entry) {
    const pd_shard_use *end = entry->uses + entry->use_count;
    for (const pd_shard_use *pair = entry->uses; pair < end; pair += 2) {
        if (!can_alias(self, pair, pair + 1))
            continue;
        pd_entry *alias =
            part_for(self, pd_device_find(self->devices, pair->shard->device).host, entry, PD_ENTRY_ALIAS);
        PD_PUSH(self->scratch, alias->ids, pair[0].shard->id);
        PD_PUSH(self->scratch, alias->ids, pair[1].shard->id);
    }
    for (const pd_shard_use *pair = entry->uses; pair < end; pair += 2) {
        if (can_alias(self, pair, pair + 1))
            continue;
        pd_entry_box ends[] = {box_of(self, pair[0].shard, pair[0].numbers),
                               box_of(self, pair[1].shard, pair[1].numbers)};
        for (int side = 0; side < (ends[0].host == ends[1].host ? 1 : 2); side++) {
            pd_entry *copy = part_for(self, ends[side].host, entry, PD_ENTRY_COPY);
            PD_PUSH(self->scratch, copy->boxes, ends[0]);
            PD_PUSH(self->scratch, copy->boxes, ends[1]);
        }
        self->work_ns += (int64_t)pd_shard_use_bytes(pair);
    }
}

static void add_run(round_maker *self, const pd_log_entry *entry) {
    const pd_placement *placement = entry->loaded->placement;
    pd_bytes feed = entry->loaded->has_unsent_feed ? take_feed(entry->loaded, self->scratch) : (pd_bytes){0};
    for (size_t i = 0; i < placement->hosts.count; i++) {
        pd_indices uses = placement->by_host[placement->hosts.items[i]].bound_indices;
        pd_entry *run = part_for(self, placement->hosts.items[i], entry, PD_ENTRY_RUN);
        run->ids = (pd_ints){PD_NEW(self->scratch, int64_t, uses.count), uses.count};
        for (size_t k = 0; k < uses.count; k++)
            run->ids.items[k] = entry->uses[uses.items[k]].shard->id;
        run->plan = placement->number;
        run->data = feed;
        run->first_step = entry->first_step;
        run->step_count = entry->step_count;
        run->forbids_overlap = entry->loaded->size.has_unlike_overlaps;
        run->may_postpone = placement->is_one_launch && entry->loaded->size.postponing && !run->forbids_overlap;
        run->is_continued = entry->is_continued;
    }
    self->size_bytes += (size_t)entry->step_count * entry->loaded->watch.step_bytes;
    self->work_ns += entry->step_count * entry->loaded->step_ns;
    // A host cannot tell whether its accelerator is working or waiting, so there even a first run is watched.
    if (entry->loaded->step_ns || self->log->options->backend.name)
        self->round->timed_run = entry;
}

static void add_frees(round_maker *self, const pd_log_entry *entry) {
    for (size_t i = 0; i < entry->use_count; i++) {
        const pd_shard *shard = entry->uses[i].shard;
        pd_entry *frees = part_for(self, pd_device_find(self->devices, shard->device).host, entry, PD_ENTRY_FREE);
        PD_PUSH(self->scratch, frees->ids, shard->id);
    }
}

static void add_unload(round_maker *self, const pd_log_entry *entry) {
    const pd_placement *placement = entry->loaded->placement;
    entry->loaded->state = PD_PLAN_UNLOADED;
    for (size_t i = 0; placement && i < placement->hosts.count; i++)
        part_for(self, placement->hosts.items[i], entry, PD_ENTRY_UNLOAD)->plan = placement->number;
}

static void add_file_entry(round_maker *self, const pd_log_entry *entry) {
    pd_entry_kind kind = entry->kind == PD_LOG_READ_FILE ? PD_ENTRY_READ_FILE : PD_ENTRY_WRITE_FILE;
    pd_entry *part = add_box_entry(self, entry, kind, true);
    part->path = entry->path;
    part->address = entry->offset;
    part->waits_for_disk = entry->waits_for_disk;
}

// Keepers' stores that have shrunk are cut short on the way.
static void add_exchange(round_maker *self, const pd_log_entry *entry) {
    pd_entry_log *log = self->log;
    for (int32_t store = 0; store < (int32_t)log->stores.count; store++) {
        pd_store_state *state = &log->stores.items[store];
        if (!state->is_oversized)
            continue;
        pd_entry *part = part_for(self, state->host, entry, PD_ENTRY_TRUNCATE_FILE);
        part->path = pd_stores_path(log, store);
        part->address = state->size_bytes;
        state->is_oversized = false;
    }
    for (size_t i = 0; i < entry->use_count; i++) {
        const pd_shard *shard = entry->uses[i].shard;
        pd_stored_copy copy = entry->stored_copies[i];
        pd_entry_box own = box_of(self, shard, numbers_of(self, shard->rank, shard->dims, NULL));
        pd_entry_box stored = {copy.offset, log->stores.items[copy.store].host, PD_IN_FILE, own.dtype, own.numbers};
        pd_entry_box ends[] = {entry->uses[i].reads ? own : stored, entry->uses[i].reads ? stored : own};
        for (int side = 0; side < 2; side++) {
            pd_entry *part = part_for(self, ends[side].host, entry, PD_ENTRY_COPY);
            PD_PUSH(self->scratch, part->boxes, ends[0]);
            PD_PUSH(self->scratch, part->boxes, ends[1]);
            if (ends[side].core == PD_IN_FILE)
                part->path = pd_stores_path(log, copy.store);
        }
    }
}

// Whether the entry has no more to do on the hosts.
static bool is_skipped(const pd_log_entry *entry) {
    bool only_reads = entry->kind == PD_LOG_GET || entry->kind == PD_LOG_WRITE_FILE || entry->kind == PD_LOG_MARK ||
                      entry->purpose == PD_FOR_SNAPSHOT;
    bool is_empty = entry->use_count == 1 && entry->uses->numbers && !pd_shard_use_bytes(entry->uses);
    return entry->failure || is_empty || (entry->is_done && only_reads);
}

// Returns whether the whole entry has now been added.
static bool add_entry(round_maker *self, pd_log_entry *entry) {
    entry->is_sent = true;
    switch (entry->kind) {
    case PD_LOG_PUT: return add_put(self, entry);
    case PD_LOG_GET: return add_get(self, entry);
    case PD_LOG_COPY: add_copies(self, entry); break;
    case PD_LOG_RUN: add_run(self, entry); break;
    case PD_LOG_READ_FILE:
    case PD_LOG_WRITE_FILE: add_file_entry(self, entry); break;
    case PD_LOG_CHECKSUM: add_box_entry(self, entry, PD_ENTRY_CHECKSUM, false); break;
    case PD_LOG_EXCHANGE: add_exchange(self, entry); break;
    case PD_LOG_FREE: add_frees(self, entry); break;
    case PD_LOG_UNLOAD: add_unload(self, entry); break;
    case PD_LOG_MARK: break;
    }
    return true;
}

// Returns false if the entry must wait for its Plan. A Plan that does not load fails it.
static bool has_its_plan(round_maker *self, pd_log_entry *entry) {
    pd_loaded_plan *loaded = entry->loaded;
    if (!loaded || is_skipped(entry))
        return true;
    if (entry->kind != PD_LOG_UNLOAD)
        begin_loading(self->log, self->coord, loaded);
    if (loaded->state == PD_PLAN_LOADING)
        return false;
    if (!loaded->failure || entry->kind == PD_LOG_UNLOAD)
        return true;
    if (entry->is_done)
        pd_entry_report_failure(entry, pd_failure_copy(loaded->failure->failure));
    else
        pd_entry_log_fail(self->log, entry, loaded->failure);
    return true;
}

static bool is_slow(const pd_log_entry *entry) {
    if (entry->kind != PD_LOG_RUN || entry->failure)
        return false;
    return !entry->loaded->step_ns || entry->step_count > 1 || entry->loaded->step_ns > QUICK_RUN_NS;
}

static bool is_full(const round_maker *self) {
    return self->entry_count >= ROUND_ENTRIES || self->size_bytes >= ROUND_BYTES || self->work_ns >= QUICK_ROUND_NS;
}

static bool can_send(const pd_entry_log *log) { return !log->must_relaunch && !log->must_rewind; }

// A snapshot's entries have rounds of their own, by which their cost is measured.
static void fill_round(round_maker *self) {
    pd_entry_log *log = self->log;
    while (!is_full(self) && (log->next_to_send || pd_entry_log_issue_next(log)) && can_send(log)) {
        pd_log_entry *entry = log->next_to_send;
        bool is_of_snapshot = entry->purpose == PD_FOR_SNAPSHOT;
        if (self->hosts.count && (is_slow(entry) || is_of_snapshot != self->round->is_of_snapshot))
            return;
        if (log->relay.count == PD_RELAY_SLOTS && is_relayed(self, entry))
            return;
        if (!has_its_plan(self, entry) || !can_send(log))
            return;
        if (!self->round) {
            self->round = pd_allocate(1, sizeof(pd_round));
            self->round->first = entry;
        }
        self->round->is_of_snapshot = is_of_snapshot;
        self->entry_count++;
        bool lacks_plan = entry->kind == PD_LOG_RUN && entry->loaded->failure;
        if (!is_skipped(entry) && !lacks_plan && !add_entry(self, entry))
            continue;
        self->round->last = entry;
        log->next_to_send = entry->next;
        log->next_part = log->next_part_offset = 0;
        if (is_slow(entry))
            return;
    }
}

// Returns false if there was nothing to send.
static bool send_round(pd_entry_log *log, pd_coord *coord) {
    round_maker self = {log, coord, pd_coord_scratch(coord), pd_entry_log_devices(log)};
    fill_round(&self);
    if (!self.round)
        return false;
    for (size_t i = 0; i < self.hosts.count; i++) {
        pd_log_host *host = &log->hosts[self.hosts.items[i]];
        pd_coord_request(coord, &log->main.task, self.hosts.items[i], (intptr_t)self.round,
                         &(pd_message){PD_MESSAGE_BATCH, .batch = host->batch});
        host->batch = (pd_batch){0};
        log->full_host_count += ++host->batch_count == PD_BATCHES_IN_FLIGHT;
    }
    self.round->unanswered_count = (int32_t)self.hosts.count;
    self.round->work_ns = self.work_ns;
    if (log->oldest_round)
        log->newest_round->next = self.round;
    else
        log->oldest_round = self.round;
    log->newest_round = self.round;
    return true;
}

pd_status pd_entry_log_advance(pd_main_task *main, pd_coord *coord) {
    pd_entry_log *log = (pd_entry_log *)main;
    if (log->phase == PD_HOSTS_NEW && (log->device_limit || log->pending.first))
        set_up_hosts(log, coord);
    if (log->phase != PD_HOSTS_READY || log->must_relaunch)
        return NULL;
    // A plugin's devices are opened once, so new workers must open any further ones.
    if (log->options->backend.name && log->device_limit > log->set_up_device_limit) {
        log->must_relaunch = true;
        return NULL;
    }
    PD_TRY(pd_entry_log_retire(log, coord));
    if (log->must_rewind && !log->must_relaunch && !log->oldest_round && !log->streams.count && log->unfinished_count)
        pd_entry_log_rewind(log);
    poll_loads(log, coord);
    do
        PD_TRY(pd_entry_log_retire(log, coord));
    while (can_send(log) && !log->full_host_count && send_round(log, coord));
    return pd_slow_steps_check(log, coord);
}
