// cluster.c: the queue of requests, and the thread whose session serves it.
#include "client/api/cluster.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/thread.h"
#include "client/api/values.h"

enum { SECOND_MS = 1000, MILLISECOND_NS = 1000000, SECOND_NS = 1000000000 };

static void unlock(podium_cluster **cluster) { pthread_mutex_unlock(&(*cluster)->lock); }
// Holds the cluster's lock until the scope ends.
#define LOCK(cluster)                                                                                                  \
    __attribute__((cleanup(unlock), unused)) podium_cluster *locked = (pthread_mutex_lock(&(cluster)->lock), (cluster))

static void free_request(podium_future *request) {
    free(request->value.data);
    pd_failure_destroy(&request->refusal);
    podium_error_destroy(request->error);
    free(request);
}

// This and the next two need the lock.
static void settle(podium_cluster *cluster, podium_future *request) {
    request->is_finished = true;
    request->error = cluster->error ? pd_error_clone(cluster->error) : NULL;
    request->error_number = cluster->error_number;
    if (request->is_detached)
        free_request(request);
    pthread_cond_broadcast(&cluster->has_changed);
}

static void settle_first(podium_cluster *cluster) {
    podium_future *request = cluster->first;
    cluster->first = request->next;
    settle(cluster, request);
}

// Takes `failure`. With no request to blame it on it is dropped, since the next request starts the workers again.
static void fail_queue(podium_cluster *cluster, pd_failure *failure) {
    if (cluster->signal) {
        pd_failure_destroy(&failure);
        failure = pd_error(PD_ERROR_CANCELLED, "the request was cancelled");
    }
    if (cluster->first) {
        cluster->error = pd_error_export(PD_MOVE(failure));
        cluster->error_number++;
    }
    while (cluster->first)
        settle_first(cluster);
    pd_failure_ignore(failure);
    cluster->signal = 0;
}

// Ends the first request, or with a failure, all of them.
static void conclude(podium_cluster *cluster, pd_failure *failure) {
    LOCK(cluster);
    if (cluster->hosts->session) {
        pd_session_report report = pd_session_get_report(cluster->hosts->session);
        cluster->report = (podium_report){report.hosts, report.compiles,    report.cache_hits,
                                          report.steps, report.checkpoints, report.restarts};
    }
    if (!failure)
        settle_first(cluster);
    if (failure || cluster->signal)
        fail_queue(cluster, failure);
}

// Returns null when the cluster is closing and nothing is left.
static podium_future *await_request(podium_cluster *cluster) {
    LOCK(cluster);
    while (!cluster->first && !cluster->is_closing)
        pthread_cond_wait(&cluster->has_changed, &cluster->lock);
    return cluster->first;
}

static podium_program *newest_program(podium_cluster *cluster) {
    LOCK(cluster);
    return cluster->programs;
}

static pd_status work(pd_session *session, void *context) {
    podium_cluster *cluster = context;
    for (podium_program *program = newest_program(cluster); program; program = program->next)
        if (program->is_compiled)
            PD_TRY(pd_journal_restore(program->journal, session));
    {
        LOCK(cluster);
        cluster->is_serving = true;
    }
    for (podium_future *request; (request = await_request(cluster));) {
        pd_failure *refusal = pd_request_check(request);
        if (!refusal)
            PD_TRY(request->perform(request, session));
        conclude(cluster, refusal);
    }
    return NULL;
}

static void *serve(void *context) {
    podium_cluster *cluster = context;
    do {
        pd_failure *failure = pd_hosts_run(cluster->hosts, work, cluster);
        if (failure)
            conclude(cluster, failure);
    } while (await_request(cluster));
    return NULL;
}

static void free_cluster(podium_cluster *cluster) {
    while (cluster->programs) {
        PD_AUTO_FREE podium_program *program = cluster->programs;
        cluster->programs = program->next;
        pd_journal_destroy(&program->journal);
        pd_plan_destroy(&program->plan);
    }
    pd_hosts_destroy(&cluster->hosts);
    podium_error_destroy(cluster->error);
    free(cluster);
}

