"""Where gradients stop, and the rules at the ends of the range of floats."""

import numpy as np
import pytest

import tilepad as tp
from tilepad import ops


@pytest.fixture
def graph():
    return tp.Graph(tp.Target.mk2(tiles_per_ipu=4))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "int8", "bool"])
def test_stop_gradient_keeps_values_and_type(graph, dtype):
    values = np.array([[0, 1, -3]]).astype(dtype)
    y = ops.stop_gradient(graph.add_constant(values))
    np.testing.assert_array_equal(tp.run(graph)[y], values, strict=True)


def test_stop_gradient_is_a_constant_at_every_order(graph):
    x = graph.add_constant(np.float32([1, 2, 3]))
    (first,) = tp.grad(ops.sum(x * x * ops.stop_gradient(x)), [x])
    (second,) = tp.grad(ops.sum(first), [x])
    result = tp.run(graph)
    assert (result[first].tolist(), result[second].tolist()) == ([2, 8, 18], [2, 4, 6])
