"""Branches, loops, lists and random numbers in TensorFlow programs."""

import numpy as np
import pytest
from tf_ops import VARIANT, Program, normal

I32, F32 = np.int32, np.float32


def counted_loop(p, limit, body, *state):
    """Runs body(i, *state) for each i below `limit`, and returns the last state."""
    types = [I32, *(VARIANT if x.type == VARIANT else F32 for x in state)]
    regions = [
        lambda i, *_: [p.op("Less", i, limit, out=bool)],
        lambda i, *rest: [p.op("AddV2", i, 1, out=I32), *body(i, *rest)],
    ]
    return p.op("WhileRegion", 0, *state, out=types, regions=regions, is_stateless=False)[1:]


@pytest.mark.parametrize("index, rows", [(0, 1), (1, 2), (2, 3), (7, 3), (-1, 3)])
def test_branches_may_differ_in_shape_and_the_last_is_the_default(podium, index, rows):
    p, x = Program(podium), normal(4, 2)
    whole = p.input(x)
    branches = [lambda n=n: [p.op("Slice", whole, [0, 0], [n, -1])] for n in (1, 2, 3)]
    for chooser in (p.input(I32(index)), index):
        p.expect(x[:rows].mean(0), "Mean", p.op("CaseRegion", chooser, regions=branches, is_stateless=True), [0])
    p.check()


def test_a_known_condition_lowers_only_its_branch(podium):
    p, x = Program(podium), normal(4, 2)
    whole = p.input(x)
    is_matrix = p.op("Equal", p.op("Rank", whole, out=I32), 2, out=bool)
    branches = [lambda: [p.op("Sum", whole, 1)], lambda: [p.op("Sum", whole, 5)]]
    p.expect(x.sum(1), "IfRegion", is_matrix, regions=branches, is_stateless=True)
    p.check()


def test_a_shape_stays_known_through_an_optional(podium):
    p, x = Program(podium), normal(2, 3)
    flag, whole = p.input(True), p.input(x)
    branches = [
        lambda: [p.op("OptionalFromValue", p.constant([1, 0]), out=VARIANT)],
        lambda: [p.op("OptionalNone", out=VARIANT)],
    ]
    optional = p.op("IfRegion", flag, out=VARIANT, regions=branches, is_stateless=True)
    p.expect(x.T, "Transpose", whole, p.op("OptionalGetValue", optional, out=I32))
    p.expect(True, "OptionalHasValue", optional)
    p.check()


@pytest.mark.parametrize("pads", [False, True])
def test_lists_learn_their_capacity_and_element_shape_in_a_loop(podium, pads):
    p, x = Program(podium, pads), normal(4, 3)
    rows = p.rows(x)
    count = p.op("GatherV2", p.op("Shape", rows, out=I32), 0, 0, out=I32)
    items = p.op("TensorListFromTensor", rows, -1, out=VARIANT)

    def forward(i, total, pushed, written):
        total = p.op("AddV2", total, p.op("TensorListGetItem", items, i, -1))
        pushed = p.op("TensorListPushBack", pushed, total, out=VARIANT)
        return total, pushed, p.op("TensorListSetItem", written, i, rows, out=VARIANT)

    lists = [p.op("EmptyTensorList", -1, -1, out=VARIANT), p.op("TensorListReserve", -1, count, out=VARIANT)]
    _, pushed, written = counted_loop(p, count, forward, p.constant([0.0] * 3), *lists)
    p.expect(x.cumsum(0), "TensorListStack", pushed, -1)
    p.expect(np.stack([x] * 4), "TensorListStack", written, -1)

    def backward(_, product, rest):
        rest, last = p.op("TensorListPopBack", rest, -1, out=[VARIANT, F32])
        return p.op("Mul", product, last), rest

    p.output(counted_loop(p, 2, backward, p.constant([1.0] * 3), pushed)[0], x.cumsum(0)[2:].prod(0))
    p.check()


def test_a_slice_by_a_loop_counter_has_a_static_size(podium):
    p, x = Program(podium), normal(6)
    whole = p.input(x)

    def body(i, total):
        start = p.op("Mul", p.op("Pack", i, out=I32), 2, out=I32)
        piece = p.op("StridedSlice", whole, start, p.op("AddV2", start, 2, out=I32), [1])
        return [p.op("AddV2", total, p.op("XlaSort", piece))]  # This op refuses run-time sizes.

    p.output(counted_loop(p, 3, body, p.constant([0.0, 0.0]))[0], np.sort(x.reshape(3, 2)).sum(0))
    p.check()


def test_what_grows_without_bound_is_refused(podium):
    p = Program(podium)
    p.output(counted_loop(p, 3, lambda _, x: [p.op("ConcatV2", x, x, 0)], p.input(normal(2)))[0])
    assert "'tf.WhileRegion' op has a value that grows with every iteration" in p.refusal()

    p = Program(podium)
    empty, push = p.op("EmptyTensorList", -1, -1, out=VARIANT), "TensorListPushBack"
    full = counted_loop(p, p.input(I32(3)), lambda i, items: [p.op(push, items, i, out=VARIANT)], empty)[0]
    p.output(p.op("TensorListStack", full, -1, out=I32))
    assert "give the loop maximum_iterations" in p.refusal()


