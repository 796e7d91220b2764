// Members are threads, dealt to pretend hosts whose transfers meet in memory. A send waits for its receive, as MPI's
// may, so an order that could deadlock does so here.
#include "worker/collectives.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "check.h"
#include "worker/collectives/request.h"

enum { MAX_MEMBERS = 9, MAX_POSTED = 1024 };

typedef struct {
    int32_t owner;
    pd_transfer transfer;
    bool *is_done;
} posted;

typedef struct job job;

typedef struct {
    pd_peers base;
    job *job;
    int32_t host;
    size_t sent_bytes;
    size_t call_count;
} fake_host;

struct job {
    int32_t member_count;
    int32_t member_hosts[MAX_MEMBERS];
    int32_t order[MAX_MEMBERS]; // Cut into groups of `group_size`.
    int32_t group_size;
    size_t element_count;
    bool may_spin, disagrees;
    bool (*body)(const job *, pd_collectives *, pd_group, int32_t position);

    pd_collectives *collectives[MAX_MEMBERS];
    fake_host hosts[MAX_MEMBERS];
    pthread_mutex_t lock;
    pthread_cond_t matched;
    posted waiting[MAX_POSTED];
    size_t waiting_count;
};

static void post(job *self, posted next) {
    for (size_t i = 0; i < self->waiting_count; i++) {
        posted other = self->waiting[i];
        if (other.owner != next.transfer.host || other.transfer.host != next.owner ||
            other.transfer.tag != next.transfer.tag || other.transfer.is_send == next.transfer.is_send)
            continue;
        pd_transfer send = next.transfer.is_send ? next.transfer : other.transfer;
        pd_transfer receive = next.transfer.is_send ? other.transfer : next.transfer;
        if (send.size_bytes > receive.size_bytes && !self->disagrees)
            abort();
        memcpy(receive.data, send.data, PD_MIN(send.size_bytes, receive.size_bytes));
        *other.is_done = *next.is_done = true;
        memmove(&self->waiting[i], &self->waiting[i + 1], (--self->waiting_count - i) * sizeof(posted));
        return;
    }
    self->waiting[self->waiting_count++] = next;
}

static void withdraw(job *self, int32_t host) {
    size_t kept = 0;
    for (size_t i = 0; i < self->waiting_count; i++)
        if (self->waiting[i].owner != host)
            self->waiting[kept++] = self->waiting[i];
    self->waiting_count = kept;
}

static pd_failure *transfer(pd_peers *peers, const pd_transfer *transfers, size_t count, bool may_spin,
                            const atomic_bool *is_aborted) {
    (void)may_spin, (void)is_aborted;
    fake_host *host = (fake_host *)peers;
    PD_AUTO_FREE bool *are_done = pd_allocate(count, sizeof(bool));
    pthread_mutex_lock(&host->job->lock);
    host->call_count++;
    for (size_t i = 0; i < count; i++) {
        host->sent_bytes += transfers[i].is_send ? transfers[i].size_bytes : 0;
        post(host->job, (posted){host->host, transfers[i], &are_done[i]});
    }
    pthread_cond_broadcast(&host->job->matched);
    pd_failure *failure = NULL;
    for (size_t i = 0; i < count && !failure; i++) {
        while (!are_done[i])
            pthread_cond_wait(&host->job->matched, &host->job->lock);
        failure = transfers[i].check ? transfers[i].check(transfers[i].check_context) : NULL;
    }
    if (failure)
        withdraw(host->job, host->host);
    pthread_mutex_unlock(&host->job->lock);
    return failure;
}

typedef struct {
    job *job;
    int32_t index; // In the job's order.
    bool is_right;
    pthread_t thread;
} member;

static void *run_member(void *context) {
    member *self = context;
    const job *whole = self->job;
    int32_t first = self->index / whole->group_size * whole->group_size, number = whole->order[self->index];
    pd_group group = {number, whole->order + first, PD_MIN(whole->group_size, whole->member_count - first)};
    self->is_right = whole->body(whole, whole->collectives[whole->member_hosts[number]], group, self->index - first);
    return NULL;
}

