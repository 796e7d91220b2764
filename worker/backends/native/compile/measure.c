// A program's memory, from the same fusion and packing that compiling it does.
#include <stdlib.h>
#include <string.h>

#include "ir/text/text.h"
#include "worker/backends/memory.h"
#include "worker/backends/native/compile/compiler.h"
#include "worker/backends/native/rewrite/expand.h"

static pd_location copy_location(pd_location location, pd_arena *arena) {
    if (location.file)
        location.file = pd_arena_format(arena, "%s", location.file);
    return location;
}

static pd_held_value describe_step(const pd_compiler *c, size_t step, int64_t size_bytes, pd_arena *arena) {
    const pd_native_step *described = &c->steps.items[step].step;
    return (pd_held_value){pd_arena_format(arena, "%s", described->name ? described->name : "copy"),
                           copy_location(described->location, arena), size_bytes};
}

static int compare_sizes(const void *left, const void *right) {
    const pd_storage *a = *(pd_storage *const *)left, *b = *(pd_storage *const *)right;
    if (a->size_bytes != b->size_bytes)
        return a->size_bytes < b->size_bytes ? 1 : -1;
    return (a->first_step > b->first_step) - (a->first_step < b->first_step);
}

static bool is_within(const pd_storage *part, const pd_storage *whole) {
    while (part && part != whole)
        part = part->parent;
    return part;
}

// Storage is named for the first of the largest values that it holds, as a whole or in a part such as one operand of a
// combined all-reduce. Some holds none, and is named for the step that uses it.
static pd_held_value describe_storage(pd_compiler *c, pd_ops ops, const pd_storage *storage, pd_arena *arena) {
    pd_held_value held = describe_step(c, storage->first_step, storage->size_bytes, arena);
    int64_t largest_bytes = 0;
    for (size_t i = 0; i < ops.count; i++) {
        const pd_op *op = ops.items[i];
        for (size_t k = 0; k < op->result_count; k++) {
            const pd_fact *fact = pd_map_get(&c->facts, op->results[k]);
            if (!fact || !is_within(fact->storage, storage) || fact->storage->size_bytes <= largest_bytes)
                continue;
            largest_bytes = fact->storage->size_bytes;
            const char *name = pd_op_text(op, "stands_for") ? pd_op_text(op, "stands_for") : op->name;
            pd_shape shape = pd_value_shape(op->results[k]);
            held.name = pd_arena_format(arena, "%s %s", strchr(name, '.') + 1, pd_shape_format(&shape).text);
            held.location = copy_location(pd_source_location(op), arena);
        }
    }
    return held;
}

static void list_largest(pd_compiler *c, pd_ops ops, pd_arena *arena, pd_program_memory *memory) {
    int64_t used_bytes;
    size_t fullest = pd_find_fullest_step(c, &used_bytes);
    if (!used_bytes)
        return;
    memory->moment = describe_step(c, fullest, used_bytes, arena);
    qsort(c->scratch.items, c->scratch.count, sizeof *c->scratch.items, compare_sizes);
    for (size_t i = 0; i < c->scratch.count && memory->largest.count < PD_MOST_LISTED_VALUES; i++) {
        const pd_storage *storage = c->scratch.items[i];
        if (storage->first_step <= fullest && fullest < storage->end_step && storage->size_bytes)
            PD_PUSH(arena, memory->largest, describe_storage(c, ops, storage, arena));
    }
}

pd_status pd_native_measure(pd_bytes program, pd_arena *arena, pd_program_memory *out_memory) {
    const pd_machine *machine;
    PD_TRY(pd_machine_of_host(&machine));
    PD_AUTO(pd_module) *module = NULL;
    PD_TRY(pd_parse_text(program, "program", (pd_parse_options){.adopts_locations = true}, &module));
    __attribute__((cleanup(pd_compiler_release))) pd_compiler c = pd_compiler_make(machine);
    pd_schedule schedule = {0};
    PD_TRY(pd_lower_program(&c, module, &schedule));
    *out_memory = (pd_program_memory){pd_pack_scratch(&c), c.constant_bytes};
    if (out_memory->temporary_bytes > PD_MAX_TENSOR_BYTES)
        return pd_error(PD_ERROR_LIMIT, "the program needs more than %lld bytes of memory",
                        (long long)PD_MAX_TENSOR_BYTES);
    list_largest(&c, pd_op_nested(module->root, c.arena), arena, out_memory);
    return NULL;
}
