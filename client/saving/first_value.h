// first_value.h: the value with which an argument of a job starts.
#pragma once

#include "base/file.h"
#include "base/tensor.h"

typedef struct {
    bool is_given;          // Otherwise data feeds it, or it is copied from another program.
    const char *model_name; // What the model calls it, or null.
    // If there is a reader, the data points into that file's mapping and is not to be touched. A job may run for
    // weeks, and the file may be written again meanwhile.
    pd_tensor value;
    const pd_file_reader *reader;
} pd_first_value;

// Gives a tensor that is safe to read. It may be in `staging`.
pd_status pd_first_value_read(const pd_first_value *first, pd_staging *staging, pd_tensor *out_value);
