// core.c: the coordinator's decisions, on simulated workers.
#include <string.h>

#include "base/log.h"
#include "check.h"
#include "coordinator/core/loops.h"
#include "coordinator/core/snapshots.h"
#include "plan/pieces.h"
#include "support/simulation.h"

enum { CORES = 6, WIDTH = 4, STEPS = 500 };

// A loaded Plan with a shard for each buffer.
typedef struct {
    simulation *world;
    pd_loaded_plan *loaded;
    pd_shard **shards;
    int64_t step;
} job;

static job create_job(int32_t host_count, int32_t core_count, uint64_t seed) {
    job self = {simulation_create(host_count, core_count, seed)};
    pd_plan *plan = simulated_plan(core_count, WIDTH, false);
    self.loaded = pd_entry_log_add_plan(self.world->log, plan, &(pd_load_options){.takes_plan = true});
    self.shards = PD_NEW(self.world->arena, pd_shard *, plan->buffers.count);
    for (size_t i = 0; i < plan->buffers.count; i++)
        self.shards[i] = pd_entry_log_add_shard(self.world->log, plan->buffers.items[i].device, plan->shapes.items);
    return self;
}

static void job_destroy(job *self) { simulation_destroy(&self->world); }

static pd_status finish(job *self, pd_log_entry *entry) {
    PD_AUTO(pd_future) *future = NULL;
    pd_entry_log_append(self->world->log, entry, (pd_ending){&future});
    return simulation_await(self->world, future);
}

static pd_status run(job *self, int64_t step_count) {
    self->step += step_count;
    return finish(self, pd_entry_run(&(pd_run){self->loaded, self->shards, self->step - step_count, step_count}));
}

static pd_status take_snapshot(job *self) {
    pd_log_entry *mark = pd_entry_mark(NULL);
    mark->waits_for_snapshot = true;
    return finish(self, mark);
}

static uint32_t last_of(job *self, int32_t core, int kind) {
    uint32_t values[WIDTH];
    assert_ok(finish(self, pd_entry_get(self->shards[core * SIMULATED_BUFFERS + kind],
                                        &(pd_tensor){{PD_I32, PD_DIMS(WIDTH)}, values}, NULL)));
    return values[WIDTH - 1];
}

static char logged[8192];

static void keep_line(void *context, pd_log_level level, const char *line) {
    (void)context;
    if (level > PD_LOG_DEBUG && strlen(logged) + strlen(line) + 2 < sizeof logged)
        strcpy(stpcpy(logged + strlen(logged), line), "\n");
}

TEST(devices_go_to_hosts_in_blocks_and_further_ones_in_turn) {
    for (int32_t host_count = 1; host_count < 6; host_count++) {
        for (int32_t core_count = 0; core_count < 12; core_count++) {
            pd_device_table table = {host_count, core_count};
            int32_t counts[6] = {0}, chosen[12];
            for (int32_t device = 0; device < 20; device++) {
                pd_device_address address = pd_device_find(table, device);
                assert_int_equal(address.core, counts[address.host]++);
                assert_int_equal(pd_device_find(table, PD_HOST_CPU_OF(device)).host, address.host);
                assert_true(!device || device >= core_count || address.host >= pd_device_find(table, device - 1).host);
            }
            for (int32_t host = 0; host < host_count; host++)
                assert_int_equal(pd_device_count_on(table, host, 20), counts[host]);
            pd_devices_choose(table, core_count, chosen);
            for (int32_t core = 0; core < core_count; core++)
                assert_int_equal(chosen[core], core);
        }
    }
}

TEST(pieces_that_overlap_are_read_once_even_if_their_sizes_add_up_to_the_whole) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    const int64_t regions[] = {1, 0, 0, 2, 1, 1, 0, 2};
    pd_pieces pieces = {&(pd_shape){PD_I32, PD_DIMS(4)}, (pd_plan_piece[]){{0, 0}, {1, 4}}, 2, regions};
    pd_parts parts = pd_pieces_to_read(&pieces, arena);
    assert_int_equal(parts.count, 2);
    assert_int_equal(parts.items[1].region.source_start.at[0], 2);
    assert_int_equal(parts.items[1].region.target_start.at[0], 1);
    assert_int_equal(parts.items[1].region.extent.at[0], 1);
}

