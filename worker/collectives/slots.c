#include "worker/collectives/slots.h"

#include <assert.h>
#include <stdlib.h>

#include "base/spin.h"
#include "base/thread.h"

enum { SLEEP_AFTER_NS = 2000000, CANCEL_CHECK_NS = 100000000 };
enum { MOST_TAGS = 1 << 23 }; // UCX has no more.

// A slot's state is one of these, or the member whom its owner has come to see.
enum { AWAY = -1, HELD = -2, WORKING = -3 };

static pd_collectives *create(const pd_collectives_options *options) {
    pd_collectives *collectives = pd_allocate(1, sizeof *collectives);
    collectives->options = *options;
    collectives->foreground = collectives;
    if (!options->activity)
        collectives->options.activity = &collectives->unwatched;
    collectives->host_count = options->host + 1;
    for (int32_t member = 0; member < options->member_count; member++)
        collectives->host_count = PD_MAX(collectives->host_count, pd_member_host(collectives, member) + 1);
    PD_AUTO_FREE int32_t *counts = pd_allocate(collectives->host_count, sizeof *counts);
    collectives->slot_numbers = pd_allocate(options->member_count, sizeof(int32_t));
    for (int32_t member = 0; member < options->member_count; member++) {
        collectives->slot_numbers[member] = counts[pd_member_host(collectives, member)]++;
        collectives->most_slots = PD_MAX(collectives->most_slots, collectives->slot_numbers[member] + 1);
    }
    collectives->slot_count = counts[options->host];
    assert(collectives->slot_count <= PD_MAX_CORES_PER_HOST);
    // One slot more than is needed leaves room to start at a cache line.
    char *memory = pd_allocate(collectives->slot_count + 1, sizeof(pd_slot));
    collectives->slot_memory = memory;
    collectives->slots = (pd_slot *)(memory + (-(uintptr_t)memory & (PD_CACHE_LINE_BYTES - 1)));
    for (int32_t member = 0; member < options->member_count; member++) {
        if (!pd_member_is_here(collectives, member))
            continue;
        atomic_init(&pd_member_slot(collectives, member)->state, AWAY);
        pd_member_slot(collectives, member)->member = member;
        pd_member_slot(collectives, member)->may_spin = options->may_spin;
    }
    pthread_mutex_init(&collectives->lock, NULL);
    return collectives;
}

pd_collectives *pd_collectives_create(const pd_collectives_options *options) {
    pd_collectives *collectives = create(options);
    int32_t tag_count = collectives->most_slots * collectives->most_slots;
    if (collectives->slot_count == options->member_count || (1 + PD_BACKGROUND_LANES) * tag_count > MOST_TAGS)
        return collectives;
    for (int lane = 0; lane < PD_BACKGROUND_LANES; lane++) {
        collectives->lanes[lane] = create(&collectives->options);
        collectives->lanes[lane]->foreground = collectives;
        collectives->lanes[lane]->first_tag = (1 + lane) * tag_count;
    }
    return collectives;
}

static void destroy(pd_collectives *collectives) {
    for (int lane = 0; lane < PD_BACKGROUND_LANES && collectives->lanes[lane]; lane++)
        destroy(collectives->lanes[lane]);
    for (int32_t i = 0; i < collectives->slot_count; i++) {
        pd_arena_destroy(&collectives->slots[i].arena);
        for (int use = 0; use < PD_SCRATCH_COUNT; use++)
            free(collectives->slots[i].scratch[use].data);
    }
    pd_failure_ignore(collectives->disagreement);
    free(collectives->slot_memory);
    free(collectives->slot_numbers);
    free(collectives);
}

void pd_collectives_destroy(pd_collectives **collectives) {
    if (*collectives)
        destroy(PD_MOVE(*collectives));
}

pd_status pd_member_scratch(pd_collectives *collectives, int32_t member, pd_scratch_use use, size_t size_bytes,
                            char **out_data) {
    pd_slot *slot = pd_member_slot(collectives, member);
    if (size_bytes > slot->scratch[use].size_bytes) {
        free(PD_MOVE(slot->scratch[use].data));
        slot->scratch[use].size_bytes = 0;
        PD_TRY(pd_tensor_allocate(size_bytes, &slot->scratch[use].data));
        slot->scratch[use].size_bytes = size_bytes;
    }
    *out_data = slot->scratch[use].data;
    return NULL;
}

