// log.h: the runtime's one ordered log, and all that is decided about it. One thread at a time uses it.
//
//   append ─► pending ─► issue ─► log: [retired ... | sent ... | not yet sent ...] ─► trimmed by a snapshot
//
// Issuing gives an entry its position, cuts a long run into parts, and puts snapshots between entries. Entries are sent
// in rounds of one batch a host, and retire in order when all of a round's hosts have answered. New workers are sent
// the last snapshot and then the whole log again.
#pragma once

#include "base/map.h"
#include "coordinator/core/store.h"
#include "coordinator/core/tasks.h"
#include "coordinator/runtime.h"

// A failure, shared by the entries and shards that it has reached.
typedef struct {
    pd_failure *failure;
    int64_t reference_count;
} pd_poison;

struct pd_shard {
    int64_t id;
    int32_t device;
    int32_t reference_count; // The client's, and those of entries and snapshots.
    int32_t holder_count;    // Together, the client's holders have one reference.
    size_t size_bytes;
    bool is_named;    // Some entry names it, so a host may have memory for it.
    bool is_freed;    // The entry that frees it has been issued.
    uint64_t version; // As of the last issued entry. Shards of one version have the same content, and 0 is zeros.
    pd_poison *poison;
    int64_t poisoned_at; // The position of the entry that poisoned it.
    int64_t last_run_at; // The position of the last run that uses it, or 0.
    int64_t updated_at;  // Likewise, of the last that both reads and writes it.
    pd_shard *older;
    pd_shard *newer;
    pd_dtype dtype;
    int32_t rank;
    int64_t dims[];
};

struct pd_loaded_plan {
    int32_t number;
    int32_t reference_count;
    pd_arena *arena;
    const pd_plan *plan;
    pd_load_options options;
    bool has_unsent_feed;     // The next load or run takes it to the hosts.
    int32_t *devices;         // The cluster's device for each of the Plan's.
    pd_bound_buffers bound;   // In the order of the Plan's buffers.
    bool *is_bound;           // For each of the Plan's buffers.
    pd_buffer_access *access; // Likewise.
    pd_shard **constants; // Likewise: null, or the Plan's own shard of a large constant, which each run is given too.
    bool *is_put;         // For each argument, whether it is such a constant.
    int32_t *replica_of;  // For each bound buffer, an earlier one that a run leaves with the same content, or -1.
    pd_watch watch;
    pd_poison *failure;
    int64_t step_ns; // As last measured, or 0.
    int64_t longest_run_ns;
    int64_t patience_ns; // If its next run was given up as stuck, the least that it gets now.
    int64_t part_steps;
    pd_loaded_plan_size size;
    pd_loaded_plan *older;
    pd_loaded_plan *newer;

    // The rest is of one launch.
    enum { PD_PLAN_ABSENT, PD_PLAN_LOADING, PD_PLAN_PRESENT, PD_PLAN_UNLOADED } state;
    pd_arena *launch_arena;
    const pd_placement *placement;
    pd_arena *loading_arena;
    pd_coord_task *loading;
    pd_compile_offer offer;
};

// What an entry does with a shard.
typedef struct {
    pd_shard *shard;
    bool reads;
    bool writes;
    int64_t *numbers; // Of its box, as in pd_entry_box, or null.
} pd_shard_use;

typedef enum {
    PD_LOG_PUT,
    PD_LOG_GET,
    PD_LOG_COPY, // Its uses are pairs of a source and a target.
    PD_LOG_RUN,  // Its uses are the Plan's bound buffers.
    PD_LOG_READ_FILE,
    PD_LOG_WRITE_FILE,
    PD_LOG_CHECKSUM,
    PD_LOG_EXCHANGE, // Moves each of its uses to or from another host's store.
    PD_LOG_FREE,
    PD_LOG_UNLOAD,
    PD_LOG_MARK, // It waits for its Plan to be loaded, if it has one.
} pd_log_kind;

typedef enum { PD_FOR_CLIENT, PD_FOR_SNAPSHOT, PD_FOR_RESTORE } pd_entry_purpose;

// Where a snapshot has some bytes. The first stores are the coordinator's files, and then comes one for each host.
typedef struct {
    int32_t store; // Or -1 for nowhere.
    int64_t offset;
} pd_stored_copy;