TEST(each_program_compiles_once_and_steps_go_in_few_batches) {
    for (uint64_t seed = 0; seed < 20; seed++) {
        int32_t host_count = 1 + (int32_t)(seed % 2);
        PD_AUTO(job) self = create_job(host_count, CORES, seed);
        assert_ok(run(&self, STEPS));
        assert_int_equal(self.world->log->report.compiles, SIMULATED_PROGRAMS);
        assert_in_range(self.world->machines[0].batch_count, 1, STEPS / 10);
        for (int32_t host = 0; host < host_count; host++)
            assert_in_range(self.world->machines[host].compile_count, 1, (SIMULATED_PROGRAMS + 1) / host_count);
    }
}

TEST(code_passes_only_between_hosts_of_one_target) {
    PD_AUTO(job) self = create_job(4, 4 * SIMULATED_PROGRAMS, 2);
    simulated_machine *machines = self.world->machines;
    machines[2].target = machines[3].target = 1;
    machines[1].cached = 7;
    machines[2].cached = 1;
    assert_ok(run(&self, 1));
    assert_int_equal(self.world->log->report.compiles, 2);
    assert_int_equal(self.world->log->report.cache_hits, 4);
}

TEST(a_long_compile_and_slow_steps_are_not_failures) {
    PD_AUTO(job) self = create_job(2, CORES, 3);
    self.world->compile_ms = self.world->step_ms = 20 * SIMULATED_TIMEOUT_MS;
    assert_ok(run(&self, 3));
    assert_int_equal(self.world->log->report.restarts, 0);
}

TEST(a_killed_or_frozen_host_is_named_in_time) {
    for (uint64_t seed = 0; seed < 20; seed++) {
        PD_AUTO(job) self = create_job(4, CORES, seed);
        assert_ok(run(&self, 5));
        int64_t fault_ms = self.world->now_ms;
        self.world->machines[seed % 4].fault = seed / 4 % 2 ? KILLED : FROZEN;
        assert_ok(run(&self, 5));
        assert_int_equal(self.world->last_loss.host, seed % 4);
        assert_in_range(self.world->last_loss_ms - fault_ms, 0, seed / 4 % 2 ? 100 : SIMULATED_TIMEOUT_MS * 11 / 10);
    }
}

TEST(hosts_that_answer_but_only_wait_have_stalled) {
    PD_AUTO(job) self = create_job(2, CORES, 4);
    self.world->options.restart_limit = 0;
    assert_ok(run(&self, 1));
    self.world->machines[1].fault = STUCK;
    assert_fails(run(&self, 1), "every core has waited for another");
}

TEST(a_stalled_start_lists_who_joined_and_who_did_not) {
    PD_AUTO(job) self = create_job(3, CORES, 5);
    self.world->options.restart_limit = 0;
    self.world->machines[1].fault = ABSENT;
    self.world->machines[2].fault = STUCK;
    assert_fails(run(&self, 1), "joined: host 0 (pretend, process 100)\n"
                                "note: joined, and waiting for MPI to start: host 2 (pretend, process 102)\n"
                                "note: did not join: host 1");
}

TEST(a_job_that_makes_progress_is_never_given_up_on_and_one_that_does_not_is) {
    PD_AUTO(job) self = create_job(2, CORES, 6);
    for (int loss = 0; loss < 10; loss++) {
        assert_ok(run(&self, 1));
        self.world->machines[0].fault = KILLED;
    }
    assert_int_equal(self.world->options.host_count, 2);
    self.world->machines[1].fault = ABSENT;
    assert_fails(run(&self, 1), "gave up after 3 restarts in a row");
}

TEST(a_start_that_fails_with_no_machine_to_blame_is_tried_again_only_if_one_has_worked) {
    PD_AUTO(job) self = create_job(2, CORES, 16);
    pd_restarts *restarts = &self.world->restarts;
    pd_runtime_options *options = &self.world->options;
    const pd_launch_end end = {0};
    assert_fails(pd_restarts_decide(restarts, options, &end, pd_error(PD_ERROR_UNAVAILABLE, "no start")), "no start");
    restarts->has_started = true;
    for (int restart = 0; restart < options->restart_limit; restart++)
        assert_ok(pd_restarts_decide(restarts, options, &end, pd_error(PD_ERROR_UNAVAILABLE, "no start")));
    assert_fails(pd_restarts_decide(restarts, options, &end, pd_error(PD_ERROR_UNAVAILABLE, "no start")), "gave up");
    assert_int_equal(options->host_count, 2);
}

