// checkpoint.h: checkpoints as files. docs/checkpoints.md describes the format.
#pragma once

#include "base/box.h"
#include "base/digest.h"
#include "base/tensor_file.h"

enum { PD_CHECKPOINT_VERSION = 1 };

// A box of a tensor, as a shard holds it.
typedef struct {
    const char *name;
    pd_dims start;
    pd_tensor value; // It has no data when it describes what is to be written.
} pd_saved_part;

typedef PD_VECTOR(pd_saved_part) pd_saved_parts;

// The steps of the checkpoints in `folder`, newest first. A missing folder has none.
pd_ints pd_checkpoint_list(const char *folder, pd_arena *arena);
const char *pd_checkpoint_path(const char *folder, int64_t step, pd_arena *arena);
// Removes those of steps below `step`, and what unfinished ones left behind.
void pd_checkpoint_remove_before(const char *folder, int64_t step);
// Removes them all, and the folder if that empties it.
void pd_checkpoints_remove(const char *folder);

// What a checkpoint says of the run's data sets. Either may be empty.
typedef struct {
    pd_digest_hex stamp; // Of the files' metadata, so it changes with any write to them, and in a copy.
    pd_digest_hex digest;
} pd_data_marks;

// A checkpoint whose every byte has been checked.
typedef struct {
    pd_arena *arena;
    pd_digest_hex identity;
    pd_data_marks data;
    pd_saved_parts parts;
    PD_VECTOR(pd_tensor_file *) shards;
} pd_checkpoint;

// Damage fails with PD_ERROR_INVALID or PD_ERROR_IO, and a later format with PD_ERROR_UNSUPPORTED.
pd_status pd_checkpoint_open(const char *folder, int64_t step, pd_checkpoint **out_checkpoint);
void pd_checkpoint_destroy(pd_checkpoint **checkpoint);

// A checkpoint that appears only when committed. It may pass from one thread to another.
typedef struct pd_checkpoint_draft pd_checkpoint_draft;

// Shard N will hold the bytes of `shards[N]`, end to end. One with no parts gets no file.
pd_status pd_checkpoint_draft_create(const char *folder, int64_t step, pd_digest identity, const pd_saved_parts *shards,
                                     int32_t shard_count, pd_checkpoint_draft **out_draft);
pd_status pd_checkpoint_draft_write(pd_checkpoint_draft *draft, int32_t shard, int64_t offset, pd_bytes bytes);
// Digests the shards, waits for the disk, and replaces any checkpoint of the same step.
pd_status pd_checkpoint_draft_commit(pd_checkpoint_draft *draft, const pd_data_marks *data);
void pd_checkpoint_draft_destroy(pd_checkpoint_draft **draft);

typedef struct {
    const char *name;
    pd_mapped_file *mapping;
} pd_checkpoint_file;

typedef PD_VECTOR(pd_checkpoint_file) pd_checkpoint_files;

// Maps a checkpoint's files, to be copied. The caller destroys the mappings, even after a failure.
pd_status pd_checkpoint_map_files(const char *folder, int64_t step, pd_arena *arena, pd_checkpoint_files *out_files);
// These make a copy, each file from its start. Unlike a draft's, the commit does not wait for the disk.
pd_status pd_checkpoint_copy_write(const char *folder, int64_t step, const char *name, int64_t offset, pd_bytes bytes);
pd_status pd_checkpoint_copy_commit(const char *folder, int64_t step);
