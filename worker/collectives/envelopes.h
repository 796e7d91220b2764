// envelopes.h: a member's transfers with members on other hosts.
//
// The first message of a collective between two members, in each direction, is an envelope with the sender's request.
// Small data travels inside it, so the check costs no further message. Large data follows it at once, so the check
// costs no round trip either. If the requests differ, the launch fails, and the transfers are abandoned.
#pragma once

#include "worker/collectives/slots.h"

// Between two members, the transfers pair up in the order in which each side lists them.
typedef struct {
    int32_t peer; // An index into the list of peers.
    bool is_send;
    void *data;
    size_t size_bytes;
} pd_member_transfer;

typedef struct {
    pd_slot *own;
    pd_indices peers; // Members. Any that is on this host has no transfers, and is passed over.
    PD_VECTOR(pd_member_transfer) transfers;
    bool has_agreed;
} pd_correspondence;

void pd_correspondence_add(pd_correspondence *self, int32_t peer, bool is_send, const void *data, size_t size_bytes);
// Performs the transfers that are listed, side by side, and empties the list. The first call, even with none listed,
// checks the peers' requests.
pd_status pd_correspondence_flush(pd_collectives *collectives, pd_correspondence *self);
