// Choosing how a kernel's loops map to vector lanes, to unrolled copies and to the nest.
#include "worker/backends/native/kernel/kernel.h"

typedef struct {
    const pd_node *address;
    bool is_store;
} access;

typedef struct {
    pd_kernel *kernel;
    pd_registers registers;
    PD_VECTOR(access) accesses; // Not the folds' stores, which are rare.
    int op_count;
    bool is_ordered; // Some fold must see the reduced loops' iterations in order.
} tiler;

static bool may_vectorize(const tiler *t, int loop) {
    pd_loop_kind kind = t->kernel->loops[loop].kind;
    return kind == PD_LOOP_PARALLEL || (kind == PD_LOOP_REDUCED && !t->is_ordered);
}

// About how many instructions an access takes with the present lanes.
static double access_cost(const tiler *t, const access *a) {
    int64_t width = 1;
    double span = 1;
    bool is_contiguous = true, is_irregular = false;
    for (int loop = t->kernel->loop_count; loop-- > 0;) {
        int lanes = t->kernel->loops[loop].lanes;
        if (lanes == 1 || !(a->address->loops & pd_loop_bit(loop)))
            continue;
        int64_t stride = pd_index_stride(a->address, loop);
        is_irregular |= (pd_index_irregular_loops(a->address) & pd_loop_bit(loop)) != 0;
        is_contiguous &= stride == width;
        span += (stride < 0 ? -(double)stride : (double)stride) * (lanes - 1);
        width *= lanes;
    }
    if (is_contiguous && !is_irregular)
        return (double)pd_ceil_div(width, t->registers.lanes);
    if (!is_irregular && !a->is_store && span <= 4 * (double)width)
        return 2 * (double)pd_ceil_div((int64_t)span, t->registers.lanes);
    return (double)width * (is_irregular ? 4 : a->is_store ? 2.5 : 1);
}

static double cost_per_element(const tiler *t) {
    int64_t width = 1, reduced_width = 1;
    double reduced_steps = 1;
    for (int k = 0; k < t->kernel->loop_count; k++) {
        const pd_loop *loop = &t->kernel->loops[k];
        width *= loop->lanes;
        if (loop->kind == PD_LOOP_REDUCED) {
            reduced_width *= loop->lanes;
            reduced_steps *= (double)loop->extent / loop->lanes;
        }
    }
    double vectors = (double)pd_ceil_div(width, t->registers.lanes), cost = (t->op_count + 1) * vectors;
    for (size_t k = 0; k < t->accesses.count; k++)
        cost += access_cost(t, &t->accesses.items[k]);
    for (size_t k = 0; k < t->kernel->folds.count; k++) {
        access result = {t->kernel->folds.items[k].address, .is_store = true};
        cost += (access_cost(t, &result) + (reduced_width > 1 ? 8 * vectors : 0)) / reduced_steps;
    }
    return cost / (double)width;
}

// Gives `loop` lanes, and with `spreads` also the loops before it for as long as that fills a register better.
static void assign_lanes(tiler *t, int loop, bool spreads) {
    pd_loop *loops = t->kernel->loops;
    for (int k = 0; k < t->kernel->loop_count; k++)
        loops[k].lanes = 1;
    int register_lanes = t->registers.lanes, width = 1;
    for (; loop >= 0 && may_vectorize(t, loop); loop--) {
        int wanted = 1;
        while (width * wanted % register_lanes != 0 && width * wanted * 2 <= 4 * register_lanes)
            wanted *= 2;
        bool is_whole = loops[loop].extent < 2 * wanted && width * loops[loop].extent <= 4 * register_lanes;
        loops[loop].lanes = is_whole ? (int)loops[loop].extent : wanted;
        width *= loops[loop].lanes;
        if (!spreads || !is_whole || width >= register_lanes)
            break;
    }
}

static void choose_lanes(tiler *t) {
    int best_loop = -1;
    bool best_spreads = false;
    double best = cost_per_element(t);
    for (int loop = t->kernel->loop_count; loop-- > 0;) {
        for (int spreads = 0; spreads < 2 && may_vectorize(t, loop); spreads++) {
            assign_lanes(t, loop, spreads);
            double cost = cost_per_element(t);
            if (cost < best * 0.99) {
                best = cost;
                best_loop = loop;
                best_spreads = spreads;
            }
        }
    }
    assign_lanes(t, best_loop, best_spreads);
}

static int64_t vector_steps(const pd_loop *loop) { return loop->extent / loop->lanes; }

