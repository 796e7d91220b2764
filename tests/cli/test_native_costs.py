"""Forms that once cost the wrong order: running reductions, and updates in branches or beside reads."""

import json

import numpy as np
import pytest
from harness import tensor_type
from reference import Block, check

LOG_ADD_EXP = """%top = stablehlo.maximum %p, %q : S
    %gap = stablehlo.subtract %p, %q : S
    %size = stablehlo.abs %gap : S
    %down = stablehlo.negate %size : S
    %small = stablehlo.exponential %down : S
    %rest = stablehlo.log_plus_one %small : S
    %r = stablehlo.add %top, %rest : S"""
# The last operand that is not zero, which is associative and does not commute.
LAST_NONZERO = """%zero = stablehlo.constant dense<0> : S
    %is_zero = stablehlo.compare EQ, %q, %zero : (S, S) -> tensor<i1>
    %r = stablehlo.select %is_zero, %p, %q : tensor<i1>, S"""


def scratch_bytes(podium):
    """Of the one executable in the folder "cache"."""
    (entry,) = json.loads(podium("cache", "ls", "--cache", "cache", "--kind", "executable", "--json").stdout)["entries"]
    shown = json.loads(podium("cache", "show", entry["key"], "--cache", "cache", "--json").stdout)
    return shown["scratch_bytes"]


def scan(podium, x, initial, region, axis, is_reversed):
    whole, scalar = tensor_type(x), tensor_type(x.dtype.type(0))
    window, padding = [1] * x.ndim, [[0, 0] for _ in x.shape]
    window[axis], padding[axis][is_reversed] = x.shape[axis], x.shape[axis] - 1
    program = f"""func.func @main(%x: {whole}, %initial: {scalar}) -> {whole} {{
      %y = "stablehlo.reduce_window"(%x, %initial) <{{window_dimensions = array<i64: {str(window)[1:-1]}>,
        padding = dense<{padding}> : tensor<{x.ndim}x2xi64>}}> ({{ ^bb0(%p: {scalar}, %q: {scalar}):
        {region.replace("S", scalar)}
        stablehlo.return %r : {scalar} }}) : ({whole}, {scalar}) -> {whole}
      return %y : {whole}
    }}"""
    return podium.run(program, [x, x.dtype.type(initial)])["result0"]


def accumulate(function, x, axis, is_reversed):
    flip = (lambda y: np.flip(y, axis)) if is_reversed else (lambda y: y)
    return flip(function.accumulate(flip(x), axis))


@pytest.mark.parametrize(("shape", "axis", "is_reversed"), [((300, 100), 1, 0), ((2, 300, 1100), 1, 1)])
@pytest.mark.parametrize(
    ("name", "dtype", "initial"),
    [("add", "f4", 0), ("add", "i4", 5), ("maximum", "f8", -np.inf), ("minimum", "i8", 3), ("add", "i2", 0)],
)
def test_running_reductions(podium, name, dtype, initial, shape, axis, is_reversed):
    x = np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)
    function = getattr(np, name)
    expected = function(initial, accumulate(function, x, axis, is_reversed))
    found = scan(podium, x, initial, f"%r = stablehlo.{name} %p, %q : S", axis, is_reversed)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_a_short_running_sum_rounds_each_total(podium, dtype):
    x = np.random.default_rng(0).normal(size=(30, 16)).astype(dtype)
    found = scan(podium, x, 0, "%r = stablehlo.add %p, %q : S", 1, 0)
    np.testing.assert_array_equal(found, np.add.accumulate(x, 1))


