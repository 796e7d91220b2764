// copies.c: the small copies between two hosts travel as one message. A large one goes in parts, each straight from
// and to its buffer if it is contiguous there, and otherwise through staging memory that stays in the cache.
#include "worker/copies.h"

#include <stdlib.h>

#include "base/box.h"
#include "base/map.h"

enum {
    LARGE_COPY_BYTES = 256 << 10,
    PART_BYTES = 512 << 10,
    MOST_UNPACED_BYTES = 64 << 10,
};

// The small copies that go to one host, or come from it.
typedef struct {
    int32_t host;
    bool is_send;
    size_t offset; // In the staging memory.
    size_t size_bytes;
} parcel;

typedef struct {
    const pd_buffer_copy *copy;
    parcel *parcel;
    size_t offset; // In the parcel.
} small_copy;

typedef struct {
    const pd_buffer_copy *copy;
    const pd_buffer_copy *local; // Null, or a copy of the same box within this host, made while each part is cached.
} large_copy;

// The large copies that go to one host, or come from it. Each round moves one part of every stream.
typedef struct {
    int32_t host;
    bool is_send;
    PD_VECTOR(large_copy) copies;
    size_t next_copy;
    int64_t next_part;
    pd_box part;     // Of this round, counted from the start of its copy.
    void *staged_at; // Where this round's part passes through, or null.
} stream;

typedef struct {
    parcel parcel;
    stream stream;
} route;

struct pd_copies {
    PD_VECTOR(const pd_buffer_copy *) local;
    PD_VECTOR(small_copy) small;
    PD_VECTOR(parcel *) parcels;
    PD_VECTOR(stream *) streams;
    size_t parcel_bytes;
    pd_transfer *transfers;
};

static size_t box_bytes(const pd_buffer_copy *copy, const pd_dims *extent) {
    return (size_t)pd_dims_product(*extent) * pd_dtype_bytes(copy->source.shape->dtype);
}

static route *route_of(pd_map *routes, const pd_buffer_copy *copy) {
    bool is_send = !copy->target.buffer;
    int32_t key[] = {is_send ? copy->target.host : copy->source.host, is_send};
    route *found = pd_map_get_bytes(routes, (pd_bytes){key, sizeof key});
    if (!found) {
        found = PD_NEW(routes->arena, route, 1);
        *found = (route){{key[0], is_send}, {key[0], is_send}};
        pd_map_put_bytes(routes, (pd_bytes){key, sizeof key}, found);
    }
    return found;
}

// In a gather a host both sends its shard and copies it, and so need read it from memory only once.
static void join_local_copies(pd_copies *self) {
    enum { MOST_SEARCHED = 16 };
    for (size_t i = 0; i < self->streams.count && self->local.count <= MOST_SEARCHED; i++) {
        const stream *each = self->streams.items[i];
        for (large_copy *sent = each->copies.items; each->is_send && sent < each->copies.items + each->copies.count;
             sent++) {
            for (size_t k = 0; k < self->local.count && !sent->local; k++) {
                const pd_buffer_copy *local = self->local.items[k];
                if (local->source.buffer != sent->copy->source.buffer || local->valid_rows ||
                    !pd_dims_equal(local->region.source_start, sent->copy->region.source_start) ||
                    !pd_dims_equal(local->region.extent, sent->copy->region.extent))
                    continue;
                sent->local = local;
                self->local.items[k] = self->local.items[--self->local.count];
            }
        }
    }
}

pd_copies *pd_copies_prepare(const pd_buffer_copy *copies, size_t count, pd_arena *arena) {
    pd_copies *self = PD_NEW(arena, pd_copies, 1);
    pd_map routes = {.arena = arena};
    for (const pd_buffer_copy *copy = copies; copy < copies + count; copy++) {
        size_t size_bytes = box_bytes(copy, &copy->region.extent);
        if (!size_bytes)
            continue;
        if (copy->source.buffer && copy->target.buffer) {
            PD_PUSH(arena, self->local, copy);
            continue;
        }
        route *way = route_of(&routes, copy);
        if (size_bytes >= LARGE_COPY_BYTES) {
            if (!way->stream.copies.count)
                PD_PUSH(arena, self->streams, &way->stream);
            PD_PUSH(arena, way->stream.copies, (large_copy){copy});
            continue;
        }
        if (!way->parcel.size_bytes)
            PD_PUSH(arena, self->parcels, &way->parcel);
        PD_PUSH(arena, self->small, (small_copy){copy, &way->parcel, way->parcel.size_bytes});
        way->parcel.size_bytes += size_bytes;
    }
    for (size_t i = 0; i < self->parcels.count; i++) {
        self->parcels.items[i]->offset = self->parcel_bytes;
        self->parcel_bytes += self->parcels.items[i]->size_bytes;
    }
    join_local_copies(self);
    self->transfers = PD_NEW(arena, pd_transfer, PD_MAX(self->parcels.count, self->streams.count));
    return self;
}