TEST(a_machine_that_keeps_failing_gives_way_to_a_spare) {
    PD_AUTO(job) self = create_job(3, CORES, 11);
    self.world->options.host_count = self.world->restarts.wanted_host_count = 2;
    for (int loss = 0; loss < 5; loss++) {
        self.world->machines[0].fault = KILLED;
        assert_ok(run(&self, 1));
    }
    assert_int_equal(self.world->log->report.restarts, 3);
    assert_string_equal(self.world->options.machines.items[0], "2");
}

TEST(a_hand_over_repeats_no_step) {
    PD_AUTO(job) self = create_job(3, CORES, 12);
    PD_AUTO(pd_future) *future = NULL;
    pd_entry_log_append(self.world->log, pd_entry_run(&(pd_run){self.loaded, self.shards, 0, STEPS}),
                        (pd_ending){&future});
    while (!pd_future_step_count(future))
        simulation_tick(self.world);
    pd_entry_log_hand_over(self.world->log);
    while (self.world->launch)
        simulation_tick(self.world);
    assert_false(pd_future_is_ready(future));
    assert_ok(simulation_await(self.world, future));
    assert_int_equal(self.world->log->report.steps, STEPS);
}

TEST(a_step_that_takes_far_too_long_is_reported_and_then_given_new_workers) {
    PD_AUTO(job) self = create_job(2, CORES, 13);
    assert_ok(run(&self, 10));
    self.world->step_ms = 10 * SIMULATED_TIMEOUT_MS;
    *logged = 0;
    assert_ok(run(&self, 1));
    assert_non_null(
        strstr(logged, "where earlier ones took 0.001 s\n  host 0 (pretend, process 100) has not finished"));
    assert_non_null(strstr(logged, "a step with no loop of unknown length has not ended"));
    assert_int_equal(self.world->log->report.restarts, 1);
}

// The first snapshot is due after 100 steps.
static int64_t snapshots_in_first_steps(int64_t end_step) {
    PD_AUTO(job) self = create_job(2, CORES, 0);
    self.world->step_ms = 1;
    for (int64_t step = 0; step < 130; step++)
        assert_ok(finish(&self, pd_entry_run(&(pd_run){self.loaded, self.shards, step, 1, .end_step = end_step})));
    return self.world->log->report.snapshots;
}

TEST(no_snapshot_is_taken_just_before_the_steps_end) {
    assert_int_equal(snapshots_in_first_steps(130), 0);
    assert_int_equal(snapshots_in_first_steps(200), 1);
    assert_int_equal(snapshots_in_first_steps(INT64_MAX), 1);
    assert_int_equal(snapshots_in_first_steps(0), 1);
}

TEST(first_snapshots_are_forgiven_their_new_pages_and_not_a_slow_link) {
    assert_true(pd_snapshot_warm_cost(0.75, true) == 0.25);
    assert_true(pd_snapshot_warm_cost(9, false) == 3);
    assert_true(pd_snapshot_warm_cost(9, true) == 8);
}

TEST(no_host_overlaps_exchanges_unless_all_that_have_some_would_overlap_the_same) {
    static const uint64_t cases[][4] = {{5, 5, 5, false}, {0, 5, 5, false}, {5, 7, 5, true}, {5, 0, 7, true}};
    for (size_t i = 0; i < PD_COUNT_OF(cases); i++) {
        PD_AUTO(job) self = create_job(3, CORES, i);
        for (int host = 0; host < 3; host++)
            self.world->machines[host].overlapping = cases[i][host];
        assert_ok(run(&self, 1));
        for (int host = 0; host < 3; host++)
            assert_int_equal(self.world->machines[host].was_denied_overlap, cases[i][3]);
    }
}

