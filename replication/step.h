// step.h: the host program, which both front ends build and the scheduler turns into a Plan's buffers and actions.
//
// It is one function on whole, static tensors. Its ops are StableHLO, each placed on a host, with launches on cores
// and host ops between them. Variables are arguments, and their next values are returned with the results.
#pragma once

#include "ir/builder.h"
#include "ir/host_ops.h"
#include "plan/plan.h"
#include "topology/device_name.h"

typedef struct {
    pd_value *value;
    int32_t tensor; // In the Plan's `arguments`. Arguments that are always equal may share one.
    int32_t home;   // The device that keeps it if no op gives it a place.
    pd_value *next; // Its value on the next step; null if that is the same.
} pd_step_argument;

typedef struct {
    pd_value *value;
    pd_value *sizes[PD_MAX_RANK]; // For each axis, null or the i32 scalar that gives its size.
} pd_step_result;

// One function, run by every replica. Its lists go replica by replica, and may repeat a value.
typedef struct {
    pd_op *func; // As pd_partition takes it.
    int64_t replica_count;
    int64_t core_count;
    const int32_t *devices;
    pd_values arguments;
    pd_values results;
    const int32_t *updated_arguments; // As in pd_partition_options.
    bool is_stacked; // Each argument and result has a further, leading axis, with an entry for each replica.
} pd_step_launch;

// How an op of the step runs. Neither a launch nor a host op, it is StableHLO.
typedef struct {
    int32_t device;
    const pd_step_launch *launch;
    const char *host_op;
    pd_bytes settings;
    bool is_ahead; // It works for the next step, so it may run beside the next launch.
} pd_step_work;

typedef struct {
    pd_plan *plan;
    pd_arena *arena;
    pd_builder builder; // At the end of the function.
    const char *job;
    PD_VECTOR(pd_step_argument *) arguments;
    PD_VECTOR(pd_step_result) results;
    pd_map work;                // From ops to pd_step_work.
    pd_map valid_rows;          // From values that are padded on their first axis to the scalars that give its size.
    pd_map devices;             // From names to their indices, plus one.
    bool shards_are_parameters; // As in pd_plan_options. The step is then one launch on its arguments.
    int64_t state_copies;       // As in pd_plan_options.
    bool shares_state;          // Scheduling has found a use for that.
} pd_step;

// The function is made in `module`, and everything else in `arena` and `plan`.
pd_step pd_step_begin(pd_module *module, pd_location location, const char *job, pd_plan *plan, pd_arena *arena);
// Returns the results and next values, and drops what they do not need.
pd_status pd_step_end(pd_step *step);

// Indices into the Plan's devices, which these add to. Core `number` of a task, and its host CPU.
int32_t pd_step_core(pd_step *step, int32_t task, int32_t number);
int32_t pd_step_host(pd_step *step, int32_t task);

// Adds a tensor to the Plan's arguments, and returns its index there.
int32_t pd_step_add_tensor(pd_step *step, const char *name, pd_tensor_role role, const pd_shape *shape);
pd_step_argument *pd_step_add_argument(pd_step *step, int32_t tensor, int32_t home);
// Makes results 0 to `count` - 1 the next values of the same arguments.
pd_status pd_step_carry(pd_step *step, int count);

void pd_step_set_work(pd_step *step, const pd_op *op, pd_step_work work);
// Places the ops after `last`, or all if that is null, on a host.
void pd_step_place_after(pd_step *step, const pd_op *last, int32_t device);
// Adds the op for a launch, with a result for each type. The caller then lists them in `launch->results`.
pd_op *pd_step_add_launch(pd_step *step, const pd_step_launch *launch, const pd_type *const *types, size_t count);
// `result_type` is null if the op has no result.
pd_op *pd_step_add_host_op(pd_step *step, const char *name, int32_t device, pd_host_op_settings settings,
                           pd_values operands, const pd_type *result_type);
