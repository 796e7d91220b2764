// The body of kernels.h for one level. The file that includes this has defined:
//   LANES, TILE_VECTORS   the words in a vector, and the vectors across a tile
//   INLINE, FUNCTION      how to declare a function that may use the level's instructions
//   floats, words         the vectors of f32 and of unsigned words
//   LOW_LANES, HIGH_LANES the shuffles that interleave the first halves of two vectors, and the second
//   load_bytes, store_bytes, widen_halves, widen_bytes, widen_bytes_to_halves, narrow_to_halves,
//   multiply_add, multiply_add_integers
//   HAS_DOT_PRODUCTS      whether multiply_add takes bf16 pairs, and multiply_add_integers quads

// A step is long enough that counting and fetching are few of its instructions. They hold up the multipliers where
// another thread shares the processor's core.
enum { PANEL_COLUMNS = LANES * TILE_VECTORS, STEP_WORDS = 4 };

typedef int32_t integers __attribute__((vector_size(sizeof(words))));

// Runs the statement with `known` equal to `dtype`, as a constant.
#define WITH_DTYPE(dtype, ...)                                                                                         \
    do {                                                                                                               \
        if ((dtype) == PD_F32) {                                                                                       \
            const pd_dtype known = PD_F32;                                                                             \
            __VA_ARGS__;                                                                                               \
        } else if ((dtype) == PD_BF16) {                                                                               \
            const pd_dtype known = PD_BF16;                                                                            \
            __VA_ARGS__;                                                                                               \
        } else if ((dtype) == PD_F16) {                                                                                \
            const pd_dtype known = PD_F16;                                                                             \
            __VA_ARGS__;                                                                                               \
        } else if ((dtype) == PD_I8) {                                                                                 \
            const pd_dtype known = PD_I8;                                                                              \
            __VA_ARGS__;                                                                                               \
        } else {                                                                                                       \
            const pd_dtype known = PD_U8;                                                                              \
            __VA_ARGS__;                                                                                               \
        }                                                                                                              \
    } while (0)

INLINE int64_t element_bytes(pd_dtype dtype) { return dtype == PD_F32 ? 4 : dtype == PD_I8 || dtype == PD_U8 ? 1 : 2; }

INLINE bool is_of_integers(pd_word_kind kind) { return kind == PD_WORD_I16_PAIR || kind == PD_WORD_BYTE_QUAD; }

INLINE words broadcast(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return (words){0} + word;
}

INLINE words choose(integers condition, words if_true, words if_false) {
    return (if_true & (words)condition) | (if_false & ~(words)condition);
}

// An f16's subnormal numbers are normal in f32, so they are converted as integers and not by moving bits.
INLINE words from_f16(words half) {
    words size = half & 0x7fff;
    words normal = (size << 13) + choose((integers)size >= 0x7c00, (words){0} + (224 << 23), (words){0} + (112 << 23));
    floats subnormal = __builtin_convertvector((integers)size, floats) * 0x1p-24f;
    return choose((integers)size < 0x400, (words)subnormal, normal) | (half & 0x8000) << 16;
}

// Rounds to nearest even, and leaves the bits in the low half of each word.
INLINE words to_bf16(words value) {
    words rounded = (value + 0x7fff + (value >> 16 & 1)) >> 16;
    return choose((integers)(value & 0x7fffffff) > 0x7f800000, (words){0} + 0x7fc0, rounded);
}

// Up to a vector of consecutive elements, each in a word of its own, and zeros after them.
INLINE words load_elements(pd_word_kind kind, pd_dtype dtype, const char *from, int64_t count) {
    if (dtype == PD_F32)
        return load_bytes(from, 4 * count);
    if (dtype == PD_BF16)
        return widen_halves(from, count) << 16;
    if (dtype == PD_F16)
        return from_f16(widen_halves(from, count));
    words wide = widen_bytes(from, count, dtype == PD_I8);
    return is_of_integers(kind) ? wide : (words) __builtin_convertvector((integers)wide, floats);
}

// Up to a vector of words from `count` elements that follow each other along the depth.
INLINE words load_words(pd_word_kind kind, pd_dtype dtype, const char *from, int64_t count) {
    if (kind == PD_WORD_F32)
        return load_elements(kind, dtype, from, count);
    if (kind == PD_WORD_I16_PAIR)
        return widen_bytes_to_halves(from, count, dtype == PD_I8);
    return load_bytes(from, count * element_bytes(dtype));
}

INLINE void store(void *to, words value) { memcpy(to, &value, sizeof value); }

// Interleaving the two halves of the rows, once for each bit of a row's number, transposes them.
INLINE void transpose(words *rows) {
    PD_UNROLLED for (int bit = 1; bit < LANES; bit *= 2) {
        words mixed[LANES];
        PD_UNROLLED for (int k = 0; k < LANES / 2; k++) {
            mixed[2 * k] = __builtin_shufflevector(rows[k], rows[k + LANES / 2], LOW_LANES);
            mixed[2 * k + 1] = __builtin_shufflevector(rows[k], rows[k + LANES / 2], HIGH_LANES);
        }
        PD_UNROLLED for (int k = 0; k < LANES; k++)
            rows[k] = mixed[k];
    }
}

