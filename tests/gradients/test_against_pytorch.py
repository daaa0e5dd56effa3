"""Gradients equal PyTorch's, to first and second order."""

import numpy as np
import pytest
import torch

import tilepad as tp
from tests.gradients.twins import KINDS, Twin, World, alike, squashed
from tilepad.api.execution import evaluate


def gradients(world, y):
    weights = world.rng.normal(size=y.shape).astype("f4")
    ours = tp.grad(y.ours, [x.ours for x in world.variables], weights)
    leaves = [x.theirs for x in world.variables]
    theirs = torch.autograd.grad(
        y.theirs,
        leaves,
        torch.tensor(weights.astype("f8")),
        create_graph=True,
        materialize_grads=True,
    )
    return list(map(Twin, ours, theirs))


def check(world, found):
    values = evaluate(world.graph, world.inputs)
    for each in found:
        expected = each.theirs.detach().numpy()
        tolerance = 3e-4 * max(1, abs(expected).max())
        np.testing.assert_allclose(values[each.ours], expected, atol=tolerance, strict=False)
        assert each.shape == expected.shape


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_op_to_second_order(kind, seed):
    world = World([seed, *kind.encode()])
    world.grow(kind)
    first = gradients(world, squashed(world.made[-1]))
    penalty = alike(lambda a, b: a * b.flatten()[0], first[0], first[-1])
    check(world, first + gradients(world, penalty))


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed):
    world = World(seed, fuse=seed % 2)
    for _ in range(world.number(3, 7)):
        world.grow(world.pick(KINDS))
    check(world, gradients(world, world.made[-1]))
    if seed % 3 == 0:
        assert any(step.origin[0] == "grad" for step in tp.simulate(world.graph).steps)
