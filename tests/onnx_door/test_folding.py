"""Nodes whose inputs are constants."""

import tracemalloc

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch.nn import functional

import tilepad as tp
from tests.onnx_door.models import SMALL, model, onnx_runtime, run
from tilepad.onnx import Backend, load

X = np.random.default_rng(0).standard_normal((1, 2, 3, 4), "f4")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_an_old_softmax_runs_over_all_the_later_axes(dtype):
    y = run(model("y = Softmax<axis=1>(c)", opset=11, c=np.zeros((1, 2, 3), dtype)))
    np.testing.assert_array_equal(y, np.full((1, 2, 3), 1 / 6, dtype), strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_an_old_batch_normalization_uses_the_given_mean(dtype):
    c, one, zero = (np.array(values, dtype) for values in ([[10], [30]], [1], [0]))
    made = model("y = BatchNormalization(c, one, zero, zero, one)", "", 9, c=c, one=one, zero=zero)
    np.testing.assert_allclose(run(made), [[10], [30]], rtol=1e-4)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (10, "y = Resize(c, scales)"),
        (10, 'y = Resize<mode="linear">(c, scales)'),
        (9, 'y = Upsample<mode="linear">(c, scales)'),
        (19, 'y = Resize<mode="cubic">(c, , scales)'),
        (9, "y = LogSoftmax<axis=1>(c)"),
        (11, "y = Hardmax<axis=2>(c)"),
        (9, "values, y = TopK<k=2>(c)"),
        (19, "parts = SplitToSequence<axis=3>(c, lengths) y = SequenceAt(parts, one)"),
        (
            19,
            's = Constant<value_strings=["1.5", "2"]>() t = Concat<axis=0>(s, s) y = Cast<to=1>(t)',
        ),
        (19, "b = Cast<to=16>(c) h = Transpose(b) y = Cast<to=1>(h)"),
        (19, "y = Div(large, lengths)"),
        (19, "y = Sub(large, lengths)"),
        (19, "d = Add(tiny, whole) e = Sub(d, whole) y = Div(e, tiny)"),
    ],
)
def test_any_op_folds_in_any_type(opset, body):
    made = model(
        body, "", opset, c=X, scales=np.float32([1, 1, 2, 1.5]), lengths=[1, 3], one=1,
        large=[2**62 + 1, -(2**62) - 1], tiny=2.0**-40, whole=1.0,
    )  # fmt: skip
    (expected,), found = onnx_runtime(made, {}), run(made)
    assert (found.dtype, found.shape, load(made).op_types) == (expected.dtype, expected.shape, {})
    if found.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, atol=1e-5)
    else:
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("body", "in_pytorch"),
    [
        ("y = AveragePool<kernel_shape=[2,3]>(c)", lambda c: functional.avg_pool2d(c, (2, 3), 1)),
        (
            "y = ConvTranspose<strides=[2,2]>(c, w)",
            lambda c: functional.conv_transpose2d(c, c[0, :, None], None, 2),
        ),
        ("y = Erf(c)", torch.erf),
        ("y = Gelu(c)", functional.gelu),
        ('y = Gelu<approximate="tanh">(c)', lambda c: functional.gelu(c, approximate="tanh")),
        ("y = HardSwish(c)", functional.hardswish),
        (
            "y = LayerNormalization<epsilon=0.5>(c, row)",
            lambda c: functional.layer_norm(c, [4], c[0, 0, 0], None, 0.5),
        ),
        ("y = Mul(c, huge)", lambda c: c * 1e300),
    ],
)
def test_float64_folds_to_its_own_precision(body, in_pytorch):
    c = np.random.default_rng(0).standard_normal((1, 2, 3, 4))
    found = run(model(body, "", 20, c=c, w=c[0, :, None], row=c[0, 0, 0], huge=1e300))
    np.testing.assert_allclose(found, in_pytorch(torch.tensor(c)).numpy(), rtol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        *((opset, "y = QuantizeLinear(far, half, zero)") for opset in (10, 13, 21)),
        (13, "y = QuantizeLinear(far, tiny)"),
        (13, "y = QuantizeLinear<axis=0>(far, scales, zeros)"),
        (21, "y = QuantizeLinear<block_size=3>(far, blocks)"),
        *((opset, "y = DequantizeLinear(bytes, half, zero)") for opset in (10, 13, 18)),
        (13, "y = DequantizeLinear<axis=0>(bytes, scales, zeros)"),
        *((opset, "y = OneHot(indices, depth, scales)") for opset in (9, 11)),
        (11, "y = OneHot(scales, fraction, scales)"),
        (13, "y = QLinearMatMul(bytes, half, zero, bytes, half, zero, tiny, zero)"),
        (13, "y = QLinearConv(image, half, zero, image, half, zero, small, zero)"),
    ],
)
def test_what_the_reference_evaluator_would_misread(opset, body):
    floats = {
        "far": [[1e10, np.inf, 2.5, -1e10], [-np.inf, 3e9, 7, 1e4]], "half": 0.5, "tiny": 1e-4,
        "small": 0.01, "scales": [1e-9, 2.5], "blocks": [[1e-9, 1e9], [1, 100]], "fraction": [3.5],
    }  # fmt: skip
    made = model(
        body, "", opset, **{name: np.float32(values) for name, values in floats.items()},
        bytes=np.int8([[-128, 5], [9, 127]]), image=np.int8([[[100, -90]]]), zero=np.int8(3),
        zeros=np.int8([3, -4]), indices=[1, 2], depth=[3],
    )  # fmt: skip
    np.testing.assert_array_equal(run(made), onnx_runtime(made, {})[0], strict=True)


