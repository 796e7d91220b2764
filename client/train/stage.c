#include "client/train/stage.h"

#include <stdlib.h>
#include <string.h>

#include "client/profiling.h"
#include "client/train/data.h"
#include "ir/func.h"
#include "ir/text/text.h"
#include "plan/roles.h"

static pd_stage_argument *argument_at(pd_stage *stage, int32_t index) {
    while (stage->arguments.count <= (size_t)index)
        PD_PUSH(stage->arena, stage->arguments, {0});
    return &stage->arguments.items[index];
}

static pd_status add_file_arguments(pd_stage *stage) {
    pd_location mention = stage->spec->location;
    if (!stage->spec->inputs)
        return NULL;
    PD_TRY_NOTE(pd_tensor_file_open(stage->spec->inputs, &stage->variables), "%s:%d names this file", mention.file,
                mention.line);
    const pd_tensor_file *file = stage->variables;
    for (size_t i = 0; i < file->tensors.count; i++) {
        const pd_named_tensor *input = &file->tensors.items[i];
        long index = strncmp(input->name, "arg", 3) ? -1 : strtol(input->name + 3, NULL, 10);
        if (index >= 0 && index < PD_MAX_LISTED_NUMBERS &&
            !strcmp(input->name, pd_arena_format(stage->arena, "arg%ld", index)))
            *argument_at(stage, (int32_t)index) =
                (pd_stage_argument){PD_FROM_FILE, input->tensor, {file->path}, .model_name = input->model_name};
    }
    return NULL;
}

// The job file takes precedence over the file of inputs, which may hold a sample batch.
static pd_status give_argument(pd_stage *stage, int32_t index, pd_stage_argument argument) {
    pd_stage_argument *place = argument_at(stage, index);
    if (place->origin != PD_FROM_FILE)
        return pd_error_at(argument.location, PD_ERROR_INVALID, "argument %d is already given on line %d", index,
                           place->location.line);
    *place = argument;
    return NULL;
}

static pd_status give_examples(pd_stage *stage, const pd_data_set *data_set, pd_location location) {
    pd_dims share = stage->spec->batch_dims;
    if (share.at[0] % (int64_t)data_set->arguments.count)
        return pd_error_at(location, PD_ERROR_INVALID,
                           "a batch of %lld cannot be shared evenly among %zu arguments; make batch_size a multiple",
                           (long long)share.at[0], data_set->arguments.count);
    share.at[0] /= (int64_t)data_set->arguments.count;
    pd_shape shape = {data_set->example.dtype, pd_dims_join(share, data_set->example.dims)};
    PD_TRY_NOTE(pd_shape_check(&shape), "this is a batch of %s:%d", location.file, location.line);
    for (size_t i = 0; i < data_set->arguments.count; i++)
        PD_TRY(
            give_argument(stage, data_set->arguments.items[i], (pd_stage_argument){PD_FROM_DATA, {shape}, location}));
    return NULL;
}

static pd_status describe_data(pd_stage *stage) {
    const pd_stage_spec *spec = stage->spec;
    PD_AUTO(pd_module) *module = NULL;
    pd_op *entry;
    PD_TRY(pd_parse_text(stage->text.bytes, spec->program, (pd_parse_options){0}, &module));
    PD_TRY(pd_func_entry(module, &entry));
    return pd_data_describe(&spec->data, entry, spec->batch_dims, stage->arena, &stage->feed, &stage->data_paths);
}

static pd_status find_epoch(pd_stage *stage) {
    const pd_stage_spec *spec = stage->spec;
    pd_feed_description *feed = &stage->feed;
    feed->example_count = 0;
    for (size_t i = 0; i < feed->components.count; i++)
        feed->example_count += PD_MIN(feed->components.items[i].example_count, PD_UNCOUNTED - feed->example_count);
    feed->steps_per_epoch =
        feed->example_count / feed->batch_size + (spec->data.has_mask && feed->example_count % feed->batch_size);
    if (!feed->steps_per_epoch)
        return pd_error_at(spec->batch_location, PD_ERROR_INVALID,
                           "a batch has %lld examples, and the data has only %lld", (long long)feed->batch_size,
                           (long long)feed->example_count);
    return NULL;
}

