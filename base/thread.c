#include "base/thread.h"

#include <string.h>
#include <time.h>

pd_status pd_thread_start(pthread_t *out_thread, void *(*run)(void *), void *context) {
    int error = pthread_create(out_thread, NULL, run, context);
    return error ? pd_error(PD_ERROR_LIMIT, "cannot start a thread: %s", strerror(error)) : NULL;
}

bool pd_thread_join_within(pthread_t thread, int64_t wait_ms) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t end_ns = now.tv_nsec + wait_ms * 1000000;
    return !pthread_timedjoin_np(thread, NULL,
                                 &(struct timespec){now.tv_sec + end_ns / 1000000000, end_ns % 1000000000});
}