// Up to a vector of words, each with an element of as many of the `lines` lines as it holds.
INLINE words load_across(pd_word_kind kind, pd_dtype dtype, const char *from, int64_t next, int64_t lines,
                         int64_t count) {
    int per_word = pd_word_elements(kind), bits = 32 / per_word;
    words packed = {0};
    PD_UNROLLED for (int line = 0; line < per_word; line++) {
        if (line > 0 && line >= lines)
            break;
        words elements = load_elements(kind, dtype, from + line * next, count);
        if (kind == PD_WORD_BF16_PAIR)
            elements >>= 16;
        packed |= (elements & UINT32_MAX >> (32 - bits)) << line * bits;
    }
    return packed;
}

INLINE words offset_bytes(const pd_product_part *part, pd_word_kind kind, words value) {
    return kind == PD_WORD_BYTE_QUAD && part->adds_128 ? value ^ 0x80808080 : value;
}

// For a part whose width is contiguous. Reading whole lines of it in turn keeps to a few streams.
INLINE void pack_across(pd_product_part part, pd_word_kind kind, pd_dtype dtype, char *out) {
    enum { LINES_AHEAD = 8 };
    int64_t per_word = pd_word_elements(kind), bytes = element_bytes(dtype), next = part.along * bytes;
    int64_t panel_bytes = (part.depth + per_word - 1) / per_word * PANEL_COLUMNS * PD_WORD_BYTES;
    for (int64_t k = 0; k < part.depth; k += per_word, out += PANEL_COLUMNS * PD_WORD_BYTES) {
        const char *from = part.data + k * next;
        int64_t lines = part.depth - k;
        char *to = out;
        for (int64_t at = 0, in_panel = 0; at < part.width; at += LANES) {
            for (int64_t line = 0; line < per_word; line++)
                __builtin_prefetch(from + (LINES_AHEAD + line) * next + at * bytes);
            words value = at + LANES <= part.width
                              ? load_across(kind, dtype, from + at * bytes, next, lines, LANES)
                              : load_across(kind, dtype, from + at * bytes, next, lines, part.width - at);
            store(to + in_panel * PD_WORD_BYTES, offset_bytes(&part, kind, value));
            in_panel += LANES;
            if (in_panel == PANEL_COLUMNS) {
                in_panel = 0;
                to += panel_bytes;
            }
        }
    }
}

// For a part whose depth is contiguous.
INLINE void pack_along(pd_product_part part, pd_word_kind kind, pd_dtype dtype, char *out) {
    int64_t per_word = pd_word_elements(kind), bytes = element_bytes(dtype), apart = part.across * bytes;
    int64_t word_count = (part.depth + per_word - 1) / per_word, step = LANES * per_word;
    for (int64_t at = 0; at < part.width; at += LANES) {
        char *to = out + (at / PANEL_COLUMNS * word_count * PANEL_COLUMNS + at % PANEL_COLUMNS) * PD_WORD_BYTES;
        for (int64_t k = 0; k < part.depth; k += step, to += LANES * PANEL_COLUMNS * PD_WORD_BYTES) {
            const char *from = part.data + at * apart + k * bytes;
            if (at + LANES <= part.width && k + step <= part.depth) {
                words square[LANES];
                PD_UNROLLED for (int row = 0; row < LANES; row++) {
                    __builtin_prefetch(from + (row + LANES) * apart, 0, 2);
                    square[row] = load_words(kind, dtype, from + row * apart, step);
                }
                transpose(square);
                PD_UNROLLED for (int row = 0; row < LANES; row++)
                    store(to + row * PANEL_COLUMNS * PD_WORD_BYTES, offset_bytes(&part, kind, square[row]));
                continue;
            }
            words edge[LANES] = {0};
            for (int row = 0; row < PD_MIN(LANES, part.width - at); row++)
                edge[row] = load_words(kind, dtype, from + row * apart, PD_MIN(step, part.depth - k));
            transpose(edge);
            for (int row = 0; row < PD_MIN(LANES, word_count - k / per_word); row++)
                store(to + row * PANEL_COLUMNS * PD_WORD_BYTES, offset_bytes(&part, kind, edge[row]));
        }
    }
}

// Rows whose depth is contiguous stay rows.
INLINE void widen_rows(pd_product_part part, pd_word_kind kind, pd_dtype dtype, int64_t row_bytes, char *out) {
    enum { ROWS_AHEAD = 4 };
    int64_t bytes = element_bytes(dtype), apart = part.across * bytes, step = LANES * pd_word_elements(kind);
    for (int64_t row = 0; row < part.width; row++) {
        const char *from = part.data + row * apart;
        char *to = out + row * row_bytes;
        int64_t k = 0;
        for (; k + step <= part.depth; k += step, to += sizeof(words)) {
            __builtin_prefetch(from + ROWS_AHEAD * apart + k * bytes);
            store(to, load_words(kind, dtype, from + k * bytes, step));
        }
        if (k < part.depth)
            store(to, load_words(kind, dtype, from + k * bytes, part.depth - k));
    }
}

