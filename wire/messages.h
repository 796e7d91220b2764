// messages.h: the protocol between the coordinator and its workers.
//
// A worker has three connections, or lanes, each served by a thread of its own, so that it answers a ping in the middle
// of a long compile or a slow write. On each it says HELLO, then answers requests in order, with the reply that the
// table names or with FAILED. It opens the other lanes when it needs them, and on those it is the one to speak first.
#pragma once

#include "base/digest.h"
#include "base/record.h"
#include "base/tensor.h"
#include "wire/backend_choice.h"
#include "wire/entries.h"
#include "wire/standing.h"
#include "wire/trace.h"

enum {
    PD_PROTOCOL_VERSION = 6,
    PD_MAX_MESSAGE_BYTES = 1 << 30, // Only a program or its code comes near this.
    PD_CHUNK_BYTES = 256 << 10,     // Tensors travel in parts no larger than this.
    PD_CHUNKS_IN_FLIGHT = 16,
};

typedef enum {
    PD_LANE_CONTROL,
    PD_LANE_JOBS,
    PD_LANE_FILES,
    PD_LANE_KEY_VALUE, // For the key-value store of kv_store.h.
    PD_LANE_DATA,      // For large gets, which would hold up acknowledgements.
    PD_LANE_CALLBACKS, // For programs' host transfers.
    PD_LANE_REPLIES,   // For all replies to jobs, if the back end is asynchronous: see worker/replies.h.
    PD_LANE_COUNT,
} pd_lane;
#define PD_SERVED_LANE_COUNT PD_LANE_KEY_VALUE

enum { PD_ANY_HOST = -1 }; // A standing coordinator numbers those who connect itself.

typedef struct {
    int32_t host;
    pd_lane lane;
    const char *machine;
    int32_t process;
    int64_t free_bytes; // This host's part of its machine's free memory.
} pd_hello;

typedef struct {
    int64_t progress; // As in pd_activity.
    bool is_working;
    bool is_leaving;    // Its process has had SIGTERM, as when its machine is about to be pre-empted.
    const char *places; // Where its cores are, if there has been no progress since the last ping; or null.
    int64_t free_bytes; // As in pd_hello.
} pd_pong;

// Some of a launch's members, which go to some hosts in order.
typedef struct {
    int32_t first_host;
    int32_t host_count;
    int32_t members_per_host;
} pd_member_block;

typedef PD_VECTOR(pd_member_block) pd_member_blocks;

typedef struct {
    pd_indices members;      // Of this host's calls.
    pd_member_blocks blocks; // Where all the launch's members are, unless it has only one.
    int32_t action;          // In the whole Plan.
    pd_indices member_hosts; // The worker fills this in from the blocks.
} pd_launch_members;

// What a worker is told once, before its first job.
typedef struct {
    pd_backend_choice backend;
    int32_t core_count;
    pd_spread spread; // Only a plugin needs to know of the other hosts.
    bool traces;
    // A file of the coordinator's, and what the path leads to. A host that finds it so can use the snapshot store.
    const char *store_path;
    const char *store_name;
    // For a host on another machine, the name of its keeper (worker/keeper.h) and how long that may take to start.
    uint64_t keeper;
    int64_t keeper_wait_ms;
} pd_setup;

typedef struct {
    bool reaches_store;
    const char *version;     // Of the code that its cores run.
    int64_t memory_bytes;    // That its shards may take, or 0 if that is not known.
    const char *keeper_path; // By which this host opens its keeper's store, or null.
} pd_host_facts;

// A buffer of a host plan for which each run gives a shard.
typedef struct {
    int32_t buffer;
    bool is_written;
    bool is_overwritten; // One call writes all of it, and nothing reads it before.
} pd_bound_buffer;

