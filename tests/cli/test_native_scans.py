"""Thin products that leave a scan, to be done for all its trips at once."""

import re

import numpy as np
import pytest
from reference import Block, check

SIZES = {"b": 2, "m": 3, "k": 20, "n": 24}


def recurrence(seed, trips=6):
    """Each trip projects a row, adds that to its state, stacks a projection of the state and sums an outer product."""
    random, program = np.random.default_rng(seed), Block()
    batch = random.choice(["", "b"])

    def shuffled(letters):
        return "".join(random.permutation(list(batch + letters)))

    def draw(*shape):
        return program.argument(random.integers(-2, 3, shape).astype(np.float32))

    def shape_of(letters):
        return [SIZES[letter] for letter in letters]

    def product(body, x, y, x_letters, y_letters, wanted):
        if random.integers(2):
            x, y, x_letters, y_letters = y, x, y_letters, x_letters
        made = batch + "".join(letter for letter in x_letters + y_letters if letter in wanted and letter != "b")
        result = body.dot(x, y, x_letters, y_letters, batch)
        return result if made == wanted else body.transpose(result, [made.index(letter) for letter in wanted])

    row, weights, state, total = (shuffled(letters) for letters in ("mk", "kn", "mn", "kn"))
    xs, w = draw(trips, *shape_of(row)), draw(*shape_of(weights))
    others = draw(trips, 4, *shape_of(state))
    directions = random.integers(2, size=3)
    output = batch + random.choice(["mk", "km"])

    def build(body, trip, h, ys, total_so_far):
        zero, back = body.constant(np.int32(0)), body.binary("subtract", body.constant(np.int32(trips - 1)), trip)

        def at(stack, use):
            return [back if directions[use] else trip] + [zero] * (len(stack.shape) - 1)

        x = body.reshape(body.dynamic_slice(xs, at(xs, 0), [1, *xs.shape[1:]]), xs.shape[1:])
        other = body.dynamic_slice(others, at(others, 1), [1, *others.shape[1:]])
        h = body.binary("subtract", product(body, x, w, row, weights, state), h)
        h = body.binary("add", h, body.reduce("add", other, body.constant(np.float32(0)), [0, 1]))
        y = product(body, h, w, state, weights, output)
        ys = body.update(ys, body.reshape(y, [1, *y.shape]), at(ys, 2))
        return [h, ys, body.binary("add", total_so_far, product(body, x, h, row, state, total))]

    first = [draw(*shape_of(state)), draw(trips, *shape_of(output)), draw(*shape_of(total))]
    program.results = program.repeat(trips, first, build)
    return program


@pytest.mark.parametrize("seed", range(16))
def test_products_in_any_form_and_order_keep_their_results(podium, seed):
    check(podium, recurrence(seed), scale=0)


def product_runs(podium, program):
    words = podium.write(program.text(), [value.sample for value in program.arguments])
    profile = podium("run", *words, "--outputs", "out", "--profile").stdout
    return [int(count) for count in re.findall(r"(\d+)  kernel +dot_general \S+f32", profile)]


def test_each_kind_of_thin_product_runs_once(podium):
    counts = [product_runs(podium, recurrence(seed)) for seed in range(8)]
    assert [1, 1, 1] in counts


def test_a_loop_that_saves_memory_is_given_no_stack_larger_than_its_own(podium):
    random, program = np.random.default_rng(0), Block()
    xs, w = (program.argument(random.integers(-2, 3, shape).astype(np.float32)) for shape in [(6, 4, 8), (8, 500)])

    def build(body, trip, best):
        zero = body.constant(np.int32(0))
        x = body.reshape(body.dynamic_slice(xs, [trip, zero, zero], [1, 4, 8]), [4, 8])
        return [body.binary("maximum", best, body.dot(x, w, "mk", "kn", ""))]

    program.results = program.repeat(6, [program.argument(np.zeros((4, 500), np.float32))], build)
    assert product_runs(podium, program) == [6]
    check(podium, program, scale=0)
