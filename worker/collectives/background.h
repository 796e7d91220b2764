// background.h: collectives that run beside their member's own work, so that it computes while the network is busy.
//
// A member has two lanes, so that one's data is on the link while the other's next job is begun. Each is a thread with
// slots and tags of its own, and runs its jobs in the order that they were started. The member may meanwhile take part
// in other collectives. Every member of a group must start a collective in the background if any does.
//
// Where hosts fill one machine, a collective only takes CPU time from the work that it would overlap, and polling takes
// more. There each job is deferred until it is awaited, and the member runs it, unless the link proves to be slow.
#pragma once

#include "worker/collectives.h"

typedef struct pd_background pd_background;

typedef struct pd_background_job {
    // Performs one collective with the `collectives` that it is given.
    pd_failure *(*run)(pd_collectives *collectives, const struct pd_background_job *job);
    int32_t member;
    int64_t number; // Positive, and not below that of any job which is not yet awaited.
    const void *context;
    const void *source;
    void *target;
    size_t size_bytes; // Of a member's block.
    uint64_t turn;     // The same for every member of the group. Jobs take the lanes by turns.
    bool has_result;   // So it may move nothing, and its time says nothing of the link.
} pd_background_job;

// Within one host a collective only keeps CPUs busy, so nothing is gained by running it in the background.
bool pd_group_spans_hosts(const pd_collectives *collectives, pd_group group);

// All of these are for the member's own thread. A lane's thread starts with its first job, and takes over the
// caller's floating-point mode. Jobs that are pending together have the same collectives and member.
pd_status pd_background_start(pd_background **background, pd_collectives *collectives, pd_background_job job);
// Waits for the jobs up to `number`, or until the launch is aborted. A failure ends every pending job first.
pd_status pd_background_await(pd_background *background, int64_t number);
// Ends a call: takes its status, and returns that once no job uses its buffers. `background` may be null.
pd_status pd_background_finish(pd_background *background, pd_failure *failure);
void pd_background_destroy(pd_background **background);

// Takes the statuses of two threads of a launch. Whichever failed first has cancelled the other, and is returned.
pd_status pd_cause_of(pd_failure *one, pd_failure *other);