typedef struct pd_log_entry {
    struct pd_log_entry *next;
    pd_log_kind kind;
    pd_entry_purpose purpose;
    int64_t position;
    bool halts;
    bool is_sent; // To the present workers.
    bool is_done; // It has taken effect once, or has failed, and its future has been settled.
    pd_future *future;
    pd_poison *failure;   // A failed entry is never sent again.
    pd_failure *reported; // What a host has said of it, until it retires.
    size_t weight_bytes;  // The memory that it holds.

    // The tensor outside the workers that a put, a get or a file's entry is about.
    int64_t *outer_numbers;
    pd_blob *blob;
    void *target;
    pd_stream_sink sink;
    const char *path;
    int64_t offset;
    bool waits_for_disk;
    bool waits_for_snapshot; // For a mark. With the next, it waits only for the replicas to be compared.
    bool only_compares;
    int32_t store_file;    // With `offset`, for a put or a get that serves a snapshot.
    bool is_streaming;     // It is a large get that has been sent, and comes on the lane for data.
    int64_t missing_bytes; // Of a get that has been sent, what has yet to come.
    bool is_acknowledged;
    uint64_t checksum;
    uint64_t first_checksum;            // From before a replay.
    const struct pd_log_entry *replica; // The first of the checksums that should be equal.
    pd_stored_copy *stored_copies;      // Of an exchange, one for each use.

    pd_loaded_plan *loaded;
    int64_t first_step;
    int64_t step_count;
    int64_t end_step;
    bool has_later_parts;
    bool is_continued; // As in pd_entry.
    bool is_rest_of_run;
    bool has_failed_callback; // Its failure is `reported`, and no replay would bring that back.
    void *watched;
    pd_host_callbacks callbacks;
    pd_map answers;  // From a member and a number to what that host transfer gave. Its arena is null until one has.
    int64_t busy_ns; // This and the next are of the host that took longest.
    int64_t input_ns;

    size_t use_count;
    pd_shard_use uses[];
} pd_log_entry;

// The latest runs, if they are of one Plan and update the same shards, and nothing else has used those since.
typedef struct {
    int64_t position; // Of the last, or 0.
    int32_t plan;
    int64_t length; // The runs before that one.
} pd_run_streak;

// Takes each entry as it is issued, and sets a run's `is_continued`.
void pd_streak_follow(pd_run_streak *streak, pd_log_entry *entry);

typedef struct {
    pd_log_entry *first;
    pd_log_entry *last;
} pd_entry_list;

void pd_entry_list_add(pd_entry_list *list, pd_log_entry *entry);

// Some entries that went to their hosts together.
typedef struct pd_round {
    struct pd_round *next;
    pd_log_entry *first;
    pd_log_entry *last; // That it finishes, or null if it has only some parts of a put or a get.
    int32_t unanswered_count;
    pd_log_entry *abandoned; // The first entry at which a host has stopped, or null.
    bool is_of_snapshot;
    int32_t relayed_count;         // The slots of the relay that it fills.
    int64_t work_ns;               // As estimated.
    const pd_log_entry *timed_run; // One of its runs whose time is watched, or null.
    int64_t first_tick;            // The first since it became the oldest, or 0.
    bool is_reported;              // As slow.
    bool may_take_any_time;
    int64_t busy_ns;
    int64_t longest_work_ns; // This and the next three are of its runs, less their waits for other hosts.
    int64_t total_work_ns;
    int32_t worker_count;
    int32_t slowest_host;
} pd_round;

enum { PD_RELAY_SLOTS = 16 };

// A part of a get, with no data. For a put it is zeros.
typedef struct {
    pd_log_entry *get;
    pd_get_part part;
} pd_relayed_part;

// A ring of slots of PD_CHUNK_BYTES in PD_RELAY_FILE. Large puts and gets pass through it in parts, if their host is on
// this machine, which is several times as fast as an encrypted socket. A slot is in use until its round retires.
typedef struct {
    pd_relayed_part slots[PD_RELAY_SLOTS];
    int32_t first; // The oldest that is in use.
    int32_t count;
    void *staging; // Room for one part, or null until it is needed.
} pd_relay;

typedef struct {
    int32_t batch_count; // In flight.
    pd_host_facts facts;
    uint64_t keeper; // The owner sets this and the next, as in pd_setup, before all have joined.
    int64_t keeper_wait_ms;
    pd_batch batch; // Of the round that is being made.
} pd_log_host;