// `host_plan` is an encoded pd_plan, cut down to one host's part. A device's `task` is then its host and its `number`
// is its core there, or -1; buffers of other hosts appear only as the far ends of copies. Its `arguments` have the
// pieces that this host fills itself, from a feed or with a constant. Its `results` are the watched ones, with the
// pieces to read here.
typedef struct {
    pd_bytes host_plan;
    PD_VECTOR(pd_launch_members) launches; // One for each action.
    PD_VECTOR(pd_bound_buffer) bound;
    pd_bytes feed;
} pd_load;

typedef struct {
    pd_digest target;        // Hosts with equal targets can run each other's code.
    pd_indices missing;      // The share's programs that this host's cache lacks.
    pd_digest cpu_target;    // For host segments.
    pd_bytes encoded_target; // The pd_target of which `target` is the digest.
} pd_load_reply;

// Of one host's plan, or of a whole Plan: then the most of any host.
typedef struct {
    int64_t code_bytes;
    int64_t scratch_bytes; // What one core needs beyond arguments and results.
    // Tells apart the orders of exchanges that postponing would give, which depend on a host's code. 0 if the host
    // would postpone nothing, or of a whole Plan if any two hosts differ.
    uint64_t postponing;
    // The same for which exchanges would run in the background. 0 if the host has no exchange.
    uint64_t overlapping;
    bool has_unlike_overlaps; // Of a whole Plan: two hosts that have exchanges differ in that.
} pd_loaded_plan_size;

typedef struct {
    int32_t program;
    bool returns_code;
} pd_build_order;

typedef struct {
    int32_t program;
    pd_bytes code; // An encoded pd_executable.
    bool was_compiled;
    int64_t compile_ns;
} pd_code;

typedef struct {
    pd_bytes data;
} pd_outcome;

// A chunk of the file `name` of a checkpoint. With no name: the checkpoint is whole, and those before the previous go.
typedef struct {
    const char *folder;
    int64_t step;
    int64_t previous_step;
    const char *name;
    int64_t offset;
    pd_bytes data;
} pd_copy_order;

typedef struct {
    pd_bytes key;
    pd_bytes value;
    bool is_present;
} pd_key_value;

// Kind, the member of pd_message that it uses, its lane, and its reply. Changing a row or a struct above changes
// PD_PROTOCOL_VERSION.
#define PD_MESSAGES(ROW)                                                                                               \
    /* From a worker. */                                                                                               \
    ROW(HELLO, hello, COUNT, NONE)                                                                                     \
    ROW(PONG, pong, COUNT, NONE)                                                                                       \
    ROW(LOADED, loaded, COUNT, NONE)                                                                                   \
    ROW(BUILT, code, CONTROL, NONE)                                                                                    \
    ROW(TRACED, trace, COUNT, NONE)                                                                                    \
    ROW(PREPARED, size, COUNT, NONE)                                                                                   \
    ROW(SET_UP, facts, COUNT, NONE)                                                                                    \
    ROW(ACKNOWLEDGEMENT, acknowledgement, COUNT, NONE)                                                                 \
    ROW(DATA, part, DATA, NONE)                                                                                        \
    ROW(HOST_TRANSFER, transfer, CALLBACKS, ANSWER)                                                                    \
    ROW(POST, key_value, KEY_VALUE, FOUND)                                                                             \
    ROW(LOOK_UP, key_value, KEY_VALUE, FOUND)                                                                          \
    /* From either side. */                                                                                            \
    ROW(DONE, outcome, CONTROL, NONE)                                                                                  \
    ROW(FAILED, failed, CONTROL, NONE)                                                                                 \
    /* From the coordinator. */                                                                                        \
    ROW(PING, nothing, CONTROL, PONG)                                                                                  \
    ROW(SHUTDOWN, nothing, CONTROL, NONE)                                                                              \
    ROW(SETUP, setup, JOBS, SET_UP)                                                                                    \
    ROW(LOAD, load, JOBS, LOADED)         /* Takes a host plan, and loads the programs that are cached. */             \
    ROW(BUILD, build, JOBS, BUILT)        /* Compiles a program, unless it is loaded already. */                       \
    ROW(INSTALL, code, JOBS, DONE)        /* Loads and caches what another host built. */                              \
    ROW(PREPARE, nothing, JOBS, PREPARED) /* Makes the temporaries and constants. */                                   \
    ROW(BATCH, batch, JOBS, ACKNOWLEDGEMENT)                                                                           \
    ROW(KEEP_COPY, copy, FILES, DONE)                                                                                  \
    ROW(READ_COPY, copy, FILES, DONE) /* The data is as pd_checkpoint_copy_read gives it. */                           \
    ROW(DROP_COPIES, copy, FILES, DONE)                                                                                \
    ROW(ANSWER, outcome, CALLBACKS, NONE) /* The data is what a receive gets. */                                       \
    ROW(FOUND, key_value, KEY_VALUE, NONE)                                                                             \
    ROW(TRACE, nothing, JOBS, TRACED)                                                                                  \
    /* To a standing coordinator, which passes the last four on between a job and an agent. */                         \
    ROW(REGISTER, registration, CONTROL, DONE)                                                                         \
    ROW(SET_DEVICES, devices, CONTROL, DONE)                                                                           \
    ROW(STATUS, nothing, CONTROL, DONE) /* The data is JSON. */                                                        \
    ROW(SUBMIT, submission, CONTROL, GRANT)                                                                            \
    ROW(GRANT, submission, CONTROL, NONE)                                                                              \
    ROW(PROGRESS, progress, CONTROL, DONE)                                                                             \
    ROW(LAUNCH, launch, CONTROL, LAUNCH_ENDED)                                                                         \
    ROW(LAUNCH_ENDED, launch, CONTROL, NONE)                                                                           \
    ROW(END_LAUNCH, launch, CONTROL, NONE)                                                                             \
    ROW(COMPILE, compile, CONTROL, BUILT) /* The reply has no code if no worker could make it. */

