"""Products and convolutions at sizes that are tiled, packed and shared between threads, and the layouts they choose."""

import json
from pathlib import Path

import numpy as np
import pytest
from reference import Block, check


def whole_numbers(program, seed, *shape):
    return program.argument(np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32))


@pytest.fixture(params=["", "x86-64-v2"], ids=["best", "oldest"])
def on_level(request, podium):
    podium.environment["PODIUM_NATIVE_CPU"] = request.param
    return podium


def test_large_products(on_level):
    program, sizes = Block(), {"b": 2, "m": 256, "r": 131, "n": 192, "o": 50, "e": 56, "k": 1100, "j": 40}
    for seed, (left, right, batch) in enumerate([
        ("rk", "kn", ""), ("rk", "nk", ""), ("km", "kn", ""), ("rk", "ko", ""), ("km", "ok", ""), ("k", "kn", ""),
        ("rbj", "nbj", "b"), ("bjm", "jbn", "b"), ("jrb", "bnj", ""), ("rj", "ej", ""),
    ]):  # fmt: skip
        x, y = (whole_numbers(program, seed, *(sizes[letter] for letter in each)) for each in (left, right))
        program.results.append(program.dot(x, y, left, right, batch))
    wide = [program.convert(whole_numbers(program, 0, 70, 64), np.float64) for _ in range(2)]
    program.results.append(program.dot(*wide, "km", "kn", ""))
    check(on_level, program, scale=0)


def test_large_loops(on_level):
    program = Block()
    x, zero = whole_numbers(program, 0, 1027, 1500), program.constant(np.float32(0))
    program.results = [
        program.reduce("add", program.binary("maximum", x, program.reverse(x, [0])), zero, [k]) for k in (0, 1)
    ]
    program.results.append(program.transpose(program.binary("multiply", x, x), [1, 0]))
    check(on_level, program, scale=0)


def test_column_sums_of_values_that_are_also_results(on_level):
    program = Block()
    zero = program.constant(np.float32(0))
    for shape in [(700, 100), (1031, 90), (3072, 130), (6, 2048, 70), (16384, 80)]:
        x = whole_numbers(program, 0, *shape)
        y = program.binary("subtract", program.binary("multiply", x, x), x)
        program.results += [y, program.reduce("add", y, zero, list(range(len(shape) - 1)))]
    check(on_level, program, scale=0)


def test_operands_that_are_packed_while_the_part_before_is_multiplied(on_level):
    program = Block()
    # Among these are passes of one band, rows that end within a tile, and too few rows to copy a whole block.
    for m, k, n in [(140, 1100, 1100), (133, 1537, 290), (3100, 530, 600), (30, 1030, 700), (290, 2000, 64)]:
        for left in ("km", "mk"):
            x = whole_numbers(program, m, *({"m": m, "k": k}[axis] for axis in left))
            program.results.append(program.dot(x, whole_numbers(program, n, k, n), left, "kn", ""))
    check(on_level, program, scale=0)