def test_a_long_running_logsumexp_is_linear(podium):
    """As a window, these 2^20 elements would take hours."""
    x = np.random.default_rng(0).normal(size=2**20 - 3).astype(np.float32)
    expected = np.logaddexp.accumulate(np.float64(x))
    np.testing.assert_allclose(scan(podium, x, -np.inf, LOG_ADD_EXP, 0, 0), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("is_reversed", [0, 1])
def test_a_running_region_keeps_the_order_of_its_operands(podium, is_reversed):
    x = np.zeros((3, 9000), np.int32)
    x[:, 70::997] = np.arange(1, 28).reshape(3, 9)
    positions = np.where(x != 0, np.arange(9000), 0)
    if is_reversed:
        expected = np.where(np.arange(9000) <= positions.max(), x[:, [positions.max()]], 0)
    else:
        expected = np.take_along_axis(x, np.maximum.accumulate(positions, 1), 1)
    np.testing.assert_array_equal(scan(podium, x, 0, LAST_NONZERO, 1, is_reversed), expected)


BUFFER, CELL, INDEX = "tensor<4096xf32>", "tensor<1xf32>", "tensor<i32>"
WRITE = f"stablehlo.dynamic_update_slice %buffer, %total, %i : ({BUFFER}, {CELL}, {INDEX}) -> {BUFFER}"


def read(source):
    return f"stablehlo.dynamic_slice {source}, %i, sizes = [1] : ({BUFFER}, {INDEX}) -> {CELL}"


def branch(flag, taken):
    return f""""stablehlo.if"({flag}) ({{
          %taken{flag[1:]} = {taken}
          stablehlo.return %taken{flag[1:]} : {BUFFER}
        }}, {{ stablehlo.return %buffer : {BUFFER} }}) : (tensor<i1>) -> {BUFFER}"""


@pytest.mark.parametrize(
    ("body", "writes", "source"),
    [
        (f"%seen = {read('%buffer')}\n%new = {branch('%odd', WRITE)}", lambda i: i % 2, lambda i: i),
        (f"%new = {branch('%odd', branch('%late', WRITE))}\n%seen = {read('%buffer')}",
         lambda i: i % 2 and i > 4, lambda i: i),
        (f"%new = {WRITE}\n%seen = {read('%buffer')}", lambda i: True, lambda i: i),
        (f"%seen = {read('%buffer')}\n%other = stablehlo.slice %buffer [9:11] : ({BUFFER}) -> tensor<2xf32>\n"
         f"%pair = stablehlo.broadcast_in_dim %total, dims = [0] : ({CELL}) -> tensor<2xf32>\n"
         f"%is_same = stablehlo.compare EQ, %other, %other : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xi1>\n"
         f"%both = stablehlo.select %is_same, %pair, %other : tensor<2xi1>, tensor<2xf32>\n"
         f"%one_of = stablehlo.slice %both [1:2] : (tensor<2xf32>) -> {CELL}\n"
         f"%new = {WRITE.replace('%total', '%one_of')}", lambda i: True, lambda i: i),
        (f"%back = stablehlo.reverse %buffer, dims = [0] : {BUFFER}\n%new = {WRITE}\n%seen = {read('%back')}",
         lambda i: True, lambda i: -1 - i),
    ],
    ids=["in a branch", "in two branches before a read", "before a read", "after two reads", "before a read of a view"],
)  # fmt: skip
def test_a_loop_updates_its_buffer_with_no_copy(podium, body, writes, source):
    program = f"""func.func @main(%first: {BUFFER}) -> ({BUFFER}, {CELL}) {{
      %zero = stablehlo.constant dense<0> : {INDEX}
      %one = stablehlo.constant dense<1> : {INDEX}
      %four = stablehlo.constant dense<4> : {INDEX}
      %limit = stablehlo.constant dense<10> : {INDEX}
      %start = stablehlo.constant dense<1.0> : {CELL}
      %end:3 = stablehlo.while(%buffer = %first, %total = %start, %i = %zero) : {BUFFER}, {CELL}, {INDEX} cond {{
        %more = stablehlo.compare LT, %i, %limit : ({INDEX}, {INDEX}) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %bit = stablehlo.and %i, %one : {INDEX}
        %odd = stablehlo.convert %bit : ({INDEX}) -> tensor<i1>
        %late = stablehlo.compare GT, %i, %four : ({INDEX}, {INDEX}) -> tensor<i1>
        {body}
        %sum = stablehlo.add %total, %seen : {CELL}
        %next = stablehlo.add %i, %one : {INDEX}
        stablehlo.return %new, %sum, %next : {BUFFER}, {CELL}, {INDEX}
      }}
      return %end#0, %end#1 : {BUFFER}, {CELL}
    }}"""
    buffer, total = np.arange(4096, dtype=np.float32), 1
    out = podium.run(program, [buffer], "--cache", "cache")
    for i in range(10):
        seen = buffer[source(i)]
        buffer[i] = total if writes(i) else buffer[i]
        total += seen
    np.testing.assert_array_equal(out["result0"], buffer)
    assert out["result1"] == total
    # A copy would need a second buffer.
    assert scratch_bytes(podium) < buffer.nbytes


def test_a_small_loop_is_one_step_and_a_large_one_goes_round_it(podium):
    def inner(block, i, x, y):
        builds = [lambda b: [b.binary("add", x, y)], lambda b: [y], lambda b: [b.binary("subtract", y, x)]]
        return [*block.choose(block.binary("subtract", i, block.constant(np.int32(1))), builds), x]

    def outer(block, _, large, x, y):
        return [block.binary("add", large, large), *block.repeat(5, [x, y], inner)]

    program = Block()
    state = [program.argument(np.arange(size, dtype=np.int32) + k) for k, size in enumerate((5000, 3, 3))]
    small = program.repeat(2, state[1:], lambda block, _, *pair: block.repeat(4, pair, inner))
    program.results = [*program.repeat(3, state, outer), *small]
    check(podium, program)
    words = podium.write(program.text(), [value.sample for value in program.arguments])
    done = podium("run", *words, "--outputs", "out", "--profile")
    rows = [line.split() for line in (done.stdout + done.stderr).splitlines()]
    assert not [row for row in rows if "subtract" in row]
    assert sorted(int(row[2]) for row in rows if row[4:5] == ["while"] and len(row) == 6) == [1, 3]


def test_a_few_picked_elements_do_not_keep_the_rest_from_being_overwritten(podium):
    whole, column = "tensor<512x1024xf32>", "tensor<512xf32>"
    program = f"""func.func @main(%x: {whole}, %w: tensor<1024x1024xf32>, %v: tensor<1024xf32>,
                                  %labels: tensor<512x1xi32>) -> {column} {{
      %logits = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : ({whole}, tensor<1024x1024xf32>) -> {whole}
      %picked = "stablehlo.gather"(%logits, %labels) <{{dimension_numbers = #stablehlo.gather<
          collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0],
          start_index_map = [1], index_vector_dim = 1>, slice_sizes = array<i64: 1, 1>}}>
          : ({whole}, tensor<512x1xi32>) -> {column}
      %squares = stablehlo.multiply %logits, %logits : {whole}
      %back = stablehlo.dot_general %squares, %v, contracting_dims = [1] x [0] : ({whole}, tensor<1024xf32>) -> {column}
      %loss = stablehlo.subtract %back, %picked : {column}
      return %loss : {column}
    }}"""
    random = np.random.default_rng(0)
    x, w, v = (random.integers(-1, 2, shape).astype(np.float32) for shape in [(512, 1024), (1024, 1024), 1024])
    labels = random.integers(1024, size=(512, 1), dtype=np.int32)
    out = podium.run(program, [x, w, v, labels], "--cache", "cache")
    logits = x @ w
    np.testing.assert_array_equal(out["result0"], logits**2 @ v - np.take_along_axis(logits, labels, 1)[:, 0])
    assert scratch_bytes(podium) < 1.5 * logits.nbytes