static pd_status add_data(pd_stage *stage) {
    const pd_stage_spec *spec = stage->spec;
    pd_feed_description *feed = &stage->feed;
    *feed = (pd_feed_description){
        .batch_size = pd_dims_product(spec->batch_dims), .shuffles = spec->shuffles, .seed = (uint64_t)spec->seed};
    PD_TRY(describe_data(stage));
    for (size_t i = 0; i < feed->components.items[0].data_sets.count; i++)
        PD_TRY(give_examples(stage, &feed->components.items[0].data_sets.items[i],
                             spec->data.components.items[0].data_sets.items[i].location));
    return find_epoch(stage);
}

static pd_status begin_reading(pd_stage *stage, const pd_job_flags *flags) {
    PD_TRY(pd_data_identity_create(&stage->feed, &stage->data));
    return pd_data_add_checksums(stage->data, flags->machines || flags->hostfile || flags->connect);
}

pd_status pd_stage_extend_feed(pd_stage *stage, int64_t step_count, int64_t wait_ms) {
    pd_data_count *count = pd_data_identity_count(stage->data);
    int64_t known_steps;
    PD_TRY(pd_data_count_wait(count, step_count, wait_ms, &known_steps));
    if (known_steps == PD_ALL_STEPS)
        PD_TRY(find_epoch(stage));
    // The hosts fill their buffers anew for each feed, so they get no more feeds than they need.
    if (stage->fed_steps >= step_count || known_steps < step_count)
        return NULL;
    pd_arena_reset(stage->feed_arena);
    stage->load_options.feed = pd_data_count_encode(count, stage->feed_arena);
    stage->fed_steps = known_steps;
    return NULL;
}

static pd_status add_trained_arguments(pd_stage *stage, const pd_stage *training) {
    const pd_stage_spec *spec = stage->spec;
    for (size_t i = 0; i < spec->copied_from.count; i++) {
        int32_t from = spec->copied_from.items[i];
        if ((size_t)from >= training->arguments.count || training->arguments.items[from].origin != PD_FROM_FILE)
            return pd_error_at(spec->copied_location, PD_ERROR_INVALID,
                               "from lists %d, which is not among the training program's variables", from);
        pd_tensor value = {training->arguments.items[from].value.shape};
        PD_TRY(give_argument(stage, spec->copied_to.items[i],
                             (pd_stage_argument){PD_FROM_TRAINING, value, spec->copied_location, from,
                                                 training->arguments.items[from].model_name}));
    }
    return NULL;
}

static pd_status match_start(pd_stage *stage) {
    const pd_start_spec *start = &stage->spec->start;
    PD_TRY_NOTE(pd_weights_open(start->path, &stage->start), "%s:%d names this file", start->location.file,
                start->location.line);
    pd_named_tensors variables = {0};
    pd_indices indices = {0};
    for (int32_t i = 0; i < (int32_t)stage->arguments.count; i++) {
        const pd_stage_argument *argument = &stage->arguments.items[i];
        if (argument->origin != PD_FROM_FILE || !argument->value.shape.dtype)
            continue;
        PD_PUSH(stage->arena, variables,
                {pd_arena_format(stage->arena, "arg%d", i), argument->value, argument->model_name});
        PD_PUSH(stage->arena, indices, i);
    }
    PD_TRY(pd_weights_match_variables(start, stage->start, variables, stage->arena, &stage->match));
    for (size_t k = 0; k < indices.count; k++)
        stage->arguments.items[indices.items[k]].weight = stage->match.sources[k];
    return NULL;
}

static void set_plan_options(pd_stage *stage) {
    const pd_stage_spec *spec = stage->spec;
    const char *sources = pd_arena_format(stage->arena, "%s or the data of %s",
                                          spec->inputs ? spec->inputs : "the variables", spec->location.file);
    stage->plan_options = (pd_plan_options){.inputs_name = sources,
                                            .carry_count = (int)spec->carry_count,
                                            .topology = spec->topology,
                                            .state_copies = spec->state_copies,
                                            .overlaps_lookups = spec->overlaps_lookups};
    for (size_t i = 0; i < stage->arguments.count; i++) {
        const pd_stage_argument *argument = &stage->arguments.items[i];
        if (argument->value.shape.dtype)
            PD_PUSH(stage->arena, stage->plan_options.inputs,
                    {pd_arena_format(stage->arena, "arg%zu", i), argument->value, argument->model_name});
    }
}

