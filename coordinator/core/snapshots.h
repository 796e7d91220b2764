// snapshots.h: what the three files that make snapshots share. snapshots.c decides when one is taken and commits it,
// stores.c decides where its bytes go and how they come back, and replicas.c compares what should be equal.
#pragma once

#include "coordinator/core/log.h"

enum { PD_COLD_SNAPSHOTS = 2 }; // Snapshots take turns in two parts of each store.

// What a byte of later snapshots should cost, given its cost in one of the first.
double pd_snapshot_warm_cost(double cold_ns_per_byte, bool has_second_copies);

// The live shards of one version.
typedef struct {
    PD_VECTOR(pd_shard *) holders;
    const pd_saved_shard *stored; // Where the committed snapshot has it safely, or null.
    bool has_run;                 // A run has used it since replicas were last compared.
    PD_VECTOR(pd_shard *) compared;
} pd_version_group;

typedef PD_VECTOR(pd_version_group *) pd_version_groups;

// Issues an entry of the snapshot that is being taken.
pd_log_entry *pd_snapshot_issue(pd_entry_log *log, pd_log_entry *entry);

static inline int32_t pd_shard_host(const pd_entry_log *log, const pd_shard *shard) {
    return pd_device_find(pd_entry_log_devices(log), shard->device).host;
}

// stores.c.
int64_t pd_stored_bytes(const pd_shard *shard);
// Whether it would outlast the loss of any one machine, and that of all those which are leaving.
bool pd_stores_keep_safely(const pd_entry_log *log, const pd_saved_shard *saved);
// Sorts the groups, finds space for those that are not stored, and issues the entries that write them. If there is too
// little memory it returns false, and has issued nothing.
bool pd_stores_write(pd_entry_log *log, pd_version_groups groups, pd_arena *scratch);
// Gives back the space that neither the snapshot being committed nor the next will want.
void pd_stores_shrink(pd_entry_log *log);

// replicas.c. The first fills in the group's `compared`.
void pd_replicas_choose(const pd_entry_log *log, pd_version_group *group, bool is_written, pd_arena *scratch);
void pd_replicas_issue_checksums(pd_entry_log *log, pd_version_groups groups);
// Judges the checksums of the snapshot that is being taken. If they differ, it arranges for a replay or abandons the
// snapshot. A failure ends the launch.
pd_status pd_replicas_compare(pd_entry_log *log, bool *out_agree);
