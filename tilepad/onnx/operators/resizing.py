"""Nearest-neighbour Resize, which is a view."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilepad.dtypes import Array
from tilepad.errors import ModelError, ShapeError
from tilepad.graph import Tensor, concat
from tilepad.limits import MAX_RESIZED_LENGTH, check_limit
from tilepad.onnx.node import Node, UnsupportedError
from tilepad.onnx.registry import register
from tilepad.views.spelling import as_axes

_HALF = 0.5 + 1e-6  # What an inexact scale leaves just short of halfway is still a tie.
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - _HALF),
    "round_prefer_ceil": lambda at: np.floor(at + _HALF),
    "floor": np.floor,
    "ceil": np.ceil,
}
_TRANSFORMS = (
    "half_pixel",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
)


@register("Resize", "Upsample")
def _resize(node: Node) -> Tensor:
    if (mode := node.choice("mode", ("nearest", "linear", "bilinear", "cubic"))) != "nearest":
        raise UnsupportedError(f"only mode 'nearest' is supported, not {mode!r}")
    x = node.tensor(0)
    axes = as_axes(node.setting("axes", default=None), x.ndim, x.label)
    sizes, scales = _sizes_and_scales(node, [x.shape[axis] for axis in axes])
    extra = ["tf_half_pixel_for_nn"] * (node.opset < 13) + ["half_pixel_symmetric"] * (
        node.opset >= 19
    )
    transform = node.choice("coordinate_transformation_mode", [*_TRANSFORMS, *extra])
    rounding = node.choice("nearest_mode", list(_ROUNDINGS))
    for axis, size, scale in zip(axes, sizes, scales, strict=True):
        if node.opset < 11:
            transform, rounding = "asymmetric", "floor" if scale >= 1 else "ceil"
        x = resize_nearest(x, axis, size, scale, transform, rounding)
    return x


def _sizes_and_scales(node: Node, lengths: Sequence[int]) -> tuple[list[int], list[Any]]:
    if "height_scale" in node.attributes:  # The first Upsample.
        scales = [1, 1, node.setting("height_scale"), node.setting("width_scale")]
    else:
        scales = node.setting("scales", 1 if node.opset < 11 else 2, [])
    sizes = node.setting("sizes", 3, [])
    if (sizes and scales) or len(sizes or scales) != len(lengths):
        raise ModelError(
            f"it needs {len(lengths)} scales or else sizes, and has {scales} and {sizes}"
        )
    if not all(scale >= 1 if node.op_type == "Upsample" else scale > 0 for scale in scales):
        raise ModelError(f"its scales {scales} are too small")
    if scales:
        scales = [np.float32(scale) for scale in scales]
        return [math.floor(scale * n) for scale, n in zip(scales, lengths, strict=True)], scales
    scales = [size / n if n else 1 for size, n in zip(sizes, lengths, strict=True)]
    policy = node.choice("keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"))
    if policy == "stretch":
        return sizes, scales
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [math.floor(round(scale * n, 6) + 0.5) for n in lengths], [scale] * len(lengths)


def resize_nearest(
    x: Tensor, axis: int, size: int, scale: Any, transform: str, rounding: str
) -> Tensor:
    """A view with `size` elements along `axis`, each the nearest to where `transform` puts it.

    A float32 scale, such as 0.6, is inexact. Working in float32, as ONNX Runtime does, hides that.
    """
    length = x.shape[axis]
    if size < 0 or (size and not length):
        raise ShapeError(f"cannot resize axis {axis} of {x.label} from {length} elements to {size}")
    check_limit(size, MAX_RESIZED_LENGTH, f"elements along axis {axis} of the result")
    if not size:
        return x.slice(axis, 0, 0)
    sources = _sources(transform, length, size, scale).astype(np.float64)
    if not isinstance(scale, np.float32):  # Rounding off its error keeps halves and wholes exact.
        sources = np.round(sources, 9)
    nearest = _ROUNDINGS[rounding](sources)
    return _take(x, axis, np.clip(nearest, 0, length - 1).astype(int))


def _sources(transform: str, length: int, size: int, scale: Any) -> Any:
    """Where along the input each output lies."""
    i = np.arange(size, dtype=np.result_type(scale, 1.0))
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
    raise UnsupportedError(f"the coordinate transformation {transform!r} is not supported")


def _take(x: Tensor, axis: int, indices: Array) -> Tensor:
    length, size = x.shape[axis], len(indices)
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