def test_stateless_random_ops_give_the_bits_of_xla(podium):
    p = Program(podium)
    key, counter = p.op("StatelessRandomGetKeyCounter", p.input(I32([7, -3])), out=[np.uint64] * 2)
    # These are from TensorFlow 2.19.1, with jit_compile=True on a CPU.
    p.expect([0.344523, 0.55666, 0.114145], "StatelessRandomUniformV2", [3], key, counter, 3)
    p.expect([-0.508812, -1.368321, 2.073875], "StatelessRandomNormalV2", [3], key, counter, 3)
    p.check()


def test_stateful_random_ops_repeat_but_differ_by_op_iteration_replica_and_step(podium):
    p = Program(podium)

    def step(_):
        def body(i, items):
            return [p.op("TensorListSetItem", items, i, p.op("RandomUniform", [500], seed=1), out=VARIANT)]

        items = counted_loop(p, 2, body, p.op("TensorListReserve", -1, 2, out=VARIANT))[0]
        drawn = [p.op("RandomUniform", [1, 500], seed=1) for _ in range(2)]
        return [p.op("ConcatV2", p.op("TensorListStack", items, -1), *drawn, 0)]

    p.output(p.op("ConcatV2", *p.replicate(step, normal(2))[0], 0))
    first, again, second = (p.check("--steps", steps)["result0"] for steps in (1, 1, 2))
    assert np.array_equal(first, again)
    draws = np.concatenate([first, second])
    assert np.abs(np.corrcoef(draws) - np.eye(16)).max() < 0.2
    assert 0 <= draws.min() < 0.01 and 0.99 < draws.max() < 1 and abs(draws.mean() - 0.5) < 0.02


def test_stateful_random_ops_have_their_distributions(podium):
    p, count, chances = Program(podium, pads=True), 4000, F32([0.1, 0.6, 0.3])
    p.output(p.op("RandomStandardNormal", [count]))
    p.output(p.op("TruncatedNormal", [count]))
    p.output(p.op("RandomUniformInt", [count], -2, 3, out=I32))
    p.output(p.op("Multinomial", p.rows(np.log(chances)[None], 1), count, out=I32))
    p.output(p.op("RandomShuffle", p.rows(np.arange(20, dtype=F32))))
    results = p.check()
    plain, truncated, ranged, classes, shuffled = (results[f"result{k}"] for k in range(5))
    assert abs(plain.mean()) < 0.06 and abs(plain.std() - 1) < 0.05
    assert 1.9 < np.abs(truncated).max() <= 2 and abs(truncated.std() - 0.88) < 0.05
    np.testing.assert_allclose(np.bincount(ranged + 2) / count, [0.2] * 5, atol=0.03)
    np.testing.assert_allclose(np.bincount(classes[0]) / count, chances, atol=0.03)
    assert sorted(shuffled) == list(range(20)) != list(shuffled)


@pytest.mark.parametrize("trips, skipped, bad", [(3, -1, None), (4, 3, None), (6, -1, 3), (6, 3, 4)])
def test_a_host_checks_the_indices_that_its_loops_and_branches_reach(podium, trips, skipped, bad):
    p, x = Program(podium), normal(3)
    table, skipped = p.input(x), p.input(I32(skipped))

    def add(i, total):
        branches = [lambda: [total], lambda: [p.op("AddV2", total, p.op("GatherV2", table, i, 0))]]
        return [p.op("IfRegion", p.op("Equal", i, skipped, out=bool), regions=branches, is_stateless=True)]

    p.output(counted_loop(p, p.input(I32(trips)), add, p.constant(0.0))[0], x.sum())
    if bad is None:
        p.check()
    else:
        assert f"has the index {bad} at element 0, outside an axis of size 3" in p.refusal()


@pytest.mark.parametrize("values, bad", [([1, 1, 0], None), ([1, 1, 1], 3), ([0], 1)])
def test_a_host_checks_the_indices_in_a_condition_and_leaves_the_loop(podium, values, bad):
    p = Program(podium)
    table = p.input(I32(values))
    regions = [
        lambda i: [p.op("Greater", p.op("GatherV2", table, i, 0, out=I32), 0, out=bool)],
        lambda i: [p.op("AddV2", i, 1, out=I32)],
    ]
    p.output(p.op("WhileRegion", 1, out=I32, regions=regions, is_stateless=True), I32(2))
    if bad is None:
        p.check()
    else:
        assert f"has the index {bad} at element 0, outside an axis of size {len(values)}" in p.refusal()


def test_a_host_checks_numerics_inside_a_loop(podium):
    p = Program(podium)

    def body(_, x):
        return [p.op("CheckNumerics", p.op("Log", x), message="the loss")]

    p.output(counted_loop(p, p.input(I32(5)), body, p.input(F32([9, 1])))[0])
    assert "the loss: element 1 is -inf" in p.refusal()
