// The steps that exchange data between cores.
#include "worker/backends/native/run/exchange.h"

#include <string.h>

#include "worker/backends/native/run/program.h"

pd_group pd_find_group(int32_t member, pd_indices members, int64_t group_size, int32_t line) {
    for (size_t k = 0; k < members.count; k++)
        if (members.items[k] == member)
            return (pd_group){member, &members.items[k - k % (size_t)group_size], (int32_t)group_size, line};
    return (pd_group){member};
}

pd_partners pd_find_partners(int32_t member, pd_indices pairs, int32_t line) {
    pd_partners partners = {member, .to = -1, .from = -1, line};
    for (const int32_t *pair = pairs.items; pair < pairs.items + pairs.count; pair += 2) {
        if (pair[0] == member)
            partners.to = pair[1];
        if (pair[1] == member)
            partners.from = pair[0];
    }
    return partners;
}

static pd_status run(pd_collectives *collectives, int32_t member, const pd_native_step *step, const void *source,
                     void *target) {
    const pd_exchange *exchange = (const pd_exchange *)step->numbers.items;
    pd_dtype dtype = (pd_dtype)exchange->dtype;
    pd_reduce reduce = (pd_reduce)exchange->reduce;
    size_t count = (size_t)exchange->block_elements, size_bytes = count * pd_dtype_bytes(dtype);
    // A core that nobody sends to gets zeros.
    if (step->kind == PD_STEP_PERMUTE) {
        pd_partners partners = pd_find_partners(member, step->members, step->location.line);
        if (partners.from < 0)
            memset(target, 0, size_bytes);
        return pd_collectives_permute(collectives, partners, source, target, size_bytes);
    }
    pd_group group = pd_find_group(member, step->members, exchange->group_size, step->location.line);
    if (group.count == 0 && step->kind == PD_STEP_BROADCAST) {
        memset(target, 0, size_bytes);
        return NULL;
    }
    if (group.count == 0)
        return pd_error(PD_ERROR_INVALID, "core %d is in no group of this collective", member);
    switch (step->kind) {
    case PD_STEP_ALL_REDUCE: return pd_collectives_all_reduce(collectives, group, reduce, dtype, source, target, count);
    case PD_STEP_REDUCE_SCATTER:
        return pd_collectives_reduce_scatter(collectives, group, reduce, dtype, source, target, count);
    case PD_STEP_ALL_GATHER: return pd_collectives_all_gather(collectives, group, source, target, size_bytes);
    case PD_STEP_BROADCAST: return pd_collectives_broadcast(collectives, group, source, target, size_bytes);
    default: return pd_collectives_all_to_all(collectives, group, source, target, size_bytes);
    }
}

static pd_status run_in_background(pd_collectives *collectives, const pd_background_job *job) {
    const pd_native_step *step = job->context;
    return pd_failure_locate(run(collectives, job->member, step, job->source, job->target), step->location);
}

// Since the last call gathered this, any one host may have changed its shard or lost the result.
static pd_status gather_unless_all_have(pd_collectives *collectives, const pd_background_job *job) {
    const pd_native_step *step = job->context;
    int64_t group_size = ((const pd_exchange *)step->numbers.items)->group_size;
    pd_group group = pd_find_group(job->member, step->members, group_size, step->location.line);
    bool all_have;
    pd_failure *failure =
        pd_collectives_all_reduce(collectives, group, PD_REDUCE_AND, PD_BOOL, &job->has_result, &all_have, 1);
    return failure || all_have ? pd_failure_locate(failure, step->location) : run_in_background(collectives, job);
}

pd_status pd_run_exchange(const pd_launch *launch, const pd_backend_call *call, size_t index, void *const *places,
                          int64_t job_number, bool is_early, pd_workspace *space) {
    const pd_native_step *step = &call->program->schedule.steps.items[index];
    pd_collectives *collectives = launch->collectives;
    if (!collectives)
        return pd_error(PD_ERROR_INVALID, "a program for several cores was launched on one");
    const pd_exchange *exchange = (const pd_exchange *)step->numbers.items;
    // Cores that overlap all take the same steps, so they count alike, even if only some of their groups span hosts.
    uint64_t turn = step->may_overlap ? space->overlapped_count++ : 0;
    if (step->may_overlap && !launch->forbids_overlap &&
        pd_group_spans_hosts(collectives, pd_find_group(call->member, step->members, exchange->group_size, 0))) {
        pd_background_job job = {run_in_background, call->member, job_number, step, places[0], places[1]};
        job.size_bytes = (size_t)exchange->block_elements * pd_dtype_bytes((pd_dtype)exchange->dtype);
        job.turn = turn;
        if (step->may_be_early && launch->part == PD_LAUNCH_URGENT && !is_early) {
            job.run = gather_unless_all_have;
            job.has_result = space->has_gathered;
        }
        return pd_background_start(&space->background, collectives, job);
    }
    if (is_early)
        return NULL;
    return pd_failure_locate(run(collectives, call->member, step, places[0], places[1]), step->location);
}