bool pd_copies_leave_host(const pd_copies *copies) { return copies->parcels.count || copies->streams.count; }

static pd_dims start_of(const pd_dims *copy_start, const pd_box *part) {
    return pd_index_rebase(part->start, pd_dims_filled(copy_start->count, 0), *copy_start);
}

static pd_status stage(const pd_buffer_copy *copy, const pd_box *part, void *data) {
    pd_backend *backend = copy->source.backend;
    pd_region_copy region = {start_of(&copy->region.source_start, part), pd_dims_filled(part->start.count, 0),
                             part->extent};
    return backend->functions->read(backend, *copy->source.buffer,
                                    &(pd_tensor){{copy->source.shape->dtype, part->extent}, data}, &region);
}

static pd_status unstage(const pd_buffer_copy *copy, const pd_box *part, void *data) {
    pd_backend *backend = copy->target.backend;
    pd_region_copy region = {pd_dims_filled(part->start.count, 0), start_of(&copy->region.target_start, part),
                             part->extent};
    return backend->functions->write(backend, &(pd_tensor){{copy->source.shape->dtype, part->extent}, data},
                                     *copy->target.buffer, &region);
}

static pd_status leave_out_padding(pd_buffer_copy *copy) {
    int32_t rows;
    pd_backend *backend = copy->source.backend;
    PD_TRY(backend->functions->read(backend, *copy->valid_rows, &(pd_tensor){{PD_I32}, &rows}, &(pd_region_copy){0}));
    int64_t *extent = &copy->region.extent.at[0];
    *extent = PD_MAX(PD_MIN(*extent, rows - copy->region.source_start.at[0]), 0);
    return NULL;
}

static pd_status copy_within_host(const pd_buffer_copy *copy, pd_staging *staging) {
    pd_buffer_copy shortened;
    if (copy->valid_rows) {
        shortened = *copy;
        PD_TRY(leave_out_padding(&shortened));
        copy = &shortened;
    }
    pd_backend *from = copy->source.backend, *to = copy->target.backend;
    if (from == to && from->functions->duplicate && pd_dims_equal(copy->region.extent, copy->source.shape->dims) &&
        pd_dims_equal(copy->region.extent, copy->target.shape->dims))
        return from->functions->duplicate(from, *copy->source.buffer, *copy->target.buffer);
    void *data = from->functions->host_data(from, *copy->source.buffer);
    if (data)
        return to->functions->write(to, &(pd_tensor){*copy->source.shape, data}, *copy->target.buffer, &copy->region);
    pd_box whole = pd_box_whole(copy->region.extent);
    PD_TRY(pd_staging_reserve(staging, box_bytes(copy, &whole.extent)));
    PD_TRY(stage(copy, &whole, staging->data));
    return unstage(copy, &whole, staging->data);
}

// All transfers of one call end before the next begins, so copies need no tag of their own.
static pd_status exchange_parcels(pd_copies *self, pd_peers *peers, bool may_spin, pd_staging *staging) {
    PD_TRY(pd_staging_reserve(staging, self->parcel_bytes));
    char *memory = staging->data;
    const small_copy *first = self->small.items, *end = first + self->small.count;
    for (const small_copy *small = first; small < end; small++) {
        pd_box whole = pd_box_whole(small->copy->region.extent);
        if (small->parcel->is_send)
            PD_TRY(stage(small->copy, &whole, memory + small->parcel->offset + small->offset));
    }
    for (size_t i = 0; i < self->parcels.count; i++) {
        const parcel *each = self->parcels.items[i];
        self->transfers[i] = (pd_transfer){each->host,       0,
                                           each->is_send,    memory + each->offset,
                                           each->size_bytes, each->size_bytes > MOST_UNPACED_BYTES};
    }
    PD_TRY(peers->transfer(peers, self->transfers, self->parcels.count, may_spin, NULL));
    for (const small_copy *small = first; small < end; small++) {
        pd_box whole = pd_box_whole(small->copy->region.extent);
        if (!small->parcel->is_send)
            PD_TRY(unstage(small->copy, &whole, memory + small->parcel->offset + small->offset));
    }
    return NULL;
}

