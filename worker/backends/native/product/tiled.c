// Blocking a product for the caches, as matrix libraries do.
//
// A block of `b` is copied into panels, in the order that tiles read it, and stays in the second level of cache while
// all the rows of `a` pass it. The few rows of a strip stay in the first level while they pass the panels.
#include "worker/backends/native/product/packing.h"

#include <string.h>

enum {
    // Of the depth, with vectors of up to 256 bits and of 512. They also keep a long sum a sum of partial sums.
    BLOCK_WORDS = 384,
    WIDE_BLOCK_WORDS = 512,
    BAND_ROWS = 72, // Of `a`, which are packed at a time. They are whole tiles.
    LARGEST_BLOCK_BYTES = 512 << 10,
    // The scratch holds two blocks of `b`, rows of `a`, and partial sums.
    PARTIAL_SUMS_BYTES = 1 << 20,
    PACKED_ROWS_BYTES = PD_PRODUCT_SCRATCH_BYTES - 2 * LARGEST_BLOCK_BYTES - PARTIAL_SUMS_BYTES,
};

// The size of each of as few equal parts as are at most about `limit`, in whole `unit`s.
static int64_t even_part(int64_t size, int64_t limit, int64_t unit) {
    return pd_ceil_div(pd_ceil_div(size, pd_ceil_div(size, limit)), unit) * unit;
}

static int64_t packed_row_bytes(const pd_product *p, int64_t depth) {
    return (pd_ceil_div(pd_product_words(p, depth), PD_MOST_LANES) + 1) * PD_MOST_LANES * PD_WORD_BYTES;
}

// A product is taken a pass at a time. Each is some rows and some of the depth, by all the columns.
typedef struct {
    int64_t block_depth, block_columns;
    int64_t pass_rows, pass_depth;
    bool keeps_rows;   // A pass packs its rows of `a` once, for all its blocks of columns.
    bool has_partials; // A bf16 result is rounded once, so until the last block its sums are in scratch.
} blocking;

static blocking choose_blocking(const pd_product *p) {
    enum { MOST_BLOCK_COLUMNS = 1024, FEWEST_KEPT_ROWS = 512 };
    bool is_wide = p->level >= PD_PRODUCT_AVX512; // Processors with the longer vectors have the larger caches.
    int64_t most_depth =
        (int64_t)(is_wide ? WIDE_BLOCK_WORDS : BLOCK_WORDS) * pd_word_elements(pd_product_word_kind(p));
    int64_t most_rows = p->rows + PD_TILE_ROWS;
    blocking chosen = {PD_MIN(p->depth, even_part(p->depth, most_depth, 32)), .pass_depth = p->depth};
    int64_t width = pd_product_panel_columns(p);
    int64_t block_bytes = is_wide ? LARGEST_BLOCK_BYTES : LARGEST_BLOCK_BYTES / 2;
    int64_t panels = block_bytes / (pd_product_words(p, chosen.block_depth) * width * PD_WORD_BYTES);
    chosen.block_columns = even_part(p->columns, PD_MIN(MOST_BLOCK_COLUMNS, panels * width), width);
    chosen.has_partials = p->c.dtype == PD_BF16 && chosen.block_depth < p->depth;
    if (chosen.has_partials)
        most_rows = PARTIAL_SUMS_BYTES / (chosen.block_columns * PD_WORD_BYTES);

    // Interleaving a transposed `a` is worth doing once, unless so few rows fit that `b` would be packed too often.
    int64_t kept_depth = chosen.has_partials ? p->depth : chosen.block_depth;
    int64_t kept_rows =
        PACKED_ROWS_BYTES / (pd_ceil_div(kept_depth, chosen.block_depth) * packed_row_bytes(p, chosen.block_depth));
    chosen.keeps_rows = p->a.column_stride != 1 && !pd_product_reads_a_in_place(p) &&
                        chosen.block_columns < p->columns &&
                        kept_rows >= PD_MIN(p->rows + PD_TILE_ROWS, FEWEST_KEPT_ROWS);
    if (chosen.keeps_rows) {
        chosen.pass_depth = kept_depth;
        most_rows = PD_MIN(most_rows, kept_rows);
    }
    chosen.pass_rows = even_part(p->rows, most_rows / PD_TILE_ROWS * PD_TILE_ROWS, PD_TILE_ROWS);
    return chosen;
}

