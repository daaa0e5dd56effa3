"""Whole networks, training steps, and what is refused."""

import numpy as np
import pytest
import torch
from torch.nn import functional as nn

import tilepad as tp
from tests.gradients.test_against_pytorch import check, gradients
from tests.gradients.twins import World, alike, both
from tilepad.errors import ArgumentTypeError, GradientError, ShapeError

ops = tp.ops


@pytest.fixture
def graph():
    return tp.Graph(tp.Target.mk2(tiles_per_ipu=4))


@pytest.mark.parametrize("fuse", [False, True])
def test_a_residual_network(fuse):
    world = World(0, fuse=fuse)

    def conv(x, channels, size, stride):
        w = alike(lambda w: w * 0.2, world.variable(channels, x.shape[1], size, size))
        widths = [(0, 0), (0, 0), *[(size // 2,) * 2] * 2]
        y = both(
            lambda x, w: ops.conv(tp.pad(x, widths, "reflect"), w, stride=stride),
            lambda x, w: nn.conv2d(nn.pad(x, [size // 2] * 4, "reflect"), w, stride=stride),
            x,
            w,
        )
        scale, shift = world.variable(channels), world.variable(channels)
        return both(ops.group_norm, nn.group_norm, y, 2, scale, shift)

    x = conv(world.variable(2, 3, 11, 12), 4, 5, 1)
    for channels in (6, 8):
        inner = conv(both(ops.relu, torch.relu, conv(x, channels, 3, 2)), channels, 3, 1)
        x = both(ops.relu, torch.relu, alike(lambda a, b: a + b, inner, conv(x, channels, 1, 2)))
    pooled = both(ops.mean, torch.mean, x, (2, 3))
    logits = alike(lambda a, b: a @ b, pooled, world.variable(8, 5))
    check(world, gradients(world, both(ops.log_softmax, nn.log_softmax, logits, 1)))


@pytest.mark.parametrize("fuse", [False, True])
def test_a_transformer_block(fuse):
    world = World(1, fuse=fuse)
    batch, length, width, heads = 2, 5, 8, 2

    def dense(x, size):
        w, b = world.variable(x.shape[-1], size), world.variable(size)
        return alike(lambda x, w, b: x @ w * 0.3 + b, x, w, b)

    def norm(x, y):
        total, parameters = alike(lambda a, b: a + b, x, y), map(world.variable, [width] * 2)
        return both(ops.layer_norm, nn.layer_norm, total, (width,), *parameters)

    def attend(q, k, v):
        q, k, v = (x.reshape(batch, length, heads, -1).transpose(0, 2, 1, 3) for x in (q, k, v))
        causal = world.graph.add_constant(np.tri(length, dtype=bool))
        scores = ops.where(causal, q @ k.transpose(0, 1, 3, 2) / 2, -np.inf)
        return (ops.softmax(scores, -1) @ v).transpose(0, 2, 1, 3).reshape(batch, length, width)

    def attend_in_pytorch(q, k, v):
        q, k, v = (x.reshape(batch, length, heads, -1).transpose(1, 2) for x in (q, k, v))
        return nn.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)

    tokens = world.rng.integers(6, size=(batch, length), dtype="i4")
    x = both(
        lambda table: ops.take(table, world.graph.add_constant(tokens), axis=0),
        lambda table: table[torch.tensor(tokens)],
        world.variable(6, width),
    )
    x = norm(x, dense(both(attend, attend_in_pytorch, *(dense(x, width) for _ in "qkv")), width))
    x = norm(x, dense(both(ops.gelu, nn.gelu, dense(x, 2 * width)), width))
    check(world, gradients(world, x))


@pytest.mark.parametrize("how", ["unrolled", "repeat", "loop"])
def test_steps_of_descent_follow_one_another(graph, how):
    w = graph.add_variable(3)

    def stepped(w):
        return w - 0.1 * tp.grad(ops.sum(w**3), [w])[0]

    if how == "loop":
        end = tp.loop(3, lambda i, w: stepped(w), w)
    elif how == "repeat":
        with graph.repeat(3):
            end = ops.copy(stepped(w), w)
    else:
        for _ in range(3):
            end = ops.copy(stepped(w), w)
    expected = start = np.float32([1, 2, -1])
    for _ in range(3):
        expected = expected - 0.3 * expected**2
    np.testing.assert_allclose(tp.run(graph, {w: start})[end], expected, rtol=1e-5)


def alternating(a, b):
    (db,) = tp.grad((a * b) ** 2, [b])
    b -= 0.1 * db
    return tp.grad((a * b) ** 2, [a]) + tp.grad((a * b) ** 2, [a, b])[:1]


def with_scratch(a, b):
    found = []
    for _ in range(2):
        found += tp.grad(ops.multiply(a, 5, out=b) * 2, {"a": a, "b": b})
        a -= 0.1 * found[-2]
    return found


def with_momentum_and_clipping(a, b):
    for _ in range(2):
        (da,) = tp.grad(a * a, [a])
        b[...] = b / 2 + da
        a -= 0.1 * b
        a[...] = ops.clip(a, 0, 2)
    return [da]


def from_before_an_update(a, b):
    cube = a**3
    a -= tp.grad(a * a, [a])[0]
    return tp.grad(cube, [a])


def through_a_stored_gradient(a, b):
    b[...] = tp.grad(a**3, [a])[0]
    return tp.grad(b * 2, [a, b])


def by_a_changed_result(a, b):
    h = a * 2
    early = h * 7
    h *= 5
    return tp.grad(h * 3, [h, a]) + tp.grad(early, [h])


def by_streams(a, b):
    host = ops.stream_out(a)
    ops.stream_in(host, b)
    return tp.grad(b * b, [a, host, b])


def by_what_is_filled_in_parts(a, b):
    pair = a.graph.add_variable(2)
    pair[0], pair[1] = a, b
    return tp.grad(pair[0] * pair[1], [pair[0], pair[1], a])


def by_the_input_of_a_solver(a, b):
    a *= b
    a[...] = a * a
    return tp.grad(a * 1, [a])


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (alternating, [15.36, 15.36]),
        (with_scratch, [10, 2, 10, 2]),
        (with_momentum_and_clipping, [4]),
        (from_before_an_update, [27]),
        (through_a_stored_gradient, [36, 2]),
        (by_a_changed_result, [3, 30, 7]),
        (by_streams, [6, 6, 6]),
        (by_what_is_filled_in_parts, [2, 3, 2]),
        (by_the_input_of_a_solver, [24]),
    ],
)
def test_which_value_of_a_written_tensor_counts(graph, build, expected):
    a, b = graph.add_variable(()), graph.add_variable(())
    found = build(a, b)
    result = tp.run(graph, {a: 3, b: 2})
    np.testing.assert_allclose([result[each] for each in found], expected, rtol=1e-5)


def test_a_pass_over_rows_costs_in_proportion_to_them():
    def cycles(rows):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16))
        x, y = graph.add_variable((rows, 512)), graph.add_variable((rows, 512))
        for i in range(rows):
            y[i] = ops.tanh(x[i])
        tp.grad(ops.sum(y * y), [x])
        return tp.simulate(graph).cycles

    assert cycles(32) < 2.2 * cycles(16)


def test_a_padder_of_ones_own_needs_nothing_more(graph):
    class Second(tp.Padder):
        def get_padding_tensor(self, t, dim, size, is_low):
            return tp.concat([t[1:2]] * size)

    x = graph.add_constant(np.float32([5, 6, 7]))
    (dx,) = tp.grad(tp.pad(x, (1, 2), Second()), [x], [1, 2, 4, 8, 16, 32])
    assert tp.run(graph)[dx].tolist() == [2, 53, 8]


def test_a_gradient_has_its_tensors_type(graph):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 6, 6)).astype("f2")
    x, w = graph.add_constant(a), graph.add_constant(b.astype("f4"))
    dx, dw = tp.grad(ops.sum(ops.cast(x @ ops.cast(w, "float16"), "float32")), [x, w])
    result, ones = tp.run(graph), np.ones((6, 6))
    assert (dx.dtype, dw.dtype) == (x.dtype, w.dtype)
    np.testing.assert_allclose(result[dx], ones @ b.T, atol=1e-2)
    np.testing.assert_allclose(result[dw], a.T @ ones, atol=1e-2)


