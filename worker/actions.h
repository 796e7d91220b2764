// actions.h: a host plan's actions, with all that running them needs worked out ahead.
#pragma once

#include "worker/host/host_ops.h"
#include "worker/host_state.h"

struct pd_ready_action {
    pd_launch launch;
    pd_backend *backend;
    int64_t scratch_bytes;  // Of all the launch's calls on this host.
    bool is_on_host_thread; // A host segment that runs beside the launch on cores that follows it.
    pd_copies *copies;
    pd_host_op *host_op;
    pd_tensor *tensors; // A host op's inputs, then its outputs.
};

// Collectives that have been aborted stay so, and are therefore made again after a failure.
void pd_action_create_collectives(pd_host_plan *host_plan, size_t action);
bool pd_host_plan_may_spin(const pd_host_plan *host_plan);
size_t pd_host_plan_piece_bytes(const pd_host_plan *host_plan, pd_plan_piece piece);