// Tiles have 6, 4, 2 or 1 rows. Those of few rows leave the multipliers waiting, so 8 are taken as two of 4 if they
// can.
static int tile_rows(int64_t left, bool is_interleaved) {
    if (left >= PD_TILE_ROWS && (left != 8 || is_interleaved))
        return PD_TILE_ROWS;
    return left >= 4 ? 4 : left >= 2 ? 2 : 1;
}

// Panels of `b`, as tiles read them.
typedef struct {
    const char *data;
    int64_t columns, depth;
    int64_t panel_stride, word_stride;
    bool is_cached;
} block;

// Some rows of `a`, with their place in the result and in any earlier sums.
typedef struct {
    pd_product_strip first; // Has the strides, and the addresses of the first row and column.
    int64_t rows;
    int64_t interleaved_row_bytes; // 0 unless the rows are interleaved.
    bool is_cached;                // Whether they have only just been packed.
} band;

static void move_strip(pd_product_strip *strip, const band *of, int64_t row, int64_t column) {
    const pd_product_strip *first = &of->first;
    int64_t within = of->interleaved_row_bytes ? row % PD_TILE_ROWS : row;
    strip->rows = tile_rows(of->rows - row, of->interleaved_row_bytes != 0);
    strip->a = first->a + (row - within) * of->interleaved_row_bytes + within * first->a_row_stride;
    strip->c = first->c + row * first->c_row_stride + column * (first->is_bf16 ? 2 : 4);
    if (first->earlier)
        strip->earlier = first->earlier + row * first->earlier_row_stride + column * PD_WORD_BYTES;
}

// Where a block starts.
typedef struct {
    int64_t row, pass_start; // Of its pass.
    int64_t column, first;   // `first` is along the depth.
} place;

typedef struct {
    const pd_product *p;
    blocking by;
    const char *a, *b;
    char *c, *scratch;
    pd_packing next_band, next_block;
    int64_t strips_left; // Of the block that is being multiplied.
} job;

static int64_t rows_at(const job *j, place at) { return PD_MIN(j->by.pass_rows, j->p->rows - at.row); }

static int64_t columns_at(const job *j, place at) { return PD_MIN(j->by.block_columns, j->p->columns - at.column); }

static int64_t pass_end(const job *j, place at) { return PD_MIN(j->p->depth, at.pass_start + j->by.pass_depth); }

static int64_t depth_at(const job *j, place at) { return PD_MIN(j->by.block_depth, pass_end(j, at) - at.first); }

// After the last block comes one that has no rows.
static place place_after(const job *j, place at) {
    int64_t end = pass_end(j, at);
    if (at.first + j->by.block_depth < end)
        return (place){at.row, at.pass_start, at.column, at.first + j->by.block_depth};
    if (at.column + j->by.block_columns < j->p->columns)
        return (place){at.row, at.pass_start, at.column + j->by.block_columns, at.pass_start};
    return end < j->p->depth ? (place){at.row, end, 0, end} : (place){at.row + j->by.pass_rows};
}

// What is copied ahead needs a place other than that which is in use.
static pd_packing plan_block(const job *j, place at, const char *in_use) {
    const pd_product *p = j->p;
    if (rows_at(j, at) <= 0 || p->is_packed || pd_product_reads_b_in_place(p))
        return (pd_packing){0};
    pd_packing packing = pd_packing_of_b(p, j->b + pd_matrix_offset(&p->b, at.first, at.column), depth_at(j, at),
                                         columns_at(j, at), j->scratch);
    if (packing.line_count > 0 && packing.out == in_use)
        packing.out += LARGEST_BLOCK_BYTES;
    return packing;
}

static pd_packing plan_band(const job *j, place at, int64_t row, const char *in_use) {
    const pd_product *p = j->p;
    int64_t rows = rows_at(j, at) - row, count = PD_MIN(BAND_ROWS, rows);
    if (rows <= 0 || pd_product_reads_a_in_place(p))
        return (pd_packing){0};
    char *out = j->scratch + 2 * LARGEST_BLOCK_BYTES;
    int64_t room = packed_row_bytes(p, j->by.block_depth);
    if (j->by.keeps_rows)
        out += ((at.first - at.pass_start) / j->by.block_depth * j->by.pass_rows + row) * room;
    else if (out == in_use)
        out += BAND_ROWS * room;
    pd_packing packing = pd_packing_of_a(p, j->a + pd_matrix_offset(&p->a, at.row + row, at.first), count, rows - count,
                                         depth_at(j, at), room, out);
    if (j->by.keeps_rows && at.column > 0) // The first block of columns has packed it.
        packing.copied = packing.part.depth;
    // A strip copies the rows of whole tiles, and with shorter vectors it has too few instructions to hide that among.
    if ((count % PD_TILE_ROWS != 0 && rows - count < PD_TILE_ROWS) || p->level < PD_PRODUCT_AVX512)
        packing.line_count = 0;
    return packing;
}