def test_what_y_does_not_depend_on_has_zeros_of_its_own(graph):
    x, unused = graph.add_constant(np.ones(3, "f4")), graph.add_constant(np.ones(2, "f4"))
    first, second = tp.grad(ops.sum(x), [unused, unused])
    first += 1
    result = tp.run(graph)
    assert (result[first].tolist(), result[second].tolist()) == ([1, 1], [0, 0])


def test_activations_stay_live_until_their_gradients_are_taken():
    def peak(depth, is_training):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        y = x = graph.add_variable(40_000)
        for _ in range(depth):
            y = ops.tanh(y)
        outputs = tp.grad(ops.sum(y), [x]) if is_training else [y]
        return tp.simulate(graph, outputs=outputs).peak_bytes.max()

    assert peak(8, False) - peak(4, False) < 4_000
    assert peak(8, True) - peak(4, True) >= 4 * 40_000


def through_blocks(x):
    return ops.map_blocks(np.square, x, cycles_per_element=1, name="mine"), [x]


def through_a_vertex(x):
    y = x.graph.add_variable(4)
    ops.compute_set(
        [ops.Vertex(tile=0, function=np.square, inputs=[x], outputs=[y], cycles=5)], name="mine"
    )
    return y, [x]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: (ops.cast(x, "int32", name="whole"), [x]), "whole.* is int32"),
        (lambda x: (x, [x.graph.add_variable(4, "int32", name="ids")]), "ids.* is int32"),
        (through_blocks, "'mine', a map_blocks"),
        (through_a_vertex, "'mine', a compute_set"),
        (lambda x: (tp.loop(3, lambda i, u: u * u, x), [x]), "is written by a loop"),
        (lambda x: (x * 2, [tp.pad(x, 1)]), "has padding"),
        (lambda x: (x * 2, [tp.pad(x, 1, "edge")]), "repeats elements"),
    ],
)
def test_what_has_no_gradient_is_refused_and_changes_nothing(graph, build, message):
    y, xs = build(graph.add_variable(4))
    y = ops.exp(y) if y.dtype == "float32" else y
    before = len(graph.tensors), tp.simulate(graph).cycles
    with pytest.raises(GradientError, match=message):
        tp.grad(y, xs, np.ones(4))
    assert (len(graph.tensors), tp.simulate(graph).cycles) == before


