// tensor.h: element types, shapes, and dense row-major tensors in host memory.
#pragma once

#include "base/arena.h"
#include "base/status.h"

// Enumerator, MLIR name, safetensors name, bytes. Stored files hold these numbers, so new rows go last.
//
// A type of fewer than 8 bits takes a byte, with its value in the low bits, as in ml_dtypes. Safetensors packs such
// types or has no name for them, so their names here end in _BYTE. A complex number has its real part first.
#define PD_DTYPES(ROW)                                                                                                 \
    ROW(BOOL, "i1", "BOOL", 1)                                                                                         \
    ROW(I8, "i8", "I8", 1)                                                                                             \
    ROW(I16, "i16", "I16", 2)                                                                                          \
    ROW(I32, "i32", "I32", 4)                                                                                          \
    ROW(I64, "i64", "I64", 8)                                                                                          \
    ROW(U8, "ui8", "U8", 1)                                                                                            \
    ROW(U16, "ui16", "U16", 2)                                                                                         \
    ROW(U32, "ui32", "U32", 4)                                                                                         \
    ROW(U64, "ui64", "U64", 8)                                                                                         \
    ROW(F16, "f16", "F16", 2)                                                                                          \
    ROW(BF16, "bf16", "BF16", 2)                                                                                       \
    ROW(F32, "f32", "F32", 4)                                                                                          \
    ROW(F64, "f64", "F64", 8)                                                                                          \
    ROW(C64, "complex<f32>", "C64", 8)                                                                                 \
    ROW(C128, "complex<f64>", "C128", 16)                                                                              \
    ROW(F8E5M2, "f8E5M2", "F8_E5M2", 1)                                                                                \
    ROW(F8E4M3FN, "f8E4M3FN", "F8_E4M3", 1)                                                                            \
    ROW(F8E4M3B11FNUZ, "f8E4M3B11FNUZ", "F8_E4M3B11FNUZ", 1)                                                           \
    ROW(F8E5M2FNUZ, "f8E5M2FNUZ", "F8_E5M2FNUZ", 1)                                                                    \
    ROW(F8E4M3FNUZ, "f8E4M3FNUZ", "F8_E4M3FNUZ", 1)                                                                    \
    ROW(F8E4M3, "f8E4M3", "F8_E4M3_IEEE", 1)                                                                           \
    ROW(F8E3M4, "f8E3M4", "F8_E3M4", 1)                                                                                \
    ROW(F8E8M0FNU, "f8E8M0FNU", "F8_E8M0", 1)                                                                          \
    ROW(F6E2M3FN, "f6E2M3FN", "F6_E2M3_BYTE", 1)                                                                       \
    ROW(F6E3M2FN, "f6E3M2FN", "F6_E3M2_BYTE", 1)                                                                       \
    ROW(F4E2M1FN, "f4E2M1FN", "F4_BYTE", 1)                                                                            \
    ROW(I4, "i4", "I4_BYTE", 1)                                                                                        \
    ROW(U4, "ui4", "U4_BYTE", 1)                                                                                       \
    ROW(I2, "i2", "I2_BYTE", 1)                                                                                        \
    ROW(U2, "ui2", "U2_BYTE", 1)

typedef enum {
    PD_DTYPE_NONE, // Not a type that podium computes with.
#define PD_DTYPE_ROW(id, mlir_name, file_name, bytes) PD_##id,
    PD_DTYPES(PD_DTYPE_ROW)
#undef PD_DTYPE_ROW
        PD_DTYPE_COUNT
} pd_dtype;

const char *pd_dtype_name(pd_dtype dtype); // As MLIR spells it.
size_t pd_dtype_bytes(pd_dtype dtype);
int pd_dtype_bits(pd_dtype dtype);             // Those that hold the value: 1 for a bool, 4 for an i4.
bool pd_dtype_is_float(pd_dtype dtype);        // A real float of any width, which a complex number is not.
bool pd_dtype_is_narrow_float(pd_dtype dtype); // A float of fewer than 32 bits.
bool pd_dtype_is_complex(pd_dtype dtype);
bool pd_dtype_is_signed(pd_dtype dtype);      // A signed integer.
bool pd_dtype_is_unsigned(pd_dtype dtype);    // An unsigned integer, which bool is not.
bool pd_dtype_is_integer(pd_dtype dtype);     // Either of the two above.
pd_dtype pd_dtype_component(pd_dtype dtype);  // The float of a complex type's parts. Any other type is its own.
pd_dtype pd_dtype_complex_of(pd_dtype dtype); // The complex type of the same precision, or none.
pd_dtype pd_dtype_storage(pd_dtype dtype);    // The unsigned integer of as many bytes, or none.

