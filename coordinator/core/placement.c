#include "coordinator/core/placement.h"

#include "base/map.h"
#include "plan/pieces.h"

typedef struct {
    pd_placement *placement;
    const pd_plan *plan;
    pd_arena *arena;
    int32_t *device_hosts;
    int32_t *local_devices; // This and the next give each one's index in its host's plan.
    int32_t *local_buffers;
    pd_map programs;       // From a host and a program of the Plan to its index in that host's plan.
    pd_map far_devices;    // From two hosts to the device that stands for the second in the first's plan.
    int32_t *last_actions; // For each host, one more than the last of the Plan's actions that it takes part in.
} dealer;

// A host plan's devices are its CPU, which does the host work of all its tasks, and then its cores.
static void deal_devices(dealer *self, const pd_device_address *addresses) {
    const pd_plan *plan = self->plan;
    for (size_t device = 0; device < plan->devices.count; device++) {
        int32_t host = self->device_hosts[device] = addresses[device].host;
        pd_plan *on_host = &self->placement->by_host[host].plan;
        if (!on_host->devices.count) {
            *on_host = (pd_plan){self->arena, .task_count = self->placement->host_count,
                                 .shapes = {plan->shapes.items, plan->shapes.count}};
            PD_PUSH(self->arena, on_host->devices, (pd_plan_device){"", host, -1});
            PD_PUSH(self->arena, self->placement->hosts, host);
        }
        if (addresses[device].core >= 0) {
            self->local_devices[device] = (int32_t)on_host->devices.count;
            PD_PUSH(self->arena, on_host->devices, (pd_plan_device){"", host, addresses[device].core});
        }
    }
}

static int32_t host_of_buffer(const dealer *self, int32_t buffer) {
    return self->device_hosts[self->plan->buffers.items[buffer].device];
}

static int32_t add_buffer(dealer *self, int32_t host, int32_t device, int32_t buffer) {
    pd_plan *plan = &self->placement->by_host[host].plan;
    PD_PUSH(self->arena, plan->buffers, (pd_plan_buffer){device, self->plan->buffers.items[buffer].shape});
    return (int32_t)plan->buffers.count - 1;
}

// Returns the number kept for a pair, which starts as -1.
static int32_t *slot_for(pd_map *map, int32_t first, int32_t second) {
    int32_t key[] = {first, second};
    int32_t *slot = pd_map_get_bytes(map, (pd_bytes){key, sizeof key});
    if (!slot) {
        *(slot = PD_NEW(map->arena, int32_t, 1)) = -1;
        pd_map_put_bytes(map, (pd_bytes){key, sizeof key}, slot);
    }
    return slot;
}

static int32_t buffer_on_host(dealer *self, int32_t host, int32_t buffer) {
    int32_t owner = host_of_buffer(self, buffer);
    if (owner == host)
        return self->local_buffers[buffer];
    pd_plan *plan = &self->placement->by_host[host].plan;
    int32_t *device = slot_for(&self->far_devices, host, owner);
    if (*device < 0) {
        *device = (int32_t)plan->devices.count;
        PD_PUSH(self->arena, plan->devices, (pd_plan_device){"", owner, 0});
    }
    return add_buffer(self, host, *device, buffer);
}

static int32_t program_on_host(dealer *self, int32_t host, int32_t program) {
    pd_host_placement *on_host = &self->placement->by_host[host];
    int32_t *index = slot_for(&self->programs, host, program);
    if (*index < 0) {
        *index = (int32_t)on_host->programs.count;
        PD_PUSH(self->arena, on_host->programs, program);
        PD_PUSH(self->arena, on_host->plan.programs, self->plan->programs.items[program]);
    }
    return *index;
}

static pd_indices localize(dealer *self, pd_indices buffers) {
    pd_indices local = {PD_NEW(self->arena, int32_t, buffers.count), buffers.count};
    for (size_t i = 0; i < buffers.count; i++)
        local.items[i] = self->local_buffers[buffers.items[i]];
    return local;
}

// Returns the host's part of the Plan's action `index`, which is the last in its plan.
static pd_plan_action *action_on_host(dealer *self, int32_t host, int32_t index) {
    pd_host_placement *on_host = &self->placement->by_host[host];
    const pd_plan_action *action = &self->plan->actions.items[index];
    if (self->last_actions[host] != index + 1) {
        self->last_actions[host] = index + 1;
        PD_PUSH(self->arena, on_host->plan.actions,
                (pd_plan_action){action->kind, action->partition_count, .name = action->name,
                                 .settings = action->settings});
        PD_PUSH(self->arena, on_host->load.launches, (pd_launch_members){.action = index});
    }
    return &on_host->plan.actions.items[on_host->plan.actions.count - 1];
}

