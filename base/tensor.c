#include "base/tensor.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// The C library maps anything of LEAST_FRESH_BYTES anew each time, and filling small pages costs more than the copy.
enum { TENSOR_ALIGNMENT = 64, LEAST_FRESH_BYTES = 32 << 20 };

void pd_tensor_prepare_to_fill(void *data, size_t size_bytes) {
    if (size_bytes < LEAST_FRESH_BYTES)
        return;
    size_t skipped = -(uintptr_t)data % (size_t)sysconf(_SC_PAGESIZE);
    madvise((char *)data + skipped, size_bytes - skipped, MADV_HUGEPAGE);
}

pd_status pd_tensor_reserve(size_t size_bytes, void **out_data) {
    *out_data = NULL;
    if (posix_memalign(out_data, TENSOR_ALIGNMENT, PD_MAX(size_bytes, 1)))
        return pd_error(PD_ERROR_LIMIT, "there is not enough memory for a tensor of %zu bytes", size_bytes);
    pd_tensor_prepare_to_fill(*out_data, size_bytes);
    return NULL;
}

pd_status pd_tensor_allocate(size_t size_bytes, void **out_data) {
    PD_TRY(pd_tensor_reserve(size_bytes, out_data));
    memset(*out_data, 0, size_bytes);
    return NULL;
}

pd_status pd_staging_reserve(pd_staging *staging, size_t size_bytes) {
    if (staging->data && size_bytes <= staging->size_bytes)
        return NULL;
    pd_staging_destroy(staging);
    PD_TRY(pd_tensor_reserve(size_bytes, &staging->data));
    staging->size_bytes = size_bytes;
    return NULL;
}

void pd_staging_destroy(pd_staging *staging) {
    free(staging->data);
    *staging = (pd_staging){0};
}

// Fills in the bytes between neighbours on each axis, and returns the address of the element at `start`.
static char *locate(const pd_tensor *tensor, const pd_dims *start, int64_t *strides) {
    int64_t stride = (int64_t)pd_dtype_bytes(tensor->shape.dtype), offset = 0;
    for (int axis = tensor->shape.dims.count - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        offset += start->at[axis] * stride;
        stride *= tensor->shape.dims.at[axis];
    }
    return (char *)tensor->data + offset;
}

void pd_tensor_copy_region(const pd_tensor *source, const pd_tensor *target, const pd_region_copy *copy) {
    if (pd_dims_product(copy->extent) == 0)
        return;
    int64_t from_strides[PD_MAX_RANK] = {0}, to_strides[PD_MAX_RANK] = {0}, index[PD_MAX_RANK] = {0};
    const char *from = locate(source, &copy->source_start, from_strides);
    char *to = locate(target, &copy->target_start, to_strides);
    const int64_t *extent = copy->extent.at;

    // The innermost axes that are contiguous in both tensors go as one run.
    int outer = copy->extent.count;
    int64_t run_bytes = (int64_t)pd_dtype_bytes(source->shape.dtype);
    while (outer > 0 && from_strides[outer - 1] == run_bytes && to_strides[outer - 1] == run_bytes)
        run_bytes *= extent[--outer];

    for (int axis = 0; axis >= 0;) {
        memcpy(to, from, (size_t)run_bytes);
        for (axis = outer - 1; axis >= 0; axis--) {
            int64_t steps = ++index[axis] < extent[axis] ? 1 : 1 - extent[axis];
            from += steps * from_strides[axis];
            to += steps * to_strides[axis];
            if (steps == 1)
                break;
            index[axis] = 0;
        }
    }
}
