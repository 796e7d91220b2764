#include "client/saving/identity.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ir/fingerprint.h"
#include "ir/text/text.h"
#include "plan/roles.h"

#define UNKNOWN_VALUE "unknown, as its file was written during the run"

void pd_identity_list_state(const pd_job_sources *sources, pd_arena *arena, pd_checkpoint_job *job) {
    const pd_plan *plan = sources->plan;
    bool *is_component = PD_NEW(arena, bool, plan->arguments.count);
    for (size_t i = 0; i < plan->arguments.count; i++)
        for (size_t k = 0; k < plan->arguments.items[i].components.count; k++)
            is_component[plan->arguments.items[i].components.items[k]] = true;
    for (size_t i = 0; i < plan->arguments.count; i++) {
        const pd_plan_tensor *argument = &plan->arguments.items[i];
        if (pd_role_is_state(argument->role))
            PD_PUSH(arena, job->tensors,
                    {{argument->name, sources->values[i].model_name, argument->shape},
                     .is_optional = argument->role == PD_ROLE_INTERNAL && !is_component[i]});
    }
}

static const char *digest_text(pd_digest digest, pd_arena *arena) {
    return pd_arena_format(arena, "%s", pd_digest_format(digest).text);
}

// The bytes' own digest keeps an untouched program unchanged under a release that parses it differently.
static pd_status describe_program(const pd_job_sources *sources, bool allows_unknown, pd_arena *arena,
                                  pd_job_fact *out_fact) {
    PD_AUTO(pd_arena) *scratch = pd_arena_create();
    pd_bytes text;
    PD_AUTO(pd_failure) *failure = pd_program_text_get(sources->program, scratch, &text);
    if (failure) {
        *out_fact = (pd_job_fact){"program", UNKNOWN_VALUE, .description = "the program"};
        return allows_unknown ? NULL : PD_MOVE(failure);
    }
    PD_AUTO(pd_module) *module = NULL;
    pd_digest fingerprint;
    PD_TRY(pd_parse_text(text, sources->program->path, (pd_parse_options){0}, &module));
    PD_TRY(pd_module_fingerprint(module, &fingerprint));
    *out_fact = (pd_job_fact){"program", digest_text(fingerprint, arena), digest_text(pd_digest_of(text), arena),
                              "the program"};
    return NULL;
}

// pd_shape_format may shorten a shape.
static const char *whole_shape_text(const pd_shape *shape, pd_arena *arena) {
    const char *sizes = "";
    for (int axis = 0; axis < shape->dims.count; axis++)
        sizes = pd_arena_format(arena, "%s%" PRId64 "x", sizes, shape->dims.at[axis]);
    return pd_arena_format(arena, "%s%s", sizes, pd_dtype_name(shape->dtype));
}

// The shortest digits that give a scalar back, so that a message can show a learning rate. Null if there are none.
static const char *scalar_text(const pd_tensor *value, pd_arena *arena) {
    pd_dtype dtype = value->shape.dtype;
    if (pd_dtype_is_integer(dtype))
        return pd_arena_format(arena, "%" PRId64, pd_load_int(dtype, value->data, 0));
    for (int digits = 1; pd_dtype_is_float(dtype) && digits <= 17; digits++) {
        char *text = pd_arena_format(arena, "%.*g", digits, pd_load_float(dtype, value->data, 0));
        double again = 0;
        pd_store_float(dtype, &again, 0, strtod(text, NULL));
        if (!memcmp(&again, value->data, pd_dtype_bytes(dtype)))
            return text;
    }
    return NULL;
}

static pd_status describe_value(const pd_first_value *first, pd_staging *staging, pd_arena *arena,
                                const char **out_text, pd_finiteness *out_finiteness) {
    pd_tensor value;
    PD_TRY(pd_first_value_read(first, staging, &value));
    const char *text = pd_dims_product(value.shape.dims) == 1 ? scalar_text(&value, arena) : NULL;
    if (!text)
        text = digest_text(pd_digest_of((pd_bytes){value.data, pd_shape_bytes(&value.shape)}), arena);
    *out_text = pd_arena_format(arena, "%s (%s)", text, whole_shape_text(&value.shape, arena));
    *out_finiteness = pd_tensor_finiteness(&value);
    return NULL;
}

