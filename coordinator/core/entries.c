// entries.c: making the log's entries. Each is one block of memory, with its uses and their numbers at its end.
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/core/log.h"

pd_log_entry *pd_entry_create(pd_log_kind kind, size_t use_count, size_t extra_bytes) {
    size_t size_bytes = sizeof(pd_log_entry) + use_count * sizeof(pd_shard_use) + extra_bytes;
    pd_log_entry *entry = pd_allocate(1, size_bytes);
    entry->kind = kind;
    entry->use_count = use_count;
    entry->weight_bytes = size_bytes;
    return entry;
}

void pd_entry_destroy(pd_entry_log *log, pd_log_entry *entry) {
    for (size_t i = 0; i < entry->use_count; i++)
        pd_entry_log_drop_shard(log, entry->uses[i].shard);
    if (entry->loaded)
        pd_entry_log_drop_plan(log, entry->loaded);
    pd_future_destroy(&entry->future);
    pd_poison_destroy(&entry->failure);
    pd_failure_destroy(&entry->reported);
    pd_blob_destroy(&entry->blob);
    pd_arena_destroy(&entry->answers.arena);
    free(entry);
}

void pd_entry_use(pd_log_entry *entry, size_t index, pd_shard *shard, bool reads, bool writes) {
    shard->reference_count++;
    shard->is_named = true;
    entry->uses[index] = (pd_shard_use){shard, reads, writes};
}

size_t pd_shard_use_bytes(const pd_shard_use *use) {
    return pd_entry_box_bytes(
        &(pd_entry_box){.dtype = use->shard->dtype, .numbers = {use->numbers, 3 * (size_t)use->shard->rank}});
}

static size_t box_bytes(const pd_shard *shard) { return 3 * (size_t)shard->rank * sizeof(int64_t); }

static int64_t *extra_of(pd_log_entry *entry) { return (int64_t *)(entry->uses + entry->use_count); }

int64_t *pd_write_box_numbers(int64_t *numbers, int rank, const int64_t *dims, const pd_dims *start,
                              const pd_dims *extent) {
    assert(!extent || extent->count == rank);
    for (int axis = 0; axis < rank; axis++) {
        numbers[axis] = dims[axis];
        numbers[rank + axis] = start ? start->at[axis] : 0;
        numbers[2 * rank + axis] = extent ? extent->at[axis] : dims[axis];
        assert(numbers[rank + axis] >= 0 && numbers[rank + axis] + numbers[2 * rank + axis] <= dims[axis]);
    }
    return numbers + 3 * (ptrdiff_t)rank;
}

// Writing a part of a shard keeps the rest, and so reads it.
static int64_t *use_box(pd_log_entry *entry, size_t index, pd_shard *shard, bool writes, const pd_region_copy *region,
                        int64_t *numbers) {
    pd_entry_use(entry, index, shard, true, writes);
    pd_shard_use *use = &entry->uses[index];
    use->numbers = numbers;
    const pd_dims *start = NULL;
    if (region)
        start = writes ? &region->target_start : &region->source_start;
    int64_t *end = pd_write_box_numbers(numbers, shard->rank, shard->dims, start, region ? &region->extent : NULL);
    use->reads = !writes || pd_shard_use_bytes(use) < shard->size_bytes;
    return end;
}

// An entry that copies between a shard and a tensor outside the workers.
static pd_log_entry *create_transfer(pd_log_kind kind, pd_shard *shard, bool writes, const pd_shape *outer,
                                     const pd_region_copy *region, size_t extra_bytes) {
    assert(outer->dtype == shard->dtype && outer->dims.count == shard->rank);
    pd_log_entry *entry = pd_entry_create(kind, 1, 2 * box_bytes(shard) + extra_bytes);
    entry->outer_numbers = use_box(entry, 0, shard, writes, region, extra_of(entry));
    const pd_dims *start = NULL;
    if (region)
        start = writes ? &region->source_start : &region->target_start;
    pd_write_box_numbers(entry->outer_numbers, shard->rank, outer->dims.at, start, region ? &region->extent : NULL);
    return entry;
}

pd_log_entry *pd_entry_put(pd_blob *source, pd_shard *target, const pd_region_copy *region) {
    pd_log_entry *entry = create_transfer(PD_LOG_PUT, target, true, &pd_blob_tensor(source)->shape, region, 0);
    entry->blob = pd_blob_retain(source);
    entry->weight_bytes += sizeof(pd_tensor) + (pd_blob_is_owned(source) ? pd_shard_use_bytes(entry->uses) : 0);
    return entry;
}

