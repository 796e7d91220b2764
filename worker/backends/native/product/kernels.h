// kernels.h: the inner loops of products, of which each level has its own build.
//
// They work on words of 32 bits. Along the depth, a word holds one f32, two bf16, two 16-bit integers or four bytes.
#pragma once

#include "worker/backends/native/product/product.h"

// The kernels are fast because each is copied for constant sizes and types, and its loops over registers are unrolled.
// Under the sanitizers those copies would take minutes to compile.
#ifndef __has_feature
#define __has_feature(name) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#define PD_SPECIALIZED inline
#define PD_UNROLLED
#else
#define PD_SPECIALIZED inline __attribute__((always_inline))
#define PD_UNROLLED _Pragma("GCC unroll 24")
#endif

typedef enum { PD_WORD_F32, PD_WORD_BF16_PAIR, PD_WORD_I16_PAIR, PD_WORD_BYTE_QUAD } pd_word_kind;

static inline int pd_word_elements(pd_word_kind kind) {
    return kind == PD_WORD_F32 ? 1 : kind == PD_WORD_BYTE_QUAD ? 4 : 2;
}

enum { PD_WORD_BYTES = 4, PD_TILE_ROWS = 6, PD_LINE_BYTES = 64, PD_MOST_LANES = 16 };

// Part of an operand. It has `width` rows of `a` or columns of `b`, which lie `across` elements apart.
typedef struct {
    const char *data;
    pd_dtype dtype;
    int64_t width, depth;
    int64_t across, along;
    int64_t more_width; // Of the operand past the part, which may be read.
    bool adds_128;      // To each byte of a quad, since the instruction takes those of `b` unsigned.
} pd_product_part;

// Memory to fetch into the cache during the first `count` tiles of a strip. Each tile starts `apart` from the last,
// and moves on by `stride` at each step of its loop.
typedef struct {
    const char *start;
    int64_t count, apart, stride;
} pd_product_fetch;

// Lines of f32 for a strip to pack while it multiplies: one for every so many words that a tile sums. The strip moves
// this past those that it has copied, which may be none.
enum { PD_WORDS_PER_COPY = 16 };
typedef struct {
    const char *from;
    char *to;
    int64_t count, stride;
    int64_t rows, row_bytes; // That a line has of `a`, as for pack_rows. With no rows it is a panel's width of `b`.
} pd_product_copy;

// A tile is the rows and columns of a result that stay in registers while the depth is summed, and a strip is tiles
// side by side, one for each of some panels of `b`. Strides are in bytes.
typedef struct {
    pd_word_kind kind;
    int rows, columns; // Of each tile.
    int64_t panels, words;
    const char *a, *b;
    const char *earlier; // The f32 or i32 sums to add to, or null.
    char *c;
    int64_t a_row_stride, a_word_stride, b_word_stride, b_panel_stride, earlier_row_stride, c_row_stride;
    pd_product_fetch ahead;
    pd_product_copy *copy;     // May be null.
    const int32_t *row_starts; // For quads: what each row's sums start from.
    bool is_bf16;
} pd_product_strip;

typedef struct {
    int lanes, panel_columns;
    int step_words; // That a tile sums at each step of its loop.
    // Writes the columns of `b` as panels, with zeros up to a whole vector and a whole word.
    void (*pack)(const pd_product_part *part, pd_word_kind kind, char *out_words);
    // Writes the rows of `a` as words, `row_bytes` apart, which is at least a vector more than they need. If the part's
    // width is contiguous, each PD_TILE_ROWS rows are interleaved, word by word, in the space of so many.
    void (*pack_rows)(const pd_product_part *part, pd_word_kind kind, int64_t row_bytes, char *out_words);
    void (*multiply_strip)(const pd_product_strip *strip);
    // Writes a vector of what the sums of the strip's rows of signed quads must start from, if 128 was added to `b`.
    void (*offset_rows)(const pd_product_strip *strip, int32_t *out_starts);
    // Multiplies `rows` rows of f32, with zeros up to a whole vector, by `b`. It may reorder them. `sums` start as
    // zeros.
    void (*multiply_thin)(int rows, float *a, int64_t a_stride, const pd_product_part *b, float *sums,
                          int64_t sums_stride);
    // Copies `count` elements to f32, with zeros up to a whole vector, and back to f32 or bf16.
    void (*widen)(pd_dtype dtype, const char *from, int64_t stride, int64_t count, float *to);
    void (*narrow)(pd_dtype dtype, const float *from, int64_t count, char *to, int64_t stride);
} pd_product_kernels;

extern const pd_product_kernels pd_product_kernels_portable, pd_product_kernels_avx2, pd_product_kernels_avx512;