TEST(a_snapshot_stores_replicas_once_and_nothing_that_the_last_one_has) {
    PD_AUTO(job) self = create_job(3, CORES, 7);
    assert_ok(run(&self, 1));
    assert_ok(take_snapshot(&self));
    size_t size_bytes = self.world->files[0].size + self.world->files[1].size;
    assert_int_equal(size_bytes, (2 * CORES + 1) * WIDTH * sizeof(uint32_t));
    assert_ok(take_snapshot(&self));
    assert_int_equal(self.world->log->committed->cost_bytes, 0);
    assert_null(self.world->log->issued.first);
}

TEST(a_flipped_bit_in_a_replica_is_put_right_and_its_host_is_named) {
    PD_AUTO(job) sound = create_job(3, CORES, 8);
    assert_ok(run(&sound, STEPS));
    for (int32_t trial = 0; trial < 6; trial++) {
        PD_AUTO(job) self = create_job(3, CORES, 8);
        int32_t victim = trial % 3;
        self.world->machines[victim].flipped_at_step = STEPS / 3;
        self.world->machines[victim].flipped_index = trial / 3; // The first spreads to every replica.
        *logged = 0;
        assert_ok(run(&self, STEPS));
        assert_ok(take_snapshot(&self));
        for (int32_t core = 0; core < CORES; core++)
            assert_int_equal(last_of(&self, core, SIMULATED_STATE), last_of(&sound, core, SIMULATED_STATE));
        char named[] = "\nhost ? (pretend) had corrupted";
        *strchr(named, '?') = (char)('0' + victim);
        assert_non_null(strstr(logged, named));
        assert_int_equal(self.world->log->report.corruptions, 1);
    }
}

TEST(of_two_replicas_that_both_went_wrong_neither_is_cleared) {
    PD_AUTO(job) self = create_job(2, 2, 8);
    self.world->machines[1].flipped_at_step = 3;
    *logged = 0;
    assert_ok(run(&self, 10));
    assert_ok(take_snapshot(&self));
    assert_non_null(strstr(logged, "\nhost 0 (pretend) or host 1 (pretend) had corrupted"));
}

TEST(a_host_that_is_always_the_slowest_is_named) {
    PD_AUTO(job) self = create_job(3, CORES, 14);
    for (int lags = 0; lags < 2; lags++) {
        for (int step = 0; step < 60; step++) {
            for (int host = 0; host < 3; host++)
                self.world->machines[host].extra_step_ms = host == (lags ? 2 : step % 3);
            assert_ok(run(&self, 1));
        }
        pd_job_progress progress = {0};
        pd_slow_steps_describe(self.world->log, &progress);
        assert_string_equal(progress.straggler ? progress.straggler : "", lags ? "host 2 (pretend, process 102)" : "");
    }
}

static bool may_take_any_time(const char *bound) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    const char *text =
        pd_arena_format(arena,
                        "func.func @main(%%given: tensor<i32>) -> tensor<i32> {\n"
                        "  %%one = stablehlo.constant dense<1> : tensor<i32>\n"
                        "  %%out:2 = stablehlo.while(%%i = %%one, %%x = %%given) : tensor<i32>, tensor<i32> cond {\n"
                        "    %%goes_on = stablehlo.compare LT, %%i, %s : (tensor<i32>, tensor<i32>) -> tensor<i1>\n"
                        "    stablehlo.return %%goes_on : tensor<i1>\n"
                        "  } do {\n"
                        "    %%next = stablehlo.add %%i, %%one : tensor<i32>\n"
                        "    stablehlo.return %%next, %%x : tensor<i32>, tensor<i32>\n"
                        "  }\n"
                        "  return %%out#1 : tensor<i32>\n"
                        "}",
                        bound);
    return pd_program_may_take_any_time(&(pd_plan_program){{text, strlen(text)}});
}

TEST(only_a_loop_that_depends_on_data_may_take_any_time) {
    assert_false(may_take_any_time("%one"));
    assert_true(may_take_any_time("%x"));
    assert_true(may_take_any_time("%given"));
}

static job create_far_job(int32_t host_count, int32_t core_count) {
    job self = create_job(host_count, core_count, 15);
    for (int32_t host = 0; host < host_count; host++)
        self.world->machines[host].is_far = true;
    assert_ok(run(&self, 2));
    assert_ok(take_snapshot(&self));
    return self;
}

