// Grouping a block's ops into tasks, in one pass. A value is computed inside its users unless that would repeat much
// work or traffic. Each other value starts a task, which joins those that loop over the same elements: either they
// move down to it, if nothing has read them yet, or it moves up to them.
#include "worker/backends/native/compile/compiler.h"

// These bound a kernel, and with it the compiler's recursion and LLVM's time.
enum {
    LARGEST_EXPRESSION = 120,
    MOST_EXPRESSION_READS = 16,
    LARGEST_TASK = 320,
    MOST_TASK_READS = 24,
    MOST_TASK_FOLDS = 6
};
enum { CHEAP = 8, LARGEST_POOLED_SPLAT_BYTES = 256 };
// An exchange of this size is worth its latency, and starting it now lets it overlap with the steps that follow.
enum { FULL_BUCKET_ELEMENTS = 1 << 18 };

typedef struct {
    pd_compiler *c;
    const pd_block *block;
    pd_tasks order;      // A task is where its `position` says, and leaves stale entries as it moves.
    pd_task *all_reduce; // The latest, unless another collective has come since.
    int64_t op_count;    // The tasks so far that are of the kind PD_TASK_OP.
    pd_ints ops_before;  // That count at each position.
} fuser;

// Each list is filled in one go, so a fact need only remember the last that it was put in.
static void add_read(pd_compiler *c, pd_reads *reads, pd_fact *fact, bool is_aligned) {
    if (fact->listed_in == reads && fact->listed_at < reads->count && reads->items[fact->listed_at].fact == fact) {
        reads->items[fact->listed_at].is_aligned &= is_aligned;
        return;
    }
    fact->listed_in = reads;
    fact->listed_at = reads->count;
    PD_PUSH(c->arena, *reads, {fact, is_aligned});
}

static int own_cost(const pd_op *op) {
    switch (op->code) {
    case PD_OP_HLO_DIVIDE:
    case PD_OP_HLO_SQRT:
    case PD_OP_HLO_PAD: return 4;
    case PD_OP_HLO_ABS:
    case PD_OP_HLO_NEGATE:
    case PD_OP_HLO_NOT:
    case PD_OP_HLO_CONVERT:
    case PD_OP_HLO_COMPLEX:
    case PD_OP_HLO_REAL:
    case PD_OP_HLO_IMAG:
    case PD_OP_HLO_BITCAST_CONVERT:
    case PD_OP_HLO_ADD:
    case PD_OP_HLO_SUBTRACT:
    case PD_OP_HLO_MULTIPLY:
    case PD_OP_HLO_MAXIMUM:
    case PD_OP_HLO_MINIMUM:
    case PD_OP_HLO_AND:
    case PD_OP_HLO_OR:
    case PD_OP_HLO_XOR:
    case PD_OP_HLO_SHIFT_LEFT:
    case PD_OP_HLO_SHIFT_RIGHT_ARITHMETIC:
    case PD_OP_HLO_SHIFT_RIGHT_LOGICAL:
    case PD_OP_HLO_COMPARE:
    case PD_OP_HLO_SELECT:
    case PD_OP_HLO_CLAMP:
    case PD_OP_HLO_DYNAMIC_SLICE: return 1;
    default: return pd_op_only_moves(op) ? 0 : 2 * CHEAP;
    }
}

// Fills in what it takes to compute the op from stored values.
static void gather_expression(pd_compiler *c, const pd_op *op, pd_fact *out) {
    out->cost = own_cost(op);
    out->size = 1;
    for (size_t k = 0; k < op->operand_count; k++) {
        pd_fact *operand = pd_fact_of(c, pd_op_operand(op, k));
        pd_operand_use use = pd_operand_use_of(op, k);
        bool is_aligned = use == PD_OPERAND_ALIGNED || use == PD_OPERAND_OVERWRITTEN;
        if (operand->is_stored) {
            if (!pd_value_splat(operand->value) || use >= PD_OPERAND_MEMORY)
                add_read(c, &out->reads, operand, is_aligned);
            continue;
        }
        for (size_t r = 0; r < operand->reads.count; r++)
            add_read(c, &out->reads, operand->reads.items[r].fact, is_aligned && operand->reads.items[r].is_aligned);
        int times = op->code == PD_OP_HLO_GATHER && k == 1 ? PD_MAX(1, pd_hlo_index_dims(op).index_map.count) : 1;
        out->cost = PD_MIN(out->cost + times * operand->cost, LARGEST_TASK);
        out->size = PD_MIN(out->size + times * operand->size, LARGEST_TASK);
    }
    if (op->region_count > 0) {
        out->size += op->code == PD_OP_HLO_MAP ? (int)pd_op_nested(op, c->arena).count : 0;
        pd_values captures = pd_op_captures(op, c->arena);
        for (size_t k = 0; k < captures.count; k++)
            if (pd_fact_of(c, captures.items[k])->is_stored)
                add_read(c, &out->reads, pd_fact_of(c, captures.items[k]), false);
    }
}

