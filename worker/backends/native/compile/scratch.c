// Packing scratch storage into one area, by going through the steps with a list of holes.
#include "worker/backends/native/compile/compiler.h"

#include <string.h>

// Past this many holes the smallest is given up, which keeps the time linear.
enum { MOST_HOLES = 256, ALIGNMENT = 64 };

typedef struct {
    int64_t begin, end;
} hole;

typedef struct {
    hole holes[MOST_HOLES + 1]; // In order, and none touches another.
    int count;
    int64_t size_bytes;
} area;

static int64_t hole_bytes(const area *a, int index) { return a->holes[index].end - a->holes[index].begin; }

static int64_t aligned_bytes(const pd_storage *storage) {
    return (storage->size_bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static void remove_hole(area *a, int index) {
    memmove(&a->holes[index], &a->holes[index + 1], (size_t)(--a->count - index) * sizeof(hole));
}

// The tightest hole, or else the end of the area.
static int64_t take(area *a, int64_t size_bytes) {
    int best = -1;
    for (int k = 0; k < a->count; k++)
        if (hole_bytes(a, k) >= size_bytes && (best < 0 || hole_bytes(a, k) < hole_bytes(a, best)))
            best = k;
    if (best < 0) {
        if (a->count > 0 && a->holes[a->count - 1].end == a->size_bytes)
            a->size_bytes = a->holes[--a->count].begin;
        a->size_bytes += size_bytes;
        return a->size_bytes - size_bytes;
    }
    int64_t offset = a->holes[best].begin;
    a->holes[best].begin += size_bytes;
    if (hole_bytes(a, best) == 0)
        remove_hole(a, best);
    return offset;
}

static void give_back(area *a, hole freed) {
    int at = 0;
    while (at < a->count && a->holes[at].begin < freed.begin)
        at++;
    if (at < a->count && a->holes[at].begin == freed.end) {
        freed.end = a->holes[at].end;
        remove_hole(a, at);
    }
    if (at > 0 && a->holes[at - 1].end == freed.begin) {
        a->holes[at - 1].end = freed.end;
        return;
    }
    memmove(&a->holes[at + 1], &a->holes[at], (size_t)(a->count++ - at) * sizeof(hole));
    a->holes[at] = freed;
    if (a->count > MOST_HOLES) {
        int smallest = 0;
        for (int k = 1; k < a->count; k++)
            smallest = hole_bytes(a, k) < hole_bytes(a, smallest) ? k : smallest;
        remove_hole(a, smallest);
    }
}

int64_t pd_pack_scratch(pd_compiler *c) {
    size_t first = c->scratch.count > 0 ? c->scratch.items[0]->first_step : c->steps.count;
    pd_storages *ending = PD_NEW(c->arena, pd_storages, c->steps.count - first + 1);
    area a = {0};
    size_t step = first;
    for (size_t k = 0; k < c->scratch.count; k++) { // They are listed in order of first use.
        pd_storage *storage = c->scratch.items[k];
        for (; step <= storage->first_step; step++) {
            for (size_t e = 0; e < ending[step - first].count; e++) {
                const pd_storage *ended = ending[step - first].items[e];
                give_back(&a, (hole){ended->offset, ended->offset + aligned_bytes(ended)});
            }
        }
        if (storage->size_bytes > 0 && a.size_bytes <= PD_MAX_TENSOR_BYTES) {
            storage->offset = take(&a, aligned_bytes(storage));
            PD_PUSH(c->arena, ending[storage->end_step - first], storage);
        }
    }
    return a.size_bytes;
}

size_t pd_find_fullest_step(const pd_compiler *c, int64_t *out_bytes) {
    int64_t *changes = PD_NEW(c->arena, int64_t, c->steps.count + 1);
    for (size_t i = 0; i < c->scratch.count; i++) {
        changes[c->scratch.items[i]->first_step] += c->scratch.items[i]->size_bytes;
        changes[c->scratch.items[i]->end_step] -= c->scratch.items[i]->size_bytes;
    }
    size_t fullest = 0;
    int64_t used_bytes = 0;
    *out_bytes = 0;
    for (size_t step = 0; step < c->steps.count; step++) {
        used_bytes += changes[step];
        if (used_bytes > *out_bytes) {
            *out_bytes = used_bytes;
            fullest = step;
        }
    }
    return fullest;
}