// How a float type spells what is not a finite number.
typedef enum {
    PD_FLOAT_IEEE,           // The largest exponent is for infinities and NaNs.
    PD_FLOAT_NAN_ALL_ONES,   // No infinity. The largest magnitude is NaN.
    PD_FLOAT_NAN_MINUS_ZERO, // No infinity, and no negative zero, whose bits are NaN.
    PD_FLOAT_FINITE,         // No infinity or NaN, so that overflow saturates.
    PD_FLOAT_POWER_OF_TWO,   // No sign, fraction, zero or infinity. The largest exponent is NaN.
} pd_float_encoding;

typedef struct {
    int exponent_bits;
    int fraction_bits;
    int bias;
    pd_float_encoding encoding;
} pd_float_format;

pd_float_format pd_float_format_of(pd_dtype dtype);     // `dtype` is a float, here and in the last.
uint64_t pd_float_largest_bits(pd_float_format format); // The bits of the largest finite value.
double pd_dtype_largest_float(pd_dtype dtype);

// Room for one element of any type.
typedef struct {
    uint64_t words[2];
} pd_element;

// Read and write element `index` of an array. Integers wrap, floats round as in ml_dtypes, a float stored as an
// integer saturates, and anything but zero is true. A ui64 travels as the int64_t with the same bits. A complex number
// reads as its real part, and is written with no imaginary part: reach that through pd_dtype_component.
int64_t pd_load_int(pd_dtype dtype, const void *data, size_t index);
double pd_load_float(pd_dtype dtype, const void *data, size_t index);
void pd_store_int(pd_dtype dtype, void *data, size_t index, int64_t value);
void pd_store_float(pd_dtype dtype, void *data, size_t index, double value);

enum {
    PD_MAX_RANK = 16,
    PD_DIMS_CAPACITY = 36, // Room to join two shapes and add a few axes before the rank is checked.
};
#define PD_MAX_TENSOR_BYTES (INT64_C(1) << 46)

// A short list passed by value: sizes, axes, strides or an index.
typedef struct {
    int count;
    int64_t at[PD_DIMS_CAPACITY];
} pd_dims;

#define PD_DIMS(...) ((pd_dims){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define PD_NO_DIMS ((pd_dims){0})

pd_dims pd_dims_from(const int64_t *values, size_t count);
pd_dims pd_dims_filled(int count, int64_t value);
pd_dims pd_dims_range(int begin, int end);
void pd_dims_push(pd_dims *dims, int64_t value);
void pd_dims_insert(pd_dims *dims, int position, int64_t value);
void pd_dims_remove(pd_dims *dims, int position);
pd_dims pd_dims_join(pd_dims first, pd_dims second);
pd_dims pd_dims_select(pd_dims dims, pd_dims positions); // dims[positions[0]], dims[positions[1]], ...
pd_dims pd_dims_complement(pd_dims axes, int rank);      // The axes below `rank` that are not listed, ascending.
int pd_dims_find(pd_dims dims, int64_t value);           // The first position of `value`, or -1.
bool pd_dims_equal(pd_dims a, pd_dims b);
int64_t pd_dims_product(pd_dims dims); // Saturates at INT64_MAX.

typedef struct {
    pd_dtype dtype;
    pd_dims dims;
} pd_shape;

// Fails unless the type is known, no size is negative, and rank and bytes are within the limits above.
pd_status pd_shape_check(const pd_shape *shape);
bool pd_shape_equal(const pd_shape *a, const pd_shape *b);
size_t pd_shape_bytes(const pd_shape *shape);

// Text for messages, returned by value: printf("%s", pd_shape_format(&shape).text).
typedef struct {
    char text[160];
} pd_label;

pd_label pd_shape_format(const pd_shape *shape); // "32x784xf32"
pd_label pd_dims_format(pd_dims dims);           // "[32, 784]"

// The data is borrowed, and need not be aligned if it comes from a file.
typedef struct {
    pd_shape shape;
    void *data;
} pd_tensor;

// Allocates zeroed memory aligned to 64 bytes, for the caller to `free`. Fails with PD_ERROR_LIMIT.
pd_status pd_tensor_allocate(size_t size_bytes, void **out_data);
// The same with any content, for a caller that writes every byte.
pd_status pd_tensor_reserve(size_t size_bytes, void **out_data);
// Makes new memory from another allocator as quick to fill as that.
void pd_tensor_prepare_to_fill(void *data, size_t size_bytes);

// Memory that tensors pass through. It starts as {0}, and is kept from one to the next, since new pages cost more than
// the copy.
typedef struct {
    void *data;
    size_t size_bytes;
} pd_staging;

// Makes it at least this large, with any content. Fails with PD_ERROR_LIMIT.
pd_status pd_staging_reserve(pd_staging *staging, size_t size_bytes);
void pd_staging_destroy(pd_staging *staging);

// A box of `extent` elements, and where it starts in the tensors that it is copied from and to.
typedef struct {
    pd_dims source_start;
    pd_dims target_start;
    pd_dims extent;
} pd_region_copy;

// Both tensors have one element type and rank, and the box lies inside each.
void pd_tensor_copy_region(const pd_tensor *source, const pd_tensor *target, const pd_region_copy *copy);
