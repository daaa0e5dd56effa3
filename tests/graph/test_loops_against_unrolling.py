"""`tp.loop` on random bodies, against a Python loop that records each round."""

import numpy as np
import pytest

import tilepad as tp
from tests.oracle import MODES, World

SHAPE = (6, 6)
TOTALS = ["cycles", "compute_cycles", "exchange_cycles", "bytes_sent", "bytes_received"]


def unrolled(count, body, carry):
    for i in range(count):
        carry = body(i, carry)
    return carry


def random_formula(world, weights):
    """A function of two tensors, which gives a third of the same shape."""
    mode, (mapping, _) = world.pick(MODES), world.random_mapping(SHAPE)
    return world.pick(
        [
            lambda a, b: a + b,
            lambda a, b: a.T - b,
            lambda a, b: a * 3 + weights,
            lambda a, b: tp.ops.add(a, b, mapping=mapping),
            lambda a, b: a @ weights,
            lambda a, b: b - tp.ops.sum(a, 0),
            lambda a, b: tp.ops.stencil(tp.pad(a, 1, mode), np.eye(3, dtype=int), mapping=mapping),
            lambda a, b: tp.ops.add(tp.pad(a, 1, mode)[2:, :-2], b, mapping=tp.mapping.Like(b)),
            lambda a, b: tp.pad(a[1:-1] + b[:-2], ((1, 1), (0, 0)), mode),
            lambda a, b: tp.concat([a[:1], a[1:] - b[1:]]),
            lambda a, b: (a.reshape(4, 9) + 1).reshape(SHAPE),
            lambda a, b: a.flip(0),
            lambda a, b: a,
        ]
    )


def random_body(world, loop, weights, carries, depth):
    """It takes the index and a tuple, and can be called again and again."""
    steps = []
    for known in range(carries, carries + world.pick([1, 2, 3])):
        pair = world.rng.integers(known, size=2)
        if depth and world.rng.random() < 0.5:
            inner, count = random_body(world, loop, weights, 2, depth - 1), world.pick([0, 1, 2, 3])
            steps.append((lambda *two, inner=inner, count=count: loop(count, inner, two)[0], pair))
        else:
            steps.append((random_formula(world, weights), pair))
    returned = [-1, *world.rng.integers(carries + len(steps), size=carries - 1)]
    order = world.rng.permutation(returned)

    def body(i, carry):
        values = list(carry)
        for formula, (a, b) in steps:
            values.append(formula(values[a], values[b]))
        return tuple(values[k] for k in order)

    return body


def outcome(seed, loop, counts=(1, 2, 3, 5, 8), indexes=False, fuse=False):
    world = World(seed, "int32", ipus=1 if indexes else 1 + seed % 2)
    world.graph = tp.Graph(world.graph.target, fuse=fuse)
    weights, *first = (world.variable(SHAPE).tensor for _ in range(world.pick([2, 3, 4])))
    body = random_body(world, loop, weights, len(first), depth=seed % 3 == 0)
    rows = world.variable((max(counts), *SHAPE)).tensor

    def indexing(i, carry):
        return body(i, (rows[i] + carry[0], *carry[1:]))

    last = loop(world.pick(counts), indexing if indexes else body, tuple(first))
    after = [x + x.flip(1) for x in last]
    result = tp.run(world.graph, world.inputs)
    return {name: getattr(result.profile, name) for name in TOTALS} | {
        "steps": sum(step.runs for step in result.profile.steps),
        "values": [result[x] for x in (*first, *last, *after)],
        "tiles": [world.graph.get_tile_mapping(x).to_array() for x in after],
    }


@pytest.mark.parametrize("seed", range(40))
def test_a_loop_equals_its_unrolled_self(seed):
    counts = [1, 2, 3, 5, 8] if seed % 4 else [13]
    np.testing.assert_equal(outcome(seed, tp.loop, counts), outcome(seed, unrolled, counts))


def never_stopping(count, body, carry):
    return tp.loop(count, body, carry, until=lambda carry: carry[0][0, 0] != carry[0][0, 0])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("loop", "indexes"), [(tp.loop, True), (never_stopping, False)])
def test_rounds_that_cost_as_the_dearest_take_no_less_and_fuse(seed, loop, indexes):
    plain, fused = (outcome(seed, loop, indexes=indexes, fuse=fuse) for fuse in (False, True))
    expected = outcome(seed, unrolled, indexes=indexes)
    np.testing.assert_equal(plain["values"], expected["values"])
    assert plain["cycles"] >= max(expected["cycles"], fused["cycles"])