// Where a box lies in its buffer, if that is in host memory and the box is one run of bytes there. Otherwise null.
static void *find_contiguous(const pd_copy_end *end, const pd_dims *start, const pd_dims *extent) {
    // Another back end's copy in host memory may be only a cache of the device's.
    if (end->backend->functions->finish)
        return NULL;
    char *data = end->backend->functions->host_data(end->backend, *end->buffer);
    int64_t offset = 0;
    bool is_inner = false;
    for (int axis = 0; data && axis < extent->count; axis++) {
        if (is_inner && extent->at[axis] != end->shape->dims.at[axis])
            return NULL;
        is_inner |= extent->at[axis] > 1;
        offset = offset * end->shape->dims.at[axis] + start->at[axis];
    }
    return data ? data + (size_t)offset * pd_dtype_bytes(end->shape->dtype) : NULL;
}

static int64_t part_elements(const pd_buffer_copy *copy) {
    return (int64_t)(PART_BYTES / pd_dtype_bytes(copy->source.shape->dtype));
}

static pd_status begin_part(stream *self, void *staging, pd_transfer *out_transfer) {
    const pd_buffer_copy *copy = self->copies.items[self->next_copy].copy;
    const pd_buffer_copy *local = self->copies.items[self->next_copy].local;
    pd_box whole = pd_box_whole(copy->region.extent);
    self->part = pd_box_part(&whole, part_elements(copy), self->next_part);
    pd_dims start = start_of(self->is_send ? &copy->region.source_start : &copy->region.target_start, &self->part);
    void *direct = find_contiguous(self->is_send ? &copy->source : &copy->target, &start, &self->part.extent);
    self->staged_at = direct ? NULL : staging;
    *out_transfer = (pd_transfer){
        self->host, 0, self->is_send, direct ? direct : staging, box_bytes(copy, &self->part.extent), .is_paced = true};
    if (self->is_send && !direct)
        PD_TRY(stage(copy, &self->part, staging));
    return local ? unstage(local, &self->part, out_transfer->data) : NULL;
}

static pd_status end_part(stream *self) {
    const pd_buffer_copy *copy = self->copies.items[self->next_copy].copy;
    pd_box whole = pd_box_whole(copy->region.extent);
    if (++self->next_part == pd_box_part_count(&whole, part_elements(copy))) {
        self->next_part = 0;
        self->next_copy++;
    }
    return !self->is_send && self->staged_at ? unstage(copy, &self->part, self->staged_at) : NULL;
}

// Both ends of a stream cut it alike, so its Nth part is moved in the Nth round of each, and no round waits for a
// later.
static pd_status exchange_streams(pd_copies *self, pd_peers *peers, bool may_spin, pd_staging *staging) {
    PD_TRY(pd_staging_reserve(staging, self->streams.count * PART_BYTES));
    for (size_t i = 0; i < self->streams.count; i++)
        self->streams.items[i]->next_copy = 0;
    for (;;) {
        size_t count = 0;
        for (size_t i = 0; i < self->streams.count; i++) {
            stream *each = self->streams.items[i];
            if (each->next_copy < each->copies.count)
                PD_TRY(begin_part(each, (char *)staging->data + i * PART_BYTES, &self->transfers[count++]));
        }
        if (!count)
            return NULL;
        PD_TRY(peers->transfer(peers, self->transfers, count, may_spin, NULL));
        for (size_t i = 0; i < self->streams.count; i++)
            if (self->streams.items[i]->next_copy < self->streams.items[i]->copies.count)
                PD_TRY(end_part(self->streams.items[i]));
    }
}

pd_status pd_copies_run(pd_copies *copies, pd_peers *peers, bool may_spin, pd_staging *staging) {
    for (size_t i = 0; i < copies->local.count; i++)
        PD_TRY(copy_within_host(copies->local.items[i], staging));
    if (copies->parcels.count)
        PD_TRY(exchange_parcels(copies, peers, may_spin, staging));
    return copies->streams.count ? exchange_streams(copies, peers, may_spin, staging) : NULL;
}