// Several accumulators hide the latency of combining, and neighbouring vectors use whole cache lines.
static void unroll_reduction(tiler *t) {
    pd_kernel *kernel = t->kernel;
    int64_t room = PD_MIN(8 / (int64_t)kernel->folds.count, 48 / (t->op_count + (int64_t)t->accesses.count + 1));
    room = PD_MAX(1, PD_MIN(room, 4));
    for (int k = kernel->loop_count; k-- > 0;) {
        pd_loop *loop = &kernel->loops[k];
        if (loop->lanes > 1 && vector_steps(loop) > 1) {
            loop->unroll = (int)pd_divisor_up_to(vector_steps(loop), room);
            return;
        }
    }
}

// Where a load strides across the lanes but runs along another loop, a square of the two is transposed in registers.
static void unroll_transposition(tiler *t) {
    enum { MOST_COPIED_OPS = 24 };
    pd_kernel *kernel = t->kernel;
    int across = -1;
    for (int loop = 0; loop < kernel->loop_count; loop++) {
        if (kernel->loops[loop].kind != PD_LOOP_PARALLEL || (kernel->loops[loop].lanes > 1 && across >= 0))
            return;
        across = kernel->loops[loop].lanes > 1 ? loop : across;
    }
    if (across < 0 || kernel->loops[across].lanes != t->registers.lanes || t->op_count > MOST_COPIED_OPS)
        return;
    for (const access *a = t->accesses.items; a < t->accesses.items + t->accesses.count; a++) {
        for (int loop = 0; loop < kernel->loop_count; loop++) {
            if (!a->is_store && loop != across && pd_index_stride(a->address, loop) == 1 &&
                pd_index_stride(a->address, across) > 1 && kernel->loops[loop].extent >= t->registers.lanes) {
                kernel->loops[loop].unroll = t->registers.lanes;
                return;
            }
        }
    }
}

static bool has_lanes_in(const pd_kernel *kernel, pd_loop_kind kind) {
    for (int k = 0; k < kernel->loop_count; k++)
        if (kernel->loops[k].kind == kind && kernel->loops[k].lanes > 1)
            return true;
    return false;
}

static int last_loop_of(const pd_kernel *kernel, pd_loop_kind kind) {
    int loop = kernel->loop_count - 1;
    while (loop >= 0 && kernel->loops[loop].kind != kind)
        loop--;
    return loop;
}

// Summing long columns one after another would stride through all of memory for each. So the rows are taken in
// bands, which accumulate in memory. Returns the reduced loops that count the bands.
//
// A kernel that also stores is slowed by a band of neighbouring rows: they look like no stream that the processor would
// fetch ahead, and a load waits for a store that is a whole number of pages before it. So its bands are single rows
// while that keeps the sums short. Otherwise their rows are far apart, and are all loaded before any is stored.
static pd_loop_set split_into_bands(tiler *t) {
    enum { BAND_ROWS = 4, MOST_BANDS = 1024, TALLEST_BAND = 1 << 20, MOST_STREAMS = 8 };
    pd_kernel *kernel = t->kernel;
    int columns = last_loop_of(kernel, PD_LOOP_PARALLEL), rows = last_loop_of(kernel, PD_LOOP_REDUCED);
    if (t->is_ordered || rows < 0 || rows > columns || has_lanes_in(kernel, PD_LOOP_REDUCED))
        return 0;
    const pd_loop across = kernel->loops[columns];
    int64_t extent = kernel->loops[rows].extent;
    bool stores = kernel->stores.count > 0;
    if (across.extent <= across.lanes * across.unroll)
        return 0;
    if (stores && extent > BAND_ROWS && extent <= MOST_BANDS)
        return pd_loop_bit(rows + 1) - 1;
    int64_t band = pd_divisor_up_to(extent, PD_MIN(PD_MAX(BAND_ROWS, extent / MOST_BANDS), TALLEST_BAND));
    if (band == 1 || band == extent)
        return 0;
    if (!stores || band > MOST_STREAMS) {
        pd_kernel_split_loop(kernel, rows, band);
        return pd_loop_bit(rows + 1) - 1;
    }
    pd_kernel_split_loop(kernel, rows, extent / band);
    kernel->loops[rows].unroll = (int)pd_divisor_up_to(band, BAND_ROWS / across.unroll);
    return (pd_loop_bit(rows) - 1) | pd_loop_bit(rows + 1);
}

// `outer` has the reduced loops that go among the parallel ones.
static void order_nest(pd_kernel *kernel, pd_loop_set outer) {
    int depth = 0;
    // Loops without lanes go outside, where that takes a strided walk out of the innermost loop.
    for (int tiling = 0; tiling < 3; tiling++)
        for (int k = 0; k < kernel->loop_count; k++)
            if ((kernel->loops[k].kind != PD_LOOP_REDUCED || outer & pd_loop_bit(k)) &&
                (kernel->loops[k].lanes > 1 ? 2 : kernel->loops[k].unroll > 1) == tiling)
                kernel->nest[depth++] = k;
    kernel->fold_depth = depth;
    // Lanes are combined on leaving their loop, so one that a single vector covers is left as seldom as can be.
    for (int is_covered = 1; is_covered >= 0; is_covered--)
        for (int k = 0; k < kernel->loop_count; k++)
            if (kernel->loops[k].kind == PD_LOOP_REDUCED && !(outer & pd_loop_bit(k)) &&
                (kernel->loops[k].lanes * kernel->loops[k].unroll == kernel->loops[k].extent) == is_covered)
                kernel->nest[depth++] = k;
}

