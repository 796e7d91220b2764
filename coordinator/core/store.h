// store.h: the coordinator's own files in memory for snapshots. They belong to its process, so they outlive any rank
// and end with the job. Hosts on its machine write them directly. The core reaches them only through these functions.
#pragma once

#include "base/arena.h"
#include "base/status.h"

enum {
    PD_STORE_FILE_COUNT = 16,            // Writers to one file take turns, so hosts are spread over several.
    PD_RELAY_FILE = PD_STORE_FILE_COUNT, // One more, through which those hosts pass large puts and gets.
};

typedef struct pd_snapshot_store {
    // Whether the files may grow by this much in all.
    bool (*has_room)(struct pd_snapshot_store *store, int64_t size_bytes);
    pd_failure *(*write)(struct pd_snapshot_store *store, int32_t file, int64_t offset, pd_bytes bytes);
    pd_failure *(*read)(struct pd_snapshot_store *store, int32_t file, int64_t offset, void *data, size_t size_bytes);
    void (*truncate)(struct pd_snapshot_store *store, int32_t file, int64_t size_bytes);
    int32_t file_count;
    const char *paths[PD_RELAY_FILE + 1];
    const char *machine;
    const char *name; // What each path leads to, by which a host knows that it is on the same machine.
} pd_snapshot_store;
