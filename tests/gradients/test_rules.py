"""Where gradients stop, and the rules at the ends of the range of floats."""

import numpy as np
import pytest

import tilepad as tp
from tilepad import ops


@pytest.fixture
def graph():
    return tp.Graph(tp.Target.mk2(tiles_per_ipu=4))


@pytest.mark.parametrize(
    "dtype", ["float64", "float32", "float16", "complex64", "int32", "int8", "bool"]
)
def test_stop_gradient_keeps_values_and_type(graph, dtype):
    values = np.array([[0, 1, -3]]).astype(dtype)
    y = ops.stop_gradient(graph.add_constant(values))
    np.testing.assert_array_equal(tp.run(graph)[y], values, strict=True)
    assert tp.simulate(graph).cycles > 0


def test_stop_gradient_is_a_constant_at_every_order(graph):
    x = graph.add_constant(np.float32([1, 2, 3]))
    (first,) = tp.grad(ops.sum(x * x * ops.stop_gradient(x)), [x])
    (second,) = tp.grad(ops.sum(first), [x])
    result = tp.run(graph)
    assert (result[first].tolist(), result[second].tolist()) == ([2, 8, 18], [2, 4, 6])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_no_gradient_passes_through_running_statistics(graph, dtype):
    x = graph.add_constant(np.array([[1], [3]], dtype))
    mean, variance = (graph.add_variable((1,), dtype) for _ in range(2))
    ops.batch_norm(x, mean, variance, training=True)
    (dx,) = tp.grad(ops.sum(ops.batch_norm(x, mean, variance)), [x])
    found = tp.run(graph, {mean: [0], variance: [1]})[dx]
    np.testing.assert_allclose(found, np.full((2, 1), (0.9 + 0.1 * 2) ** -0.5), rtol=2e-3)


def test_the_sum_in_the_gradient_of_log_softmax_may_pass_the_range_of_float16(graph):
    x = graph.add_constant(np.zeros(70, "float16"))
    (dx,) = tp.grad(ops.log_softmax(x, 0), [x], np.full(70, 1000, "float16"))
    np.testing.assert_allclose(tp.run(graph)[dx], 0, atol=4)


def test_the_difference_in_the_gradient_of_softmax_may_pass_the_range_of_float16(graph):
    x = graph.add_constant(np.log(np.float16([1, 3])))
    (dx,) = tp.grad(ops.softmax(x, 0), [x], np.float16([60000, -60000]))
    np.testing.assert_allclose(tp.run(graph)[dx], [22500, -22500], rtol=4e-3)


@pytest.mark.parametrize(("ours", "theirs"), [("relu", "relu"), ("max", "amax"), ("min", "amin")])
def test_the_gradient_at_nan_is_pytorchs(graph, ours, theirs):
    torch = pytest.importorskip("torch")
    values, axis = np.float32([[1, np.nan, -1], [2, 2, 0]]), () if ours == "relu" else (1,)
    x, twin = graph.add_constant(values), torch.tensor(values, requires_grad=True)
    (dx,) = tp.grad(ops.sum(getattr(ops, ours)(x, *axis)), [x])
    getattr(torch, theirs)(twin, *axis).sum().backward()
    np.testing.assert_array_equal(tp.run(graph)[dx], twin.grad)


def test_a_torch_tensor_that_needs_a_gradient_is_not_taken_for_an_array(graph):
    x = pytest.importorskip("torch").ones(3, requires_grad=True)
    for call in (lambda: tp.pad(x, 1, "mean"), lambda: tp.pad_backward(x, 1, "edge")):
        with pytest.raises(tp.errors.ArgumentTypeError, match="requires a gradient"):
            call()
    with pytest.raises(tp.errors.TilepadError, match="detach"):
        graph.add_constant(x)