// Interleaves `count` words of each row. Each store writes past its tile's rows, where the next word then goes.
INLINE void interleave_words(pd_product_part part, pd_word_kind kind, pd_dtype dtype, int64_t first, int count,
                             int64_t row_bytes, char *out) {
    enum { LINES_AHEAD = 16, TILE_LOADS = (PD_TILE_ROWS + LANES - 1) / LANES, WORD_STRIDE = PD_TILE_ROWS * PD_WORD_BYTES };
    int64_t per_word = pd_word_elements(kind), bytes = element_bytes(dtype), next = part.along * bytes;
    int64_t lines = part.depth - first * per_word, row = 0;
    const char *from = part.data + first * per_word * next;
    out += first * WORD_STRIDE;
    for (int64_t at = 0; at < part.width * bytes + PD_LINE_BYTES - 1; at += PD_LINE_BYTES) {
        PD_UNROLLED for (int line = 0; line < count * per_word; line++)
            __builtin_prefetch(from + (LINES_AHEAD + line) * next + at, 0, 2);
    }
    for (; row < part.width && row + TILE_LOADS * LANES <= part.width + part.more_width; row += PD_TILE_ROWS) {
        PD_UNROLLED for (int k = 0; k < count * TILE_LOADS; k++) {
            int word = k / TILE_LOADS, at = k % TILE_LOADS * LANES;
            store(out + row * row_bytes + word * WORD_STRIDE + at * PD_WORD_BYTES,
                  load_across(kind, dtype, from + word * per_word * next + (row + at) * bytes, next, lines - word * per_word, LANES));
        }
    }
    for (; row < part.width; row += PD_TILE_ROWS)
        for (int word = 0; word < count; word++)
            for (int at = 0; at < PD_MIN(PD_TILE_ROWS, part.width - row); at += LANES)
                store(out + row * row_bytes + word * WORD_STRIDE + at * PD_WORD_BYTES,
                      load_across(kind, dtype, from + word * per_word * next + (row + at) * bytes, next, lines - word * per_word,
                                  PD_MIN(LANES, part.width - row - at)));
}

INLINE void interleave_rows(pd_product_part part, pd_word_kind kind, pd_dtype dtype, int64_t row_bytes, char *out) {
    enum { WORDS_AT_ONCE = 4 };
    int64_t word_count = (part.depth + pd_word_elements(kind) - 1) / pd_word_elements(kind), word = 0;
    for (; word + WORDS_AT_ONCE <= word_count; word += WORDS_AT_ONCE)
        interleave_words(part, kind, dtype, word, WORDS_AT_ONCE, row_bytes, out);
    for (; word < word_count; word++)
        interleave_words(part, kind, dtype, word, 1, row_bytes, out);
}

// Runs the statement with `known_kind` and `known` equal to the kind and the type, as constants.
#define WITH_WORDS(kind, dtype, ...) \
    do { \
        if (HAS_DOT_PRODUCTS && (kind) == PD_WORD_BF16_PAIR) { \
            const pd_word_kind known_kind = PD_WORD_BF16_PAIR; \
            const pd_dtype known = PD_BF16; \
            __VA_ARGS__; \
        } else if (HAS_DOT_PRODUCTS && (kind) == PD_WORD_BYTE_QUAD) { \
            const pd_word_kind known_kind = PD_WORD_BYTE_QUAD; \
            const pd_dtype known = PD_U8; \
            __VA_ARGS__; \
        } else if ((kind) == PD_WORD_I16_PAIR) { \
            const pd_word_kind known_kind = PD_WORD_I16_PAIR; \
            const pd_dtype known = (dtype) == PD_I8 ? PD_I8 : PD_U8; \
            __VA_ARGS__; \
        } else { \
            const pd_word_kind known_kind = PD_WORD_F32; \
            WITH_DTYPE(dtype, __VA_ARGS__); \
        } \
    } while (0)

FUNCTION void pack(const pd_product_part *part, pd_word_kind kind, char *out) {
    if (part->across == 1)
        WITH_WORDS(kind, part->dtype, pack_across(*part, known_kind, known, out));
    else
        WITH_WORDS(kind, part->dtype, pack_along(*part, known_kind, known, out));
}

FUNCTION void pack_rows(const pd_product_part *part, pd_word_kind kind, int64_t row_bytes, char *out) {
    if (part->across == 1)
        WITH_WORDS(kind, part->dtype, interleave_rows(*part, known_kind, known, row_bytes, out));
    else
        WITH_WORDS(kind, part->dtype, widen_rows(*part, known_kind, known, row_bytes, out));
}

INLINE words add_earlier(pd_word_kind kind, const char *earlier, words sum, int64_t count) {
    words before = load_bytes(earlier, count * PD_WORD_BYTES);
    return is_of_integers(kind) ? before + sum : (words)((floats)before + (floats)sum);
}

