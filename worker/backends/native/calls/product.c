// Matrix products in loops. rewrite/library_product.c makes the calls.
#include "worker/backends/native/product/calls.h"

static PD_RECORD(loop_record, pd_strided_loop, PD_FIELD(pd_strided_loop, extent, I64),
                 PD_FIELD(pd_strided_loop, strides[0], I64), PD_FIELD(pd_strided_loop, strides[1], I64),
                 PD_FIELD(pd_strided_loop, strides[2], I64));

PD_RECORD(pd_product_call_record, pd_product_call, PD_NESTED(pd_product_call, product, pd_product_record),
          PD_NESTED_LIST(pd_product_call, loops, loop_record), PD_FIELD(pd_product_call, offsets[0], I64),
          PD_FIELD(pd_product_call, offsets[1], I64), PD_FIELD(pd_product_call, moves[0], BOOL),
          PD_FIELD(pd_product_call, moves[1], BOOL));

enum { ROUND_COUNT = 3 };

static int64_t iterations(const pd_product_call *call, bool of_sums) {
    int64_t count = 1;
    for (size_t k = 0; k < call->loops.count; k++)
        if ((call->loops.items[k].strides[2] == 0) == of_sums)
            count *= call->loops.items[k].extent;
    return count;
}

static pd_status prepare(const void *settings, pd_arena *arena, pd_prepared_call *out_call) {
    enum { THIN_ROWS_WORTH = 48 }; // Reading `b` from memory takes as long as multiplying it by so many rows.
    enum { LEAST_WORK_FOR_ROUNDS = 1 << 24 };
    (void)arena;
    const pd_product_call *call = settings;
    const pd_product *p = &call->product;
    double work = (double)PD_MAX(p->rows, THIN_ROWS_WORTH) * (double)p->columns * (double)p->depth;
    work *= (double)iterations(call, false) * (double)iterations(call, true);
    *out_call = (pd_prepared_call){.task_count = pd_threads_for(work),
                                   .is_divisible = true,
                                   .round_count = work >= LEAST_WORK_FOR_ROUNDS ? ROUND_COUNT : 1,
                                   .scratch_bytes = PD_PRODUCT_SCRATCH_BYTES,
                                   .multiply_adds = work};
    return NULL;
}

// How the tasks share the work: the matrices are dealt out in groups, and each is cut by rows and by columns.
typedef struct {
    int64_t groups, row_parts, column_parts;
} division;

// Tasks with the same columns each pack them, and those with the same rows each read them.
static division divide(const pd_product *p, int64_t matrices, int64_t task_count) {
    enum { ROWS_PER_PACKING = 24, COLUMNS_PER_READING = 6 };
    int64_t width = pd_product_panel_columns(p), panels = pd_ceil_div(p->columns, width);
    division best = {1, 1, 1};
    double least = -1;
    for (int64_t groups = PD_MIN(matrices, task_count); groups > 0; groups--) {
        for (int64_t column_parts = PD_MIN(panels, task_count / groups); column_parts > 0; column_parts--) {
            int64_t row_parts = p->is_thin ? 1 : PD_MIN(p->rows, task_count / groups / column_parts);
            double time = (double)pd_ceil_div(matrices, groups) *
                          (double)(pd_ceil_div(p->rows, row_parts) + ROWS_PER_PACKING) *
                          (double)(pd_ceil_div(panels, column_parts) * width + COLUMNS_PER_READING);
            if (least < 0 || time < least) {
                least = time;
                best = (division){groups, row_parts, column_parts};
            }
        }
    }
    return best;
}

// Multiplies the matrices at iteration `index` of all the loops together.
static void multiply_at(const pd_product_call *call, const pd_product *piece, char *const *starts, int64_t index,
                        void *scratch) {
    const pd_matrix *matrices[] = {&piece->a, &piece->b, &piece->c};
    char *data[] = {starts[0], starts[1], starts[2]};
    for (size_t k = call->loops.count; k-- > 0; index /= call->loops.items[k].extent) {
        const pd_strided_loop *loop = &call->loops.items[k];
        for (int side = 0; side < 3; side++)
            data[side] += index % loop->extent * loop->strides[side] * (int64_t)pd_dtype_bytes(matrices[side]->dtype);
    }
    pd_product_multiply(piece, data[0], data[1], data[2], scratch);
}

