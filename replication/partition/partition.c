// The partitioner's stages: read the annotations into a graph, propagate them, and write the programs.
#include "replication/partition/partition.h"

#include <inttypes.h>
#include <string.h>

#include "ir/batch_norm.h"
#include "ir/func.h"
#include "ir/markers.h"
#include "ir/transforms/dead_code.h"
#include "ir/transforms/loop_invariants.h"
#include "replication/partition/annotations.h"
#include "replication/partition/boundary.h"
#include "replication/partition/divergence.h"
#include "replication/partition/emitter.h"
#include "replication/partition/sharding.h"
#include "replication/partition/state_copies.h"

enum { MAX_PROGRAMS = 256 };

// Tensors of one type and tiling share a layout, which has an entry for each core.
static pd_shard_layout layout_of(const pd_graph *graph, const pd_type *type, const pd_tiles *tiles, pd_map *known,
                                 pd_arena *arena) {
    pd_grid *grid = graph->grid;
    const void *parts[] = {type, tiles};
    pd_bytes key = {parts, sizeof(parts)};
    pd_shard_layout *layout = pd_map_get_bytes(known, key);
    if (layout)
        return *layout;
    layout = PD_NEW(known->arena, pd_shard_layout, 1);
    layout->shard = (pd_shape){type->dtype, pd_tiles_shard(tiles, pd_type_shape(type).dims)};
    int64_t *starts = PD_NEW(arena, int64_t, grid->core_count * type->rank);
    for (int64_t core = 0; core < grid->core_count; core++)
        for (int axis = 0; axis < type->rank; axis++)
            starts[core * type->rank + axis] = tiles->axes[axis]->tiles[core] * layout->shard.dims.at[axis];
    layout->starts = starts;
    if (tiles->core != PD_EVERY_CORE) {
        bool *is_held = PD_NEW(arena, bool, grid->core_count);
        is_held[tiles->core] = true;
        layout->is_held = is_held;
    }
    if (graph->shards_are_parameters)
        layout->sharding = pd_boundary_sharding(grid, tiles, arena);
    pd_map_put_bytes(known, key, layout);
    return *layout;
}

static void describe_shards(const pd_graph *graph, const pd_tiles **result_tiles, pd_arena *arena,
                            pd_partitioned *out) {
    const pd_block *body = pd_func_body(graph->func);
    pd_map known = {.arena = graph->arena};
    out->arguments = PD_NEW(arena, pd_shard_layout, body->arguments.count);
    out->results = PD_NEW(arena, pd_shard_layout, body->last->operand_count);
    for (size_t i = 0; i < body->arguments.count; i++) {
        const pd_graph_node *node = pd_node_of(graph, body->arguments.items[i]);
        out->arguments[i] = layout_of(graph, node->type, pd_graph_boundary_tiles(graph, node), &known, arena);
    }
    for (size_t i = 0; i < body->last->operand_count; i++)
        out->results[i] = layout_of(graph, graph->results[i]->type, result_tiles[i], &known, arena);
}

static pd_plan_inspections answer_inspections(const pd_graph *graph, pd_arena *arena) {
    pd_plan_inspections answers = {0};
    for (size_t i = 0; i < graph->links.count; i++) {
        const pd_graph_link *link = graph->links.items[i];
        const pd_attr *asker = pd_op_inspects_sharding(link->op) ? pd_op_attr(link->op, "backend_config") : NULL;
        if (asker && asker->kind == PD_ATTR_STRING)
            PD_PUSH(arena, answers,
                    {{asker->text, asker->size}, pd_boundary_sharding(graph->grid, link->nodes[0]->wish.tiles, arena)});
    }
    return answers;
}

static const pd_graph_node *first_placed_node(const pd_graph *graph) {
    for (size_t i = 0; i < graph->all_nodes.count; i++)
        if (graph->all_nodes.items[i]->wish.tiles->core != PD_EVERY_CORE)
            return graph->all_nodes.items[i];
    return NULL;
}