INLINE void store_sum(bool is_bf16, char *to, words sum, int64_t count) {
    if (is_bf16)
        narrow_to_halves(to, to_bf16(sum), count);
    else
        store_bytes(to, sum, count * PD_WORD_BYTES);
}

// For a tile whose last vector is not whole, which is rare enough that one copy of the code serves all.
FUNCTION __attribute__((noinline)) void store_edge(const pd_product_strip *s, const words *sums, int vectors) {
    for (int row = 0; row < s->rows; row++) {
        for (int v = 0; v < vectors; v++) {
            int64_t count = PD_MIN(LANES, s->columns - v * LANES);
            words sum = sums[row * vectors + v];
            if (s->earlier)
                sum = add_earlier(s->kind, s->earlier + row * s->earlier_row_stride + v * sizeof(words), sum, count);
            store_sum(s->is_bf16, s->c + row * s->c_row_stride + v * LANES * (s->is_bf16 ? 2 : 4), sum, count);
        }
    }
}

// Only one of these is used. GCC would keep two copies of a sum that changed its type in the loop.
typedef struct {
    floats reals[PD_TILE_ROWS * TILE_VECTORS];
    words integers[PD_TILE_ROWS * TILE_VECTORS];
} tile_sums;

// What a copy of the loop is compiled for. The strides are constants in the copies that matter most.
typedef struct {
    pd_word_kind kind;
    int rows, vectors, unrolled_words;
    int64_t a_row_stride, a_word_stride, b_word_stride;
    bool copies;
} tile_form;

INLINE void copy_line(pd_product_copy *copy) {
    enum { LINES_AHEAD = 6, TILE_BYTES = PD_TILE_ROWS * PD_WORD_BYTES, PANEL_BYTES = PANEL_COLUMNS * PD_WORD_BYTES };
    const char *from = copy->from, *ahead = from + LINES_AHEAD * copy->stride;
    char *to = copy->to;
    int64_t size_bytes = copy->rows * PD_WORD_BYTES, apart = PD_TILE_ROWS * copy->row_bytes;
    copy->from += copy->stride;
    copy->to += size_bytes ? TILE_BYTES : PANEL_BYTES;
    copy->count--;
    if (size_bytes == 0) {
        PD_UNROLLED for (int at = 0; at < PANEL_BYTES; at += sizeof(words)) {
            __builtin_prefetch(ahead + at);
            store(to + at, load_bytes(from + at, sizeof(words)));
        }
        return;
    }
    for (int64_t at = 0; at < size_bytes + PD_LINE_BYTES - 1; at += PD_LINE_BYTES)
        __builtin_prefetch(ahead + at);
    for (const char *end = from + size_bytes; from < end; from += TILE_BYTES, to += apart)
        memcpy(to, from, TILE_BYTES);
}

INLINE void add_word(tile_form f, const char *a, const char *b, tile_sums *sums) {
    words columns[TILE_VECTORS];
    PD_UNROLLED for (int v = 0; v < f.vectors; v++)
        columns[v] = load_bytes(b + v * sizeof(words), sizeof(words));
    PD_UNROLLED for (int row = 0; row < f.rows; row++) {
        words element = broadcast(a + row * f.a_row_stride);
        PD_UNROLLED for (int v = 0; v < f.vectors; v++) {
            int k = row * f.vectors + v;
            if (is_of_integers(f.kind))
                sums->integers[k] = multiply_add_integers(f.kind, element, columns[v], sums->integers[k]);
            else
                sums->reals[k] = multiply_add(f.kind, element, columns[v], sums->reals[k]);
        }
    }
}

INLINE void store_tile(const pd_product_strip *s, tile_form f, int64_t column, words *sums) {
    if (s->earlier) {
        const char *from = s->earlier + column * PD_WORD_BYTES;
        PD_UNROLLED for (int row = 0; row < f.rows; row++, from += s->earlier_row_stride) {
            PD_UNROLLED for (int v = 0; v < f.vectors; v++)
                sums[row * f.vectors + v] = add_earlier(f.kind, from + v * sizeof(words), sums[row * f.vectors + v], LANES);
        }
    }
    int64_t c_row = s->c_row_stride;
    if (!is_of_integers(f.kind) && s->is_bf16) {
        char *to = s->c + 2 * column;
        PD_UNROLLED for (int k = 0; k < f.rows * f.vectors; k++)
            store_sum(true, to + k / f.vectors * c_row + k % f.vectors * 2 * LANES, sums[k], LANES);
    } else {
        char *to = s->c + PD_WORD_BYTES * column;
        PD_UNROLLED for (int k = 0; k < f.rows * f.vectors; k++)
            store(to + k / f.vectors * c_row + k % f.vectors * sizeof(words), sums[k]);
    }
}