typedef enum {
    PD_MESSAGE_NONE,
#define PD_MESSAGE_ROW(kind, member, lane, reply) PD_MESSAGE_##kind,
    PD_MESSAGES(PD_MESSAGE_ROW)
#undef PD_MESSAGE_ROW
        PD_MESSAGE_KIND_COUNT
} pd_message_kind;

typedef struct {
    pd_message_kind kind;
    uint32_t id;  // A request's number on its lane, which the reply repeats.
    int32_t plan; // Which Plan a job is about.
    union {
        pd_hello hello;
        pd_pong pong;
        pd_load load;
        pd_load_reply loaded;
        pd_build_order build;
        pd_code code;
        pd_loaded_plan_size size;
        pd_setup setup;
        pd_host_facts facts;
        pd_batch batch;
        pd_acknowledgement acknowledgement;
        pd_get_part part;
        pd_host_transfer transfer;
        pd_outcome outcome;
        pd_problems failed;
        pd_copy_order copy;
        pd_trace trace;
        pd_key_value key_value;
        pd_registration registration;
        pd_device_order devices;
        pd_submission submission;
        pd_job_progress progress;
        pd_launch_order launch;
        pd_compile_order compile;
    };
} pd_message;

typedef struct {
    const char *name;
    const pd_record *record;
    pd_lane lane; // On which a coordinator sends it.
    pd_message_kind reply;
} pd_message_type;

const pd_message_type *pd_message_type_of(pd_message_kind kind);

// A frame is this header and then the body in MessagePack. In every version of the protocol the header starts with
// "PD" and the version as 16 bits, little-endian.
typedef struct {
    uint8_t bytes[16];
} pd_frame_header;

pd_status pd_message_encode(const pd_message *message, pd_arena *arena, pd_frame_header *out_header,
                            pd_bytes *out_body);
// Any bytes may be given. The message borrows from `frame`. Another version fails with PD_ERROR_UNSUPPORTED.
pd_status pd_message_decode(pd_bytes frame, pd_arena *arena, pd_message *out_message);

// The first borrows from `failure`. The second always returns a failure.
pd_problems pd_problems_from_failure(const pd_failure *failure, pd_arena *arena);
pd_status pd_problems_to_failure(const pd_problems *problems);