def test_what_has_no_gradient_may_lie_off_the_way(graph):
    x, data = graph.add_constant(np.ones(4, "f4")), graph.add_constant(np.full(4, 2, "f4"))
    factor = tp.loop(2, lambda i, u: u * u, through_blocks(data)[0])
    (dx,) = tp.grad(ops.sum(x * factor), [x])
    assert tp.run(graph)[dx].tolist() == [256] * 4


def test_a_loops_gradient_does_not_reach_outside_it(graph):
    x = graph.add_variable(4)
    y = ops.exp(x, name="before")
    with pytest.raises(GradientError, match="'before' is outside"), graph.repeat(2):
        tp.grad(ops.sum(y), [x])


def test_a_cotangent_must_fit(graph):
    x = graph.add_variable(4)
    with pytest.raises(ArgumentTypeError, match="give a cotangent"):
        tp.grad(x * 2, [x])
    with pytest.raises(ShapeError, match=r"\(3,\)"):
        tp.grad(x * 2, [x], np.ones(3))


def test_by_what_a_loop_gave(graph):
    x = graph.add_constant(np.float32([2, 3]))
    y = tp.loop(2, lambda i, u: u * u, x)
    (dy,) = tp.grad(ops.sum(y * y), [y])
    assert tp.run(graph)[dy].tolist() == [32, 162]


@pytest.mark.parametrize(
    "layer",
    [
        ops.tanh,
        lambda x: x * ops.sigmoid(x),
        lambda x: ops.stencil(tp.pad(x, {2: 1, 3: 1}), np.ones((3, 3)), mapping=tp.mapping.Like(x)),
        lambda x: ops.resize(x, (32, 32), mode="bilinear"),
    ],
)
def test_a_gradient_lies_with_its_value_wherever_the_cotangent_is(graph, layer):
    x = graph.add_variable((1, 1, 16, 16), mapping=tp.mapping.Blocks((1, 1, 1, 4)))
    y = layer(x)
    (gradient,) = tp.grad(y, [x], graph.add_variable(y.shape, mapping=0))
    tiles = graph.get_tile_mapping
    assert np.array_equal(tiles(gradient).to_array(), tiles(x).to_array())
