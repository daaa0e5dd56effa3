"""The values of ops on chosen inputs: the published cases, each type, and the awkward shapes."""

import operator

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

import tilepad as tp
from tests.oracle import MODES, pad_array
from tilepad import ops

FLOAT8 = [ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz]


def computed(build, *arrays, chip=tp.Target.mk2):
    graph = tp.Graph(chip(tiles_per_ipu=4))
    inputs = {graph.add_variable(array.shape, array.dtype): array for array in arrays}
    y = build(*inputs)
    return tp.run(graph, inputs)[y]


def whole(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(1, 9, shape).astype(dtype)


def in_torch(function, *arrays, **options):
    return function(*map(torch.tensor, arrays), **options).numpy()


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int32", *FLOAT8])
def test_zero_padding_can_win_a_max_pool_and_its_own_cannot(dtype):
    x, chip = np.array([-1, -2, -3, -4], dtype), tp.Target.c600
    assert computed(lambda x: ops.max_pool(tp.pad(x, 1), 2), x, chip=chip).tolist() == [0, -2, 0]
    assert computed(lambda x: ops.max_pool(x, 2, padding=1), x, chip=chip).tolist() == [-1, -2, -4]


@pytest.mark.parametrize(("dtype", "lowest"), [("float32", -np.inf), ("int64", -(2**63))])
def test_a_max_pool_pads_with_the_very_lowest_value(dtype, lowest):
    x = np.full(2, lowest, dtype)
    assert_array_equal(computed(lambda x: ops.max_pool(x, 2, padding=1), x), x, strict=True)


@pytest.mark.parametrize(
    ("build", "answer"),
    [
        (lambda x: ops.avg_pool(tp.pad(x, 1), 2), [1, 2]),
        (lambda x: ops.avg_pool(tp.pad(x, 1), 2, count_include_pad=False), [1, 2]),
        (lambda x: ops.avg_pool(x, 2, padding=1), [1, 2]),
        (lambda x: ops.avg_pool(x, 2, padding=1, count_include_pad=False), [2, 4]),
    ],
)
def test_what_an_average_pool_counts(build, answer):
    assert computed(build, np.float32([2, 4])).tolist() == answer


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("length", "kernel", "stride", "dilation", "padding", "widths"),
    [
        (6, 3, 2, 1, "same", (0, 1)),
        (6, 3, 2, 1, "same_lower", (1, 0)),
        (7, 3, 2, 1, "same", (1, 1)),
        (5, 4, 1, 1, "same", (1, 2)),
        (5, 4, 1, 1, "same_lower", (2, 1)),
        (6, 3, 2, 2, "same", (1, 2)),
        (6, 3, 2, 2, "same_lower", (2, 1)),
        (8, 2, 4, 1, "same", (0, 0)),
        (2, 7, 1, 1, "same", (3, 3)),
        (6, 3, 1, 1, "valid", (0, 0)),
        (6, 3, 1, 1, [(0, 3)], (0, 3)),
        (6, 3, 2, 1, [(2, -1)], (2, -1)),
    ],
)
def test_spellings_of_a_windows_padding(length, kernel, stride, dilation, padding, widths, mode):
    x, w = whole(2, 3, length), whole(4, 3, kernel)
    padded = pad_array(x, [(0, 0), (0, 0), widths], mode)
    lowest = np.where(padded == 0, -np.inf, padded)  # Only constant padding is 0.
    window = {"stride": stride, "dilation": dilation}
    options = {"padding": padding, "padding_mode": mode, **window}
    assert_array_equal(
        computed(lambda x: ops.conv(x, w, **options), x),
        in_torch(functional.conv1d, padded, w, **window),
    )
    assert_array_equal(
        computed(lambda x: ops.max_pool(x, kernel, **options), x),
        in_torch(functional.max_pool1d, lowest, kernel_size=kernel, **window),
    )


