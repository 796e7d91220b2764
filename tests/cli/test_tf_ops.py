"""Each family of TensorFlow ops against NumPy, on static tensors and on ones whose padding is NaN."""

import math

import numpy as np
import pytest
from harness import ROOT
from numpy.lib.stride_tricks import sliding_window_view
from tf_ops import Program, normal

I32, I64 = np.int32, np.int64


@pytest.fixture(params=["static", "padded"])
def p(request, podium):
    return Program(podium, pads=request.param == "padded")


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def test_arithmetic(p):
    x, y, n, d = normal(4, 3), normal(3), I32([-7, 7, -7, 6]), I32([2, -2, -2, 3])
    rows, numerators = p.rows(x), p.rows(n)
    p.expect((x - y) ** 2, "SquaredDifference", rows, y)
    p.expect(y * (1 - x * x), "TanhGrad", rows, y)
    p.expect(np.where(x > 0, x, 0.2 * x), "LeakyRelu", rows)
    p.expect(np.where(x > 0, x, 1.5 * x), "LeakyRelu", rows, alpha=1.5)
    p.expect(n // d, "FloorDiv", numerators, p.rows(d))
    p.expect(n % d, "FloorMod", numerators, p.rows(d))
    p.expect(np.where(n[:, None] > 0, x, -x), "Select", p.rows(n > 0), rows, p.rows(-x))
    p.expect(np.uint8([44, 255]), "Cast", p.rows(I64([300, -1])))
    p.expect(I32([-1, 2]), "RightShift", p.input(I32([-8, 8])), [40, 2])
    p.expect(np.zeros(1), "DivNoNan", p.input(np.float32([3])), 0.0)
    p.check()


def test_special_functions(p):
    x = np.float32([0, 0.5, 3, 20])
    rows = p.rows(x)
    p.expect(np.i0(x) * np.exp(-x), "BesselI0e", rows)
    p.expect(np.exp(-x) * (1 + x), "Igammac", 2.0, rows)
    p.expect([math.erf(v**0.5) for v in x], "Igamma", 0.5, rows)
    p.expect(1 - (1 - x / 20) ** 3, "Betainc", 1.0, 3.0, p.rows(x / 20))
    p.check()


def test_losses(p):
    x, labels = normal(4, 3), I32([2, 0, 1, 2])
    hot = np.eye(3, dtype=np.float32)[labels]
    expected = (-np.log(softmax(x))[hot == 1], softmax(x) - hot)
    p.expect(expected, "SparseSoftmaxCrossEntropyWithLogits", p.rows(x), p.rows(labels))
    p.expect(expected, "SoftmaxCrossEntropyWithLogits", p.rows(x, 1), p.rows(hot, 1))
    p.expect(softmax(x), "Softmax", p.rows(x, 1))
    p.expect(x.sum(0), "BiasAddGrad", p.rows(x))
    p.expect(hot, "OneHot", p.rows(labels), 3, 1.0, 0.0)
    p.check()


def test_reductions(p):
    x = normal(4, 3)
    rows = p.rows(x)
    for name, function in {"Sum": np.sum, "Mean": np.mean, "Max": np.max, "Min": np.min, "Prod": np.prod}.items():
        p.expect(function(x, 0, keepdims=True), name, rows, [-2], keep_dims=True)
    p.expect(x.argmin(0), "ArgMin", rows, 0)
    p.expect(x[::-1].cumsum(0)[::-1] - x, "Cumsum", rows, 0, exclusive=True, reverse=True)
    p.expect(np.logaddexp.accumulate(x), "CumulativeLogsumexp", rows, 0)
    p.check()


def test_shapes(p):
    x = normal(4, 6)
    rows, columns = p.rows(x), p.rows(x, 1)
    shape = p.expect(I32([4, 6]), "Shape", rows)
    p.expect(x.reshape(-1, 3), "Reshape", rows, [-1, 3])
    p.expect(x.reshape(2, -1), "Reshape", columns, [2, -1])
    p.expect(np.zeros((0, 6)), "Reshape", p.input(x[:0].reshape(0, 2, 3)), [0, -1])
    p.expect(np.tile(x, (2, 1)), "Tile", rows, [2, 1])
    p.expect(x.T, "Transpose", rows, [1, 0])
    p.expect(x.sum(), "Sum", p.op("Reshape", p.op("Reshape", columns, [-1]), shape), [0, 1])
    p.expect(np.float32(24), "Sum", p.op("Fill", shape, 1.0), [0, 1])
    count = p.op("GatherV2", shape, 0, 0, out=I32)
    p.expect(I32([1, 3]), "Range", 1, count, 2)
    p.expect((I32([]), I32([0])), "BroadcastGradientArgs", shape, [6])
    p.check()


def test_slices_joins_and_padding(p):
    x, g = normal(5, 4), normal(3)
    rows, start = p.rows(x), p.input(I32([3]))
    subscript = ([-1, 1], [0, 2], [-2, 1])
    p.expect(x[::-2, 1], "StridedSlice", rows, *subscript, end_mask=1, shrink_axis_mask=2)
    spread = np.zeros_like(x)
    spread[::-2, 1] = g
    shape = p.op("Shape", rows, out=I32)
    p.expect(spread, "StridedSliceGrad", shape, *subscript, p.rows(g), end_mask=1, shrink_axis_mask=2)
    p.expect(x[3:7], "StridedSlice", rows, start, p.op("AddV2", start, 4, out=I32), [1])
    p.expect(x[3:, 1:3], "Slice", rows, p.op("ConcatV2", start, [1], 0, out=I32), [-1, 2])
    p.expect(np.concatenate([x, x[:2], x]), "ConcatV2", rows, p.rows(x[:2]), rows, 0)
    p.expect((x[:1], x[1:]), "SplitV", rows, [1, -1], 0)
    p.expect(np.pad(x, [(1, 2), (0, 1)], constant_values=7), "PadV2", rows, [[1, 2], [0, 1]], 7.0)
    p.expect(np.pad(x, [(0, 0), (2, 1)], "reflect"), "MirrorPad", rows, [[0, 0], [2, 1]], mode="REFLECT")
    p.expect(np.roll(x, -7, 0), "Roll", rows, -7, 0)
    p.expect(np.tril(x, 1), "MatrixBandPart", rows, -1, 1)
    p.expect(np.diag(g), "MatrixDiagV3", p.rows(g), 0, -1, -1, 0.0)
    p.check()


def test_products(p):
    a, b, c = normal(4, 3), normal(4, 2), normal(2, 1, 2, 4)
    p.expect(a.T @ b, "MatMul", p.rows(a), p.rows(b), transpose_a=True)
    p.expect(c @ a, "BatchMatMulV2", p.rows(c, 3), p.rows(a))
    p.expect(np.einsum("...ik,kj->j...", c, a), "Einsum", p.rows(c), p.rows(a), equation="...ik,kj->j...")
    p.check()


def test_convolutions_and_their_gradients(p):
    x, w, g = normal(2, 5, 4, 2), normal(3, 2, 2, 3), normal(2, 3, 2, 3)
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (0, 0), (0, 0)]), (3, 2), (1, 2))[:, ::2, ::2]
    to_input = np.zeros((2, 7, 4, 2))
    for i, j in np.ndindex(3, 2):
        to_input[:, i : i + 5 : 2, j::2] += g @ w[i, j].T
    images, gradient, layout = p.rows(x, 1), p.rows(g, 1), {"strides": [1, 2, 2, 1], "padding": "SAME"}
    p.expect(np.einsum("nhwcij,ijco->nhwo", windows, w), "Conv2D", images, w, **layout)
    depthwise = np.einsum("nhwcij,ijcm->nhwcm", windows, w).reshape(2, 3, 2, 6)
    p.expect(depthwise, "DepthwiseConv2dNative", p.rows(x), w, **layout)
    p.expect(to_input[:, 1:6], "Conv2DBackpropInput", p.op("Shape", images, out=I32), w, gradient, **layout)
    to_filter = np.einsum("nhwcij,nhwo->ijco", windows, g)
    p.expect(to_filter, "Conv2DBackpropFilter", p.rows(x), [3, 2, 2, 3], p.rows(g), **layout)
    p.check()


