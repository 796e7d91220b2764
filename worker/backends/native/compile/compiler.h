// compiler.h: what the stages of compiling share. Fusion groups a block's ops into tasks; lowering places each task's
// results and turns it into steps, with kernels made by evaluating the ops at an index.
#pragma once

#include "worker/backends/native/rewrite/rewrite.h"

typedef struct pd_task pd_task;
typedef struct pd_fact pd_fact;

// Memory for one value at a time. A task's index in its block, from 1, is its time.
typedef struct pd_storage {
    struct pd_storage *parent; // What this is part of, if anything.
    int32_t base;
    int64_t offset; // In the parent or the base. Scratch is given offsets last of all.
    int64_t size_bytes;
    size_t first_step, end_step; // When scratch is in use.
    int32_t lasting_base;        // The base of its own that scratch has if a postponed step uses it, or else 0.
    bool is_updated_argument;    // It is an argument and a result.

    const pd_block *owner; // The block that may overwrite it; null for none.
    bool is_reserved;      // It is meant for a particular value.
    const pd_fact *occupant;
    int busy_until;
} pd_storage;

typedef PD_VECTOR(pd_storage *) pd_storages;

typedef struct {
    pd_storage *storage;
    int64_t offset;
} pd_place;

typedef PD_VECTOR(pd_place) pd_places;

typedef struct {
    pd_fact *fact;
    bool is_aligned; // Each element is read only to make the result's element at the same position.
} pd_read;

typedef PD_VECTOR(pd_read) pd_reads;

// What is known of a value and of all its reshapes.
struct pd_fact {
    pd_value *value;
    // How it is used.
    int evaluation_count;
    bool needs_memory;
    bool is_repeated; // Some user takes an element many times.
    bool is_updated;  // Some user would overwrite part of it.

    // A value is either computed wherever it is used, from `reads`, or is stored.
    bool is_stored;
    pd_reads reads;
    int cost, size; // The arithmetic and the ops of computing it.
    pd_task *task;
    pd_task *last_reader;
    const pd_reads *listed_in;
    size_t listed_at;

    int last_read;    // 0 if only its own task reads it, and then it need not reach memory after all.
    pd_storage *wish; // Where it would otherwise be copied to.
    pd_storage *storage;
};

typedef enum {
    PD_TASK_LOOP,       // Element-wise values and reductions over one space, in one kernel.
    PD_TASK_ALL_REDUCE, // All-reduces in one exchange.
    PD_TASK_OP,         // Any other op, alone.
} pd_task_kind;

struct pd_task {
    pd_task_kind kind;
    pd_ops ops; // Those whose results it stores.
    pd_reads reads;
    int64_t element_count;
    pd_ints space; // The sizes of its loops, negative where they are reduced. Empty if it reduces nothing.
    int size;
    size_t position;
    bool is_fixed; // Something depends on where it is, so it cannot move down.
    pd_task *merged_into;
    pd_storage *bucket;
};

typedef PD_VECTOR(pd_task *) pd_tasks;

typedef struct {
    pd_native_step step;
    pd_places places;
} pd_planned_step;

typedef struct {
    pd_arena *arena;
    const pd_machine *machine;
    pd_map facts;
    PD_VECTOR(pd_planned_step) steps;
    pd_storages scratch;
    pd_storages lasting; // The homes of the schedule's.
    int64_t trip_bytes;  // The most that a trip of any for_each keeps.
    PD_VECTOR(pd_fact *) constants;
    int64_t constant_bytes;
    PD_VECTOR(pd_kernel *) kernels; // Each with an arena of its own.
    pd_map kernel_numbers;          // By signature.
    const char *step_name;          // For the steps being added.
    pd_location step_location;
} pd_compiler;

// compile.c

pd_compiler pd_compiler_make(const pd_machine *machine);
void pd_compiler_release(pd_compiler *c);
// Rewrites the module's entry function and plans its steps. No scratch is packed yet, and no code generated.
pd_status pd_lower_program(pd_compiler *c, pd_module *module, pd_schedule *out_schedule);

// support.c

pd_status pd_check_compilable(const pd_op *function, pd_arena *arena);

// usage.c

pd_fact *pd_fact_of(pd_compiler *c, pd_value *value);
// Whether each element of the op's result can be computed alone, inside any kernel.
bool pd_op_is_fusible(const pd_op *op);
bool pd_op_only_moves(const pd_op *op);

typedef enum {
    PD_OPERAND_ALIGNED,
    PD_OPERAND_MOVED,    // Elements are taken about once each, in another order.
    PD_OPERAND_REPEATED, // Also where there is padding, around which arithmetic would not vectorise well.
    PD_OPERAND_MEMORY,
    PD_OPERAND_OVERWRITTEN, // In memory, which may become the result's.
} pd_operand_use;

pd_operand_use pd_operand_use_of(const pd_op *op, size_t index);
// Fills in how each of the block's values is used.
void pd_find_usage(pd_compiler *c, const pd_block *block);

// fusion.c

pd_tasks pd_fuse(pd_compiler *c, const pd_block *block); // In the order that they run.

// release.c

// The same tasks, with those that free memory as early as they can be. The storage is as for pd_lower_block.
pd_tasks pd_release_early(pd_compiler *c, const pd_block *block, pd_tasks tasks, pd_storage *const *arguments,
                          pd_storage *const *results);

// storage.c

