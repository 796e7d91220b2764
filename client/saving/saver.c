#include "client/saving/saver.h"

#include <assert.h>
#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/map.h"
#include "base/signal_name.h"
#include "base/thread.h"
#include "checkpoint/folder.h"
#include "plan/roles.h"

enum { RESUME = 0x1800, RESTART };
// The longest that steps run before the saver or its caller has a look, and the same while a checkpoint is under way.
enum { STEPPING_MS = 1000, STEPPING_WHILE_SAVING_MS = 100, COMMIT_WAIT_MS = 100 };

enum { READ_AHEAD_BYTES = 128 << 20 };

// By default, steps pause for at most 2% of the time while the hosts write a large state to a slow disk.
enum { DEFAULT_INTERVAL_MS = 30000, WORK_PER_PAUSE = 50, LONGEST_INTERVAL_MS = 600000 };

struct pd_saver {
    const pd_job_sources *sources;
    pd_checkpoint_store *store;
    int64_t interval_ms;
    bool stretches_interval;
    int64_t due_ms;
    int64_t furthest_step; // Steps past the last checkpoint, up to this one, are lost if the process ends.
    pd_blob **read_ahead;  // Null, or for each argument its first value or null.

    // The first restoring sets these.
    pd_session *session;
    pd_instance *instance;
    int64_t step;
    bool has_lost_state;

    // Of the checkpoint in progress.
    enum { IDLE, FETCHING, COMMITTING, COPYING } phase;
    pd_checkpoint_draft *draft;
    int64_t draft_step;
    int64_t previous_step;
    bool is_spoilt; // Replicas turned out to differ, so the draft may have wrong bits.
    pthread_t committer;
    pd_failure *failure;
};

static error_t parse_flag(int key, __attribute__((unused)) char *value, struct argp_state *state) {
    pd_change_policy *policy = state->input;
    if (key != RESUME && key != RESTART)
        return ARGP_ERR_UNKNOWN;
    pd_change_policy chosen = key == RESUME ? PD_CHANGE_RESUMES : PD_ALWAYS_RESTARTS;
    if (*policy != PD_CHANGE_STOPS && *policy != chosen)
        argp_error(state, "error: give either --resume or --restart, not both");
    *policy = chosen;
    return 0;
}

const struct argp pd_change_argp = {
    (const struct argp_option[]){
        {"resume", RESUME, NULL, 0, "Go on from the last checkpoint even if the job has changed since"},
        {"restart", RESTART, NULL, 0, "Set the checkpoints aside, and begin again"},
        {0}},
    parse_flag};

pd_saver *pd_saver_create(const pd_job_sources *sources, pd_checkpoint_store *store, int64_t interval_ms) {
    pd_saver *saver = pd_allocate(1, sizeof *saver);
    *saver = (pd_saver){sources, store, interval_ms, .stretches_interval = interval_ms == PD_DEFAULT_INTERVAL};
    if (saver->stretches_interval)
        saver->interval_ms = DEFAULT_INTERVAL_MS;
    return saver;
}

void pd_saver_destroy(pd_saver **saver) {
    if (!*saver)
        return;
    assert((*saver)->phase == IDLE);
    pd_checkpoint_draft_destroy(&(*saver)->draft);
    free(PD_MOVE(*saver));
}

static int64_t saved_step(const pd_saver *saver) {
    return saver->store ? pd_checkpoint_store_saved_step(saver->store) : 0;
}

bool pd_saver_has_saved(const pd_saver *saver) { return saver->phase != IDLE || saved_step(saver) > 0; }

