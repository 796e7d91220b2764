// state.h: the inside of a pd_lowering, for the core and for the rules that lower regions.
#pragma once

#include "replication/lower/facts.h"
#include "replication/lower/rule.h"

// The axes along which an operand was broadcast, and so its gradient is summed.
typedef struct {
    pd_value *list; // As a padded vector.
    pd_dims sure;
    pd_value *conditions[PD_MAX_RANK]; // For each other axis, null or a bool that says so at run time.
} pd_broadcast_axes;

struct pd_lowering {
    pd_arena *arena;
    pd_block *target;            // Inside a region, its block.
    pd_lowering_options options; // Inside a loop, `random_counter` has the iteration mixed in.
    pd_map bound;
    pd_facts facts;
    pd_data_checks checks;
    pd_map broadcast_axes; // The pd_broadcast_axes that depend on run-time sizes, by the size of their list.
    int loop_depth;
    uint64_t random_op_count; // Tells the stateful random ops apart.
};

// Lowers a region's ops to the end of `target`, with `arguments` bound, and returns the `count` that it yields.
pd_lowered *pd_lower_region(pd_site *s, size_t region, pd_block *target, const pd_lowered *arguments, size_t count);
// A region's terminator, checked to be a tf.Yield.
const pd_op *pd_region_yield(pd_site *s, size_t region);
// A custom call that the partitioner reads, with the bytes of the string `sharding` and the op's unspecified_dims.
pd_value *pd_sharding_call(pd_site *s, const char *target, pd_value *x, pd_dims dims, const pd_attr *sharding);