// Computing it again takes little arithmetic, and no more traffic than reading it would.
static bool is_cheap(const pd_fact *fact) {
    int large_reads = 0;
    int64_t count = pd_value_element_count(fact->value);
    for (size_t k = 0; k < fact->reads.count; k++)
        large_reads += count > 1 && 4 * pd_value_element_count(fact->reads.items[k].fact->value) > count;
    return fact->cost <= CHEAP && large_reads <= 1;
}

// As a loss picks its labels' logits. Taken at once, they do not keep the rest from being overwritten or freed.
static bool picks_few_of_many(const pd_op *op) {
    enum { MANY_ELEMENTS = 1 << 17, FEW_RATIO = 64 };
    if (op->code != PD_OP_HLO_GATHER)
        return false;
    const pd_value *whole = pd_op_operand(op, 0);
    int64_t count = pd_value_element_count(whole);
    return whole->op && count >= MANY_ELEMENTS && pd_value_element_count(op->results[0]) <= count / FEW_RATIO;
}

static bool should_store(pd_compiler *c, const pd_op *op, const pd_fact *fact) {
    if (op->code == PD_OP_HLO_CONSTANT)
        return fact->needs_memory && pd_value_splat(fact->value) &&
               pd_value_bytes(fact->value) > LARGEST_POOLED_SPLAT_BYTES;
    if (fact->needs_memory || fact->size > LARGEST_EXPRESSION || fact->reads.count > MOST_EXPRESSION_READS)
        return true;
    // A part of something that is updated later is taken now, so that the update can be in place.
    bool takes_part =
        op->code == PD_OP_HLO_DYNAMIC_SLICE || op->code == PD_OP_HLO_GATHER || op->code == PD_OP_HLO_SLICE;
    if (takes_part && pd_fact_of(c, pd_op_operand(op, 0))->is_updated)
        return true;
    if (picks_few_of_many(op))
        return true;
    if (pd_op_only_moves(op))
        return false;
    if (fact->is_repeated && pd_value_element_count(fact->value) > 1)
        return true;
    return (fact->is_repeated || fact->evaluation_count > 1) && !is_cheap(fact);
}

static pd_task *current(pd_task *task) {
    while (task && task->merged_into)
        task = task->merged_into;
    return task;
}

static pd_task *in_block(const fuser *f, pd_task *task) {
    task = current(task);
    return task && task->ops.items[0]->block == f->block ? task : NULL;
}

static int fold_count(const pd_task *task) {
    int count = 0;
    for (size_t k = 0; k < task->ops.count; k++)
        count += task->ops.items[k]->code == PD_OP_HLO_REDUCE;
    return count;
}

static bool is_ordered(const pd_task *task) {
    const pd_op *op = task->ops.items[0];
    return op->code == PD_OP_HLO_REDUCE && pd_commutative_reducer(op->regions[0]) == PD_OP_OTHER;
}

static bool spaces_agree(pd_ints a, pd_ints b) {
    return a.count == 0 || b.count == 0 ||
           pd_dims_equal(pd_dims_from(a.items, a.count), pd_dims_from(b.items, b.count));
}

// Whether `later` could be computed in the same iterations as `earlier`.
static bool can_share_loops(const pd_task *earlier, const pd_task *later) {
    if (!earlier || earlier == later || earlier->kind != PD_TASK_LOOP ||
        earlier->element_count != later->element_count || !spaces_agree(earlier->space, later->space) ||
        is_ordered(earlier) || is_ordered(later) || earlier->size + later->size > LARGEST_TASK ||
        earlier->reads.count + later->reads.count > MOST_TASK_READS ||
        fold_count(earlier) + fold_count(later) > MOST_TASK_FOLDS)
        return false;
    for (size_t k = 0; k < later->reads.count; k++) {
        pd_read read = later->reads.items[k];
        if (current(read.fact->task) == earlier && (!read.is_aligned || read.fact->value->op->code == PD_OP_HLO_REDUCE))
            return false;
    }
    return true;
}

