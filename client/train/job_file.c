#include "client/train/job_file.h"

#include <string.h>

#include "client/session/session.h"
#include "client/train/setting.h"

#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

enum { MAX_BATCH_AXES = 4, MAX_METRIC_NAME_LENGTH = 64 };

static pd_status read_metric(const pd_setting *setting, pd_arena *arena, pd_stage_spec *stage) {
    pd_metric_spec metric = {setting->location, setting->name, .is_sum = setting->kind == PD_SETTING_MAPPING};
    if (!*metric.name || strlen(metric.name) > MAX_METRIC_NAME_LENGTH)
        return pd_error_at(setting->name_location, PD_ERROR_INVALID, "a metric's name has 1 to %d characters",
                           MAX_METRIC_NAME_LENGTH);
    if (metric.is_sum)
        PD_TRY(pd_setting_check_keys(setting, KEYS("sum"), 1));
    else if (stage->data.has_mask)
        return pd_error_at(setting->location, PD_ERROR_INVALID,
                           "a mean over a padded batch would count the padding; have the program return the sum over "
                           "the unmasked examples, and write `%s: {sum: RESULT}`",
                           metric.name);
    PD_TRY(pd_setting_numbers(metric.is_sum ? pd_setting_find(setting, "sum") : setting, arena, &metric.results));
    PD_PUSH(arena, stage->metrics, metric);
    return NULL;
}

static pd_status read_metrics(const pd_setting *mapping, pd_arena *arena, pd_stage_spec *stage) {
    if (!mapping)
        return NULL;
    if (mapping->kind != PD_SETTING_MAPPING || !mapping->children.count)
        return pd_setting_refuse(mapping, "names with the numbers of their results, such as `loss: 0`");
    if (mapping->children.count > PD_MAX_METRICS)
        return pd_error_at(mapping->location, PD_ERROR_LIMIT, "there are over %d metrics", PD_MAX_METRICS);
    for (size_t i = 0; i < mapping->children.count; i++)
        PD_TRY(read_metric(&mapping->children.items[i], arena, stage));
    return NULL;
}

static pd_status read_batch_size(const pd_setting *setting, pd_stage_spec *stage) {
    bool is_list = setting->kind == PD_SETTING_LIST && setting->children.count;
    if (is_list && setting->children.count > MAX_BATCH_AXES)
        return pd_error_at(setting->location, PD_ERROR_LIMIT, "a batch has at most %d axes", MAX_BATCH_AXES);
    stage->batch_location = setting->location;
    stage->batch_dims.count = is_list ? (int)setting->children.count : 1;
    for (int axis = 0; axis < stage->batch_dims.count; axis++)
        PD_TRY(pd_setting_integer(is_list ? &setting->children.items[axis] : setting, 1, INT32_MAX,
                                  &stage->batch_dims.at[axis]));
    if (pd_dims_product(stage->batch_dims) > INT32_MAX)
        return pd_error_at(setting->location, PD_ERROR_LIMIT, "a batch has at most %d examples", INT32_MAX);
    return NULL;
}

static pd_status read_stage(const pd_setting *mapping, bool is_evaluation, pd_arena *arena, pd_stage_spec *stage) {
    stage->location = mapping->location;
    PD_TRY(pd_setting_path(pd_setting_find(mapping, "program"), arena, &stage->program));
    PD_TRY(pd_setting_text(pd_setting_find(mapping, "topology"), &stage->topology));
    PD_TRY(read_batch_size(pd_setting_find(mapping, "batch_size"), stage));
    PD_TRY(pd_data_spec_read(pd_setting_find(mapping, "data"), is_evaluation, arena, &stage->data));
    return read_metrics(pd_setting_find(mapping, "metrics"), arena, stage);
}

