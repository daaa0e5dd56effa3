import numpy as np
import pytest

import tilepad as tp

torch = pytest.importorskip("torch")
F = torch.nn.functional
MODES = {"constant": "constant", "edge": "replicate", "reflect": "reflect", "wrap": "circular"}


def random_pool(rng, is_max):
    """An input's shape, and the same pool in tilepad and in PyTorch."""
    rank, mode = rng.integers(1, 4), str(rng.choice([*MODES, "constant", "constant"]))
    kernel, stride, dilation = (rng.integers(1, most, rank).tolist() for most in (4, 4, 3))
    padding = [int(rng.integers(k // 2 + 1)) for k in kernel]
    options = {"stride": stride, "ceil_mode": bool(rng.integers(2)), "padding": padding}
    if is_max:
        options["dilation"] = dilation
    elif mode == "constant":
        options["count_include_pad"] = bool(rng.integers(2))
    if mode != "constant":  # PyTorch drops a last window only if it starts in its own padding.
        options["ceil_mode"] = False
    name = "max_pool" if is_max else "avg_pool"

    def theirs(x):
        pool = getattr(F, f"{name}{rank}d")
        if mode == "constant":
            return pool(x, kernel, **options)
        padded = F.pad(x, np.repeat(padding[::-1], 2).tolist(), MODES[mode])
        return pool(padded, kernel, **options | {"padding": 0})

    shape = (*rng.integers(1, 4, 2).tolist(), *rng.integers(5, 9, rank).tolist())
    return shape, lambda x: getattr(tp.ops, name)(x, kernel, padding_mode=mode, **options), theirs


def check(graph, rng, values, ours, theirs):
    """The gradient, and the gradient of that by its cotangent."""
    x = torch.tensor(values, requires_grad=True)
    y = theirs(x)
    g_values, h_values = (np.float32(rng.normal(size=each.shape)) for each in (y, x))
    g = torch.tensor(g_values, requires_grad=True)
    (dx,) = torch.autograd.grad(y, x, g, create_graph=True)
    (dg,) = torch.autograd.grad(dx, g, torch.tensor(h_values))

    x, g = graph.add_constant(values), graph.add_constant(g_values)
    (our_dx,) = tp.grad(ours(x), [x], g)
    h = graph.add_constant(h_values)
    (our_dg,) = tp.grad(our_dx, [g], h)
    result = tp.run(graph)
    np.testing.assert_allclose(result[our_dx], dx.detach(), atol=1e-5)
    np.testing.assert_allclose(result[our_dg], dg, atol=1e-5)


@pytest.mark.parametrize("is_max", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_gradients_equal_pytorchs_to_second_order(graph, seed, is_max):
    rng = np.random.default_rng([seed, is_max])
    shape, ours, theirs = random_pool(rng, is_max)
    # Few values, so that most windows have ties, and some have nothing above their padding.
    awkward = [[0, 1, 2], [-np.inf] * 8 + [0], [0, 1, np.nan]][seed % 3 * is_max]
    check(graph, rng, np.float32(rng.choice(awkward, shape)), ours, theirs)


def test_a_dilated_mean_is_a_convolution(graph):
    rng = np.random.default_rng(0)
    options = {"stride": (2, 1), "padding": (3, 1), "dilation": (2, 3)}
    check(
        graph,
        rng,
        np.float32(rng.normal(size=(2, 1, 7, 8))),
        lambda x: tp.ops.avg_pool(x, 3, **options),
        lambda x: F.conv2d(x, torch.full((1, 1, 3, 3), 1 / 9), **options),
    )


def test_a_third_order_comes_back_to_the_first(graph):
    x = graph.add_constant(np.float32([1, 5, 2, 7, 7]))
    g, h = graph.add_constant(np.float32([1, 2, 4, 8])), graph.add_constant(np.zeros(5, "f4"))
    (dx,) = tp.grad(tp.ops.max_pool(x, 2, stride=1), [x], g)
    (dg,) = tp.grad(dx, [g], h)
    (dh,) = tp.grad(dg, [h], g)
    assert tp.run(graph)[dh].tolist() == [0, 3, 0, 12, 0]


@pytest.mark.parametrize(("pool", "tap_wc"), [(tp.ops.max_pool, 5), (tp.ops.avg_pool, 3)])
def test_each_tap_costs_what_poplibs_charges(pool, tap_wc):
    def kernel_cycles(kernel):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=1))
        x = graph.add_variable((1, 4, 600), "float16", mapping=tp.mapping.Planned())
        y = pool(x, kernel, stride=1, padding=kernel // 2)
        tp.grad(y, [x], graph.add_variable(y.shape, "float16", mapping=tp.mapping.Planned()))
        return tp.simulate(graph).steps[-1].compute_cycles

    assert kernel_cycles(5) - kernel_cycles(3) == pytest.approx(
        2 * (600 * tap_wc + 6 * 27), rel=0.02
    )


@pytest.mark.parametrize("pool", [tp.ops.max_pool, tp.ops.avg_pool])
@pytest.mark.parametrize("seed", range(12))
def test_a_gradient_is_the_transpose_under_padding_that_pytorch_lacks(pool, seed):
    """A pool scales with its input, so `sum(g * y)` is `sum(dx * x)`."""
    rng = np.random.default_rng(seed)
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=3, ipus=1 + seed % 2), fuse=seed % 3 == 0)
    values = np.float32(rng.normal(size=(2, 9, 8)))
    x = graph.add_constant(values)
    y = pool(
        x,
        [4, 3],
        stride=rng.integers(1, 6, 2).tolist(),
        padding=rng.integers(-1, 3, (2, 2)).tolist(),
        dilation=(1, 1 + seed % 2),
        ceil_mode=seed > 5,
        padding_mode=rng.choice(["constant", "symmetric", "edge", "wrap"]),
    )
    g = np.float32(rng.normal(size=y.shape))
    (dx,) = tp.grad(y, [x], g)
    result = tp.run(graph)
    assert np.vdot(result[dx], values) == pytest.approx(np.vdot(g, result[y]), abs=1e-4)


@pytest.mark.parametrize("pool", [tp.ops.max_pool, tp.ops.avg_pool])
def test_a_tile_pays_only_for_the_taps_that_reach_it(pool):
    def gradient_cycles(kernel):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=64))
        x = graph.add_variable((1, 16, 64, 64))
        y = pool(x, kernel)
        tp.grad(y, [x], graph.add_variable(y.shape))
        return tp.simulate(graph).steps[-1].kernel_cycles

    assert gradient_cycles(64) < 2 * gradient_cycles(4)