typedef struct {
    int32_t host;    // One that can open it, or -1.
    uint64_t keeper; // Its name, or 0 for a file of the coordinator's.
    int64_t size_bytes;
    int64_t wanted_bytes; // By the snapshot that was last begun, and the one before it.
    bool is_oversized;    // Its host has yet to be told that it has shrunk.
} pd_store_state;

enum { PD_STORED_COPIES = 2 };

// A shard's content in the stores.
typedef struct {
    pd_shard *shard;
    uint64_t version;
    pd_stored_copy copies[PD_STORED_COPIES];
} pd_saved_shard;

typedef struct {
    pd_arena *arena;
    PD_VECTOR(pd_saved_shard) shards;
    pd_log_entry *first; // Its entries, while it is being taken.
    pd_log_entry *mark;
    bool only_compares;        // It stores nothing, and is never committed.
    pd_strings first_machines; // If its replicas differed, the machine of each host then. The log is replayed up to it.
    int64_t growth_bytes;      // Of the stores.
    int64_t cost_bytes;        // What it writes, with an allowance for each shard.
    int64_t cost_ns;
    bool has_second_copies; // That go from host to host.
    bool passes_coordinator;
    int64_t covered_work_ns; // What replaying the log before it would take.
} pd_snapshot;

typedef struct {
    pd_future *future;
    pd_failure *failure;
} pd_settlement;

typedef struct {
    pd_future *future;
    int64_t position;
    bool only_compares;
} pd_snapshot_waiter;

typedef struct {
    int64_t used_bytes;
    int64_t peak_bytes;
} pd_device_use;

typedef struct { // NOLINT(clang-analyzer-optin.performance.Padding): there is one, and it is ordered by topic.
    pd_main_task main;
    const pd_runtime_options *options;
    pd_snapshot_store *store; // Null if no log is kept for replay.
    pd_arena *arena;
    int64_t now_ns; // The owner keeps this up to date.
    pd_runtime_report report;
    pd_job_progress progress;
    PD_VECTOR(pd_settlement) settlements; // The owner takes these, and settles each future and releases it.

    pd_shard *newest_shard;
    pd_ints free_ids;
    int64_t id_count;
    uint64_t version_count;
    int32_t device_limit; // One more than the last device that anything has named.
    PD_VECTOR(pd_device_use) device_uses;
    PD_VECTOR(pd_shard *) released; // No entry frees these yet.
    size_t released_bytes;
    pd_loaded_plan *newest_plan;
    int32_t plan_count;
    PD_VECTOR(pd_loaded_plan *) plans_to_load;

    pd_entry_list pending;
    size_t pending_count;
    size_t pending_bytes;
    pd_entry_list issued;
    int64_t position;
    int64_t unfinished_count; // Of the client's entries, other than frees and unloads.
    pd_poison *halt;
    bool has_progressed; // An entry has taken effect for the first time since the owner cleared this.

    pd_snapshot *committed;
    pd_snapshot *taking;
    PD_VECTOR(pd_store_state) stores; // As of the last launch whose hosts were set up.
    int64_t work_ns;                  // What replaying the log would take.
    int64_t log_bytes;                // What it holds.
    int64_t work_left_ns;             // Until the client stops, or INT64_MAX if its last run did not say.
    pd_run_streak streak;
    int64_t snapshot_at_work_ns;
    int64_t snapshot_at_bytes;
    int64_t snapshot_needed_after; // The position of an entry that should soon leave the log, or 0.
    PD_VECTOR(pd_snapshot_waiter) snapshot_waiters;
    int64_t abandoned_snapshot_end; // The position of its last entry.
    int32_t cold_snapshot_count;    // Still to come, that write to pages which their hosts have not mapped.
    bool lacks_copies;     // A machine has been lost since the last snapshot, with one of the two copies of some of it.
    bool misses_snapshots; // The last that was due could not be taken.
    // The owner sets this if it has since written a checkpoint, which is then a better place to go back to.
    bool is_behind_checkpoint;
    bool doubts_replicas; // A program has been seen to leave them different.
    int64_t compared_at;  // The position at which they were last seen to be the same.
    double snapshot_ns_per_byte;

    // The rest is of one launch.
    pd_coord *coord;
    int32_t slowest_host; // In the last round.
    int32_t straggler;    // The host that has lately been the slowest, and how steadily.
    int32_t straggler_points;
    bool must_relaunch; // The workers are in a state that the log does not describe. Nothing more is sent to them.
    // New workers should take over, with no work lost. Nothing more is issued but a snapshot.
    bool hands_over;
    bool has_stepped;
    bool must_rewind; // They have done what is now undone. Once they are idle, they are restored as new ones would be.
    enum { PD_HOSTS_NEW, PD_HOSTS_SETTING_UP, PD_HOSTS_READY } phase;
    int32_t set_up_device_limit;
    const char *version; // Of the first host that was set up.
    pd_log_host *hosts;
    int32_t most_host_count;
    int32_t full_host_count;
    pd_log_entry *next_to_send;
    int64_t next_part; // Of a large put or a relayed get, and the bytes before it.
    int64_t next_part_offset;
    pd_log_entry *next_to_retire;
    pd_round *oldest_round;
    pd_round *newest_round;
    pd_relay relay;
    PD_VECTOR(pd_log_entry *) streams; // Large gets whose parts have not all come.
    PD_VECTOR(pd_loaded_plan *) loading_plans;
    int64_t replay_end;     // The position at which the workers have caught up, or 0 once they have.
    int64_t replay_from_ns; // When they began to.
} pd_entry_log;

