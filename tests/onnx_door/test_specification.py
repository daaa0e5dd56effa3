"""What ONNX's specification asks at the edges, and nodes that it does not allow."""

import numpy as np
import pytest
import torch

import tilepad as tp
from tests.onnx_door.models import model, onnx_runtime, run
from tilepad.onnx import load

COUNTING = "ceil_mode=1, count_include_pad=1"


def pooled(node, length):
    return run(model(f"y = {node}(x)", f"float[1,1,{length}] x"), x=[[range(1, length + 1)]])[0, 0]


def test_no_window_starts_past_the_input():
    assert pooled(f"AveragePool<kernel_shape=[2], strides=[3], {COUNTING}>", 6).tolist() == [
        1.5,
        4.5,
    ]
    assert pooled("MaxPool<kernel_shape=[1], pads=[0,1], ceil_mode=1>", 2).tolist() == [1, 2]


@pytest.mark.parametrize("pads", ["", ", pads=[0,0]"])
def test_an_overhang_never_counts(pads):
    expected = torch.nn.functional.avg_pool1d(torch.arange(1.0, 7)[None], 3, 2, ceil_mode=True)
    found = pooled(f"AveragePool<kernel_shape=[3], strides=[2], {COUNTING}{pads}>", 6)
    assert found.tolist() == expected[0].tolist()


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    ("window", "automatic", "explicit"),
    [
        ("kernel_shape=[2], dilations=[3]", 'auto_pad="SAME_UPPER"', "pads=[1,2]"),
        ("kernel_shape=[2], dilations=[3]", 'auto_pad="SAME_LOWER"', "pads=[2,1]"),
        ("kernel_shape=[1], strides=[4]", 'auto_pad="SAME_UPPER"', "pads=[0,0]"),
        ("kernel_shape=[2], strides=[2]", 'auto_pad="VALID", ceil_mode=1', "pads=[0,0]"),
    ],
)
def test_auto_pad_where_onnx_runtime_departs(op, window, automatic, explicit):
    found, expected = (pooled(f"{op}<{window}, {pads}>", 7) for pads in (automatic, explicit))
    assert found.tolist() == expected.tolist()


def test_a_same_conv_transpose_with_a_short_kernel_has_all_its_outputs():
    body = 'y = ConvTranspose<auto_pad="SAME_UPPER", strides=[3]>(x, w)'
    made = model(body, "float[1,1,2] x", w=np.float32([[[2]]]))
    assert run(made, x=[[[1, 2]]]).tolist() == [[[2, 0, 0, 4, 0, 0]]]


@pytest.mark.parametrize(("base", "exponent"), [(3, 19), (3, 39), (-3, 39), (-1, 2**31 - 1)])
def test_an_integer_power_is_exact(base, exponent):
    made = model("y = Pow(x, e)", "int64 x, int32 e")
    assert run(made, x=base, e=exponent).tolist() == base**exponent


@pytest.mark.parametrize("inputs", ["scales", ", sizes"])
def test_resize_of_an_empty_batch(inputs):
    given = {"scales": np.float32([1, 2]), "sizes": [0, 6]}
    made = model(f"y = Resize(x, , {inputs})", "float[0,3] x", **given)
    assert run(made, x=np.zeros((0, 3))).shape == (0, 6)


def test_a_scale_counts_even_if_no_length_changes():
    made = model("y = Resize(x, scales)", "float[3] x", 10, scales=np.float32([1.25]))
    assert run(made, x=[1, 2, 3]).tolist() == [1, 1, 2]


@pytest.mark.parametrize("scale", [0.3, 0.6, 0.7, 1.1, 1.2, 1 / 3, 2.2, 5 / 3])
@pytest.mark.parametrize("transform", ["asymmetric", "half_pixel"])
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_a_long_resize_with_an_inexact_scale(scale, transform, rounding):
    attributes = f'coordinate_transformation_mode="{transform}", nearest_mode="{rounding}"'
    made = model(f"y = Resize<{attributes}>(x, , s)", "float[300] x", s=np.float32([scale]))
    x = np.arange(300, dtype="f4")
    np.testing.assert_array_equal(run(made, x=x), onnx_runtime(made, {"x": x})[0])


def test_a_sum_keeps_its_type():
    y = run(model("y = ReduceSum(x)", "uint8[100] x"), x=[200] * 100)
    assert (y.dtype, y.tolist()) == ("uint8", [20000 % 256])