static void merge(pd_compiler *c, pd_task *earlier, pd_task *later) {
    later->merged_into = earlier;
    for (size_t k = 0; k < later->ops.count; k++) {
        PD_PUSH(c->arena, earlier->ops, later->ops.items[k]);
        pd_fact_of(c, later->ops.items[k]->results[0])->task = earlier;
    }
    // An all-reduce reads nothing in place, so its list may repeat itself and need not be gone through again.
    for (size_t k = 0; k < earlier->reads.count && earlier->kind == PD_TASK_LOOP; k++) {
        earlier->reads.items[k].fact->listed_in = &earlier->reads;
        earlier->reads.items[k].fact->listed_at = k;
    }
    for (size_t k = 0; k < later->reads.count; k++)
        if (current(later->reads.items[k].fact->task) != earlier)
            add_read(c, &earlier->reads, later->reads.items[k].fact, later->reads.items[k].is_aligned);
    earlier->size += later->size;
    earlier->space = earlier->space.count > 0 ? earlier->space : later->space;
}

// The tasks that make or last read the `index / 2`th value that `task` reads.
static pd_task *neighbour(const fuser *f, pd_reads reads, size_t index) {
    pd_read read = reads.items[index / 2];
    return read.is_aligned ? in_block(f, index % 2 == 0 ? read.fact->task : read.fact->last_reader) : NULL;
}

static bool has_all_it_reads(const fuser *f, const pd_task *task, const pd_task *host) {
    for (size_t k = 0; k < task->reads.count; k++) {
        const pd_task *maker = in_block(f, task->reads.items[k].fact->task);
        if (maker && maker->position > host->position)
            return false;
    }
    return true;
}

// A large value that moved far up would be kept all that time, and rewrite/recompute.c may have put it late on purpose.
static bool is_too_far_up(const fuser *f, const pd_task *task, const pd_task *host) {
    enum { LARGE_ELEMENTS = 1 << 17 };
    bool stores_much = task->space.count == 0 && task->element_count >= LARGE_ELEMENTS;
    return stores_much && f->op_count - f->ops_before.items[host->position] >= 2;
}

static void put_last(fuser *f, pd_task *task) {
    task->position = f->order.count;
    PD_PUSH(f->c->arena, f->order, task);
    PD_PUSH(f->c->arena, f->ops_before, f->op_count);
    f->op_count += task->kind == PD_TASK_OP;
}

static void place_loop(fuser *f, pd_task *task) {
    pd_reads reads = task->reads;
    bool has_merged = false;
    for (size_t k = 0; k < 2 * reads.count; k++) {
        pd_task *other = neighbour(f, reads, k);
        if (can_share_loops(other, task) && !other->is_fixed) {
            merge(f->c, other, task);
            task = other;
            has_merged = true;
        }
    }
    for (size_t k = 0; k < 2 * reads.count && !has_merged; k++) {
        pd_task *other = neighbour(f, reads, k);
        if (can_share_loops(other, task) && has_all_it_reads(f, task, other) && !is_too_far_up(f, task, other)) {
            merge(f->c, other, task);
            return;
        }
    }
    put_last(f, task);
}

static bool same_exchange(const pd_op *a, const pd_op *b) {
    return pd_value_dtype(a->results[0]) == pd_value_dtype(b->results[0]) &&
           pd_op_int(a, "reduce", 0) == pd_op_int(b, "reduce", 0) &&
           pd_op_int(a, "group_size", 0) == pd_op_int(b, "group_size", 0) &&
           pd_attr_equal(pd_op_attr(a, "members"), pd_op_attr(b, "members"));
}

static void place_all_reduce(fuser *f, pd_task *task) {
    bool may_merge = !pd_op_attr(task->ops.items[0], PD_ATTR_NAME_UNMERGED);
    pd_task *open = may_merge ? f->all_reduce : NULL;
    if (open && !open->is_fixed && same_exchange(open->ops.items[0], task->ops.items[0]) &&
        open->element_count < FULL_BUCKET_ELEMENTS &&
        (task->reads.count == 0 || current(task->reads.items[0].fact->task) != open)) {
        open->element_count += task->element_count;
        merge(f->c, open, task);
        task = open;
    }
    f->all_reduce = may_merge ? task : NULL;
    put_last(f, task);
}