static void run_job(job *self) {
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->matched, NULL);
    member members[MAX_MEMBERS];
    for (int32_t host = 0; host < MAX_MEMBERS; host++) {
        self->hosts[host] = (fake_host){{transfer}, self, host};
        self->collectives[host] = pd_collectives_create(&(pd_collectives_options){
            self->member_count, self->member_hosts, host, &self->hosts[host].base, .may_spin = self->may_spin});
    }
    for (int32_t i = 0; i < self->member_count; i++) {
        members[i] = (member){self, i};
        assert_int_equal(pthread_create(&members[i].thread, NULL, run_member, &members[i]), 0);
    }
    bool is_right = true;
    for (int32_t i = 0; i < self->member_count; i++) {
        pthread_join(members[i].thread, NULL);
        is_right &= members[i].is_right;
    }
    for (int32_t host = 0; host < MAX_MEMBERS; host++)
        pd_collectives_destroy(&self->collectives[host]);
    assert_true(is_right);
}

// Magnitudes differ enough for the order of a sum to show in its bits.
static float value_of(int32_t member_number, size_t index) {
    uint32_t bits = (uint32_t)(member_number + 1) * 2654435761U + (uint32_t)index * 40503U;
    return (float)(bits % 100003) * (bits >> 30 ? 1e-3F : -37.1F);
}

static float pairwise_sum(const int32_t *members, int32_t count, size_t index) {
    int32_t half = 1;
    while (2 * half < count)
        half *= 2;
    return count == 1 ? value_of(*members, index)
                      : pairwise_sum(members, half, index) + pairwise_sum(members + half, count - half, index);
}

static float *make_values(int32_t member_number, size_t count) {
    float *values = pd_allocate(count + 1, sizeof(float));
    for (size_t i = 0; i < count; i++)
        values[i] = value_of(member_number, i);
    return values;
}

static bool succeeds(pd_failure *failure) {
    bool is_success = !failure;
    pd_failure_ignore(failure);
    return is_success;
}

static bool sum_in_place(const job *self, pd_collectives *collectives, pd_group group, int32_t position) {
    (void)position;
    PD_AUTO_FREE float *values = make_values(group.self, self->element_count);
    bool is_right = succeeds(
        pd_collectives_all_reduce(collectives, group, PD_REDUCE_ADD, PD_F32, values, values, self->element_count));
    for (size_t i = 0; i < self->element_count; i++)
        is_right &= values[i] == pairwise_sum(group.members, group.count, i);
    return is_right;
}

// A sum of bf16 is that of the same values as f32, rounded once.
static bool sum_bf16(const job *self, pd_collectives *collectives, pd_group group, int32_t position) {
    size_t block = self->element_count, whole = block * group.count;
    PD_AUTO_FREE uint16_t *narrow = pd_allocate(whole + 1, sizeof *narrow);
    PD_AUTO_FREE uint16_t *own = pd_allocate(block + 1, sizeof *own);
    PD_AUTO_FREE float *wide = make_values(group.self, whole);
    for (size_t i = 0; i < whole; i++) {
        pd_store_float(PD_BF16, narrow, i, wide[i]);
        wide[i] = (float)pd_load_float(PD_BF16, narrow, i);
    }
    bool is_right = succeeds(pd_collectives_all_reduce(collectives, group, PD_REDUCE_ADD, PD_F32, wide, wide, whole));
    is_right &= succeeds(pd_collectives_reduce_scatter(collectives, group, PD_REDUCE_ADD, PD_BF16, narrow, own, block));
    is_right &= succeeds(pd_collectives_all_reduce(collectives, group, PD_REDUCE_ADD, PD_BF16, narrow, narrow, whole));
    for (size_t i = 0; i < whole; i++) {
        uint16_t expected;
        pd_store_float(PD_BF16, &expected, 0, wide[i]);
        is_right &= narrow[i] == expected;
    }
    return is_right && memcmp(own, narrow + position * block, block * sizeof *own) == 0;
}

// Each member sends all, half or none of each block, by turns.
static bool send_ragged_rows(pd_collectives *collectives, pd_group group, int32_t position, const float *source,
                             float *target, int64_t block) {
    pd_row_range ranges[MAX_MEMBERS];
    for (int32_t other = 0; other < group.count; other++)
        ranges[other] = (pd_row_range){other * block, block * ((position + other) % 3) / 2};
    memset(target, 0, (size_t)(group.count * block) * sizeof(float));
    pd_ragged_rows rows = {source, ranges, ranges, 1, sizeof(float)};
    bool is_right = succeeds(pd_collectives_ragged_all_to_all(collectives, group, &rows, target));
    for (int64_t i = 0; i < group.count * block; i++) {
        float sent = value_of(group.members[i / block], (size_t)(position * block + i % block));
        is_right &= target[i] == (i % block < ranges[i / block].count ? sent : 0);
    }
    return is_right;
}

