#include "coordinator/core/log.h"

#include "check.h"

typedef struct {
    pd_run_streak streak;
    int64_t position;
    pd_arena *arena;
} history;

static pd_log_entry *make_entry(history *past, pd_log_kind kind, pd_shard *shard) {
    pd_log_entry *entry = pd_arena_allocate(past->arena, 1, sizeof *entry + sizeof(pd_shard_use));
    *entry = (pd_log_entry){.kind = kind, .position = ++past->position, .step_count = 1, .use_count = 1};
    entry->uses[0] = (pd_shard_use){shard, true, kind == PD_LOG_RUN};
    return entry;
}

static bool is_continued(history *past, pd_loaded_plan *loaded, pd_shard *state) {
    pd_log_entry *run = make_entry(past, PD_LOG_RUN, state);
    run->loaded = loaded;
    pd_streak_follow(&past->streak, run);
    return run->is_continued;
}

static void get(history *past, pd_shard *shard, pd_entry_purpose purpose) {
    pd_log_entry *entry = make_entry(past, PD_LOG_GET, shard);
    entry->purpose = purpose;
    pd_streak_follow(&past->streak, entry);
}

TEST(a_loop_of_calls_is_expected_to_go_on_until_its_state_is_used_otherwise) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    history past = {.arena = arena};
    pd_loaded_plan step = {1}, other = {2};
    pd_shard *weights = PD_NEW(arena, pd_shard, 1), *loss = PD_NEW(arena, pd_shard, 1);
    for (int interruption = 0; interruption < 4; interruption++) {
        for (int call = 0; call < 5; call++) {
            assert_int_equal(is_continued(&past, &step, weights), call >= 2);
            get(&past, loss, PD_FOR_CLIENT);
            get(&past, weights, PD_FOR_SNAPSHOT);
        }
        if (interruption == 0)
            get(&past, weights, PD_FOR_CLIENT);
        else if (interruption == 1)
            assert_false(is_continued(&past, &other, weights));
        else
            weights = PD_NEW(arena, pd_shard, 1);
    }
}

TEST(a_run_that_says_where_it_ends_needs_no_guess) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    history past = {.arena = arena};
    pd_loaded_plan step = {1};
    pd_shard *weights = PD_NEW(arena, pd_shard, 1);
    for (int64_t first = 0; first < 5; first++) {
        pd_log_entry *run = make_entry(&past, PD_LOG_RUN, weights);
        run->loaded = &step;
        run->first_step = first;
        run->end_step = 5;
        pd_streak_follow(&past.streak, run);
        assert_int_equal(run->is_continued, first < 4);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_loop_of_calls_is_expected_to_go_on_until_its_state_is_used_otherwise),
        cmocka_unit_test(a_run_that_says_where_it_ends_needs_no_guess),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
