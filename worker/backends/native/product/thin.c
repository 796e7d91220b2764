// Products of so few rows that they only stream through `b`.
#include "worker/backends/native/product/parts.h"

#include <string.h>

enum { THIN_DEPTH = 1024, THIN_COLUMNS = 2048 };

void pd_multiply_thin(const pd_product *p, const char *a, const char *b, char *c, float *scratch) {
    // The rows of each array are a little more than a whole page apart, so that they fall in different sets of the
    // cache.
    enum { ROWS = PD_PRODUCT_MOST_THIN_ROWS, A_STRIDE = THIN_DEPTH + 16, SUMS_STRIDE = THIN_COLUMNS + 16 };
    const pd_product_kernels *kernels = pd_product_kernels_of(p);
    float *factors = scratch, *sums = factors + ROWS * A_STRIDE, *totals = sums + ROWS * SUMS_STRIDE;
    // The kernel takes three rows as four, so the last is repeated.
    int rows = p->rows == 3 ? 4 : (int)p->rows;
    for (int64_t column = 0; column < p->columns; column += THIN_COLUMNS) {
        int64_t columns = PD_MIN(THIN_COLUMNS, p->columns - column);
        size_t row_bytes = (size_t)(pd_ceil_div(columns, kernels->lanes) * kernels->lanes) * sizeof(float);
        for (int row = 0; p->accumulates && row < p->rows; row++)
            kernels->widen(PD_F32, c + pd_matrix_offset(&p->c, row, column), p->c.column_stride, columns,
                           totals + row * SUMS_STRIDE);
        for (int64_t first = 0; first < p->depth; first += THIN_DEPTH) {
            int64_t depth = PD_MIN(THIN_DEPTH, p->depth - first);
            float *target = first == 0 && !p->accumulates ? totals : sums;
            for (int row = 0; row < rows; row++) {
                kernels->widen(p->a.dtype, a + pd_matrix_offset(&p->a, PD_MIN(row, p->rows - 1), first),
                               p->a.column_stride, depth, factors + row * A_STRIDE);
                memset(target + row * SUMS_STRIDE, 0, row_bytes);
            }
            // The form is that of the whole matrix, since the last piece may have a single column.
            pd_product_part part = {b + pd_matrix_offset(&p->b, first, column),
                                    p->b.dtype,
                                    columns,
                                    depth,
                                    p->b.column_stride,
                                    p->b.row_stride};
            kernels->multiply_thin(rows, factors, A_STRIDE, &part, target, SUMS_STRIDE);
            for (int row = 0; target == sums && row < p->rows; row++)
                for (int64_t k = 0; k < columns; k++)
                    totals[row * SUMS_STRIDE + k] += sums[row * SUMS_STRIDE + k];
        }
        for (int row = 0; row < p->rows; row++)
            kernels->narrow(p->c.dtype, totals + row * SUMS_STRIDE, columns, c + pd_matrix_offset(&p->c, row, column),
                            p->c.column_stride);
    }
}
