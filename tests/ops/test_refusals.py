"""What ops refuse, how they say so, and that the graph is then as it was."""

import contextlib

import numpy as np
import pytest

import tilepad as tp
from tests.internals import program_of
from tilepad import errors, ops
from tilepad.graph import recorder_of

NEED_FLOATS = [
    *(ops.mean, ops.sqrt, ops.exp, ops.log, ops.tanh, ops.sigmoid, ops.silu, ops.gelu, ops.elu),
    *(ops.softplus, lambda x: x / 2, lambda x: ops.avg_pool(x, 2)),
]
ARITHMETIC = [
    *(ops.sum, ops.max, ops.relu, lambda x: x + 1, lambda x: x @ x, lambda x: ops.conv(x, x)),
    lambda x: ops.max_pool(x, 2),
    lambda x: ops.stencil(x, [1, 1]),
    lambda x: tp.pad_backward(x, 1, "edge"),
]


@contextlib.contextmanager
def refused(graph, error, match=None):
    def state():
        names = [
            recorder_of(graph).name_for(None, stem)
            for stem in ("constant", "add", "conv", "matmul")
        ]
        return graph.tensors, program_of(graph).body, names, tp.simulate(graph)

    before = state()
    with pytest.raises(error, match=match):
        yield
    assert state() == before


@pytest.mark.parametrize(
    ("op", "dtype", "cast"),
    [
        *((op, dtype, "float32") for op in ARITHMETIC for dtype in ("float64", "bfloat16")),
        *((op, "float8_e4m3fnuz", "float16") for op in ARITHMETIC),
        *((op, "int32", "float32") for op in NEED_FLOATS),
        (lambda x: x << 1, "float32", "int32"),
    ],
)
def test_a_refused_type_names_a_cast_that_works(graph, op, dtype, cast):
    x = graph.add_variable((4, 4, 4), dtype, name="heat")
    with refused(graph, errors.DTypeError, f"heat.*{dtype}.*cast.*{cast}"):
        op(x)
    assert op(ops.cast(x, cast)).dtype == cast


def test_the_c600_has_only_its_own_float8s():
    graph = tp.Graph(tp.Target.c600(tiles_per_ipu=4))
    x = graph.add_variable(4, "float8_e4m3fn")
    with refused(graph, errors.DTypeError, "cast"):
        ops.add(x, x)


@pytest.mark.parametrize("op", [ops.add, ops.matmul, ops.conv])
def test_operands_share_a_type_and_a_graph(graph, op):
    x, half = (graph.add_variable((2, 2, 2), dtype) for dtype in ("float32", "float16"))
    with refused(graph, errors.DTypeError, "cast"):
        op(x, half)
    with refused(graph, errors.GraphError, "graph"):
        op(x, tp.Graph(graph.target).add_variable(x.shape))


W = np.ones((2, 4, 3))


@pytest.mark.parametrize(
    ("op", "error", "match"),
    [
        (lambda x: x + np.ones(4), errors.ShapeError, r"\(1, 4, 5\).*\(4,\)"),
        (lambda x: x @ np.ones((4, 5)), errors.ShapeError, r"\(4, 5\)"),
        (lambda x: x @ 2, errors.ShapeError, "multiply"),
        (lambda x: x[0, :2, None] @ np.ones((3, 5, 1)), errors.ShapeError, "broadcast"),
        (lambda x: ops.conv(x, W[:, :3]), errors.ShapeError, "3 input channels are not 4"),
        (lambda x: ops.conv(x, W[0]), errors.ShapeError, "axes"),
        (lambda x: ops.conv(x, W, np.ones(3)), errors.ShapeError, "bias"),
        (lambda x: ops.conv(x, W, groups=3), errors.ShapeError, "3 groups"),
        (lambda x: ops.conv(x, W, groups=0), errors.ShapeError, "0 groups"),
        (lambda x: ops.conv(x, W, stride=0), errors.ShapeError, "stride"),
        (lambda x: ops.conv(x, W, dilation=3), errors.ShapeError, "does not fit"),
        (lambda x: ops.conv(x, W, padding="full"), errors.PaddingError, "same"),
        (lambda x: ops.conv(x, W, padding_mode="mean"), errors.PaddingError, "mean"),
        (lambda x: ops.conv(x, W, padding=1, partials="float16"), errors.DTypeError, "partials"),
        (lambda x: ops.conv(x, W, padding=1, mapping=4), errors.MappingError, "4"),
        (lambda x: ops.add(x, np.ones(5), name=3), errors.ArgumentTypeError, "name"),
        (lambda x: ops.add(1, 2), errors.ArgumentTypeError, "Tensor"),
        (lambda x: ops.max_pool(x, 6), errors.ShapeError, "does not fit"),
        (lambda x: ops.max_pool(x[0, 0, 0], 1), errors.ShapeError, "kernel"),
        (lambda x: ops.stencil(x, np.ones(6)), errors.ShapeError, "does not fit"),
        (lambda x: ops.stencil(x, W[None]), errors.ShapeError, "weights"),
        (lambda x: ops.sum(x, 3), errors.AxisError, "3"),
        (lambda x: ops.sum(x, (1, -2)), errors.AxisError, None),
        (lambda x: ops.max(x[:0]), errors.ShapeError, "no max"),
        (lambda x: ops.cast(x, "complex64"), errors.DTypeError, "real"),
        (lambda x: tp.pad_backward(x, 3, "edge"), ValueError, None),
    ],
)
def test_bad_arguments(graph, op, error, match):
    x = graph.add_variable((1, 4, 5))
    with refused(graph, error, match):
        op(x)


@pytest.mark.parametrize(
    "op", [lambda x: x * 0.5, lambda x: x + 256, ops.leaky_relu, lambda x: ops.stencil(x, [0.5])]
)
def test_a_number_that_an_integer_type_cannot_hold_is_not_silently_changed(graph, op):
    x = graph.add_variable(4, "uint8")
    with refused(graph, tp.TilepadError):
        op(x)


@pytest.mark.parametrize(
    ("dtype", "op"),
    [
        ("uint8", lambda x: x * 2.0),
        ("int16", lambda x: np.ones(4) + x),
        ("uint8", lambda x: ops.stencil(x, [1.0, 2.0, 1.0])),
        ("bool", lambda x: ops.stencil(x, [1, 1, 1])),
    ],
)
def test_what_numpy_would_widen_does_not_wrap(graph, dtype, op):
    x = graph.add_variable(4, dtype)
    with refused(graph, errors.DTypeError, "cast"):
        op(x)
