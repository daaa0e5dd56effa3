"""Sums of narrow floats, and the constants of a model that `dtype=` narrows."""

import ml_dtypes
import numpy as np
import pytest

import tilepad as tp
from tests.onnx_door.models import SMALL, model, onnx_runtime, run
from tilepad.onnx import load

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


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("mask", [[-1e9, -1e9, 0], [-1e9] * 3, [-1e9], -1e9])
@pytest.mark.parametrize(
    "masking",
    [
        "h = Add(x, mask)",
        "m = Mul(on, mask) h = Add(x, m)",
        "m = Mul(on, mask) n = Transpose(m) g = Add(n, x) h = Sub(g, on)",
        "g = Add(x, mask) h = Add(g, mask)",
        "h = Sum(x, mask, mask)",
    ],
)
def test_a_masked_softmax(masking, mask, dtype):
    made = model(f"{masking} y = Softmax(h)", "float[3] x, float[3] on", mask=np.float32(mask))
    inputs = {"x": np.float32([-20, -24, -28]), "on": np.ones(3, "f4")}
    (expected,) = onnx_runtime(made, inputs)
    np.testing.assert_allclose(run(made, dtype, C600, **inputs), expected, rtol=1e-3)


def test_float32_lasts_until_the_next_product_and_other_readers_do_not_see_the_output():
    made = model(
        "y = Mul(x, c) h = Div(y, c) z = MatMul(h, w)",
        "float[1,1] x", c=np.float32([1e9]), w=np.float32([[3]]),
    )  # fmt: skip
    made.graph.output.add(name="z")
    loaded = load(made, SMALL, dtype="float16")
    result = tp.run(loaded.graph, {loaded.inputs["x"]: [[2]]})
    found = [(result[y].dtype, result[y].item()) for y in loaded.outputs.values()]
    assert found == [("float16", 65504), ("float16", 6)]
    assert {x.dtype.name for x in loaded.graph.tensors if x.name == "w"} == {"float16"}


@pytest.mark.parametrize(
    ("body", "c"),
    [
        ("y = Div(x, c)", [1e6]),
        ("y = Div(x, c)", [1e5, 1e6]),
        ("y = Mul(x, c)", [1e-9]),
        ("y = Mul(c, x)", [1, 1e-7]),
        ("n = Neg(x) y = PRelu(n, c)", [1e-9]),
        ("h = Mul(x, c) y = Sqrt(h)", 1e5),
        ("y = MatMul(x, c)", [[1e-9], [2e-9]]),
        ("y = MatMul(x, c)", [[1e6], [-1e6 + 8]]),
        ("h = Gemm(x, c, c) y = Div(h, c)", [[1e6]] * 2),
        ("y = Gemm<transB=1, alpha=1e-9>(x, x)", 0),
        ("m = Mul(x, c) h = Gemm<transA=1>(x, x, m) y = Div(h, m)", 1e6),
    ],
)
def test_a_constant_that_does_not_fit_is_not_clamped(body, c):
    x = np.float32([[1000, 1000]] * 2)
    made = model(body, "float[2,2] x", c=np.float32(c))
    (expected,) = onnx_runtime(made, {"x": x})
    found = run(made, "float16", x=x)
    np.testing.assert_allclose(found, expected.astype("f2"), rtol=1e-3, strict=True)


@pytest.mark.parametrize(
    ("body", "c"),
    [
        ("y = Add(x, c)", 1e-12),
        ("y = Add(x, c)", [1e-12, -np.inf]),
        ("y = Mul(x, c)", 1e-5),
        ("y = Mul(x, c)", [0, 65504]),
        ("y = MatMul(x, c)", [[1e-12], [1]]),
    ],
)
def test_other_constants_add_no_float32(body, c):
    loaded = load(model(body, "float[2] x", c=np.float32(c)), SMALL, dtype="float16")
    assert {x.dtype.name for x in loaded.graph.tensors} == {"float16"}


def test_a_mean_over_a_length_that_does_not_fit():
    body = "s = Shape(x) n = Cast<to=1>(s) t = ReduceSum(x) y = Div(t, n)"
    y = run(model(body, "float[100000] x"), "float16", x=np.full(100_000, 0.5))
    np.testing.assert_allclose(y, [0.5], rtol=1e-3)


@pytest.mark.parametrize(("body", "answer"), [("Identity(f)", 65504), ("Sqrt(f)", 316.25)])
def test_an_integer_that_does_not_fit_casts_as_a_constant_does(body, answer):
    body = f"f = Cast<to=1>(n) y = {body}"
    assert run(model(body, "int64[1] n"), "float16", n=[100_000]) == answer
    assert run(model(body, n=[100_000]), "float16") == answer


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
}