INLINE void multiply_tile(const pd_product_strip *s, tile_form f, int64_t panel) {
    tile_sums sums;
    const char *a = s->a, *b = s->b + panel * s->b_panel_stride;
    const char *c = s->c + panel * PANEL_COLUMNS * (s->is_bf16 ? 2 : 4);
    PD_UNROLLED for (int row = 0; row < f.rows; row++, c += s->c_row_stride) {
        PD_UNROLLED for (int v = 0; v < f.vectors; v++) {
            sums.reals[row * f.vectors + v] = (floats){0};
            sums.integers[row * f.vectors + v] = f.kind == PD_WORD_BYTE_QUAD ? broadcast(s->row_starts + row) : (words){0};
            if (v * sizeof(words) % PD_LINE_BYTES == 0)
                __builtin_prefetch(c + v * sizeof(words), 1);
        }
    }
    const char *ahead = panel < s->ahead.count ? s->ahead.start + panel * s->ahead.apart : a;
    int64_t ahead_stride = panel < s->ahead.count ? s->ahead.stride * f.unrolled_words / STEP_WORDS : 0;
    for (int64_t left = s->words / f.unrolled_words; left > 0; left--, ahead += ahead_stride) {
        PD_UNROLLED for (int word = 0; word < f.unrolled_words; word++, a += f.a_word_stride, b += f.b_word_stride)
            add_word(f, a, b, &sums);
        __builtin_prefetch(ahead, 0, 2);
        if (f.copies && left % (PD_WORDS_PER_COPY / STEP_WORDS) == 0 && s->copy->count > 0)
            copy_line(s->copy);
    }
    for (int64_t left = s->words % f.unrolled_words; left > 0; left--, a += f.a_word_stride, b += f.b_word_stride)
        add_word(f, a, b, &sums);

    PD_UNROLLED for (int k = 0; k < f.rows * f.vectors; k++) {
        if (!is_of_integers(f.kind))
            sums.integers[k] = (words)sums.reals[k];
    }
    if (s->columns == f.vectors * LANES) {
        store_tile(s, f, panel * PANEL_COLUMNS, sums.integers);
        return;
    }
    words spilled[PD_TILE_ROWS * TILE_VECTORS];
    PD_UNROLLED for (int k = 0; k < f.rows * f.vectors; k++)
        spilled[k] = sums.integers[k];
    store_edge(s, spilled, f.vectors);
}

INLINE void multiply_tiles(const pd_product_strip *s, tile_form f) {
    for (int64_t panel = 0; panel < s->panels; panel++)
        multiply_tile(s, f, panel);
}

INLINE void multiply_copying_tiles(const pd_product_strip *s, tile_form f) {
    tile_form copying = f;
    copying.copies = true;
    if (s->copy)
        multiply_tiles(s, copying);
    else
        multiply_tiles(s, f);
}

INLINE void multiply_strip_rows(const pd_product_strip *s, pd_word_kind kind, int vectors) {
    int64_t a_row = s->a_row_stride, a_word = s->a_word_stride, b_word = s->b_word_stride;
    switch (s->rows) {
    case 1: multiply_tiles(s, (tile_form){kind, 1, vectors, 1, a_row, a_word, b_word}); break;
    case 2: multiply_tiles(s, (tile_form){kind, 2, vectors, 1, a_row, a_word, b_word}); break;
    case 4: multiply_tiles(s, (tile_form){kind, 4, vectors, 1, a_row, a_word, b_word}); break;
    default: multiply_tiles(s, (tile_form){kind, PD_TILE_ROWS, vectors, 1, a_row, a_word, b_word});
    }
}

INLINE void multiply_strip_vectors(const pd_product_strip *s, pd_word_kind kind) {
    int vectors = (s->columns + LANES - 1) / LANES;
    if (vectors == TILE_VECTORS)
        multiply_strip_rows(s, kind, TILE_VECTORS);
    else if (TILE_VECTORS > 3 && vectors == 3)
        multiply_strip_rows(s, kind, PD_MIN(3, TILE_VECTORS));
    else if (TILE_VECTORS > 2 && vectors == 2)
        multiply_strip_rows(s, kind, 2);
    else
        multiply_strip_rows(s, kind, 1);
}

// Takes the strips that nearly all of a large product of floats is made of, and returns false for any other.
FUNCTION __attribute__((noinline)) bool multiply_unrolled(const pd_product_strip *s) {
    enum { B_WORD = PANEL_COLUMNS * PD_WORD_BYTES, INTERLEAVED = PD_TILE_ROWS * PD_WORD_BYTES };
    if (s->kind != PD_WORD_F32 || s->columns != PANEL_COLUMNS || s->b_word_stride != B_WORD)
        return false;
    if (s->rows == PD_TILE_ROWS && s->a_word_stride == PD_WORD_BYTES)
        multiply_copying_tiles(s, (tile_form){PD_WORD_F32, PD_TILE_ROWS, TILE_VECTORS, STEP_WORDS, s->a_row_stride, PD_WORD_BYTES, B_WORD});
    else if (s->rows == 4 && s->a_word_stride == PD_WORD_BYTES)
        multiply_tiles(s, (tile_form){PD_WORD_F32, 4, TILE_VECTORS, STEP_WORDS, s->a_row_stride, PD_WORD_BYTES, B_WORD});
    else if (s->rows == PD_TILE_ROWS && s->a_word_stride == INTERLEAVED && s->a_row_stride == PD_WORD_BYTES)
        multiply_copying_tiles(s, (tile_form){PD_WORD_F32, PD_TILE_ROWS, TILE_VECTORS, STEP_WORDS, PD_WORD_BYTES, INTERLEAVED, B_WORD});
    else if (s->rows == PD_TILE_ROWS && s->a_row_stride == PD_WORD_BYTES)
        multiply_tiles(s, (tile_form){PD_WORD_F32, PD_TILE_ROWS, TILE_VECTORS, STEP_WORDS, PD_WORD_BYTES, s->a_word_stride, B_WORD});
    else
        return false;
    return true;
}