// Ends the checkpoint in progress, which has failed if `failure` is set.
static void conclude_checkpoint(pd_saver *saver) {
    if (saver->failure) {
        pd_log(PD_LOG_WARNING, "the checkpoint of step %" PRId64 " was not written: %s", saver->draft_step,
               saver->failure->message);
    } else {
        pd_log(PD_LOG_DEBUG, "wrote the checkpoint of step %" PRId64, saver->draft_step);
        pd_session_count_checkpoint(saver->session);
    }
    pd_failure_destroy(&saver->failure);
    pd_checkpoint_draft_destroy(&saver->draft);
    saver->phase = IDLE;
    saver->due_ms = pd_clock_now_ms() + saver->interval_ms;
}

static pd_status begin_checkpoint(pd_saver *saver) {
    assert(saver->phase == IDLE);
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    int32_t shard_count;
    const pd_saved_parts *shards = pd_session_state_parts(saver->instance, arena, &shard_count);
    saver->draft_step = saver->step;
    saver->is_spoilt = false;
    saver->previous_step = saved_step(saver);
    saver->failure = pd_checkpoint_store_begin(saver->store, saver->step, shards, shard_count, &saver->draft);
    if (saver->failure) {
        conclude_checkpoint(saver);
        return pd_session_compare_replicas(saver->session);
    }
    saver->phase = FETCHING;
    int64_t start_ms = pd_clock_now_ms();
    int64_t corruptions = pd_session_get_report(saver->session).corruptions;
    PD_TRY(pd_session_save_begin(saver->session, saver->instance, saver->draft));
    PD_TRY(pd_session_compare_replicas(saver->session));
    saver->is_spoilt = pd_session_get_report(saver->session).corruptions != corruptions;
    if (saver->stretches_interval)
        saver->interval_ms =
            PD_MIN(PD_MAX(WORK_PER_PAUSE * (pd_clock_now_ms() - start_ms), DEFAULT_INTERVAL_MS), LONGEST_INTERVAL_MS);
    return NULL;
}

static void *commit(void *context) {
    pd_saver *saver = context;
    saver->failure = pd_checkpoint_store_commit(saver->store, saver->draft);
    return NULL;
}

static void start_commit(pd_saver *saver) {
    pd_failure *failure = pd_session_take_save_failure(saver->session);
    if (!failure && saver->is_spoilt)
        failure = pd_error(PD_ERROR_INVALID, "its replicas differed");
    if (!failure)
        failure = pd_thread_start(&saver->committer, commit, saver);
    if (!failure) {
        saver->phase = COMMITTING;
        return;
    }
    saver->failure = failure;
    conclude_checkpoint(saver);
}

// Moves the checkpoint in progress on as far as it can go, and waits up to `wait_ms` for the disk.
static pd_status advance(pd_saver *saver, int64_t wait_ms) {
    if (saver->phase == FETCHING && pd_session_save_is_done(saver->session))
        start_commit(saver);
    if (saver->phase == COMMITTING && pd_thread_join_within(saver->committer, wait_ms)) {
        conclude_checkpoint(saver);
        if (saved_step(saver) == saver->draft_step) {
            saver->phase = COPYING;
            PD_TRY(pd_session_copy_begin(saver->session, pd_checkpoint_store_folder(saver->store), saver->draft_step,
                                         saver->previous_step));
        }
    }
    if (saver->phase == COPYING && pd_session_save_is_done(saver->session))
        saver->phase = IDLE;
    return NULL;
}

static pd_status await_checkpoint(pd_saver *saver) {
    PD_TRY(advance(saver, COMMIT_WAIT_MS));
    while (saver->phase != IDLE) {
        PD_TRY(pd_session_poll(saver->session));
        PD_TRY(advance(saver, COMMIT_WAIT_MS));
    }
    return NULL;
}

pd_status pd_saver_save(pd_saver *saver, bool *out_is_saved) {
    PD_TRY(await_checkpoint(saver));
    if (!saver->store)
        PD_TRY(pd_session_compare_replicas(saver->session));
    for (bool is_due = saver->store && saver->step > saved_step(saver); is_due; is_due = saver->is_spoilt) {
        PD_TRY(begin_checkpoint(saver));
        PD_TRY(await_checkpoint(saver));
    }
    *out_is_saved = saver->step > 0 && saved_step(saver) == saver->step;
    return NULL;
}

