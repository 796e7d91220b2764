// Ordering a block's tasks for less memory. A loop that frees more than it takes runs as soon as it can, and not where
// the program has it. So each weight is updated as soon as its gradient exists, which is then still in the cache.
// One whose gradient is exchanged is updated while the later exchanges go on.
#include "worker/backends/native/compile/compiler.h"

enum { NEGLIGIBLE_BYTES = 64 };

typedef struct task_state task_state;
typedef PD_VECTOR(task_state *) task_states;

typedef struct value_state {
    int64_t size_bytes;
    task_state *maker;
    task_states readers;
    size_t waiting_readers;
    bool is_returned;
    const struct value_state *replaces; // The argument whose storage it is returned in.
} value_state;

struct task_state {
    pd_task *task;
    PD_VECTOR(value_state *) reads, results;
    size_t waiting_reads;
    size_t last_exchange; // The last that it reads a result of, counted from 1.
    size_t exchange;      // Its own number, if it is one.
    double work;          // The bytes that it touches.
    double end_time;      // Of an exchange that has started.
    bool is_done;
};

typedef struct {
    pd_compiler *c;
    pd_map values;
    task_states candidates;
    task_states exchanges;
    size_t awaited_count; // Exchanges end in order, and the tasks so far have waited for this many.
    pd_tasks order;
    // A guess at the times, in units of work, for a link that is as busy as the core.
    double now, link_free_time, time_per_byte;
    size_t started_count, ended_count;
} orderer;

static value_state *state_of(orderer *o, const pd_fact *fact) {
    value_state *state = pd_map_get(&o->values, fact);
    if (!state) {
        state = PD_NEW(o->c->arena, value_state, 1);
        state->size_bytes = pd_value_bytes(fact->value);
        pd_map_put(&o->values, fact, state);
    }
    return state;
}

static void describe_task(orderer *o, task_state *t, const pd_block *block) {
    pd_arena *arena = o->c->arena;
    for (size_t k = 0; k < t->task->reads.count; k++) {
        const pd_fact *fact = t->task->reads.items[k].fact;
        value_state *value = state_of(o, fact);
        bool is_listed = value->readers.count > 0 && value->readers.items[value->readers.count - 1] == t;
        if (is_listed || pd_value_block(fact->value) != block)
            continue;
        PD_PUSH(arena, t->reads, value);
        PD_PUSH(arena, value->readers, t);
        value->waiting_readers++;
        t->work += (double)value->size_bytes;
        t->waiting_reads += value->maker != NULL;
        t->last_exchange = PD_MAX(t->last_exchange, value->maker ? value->maker->exchange : 0);
    }
    for (size_t k = 0; k < t->task->ops.count; k++) {
        const pd_op *op = t->task->ops.items[k];
        if (!t->exchange && pd_op_has_trait(op, PD_TRAIT_COLLECTIVE)) {
            PD_PUSH(arena, o->exchanges, t);
            t->exchange = o->exchanges.count;
        }
        for (size_t r = 0; r < op->result_count; r++) {
            value_state *value = state_of(o, pd_fact_of(o->c, op->results[r]));
            value->maker = t;
            t->work += (double)value->size_bytes;
            PD_PUSH(arena, t->results, value);
        }
    }
}

// What comes between an exchange and its first reader overlaps with it, so no reader is brought forward to wait.
static bool is_worth_running_early(const orderer *o, const task_state *t) {
    if (t->task->kind != PD_TASK_LOOP || t->is_done || t->waiting_reads > 0 || t->last_exchange > o->awaited_count)
        return false;
    int64_t taken = 0, freed = 0;
    for (size_t k = 0; k < t->reads.count; k++)
        if (t->reads.items[k]->waiting_readers == 1 && !t->reads.items[k]->is_returned)
            freed += t->reads.items[k]->size_bytes;
    for (size_t k = 0; k < t->results.count; k++) {
        const value_state *result = t->results.items[k], *old = result->replaces;
        // While another task needs the old value, the new one would have to be made elsewhere and copied.
        for (size_t r = 0; old && r < old->readers.count; r++)
            if (old->readers.items[r] != t && !old->readers.items[r]->is_done)
                return false;
        taken += result->is_returned || result->readers.count > 0 ? result->size_bytes : 0;
    }
    return taken < freed || taken <= NEGLIGIBLE_BYTES;
}

static pd_opcode opcode_of(const task_state *t) { return t->task->ops.items[0]->code; }