static bool every_collective(const job *self, pd_collectives *collectives, pd_group group, int32_t position) {
    size_t block = self->element_count, whole = block * group.count, block_bytes = block * sizeof(float);
    PD_AUTO_FREE float *source = make_values(group.self, whole);
    PD_AUTO_FREE float *target = make_values(0, whole);
    bool is_right = sum_in_place(self, collectives, group, position);
    is_right &=
        succeeds(pd_collectives_reduce_scatter(collectives, group, PD_REDUCE_ADD, PD_F32, source, target, block));
    for (size_t i = 0; i < block; i++)
        is_right &= target[i] == pairwise_sum(group.members, group.count, position * block + i);
    is_right &= succeeds(pd_collectives_all_gather(collectives, group, source, target, block_bytes));
    for (size_t i = 0; i < whole; i++)
        is_right &= target[i] == value_of(group.members[i / block], i % block);
    is_right &= succeeds(pd_collectives_all_to_all(collectives, group, source, target, block_bytes));
    for (size_t i = 0; i < whole; i++)
        is_right &= target[i] == value_of(group.members[i / block], position * block + i % block);
    int32_t next = group.members[(position + 1) % group.count];
    int32_t previous = group.members[(position + group.count - 1) % group.count];
    is_right &= succeeds(
        pd_collectives_permute(collectives, (pd_partners){group.self, next, previous}, source, target, block_bytes));
    for (size_t i = 0; i < block; i++)
        is_right &= target[i] == value_of(previous, i);
    is_right &= succeeds(pd_collectives_broadcast(collectives, group, source, target, block_bytes));
    for (size_t i = 0; i < block; i++)
        is_right &= target[i] == value_of(group.members[0], i);
    is_right &= sum_bf16(self, collectives, group, position);
    is_right &= send_ragged_rows(collectives, group, position, source, target, (int64_t)block);
    is_right &= succeeds(pd_collectives_check_in(collectives, group));
    is_right &= succeeds(pd_collectives_check_in_with(collectives, (pd_partners){group.self, next, previous}));
    // Every member at once, straight after groups that finish at different times.
    return sum_in_place(self, collectives, (pd_group){group.self, self->order, self->member_count}, 0) && is_right;
}

static job *create_job(int32_t member_count, int32_t host_count, size_t element_count) {
    job *self = pd_allocate(1, sizeof *self);
    self->member_count = self->group_size = member_count;
    self->element_count = element_count;
    for (int32_t i = 0; i < member_count; i++) {
        self->order[i] = i;
        self->member_hosts[i] = i * host_count / member_count;
    }
    return self;
}

TEST(results_have_the_same_bits_for_any_groups_hosts_and_sizes) {
    static const size_t sizes[] = {0, 1, 7, 1000, 20011, 1, 33, 5};
    for (uint64_t seed = 0; seed < 120; seed++) {
        pd_random random = {seed};
        int32_t count = 1 + (int32_t)pd_random_below(&random, MAX_MEMBERS);
        size_t size = seed % 40 == 39 ? 300007 : sizes[seed % PD_COUNT_OF(sizes)];
        PD_AUTO_FREE job *self = create_job(count, 1 + (int32_t)pd_random_below(&random, count), size);
        for (int32_t i = 1; i < count && pd_random_below(&random, 4); i++) {
            uint64_t other = pd_random_below(&random, i + 1);
            self->order[i] = self->order[other];
            self->order[other] = i;
        }
        self->group_size = 1 + (int32_t)pd_random_below(&random, count);
        self->may_spin = count == 2;
        self->body = every_collective;
        run_job(self);
    }
}

TEST(a_small_all_reduce_takes_one_exchange) {
    PD_AUTO_FREE job *self = create_job(8, 4, 100);
    self->body = sum_in_place;
    run_job(self);
    assert_int_equal(self->hosts[1].call_count, 1);
}

TEST(a_large_all_reduce_sends_the_least_possible_whatever_the_cores_of_a_host) {
    enum { HOSTS = 4, ELEMENTS = 1 << 17 };
    PD_AUTO_FREE job *self = create_job(8, HOSTS, ELEMENTS);
    self->body = sum_in_place;
    run_job(self);
    size_t least_bytes = 2 * (HOSTS - 1) * (ELEMENTS / HOSTS) * sizeof(float);
    assert_int_equal(self->hosts[2].sent_bytes, least_bytes + (HOSTS - 1) * sizeof(pd_request));
}