static pd_status read_copied_variables(const pd_setting *mapping, pd_arena *arena, pd_stage_spec *stage) {
    PD_TRY(pd_setting_check_keys(mapping, KEYS("from", "to"), 2));
    PD_TRY(pd_setting_numbers(pd_setting_find(mapping, "from"), arena, &stage->copied_from));
    PD_TRY(pd_setting_numbers(pd_setting_find(mapping, "to"), arena, &stage->copied_to));
    stage->copied_location = mapping->location;
    if (stage->copied_from.count != stage->copied_to.count)
        return pd_error_at(mapping->location, PD_ERROR_INVALID,
                           "from lists %zu arguments and to lists %zu; they pair up in order", stage->copied_from.count,
                           stage->copied_to.count);
    return NULL;
}

static pd_status read_evaluation(const pd_setting *mapping, pd_arena *arena, pd_training_job *job) {
    if (!mapping)
        return NULL;
    PD_TRY(pd_setting_check_keys(
        mapping, KEYS("program", "variables", "batch_size", "data", "metrics", "inputs", "topology", "every"), 5));
    job->evaluation.topology = job->training.topology;
    PD_TRY(read_stage(mapping, true, arena, &job->evaluation));
    PD_TRY(pd_setting_path(pd_setting_find(mapping, "inputs"), arena, &job->evaluation.inputs));
    PD_TRY(pd_setting_integer(pd_setting_find(mapping, "every"), 1, PD_MAX_TRAINING_STEPS, &job->evaluation_steps));
    return read_copied_variables(pd_setting_find(mapping, "variables"), arena, &job->evaluation);
}

static pd_status read_length(const pd_setting *root, pd_training_job *job) {
    const pd_setting *steps = pd_setting_find(root, "steps"), *epochs = pd_setting_find(root, "epochs");
    if (steps && epochs)
        return pd_error_at(steps->name_location, PD_ERROR_INVALID, "give either steps or epochs, not both");
    if (!steps && !epochs)
        return pd_error_at(root->location, PD_ERROR_INVALID, "the file needs the key 'steps' or 'epochs'");
    PD_TRY(pd_setting_integer(steps, 1, PD_MAX_TRAINING_STEPS, &job->step_count));
    return pd_setting_integer(epochs, 1, 1000000, &job->epoch_count);
}

static pd_status read_start(const pd_setting *setting, pd_arena *arena, pd_start_spec *start) {
    if (!setting)
        return NULL;
    start->location = setting->location;
    if (setting->kind != PD_SETTING_MAPPING)
        return pd_setting_path(setting, arena, &start->path);
    PD_TRY(pd_setting_check_keys(setting, KEYS("file", "from", "to"), 1));
    PD_TRY(pd_setting_path(pd_setting_find(setting, "file"), arena, &start->path));
    PD_TRY(pd_setting_text(pd_setting_find(setting, "from"), &start->from));
    return pd_setting_text(pd_setting_find(setting, "to"), &start->to);
}

static pd_status read_policy(const pd_setting *root, pd_training_job *job) {
    bool resumes = false, restarts = false;
    PD_TRY(pd_setting_bool(pd_setting_find(root, "resume"), &resumes));
    PD_TRY(pd_setting_bool(pd_setting_find(root, "restart"), &restarts));
    if (resumes && restarts)
        return pd_error_at(pd_setting_find(root, "restart")->name_location, PD_ERROR_INVALID,
                           "give either resume or restart, not both");
    job->policy = resumes ? PD_CHANGE_RESUMES : restarts ? PD_CHANGE_RESTARTS : PD_CHANGE_STOPS;
    return NULL;
}

static pd_status read_best(const pd_setting *mapping, pd_training_job *job) {
    if (mapping->kind != PD_SETTING_MAPPING || mapping->children.count != 1)
        return pd_setting_refuse(mapping, "a metric of the evaluation, as `{min: loss}` or `{max: accuracy}`");
    PD_TRY(pd_setting_check_keys(mapping, KEYS("min", "max"), 0));
    const pd_setting *choice = &mapping->children.items[0];
    PD_TRY(pd_setting_text(choice, &job->best.metric));
    job->best.is_least = !strcmp(choice->name, "min");
    for (job->best.index = 0; job->best.index < job->evaluation.metrics.count; job->best.index++)
        if (!strcmp(job->evaluation.metrics.items[job->best.index].name, job->best.metric))
            return NULL;
    return pd_error_at(choice->location, PD_ERROR_INVALID, "'%.80s' is not among the evaluation's metrics",
                       job->best.metric);
}

