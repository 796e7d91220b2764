// shards.h: a host's shards, by id. Aliases share their storage until one of them is written. Only the thread that runs
// jobs uses them.
#pragma once

#include "worker/backends/choose.h"

typedef struct pd_shards pd_shards;

typedef struct {
    pd_backend *backend;
    pd_buffer *buffer;
    int32_t core; // Or -1 for the host's CPU.
    size_t size_bytes;
    int32_t reference_count;
    bool is_packed;       // It was made in a layout that a program asked for.
    bool is_fresh_output; // A run wrote it, and none has read it yet.
    int64_t postponed_at; // The position of the last run that ended with its update unfinished, or 0.
} pd_shard_storage;

// Storage in the host's memory may take `limit_bytes` in all, and that of its cores `core_limit_bytes`. The back ends
// outlive the shards.
pd_shards *pd_shards_create(const pd_backends *backends, int64_t limit_bytes, int64_t core_limit_bytes);
void pd_shards_destroy(pd_shards **shards);

typedef enum {
    PD_TO_READ,
    PD_TO_UPDATE,    // No other shard shares the storage.
    PD_TO_OVERWRITE, // Nor is its content of any use.
} pd_purpose;

// Gives the shard's storage, which is zeros if the id is new. It lasts until the shard is next written or freed.
pd_status pd_shards_open(pd_shards *shards, int64_t id, int32_t core, const pd_shape *shape, pd_purpose purpose,
                         pd_shard_storage **out_storage);
// Returns null if the id is new.
const pd_shard_storage *pd_shards_find(pd_shards *shards, int64_t id);
// Fails with PD_ERROR_LIMIT unless the temporaries of a launch fit beside the shards. `core` is one that it runs on.
pd_status pd_shards_check_room(const pd_shards *shards, int32_t core, int64_t scratch_bytes);
void pd_shards_alias(pd_shards *shards, int64_t source, int64_t target);
void pd_shards_free(pd_shards *shards, int64_t id);

// Gives up a reference that the caller has counted in the storage. It accepts null.
void pd_shards_release(pd_shards *shards, pd_shard_storage *storage);
// Moves the content into a buffer of `layout`, for every shard that shares it.
pd_status pd_storage_pack(pd_shard_storage *storage, const pd_shape *shape, const char *layout);

// Freed storage is kept for a while, since fresh pages cost more than most programs that fill them.
bool pd_shards_have_spares(const pd_shards *shards);
void pd_shards_drop_spares(pd_shards *shards);
