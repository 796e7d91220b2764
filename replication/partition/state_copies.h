// state_copies.h: dealing replicated optimizer state out among its replicas, so that each updates only a share.
#pragma once

#include "replication/partition/graph.h"

// After propagation, splits such state until `options->state_copies` copies are left, or as few more as its sizes
// allow. Its gradient is then reduce-scattered, and the new weights are gathered. Returns whether any was split.
bool pd_share_state(pd_graph *graph, const pd_partition_options *options);
