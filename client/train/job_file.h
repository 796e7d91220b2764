// job_file.h: what a job file says. docs/training.md describes the keys. No other file has been opened yet.
#pragma once

#include "checkpoint/store.h"
#include "client/train/data_spec.h"

enum { PD_MAX_METRICS = 256 };
#define PD_MAX_TRAINING_STEPS INT64_C(999999999999)

typedef struct {
    pd_location location;
    const char *name;
    pd_indices results;
    bool is_sum; // Their elements add up to a total over the batch's examples. Otherwise their mean is the metric.
} pd_metric_spec;

// Another model's weights, from which the variables of the same names start.
typedef struct {
    pd_location location;
    const char *path; // Null if there are none.
    const char *from; // A prefix of the names there, and what takes its place. Either may be null.
    const char *to;
} pd_start_spec;

// A program with its data: training, or evaluation.
typedef struct {
    pd_location location;
    const char *program;
    const char *inputs; // The file of the arguments that nothing else gives, or null.
    pd_start_spec start;
    const char *topology;
    int64_t carry_count;
    bool overlaps_lookups;
    int64_t state_copies;
    pd_dims batch_dims;
    pd_location batch_location;
    pd_data_spec data;
    PD_VECTOR(pd_metric_spec) metrics;
    bool shuffles;
    int64_t seed;

    // Evaluation's argument `copied_to[k]` takes the value of training's argument `copied_from[k]`.
    pd_indices copied_from;
    pd_indices copied_to;
    pd_location copied_location;
} pd_stage_spec;

typedef struct {
    const char *path;
    pd_stage_spec training;
    pd_stage_spec evaluation; // Its program is null if there is none.
    int64_t evaluation_steps; // Between evaluations, or 0 for the default.
    int64_t step_count;       // One of these two is 0.
    int64_t epoch_count;
    int64_t host_count; // Or 0.
    const char *output;
    const char *log;         // Or null.
    const char *tensorboard; // Or null.
    const char *checkpoints; // Or null.
    int64_t checkpoint_s;    // 0 for no checkpoints, and -1 for the default.
    pd_change_policy policy;
    int64_t kept_steps; // The checkpoint of each multiple of this is kept, unless it is 0.
    struct {
        const char *metric; // One of evaluation's, by which the best checkpoint is kept, or null.
        size_t index;
        bool is_least;
    } best;
} pd_training_job;

// The job borrows `path`.
pd_status pd_training_job_read(const char *path, pd_arena *arena, pd_training_job *out_job);
// Whether its name ends in .yaml or .yml, for commands that take other files too.
bool pd_is_job_file(const char *path);
