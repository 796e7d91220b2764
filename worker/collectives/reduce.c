// reduce.c: all-reduce and reduce-scatter.
//
// Both cut the data into slices, each reduced by one host. The order of combining is a fixed tree over the group, so
// a host first reduces every subtree that lies wholly on it and sends only that. A large all-reduce gives each host
// one slice and then gathers them, which moves the least possible; a small one gives every host the whole, which
// takes one exchange. So does one between two hosts, where that moves no more.
#include "worker/collectives/combine.h"
#include "worker/collectives/rendezvous.h"

enum {
    ONE_EXCHANGE_BYTES = 60 << 10, // The most that a host sends in all, for an all-reduce to count as small.
    SLICE_BYTES = 512 << 10,       // Larger data takes several rounds, which keeps scratch memory small and in cache.
    PAIR_ROUND_BYTES = 4 * PD_EAGER_BYTES, // Between two hosts. It holds a whole group of gradients.
    ALIGNMENT_BYTES = 64,
};

typedef struct {
    int32_t position;
    int32_t count;
    int32_t host;
    const pd_participant *participants; // Its members, if they are on this host.
} subtree;

typedef struct {
    int32_t host;
    size_t offset; // In every member's source.
    size_t size_bytes;
    char **targets; // Where the result goes, on its host.
    size_t target_count;
} slice;

typedef struct {
    pd_combiner combiner;
    size_t size_bytes; // Of a member's target.
} operation;

typedef struct {
    pd_rendezvous *rendezvous;
    pd_combiner combiner;
    PD_VECTOR(subtree) subtrees;
    const pd_participant *next_participant;
    char *scratch;
} reduction;

static size_t aligned(size_t size_bytes) { return (size_bytes + ALIGNMENT_BYTES - 1) & -(size_t)ALIGNMENT_BYTES; }

static void list_subtrees(reduction *self, int32_t position, int32_t width) {
    const pd_rendezvous *rendezvous = self->rendezvous;
    int32_t count = PD_MIN(width, rendezvous->member_count - position), shared = 1;
    if (count <= 0)
        return;
    int32_t host = rendezvous->host_at[position];
    // With nothing to send, members stay apart, which saves a pass over the data.
    while (rendezvous->leaders.count > 1 && shared < count && rendezvous->host_at[position + shared] == host)
        shared++;
    if (shared < count) {
        list_subtrees(self, position, width / 2);
        list_subtrees(self, position + width / 2, width / 2);
        return;
    }
    bool is_own = host == rendezvous->own_host;
    PD_PUSH(rendezvous->arena, self->subtrees,
            (subtree){position, count, host, is_own ? self->next_participant : NULL});
    self->next_participant += is_own ? count : 0;
}

static reduction start_reduction(pd_rendezvous *rendezvous, const operation *asked) {
    reduction self = {rendezvous, asked->combiner, .next_participant = rendezvous->participants.items};
    int32_t width = 1;
    while (width < rendezvous->member_count)
        width *= 2;
    list_subtrees(&self, 0, width);
    return self;
}

static void combine_range(const pd_rendezvous *rendezvous, const void *context, size_t begin, size_t end) {
    (void)rendezvous;
    pd_combine(context, begin, end);
}

static char *take_scratch(reduction *self, size_t size_bytes) {
    char *taken = self->scratch;
    self->scratch += aligned(size_bytes);
    return taken;
}

static size_t contribution_bytes(const reduction *self, const subtree *tree, const slice *part) {
    return part->size_bytes * (tree->count > 1 ? self->combiner.partial_factor : 1);
}

static pd_status reserve_scratch(reduction *self, const slice *slices, size_t slice_count) {
    const pd_rendezvous *rendezvous = self->rendezvous;
    size_t reduced_here = 0, from_elsewhere = 0, size_bytes = 0;
    for (size_t i = 0; i < self->subtrees.count; i++) {
        reduced_here += self->subtrees.items[i].participants && self->subtrees.items[i].count > 1;
        from_elsewhere += !self->subtrees.items[i].participants;
    }
    for (size_t i = 0; i < slice_count; i++)
        size_bytes += aligned(self->combiner.partial_factor * slices[i].size_bytes) *
                      (reduced_here + (slices[i].host == rendezvous->own_host ? from_elsewhere : 0));
    return pd_member_scratch(rendezvous->collectives, rendezvous->leaders.items[rendezvous->own_host], PD_SCRATCH_PARTS,
                             size_bytes, &self->scratch);
}

