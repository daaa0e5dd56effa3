"""Resize and Upsample: where ONNX says that each output lies."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilepad.dtypes import Array
from tilepad.errors import ModelError
from tilepad.graph import Tensor
from tilepad.onnx.node import Node, UnsupportedError
from tilepad.onnx.registry import register
from tilepad.ops.resizing import output_indices, resampled, resized
from tilepad.primitives.resampling import Taps
from tilepad.views.spelling import as_axes

_HALF = 0.5 + 1e-6  # What an inexact scale leaves just short of halfway is still a tie.
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - _HALF),
    "round_prefer_ceil": lambda at: np.floor(at + _HALF),
    "floor": np.floor,
    "ceil": np.ceil,
}
_TRANSFORMS: dict[str, Callable[[Array, Any, int, int], Array]] = {
    # Where output i lies along the input, given the scale and the old and new lengths.
    "half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda i, scale, old, new: (
        (i + 0.5) / scale - 0.5 + (old - new / scale) / 2
    ),
    "pytorch_half_pixel": lambda i, scale, old, new: ((i + 0.5) / scale - 0.5) * (new > 1),
    "tf_half_pixel_for_nn": lambda i, scale, old, new: (i + 0.5) / scale,
    "align_corners": lambda i, scale, old, new: i * (old - 1) / max(1, new - 1),
    "asymmetric": lambda i, scale, old, new: i / scale,
}


@register("Resize", "Upsample")
def _resize(node: Node) -> Tensor:
    x, mode = node.tensor(0), node.choice("mode", ("nearest", "linear", "bilinear", "cubic"))
    axes = as_axes(node.setting("axes", default=None), x.ndim, x.label)
    sizes, scales = _sizes_and_scales(node, [x.shape[axis] for axis in axes])
    words = [*_TRANSFORMS, "tf_crop_and_resize"]
    if node.opset >= 13:
        words.remove("tf_half_pixel_for_nn")
    if node.opset < 19:
        words.remove("half_pixel_symmetric")
    if (transform := node.choice("coordinate_transformation_mode", words)) not in _TRANSFORMS:
        raise UnsupportedError(f"the coordinate transformation {transform!r} is not supported")
    transform = "asymmetric" if node.opset < 11 else transform
    rounding, taps = node.choice("nearest_mode", list(_ROUNDINGS)), []
    for axis, size, scale in zip(axes, sizes, scales, strict=True):
        places = _places(transform, scale, x.shape[axis], output_indices(x, axis, size))
        if mode != "nearest":
            taps.append(Taps.around(places, axis, x.shape[axis], **_blending(node, mode, scale)))
            continue
        if node.opset < 11:
            rounding = "floor" if scale >= 1 else "ceil"
        x = resized(x, axis, _ROUNDINGS[rounding](places))
    return resampled(x, taps) if taps else x


def _places(transform: str, scale: Any, length: int, outputs: Array) -> Array:
    """A float32 scale, such as 0.6, is inexact. Working in float32, as ONNX Runtime does, hides that."""
    i = outputs.astype(np.result_type(scale, 1.0))
    places = _TRANSFORMS[transform](i, scale, length, len(i)).astype(np.float64)
    # Rounding off a float64 scale's error keeps halves and wholes exact.
    return places if isinstance(scale, np.float32) else np.round(places, 9)


def _blending(node: Node, mode: str, scale: Any) -> dict[str, Any]:
    return {
        "cubic": node.setting("cubic_coeff_a", default=-0.75) if mode == "cubic" else None,
        "stretch": 1 / float(scale)
        if node.setting("antialias", default=0) and 0 < scale < 1
        else 1,
        "repeats_edges": not node.setting("exclude_outside", default=0),
    }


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
