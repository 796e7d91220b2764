// partition.h: from one replica's program with sharding annotations to a program for each logical core.
#pragma once

#include "ir/ir.h"
#include "plan/plan.h"

// Where the cores' shards of one argument or result lie in the whole tensor.
typedef struct {
    pd_shape shard;        // The same on each core that holds one. What lies past the whole's end is padding.
    const int64_t *starts; // For each core, the shard's start on each axis.
    const bool *is_held;   // For each core, whether its program takes or gives this tensor. Null if all do.
    pd_bytes sharding;     // With `shards_are_parameters`: a serialized OpSharding.
} pd_shard_layout;

typedef struct {
    int64_t replica_count;
    int64_t core_count;
    // For each result, an argument that it replaces on the next step, or -1. Where the program leaves either free,
    // the two get the same sharding. May be null.
    const int32_t *updated_arguments;
    bool shards_are_parameters; // The caller holds a shard of each argument and result on every core: see boundary.h.
    int64_t state_copies;       // See state_copies.h. 0 leaves all.
} pd_partition_options;

typedef struct {
    // New functions in the same module: one that every core runs, or one for each core. Each takes and gives, in the
    // original order, the shards that its core holds, and has no sharding left in it.
    pd_ops programs;
    pd_shard_layout *arguments;
    pd_shard_layout *results;
    bool shares_state;               // `state_copies` has had an effect.
    pd_strings remarks;              // "FILE:LINE:COLUMN: ..." for each place where a whole operand is gathered.
    pd_plan_inspections inspections; // With `shards_are_parameters`. An asker lasts as long as the module.
} pd_partitioned;

// `func` is verified StableHLO on static tensors, with no calls or composites, and may be changed. Its shardings are
// Shardy's (the meshes are in its module) or `mhlo.sharding` attributes on arguments, results and ops, as GSPMD
// text or a serialized OpSharding. With one core, this only strips them and inlines manual regions.
pd_status pd_partition(pd_op *func, const pd_partition_options *options, pd_arena *arena, pd_partitioned *out);

// How many consecutive cores the arguments' shardings treat as the innermost axis of a mesh. That is by custom the
// model-parallel one, whose cores should be nearest each other. It is `core_count` if they show no such axis.
int64_t pd_partition_inner_group(pd_op *func, int64_t core_count);
