// Where values are kept, and the steps that refer to those places.
#include "worker/backends/native/compile/compiler.h"

pd_storage *pd_storage_scratch(pd_compiler *c, int64_t size_bytes, const pd_block *owner) {
    pd_storage *storage = PD_NEW(c->arena, pd_storage, 1);
    *storage = (pd_storage){.base = PD_BASE_SCRATCH, .size_bytes = size_bytes, .owner = owner};
    return storage;
}

pd_storage *pd_storage_within(pd_compiler *c, pd_storage *parent, int64_t offset, int64_t size_bytes,
                              const pd_block *owner) {
    pd_storage *storage = PD_NEW(c->arena, pd_storage, 1);
    *storage = (pd_storage){parent, .offset = offset, .size_bytes = size_bytes, .owner = owner, .is_reserved = true};
    return storage;
}

pd_storage *pd_storage_root(pd_storage *storage) {
    while (storage->parent)
        storage = storage->parent;
    return storage;
}

int64_t pd_storage_offset(const pd_storage *storage) {
    return storage->parent ? storage->offset + pd_storage_offset(storage->parent) : 0;
}

pd_storage *pd_storage_of(pd_compiler *c, pd_value *value) {
    pd_fact *fact = pd_fact_of(c, value);
    if (!fact->storage) {
        int64_t size_bytes = pd_value_bytes(value), alignment = size_bytes >= 64 ? 64 : 8;
        fact->storage = PD_NEW(c->arena, pd_storage, 1);
        *fact->storage = (pd_storage){.base = PD_BASE_CONSTANTS, .size_bytes = size_bytes};
        fact->storage->offset = (c->constant_bytes + alignment - 1) / alignment * alignment;
        c->constant_bytes = fact->storage->offset + size_bytes;
        PD_PUSH(c->arena, c->constants, fact);
    }
    return fact->storage;
}

void pd_storage_occupy(pd_storage *storage, pd_fact *fact, int time) {
    fact->storage = storage;
    storage->occupant = fact;
    storage->busy_until = PD_MAX(fact->last_read, time);
}

void pd_storage_touch(pd_compiler *c, pd_storage *storage) {
    storage = pd_storage_root(storage);
    if (storage->base != PD_BASE_SCRATCH)
        return;
    if (storage->end_step == 0) {
        storage->first_step = c->steps.count - 1;
        PD_PUSH(c->arena, c->scratch, storage);
    }
    storage->end_step = c->steps.count;
}

static bool may_overwrite(pd_read read, const pd_fact *fact, int time) {
    const pd_storage *storage = read.fact->storage;
    return read.is_aligned && storage && storage->owner == fact->value->op->block && storage->occupant == read.fact &&
           storage->busy_until == time && storage->size_bytes == pd_value_bytes(fact->value);
}

pd_storage *pd_storage_choose(pd_compiler *c, pd_fact *fact, int time, pd_reads reads, bool prefers_reads) {
    pd_storage *chosen = fact->wish && fact->wish->busy_until < time ? fact->wish : NULL;
    for (size_t k = 0; k < reads.count; k++) {
        pd_storage *storage = reads.items[k].fact->storage;
        if (may_overwrite(reads.items[k], fact, time) &&
            (storage == fact->wish || prefers_reads || (!chosen && !storage->is_reserved)))
            chosen = storage;
    }
    if (!chosen)
        chosen = pd_storage_scratch(c, pd_value_bytes(fact->value), fact->value->op->block);
    pd_storage_occupy(chosen, fact, time);
    return chosen;
}

size_t pd_add_step(pd_compiler *c, pd_native_step_kind kind, const pd_place *places, size_t place_count,
                   const void *numbers, size_t numbers_bytes) {
    pd_planned_step planned = {{kind, .name = c->step_name, c->step_location}};
    planned.step.numbers = (pd_ints){pd_arena_copy(c->arena, numbers, numbers_bytes), numbers_bytes / sizeof(int64_t)};
    for (size_t k = 0; k < place_count; k++)
        PD_PUSH(c->arena, planned.places, places[k]);
    PD_PUSH(c->arena, c->steps, planned);
    for (size_t k = 0; k < place_count; k++)
        pd_storage_touch(c, places[k].storage);
    return c->steps.count - 1;
}

void pd_add_copy(pd_compiler *c, pd_storage *source, pd_storage *target) {
    if (source != target && target->size_bytes > 0)
        pd_add_step(c, PD_STEP_COPY, (pd_place[]){{source}, {target}}, 2, &target->size_bytes, sizeof(int64_t));
}
