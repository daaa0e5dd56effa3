"""`out=`: any op, into any view, whatever that overlaps."""

import inspect

import numpy as np
import pytest

import tilepad as tp
from tests.ops import random_ops
from tests.ops.test_random_ops import expected
from tests.oracle import Twin, World
from tilepad.mapping import Blocks, Like, Planned, Stored

PLANNED = [random_ops.conv, random_ops.pool, random_ops.matmul, random_ops.reduction]
UNPLANNED = [random_ops.stencil, random_ops.elementwise, random_ops.pad_backward]


def joined(twins, axis):
    tensors, ids = zip(*((twin.tensor, twin.ids) for twin in twins), strict=True)
    return Twin(tp.concat(tensors, axis), np.concatenate(ids, axis))


def destination(world, shape):
    """A view of new variables."""
    kind = world.pick(["whole", "slice", "transposed", "reshaped", "concat", "ghosts"])
    if kind == "slice":
        steps = [world.pick([1, 1, 2, -1]) for _ in shape]
        whole = world.variable(tuple(n * abs(s) + 2 for n, s in zip(shape, steps, strict=True)))
        key = (*(slice(1, -1, s) if s > 0 else slice(-2, 0, s) for s in steps), ...)
        return Twin(whole.tensor[key], whole.ids[key])
    if kind == "transposed":
        whole = world.variable(shape[::-1])
        return Twin(whole.tensor.T, whole.ids.T)
    if kind == "reshaped":
        whole = world.variable((int(np.prod(shape)),))
        return Twin(whole.tensor.reshape(shape), whole.ids.reshape(shape))
    if kind == "concat" and shape and shape[-1] > 1:
        return joined([destination(world, (*shape[:-1], n)) for n in (1, shape[-1] - 1)], -1)
    whole = world.variable(shape)
    if kind == "ghosts" and shape:
        world.graph.set_tile_mapping(whole.tensor, Stored(Blocks(), halo=1))
    return whole


def overlapping(world, shape):
    """A view of the first variable, which the op reads, and of a new one if that is too small."""
    (tensor, first), size = next(iter(world.first_ids.items())), int(np.prod(shape))
    read = Twin(tensor.flatten(), first + np.arange(tensor.size))
    both = joined([read, world.variable((size,))], 0)
    return Twin(both.tensor[:size].reshape(shape), both.ids[:size].reshape(shape))


def drawn(make, seed, view):
    # Dear compute and free syncs make plans worth while even at these sizes.
    what_if = (
        {"sync_cycles": 0, "exchange_latency_cycles": 0, "float32_macs": 1} if seed % 2 else {}
    )
    world = World(seed, "float32", **what_if)
    case = make(world)
    if seed % 3 == 0 and view is destination:
        world.graph.set_tile_mapping(list(world.inputs)[-1], Planned())
    return world, case, view(world, expected(world, case).shape)


def cycles(make, seed, view, record):
    world, case, out = drawn(make, seed, view)
    record(case.build, out.tensor)
    return tp.simulate(world.graph).cycles


def with_out(build, out):
    return build(out=out)


def like_out(build, out):
    return build(mapping=Like(out))


def like_out_and_copied(build, out):
    return tp.ops.copy(like_out(build, out), out)


def copied(build, out):
    return tp.ops.copy(build(), out)


@pytest.mark.parametrize("make", random_ops.MAKERS)
@pytest.mark.parametrize("view", [destination, overlapping])
@pytest.mark.parametrize("seed", range(12))
def test_an_op_writes_its_values_to_out_and_nothing_else(make, view, seed):
    world, case, out = drawn(make, seed, view)
    values = np.array(world.values, float)
    values[out.ids] = expected(world, case)

    assert case.build(out=out.tensor) is out.tensor

    result = tp.run(world.graph, world.inputs)
    for tensor, first in world.first_ids.items():
        np.testing.assert_allclose(result[tensor].ravel(), values[first:][: tensor.size], rtol=1e-5)
    if view is destination:
        assert not result.profile.memory_bytes["results"].any()


@pytest.mark.parametrize("make", UNPLANNED)
@pytest.mark.parametrize("seed", range(20))
def test_an_op_with_no_plan_costs_as_if_its_result_were_like_out(make, seed):
    assert cycles(make, seed, destination, with_out) == cycles(make, seed, destination, like_out)


@pytest.mark.parametrize("make", PLANNED)
@pytest.mark.parametrize("seed", range(12))
def test_a_planned_op_is_no_dearer_than_its_owners_or_than_its_plan_and_a_copy(make, seed):
    for view, by_owners in (destination, like_out), (overlapping, like_out_and_copied):
        others = (cycles(make, seed, view, record) for record in (by_owners, copied))
        assert cycles(make, seed, view, with_out) <= min(others)


def test_every_op_with_a_new_result_shows_out():
    for name in tp.ops.__all__:
        function = getattr(tp.ops, name)
        if "mapping" in (parameters := inspect.signature(function).parameters):
            assert parameters["out"].default is None, name
            assert "All is read before any is written" in function.__doc__, name
