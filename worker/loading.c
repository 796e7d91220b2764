// loading.c: a host plan's arrival, and its programs' way from the cache, the compiler or another host to the back end.
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "worker/compiler.h"
#include "worker/host_state.h"
#include "worker/quick.h"

static pd_backend *backend_for(const pd_host_plan *host_plan, int32_t program) {
    return pd_backends_for_program(&host_plan->host->backends, &host_plan->plan.programs.items[program]);
}

static pd_bytes encode_target(const pd_backend *backend, pd_arena *arena) {
    pd_target target = backend->functions->target(backend);
    return pd_record_encode(&pd_target_record, &target, arena);
}

static pd_cache_key key_of(const pd_host_plan *host_plan, int32_t program) {
    const pd_plan_program *source = &host_plan->plan.programs.items[program];
    const pd_backend *backend = backend_for(host_plan, program);
    pd_target target = backend->functions->target(backend);
    return pd_cache_executable_key(host_plan->loading_arena, source->text, source->digest, &target);
}

// `code` is in the host plan's loading arena.
static pd_status load_code(pd_host_plan *host_plan, int32_t index, pd_bytes code) {
    pd_host_plan_program *program = &host_plan->programs[index];
    program->code = code;
    PD_TRY(pd_record_decode(&pd_executable_record, code, host_plan->loading_arena, &program->executable));
    pd_backend *backend = backend_for(host_plan, index);
    return backend->functions->load(backend, &program->executable, &program->loaded);
}

static bool load_from_cache(pd_host_plan *host_plan, int32_t program) {
    pd_cache_key key = key_of(host_plan, program);
    pd_bytes code;
    if (!pd_cache_get(host_plan->host->cache, &key, host_plan->loading_arena, &code))
        return false;
    PD_AUTO(pd_failure) *failure = load_code(host_plan, program, code);
    if (failure) {
        pd_log(PD_LOG_WARNING, "a cached program does not load, so it is compiled again: %s", failure->message);
        pd_cache_reject(host_plan->host->cache, &key);
    }
    return !failure;
}

static pd_indices copy_indices(pd_arena *arena, pd_indices indices) {
    return (pd_indices){pd_arena_copy(arena, indices.items, indices.count * sizeof(int32_t)), indices.count};
}

static pd_bytes copy_bytes(pd_arena *arena, pd_bytes bytes) {
    return (pd_bytes){pd_arena_copy(arena, bytes.data, bytes.size), bytes.size};
}

static pd_load copy_load(const pd_host_plan *host_plan, const pd_load *load) {
    pd_arena *arena = host_plan->arena;
    pd_load copy = {.host_plan = copy_bytes(host_plan->loading_arena, load->host_plan),
                    .feed = copy_bytes(arena, load->feed)};
    for (size_t i = 0; i < load->bound.count; i++)
        PD_PUSH(arena, copy.bound, load->bound.items[i]);
    for (size_t i = 0; i < load->launches.count; i++) {
        pd_launch_members launch = load->launches.items[i];
        launch.members = copy_indices(arena, launch.members);
        for (size_t k = 0; k < launch.blocks.count; k++) {
            pd_member_block block = launch.blocks.items[k];
            for (int32_t member = 0; member < block.host_count * block.members_per_host; member++)
                PD_PUSH(arena, launch.member_hosts, block.first_host + member / block.members_per_host);
        }
        launch.blocks = (pd_member_blocks){0};
        PD_PUSH(arena, copy.launches, launch);
    }
    return copy;
}

static void add_host_plan(pd_host *host, pd_host_plan *host_plan) {
    PD_PUSH(host->arena, host->plans, host_plan);
    size_t place = host->plans.count - 1;
    for (; place && host->plans.items[place - 1]->number > host_plan->number; place--)
        host->plans.items[place] = host->plans.items[place - 1];
    host->plans.items[place] = host_plan;
}

pd_status pd_host_plan_load(pd_host *host, int32_t number, const pd_load *load, pd_arena *arena,
                            pd_load_reply *out_reply) {
    if (!host->shards)
        return pd_error(PD_ERROR_INVALID, "the coordinator sent a Plan before the setup");
    PD_AUTO(pd_host_plan) *host_plan = pd_allocate(1, sizeof *host_plan);
    *host_plan = (pd_host_plan){host, number, .arena = pd_arena_create(), .loading_arena = pd_arena_create()};
    host_plan->load = copy_load(host_plan, load);
    // The coordinator sends code to run, so checking its indices would protect nothing.
    PD_TRY(pd_record_decode(&pd_plan_record, host_plan->load.host_plan, host_plan->arena, &host_plan->plan));
    host_plan->programs = PD_NEW(host_plan->arena, pd_host_plan_program, host_plan->plan.programs.count);
    PD_TRY(pd_backends_check(&host_plan->plan));

    out_reply->encoded_target = encode_target(host->backends.cores, arena);
    out_reply->target = pd_digest_of(out_reply->encoded_target);
    out_reply->cpu_target = pd_digest_of(encode_target(host->backends.cpu, arena));
    for (int32_t program = 0; program < (int32_t)host_plan->plan.programs.count; program++)
        if (!load_from_cache(host_plan, program))
            PD_PUSH(arena, out_reply->missing, program);
    add_host_plan(host, PD_MOVE(host_plan));
    return NULL;
}

