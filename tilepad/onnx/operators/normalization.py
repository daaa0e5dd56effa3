"""Normalisations and Softmax. Narrow floats are worked on in float32, and rounded once."""

import math
from collections.abc import Iterable

import numpy as np

from tilepad import ops
from tilepad.api.padding import pad
from tilepad.dtypes import FLOAT32
from tilepad.errors import ModelError, ShapeError
from tilepad.graph import Tensor
from tilepad.mapping import Like, MappingMethod
from tilepad.onnx.node import Node, UnsupportedError
from tilepad.onnx.precision import as_type, largest, narrowed, saturated, widened
from tilepad.onnx.reading import dtype_of
from tilepad.onnx.registry import register
from tilepad.onnx.weights import Absent
from tilepad.views.nodes import Shape
from tilepad.views.spelling import as_axis


def softmax(x: Tensor, axis: int) -> Tensor:
    if not x.size:
        return x
    wide = widened(x)
    powers = ops.exp(wide - ops.max(wide, axis, keepdims=True))
    return as_type(powers / ops.sum(powers, axis, keepdims=True), x.dtype)


def batch_norm(
    x: Tensor, gain: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, epsilon: float
) -> Tensor:
    wide = widened(x)
    gain, bias, mean, variance = (as_type(t, wide.dtype) for t in (gain, bias, mean, variance))
    scale = gain / ops.sqrt(variance + epsilon)
    return as_type(_scaled(wide, scale, bias - mean * scale), x.dtype)


def instance_norm(x: Tensor, gain: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    wide = widened(x)
    gain, bias = (_by_channel(as_type(t, wide.dtype), x) for t in (gain, bias))
    _, centred, deviation = _moments(wide, range(2, x.ndim), epsilon)
    return as_type(ops.multiply_add(centred, gain / deviation, bias), x.dtype)


def layer_norm(
    x: Tensor, gain: Tensor, bias: Tensor | None, axes: Iterable[int], epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and in float32 the mean and the inverse of the standard deviation."""
    wide = widened(x)
    mean, centred, deviation = _moments(wide, axes, epsilon)
    inverse = 1 / deviation
    factors = centred * inverse, as_type(gain, wide.dtype)
    bias = None if bias is None else as_type(bias, wide.dtype)
    y = ops.multiply(*factors) if bias is None else ops.multiply_add(*factors, bias)
    return as_type(y, x.dtype), mean, inverse


def local_response_norm(x: Tensor, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    if size < 1 or x.ndim < 2:
        raise ShapeError(f"cannot sum {size} channels at a time of {x.label}, of shape {x.shape}")
    if not x.size:
        return x
    wide = widened(x)
    squares = pad(
        wide * wide, {1: ((size - 1) // 2, size // 2)}, mapping_method=MappingMethod.LOCAL
    )
    weights = np.full((size, *[1] * (x.ndim - 2)), alpha / size)
    sums = ops.stencil(squares, weights, mapping=Like(wide))
    return as_type(wide / (sums + bias) ** beta, x.dtype)


def _moments(x: Tensor, axes: Iterable[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, `x` less that, and the standard deviation."""
    axes = tuple(axes)
    mean = ops.mean(x, axes, keepdims=True)
    centred = x - mean
    return mean, centred, ops.sqrt(ops.mean(centred * centred, axes, keepdims=True) + epsilon)


def _scaled(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return ops.multiply_add(x, _by_channel(scale, x), _by_channel(shift, x))


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(*values.shape, *[1] * (x.ndim - 1 - values.ndim))


@register("Softmax")
def _softmax(node: Node) -> Tensor:
    x = node.tensor(0)
    axis = as_axis(node.setting("axis", default=-1 if node.opset >= 13 else 1), x.ndim, x.label)
    if node.opset >= 13:
        return softmax(x, axis)
    # Before that, it ran over all the axes from this one on.
    rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    return softmax(rows, 1).reshape(x.shape)


@register("BatchNormalization")
def _batch_normalization(node: Node) -> Tensor:
    if node.setting("training_mode", default=0) or any(node.output_names[1:]):
        raise UnsupportedError("training mode is not supported")
    x, given = node.tensor(0), node.values[1:]
    _check_parameters(
        node, (x.shape[1:2] if node.setting("spatial", default=1) else x.shape[1:]) or (1,)
    )
    if any(isinstance(value, Tensor) for value in given):
        gain, bias, mean, variance = map(node.tensor, range(1, 5))
        return batch_norm(x, gain, bias, mean, variance, _epsilon(node))
    names = f"{node.name}: scale", f"{node.name}: shift"
    if any(isinstance(value, Absent) for value in given):
        absent = (node.weights.tensor(name, Absent(node.shape(1), x.dtype)) for name in names)
        return _scaled(x, *(as_type(t, x.dtype) for t in absent))
    gains, biases, means, variances = (node.constant(i).astype(np.float64) for i in range(1, 5))
    scales = gains / np.sqrt(variances + _epsilon(node))
    folded = np.stack([scales, biases - means * scales])
    if np.any(np.isfinite(folded) & (abs(folded) > largest(node.weights.dtype(x.dtype)))):
        # A clamped scale or shift would spoil results that are themselves in range.
        scale, shift = map(x.graph.add_constant, narrowed(folded, FLOAT32))
        y = _scaled(widened(x), scale, shift)
        return as_type(y, x.dtype) if node.weights.float_dtype is None else saturated(y, x.dtype)
    placed = map(node.weights.tensor, names, narrowed(folded, x.dtype))
    return _scaled(x, *(as_type(t, x.dtype) for t in placed))


@register("InstanceNormalization")
def _instance_normalization(node: Node) -> Tensor:
    x = node.tensor(0)
    if x.ndim < 3:
        raise ModelError(f"{x.label}, of shape {x.shape}, has no axes after batch and channels")
    _check_parameters(node, x.shape[1:2])
    return instance_norm(x, node.tensor(1), node.tensor(2), _epsilon(node))


@register("LayerNormalization")
def _layer_normalization(node: Node) -> list[Tensor]:
    x = node.tensor(0)
    node.check_broadcasts(1, x.shape)
    node.check_broadcasts(2, x.shape)
    axes = range(as_axis(node.setting("axis", default=-1), x.ndim, x.label), x.ndim)
    gain, bias = node.tensor(1), node.tensor(2) if node.has(2) else None
    y, *statistics = layer_norm(x, gain, bias, axes, _epsilon(node))
    dtype = node.weights.dtype(dtype_of(node.setting("stash_type", default=1)))
    wanted = zip(statistics, node.output_names[1:], strict=False)
    return [y, *(as_type(t, dtype) if name else t for t, name in wanted)]


@register("LRN")
def _lrn(node: Node) -> Tensor:
    defaults = {"alpha": 1e-4, "beta": 0.75, "bias": 1.0}
    options = {name: node.setting(name, default=value) for name, value in defaults.items()}
    return local_response_norm(node.tensor(0), node.setting("size"), **options)


def _epsilon(node: Node) -> float:
    return float(node.setting("epsilon", default=1e-5))


def _check_parameters(node: Node, shape: Shape) -> None:
    """All the inputs after the first have a value for each channel."""
    for i, name in enumerate(node.input_names[1:], 1):
        if node.shape(i) != shape:
            raise ModelError(f"its input {name!r} has shape {node.shape(i)}, and not {shape}")