static const char *reduce_own_subtree(reduction *self, const subtree *tree, const slice *part) {
    if (tree->count == 1)
        return tree->participants->source + part->offset;
    char *result = take_scratch(self, contribution_bytes(self, tree, part));
    pd_combination job = {
        self->combiner,    PD_NEW(self->rendezvous->arena, pd_contribution, tree->count), tree->count, &result, 1,
        .is_partial = true};
    for (int32_t i = 0; i < tree->count; i++)
        job.contributions[i] = (pd_contribution){tree->position + i, tree->participants[i].source + part->offset};
    pd_rendezvous_share(self->rendezvous, part->size_bytes, combine_range, &job);
    return result;
}

// Lists what arrives for a slice of this host's, given this host's own contributions to it.
static pd_contribution *await_slice(reduction *self, const slice *part, const char *const *own) {
    pd_contribution *contributions = PD_NEW(self->rendezvous->arena, pd_contribution, self->subtrees.count);
    for (size_t i = 0; i < self->subtrees.count; i++) {
        const subtree *tree = &self->subtrees.items[i];
        size_t size_bytes = contribution_bytes(self, tree, part);
        char *inbox = tree->participants ? NULL : take_scratch(self, size_bytes);
        if (inbox)
            pd_rendezvous_receive(self->rendezvous, tree->host, inbox, size_bytes);
        contributions[i] = (pd_contribution){tree->position, inbox ? inbox : *own++, tree->count > 1};
    }
    return contributions;
}

static pd_status reduce_slices(reduction *self, const slice *slices, size_t slice_count) {
    pd_rendezvous *rendezvous = self->rendezvous;
    PD_TRY(reserve_scratch(self, slices, slice_count));
    PD_VECTOR(const subtree *) own_trees = {0};
    for (size_t i = 0; i < self->subtrees.count; i++)
        if (self->subtrees.items[i].participants)
            PD_PUSH(rendezvous->arena, own_trees, &self->subtrees.items[i]);
    const char **own = PD_NEW(rendezvous->arena, const char *, own_trees.count);
    pd_contribution **awaited = PD_NEW(rendezvous->arena, pd_contribution *, slice_count);
    for (size_t i = 0; i < slice_count; i++) {
        const slice *part = &slices[i];
        if (!part->size_bytes)
            continue;
        for (size_t tree = 0; tree < own_trees.count; tree++) {
            if (!i || part->offset != slices[i - 1].offset)
                own[tree] = reduce_own_subtree(self, own_trees.items[tree], part);
            if (part->host != rendezvous->own_host)
                pd_rendezvous_send(rendezvous, part->host, own[tree],
                                   contribution_bytes(self, own_trees.items[tree], part));
        }
        if (part->host == rendezvous->own_host)
            awaited[i] = await_slice(self, part, own);
    }
    PD_TRY(pd_rendezvous_transfer(rendezvous));
    for (size_t i = 0; i < slice_count; i++) {
        pd_combination job = {self->combiner, awaited[i], self->subtrees.count, slices[i].targets,
                              slices[i].target_count};
        if (awaited[i])
            pd_rendezvous_share(rendezvous, slices[i].size_bytes, combine_range, &job);
    }
    return NULL;
}

static pd_status all_reduce_in_one_exchange(reduction *self, size_t begin, size_t end) {
    const pd_rendezvous *rendezvous = self->rendezvous;
    char **targets = PD_NEW(rendezvous->arena, char *, rendezvous->participants.count);
    for (size_t i = 0; i < rendezvous->participants.count; i++)
        targets[i] = rendezvous->participants.items[i].target + begin;
    slice *slices = PD_NEW(rendezvous->arena, slice, rendezvous->leaders.count);
    for (size_t host = 0; host < rendezvous->leaders.count; host++)
        slices[host] = (slice){(int32_t)host, begin, end - begin, targets, rendezvous->participants.count};
    return reduce_slices(self, slices, rendezvous->leaders.count);
}

