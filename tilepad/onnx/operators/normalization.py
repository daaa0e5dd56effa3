"""Normalisations and Softmax."""

import math

import numpy as np

from tilepad import ops
from tilepad.api.padding import pad
from tilepad.dtypes import DType
from tilepad.errors import ModelError
from tilepad.graph import Tensor
from tilepad.mapping import Like, MappingMethod
from tilepad.onnx.node import Node
from tilepad.onnx.registry import register
from tilepad.onnx.weights import Absent, Value
from tilepad.views.spelling import as_axis


@register("BatchNormalization")
def _batch_normalization(node: Node) -> Tensor:
    if node.setting("training_mode", default=0):
        raise ModelError("training mode is not supported")
    x, epsilon = node.tensor(0), node.setting("epsilon", default=1e-5)
    given = node.values[1:5]
    if any(isinstance(value, Tensor) for value in given):
        gain, bias, mean, variance = (node.tensor(i) for i in range(1, 5))
        scale = gain / ops.sqrt(variance + epsilon)
        return _scaled(x, scale, bias - mean * scale)
    folded: tuple[Value, Value]
    if absent := [value for value in given if isinstance(value, Absent)]:
        folded = absent[0], absent[0]
    else:
        gains, biases, means, variances = (node.constant(i).astype(np.float64) for i in range(1, 5))
        scales = gains / np.sqrt(variances + epsilon)
        folded = scales.astype(x.dtype), (biases - means * scales).astype(x.dtype)
    names = f"{node.name}: scale", f"{node.name}: shift"
    return _scaled(x, *map(node.weights.tensor, names, folded))


@register("InstanceNormalization")
def _instance_normalization(node: Node) -> Tensor:
    x = _widened(node.tensor(0))
    gain, bias = (_by_channel(_as(node.tensor(i), x.dtype), x) for i in (1, 2))
    _, centred, deviation = _moments(node, x, range(2, x.ndim))
    return _as(ops.multiply_add(centred, gain / deviation, bias), node.tensor(0).dtype)


@register("LayerNormalization")
def _layer_normalization(node: Node) -> list[Tensor]:
    x = _widened(node.tensor(0))
    first = as_axis(node.setting("axis", default=-1), x.ndim, x.label)
    mean, centred, deviation = _moments(node, x, range(first, x.ndim))
    inverse = 1 / deviation
    factors = centred * inverse, _as(node.tensor(1), x.dtype)
    if node.has(2):
        y = ops.multiply_add(*factors, _as(node.tensor(2), x.dtype))
    else:
        y = ops.multiply(*factors)
    return [_as(y, node.tensor(0).dtype), mean, inverse]


def _moments(node: Node, x: Tensor, axes: range) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, `x` less that, and the standard deviation."""
    mean = ops.mean(x, axes, keepdims=True)
    centred = x - mean
    variance = ops.mean(centred * centred, axes, keepdims=True)
    return mean, centred, ops.sqrt(variance + node.setting("epsilon", default=1e-5))


@register("LRN")
def _lrn(node: Node) -> Tensor:
    x = _widened(node.tensor(0))
    size = node.setting("size")
    squares = pad(x * x, {1: ((size - 1) // 2, size // 2)}, mapping_method=MappingMethod.LOCAL)
    weights = np.full((size, *[1] * (x.ndim - 2)), node.setting("alpha", default=1e-4) / size)
    sums = ops.stencil(squares, weights, mapping=Like(x))
    base = ops.add(sums, node.setting("bias", default=1.0))
    return _as(x / base ** node.setting("beta", default=0.75), node.tensor(0).dtype)


@register("Softmax")
def _softmax(node: Node) -> Tensor:
    given = x = node.tensor(0)
    if not x.size:
        return x
    axis = node.setting("axis", default=-1 if node.opset >= 13 else 1)
    if node.opset < 13:  # Then, it ran over all the axes from this one on.
        x, axis = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])), 1
    powers = ops.exp(x - ops.max(x, axis, keepdims=True))
    return (powers / ops.sum(powers, axis, keepdims=True)).reshape(given.shape)


def _widened(x: Tensor) -> Tensor:
    """Squares overflow float16 from 256 on."""
    return ops.cast(x, "float32") if x.dtype == "float16" else x


def _as(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else ops.cast(x, dtype)


def _scaled(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return ops.multiply_add(x, _by_channel(scale, x), _by_channel(shift, x))


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(*values.shape, *[1] * (x.ndim - 1 - values.ndim))