static void assert_as_if_undisturbed(job *self) {
    PD_AUTO(job) sound = create_job(1, CORES, 15);
    assert_ok(run(&sound, self->step));
    for (int32_t core = 0; core < CORES; core++)
        assert_int_equal(last_of(self, core, SIMULATED_STATE), last_of(&sound, core, SIMULATED_STATE));
}

TEST(machines_are_lost_one_after_another_and_no_state_passes_the_coordinator) {
    PD_AUTO(job) self = create_far_job(4, CORES);
    for (int machine = 0; machine < 2; machine++) {
        self.world->machines[machine].fault = GONE;
        assert_ok(run(&self, 2));
        assert_ok(run(&self, 1));
        assert_false(self.world->log->lacks_copies);
    }
    assert_as_if_undisturbed(&self);
    assert_int_equal(self.world->files[0].size + self.world->files[1].size, 0);
}

TEST(the_loss_of_both_copies_is_an_error_that_says_so) {
    PD_AUTO(job) self = create_far_job(4, CORES);
    self.world->machines[1].fault = self.world->machines[2].fault = GONE;
    assert_fails(run(&self, 1), "both copies of a part of the last snapshot are gone");
}

TEST(machines_that_leave_together_hand_over_to_the_one_that_stays) {
    PD_AUTO(job) self = create_far_job(4, CORES);
    for (int machine = 0; machine < 3; machine++)
        self.world->machines[machine].is_leaving = true;
    while (pd_coord_leaving_count(self.world->log->coord) < 3)
        simulation_tick(self.world);
    pd_entry_log_hand_over(self.world->log);
    while (self.world->launch)
        simulation_tick(self.world);
    assert_as_if_undisturbed(&self);
    assert_int_equal(self.world->options.host_count, 1);
}

TEST(replicas_that_the_program_leaves_different_are_each_restored) {
    PD_AUTO(job) self = create_job(2, CORES, 9);
    PD_AUTO(pd_blob) *other = NULL;
    assert_ok(pd_blob_copy(&(pd_tensor){{PD_I32, PD_DIMS(WIDTH)}, (uint32_t[WIDTH]){1, 2, 3, 4}}, &other));
    assert_ok(finish(&self, pd_entry_put(other, self.shards[SIMULATED_WEIGHTS], NULL)));
    assert_ok(run(&self, 3));
    uint32_t first = last_of(&self, 0, SIMULATED_WEIGHTS), second = last_of(&self, 1, SIMULATED_WEIGHTS);
    assert_ok(take_snapshot(&self));
    self.world->machines[0].fault = KILLED;
    assert_int_not_equal(first, second);
    assert_int_equal(last_of(&self, 0, SIMULATED_WEIGHTS), first);
    assert_int_equal(last_of(&self, 1, SIMULATED_WEIGHTS), second);
}

// Each tensor is larger than the relay, and a kill finds it half full.
TEST(large_puts_and_gets_are_in_no_message_if_their_hosts_are_on_this_machine) {
    enum { COUNT = (PD_RELAY_SLOTS + 3) * PD_CHUNK_BYTES / 4 + 7 };
    for (int64_t fault_message = 0; fault_message < 120; fault_message += 17) {
        PD_AUTO(job) self = {simulation_create(2, 2, (uint64_t)fault_message)};
        simulation *world = self.world;
        world->fault = KILLED;
        world->fault_message = fault_message;
        pd_tensor given = {{PD_I32, PD_DIMS(COUNT)}, PD_NEW(world->arena, int32_t, COUNT)};
        pd_tensor fetched = {given.shape, PD_NEW(world->arena, int32_t, COUNT)};
        for (int32_t device = 0; device < 2; device++) {
            for (int32_t i = 0; i < COUNT; i++)
                ((int32_t *)given.data)[i] = 2 * i + device;
            pd_shard *shard = pd_entry_log_add_shard(world->log, device, &given.shape);
            PD_AUTO(pd_blob) *blob = NULL;
            assert_ok(pd_blob_copy(&given, &blob));
            pd_entry_log_append(world->log, pd_entry_put(blob, shard, NULL), (pd_ending){0});
            assert_ok(finish(&self, pd_entry_get(shard, &fetched, NULL)));
            assert_int_equal(memcmp(fetched.data, given.data, pd_shape_bytes(&given.shape)), 0);
        }
        assert_in_range(world->message_bytes, 0, PD_INLINE_GET_BYTES);
        assert_in_range(world->files[PD_RELAY_FILE].size, 1, PD_RELAY_SLOTS * PD_CHUNK_BYTES);
    }
}