static pd_ints reduction_space(pd_compiler *c, const pd_op *op) {
    pd_dims dims = pd_value_dims(pd_op_operand(op, 0)), axes = pd_op_dims(op, "dimensions");
    pd_ints space = {0};
    for (int axis = 0; axis < dims.count; axis++) {
        int64_t size = pd_dims_find(axes, axis) >= 0 ? -dims.at[axis] : dims.at[axis];
        if (space.count > 0 && (dims.at[axis] == 1 || (space.items[space.count - 1] < 0) == (size < 0)))
            space.items[space.count - 1] *= dims.at[axis];
        else if (dims.at[axis] > 1)
            PD_PUSH(c->arena, space, size);
    }
    if (space.count == 0)
        PD_PUSH(c->arena, space, 1);
    return space;
}

static void note_reads(fuser *f, pd_task *task, pd_reads reads) {
    for (size_t k = 0; k < reads.count; k++) {
        pd_fact *fact = reads.items[k].fact;
        pd_task *maker = in_block(f, fact->task), *reader = in_block(f, fact->last_reader);
        if (maker == task)
            continue;
        if (maker)
            maker->is_fixed = true;
        if (reader && task->kind == PD_TASK_OP && reads.items[k].is_aligned)
            reader->is_fixed = true; // It must stay ahead of being overwritten.
        if (fact->is_updated && !reads.items[k].is_aligned)
            task->is_fixed = true; // So must each of several that read parts of it.
        fact->last_reader = task;
    }
}

static void add_task(fuser *f, pd_op *op, const pd_fact *expression) {
    pd_compiler *c = f->c;
    bool reduces = op->code == PD_OP_HLO_REDUCE;
    pd_task *task = PD_NEW(c->arena, pd_task, 1);
    task->kind = reduces || pd_op_is_fusible(op)    ? PD_TASK_LOOP
                 : op->code == PD_OP_HLO_ALL_REDUCE ? PD_TASK_ALL_REDUCE
                                                    : PD_TASK_OP;
    PD_PUSH(c->arena, task->ops, op);
    for (size_t k = 0; k < expression->reads.count; k++)
        PD_PUSH(c->arena, task->reads, expression->reads.items[k]);
    task->size = expression->size;
    if (task->kind != PD_TASK_OP)
        task->element_count = pd_value_element_count(reduces ? pd_op_operand(op, 0) : op->results[0]);
    if (reduces)
        task->space = reduction_space(c, op);
    for (size_t k = 0; k < op->result_count; k++) {
        pd_fact_of(c, op->results[k])->is_stored = true;
        pd_fact_of(c, op->results[k])->task = task;
    }
    if (task->kind == PD_TASK_LOOP) {
        place_loop(f, task);
        current(task)->is_fixed |= picks_few_of_many(op);
    } else if (task->kind == PD_TASK_ALL_REDUCE) {
        place_all_reduce(f, task);
    } else {
        bool may_communicate = pd_op_has_trait(op, PD_TRAIT_COLLECTIVE) || pd_op_is_control_flow(op);
        f->all_reduce = may_communicate ? NULL : f->all_reduce;
        put_last(f, task);
    }
    note_reads(f, current(task), expression->reads);
}

pd_tasks pd_fuse(pd_compiler *c, const pd_block *block) {
    pd_find_usage(c, block);
    fuser f = {c, block};
    for (size_t k = 0; k < block->arguments.count; k++)
        pd_fact_of(c, block->arguments.items[k])->is_stored = true;
    for (pd_op *op = block->first; op != block->last; op = op->next) {
        if (op->code == PD_OP_HLO_RESHAPE)
            continue;
        bool is_fusible = pd_op_is_fusible(op);
        pd_fact *expression = is_fusible ? pd_fact_of(c, op->results[0]) : PD_NEW(c->arena, pd_fact, 1);
        gather_expression(c, op, expression);
        if (!is_fusible || should_store(c, op, expression))
            add_task(&f, op, expression);
    }
    pd_tasks tasks = {0};
    for (size_t k = 0; k < f.order.count; k++)
        if (f.order.items[k]->position == k && !f.order.items[k]->merged_into)
            PD_PUSH(c->arena, tasks, f.order.items[k]);
    return tasks;
}
