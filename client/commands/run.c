// run.c: `podium run`, which runs a program on the tensors of one file and writes the results to another.
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "client/command.h"
#include "client/fitting.h"
#include "client/profiling.h"
#include "client/saving/job_files.h"
#include "client/saving/saver.h"
#include "plan/roles.h"

enum { OUTPUTS = 0x100, STEPS, CHECKPOINTS, CHECKPOINT_EVERY };
enum {
    OUTPUT_BATCH_BYTES = 4 << 20, // Smaller results are fetched together, up to what stays in the cache.
    MOST_OVERLAPPED_BYTES = 32 << 20,
};
#define MAX_STEPS INT64_C(999999999999)

typedef struct {
    pd_job_flags flags;
    const char *program;
    const char *outputs;
    int64_t step_count;
    const char *checkpoint_folder;
    int64_t checkpoint_ms;
    pd_change_policy policy;

    const pd_tensor_file *inputs;
    pd_job_sources sources;
    pd_checkpoint_store *store; // Or null.
    pd_saver *saver;
} run;

static error_t parse_flag(int key, char *value, struct argp_state *state) {
    run *self = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = state->child_inputs[1] = state->child_inputs[2] = &self->flags;
        state->child_inputs[3] = &self->policy;
        break;
    case OUTPUTS: self->outputs = value; break;
    case STEPS: self->step_count = pd_flag_integer(state, "--steps", value, 1, MAX_STEPS); break;
    case CHECKPOINTS: self->checkpoint_folder = value; break;
    case CHECKPOINT_EVERY: self->checkpoint_ms = pd_flag_seconds_as_ms(state, "--checkpoint-every", value); break;
    case ARGP_KEY_ARG:
        if (self->program)
            argp_error(state, "error: there is one PROGRAM, and '%s' would be a second", value);
        self->program = value;
        break;
    case ARGP_KEY_END:
        if (!self->program || !self->outputs)
            argp_error(state, "error: %s is missing", self->program ? "--outputs" : "PROGRAM");
        break;
    default: return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

static const struct argp run_argp = {
    (const struct argp_option[]){
        {"outputs", OUTPUTS, "FILE", 0,
         "The safetensors file to write: resultN of the last step, and argN of each variable"},
        {"steps", STEPS, "S", 0, "How many steps to run (default: 1)"},
        {"checkpoints", CHECKPOINTS, "DIR", 0, "Keep checkpoints here (default: OUTPUTS.checkpoints)"},
        {"checkpoint-every", CHECKPOINT_EVERY, "SECONDS", 0,
         "The time between checkpoints, or 0 for none (default: 30)"},
        {0}},
    parse_flag, "PROGRAM --inputs FILE --outputs FILE",
    "Runs a TensorFlow or StableHLO program. If it is stopped, the same command resumes from the last checkpoint.",
    (const struct argp_child[]){{&pd_program_argp}, {&pd_cache_argp}, {&pd_cluster_argp}, {&pd_change_argp}, {0}}};

static pd_status find_first_values(run *self, const pd_file_reader *reader, pd_arena *arena) {
    const pd_plan *plan = self->sources.plan;
    pd_first_value *values = PD_NEW(arena, pd_first_value, plan->arguments.count);
    for (size_t i = 0; i < plan->arguments.count; i++) {
        const pd_plan_tensor *argument = &plan->arguments.items[i];
        if (!pd_role_is_given(argument->role))
            continue;
        const pd_named_tensor *input = self->inputs ? pd_tensor_file_find_named(self->inputs, argument->name) : NULL;
        if (!input)
            return pd_error_at((pd_location){self->flags.inputs}, PD_ERROR_INVALID, "the program takes %s (%s), and %s",
                               argument->name, pd_shape_format(&argument->shape).text,
                               self->inputs ? "this file has no tensor of that name" : "there is no --inputs");
        values[i] = (pd_first_value){true, input->model_name, input->tensor, reader};
    }
    self->sources.values = values;
    return NULL;
}

// Most runs are over before their first checkpoint, so this is put off until then, when the inputs may have changed.
static pd_status identify(void *context, pd_arena *arena, pd_job_identity *out_identity) {
    return pd_identity_read(&((const run *)context)->sources, true, arena, out_identity);
}

static pd_status compare_with_version_1(void *context, const pd_manifest *manifest, const char **out_difference) {
    const run *self = context;
    pd_digest plan = pd_identity_version_1(&self->sources);
    pd_bytes parts[] = {{&plan, sizeof plan}, self->inputs ? self->inputs->mapping->bytes : (pd_bytes){"", 0}};
    if (strcmp(pd_digest_format(pd_digest_of_parts(parts, PD_COUNT_OF(parts))).text, manifest->run) != 0)
        *out_difference = PD_VERSION_1_DIFFERENCE;
    return NULL;
}

typedef struct {
    const pd_plan_tensor *tensor;
    const char *model_name;
} output_tensor;

typedef PD_VECTOR(output_tensor) output_tensors;

static output_tensors list_outputs(const run *self, pd_arena *arena) {
    const pd_plan *plan = self->sources.plan;
    output_tensors outputs = {0};
    for (size_t i = 0; i < plan->results.count; i++)
        PD_PUSH(arena, outputs, {&plan->results.items[i]});
    for (size_t i = 0; i < plan->arguments.count; i++)
        if (plan->arguments.items[i].role == PD_ROLE_VARIABLE)
            PD_PUSH(arena, outputs, {&plan->arguments.items[i], self->sources.values[i].model_name});
    return outputs;
}

static int64_t output_bytes(const run *self) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    output_tensors outputs = list_outputs(self, arena);
    int64_t size_bytes = 0;
    for (size_t i = 0; i < outputs.count; i++)
        if (!outputs.items[i].tensor->sizes.count) // The others may be far smaller than their bounds.
            size_bytes += (int64_t)pd_shape_bytes(&outputs.items[i].tensor->shape);
    return size_bytes;
}

