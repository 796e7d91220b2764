// packing.h: copying a part of an operand into the order that tiles read it.
//
// On its own such a copy takes a tenth of a weight gradient's time, while the multipliers' loop leaves the processor's
// loads and stores half idle. So that loop copies what it can of the next part, and the rest is packed when it is
// needed.
#pragma once

#include "worker/backends/native/product/parts.h"

typedef struct {
    const pd_product *product;
    pd_product_part part;
    char *out;
    int64_t row_bytes; // As for pack_rows. 0 for a part of `b`.
    // In the lines of a pd_product_copy, one panel's after another's: those that a strip could copy, and has.
    int64_t line_count, copied;
} pd_packing;

// `a` and `b` point at the part's first element. `more_rows` follow those of `a`.
pd_packing pd_packing_of_a(const pd_product *p, const char *a, int64_t rows, int64_t more_rows, int64_t depth,
                           int64_t row_bytes, char *out);
pd_packing pd_packing_of_b(const pd_product *p, const char *b, int64_t depth, int64_t columns, char *out);
// The next lines for a strip to copy. They mean nothing once all `line_count` are copied.
pd_product_copy pd_packing_next(const pd_packing *packing);
void pd_packing_finish(const pd_packing *packing);
