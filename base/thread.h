// thread.h: starting a thread, and waiting a limited time for its end.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

pd_status pd_thread_start(pthread_t *out_thread, void *(*run)(void *), void *context);
// Returns whether the thread has ended, and so is joined.
bool pd_thread_join_within(pthread_t thread, int64_t wait_ms);