FUNCTION void multiply_strip(const pd_product_strip *s) {
    if (multiply_unrolled(s))
        return;
    if (HAS_DOT_PRODUCTS && s->kind == PD_WORD_BF16_PAIR)
        multiply_strip_vectors(s, PD_WORD_BF16_PAIR);
    else if (HAS_DOT_PRODUCTS && s->kind == PD_WORD_BYTE_QUAD)
        multiply_strip_vectors(s, PD_WORD_BYTE_QUAD);
    else if (s->kind == PD_WORD_I16_PAIR)
        multiply_strip_vectors(s, PD_WORD_I16_PAIR);
    else
        multiply_strip_vectors(s, PD_WORD_F32);
}

FUNCTION void offset_rows(const pd_product_strip *s, int32_t *out_starts) {
    words all_128 = (words){0} + 0x80808080;
    if (s->a_word_stride != PD_WORD_BYTES) { // The rows are interleaved, so they lie across the lanes.
        words sums = {0};
        for (int64_t k = 0; k < s->words; k++) {
            words quads = load_bytes(s->a + k * s->a_word_stride, s->rows * PD_WORD_BYTES);
            sums = multiply_add_integers(PD_WORD_BYTE_QUAD, quads, all_128, sums);
        }
        store(out_starts, -sums);
        return;
    }
    for (int row = 0; row < s->rows; row++) {
        words sums = {0};
        for (int64_t k = 0; k < s->words; k += LANES) {
            words quads = load_bytes(s->a + row * s->a_row_stride + k * PD_WORD_BYTES,
                                     PD_MIN(LANES, s->words - k) * PD_WORD_BYTES);
            sums = multiply_add_integers(PD_WORD_BYTE_QUAD, quads, all_128, sums);
        }
        out_starts[row] = 0;
        for (int lane = 0; lane < LANES; lane++)
            out_starts[row] -= (int32_t)sums[lane];
    }
}

// Thin products are as fast as memory, which gives most when it is read in several long streams, far apart.
enum { STREAMS = 4 };

// How far ahead to fetch in a stream that has `line_bytes` in each `stride`.
INLINE int64_t distance_ahead(int64_t line_bytes, int64_t stride) {
    enum { BYTES_IN_FLIGHT = 1024 };
    return line_bytes == stride ? BYTES_IN_FLIGHT : (BYTES_IN_FLIGHT / line_bytes + 1) * stride;
}

// A vector of bf16 pairs is cheapest to widen as its even elements and its odd ones.
INLINE words widen_pairs(words pairs, bool takes_odd) { return takes_odd ? pairs & 0xffff0000 : pairs << 16; }

// Adds a vector of each of `lines` lines of `b`, times their factors, to each row of the sums. With `has_pairs` it is a
// vector of bf16 pairs, whose even elements go to one vector of the sums and odd ones to the next.
INLINE void add_lines(int rows, int lines, const words *factors, pd_dtype dtype, bool has_pairs, const char *b,
                      int64_t next, int64_t count, float *sums, int64_t sums_stride) {
    floats totals[PD_PRODUCT_MOST_THIN_ROWS][2];
    int vectors = 1 + has_pairs;
    PD_UNROLLED for (int k = 0; k < rows * vectors; k++)
        totals[k / vectors][k % vectors] = (floats)load_bytes((const char *)(sums + k / vectors * sums_stride + k % vectors * LANES), sizeof(words));
    PD_UNROLLED for (int line = 0; line < lines; line++, b += next) {
        words loaded = has_pairs ? load_bytes(b, sizeof(words)) : load_elements(PD_WORD_F32, dtype, b, count);
        PD_UNROLLED for (int v = 0; v < vectors; v++) {
            words elements = has_pairs ? widen_pairs(loaded, v) : loaded;
            PD_UNROLLED for (int row = 0; row < rows; row++)
                totals[row][v] = multiply_add(PD_WORD_F32, factors[row * STREAMS + line], elements, totals[row][v]);
        }
    }
    PD_UNROLLED for (int k = 0; k < rows * vectors; k++)
        store(sums + k / vectors * sums_stride + k % vectors * LANES, (words)totals[k / vectors][k % vectors]);
}

