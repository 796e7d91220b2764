// Branches and loops. What they pass along takes one form that holds every case (forms.h), so branches may differ
// in shape, and a list may learn its element shape inside a loop.
#include <inttypes.h>
#include <string.h>

#include "replication/lower/checks.h"
#include "replication/lower/forms.h"
#include "replication/lower/formula.h"
#include "replication/lower/state.h"
#include "replication/lower/tensors.h"

enum {
    MAX_LOOP_PASSES = 6,
    MAX_LOOP_DEPTH = 8, // Each level may lower its body several times.
    MAX_CONDITION_DEPTH = 8,
    UNBOUNDED = -1,
};

static void assemble_all(pd_site *s, const pd_form *forms, size_t count, pd_value *const *parts, pd_lowered *out) {
    for (size_t i = 0; i < count; i++)
        out[i] = pd_form_assemble(s, &forms[i], &parts);
}

static const char *result_name(pd_site *s, size_t index) { return pd_arena_format(s->arena, "result %zu", index); }

// The gradient of a branch reads values that only that branch gives. The others yield a FakeParam in their place.
static const pd_lowered *unless_fake(pd_site *s, size_t region, const pd_lowered *yielded, size_t index) {
    const pd_op *source = pd_op_operand(pd_region_yield(s, region), index)->op;
    return source && strcmp(source->name, "tf.FakeParam") == 0 ? NULL : &yielded[index];
}

static pd_form *join_branches(pd_site *s, pd_lowered *const *yielded) {
    pd_form *forms = PD_NEW(s->arena, pd_form, s->op->result_count);
    for (size_t i = 0; i < s->op->result_count; i++) {
        for (size_t region = 0; region < s->op->region_count; region++) {
            const pd_lowered *real = unless_fake(s, region, yielded[region], i);
            pd_form own = real ? pd_form_of(s, real) : pd_unknown_form;
            forms[i] = pd_form_join(s, &forms[i], &own, result_name(s, i));
        }
        if (forms[i].kind == PD_FORM_UNKNOWN)
            forms[i] = pd_form_of(s, &yielded[0][i]);
    }
    return forms;
}

static void branch_at_run_time(pd_site *s, pd_value *chooser) {
    size_t count = s->op->result_count, region_count = s->op->region_count;
    pd_op *op =
        pd_build(s->b, (pd_op_spec){s->rule->code, .operands = PD_VALUES(chooser), .region_count = region_count});
    pd_lowered **yielded = PD_NEW(s->arena, pd_lowered *, region_count);
    size_t *checks = PD_NEW(s->arena, size_t, region_count + 1); // Where those of each branch begin.
    checks[0] = s->lowering->checks.count;
    for (size_t region = 0; region < region_count; region++) {
        yielded[region] = pd_lower_region(s, region, pd_block_create(op, region), NULL, count);
        checks[region + 1] = s->lowering->checks.count;
    }
    pd_form *forms = join_branches(s, yielded);
    pd_values parts = {0};
    for (size_t region = 0; region < region_count; region++) {
        s->b->block = op->regions[region];
        parts.count = 0;
        for (size_t i = 0; i < count; i++)
            pd_form_split(s, &forms[i], unless_fake(s, region, yielded[region], i), &parts);
        pd_checks_yield(s, checks[0], checks[region], checks[region + 1], &parts);
        pd_hlo_return(s->b, parts.items, parts.count);
    }
    s->b->block = op->block;
    assemble_all(s, forms, count, pd_hlo_end(s->b, op, parts.count)->results, s->results);
    pd_checks_receive(s, checks[0], op);
}

static pd_value *branch(pd_site *s) {
    bool is_if = s->rule->code == PD_OP_HLO_IF;
    int64_t count = (int64_t)s->op->region_count;
    PD_REQUIRE(s, is_if ? count == 2 : count > 0, "has %" PRId64 " branches", count);
    pd_value *chooser = pd_hlo_convert(s->b, pd_scalar(s, 0, "condition"), is_if ? PD_BOOL : PD_I32);
    pd_range range = pd_scalar_range(s, chooser);
    if (range.low != range.high) {
        branch_at_run_time(s, chooser);
        return NULL;
    }
    int64_t chosen = is_if ? !range.low : range.low < 0 || range.low >= count ? count - 1 : range.low;
    s->results = pd_lower_region(s, (size_t)chosen, s->b->block, NULL, s->op->result_count);
    return NULL;
}

