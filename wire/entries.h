// entries.h: the entries of the runtime's log as a host is sent them, and what it answers.
//
// The coordinator picks each shard's id, so no entry waits for a reply. No entry makes a shard either: an id that a
// host does not know stands for zeros.
#pragma once

#include "base/box.h"
#include "base/record.h"

enum { PD_INLINE_GET_BYTES = 64 << 10 }; // A get of no more than this is answered in the acknowledgement.

typedef enum {
    // Writes `data` to the first box. With an `address`, or that and a `path`, it writes the second box of that tensor.
    PD_ENTRY_PUT,
    // Reads the box. A large one comes as DATA messages, one for each pd_box_part. With a `path`, it goes there
    // instead.
    PD_ENTRY_GET,
    PD_ENTRY_ALIAS,         // `ids` are pairs. The second of each shares the memory of the first.
    PD_ENTRY_COPY,          // `boxes` are pairs of a source and a target, of which one may be on another host.
    PD_ENTRY_RUN,           // `ids` has a shard for each bound buffer of the host plan. `data` may be a new feed.
    PD_ENTRY_READ_FILE,     // Fills the first box from the second, which is of the tensor at `address` in `path`.
    PD_ENTRY_WRITE_FILE,    // The reverse.
    PD_ENTRY_TRUNCATE_FILE, // Cuts `path` short at `address`.
    PD_ENTRY_CHECKSUM,      // Answers with a checksum of the box.
    PD_ENTRY_FREE,          // Frees `ids`.
    PD_ENTRY_UNLOAD,
} pd_entry_kind;

// As the core of one end of a copy between two hosts: that tensor is in the file `path`, and its `id` is its offset.
enum { PD_IN_FILE = -2 };

// A box of a shard, or of a tensor outside the workers.
typedef struct {
    int64_t id;
    int32_t host;
    int32_t core; // Or -1 for the host's CPU.
    pd_dtype dtype;
    pd_ints numbers; // The tensor's sizes, then the box's start, then its extent.
} pd_entry_box;

typedef struct {
    pd_entry_kind kind;
    int64_t position; // In the log.
    pd_ints ids;
    PD_VECTOR(pd_entry_box) boxes;
    pd_bytes data;
    const char *path;
    int64_t address; // In the file, or else in the memory of a coordinator that is in the worker's own process.
    bool waits_for_disk;
    int32_t plan;
    int64_t first_step;
    int64_t step_count;
    bool forbids_overlap; // The hosts would not run the same exchanges in the background, so none may.
    bool may_postpone;    // A step that another follows may leave work to it (worker/backends/backend.h).
    bool is_continued;    // Another run of the Plan is likely to be the next use of the shards that this one updates.
} pd_entry;

typedef struct {
    PD_VECTOR(pd_entry) entries;
} pd_batch;

typedef struct {
    int32_t code;
    const char *file;
    int32_t line;
    int32_t column;
    const char *message;
    const char *notes;
} pd_problem;

typedef struct {
    PD_VECTOR(pd_problem) problems;
} pd_problems;

typedef struct {
    int64_t position;
    pd_bytes data; // A small get's box, a checksum, or the watched pieces of each step of a run, end to end.
    pd_problems failure;
    // The entry failed while other hosts depended on this one's part. This host then takes no further entry.
    bool is_abandoned;
    int64_t busy_ns;
    int64_t waited_ns; // For other hosts. This and the next are parts of the busy time.
    int64_t input_ns;
} pd_entry_result;

// A batch is done. Entries that have nothing to say have no result.
typedef struct {
    PD_VECTOR(pd_entry_result) results;
    int64_t busy_ns;
} pd_acknowledgement;

// One part of a large get.
typedef struct {
    int64_t position;
    int64_t part;
    int64_t offset; // Of its first byte within the box.
    pd_bytes data;
} pd_get_part;

// A run's send to its client, or receive from it.
typedef struct {
    int64_t position;
    int32_t member;
    int64_t number; // Among this member's transfers in this run.
    int64_t channel;
    bool is_send;
    pd_shape shape;
    pd_bytes data;
} pd_host_transfer;

// A send on this channel is text that a host op prints. Its member is -1 minus the number of its host.
enum { PD_PRINT_CHANNEL = -1 };

extern const pd_record pd_batch_record, pd_acknowledgement_record, pd_get_part_record, pd_host_transfer_record,
    pd_problems_record;

pd_shape pd_entry_box_shape(const pd_entry_box *box);
pd_box pd_entry_box_part(const pd_entry_box *box);
size_t pd_entry_box_bytes(const pd_entry_box *box);