// The messages and bytes that one recovery takes, for each host.
static void recover(int32_t host_count, double out_costs[2]) {
    PD_AUTO(job) self = create_far_job(host_count, host_count);
    simulation *world = self.world;
    world->message_count = world->message_bytes = world->core_ns = 0;
    world->machines[1].fault = GONE;
    assert_ok(run(&self, 2));
    assert_ok(take_snapshot(&self));
    assert_int_equal(world->log->report.restarts, 1);
    out_costs[0] = (double)world->message_count / host_count;
    out_costs[1] = (double)world->message_bytes / host_count;
    print_message("%d hosts: %.1f messages, %.0f bytes and %.1f us of the core for each\n", host_count, out_costs[0],
                  out_costs[1], (double)world->core_ns / 1e3 / host_count);
}

TEST(recovery_costs_each_of_4096_hosts_no_more_than_each_of_256) {
    double few[2], many[2];
    recover(256, few);
    recover(PD_MAX_HOSTS, many);
    assert_true(many[0] < 1.25 * few[0] && many[1] < 1.25 * few[1]);
}

int main(void) {
    pd_log_set_sink(keep_line, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(devices_go_to_hosts_in_blocks_and_further_ones_in_turn),
        cmocka_unit_test(pieces_that_overlap_are_read_once_even_if_their_sizes_add_up_to_the_whole),
        cmocka_unit_test(each_program_compiles_once_and_steps_go_in_few_batches),
        cmocka_unit_test(code_passes_only_between_hosts_of_one_target),
        cmocka_unit_test(a_long_compile_and_slow_steps_are_not_failures),
        cmocka_unit_test(a_killed_or_frozen_host_is_named_in_time),
        cmocka_unit_test(hosts_that_answer_but_only_wait_have_stalled),
        cmocka_unit_test(a_stalled_start_lists_who_joined_and_who_did_not),
        cmocka_unit_test(a_job_that_makes_progress_is_never_given_up_on_and_one_that_does_not_is),
        cmocka_unit_test(a_start_that_fails_with_no_machine_to_blame_is_tried_again_only_if_one_has_worked),
        cmocka_unit_test(a_machine_that_keeps_failing_gives_way_to_a_spare),
        cmocka_unit_test(a_hand_over_repeats_no_step),
        cmocka_unit_test(a_step_that_takes_far_too_long_is_reported_and_then_given_new_workers),
        cmocka_unit_test(no_snapshot_is_taken_just_before_the_steps_end),
        cmocka_unit_test(first_snapshots_are_forgiven_their_new_pages_and_not_a_slow_link),
        cmocka_unit_test(no_host_overlaps_exchanges_unless_all_that_have_some_would_overlap_the_same),
        cmocka_unit_test(a_snapshot_stores_replicas_once_and_nothing_that_the_last_one_has),
        cmocka_unit_test(a_flipped_bit_in_a_replica_is_put_right_and_its_host_is_named),
        cmocka_unit_test(of_two_replicas_that_both_went_wrong_neither_is_cleared),
        cmocka_unit_test(a_host_that_is_always_the_slowest_is_named),
        cmocka_unit_test(only_a_loop_that_depends_on_data_may_take_any_time),
        cmocka_unit_test(machines_are_lost_one_after_another_and_no_state_passes_the_coordinator),
        cmocka_unit_test(the_loss_of_both_copies_is_an_error_that_says_so),
        cmocka_unit_test(machines_that_leave_together_hand_over_to_the_one_that_stays),
        cmocka_unit_test(replicas_that_the_program_leaves_different_are_each_restored),
        cmocka_unit_test(large_puts_and_gets_are_in_no_message_if_their_hosts_are_on_this_machine),
        cmocka_unit_test(recovery_costs_each_of_4096_hosts_no_more_than_each_of_256),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