// Hosts in order with equally many members make one block, so a launch on a whole cluster has one block or two.
static pd_member_blocks find_member_blocks(pd_indices member_hosts, pd_arena *arena) {
    pd_member_blocks blocks = {0};
    for (size_t first = 0, end = 0; first < member_hosts.count; first = end) {
        int32_t host = member_hosts.items[first];
        while (end < member_hosts.count && member_hosts.items[end] == host)
            end++;
        pd_member_block *last = blocks.count ? &blocks.items[blocks.count - 1] : NULL;
        if (last && last->first_host + last->host_count == host && last->members_per_host == (int32_t)(end - first))
            last->host_count++;
        else
            PD_PUSH(arena, blocks, (pd_member_block){host, 1, (int32_t)(end - first)});
    }
    return blocks;
}

static void deal_calls(dealer *self, int32_t index) {
    const pd_plan_action *action = &self->plan->actions.items[index];
    pd_indices member_hosts = {0};
    for (size_t member = 0; member < action->calls.count; member++)
        PD_PUSH(self->arena, member_hosts, self->device_hosts[action->calls.items[member].device]);
    pd_member_blocks blocks = find_member_blocks(member_hosts, self->arena);
    for (int32_t member = 0; member < (int32_t)action->calls.count; member++) {
        const pd_plan_call *call = &action->calls.items[member];
        int32_t host = member_hosts.items[member];
        // Host segments have no collectives, and two tasks' may share a core, so each is a launch of its own.
        bool is_alone = call->program < 0 || self->plan->programs.items[call->program].is_host;
        if (is_alone)
            self->last_actions[host] = 0;
        pd_plan_action *part = action_on_host(self, host, index);
        PD_PUSH(self->arena, part->calls,
                (pd_plan_call){self->local_devices[call->device],
                               call->program < 0 ? -1 : program_on_host(self, host, call->program),
                               localize(self, call->inputs), localize(self, call->outputs)});
        pd_host_placement *on_host = &self->placement->by_host[host];
        pd_launch_members *launch = &on_host->load.launches.items[on_host->load.launches.count - 1];
        PD_PUSH(self->arena, launch->members, is_alone ? 0 : member);
        if (!is_alone && member_hosts.count > 1)
            launch->blocks = blocks;
    }
}

static void deal_copies(dealer *self, int32_t index) {
    const pd_plan_action *action = &self->plan->actions.items[index];
    for (size_t i = 0; i < action->copies.count; i++) {
        pd_plan_copy copy = action->copies.items[i];
        pd_region_copy region = pd_plan_region(self->plan, copy.region);
        int32_t ends[] = {host_of_buffer(self, copy.source), host_of_buffer(self, copy.target)};
        // A host that receives must know the size beforehand, so padding is left out only within one.
        int32_t valid_rows = copy.valid_rows >= 0 && ends[0] == ends[1] ? self->local_buffers[copy.valid_rows] : -1;
        for (int end = 0; end < (ends[0] == ends[1] ? 1 : 2); end++) {
            int32_t host = ends[end], source = buffer_on_host(self, host, copy.source);
            PD_PUSH(self->arena, action_on_host(self, host, index)->copies,
                    (pd_plan_copy){source, buffer_on_host(self, host, copy.target),
                                   pd_plan_add_region(&self->placement->by_host[host].plan, &region), valid_rows});
        }
    }
}

static void deal_bound_buffers(dealer *self, const pd_bound_buffers *bound) {
    for (size_t i = 0; i < bound->count; i++) {
        pd_bound_buffer local = bound->items[i];
        pd_host_placement *on_host = &self->placement->by_host[host_of_buffer(self, local.buffer)];
        local.buffer = self->local_buffers[local.buffer];
        PD_PUSH(self->arena, on_host->load.bound, local);
        PD_PUSH(self->arena, on_host->bound_indices, (int32_t)i);
    }
}

static void add_piece(dealer *self, pd_plan *on_host, pd_plan_tensor *tensor, int32_t buffer,
                      const pd_region_copy *region) {
    PD_PUSH(self->arena, tensor->pieces,
            (pd_plan_piece){self->local_buffers[buffer], pd_plan_add_region(on_host, region)});
}