pd_status pd_host_plan_build(pd_host_plan *host_plan, const pd_build_order *build, pd_code *out_reply) {
    out_reply->program = build->program;
    if (!host_plan->programs[build->program].loaded) {
        pd_backend *backend = backend_for(host_plan, build->program);
        pd_target target = backend->functions->target(backend);
        PD_TRY(pd_compile_cached(backend, host_plan->host->cache, &host_plan->plan.programs.items[build->program],
                                 &target, host_plan->loading_arena, out_reply));
        PD_TRY(load_code(host_plan, build->program, out_reply->code));
    }
    out_reply->code = build->returns_code ? host_plan->programs[build->program].code : (pd_bytes){0};
    return NULL;
}

pd_status pd_host_plan_install(pd_host_plan *host_plan, const pd_code *code) {
    PD_TRY(load_code(host_plan, code->program, copy_bytes(host_plan->loading_arena, code->code)));
    pd_cache_key key = key_of(host_plan, code->program);
    pd_cache_put(host_plan->host->cache, &key, code->code, code->compile_ns);
    return NULL;
}

int32_t pd_host_plan_core_of(const pd_host_plan *host_plan, int32_t buffer) {
    return host_plan->plan.devices.items[host_plan->plan.buffers.items[buffer].device].number;
}

pd_backend *pd_host_plan_backend_of(const pd_host_plan *host_plan, int32_t buffer) {
    return pd_host_plan_core_of(host_plan, buffer) < 0 ? host_plan->host->backends.cpu
                                                       : host_plan->host->backends.cores;
}

static bool is_heeded(const pd_backend *backend, const char *layout) {
    return layout && *layout && (!backend->functions->heeds_layout || backend->functions->heeds_layout(layout));
}

static void choose_layouts(pd_host_plan *host_plan) {
    const char **layouts = host_plan->layouts = PD_NEW(host_plan->arena, const char *, host_plan->plan.buffers.count);
    bool *is_chosen = PD_NEW(host_plan->loading_arena, bool, host_plan->plan.buffers.count);
    for (size_t i = 0; i < host_plan->plan.actions.count; i++) {
        const pd_plan_action *action = &host_plan->plan.actions.items[i];
        for (size_t k = 0; action->kind == PD_ACTION_LAUNCH && k < action->calls.count; k++) {
            const pd_plan_call *call = &action->calls.items[k];
            pd_strings wanted = host_plan->programs[call->program].executable.argument_layouts;
            for (size_t input = 0; input < PD_MIN(call->inputs.count, wanted.count); input++) {
                int32_t buffer = call->inputs.items[input];
                if (!is_chosen[buffer] && is_heeded(pd_host_plan_backend_of(host_plan, buffer), wanted.items[input]))
                    layouts[buffer] = pd_arena_format(host_plan->arena, "%s", wanted.items[input]);
                is_chosen[buffer] = true;
            }
        }
    }
}

static pd_status create_temporaries(pd_host_plan *host_plan) {
    for (int32_t i = 0; i < (int32_t)host_plan->plan.buffers.count; i++) {
        const pd_plan_device *device = &host_plan->plan.devices.items[host_plan->plan.buffers.items[i].device];
        pd_backend *backend = pd_host_plan_backend_of(host_plan, i);
        if (device->task == host_plan->host->number && !host_plan->is_bound[i])
            PD_TRY(backend->functions->create_buffer(backend, device->number, pd_plan_buffer_shape(&host_plan->plan, i),
                                                     host_plan->layouts[i], &host_plan->buffers[i]));
    }
    return NULL;
}