@pytest.mark.parametrize(
    ("padding", "widths"), [((1, 2), [(1, 1), (2, 2)]), ([(0, 2), 1], [(0, 2), (1, 1)])]
)
def test_each_axis_has_its_own_widths_and_the_mode_may_be_a_padder(padding, widths):
    x, w, padder = whole(1, 2, 4, 5), whole(3, 2, 2, 3), tp.ValuePadder(7)
    padded = np.pad(x, [(0, 0), (0, 0), *widths], constant_values=7)
    y = computed(lambda x: ops.conv(x, w, padding=padding, padding_mode=padder), x)
    assert_array_equal(y, in_torch(functional.conv2d, padded, w))


GRADIENTS = {
    (2, 2): [[3, 4, 5, 6], [6, 4, 5, 21], [3, 14, 13, 6], [5, 5, 13, 13], [10, 12, 6, 8]],
    (-1, 2): [[0, 1, 2, 3], [0, 1, 2, 12], [0, 6, 6, 3], [0, 1, 7, 7], [0, 5, 7, 3]],
}


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("widths", GRADIENTS)
def test_gradients(widths, mode, dtype):
    upstream = np.arange(1, 5 + sum(widths), dtype=dtype)
    grad = computed(lambda g: tp.pad_backward(g, [widths], mode), upstream)
    assert_array_equal(grad, np.array(GRADIENTS[widths][MODES.index(mode)], dtype), strict=True)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, ()) for name in ["relu", "leaky_relu", "elu", "sigmoid", "tanh", "silu", "gelu"]),
        *((name, ()) for name in ["softplus", "negative", "abs", "sqrt", "exp", "log"]),
        ("leaky_relu", (0.3,)),
        ("elu", (1.5,)),
        *(("clip", bounds) for bounds in [(-1, 2), (None, 2), (-1, None), (2, -1)]),
    ],
)
@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-5), ("float16", 1e-3)])
def test_activations(name, arguments, dtype, rtol):
    x = np.array([*np.linspace(-6, 6, 49), -1000, -30, 30, 1000, np.nan], dtype)
    theirs = getattr(functional, name, None) or getattr(torch, name)
    answer = theirs(torch.tensor(x).double(), *arguments).to(getattr(torch, dtype)).numpy()
    y = computed(lambda x: getattr(ops, name)(x, *arguments), x)
    assert_allclose(y, answer, rtol=rtol, atol=1e-7, strict=True)


CASTS = ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize("source", CASTS)
@pytest.mark.parametrize("to", [*CASTS, "float8_e4m3fnuz", "float8_e5m2fnuz"])
def test_casts(source, to):
    values = [0, 0.3, 1, 2.5, 2.7, 19, 127.9, *([] if "uint8" in (source, to) else [-2.7])]
    x = torch.tensor(values).to(getattr(torch, source))
    y = computed(lambda x: ops.cast(x, to), x.double().numpy().astype(source))
    assert y.dtype.name == to
    assert y.astype(float).tolist() == x.to(getattr(torch, to)).double().tolist()


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow"])
@pytest.mark.parametrize("other", [2, 0.5, np.float64(3), np.array(3.0), whole(3), [[1], [2]]])
def test_operators_take_scalars_and_arrays_on_either_side(name, other):
    x, op, same = whole(2, 3), getattr(operator, name), np.float32(other)
    assert_allclose(computed(lambda x: op(x, other), x), op(x, same), rtol=1e-6, strict=True)
    assert_allclose(computed(lambda x: op(other, x), x), op(same, x), rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: abs(-a + b) * b / a - a**b,
        lambda a, b: a @ b,
        lambda a, b: a @ whole(3, 2),
        lambda a, b: whole(2, 3) @ b,
        lambda a, b: [1, 2, 3] @ b,
    ],
)
def test_a_formula_means_the_same_on_tensors_as_on_arrays(formula):
    a, b = whole(3, 3), whole(3, 3).T
    assert_allclose(computed(formula, a, b), formula(a, b), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "int64", "uint64"])