static block take_block(job *j, place at) {
    const pd_product *p = j->p;
    int width = pd_product_kernels_of(p)->panel_columns;
    int64_t word_stride = (int64_t)width * PD_WORD_BYTES, columns = columns_at(j, at), depth = depth_at(j, at);
    if (p->is_packed) {
        int64_t panel_bytes = pd_product_panel_bytes(p);
        return (block){j->b + at.column / width * panel_bytes + pd_product_words(p, at.first) * word_stride, columns,
                       depth, panel_bytes, word_stride};
    }
    if (!j->next_block.out)
        return (block){j->b + pd_matrix_offset(&p->b, at.first, at.column),
                       columns,
                       depth,
                       word_stride,
                       pd_matrix_offset(&p->b, 1, 0),
                       true};
    pd_packing_finish(&j->next_block);
    return (block){j->next_block.out, columns, depth, pd_product_words(p, depth) * word_stride, word_stride, true};
}

static band take_band(job *j, place at, int64_t row, const block *b) {
    const pd_product *p = j->p;
    char *result = j->c + pd_matrix_offset(&p->c, at.row + row, at.column);
    band rows = {{.kind = pd_product_word_kind(p),
                  .words = pd_product_words(p, b->depth),
                  .a = j->a + pd_matrix_offset(&p->a, at.row + row, at.first),
                  .earlier = p->accumulates || at.first > 0 ? result : NULL,
                  .c = result,
                  .a_row_stride = pd_matrix_offset(&p->a, 1, 0),
                  .a_word_stride = p->a.column_stride * PD_WORD_BYTES,
                  .b_word_stride = b->word_stride,
                  .b_panel_stride = b->panel_stride,
                  .earlier_row_stride = pd_matrix_offset(&p->c, 1, 0),
                  .c_row_stride = pd_matrix_offset(&p->c, 1, 0),
                  .is_bf16 = p->c.dtype == PD_BF16},
                 PD_MIN(BAND_ROWS, rows_at(j, at) - row)};
    pd_product_strip *strip = &rows.first;
    if (j->by.has_partials) {
        strip->earlier_row_stride = j->by.block_columns * PD_WORD_BYTES;
        char *partial = j->scratch + PD_PRODUCT_SCRATCH_BYTES - PARTIAL_SUMS_BYTES + row * strip->earlier_row_stride;
        strip->earlier = at.first > 0 ? partial : NULL;
        if (at.first + b->depth < p->depth) {
            strip->c = partial;
            strip->c_row_stride = strip->earlier_row_stride;
            strip->is_bf16 = false;
        }
    }
    pd_packing *packing = &j->next_band;
    if (packing->out) {
        pd_packing_finish(packing);
        bool is_interleaved = packing->part.across == 1;
        rows.is_cached = !j->by.keeps_rows || at.column == 0;
        rows.interleaved_row_bytes = is_interleaved ? packing->row_bytes : 0;
        strip->a = packing->out;
        strip->a_row_stride = is_interleaved ? PD_WORD_BYTES : packing->row_bytes;
        strip->a_word_stride = is_interleaved ? PD_TILE_ROWS * PD_WORD_BYTES : PD_WORD_BYTES;
    }
    return rows;
}

// The rows after a strip's, in a stream for each row of a tile.
static pd_product_fetch next_rows(const pd_product_strip *strip, const band *of, int64_t step_words) {
    int64_t apart = of->interleaved_row_bytes ? of->interleaved_row_bytes : strip->a_row_stride;
    bool is_contiguous = of->interleaved_row_bytes || strip->a_word_stride == PD_WORD_BYTES;
    return (pd_product_fetch){strip->a + strip->rows * apart, is_contiguous ? PD_TILE_ROWS : 0, apart,
                              step_words * PD_WORD_BYTES};
}