@pytest.mark.parametrize(
    ("body", "c", "last"),
    [("y = CumSum(c, axis)", [1] * 3000, 3000), ("y = ReduceL2(c)", [300, 400], 500)],
)
def test_any_op_on_narrow_constants_rounds_once(body, c, last):
    y = run(model(body, c=np.float16(c), axis=0))
    assert (y.dtype, y[-1]) == ("float16", last)


def test_bfloat16_folds_with_our_own_ops():
    made = model("b = Cast<to=16>(c) s = Softmax(b) y = Cast<to=1>(s)", c=np.zeros(4096, "f4"))
    assert set(run(made).tolist()) == {1 / 4096}


def test_a_model_is_folded_before_it_is_narrowed():
    made = model("d = Sub(a, b) y = Add(x, d)", "double[1] x", a=[1e12 + 1], b=[1e12])
    assert run(made, "float16", x=[2]).tolist() == [3]


def test_a_sparse_constant():
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(np.float32([5, 7]), "c"),
        numpy_helper.from_array(np.int64([1, 2])),
        [2, 2],
    )
    made = model("y = Add(x, c)", "float[1] x")
    made.graph.sparse_initializer.append(sparse)
    assert run(made, x=[1]).tolist() == [[1, 6], [8, 1]]


BRANCHES = """If(flag) <
    then_branch = t () => (float[2] r) <float[2] c = {%d, 2}> { h = Mul(x, c) r = Relu(h) },
    else_branch = e () => (float[2] r) { r = Neg(x) }>"""


@pytest.mark.parametrize(
    ("flag", "answer", "layers"),
    [(True, [8, 0], ["Mul", "Relu"] * 2), (False, [-2, 2], ["Neg"] * 2)],
)
def test_an_if_on_a_constant_is_its_branch(flag, answer, layers):
    body = f"flag = Not(other) a = {BRANCHES % 3} b = {BRANCHES % 5} y = Add(a, b)"
    made = model(body, "float[2] x", other=not flag)
    assert run(made, x=[1, -1]).tolist() == answer
    assert list(load(made).op_types.values()) == [*layers, "Add"]


def test_an_if_on_an_input_needs_the_backend():
    made = model(f"y = {BRANCHES % 3}", "float[2] x, bool flag")
    with pytest.raises(tp.TilepadError, match="only at run time"):
        load(made)
    prepared = Backend.prepare(made, target=SMALL)
    assert [prepared.run([[1, -1], flag])[0].tolist() for flag in (True, False)] == [
        [3, 0],
        [-1, 1],
    ]


def test_a_loop_is_not_left_to_the_reference_evaluator():
    body = """y = Loop(three, yes) <body = b (int64 i, bool go) => (bool on, int64 each) {
        on = Identity(go) each = Identity(i) }>"""
    with pytest.raises(tp.TilepadError, match="'Loop'"):
        load(model(body, three=3, yes=True))


def test_the_backend_takes_a_constant_of_shape_at_run_time():
    made = model("y = ConstantOfShape(shape)", "int64[2] shape")
    assert Backend.run_model(made, [[1, 2]])[0].tolist() == [[0, 0]]


def test_uniform_weights_are_never_expanded():
    body = """a = ConstantOfShape<value = double[1] {2}>(shape) b = Cast<to=1>(a) c = Mul(b, half)
        d = Transpose(c) w = Reshape(d, shape) y = MatMul(x, w)"""
    small, large = (
        model(body, f"float[1,{n}] x", shape=[n, n], half=np.float32(0.25)) for n in (2, 4096)
    )
    assert run(small, x=[[1, 2]]).tolist() == [[1.5, 1.5]]
    tracemalloc.start()
    load(large, dtype="float16")
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 4096**2


@pytest.mark.parametrize(
    "chain",
    [
        "w = Cast<to=1>(half)",
        "w = Transpose(single)",
        "a = Reshape(half, shape) b = Cast<to=1>(a) w = Mul(b, scale)",
        "a = Sqrt(wide) w = Cast<to=1>(a)",
        "w = DequantizeLinear(bytes, scale)",
        "a = Gather(single, rows) w = Concat<axis=0>(a, a)",
    ],
)
def test_a_chain_on_absent_data_costs_the_same(tmp_path, chain):
    w = np.random.default_rng(0).uniform(1, 9, (64, 64))
    weights = {"half": w.astype("f2"), "single": w.astype("f4"), "wide": w, "bytes": w.astype("i1")}
    small = {"shape": [64, -1], "scale": np.float32(2), "rows": np.arange(32)}
    made = model(f"{chain} y = MatMul(x, w)", "float[8,64] x", **weights, **small)
    onnx.save(made, tmp_path / "net.onnx", save_as_external_data=True, location="data")
    present = load(tmp_path / "net.onnx", SMALL)
    (tmp_path / "data").unlink()
    absent = load(tmp_path / "net.onnx", SMALL)
    assert absent.op_types == present.op_types == {"y": "MatMul"}
    assert tp.simulate(absent.graph).cycles == tp.simulate(present.graph).cycles
    with pytest.raises(tp.TilepadError, match="'w'"):
        tp.run(absent.graph, {absent.inputs["x"]: np.ones((8, 64))})
