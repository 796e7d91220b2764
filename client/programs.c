#include "client/programs.h"

#include <stdlib.h>

static pd_status add_stage(pd_programs *programs, const char *role, const pd_stage_spec *spec, pd_stage **out_stage) {
    PD_TRY(pd_stage_open(spec, programs->training, out_stage));
    PD_PUSH(programs->arena, programs->list, {role, spec->program, (*out_stage)->plan_options});
    return NULL;
}

static pd_status add_job(pd_programs *programs, const char *path, pd_job_flags *flags) {
    if (flags->inputs || flags->carry_count || flags->overlaps_lookups || flags->state_copies)
        return pd_error(PD_ERROR_USAGE,
                        "a job file goes without --inputs, --carry, --state-copies and --overlap-lookups");
    pd_training_job *job = &programs->job;
    PD_TRY(pd_training_job_read(path, programs->arena, job));
    if (flags->topology)
        job->training.topology = job->evaluation.topology = flags->topology;
    flags->backend.topology = job->training.topology;
    PD_TRY(add_stage(programs, "training", &job->training, &programs->training));
    if (job->evaluation.program)
        PD_TRY(add_stage(programs, "evaluation", &job->evaluation, &programs->evaluation));
    return NULL;
}

pd_status pd_programs_open(const char *path, pd_job_flags *flags, pd_programs **out_programs) {
    PD_AUTO(pd_programs) *programs = pd_allocate(1, sizeof *programs);
    programs->arena = pd_arena_create();
    if (pd_is_job_file(path)) {
        PD_TRY(add_job(programs, path, flags));
    } else {
        pd_listed_program program = {.path = path};
        PD_TRY(pd_job_plan_options(flags, &programs->inputs, &program.options));
        PD_PUSH(programs->arena, programs->list, program);
    }
    *out_programs = PD_MOVE(programs);
    return NULL;
}

void pd_programs_destroy(pd_programs **programs) {
    if (!*programs)
        return;
    pd_stage_destroy(&(*programs)->evaluation);
    pd_stage_destroy(&(*programs)->training);
    pd_tensor_file_destroy(&(*programs)->inputs);
    pd_arena_destroy(&(*programs)->arena);
    free(PD_MOVE(*programs));
}
