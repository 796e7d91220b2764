// copies.h: copies of boxes between buffers, within a host and to and from others. A step and an entry both use them.
#pragma once

#include "worker/backends/backend.h"

// One end of a copy. On this host, it names where the buffer is found each time.
typedef struct {
    int32_t host;
    pd_backend *backend;
    pd_buffer *const *buffer; // Null on another host.
    const pd_shape *shape;
} pd_copy_end;

typedef struct {
    pd_copy_end source;
    pd_copy_end target;
    pd_region_copy region;
    pd_buffer *const *valid_rows; // Null, or as in pd_plan_copy. Both ends are then on this host.
} pd_buffer_copy;

typedef struct pd_copies pd_copies;

// Each host lists the copies that it shares with another in the same order. The list outlives the result.
pd_copies *pd_copies_prepare(const pd_buffer_copy *copies, size_t count, pd_arena *arena);
bool pd_copies_leave_host(const pd_copies *copies);

pd_status pd_copies_run(pd_copies *copies, pd_peers *peers, bool may_spin, pd_staging *staging);
