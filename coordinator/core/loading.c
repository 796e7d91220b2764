// loading.c: compiling once for the cluster.
#include <string.h>

#include "base/map.h"
#include "coordinator/core/tasks.h"

typedef struct {
    int32_t host;
    int32_t program; // In that host's plan.
} user;

// One program for one target.
typedef struct {
    pd_compile_order order;
    const pd_code *offered; // What came of offering it to others, or null.
    bool is_cached;
    user builder; // A host that has it cached, or else the one that compiles it.
    PD_VECTOR(user) lacking;
} wanted_code;

typedef struct {
    pd_coord_task base;
    const pd_placement *placement;
    pd_bytes feed;
    bool only_compiles;
    pd_runtime_report *report;
    pd_arena *arena;
    enum { SENDING, OFFERING, BUILDING, PREPARING, FINISHED } next_phase;
    pd_map wanted_by_key;
    PD_VECTOR(wanted_code *) wanted;
    pd_compile_offer *offer;
    pd_failure *failure; // The first.
    pd_loaded_plan_size size;
    size_t prepared_count;
} loading;

static void send_placements(loading *self, pd_coord *coord) {
    const pd_placement *placement = self->placement;
    for (size_t i = 0; i < placement->hosts.count; i++) {
        const pd_host_placement *on_host = &placement->by_host[placement->hosts.items[i]];
        pd_load load = on_host->load;
        load.host_plan = pd_record_encode(&pd_plan_record, &on_host->plan, pd_coord_scratch(coord));
        load.feed = self->feed;
        pd_coord_request(coord, &self->base, placement->hosts.items[i], 0,
                         &(pd_message){PD_MESSAGE_LOAD, .plan = placement->number, .load = load});
    }
}

static void request_preparation(loading *self, pd_coord *coord) {
    for (size_t i = 0; i < self->placement->hosts.count; i++)
        pd_coord_request(coord, &self->base, self->placement->hosts.items[i], 0,
                         &(pd_message){PD_MESSAGE_PREPARE, .plan = self->placement->number});
}

static wanted_code *find_wanted(loading *self, pd_digest target, int32_t program) {
    char key[sizeof target + sizeof program];
    memcpy(mempcpy(key, &target, sizeof target), &program, sizeof program);
    wanted_code *code = pd_map_get_bytes(&self->wanted_by_key, (pd_bytes){key, sizeof key});
    if (!code) {
        code = PD_NEW(self->arena, wanted_code, 1);
        const pd_plan_program *source = &self->placement->plan->programs.items[program];
        code->order = (pd_compile_order){source->text, source->digest};
        pd_map_put_bytes(&self->wanted_by_key, (pd_bytes){key, sizeof key}, code);
        PD_PUSH(self->arena, self->wanted, code);
    }
    return code;
}

static pd_status note_missing(loading *self, int32_t host, const pd_message *reply) {
    pd_indices programs = self->placement->by_host[host].programs, missing = reply->loaded.missing;
    size_t seen = 0;
    pd_bytes target = reply->loaded.encoded_target;
    if (self->offer)
        target.data = pd_arena_copy(self->arena, target.data, target.size);
    for (int32_t program = 0; program < (int32_t)programs.count; program++) {
        bool is_host = self->placement->plan->programs.items[programs.items[program]].is_host;
        wanted_code *code =
            find_wanted(self, is_host ? reply->loaded.cpu_target : reply->loaded.target, programs.items[program]);
        if (self->offer)
            code->order.target = target;
        if (seen < missing.count && missing.items[seen] == program) {
            PD_PUSH(self->arena, code->lacking, (user){host, program});
            seen++;
        } else {
            code->is_cached = true;
            code->builder = (user){host, program};
        }
    }
    return seen == missing.count ? NULL : pd_coord_bad_reply(host, reply);
}

// The host with least to compile so far, going by the size of the text.
static user choose_compiler(const wanted_code *code, size_t *burdens) {
    user best = code->lacking.items[0];
    for (size_t i = 1; i < code->lacking.count; i++)
        if (burdens[code->lacking.items[i].host] < burdens[best.host])
            best = code->lacking.items[i];
    burdens[best.host] += code->order.text.size;
    return best;
}

static void make_offer(loading *self) {
    pd_compile_offer *offer = self->offer;
    offer->arena = self->arena;
    offer->results = PD_NEW(self->arena, pd_code, self->wanted.count);
    for (size_t i = 0; i < self->wanted.count; i++) {
        wanted_code *code = self->wanted.items[i];
        if (code->is_cached)
            continue;
        code->offered = &offer->results[offer->orders.count];
        PD_PUSH(self->arena, offer->orders, code->order);
    }
}

