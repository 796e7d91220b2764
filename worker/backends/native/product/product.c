// The forms of a product, and what each asks of its operands.
#include "worker/backends/native/product/packing.h"

#include <assert.h>

static PD_RECORD(matrix_record, pd_matrix, PD_FIELD(pd_matrix, dtype, I32), PD_FIELD(pd_matrix, row_stride, I64),
                 PD_FIELD(pd_matrix, column_stride, I64));

PD_RECORD(pd_product_record, pd_product, PD_FIELD(pd_product, level, I32), PD_FIELD(pd_product, rows, I64),
          PD_FIELD(pd_product, columns, I64), PD_FIELD(pd_product, depth, I64), PD_NESTED(pd_product, a, matrix_record),
          PD_NESTED(pd_product, b, matrix_record), PD_NESTED(pd_product, c, matrix_record),
          PD_FIELD(pd_product, accumulates, BOOL), PD_FIELD(pd_product, is_thin, BOOL),
          PD_FIELD(pd_product, is_packed, BOOL));

pd_product_level pd_product_level_of(const pd_machine *machine) {
    if (machine->registers.lanes == 16)
        return machine->has_dot_products ? PD_PRODUCT_AVX512_DOT : PD_PRODUCT_AVX512;
    return machine->registers.lanes == 8 ? PD_PRODUCT_AVX2 : PD_PRODUCT_PORTABLE;
}

static bool is_byte(pd_dtype dtype) { return dtype == PD_I8 || dtype == PD_U8; }

static bool widens_to_f32(pd_dtype dtype) {
    return dtype == PD_F32 || dtype == PD_BF16 || dtype == PD_F16 || is_byte(dtype);
}

bool pd_product_takes(pd_dtype a, pd_dtype b, pd_dtype c) {
    if (c == PD_I32)
        return is_byte(a) && is_byte(b);
    return (c == PD_F32 || c == PD_BF16) && widens_to_f32(a) && widens_to_f32(b);
}

int64_t pd_product_panel_columns(const pd_product *product) { return pd_product_kernels_of(product)->panel_columns; }

int64_t pd_product_panel_bytes(const pd_product *product) {
    return pd_product_words(product, product->depth) * pd_product_panel_columns(product) * PD_WORD_BYTES;
}

void pd_product_pack(const pd_product *p, const void *b, void *out_packed) {
    pd_packing whole = pd_packing_of_b(p, b, p->depth, p->columns, out_packed);
    pd_packing_finish(&whole);
}

bool pd_product_reads_a_in_place(const pd_product *p) {
    enum { LONGEST_STRIDE = 128 }; // Beyond this, the few elements that a tile takes of each line are too far apart.
    if (pd_product_word_kind(p) == PD_WORD_BF16_PAIR || pd_product_word_kind(p) == PD_WORD_BYTE_QUAD)
        return p->a.column_stride == 1 && p->depth % pd_word_elements(pd_product_word_kind(p)) == 0;
    return p->a.dtype == PD_F32 && p->a.column_stride <= LONGEST_STRIDE;
}

bool pd_product_reads_b_in_place(const pd_product *p) {
    const pd_product_kernels *kernels = pd_product_kernels_of(p);
    bool is_worth_packing = p->rows > 2 * PD_TILE_ROWS && p->b.row_stride > kernels->panel_columns;
    return p->b.dtype == PD_F32 && p->b.column_stride == 1 && p->columns % kernels->lanes == 0 && !is_worth_packing;
}

void pd_product_multiply(const pd_product *product, const void *a, const void *b, void *c, void *scratch) {
    assert(pd_product_takes(product->a.dtype, product->b.dtype, product->c.dtype));
    assert(!product->accumulates || product->c.dtype != PD_BF16);
    if (product->is_thin) {
        assert(product->rows <= PD_PRODUCT_MOST_THIN_ROWS && product->c.dtype != PD_I32 && !product->is_packed);
        assert(product->b.column_stride == 1 || product->b.row_stride == 1);
        pd_multiply_thin(product, a, b, c, scratch);
    } else {
        assert(product->c.column_stride == 1);
        pd_multiply_tiled(product, a, b, c, scratch);
    }
}