static void wake(pd_slot *slot) {
    if (slot->sleepers)
        pd_thread_wake_at(&slot->state);
}

static void set_state(pd_slot *slot, int state) {
    slot->state = state;
    wake(slot);
}

static void abort_one(pd_collectives *collectives) {
    collectives->is_aborted = true;
    for (int32_t i = 0; i < collectives->slot_count; i++)
        wake(&collectives->slots[i]);
}

void pd_collectives_abort(pd_collectives *collectives) {
    pd_collectives *foreground = collectives->foreground;
    abort_one(foreground);
    for (int lane = 0; lane < PD_BACKGROUND_LANES && foreground->lanes[lane]; lane++)
        abort_one(foreground->lanes[lane]);
}

static bool is_cancelled(const pd_collectives *collectives) {
    return collectives->is_aborted || collectives->options.activity->is_cancelled;
}

pd_status pd_collectives_check_running(const pd_collectives *collectives) {
    if (!is_cancelled(collectives))
        return NULL;
    const pd_failure *cause = collectives->disagreement;
    if (!cause)
        return pd_error(PD_ERROR_CANCELLED, "a collective was cancelled");
    return pd_failure_note(pd_error(cause->code, "%s", cause->message),
                           "the cores of a group must reach the same collectives in the same order");
}

static void abort_with(pd_collectives *collectives, pd_failure *failure) {
    if (!atomic_compare_exchange_strong(&collectives->disagreement, &(pd_failure *){NULL}, failure))
        pd_failure_ignore(failure);
    pd_collectives_abort(collectives);
}

void pd_collectives_end_call(pd_collectives *collectives, int32_t member) {
    pd_member_slot(collectives, member)->ended_calls++;
    // A member that has ended counts as idle until the launch ends, or it would hide a wait for another host.
    bool is_last = ++collectives->ended_count == collectives->slot_count;
    if (is_last) {
        collectives->ended_count = 0;
        collectives->options.activity->working += collectives->slot_count - 1;
    } else {
        collectives->options.activity->working--;
    }
}

typedef struct {
    int32_t member;
    const pd_request *request;
} arrival;

// The lower member comes first, so that every host that finds the mismatch says the same.
static pd_status describe_mismatch(const pd_collectives *collectives, arrival one, arrival other, const char *problem) {
    arrival low = one.member < other.member ? one : other, high = one.member < other.member ? other : one;
    return pd_error(PD_ERROR_INVALID,
                    "core %d and core %d %s: core %d on host %d is at %s, and core %d on host %d is at %s", low.member,
                    high.member, problem, low.member, pd_member_host(collectives, low.member),
                    pd_request_format(low.request).text, high.member, pd_member_host(collectives, high.member),
                    pd_request_format(high.request).text);
}

void pd_collectives_disagree(pd_collectives *collectives, const pd_slot *own, int32_t other,
                             const pd_request *request) {
    pd_request in_own_group = *request;
    in_own_group.group_hash = own->request.group_hash;
    const char *problem = "have reached different collectives";
    if ((own->request.kind == PD_REQUEST_CHECK_IN) != (request->kind == PD_REQUEST_CHECK_IN))
        problem = "have taken different paths, and one has skipped a collective";
    else if (pd_requests_agree(&own->request, &in_own_group))
        problem = "have reached collectives of different groups";
    abort_with(collectives, describe_mismatch(collectives, (arrival){own->member, &own->request},
                                              (arrival){other, request}, problem));
}

// Follows who waits for whom, to a member that has ended or back to `own`. A member that is only slow ends the search.
static pd_status check_wait_can_end(const pd_collectives *collectives, const pd_slot *own) {
    const pd_slot *waiter = own;
    for (int32_t step = 0; step < collectives->slot_count && waiter->long_wait.slot; step++) {
        pd_wait_reason reason = waiter->long_wait;
        const pd_slot *awaited = pd_member_slot(collectives, reason.member);
        // This is read before the state, since a member may release another and then end.
        bool has_ended = awaited->ended_calls > own->ended_calls;
        if (reason.slot->state != reason.seen)
            return NULL;
        if (has_ended)
            return pd_error(PD_ERROR_INVALID,
                            "core %d on host %d waits at %s for core %d, which has finished without it", waiter->member,
                            collectives->options.host, pd_request_format(&waiter->request).text, awaited->member);
        if (awaited == own)
            return describe_mismatch(collectives, (arrival){waiter->member, &waiter->request},
                                     (arrival){own->member, &own->request},
                                     "wait for each other in different collectives");
        waiter = awaited;
    }
    return NULL;
}