// Their statistics span the batch, so they are split as the reductions that define them.
static pd_status expand_batch_norms(pd_op *func, pd_arena *scratch) {
    pd_ops ops = pd_op_nested(func, scratch);
    for (size_t i = 0; i < ops.count; i++) {
        pd_op *op = ops.items[i];
        if (op->code != PD_OP_HLO_BATCH_NORM_INFERENCE && op->code != PD_OP_HLO_BATCH_NORM_TRAINING &&
            op->code != PD_OP_HLO_BATCH_NORM_GRAD)
            continue;
        pd_builder b = pd_builder_before(op);
        pd_value *results[3];
        pd_expand_batch_norm(&b, op, results);
        PD_TRY(pd_builder_finish(&b));
        pd_op_replace(op, results);
    }
    return NULL;
}

// What a loop only reads is then resharded once, outside it. Inner loops go first, as they may hide an invariant.
static void capture_loop_invariants(pd_op *func, pd_arena *scratch) {
    pd_ops ops = pd_op_nested(func, scratch);
    for (size_t i = ops.count; i-- > 0;)
        if (ops.items[i]->code == PD_OP_HLO_WHILE)
            pd_loop_capture_invariants(ops.items[i]);
}

// A collective across replicas joins copies of one program, which a back end treats alike. Any other joins different
// ones.
static void keep_collectives_in_order(pd_op *program, pd_arena *scratch) {
    pd_ops ops = pd_op_nested(program, scratch);
    for (size_t i = 0; i < ops.count; i++)
        if (pd_op_has_trait(ops.items[i], PD_TRAIT_COLLECTIVE) && pd_hlo_group_mode(ops.items[i]) != PD_GROUPS_REPLICAS)
            pd_op_set_attr(ops.items[i], PD_ATTR_NAME_UNMERGED, pd_attr_unit(program->module));
}

pd_status pd_partition(pd_op *func, const pd_partition_options *options, pd_arena *arena, pd_partitioned *out) {
    *out = (pd_partitioned){0};
    if (options->core_count > PD_MAX_SHARDING_CORES)
        return pd_op_error(func, PD_ERROR_LIMIT, "has %" PRId64 " cores a replica; the limit is %d",
                           options->core_count, PD_MAX_SHARDING_CORES);
    PD_AUTO(pd_arena) *scratch = pd_arena_create();
    if (options->core_count > 1)
        PD_TRY(expand_batch_norms(func, scratch));
    capture_loop_invariants(func, scratch);
    pd_erase_dead_ops(func);
    pd_graph graph;
    PD_TRY(pd_graph_build(func, options, scratch, &graph));
    if (options->replica_count * options->core_count > 1)
        pd_mark_divergence(func);
    pd_graph_propagate(&graph);
    out->shares_state = options->state_copies > 0 && pd_share_state(&graph, options);
    if (options->shards_are_parameters) {
        pd_boundary_settle(&graph);
        out->inspections = answer_inspections(&graph, arena);
    }

    const pd_tiles **result_tiles = PD_NEW(scratch, const pd_tiles *, pd_func_body(func)->last->operand_count);
    const pd_graph_node *placed = first_placed_node(&graph);
    bool is_shared = !placed;
    if (placed && options->core_count > MAX_PROGRAMS)
        return pd_error_at(placed->location, PD_ERROR_LIMIT,
                           "placing a tensor on one core gives each of the %" PRId64 " cores its own program, and the "
                           "limit is %d; replicate it instead",
                           options->core_count, MAX_PROGRAMS);
    pd_strings remarks = {0};
    for (int64_t core = 0; core < (is_shared ? 1 : options->core_count); core++) {
        pd_op *program;
        PD_TRY(pd_emit_program(&graph, options->replica_count, is_shared ? PD_EVERY_CORE : core, result_tiles, &remarks,
                               &program));
        pd_strip_annotations(program, scratch);
        pd_erase_dead_code(program, is_shared ? pd_op_has_effects : pd_op_has_effects_or_peers);
        if (!is_shared)
            keep_collectives_in_order(program, scratch);
        PD_PUSH(arena, out->programs, program);
    }
    for (size_t i = 0; i < remarks.count; i++)
        PD_PUSH(arena, out->remarks, pd_arena_copy(arena, remarks.items[i], strlen(remarks.items[i])));
    describe_shards(&graph, result_tiles, arena, out);
    return NULL;
}