static void pass_code_on(loading *self, pd_coord *coord, const wanted_code *code, const pd_code *built) {
    if (built->was_compiled)
        self->report->compiles++;
    else
        self->report->cache_hits++;
    for (size_t i = 0; i < code->lacking.count; i++) {
        pd_message install = {PD_MESSAGE_INSTALL, .plan = self->placement->number, .code = *built};
        install.code.program = code->lacking.items[i].program;
        if (code->lacking.items[i].host != code->builder.host)
            pd_coord_request(coord, &self->base, code->lacking.items[i].host, 0, &install);
    }
}

static void request_builds(loading *self, pd_coord *coord) {
    size_t *burdens = PD_NEW(self->arena, size_t, self->placement->host_count);
    // Programs that one host alone needs come first, since there is no choice about them.
    for (int is_shared = 0; is_shared <= 1; is_shared++) {
        for (size_t i = 0; i < self->wanted.count; i++) {
            wanted_code *code = self->wanted.items[i];
            if ((code->lacking.count > 1) != is_shared)
                continue;
            if (!code->lacking.count) {
                self->report->cache_hits++;
                continue;
            }
            if (code->offered && code->offered->code.size) {
                code->builder.host = -1;
                pass_code_on(self, coord, code, code->offered);
                continue;
            }
            if (!code->is_cached)
                code->builder = choose_compiler(code, burdens);
            pd_build_order build = {code->builder.program, code->is_cached || is_shared};
            pd_coord_request(coord, &self->base, code->builder.host, (int64_t)i,
                             &(pd_message){PD_MESSAGE_BUILD, .plan = self->placement->number, .build = build});
        }
    }
}

static pd_status accept_reply(pd_coord_task *task, pd_coord *coord, int32_t host, int64_t note,
                              const pd_message *reply) {
    loading *self = (loading *)task;
    if (reply->kind == PD_MESSAGE_FAILED && !self->failure)
        self->failure = pd_coord_host_failure(coord, host, &reply->failed);
    if (self->failure)
        return NULL;
    if (reply->kind == PD_MESSAGE_PREPARED) {
        self->size.code_bytes = PD_MAX(self->size.code_bytes, reply->size.code_bytes);
        self->size.scratch_bytes = PD_MAX(self->size.scratch_bytes, reply->size.scratch_bytes);
        bool agrees = self->prepared_count++ == 0 || self->size.postponing == reply->size.postponing;
        self->size.postponing = agrees ? reply->size.postponing : 0;
        self->size.overlapping = self->size.overlapping ?: reply->size.overlapping;
        self->size.has_unlike_overlaps |= reply->size.overlapping && reply->size.overlapping != self->size.overlapping;
    }
    if (reply->kind == PD_MESSAGE_BUILT)
        pass_code_on(self, coord, self->wanted.items[note], &reply->code);
    return reply->kind == PD_MESSAGE_LOADED ? note_missing(self, host, reply) : NULL;
}

static void advance(pd_coord_task *task, pd_coord *coord) {
    loading *self = (loading *)task;
    while (!task->unanswered && !self->failure && self->next_phase != FINISHED) {
        int phase = (int)self->next_phase++;
        if (phase == OFFERING && self->offer) {
            make_offer(self);
            return;
        }
        if (phase == SENDING)
            send_placements(self, coord);
        else if (phase == BUILDING)
            request_builds(self, coord);
        else if (phase == PREPARING && !self->only_compiles)
            request_preparation(self, coord);
    }
}

pd_coord_task *pd_task_load(const pd_placement *placement, pd_bytes feed, bool only_compiles, pd_runtime_report *report,
                            pd_arena *arena) {
    loading *self = PD_NEW(arena, loading, 1);
    *self =
        (loading){{advance, accept_reply}, placement, feed, only_compiles, report, arena, SENDING, {.arena = arena}};
    return &self->base;
}

pd_loaded_plan_size pd_task_loaded_size(const pd_coord_task *task) { return ((const loading *)task)->size; }

bool pd_task_is_paused(const pd_coord_task *task) {
    return task->is_finished && ((const loading *)task)->next_phase == BUILDING;
}

pd_status pd_task_take_load_failure(pd_coord_task *task) { return PD_MOVE(((loading *)task)->failure); }

void pd_task_pause_for_offer(pd_coord_task *task, pd_compile_offer *offer) { ((loading *)task)->offer = offer; }
