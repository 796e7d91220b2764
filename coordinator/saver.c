#include "coordinator/saver.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/map.h"
#include "base/thread.h"
#include "coordinator/data_digest.h"
#include "ir/roles.h"

// A checkpoint waits this long for the digest of the data, and then does without.
enum { DATA_DIGEST_WAIT_MS = 1000 };

struct pd_saver {
    const pd_shares *shares;
    pd_checkpoint_options options;
    int32_t keeper;
    pd_session_report *report;
    bool has_identity;
    pd_digest identity;
    pd_data_digest data;
    int lock; // The folder, once it exists.
    int64_t saved_step;
    int64_t due_ms;

    // Of the checkpoint in progress.
    enum { IDLE, FETCHING, COMMITTING, COPYING } phase;
    pd_arena *arena;
    int64_t step;
    pd_task *task;
    pd_checkpoint_draft *draft;
    pd_failure *failure;
    pthread_t committer;
    atomic_bool is_committed;
    pd_checkpoint_files files; // While they are copied.
};

pd_saver *pd_saver_create(const pd_shares *shares, const pd_checkpoint_options *options, int32_t keeper,
                          const volatile sig_atomic_t *signal, pd_session_report *report) {
    pd_saver *saver = pd_allocate(1, sizeof *saver);
    *saver = (pd_saver){shares,
                        *options,
                        keeper,
                        report,
                        .data = {options->data_sets, options->data_set_count, signal},
                        .lock = -1,
                        .due_ms = pd_clock_now_ms() + options->interval_ms,
                        .arena = pd_arena_create()};
    return saver;
}

static pd_digest identity_of(pd_saver *saver) {
    if (!saver->has_identity)
        saver->identity = saver->options.identify(saver->options.context);
    saver->has_identity = true;
    return saver->identity;
}

