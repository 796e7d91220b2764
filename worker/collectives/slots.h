// slots.h: how the members on one host hand buffers to each other and wait.
//
// Each member has a slot. A visitor shows its buffers there, names the member that it has come to see, and waits. That
// member holds the slot while it uses the buffers, may lend the visitor part of its work, and then releases it.
#pragma once

#include <pthread.h>

#include "worker/collectives/request.h"

enum { PD_CACHE_LINE_BYTES = 64, PD_BACKGROUND_LANES = 2 };

typedef struct pd_slot pd_slot;
typedef void pd_slot_work(const void *context, size_t part);

typedef enum { PD_SCRATCH_PARTS, PD_SCRATCH_ENVELOPES, PD_SCRATCH_COUNT } pd_scratch_use;

// A member has long waited for `member`, and cannot go on while `slot` has the state `seen`.
typedef struct {
    pd_slot *slot;
    int seen;
    int32_t member;
} pd_wait_reason;

struct pd_slot {
    // Other members use these while they hold the slot.
    _Alignas(PD_CACHE_LINE_BYTES) atomic_int state;
    atomic_int sleepers;
    const void *source;
    void *target;
    pd_request request; // The owner's latest, whether it visits or leads.
    pd_slot_work *work;
    const void *work_context;
    size_t part;
    int32_t member;

    // Other members read these only after a long wait.
    _Alignas(PD_CACHE_LINE_BYTES) atomic_llong ended_calls;
    pd_wait_reason long_wait; // Under `lock`, so a member that shows one stays put while another holds the lock.

    // Only the owner uses these.
    int32_t visited;
    atomic_bool may_spin; // In the background, the member's own thread may change this and the next.
    atomic_int sleep_ns;  // For its transfers.
    pd_arena *arena;
    struct {
        void *data;
        size_t size_bytes;
    } scratch[PD_SCRATCH_COUNT];
};

struct pd_collectives {
    pd_collectives_options options;
    int32_t host_count;
    int32_t *slot_numbers; // Of each member, among the members of its own host.
    pd_slot *slots;
    int32_t slot_count;
    int32_t most_slots; // Of any host.
    atomic_bool is_aborted;
    pthread_mutex_t lock;
    pd_failure *_Atomic disagreement; // The first that was found.
    pd_activity unwatched;
    void *slot_memory;
    atomic_int ended_count; // In this launch.
    // If there are other hosts, the collectives that run in the background (background.h). All are aborted together.
    pd_collectives *lanes[PD_BACKGROUND_LANES];
    pd_collectives *foreground; // That which has this among its lanes, or else itself.
    int32_t first_tag;
};

static inline int32_t pd_member_host(const pd_collectives *collectives, int32_t member) {
    return collectives->options.member_hosts ? collectives->options.member_hosts[member] : collectives->options.host;
}

static inline bool pd_member_is_here(const pd_collectives *collectives, int32_t member) {
    return pd_member_host(collectives, member) == collectives->options.host;
}

static inline pd_slot *pd_member_slot(const pd_collectives *collectives, int32_t member) {
    return &collectives->slots[collectives->slot_numbers[member]];
}

// Memory that a member keeps from call to call. Its contents are lost when it grows.
pd_status pd_member_scratch(pd_collectives *collectives, int32_t member, pd_scratch_use use, size_t size_bytes,
                            char **out_data);
// Sets the slot's request, and empties its arena.
pd_slot *pd_slot_begin(pd_collectives *collectives, int32_t member, const pd_request *request);

// The visitor's side. Awaiting returns at once if the slot's owner is visiting nobody.
void pd_slot_visit(pd_slot *own, int32_t visited, const void *source, void *target);
pd_status pd_slot_await_release(pd_collectives *collectives, pd_slot *own);

// The other side. Holding returns null if the launch is aborted first, or if the visitor has another request.
pd_slot *pd_slot_hold(pd_collectives *collectives, pd_slot *own, int32_t visitor);
void pd_slot_lend_work(pd_slot *held, pd_slot_work *work, const void *context, size_t part);
void pd_slot_await_work(pd_collectives *collectives, pd_slot *own, pd_slot *held);
void pd_slot_release(pd_slot *held);

// Aborts the launch because the slot's owner has met `other` with another request.
void pd_collectives_disagree(pd_collectives *collectives, const pd_slot *own, int32_t other, const pd_request *request);
// Fails once the launch is aborted, with the disagreement if there was one.
pd_status pd_collectives_check_running(const pd_collectives *collectives);
