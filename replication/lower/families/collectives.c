// Exchanges between replicas, and annotations that share a tensor among one replica's cores.
#include <inttypes.h>

#include "replication/lower/state.h"
#include "replication/lower/tensors.h"
#include "replication/partition/sharding.h"

static int64_t replica_count(pd_site *s) {
    PD_REQUIRE(s, !pd_is_on_host(s), "can run only inside a replicated computation, not on a host");
    return s->lowering->options.replica_count;
}

// Rows of replicas. In groups, each replica appears once; in pairs, at most once on each side.
static pd_groups read_replicas(pd_site *s, const char *what, bool is_pairs) {
    int64_t replicas = replica_count(s);
    pd_dims dims = pd_ranked(s, 1, 2, what);
    pd_ints ids = pd_known_ints(s, 1, what);
    if (!is_pairs && ids.count == 0) {
        for (int64_t id = 0; id < replicas; id++)
            PD_PUSH(s->arena, ids, id);
        dims = PD_DIMS(1, replicas);
    }
    PD_REQUIRE(s, is_pairs ? dims.at[1] == 2 : (int64_t)ids.count == replicas,
               "has %s of shape %s, with %" PRId64 " replicas", what, pd_dims_format(dims).text, replicas);
    bool *is_seen = PD_NEW(s->arena, bool, 2 * replicas);
    for (size_t i = 0; i < ids.count; i++) {
        int64_t id = ids.items[i];
        PD_REQUIRE(s, id >= 0 && id < replicas, "names replica %" PRId64 ", but they run from 0 to %" PRId64, id,
                   replicas - 1);
        bool *seen = &is_seen[2 * id + (is_pairs && i % 2)];
        PD_REQUIRE(s, !*seen, "names replica %" PRId64 " twice in its %s", id, what);
        *seen = true;
    }
    return (pd_groups){PD_GROUPS_REPLICAS, dims.at[0], dims.at[1], ids.items};
}

static pd_groups read_groups(pd_site *s) { return read_replicas(s, "group_assignment", false); }

// Reads `reduce_op`. A mean is a sum that is then divided by `*divisor`.
static pd_opcode read_reducer(pd_site *s, const pd_groups *groups, int64_t *divisor) {
    static const pd_opcode reducers[] = {PD_OP_HLO_ADD, PD_OP_HLO_ADD, PD_OP_HLO_MULTIPLY, PD_OP_HLO_MINIMUM,
                                         PD_OP_HLO_MAXIMUM};
    int choice = pd_setting_choice(s, "reduce_op", "Add Mean Mul Min Max");
    *divisor = choice == 1 ? groups->size : 1;
    return reducers[choice];
}

static pd_value *divided(pd_site *s, pd_value *x, int64_t divisor) {
    return divisor == 1 ? x : pd_hlo_div(s->b, x, pd_hlo_int(s->b, pd_value_dtype(x), divisor));
}

static pd_value *all_reduce(pd_site *s) {
    if (pd_setting_choice(s, "mode", "CrossReplica CrossReplicaAndPartition") != 0)
        pd_refuse(s, "supports only the mode CrossReplica");
    pd_groups groups = read_groups(s);
    int64_t divisor = 1;
    pd_opcode reducer = read_reducer(s, &groups, &divisor);
    pd_lowered x = s->operands[0];
    if (pd_is_padded(&x))
        x.value = pd_fill_padding(s, &x, pd_all_axes(x.value), pd_hlo_identity(s->b, reducer, pd_value_dtype(x.value)));
    x.value = divided(s, pd_hlo_all_reduce(s->b, reducer, x.value, &groups), divisor);
    return pd_give(s, x);
}

static pd_value *reduce_scatter(pd_site *s) {
    pd_groups groups = read_groups(s);
    int64_t divisor = 1;
    pd_opcode reducer = read_reducer(s, &groups, &divisor);
    int axis = pd_known_axis(s, 2, pd_value_rank(s->in[0]));
    return divided(s, pd_hlo_reduce_scatter(s->b, reducer, s->in[0], axis, &groups), divisor);
}