// A feed names arguments by number, so with one each host plan lists them all. Otherwise it lists only constants.
static void deal_arguments(dealer *self, bool has_feed, const bool *is_put) {
    const pd_placement *placement = self->placement;
    for (size_t index = 0; index < self->plan->arguments.count; index++) {
        const pd_plan_tensor *tensor = &self->plan->arguments.items[index];
        bool is_constant = tensor->role == PD_ROLE_CONSTANT && !is_put[index];
        if (!has_feed && !is_constant)
            continue;
        for (size_t i = 0; i < placement->hosts.count; i++)
            PD_PUSH(self->arena, placement->by_host[placement->hosts.items[i]].plan.arguments,
                    (pd_plan_tensor){tensor->name, tensor->role, tensor->shape, .components = tensor->components});
        for (size_t i = 0; i < tensor->pieces.count; i++) {
            pd_plan_piece piece = tensor->pieces.items[i];
            pd_region_copy region = pd_plan_region(self->plan, piece.region);
            pd_plan *on_host = &placement->by_host[host_of_buffer(self, piece.buffer)].plan;
            pd_plan_tensor *local = &on_host->arguments.items[on_host->arguments.count - 1];
            local->initial = is_constant ? tensor->initial : (pd_bytes){0};
            add_piece(self, on_host, local, piece.buffer, &region);
        }
    }
}

static void deal_watched(dealer *self, pd_indices watched) {
    for (size_t index = 0; index < watched.count; index++) {
        const pd_plan_tensor *result = &self->plan->results.items[watched.items[index]];
        pd_pieces pieces = pd_pieces_of(self->plan, result);
        pd_parts parts = pd_pieces_to_read(&pieces, self->arena);
        for (const pd_part *part = parts.items; part < parts.items + parts.count; part++) {
            pd_host_placement *on_host = &self->placement->by_host[host_of_buffer(self, part->buffer)];
            pd_plan_tensor local = {"", PD_ROLE_RESULT, result->shape};
            add_piece(self, &on_host->plan, &local, part->buffer, &part->region);
            PD_PUSH(self->arena, on_host->plan.results, local);
            size_t size_bytes = pd_shape_bytes(&(pd_shape){result->shape.dtype, part->region.extent});
            PD_PUSH(
                self->arena, on_host->watched,
                (pd_watched_part){index, &result->shape, {part->region.source_start, part->region.extent}, size_bytes});
            on_host->watched_bytes += size_bytes;
        }
    }
}

static bool is_one_launch(const pd_plan *plan, pd_indices watched, pd_arena *scratch) {
    if (plan->actions.count != 1 || plan->actions.items->kind != PD_ACTION_LAUNCH)
        return false;
    bool *is_read = PD_NEW(scratch, bool, plan->buffers.count);
    for (size_t i = 0; i < plan->actions.items->calls.count; i++) {
        pd_indices inputs = plan->actions.items->calls.items[i].inputs;
        for (size_t k = 0; k < inputs.count; k++)
            is_read[inputs.items[k]] = true;
    }
    for (size_t i = 0; i < watched.count; i++) {
        const pd_plan_tensor *result = &plan->results.items[watched.items[i]];
        for (size_t k = 0; k < result->pieces.count; k++)
            if (is_read[result->pieces.items[k].buffer])
                return false;
    }
    return true;
}

pd_placement *pd_placement_create(const pd_placement_request *request, pd_arena *arena) {
    const pd_plan *plan = request->plan;
    pd_placement *placement = PD_NEW(arena, pd_placement, 1);
    *placement = (pd_placement){plan, request->number, request->host_count,
                                PD_NEW(arena, pd_host_placement, request->host_count)};
    PD_AUTO(pd_arena) *scratch = pd_arena_create();
    dealer self = {.placement = placement,
                   .plan = plan,
                   .arena = arena,
                   .device_hosts = PD_NEW(scratch, int32_t, plan->devices.count),
                   .local_devices = PD_NEW(scratch, int32_t, plan->devices.count),
                   .local_buffers = PD_NEW(scratch, int32_t, plan->buffers.count),
                   .programs = {scratch},
                   .far_devices = {scratch},
                   .last_actions = PD_NEW(scratch, int32_t, request->host_count)};
    deal_devices(&self, request->addresses);
    for (int32_t buffer = 0; buffer < (int32_t)plan->buffers.count; buffer++) {
        int32_t device = self.local_devices[plan->buffers.items[buffer].device];
        self.local_buffers[buffer] = add_buffer(&self, host_of_buffer(&self, buffer), device, buffer);
    }
    for (int32_t action = 0; action < (int32_t)plan->actions.count; action++) {
        deal_calls(&self, action);
        deal_copies(&self, action);
    }
    deal_bound_buffers(&self, &request->bound);
    deal_arguments(&self, request->has_feed, request->is_put);
    deal_watched(&self, request->watched);
    placement->is_one_launch = is_one_launch(plan, request->watched, scratch);
    return placement;
}
