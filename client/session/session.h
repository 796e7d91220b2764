// session.h: the runtime as `podium run` and `podium train` use it: one thread, calls that block, and signals. It has
// no recovery of its own: the runtime replaces a lost worker within a call, which only takes longer.
#pragma once

#include "checkpoint/checkpoint.h"
#include "coordinator/arrays.h"

typedef struct pd_session pd_session;

pd_session *pd_session_create(const pd_runtime_options *options);
void pd_session_destroy(pd_session **session);

// Starts the workers, calls `work` and ends them. After any failure of a call below, `work` must return it, with notes
// if it likes. Instances last until then.
typedef pd_failure *pd_session_work(pd_session *session, void *context);
pd_status pd_session_run(pd_session *session, pd_session_work *work, void *context);

// Compiles what no host has cached, and makes the buffers. Arguments start as zeros, and internal state as the Plan
// says. The Plan and the options' lists must outlive `work`.
pd_status pd_session_load(pd_session *session, const pd_plan *plan, const pd_load_options *options,
                          pd_instance **out_instance);

// `value` is the whole argument, of exactly its shape. It may still be on its way when the call returns, so the last
// put is followed by the second call, which waits for them all.
pd_status pd_session_put(pd_session *session, pd_instance *instance, int32_t argument, const pd_tensor *value);
pd_status pd_session_finish_puts(pd_session *session);

// Whether workers in other processes have yet to start. Until then, values may be copied for the puts that will follow.
bool pd_session_is_starting(const pd_session *session);
// The blob must be destroyed before `work` returns.
pd_status pd_session_copy_value(pd_session *session, const pd_tensor *value, pd_blob **out_blob);
pd_status pd_session_put_blob(pd_session *session, pd_instance *instance, int32_t argument, pd_blob *value);

// Gives an argument the value of another instance's, of the same shape, from core to core.
pd_status pd_session_copy(pd_session *session, pd_instance *source, int32_t source_argument, pd_instance *target,
                          int32_t argument);

// The `tensor` of these calls is one of the Plan's `arguments` or `results`. A result is that of the last step.
// The shape is the tensor's own unless its sizes are known only at run time.
pd_status pd_session_get_shape(pd_session *session, pd_instance *instance, const pd_plan_tensor *tensor,
                               pd_shape *out_shape);
// Begins to fill values that have those shapes. Their memory must last until the second call, which takes the future.
pd_future *pd_session_begin_get(pd_session *session, pd_instance *instance, const pd_plan_tensor *const *tensors,
                                const pd_tensor *values, size_t count);
pd_status pd_session_finish_get(pd_session *session, pd_future *future);
// The caller frees `out_value->data`.
pd_status pd_session_get(pd_session *session, pd_instance *instance, const pd_plan_tensor *tensor,
                         pd_tensor *out_value);

// Called in order for each finished step, with the watched results, while later steps are already running. It
// must not call the session.
typedef struct {
    pd_failure *(*observe)(void *context, int64_t step, const pd_tensor *watched);
    void *context;
} pd_step_observer;

// Runs the steps numbered `first_step` to `first_step + count - 1`, or fewer if a deferred SIGTERM comes. `observer`
// may be null.
pd_status pd_session_step(pd_session *session, pd_instance *instance, int64_t first_step, int64_t count,
                          const pd_step_observer *observer);

// The same, but it asks for no more steps once `limit_ms` have passed or a deferred SIGTERM has come. It gives the
// number that finished, even if it fails. A step that goes on too long after SIGTERM is given up.
pd_status pd_session_step_for(pd_session *session, pd_instance *instance, int64_t first_step, int64_t count,
                              int64_t limit_ms, const pd_step_observer *observer, int64_t *out_count);

// What the hosts' shards may take in all, or 0 if that is not known. It waits for the workers to start.
pd_status pd_session_memory_bytes(pd_session *session, int64_t *out_bytes);

// The signal that has come, or 0.
int pd_session_signal(const pd_session *session);
// While this is set, SIGTERM fails no call, so that the client can save first.
void pd_session_defer_sigterm(pd_session *session, bool defers);
// Waits a moment for any saving in the background. A client that waits for something calls it.
pd_status pd_session_poll(pd_session *session);

// Waits until the replicas have been seen to hold the same bits, after a replay if they did not.
pd_status pd_session_compare_replicas(pd_session *session);

// Finds out whether every host sees this folder. If so, each will write and read its own parts of checkpoints.
pd_status pd_session_probe_disk(pd_session *session, const pd_instance *instance, const char *folder);
// If other machines have copies of the folder's checkpoints, this puts the newest that is whole into it.
pd_status pd_session_fetch_copy(pd_session *session, const char *folder);
// Gives each part of the checkpoint to the argument that `arguments` has for it, unless that is -1. Components are left
// alone.
pd_status pd_session_restore(pd_session *session, pd_instance *instance, const pd_checkpoint *checkpoint,
                             const int32_t *arguments);
// Restores the box of an argument that starts at `origin`, through this process.
pd_status pd_session_put_box(pd_session *session, pd_instance *instance, int32_t argument, const pd_tensor *part,
                             pd_dims origin);
// The boxes of the Plan's state that each host would save, which do not overlap.
const pd_saved_parts *pd_session_state_parts(const pd_instance *instance, pd_arena *arena, int32_t *out_host_count);

// These two go on in the background of later calls, one at a time. The first writes the state, as it is now, into a
// draft of those boxes, which lasts until that is done or the workers have ended. It waits for hosts that write
// their own parts.
pd_status pd_session_save_begin(pd_session *session, pd_instance *instance, pd_checkpoint_draft *draft);
// If there are other machines, this has one of them keep a copy of a checkpoint, and of none before `previous_step`.
pd_status pd_session_copy_begin(pd_session *session, const char *folder, int64_t step, int64_t previous_step);
bool pd_session_save_is_done(const pd_session *session);
// Gives the error of writing the draft, if there was one. It is no failure of the session.
pd_status pd_session_take_save_failure(pd_session *session);
// Removes those copies if `work` succeeds. `folder` outlives the session.
void pd_session_drop_copies_at_end(pd_session *session, const char *folder);

void pd_session_count_checkpoint(pd_session *session);

pd_runtime_report pd_session_get_report(const pd_session *session);
pd_job_progress pd_session_get_progress(const pd_session *session);
// Whether this process's worker was cancelled in a compile, which cannot be cut short. Its thread then still uses the
// cache, so the process should end without destroying that and without running exit handlers.
bool pd_session_has_stray_thread(const pd_session *session);
