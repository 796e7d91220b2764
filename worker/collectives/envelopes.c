#include "worker/collectives/envelopes.h"

#include <string.h>

enum {
    MOST_ENCLOSED_BYTES = 16 << 10, // Copying more takes longer than a second message does.
    ENVELOPE_BYTES = MOST_ENCLOSED_BYTES + PD_CACHE_LINE_BYTES,
};

// All that goes to one peer, or comes from it.
typedef struct {
    size_t data_bytes;
    char *envelope;
    char *next; // Where the next of its transfers lies in the envelope.
} direction;

typedef PD_VECTOR(pd_transfer) transfer_list;

void pd_correspondence_add(pd_correspondence *self, int32_t peer, bool is_send, const void *data, size_t size_bytes) {
    if (size_bytes > 0)
        PD_PUSH(self->own->arena, self->transfers, (pd_member_transfer){peer, is_send, (void *)data, size_bytes});
}

// Each ordered pair of members has a tag of its own, which keeps groups that run at once apart.
static pd_transfer address(const pd_collectives *collectives, const pd_correspondence *self,
                           pd_member_transfer listed) {
    int32_t peer = self->peers.items[listed.peer];
    int32_t sender = collectives->slot_numbers[listed.is_send ? self->own->member : peer];
    int32_t receiver = collectives->slot_numbers[listed.is_send ? peer : self->own->member];
    int32_t tag = collectives->first_tag + sender * collectives->most_slots + receiver;
    int32_t host = pd_member_host(collectives, peer);
    return (pd_transfer){host, tag, listed.is_send, listed.data, listed.size_bytes, .sleep_ns = &self->own->sleep_ns};
}

static bool is_enclosed(const direction *way) { return way->data_bytes <= MOST_ENCLOSED_BYTES; }

// Copies the small transfers of one kind into or out of their envelopes.
static void copy_enclosed(const pd_correspondence *self, direction (*ways)[2], bool is_send) {
    for (size_t i = 0; i < self->transfers.count; i++) {
        const pd_member_transfer *transfer = &self->transfers.items[i];
        direction *way = &ways[transfer->peer][is_send];
        if (transfer->is_send != is_send || !is_enclosed(way))
            continue;
        if (is_send)
            memcpy(way->next, transfer->data, transfer->size_bytes);
        else
            memcpy(transfer->data, way->next, transfer->size_bytes);
        way->next += transfer->size_bytes;
    }
}

// Receives have room for the largest envelope, since a peer in another collective may send any.
static pd_status list_envelopes(pd_collectives *collectives, const pd_correspondence *self, direction (*ways)[2],
                                transfer_list *out_list) {
    char *memory;
    PD_TRY(pd_member_scratch(collectives, self->own->member, PD_SCRATCH_ENVELOPES,
                             2 * self->peers.count * ENVELOPE_BYTES, &memory));
    for (int32_t peer = 0; peer < (int32_t)self->peers.count; peer++) {
        if (pd_member_is_here(collectives, self->peers.items[peer]))
            continue;
        for (int is_send = 0; is_send < 2; is_send++, memory += ENVELOPE_BYTES) {
            direction *way = &ways[peer][is_send];
            way->envelope = memory;
            way->next = memory + sizeof(pd_request);
            size_t size_bytes = ENVELOPE_BYTES;
            if (is_send) {
                memcpy(memory, &self->own->request, sizeof(pd_request));
                size_bytes = sizeof(pd_request) + (is_enclosed(way) ? way->data_bytes : 0);
            }
            PD_PUSH(self->own->arena, *out_list,
                    address(collectives, self, (pd_member_transfer){peer, is_send, memory, size_bytes}));
        }
    }
    return NULL;
}

typedef struct {
    pd_collectives *collectives;
    const pd_correspondence *correspondence;
    direction (*ways)[2];
} opening;

static pd_status open_envelopes(void *context) {
    const opening *self = context;
    const pd_correspondence *correspondence = self->correspondence;
    for (size_t peer = 0; peer < correspondence->peers.count; peer++) {
        const pd_request *theirs = (const pd_request *)self->ways[peer][false].envelope;
        if (theirs && !pd_requests_agree(theirs, &correspondence->own->request)) {
            pd_collectives_disagree(self->collectives, correspondence->own, correspondence->peers.items[peer], theirs);
            return pd_collectives_check_running(self->collectives);
        }
    }
    copy_enclosed(correspondence, self->ways, false);
    return NULL;
}

static pd_status add_envelopes(pd_correspondence *self, opening *later, transfer_list *list) {
    later->ways = pd_arena_allocate(self->own->arena, self->peers.count, sizeof *later->ways);
    for (size_t i = 0; i < self->transfers.count; i++) {
        const pd_member_transfer *transfer = &self->transfers.items[i];
        later->ways[transfer->peer][transfer->is_send].data_bytes += transfer->size_bytes;
    }
    PD_TRY(list_envelopes(later->collectives, self, later->ways, list));
    copy_enclosed(self, later->ways, true);
    list->items[list->count - 1].check = open_envelopes;
    list->items[list->count - 1].check_context = later;
    return NULL;
}

// A large transfer stays whole, and so waits for its receiver, who might otherwise have to keep a copy of it all.
static void add_in_messages(pd_arena *arena, pd_transfer transfer, transfer_list *list) {
    enum { MOST_MESSAGES = 4 };
    size_t left_bytes = transfer.size_bytes;
    size_t most_bytes = left_bytes <= (size_t)MOST_MESSAGES * PD_EAGER_BYTES ? PD_EAGER_BYTES : left_bytes;
    for (; left_bytes > 0; left_bytes -= transfer.size_bytes) {
        transfer.size_bytes = PD_MIN(left_bytes, most_bytes);
        PD_PUSH(arena, *list, transfer);
        transfer.data = (char *)transfer.data + transfer.size_bytes;
    }
}

static bool has_remote_peer(const pd_collectives *collectives, const pd_correspondence *self) {
    for (size_t i = 0; i < self->peers.count; i++)
        if (!pd_member_is_here(collectives, self->peers.items[i]))
            return true;
    return false;
}

pd_status pd_correspondence_flush(pd_collectives *collectives, pd_correspondence *self) {
    transfer_list list = {0};
    opening later = {collectives, self};
    if (!self->has_agreed && has_remote_peer(collectives, self))
        PD_TRY(add_envelopes(self, &later, &list));
    for (size_t i = 0; i < self->transfers.count; i++) {
        pd_member_transfer transfer = self->transfers.items[i];
        if (!later.ways || !is_enclosed(&later.ways[transfer.peer][transfer.is_send]))
            add_in_messages(self->own->arena, address(collectives, self, transfer), &list);
    }
    pd_peers *peers = collectives->options.peers;
    if (list.count > 0)
        PD_TRY(peers->transfer(peers, list.items, list.count, self->own->may_spin, &collectives->is_aborted));
    self->has_agreed = true;
    self->transfers.count = 0;
    return NULL;
}
