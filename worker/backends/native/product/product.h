// product.h: one matrix product on the calling thread, with operands read in their own types.
//
// Each element of the result is summed in an order that the depth and the types decide, so a product may be cut by rows
// or by columns without changing a bit. `is_thin` is part of that order, and must be the same for all the pieces.
#pragma once

#include "base/record.h"
#include "base/tensor.h"
#include "worker/backends/native/machine.h"

// The instructions that a product uses.
typedef enum { PD_PRODUCT_PORTABLE, PD_PRODUCT_AVX2, PD_PRODUCT_AVX512, PD_PRODUCT_AVX512_DOT } pd_product_level;

enum {
    PD_PRODUCT_SCRATCH_BYTES = 5 << 20,
    PD_PRODUCT_MOST_THIN_ROWS = 4,
};

// Strides are in elements. In each matrix one of the two is 1, or belongs to an axis of one element.
typedef struct {
    pd_dtype dtype;
    int64_t row_stride, column_stride;
} pd_matrix;

// c = a b, for `a` of rows x depth and `b` of depth x columns. No size is 0.
//
// For an f32 or bf16 result the operands are f32, bf16, f16, i8 or ui8, and the sums are f32. For an i32 result they
// are i8 or ui8. Unless the product is thin, the column stride of `c` is 1.
typedef struct {
    pd_product_level level;
    int64_t rows, columns, depth;
    pd_matrix a, b, c;
    bool accumulates; // Adds to `c`, which then is not bf16.
    bool is_thin;     // Streams through `b` once, with no copy. For floats, in at most PD_PRODUCT_MOST_THIN_ROWS rows.
    bool is_packed;   // `b` is what pd_product_pack made of it.
} pd_product;

extern const pd_record pd_product_record;

pd_product_level pd_product_level_of(const pd_machine *machine);
bool pd_product_takes(pd_dtype a, pd_dtype b, pd_dtype c);
// `scratch` has PD_PRODUCT_SCRATCH_BYTES, aligned to 64.
void pd_product_multiply(const pd_product *product, const void *a, const void *b, void *c, void *scratch);

// A packed `b` is a list of panels, each of this many columns and this many bytes.
int64_t pd_product_panel_columns(const pd_product *product);
int64_t pd_product_panel_bytes(const pd_product *product);
void pd_product_pack(const pd_product *product, const void *b, void *out_packed);
// Whether `a` is read where it is, and whether `b` is as good as packed already.
bool pd_product_reads_a_in_place(const pd_product *product);
bool pd_product_reads_b_in_place(const pd_product *product);
