#include "worker/backends/native/product/packing.h"

#include <assert.h>

// The kernels take the width for contiguous if its stride is 1, and otherwise the depth.
static pd_product_part part_of(const char *data, pd_dtype dtype, int64_t width, int64_t depth, int64_t across,
                               int64_t along) {
    assert(across == 1 || along == 1 || width == 1 || depth == 1);
    if (along == 1 && across == 1)
        across = 2 - (depth == 1);
    else if (along != 1 && width == 1)
        across = 1;
    return (pd_product_part){data, dtype, width, depth, across, along};
}

static bool is_plain_copy(const pd_product_part *part) { return part->dtype == PD_F32 && part->across == 1; }

pd_packing pd_packing_of_a(const pd_product *p, const char *a, int64_t rows, int64_t more_rows, int64_t depth,
                           int64_t row_bytes, char *out) {
    pd_product_part part = part_of(a, p->a.dtype, rows, depth, p->a.row_stride, p->a.column_stride);
    part.more_width = more_rows;
    return (pd_packing){p, part, out, row_bytes, is_plain_copy(&part) ? depth : 0};
}

pd_packing pd_packing_of_b(const pd_product *p, const char *b, int64_t depth, int64_t columns, char *out) {
    pd_product_part part = part_of(b, p->b.dtype, columns, depth, p->b.column_stride, p->b.row_stride);
    part.adds_128 = p->b.dtype == PD_I8;
    return (pd_packing){p, part, out, 0, is_plain_copy(&part) ? columns / pd_product_panel_columns(p) * depth : 0};
}

pd_product_copy pd_packing_next(const pd_packing *packing) {
    const pd_product_part *part = &packing->part;
    int64_t width = packing->row_bytes ? PD_TILE_ROWS : pd_product_panel_columns(packing->product);
    int64_t panel = packing->copied / part->depth, line = packing->copied % part->depth;
    return (pd_product_copy){part->data + (line * part->along + panel * width) * PD_WORD_BYTES,
                             packing->out + packing->copied * width * PD_WORD_BYTES,
                             part->depth - line,
                             part->along * PD_WORD_BYTES,
                             packing->row_bytes ? part->width : 0,
                             packing->row_bytes};
}

void pd_packing_finish(const pd_packing *packing) {
    const pd_product_kernels *kernels = pd_product_kernels_of(packing->product);
    pd_word_kind kind = pd_product_word_kind(packing->product);
    pd_product_part rest = packing->part;
    pd_product_copy next = pd_packing_next(packing);
    if (packing->row_bytes) {
        rest.data = next.from;
        rest.depth -= packing->copied;
        if (rest.depth > 0)
            kernels->pack_rows(&rest, kind, packing->row_bytes, next.to);
        return;
    }
    int64_t begun = pd_ceil_div(packing->copied, rest.depth) * kernels->panel_columns; // Of the columns.
    if (next.count < rest.depth)
        kernels->pack(&(pd_product_part){next.from, PD_F32, kernels->panel_columns, next.count, 1, rest.along}, kind,
                      next.to);
    rest.data += begun * PD_WORD_BYTES;
    rest.width -= begun;
    if (rest.width > 0)
        kernels->pack(&rest, kind, packing->out + begun * rest.depth * PD_WORD_BYTES);
}
