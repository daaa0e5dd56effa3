"""QuantizeLinear and DequantizeLinear, as element-wise arithmetic in float32."""

from typing import Any

import numpy as np

from tilepad import ops
from tilepad.dtypes import FLOAT32, DType, is_integer, range_of
from tilepad.errors import ModelError
from tilepad.graph import Tensor
from tilepad.onnx.node import Node
from tilepad.onnx.precision import saturated
from tilepad.onnx.reading import dtype_of
from tilepad.onnx.registry import register
from tilepad.ops.composing import as_type
from tilepad.views.nodes import replaced
from tilepad.views.spelling import as_axis


@register("QuantizeLinear")
def _quantize(node: Node) -> Tensor:
    dtype = node.given_dtype(2) if node.has(2) else _named(node, "output_dtype", np.dtype("uint8"))
    y = _as_float32(node, 0) / _spread(node, 1)
    if node.weights.float_dtype is None:  # The quotient is rounded as the model says.
        y = as_type(as_type(y, _named(node, "precision", node.given_dtype(1))), FLOAT32)
    y = ops.round(y) if is_integer(dtype) else y
    y = y + _spread(node, 2) if node.has(2) else y
    if is_integer(dtype):
        return as_type(ops.clip(y, range_of(dtype).min, range_of(dtype).max), dtype)
    return saturated(y, dtype) if node.setting("saturate", default=1) else as_type(y, dtype)


@register("DequantizeLinear")
def _dequantize(node: Node) -> Tensor:
    x = _as_float32(node, 0) - _spread(node, 2) if node.has(2) else _as_float32(node, 0)
    dtype = node.dtype(_named(node, "output_dtype", node.given_dtype(1)))
    return as_type(x * _spread(node, 1), dtype)


def _named(node: Node, attribute: str, default: DType) -> DType:
    return dtype_of(code) if (code := node.setting(attribute, default=0)) else default


def _as_float32(node: Node, i: int) -> Tensor:
    return as_type(node.tensor(i), FLOAT32)


def _spread(node: Node, i: int) -> Any:
    """The scale or the zero point, in float32, and ready to broadcast against input 0."""
    value, shape = node.values[i], node.shape(0)
    if isinstance(value, np.ndarray) and value.size == 1:
        return value.reshape(()).astype(FLOAT32)
    if (x := _as_float32(node, i)).size == 1:
        return x.reshape(())
    axis = as_axis(node.setting("axis", default=1), len(shape), "its input")
    length, block = shape[axis], node.setting("block_size", default=0)
    wanted = replaced(shape, axis, -(-length // block)) if block else (length,)
    if x.shape != wanted:
        raise ModelError(f"its input {node.input_names[i]!r} has shape {x.shape}, not {wanted}")
    if not block:
        return x.reshape(replaced((1,) * len(shape), axis, length))
    blocks = x.reshape(*wanted[: axis + 1], 1, *wanted[axis + 1 :]).tile(axis + 1, block)
    return blocks.reshape(replaced(shape, axis, wanted[axis] * block)).slice(axis, 0, length)
