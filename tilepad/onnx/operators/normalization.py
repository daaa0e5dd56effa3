"""Softmax and the normalisations."""

import math

import attrs
import numpy as np

from tilepad import ops
from tilepad.dtypes import Array
from tilepad.errors import ModelError
from tilepad.graph import Tensor
from tilepad.onnx.node import Node, UnsupportedError
from tilepad.onnx.precision import narrowed
from tilepad.onnx.reading import dtype_of
from tilepad.onnx.registry import register
from tilepad.onnx.weights import Absent, Value
from tilepad.ops.arithmetic import check_arithmetic
from tilepad.ops.composing import as_type
from tilepad.ops.elementwise import apply_as_given
from tilepad.ops.normalization import by_channel, layer_statistics, softmax_or_zeros
from tilepad.ops.recording import op
from tilepad.primitives.arithmetic import widened, working_dtype
from tilepad.primitives.elementwise import Function
from tilepad.views.spelling import as_axis
from tilepad_simulator.kernels import Operation


@register("Softmax", "LogSoftmax")
def _softmax(node: Node) -> Tensor:
    x, function = node.tensor(0), ops.softmax if node.op_type == "Softmax" else ops.log_softmax
    if node.setting("clears_nans", default=False):  # Only a rewrite sets it.
        function = softmax_or_zeros
    axis = as_axis(node.setting("axis", default=-1 if node.opset >= 13 else 1), x.ndim, x.label)
    if node.opset >= 13:
        return function(x, axis)
    # Before that, it ran over all the axes from this one on.
    rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    return function(rows, 1).reshape(x.shape)


@register("BatchNormalization")
def _batch_normalization(node: Node) -> Tensor:
    if node.setting("training_mode", default=0) or any(node.output_names[1:]):
        raise UnsupportedError("training mode needs batch_statistics=True, or --train")
    return batch_normalization(node, training=False)


def batch_normalization(node: Node, *, training: bool) -> Tensor:
    """In `training`, it goes by the batch's statistics and updates the running ones."""
    shape = node.shape(0)[1 : 2 if node.setting("spatial", default=1) else None] or (1,)
    for i, name in enumerate(node.input_names[1:], 1):
        if node.shape(i) != shape:
            raise ModelError(f"its input {name!r} has shape {node.shape(i)}, and not {shape}")
    if training:
        given = zip(node.input_names[3:], node.values[3:], strict=True)
        running = [
            node.weights.statistic(name, value) for name, value in given if value is not None
        ]
        node = node.only(0, 1, 2)  # They have no say in its type.
    elif any(isinstance(value, Tensor) for value in node.values[1:]):
        running = [node.tensor(3), node.tensor(4)]
    else:
        return _folded_batch_norm(node)
    x, parameters = (
        node.tensor(0),
        (t.flatten() for t in (*running, node.tensor(1), node.tensor(2))),
    )
    channels = x.reshape(len(x), math.prod(shape), *x.shape[1 + len(shape) :])
    momentum = 1 - node.setting("momentum", default=0.9)  # ONNX's is the share that stays.
    y = ops.batch_norm(channels, *parameters, training, momentum, _epsilon(node))
    return y.reshape(x.shape)


def _folded_batch_norm(node: Node) -> Tensor:
    """Four constants come to a scale and a shift. These may nearly cancel, so they are never narrow."""
    given = node.values[0]
    assert given is not None
    dtype = working_dtype(node.weights.dtype(given.dtype))
    folded: list[Value] = [Absent(node.shape(1), dtype)] * 2
    if not any(isinstance(value, Absent) for value in node.values):
        weight, bias, mean, variance = (node.constant(i).astype(np.float64) for i in range(1, 5))
        scale = narrowed(weight / np.sqrt(variance + _epsilon(node)), dtype)
        folded = [scale, bias - mean * scale]
    # If the scale or the shift does not fit in `dtype=`, the result may not either.
    x = attrs.evolve(node, values=[given, *folded]).tensor(0)
    names = f"{node.name}: scale", f"{node.name}: shift"
    held = (node.weights.tensor(*pair, dtype) for pair in zip(names, folded, strict=True))
    return multiply_add(x, *(by_channel(t, x) for t in held))


@op
def multiply_add(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """`ops.multiply_add`, in the type of `x`. The others are in its working type."""
    check_arithmetic(x)
    return apply_as_given(_SCALE, x, scale, shift)


def _scale(x: Array, scale: Array, shift: Array) -> Array:
    return np.asarray(widened(x) * scale + shift)


_SCALE = Function(name="multiply_add", formula=_scale, operation=Operation.MULTIPLY_ADD)


@register("InstanceNormalization")
def _instance_normalization(node: Node) -> Tensor:
    x = node.tensor(0)
    if x.ndim < 3:
        raise ModelError(f"{x.label}, of shape {x.shape}, has no axes after batch and channels")
    return ops.group_norm(x, max(1, x.shape[1]), node.tensor(1), node.tensor(2), _epsilon(node))


@register("LayerNormalization")
def _layer_normalization(node: Node) -> list[Tensor]:
    x, weight, bias = node.tensor(0), node.tensor(1), node.tensor(2) if node.has(2) else None
    axis = as_axis(node.setting("axis", default=-1), x.ndim, x.label)
    y = ops.layer_norm(x, x.shape[axis:], weight, bias, _epsilon(node))
    statistics = layer_statistics(x, axis, _epsilon(node)) if any(node.output_names[1:]) else ()
    dtype = node.dtype(dtype_of(node.setting("stash_type", default=1)))
    return [y, *(as_type(t, dtype) for t in statistics)]


@register("RMSNormalization")
def _rms_normalization(node: Node) -> Tensor:
    x, weight = node.tensor(0), node.tensor(1)
    axis = as_axis(node.setting("axis", default=-1), x.ndim, x.label)
    return as_type(ops.rms_norm(x, x.shape[axis:], weight, _epsilon(node)), weight.dtype)


@register("GroupNormalization")
def _group_normalization(node: Node) -> Tensor:
    x, groups, parameters = (
        node.tensor(0),
        node.setting("num_groups"),
        [node.tensor(1), node.tensor(2)],
    )
    if node.opset < 21 and x.ndim > 1:  # Before that, they had a value for each group.
        parameters = [
            t[:, None].tile(1, x.shape[1] // max(1, groups)).flatten() for t in parameters
        ]
    return ops.group_norm(x, groups, *parameters, _epsilon(node))


@register("LRN")
def _lrn(node: Node) -> Tensor:
    x, size = node.tensor(0), node.setting("size")
    defaults = {"alpha": 1e-4, "beta": 0.75, "bias": 1.0}
    options = [node.setting(name, default=value) for name, value in defaults.items()]
    if size % 2:
        return ops.local_response_norm(x, size, *options)
    # An even window has its extra channel above in ONNX, and below in PyTorch.
    return ops.local_response_norm(x.flip(1), size, *options).flip(1)


def _epsilon(node: Node) -> float:
    return float(node.setting("epsilon", default=1e-5))
