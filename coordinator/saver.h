// saver.h: a running Plan's checkpoints: finding the one to resume from, and writing new ones in the background.
// A checkpoint that cannot be written costs a warning, and the run goes on.
#pragma once

#include "base/checkpoint.h"
#include "coordinator/tasks.h"

typedef struct pd_saver pd_saver;

// The host `keeper`, unless it is -1, keeps a copy of each checkpoint.
pd_saver *pd_saver_create(const pd_shares *shares, const pd_checkpoint_options *options, int32_t keeper,
                          const volatile sig_atomic_t *signal, pd_session_report *report);
// Waits for a checkpoint that has all its bytes, and drops one that does not.
void pd_saver_destroy(pd_saver **saver);

// A saved part, and the argument that it belongs to.
typedef struct {
    int32_t argument;
    const pd_saved_part *part;
} pd_restored_part;

typedef struct {
    int64_t step;              // 0 if there is nothing to restore.
    pd_checkpoint *checkpoint; // The caller destroys it.
    PD_VECTOR(pd_restored_part) parts;
} pd_restoration;

pd_status pd_saver_find(pd_saver *saver, pd_restoration *out_restoration);

// The step of the newest checkpoint that is whole, or 0.
int64_t pd_saver_saved_step(const pd_saver *saver);
// Moves any checkpoint in progress along. Returns a task to submit, or null.
pd_task *pd_saver_advance(pd_saver *saver);
bool pd_saver_is_busy(const pd_saver *saver);
bool pd_saver_is_due(const pd_saver *saver);
// Begins the checkpoint from which `step` comes next. Returns the task to submit, or null if there is nothing to save.
pd_task *pd_saver_begin(pd_saver *saver, int64_t step);
void pd_saver_write(pd_saver *saver, const pd_coord_action *action);
// Returns the task that removes the keeper's copies, or null if there is no keeper.
pd_task *pd_saver_drop_copies(const pd_saver *saver, pd_arena *arena);
