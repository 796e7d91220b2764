// peers.h: bytes to and from the other hosts of a job.
#pragma once

#include "base/status.h"
#include "worker/activity.h"

enum { PD_EAGER_BYTES = 512 << 10 }; // A message up to this size leaves without asking (coordinator/launch/openmpi.c).

// Between two hosts, the transfers of one tag pair up in the order in which each side lists them.
typedef struct {
    int32_t host;
    int32_t tag;
    bool is_send;
    void *data;
    size_t size_bytes;
    // A send that ends only once it is being received. Otherwise a host that only sends may run far ahead, and its
    // receiver would have to keep all that has come.
    bool is_paced;
    // May be null. The sleep between two polls, for a waiter whose every waking takes the CPU from a computation.
    // Another thread may make it 0, which ends such sleeps, and then calls pd_thread_wake_at.
    const atomic_int *sleep_ns;
    // May be null. It is called once this transfer and those listed before it are done, and its failure ends the rest.
    pd_failure *(*check)(void *context);
    void *check_context;
} pd_transfer;

// An implementation's own struct starts with this one.
typedef struct pd_peers {
    // Performs all the transfers side by side, and returns when they are done, the activity is cancelled or
    // `is_aborted` (which may be null) is set. Any number of threads may call it at once, until one call has failed.
    pd_failure *(*transfer)(struct pd_peers *peers, const pd_transfer *transfers, size_t count, bool may_spin,
                            const atomic_bool *is_aborted);
} pd_peers;

// Starts MPI, which a process can do once, and waits for the other ranks. `activity` outlives the peers.
pd_status pd_mpi_start(pd_activity *activity, pd_peers **out_peers);
// From the same thread. After a clean end this waits for the other ranks; otherwise the process must exit soon.
void pd_mpi_stop(pd_peers *peers, bool is_clean);
