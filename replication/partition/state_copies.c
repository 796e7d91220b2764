#include "replication/partition/state_copies.h"

#include "ir/func.h"

enum { LEAST_SHARED_BYTES = 64 << 10 }; // Less is not worth two collectives of its own.

static bool is_element_wise(const pd_graph_link *link) {
    return link->kind == PD_LINK_OP && pd_op_has_trait(link->op, PD_TRAIT_ELEMENTWISE);
}

// Weights also go into products, which need them whole.
static bool is_optimizer_state(const pd_value *argument, const pd_graph_node *node) {
    for (const pd_use *use = argument->uses; use; use = use->next)
        if (!pd_op_has_trait(use->op, PD_TRAIT_ELEMENTWISE))
            return false;
    pd_shape shape = pd_type_shape(node->type);
    return argument->uses && pd_shape_bytes(&shape) >= LEAST_SHARED_BYTES && node->wish.tiles->core == PD_EVERY_CORE &&
           node->wish.reserved->count == 1 && node->wish.manual->count == 1;
}

// Neighbouring cores take different shares, so the copies of one are as far apart as can be. Null if no axis divides.
static const pd_tiles *find_shares(pd_grid *grid, const pd_graph_node *node, int64_t copies) {
    const pd_tiles *tiles = node->wish.tiles;
    const pd_split *replicas = pd_split_without(grid, grid->each, tiles->all);
    for (int64_t count = replicas ? replicas->count / copies : 0; count > 1; count--) {
        for (int axis = 0; replicas->count % count == 0 && axis < tiles->rank; axis++) {
            if (node->type->dims[axis] % (tiles->axes[axis]->count * count) != 0)
                continue;
            const pd_split *shares = pd_split_minor(grid, replicas, count);
            if (pd_split_join(grid, tiles->all, shares))
                return pd_tiles_with_axis(grid, tiles, axis, pd_split_join(grid, tiles->axes[axis], shares));
        }
    }
    return NULL;
}

// The update is all that element-wise ops join to the state, up to the other arguments.
static void share_update(pd_graph *graph, pd_graph_node *state, const pd_tiles *shares) {
    const pd_tiles *whole = state->wish.tiles;
    pd_dims dims = pd_type_shape(state->type).dims;
    PD_VECTOR(pd_graph_node *) reached = {0};
    PD_PUSH(graph->arena, reached, state);
    state->wish.tiles = shares;
    for (size_t next = 0; next < reached.count; next++) {
        for (size_t k = 0; k < reached.items[next]->links.count; k++) {
            const pd_graph_link *link = reached.items[next]->links.items[k];
            for (size_t i = 0; is_element_wise(link) && i < link->rule.tensor_count; i++) {
                pd_graph_node *node = link->nodes[i];
                if (!link->values[i]->op || node->recipe_depth || node->wish.tiles != whole ||
                    node->wish.reserved->count > 1 || !pd_dims_equal(pd_type_shape(node->type).dims, dims))
                    continue;
                node->wish.tiles = shares;
                PD_PUSH(graph->arena, reached, node);
            }
        }
    }
}

bool pd_share_state(pd_graph *graph, const pd_partition_options *options) {
    const pd_block *body = pd_func_body(graph->func);
    bool has_shared = false;
    for (size_t i = 0; options->updated_arguments && i < body->last->operand_count; i++) {
        if (options->updated_arguments[i] < 0)
            continue;
        const pd_value *argument = body->arguments.items[options->updated_arguments[i]];
        pd_graph_node *state = pd_node_of(graph, argument), *result = graph->results[i];
        if (!is_optimizer_state(argument, state) || result->type != state->type ||
            result->wish.tiles != state->wish.tiles)
            continue;
        const pd_tiles *shares = find_shares(graph->grid, state, options->state_copies);
        if (!shares)
            continue;
        share_update(graph, state, shares);
        result->wish.tiles = shares;
        has_shared = true;
    }
    return has_shared;
}
