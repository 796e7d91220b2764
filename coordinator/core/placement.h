// placement.h: a Plan dealt out to the hosts of one launch.
#pragma once

#include "base/box.h"
#include "coordinator/core/devices.h"
#include "plan/plan.h"
#include "wire/messages.h"

typedef PD_VECTOR(pd_bound_buffer) pd_bound_buffers;

// A box of a watched result that one host sends after each step.
typedef struct {
    size_t index; // Among the watched results.
    const pd_shape *shape;
    pd_box box;
    size_t size_bytes;
} pd_watched_part;

typedef struct {
    pd_plan plan;             // As pd_load describes it.
    pd_load load;             // Without the encoded Plan and the feed.
    pd_indices programs;      // The Plan's index of each of the host's programs.
    pd_indices bound_indices; // For each of the host's bound buffers, its index among the Plan's.
    PD_VECTOR(pd_watched_part) watched;
    size_t watched_bytes;
} pd_host_placement;

typedef struct {
    const pd_plan *plan;
    int32_t number;
    int32_t host_count;
    pd_host_placement *by_host; // One for each host, which is empty unless the host is listed below.
    pd_indices hosts;
    bool is_one_launch; // A step is nothing else, and nothing that it updates is watched.
} pd_placement;

typedef struct {
    const pd_plan *plan;
    int32_t number; // By which the workers know the Plan.
    int32_t host_count;
    const pd_device_address *addresses; // Of each of the Plan's devices.
    pd_bound_buffers bound;
    const bool *is_put; // For each argument, whether it is a constant that comes as shards.
    pd_indices watched;
    bool has_feed;
} pd_placement_request;

pd_placement *pd_placement_create(const pd_placement_request *request, pd_arena *arena);