// Adds `lines` whole lines, from the `first` on and `apart` from each other.
INLINE void add_whole_lines(int rows, int lines, const float *a, int64_t a_stride, pd_product_part b, pd_dtype dtype,
                            int64_t first, int64_t apart, int64_t ahead, float *restrict sums, int64_t sums_stride) {
    int64_t bytes = element_bytes(dtype), next = apart * b.along * bytes, step = dtype == PD_BF16 ? 2 * LANES : LANES, at = 0;
    const char *from = b.data + first * b.along * bytes;
    words factors[STREAMS * PD_PRODUCT_MOST_THIN_ROWS];
    PD_UNROLLED for (int k = 0; k < lines * rows; k++)
        factors[k % rows * STREAMS + k / rows] = broadcast(a + k % rows * a_stride + first + k / rows * apart);
    for (; at + step <= b.width; at += step) {
        if (at * bytes % PD_LINE_BYTES == 0) {
            PD_UNROLLED for (int line = 0; line < lines; line++)
                __builtin_prefetch(from + at * bytes + line * next + ahead);
        }
        // The sums of more than two rows would leave few registers for the rest.
        _Pragma("GCC unroll 1") for (int row = 0; row < rows; row += 2)
            add_lines(PD_MIN(rows, 2), lines, factors + row * STREAMS, dtype, dtype == PD_BF16, from + at * bytes, next, LANES, sums + row * sums_stride + at, sums_stride);
    }
    for (; at < b.width; at += LANES)
        for (int line = 0; line < lines; line++)
            add_lines(rows, 1, factors + line, dtype, false, from + at * bytes + line * next, 0, PD_MIN(LANES, b.width - at), sums + at, sums_stride);
}

INLINE void multiply_thin_across(int rows, const float *a, int64_t a_stride, pd_product_part b, pd_dtype dtype,
                                 float *restrict sums, int64_t sums_stride) {
    int64_t ahead = distance_ahead(b.width * element_bytes(dtype), b.along * element_bytes(dtype)), apart = b.depth / STREAMS;
    for (int64_t k = 0; k < apart; k++)
        add_whole_lines(rows, STREAMS, a, a_stride, b, dtype, k, apart, ahead, sums, sums_stride);
    for (int64_t k = apart * STREAMS; k < b.depth; k++)
        add_whole_lines(rows, 1, a, a_stride, b, dtype, k, 0, ahead, sums, sums_stride);
    for (int row = 0; dtype == PD_BF16 && row < rows; row++) {
        for (int64_t at = 0; at + 2 * LANES <= b.width; at += 2 * LANES) {
            float *both = sums + row * sums_stride + at;
            words even = load_bytes((const char *)both, sizeof(words)), odd = load_bytes((const char *)(both + LANES), sizeof(words));
            store(both, __builtin_shufflevector(even, odd, LOW_LANES));
            store(both + LANES, __builtin_shufflevector(even, odd, HIGH_LANES));
        }
    }
}

// Lane k of the result is the sum of the lanes of `vectors[k]`.
INLINE floats add_lanes(floats *vectors) {
    PD_UNROLLED for (int half = LANES / 2; half > 0; half /= 2) {
        PD_UNROLLED for (int k = 0; k < half; k++)
            vectors[k] = __builtin_shufflevector(vectors[k], vectors[k + half], LOW_LANES) +
                         __builtin_shufflevector(vectors[k], vectors[k + half], HIGH_LANES);
    }
    return vectors[0];
}

// Puts the even elements of each two whole vectors before the odd ones, as widen_pairs gives those of `b`.
FUNCTION void separate_pairs(float *row, int64_t count) {
    for (int64_t at = 0; at + 2 * LANES <= count; at += 2 * LANES) {
        float both[2 * LANES];
        memcpy(both, row + at, sizeof both);
        for (int k = 0; k < LANES; k++) {
            row[at + k] = both[2 * k];
            row[at + LANES + k] = both[2 * k + 1];
        }
    }
}

// Gives a vector for each row and column, whose lanes add up to their product.
INLINE void multiply_columns(int rows, int count, const float *a, int64_t a_stride, const char *const *columns,
                             int64_t depth, pd_dtype dtype, int64_t ahead, floats *totals) {
    int64_t bytes = element_bytes(dtype), vectors = dtype == PD_BF16 ? 2 : 1, k = 0;
    PD_UNROLLED for (int each = 0; each < rows * count; each++)
        totals[each] = (floats){0};
    for (; k + vectors * LANES <= depth; k += vectors * LANES) {
        PD_UNROLLED for (int column = 0; column < count; column++) {
            const char *from = columns[column] + k * bytes;
            __builtin_prefetch(from + ahead);
            words loaded = dtype == PD_BF16 ? load_bytes(from, sizeof(words)) : load_elements(PD_WORD_F32, dtype, from, LANES);
            PD_UNROLLED for (int v = 0; v < vectors; v++) {
                words elements = dtype == PD_BF16 ? widen_pairs(loaded, v) : loaded;
                PD_UNROLLED for (int row = 0; row < rows; row++) {
                    words factors = load_bytes((const char *)(a + row * a_stride + k + v * LANES), sizeof(words));
                    totals[column * rows + row] = multiply_add(PD_WORD_F32, factors, elements, totals[column * rows + row]);
                }
            }
        }
    }
    for (; k < depth; k += LANES) {
        PD_UNROLLED for (int column = 0; column < count; column++) {
            words elements = load_elements(PD_WORD_F32, dtype, columns[column] + k * bytes, PD_MIN(LANES, depth - k));
            PD_UNROLLED for (int row = 0; row < rows; row++) {
                words factors = load_bytes((const char *)(a + row * a_stride + k), sizeof(words));
                totals[column * rows + row] = multiply_add(PD_WORD_F32, factors, elements, totals[column * rows + row]);
            }
        }
    }
}

