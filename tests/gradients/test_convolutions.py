"""The gradients of convolutions: their values to second order, and the weight gradient's plans."""

import attrs
import numpy as np
import pytest
import torch
from torch.nn import functional

import tilepad as tp
from tests.ops.test_planner import PLANNED, SMALL, plans, reads_by_step
from tests.what_if import WHAT_IF


def random_layer(rng):
    """The shapes of an input and of weights, and the options."""
    rank, groups = int(rng.integers(1, 4)), int(rng.choice([1, 1, 2, 5]))
    kernel, stride, dilation, padding = (rng.integers(1, 4, rank).tolist() for _ in range(4))
    batch, inputs, outputs = rng.choice([1, 2, 3, 9], 3).tolist()
    space = [(k - 1) * d + int(rng.integers(1, 6)) for k, d in zip(kernel, dilation, strict=True)]
    options = {"stride": stride, "dilation": dilation, "padding": [p - 1 for p in padding]}
    shapes = (batch, groups * inputs, *space), (groups * outputs, inputs, *kernel)
    return shapes, options | {"groups": groups}


@pytest.mark.parametrize("seed", range(24))
def test_gradients_and_theirs_are_pytorchs_and_can_be_costed(seed):
    rng = np.random.default_rng(seed)
    shapes, options = random_layer(rng)
    data = [rng.standard_normal(shape, "f4") / 4 for shape in shapes]
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=12, ipus=1 + seed % 2))
    ours = [graph.add_constant(x, mapping=PLANNED if seed % 3 else None) for x in data]
    theirs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in data]

    first = tp.grad(tp.ops.sum(tp.ops.conv(*ours, **options) ** 2), ours)
    second = tp.grad(tp.ops.sum(first[0] ** 2) + tp.ops.sum(first[1] ** 2), ours)
    y = getattr(functional, f"conv{len(shapes[0]) - 2}d")(*theirs, **options)
    dx, dw = torch.autograd.grad((y**2).sum(), theirs, create_graph=True)
    expected = dx, dw, *torch.autograd.grad((dx**2).sum() + (dw**2).sum(), theirs)

    values = tp.run(graph)
    for found, answer in zip(first + second, (x.detach().numpy() for x in expected), strict=True):
        np.testing.assert_allclose(values[found], answer, atol=1e-4 * abs(answer).max())
    assert tp.simulate(graph).cycles > 0


def weight_gradient(target, x_shape, w_shape, dtype="float32", mapping=None, **options):
    graph = tp.Graph(target)
    x, w = (graph.add_variable(shape, dtype, mapping=mapping) for shape in (x_shape, w_shape))
    y = tp.ops.conv(x, w, **options)
    dy = graph.add_variable(y.shape, dtype, mapping=mapping)
    return graph, x, dy, *tp.grad(y, [w], dy)


@pytest.mark.parametrize("mapping", [None, PLANNED])
@pytest.mark.parametrize(
    ("target", "shapes", "groups", "words"),
    [
        (WHAT_IF, [(3, 2, 400), (3, 2, 3)], 1, "partial sums"),
        (WHAT_IF, [(2, 6, 300), (6, 1, 3)], 6, "partial sums"),
        (WHAT_IF, [(2, 24, 9), (32, 12, 3)], 2, "groups"),
        (attrs.evolve(WHAT_IF, ipus=3), [(2, 2, 4000), (2, 2, 3)], 1, "partial sums"),
        (SMALL, [(1, 24, 300), (24, 24, 3)], 1, "rounds"),
    ],
)
def test_each_product_has_both_operands_on_one_tile(target, shapes, groups, words, mapping):
    graph, x, dy, dw = weight_gradient(target, *shapes, mapping=mapping, groups=groups)
    steps = tp.simulate(graph, allow_overflow=True).steps
    assert any(words in step.plan for step in steps if "grad of" in step.title)

    met = np.zeros((*dw.shape, len(dy), dy.shape[2]), bool)
    for of_x, of_dy in reads_by_step(graph, x, dy):
        for output, channel, tap in np.ndindex(dw.shape):
            row = output // (len(dw) // groups) * dw.shape[1] + channel
            both = of_x[:, :, row, tap : tap + dy.shape[2]] & of_dy[:, :, output]
            met[output, channel, tap] |= both.any(axis=0)
    assert met.all()


