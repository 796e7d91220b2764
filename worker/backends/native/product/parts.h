// parts.h: what the files of this folder share.
#pragma once

#include <assert.h>

#include "worker/backends/native/product/kernels.h"

static inline const pd_product_kernels *pd_product_kernels_of(const pd_product *p) {
#ifdef __x86_64__
    if (p->level != PD_PRODUCT_PORTABLE)
        return p->level == PD_PRODUCT_AVX2 ? &pd_product_kernels_avx2 : &pd_product_kernels_avx512;
#endif
    assert(p->level == PD_PRODUCT_PORTABLE);
    return &pd_product_kernels_portable;
}

static inline pd_word_kind pd_product_word_kind(const pd_product *p) {
    if (p->c.dtype == PD_I32)
        return p->level == PD_PRODUCT_AVX512_DOT && p->a.dtype == PD_I8 ? PD_WORD_BYTE_QUAD : PD_WORD_I16_PAIR;
    bool has_pairs = p->level == PD_PRODUCT_AVX512_DOT && p->a.dtype == PD_BF16 && p->b.dtype == PD_BF16;
    return has_pairs ? PD_WORD_BF16_PAIR : PD_WORD_F32;
}

static inline int64_t pd_product_words(const pd_product *p, int64_t depth) {
    return pd_ceil_div(depth, pd_word_elements(pd_product_word_kind(p)));
}

static inline int64_t pd_matrix_offset(const pd_matrix *matrix, int64_t row, int64_t column) {
    return (row * matrix->row_stride + column * matrix->column_stride) * (int64_t)pd_dtype_bytes(matrix->dtype);
}

// pd_product_multiply, for each form of product.
void pd_multiply_tiled(const pd_product *p, const char *a, const char *b, char *c, char *scratch);
void pd_multiply_thin(const pd_product *p, const char *a, const char *b, char *c, float *scratch);
