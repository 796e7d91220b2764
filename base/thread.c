#include "base/thread.h"

#include <limits.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

pd_status pd_thread_start(pthread_t *out_thread, void *(*run)(void *), void *context) {
    int error = pthread_create(out_thread, NULL, run, context);
    return error ? pd_error(PD_ERROR_LIMIT, "cannot start a thread: %s", strerror(error)) : NULL;
}

void pd_thread_sleep_at(const atomic_int *word, int seen, int64_t sleep_ns) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, seen, &(struct timespec){0, sleep_ns}, NULL, 0);
}

void pd_thread_wake_at(const atomic_int *word) { syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0); }

bool pd_thread_join_within(pthread_t thread, int64_t wait_ms) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t end_ns = now.tv_nsec + wait_ms * 1000000;
    return !pthread_timedjoin_np(thread, NULL,
                                 &(struct timespec){now.tv_sec + end_ns / 1000000000, end_ns % 1000000000});
}

// Since Linux 6.12 a waking thread takes the CPU at once only from one with a longer time slice. Earlier kernels ignore
// the request. The fields are those of sched_setattr(2), which older C libraries do not declare.
void pd_thread_shorten_slice(void) {
    enum { SHORTEST_SLICE_NS = 100000 };
    struct {
        uint32_t size_bytes, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime_ns, deadline_ns, period_ns;
    } attributes = {0};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) || attributes.policy != SCHED_OTHER)
        return;
    attributes.runtime_ns = SHORTEST_SLICE_NS;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}