TEST(two_hosts_sum_a_group_of_gradients_in_one_exchange_and_a_large_tensor_in_rounds) {
    for (size_t rounds = 1; rounds <= 3; rounds += 2) {
        size_t element_count = (rounds << 19) - 1000;
        PD_AUTO_FREE job *self = create_job(4, 2, element_count);
        self->body = sum_in_place;
        run_job(self);
        assert_int_equal(self->hosts[1].call_count, rounds);
        assert_int_equal(self->hosts[1].sent_bytes, element_count * sizeof(float) + sizeof(pd_request));
    }
}

static bool sum_zeros_of_bf16(const job *self, pd_collectives *collectives, pd_group group, int32_t position) {
    (void)position;
    PD_AUTO_FREE uint16_t *values = pd_allocate(self->element_count, sizeof *values);
    return succeeds(
        pd_collectives_all_reduce(collectives, group, PD_REDUCE_ADD, PD_BF16, values, values, self->element_count));
}

TEST(only_partial_sums_of_bf16_travel_as_f32) {
    enum { HOSTS = 4, ELEMENTS = 1 << 17 };
    for (int32_t cores = 1; cores <= 2; cores++) {
        PD_AUTO_FREE job *self = create_job(cores * HOSTS, HOSTS, ELEMENTS);
        self->body = sum_zeros_of_bf16;
        run_job(self);
        size_t slice_bytes = ELEMENTS / HOSTS * ((cores == 1 ? sizeof(uint16_t) : sizeof(float)) + sizeof(uint16_t));
        assert_int_equal(self->hosts[2].sent_bytes, (HOSTS - 1) * (slice_bytes + sizeof(pd_request)));
    }
}

static bool reduces_to(pd_collectives *collectives, pd_group group, pd_reduce reduce, pd_dtype dtype,
                       const double values[4], double expected) {
    uint64_t source = 0, target = 0;
    pd_store_float(dtype, &source, 0, values[group.self]);
    bool is_right = succeeds(pd_collectives_all_reduce(collectives, group, reduce, dtype, &source, &target, 1));
    double found = pd_load_float(dtype, &target, 0);
    return is_right && (isnan(expected) ? isnan(found) : found == expected && !signbit(found) == !signbit(expected));
}

static bool every_kind_of_reduction(const job *self, pd_collectives *all, pd_group group, int32_t position) {
    (void)self, (void)position;
    int right_count = reduces_to(all, group, PD_REDUCE_ADD, PD_BF16, (double[]){256, 1, 1, 0}, 258);
    right_count += reduces_to(all, group, PD_REDUCE_ADD, PD_F16, (double[]){2048, 1, 1, 0}, 2050);
    right_count += reduces_to(all, group, PD_REDUCE_ADD, PD_I8, (double[]){127, 1, 0, 0}, -128);
    right_count += reduces_to(all, group, PD_REDUCE_MULTIPLY, PD_U16, (double[]){65535, 65535, 3, 1}, 3);
    right_count += reduces_to(all, group, PD_REDUCE_MIN, PD_I32, (double[]){3, -2, 0, 9}, -2);
    right_count += reduces_to(all, group, PD_REDUCE_MAX, PD_U32, (double[]){3, 4e9, 0, 9}, 4e9);
    right_count += reduces_to(all, group, PD_REDUCE_MAX, PD_F32, (double[]){1, 2, NAN, 3}, NAN);
    right_count += reduces_to(all, group, PD_REDUCE_MAX, PD_F64, (double[]){-0.0, 0, -0.0, -1}, 0);
    right_count += reduces_to(all, group, PD_REDUCE_MIN, PD_F32, (double[]){0, -0.0, 0, 1}, -0.0);
    right_count += reduces_to(all, group, PD_REDUCE_ADD, PD_BOOL, (double[]){1, 1, 0, 0}, 1);
    right_count += reduces_to(all, group, PD_REDUCE_AND, PD_I64, (double[]){7, 14, 6, 15}, 6);
    return right_count == 11;
}

TEST(reductions_wrap_widen_and_keep_nans_and_signed_zeros) {
    PD_AUTO_FREE job *self = create_job(4, 2, 1);
    self->body = every_kind_of_reduction;
    run_job(self);
}

static bool last_member_aborts(const job *self, pd_collectives *collectives, pd_group group, int32_t position) {
    if (position == group.count - 1)
        pd_collectives_abort(collectives);
    return position == group.count - 1 || !sum_in_place(self, collectives, group, position);
}