static pd_value *fake_parameter(pd_site *s) {
    if (pd_type_holds(s->op->results[0]->type, PD_TYPE_VARIANT))
        return pd_give(s, pd_list_empty(s, 0));
    const pd_attr *shape = pd_op_attr(s->op, "shape");
    pd_dims dims = shape && shape->kind == PD_ATTR_SHAPE ? pd_type_shape(shape->type).dims : PD_NO_DIMS;
    for (int axis = 0; axis < dims.count; axis++)
        dims.at[axis] = PD_MAX(dims.at[axis], 0);
    return pd_hlo_full(s->b, pd_result_dtype(s, 0), dims, 0);
}

typedef struct {
    pd_form *forms; // Of the values that go round.
    int64_t *steps; // For each, what every iteration adds to it if it is a counter, and otherwise 0.
    int64_t trips;  // A bound on the number of iterations, or UNBOUNDED.
    bool is_random; // Whether a count of the iterations goes round too, after the rest.
    pd_value *outer_random_counter;
    size_t first_check;
    bool condition_has_checks; // It cannot yield their findings, so they are made in the body and after the loop.
} loop;

static int64_t counter_step(pd_site *s, size_t index) {
    const pd_op *yield = pd_region_yield(s, 1);
    const pd_op *sum = index < yield->operand_count ? pd_op_operand(yield, index)->op : NULL;
    const pd_rule *rule = sum ? pd_rule_for(sum) : NULL;
    pd_value *first = s->in[index];
    if (!rule || rule->code != PD_OP_HLO_ADD || rule->sizes != PD_SIZES_MAP || sum->operand_count != 2 || !first ||
        pd_value_rank(first) != 0 || (pd_value_dtype(first) != PD_I32 && pd_value_dtype(first) != PD_I64))
        return 0;
    for (size_t side = 0; side < 2; side++) {
        const pd_value *counter = pd_op_operand(sum, side), *amount = pd_op_operand(sum, 1 - side);
        const pd_lowered *outer =
            pd_op_contains(s->op, pd_value_block(amount)->parent) ? NULL : pd_lowering_find(s->lowering, amount);
        const pd_attr *step =
            outer && outer->value ? pd_lowering_fold(s->lowering, outer->value) : pd_value_constant(amount);
        if (counter->block == yield->block && counter->index == index && pd_attr_int_count(step) == 1)
            return pd_attr_int_at(step, 0) > 0 && pd_attr_int_at(step, 0) <= INT32_MAX ? pd_attr_int_at(step, 0) : 0;
    }
    return 0;
}

static bool fits_32_bits(pd_range range) { return range.low >= -INT32_MAX && range.high <= INT32_MAX; }

// Looks through a condition's conjuncts for `counter < limit`, and lowers `trips` to what each allows.
static void bound_trips(pd_site *s, loop *l, const pd_lowered *arguments, const pd_op *test, int depth) {
    if (test && test->code == PD_OP_HLO_AND && depth < MAX_CONDITION_DEPTH)
        for (size_t side = 0; side < 2; side++)
            bound_trips(s, l, arguments, pd_op_operand(test, side)->op, depth + 1);
    if (!test || test->code != PD_OP_HLO_COMPARE || pd_hlo_comparison(test) == PD_EQ ||
        pd_hlo_comparison(test) == PD_NE)
        return;
    pd_comparison direction = pd_hlo_comparison(test);
    size_t lesser = direction == PD_GT || direction == PD_GE;
    for (size_t i = 0; i < s->count; i++) {
        if (!l->steps[i] || arguments[i].value != pd_op_operand(test, lesser))
            continue;
        pd_range first = pd_scalar_range(s, s->in[i]), limit = pd_scalar_range(s, pd_op_operand(test, 1 - lesser));
        if (!limit.is_bounded || !fits_32_bits(first) || !fits_32_bits((pd_range){limit.high, limit.high}))
            continue;
        int64_t room = limit.high + (direction == PD_LE || direction == PD_GE) - first.low;
        int64_t trips = PD_MAX(room + l->steps[i] - 1, 0) / l->steps[i];
        if (trips <= INT32_MAX && (l->trips == UNBOUNDED || trips < l->trips))
            l->trips = trips;
    }
}

