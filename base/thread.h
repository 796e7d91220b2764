// thread.h: starting a thread, its scheduling and sleeps, and waiting a limited time for its end.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

pd_status pd_thread_start(pthread_t *out_thread, void *(*run)(void *), void *context);
// For a thread that works in brief bursts beside a computation: asks that it get the CPU as soon as it wakes. Its share
// of the CPU stays the same.
void pd_thread_shorten_slice(void);
// Sleeps for up to `sleep_ns`, which is under a second, unless the word is no longer `seen`. It may end early.
void pd_thread_sleep_at(const atomic_int *word, int seen, int64_t sleep_ns);
// Ends the sleeps at a word that has been changed.
void pd_thread_wake_at(const atomic_int *word);
// Returns whether the thread has ended, and so is joined.
bool pd_thread_join_within(pthread_t thread, int64_t wait_ms);