def test_pooling_normalisation_and_resizing(p):
    x, scale, offset = normal(2, 3, 2, 2), normal(2), normal(2)
    layout = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
    for name, function in {"MaxPool": np.max, "AvgPool": np.mean}.items():
        pooled = np.stack([function(x[:, :2], (1, 2)), function(x[:, 2:], (1, 2))], 1)[:, :, None]
        p.expect(pooled, name, p.rows(x, 1), **layout)
    mean, variance, none = x.mean((0, 1, 2)), x.var((0, 1, 2)), np.float32([])
    expected = ((x - mean) / np.sqrt(variance + 1e-4) * scale + offset, mean, variance * 12 / 11, mean, variance)
    p.expect(expected, "FusedBatchNormV2", p.rows(x), scale, offset, none, none)
    p.expect(x.repeat(2, 1), "ResizeNearestNeighbor", p.rows(x), [6, 2])
    middle = np.insert(x, 1, x.mean(2), axis=2)
    p.expect(middle, "ResizeBilinear", p.rows(x), [3, 3], align_corners=True)
    p.check()


def test_gather_scatter_and_segments(p):
    table, ids, updates = normal(4, 3), I32([3, 0, 3]), normal(3, 3)
    sums = np.zeros_like(table)
    np.add.at(sums, ids, updates)
    indices, rows = p.rows(ids), p.rows(updates)
    p.expect(table[ids], "GatherV2", table, indices, 0)
    on_core = p.replicate(lambda ids: [p.op("GatherV2", table, ids, 0)], I32([[-5, 9]]))
    p.output(on_core[0][0], table[[0, 3]])
    p.expect(sums, "UnsortedSegmentSum", rows, indices, 4)
    p.expect(table - sums, "TensorScatterSub", table, p.rows(ids[:, None]), rows)
    p.expect(np.stack([updates[:2].mean(0), np.zeros(3), updates[2]]), "SegmentMean", rows, [0, 0, 2])
    p.op("ResourceScatterAdd", p.variable(table, table + sums), indices, rows, out=[])
    p.expect(table[[2, 1, 0]], "DynamicStitch", [2, 0], [1], table[[0, 2]], table[[1]])
    p.check()


