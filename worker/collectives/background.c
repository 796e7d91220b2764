#include "worker/collectives/background.h"

#include <assert.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "worker/collectives/slots.h"

// A member that is this far ahead of the network waits before it starts another job.
enum { MOST_PENDING_JOBS = 256 };
// A link is slow while the jobs that took this long outnumber the others by so many.
enum { SLOW_NS_PER_BYTE = 3, SLOW_JOB_LEAD = 8, LEAST_TELLING_BYTES = 16 << 10 };
// Polling eagerly would take a tenth of a CPU that a member needs. So a job sleeps between polls for this share of the
// time that a message has lately taken, while the other lane keeps the link busy. If it is the sleeps that take the
// time, they then shrink.
enum { SLEEP_SHARE = 3, LONGEST_SLEEP_NS = 2000000, REMEMBERED_JOBS = 8 };

typedef struct {
    pd_background_job job;
    size_t lane;
    bool is_done;
} pending_job;

typedef struct {
    pd_background *owner;
    pthread_t thread;
    bool has_thread;
    pthread_cond_t has_job;
    pd_slot *slot; // The member's in this lane, while a job runs.
} lane;

struct pd_background {
    pthread_mutex_t lock; // Guards the rest.
    pthread_cond_t job_ended;
    lane lanes[PD_BACKGROUND_LANES];
    pd_collectives *collectives;
    pending_job jobs[MOST_PENDING_JOBS]; // A ring, whose oldest is not done.
    size_t oldest, count;
    pd_failure *failure; // The cause, of those since the member last looked.
    bool is_stopping;
    bool is_awaited;
    bool defers; // It changes only while no job is pending.
    int slow_job_lead;
    double recent_ns, recent_bytes; // Sums over the jobs, in which each counts for less as it ages.
};

bool pd_group_spans_hosts(const pd_collectives *collectives, pd_group group) {
    for (int32_t position = 0; collectives->lanes[0] && position < group.count; position++)
        if (!pd_member_is_here(collectives, group.members[position]))
            return true;
    return false;
}

static bool is_link_slow(const pd_background *self) { return self->slow_job_lead >= SLOW_JOB_LEAD; }

static int sleep_ns_for(const pd_background *self, const pd_background_job *job) {
    if (self->is_awaited || !self->collectives->options.fills_host || self->recent_bytes == 0)
        return 0;
    // A small message waits behind the other lane's.
    double size_bytes = PD_MAX((double)job->size_bytes, self->recent_bytes / REMEMBERED_JOBS);
    double message_ns = self->recent_ns / self->recent_bytes * PD_MIN(size_bytes, PD_EAGER_BYTES);
    return (int)PD_MIN(message_ns / SLEEP_SHARE, LONGEST_SLEEP_NS);
}

static void learn_from(pd_background *self, const pd_background_job *job, int64_t taken_ns) {
    bool was_slow = taken_ns > SLOW_NS_PER_BYTE * (int64_t)job->size_bytes;
    self->slow_job_lead = PD_MIN(PD_MAX(self->slow_job_lead + (was_slow ? 1 : -1), 0), 2 * SLOW_JOB_LEAD);
    self->recent_ns += (double)taken_ns - self->recent_ns / REMEMBERED_JOBS;
    self->recent_bytes += (double)job->size_bytes - self->recent_bytes / REMEMBERED_JOBS;
}

pd_status pd_cause_of(pd_failure *one, pd_failure *other) {
    bool is_other_the_cause = !one || (other && one->code == PD_ERROR_CANCELLED);
    pd_failure_ignore(is_other_the_cause ? one : other);
    return is_other_the_cause ? other : one;
}

// The lock is held on entry and on return. Once the collectives are aborted, each job ends as it starts.
static void run_job(pd_background *self, pending_job *pending) {
    const pd_background_job *job = &pending->job;
    pd_collectives *collectives = self->collectives->lanes[pending->lane];
    pd_slot *slot = self->lanes[pending->lane].slot = pd_member_slot(collectives, job->member);
    slot->may_spin = self->is_awaited && collectives->options.may_spin;
    slot->sleep_ns = sleep_ns_for(self, job);
    int64_t start_ns = pd_clock_now_ns();
    pthread_mutex_unlock(&self->lock);
    collectives->options.activity->working++;
    pd_failure *failure = job->run(collectives, job);
    collectives->options.activity->working--;
    if (failure)
        pd_collectives_abort(collectives);
    pthread_mutex_lock(&self->lock);
    if (!job->has_result && job->size_bytes >= LEAST_TELLING_BYTES)
        learn_from(self, job, pd_clock_now_ns() - start_ns);
    self->lanes[pending->lane].slot = NULL;
    self->failure = pd_cause_of(self->failure, failure);
    pending->is_done = true;
    for (; self->count > 0 && self->jobs[self->oldest].is_done; self->count--)
        self->oldest = (self->oldest + 1) % MOST_PENDING_JOBS;
}