static pd_value *all_to_all(pd_site *s) {
    pd_groups groups = read_groups(s);
    int rank = pd_value_rank(s->in[0]), split = pd_axis(s, pd_setting_int(s, "split_dimension", 0), rank);
    int64_t parts = pd_setting_int(s, "split_count", groups.size);
    PD_REQUIRE(s, parts == groups.size, "has split_count %" PRId64 ", but groups of %" PRId64 " replicas", parts,
               groups.size);
    return pd_hlo_all_to_all(s->b, s->in[0], split, pd_axis(s, pd_setting_int(s, "concat_dimension", 0), rank),
                             &groups);
}

static pd_value *permute(pd_site *s) {
    pd_groups pairs = read_replicas(s, "source_target_pairs", true);
    return pd_hlo_collective_permute(s->b, s->in[0], &pairs);
}

static pd_value *replica_id(pd_site *s) {
    int64_t replicas = replica_count(s);
    pd_value *id = pd_hlo_convert(s->b, pd_hlo_replica_id(s->b), PD_I32);
    pd_facts_assume(&s->lowering->facts, id, 0, 0, replicas - 1);
    return id;
}

static pd_value *sharding(pd_site *s) {
    const pd_attr *given =
        pd_op_attr(s->op, "_XlaSharding") ? pd_op_attr(s->op, "_XlaSharding") : pd_op_attr(s->op, "sharding");
    if (!given || pd_is_on_host(s))
        return s->in[0];
    return pd_sharding_call(s, "Sharding", s->in[0], pd_value_dims(s->in[0]), given);
}

static const pd_attr *manual_sharding(pd_site *s) {
    replica_count(s);
    if (pd_setting_int(s, "dim", -1) != -1)
        pd_refuse(s, "supports only dim = -1, which partitions every axis by hand");
    return pd_attr_string(s->b->module, "{manual}");
}

static pd_value *full_to_shard(pd_site *s) {
    const pd_attr *manual = manual_sharding(s), *given = pd_op_attr(s->op, "manual_sharding");
    pd_dims dims = pd_value_dims(s->in[0]);
    pd_value *whole = pd_sharding_call(s, "Sharding", s->in[0], dims, given);
    pd_sharding tiling = {0};
    pd_builder_fail(s->b, pd_sharding_parse((pd_bytes){given->text, given->size}, s->op->location, s->arena, &tiling));
    PD_REQUIRE(s, tiling.kind != PD_SHARDING_TILED || tiling.tiles.count == dims.count,
               "has a sharding of %d axes for shape %s", tiling.tiles.count, pd_dims_format(dims).text);
    for (int axis = 0; tiling.kind == PD_SHARDING_TILED && axis < dims.count; axis++)
        dims.at[axis] = (dims.at[axis] + tiling.tiles.at[axis] - 1) / tiling.tiles.at[axis];
    return pd_sharding_call(s, "SPMDFullToShardShape", whole, dims, manual);
}

static pd_value *shard_to_full(pd_site *s) {
    const pd_attr *full = pd_op_attr(s->op, "full_shape");
    PD_REQUIRE(s, full && full->kind == PD_ATTR_SHAPE, "needs a #tf_type.shape as its 'full_shape'");
    pd_shape shape = {pd_value_dtype(s->in[0]), pd_type_shape(full->type).dims};
    pd_builder_fail(s->b, pd_shape_check(&shape));
    pd_value *shard = pd_sharding_call(s, "Sharding", s->in[0], pd_value_dims(s->in[0]), manual_sharding(s));
    return pd_sharding_call(s, "SPMDShardToFullShape", shard, shape.dims, pd_op_attr(s->op, "manual_sharding"));
}

static const pd_rule rules[] = {
    {"CrossReplicaSum", 2, all_reduce, PD_SIZES_OWN},
    {"XlaAllReduce", 2, all_reduce, PD_SIZES_OWN},
    {"XlaReduceScatter", 3, reduce_scatter},
    {"AllToAll", 2, all_to_all},
    {"CollectivePermute", 2, permute},
    {"XlaReplicaId", 0, replica_id},
    {"XlaSharding", 1, sharding, PD_SIZES_MAP},
    {"XlaSpmdFullToShardShape", 1, full_to_shard},
    {"XlaSpmdShardToFullShape", 1, shard_to_full},
};

PD_FAMILY(collectives, "Collectives and sharding", rules);