// The next block is copied as late as it can be, so that it does not crowd the cache for long.
static pd_packing *packing_due(job *j, const pd_product_strip *strip) {
    if (j->next_band.copied < j->next_band.line_count)
        return &j->next_band;
    int64_t left = j->next_block.line_count - j->next_block.copied;
    int64_t lines_per_strip = strip->panels * strip->words / PD_WORDS_PER_COPY;
    return left > 0 && 2 * left > j->strips_left * lines_per_strip ? &j->next_block : NULL;
}

static void multiply_strip(job *j, pd_product_strip *strip, bool may_copy) {
    j->strips_left -= may_copy;
    pd_packing *packing = may_copy ? packing_due(j, strip) : NULL;
    pd_product_copy copy = packing ? pd_packing_next(packing) : (pd_product_copy){0};
    int64_t offered = copy.count;
    strip->copy = packing ? &copy : NULL;
    pd_product_kernels_of(j->p)->multiply_strip(strip);
    strip->copy = NULL;
    if (packing)
        packing->copied += offered - copy.count;
}

// Panels that are not yet in the cache are taken a few at a time, and the first strips each fetch a part of the next
// few. Otherwise a strip passes all the panels, and fetches the rows of the next strip.
static void multiply_band(job *j, const band *rows, const block *b) {
    enum { FEW_PANELS_BYTES = 16 << 10 };
    const pd_product_kernels *kernels = pd_product_kernels_of(j->p);
    int width = kernels->panel_columns;
    int64_t whole = b->columns / width, panel_bytes = rows->first.words * b->word_stride;
    int64_t most = b->is_cached ? whole : PD_MAX(1, FEW_PANELS_BYTES / panel_bytes);
    int64_t fetched_bytes = pd_ceil_div(rows->first.words, kernels->step_words) * PD_LINE_BYTES;
    int32_t row_starts[BAND_ROWS + PD_MOST_LANES];
    if (rows->first.kind == PD_WORD_BYTE_QUAD)
        memset(row_starts, 0, sizeof row_starts);
    pd_product_strip strip = rows->first;
    for (int64_t panel = 0, count; panel * width < b->columns; panel += count) {
        strip.panels = count = panel < whole ? PD_MIN(most, whole - panel) : 1;
        strip.columns = (int)PD_MIN(width, b->columns - panel * width);
        strip.b = b->data + panel * b->panel_stride;
        for (int64_t row = 0, fetched = 0; row < rows->rows; fetched += fetched_bytes) {
            move_strip(&strip, rows, row, panel * width);
            strip.row_starts = row_starts + row;
            strip.ahead.count = 0;
            if (panel == 0 && strip.kind == PD_WORD_BYTE_QUAD && j->p->b.dtype == PD_I8)
                kernels->offset_rows(&strip, row_starts + row);
            if (!b->is_cached && fetched < panel_bytes)
                strip.ahead = (pd_product_fetch){strip.b + count * b->panel_stride + fetched, count, b->panel_stride,
                                                 PD_LINE_BYTES};
            else if (b->is_cached && !rows->is_cached)
                strip.ahead = next_rows(&strip, rows, kernels->step_words);
            multiply_strip(j, &strip, b->is_cached && panel == 0);
            row += strip.rows;
        }
    }
}

static void multiply_block(job *j, place at, place next) {
    block b = take_block(j, at);
    j->next_block = plan_block(j, next, b.data);
    j->strips_left = pd_ceil_div(rows_at(j, at), PD_TILE_ROWS);
    for (int64_t row = 0; row < rows_at(j, at); row += BAND_ROWS, b.is_cached = true) {
        band rows = take_band(j, at, row, &b);
        bool is_last = row + BAND_ROWS >= rows_at(j, at);
        j->next_band = plan_band(j, is_last ? next : at, is_last ? 0 : row + BAND_ROWS, rows.first.a);
        if (j->next_band.out == rows.first.a) // Kept rows have their places, and a pass may be a single band.
            j->next_band.line_count = 0;
        multiply_band(j, &rows, &b);
    }
}

void pd_multiply_tiled(const pd_product *p, const char *a, const char *b, char *c, char *scratch) {
    job j = {p, choose_blocking(p), a, b, c, scratch};
    place at = {0};
    j.next_block = plan_block(&j, at, NULL);
    j.next_band = plan_band(&j, at, 0, NULL);
    while (at.row < p->rows) {
        place next = place_after(&j, at);
        multiply_block(&j, at, next);
        at = next;
    }
}
