// saver.h: stepping a Plan so that no work is lost: it starts from the last checkpoint, writes more in the background,
// and writes one on SIGTERM. A checkpoint that cannot be written costs a warning, and the run goes on.
#pragma once

#include <argp.h>

#include "checkpoint/store.h"
#include "client/saving/identity.h"
#include "client/session/session.h"

// --resume and --restart. Its input is a pd_change_policy.
extern const struct argp pd_change_argp;

typedef struct pd_saver pd_saver;

enum { PD_DEFAULT_INTERVAL = -1 }; // 30 s, or longer if checkpoints hold the steps up.

// `store` is null for a job with no checkpoints. It and the sources outlive the saver, which outlives the session.
pd_saver *pd_saver_create(const pd_job_sources *sources, pd_checkpoint_store *store, int64_t interval_ms);
void pd_saver_destroy(pd_saver **saver);

// Reads some of the first values while the workers start. A session's work may call it before anything that waits.
pd_status pd_saver_read_ahead(pd_saver *saver, pd_session *session);
// Gives the Plan's arguments their values, from the last checkpoint if there is one, and gives the number of finished
// steps. A session's work calls it before any step, and may call it again to go back.
pd_status pd_saver_restore(pd_saver *saver, pd_session *session, pd_instance *instance, int64_t *out_step);
// Runs steps towards `end_step` for about a second, and gives the number that are finished. After SIGTERM it saves
// them and fails.
pd_status pd_saver_step(pd_saver *saver, int64_t end_step, const pd_step_observer *observer, int64_t *out_step);
// Runs steps again, to `end_step`, and writes no checkpoint of them.
pd_status pd_saver_replay(pd_saver *saver, int64_t end_step);
// Saves the present state, unless the last checkpoint holds it, and waits. `out_is_saved` is false after a warning.
pd_status pd_saver_save(pd_saver *saver, bool *out_is_saved);
// Saves and fails, if SIGTERM has come.
pd_status pd_saver_check_stop(pd_saver *saver);
// Whether there is a checkpoint of this run, or one is being written.
bool pd_saver_has_saved(const pd_saver *saver);

// A session's work returns its result through this. After a signal, the failure has the code PD_ERROR_CANCELLED only
// if no step is lost.
pd_status pd_saver_end(pd_saver *saver, pd_session *session, pd_failure *result);
// Whether the job that has ended in `*failure` should be run again, since its state was lost from memory. If so, this
// takes the failure, and sets the policy with which the job resumes.
bool pd_saver_goes_back(const pd_saver *saver, pd_failure **failure, pd_change_policy *policy);