typedef struct {
    int64_t first, end;
} range;

static range part_of(int64_t size, int64_t part, int64_t part_count) {
    return (range){size * part / part_count, size * (part + 1) / part_count};
}

static int64_t size_of(range r) { return r.end - r.first; }

// The rounds take five, two and one eighths.
static void cut_to_round(range *r, int round) {
    static const int eighths[ROUND_COUNT + 1] = {0, 5, 7, 8};
    *r = (range){r->first + size_of(*r) * eighths[round] / 8, r->first + size_of(*r) * eighths[round + 1] / 8};
}

// What a task is cut along for its rounds. Null if packing and reading the operands again would cost too much.
static range *choose_cut(const pd_product *p, range *matrices, range *rows, range *panels) {
    enum { FEWEST_MATRICES = 4, FEWEST_COLUMNS = 128, FEWEST_ROWS = 1024 };
    int64_t packings = pd_product_reads_a_in_place(p) || p->is_thin ? 1 : p->a.column_stride == 1 ? 2 : 8;
    bool has_columns =
        size_of(*panels) >= 4 && size_of(*panels) * pd_product_panel_columns(p) >= packings * FEWEST_COLUMNS;
    if (size_of(*matrices) >= FEWEST_MATRICES)
        return matrices;
    return has_columns ? panels : size_of(*rows) >= FEWEST_ROWS ? rows : NULL;
}

static pd_status run(const pd_call_task *task) {
    const pd_product_call *call = task->settings;
    const pd_product *p = &call->product;
    int64_t matrix_count = iterations(call, false), sums = iterations(call, true);
    division d = divide(p, matrix_count, task->count);
    int64_t width = pd_product_panel_columns(p), group = task->index / d.column_parts / d.row_parts;
    range matrices = part_of(matrix_count, group, d.groups);
    range rows = part_of(p->rows, task->index / d.column_parts % d.row_parts, d.row_parts);
    range panels = part_of(pd_ceil_div(p->columns, width), task->index % d.column_parts, d.column_parts);
    range *cut = task->round_count > 1 ? choose_cut(p, &matrices, &rows, &panels) : NULL;
    if (cut)
        cut_to_round(cut, task->round);
    if (group >= d.groups || (cut ? size_of(*cut) == 0 : task->round > 0))
        return NULL;

    int64_t row = rows.first, panel = panels.first;
    pd_product piece = *p;
    piece.rows = size_of(rows);
    piece.columns = PD_MIN(p->columns, panels.end * width) - panel * width;

    void *const *operands = task->operands + p->accumulates, *const *moved = operands + 2;
    int64_t a = call->offsets[0] + (call->moves[0] ? *(const int64_t *)*moved++ : 0) + row * p->a.row_stride;
    int64_t b = call->offsets[1] + (call->moves[1] ? *(const int64_t *)*moved : 0) + panel * width * p->b.column_stride;
    int64_t c = row * p->c.row_stride + panel * width * p->c.column_stride;
    int64_t b_bytes = p->is_packed ? panel * pd_product_panel_bytes(p) : b * (int64_t)pd_dtype_bytes(p->b.dtype);
    char *starts[] = {(char *)operands[0] + a * (int64_t)pd_dtype_bytes(p->a.dtype), (char *)operands[1] + b_bytes,
                      (char *)task->results[0] + c * (int64_t)pd_dtype_bytes(p->c.dtype)};
    for (int64_t matrix = matrices.first; matrix < matrices.end; matrix++) {
        for (int64_t sum = 0; sum < sums; sum++) {
            piece.accumulates = p->accumulates || sum > 0;
            multiply_at(call, &piece, starts, matrix * sums + sum, task->scratch);
        }
    }
    return NULL;
}

const pd_routine pd_routine_product = {"product", &pd_product_call_record, .prepare = prepare, .run = run};