static pd_status describe_argument(const pd_job_sources *sources, size_t index, bool allows_unknown,
                                   pd_staging *staging, pd_arena *arena, pd_job_fact *out_fact,
                                   pd_finiteness *out_finiteness) {
    const pd_plan_tensor *argument = &sources->plan->arguments.items[index];
    const pd_first_value *first = &sources->values[index];
    const char *title = pd_state_tensor_title(&(pd_state_tensor){argument->name, first->model_name}, arena);
    if (!first->is_given) {
        *out_fact = (pd_job_fact){argument->name, whole_shape_text(&argument->shape, arena),
                                  .description = pd_arena_format(arena, "the batch in %s", title)};
        return NULL;
    }
    *out_fact = (pd_job_fact){argument->name, UNKNOWN_VALUE,
                              .description = pd_arena_format(arena, "%s of %s", title, sources->values_title)};
    PD_AUTO(pd_failure) *failure = describe_value(first, staging, arena, &out_fact->value, out_finiteness);
    return allows_unknown ? NULL : PD_MOVE(failure);
}

pd_status pd_identity_read(const pd_job_sources *sources, bool allows_unknown, pd_arena *arena,
                           pd_job_identity *out_identity) {
    const pd_plan *plan = sources->plan;
    *out_identity = (pd_job_identity){.first_finiteness = PD_NEW(arena, pd_finiteness, plan->arguments.count)};
    pd_finiteness *finiteness = PD_NEW(arena, pd_finiteness, plan->arguments.count);
    pd_job_fact fact;
    PD_TRY(describe_program(sources, allows_unknown, arena, &fact));
    PD_PUSH(arena, out_identity->facts, fact);
    PD_AUTO(pd_staging) staging = {0};
    size_t state_count = 0, carry_count = 0;
    for (size_t i = 0; i < plan->arguments.count; i++) {
        const pd_plan_tensor *argument = &plan->arguments.items[i];
        if (pd_role_is_given(argument->role)) {
            PD_TRY(describe_argument(sources, i, allows_unknown, &staging, arena, &fact, &finiteness[i]));
            PD_PUSH(arena, out_identity->facts, fact);
        }
        for (size_t k = 0; k < argument->components.count; k++)
            finiteness[argument->components.items[k]] = finiteness[i];
        if (pd_role_is_state(argument->role))
            out_identity->first_finiteness[state_count++] = finiteness[i];
        carry_count += argument->role == PD_ROLE_CARRIED;
    }
    PD_PUSH(arena, out_identity->facts, {"carry", pd_arena_format(arena, "%zu", carry_count)});
    PD_PUSH(arena, out_identity->facts, {"overlap_lookups", sources->overlaps_lookups ? "true" : "false"});
    return NULL;
}

pd_status pd_identity_is_new_setting(const pd_first_value *first, const pd_manifest *manifest, const char *name,
                                     const pd_tensor *saved, bool *out_is_new) {
    *out_is_new = false;
    if (!first->is_given || pd_dims_product(first->value.shape.dims) != 1)
        return NULL;
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    PD_AUTO(pd_staging) staging = {0};
    const char *saved_text, *first_text;
    pd_finiteness finiteness;
    PD_TRY(describe_value(&(pd_first_value){.value = *saved}, &staging, arena, &saved_text, &finiteness));
    PD_TRY(describe_value(first, &staging, arena, &first_text, &finiteness));
    for (const pd_job_fact *was = manifest->facts.items; was < manifest->facts.items + manifest->facts.count; was++)
        if (!strcmp(was->name, name))
            *out_is_new = !strcmp(was->value, saved_text) && strcmp(was->value, first_text) != 0;
    return NULL;
}

pd_digest pd_identity_version_1(const pd_job_sources *sources) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    pd_bytes text;
    PD_AUTO(pd_failure) *failure = pd_program_text_get(sources->program, arena, &text);
    if (failure)
        return (pd_digest){0}; // The program has changed, and this matches no checkpoint.
    pd_bytes overlapped[] = {text, {"overlapped", strlen("overlapped")}};
    pd_digest program =
        sources->overlaps_lookups ? pd_digest_of_parts(overlapped, PD_COUNT_OF(overlapped)) : pd_digest_of(text);
    PD_VECTOR(pd_bytes) parts = {0};
    PD_PUSH(arena, parts, (pd_bytes){&program, sizeof program});
    for (size_t i = 0; i < sources->plan->arguments.count; i++) {
        const pd_plan_tensor *argument = &sources->plan->arguments.items[i];
        if (!pd_role_is_given(argument->role))
            continue;
        const char *line = pd_arena_format(arena, "%s %s%s", argument->name, pd_shape_format(&argument->shape).text,
                                           argument->role == PD_ROLE_CARRIED ? " carried" : "");
        PD_PUSH(arena, parts, (pd_bytes){line, strlen(line)});
    }
    return pd_digest_of_parts(parts.items, parts.count);
}