pd_status pd_saver_check_stop(pd_saver *saver) {
    if (pd_session_signal(saver->session) != SIGTERM)
        return NULL;
    bool is_saved;
    PD_TRY(pd_saver_save(saver, &is_saved));
    return pd_error(PD_ERROR_CANCELLED, "stopped by SIGTERM");
}

static int64_t stepping_ms(const pd_saver *saver) {
    if (saver->phase != IDLE)
        return PD_MIN(saver->interval_ms, STEPPING_WHILE_SAVING_MS);
    return saver->store ? PD_MIN(saver->due_ms - pd_clock_now_ms(), STEPPING_MS) : STEPPING_MS;
}

pd_status pd_saver_step(pd_saver *saver, int64_t end_step, const pd_step_observer *observer, int64_t *out_step) {
    assert(saver->step < end_step);
    PD_TRY(pd_saver_check_stop(saver));
    bool is_due = saver->store && saver->phase == IDLE && pd_clock_now_ms() >= saver->due_ms;
    if (is_due && saver->step > saved_step(saver)) {
        PD_TRY(begin_checkpoint(saver));
        PD_TRY(advance(saver, 0));
    }
    pd_session_defer_sigterm(saver->session, saver->store != NULL);
    int64_t count;
    pd_failure *failure = pd_session_step_for(saver->session, saver->instance, saver->step, end_step - saver->step,
                                              stepping_ms(saver), observer, &count);
    *out_step = saver->step += count;
    saver->furthest_step = PD_MAX(saver->furthest_step, saver->step);
    PD_TRY(failure);
    PD_TRY(advance(saver, 0));
    return saver->step < end_step ? pd_saver_check_stop(saver) : NULL;
}

pd_status pd_saver_replay(pd_saver *saver, int64_t end_step) {
    pd_session_defer_sigterm(saver->session, false);
    if (saver->step < end_step)
        PD_TRY(pd_session_step(saver->session, saver->instance, saver->step, end_step - saver->step, NULL));
    saver->step = end_step;
    return NULL;
}

static bool takes_first_value(const pd_saver *saver, size_t argument, bool has_checkpoint) {
    return saver->sources->values[argument].is_given &&
           !(has_checkpoint && pd_role_is_state(saver->sources->plan->arguments.items[argument].role));
}

pd_status pd_saver_read_ahead(pd_saver *saver, pd_session *session) {
    PD_AUTO(pd_staging) staging = {0};
    size_t count = saver->sources->plan->arguments.count, size_bytes = 0;
    saver->read_ahead = pd_allocate(count, sizeof(pd_blob *));
    for (size_t i = 0; i < count && pd_session_is_starting(session); i++) {
        if (!takes_first_value(saver, i, saved_step(saver)))
            continue;
        size_bytes += pd_shape_bytes(&saver->sources->values[i].value.shape);
        if (size_bytes > READ_AHEAD_BYTES)
            break;
        pd_tensor value;
        PD_TRY(pd_first_value_read(&saver->sources->values[i], &staging, &value));
        PD_TRY(pd_session_copy_value(session, &value, &saver->read_ahead[i]));
    }
    return NULL;
}

static void drop_read_ahead(pd_saver *saver) {
    for (size_t i = 0; saver->read_ahead && i < saver->sources->plan->arguments.count; i++)
        pd_blob_destroy(&saver->read_ahead[i]);
    free(PD_MOVE(saver->read_ahead));
}

static pd_status put_first_value(const pd_saver *saver, int32_t argument, pd_staging *staging) {
    if (saver->read_ahead && saver->read_ahead[argument])
        return pd_session_put_blob(saver->session, saver->instance, argument, saver->read_ahead[argument]);
    pd_tensor value;
    PD_TRY(pd_first_value_read(&saver->sources->values[argument], staging, &value));
    return pd_session_put(saver->session, saver->instance, argument, &value);
}