static pd_status check_arguments(pd_stage *stage) {
    size_t count = 0;
    while (count < stage->plan->arguments.count && pd_role_is_given(stage->plan->arguments.items[count].role))
        count++;
    for (size_t i = 0; i < PD_MAX(count, stage->arguments.count); i++) {
        const pd_stage_argument *given = argument_at(stage, (int32_t)i);
        if (i >= count && given->origin != PD_FROM_FILE)
            return pd_error_at(given->location, PD_ERROR_INVALID, "there is no argument %zu: %s takes %zu", i,
                               stage->spec->program, count);
        if (i < count && !given->value.shape.dtype)
            return pd_error_at(stage->spec->location, PD_ERROR_INVALID,
                               "nothing gives argument %zu of %s (%s); list it under data, or put arg%zu in %s", i,
                               stage->spec->program, pd_shape_format(&stage->plan->arguments.items[i].shape).text, i,
                               stage->spec->inputs ? stage->spec->inputs : "a file named by `inputs`");
        if (given->origin == PD_FROM_DATA && stage->plan->arguments.items[i].role != PD_ROLE_INPUT)
            return pd_error_at(given->location, PD_ERROR_INVALID,
                               "argument %zu is a variable or is carried, so data cannot feed it", i);
    }
    stage->arguments.count = count;
    return NULL;
}

static pd_status find_reader(pd_stage *stage, const pd_tensor_file *file, pd_map *readers,
                             const pd_file_reader **out_reader) {
    pd_file_reader *reader = pd_map_get(readers, file);
    if (!reader) {
        PD_TRY(pd_file_reader_open(file->path, file->mapping, &reader));
        PD_PUSH(stage->arena, stage->readers, reader);
        pd_map_put(readers, file, reader);
    }
    *out_reader = reader;
    return NULL;
}

// Checkpoints hold the state, so its first values are needed only at step 0, and can stay in their files. The others
// are needed to the job's end, and are copied, so that the files may be written again meanwhile.
static pd_status hold_first_values(pd_stage *stage) {
    pd_first_value *values = PD_NEW(stage->arena, pd_first_value, stage->plan->arguments.count);
    pd_map readers = {.arena = stage->arena};
    stage->sources.values = values;
    for (size_t i = 0; i < stage->arguments.count; i++) {
        const pd_stage_argument *argument = &stage->arguments.items[i];
        if (argument->origin != PD_FROM_FILE)
            continue;
        pd_weight own = {{stage->plan->arguments.items[i].name, argument->value}, stage->variables};
        const pd_weight *weight = argument->weight ? argument->weight : &own;
        values[i] = (pd_first_value){true, argument->model_name, weight->named.tensor};
        bool is_saved = pd_role_is_state(stage->plan->arguments.items[i].role) && !stage->spec->copied_to.count;
        if (is_saved && weight->file && weight->named.tensor.shape.dtype == argument->value.shape.dtype) {
            PD_TRY(find_reader(stage, weight->file, &readers, &values[i].reader));
            continue;
        }
        pd_failure *failure = pd_weight_read(weight, argument->value.shape.dtype, &values[i].value);
        PD_PUSH(stage->arena, stage->copies, values[i].value.data);
        PD_TRY(failure);
    }
    return NULL;
}

