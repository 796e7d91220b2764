"""Element-wise maths, reductions, products, optimizers and random numbers."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from registry import M, N, case, differentiable, integers, normal, uniform

raw = tf.raw_ops
SPECIAL = np.float32([0, -0.0, 0.5, -0.5, 1.5, 2.5, -3, 30, -30, 100, np.inf, -np.inf, np.nan])


def each(names: str, **options: Any) -> Callable[..., Any]:
    """Calls each raw op, with the inputs in the order of its own arguments."""

    def function(*inputs: Any) -> list[Any]:
        return [getattr(raw, name).__wrapped__(*inputs, **options) for name in names.split()]

    return function


ANYWHERE = "Abs Neg Asinh Atan Cos Sin Cosh Sinh Erf Erfc Exp Expm1 Sigmoid Tanh Square"
ACTIVATIONS = "Elu Selu Relu Relu6 LeakyRelu Softplus Softsign"
differentiable("unary", each(ANYWHERE), normal(N, 3))
differentiable("activations", each(ACTIVATIONS), 4 * normal(N, 8))
differentiable("leaky_relu", each("LeakyRelu", alpha=1.5), normal(N))
differentiable("unary_positive", each("Log Log1p Sqrt Rsqrt Reciprocal Inv Lgamma Digamma"), uniform(0.5, 3, N, 3))
differentiable("unary_unit", each("Acos Asin Atanh Erfinv Ndtri Tan"), uniform(0.1, 0.9, N, 3))
differentiable("acosh", each("Acosh"), uniform(1.5, 4, N))
case("bessel", each("BesselI0 BesselI0e BesselI1 BesselI1e"), np.append(4 * normal(12), np.float32([0, 25])))
differentiable("bessel_gradient", each("BesselI0e BesselI1e"), 6 * normal(12))
case("rounding", each("Ceil Floor Rint Round Sign IsFinite IsInf IsNan Softplus Sigmoid Elu Selu Relu6"), SPECIAL)
case("unary_integers", each("Abs Neg Sign Square Invert PopulationCount Relu"), integers(-99, 99, N))
case("unary_half", each(f"{ACTIVATIONS} Tanh Exp"), normal(N, 4, dtype=np.float16))
differentiable("unary_double", each(f"{ANYWHERE} {ACTIVATIONS}"), normal(6, dtype=np.float64))
BINARY = "Add AddV2 Sub Mul Maximum Minimum SquaredDifference Atan2 RealDiv Div DivNoNan MulNoNan Xdivy"
differentiable("binary", each(BINARY), normal(N, 1, 3), uniform(1, 2, M, 1))
differentiable("binary_alike", each(f"{BINARY} Pow Xlogy Xlog1py"), uniform(0.5, 2, N, 3), uniform(0.5, 2, N, 3))
case("no_nan", each("DivNoNan MulNoNan Xdivy Xlogy Xlog1py"), np.float32([0, 0, 2, 3]), np.float32([0, -1, 0, 4]))
DIVISIONS = "FloorDiv FloorMod Mod TruncateDiv TruncateMod Div"
case("divide_floats", each(DIVISIONS), 9 * normal(N, 6), np.float32([1.5, -1.5, 2, -2, 0.7, -3]))
case("divide_integers", each(DIVISIONS), integers(-20, 20, N, 6), np.int32([1, -1, 3, -3, 4, -7]))
case("divide_unsigned", each("FloorDiv FloorMod"), np.uint32([4e9, 7, 0]), np.uint32([3, 2, 9]))
case("integer_power", each("Pow"), integers(-4, 5, N), integers(0, 6, N))
for kind in (np.int8, np.uint8, np.int32, np.uint64):
    bits = each("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift")
    case(f"bits_{kind.__name__}", bits, integers(-128, 128, 12, dtype=kind), integers(-3, 70, 12, dtype=kind))
case("compare", each("Equal NotEqual Less LessEqual Greater GreaterEqual"), SPECIAL[:, None], SPECIAL)
case("approximate", each("ApproximateEqual", tolerance=0.5), normal(N, 4), normal(N, 4))
case("logic", lambda a, b: [a & b, a | b, ~a, a ^ b], normal(N, 3) > 0, normal(3) > 0)
case("special_binary", each("Zeta Polygamma NextAfter"), np.float32([2, 3, 4]), uniform(1, 3, 3))
differentiable("incomplete_gamma", each("Igamma Igammac"), uniform(0.2, 12, M, 8), uniform(0.01, 14, M, 8))
case("incomplete_gamma_edges", each("Igamma Igammac"), np.float64([[1], [3], [400]]), [0, 2, 390, 420, np.inf])
case("incomplete_beta", each("Betainc"), uniform(0.2, 12, M, 8), uniform(0.2, 9, M, 8), uniform(0, 1, M, 8))
case("clip", each("ClipByValue"), normal(N, 3), np.float32(-0.5), np.float32(0.5))
differentiable("select", lambda a, b: tf.where(a[:, :1] > 0, a, b), normal(N, 3), normal(3))
differentiable("select_rows", lambda a, b: raw.Select(condition=a[:, 0] > 0, x=a, y=b), normal(N, 3), normal(N, 3))
differentiable("add_n", lambda *x: tf.add_n(x), normal(N, 2), normal(N, 2), normal(N, 2))
differentiable("cross", tf.linalg.cross, normal(N, 3), normal(N, 3))
case("bucketize", each("Bucketize", boundaries=[-1.0, 0.0, 0.5]), np.float32([-2, -1, -0.5, 0, 0.2, 0.5, 9]))
case("casts", lambda x: [tf.cast(x, t) for t in ("int8", "int64", "bool", "float16", "bfloat16")], 30 * normal(N))
case("cast_truncating", each("Cast", DstT=tf.bfloat16, Truncate=True), normal(20))
case("bitcasts", lambda x: [tf.bitcast(x, t) for t in (tf.int32, tf.uint8, tf.int64)], normal(N, 2))

for axes, keep in (([0], False), ([1], True), ([-1, 0], False), ([], False), ([0, 1, 2], True)):
    name = f"reduce_{'_'.join(map(str, axes))}"
    differentiable(name, each("Sum Mean Max Min EuclideanNorm", axis=axes, keep_dims=keep), normal(N, M, 3))
    differentiable(f"{name}_product", each("Prod", axis=axes, keep_dims=keep), uniform(0.8, 1.2, N, M, 3))
case("reduce_integers", each("Sum Mean Max Min Prod", axis=[0]), integers(-9, 9, N, 4))
case("reduce_bools", each("All Any", axis=[0]), normal(N, 30) > np.linspace(-2, 2, 30))
case("reduce_empty", each("Sum Max Min Prod Mean", axis=[0]), normal(0, 2))
case("reduce_half", each("Sum Mean", axis=[0]), uniform(0, 1, 9).astype(np.float16))
differentiable("log_sum_exp", lambda x: [tf.reduce_logsumexp(x, 0), *tf.nn.moments(x, [0])], normal(N, 3))
case("arg_extremes", lambda x: [tf.argmax(x, 0), tf.argmin(x, -1, tf.int32)], integers(-2, 2, N, M))
for exclusive, reverse in itertools.product((False, True), repeat=2):
    scans = each("Cumsum Cumprod CumulativeLogsumexp", axis=0, exclusive=exclusive, reverse=reverse)
    case(f"scan_{exclusive}_{reverse}", scans, uniform(0.5, 1.5, N, 3))
differentiable("scan_gradient", lambda x: [tf.cumsum(x, 1), tf.math.cumprod(x)], uniform(0.5, 1.5, N, M))

for first, second in itertools.product((False, True), repeat=2):
    left, right = normal(*((M, N) if first else (N, M))), normal(*((3, M) if second else (M, 3)))
    differentiable(f"matmul_{first}_{second}", each("MatMul", transpose_a=first, transpose_b=second), left, right)
differentiable("matmul_batched", tf.matmul, normal(N, 1, 2, 3), normal(4, 3, M))
differentiable("matmul_adjoint", each("BatchMatMulV2", adj_x=True, adj_y=True), normal(N, 3, 2), normal(4, 3))
case("matmul_widening", each("BatchMatMulV3", Tout=tf.int32), *(integers(-99, 99, 3, 3, dtype=np.int8),) * 2)


def broadcast_at_run_time(x: tf.Tensor, y: tf.Tensor, one: tf.Tensor, many: tf.Tensor) -> list[tf.Tensor]:
    x, y = tf.boolean_mask(x, one), tf.boolean_mask(y, many)
    return [x * y, y - x, tf.matmul(x, y), tf.einsum("...ij,...jk->...ik", y, x), tf.where(y > 0, x, y)]


masks = np.array([False, True, False]), np.array([True, False, True, True])
differentiable("run_time_broadcast", broadcast_at_run_time, normal(3, 2, 2), normal(4, 2, 2), *masks)
differentiable("tensordot", lambda a, b: tf.tensordot(a, b, [[2], [0]]), normal(N, M, 3), normal(3, 2))
for k, (equation, *shapes) in enumerate([
    ("bqhd,bkhd->bhqk", (N, M, 2, 3), (N, M, 2, 3)), ("...ij,...jk->...ik", (N, 1, 2, 3), (4, 3, 2)),
    ("ab,cd->bc", (N, 2), (3, M)), ("a...,a...->...", (N, 3), (N, 2, 3)), ("iij->ji", (3, 3, N)), ("ii->", (4, 4)),
    ("abc->ca", (N, M, 2)), ("i,j->ij", (N,), (M,)), (",a->a", (), (N,)),
]):  # fmt: skip
    differentiable(f"einsum_{k}", lambda *x, e=equation: tf.einsum(e, *x), *(normal(*shape) for shape in shapes))

# For each: its slots, then its other operands, where g is the gradient and i the indices of the sparse form.
OPTIMIZERS = {
    "GradientDescent": (0, ".1 g"), "Adam": (2, ".8 .9 .1 .8 .9 .01 g"), "AdaMax": (2, ".8 .1 .8 .9 .01 g"),
    "AdamWithAmsgrad": (3, ".8 .9 .1 .8 .9 .01 g"), "AddSign": (1, ".1 .7 .6 .8 g"), "PowerSign": (1, ".1 .7 .6 .8 g"),
    "Adadelta": (2, ".1 .9 .01 g i"), "Adagrad": (1, ".1 g i"), "AdagradV2": (1, ".1 .01 g i"),
    "AdagradDA": (2, "g i .1 .2 .3 t"), "CenteredRMSProp": (3, ".1 .9 .5 2 g i"), "Ftrl": (2, "g i .1 .4 .2 -.5"),
    "FtrlV2": (2, "g i .1 .4 .2 .3 -.7"), "KerasMomentum": (1, ".1 g i .9"), "Momentum": (1, ".1 g i .9"),
    "ProximalAdagrad": (1, ".5 .6 .2 g i"), "ProximalGradientDescent": (0, ".5 .6 .2 g i"),
    "RMSProp": (2, ".1 .9 .5 .01 g i"),
}  # fmt: skip
FLAGS = {"use_nesterov": ("Adam", "KerasMomentum", "Momentum"), "multiply_linear_by_lr": ("Ftrl", "FtrlV2")}


def optimizer_case(name: str, is_sparse: bool, **flags: bool) -> None:
    slots, words = OPTIMIZERS[name]
    op = f"Resource{'Sparse' * is_sparse}Apply{name}"

    def step(*inputs: Any) -> Any:
        *variables, gradient, indices = inputs
        named = {"g": gradient, "i": indices, "t": np.int64(3)}
        rest = [named[w] if w in named else np.float32(w) for w in words.split() if is_sparse or w != "i"]
        each(op, **flags)(*(v.handle for v in variables), *rest)
        return gradient, indices

    state = [normal(8, 3), *(uniform(0.2, 1, 8, 3) for _ in range(slots))]
    inputs = [*state, normal(N if is_sparse else 8, 3), np.int32([6, 0, 6, 2, 6])]
    case("_".join([op, *flags]), step, *inputs, variables=len(state))


for optimizer, (_, operands) in OPTIMIZERS.items():
    for sparse in (False, True) if "i" in operands else (False,):
        optimizer_case(optimizer, sparse)
        for flag in (flag for flag, users in FLAGS.items() if optimizer in users):
            optimizer_case(optimizer, sparse, **{flag: True})

SEED = np.int32([7, -3])
SHAPES: list[list[int]] = [[], [9], [3, 4, 2], [3, 9, 1]]
for algorithm, dtype in itertools.product(("auto_select", "threefry"), ("float32", "float64", "float16", "bfloat16")):
    draws = (tf.random.stateless_uniform, tf.random.stateless_normal, tf.random.stateless_truncated_normal)
    for draw in draws[: 1 if dtype.endswith("16") else 3]:
        function = lambda seed, f=draw, t=dtype, a=algorithm: [f(s, seed, dtype=t, alg=a) for s in SHAPES]  # noqa: E731
        case(f"random_{draw.__name__[10:]}_{algorithm}_{dtype}", function, SEED, jit=True)
for dtype in ("int32", "int64"):
    ranged = lambda seed, t=dtype: [tf.random.stateless_uniform([9], seed, *r, t) for r in ((-5, 90), (None, None))]  # noqa: E731
    case(f"random_{dtype}", ranged, SEED.astype(dtype), jit=True)
case("random_v1", lambda s: each("StatelessRandomUniform StatelessRandomNormal")([3, 4], s), SEED, jit=True)
case("random_categorical", lambda x, s: tf.random.stateless_categorical(x, 6, s), normal(3, 4), SEED, jit=True)
case("random_dropout", lambda x, s: tf.nn.experimental.stateless_dropout(x, 0.4, s), normal(6, 4), SEED, jit=True)
case("random_split", lambda s: [tf.random.split(s, 3), tf.random.fold_in(s, 4)], SEED, jit=True)
for number in (1, 2):
    skip = lambda v, a=number: raw.RngReadAndSkip(resource=v.handle, alg=a, delta=np.uint64(9))[: 4 - a]  # noqa: E731
    case(f"random_skip_{number}", skip, np.int64([-300, 4, 9][: 4 - number]), variables=1, jit=True)
