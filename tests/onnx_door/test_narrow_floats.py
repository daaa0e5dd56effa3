"""Sums of narrow floats, and the constants of a model that `dtype=` narrows."""

import ml_dtypes
import numpy as np
import pytest

import tilepad as tp
from tests.onnx_door.models import model, onnx_runtime, run

C600 = tp.Target.c600(tiles_per_ipu=4)
NARROW = ["float16", "float8_e4m3fnuz", "float8_e5m2fnuz"]


def test_a_long_softmax_in_float16():
    y = run(model("y = Softmax(x)", "float16[100000] x"), x=np.ones(100_000))
    np.testing.assert_array_equal(y, np.full(100_000, 1e-5, "f2"), strict=True)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax(x)",
        "y = LayerNormalization(x, one)",
        "y = InstanceNormalization(x, one, one)",
        "y = LRN<size=3>(x)",
        "y = ReduceMean(x)",
        "y = GlobalAveragePool(x)",
        "y = AveragePool<kernel_shape=[1,500]>(x)",
        "n = Neg(x) y = Sum(x, x, n)",
        'y = Gelu<approximate="tanh">(x)',
    ],
)
def test_sums_are_kept_in_float32(body, dtype):
    most = min(float(ml_dtypes.finfo(dtype).max), 57344)
    x = np.float32([most, most, most / 2, -most] * 128).reshape(1, 1, 1, 512)
    made = model(body, "float[1,1,1,512] x", 20, one=np.float32([1]))
    (expected,), found = onnx_runtime(made, {"x": x}), run(made, dtype, C600, x=x)
    assert found.dtype == dtype
    np.testing.assert_allclose(found.astype("f4"), expected, rtol=ml_dtypes.finfo(dtype).eps.item())


@pytest.mark.parametrize("mask", [[-1e9, -1e9], -1e9])
def test_a_masked_softmax(mask):
    made = model("h = Add(x, mask) y = Softmax(h)", "float[2] x", mask=np.float32(mask))
    assert run(made, "float16", x=[0, 0]).tolist() == [0.5, 0.5]


# Each gives the constant c, from an x of zeros.
SOURCES = {
    "initializer": (19, "y = Add(x, array)"),
    "scalar": (19, "y = Add(x, scalar)"),
    "output": (19, "y = Identity(array)"),
    "Constant": (19, "c = Constant<value_floats=[{c:e}]>() y = Add(x, c)"),
    "ConstantOfShape": (19, "c = ConstantOfShape<value=float[1] {{{c:e}}}>(shape) y = Add(x, c)"),
    "folded": (19, "c = Cast<to=1>(wide) y = Add(x, c)"),
    "Pad input": (19, "y = Pad(x, widths, scalar)"),
    "Pad attribute": (9, "y = Pad<pads=[0,1,0,0], value={c:e}>(x)"),
    "Clip inputs": (19, "y = Clip(x, scalar, scalar)"),
    "Clip attributes": (9, "y = Clip<min={c:e}, max={c:e}>(x)"),
    "Gemm": (19, "y = Gemm(x, x, scalar)"),
    "batch norm": (19, "y = BatchNormalization(x, one, array, zero, one)"),
}


@pytest.mark.parametrize("dtype", NARROW[:2])
@pytest.mark.parametrize("c", [-1e9, 1e-12])
@pytest.mark.parametrize("source", SOURCES)
def test_constants_stay_finite_and_not_zero(source, c, dtype):
    opset, body = SOURCES[source]
    arrays = {"array": [c], "scalar": c, "one": [1], "zero": [0]}
    floats = {name: np.float32(values) for name, values in arrays.items()}
    others = {"wide": [c], "shape": [3], "widths": [0, 1, 0, 0]}
    made = model(body.format(c=c), "float[1,1] x", opset, **floats, **others)
    held = ml_dtypes.finfo(dtype)
    assert run(made, dtype, C600, x=[[0]]).flat[0] == (
        held.min if c < 0 else held.smallest_subnormal
    )


@pytest.mark.parametrize(("dtype", "least"), [("float16", -np.inf), ("float8_e4m3fnuz", -240)])
def test_an_infinity_is_kept_where_the_type_has_one(dtype, least):
    made = model("y = Add(x, c)", "float[2] x", c=np.float32([-np.inf, 0]))
    assert run(made, dtype, C600, x=[0, 0]).tolist() == [least, 0]


def test_float64_narrows_to_float32_in_the_same_way():
    y = run(model("y = Add(x, c)", "double[2] x", c=[1e300, 1e-300]), "float32", x=[0, 0])
    assert y.tolist() == [np.finfo("f4").max, np.finfo("f4").smallest_subnormal]


@pytest.mark.parametrize(
    ("body", "c", "x", "answer"),
    [
        ("y = Mul(x, c)", -1e9, [0, 1], [0, -65504]),
        ("y = Mul(c, x)", 2**20, [2**-10, 0], [1024, 0]),
        ("y = Div(x, c)", 2**20, [1024, 0], [2**-10, 0]),
        ("y = Div(x, c)", 1e-12, [1, 0], [65504, 0]),
    ],
)
def test_a_scalar_factor_is_not_clamped_but_its_product_is(body, c, x, answer):
    assert run(model(body, "float[2] x", c=np.float32(c)), "float16", x=x).tolist() == answer


def test_a_model_that_is_float16_itself_overflows_as_it_would_anywhere():
    made = model("y = Div(x, c)", "float16[1] x", c=np.float16(1e-6))
    assert run(made, x=[1]).tolist() == [np.inf]


def test_a_batch_norm_whose_folded_scale_overflows():
    body = "y = BatchNormalization<epsilon=0.0>(x, one, one, one, tiny)"
    made = model(body, "float[2,1] x", one=np.float32([1]), tiny=np.float32([2**-36]))
    assert run(made, "float16", x=[[1], [1 + 2**-10]]).tolist() == [[1], [257]]


def test_float8_products_are_float16_until_the_next_product():
    w, b = np.full((8, 1), 8, "f4"), np.float32([-16])
    made = model("y = MatMul(x, w)", "float[1,8] x", w=w)
    y = run(made, "float8", C600, x=w.T)
    assert (y.dtype, y.tolist()) == ("float16", [[512]])
    body = "h = Gemm(x, w, b) i = Add(h, b) j = Div(i, four) y = MatMul(j, b)"
    made = model(body, "float[1,8] x", w=w, b=b, four=np.float32(4))
    assert run(made, "float8", C600, x=w.T).tolist() == [(512 - 32) / 4 * -16]