// Each stream is a range of the columns. Those past the end repeat the last, and their sums are never read.
INLINE void multiply_thin_along(int rows, float *a, int64_t a_stride, pd_product_part b, pd_dtype dtype,
                                float *restrict sums, int64_t sums_stride) {
    enum { MOST_STREAMS = 4, MOST_TOTALS = 4 * TILE_VECTORS };
    int streams = PD_MIN(MOST_STREAMS, MOST_TOTALS / rows);
    int64_t bytes = element_bytes(dtype), apart = b.across * bytes, ahead = distance_ahead(b.depth * bytes, apart);
    int64_t length = (b.width + streams * LANES - 1) / (streams * LANES) * LANES;
    for (int row = 0; dtype == PD_BF16 && row < rows; row++)
        separate_pairs(a + row * a_stride, b.depth);
    for (int64_t at = 0; at < length; at += LANES) {
        floats partial[MOST_TOTALS][LANES];
        for (int lane = 0; lane < LANES; lane++) {
            floats totals[MOST_TOTALS];
            const char *columns[MOST_STREAMS];
            PD_UNROLLED for (int stream = 0; stream < streams; stream++)
                columns[stream] = b.data + PD_MIN(stream * length + at + lane, b.width - 1) * apart;
            multiply_columns(rows, streams, a, a_stride, columns, b.depth, dtype, ahead, totals);
            PD_UNROLLED for (int k = 0; k < rows * streams; k++)
                partial[k][lane] = totals[k];
        }
        for (int k = 0; k < rows * streams && k / rows * length + at < b.width; k++)
            store(sums + k % rows * sums_stride + k / rows * length + at, (words)add_lanes(partial[k]));
    }
}

INLINE void multiply_thin_rows(int rows, float *a, int64_t a_stride, const pd_product_part *b, float *sums,
                               int64_t sums_stride) {
    if (b->across == 1)
        WITH_DTYPE(b->dtype, multiply_thin_across(rows, a, a_stride, *b, known, sums, sums_stride));
    else
        WITH_DTYPE(b->dtype, multiply_thin_along(rows, a, a_stride, *b, known, sums, sums_stride));
}

FUNCTION void multiply_thin(int rows, float *a, int64_t a_stride, const pd_product_part *b, float *sums,
                            int64_t sums_stride) {
    if (rows == 1)
        multiply_thin_rows(1, a, a_stride, b, sums, sums_stride);
    else if (rows == 2)
        multiply_thin_rows(2, a, a_stride, b, sums, sums_stride);
    else
        multiply_thin_rows(PD_PRODUCT_MOST_THIN_ROWS, a, a_stride, b, sums, sums_stride);
}

FUNCTION void widen(pd_dtype dtype, const char *from, int64_t stride, int64_t count, float *to) {
    int64_t bytes = element_bytes(dtype), at = 0;
    for (; stride == 1 && at + LANES <= count; at += LANES)
        store(to + at, load_elements(PD_WORD_F32, dtype, from + at * bytes, LANES));
    for (; at < count; at += LANES) {
        int64_t part = PD_MIN(LANES, count - at);
        const char *elements = from + at * stride * bytes;
        char gathered[sizeof(words)];
        for (int64_t k = 0; stride != 1 && k < part; k++)
            WITH_DTYPE(dtype, memcpy(gathered + k * bytes, elements + k * stride * bytes, element_bytes(known)));
        store(to + at, load_elements(PD_WORD_F32, dtype, stride == 1 ? elements : gathered, part));
    }
}

FUNCTION void narrow(pd_dtype dtype, const float *from, int64_t count, char *to, int64_t stride) {
    int64_t bytes = element_bytes(dtype), at = 0;
    for (; stride == 1 && at + LANES <= count; at += LANES)
        store_sum(dtype == PD_BF16, to + at * bytes, load_bytes((const char *)(from + at), sizeof(words)), LANES);
    for (; at < count; at += LANES) {
        int64_t part = PD_MIN(LANES, count - at);
        char *elements = to + at * stride * bytes, gathered[sizeof(words)];
        store_sum(dtype == PD_BF16, stride == 1 ? elements : gathered,
                  load_bytes((const char *)(from + at), sizeof(words)), part);
        for (int64_t k = 0; stride != 1 && k < part; k++)
            memcpy(elements + k * stride * bytes, gathered + k * bytes, dtype == PD_BF16 ? 2 : 4);
    }
}

#define KERNELS {LANES, PANEL_COLUMNS, STEP_WORDS, pack, pack_rows, multiply_strip, offset_rows, multiply_thin, widen, narrow}