static pd_status read_checkpoints(const pd_setting *root, pd_arena *arena, pd_training_job *job) {
    const pd_setting *every = pd_setting_find(root, "keep_every"), *best = pd_setting_find(root, "keep_best");
    PD_TRY(pd_setting_path(pd_setting_find(root, "checkpoints"), arena, &job->checkpoints));
    PD_TRY(pd_setting_integer(pd_setting_find(root, "checkpoint_every"), 0, INT32_MAX, &job->checkpoint_s));
    PD_TRY(pd_setting_integer(every, 1, PD_MAX_TRAINING_STEPS, &job->kept_steps));
    if (best)
        PD_TRY(read_best(best, job));
    if ((every || best) && !job->checkpoint_s)
        return pd_error_at((every ? every : best)->name_location, PD_ERROR_INVALID,
                           "there are no checkpoints to keep, as checkpoint_every is 0");
    return read_policy(root, job);
}

pd_status pd_training_job_read(const char *path, pd_arena *arena, pd_training_job *out_job) {
    pd_setting root;
    PD_TRY(pd_settings_read(path, arena, &root));
    PD_TRY(pd_setting_check_keys(&root,
                                 KEYS("program", "variables", "batch_size", "data", "output", "epochs", "steps",
                                      "metrics", "shuffle", "seed", "carry", "topology", "hosts", "evaluation", "log",
                                      "checkpoints", "checkpoint_every", "overlap_lookups", "resume", "restart",
                                      "keep_every", "keep_best", "start_from", "tensorboard", "state_copies"),
                                 5));
    *out_job = (pd_training_job){path, .training.shuffles = true, .checkpoint_s = -1};
    pd_stage_spec *training = &out_job->training;
    PD_TRY(read_stage(&root, false, arena, training));
    PD_TRY(read_length(&root, out_job));
    PD_TRY(pd_setting_path(pd_setting_find(&root, "variables"), arena, &training->inputs));
    PD_TRY(pd_setting_bool(pd_setting_find(&root, "overlap_lookups"), &training->overlaps_lookups));
    PD_TRY(pd_setting_bool(pd_setting_find(&root, "shuffle"), &training->shuffles));
    PD_TRY(pd_setting_integer(pd_setting_find(&root, "seed"), 0, INT64_MAX, &training->seed));
    PD_TRY(pd_setting_integer(pd_setting_find(&root, "carry"), 0, INT32_MAX, &training->carry_count));
    PD_TRY(pd_setting_integer(pd_setting_find(&root, "state_copies"), 1, INT32_MAX, &training->state_copies));
    PD_TRY(pd_setting_integer(pd_setting_find(&root, "hosts"), 1, PD_MAX_HOSTS, &out_job->host_count));
    PD_TRY(pd_setting_path(pd_setting_find(&root, "output"), arena, &out_job->output));
    PD_TRY(pd_setting_path(pd_setting_find(&root, "log"), arena, &out_job->log));
    PD_TRY(pd_setting_path(pd_setting_find(&root, "tensorboard"), arena, &out_job->tensorboard));
    PD_TRY(read_start(pd_setting_find(&root, "start_from"), arena, &training->start));
    PD_TRY(read_evaluation(pd_setting_find(&root, "evaluation"), arena, out_job));
    return read_checkpoints(&root, arena, out_job);
}

bool pd_is_job_file(const char *path) {
    const char *extension = strrchr(path, '.');
    return extension && (!strcasecmp(extension, ".yaml") || !strcasecmp(extension, ".yml"));
}
