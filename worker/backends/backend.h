// backend.h: what a worker needs of the thing that compiles programs and drives its devices.
// `compile` and `finish` may run on any thread, beside the rest; all else is called from one thread at a time.
#pragma once

#include "compile_cache/executable.h"
#include "wire/kv_store.h"
#include "worker/collectives.h"

// A back end's own struct starts with a pd_backend. The others are wholly its own.
typedef struct pd_backend {
    const struct pd_backend_class *functions;
} pd_backend;
typedef struct pd_loaded pd_loaded;
typedef struct pd_buffer pd_buffer;
typedef struct pd_work pd_work;

typedef struct {
    int32_t core_count; // The devices of this host that will be used, numbered from 0.
    int32_t cpu_count;  // The CPUs that this host may keep busy; 0 if it shares one. With more cores, nothing may spin.
    pd_backend_choice choice;
    pd_spread spread;
    int32_t host;
    int32_t plan_number;
    pd_kv_client *kv_store; // It outlives the back end. May be null for the only host.
    pd_backend *sibling;    // That of the same class which serves an earlier Plan on these devices, or null.
} pd_backend_options;

typedef struct {
    int32_t core;
    int32_t member; // Its position in the whole launch: replica * partition_count + partition.
    pd_loaded *program;
    pd_buffer *const *arguments;
    pd_buffer *const *results; // An aliased result is the very buffer of its argument.
    // If not null, a back end that can do so stores here the source of the kernel that the call is in.
    const pd_location *_Atomic *place;
} pd_backend_call;

// One run of a kernel, a product or a collective. The strings live as long as the loaded program.
typedef struct {
    const char *name; // Such as "dot_general 256x1024xf32". Its address tells it from the program's other kernels.
    pd_location location;
    int64_t begin_ns; // By pd_clock_now_ns.
    int64_t end_ns;
    bool is_collective;
} pd_kernel_run;

// A back end may postpone the end of some updates of aliased arguments, so that their exchanges overlap the start of
// the next step, and may do some of that step's. Its next launch must then be of the same calls with the same results,
// and those are not to be used before.
typedef enum {
    PD_LAUNCH_WHOLE,
    PD_LAUNCH_URGENT,    // It may postpone. This changes the order of collectives, so all hosts ask for it or none.
    PD_LAUNCH_POSTPONED, // Only what the last launch has left, with which the other two also start.
} pd_launch_part;

// This host's part of a launch. No two calls have one core.
typedef struct {
    const pd_backend_call *calls;
    size_t call_count;
    pd_collectives *collectives;   // Null if the launch has one member in all.
    const atomic_bool *is_aborted; // May be null. Once it is true, a long-running call fails with PD_ERROR_CANCELLED.
    // If not null, this is called on a call's own thread after each kernel.
    void (*observe)(void *context, const pd_backend_call *call, const pd_kernel_run *run);
    void *observe_context;
    size_t argument_count; // Of the first call, and of every call of a bound Plan (coordinator/binding.h).
    size_t result_count;
    int32_t id; // Positive, the same on every host, and unlike that of the launches around it.
    // Performs a host transfer (ir/markers.h) on the call's own thread: takes the tensor, or fills it and only then
    // returns. A failure ends the call. If this is null, a program with such a transfer fails.
    pd_failure *(*host_transfer)(void *context, const pd_backend_call *call, int64_t channel, bool is_send,
                                 const pd_tensor *tensor);
    void *host_transfer_context;
    bool forbids_overlap; // No exchange may run in the background. All hosts say so or none.
    pd_launch_part part;  // Whole unless the back end can postpone.
} pd_launch;

typedef struct pd_backend_class {
    const char *name;
    pd_failure *(*create)(const pd_backend_options *options, pd_backend **out_backend);
    void (*destroy)(pd_backend *backend);
    // What code for this host must be compiled for. The strings live as long as the back end.
    pd_target (*target)(const pd_backend *backend);

    // Compiles the text of a pd_plan_program for `target`, which may be another host's. What is unsupported is
    // refused by name and location.
    pd_failure *(*compile)(pd_backend *backend, pd_bytes program, const pd_target *target, pd_arena *arena,
                           pd_executable *out_executable);
    // The loaded program does not depend on `executable`, and any number of cores may run it at once.
    pd_failure *(*load)(pd_backend *backend, const pd_executable *executable, pd_loaded **out_program);
    void (*unload)(pd_backend *backend, pd_loaded *program);

    // A buffer of zeros, on the CPU for core -1. `layout` is null for row-major, or that of the first argument it will
    // be passed as. A buffer in any layout may be passed to any program, at the cost of a conversion.
    pd_failure *(*create_buffer)(pd_backend *backend, int32_t core, const pd_shape *shape, const char *layout,
                                 pd_buffer **out_buffer);
    // Whether a buffer that is made with this layout differs from one made with none. If this is null, any may.
    bool (*heeds_layout)(const char *layout);
    void (*destroy_buffer)(pd_backend *backend, pd_buffer *buffer);
    pd_failure *(*write)(pd_backend *backend, const pd_tensor *source, pd_buffer *target, const pd_region_copy *copy);
    pd_failure *(*read)(pd_backend *backend, pd_buffer *source, const pd_tensor *target, const pd_region_copy *copy);
    // The buffer's own bytes, until the next execute or read, if they are in host memory and row-major; otherwise null.
    void *(*host_data)(pd_backend *backend, pd_buffer *buffer);

    // Runs the calls side by side. What comes after sees their results. If one fails, the collectives are aborted.
    pd_failure *(*execute)(pd_backend *backend, const pd_launch *launch);
    // Null unless the back end runs exchanges in the background. Gives a digest of which, or 0 if it has no exchange.
    uint64_t (*overlapping)(const pd_loaded *program);
    // Null unless the back end can postpone. Gives a digest of the order of exchanges in an urgent launch of the
    // program, or 0 if that is no different from a whole one.
    uint64_t (*postponing)(const pd_loaded *program);

    // The rest are null unless the back end is asynchronous: its buffers are on a device, and `execute` returns before
    // its work is done. This is `read`, but fills its target only by the end of that work.
    pd_failure *(*begin_read)(pd_backend *backend, pd_buffer *source, const pd_tensor *target,
                              const pd_region_copy *copy);
    // Gives all that has begun since the last call, which must go to `finish`.
    pd_work *(*take_work)(pd_backend *backend);
    // Waits for the work, reports what has failed, and frees it.
    pd_failure *(*finish)(pd_backend *backend, pd_work *work);
    // Copies a whole buffer to one of the same shape, on the same core or another, without the host's memory.
    pd_failure *(*duplicate)(pd_backend *backend, pd_buffer *source, pd_buffer *target);
} pd_backend_class;

extern const pd_backend_class pd_backend_native;
extern const pd_backend_class pd_backend_pjrt;