pd_status pd_host_plan_write_constant(pd_host_plan *host_plan, int32_t argument, bool to_bound) {
    const pd_plan_tensor *constant = &host_plan->plan.arguments.items[argument];
    pd_tensor value = {constant->shape, (void *)constant->initial.data};
    for (size_t i = 0; i < constant->pieces.count; i++) {
        pd_plan_piece piece = constant->pieces.items[i];
        pd_region_copy region = pd_plan_region(&host_plan->plan, piece.region);
        pd_backend *backend = pd_host_plan_backend_of(host_plan, piece.buffer);
        if (host_plan->is_bound[piece.buffer] == to_bound)
            PD_TRY(backend->functions->write(backend, &value, host_plan->buffers[piece.buffer], &region));
    }
    return NULL;
}

// A constant is then only in its buffers, unless one of those is a shard, which may be a new one at each run.
static pd_status place_constant(pd_host_plan *host_plan, int32_t argument) {
    pd_plan_tensor *constant = &host_plan->plan.arguments.items[argument];
    PD_TRY(pd_host_plan_write_constant(host_plan, argument, false));
    bool is_repeated = false;
    for (size_t i = 0; i < constant->pieces.count; i++)
        is_repeated |= host_plan->is_bound[constant->pieces.items[i].buffer];
    constant->initial = is_repeated ? copy_bytes(host_plan->arena, constant->initial) : (pd_bytes){0};
    if (is_repeated)
        PD_PUSH(host_plan->arena, host_plan->constants_to_repeat, argument);
    return NULL;
}

pd_status pd_host_plan_prepare(pd_host_plan *host_plan, pd_loaded_plan_size *out_reply) {
    for (size_t i = 0; i < host_plan->plan.programs.count; i++) {
        out_reply->code_bytes += (int64_t)host_plan->programs[i].executable.code.size;
        out_reply->scratch_bytes = PD_MAX(out_reply->scratch_bytes, host_plan->programs[i].executable.scratch_bytes);
    }
    host_plan->buffers = PD_NEW(host_plan->arena, pd_buffer *, host_plan->plan.buffers.count);
    host_plan->is_bound = PD_NEW(host_plan->arena, bool, host_plan->plan.buffers.count);
    host_plan->storage = PD_NEW(host_plan->arena, pd_shard_storage *, host_plan->load.bound.count);
    for (size_t i = 0; i < host_plan->load.bound.count; i++)
        host_plan->is_bound[host_plan->load.bound.items[i].buffer] = true;
    choose_layouts(host_plan);
    PD_TRY(create_temporaries(host_plan));
    for (int32_t i = 0; i < (int32_t)host_plan->plan.arguments.count; i++)
        if (host_plan->plan.arguments.items[i].initial.size)
            PD_TRY(place_constant(host_plan, i));
    if (host_plan->load.feed.size)
        PD_TRY(pd_feed_open(host_plan->load.feed, &host_plan->plan, &host_plan->feed));
    PD_TRY(pd_actions_prepare(host_plan));
    for (int32_t i = 0; i < (int32_t)host_plan->plan.programs.count; i++) {
        const pd_backend_class *functions = backend_for(host_plan, i)->functions;
        out_reply->overlapping += functions->overlapping ? functions->overlapping(host_plan->programs[i].loaded) : 0;
    }
    // On one machine there is no link to keep busy.
    if (host_plan->exchanges && !host_plan->host->is_only_machine && host_plan->plan.programs.count == 1) {
        const pd_backend_class *functions = backend_for(host_plan, 0)->functions;
        out_reply->postponing = functions->postponing ? functions->postponing(host_plan->programs->loaded) : 0;
    }
    host_plan->has_steady_time = pd_host_plan_has_steady_time(host_plan);
    pd_arena_destroy(&host_plan->loading_arena);
    return NULL;
}

void pd_host_plan_destroy(pd_host_plan **pointer) {
    pd_host_plan *host_plan = PD_MOVE(*pointer);
    if (!host_plan)
        return;
    pd_feed_destroy(&host_plan->feed);
    pd_actions_release(host_plan);
    for (int32_t i = 0; host_plan->buffers && i < (int32_t)host_plan->plan.buffers.count; i++)
        if (host_plan->buffers[i] && !host_plan->is_bound[i])
            pd_host_plan_backend_of(host_plan, i)
                ->functions->destroy_buffer(pd_host_plan_backend_of(host_plan, i), host_plan->buffers[i]);
    pthread_mutex_lock(&host_plan->host->places_lock);
    for (int32_t i = 0; host_plan->programs && i < (int32_t)host_plan->plan.programs.count; i++)
        if (host_plan->programs[i].loaded)
            backend_for(host_plan, i)->functions->unload(backend_for(host_plan, i), host_plan->programs[i].loaded);
    pthread_mutex_unlock(&host_plan->host->places_lock);
    pd_arena_destroy(&host_plan->loading_arena);
    pd_arena_destroy(&host_plan->arena);
    free(host_plan);
}
