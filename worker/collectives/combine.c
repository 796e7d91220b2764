#include "worker/collectives/combine.h"

#include <math.h>
#include <string.h>

enum { TILE_BYTES = 4096 };

#define KERNEL(name, type, expression)                                                                                 \
    static void name(const void *left, const void *right, void *result, size_t size_bytes) {                           \
        size_t count = size_bytes / sizeof(type);                                                                      \
        _Pragma("omp simd") for (size_t i = 0; i < count; i++) {                                                       \
            type a = ((const type *)left)[i], b = ((const type *)right)[i];                                            \
            ((type *)result)[i] = (type)(expression);                                                                  \
        }                                                                                                              \
    }

// Sums and products of signed integers have the same bits as those of unsigned ones, which may wrap.
#define INTEGER_KERNELS(bits)                                                                                          \
    KERNEL(add_u##bits, uint##bits##_t, a + b)                                                                         \
    KERNEL(multiply_u##bits, uint##bits##_t, 1U * a * b)                                                               \
    KERNEL(min_u##bits, uint##bits##_t, PD_MIN(a, b))                                                                  \
    KERNEL(max_u##bits, uint##bits##_t, PD_MAX(a, b))                                                                  \
    KERNEL(min_i##bits, int##bits##_t, PD_MIN(a, b))                                                                   \
    KERNEL(max_i##bits, int##bits##_t, PD_MAX(a, b))

// As in StableHLO, a NaN wins and -0 is less than +0.
#define FLOAT_KERNELS(bits, type)                                                                                      \
    KERNEL(add_f##bits, type, a + b)                                                                                   \
    KERNEL(multiply_f##bits, type, (a) * (b))                                                                          \
    KERNEL(min_f##bits, type, isnan(a) || a < b || (a == b && signbit(a)) ? a : b)                                     \
    KERNEL(max_f##bits, type, isnan(a) || a > b || (a == b && signbit(b)) ? a : b)

// clang-format off
INTEGER_KERNELS(8)
INTEGER_KERNELS(16)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)
FLOAT_KERNELS(32, float)
FLOAT_KERNELS(64, double)
KERNEL(and_bytes, uint8_t, a & b)
KERNEL(or_bytes, uint8_t, a | b)

#define INTEGER_ROW(sign, bits) {add_u##bits, multiply_u##bits, min_##sign##bits, max_##sign##bits, and_bytes, or_bytes}

// The columns are in the order of pd_reduce.
static pd_combine_kernel *const kernels[PD_DTYPE_COUNT][PD_REDUCE_OR + 1] = {
    [PD_BOOL] = {or_bytes, and_bytes, and_bytes, or_bytes, and_bytes, or_bytes},
    [PD_I8] = INTEGER_ROW(i, 8), [PD_I16] = INTEGER_ROW(i, 16),
    [PD_I32] = INTEGER_ROW(i, 32), [PD_I64] = INTEGER_ROW(i, 64),
    [PD_U8] = INTEGER_ROW(u, 8), [PD_U16] = INTEGER_ROW(u, 16),
    [PD_U32] = INTEGER_ROW(u, 32), [PD_U64] = INTEGER_ROW(u, 64),
    [PD_F32] = {add_f32, multiply_f32, min_f32, max_f32},
    [PD_F64] = {add_f64, multiply_f64, min_f64, max_f64},
};
// clang-format on

pd_combiner pd_combiner_for(pd_reduce reduce, pd_dtype dtype) {
    bool is_widened = dtype == PD_F16 || dtype == PD_BF16;
    return (pd_combiner){kernels[is_widened ? PD_F32 : dtype][reduce], dtype, is_widened ? 2 : 1};
}

// Gradients are often bf16, so that type does not pay for a call an element.
static void widen(pd_dtype dtype, const void *source, float *target, size_t count) {
    if (dtype != PD_BF16) {
        for (size_t i = 0; i < count; i++)
            target[i] = (float)pd_load_float(dtype, source, i);
        return;
    }
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = (uint32_t)((const uint16_t *)source)[i] << 16;
        memcpy(&target[i], &bits, sizeof bits);
    }
}

static void narrow(pd_dtype dtype, const float *source, void *target, size_t count) {
    if (dtype != PD_BF16) {
        for (size_t i = 0; i < count; i++)
            pd_store_float(dtype, target, i, source[i]);
        return;
    }
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &source[i], sizeof bits);
        uint32_t rounded = isnan(source[i]) ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1);
        ((uint16_t *)target)[i] = (uint16_t)(rounded >> 16);
    }
}

// Returns where the partial result of one tile is: in `result`, or in place for a single contribution that is one.
static const char *combine_tile(const pd_combiner *combiner, const pd_contribution *contributions, size_t count,
                                size_t offset, size_t size_bytes, char *result) {
    size_t factor = combiner->partial_factor;
    if (count == 1 && (factor == 1 || contributions->is_partial))
        return contributions->data + factor * offset;
    if (count == 1) {
        widen(combiner->dtype, contributions->data + offset, (float *)result, size_bytes / sizeof(uint16_t));
        return result;
    }
    // The root of the tree is at the highest bit in which the positions differ.
    int32_t root_bit = 1 << (31 - __builtin_clz(contributions[0].position ^ contributions[count - 1].position));
    size_t left_count = 1;
    while (!(contributions[left_count].position & root_bit))
        left_count++;
    _Alignas(64) char halves[2][TILE_BYTES];
    const char *left = combine_tile(combiner, contributions, left_count, offset, size_bytes, halves[0]);
    const char *right =
        combine_tile(combiner, contributions + left_count, count - left_count, offset, size_bytes, halves[1]);
    combiner->kernel(left, right, result, factor * size_bytes);
    return result;
}

void pd_combine(const pd_combination *self, size_t begin, size_t end) {
    size_t factor = self->combiner.partial_factor, target_factor = self->is_partial ? factor : 1;
    for (size_t offset = begin; offset < end; offset += TILE_BYTES / factor) {
        size_t size_bytes = PD_MIN(end - offset, TILE_BYTES / factor);
        _Alignas(64) char wide[TILE_BYTES];
        char *first = self->targets[0] + target_factor * offset;
        const char *result = combine_tile(&self->combiner, self->contributions, self->count, offset, size_bytes,
                                          target_factor == factor ? first : wide);
        if (target_factor != factor) {
            narrow(self->combiner.dtype, (const float *)result, first, size_bytes / sizeof(uint16_t));
            result = first;
        }
        for (size_t i = 0; i < self->target_count; i++)
            if (self->targets[i] + target_factor * offset != result)
                memcpy(self->targets[i] + target_factor * offset, result, target_factor * size_bytes);
    }
}