def test_a_tile_fetches_its_input_once_and_not_once_a_tap():
    def received(taps):
        shapes = (2, 4, 64 + taps - 1, 64 + taps - 1), (8, 4, taps, taps)
        graph, *_ = weight_gradient(tp.Target.mk2(tiles_per_ipu=8), *shapes)
        return next(s for s in tp.simulate(graph).steps if "grad of" in s.title).bytes_received

    assert received(5) < 1.5 * received(1)


@pytest.mark.parametrize("groups", [1, 64])
def test_a_weight_gradient_costs_about_as_its_convolution_does(groups):
    shapes = (4, 64, 28, 28), (64, 64 // groups, 3, 3)
    graph, *_ = weight_gradient(tp.Target.mk2(), *shapes, "f2", PLANNED, padding=1, groups=groups)
    profile = tp.simulate(graph)
    backward = sum(step.cycles for step in profile.steps if "grad of" in step.title)
    assert 0.7 < backward / (profile.cycles - backward) < (2 if groups == 1 else 3)


@pytest.mark.parametrize(("channels", "side", "taps"), [(64, 28, 3), (512, 7, 1), (256, 7, 3)])
def test_weights_that_the_forward_pass_lays_out_suit_the_backward_pass(channels, side, taps):
    def backward_cycles(shares_weights):
        graph, shape = tp.Graph(tp.Target.mk2(tiles_per_ipu=256)), (channels, channels, taps, taps)
        w, other = (graph.add_variable(shape, "f2", mapping=PLANNED) for _ in range(2))
        x, dy = (graph.add_variable((2, channels, side, side), "f2", mapping=PLANNED) for _ in "ab")
        tp.ops.conv(x, w if shares_weights else other, padding=taps // 2)
        with graph.naming("backward"):
            tp.ops.conv_transpose(dy, w, padding=taps // 2)
        return sum(step.cycles for step in tp.simulate(graph).steps if "backward" in step.scope)

    assert backward_cycles(False) < backward_cycles(True) < 1.4 * backward_cycles(False)


def test_the_copies_for_taps_along_the_width_take_memory():
    def buffer_bytes(*kernel):
        shapes = (1, 16, 31 + kernel[0], 31 + kernel[1]), (16, 16, *kernel)
        graph, *_ = weight_gradient(tp.Target.mk2(tiles_per_ipu=1), *shapes, mapping=PLANNED)
        return tp.simulate(graph).steps[-1].memory_bytes["buffers"]

    assert buffer_bytes(1, 3) - buffer_bytes(3, 1) == 2 * 16 * 32 * 32 * 4


@pytest.mark.parametrize("seed", range(10))
def test_the_owners_of_a_weight_gradient_with_a_mapping_compute_it(seed):
    shapes, options = random_layer(np.random.default_rng(seed))
    graph, _, _, dw = weight_gradient(WHAT_IF, *shapes, **options)
    graph.set_tile_mapping(dw, 1)
    assert plans(graph)[-1] == "the owners compute"


@pytest.mark.parametrize(
    "shapes", [[(0, 2, 5), (3, 2, 2)], [(2, 0, 5), (3, 0, 2)], [(2, 2, 5), (0, 2, 2)]]
)
def test_an_empty_convolution_has_gradients_of_zero(shapes):
    graph = tp.Graph(WHAT_IF)
    x, w = (graph.add_constant(np.ones(shape, "f4")) for shape in shapes)
    (dw,) = tp.grad(tp.ops.sum(tp.ops.conv(x, w)), [w])
    np.testing.assert_array_equal(tp.run(graph)[dw], np.zeros(shapes[1], "f4"), strict=True)
    assert tp.simulate(graph).fits
