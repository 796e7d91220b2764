#include "client/saving/first_value.h"

pd_status pd_first_value_read(const pd_first_value *first, pd_staging *staging, pd_tensor *out_value) {
    *out_value = first->value;
    if (!first->reader)
        return NULL;
    size_t size_bytes = pd_shape_bytes(&first->value.shape);
    PD_TRY(pd_staging_reserve(staging, size_bytes));
    out_value->data = staging->data;
    return pd_file_reader_copy(first->reader, (pd_bytes){first->value.data, size_bytes}, staging->data);
}
