// devices.c: a host's back ends, and its list of loaded Plans.
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/free_memory.h"
#include "worker/host_state.h"
#include "worker/keeper.h"

// On another machine the same path is another process's file, or none.
static bool reaches_store(const pd_setup *setup) {
    char name[PATH_MAX] = "";
    return setup->store_path && setup->store_name && readlink(setup->store_path, name, sizeof name - 1) > 0 &&
           !strcmp(name, setup->store_name) && !access(setup->store_path, R_OK | W_OK);
}

// The descriptor stays open for the life of the rank. With no keeper, snapshots pass through the coordinator.
static const char *open_keepers_store(pd_host *host, const pd_setup *setup) {
    if (!setup->keeper)
        return NULL;
    int descriptor;
    PD_AUTO(pd_failure) *failure = pd_keeper_open_store(setup->keeper, setup->keeper_wait_ms, &descriptor);
    return failure ? NULL : pd_arena_format(host->arena, "/proc/self/fd/%d", descriptor);
}

pd_status pd_host_set_up(pd_host *host, const pd_setup *setup, pd_host_facts *out_reply) {
    // The back ends keep the options' strings and lists.
    pd_bytes encoded = pd_record_encode(pd_message_type_of(PD_MESSAGE_SETUP)->record, setup, host->arena);
    pd_setup kept;
    PD_TRY(pd_record_decode(pd_message_type_of(PD_MESSAGE_SETUP)->record, encoded, host->arena, &kept));
    int32_t core_count = PD_MAX(kept.core_count, 1);
    if (core_count > PD_MAX_CORES_PER_HOST)
        return pd_error(PD_ERROR_LIMIT, "a host would have %d cores, and the limit is %d; use more hosts", core_count,
                        PD_MAX_CORES_PER_HOST);
    pd_backend_options options = {.core_count = core_count,
                                  .cpu_count = host->cpu_count,
                                  .choice = kept.backend,
                                  .spread = kept.spread,
                                  .host = host->number,
                                  .kv_store = host->kv_store};
    PD_TRY(pd_backends_create(&options, &host->backends));
    int64_t limit_bytes = pd_memory_limit_bytes();
    host->shards = pd_shards_create(&host->backends, limit_bytes, limit_bytes / host->hosts_on_machine);
    host->tracer = setup->traces ? pd_tracer_create() : NULL;
    *out_reply = (pd_host_facts){
        reaches_store(setup), host->backends.cores->functions->target(host->backends.cores).version,
        setup->backend.name ? 0 : limit_bytes / host->hosts_on_machine, open_keepers_store(host, setup)};
    host->store.path = out_reply->reaches_store ? kept.store_path : out_reply->keeper_path;
    return NULL;
}

void pd_host_release(pd_host *host) {
    while (host->plans.count)
        pd_host_plan_destroy(&host->plans.items[--host->plans.count]);
    pd_host_thread_destroy(&host->host_thread);
    pd_shards_destroy(&host->shards);
    pd_backends_release(&host->backends);
    pd_staging_destroy(&host->staging);
    pd_mapped_store_release(&host->store);
    pd_link_destroy(&host->data_link);
    pd_link_destroy(&host->callback_link);
}

static int compare_number(const void *number, const void *host_plan) {
    int32_t wanted = *(const int32_t *)number, found = (*(pd_host_plan *const *)host_plan)->number;
    return (wanted > found) - (wanted < found);
}

static pd_host_plan **find_slot(const pd_host *host, int32_t number) {
    if (!host->plans.count)
        return NULL;
    return bsearch(&number, host->plans.items, host->plans.count, sizeof(pd_host_plan *), compare_number);
}

pd_host_plan *pd_host_find_plan(const pd_host *host, int32_t number) {
    pd_host_plan **slot = find_slot(host, number);
    return slot ? *slot : NULL;
}

void pd_host_unload(pd_host *host, int32_t number) {
    pd_host_plan **slot = find_slot(host, number);
    if (!slot)
        return;
    pd_host_plan_destroy(slot);
    pd_host_plan **end = host->plans.items + --host->plans.count;
    memmove(slot, slot + 1, (size_t)(end - slot) * sizeof(pd_host_plan *));
}

pd_status pd_host_open_lane(const pd_host *host, pd_lane lane, pd_link **link) {
    if (*link)
        return NULL;
    PD_TRY(pd_link_open(host->endpoint, 0, link));
    return pd_link_send(*link, &(pd_message){PD_MESSAGE_HELLO, .hello = {host->number, lane}});
}

const char *pd_host_describe_places(pd_host *host, pd_arena *arena) {
    enum { MAX_CORES_LISTED = 8 };
    const char *list = NULL;
    pthread_mutex_lock(&host->places_lock);
    for (int32_t core = 0, count = 0; core < PD_MAX_CORES_PER_HOST && count < MAX_CORES_LISTED; core++) {
        const pd_location *place = host->places[core].location;
        if (!place || !place->file)
            continue;
        list = pd_arena_format(arena, "%s%score %d is at %.200s:%d", list ? list : "", list ? ", " : "", core,
                               place->file, place->line);
        count++;
    }
    pthread_mutex_unlock(&host->places_lock);
    return list;
}
