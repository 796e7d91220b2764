// planner.h: the way from a program to a Plan, through either front end.
#pragma once

#include "base/tensor_file.h"
#include "ir/ir.h"
#include "plan/plan.h"

typedef struct {
    // The shapes of argN, for the N that are given; their data is not read. An argument that is not given must have
    // a static type in the program. `inputs_name` names their source in errors.
    pd_named_tensors inputs;
    const char *inputs_name;
    int carry_count;       // Results 0 to carry_count - 1 become the same arguments of the next step.
    const char *topology;  // A slice type or shape, for a program that fixes no assignment; or null.
    bool overlaps_lookups; // See lookahead.h.
    int64_t state_copies;  // To keep of replicated optimizer state (partition/state_copies.h), or 0 for all.
    FILE *pass_log;        // If not null, the program is printed here after each pass.
    // For StableHLO whose caller holds the shards, as JAX does. The Plan is one launch and nothing else. Piece N of
    // each argument and result is the whole of a buffer of call N. A sharding that the program gives is kept, and any
    // other is an even split along mesh axes. A donated argument shares its buffers with a result, if one has its shard
    // shape.
    bool shards_are_parameters;
} pd_plan_options;

// Consumes the contents of `module`, which is good only for destroying afterwards. The Plan does not depend on it.
// Everything that is unsupported is reported in one failure.
pd_status pd_plan_program_module(pd_module *module, const pd_plan_options *options, pd_plan **out_plan);