static pd_status watch_metrics(pd_stage *stage) {
    size_t watched_bytes = 0;
    for (size_t i = 0; i < stage->spec->metrics.count; i++) {
        const pd_metric_spec *metric = &stage->spec->metrics.items[i];
        for (size_t k = 0; k < metric->results.count; k++) {
            int32_t index = metric->results.items[k];
            if ((size_t)index >= stage->plan->results.count)
                return pd_error_at(metric->location, PD_ERROR_INVALID, "there is no result %d: %s has %zu, from 0",
                                   index, stage->spec->program, stage->plan->results.count);
            const pd_plan_tensor *result = &stage->plan->results.items[index];
            watched_bytes += pd_shape_bytes(&result->shape);
            if (result->sizes.count || !pd_shape_bytes(&result->shape) || watched_bytes > PD_MAX_WATCHED_BYTES)
                return pd_error_at(metric->location, PD_ERROR_INVALID,
                                   "result %d is %s; metrics need results of fixed sizes, from 1 to %d bytes in all",
                                   index, pd_shape_format(&result->shape).text, PD_MAX_WATCHED_BYTES);
            PD_PUSH(stage->arena, stage->load_options.watched, index);
        }
    }
    return NULL;
}

pd_status pd_stage_open(const pd_stage_spec *spec, const pd_stage *training, pd_stage **out_stage) {
    PD_AUTO(pd_stage) *stage = pd_allocate(1, sizeof(*stage));
    *stage = (pd_stage){pd_arena_create(), spec, .feed_arena = pd_arena_create()};
    PD_TRY(add_file_arguments(stage));
    PD_TRY(pd_program_text_read(spec->program, &stage->text));
    PD_TRY(add_data(stage));
    if (training)
        PD_TRY(add_trained_arguments(stage, training));
    if (spec->start.path)
        PD_TRY(match_start(stage));
    set_plan_options(stage);
    *out_stage = PD_MOVE(stage);
    return NULL;
}

pd_status pd_stage_plan(pd_stage *stage, const pd_job_flags *flags, pd_cache *cache) {
    const pd_stage_spec *spec = stage->spec;
    PD_TRY(begin_reading(stage, flags));
    PD_TRY(pd_job_plan_text(cache, spec->program, stage->text.bytes, &stage->plan_options, &stage->plan));
    pd_program_text_release(&stage->text);
    pd_profiling_prepare(flags, stage->plan);
    stage->sources =
        (pd_job_sources){stage->plan, &stage->text, spec->overlaps_lookups, .values_title = "the initial variables"};
    PD_TRY(check_arguments(stage));
    PD_TRY(watch_metrics(stage));
    return hold_first_values(stage);
}

void pd_stage_destroy(pd_stage **stage) {
    if (!*stage)
        return;
    for (size_t i = 0; i < (*stage)->copies.count; i++)
        free((*stage)->copies.items[i]);
    for (size_t i = 0; i < (*stage)->readers.count; i++)
        pd_file_reader_destroy(&(*stage)->readers.items[i]);
    pd_weights_destroy(&(*stage)->start);
    pd_tensor_file_destroy(&(*stage)->variables);
    pd_data_identity_destroy(&(*stage)->data);
    pd_plan_destroy(&(*stage)->plan);
    pd_program_text_destroy(&(*stage)->text);
    pd_arena_destroy(&(*stage)->feed_arena);
    pd_arena_destroy(&(*stage)->arena);
    free(PD_MOVE(*stage));
}

void pd_stage_list_files(const pd_stage *stage, pd_arena *arena, pd_job_files *files) {
    PD_PUSH(arena, files->read, {"a program", stage->spec->program});
    PD_PUSH(arena, files->read, {"variables", stage->spec->inputs});
    for (size_t i = 0; stage->start && i < stage->start->paths.count; i++)
        PD_PUSH(arena, files->read, {"start_from", stage->start->paths.items[i]});
    for (size_t i = 0; i < stage->data_paths.count; i++)
        PD_PUSH(arena, files->read, {"data", stage->data_paths.items[i]});
}

void pd_stage_measure(const pd_stage *stage, const pd_tensor *watched, double *out_values) {
    for (size_t i = 0; i < stage->spec->metrics.count; i++) {
        const pd_metric_spec *metric = &stage->spec->metrics.items[i];
        double sum = 0;
        int64_t element_count = 0;
        for (size_t k = 0; k < metric->results.count; k++, watched++) {
            int64_t count = pd_dims_product(watched->shape.dims);
            for (int64_t element = 0; element < count; element++)
                sum += pd_load_float(watched->shape.dtype, watched->data, (size_t)element);
            element_count += count;
        }
        out_values[i] = sum / (double)(metric->is_sum ? stage->feed.batch_size : element_count);
    }
}
