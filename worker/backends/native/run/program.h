// program.h: a loaded executable, and running it on one core.
#pragma once

#include "worker/backends/native/llvm/objects.h"
#include "worker/backends/native/routine.h"
#include "worker/backends/native/run/buffer.h"
#include "worker/backends/native/run/pool.h"
#include "worker/collectives/background.h"

typedef struct {
    const pd_routine *routine;
    const void *settings;
    pd_prepared_call prepared;
} pd_loaded_call;

struct pd_loaded {
    pd_arena *arena;
    pd_schedule schedule;
    pd_linked_code *code;
    pd_kernel_function **kernels;
    pd_loaded_call *calls; // By step.
    const pd_argument_layout **argument_layouts;
    pd_pages constants;
    size_t most_places;        // Of any step.
    size_t task_scratch_bytes; // The most that a task of any call needs, in whole cache lines.
};

pd_status pd_loaded_create(const pd_executable *executable, pd_linker *linker, pd_loaded **out_program);
void pd_loaded_destroy(pd_loaded **program);

// What a core keeps from one call to the next. It grows to suit the largest program. Start it zeroed.
typedef struct {
    int thread_count; // For the present call.
    pd_pool *pool;
    pd_background *background;
    pd_pages scratch, pointers;
    pd_pages task_scratch, trips; // Each has an equal part for each thread.
    pd_pages converted;           // Arguments that came in another layout than the program's.
    pd_pages lasting;             // For postponed steps.
    size_t postponed_left;        // Of those that the last call left, the last so many have yet to run.
    uint64_t overlapped_count;    // Of the exchanges that may overlap, in this call.
    size_t early_done;            // Of the early steps, in this call.
    bool has_gathered;            // The last call did its early steps, and nothing has happened since.
    int64_t numbers_used;         // For background jobs, by earlier calls: one for each step and each postponed one.
} pd_workspace;

// A list of bases and one of places, in whole cache lines. The core has the first, and each thread's trips another.
static inline size_t pd_pointer_count(const pd_loaded *program) {
    return (pd_schedule_base_count(&program->schedule) + program->most_places + 7) / 8 * 8;
}

// Makes room for a call, and puts its bases at the start of `pointers`.
pd_status pd_workspace_bind(pd_workspace *space, const pd_backend_call *call, bool postpones);
void pd_workspace_release(pd_workspace *space);
// Gives back the memory that the workspace may hold only for the sake of this program.
void pd_workspace_forget(pd_workspace *space, const pd_loaded *program);

pd_status pd_run_call(const pd_launch *launch, const pd_backend_call *call, pd_workspace *space);

// These run one step, given its places. `is_early` says that it is done for the next call.
pd_status pd_run_exchange(const pd_launch *launch, const pd_backend_call *call, size_t index, void *const *places,
                          int64_t job_number, bool is_early, pd_workspace *space);
void pd_run_sort(const pd_sort *sort, pd_kernel_function *comparator, void *const *places, size_t place_count);