@pytest.mark.parametrize(
    ("build", "exact"),
    [
        (lambda x: x + 100, lambda x: x + 100),
        (lambda x: 1 - x * x, lambda x: 1 - x * x),
        (lambda x: x**3, lambda x: x**3),
        (lambda x: x @ x, lambda x: x @ x),
        (lambda x: ops.conv(x[None], x[..., None])[0], lambda x: x @ x),
        (lambda x: ops.max(x, 0), lambda x: x.max(0)),
        (lambda x: ops.stencil(x, [2, 0, 3]), lambda x: 2 * x[:, :1] + 3 * x[:, 2:]),
    ],
)
def test_integers_are_exact_and_wrap(build, exact, dtype):
    x, info = np.iinfo(dtype).max - whole(3, 3, dtype=dtype), np.iinfo(dtype)
    answer = (exact(x.astype(object)) - info.min) % 2**info.bits + info.min
    assert_array_equal(computed(build, x), answer.astype(dtype), strict=True)


@pytest.mark.parametrize(("dtype", "n"), [("float16", 4096), *((dtype, 64) for dtype in FLOAT8)])
@pytest.mark.parametrize(
    "total",
    [
        ops.sum,
        lambda x: ops.mean(x) * x.size,
        lambda x: ops.cast(x @ x, x.dtype),
        lambda x: ops.cast(ops.matmul(x, x, partials="float16"), x.dtype),
        lambda x: ops.cast(ops.conv(x[None, None], x[None, None]), x.dtype),
        lambda x: ops.stencil(x, np.ones(x.size)),
        lambda x: ops.avg_pool(x, x.size) * x.size,
        lambda x: tp.pad_backward(x, (0, x.size - 1), "edge"),
    ],
)
def test_narrow_floats_are_summed_wide(total, dtype, n):
    # Added one by one in their own type, these ones would stall by n / 2.
    y = computed(total, np.ones(n, dtype), chip=tp.Target.c600)
    assert (y.dtype, y.item()) == (dtype, n)


@pytest.mark.parametrize("dtype", ["float16", *FLOAT8])
def test_a_narrow_conv_is_rounded_once_after_its_bias(dtype):
    arrays = [whole(*shape, dtype=dtype) for shape in [(2, 2, 9), (5, 2, 2), (5,)]]
    answer = in_torch(functional.conv1d, *(array.astype("float32") for array in arrays))
    y = computed(ops.conv, *arrays, chip=tp.Target.c600)
    assert y.tobytes() == answer.astype("float16").tobytes()


@pytest.mark.parametrize("dtype", FLOAT8)
@pytest.mark.parametrize(
    "product", [lambda x: x @ x, lambda x: ops.conv(x[None, None], x[None, None], [0.0])]
)
def test_float8_products_are_float16(product, dtype):
    y = computed(product, np.full(128, 2, dtype), chip=tp.Target.c600)
    assert (y.dtype, y.item()) == ("float16", 512)


def test_float8_products_refuse_other_partials():
    x = tp.Graph(tp.Target.c600()).add_variable(4, "float8")
    with pytest.raises(tp.errors.DTypeError, match="always have float16 partials"):
        ops.matmul(x, x, partials="float32")


@pytest.mark.parametrize("mapping", [None, 1])
@pytest.mark.parametrize(
    ("dtype", "value", "wide"),
    [
        ("bool", True, "int32"),
        ("uint8", 200, "uint32"),
        ("int8", -100, "int32"),
        ("uint16", 60_000, "uint32"),
        ("int16", -30_000, "int32"),
        ("uint32", 7, "uint32"),
        ("int64", 2**40, "int64"),
    ],
)
def test_sums_of_bools_and_narrow_integers_widen(dtype, value, wide, mapping):
    y = computed(lambda x: ops.sum(x, mapping=mapping), np.full(100, value, dtype))
    assert (y.dtype, y.item()) == (wide, 100 * value)