static pending_job *next_job_of(const lane *own) {
    pd_background *self = own->owner;
    for (size_t k = 0; k < self->count && !self->defers; k++) {
        pending_job *pending = &self->jobs[(self->oldest + k) % MOST_PENDING_JOBS];
        if (!pending->is_done && &self->lanes[pending->lane] == own)
            return pending;
    }
    return NULL;
}

static void *run_lane(void *context) {
    lane *own = context;
    pd_background *self = own->owner;
    pd_thread_shorten_slice(); // The link may be idle while this thread waits for the CPU.
    pthread_mutex_lock(&self->lock);
    while (!self->is_stopping) {
        pending_job *next = next_job_of(own);
        if (next) {
            run_job(self, next);
            pthread_cond_signal(&self->job_ended);
        } else {
            pthread_cond_wait(&own->has_job, &self->lock);
        }
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

static pd_background *create(void) {
    pd_background *self = pd_allocate(1, sizeof *self);
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->job_ended, NULL);
    for (lane *each = self->lanes; each < self->lanes + PD_BACKGROUND_LANES; each++) {
        each->owner = self;
        pthread_cond_init(&each->has_job, NULL);
    }
    return self;
}

static bool is_pending(const pd_background *self, int64_t number) {
    return self->count > 0 && (self->failure || self->jobs[self->oldest].job.number <= number);
}

// The lock is held. The wait has no deadline of its own, since every job ends once its launch is cancelled.
static void await_locked(pd_background *self, int64_t number) {
    if (!is_pending(self, number))
        return;
    // The member's CPU is free meanwhile, so the lanes may poll on it.
    const pd_collectives_options *options = &self->collectives->options;
    for (lane *each = self->lanes; each < self->lanes + PD_BACKGROUND_LANES; each++)
        if (each->slot && atomic_exchange(&each->slot->sleep_ns, 0))
            pd_thread_wake_at(&each->slot->sleep_ns);
    self->is_awaited = true;
    options->activity->working--;
    while (is_pending(self, number)) {
        if (self->defers)
            run_job(self, &self->jobs[self->oldest]);
        else
            pthread_cond_wait(&self->job_ended, &self->lock);
    }
    options->activity->working++;
    self->is_awaited = false;
    for (lane *each = self->lanes; each < self->lanes + PD_BACKGROUND_LANES; each++) {
        if (each->slot) {
            each->slot->may_spin = false;
            each->slot->sleep_ns = sleep_ns_for(self, &next_job_of(each)->job);
        }
    }
}

static pd_status add_job(pd_background *self, pd_collectives *collectives, pending_job added) {
    while (self->count == MOST_PENDING_JOBS)
        await_locked(self, self->jobs[self->oldest].job.number);
    if (self->failure)
        return PD_MOVE(self->failure);
    assert(self->count == 0 || self->collectives == collectives);
    self->collectives = collectives;
    if (self->count == 0)
        self->defers = collectives->options.fills_machine && !is_link_slow(self);
    lane *own = &self->lanes[added.lane];
    if (!self->defers && !own->has_thread) {
        PD_TRY(pd_thread_start(&own->thread, run_lane, own));
        own->has_thread = true;
    }
    self->jobs[(self->oldest + self->count++) % MOST_PENDING_JOBS] = added;
    return NULL;
}

pd_status pd_background_start(pd_background **background, pd_collectives *collectives, pd_background_job job) {
    assert(collectives->lanes[0] && job.number > 0);
    pd_background *self = *background = *background ?: create();
    pending_job added = {job, job.turn % PD_BACKGROUND_LANES};
    pthread_mutex_lock(&self->lock);
    pd_failure *failure = add_job(self, collectives, added);
    bool defers = self->defers;
    pthread_mutex_unlock(&self->lock);
    if (!defers)
        pthread_cond_signal(&self->lanes[added.lane].has_job);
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
    return pd_cause_of(failure, pd_background_await(self, INT64_MAX));
}

void pd_background_destroy(pd_background **background) {
    pd_background *self = PD_MOVE(*background);
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    assert(self->count == 0 && !self->failure);
    self->is_stopping = true;
    pthread_mutex_unlock(&self->lock);
    for (lane *each = self->lanes; each < self->lanes + PD_BACKGROUND_LANES; each++) {
        pthread_cond_signal(&each->has_job);
        if (each->has_thread)
            pthread_join(each->thread, NULL);
    }
    free(self);
}
