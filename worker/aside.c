#include "worker/aside.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/thread.h"

struct pd_aside {
    pd_backend *backend;
    pthread_t thread;
    bool has_thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    const pd_launch *launch; // Null while the thread is idle.
    pd_failure *failure;
    bool is_closing;
};

static void *serve(void *context) {
    pd_aside *aside = context;
    pthread_mutex_lock(&aside->lock);
    while (!aside->is_closing) {
        if (!aside->launch) {
            pthread_cond_wait(&aside->changed, &aside->lock);
            continue;
        }
        pthread_mutex_unlock(&aside->lock);
        pd_failure *failure = aside->backend->functions->execute(aside->backend, aside->launch);
        pthread_mutex_lock(&aside->lock);
        aside->failure = failure;
        aside->launch = NULL;
        pthread_cond_broadcast(&aside->changed);
    }
    pthread_mutex_unlock(&aside->lock);
    return NULL;
}

pd_status pd_aside_create(const pd_backend_class *functions, pd_aside **out_aside) {
    PD_AUTO(pd_aside) *aside = pd_allocate(1, sizeof(*aside));
    *aside = (pd_aside){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    PD_TRY(functions->create(&(pd_backend_options){.core_count = 1}, &aside->backend));
    PD_TRY(pd_thread_start(&aside->thread, serve, aside));
    aside->has_thread = true;
    *out_aside = PD_MOVE(aside);
    return NULL;
}

// A launch ends by itself or when its `is_aborted` is set, as it would on the stepping thread.
static void lock_when_idle(pd_aside *aside) {
    pthread_mutex_lock(&aside->lock);
    while (aside->launch)
        pthread_cond_wait(&aside->changed, &aside->lock);
}

static void announce_and_unlock(pd_aside *aside) {
    pthread_cond_broadcast(&aside->changed);
    pthread_mutex_unlock(&aside->lock);
}

void pd_aside_start(pd_aside *aside, const pd_launch *launch) {
    lock_when_idle(aside);
    aside->launch = aside->failure ? NULL : launch;
    announce_and_unlock(aside);
}

pd_status pd_aside_join(pd_aside *aside) {
    if (!aside)
        return NULL;
    lock_when_idle(aside);
    pd_failure *failure = PD_MOVE(aside->failure);
    pthread_mutex_unlock(&aside->lock);
    return failure;
}

void pd_aside_destroy(pd_aside **pointer) {
    pd_aside *aside = PD_MOVE(*pointer);
    if (aside && aside->has_thread) {
        lock_when_idle(aside);
        aside->is_closing = true;
        announce_and_unlock(aside);
        pthread_join(aside->thread, NULL);
        pd_failure_destroy(&aside->failure);
    }
    if (aside && aside->backend)
        aside->backend->functions->destroy(aside->backend);
    free(aside);
}