UNARY = ["negative", "abs", "sqrt", "exp", "log", "relu", "leaky_relu", "elu", "sigmoid", "tanh"]
UNARY += ["silu", "gelu", "softplus"]
BINARY = ["add", "subtract", "multiply", "divide", "power", "maximum", "minimum"]


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
@pytest.mark.parametrize("name", UNARY + BINARY)
def test_elementwise_ops_on_empty_and_rank_0_tensors(name, shape):
    arrays = [whole(*shape)] * (1 + (name in BINARY))
    theirs = getattr(functional, name, None) or getattr(torch, name.replace("power", "pow"))
    y = computed(getattr(ops, name), *arrays)
    assert_allclose(y, in_torch(theirs, *arrays), rtol=1e-6, strict=True)


@pytest.mark.parametrize("mapping", [None, 3])
@pytest.mark.parametrize(
    ("name", "shapes", "arguments", "answer"),
    [
        *((name, [()], (), 2) for name in ["sum", "mean", "max", "min", "copy"]),
        ("clip", [()], (0, 1), 1),
        ("cast", [()], ("float32",), 2),
        ("stencil", [()], (3,), 6),
        ("pad_backward", [()], (0, "edge"), 2),
        ("copy", [(0, 2)], (), np.zeros((0, 2))),
        ("clip", [(0,)], (0, 1), []),
        ("cast", [(0,)], ("float32",), []),
        ("add", [(0, 1), (3,)], (), np.zeros((0, 3))),
        ("sum", [(0, 2)], (), 0),
        ("sum", [(0, 2)], (0,), [0, 0]),
        ("mean", [(0, 2)], (0,), [np.nan] * 2),
        *((name, [(0, 2)], (1,), []) for name in ["sum", "mean", "max", "min"]),
        ("stencil", [(0, 5)], ([1, 1],), np.zeros((0, 4))),
        ("matmul", [(2, 0), (0, 3)], (), np.zeros((2, 3))),
        ("matmul", [(0, 2), (2, 3)], (), np.zeros((0, 3))),
        ("matmul", [(0, 2, 2), (2, 3)], (), np.zeros((0, 2, 3))),
        ("matmul", [(0,), (0,)], (), 0),
        ("conv", [(0, 2, 5), (3, 2, 2)], (), np.zeros((0, 3, 4))),
        ("conv", [(1, 2, 5), (0, 2, 2)], (), np.zeros((1, 0, 4))),
        ("conv", [(1, 0, 5), (3, 0, 2), (3,)], (), np.full((1, 3, 4), 2)),
        ("max_pool", [(0, 2, 4)], (2,), np.zeros((0, 2, 2))),
        ("avg_pool", [(1, 0, 4)], (2,), np.zeros((1, 0, 2))),
        ("pad_backward", [(2,)], (1, "constant"), []),
        ("pad_backward", [(0,)], (-1, "edge"), [0, 0]),
    ],
)
def test_other_ops_on_empty_and_rank_0_tensors(name, shapes, arguments, answer, mapping):
    op = getattr(ops, name, None) or getattr(tp, name)
    twos = [np.full(shape, 2, "float32") for shape in shapes]
    y = computed(lambda *tensors: op(*tensors, *arguments, mapping=mapping), *twos)
    assert_array_equal(y, np.float32(answer), strict=True)


@pytest.mark.parametrize("mapping", [tp.mapping.Blocks(), tp.mapping.Planned()])
def test_channels_last_is_a_transposed_view(graph, mapping):
    data = whole(2, 6, 7, 3), whole(3, 3, 3, 5)
    x, w = (graph.add_variable(array.shape, mapping=mapping) for array in data)
    y = ops.conv(x.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1), padding="same")
    y = ops.copy(ops.max_pool(y, 2).transpose(0, 2, 3, 1))
    first = data[0].transpose(0, 3, 1, 2), data[1].transpose(3, 2, 0, 1)
    answer = in_torch(
        lambda x, w: functional.max_pool2d(functional.conv2d(x, w, padding=1), 2), *first
    )
    assert_array_equal(tp.run(graph, {x: data[0], w: data[1]})[y], answer.transpose(0, 2, 3, 1))