// Records the range of each counter after at most `trips` iterations.
static void bound_counters(pd_site *s, const loop *l, const pd_lowered *values, int64_t trips) {
    for (size_t i = 0; l->trips != UNBOUNDED && i < s->count; i++) {
        pd_range first = l->steps[i] ? pd_scalar_range(s, s->in[i]) : (pd_range){INT64_MIN};
        if (fits_32_bits(first) && first.high + trips * l->steps[i] <= INT32_MAX && pd_value_rank(values[i].value) == 0)
            pd_facts_assume(&s->lowering->facts, values[i].value, 0, first.low, first.high + trips * l->steps[i]);
    }
}

// Enters a region of the new loop, and returns its arguments.
static pd_lowered *enter(pd_site *s, const loop *l, pd_op *op, size_t region) {
    pd_value **parts = pd_enter_loop(s, op, region);
    if (l->is_random) {
        pd_value *odd = pd_hlo_int(s->b, PD_U64, INT64_C(0x2545f4914f6cdd1d));
        s->lowering->options.random_counter = PD_FORMULA(s, "outer, odd, i -> outer * odd + i", l->outer_random_counter,
                                                         odd, parts[op->operand_count - 1]);
    }
    pd_lowered *arguments = PD_NEW(s->arena, pd_lowered, s->count);
    assemble_all(s, l->forms, s->count, parts, arguments);
    return arguments;
}

static void lower_condition(pd_site *s, loop *l, pd_op *op) {
    pd_lowered *arguments = enter(s, l, op, 0);
    s->lowering->checks.count = l->first_check;
    pd_value *goes_on = pd_lower_region(s, 0, s->b->block, arguments, 1)->value;
    l->condition_has_checks = s->lowering->checks.count > l->first_check;
    s->lowering->checks.count = l->first_check;
    PD_REQUIRE(s, goes_on && pd_dims_product(pd_value_dims(goes_on)) == 1, "needs a scalar as its condition");
    goes_on = pd_hlo_convert(s->b, pd_hlo_reshape(s->b, goes_on, PD_NO_DIMS), PD_BOOL);
    pd_hlo_return(s->b, PD_VALUES(goes_on));
    l->trips = UNBOUNDED;
    bound_trips(s, l, arguments, goes_on->op, 0);
}

// Widens a form to hold what the body yields too, and returns whether it already did.
static bool settle(pd_site *s, loop *l, size_t index, const pd_lowered *yielded) {
    pd_form *form = &l->forms[index], next = pd_form_of(s, yielded);
    pd_form joined = pd_form_join(s, form, &next, result_name(s, index));
    if (form->kind == PD_FORM_LIST && joined.grows && next.pushes > form->pushes) {
        if (l->trips == UNBOUNDED)
            pd_refuse(s, "pushes onto a list with no bound on its length; give the loop maximum_iterations");
        joined.capacity = PD_MAX(joined.capacity, form->capacity + (next.pushes - form->pushes) * l->trips);
        joined.grows = false;
    }
    bool is_settled = pd_form_equal(form, &joined) && form->grows == joined.grows;
    joined.pushes = form->pushes;
    *form = joined;
    return is_settled;
}

