// data_digest.h: the digest of a run's data sets. They may be huge, so nothing waits for it that need not.
#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/digest.h"
#include "base/status.h"

typedef struct {
    const pd_bytes *parts;
    size_t part_count;
    const volatile sig_atomic_t *signal; // Or null.
    atomic_bool is_abandoned;
    atomic_bool is_known;
    pd_digest_hex hex; // Once it is known.
    bool has_reader;
    pthread_t reader;
} pd_data_digest;

// Reads the data on this thread, unless the digest is known. Returns false if a signal has come.
bool pd_data_digest_compute(pd_data_digest *digest);
// Reads it on a thread of its own, until the end below.
pd_status pd_data_digest_start(pd_data_digest *digest);
// Gives that thread up to `wait_ms` to finish. The result is empty if the digest is not known by then.
pd_digest_hex pd_data_digest_await(pd_data_digest *digest, int64_t wait_ms);
void pd_data_digest_end(pd_data_digest *digest);