def test_sorting_and_sizes_from_data(p):
    x, ids = np.float32([2, -1, 5, 2, -3]), I32([7, 0, 7, -2, 0])
    values = p.rows(x)
    p.expect((np.float32([5, 2, 2]), I32([2, 0, 3])), "TopKV2", values, 3)
    p.expect((I32([7, 0, -2]), I32([0, 1, 0, 2, 1]), I32([2, 2, 1])), "UniqueWithCounts", p.rows(ids))
    found = p.expect(np.argwhere(x > 0), "Where", p.op("Greater", values, 0.0, out=bool))
    p.expect(x[x > 0].mean(), "Mean", p.op("GatherNd", values, found), [0])
    p.expect((x[[1, 3]], x[[0, 2, 4]]), "DynamicPartition", values, p.rows(I32([1, 0, 1, 0, 1])))
    p.expect(I32([[3, 0]]), "UpperBound", p.rows(np.sort(x)[None, 1:], 1), [[2.0, -2.0]])
    p.check()


def test_a_run_time_size_of_one_broadcasts(podium):
    p, x = Program(podium, pads=True), normal(4, 2, 2)
    p.expect(x * x[:1], "Mul", p.rows(x), p.rows(x[:1]))
    p.expect(x[:1] @ x, "BatchMatMulV2", p.rows(x[:1]), p.rows(x))
    p.expect(x.sum((0, 2), keepdims=True), "Sum", p.rows(x), p.rows(I32([0, -1])), keep_dims=True)
    p.check()


@pytest.mark.parametrize("keep_dims", [True, False])
@pytest.mark.parametrize("x_rows, y_rows", [(1, 4), (4, 1), (4, 4), (1, 1), (1, 0)])
def test_a_gradient_sums_over_run_time_sizes_that_were_broadcast(podium, x_rows, y_rows, keep_dims):
    p, x, y = Program(podium, pads=True), normal(x_rows, 1), normal(2, y_rows, 3)
    operands = [p.rows(x), p.rows(y, 1)]
    product, shapes = p.op("Mul", *operands), [p.op("Shape", operand, out=I32) for operand in operands]
    all_axes = p.op("BroadcastGradientArgs", *shapes, out=[I32, I32])
    p.output(all_axes[0], I32([0, 1, 2] if x_rows != y_rows and x_rows == 1 else [0, 2]))
    sums = [(x * y).sum((0, 1, 2) if x_rows == 1 else (0, 2)), (x * y).sum(1) if y_rows == 1 else x * y]
    for array, total, axes, shape in zip([x, y], sums, all_axes, shapes, strict=True):
        p.expect(total.reshape(array.shape), "Reshape", p.op("Sum", product, axes, keep_dims=keep_dims), shape)
    p.check()