// The options and the store outlive the log. Between launches the owner may change the number of hosts, up to
// what it was at first.
pd_entry_log *pd_entry_log_create(const pd_runtime_options *options, pd_snapshot_store *store);
// The owner first fails what is unfinished, and takes the settlements.
void pd_entry_log_destroy(pd_entry_log **log);
pd_device_table pd_entry_log_devices(const pd_entry_log *log);

pd_job_progress pd_entry_log_progress(const pd_entry_log *log);
// Adds who is being waited for, and who is always the slowest. The text lasts until the launch's next event.
void pd_slow_steps_describe(const pd_entry_log *log, pd_job_progress *progress);
// Whether the workers would stop at once if they were told to.
bool pd_entry_log_is_idle(const pd_entry_log *log);

// Takes a snapshot after what has been issued, and then sets `must_relaunch`.
void pd_entry_log_hand_over(pd_entry_log *log);

// These bracket each launch, whose pd_coord has the log's main task.
void pd_entry_log_attach(pd_entry_log *log, pd_coord *coord);
void pd_entry_log_detach(pd_entry_log *log);

// Takes the entry.
void pd_entry_log_append(pd_entry_log *log, pd_log_entry *entry, pd_ending ending);
// Takes `failure`, and fails every unfinished entry with it.
void pd_entry_log_fail_all(pd_entry_log *log, pd_failure *failure);
// Takes `failure`, which the entry will end with unless it has a better one. It must not have retired.
void pd_entry_report_failure(pd_log_entry *entry, pd_failure *failure);
// Finds an entry that has not retired, or returns null.
pd_log_entry *pd_entry_log_find(const pd_entry_log *log, int64_t position);

// objects.c: what entries are about.
pd_shard *pd_entry_log_add_shard(pd_entry_log *log, int32_t device, const pd_shape *shape);
void pd_entry_log_release_shard(pd_entry_log *log, pd_shard *shard);
void pd_entry_log_drop_shard(pd_entry_log *log, pd_shard *shard); // One reference.
pd_loaded_plan *pd_entry_log_add_plan(pd_entry_log *log, const pd_plan *plan, const pd_load_options *options);
void pd_entry_log_release_plan(pd_entry_log *log, pd_loaded_plan *loaded);
void pd_entry_log_drop_plan(pd_entry_log *log, pd_loaded_plan *loaded);
pd_poison *pd_poison_create(pd_failure *failure);
pd_poison *pd_poison_retain(pd_poison *poison);
void pd_poison_destroy(pd_poison **poison);
// Says that the data is also in a file of the store's machine, or gives that file, whose path is otherwise null.
void pd_blob_set_file(pd_blob *blob, const char *path, int64_t offset);
pd_file_tensor pd_blob_file(const pd_blob *blob);
pd_blob *pd_blob_retain(pd_blob *blob);
bool pd_blob_is_owned(const pd_blob *blob); // Letting go of it frees memory.