podium_error *podium_cluster_create(const podium_cluster_options *options, podium_cluster **out_cluster) {
    podium_cluster *cluster = pd_allocate(1, sizeof *cluster);
    *cluster = (podium_cluster){.lock = PTHREAD_MUTEX_INITIALIZER, .has_changed = PTHREAD_COND_INITIALIZER};
    pd_hosts *hosts;
    pd_failure *failure = pd_hosts_create(options, &cluster->signal, &hosts);
    if (!failure) {
        cluster->hosts = hosts;
        cluster->report.hosts = hosts->options.host_count;
        failure = pd_thread_start(&cluster->thread, serve, cluster);
    }
    if (failure)
        free_cluster(PD_MOVE(cluster));
    *out_cluster = cluster;
    return pd_error_export(failure);
}

void podium_cluster_destroy(podium_cluster *cluster) {
    if (!cluster)
        return;
    {
        LOCK(cluster);
        cluster->is_closing = true;
        if (cluster->first || !cluster->is_serving)
            cluster->signal = SIGINT;
        pthread_cond_broadcast(&cluster->has_changed);
    }
    pthread_join(cluster->thread, NULL);
    free_cluster(cluster);
}

void podium_cancel(podium_cluster *cluster) {
    LOCK(cluster);
    if (cluster->first)
        cluster->signal = SIGINT;
}

podium_report podium_cluster_report(podium_cluster *cluster) {
    LOCK(cluster);
    return cluster->report;
}

void pd_cluster_add_program(podium_cluster *cluster, podium_program *program) {
    LOCK(cluster);
    program->next = cluster->programs;
    cluster->programs = program;
}

podium_future *pd_cluster_submit(podium_cluster *cluster, const podium_future *request) {
    podium_future *queued = memcpy(pd_allocate(1, sizeof *queued), request, sizeof *queued);
    queued->cluster = cluster;
    LOCK(cluster);
    if (cluster->error) {
        settle(cluster, queued);
        return queued;
    }
    *(cluster->first ? &cluster->last->next : &cluster->first) = queued;
    cluster->last = queued;
    pthread_cond_broadcast(&cluster->has_changed);
    return queued;
}

bool podium_wait(podium_future *future, int64_t timeout_ms) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    timeout_ms = PD_MAX(timeout_ms, 0);
    int64_t rest_ns = now.tv_nsec + timeout_ms % SECOND_MS * MILLISECOND_NS;
    struct timespec deadline = {now.tv_sec + timeout_ms / SECOND_MS + rest_ns / SECOND_NS, rest_ns % SECOND_NS};
    podium_cluster *cluster = future->cluster;
    LOCK(cluster);
    for (int late = 0; !future->is_finished && !late;)
        late = pthread_cond_clockwait(&cluster->has_changed, &cluster->lock, CLOCK_MONOTONIC, &deadline);
    return future->is_finished;
}

podium_error *podium_finish(podium_future *future, podium_tensor *out_tensor) {
    podium_cluster *cluster = future->cluster;
    LOCK(cluster);
    while (!future->is_finished) // The session's own deadlines end every request.
        pthread_cond_wait(&cluster->has_changed, &cluster->lock);
    podium_error *error = PD_MOVE(future->error);
    if (error && future->error_number == cluster->error_number)
        podium_error_destroy(PD_MOVE(cluster->error));
    if (out_tensor)
        *out_tensor = error || future->target.program
                          ? (podium_tensor){0}
                          : pd_tensor_export(&(pd_tensor){future->value.shape, PD_MOVE(future->value.data)});
    free_request(future);
    return error;
}

void podium_detach(podium_future *future) {
    LOCK(future->cluster);
    future->is_detached = true;
    if (future->is_finished)
        free_request(future);
}
