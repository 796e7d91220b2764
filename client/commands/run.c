// run.c: `podium run`, which runs a program on the tensors of one file and writes the results to another.
#include <stdlib.h>
#include <sys/stat.h>

#include "client/command.h"
#include "client/job.h"
#include "client/plan_identity.h"
#include "ir/roles.h"

enum { OUTPUTS = 0x100, STEPS, CHECKPOINTS, CHECKPOINT_EVERY };
enum { DEFAULT_CHECKPOINT_MS = 30000 };
#define MAX_STEPS INT64_C(999999999999)

typedef struct {
    pd_job_flags flags;
    const char *program;
    const char *outputs;
    int64_t step_count;
    const char *checkpoint_folder;
    int64_t checkpoint_ms;

    bool keeps_checkpoints; // They are in a folder that the user named.
    const pd_plan *plan;
    const pd_tensor_file *inputs;
} run;

static error_t parse_flag(int key, char *value, struct argp_state *state) {
    run *self = state->input;
    switch (key) {
    case ARGP_KEY_INIT: state->child_inputs[0] = state->child_inputs[1] = state->child_inputs[2] = &self->flags; break;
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
    (const struct argp_option[]){{"outputs", OUTPUTS, "FILE", 0,
                                  "The safetensors file to write: resultN of the last step, and argN of each variable"},
                                 {"steps", STEPS, "S", 0, "How many steps to run (default: 1)"},
                                 {"checkpoints", CHECKPOINTS, "DIR", 0,
                                  "Keep checkpoints here (default: beside the outputs, until those are written)"},
                                 {"checkpoint-every", CHECKPOINT_EVERY, "SECONDS", 0,
                                  "The time between checkpoints, or 0 for none (default: 30)"},
                                 {0}},
    parse_flag, "PROGRAM --inputs FILE --outputs FILE",
    "Runs a TensorFlow or StableHLO program. If it is stopped, the same command resumes from the last checkpoint.",
    (const struct argp_child[]){{&pd_program_argp}, {&pd_cache_argp}, {&pd_cluster_argp}, {0}}};

static const pd_tensor *find_input(const run *self, const pd_plan_tensor *argument) {
    return self->inputs ? pd_tensor_file_find(self->inputs, argument->name) : NULL;
}

static pd_status check_inputs(const run *self) {
    for (size_t i = 0; i < self->plan->arguments.count; i++) {
        const pd_plan_tensor *argument = &self->plan->arguments.items[i];
        if (pd_role_is_given(argument->role) && !find_input(self, argument))
            return pd_error_at((pd_location){self->flags.inputs}, PD_ERROR_INVALID, "the program takes %s (%s), and %s",
                               argument->name, pd_shape_format(&argument->shape).text,
                               self->inputs ? "this file has no tensor of that name" : "there is no --inputs");
    }
    return NULL;
}

static pd_digest identify(void *context) {
    const run *self = context;
    pd_digest plan = pd_plan_identity(self->plan);
    pd_bytes parts[] = {{&plan, sizeof plan}, self->inputs ? self->inputs->mapping->bytes : (pd_bytes){"", 0}};
    return pd_digest_of_parts(parts, PD_COUNT_OF(parts));
}

// One tensor at a time is in this process's memory.
static pd_status write_outputs(const run *self, pd_session *session, pd_resident *resident) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    PD_VECTOR(const pd_plan_tensor *) tensors = {0};
    for (size_t i = 0; i < self->plan->results.count; i++)
        PD_PUSH(arena, tensors, &self->plan->results.items[i]);
    for (size_t i = 0; i < self->plan->arguments.count; i++)
        if (self->plan->arguments.items[i].role == PD_ROLE_VARIABLE)
            PD_PUSH(arena, tensors, &self->plan->arguments.items[i]);
    pd_named_tensor *header = PD_NEW(arena, pd_named_tensor, tensors.count);
    for (size_t i = 0; i < tensors.count; i++) {
        header[i].name = tensors.items[i]->name;
        PD_TRY(pd_session_get_shape(session, resident, tensors.items[i], &header[i].tensor.shape));
    }
    PD_AUTO(pd_output_file) *file = NULL;
    PD_TRY(pd_output_file_create(self->outputs, &file));
    PD_TRY(pd_tensor_file_write_header(pd_output_file_stream(file), header, tensors.count));
    for (size_t i = 0; i < tensors.count; i++) {
        pd_tensor value;
        PD_TRY(pd_session_get(session, resident, tensors.items[i], &value));
        fwrite(value.data, 1, pd_shape_bytes(&value.shape), pd_output_file_stream(file));
        free(value.data);
    }
    return pd_output_file_commit(file);
}

static pd_status work(pd_session *session, void *context) {
    run *self = context;
    pd_resident *resident;
    PD_TRY(pd_session_load(session, self->plan, &(pd_load_options){0}, &resident));
    int64_t step = 0;
    pd_checkpoint_options checkpoints = {
        self->checkpoint_folder,       self->checkpoint_ms, identify, self, .replaces_others = !self->keeps_checkpoints,
        .step_count = self->step_count};
    if (self->checkpoint_ms)
        PD_TRY(pd_session_resume(session, resident, &checkpoints, &step));
    for (int32_t i = 0; i < (int32_t)self->plan->arguments.count; i++) {
        const pd_plan_tensor *argument = &self->plan->arguments.items[i];
        if (argument->role == PD_ROLE_INPUT || (!step && pd_role_is_given(argument->role)))
            PD_TRY(pd_session_put(session, resident, i, find_input(self, argument)));
    }
    PD_TRY(pd_session_step(session, resident, step, self->step_count - step, NULL));
    return write_outputs(self, session, resident);
}

static pd_status plan_and_run(run *self) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    PD_AUTO(pd_cache) *cache = pd_cache_open(self->flags.cache_folder);
    PD_AUTO(pd_tensor_file) *inputs = NULL;
    PD_AUTO(pd_plan) *plan = NULL;
    pd_plan_options options;
    PD_TRY(pd_job_check_writable(self->outputs));
    PD_TRY(pd_job_plan_options(&self->flags, &inputs, &options));
    PD_TRY(pd_job_plan(cache, self->program, &options, &plan));
    self->plan = plan;
    self->inputs = inputs;
    PD_TRY(check_inputs(self));
    self->keeps_checkpoints = self->checkpoint_folder;
    struct stat facts;
    if (!self->keeps_checkpoints && !stat(self->outputs, &facts) && !S_ISREG(facts.st_mode))
        self->checkpoint_ms = 0; // There is no place beside a pipe or a device.
    if (!self->keeps_checkpoints)
        self->checkpoint_folder = pd_arena_format(arena, "%s.checkpoints", self->outputs);
    PD_TRY(pd_job_run(&self->flags, cache, plan, work, self));
    if (!self->keeps_checkpoints && self->checkpoint_ms)
        pd_checkpoints_remove(self->checkpoint_folder);
    return NULL;
}

static pd_status run_command(int argc, char **argv) {
    run self = {.step_count = 1, .checkpoint_ms = DEFAULT_CHECKPOINT_MS};
    argp_parse(&run_argp, argc, argv, 0, NULL, &self);
    return pd_job_finish(plan_and_run(&self));
}

const pd_command pd_command_run = {"run", "Run a program on tensors from a file, on one host or many", run_command};