static pd_status put_first_values(const pd_saver *saver, bool has_checkpoint) {
    PD_AUTO(pd_staging) staging = {0};
    for (size_t i = 0; i < saver->sources->plan->arguments.count; i++)
        if (takes_first_value(saver, i, has_checkpoint))
            PD_TRY(put_first_value(saver, (int32_t)i, &staging));
    return NULL;
}

static pd_status reset_own_state(const pd_saver *saver) {
    const pd_plan *plan = saver->sources->plan;
    for (int32_t i = 0; i < (int32_t)plan->arguments.count; i++) {
        const pd_plan_tensor *argument = &plan->arguments.items[i];
        if (argument->role != PD_ROLE_INTERNAL)
            continue;
        PD_AUTO_FREE void *zeros = NULL;
        if (!argument->initial.size)
            PD_TRY(pd_tensor_allocate(pd_shape_bytes(&argument->shape), &zeros));
        pd_tensor value = {argument->shape, zeros ? zeros : (void *)argument->initial.data};
        PD_TRY(pd_session_put(saver->session, saver->instance, i, &value));
    }
    return NULL;
}

// A changed job's state is the checkpoint's, but for its settings.
static pd_status put_new_setting(const pd_saver *saver, const pd_checkpoint *checkpoint, const pd_saved_part *part,
                                 int32_t argument) {
    const pd_first_value *first = &saver->sources->values[argument];
    bool is_new;
    PD_TRY(pd_identity_is_new_setting(first, &checkpoint->manifest, part->name, &part->value, &is_new));
    if (!is_new)
        return NULL;
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    pd_log(PD_LOG_INFO, "%s, which no step has changed, takes its new value",
           pd_state_tensor_title(&(pd_state_tensor){part->name, first->model_name}, arena));
    PD_AUTO(pd_staging) staging = {0};
    return put_first_value(saver, argument, &staging);
}

static pd_status put_checkpoint(const pd_saver *saver, const pd_checkpoint *checkpoint) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    const pd_plan *plan = saver->sources->plan;
    pd_map by_name = {.arena = arena};
    for (size_t i = 0; i < plan->arguments.count; i++)
        if (pd_role_is_state(plan->arguments.items[i].role))
            pd_map_put_string(&by_name, plan->arguments.items[i].name, &plan->arguments.items[i]);
    bool has_changed = checkpoint->manifest.step == pd_checkpoint_store_changed_at(saver->store);
    // Embedding rows that were looked up ahead were for the old job's next batch, so the flag that says to use them
    // stays false.
    if (has_changed)
        pd_map_put_string(&by_name, "primed", NULL);
    int32_t *arguments = PD_NEW(arena, int32_t, checkpoint->parts.count);
    for (size_t i = 0; i < checkpoint->parts.count; i++) {
        const pd_plan_tensor *argument = pd_map_get_string(&by_name, checkpoint->parts.items[i].name);
        arguments[i] = argument ? (int32_t)(argument - plan->arguments.items) : -1;
    }
    PD_TRY(pd_session_restore(saver->session, saver->instance, checkpoint, arguments));
    // These come last, since a setting is also given to its components, which the checkpoint has too.
    for (size_t i = 0; has_changed && i < checkpoint->parts.count; i++)
        if (arguments[i] >= 0)
            PD_TRY(put_new_setting(saver, checkpoint, &checkpoint->parts.items[i], arguments[i]));
    return NULL;
}

// A folder that is new may be so because the disk that held it was lost.
static pd_status look_at_disks(const pd_saver *saver) {
    const char *folder = pd_checkpoint_store_folder(saver->store);
    if (pd_checkpoint_store_policy(saver->store) != PD_ALWAYS_RESTARTS && pd_checkpoint_folder_is_new(folder)) {
        PD_TRY(pd_session_fetch_copy(saver->session, folder));
        PD_TRY(pd_checkpoint_store_adopt(saver->store));
    }
    return pd_session_probe_disk(saver->session, saver->instance, folder);
}