// Some tensors on their way to the file.
typedef struct {
    pd_staging memory;
    size_t size_bytes;
} output_batch;

static void output_batch_destroy(output_batch *batch) { pd_staging_destroy(&batch->memory); }

static void write_batch(output_batch *batch, pd_output_file *file) {
    if (batch->size_bytes == 0)
        return;
    fwrite(batch->memory.data, 1, batch->size_bytes, pd_output_file_stream(file));
    pd_output_file_begin_flush(file);
    if (batch->size_bytes > MOST_OVERLAPPED_BYTES)
        pd_staging_destroy(&batch->memory);
    batch->size_bytes = 0;
}

// Each batch is fetched while the one before is written, but only one large tensor at a time is in memory.
static pd_status write_values(pd_session *session, pd_instance *instance, const pd_plan_tensor *const *tensors,
                              pd_tensor *values, size_t count, pd_output_file *file) {
    PD_AUTO(output_batch) fetched = {0};
    PD_AUTO(output_batch) next = {0};
    for (size_t first = 0, end = 0; first < count; first = end) {
        next.size_bytes = pd_shape_bytes(&values[end++].shape);
        while (end < count && next.size_bytes + pd_shape_bytes(&values[end].shape) <= OUTPUT_BATCH_BYTES)
            next.size_bytes += pd_shape_bytes(&values[end++].shape);
        if (fetched.size_bytes > MOST_OVERLAPPED_BYTES)
            write_batch(&fetched, file);
        PD_TRY_NOTE(pd_staging_reserve(&next.memory, next.size_bytes), "while fetching %s", tensors[first]->name);
        memset(next.memory.data, 0, next.size_bytes);
        for (size_t i = first, offset = 0; i < end; offset += pd_shape_bytes(&values[i++].shape))
            values[i].data = (char *)next.memory.data + offset;
        pd_future *fetching = pd_session_begin_get(session, instance, tensors + first, values + first, end - first);
        write_batch(&fetched, file);
        PD_TRY(pd_session_finish_get(session, fetching));
        output_batch written = fetched;
        fetched = next;
        next = written;
    }
    write_batch(&fetched, file);
    return NULL;
}

static pd_status write_outputs(const run *self, pd_session *session, pd_instance *instance) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    output_tensors outputs = list_outputs(self, arena);
    pd_named_tensor *header = PD_NEW(arena, pd_named_tensor, outputs.count);
    const pd_plan_tensor **tensors = PD_NEW(arena, const pd_plan_tensor *, outputs.count);
    pd_tensor *values = PD_NEW(arena, pd_tensor, outputs.count);
    for (size_t i = 0; i < outputs.count; i++) {
        tensors[i] = outputs.items[i].tensor;
        PD_TRY(pd_session_get_shape(session, instance, tensors[i], &values[i].shape));
        header[i] = (pd_named_tensor){tensors[i]->name, values[i], .model_name = outputs.items[i].model_name};
    }
    PD_AUTO(pd_output_file) *file = NULL;
    PD_TRY(pd_output_file_create(self->outputs, &file));
    PD_TRY(pd_tensor_file_write_header(pd_output_file_stream(file), header, outputs.count));
    PD_TRY(write_values(session, instance, tensors, values, outputs.count, file));
    return pd_output_file_commit(file);
}

static pd_digest_hex stamp_outputs(const run *self) { return pd_files_stamp(&self->outputs, 1); }