// Where short rows are gathered from far apart, a few at a time are taken all the way across, so that the loads run
// along a few streams.
static void block_short_rows(tiler *t) {
    enum { LONGEST_ROW = 64, BLOCK_ROWS = 8 };
    pd_kernel *kernel = t->kernel;
    int last = kernel->loop_count - 1, rows = last - 1;
    if (rows < 1 || kernel->loops[last].extent > LONGEST_ROW || kernel->nest[last] != last ||
        kernel->nest[rows] != rows || last_loop_of(kernel, PD_LOOP_SERIAL) >= 0 ||
        kernel->loops[rows].lanes * kernel->loops[rows].unroll > 1)
        return;
    int64_t length = kernel->loops[last].extent, extent = kernel->loops[rows].extent,
            block = pd_divisor_up_to(extent, BLOCK_ROWS);
    for (const access *a = t->accesses.items; a < t->accesses.items + t->accesses.count && block > 2 && block < extent;
         a++) {
        if (pd_index_stride(a->address, last) == 1 && pd_index_stride(a->address, rows - 1) == length &&
            kernel->loop_count < PD_MAX_LOOPS) {
            pd_kernel_split_loop(kernel, rows, block);
            for (int depth = 0; depth < kernel->loop_count; depth++)
                kernel->nest[depth] = depth == rows ? rows - 1 : depth == rows - 1 ? rows : depth;
            return;
        }
    }
}

int pd_threads_for(double multiply_adds) {
    enum { MULTIPLY_ADDS_PER_THREAD = 1 << 19, MOST_THREADS = 1024 };
    return (int)PD_MAX(1, PD_MIN(multiply_adds / MULTIPLY_ADDS_PER_THREAD, MOST_THREADS));
}

// Each result is computed by one thread in the same order, so its bits do not depend on how many there are.
static void choose_shared_loop(pd_kernel *kernel, double work) {
    enum { ENOUGH_ITERATIONS = 32 };
    for (int loop = 0; loop < kernel->loop_count; loop++)
        work *= (double)kernel->loops[loop].extent;
    int64_t most = 1;
    kernel->shared_loop = -1;
    bool may_share = pd_threads_for(work) > 1 && last_loop_of(kernel, PD_LOOP_SERIAL) < 0;
    for (int depth = 0; may_share && depth < kernel->loop_count && most < ENOUGH_ITERATIONS; depth++) {
        const pd_loop *loop = &kernel->loops[kernel->nest[depth]];
        if (loop->kind == PD_LOOP_PARALLEL && vector_steps(loop) / loop->unroll > most) {
            most = vector_steps(loop) / loop->unroll;
            kernel->shared_loop = kernel->nest[depth];
        }
    }
    kernel->most_threads = (int)PD_MIN(pd_threads_for(work), most);
}

void pd_kernel_tile(pd_kernel *kernel, pd_registers registers) {
    tiler t = {kernel, registers};
    for (size_t id = 0; id < kernel->nodes.count; id++) {
        const pd_node *node = kernel->nodes.items[id];
        t.op_count += node->kind == PD_NODE_OP;
        // Each takes four lanes' room. LLVM moves them one at a time, and compiles long vectors of them very slowly.
        if (node->dtype == PD_C128)
            t.registers.lanes = PD_MAX(registers.lanes / 4, 2);
        if (node->kind == PD_NODE_LOAD || node->kind == PD_NODE_RELOAD)
            PD_PUSH(kernel->arena, t.accesses, {node->terms[0].node, false});
    }
    for (size_t k = 0; k < kernel->stores.count; k++) {
        const pd_store *store = &kernel->stores.items[k];
        PD_PUSH(kernel->arena, t.accesses, {store->address, true});
    }
    for (size_t k = 0; k < kernel->folds.count; k++)
        t.is_ordered |= kernel->folds.items[k].reducer == PD_OP_OTHER;

    choose_lanes(&t);
    bool is_contraction = kernel->folds.count > 0 && pd_kernel_tile_contraction(kernel, registers);
    if (kernel->folds.count == 0) {
        unroll_transposition(&t);
        order_nest(kernel, 0);
        block_short_rows(&t);
    } else if (!is_contraction) {
        unroll_reduction(&t);
        order_nest(kernel, split_into_bands(&t));
    }
    choose_shared_loop(kernel, is_contraction ? 1 : (double)t.op_count + 4 * (double)t.accesses.count);
}
