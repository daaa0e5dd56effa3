"""The ops that are composed from others, against PyTorch."""

import inspect

import numpy as np
import pytest
import torch
from torch.nn import functional

import tilepad as tp
from tests.internals import buffer_of, program_of
from tilepad.mapping import Blocks, Like, Linear, MappingMethod

TARGET = tp.Target.mk2(tiles_per_ipu=4)
THEIRS = {"resize": "interpolate"}


def floats(rng, *shape):
    """Values that float16 holds exactly."""
    return rng.standard_normal(shape).astype("f2").astype("f4")


def maybe(rng, *shape):
    return floats(rng, *shape) if rng.integers(3) else None


def numbers(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def image(rng, channels=None, ranks=(0, 3)):
    space = numbers(rng, 1, 5, rng.integers(ranks[0], ranks[1] + 1))
    return floats(rng, rng.integers(2, 4), channels or rng.integers(1, 7), *space)


def softmax(rng):
    x = image(rng) * 32
    return x, int(rng.integers(-x.ndim, x.ndim))


def layer_norm(rng):
    x = image(rng)
    shape = x.shape[rng.integers(x.ndim) :]
    return x, shape, maybe(rng, *shape), maybe(rng, *shape), rng.uniform(0.01, 1)


def rms_norm(rng):
    x, shape, weight, _, eps = layer_norm(rng)
    return x, shape, weight, eps


def group_norm(rng):
    groups, members = numbers(rng, 1, 3, 2)
    x = image(rng, groups * members)
    return x, groups, maybe(rng, x.shape[1]), maybe(rng, x.shape[1]), rng.uniform(0.01, 1)


def batch_norm(rng):
    x, training = image(rng), bool(rng.integers(2))
    running = [None, None] if training else abs(floats(rng, 2, x.shape[1]))
    parameters = maybe(rng, x.shape[1]), maybe(rng, x.shape[1])
    return x, *running, *parameters, training, 0.1, rng.uniform(0.01, 1)


def local_response_norm(rng):
    return image(rng, ranks=(1, 3)), int(rng.integers(1, 7)), *rng.uniform(0.5, 2, 3)


def conv_transpose(rng):
    groups, inputs, outputs = numbers(rng, 1, 3, 3)
    x = image(rng, groups * inputs, (1, 3))
    kernel, stride, dilation = rng.integers(1, 4 if x.ndim > 3 else 9, (3, x.ndim - 2))
    whole = (np.array(x.shape[2:]) - 1) * stride + (kernel - 1) * dilation + 1
    widths = rng.integers((whole + 1) // 2), rng.integers(np.maximum(stride, dilation))
    w, bias = floats(rng, x.shape[1], outputs, *kernel), maybe(rng, groups * outputs)
    return x, w, bias, stride.tolist(), *(n.tolist() for n in widths), groups, dilation.tolist()


def resize(rng):
    rank = rng.integers(1, 4)
    x = floats(rng, 1, 2, *numbers(rng, 4, 90 // rank**2, rank))
    factors = rng.choice([0.3, 0.5, 0.6, 1, 1.1, 1.5, 1.7, 2, 7 / 3, 3], rank).tolist()
    sizes = numbers(rng, 1, 200 // rank**2, rank)
    how = [(sizes, None), (sizes[0], None), (None, factors), (None, factors[0])][rng.integers(4)]
    return x, *how, str(rng.choice(["nearest", "nearest-exact"]))


NORMS = layer_norm, rms_norm, group_norm, batch_norm, local_response_norm
DRAWS = {draw.__name__: draw for draw in (softmax, *NORMS, conv_transpose, resize)}
DRAWS["log_softmax"] = softmax


def in_pytorch(op, *arguments):
    op = f"{op}{arguments[0].ndim - 2}d" if op == "conv_transpose" else THEIRS.get(op, op)
    given = (torch.tensor(a) if isinstance(a, np.ndarray) else a for a in arguments)
    return getattr(functional, op)(*given).numpy()


def record(op, seed, dtype="float32", **options):
    """Odd seeds give the weights as Tensors, and even ones as arrays."""
    x, *rest = arguments = DRAWS[op](np.random.default_rng([seed, *op.encode()]))
    graph = tp.Graph(TARGET)
    given = (
        graph.add_constant(a.astype(dtype)) if isinstance(a, np.ndarray) and seed % 2 else a
        for a in rest
    )
    y = getattr(tp.ops, op)(graph.add_constant(x.astype(dtype)), *given, **options)
    return y, in_pytorch(op, *arguments)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("op", DRAWS)
def test_values_are_pytorchs(op, seed):
    dtype, rounding = ("float32", 1e-5) if seed % 3 else ("float16", 2**-10)
    y, expected = record(op, seed, dtype)
    assert (y.dtype, y.shape) == (dtype, expected.shape)
    np.testing.assert_allclose(tp.run(y.graph)[y], expected, rtol=rounding, atol=1e-5)


@pytest.mark.parametrize("op", sorted(set(DRAWS) - {"softmax", "log_softmax", "conv_transpose"}))
def test_arguments_are_pytorchs(op):
    ours, theirs = (
        [(p.name, p.default) for p in inspect.signature(function).parameters.values()][1:]
        for function in (getattr(tp.ops, op), getattr(functional, THEIRS.get(op, op)))
    )
    ours = [pair for pair in ours if pair[0] not in ("name", "mapping", "out")]
    assert ours == theirs[: len(ours)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("op", DRAWS)
def test_a_name_and_a_mapping(op, seed):
    y, expected = record(op, seed, name="layer", mapping=Linear(1, 1, offset=1))
    result, wanted = tp.run(y.graph), y.graph.add_variable(y.shape, mapping=Linear(1, 1, offset=1))
    np.testing.assert_allclose(result[y], expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(*(y.graph.get_tile_mapping(t).to_array() for t in (y, wanted)))
    assert y.name == "layer"
    assert {(step.name, step.origin[0]) for step in result.profile.steps} == {("layer", op)}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("op", DRAWS)
def test_default_names_differ_and_the_results_is_the_ops(op, seed):
    y, _ = record(op, seed, "float16")
    for names in (
        [each.name for each in program_of(y.graph).body],
        [x.name for x in y.graph.tensors if not x.name.startswith("constant")],
    ):
        assert len(set(names)) == len(names)
    assert y.name == f"{op}_0"
    if op not in ("resize", "conv_transpose"):  # Which give views.
        assert buffer_of(y).name == y.name


@pytest.mark.parametrize("seed", range(4))
def test_a_transposed_convolution_is_planned_by_default(seed):
    plain, _ = record("conv_transpose", seed)
    planned, _ = record("conv_transpose", seed, mapping=tp.mapping.Planned())
    assert tp.simulate(planned.graph) == tp.simulate(plain.graph)


def test_a_resize_with_a_mapping_leaves_its_input_where_it_is(graph):
    x = graph.add_variable((1, 1, 2), mapping=0)
    y = tp.ops.resize(x, 4, mapping=3)
    assert [graph.get_tile_mapping(t).to_array().max() for t in (x, y)] == [0, 3]
    assert [t.name for t in graph.tensors] == ["variable_0", "resize_0"]


def test_a_result_lies_with_its_input(graph):
    x = graph.add_variable((2, 4, 6, 6), "float16", mapping=Blocks((1, 1, 2, 2)))
    like = graph.add_variable(x.shape, mapping=Like(x))
    for y in (tp.ops.softmax(x, 1), tp.ops.group_norm(x, 2), tp.ops.local_response_norm(x, 3)):
        assert graph.get_tile_mapping(y) == graph.get_tile_mapping(like)


def test_a_resize_is_a_view():
    y, _ = record("resize", 0, name="larger")
    assert (y.name, len(tp.simulate(y.graph).steps)) == ("larger", 0)


def test_training_moves_the_running_statistics(graph):
    rng = np.random.default_rng(0)
    x, start = floats(rng, 4, 3, 5), abs(floats(rng, 2, 3))
    running, theirs = graph.add_variable((2, 3)), torch.tensor(start)
    y = tp.ops.batch_norm(graph.add_constant(x), *running, training=True, momentum=0.3)
    expected = functional.batch_norm(torch.tensor(x), *theirs, training=True, momentum=0.3)
    result = tp.run(graph, {running: start})
    np.testing.assert_allclose(result[y], expected, atol=1e-5)
    np.testing.assert_allclose(result[running], theirs, atol=1e-5)


def test_sums_are_kept_in_float32(graph):
    x = graph.add_constant(np.float16([[[300, -300] * 40_000]]))
    normalised = [tp.ops.layer_norm(x, 80_000), tp.ops.group_norm(x, 1)]
    normalised.append(tp.ops.batch_norm(x, None, None, training=True))
    logarithms = tp.ops.log_softmax(abs(x), 2)
    result = tp.run(graph)
    assert [result[y][0, 0, :2].tolist() for y in normalised] == [[1, -1]] * 3
    assert result[logarithms][0, 0, 0] == np.float16(-np.log(80_000))


W = np.ones((4, 1, 3))
REFUSALS = [
    (lambda x: tp.ops.resize(x, scale_factor=0.01), "leaves none of the 5 elements along axis 2"),
    (lambda x: tp.ops.resize(x, scale_factor=0.19, mode="linear"), "leaves none"),
    (lambda x: tp.ops.softmax(x, 3), "axis 3"),
    (lambda x: tp.ops.softmax(x, None), "whole number"),
    (lambda x: tp.ops.softmax(np.ones(3), 0), "needs a Tensor"),
    (lambda x: tp.ops.softmax(x, 0, name=3), "string"),
    (lambda x: tp.ops.softmax(x, 0, mapping=Blocks((9, 9))), "Blocks"),
    (lambda x: tp.ops.layer_norm(x, 4), "normalized_shape"),
    (lambda x: tp.ops.layer_norm(x, 5, np.ones(4)), "broadcast"),
    (lambda x: tp.ops.layer_norm(x, 5, None, np.ones((3, 1, 1, 5))), "broadcast"),
    (lambda x: tp.ops.group_norm(x, 3), "3 equal groups"),
    (lambda x: tp.ops.group_norm(x, 0), "0 equal groups"),
    (lambda x: tp.ops.group_norm(x, 2, bias=[1, 2]), "bias has shape"),
    (lambda x: tp.ops.group_norm(x[0, 0], 1), "batch and channels"),
    (lambda x: tp.ops.batch_norm(x, None, None), "needs running_mean"),
    (lambda x: tp.ops.batch_norm(x, [0] * 4, [1]), "running_var has shape"),
    (lambda x: tp.ops.batch_norm(x, [0] * 4, [1] * 4, training=True), "give variables"),
    (lambda x: tp.ops.batch_norm(x[:1, :, 0], None, None, training=True), "2 or more"),
    (lambda x: tp.ops.local_response_norm(x, 0), "0 channels"),
    (lambda x: tp.ops.conv_transpose(x, W[:3]), "does not suit"),
    (lambda x: tp.ops.conv_transpose(x, W, groups=3), "3 group"),
    (lambda x: tp.ops.conv_transpose(x, W, [1, 2]), "bias"),
    (lambda x: tp.ops.conv_transpose(x, W, stride=2, output_padding=2), "output_padding"),
    (lambda x: tp.ops.conv_transpose(x, W, padding=4), "leaves nothing"),
    (lambda x: tp.ops.conv_transpose(x, W, padding="same"), "widths"),
    (lambda x: tp.ops.conv_transpose(x, W, partials="float16"), "partials"),
    (lambda x: tp.ops.conv_transpose(x, W, mapping=MappingMethod.EDGE), "constant padding"),
    (lambda x: tp.ops.resize(x, 9, mode="area"), "only the modes"),
    (lambda x: tp.ops.resize(x), "size or a scale_factor"),
    (lambda x: tp.ops.resize(x, 9, 2), "not both"),
    (lambda x: tp.ops.resize(x, (9, 9)), "for each"),
    (lambda x: tp.ops.resize(x, 2.5), "whole number"),
    (lambda x: tp.ops.resize(x, scale_factor=-1), "positive"),
    (lambda x: tp.ops.resize(x, scale_factor=1e9), "limit"),
]


@pytest.mark.parametrize(("call", "words"), REFUSALS)
def test_bad_input_is_refused_and_leaves_nothing(graph, call, words):
    x = graph.add_variable((2, 4, 5))
    with pytest.raises(tp.TilepadError, match=words):
        call(x)
    assert (graph.tensors, len(tp.simulate(graph).steps)) == ((x,), 0)


def test_integers_are_refused(graph):
    with pytest.raises(tp.TilepadError, match="log_softmax needs floats"):
        tp.ops.log_softmax(graph.add_variable(4, "int32"), 0)