pd_log_entry *pd_entry_get(pd_shard *source, const pd_tensor *target, const pd_region_copy *region) {
    pd_log_entry *entry = create_transfer(PD_LOG_GET, source, false, &target->shape, region, 0);
    entry->target = target->data;
    return entry;
}

pd_log_entry *pd_entry_on_box(pd_log_kind kind, pd_shard *shard, const pd_box *box) {
    pd_log_entry *entry = pd_entry_create(kind, 1, box_bytes(shard));
    use_box(entry, 0, shard, kind == PD_LOG_PUT, box ? &(pd_region_copy){box->start, box->start, box->extent} : NULL,
            extra_of(entry));
    return entry;
}

pd_log_entry *pd_entry_file(bool is_read, pd_shard *shard, const pd_file_tensor *file, const pd_region_copy *region) {
    pd_log_entry *entry = create_transfer(is_read ? PD_LOG_READ_FILE : PD_LOG_WRITE_FILE, shard, is_read, &file->shape,
                                          region, strlen(file->path) + 1);
    entry->path = strcpy((char *)entry->outer_numbers + box_bytes(shard), file->path);
    entry->offset = file->offset;
    entry->waits_for_disk = !is_read && !file->stays_cached;
    return entry;
}

pd_log_entry *pd_entry_copy(const pd_shard_copy *copies, size_t count) {
    size_t extra_bytes = 0;
    for (size_t i = 0; i < count; i++)
        extra_bytes += 2 * box_bytes(copies[i].source);
    pd_log_entry *entry = pd_entry_create(PD_LOG_COPY, 2 * count, extra_bytes);
    int64_t *numbers = extra_of(entry);
    for (size_t i = 0; i < count; i++) {
        assert(copies[i].source->dtype == copies[i].target->dtype && copies[i].source->rank == copies[i].target->rank);
        numbers = use_box(entry, 2 * i, copies[i].source, false, copies[i].region, numbers);
        numbers = use_box(entry, 2 * i + 1, copies[i].target, true, copies[i].region, numbers);
    }
    return entry;
}

static pd_log_entry *create_for_plan(pd_log_kind kind, pd_loaded_plan *loaded, size_t use_count) {
    pd_log_entry *entry = pd_entry_create(kind, use_count, 0);
    entry->loaded = loaded;
    if (loaded)
        loaded->reference_count++;
    return entry;
}

pd_log_entry *pd_entry_mark(pd_loaded_plan *loaded) { return create_for_plan(PD_LOG_MARK, loaded, 0); }

pd_log_entry *pd_entry_run(const pd_run *run) {
    pd_loaded_plan *loaded = run->loaded;
    assert(run->step_count >= 0 && !loaded->options.only_compiles);
    if (!run->step_count)
        return pd_entry_mark(loaded);
    pd_log_entry *entry = create_for_plan(PD_LOG_RUN, loaded, loaded->bound.count);
    for (size_t i = 0; i < loaded->bound.count; i++) {
        int32_t buffer = loaded->bound.items[i].buffer;
        pd_shard *shard = loaded->constants[buffer] ? loaded->constants[buffer] : run->shards[buffer];
        assert(shard->device == loaded->devices[loaded->plan->buffers.items[buffer].device]);
        assert(shard->size_bytes == pd_shape_bytes(pd_plan_buffer_shape(loaded->plan, buffer)));
        pd_entry_use(entry, i, shard, loaded->access[buffer].reads, loaded->access[buffer].writes);
    }
    entry->first_step = run->first_step;
    entry->step_count = run->step_count;
    entry->end_step = run->end_step;
    entry->watched = run->watched;
    entry->callbacks = run->callbacks;
    return entry;
}

pd_log_entry *pd_entry_split_run(pd_log_entry *run, int64_t step_count) {
    assert(step_count < run->step_count);
    pd_log_entry *part = create_for_plan(PD_LOG_RUN, run->loaded, run->use_count);
    for (size_t i = 0; i < run->use_count; i++)
        pd_entry_use(part, i, run->uses[i].shard, run->uses[i].reads, run->uses[i].writes);
    part->halts = run->halts;
    part->future = pd_future_retain(run->future);
    part->first_step = run->first_step;
    part->step_count = step_count;
    part->end_step = run->end_step;
    part->has_later_parts = true;
    part->watched = run->watched;
    part->callbacks = run->callbacks;

    run->first_step += step_count;
    run->step_count -= step_count;
    if (run->watched)
        run->watched = (char *)run->watched + (size_t)step_count * run->loaded->watch.step_bytes;
    return part;
}