// entries.c: these make the entries of the calls in runtime.h.
pd_log_entry *pd_entry_create(pd_log_kind kind, size_t use_count, size_t extra_bytes);
void pd_entry_destroy(pd_entry_log *log, pd_log_entry *entry);
void pd_entry_use(pd_log_entry *entry, size_t index, pd_shard *shard, bool reads, bool writes);
pd_log_entry *pd_entry_put(pd_blob *source, pd_shard *target, const pd_region_copy *region);
pd_log_entry *pd_entry_get(pd_shard *source, const pd_tensor *target, const pd_region_copy *region);
// A null box is the whole shard.
pd_log_entry *pd_entry_on_box(pd_log_kind kind, pd_shard *shard, const pd_box *box);
pd_log_entry *pd_entry_copy(const pd_shard_copy *copies, size_t count);
pd_log_entry *pd_entry_file(bool is_read, pd_shard *shard, const pd_file_tensor *file, const pd_region_copy *region);
pd_log_entry *pd_entry_run(const pd_run *run);
pd_log_entry *pd_entry_mark(pd_loaded_plan *loaded);
// Takes the first `step_count` steps off a run, as an entry of their own.
pd_log_entry *pd_entry_split_run(pd_log_entry *run, int64_t step_count);
size_t pd_shard_use_bytes(const pd_shard_use *use);
// Writes a box's numbers, as in pd_entry_box, and returns their end. A null start and extent are those of the whole.
int64_t *pd_write_box_numbers(int64_t *numbers, int rank, const int64_t *dims, const pd_dims *start,
                              const pd_dims *extent);

// The rest is between the files of the log.

// log.c. The first gives the entry its position at the end of the log, and the second issues what comes next, if
// anything does.
void pd_entry_log_issue(pd_entry_log *log, pd_log_entry *entry);
bool pd_entry_log_issue_next(pd_entry_log *log);
// Fails this entry, which has not retired, and the later ones that depend on it.
void pd_entry_log_fail(pd_entry_log *log, pd_log_entry *entry, pd_poison *poison);
// Makes ready to send the last snapshot and the whole log again, to workers that owe no answer.
void pd_entry_log_rewind(pd_entry_log *log);
// Once new workers are set up: puts the entries that restore them before all others.
void pd_entry_log_restore(pd_entry_log *log);
void pd_entry_log_finish(pd_entry_log *log, pd_log_entry *entry);
// Destroys the log's first entries, up to and with `last`.
void pd_entry_log_trim(pd_entry_log *log, const pd_log_entry *last);

// sending.c and answers.c: the two halves of the log's task.
pd_status pd_entry_log_advance(pd_main_task *main, pd_coord *coord);
pd_status pd_entry_log_accept(pd_coord_task *task, pd_coord *coord, int32_t host, int64_t note,
                              const pd_message *reply);
pd_status pd_entry_log_retire(pd_entry_log *log, pd_coord *coord);
void pd_loaded_plan_set_feed(pd_loaded_plan *loaded, pd_bytes feed);
void pd_loaded_plan_forget_launch(pd_loaded_plan *loaded);
// Warns of a run that takes far too long, and fails if new workers might do better.
pd_status pd_slow_steps_check(pd_entry_log *log, pd_coord *coord);
void pd_slow_steps_rank_hosts(pd_entry_log *log, const pd_round *finished);
enum { PD_BATCHES_IN_FLIGHT = 6, PD_PART_NS = 40000000 };

// snapshots.c. The first issues a snapshot's entries if one is due, and the second commits it if it is whole.
void pd_snapshots_consider(pd_entry_log *log);
pd_status pd_snapshots_commit(pd_entry_log *log);
// `reason` is null if the snapshot itself was not at fault.
void pd_snapshots_abandon(pd_entry_log *log, const pd_failure *reason);
// Settles the futures that wait for a snapshot from before `position`.
void pd_snapshots_answer(pd_entry_log *log, int64_t position, const pd_failure *failure);
void pd_snapshot_destroy(pd_entry_log *log, pd_snapshot **snapshot);

// stores.c. The first takes stock of new workers' stores, and returns whether they hold all of the last snapshot.
bool pd_stores_adopt(pd_entry_log *log);
// The store that a host writes to, or -1; and the path by which a store's hosts open it.
int32_t pd_stores_own(const pd_entry_log *log, int32_t host);
const char *pd_stores_path(const pd_entry_log *log, int32_t store);
// Puts the entries that restore the last snapshot before all others. With `clears`, they first free every shard.
void pd_snapshots_restore(pd_entry_log *log, bool clears);