@pytest.mark.parametrize(("features", "groups"), [((3, 20), 1), ((16, 32), 1), ((24, 24), 24), ((32, 32), 2)])
def test_convolutions_and_their_gradients(on_level, features, groups):
    program, (inputs, outputs), ones, ahead = Block(), features, [1, 1], [False, False]
    for stride, low, high in ((1, 1, 1), (2, 0, 1)):
        x, w = whole_numbers(program, 1, 3, 12, 10, inputs), whole_numbers(program, 2, 3, 3, inputs // groups, outputs)
        strides, padding = [stride] * 2, [[low, high]] * 2
        y = program.convolution(x, w, ["b01f", "01io", "b01f"], strides, padding, [ones, ones], ahead, (groups, 1))
        dw = program.convolution(x, y, ["f01b", "i01o", "01bf"], ones, padding, [ones, strides], ahead, (1, groups))
        back = program.reverse(whole_numbers(program, 3, 3, 3, inputs, outputs // groups), [0, 1])
        dx = program.convolution(
            y, back, ["b01f", "01oi", "b01f"], ones, [[2 - low, 1]] * 2, [strides, ones], ahead, (groups, 1)
        )
        program.results += [y, dw, dx]
    check(on_level, program, scale=0)


def test_a_layout_is_chosen_cached_and_used_when_warm(podium):
    podium.environment["PODIUM_NATIVE_CPU"] = "x86-64-v2"  # Which every host has, so the layout is known.
    program = Block()
    x, w = (program.argument(np.arange(40 * size, dtype=np.float64).reshape(40, size)) for size in (32, 48))
    program.results = [program.dot(x, w, "km", "kn", "")]
    check(podium, program, scale=0)
    assert podium.report["compiles"] == 1

    entries = json.loads(podium("cache", "ls", "--json").stdout)["entries"]
    (entry,) = (entry for entry in entries if entry["kind"] == "executable")
    shown = json.loads(podium("cache", "show", entry["key"], "--json").stdout)
    assert shown["argument_layouts"] == ["", "blocked:6*8,40*48,8*1"]
    check(podium, program, scale=0)
    assert (podium.report["compiles"], podium.report["cache_hits"]) == (0, 1)


def narrow_numbers(program, random, dtype, shape):
    """Small whole numbers that have passed through `dtype`, so that every sum of their products is exact."""
    x = program.argument(random.integers(0 if dtype == "u8" else -3, 4, shape).astype(np.float32))
    if dtype != "bf16":
        return program.convert(x, {"f32": np.float32, "f16": np.float16, "i8": np.int8, "u8": np.uint8}[dtype])
    return rounded_to_bf16(program, x)


def rounded_to_bf16(program, x):
    def function(a):
        bits = np.asarray(a).view(np.uint32)
        return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).astype(np.uint32).view(np.float32)

    narrow, result = x.type.replace("f32", "bf16"), program.op("convert", [x], function)
    program.lines[-1] = (
        f"{result.name}_narrow = stablehlo.convert {x.name} : ({x.type}) -> {narrow}\n"
        f"{result.name} = stablehlo.convert {result.name}_narrow : ({narrow}) -> {x.type}"
    )
    return result


@pytest.mark.parametrize("level", ["", "x86-64-v4", "x86-64-v3", "x86-64-v2"])
def test_products_of_any_types_orders_and_sizes(podium, level):
    needed = {"x86-64-v4": "avx512bw", "x86-64-v3": "avx2", "x86-64-v2": "sse4_2"}.get(level, "")
    if needed not in Path("/proc/cpuinfo").read_text():
        pytest.skip(f"this processor lacks {needed}")
    podium.environment["PODIUM_NATIVE_CPU"] = level
    program, random = Block(), np.random.default_rng(0)
    types = [("f32", "f32"), ("bf16", "bf16"), ("bf16", "i8"), ("f16", "f16"), ("u8", "bf16"), ("i8", "i8")]
    integer_types = [("i8", "i8"), ("i8", "u8"), ("i8", "i8"), ("u8", "i8")]
    for case in range(80):
        sizes = {
            "m": random.choice([1, 2, 3, 4, 5, 8, 23, 61]),
            "n": random.choice([1, 3, 16, 37, 64, 150]),
            "k": random.choice([1, 7, 32, 65, 801, 1100]),
            "b": 2,
        }
        batch = "b" * (case % 5 == 0)
        left, right = ("".join(random.permutation([*batch, *letters])) for letters in ("mk", "kn"))
        wide, pair = (np.float32, types[case % 6]) if case < 60 else (np.int32, integer_types[case % 4])
        x, y = (
            program.convert(narrow_numbers(program, random, dtype, [sizes[axis] for axis in axes]), wide)
            for dtype, axes in zip(pair, (left, right), strict=True)
        )
        result = program.dot(x, y, left, right, batch)
        if wide == np.float32 and random.random() < 0.4:
            result = rounded_to_bf16(program, result)
        if random.random() < 0.3:
            result = program.transpose(result, random.permutation(len(result.shape)).tolist())
        program.results.append(result)
    check(podium, program, scale=0)


def test_products_that_run_in_rounds_and_round_deep_sums_once(podium):
    program, random = Block(), np.random.default_rng(0)
    # They are cut along the columns, the batch and the rows. The transposed rows of the last two are packed once.
    for dtype, left, right, sizes in [
        ("bf16", "mk", "kn", {"m": 2, "k": 700, "n": 4200}),
        ("f32", "mk", "nk", {"m": 50, "k": 700, "n": 531}),
        ("bf16", "bkm", "bkn", {"b": 9, "m": 83, "k": 2100, "n": 20}),
        ("bf16", "km", "kn", {"m": 6000, "k": 390, "n": 120}),
        ("bf16", "km", "kn", {"m": 151, "k": 390, "n": 1300}),
        ("f32", "km", "kn", {"m": 151, "k": 1100, "n": 900}),
    ]:
        x, y = (narrow_numbers(program, random, dtype, [sizes[axis] for axis in axes]) for axes in (left, right))
        result = program.dot(x, y, left, right, "b" * ("b" in sizes))
        program.results.append(rounded_to_bf16(program, result) if dtype == "bf16" else result)
    check(podium, program, scale=0)


def test_bf16_arithmetic_keeps_a_nan_of_any_bits(podium):
    program = """func.func @main(%bits: tensor<4xui16>) -> tensor<4xf32> {
      %x = stablehlo.bitcast_convert %bits : (tensor<4xui16>) -> tensor<4xbf16>
      %a = stablehlo.subtract %x, %x : tensor<4xbf16>
      %b = stablehlo.multiply %a, %x : tensor<4xbf16>
      %wide = stablehlo.convert %b : (tensor<4xbf16>) -> tensor<4xf32>
      return %wide : tensor<4xf32>
    }"""
    assert np.isnan(podium.run(program, [np.array([0x7FFF, 0xFFFF, 0x7F81, 0x7F80], np.uint16)])["result0"]).all()


@pytest.mark.parametrize("length", [16, 13])
def test_rows_that_are_interleaved_and_sliced_again(podium, length):
    """As the levels of an associative scan are, whose lengths do not divide each other."""
    program = Block()
    x, zero = whole_numbers(program, 0, 3, length, 6, 8), program.constant(np.float32(0))
    for _ in range(3):
        even, odd = (program.slice(x, [0, k, 0, 0], list(x.shape), [1, 2, 1, 1]) for k in (0, 1))
        ends = [x.shape[1] - 2 * even.shape[1] + 1, x.shape[1] - 2 * odd.shape[1]]
        parts = [
            program.pad(part, zero, [0, k, 0, 0], [0, ends[k], 0, 0], [0, 1, 0, 0])
            for k, part in enumerate((even, odd))
        ]
        x = program.slice(program.binary("subtract", *parts), [0, 1, 0, 0], list(x.shape), [1, 1, 1, 1])
        program.results.append(program.transpose(program.reshape(x, [x.shape[1], 3, 48]), [1, 0, 2]))
    check(podium, program, scale=0)


@pytest.mark.parametrize("rows", [2, 20])
def test_products_in_a_loop_read_slices_and_accumulate(on_level, rows):
    program = Block()
    xs, layers = whole_numbers(program, 0, 3, rows, 70), whole_numbers(program, 1, 3, 70, 90)
    fixed, total = whole_numbers(program, 2, 100, 80), whole_numbers(program, 3, 70, 90)

    def build(body, trip, total, outputs):
        zero, past = body.constant(np.int32(0)), body.binary("add", trip, trip)
        x = body.reshape(body.dynamic_slice(xs, [trip, zero, zero], [1, rows, 70]), [rows, 70])
        layer = body.reshape(body.dynamic_slice(layers, [past, zero, zero], [1, 70, 90]), [70, 90])
        part = body.slice(fixed, [5, 3], [95, 73], [1, 1])
        y = body.binary("add", body.dot(x, layer, "mk", "kn", ""), body.dot(x, part, "mk", "nk", ""))
        gradient = body.transpose(body.dot(y, x, "mn", "mk", ""), [1, 0])
        return [body.binary("add", gradient, total), body.binary("add", outputs, y)]

    program.results = [*program.repeat(3, [total, whole_numbers(program, 4, rows, 90)], build), total]
    check(on_level, program, scale=0)


@pytest.mark.parametrize("is_reversed", [False, True])
def test_rows_that_a_scan_stacks_may_be_computed_again(podium, is_reversed):
    program = Block()
    x = whole_numbers(program, 0, 1, 2000)
    stacks = [program.full(whole_numbers(program, 0, rows, 2000), 7) for rows in (3, 3, 3, 4)]

    def row_of(body, trip, goes_back):
        row = body.binary("subtract", body.constant(np.int32(2)), trip) if goes_back else trip
        return [row, body.constant(np.int32(0))]

    def forward(body, trip, x, *stacks):
        total = body.broadcast(body.reduce("add", x, body.constant(np.float32(0)), [1]), [1, 2000], [0])
        rows = [body.binary("subtract", x, total), x, body.binary("multiply", x, x), x]
        at = row_of(body, trip, is_reversed)
        return [
            body.binary("add", x, x),
            *(body.update(stack, row, at) for stack, row in zip(stacks, rows, strict=True)),
        ]

    _, *filled = program.repeat(3, [x, *stacks], forward)

    def backward(body, trip, total):
        for stack in filled:
            row = body.dynamic_slice(stack, row_of(body, trip, True), [1, 2000])
            total = body.binary("subtract", row, body.binary("add", total, total))
        return [total]

    # The last stack has a row that the loop never writes.
    program.results = [*program.repeat(3, [x], backward), filled[3]]
    check(podium, program, scale=0)


def test_gradients_of_gathers_need_no_zeros(podium):
    program = Block()
    logits, table = whole_numbers(program, 0, 5, 40), whole_numbers(program, 1, 5, 40)
    labels = program.argument(np.array([[3], [-1], [39], [40], [0]], np.int32))
    picked = program.scatter(
        "add", program.full(logits, 0), labels, whole_numbers(program, 2, 5, 1, 1), 1, is_batched=True
    )
    rows = program.argument(np.array([4, 1, 4, 7], np.int32))
    looked_up = program.scatter("add", program.full(table, 0), rows, whole_numbers(program, 3, 4, 1, 40), 0)
    program.results = [picked, program.binary("add", looked_up, program.binary("multiply", table, table))]
    check(podium, program, scale=0)


def test_an_activation_is_computed_again_for_a_distant_user(podium):
    program = Block()
    x, w = whole_numbers(program, 0, 4096, 32), program.argument(np.eye(32, dtype=np.float32)[::-1].copy())
    before = program.dot(x, w, "mk", "kn", "")
    steps = [program.binary("multiply", before, before)]
    steps += [
        program.binary("maximum", program.binary("add", steps[0], before), program.full(before, k)) for k in (1, 2)
    ]
    after = program.binary("add", program.binary("add", steps[0], steps[1]), steps[2])
    for _ in range(3):
        after = program.dot(after, w, "mk", "kn", "")
    for kept in (*steps, before):
        after = program.binary("multiply", after, kept)
    program.results = [after]
    check(podium, program, scale=0)