// Builds the loop on the forms so far. If the body yields what they cannot hold, it widens them and gives null.
static pd_op *try_loop(pd_site *s, loop *l) {
    pd_values parts = {0};
    for (size_t i = 0; i < s->count; i++)
        pd_form_split(s, &l->forms[i], &s->operands[i], &parts);
    if (l->is_random)
        PD_PUSH(s->arena, parts, pd_hlo_int(s->b, PD_U64, 0));
    pd_op *op = pd_hlo_begin(s->b, PD_OP_HLO_WHILE, parts.items, parts.count);
    lower_condition(s, l, op);
    pd_lowered *arguments = enter(s, l, op, 1);
    bound_counters(s, l, arguments, PD_MAX(l->trips - 1, 0));
    if (l->condition_has_checks)
        pd_lower_region(s, 0, s->b->block, arguments, 1);
    pd_lowered *yielded = pd_lower_region(s, 1, s->b->block, arguments, s->count);
    bool is_settled = true;
    for (size_t i = 0; i < s->count; i++)
        is_settled &= settle(s, l, i, &yielded[i]);
    if (!is_settled) {
        s->b->block = op->block;
        pd_op_erase(op);
        return NULL;
    }
    parts.count = 0;
    for (size_t i = 0; i < s->count; i++)
        pd_form_split(s, &l->forms[i], &yielded[i], &parts);
    if (l->is_random)
        PD_PUSH(s->arena, parts, PD_FORMULA(s, "i -> i + 1", s->b->block->arguments.items[op->operand_count - 1]));
    pd_checks_carry(s, l->first_check, op, &parts);
    pd_end_loop(s, op, parts);
    pd_checks_receive(s, l->first_check, op);
    return op;
}

static bool draws_random_numbers(pd_site *s) {
    pd_ops nested = pd_op_nested(s->op, s->arena);
    for (size_t i = 0; i < nested.count; i++)
        if (pd_rule_for(nested.items[i]) && pd_rule_for(nested.items[i])->is_random)
            return true;
    return false;
}

static pd_value *while_loop(pd_site *s) {
    PD_REQUIRE(s, s->op->result_count == s->count, "needs one result for each of its %zu operands", s->count);
    pd_lowering *lowering = s->lowering;
    if (++lowering->loop_depth > MAX_LOOP_DEPTH)
        pd_refuse(s, "is nested in %d other loops, which is past the limit", MAX_LOOP_DEPTH);
    loop l = {PD_NEW(s->arena, pd_form, s->count), PD_NEW(s->arena, int64_t, s->count)};
    l.outer_random_counter = lowering->options.random_counter;
    l.first_check = lowering->checks.count;
    l.is_random = l.outer_random_counter && draws_random_numbers(s);
    for (size_t i = 0; i < s->count; i++) {
        l.forms[i] = pd_form_of(s, &s->operands[i]);
        l.forms[i].ranges = NULL;
        l.steps[i] = counter_step(s, i);
    }
    pd_op *op = NULL;
    for (int pass = 0; !op; pass++) {
        if (pass == MAX_LOOP_PASSES)
            pd_refuse(s, "has a value that grows with every iteration; keep its shape fixed, or use a TensorArray");
        op = try_loop(s, &l);
    }
    for (size_t i = 0; i < s->count; i++)
        if (s->operands[i].list && s->operands[i].list->form.grows) {
            l.forms[i].grows = true;
            l.forms[i].pushes += l.forms[i].capacity - s->operands[i].list->form.capacity;
        }
    assemble_all(s, l.forms, s->count, op->results, s->results);
    bound_counters(s, &l, s->results, l.trips);
    lowering->options.random_counter = l.outer_random_counter;
    if (l.condition_has_checks)
        pd_lower_region(s, 0, s->b->block, s->results, 1);
    return NULL;
}

static const pd_rule rules[] = {
    {"IfRegion", 1, branch, .results = PD_ANY_RESULTS, .code = PD_OP_HLO_IF},
    {"CaseRegion", 1, branch, .results = PD_ANY_RESULTS, .code = PD_OP_HLO_CASE},
    {"WhileRegion", PD_AT_LEAST(0), while_loop, PD_SIZES_OWN, .results = PD_ANY_RESULTS, .takes_lists = true},
    {"FakeParam", 0, fake_parameter},
};

PD_FAMILY(control_flow, "Control flow", rules);