// A file system with no locks does without.
static pd_status lock_folder(pd_saver *saver) {
    if (saver->lock < 0)
        saver->lock = open(saver->options.folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (saver->lock < 0 && errno != ENOENT)
        return pd_error_system("cannot keep checkpoints in '%s'", saver->options.folder);
    if (saver->lock >= 0 && flock(saver->lock, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
        return pd_error(PD_ERROR_IO, "another run is keeping its checkpoints in '%s'", saver->options.folder);
    return NULL;
}

static pd_status match_parts(const pd_plan *plan, pd_restoration *restoration) {
    const pd_checkpoint *checkpoint = restoration->checkpoint;
    pd_map by_name = {.arena = checkpoint->arena};
    int64_t *element_counts = PD_NEW(checkpoint->arena, int64_t, plan->arguments.count);
    for (size_t i = 0; i < plan->arguments.count; i++)
        if (pd_role_is_state(plan->arguments.items[i].role))
            pd_map_put_string(&by_name, plan->arguments.items[i].name, &plan->arguments.items[i]);
    for (size_t i = 0; i < checkpoint->parts.count; i++) {
        const pd_saved_part *part = &checkpoint->parts.items[i];
        const pd_plan_tensor *tensor = pd_map_get_string(&by_name, part->name);
        if (!tensor || tensor->shape.dtype != part->value.shape.dtype ||
            !pd_box_is_inside(&(pd_box){part->start, part->value.shape.dims}, tensor->shape.dims))
            return pd_error(PD_ERROR_UNSUPPORTED, "its %s is not part of this program's state", part->name);
        int32_t argument = (int32_t)(tensor - plan->arguments.items);
        element_counts[argument] += pd_dims_product(part->value.shape.dims);
        PD_PUSH(checkpoint->arena, restoration->parts, (pd_restored_part){argument, part});
    }
    for (size_t i = 0; i < plan->arguments.count; i++) {
        const pd_plan_tensor *tensor = &plan->arguments.items[i];
        if (pd_role_is_state(tensor->role) && element_counts[i] != pd_dims_product(tensor->shape.dims))
            return pd_error(PD_ERROR_UNSUPPORTED, "it lacks this program's %s", tensor->name);
    }
    return NULL;
}

static pd_status match_data(pd_saver *saver, const pd_data_marks *stored) {
    if (!strcmp(stored->stamp.text, saver->options.data_stamp.text)) {
        if (*stored->digest.text) {
            saver->data.hex = stored->digest;
            saver->data.is_known = true;
        }
        return NULL;
    }
    if (!*stored->digest.text) {
        pd_log(PD_LOG_WARNING, "the checkpoint has no digest of all the data, so only a sample was compared");
        return NULL;
    }
    pd_log(PD_LOG_INFO, "the data files were written or copied after the checkpoint, so their bytes are compared");
    if (!pd_data_digest_compute(&saver->data))
        return pd_error(PD_ERROR_CANCELLED, "stopped while comparing the data with the checkpoint");
    return strcmp(stored->digest.text, saver->data.hex.text) ? pd_error(PD_ERROR_UNSUPPORTED, "it is of other data")
                                                             : NULL;
}

// Fails with PD_ERROR_UNSUPPORTED for a checkpoint that is sound but cannot be restored.
static pd_status open_own(pd_saver *saver, int64_t step, bool *out_is_foreign, pd_restoration *out_restoration) {
    PD_AUTO(pd_checkpoint) *checkpoint = NULL;
    PD_TRY(pd_checkpoint_open(saver->options.folder, step, &checkpoint));
    *out_is_foreign = strcmp(checkpoint->identity.text, pd_digest_format(identity_of(saver)).text) != 0;
    if (*out_is_foreign)
        return pd_error(PD_ERROR_UNSUPPORTED, "it is of another program, other inputs or other settings");
    pd_failure *failure = match_data(saver, &checkpoint->data);
    *out_is_foreign = failure && failure->code == PD_ERROR_UNSUPPORTED;
    PD_TRY(failure);
    pd_restoration restoration = {step, checkpoint};
    PD_TRY(match_parts(saver->shares->plan, &restoration));
    *out_restoration = restoration;
    checkpoint = NULL;
    return NULL;
}

pd_status pd_saver_find(pd_saver *saver, pd_restoration *out_restoration) {
    *out_restoration = (pd_restoration){0};
    PD_TRY(lock_folder(saver));
    const char *folder = saver->options.folder;
    pd_ints steps = pd_checkpoint_list(folder, saver->arena);
    for (size_t i = 0; i < steps.count && !out_restoration->checkpoint; i++) {
        if (steps.items[i] >= saver->options.step_count)
            continue;
        bool is_foreign = false;
        PD_AUTO(pd_failure) *failure = open_own(saver, steps.items[i], &is_foreign, out_restoration);
        const char *path = pd_checkpoint_path(folder, steps.items[i], saver->arena);
        if (!failure) {
            pd_log(PD_LOG_INFO, "resuming at step %" PRId64 " from '%s'", steps.items[i], path);
        } else if (failure->code == PD_ERROR_CANCELLED) {
            return PD_MOVE(failure);
        } else if (failure->code != PD_ERROR_UNSUPPORTED) {
            pd_log(PD_LOG_WARNING, "the checkpoint '%s' is damaged, so the run goes back to %s: %s", path,
                   i + 1 < steps.count ? "the one before" : "its start", failure->message);
        } else if (is_foreign && saver->options.replaces_others) {
            pd_log(PD_LOG_WARNING, "starting afresh, and not from '%s': %s", path, failure->message);
            pd_checkpoint_remove_before(folder, INT64_MAX);
            break;
        } else {
            return pd_failure_note(pd_error(PD_ERROR_INVALID, "cannot resume from '%s': %s", path, failure->message),
                                   "to start afresh, remove '%s' or keep checkpoints in another folder", folder);
        }
    }
    saver->saved_step = out_restoration->step;
    return saver->options.data_set_count ? pd_data_digest_start(&saver->data) : NULL;
}

int64_t pd_saver_saved_step(const pd_saver *saver) { return saver->saved_step; }

bool pd_saver_is_due(const pd_saver *saver) { return saver->phase == IDLE && pd_clock_now_ms() >= saver->due_ms; }

static void finish(pd_saver *saver) {
    if (saver->failure) {
        pd_log(PD_LOG_WARNING, "the checkpoint of step %" PRId64 " was not written: %s", saver->step,
               saver->failure->message);
    } else {
        pd_log(PD_LOG_DEBUG, "wrote the checkpoint of step %" PRId64, saver->step);
        saver->saved_step = saver->step;
        saver->report->checkpoints++;
    }
    pd_failure_destroy(&saver->failure);
    pd_checkpoint_draft_destroy(&saver->draft);
    saver->phase = IDLE;
    saver->due_ms = pd_clock_now_ms() + saver->options.interval_ms;
}

static pd_status create_draft(pd_saver *saver, int64_t *sizes_bytes) {
    const pd_shares *shares = saver->shares;
    pd_saved_parts *parts = PD_NEW(saver->arena, pd_saved_parts, shares->host_count);
    for (int32_t i = 0; i < (int32_t)shares->plan->arguments.count; i++) {
        const pd_plan_tensor *tensor = &shares->plan->arguments.items[i];
        pd_places places =
            !pd_role_is_state(tensor->role) ? (pd_places){0} : pd_shares_places_to_read(shares, i, saver->arena);
        for (const pd_place *place = places.items; place < places.items + places.count; place++) {
            pd_saved_part part = {tensor->name, place->box.start, {{tensor->shape.dtype, place->box.extent}}};
            PD_PUSH(saver->arena, parts[place->host], part);
            sizes_bytes[place->host] += (int64_t)pd_shape_bytes(&part.value.shape);
        }
    }
    PD_TRY(pd_directory_make(saver->options.folder, ACCESSPERMS));
    PD_TRY(lock_folder(saver));
    return pd_checkpoint_draft_create(saver->options.folder, saver->step, identity_of(saver), parts, shares->host_count,
                                      &saver->draft);
}

pd_task *pd_saver_begin(pd_saver *saver, int64_t step) {
    if (step <= saver->saved_step || step >= saver->options.step_count)
        return NULL;
    pd_arena_reset(saver->arena);
    saver->step = step;
    int64_t *sizes_bytes = PD_NEW(saver->arena, int64_t, saver->shares->host_count);
    if ((saver->failure = create_draft(saver, sizes_bytes))) {
        finish(saver);
        return NULL;
    }
    saver->phase = FETCHING;
    return saver->task = pd_task_snapshot(saver->shares, sizes_bytes, saver->report, saver->arena);
}

void pd_saver_write(pd_saver *saver, const pd_coord_action *action) {
    if (!saver->failure)
        saver->failure = pd_checkpoint_draft_write(saver->draft, action->host, action->span.first,
                                                   (pd_bytes){action->data, action->span.count});
}

// The checkpoint before this one stays, in case this one is damaged later.
static void *commit(void *context) {
    pd_saver *saver = context;
    pd_data_marks data = {saver->options.data_stamp, pd_data_digest_await(&saver->data, DATA_DIGEST_WAIT_MS)};
    saver->failure = pd_checkpoint_draft_commit(saver->draft, &data);
    if (!saver->failure)
        pd_checkpoint_remove_before(saver->options.folder, saver->saved_step);
    saver->is_committed = true;
    return NULL;
}

static void start_commit(pd_saver *saver) {
    saver->phase = COMMITTING;
    saver->is_committed = false;
    if ((saver->failure = pd_thread_start(&saver->committer, commit, saver)))
        finish(saver);
}

// It is beside the folder's own path, which the keeper may see too, on a shared disk.
static const char *folder_of_copies(const pd_saver *saver, pd_arena *arena) {
    const char *folder = saver->options.folder;
    PD_AUTO_FREE char *here = *folder == '/' ? NULL : getcwd(NULL, 0);
    int length = (int)strlen(folder);
    while (length && folder[length - 1] == '/')
        length--;
    return pd_arena_format(arena, "%s%s%.*s.copy", here ? here : "", here ? "/" : "", length, folder);
}

static void unmap_files(pd_saver *saver) {
    for (size_t i = 0; i < saver->files.count; i++)
        pd_mapped_file_destroy(&saver->files.items[i].mapping);
    saver->files = (pd_checkpoint_files){0};
}

static pd_task *start_copy(pd_saver *saver, int64_t previous_step) {
    PD_AUTO(pd_failure) *failure =
        pd_checkpoint_map_files(saver->options.folder, saver->step, saver->arena, &saver->files);
    if (failure) {
        pd_log(PD_LOG_WARNING, "no other machine keeps a copy of the checkpoint: %s", failure->message);
        unmap_files(saver);
        return NULL;
    }
    saver->phase = COPYING;
    pd_copy_order order = {folder_of_copies(saver, saver->arena), saver->step, previous_step};
    return saver->task = pd_task_copy(saver->keeper, &order, saver->files, saver->arena);
}

pd_task *pd_saver_advance(pd_saver *saver) {
    if (saver->phase == FETCHING && saver->task->is_finished) {
        if (saver->failure)
            finish(saver);
        else
            start_commit(saver);
    } else if (saver->phase == COMMITTING && saver->is_committed) {
        int64_t previous_step = saver->saved_step;
        pthread_join(saver->committer, NULL);
        finish(saver);
        if (saver->keeper >= 0 && saver->saved_step == saver->step)
            return start_copy(saver, previous_step);
    } else if (saver->phase == COPYING && saver->task->is_finished) {
        unmap_files(saver);
        saver->phase = IDLE;
    }
    return NULL;
}

bool pd_saver_is_busy(const pd_saver *saver) { return saver->phase != IDLE; }

void pd_saver_destroy(pd_saver **pointer) {
    pd_saver *saver = PD_MOVE(*pointer);
    if (!saver)
        return;
    if (saver->phase == COMMITTING) {
        pthread_join(saver->committer, NULL);
        finish(saver);
    }
    pd_data_digest_end(&saver->data);
    unmap_files(saver);
    pd_checkpoint_draft_destroy(&saver->draft);
    pd_failure_destroy(&saver->failure);
    if (saver->lock >= 0)
        close(saver->lock);
    pd_arena_destroy(&saver->arena);
    free(saver);
}

pd_task *pd_saver_drop_copies(const pd_saver *saver, pd_arena *arena) {
    return saver->keeper < 0 ? NULL : pd_task_drop_copies(saver->keeper, folder_of_copies(saver, arena), arena);
}