pd_status pd_saver_restore(pd_saver *saver, pd_session *session, pd_instance *instance, int64_t *out_step) {
    bool goes_back = saver->session != NULL;
    saver->session = session;
    saver->instance = instance;
    PD_TRY(await_checkpoint(saver));
    if (saver->store && !goes_back)
        PD_TRY(look_at_disks(saver));
    PD_AUTO(pd_checkpoint) *checkpoint = NULL;
    if (saver->store)
        PD_TRY(pd_checkpoint_store_latest(saver->store, &checkpoint));
    if (checkpoint && !goes_back)
        pd_log(PD_LOG_INFO, "resuming at step %" PRId64 " from '%s'", checkpoint->manifest.step,
               pd_checkpoint_store_folder(saver->store));
    if (goes_back)
        PD_TRY(reset_own_state(saver));
    PD_TRY(put_first_values(saver, checkpoint != NULL));
    drop_read_ahead(saver);
    if (checkpoint)
        PD_TRY(put_checkpoint(saver, checkpoint));
    PD_TRY(pd_session_finish_puts(session));
    // Planning and reading the values leave tens of megabytes free in the heap, which the steps would never use.
    malloc_trim(0);
    *out_step = saver->furthest_step = saver->step = saved_step(saver);
    saver->due_ms = pd_clock_now_ms() + saver->interval_ms;
    return NULL;
}

// Takes `failure`, which a signal may have caused, or may only have come with.
static pd_status explain_stop(const pd_saver *saver, int signal_number, pd_failure *failure) {
    int64_t step = saved_step(saver);
    bool has_lost_steps = saver->furthest_step > step;
    pd_failure *stop =
        pd_error(has_lost_steps ? PD_ERROR_IO : PD_ERROR_CANCELLED, "stopped by %s", pd_signal_name(signal_number));
    if (failure->code != PD_ERROR_CANCELLED)
        stop = pd_failure_note(stop, "%s", failure->message);
    pd_failure_ignore(failure);
    if (has_lost_steps)
        stop =
            pd_failure_note(stop, "no checkpoint holds steps %" PRId64 " to %" PRId64, step + 1, saver->furthest_step);
    if (!step)
        return stop;
    return pd_failure_note(stop, "the same command%s resumes at step %" PRId64,
                           pd_checkpoint_store_policy(saver->store) == PD_ALWAYS_RESTARTS ? ", less --restart," : "",
                           step);
}

pd_status pd_saver_end(pd_saver *saver, pd_session *session, pd_failure *result) {
    drop_read_ahead(saver);
    if (!result && saver->session)
        result = await_checkpoint(saver);
    if (saver->phase == COMMITTING) {
        pthread_join(saver->committer, NULL);
        conclude_checkpoint(saver);
    }
    if (!result && saved_step(saver))
        pd_session_drop_copies_at_end(session, pd_checkpoint_store_folder(saver->store));
    // A draft that is still being fetched stays until the session has let go of it.
    saver->phase = IDLE;
    saver->session = NULL;
    saver->has_lost_state = result && pd_session_get_report(session).has_lost_state && !pd_session_signal(session);
    return result && pd_session_signal(session) ? explain_stop(saver, pd_session_signal(session), result) : result;
}

bool pd_saver_goes_back(const pd_saver *saver, pd_failure **failure, pd_change_policy *policy) {
    if (!saver->has_lost_state)
        return false;
    pd_log(PD_LOG_WARNING, "%s; going back to %s", (*failure)->message,
           saved_step(saver) ? "the last checkpoint" : "the start");
    pd_failure_destroy(failure);
    if (saved_step(saver) && *policy == PD_ALWAYS_RESTARTS)
        *policy = PD_CHANGE_STOPS;
    return true;
}
