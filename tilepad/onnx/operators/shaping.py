"""Ops that are views."""

import itertools
import math
from typing import Any

import numpy as np

from tilepad.errors import ModelError
from tilepad.graph import Tensor, concat
from tilepad.onnx.node import Node, UnsupportedError
from tilepad.onnx.registry import register
from tilepad.views.spelling import as_axes, as_axis


@register("Identity")
def _identity(node: Node) -> Tensor:
    return node.tensor(0)


@register("Dropout")
def _dropout(node: Node) -> list[Any]:
    if node.has(2) and node.constant(2) and node.setting("ratio", 1, 0.5):
        raise UnsupportedError("training mode is not supported")
    x = node.tensor(0)
    return [x, np.broadcast_to(np.ones((), bool if node.opset >= 10 else x.dtype), x.shape)]


@register("Concat")
def _concat(node: Node) -> Tensor:
    return concat(map(node.tensor, range(len(node.values))), node.setting("axis", default=1))


@register("Split")
def _split(node: Node) -> list[Tensor]:
    x = node.tensor(0)
    axis = as_axis(node.setting("axis", default=0), x.ndim, x.label)
    length, count = x.shape[axis], node.output_count
    if node.setting("num_outputs", default=count) != count:
        raise ModelError(
            f"its num_outputs is {node.setting('num_outputs')}, and it has {count} outputs"
        )
    each = -(-length // count)
    last = length - each * (count - 1) if node.opset >= 18 else each
    parts = node.setting("split", 1, None) or [*[each] * (count - 1), last]
    if len(parts) != count or min(parts) < 0 or sum(parts) != length:
        raise ModelError(f"the lengths {parts} do not split {length} elements into {count} outputs")
    ends = itertools.accumulate(parts, initial=0)
    return [x.slice(axis, start, stop) for start, stop in itertools.pairwise(ends)]


@register("Slice")
def _slice(node: Node) -> Tensor:
    x, starts, ends = node.tensor(0), node.setting("starts", 1), node.setting("ends", 2)
    axes = as_axes(node.setting("axes", 3, range(len(starts))), x.ndim, x.label)
    for axis, start, end, step in zip(
        axes, starts, ends, node.setting("steps", 4, [1] * len(axes)), strict=True
    ):
        # Python would step back from before the first element to nothing; ONNX starts at it.
        x = x.slice(axis, max(start, -x.shape[axis]), end, step)
    return x


@register("Reshape")
def _reshape(node: Node) -> Tensor:
    x, shape = node.tensor(0), node.setting("shape", 1)
    if not node.setting("allowzero", default=0):
        shape = [length or x.shape[axis] for axis, length in enumerate(shape)]
    return x.reshape(shape)


@register("Flatten")
def _flatten(node: Node) -> Tensor:
    x, axis = node.tensor(0), node.setting("axis", default=1)
    if abs(axis) > x.ndim:
        raise ModelError(f"axis {axis} is out of range for {x.label}, which has {x.ndim} axes")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@register("Transpose")
def _transpose(node: Node) -> Tensor:
    return node.tensor(0).transpose(node.setting("perm", default=None))


@register("DepthToSpace")
def _depth_to_space(node: Node) -> Tensor:
    x, size = node.tensor(0), node.setting("blocksize")
    batch, channels, height, width = x.shape
    if size < 1 or channels % size**2:
        raise ModelError(f"{channels} channels do not divide into blocks of {size} by {size}")
    depth = channels // size**2
    if node.choice("mode", ("DCR", "CRD")) == "DCR":
        blocks = x.reshape(batch, size, size, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, depth, size, size, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, depth, height * size, width * size)


@register("SpaceToDepth")
def _space_to_depth(node: Node) -> Tensor:
    x, size = node.tensor(0), node.setting("blocksize")
    batch, channels, height, width = x.shape
    if size < 1 or height % size or width % size:
        raise ModelError(f"{height} by {width} does not divide into blocks of {size} by {size}")
    blocks = x.reshape(batch, channels, height // size, size, width // size, size)
    order = (3, 5, 1) if node.choice("mode", ("DCR", "CRD")) == "DCR" else (1, 3, 5)
    shape = batch, channels * size**2, height // size, width // size
    return blocks.transpose(0, *order, 2, 4).reshape(shape)


@register("Squeeze")
def _squeeze(node: Node) -> Tensor:
    return node.tensor(0).squeeze(node.setting("axes", 1, None))


@register("Unsqueeze")
def _unsqueeze(node: Node) -> Tensor:
    x, given = node.tensor(0), np.ravel(node.setting("axes", 1))
    axes = as_axes(given, x.ndim + len(given), f"the result from {x.label}")
    return x[tuple(None if axis in axes else slice(None) for axis in range(x.ndim + len(axes)))]


@register("Expand")
def _expand(node: Node) -> Tensor:
    x = node.tensor(0)
    return x.broadcast_to(np.broadcast_shapes(x.shape, tuple(node.constant(1).tolist())))


@register("Tile")
def _tile(node: Node) -> Tensor:
    x, counts = node.tensor(0), node.constant(1).ravel().astype(int).tolist()
    axes = [int(node.constant(2).item())] if node.opset < 6 else range(x.ndim)
    if len(counts) != len(axes):
        raise ModelError(f"it has {len(counts)} counts of repeats for {len(axes)} axes")
    for axis, count in zip(axes, counts, strict=True):
        x = x.tile(axis, count)
    return x