INVALID = [
    (13, "y, z = Split(x, twos)", [7], "split"),
    (11, "y, z = Split<split=[8,-1]>(x)", [7], "split"),
    (11, "y, z = Split(x)", [7], "split"),
    (18, "y, z = Split<num_outputs=3>(x)", [6], "num_outputs"),
    (18, "y, z, u, v = Split<num_outputs=4>(x)", [5], "plit"),
    (9, "y = Softmax<axis=5>(x)", [1, 2, 3], "axis"),
    (11, "y = Softmax<axis=5>(x)", [1, 2, 3], "axis"),
    (13, "y = Softmax<axis=5>(x)", [0, 2, 3], "axis"),
    (13, "y = Flatten<axis=4>(x)", [1, 2, 3], "axis"),
    (13, "y = Conv<kernel_shape=[2]>(x, w)", [1, 1, 5], "kernel_shape"),
    (13, "y = ConvTranspose<kernel_shape=[2]>(x, w)", [1, 1, 5], "kernel_shape"),
    (13, "y = Conv<pads=[-1,0]>(x, w)", [1, 1, 5], "negative"),
    (13, "y = Conv<strides=[2]>(x, x)", [1, 1, 5, 5], "strides"),
    (13, 'y = Conv<auto_pad="VALID", pads=[1,1]>(x, w)', [1, 1, 5], "auto_pad"),
    (13, 'y = Conv<auto_pad="same">(x, w)', [1, 1, 5], "auto_pad"),
    (13, "y = ConvTranspose<output_padding=[1]>(x, w)", [1, 1, 5], "output_padding"),
    (13, "y = ConvTranspose<pads=[4,4]>(x, w)", [1, 1, 5], "ConvTranspose"),
    (13, "y = ConvTranspose(x, w, two)", [1, 1, 5], "bias"),
    (13, "y = MaxPool<kernel_shape=[2]>(x)", [1, 1, 5, 5], "kernel"),
    (13, "y = MaxPool(x)", [1, 1, 5], "kernel_shape"),
    (13, "y = Relu<alpha=1.0>(x)", [2], "alpha"),
    (13, "y = Relu(x, x)", [2], "input size"),
    (13, "y = LeakyRelu<alpha=1>(x)", [2], "attribute type"),
    (13, "y = Add(x, twos)", [2], "type"),
    (13, "y = Add(x, half)", [2], "type"),
    (13, "y = Reshape(x, two)", [2], "type|int64"),
    (13, "y = ReduceSum<axes=[0]>(x)", [2], "axes"),
    (17, "y = Gelu(x)", [2], "no such op"),
    (20, 'y = Gelu<approximate="fast">(x)', [2], "approximate"),
    (13, 'y = DepthToSpace<blocksize=2, mode="RCD">(x)', [1, 4, 1, 1], "mode"),
    (13, 'y = Pad<mode="wrap">(x, twos)', [2], "mode"),
    (13, "y = Pad(x, twos, two)", [2], "one element"),
    (13, "y = Clip(x, two)", [2], "broadcast"),
    (13, "y = PRelu(x, w)", [3], "broadcast"),
    (13, "y = Gemm(x, x, two)", [1, 1], "broadcast"),
    (17, "y = LayerNormalization(x, w)", [3], "broadcast"),
    (13, "y = InstanceNormalization(x, one, one)", [1, 2, 3], "shape"),
    (13, "y = BatchNormalization(x, one, one, one, one)", [1, 2, 3], "shape"),
    (13, "y = LRN<size=0>(x)", [1, 2, 3], "channels"),
    (13, "y = Resize(x, , two, twos)", [2, 2], "scales"),
    (13, "y = Resize(x, , minus)", [2], "scales"),
    (13, 'y = Resize<nearest_mode="up">(x, , one)', [2], "nearest_mode"),
    (13, "y = Relu(x) y = Neg(x)", [2], "already"),
]


@pytest.mark.parametrize("way", ["input", "float32", "float64"])
@pytest.mark.parametrize(("opset", "body", "shape", "words"), INVALID)
def test_an_invalid_node_is_refused(opset, body, shape, words, way):
    dtype = "float32" if way == "input" or "Resize" in body else way
    floats = {"w": [[[1, 2, 3]]], "one": [1], "two": [1, 2], "minus": [-1]}
    floats |= {} if way == "input" else {"x": np.ones(shape)}
    weights = {name: np.array(values, dtype) for name, values in floats.items()}
    inputs = f"float{shape} x" if way == "input" else ""
    with pytest.raises(tp.TilepadError, match=words):
        load(model(body, inputs, opset, twos=[2, 2], half=np.float16(1), **weights))


def test_an_old_batch_normalization_with_more_outputs_is_in_training():
    body = "y, a, b, c, d = BatchNormalization(x, w, w, w, w)"
    with pytest.raises(tp.TilepadError, match="training"):
        load(model(body, "float[2,1] x", 9, w=np.float32([1])))


def test_an_even_lrn_takes_its_extra_channel_from_above():
    made = model("y = LRN<size=2, alpha=2.0, beta=0.5, bias=0.0>(x)", "float[1,2,1] x")
    np.testing.assert_allclose(run(made, x=[[[3], [4]]]).ravel(), [3 / 5, 4 / 4], rtol=1e-6)
