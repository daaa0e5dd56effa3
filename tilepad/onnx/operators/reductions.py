"""Ops that work along axes: reductions, searches and running sums."""

import math
from collections.abc import Sequence

import attrs
import numpy as np

from tilepad import ops
from tilepad.api.padding import pad
from tilepad.dtypes import FLOAT32, Array, DType, is_float, range_of
from tilepad.errors import ModelError
from tilepad.graph import Tensor, concat
from tilepad.onnx.node import Node, UnsupportedError
from tilepad.onnx.operators.arithmetic import divide_towards_zero
from tilepad.onnx.precision import largest, narrowed
from tilepad.onnx.registry import register
from tilepad.ops.composing import as_type, widened
from tilepad.ops.reductions import NO_INDEX, index_if_equal, index_of, indices_along
from tilepad.ops.scans import running_sum
from tilepad.views.spelling import as_axes, as_axis

_REDUCTIONS = {
    "ReduceMax": ops.max,
    "ReduceMean": ops.mean,
    "ReduceMin": ops.min,
    "ReduceSum": ops.sum,
}
_MOST_PICKS = 512


@register(*_REDUCTIONS, "ReduceProd")
def _reduce(node: Node) -> Tensor:
    x, given = node.tensor(0), node.setting("axes", 1, [])
    if not given and node.setting("noop_with_empty_axes", default=0):
        return x
    axes = as_axes(given or None, x.ndim, x.label)
    keepdims = bool(node.setting("keepdims", default=1))
    terms = math.prod(x.shape[axis] for axis in axes)
    if node.op_type in ("ReduceMax", "ReduceMin") and not terms:
        lowest, highest = _extremes(x.dtype)  # Which are the maximum and the minimum of nothing.
        value = lowest if node.op_type == "ReduceMax" else highest
        x = pad(x, dict.fromkeys(axes, (0, 1)), constant_values=value)
    if node.op_type == "ReduceMean" and not is_float(x.dtype):
        total = ops.sum(as_type(x, np.dtype(f"{x.dtype.kind}8")), axes, keepdims=keepdims)
        return as_type(divide_towards_zero(total, terms, x.dtype), x.dtype)
    if node.op_type == "ReduceProd":
        return as_type(_product(x, axes, keepdims=keepdims), x.dtype)
    return as_type(_REDUCTIONS[node.op_type](x, axes, keepdims=keepdims), x.dtype)


@register("ReduceLogSumExp")
def _log_sum_exp(node: Node) -> Tensor:
    """ONNX's own body needs float64, since it does not take the maximum out first."""
    x = node.tensor(0)
    wide = widened(x) if is_float(x.dtype) else as_type(x, FLOAT32)

    def reduced(op_type: str, terms: Tensor, **changes: int) -> Tensor:
        values, attributes = [terms, *node.values[1:]], {**node.attributes, **changes}
        return _reduce(attrs.evolve(node, op_type=op_type, values=values, attributes=attributes))

    most = largest(wide.dtype)  # An infinite peak would make NaNs.
    peak = ops.clip(reduced("ReduceMax", wide, keepdims=1), -most, most)
    total = reduced("ReduceSum", ops.exp(wide - peak))
    return as_type(ops.log(total) + peak.reshape(total.shape), x.dtype)


def _product(x: Tensor, axes: Sequence[int], *, keepdims: bool) -> Tensor:
    """No kernel reduces by products, so each step multiplies neighbours in pairs."""
    x = widened(x)
    for axis in axes:
        while (length := x.shape[axis]) != 1:
            x = pad(x, {axis: (0, length % 2 if length else 2)}, constant_values=1)
            x = x.slice(axis, 0, None, 2) * x.slice(axis, 1, None, 2)
    return x if keepdims else x.squeeze(axes)


@register("ArgMax", "ArgMin")
def _arg_extreme(node: Node) -> Tensor:
    x, keepdims = node.tensor(0), bool(node.setting("keepdims", default=1))
    axis = as_axis(node.setting("axis", default=0), x.ndim, x.label)
    extreme = (ops.max if node.op_type == "ArgMax" else ops.min)(x, axis, keepdims=True)
    if node.setting("select_last_index", default=0):
        return x.shape[axis] - 1 - index_of(extreme, x.flip(axis), axis, keepdims=keepdims)
    return index_of(extreme, x, axis, keepdims=keepdims)


@register("TopK")
def _top_k(node: Node) -> list[Tensor]:
    """It picks one at a time, and strikes that out. So the results are always sorted."""
    x, k = node.tensor(0), np.asarray(node.setting("k", 1)).item()
    axis = as_axis(node.setting("axis", default=-1), x.ndim, x.label)
    if not 0 <= k <= x.shape[axis]:
        raise ModelError(f"its k is {k}, and axis {axis} of {x.label} has length {x.shape[axis]}")
    if k > _MOST_PICKS:
        raise UnsupportedError(f"its k is {k}, and at most {_MOST_PICKS} is supported")
    is_largest = bool(node.setting("largest", default=1))
    best_of, worst = ops.max if is_largest else ops.min, _extremes(x.dtype)[int(not is_largest)]
    left = indices_along(x, axis)
    values, indices = [x.slice(axis, 0, 0)], [left.broadcast_to(x.shape).slice(axis, 0, 0)]
    for pick in range(k):
        if pick:
            is_picked = left == indices[-1]
            x, left = ops.where(is_picked, worst, x), ops.where(is_picked, NO_INDEX, left)
        values.append(best_of(x, axis, keepdims=True))
        indices.append(ops.min(index_if_equal(left, x, values[-1]), axis, keepdims=True))
    return [concat(values, axis), as_type(concat(indices, axis), np.dtype("int64"))]


@register("CumSum")
def _cumsum(node: Node) -> Tensor:
    x = node.tensor(0)
    axis = as_axis(node.constant(1).item(), x.ndim, x.label)
    flipped = [axis] if node.setting("reverse", default=0) else []
    x = x.flip(flipped)
    if node.setting("exclusive", default=0):
        x = pad(x, {axis: (1, 0)}).slice(axis, 0, -1)
    return running_sum(x, axis).flip(flipped)


def _extremes(dtype: DType) -> Array:
    if is_float(dtype):
        return narrowed(np.array([-np.inf, np.inf]), dtype)
    ends = (False, True) if dtype.kind == "b" else (range_of(dtype).min, range_of(dtype).max)
    return np.array(ends, dtype)
