#include "worker/shards.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/box.h"

enum {
    LEAST_SPARE_BYTES = 16 << 10, // The heap is quick enough with anything smaller.
    MAX_SPARES = 4096,
    MOST_LISTED_SHAPES = 4,
    SPARE_ALLOWANCE_BYTES = 64 << 20, // With spares, memory may be this far above the most that shards have taken.
};

typedef struct {
    pd_shard_storage base;
    pd_dtype dtype;
    int rank;
    int64_t dims[];
} shaped_storage;

struct pd_shards {
    const pd_backends *backends;
    pd_arena *arena;
    PD_VECTOR(pd_shard_storage *) by_id;
    int64_t limit_bytes;
    int64_t core_limit_bytes;
    int64_t used_bytes; // These four count only the storage that is in host memory.
    int64_t core_used_bytes;
    int64_t peak_bytes;
    int64_t spare_bytes;
    size_t spare_count;
    shaped_storage *spares[MAX_SPARES]; // The oldest is first.
};

pd_shards *pd_shards_create(const pd_backends *backends, int64_t limit_bytes, int64_t core_limit_bytes) {
    pd_shards *shards = pd_allocate(1, sizeof *shards);
    shards->backends = backends;
    shards->arena = pd_arena_create();
    shards->limit_bytes = limit_bytes;
    shards->core_limit_bytes = core_limit_bytes;
    return shards;
}

void pd_shards_destroy(pd_shards **pointer) {
    pd_shards *shards = PD_MOVE(*pointer);
    if (!shards)
        return;
    for (size_t id = 0; id < shards->by_id.count; id++)
        pd_shards_release(shards, shards->by_id.items[id]);
    pd_shards_drop_spares(shards);
    pd_arena_destroy(&shards->arena);
    free(shards);
}

static bool is_in_host_memory(const pd_shards *shards, int32_t core) {
    return core < 0 || !strcmp(shards->backends->cores->functions->name, "native");
}

static void count_use(pd_shards *shards, int32_t core, int64_t change_bytes) {
    shards->used_bytes += change_bytes;
    if (core >= 0)
        shards->core_used_bytes += change_bytes;
}

static void destroy_storage(pd_shard_storage *storage) {
    storage->backend->functions->destroy_buffer(storage->backend, storage->buffer);
    free(storage);
}

static pd_shard_storage *remove_spare(pd_shards *shards, size_t index) {
    pd_shard_storage *spare = &shards->spares[index]->base;
    shards->spare_bytes -= (int64_t)spare->size_bytes;
    shards->spare_count--;
    memmove(shards->spares + index, shards->spares + index + 1, (shards->spare_count - index) * sizeof(void *));
    return spare;
}

bool pd_shards_have_spares(const pd_shards *shards) { return shards && shards->spare_count; }

void pd_shards_drop_spares(pd_shards *shards) {
    while (shards->spare_count)
        destroy_storage(remove_spare(shards, shards->spare_count - 1));
}

void pd_shards_release(pd_shards *shards, pd_shard_storage *storage) {
    if (!storage || --storage->reference_count)
        return;
    bool is_counted = is_in_host_memory(shards, storage->core);
    if (is_counted)
        count_use(shards, storage->core, -(int64_t)storage->size_bytes);
    if (!is_counted || storage->is_packed || storage->size_bytes < LEAST_SPARE_BYTES) {
        destroy_storage(storage);
        return;
    }
    if (shards->spare_count == MAX_SPARES)
        destroy_storage(remove_spare(shards, 0));
    shards->spares[shards->spare_count++] = (shaped_storage *)storage;
    shards->spare_bytes += (int64_t)storage->size_bytes;
}

// The newest that fits is the likeliest to be in the processor's cache.
static pd_shard_storage *take_spare(pd_shards *shards, int32_t core, const pd_shape *shape, size_t size_bytes) {
    for (size_t i = size_bytes < LEAST_SPARE_BYTES ? 0 : shards->spare_count; i-- > 0;) {
        const shaped_storage *spare = shards->spares[i];
        if (spare->base.size_bytes == size_bytes && spare->base.core == core && spare->dtype == shape->dtype &&
            spare->rank == shape->dims.count &&
            !memcmp(spare->dims, shape->dims.at, (size_t)spare->rank * sizeof(int64_t)))
            return remove_spare(shards, i);
    }
    return NULL;
}

