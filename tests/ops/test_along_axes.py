"""argmax, cumsum and the resizes that blend, against PyTorch; and how they share out their work."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import tilepad as tp
from tilepad.mapping import Blocks, Linear, Planned, Stored

MAPPINGS = [None, None, 1, Linear(1, 1, offset=1), Blocks(), Stored(multiples={-1: 3})]
MODES = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}


def drawn(seed, values, mapping=None):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=[4, 64][seed % 2]), fuse=seed % 3 == 0)
    return graph.add_constant(values, mapping=mapping)


@pytest.mark.parametrize("seed", range(40))
def test_argmax(seed):
    rng = np.random.default_rng(seed)
    dtype = rng.choice(["float16", "float32", "int8", "int64"])
    values = rng.integers(-3, 3, rng.integers(1, 20, rng.integers(1, 4))).astype(dtype)
    if values.dtype.kind == "f":
        values[rng.random(values.shape) < 0.2] = rng.choice([np.nan, np.inf, -np.inf])
    axis, keepdims = rng.choice([None, *range(-values.ndim, values.ndim)]), bool(rng.integers(2))
    y = tp.ops.argmax(drawn(seed, values), axis, keepdims)
    expected = torch.argmax(torch.tensor(values), axis, keepdims).numpy()
    np.testing.assert_array_equal(tp.run(y.graph)[y], expected, strict=True)


@pytest.mark.parametrize("seed", range(48))
def test_cumsum(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(seed % 7 > 0, 4, rng.integers(1, 4))
    axis = int(rng.integers(-len(shape), len(shape)))
    shape[axis] = rng.choice([0, 1, 7, 129, 1000, 2501])
    values = rng.integers(-9, 9, shape).astype(rng.choice(["float16", "float32", "bool", "int8"]))
    y = tp.ops.cumsum(drawn(seed, values), axis, mapping=MAPPINGS[seed // 2 % len(MAPPINGS)])
    expected = np.cumsum(values.astype("int64"), axis)
    expected = expected.astype(torch.cumsum(torch.tensor(values), axis).numpy().dtype)
    np.testing.assert_array_equal(tp.run(y.graph)[y], expected, strict=True)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("mode", MODES)
def test_a_resize_that_blends(mode, seed):
    rng = np.random.default_rng([seed, *mode.encode()])
    rank, corners = MODES[mode], rng.choice([None, False, True])
    values = rng.standard_normal([2, rng.choice([1, 19]), *rng.integers(1, 9, rank)]).astype("f2")
    how = rng.integers(1, 14, rank).tolist(), None
    if seed % 3 == 0:
        values = np.tile(values, [2] * rank)
        how = None, rng.choice([0.5, 0.6, 1, 1.5, 1.7, 2, 3], rank).tolist()
    dtype, tolerance = ("float16", 2e-3) if seed % 5 == 0 else ("float32", 1e-5)
    x, mapping = drawn(seed, values.astype(dtype)), MAPPINGS[seed // 2 % len(MAPPINGS)]
    y = tp.ops.resize(x, *how, mode, corners, mapping=mapping)
    expected = functional.interpolate(torch.tensor(values).float(), *how, mode, corners)
    assert (y.dtype, y.shape) == (dtype, expected.shape)
    np.testing.assert_allclose(tp.run(y.graph)[y], expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tp.ops.argmax(x, 3), "axis 3"),
        (lambda x: tp.ops.argmax(x[:0], 0), "has no max"),
        (lambda x: tp.ops.argmax(x[0, 0, :1].broadcast_to(1 << 30)), "past the limit"),
        (lambda x: tp.ops.cumsum(x, -4), "axis -4"),
        (lambda x: tp.ops.resize(x, 9, mode="bilinear"), "needs 4 axes"),
        (lambda x: tp.ops.resize(x, 9, align_corners=True), "align_corners is for"),
        (lambda x: tp.ops.resize(x > 0, 9, mode="linear"), "needs floats"),
        (lambda x: tp.ops.resize(x[..., :0], 9, mode="linear"), "from 0 elements"),
        (lambda x: tp.ops.resize(x, 1 << 40, mode="linear"), "past the limit"),
    ],
)
def test_bad_input_is_refused(graph, call, message):
    with pytest.raises(tp.TilepadError, match=message):
        call(graph.add_variable((2, 4, 5)))


def cycles(call, shape):
    graph = tp.Graph(tp.Target.mk2())
    call(graph.add_variable(shape))
    return tp.simulate(graph).cycles


@pytest.mark.parametrize(
    ("call", "shape", "outputs"),
    [
        (lambda x: tp.ops.resize(x, scale_factor=2, mode="bilinear"), (1, 128, 128, 128), 1 << 23),
        (lambda x: tp.ops.resize(x, 513, mode="bilinear"), (1, 3, 65, 65), 3 * 513**2),
        (lambda x: tp.ops.argmax(x, 1), (128, 50_257), 128 * 50_257),
        (lambda x: tp.ops.cumsum(x, 0), (2048, 2048), 1 << 22),
        (lambda x: tp.ops.cumsum(x, 1), (2048, 2048), 1 << 22),
        (lambda x: tp.ops.cumsum(x, 0), (1 << 22,), 1 << 22),
    ],
)
def test_all_tiles_share_the_work(call, shape, outputs):
    assert 1 < cycles(call, shape) / cycles(lambda x: x + 1, outputs) < 10


@pytest.mark.parametrize(("stride", "dilation"), [(1, 8), (2, 7), (3, 8)])
def test_a_transposed_convolution_multiplies_no_zeros_for_its_dilation(stride, dilation):
    def dilated_by(gap):
        def call(x):
            w = x.graph.add_variable((64, 64, 3, 3), mapping=Planned())
            tp.ops.conv_transpose(x, w, stride=stride, padding=gap, dilation=gap)

        return cycles(call, (1, 64, 128, 128))

    assert dilated_by(dilation) < 1.5 * dilated_by(1)