static pd_status all_reduce_round(reduction *self, size_t begin, size_t end) {
    pd_rendezvous *rendezvous = self->rendezvous;
    int32_t host_count = (int32_t)rendezvous->leaders.count;
    size_t slice_bytes = aligned((end - begin + host_count - 1) / host_count);
    char *target = rendezvous->participants.items[0].target, *own_target;
    slice *slices = PD_NEW(rendezvous->arena, slice, host_count);
    for (int32_t host = 0; host < host_count; host++) {
        size_t offset = PD_MIN(begin + host * slice_bytes, end);
        slices[host] = (slice){host, offset, PD_MIN(slice_bytes, end - offset), &own_target, 1};
    }
    own_target = target + slices[rendezvous->own_host].offset;
    PD_TRY(reduce_slices(self, slices, host_count));
    for (int32_t host = 0; host < host_count; host++) {
        if (host != rendezvous->own_host) {
            pd_rendezvous_receive(rendezvous, host, target + slices[host].offset, slices[host].size_bytes);
            pd_rendezvous_send(rendezvous, host, own_target, slices[rendezvous->own_host].size_bytes);
        }
    }
    PD_TRY(pd_rendezvous_transfer(rendezvous));
    pd_rendezvous_spread(rendezvous, begin, end - begin);
    return NULL;
}

static pd_status lead_all_reduce(pd_rendezvous *rendezvous, const void *context) {
    const operation *asked = context;
    reduction self = start_reduction(rendezvous, asked);
    if (asked->size_bytes * (rendezvous->leaders.count - 1) <= ONE_EXCHANGE_BYTES)
        return all_reduce_in_one_exchange(&self, 0, asked->size_bytes);
    bool is_pair = self.subtrees.count == 2 && (asked->combiner.partial_factor == 1 || rendezvous->member_count == 2);
    // Within a machine the cache matters more than the link. Either way a pair sends the same messages.
    size_t pair_bytes = rendezvous->collectives->options.fills_machine ? PD_EAGER_BYTES : PAIR_ROUND_BYTES;
    size_t round_bytes = is_pair ? pair_bytes : SLICE_BYTES * rendezvous->leaders.count;
    for (size_t begin = 0; begin < asked->size_bytes; begin += round_bytes) {
        size_t end = PD_MIN(begin + round_bytes, asked->size_bytes);
        PD_TRY(is_pair ? all_reduce_in_one_exchange(&self, begin, end) : all_reduce_round(&self, begin, end));
    }
    return NULL;
}

static pd_status lead_reduce_scatter(pd_rendezvous *rendezvous, const void *context) {
    const operation *asked = context;
    reduction self = start_reduction(rendezvous, asked);
    slice *slices = PD_NEW(rendezvous->arena, slice, rendezvous->member_count);
    char **targets = PD_NEW(rendezvous->arena, char *, rendezvous->member_count);
    for (size_t begin = 0; begin < asked->size_bytes; begin += SLICE_BYTES) {
        for (size_t i = 0; i < rendezvous->participants.count; i++)
            targets[rendezvous->participants.items[i].position] = rendezvous->participants.items[i].target + begin;
        for (int32_t position = 0; position < rendezvous->member_count; position++)
            slices[position] = (slice){rendezvous->host_at[position], position * asked->size_bytes + begin,
                                       PD_MIN((size_t)SLICE_BYTES, asked->size_bytes - begin), &targets[position], 1};
        PD_TRY(reduce_slices(&self, slices, rendezvous->member_count));
    }
    return NULL;
}

static pd_status reduce_with(pd_request_kind kind, pd_collectives *collectives, pd_group group, pd_reduce reduce,
                             pd_dtype dtype, const void *source, void *target, size_t target_count) {
    if (!target_count)
        return NULL;
    operation asked = {pd_combiner_for(reduce, dtype), target_count * pd_dtype_bytes(dtype)};
    if (!asked.combiner.kernel)
        return pd_error(PD_ERROR_INVALID, "a bitwise reduction needs integers or booleans, not %s",
                        pd_dtype_name(dtype));
    pd_request request = {kind, reduce, dtype, .size = target_count};
    pd_rendezvous_lead *lead = kind == PD_REQUEST_ALL_REDUCE ? lead_all_reduce : lead_reduce_scatter;
    return pd_rendezvous_join(collectives, group, request, source, target, lead, &asked);
}

pd_status pd_collectives_all_reduce(pd_collectives *collectives, pd_group group, pd_reduce reduce, pd_dtype dtype,
                                    const void *source, void *target, size_t element_count) {
    return reduce_with(PD_REQUEST_ALL_REDUCE, collectives, group, reduce, dtype, source, target, element_count);
}

pd_status pd_collectives_reduce_scatter(pd_collectives *collectives, pd_group group, pd_reduce reduce, pd_dtype dtype,
                                        const void *source, void *target, size_t block_elements) {
    return reduce_with(PD_REQUEST_REDUCE_SCATTER, collectives, group, reduce, dtype, source, target, block_elements);
}