// Larger ones come first, and those of one shape together.
static int compare_shapes(const shaped_storage *a, const shaped_storage *b) {
    if (a->base.size_bytes != b->base.size_bytes)
        return a->base.size_bytes > b->base.size_bytes ? -1 : 1;
    if (a->dtype != b->dtype || a->rank != b->rank)
        return a->dtype != b->dtype ? (int)a->dtype - (int)b->dtype : a->rank - b->rank;
    return memcmp(a->dims, b->dims, (size_t)a->rank * sizeof(int64_t));
}

// Aliases are neighbours in this order.
static int by_shape_and_address(const void *first, const void *second) {
    const shaped_storage *a = *(shaped_storage *const *)first, *b = *(shaped_storage *const *)second;
    return compare_shapes(a, b) ?: ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static pd_status note_largest(const pd_shards *shards, pd_failure *failure) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    PD_VECTOR(const shaped_storage *) all = {0};
    for (size_t id = 0; id < shards->by_id.count; id++)
        if (shards->by_id.items[id] && is_in_host_memory(shards, shards->by_id.items[id]->core))
            PD_PUSH(arena, all, (const shaped_storage *)shards->by_id.items[id]);
    if (!all.count)
        return failure;
    qsort(all.items, all.count, sizeof *all.items, by_shape_and_address);
    const char *list = "";
    for (size_t i = 0, listed = 0; i < all.count && listed < MOST_LISTED_SHAPES; listed++) {
        const shaped_storage *first = all.items[i];
        size_t count = 1;
        while (++i < all.count && !compare_shapes(first, all.items[i]))
            count += all.items[i] != all.items[i - 1];
        pd_shape shape = {first->dtype, pd_dims_from(first->dims, (size_t)first->rank)};
        list = pd_arena_format(arena, "%s%s%zu of %s (%zu bytes)", list, listed ? ", " : "", count,
                               pd_shape_format(&shape).text, count * first->base.size_bytes);
    }
    return pd_failure_note(failure, "its largest tensors are %s", list);
}

// The kernel grants any amount and ends a process when it is touched, so the limits are kept here. A null `shape`
// stands for a launch's temporaries.
static pd_status check_room(const pd_shards *shards, int32_t core, const pd_shape *shape, int64_t size_bytes) {
    bool fits_host = size_bytes <= shards->limit_bytes - shards->used_bytes;
    bool fits_cores = core < 0 || size_bytes <= shards->core_limit_bytes - shards->core_used_bytes;
    if (fits_host && fits_cores)
        return NULL;
    pd_failure *failure = pd_error(PD_ERROR_LIMIT, "there is not enough memory for %s (%" PRId64 " bytes)",
                                   shape ? pd_shape_format(shape).text : "the program's temporaries", size_bytes);
    failure = pd_failure_note(failure, "the host has %" PRId64 " bytes, and its tensors take %" PRId64,
                              fits_cores ? shards->limit_bytes : shards->core_limit_bytes,
                              fits_cores ? shards->used_bytes : shards->core_used_bytes);
    return note_largest(shards, failure);
}

pd_status pd_shards_check_room(const pd_shards *shards, int32_t core, int64_t scratch_bytes) {
    return scratch_bytes && is_in_host_memory(shards, core) ? check_room(shards, core, NULL, scratch_bytes) : NULL;
}

static pd_status make_room(pd_shards *shards, int32_t core, const pd_shape *shape, int64_t size_bytes) {
    PD_TRY(check_room(shards, core, shape, size_bytes));
    int64_t allowed_bytes = shards->peak_bytes + SPARE_ALLOWANCE_BYTES - shards->used_bytes - size_bytes;
    while (shards->spare_count && shards->spare_bytes > allowed_bytes)
        destroy_storage(remove_spare(shards, 0));
    return NULL;
}

