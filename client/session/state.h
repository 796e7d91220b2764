// state.h: what session.c shares with checkpoints.c.
#pragma once

#include "checkpoint/copy.h"
#include "client/session/session.h"
#include "coordinator/arrays.h"
#include "wire/trace.h"

// The bytes of a checkpoint that are on their way, to its draft or to another machine.
typedef struct {
    pd_arena *arena;
    pd_future *future; // Null if none are.
    pd_checkpoint_draft *draft;
    pd_failure *failure; // Of writing the draft. The runtime's thread sets it, until the future is ready.
    pd_checkpoint_files files;
} pd_saving;

struct pd_session {
    pd_runtime_options options;
    pd_arena *arena;
    pd_runtime *runtime;
    PD_VECTOR(pd_instance *) instances;
    pd_runtime_report own; // The figures that a session fills in.
    pd_tracer *tracer;     // Or null.
    bool defers_sigterm;
    int64_t longest_run_ms;
    size_t unawaited_bytes; // Of puts.
    pd_saving saving;
    bool shares_disk; // The hosts write and read checkpoints for themselves.
    const char *dropped_folder;

    // As of the end of the work.
    pd_runtime_report report;
    pd_job_progress progress;
    bool has_stray_thread;
};

// Waits for the future, and returns its failure. A signal that is not deferred ends the workers and the wait.
pd_status pd_session_await(pd_session *session, pd_future *future);
// Removes the copies of checkpoints if the client has asked for that.
pd_status pd_session_conclude_saving(pd_session *session);
void pd_session_end_saving(pd_session *session);
