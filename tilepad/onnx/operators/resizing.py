"""Nearest-neighbour Resize, which is a view."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from tilepad.dtypes import Array
from tilepad.errors import ModelError
from tilepad.graph import Tensor, concat
from tilepad.limits import MAX_RESIZED_LENGTH, check_limit
from tilepad.onnx.node import Node
from tilepad.onnx.registry import register
from tilepad.views.spelling import as_axes

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@register("Resize", "Upsample")
def _resize(node: Node) -> Tensor:
    if (mode := node.setting("mode", default="nearest")) != "nearest":
        raise ModelError(f"only mode 'nearest' is supported, not {mode!r}")
    x, is_old = node.tensor(0), node.opset < 11
    axes = as_axes(node.setting("axes", default=None), x.ndim, x.label)
    lengths = [x.shape[axis] for axis in axes]
    if sizes := node.setting("sizes", 3, []):
        scales = [size / length for size, length in zip(sizes, lengths, strict=True)]
        if (policy := node.setting("keep_aspect_ratio_policy", default="stretch")) != "stretch":
            scales = [(min if policy == "not_larger" else max)(scales)] * len(axes)
            sizes = [math.floor(scales[0] * length + 0.5) for length in lengths]
    else:
        scales = node.setting("scales", 1 if is_old else 2)
        sizes = [
            math.floor(np.float32(s) * np.float32(n)) for s, n in zip(scales, lengths, strict=True)
        ]
    transform = (
        "asymmetric"
        if is_old
        else node.setting("coordinate_transformation_mode", default="half_pixel")
    )
    for axis, length, size, scale in zip(axes, lengths, sizes, scales, strict=True):
        check_limit(size, MAX_RESIZED_LENGTH, f"elements along axis {axis} of the result")
        rounding = node.setting("nearest_mode", default="round_prefer_floor")
        rounding = ("floor" if scale >= 1 else "ceil") if is_old else rounding
        # Rounding off the division's error first keeps exact halves and wholes exact.
        nearest = _ROUNDINGS[rounding](np.round(_sources(transform, length, size, scale), 6))
        x = _take(x, axis, np.clip(nearest, 0, length - 1).astype(int))
    return x


def _sources(transform: str, length: int, size: int, scale: float) -> Array:
    """Where along the input each output lies."""
    i = np.arange(size, dtype=float)
    match transform:
        case "half_pixel":
            return (i + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            return (i + 0.5) / scale - 0.5 + (length - size / scale) / 2
        case "pytorch_half_pixel":
            return ((i + 0.5) / scale - 0.5) * (size > 1)
        case "tf_half_pixel_for_nn":
            return (i + 0.5) / scale
        case "align_corners":
            return i * (length - 1) / max(1, size - 1)
        case "asymmetric":
            return i / scale
    raise ModelError(f"the coordinate transformation {transform!r} is not supported")


def _take(x: Tensor, axis: int, indices: Array) -> Tensor:
    length, size = x.shape[axis], len(indices)
    if not size:
        return x.slice(axis, 0, 0)
    if size % length == 0 and np.array_equal(indices, np.arange(size) // (size // length)):
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        lifted = x.reshape(*before, length, 1, *after)
        return lifted.broadcast_to(*before, length, size // length, *after).reshape(
            *before, size, *after
        )
    step = max(1, length // size)
    breaks = [0, *(np.flatnonzero(np.diff(indices) != step) + 1), size]
    runs = (
        x.slice(axis, indices[a], indices[b - 1] + 1, step) for a, b in itertools.pairwise(breaks)
    )
    return concat(runs, axis)