static pd_status create_storage(pd_shards *shards, int32_t core, const pd_shape *shape, bool needs_zeros,
                                pd_shard_storage **out_storage) {
    pd_backend *backend = core < 0 ? shards->backends->cpu : shards->backends->cores;
    size_t size_bytes = pd_shape_bytes(shape), dims_bytes = (size_t)shape->dims.count * sizeof(int64_t);
    bool is_counted = is_in_host_memory(shards, core);
    pd_shard_storage *storage = take_spare(shards, core, shape, size_bytes);
    if (storage && needs_zeros)
        memset(backend->functions->host_data(backend, storage->buffer), 0, size_bytes);
    if (!storage) {
        if (is_counted)
            PD_TRY(make_room(shards, core, shape, (int64_t)size_bytes));
        pd_buffer *buffer;
        PD_TRY(backend->functions->create_buffer(backend, core, shape, NULL, &buffer));
        shaped_storage *shaped = pd_allocate(1, sizeof *shaped + dims_bytes);
        *shaped = (shaped_storage){{backend, buffer, core, size_bytes}, shape->dtype, shape->dims.count};
        memcpy(shaped->dims, shape->dims.at, dims_bytes);
        storage = &shaped->base;
    }
    storage->reference_count = 1;
    storage->is_fresh_output = false;
    storage->postponed_at = 0;
    if (is_counted)
        count_use(shards, core, (int64_t)size_bytes);
    shards->peak_bytes = PD_MAX(shards->peak_bytes, shards->used_bytes);
    *out_storage = storage;
    return NULL;
}

static pd_status copy_content(const pd_shard_storage *source, pd_buffer *target, const pd_shape *shape) {
    pd_backend *backend = source->backend;
    if (source->core >= 0 && backend->functions->duplicate)
        return backend->functions->duplicate(backend, source->buffer, target);
    pd_box whole = pd_box_whole(shape->dims);
    pd_region_copy region = {whole.start, whole.start, whole.extent};
    pd_tensor content = {*shape, backend->functions->host_data(backend, source->buffer)};
    PD_AUTO_FREE void *staging = NULL;
    if (!content.data) {
        PD_TRY(pd_tensor_allocate(source->size_bytes, &staging));
        content.data = staging;
        PD_TRY(backend->functions->read(backend, source->buffer, &content, &region));
    }
    return backend->functions->write(backend, &content, target, &region);
}

pd_status pd_storage_pack(pd_shard_storage *storage, const pd_shape *shape, const char *layout) {
    pd_backend *backend = storage->backend;
    pd_buffer *packed;
    PD_TRY(backend->functions->create_buffer(backend, storage->core, shape, layout, &packed));
    pd_failure *failure = copy_content(storage, packed, shape);
    backend->functions->destroy_buffer(backend, failure ? packed : storage->buffer);
    PD_TRY(failure);
    storage->buffer = packed;
    storage->is_packed = true;
    return NULL;
}

// The coordinator reuses ids, so they stay about as small as the number of shards.
static pd_shard_storage **slot_of(pd_shards *shards, int64_t id) {
    assert(id >= 0);
    while (shards->by_id.count <= (size_t)id)
        PD_PUSH(shards->arena, shards->by_id, NULL);
    return &shards->by_id.items[id];
}

pd_status pd_shards_open(pd_shards *shards, int64_t id, int32_t core, const pd_shape *shape, pd_purpose purpose,
                         pd_shard_storage **out_storage) {
    pd_shard_storage **slot = slot_of(shards, id), *present = *slot;
    if (present && (purpose == PD_TO_READ || present->reference_count == 1)) {
        *out_storage = present;
        return NULL;
    }
    pd_shard_storage *own;
    PD_TRY(create_storage(shards, core, shape, !present && purpose != PD_TO_OVERWRITE, &own));
    pd_failure *failure = present && purpose == PD_TO_UPDATE ? copy_content(present, own->buffer, shape) : NULL;
    pd_shards_release(shards, failure ? own : present);
    PD_TRY(failure);
    *out_storage = *slot = own;
    return NULL;
}

const pd_shard_storage *pd_shards_find(pd_shards *shards, int64_t id) { return *slot_of(shards, id); }

void pd_shards_alias(pd_shards *shards, int64_t source, int64_t target) {
    pd_shard_storage *shared = *slot_of(shards, source);
    if (shared)
        shared->reference_count++;
    pd_shards_free(shards, target);
    *slot_of(shards, target) = shared;
}

void pd_shards_free(pd_shards *shards, int64_t id) { pd_shards_release(shards, PD_MOVE(*slot_of(shards, id))); }