TEST(an_abort_frees_the_members_that_wait) {
    PD_AUTO_FREE job *self = create_job(4, 1, 0);
    self->element_count = 1;
    self->body = last_member_aborts;
    run_job(self);
}

static bool fails_with(pd_failure *status, const char *text) {
    PD_AUTO(pd_failure) *failure = status;
    return failure && failure->code == PD_ERROR_INVALID && strstr(failure->message, text);
}

static pd_status sum_one(pd_collectives *collectives, pd_group group) {
    float value = 1;
    return pd_collectives_all_reduce(collectives, group, PD_REDUCE_ADD, PD_F32, &value, &value, 1);
}

static bool wait_in_a_circle(const job *self, pd_collectives *collectives, pd_group group, int32_t position) {
    (void)self, (void)position;
    int32_t pair[] = {group.self, (group.self + 1) % group.count};
    return fails_with(sum_one(collectives, (pd_group){group.self, pair, 2}), "wait for each other");
}

static bool ask_for_different_sizes(const job *self, pd_collectives *collectives, pd_group group, int32_t position) {
    (void)self;
    char source[2] = "", target[6];
    return fails_with(pd_collectives_all_gather(collectives, group, source, target, position == 1 ? 1 : 2),
                      "have reached different collectives");
}

// Member 2 has ended and member 1 is late, for longer than it takes member 0 to look for a wait that cannot end.
static bool one_is_slow(const job *self, pd_collectives *collectives, pd_group group, int32_t position) {
    (void)self, (void)position;
    if (group.self == 1)
        usleep(350000);
    bool is_right = group.self == 2 || succeeds(sum_one(collectives, (pd_group){group.self, (int32_t[]){0, 1}, 2}));
    pd_collectives_end_call(collectives, group.self);
    return is_right;
}

TEST(members_that_disagree_fail_and_one_that_is_slow_does_not) {
    __typeof__(one_is_slow) *bodies[] = {wait_in_a_circle, ask_for_different_sizes, one_is_slow};
    for (size_t i = 0; i < PD_COUNT_OF(bodies); i++) {
        PD_AUTO_FREE job *self = create_job(3, 1, 0);
        self->body = bodies[i];
        run_job(self);
    }
}

static bool ask_for_different_reducers(const job *self, pd_collectives *collectives, pd_group group, int32_t position) {
    PD_AUTO_FREE float *values = make_values(group.self, self->element_count);
    pd_reduce reduce = position < 2 ? PD_REDUCE_ADD : PD_REDUCE_MAX;
    return fails_with(
        pd_collectives_all_reduce(collectives, group, reduce, PD_F32, values, values, self->element_count),
        "core 0 on host 0 is at all_reduce (add) of");
}

static bool second_host_skips(const job *self, pd_collectives *collectives, pd_group group, int32_t position) {
    PD_AUTO_FREE float *values = make_values(group.self, self->element_count * MAX_MEMBERS);
    return fails_with(position < 2 ? pd_collectives_all_gather(collectives, group, &values[self->element_count * 8],
                                                               values, self->element_count * sizeof(float))
                                   : pd_collectives_check_in(collectives, group),
                      "core 2 on host 1 is at the end of the loop or branch");
}

TEST(hosts_that_disagree_fail_whatever_the_size) {
    for (size_t i = 0; i < 4; i++) {
        PD_AUTO_FREE job *self = create_job(4, 2, i < 2 ? 1 : 100000);
        self->body = i % 2 ? ask_for_different_reducers : second_host_skips;
        self->disagrees = true;
        run_job(self);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_have_the_same_bits_for_any_groups_hosts_and_sizes),
        cmocka_unit_test(a_small_all_reduce_takes_one_exchange),
        cmocka_unit_test(a_large_all_reduce_sends_the_least_possible_whatever_the_cores_of_a_host),
        cmocka_unit_test(two_hosts_sum_a_group_of_gradients_in_one_exchange_and_a_large_tensor_in_rounds),
        cmocka_unit_test(only_partial_sums_of_bf16_travel_as_f32),
        cmocka_unit_test(reductions_wrap_widen_and_keep_nans_and_signed_zeros),
        cmocka_unit_test(an_abort_frees_the_members_that_wait),
        cmocka_unit_test(members_that_disagree_fail_and_one_that_is_slow_does_not),
        cmocka_unit_test(hosts_that_disagree_fail_whatever_the_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