static double exchanged_bytes(const task_state *t) {
    double read_bytes = 0, result_bytes = 0;
    for (size_t k = 0; k < t->reads.count; k++)
        read_bytes += (double)t->reads.items[k]->size_bytes;
    for (size_t k = 0; k < t->results.count; k++)
        result_bytes += (double)t->results.items[k]->size_bytes;
    return opcode_of(t) == PD_OP_HLO_ALL_REDUCE ? read_bytes + result_bytes : PD_MAX(read_bytes, result_bytes);
}

static void pass_time(orderer *o, task_state *t) {
    if (!t->exchange) {
        o->now += t->work;
        return;
    }
    // The weight that a reduce-scatter updates may be gathered right after it (gather_early.c).
    double size_bytes = exchanged_bytes(t) * (opcode_of(t) == PD_OP_HLO_REDUCE_SCATTER ? 2 : 1);
    t->end_time = o->link_free_time = PD_MAX(o->now, o->link_free_time) + size_bytes * o->time_per_byte;
    o->started_count = t->exchange;
}

static void run(orderer *o, task_state *t) {
    t->is_done = true;
    pass_time(o, t);
    PD_PUSH(o->c->arena, o->order, t->task);
    for (size_t k = 0; k < t->reads.count; k++) {
        value_state *value = t->reads.items[k];
        if (--value->waiting_readers == 1)
            for (size_t r = 0; r < value->readers.count; r++)
                PD_PUSH(o->c->arena, o->candidates, value->readers.items[r]);
    }
    for (size_t k = 0; k < t->results.count; k++) {
        task_states readers = t->results.items[k]->readers;
        for (size_t r = 0; r < readers.count; r++)
            if (--readers.items[r]->waiting_reads == 0)
                PD_PUSH(o->c->arena, o->candidates, readers.items[r]);
    }
}

static void run_candidates(orderer *o) {
    for (size_t k = 0; k < o->candidates.count; k++)
        if (is_worth_running_early(o, o->candidates.items[k]))
            run(o, o->candidates.items[k]);
    o->candidates.count = 0;
}

// A task that waits for one exchange waits for all before it, so their readers go first.
static void await_exchanges(orderer *o, size_t count) {
    while (o->awaited_count < count) {
        const task_state *exchange = o->exchanges.items[o->awaited_count++];
        o->now = PD_MAX(o->now, exchange->end_time);
        for (size_t k = 0; k < exchange->results.count; k++)
            for (size_t r = 0; r < exchange->results.items[k]->readers.count; r++)
                PD_PUSH(o->c->arena, o->candidates, exchange->results.items[k]->readers.items[r]);
        run_candidates(o);
    }
}

// A sharded weight is updated once its gradient should have arrived, so that there is time to gather it again.
static void await_ended_scatters(orderer *o) {
    while (o->ended_count < o->started_count && o->exchanges.items[o->ended_count]->end_time <= o->now)
        if (opcode_of(o->exchanges.items[o->ended_count++]) == PD_OP_HLO_REDUCE_SCATTER)
            await_exchanges(o, o->ended_count);
}

pd_tasks pd_release_early(pd_compiler *c, const pd_block *block, pd_tasks tasks, pd_storage *const *arguments,
                          pd_storage *const *results) {
    orderer o = {c, {c->arena}};
    task_state *states = PD_NEW(c->arena, task_state, tasks.count);
    double work = 0, link_bytes = 0;
    for (size_t k = 0; k < tasks.count; k++) {
        states[k].task = tasks.items[k];
        describe_task(&o, &states[k], block);
        PD_PUSH(c->arena, o.candidates, &states[k]);
        if (states[k].exchange)
            link_bytes += exchanged_bytes(&states[k]);
        else
            work += states[k].work;
    }
    o.time_per_byte = work / PD_MAX(link_bytes, 1);
    pd_map occupants = {c->arena};
    for (size_t k = 0; k < block->arguments.count; k++)
        pd_map_put(&occupants, arguments[k], state_of(&o, pd_fact_of(c, block->arguments.items[k])));
    for (size_t k = 0; k < block->last->operand_count; k++) {
        value_state *value = state_of(&o, pd_fact_of(c, pd_op_operand(block->last, k)));
        value->is_returned = true;
        value->replaces = pd_map_get(&occupants, results[k]);
    }
    for (size_t k = 0; k < tasks.count; k++) {
        run_candidates(&o);
        await_ended_scatters(&o);
        await_exchanges(&o, states[k].last_exchange);
        if (!states[k].is_done)
            run(&o, &states[k]);
    }
    return o.order;
}