@pytest.mark.parametrize("dtype", NARROW[:2])
@pytest.mark.parametrize("c", [-1e9, 1e-12])
@pytest.mark.parametrize("source", SOURCES)
def test_constants_stay_finite_and_not_zero(source, c, dtype):
    opset, body = SOURCES[source]
    arrays = {"array": [c], "scalar": c}
    floats = {name: np.float32(values) for name, values in arrays.items()}
    others = {"wide": [c], "shape": [3], "widths": [0, 1, 0, 0]}
    made = model(body.format(c=c), "float[1,1] x", opset, **floats, **others)
    y = run(made, dtype, C600, x=[[0]])
    assert y.flat[0] == (
        ml_dtypes.finfo(y.dtype).min if c < 0 else ml_dtypes.finfo(dtype).smallest_subnormal
    )


@pytest.mark.parametrize(("dtype", "least"), [("float16", -np.inf), ("float8_e4m3fnuz", -240)])
def test_an_infinity_is_kept_where_the_type_has_one(dtype, least):
    made = model("y = Add(x, c)", "float[2] x", c=np.float32([-np.inf, 0]))
    assert run(made, dtype, C600, x=[0, 0]).tolist() == [least, 0]


def test_an_infinity_outlasts_saturation():
    made = model("y = Add(x, c)", "float[2] x", c=np.float32([-np.inf, -1e9]))
    assert run(made, "float16", x=[0, 0]).tolist() == [-np.inf, -65504]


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


@pytest.mark.parametrize(("own", "dtype"), [("float16", None), ("float32", "float16")])
def test_a_batch_norm_whose_scale_and_shift_nearly_cancel(own, dtype):
    given = {"one": 1, "zero": 0, "mean": 1000, "variance": 0.01}
    made = model(
        "y = BatchNormalization(x, one, zero, mean, variance)", f"{own.removesuffix('32')}[2,1] x",
        15, **{name: np.array([value], own) for name, value in given.items()},
    )  # fmt: skip
    x = np.array([[1000], [1001]], own)
    (expected,) = onnx_runtime(made, {"x": x})
    np.testing.assert_allclose(run(made, dtype, x=x), expected.astype("f2"), 1e-3, strict=True)
    assert len(tp.simulate(load(made, SMALL, dtype=dtype).graph).steps) == 1


@pytest.mark.parametrize("shape", [(), (1,), (40,), (24, 1), (1, 40), (24, 40)])
@pytest.mark.parametrize(
    ("gemm", "size"),
    [
        ("Gemm<alpha=0.125>(x, w)", 0),
        ("Gemm(x, w, c)", -6e4),
        ("Gemm<alpha=2.0, beta=3.0>(x, w, c)", -5e4),
    ],
)
def test_a_gemm_rounds_once(gemm, size, shape):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(16, 20, lengths).astype("f2") for lengths in [(24, 256), (256, 40)])
    c = np.array(size * rng.uniform(0.9, 1, shape), "f2")
    wide = model(f"y = {gemm}", "float[24,256] x", w=w.astype("f4"), c=c.astype("f4"))
    (expected,) = onnx_runtime(wide, {"x": x.astype("f4")})
    found = run(model(f"y = {gemm}", "float16[24,256] x", w=w, c=c), x=x)
    np.testing.assert_array_equal(found, expected.astype("f2"), strict=True)


def test_float8_products_are_float16_until_the_next_product():
    w, b = np.full((8, 1), 8, "f4"), np.float32([-16])
    made = model("y = MatMul(x, w)", "float[1,8] x", w=w)
    y = run(made, "float8", C600, x=w.T)
    assert (y.dtype, y.tolist()) == ("float16", [[512]])
    body = "h = Gemm(x, w, b) i = Add(h, b) j = Div(i, four) y = MatMul(j, b)"
    made = model(body, "float[1,8] x", w=w, b=b, four=np.float32(4))
    assert run(made, "float8", C600, x=w.T).tolist() == [(512 - 32) / 4 * -16]


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("size", [300, 1e-4])
@pytest.mark.parametrize(
    "body",
    [
        "p = Mul(x, x) v = ReduceSum(p, last) s = Sqrt(v) y = Div(x, s)",
        "p = Pow(x, two) v = ReduceMean(p, last) s = Sqrt(v) y = Div(x, s)",
        "v = ReduceSumSquare(x, last) s = Sqrt(v) y = Div(x, s)",
        "p = Mul(x, x) t = Transpose(p) v = ReduceSum(t) s = Pow(v, root) y = Mul(x, s)",
        "p = Mul(x, x) t = Transpose(p) v = Add(p, t) s = Sqrt(v) y = Div(x, s)",
    ],
)
def test_squares_are_float32_up_to_their_root(body, size, fuse):
    numbers = {"two": np.float32(2), "root": np.float32(-0.5)}
    made = model(body.replace("y =", "n =") + " y = Neg(n)", "float[2,2] x", last=[-1], **numbers)
    x = np.float32([[1, -2], [3, 1]]) * np.float32(size)
    loaded = load(made, SMALL, dtype="float16", fuse=fuse)
    found = tp.run(loaded.graph, {loaded.inputs["x"]: x})[loaded.outputs["y"]]
    np.testing.assert_allclose(found, onnx_runtime(made, {"x": x})[0], rtol=3e-3)
    assert {t.dtype.name for t in loaded.graph.tensors if t.name in "ny"} == {"float16"}