def test_a_run_time_size_of_one_meets_a_static_one_as_in_tensorflow_on_a_host_and_as_in_xla_on_a_core(podium):
    p, x, y = Program(podium, pads=True), normal(1), normal(4)
    row = p.rows(x)
    product = p.expect(x * y, "Mul", row, y)
    shape = p.op("Shape", row, out=I32)
    axes, _ = p.op("BroadcastGradientArgs", shape, [4], out=[I32, I32])
    p.expect(x * y.sum(), "Reshape", p.op("Sum", product, axes, keep_dims=True), shape)
    p.expect(np.tile(x, 4), "BroadcastTo", row, [4])

    def body(whole, size):
        return [p.op("Mul", p.op("XlaSetDynamicDimensionSize", whole, 0, size), y)]

    p.output(p.replicate(body, y[None], I32([1]))[0][0], y[:1] ** 2)
    p.check()


@pytest.mark.parametrize("where", ["host", "core"])
@pytest.mark.parametrize("last", [1, 3, -1])
def test_stitching_never_drops_a_row(podium, where, last):
    p, ids, rows = Program(podium), I32([[0, 1, 2], [2, 0, last]]), normal(2, 3)

    def body(*operands):
        return [p.op("DynamicStitch", *operands)]

    stitched = p.replicate(body, ids, rows)[0][1] if where == "core" else body(p.input(ids[1]), p.input(rows[1]))[0]
    p.output(stitched, rows[1][[1, 2, 0]])
    if last == 1:
        p.check()
    else:
        assert f"'tf.DynamicStitch' op has the index {last} at element 2, outside an axis of size 3" in p.refusal()


@pytest.mark.parametrize("name", ["GatherV2", "GatherNd", "ScatterNd", "TensorScatterAdd", "SparseSegmentSum"])
def test_a_host_refuses_an_index_past_the_rows_that_a_tensor_has(p, name):
    table, ids = p.rows(normal(4, 2)), I32([3, 4])
    operands = {
        "GatherV2": [table, p.rows(ids), 0],
        "GatherNd": [table, p.rows(ids[:, None])],
        "ScatterNd": [p.rows(ids[:, None]), p.rows(normal(2, 2)), p.op("Shape", table, out=I32)],
        "TensorScatterAdd": [table, p.rows(ids[:, None]), p.rows(normal(2, 2))],
        "SparseSegmentSum": [table, p.input(ids), [0, 0]],
    }
    p.output(p.op(name, *operands[name]))
    assert f"'tf.{name}' op has the index 4 at element 1, outside an axis of size 4" in p.refusal()


def test_optimizers(p):
    w, m, v, g, ids = normal(4, 2), normal(4, 2), normal(4, 2) ** 2, normal(4, 2), I32([2, 0, 2])
    m1, v1 = 0.9 * m + 0.1 * g, 0.8 * v + 0.2 * g * g
    w1 = w - 0.1 * np.sqrt(1 - 0.64) / (1 - 0.81) * m1 / (np.sqrt(v1) + 0.01)
    slots = [p.variable(*pair) for pair in ((w, w1), (m, m1), (v, v1))]
    p.op("ResourceApplyAdam", *slots, 0.81, 0.64, 0.1, 0.9, 0.8, 0.01, g, out=[])
    w2, v2 = w.copy(), v.copy()
    for row, change in zip(ids, g, strict=False):
        v2[row] += change**2
        w2[row] -= 0.1 * change / np.sqrt(v2[row])
    p.op("ResourceSparseApplyAdagrad", p.variable(w, w2), p.variable(v, v2), 0.1, p.rows(g[:3]), p.rows(ids), out=[])
    p.check()


