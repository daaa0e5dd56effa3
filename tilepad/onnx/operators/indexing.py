"""Ops that pick or replace elements by index. With constant indices, most are views."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilepad import ops
from tilepad.dtypes import Array, is_float
from tilepad.errors import ModelError
from tilepad.graph import Tensor, concat
from tilepad.limits import MAX_SEARCHED_LENGTH, check_limit
from tilepad.mapping import Planned
from tilepad.onnx.node import Node, UnsupportedError
from tilepad.onnx.registry import register
from tilepad.ops.composing import as_type
from tilepad.ops.elementwise import apply_as_given
from tilepad.ops.operands import as_tensor
from tilepad.ops.recording import apply
from tilepad.primitives.elementwise import Function
from tilepad.primitives.indexing import check_in_range
from tilepad.primitives.scatter import Scatter
from tilepad.views.nodes import NEW, Shape, Strided, row_major_strides
from tilepad.views.spelling import as_axis
from tilepad_simulator.kernels import Operation

_INT64 = np.dtype("int64")
_MOST_TURNS = 256


@register("Gather")
def _gather(node: Node) -> Any:
    axis = as_axis(node.setting("axis", default=0), len(node.shape(0)), "its data")
    return _taken(node, node.shape(0), _indices(node), axis)


@register("GatherElements")
def _gather_elements(node: Node) -> Any:
    shape, indices = node.shape(0), _indices(node)
    axis = _element_axis(node, indices)
    # Exporters expand the indices along the axes that they take whole. Those need no offsets.
    own = [a for a, n in enumerate(shape) if a == axis or not _repeats(indices, a, n)]
    first, stop = own[0], own[-1] + 1
    core = indices[tuple(slice(None) if first <= a < stop else 0 for a in range(len(shape)))]
    merged = *shape[:first], math.prod(shape[first:stop]), *shape[stop:]
    return _taken(node, merged, _element_offsets(core, axis - first, shape[first:stop]), first)


@register("GatherND")
def _gather_nd(node: Node) -> Any:
    rows, offsets = _row_offsets(node, node.setting("batch_dims", default=0))
    return _taken(node, rows, offsets, 0)


@register("ScatterElements", "Scatter")
def _scatter_elements(node: Node) -> Tensor:
    shape, indices = node.shape(0), _indices(node)
    offsets = _element_offsets(indices, _element_axis(node, indices), shape)
    return _scattered(node, (math.prod(shape),), offsets)


@register("ScatterND")
def _scatter_nd(node: Node) -> Tensor:
    return _scattered(node, *_row_offsets(node, 0))


def _scattered(node: Node, shape: Shape, offsets: Any) -> Tensor:
    """Input 0, seen in this shape, with the updates put into its rows at `offsets`."""
    if node.shape(2) != (wanted := offsets.shape + shape[1:]):
        raise ModelError(f"its updates have shape {node.shape(2)}, and not {wanted}")
    x, updates = node.tensor(0).reshape(shape), node.tensor(2).reshape(offsets.size, *shape[1:])
    if node.setting("reduction", default="") == "mean":
        raise UnsupportedError("the reduction 'mean' is not supported")
    how, offsets = node.choice("reduction", ("none", "add", "mul", "max", "min")), offsets.flatten()
    if how == "none" and isinstance(offsets, np.ndarray):
        sources = np.arange(len(x))
        sources[offsets] = len(x) + np.arange(len(offsets))
        return _take(node, concat([x, updates]), sources, 0).reshape(node.shape(0))
    if how == "add":
        return ops.scatter_add(x, offsets, updates, 0).reshape(node.shape(0))
    inputs = [x, as_tensor(offsets, x, _INT64), updates]
    return apply(Scatter(axis=0, how=how), inputs, None, Planned()).reshape(node.shape(0))


@register("OneHot")
def _one_hot(node: Node) -> Tensor:
    indices, depth = as_type(node.tensor(0), _INT64), int(node.constant(1).item())
    check_limit(depth, MAX_SEARCHED_LENGTH, "classes")
    if depth < 0 or node.shape(2) != (2,):
        raise ModelError(f"it needs a depth of at least 0, not {depth}, and two values")
    axis = as_axis(node.setting("axis", default=-1), indices.ndim + 1, "its result")
    classes = np.arange(depth).reshape(depth, *[1] * (indices.ndim - axis))
    indices = indices.reshape(*indices.shape[:axis], 1, *indices.shape[axis:])
    if node.opset >= 11:
        indices = ops.where(indices < 0, indices + depth, indices)
    off, on = node.tensor(2)
    return ops.where(indices == classes, on, off)


@register("Trilu")
def _trilu(node: Node) -> Tensor:
    x = node.tensor(0)
    if x.ndim < 2:
        raise ModelError(f"{x.label}, of shape {x.shape}, is no matrix")
    k = node.operand(1).reshape(()) if node.has(1) else 0
    rows, columns = np.ogrid[: x.shape[-2], : x.shape[-1]]
    diagonals = columns - rows
    kept = diagonals >= k if node.setting("upper", default=1) else diagonals <= k
    return ops.where(node.weights.tensor(f"{node.name}: mask", kept), x, np.zeros((), x.dtype))


@register("Range")
def _range(node: Node) -> Array:
    dtype = node.constant(0).dtype
    start, limit, delta = (node.constant(i).item() for i in range(3))
    if not delta:
        raise ModelError("its delta is 0")
    count = math.ceil((limit - start) / delta) if is_float(dtype) else -((start - limit) // delta)
    check_limit(count, MAX_SEARCHED_LENGTH, "elements of a Range")
    return np.asarray(start + np.arange(max(0, count)) * delta, dtype)


def _indices(node: Node) -> Any:
    """Input 1: an array if its values are known, or else a Tensor."""
    return node.values[1] if isinstance(node.values[1], np.ndarray) else node.tensor(1)


def _taken(node: Node, shape: Shape, indices: Any, axis: int) -> Any:
    """`take`, of input 0 in this shape."""
    x = node.values[0]
    if isinstance(x, np.ndarray) and isinstance(indices, np.ndarray):
        return np.asarray(x.reshape(shape).take(_offset(indices, shape[axis], 1), axis), x.dtype)
    return _take(node, node.tensor(0).reshape(shape), indices, axis)


def _take(node: Node, x: Tensor, indices: Any, axis: int) -> Tensor:
    """Known indices that are too irregular for a quick view are read on the tiles."""
    if isinstance(indices, np.ndarray) and _count_turns(indices) > _MOST_TURNS:
        indices = node.weights.tensor(f"{node.name}: indices", _offset(indices, x.shape[axis], 1))
    return ops.take(x, indices, axis)


def _count_turns(indices: Array) -> int:
    """How often the step from one to the next changes, broadcasts aside."""
    own = tuple(0 if _repeats(indices, a, n) else slice(None) for a, n in enumerate(indices.shape))
    return int(np.count_nonzero(np.diff(np.ravel(indices[own]), 2)))


def _repeats(indices: Any, axis: int, count: int) -> bool:
    """Whether the indices are known to be `count` copies along an axis."""
    if indices.shape[axis] != count or count <= 1:
        return indices.shape[axis] == count == 1
    if isinstance(indices, Tensor):
        return isinstance(indices.view, Strided) and indices.view.axes[axis] == NEW
    return bool((indices == indices.take([0], axis)).all())


def _element_axis(node: Node, indices: Any) -> int:
    shape = node.shape(0)
    if indices.ndim != len(shape):
        raise ModelError(f"its indices have shape {indices.shape}, and its data has {shape}")
    return as_axis(node.setting("axis", default=0), len(shape), "its data")


def _element_offsets(indices: Any, axis: int, shape: Shape) -> Any:
    """Where each index points in flattened data. On the other axes, that is at its own place."""
    coordinates: list[Any] = [*np.indices(indices.shape, sparse=True)]
    coordinates[axis] = indices
    return _flattened(coordinates, shape)


def _row_offsets(node: Node, batch_axes: int) -> tuple[Shape, Any]:
    """The data's shape with its indexed axes as one, and where each row of indices points on that."""
    shape, indices = node.shape(0), _indices(node)
    count = batch_axes + (indices.shape[-1] if batch_axes < indices.ndim else 0)
    if not batch_axes < count <= len(shape):
        raise ModelError(
            f"its indices, of shape {indices.shape}, do not suit data of shape {shape}"
        )
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_axes]
    coordinates = [*batch, *(indices[..., i] for i in range(indices.shape[-1]))]
    return (math.prod(shape[:count]), *shape[count:]), _flattened(coordinates, shape[:count])


def _flattened(coordinates: Sequence[Any], shape: Shape) -> Any:
    """Row-major offsets in `shape`, from an array or a Tensor of indices for each axis."""
    known, unknown = np.zeros((), _INT64), []
    for at, length, stride in zip(coordinates, shape, row_major_strides(shape), strict=True):
        if isinstance(at, Tensor):
            unknown.append(apply_as_given(_OFFSET, at, length, stride, dtype=_INT64))
        else:
            known = known + _offset(at, length, stride)
    if unknown and not known.any():
        return sum(unknown[1:], unknown[0])
    return sum(unknown, np.asarray(known))


def _offset(indices: Array, length: int, stride: int) -> Array:
    """A negative index counts from the end. One out of range must not land on another axis."""
    indices = np.asarray(indices, _INT64)
    check_in_range(indices, length, "its axis")
    return np.asarray(np.where(indices < 0, indices + length, indices) * stride)


_OFFSET = Function(name="offset", formula=_offset, operation=Operation.MULTIPLY_ADD)