pd_storage *pd_storage_root(pd_storage *storage);
int64_t pd_storage_offset(const pd_storage *storage); // In its root.
pd_storage *pd_storage_scratch(pd_compiler *c, int64_t size_bytes, const pd_block *owner);
// Reserved storage within `parent`.
pd_storage *pd_storage_within(pd_compiler *c, pd_storage *parent, int64_t offset, int64_t size_bytes,
                              const pd_block *owner);
pd_storage *pd_storage_of(pd_compiler *c, pd_value *value); // A stored value or a constant.
void pd_storage_occupy(pd_storage *storage, pd_fact *fact, int time);
// Keeps scratch from other uses until the latest step is over.
void pd_storage_touch(pd_compiler *c, pd_storage *storage);
// Finds storage for a result of the task at `time`, which may overwrite any of `reads` that is aligned.
pd_storage *pd_storage_choose(pd_compiler *c, pd_fact *fact, int time, pd_reads reads, bool prefers_reads);

// Returns the new step's index.
size_t pd_add_step(pd_compiler *c, pd_native_step_kind kind, const pd_place *places, size_t place_count,
                   const void *numbers, size_t numbers_bytes);
void pd_add_copy(pd_compiler *c, pd_storage *source, pd_storage *target);

// scratch.c

// Gives all scratch its offsets, and returns the bytes that it takes.
int64_t pd_pack_scratch(pd_compiler *c);
// The first step at which the most scratch is in use.
size_t pd_find_fullest_step(const pd_compiler *c, int64_t *out_bytes);

// lower.c

// Adds the steps of a block, whose arguments are in `arguments`, and which leaves what it returns in `results`. Storage
// may be in both lists.
pd_status pd_lower_block(pd_compiler *c, const pd_block *block, pd_storage *const *arguments,
                         pd_storage *const *results);

// for_each.c

pd_status pd_lower_for_each(pd_compiler *c, const pd_task *task, const pd_op *op);

// evaluate.c

// A kernel being built for a task.
typedef struct {
    pd_compiler *compiler;
    const pd_task *task;
    pd_kernel *kernel;
    pd_places buffers;
    pd_map known;
} pd_evaluator;

pd_evaluator pd_evaluator_begin(pd_compiler *c, const pd_task *task);
// Returns the number of the kernel, or of an equal one, and leaves its buffers in the evaluator.
int64_t pd_evaluator_end(pd_evaluator *ev);
void pd_evaluator_end_as_step(pd_evaluator *ev);
// Returns the buffer for an access. The constant part of the address moves into it, so that kernels which differ only
// there are equal.
int pd_evaluator_bind(pd_evaluator *ev, pd_storage *storage, pd_dtype dtype, const pd_node **address);
const pd_node *pd_evaluator_load(pd_evaluator *ev, pd_storage *storage, pd_dtype dtype, const pd_node *address,
                                 const pd_node *guard);
// The element of `value` at a row-major position. Where `guard` is false, the position may be outside the value.
const pd_node *pd_evaluate(pd_evaluator *ev, pd_value *value, const pd_node *position, const pd_node *guard);
const pd_node *pd_evaluate_scalar(pd_evaluator *ev, pd_value *value);
// Applies a region on scalars.
const pd_node **pd_evaluate_region(pd_evaluator *ev, const pd_block *region, const pd_node *const *arguments);
// For gather and scatter: adds to `indices` the start of the window that the element at `window_indices` is in. Starts
// are clamped so that a window of `sizes` fits, and the guard that is returned is true if none needed that.
const pd_node *pd_evaluate_window_start(pd_evaluator *ev, const pd_op *op, const pd_node *const *window_indices,
                                        const pd_dims *sizes, const pd_node *guard, const pd_node **indices);

// kernels.c and windows.c: each adds the steps of a task whose results have their storage.

void pd_lower_loop(pd_compiler *c, const pd_task *task);
void pd_lower_concatenate(pd_compiler *c, const pd_task *task, const pd_op *op);
void pd_lower_update(pd_compiler *c, const pd_task *task, const pd_op *op);
void pd_lower_scatter(pd_compiler *c, const pd_task *task, const pd_op *op);
void pd_lower_sort_order(pd_compiler *c, const pd_task *task, const pd_op *op);
void pd_lower_contraction(pd_compiler *c, const pd_task *task, const pd_op *op);
void pd_lower_reduce_window(pd_compiler *c, const pd_task *task, const pd_op *op);
void pd_lower_select_and_scatter(pd_compiler *c, const pd_task *task, const pd_op *op);

// Returns the number of a kernel that copies its first buffer, which is row-major, to its second in `layout`.
int64_t pd_lower_layout(pd_compiler *c, const pd_layout *layout, pd_dtype dtype);

// Adds a loop for each size, and returns the position that their counters `out_indices` make.
const pd_node *pd_add_loops(pd_evaluator *ev, const pd_dims *dims, pd_loop_kind kind, const pd_node **out_indices);
void pd_add_fold(pd_evaluator *ev, pd_storage *storage, pd_fold fold); // The storage may be null.
// Adds the folds of a reduce or reduce_window, which take in the operands at `source` where `guard` is true.
void pd_add_reduction(pd_evaluator *ev, const pd_op *op, const pd_node *source, const pd_node *guard,
                      const pd_node *target);
const pd_node *pd_fold_state(pd_evaluator *ev, size_t fold, pd_dtype dtype);