def test_collectives(podium):
    p, x = Program(podium), normal(4, 2)

    def step(row):
        return [
            p.op("CrossReplicaSum", row, [[0, 2], [1, 3]]),
            p.op("CollectivePermute", row, [[0, 1], [3, 0]]),
            p.op("AllToAll", row, [[1, 0], [2, 3]], split_dimension=0, concat_dimension=0, split_count=2),
            p.op("XlaReplicaId", out=I32),
            p.op("XlaAllReduce", row, [[0, 1, 2, 3]], reduce_op="Max", mode="CrossReplica"),
            p.op("XlaReduceScatter", row, [[0, 2], [1, 3]], 0, reduce_op="Mean"),
        ]

    sums, moved = x[[0, 1, 0, 1]] + x[[2, 3, 2, 3]], np.stack([x[3], x[0], 0 * x[0], 0 * x[0]])
    exchanged = np.stack([x[[1, 0], 1], x[[1, 0], 0], x[2:, 0], x[2:, 1]])
    wanted = (sums, moved, exchanged, I32(range(4)), np.tile(x.max(0), (4, 1)), sums[:2].T.reshape(4, 1) / 2)
    for results, expected in zip(p.replicate(step, x), wanted, strict=True):
        p.expect(expected, "Pack", *results)
    p.check()


def test_a_region_that_is_partitioned_by_hand_sees_one_shard(podium):
    p, x = Program(podium), normal(1, 4, 3)
    by_rows = bytes.fromhex("0803 1a020201 22020001")
    one_chip = bytes.fromhex("0a0401010102 1001 1802 2208 00000000 00000001")

    def step(whole):
        shard = p.op("XlaSpmdFullToShardShape", whole, manual_sharding=by_rows)
        sums = p.op("Cumsum", shard, 0)
        return [p.op("XlaSpmdShardToFullShape", sums, manual_sharding=by_rows, full_shape=(4, 3))]

    cores = {"num_cores_per_replica": 2, "topology": one_chip, "device_assignment": [0, 0, 0, 0, 0, 0, 0, 1]}
    result = p.replicate(step, x, use_spmd_for_xla_partitioning=True, **cores)[0][0]
    p.output(result, x.reshape(2, 2, 3).cumsum(1).reshape(4, 3))
    p.check()


WRONG = [
    ("cannot broadcast shapes [4, 3] and [2] together", "AddV2", [[1.0, 2.0]], {}),
    ("takes 2 operands, but has 1", "MatMul", [], {}),
    ("cannot multiply shapes [4, 3] and [1, 2]", "MatMul", [[[1.0, 2.0]]], {}),
    ("has axis 2, outside the range [-2, 2)", "Sum", [2], {}),
    ("cannot reshape [4, 3] to a multiple of 5 elements", "Reshape", [[5, -1]], {}),
    ("has index 4 on an axis of size 4", "StridedSlice", [[4], [5], [1]], {"shrink_axis_mask": 1}),
    ('has mode "WRAP", which must be one of: REFLECT SYMMETRIC', "MirrorPad", [[[0, 0], [1, 1]]], {"mode": "WRAP"}),
    ("needs an integer or a bool as its attribute 'axis'", "Pack", [], {"axis": "last"}),
    ("cannot take the operands (4x3xf32, i32)", "Mul", [2], {}),
    ("can run only inside a replicated computation", "CrossReplicaSum", [[[0]]], {}),
]


@pytest.mark.parametrize("message, name, operands, attributes", WRONG, ids=[f"{x[1]}-{k}" for k, x in enumerate(WRONG)])
def test_a_wrong_op_is_reported_at_its_line(podium, message, name, operands, attributes):
    p = Program(podium)
    p.output(p.op(name, p.input(normal(4, 3)), *operands, **attributes))
    assert f"program.mlir:{len(p.lines) + 1}:" in (refusal := p.refusal())
    assert f"'tf.{name}' op {message}" in refusal


def test_operands_that_must_be_known_or_bounded_say_so(podium):
    for name, message in {"Transpose": "permutation at compile time", "Tile": "with tf.minimum"}.items():
        p = Program(podium)
        p.output(p.op(name, p.input(normal(4, 3)), p.input(I32([1, 0]))))
        assert message in p.refusal()


def test_a_rule_that_cannot_keep_padding_out_refuses_it(podium):
    p = Program(podium, pads=True)
    p.output(p.op("XlaSort", p.rows(normal(4))))
    assert "'tf.XlaSort' op does not support a size that is known only at run time" in p.refusal()


def test_the_manual_lists_the_ops_that_the_tables_have(podium):
    assert podium("ops").stdout in (ROOT / "docs" / "ops.md").read_text(), "put the output of `podium ops` in it"