static void show_long_wait(pd_collectives *collectives, pd_slot *own, pd_wait_reason reason) {
    pthread_mutex_lock(&collectives->lock);
    own->long_wait = reason;
    pd_failure *failure = check_wait_can_end(collectives, own);
    pthread_mutex_unlock(&collectives->lock);
    if (failure)
        abort_with(collectives, failure);
}

static bool changes_during_sleep(pd_slot *slot, int seen) {
    slot->sleepers++;
    pd_thread_sleep_at(&slot->state, seen, CANCEL_CHECK_NS);
    slot->sleepers--;
    return slot->state != seen;
}

// Returns when the state is no longer `seen`, or soon after a cancellation.
static void await_change(pd_collectives *collectives, pd_slot *own, int32_t awaited, pd_slot *slot, int seen) {
    for (pd_spin spin = {0}; own->may_spin && pd_spin_once(&spin, SLEEP_AFTER_NS);)
        if (slot->state != seen)
            return;
    pd_activity *activity = collectives->options.activity;
    activity->working--;
    while (!changes_during_sleep(slot, seen) && !is_cancelled(collectives))
        show_long_wait(collectives, own, (pd_wait_reason){slot, seen, awaited});
    if (own->long_wait.slot)
        show_long_wait(collectives, own, (pd_wait_reason){0});
    activity->working++;
    if (slot->state != seen)
        activity->progress++;
}

pd_slot *pd_slot_begin(pd_collectives *collectives, int32_t member, const pd_request *request) {
    pd_slot *slot = pd_member_slot(collectives, member);
    assert(slot->state == AWAY);
    slot->request = *request;
    if (slot->arena)
        pd_arena_reset(slot->arena);
    else
        slot->arena = pd_arena_create();
    return slot;
}

void pd_slot_visit(pd_slot *own, int32_t visited, const void *source, void *target) {
    own->visited = visited;
    own->source = source;
    own->target = target;
    set_state(own, visited);
}

// A visitor that is held stays even if cancelled, since the holder is using its buffers.
pd_status pd_slot_await_release(pd_collectives *collectives, pd_slot *own) {
    for (int state = own->state; state != AWAY; state = own->state) {
        if (state == WORKING) {
            own->work(own->work_context, own->part);
            set_state(own, HELD);
        } else if (state != HELD && is_cancelled(collectives)) {
            atomic_compare_exchange_strong(&own->state, &state, AWAY);
        } else {
            await_change(collectives, own, own->visited, own, state);
        }
    }
    return pd_collectives_check_running(collectives);
}

pd_slot *pd_slot_hold(pd_collectives *collectives, pd_slot *own, int32_t visitor) {
    pd_slot *slot = pd_member_slot(collectives, visitor);
    while (!is_cancelled(collectives)) {
        int state = slot->state;
        if (state != own->member) {
            await_change(collectives, own, visitor, slot, state);
        } else if (atomic_compare_exchange_strong(&slot->state, &state, HELD)) {
            if (pd_requests_agree(&slot->request, &own->request))
                return slot;
            pd_collectives_disagree(collectives, own, visitor, &slot->request);
            pd_slot_release(slot);
        }
    }
    return NULL;
}

void pd_slot_lend_work(pd_slot *held, pd_slot_work *work, const void *context, size_t part) {
    assert(held->state == HELD);
    held->work = work;
    held->work_context = context;
    held->part = part;
    set_state(held, WORKING);
}

void pd_slot_await_work(pd_collectives *collectives, pd_slot *own, pd_slot *held) {
    while (held->state == WORKING)
        await_change(collectives, own, held->member, held, WORKING);
}

void pd_slot_release(pd_slot *held) { set_state(held, AWAY); }
