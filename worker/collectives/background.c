#include "worker/collectives/background.h"

#include <assert.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "worker/collectives/slots.h"

// A member that is this far ahead of the network waits before it starts another job.
enum { MOST_PENDING_JOBS = 256 };
// A link is slow while the jobs that took this long outnumber the others by so many.
enum { SLOW_NS_PER_BYTE = 3, SLOW_JOB_LEAD = 8 };
// Polling a slow link eagerly would take a tenth of a CPU that a member needs. A job that sleeps between polls for this
// share of its slow time still shows when the link is quick again.
enum { SLEEP_SHARE = 6, LONGEST_SLEEP_NS = 700000 };
enum { BACKLOG_JOBS = 2 }; // With more pending, it is the link that is behind, and not the member.

struct pd_background {
    pthread_t thread;
    pthread_mutex_t lock; // Guards the rest.
    pthread_cond_t changed;
    pd_collectives *collectives;
    pd_background_job jobs[MOST_PENDING_JOBS]; // A ring, whose oldest may be running.
    size_t oldest, count;
    pd_failure *failure; // The first since the member last looked. Later jobs are then dropped.
    bool is_stopping;
    bool is_awaited;
    bool defers; // It changes only while no job is pending.
    int slow_job_lead;
};

bool pd_group_spans_hosts(const pd_collectives *collectives, pd_group group) {
    for (int32_t position = 0; collectives->twin && position < group.count; position++)
        if (!pd_member_is_here(collectives, group.members[position]))
            return true;
    return false;
}

static bool is_link_slow(const pd_background *self) { return self->slow_job_lead >= SLOW_JOB_LEAD; }

// The lock is held on entry and on return.
static void run_oldest(pd_background *self) {
    pd_background_job job = self->jobs[self->oldest];
    pd_collectives *twin = self->collectives->twin;
    int64_t slow_ns = SLOW_NS_PER_BYTE * (int64_t)job.size_bytes, start_ns = pd_clock_now_ns();
    bool is_holding_up = self->is_awaited || self->count > BACKLOG_JOBS;
    bool polls_seldom = is_link_slow(self) && twin->options.fills_host && !is_holding_up;
    pd_member_slot(twin, job.member)->least_sleep_ns =
        polls_seldom ? (int)PD_MIN(slow_ns / SLEEP_SHARE, LONGEST_SLEEP_NS) : 0;
    pthread_mutex_unlock(&self->lock);
    twin->options.activity->working++;
    pd_failure *failure = job.run(twin, &job);
    twin->options.activity->working--;
    if (failure)
        pd_collectives_abort(twin);
    pthread_mutex_lock(&self->lock);
    bool was_slow = pd_clock_now_ns() - start_ns > slow_ns;
    if (!job.has_result)
        self->slow_job_lead = PD_MIN(PD_MAX(self->slow_job_lead + (was_slow ? 1 : -1), 0), 2 * SLOW_JOB_LEAD);
    self->failure = failure ?: self->failure;
    self->oldest = (self->oldest + 1) % MOST_PENDING_JOBS;
    self->count = failure ? 0 : self->count - 1;
}

static void *run_jobs(void *context) {
    pd_background *self = context;
    pd_thread_shorten_slice(); // The link is idle whenever this thread waits for the CPU.
    pthread_mutex_lock(&self->lock);
    for (;;) {
        while ((self->count == 0 || self->defers) && !self->is_stopping)
            pthread_cond_wait(&self->changed, &self->lock);
        if (self->count == 0)
            break;
        run_oldest(self);
        pthread_cond_broadcast(&self->changed);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

static pd_status create(pd_background **out_background) {
    pd_background *self = pd_allocate(1, sizeof *self);
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    pd_failure *failure = pd_thread_start(&self->thread, run_jobs, self);
    if (failure)
        free(self);
    else
        *out_background = self;
    return failure;
}

static bool is_pending(const pd_background *self, int64_t number) {
    return self->count > 0 && self->jobs[self->oldest].number <= number;
}

// The lock is held. The wait has no deadline of its own, since every job ends once its launch is cancelled.
static void await_locked(pd_background *self, int64_t number) {
    if (!is_pending(self, number))
        return;
    // The member's CPU is free meanwhile, so the background thread may spin on it.
    pd_collectives *twin = self->collectives->twin;
    pd_slot *slot = pd_member_slot(twin, self->jobs[self->oldest].member);
    slot->may_spin = twin->options.may_spin;
    slot->least_sleep_ns = 0;
    self->is_awaited = true;
    twin->options.activity->working--;
    while (is_pending(self, number)) {
        if (self->defers)
            run_oldest(self);
        else
            pthread_cond_wait(&self->changed, &self->lock);
    }
    twin->options.activity->working++;
    slot->may_spin = self->is_awaited = false;
}

pd_status pd_background_start(pd_background **background, pd_collectives *collectives, pd_background_job job) {
    assert(collectives->twin && job.number > 0);
    if (!*background)
        PD_TRY(create(background));
    pd_background *self = *background;
    pthread_mutex_lock(&self->lock);
    if (self->count == MOST_PENDING_JOBS)
        await_locked(self, self->jobs[self->oldest].number);
    pd_failure *failure = PD_MOVE(self->failure);
    if (!failure) {
        assert(self->count == 0 || self->collectives == collectives);
        self->collectives = collectives;
        if (self->count == 0)
            self->defers = collectives->options.fills_machine && !is_link_slow(self);
        self->jobs[(self->oldest + self->count++) % MOST_PENDING_JOBS] = job;
    }
    bool defers = self->defers;
    pthread_mutex_unlock(&self->lock);
    if (!defers)
        pthread_cond_broadcast(&self->changed);
    return failure;
}

pd_status pd_background_await(pd_background *self, int64_t number) {
    if (!self)
        return NULL;
    pthread_mutex_lock(&self->lock);
    await_locked(self, number);
    pd_failure *failure = PD_MOVE(self->failure);
    pthread_mutex_unlock(&self->lock);
    return failure;
}

pd_status pd_background_finish(pd_background *self, pd_failure *failure) {
    if (!self)
        return failure;
    pthread_mutex_lock(&self->lock);
    if (failure && self->count > 0)
        pd_collectives_abort(self->collectives);
    pthread_mutex_unlock(&self->lock);
    pd_failure *other = pd_background_await(self, INT64_MAX);
    // Whichever failed first has cancelled the other.
    bool is_other_the_cause = !failure || (other && failure->code == PD_ERROR_CANCELLED);
    pd_failure_ignore(is_other_the_cause ? failure : other);
    return is_other_the_cause ? other : failure;
}

void pd_background_destroy(pd_background **background) {
    pd_background *self = PD_MOVE(*background);
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    assert(self->count == 0 && !self->failure);
    self->is_stopping = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    free(self);
}