static pd_status run_steps(run *self, pd_session *session) {
    pd_instance *instance;
    int64_t step;
    PD_TRY(pd_saver_read_ahead(self->saver, session));
    PD_TRY(pd_plans_check_fit(session, &self->sources.plan, 1));
    PD_TRY(pd_session_load(session, self->sources.plan, &(pd_load_options){0}, &instance));
    PD_TRY(pd_saver_restore(self->saver, session, instance, &step));
    while (step < self->step_count)
        PD_TRY(pd_saver_step(self->saver, self->step_count, NULL, &step));
    // A run that ends before its first checkpoint is as quickly done again, and leaves no folder unless one is named.
    bool is_saved = false;
    if (self->checkpoint_folder || pd_saver_has_saved(self->saver))
        PD_TRY(pd_saver_save(self->saver, &is_saved));
    else
        PD_TRY(pd_session_compare_replicas(session));
    if (is_saved)
        pd_checkpoint_store_make_room(self->store, output_bytes(self) + PD_DISK_MARGIN_BYTES);
    pd_instance_unload(instance); // The tensors on their way to the file take the temporaries' place.
    PD_TRY(write_outputs(self, session, instance));
    return is_saved ? pd_checkpoint_store_finish(self->store, stamp_outputs(self).text) : NULL;
}

static pd_status work(pd_session *session, void *context) {
    run *self = context;
    return pd_saver_end(self->saver, session, run_steps(self, session));
}

static pd_status check_files(const run *self, const char *folder, pd_arena *arena) {
    pd_job_files files = {.checkpoints = folder};
    PD_PUSH(arena, files.read, {"PROGRAM", self->program});
    PD_PUSH(arena, files.read, {"--inputs", self->flags.inputs});
    // The outputs hold the variables under the inputs' names, so that they can take their place.
    PD_PUSH(arena, files.written, {"--outputs", self->outputs, .may_replace = self->flags.inputs});
    pd_job_files_add_flags(&self->flags, arena, &files);
    return pd_job_files_check(&files);
}

static pd_status run_with_checkpoints(run *self, pd_cache *cache, const char *folder, pd_arena *arena,
                                      bool *out_goes_back) {
    *out_goes_back = false;
    pd_checkpoint_job job = {.context = self, .identify = identify, .compare_with_version_1 = compare_with_version_1};
    pd_identity_list_state(&self->sources, arena, &job);
    pd_digest_hex stamp = stamp_outputs(self);
    pd_checkpoint_store_options options = {
        folder, &job, self->policy, self->step_count, .needs_last_step = true, .stamp = stamp.text};
    PD_AUTO(pd_checkpoint_store) *store = NULL;
    if (folder)
        PD_TRY(pd_checkpoint_store_open(&options, &store));
    if (store && pd_checkpoint_store_is_done(store)) {
        pd_log(PD_LOG_INFO, "the run is already done: '%s' is of step %lld", self->outputs,
               (long long)self->step_count);
        return pd_job_skip(&self->flags);
    }
    PD_TRY(pd_job_check_space(self->outputs, output_bytes(self), self->checkpoint_folder ? store : NULL, &job));
    PD_AUTO(pd_saver) *saver = self->saver = pd_saver_create(&self->sources, store, self->checkpoint_ms);
    self->store = store;
    pd_failure *failure = pd_job_run(&self->flags, cache, self->sources.plan, work, self);
    *out_goes_back = pd_saver_goes_back(saver, &failure, &self->policy);
    return failure;
}

static pd_status plan_and_run(run *self) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    PD_AUTO(pd_cache) *cache = pd_cache_open(self->flags.cache_folder);
    PD_AUTO(pd_tensor_file) *inputs = NULL;
    PD_AUTO(pd_file_reader) *reader = NULL;
    PD_AUTO(pd_plan) *plan = NULL;
    const char *folder =
        self->checkpoint_ms ? pd_job_checkpoint_folder(self->checkpoint_folder, self->outputs, arena) : NULL;
    PD_TRY(check_files(self, folder, arena));
    pd_plan_options options;
    PD_TRY(pd_job_plan_options(&self->flags, &inputs, &options));
    if (inputs)
        PD_TRY(pd_file_reader_open(inputs->path, inputs->mapping, &reader));
    PD_AUTO(pd_program_text) text = {0};
    PD_TRY(pd_program_text_read(self->program, &text));
    PD_TRY(pd_job_plan_text(cache, self->program, text.bytes, &options, &plan));
    pd_program_text_release(&text);
    pd_profiling_prepare(&self->flags, plan);
    self->inputs = inputs;
    self->sources = (pd_job_sources){plan, &text, self->flags.overlaps_lookups, .values_title = "the inputs"};
    PD_TRY(find_first_values(self, reader, arena));
    for (bool goes_back = true; goes_back;)
        PD_TRY(run_with_checkpoints(self, cache, folder, arena, &goes_back));
    return NULL;
}

static pd_status run_command(int argc, char **argv) {
    run self = {.step_count = 1, .checkpoint_ms = PD_DEFAULT_INTERVAL};
    argp_parse(&run_argp, argc, argv, 0, NULL, &self);
    return pd_job_finish(plan_and_run(&self));
}

const pd_command pd_command_run = {"run", "Run a program on tensors from a file, on one host or many", run_command};
