"""Pad, the convolutions and the pools."""

from typing import Any

import numpy as np

from tilepad import ops
from tilepad.api.padding import pad
from tilepad.errors import ModelError
from tilepad.graph import Tensor
from tilepad.onnx.node import Node, UnsupportedError
from tilepad.onnx.precision import within_range
from tilepad.onnx.registry import register
from tilepad.ops.windows import as_window
from tilepad.views.spelling import as_axes

_AUTO_PADS = {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


@register("Pad")
def _pad(node: Node) -> Tensor:
    modes = ["constant", "reflect", "edge"] + ["wrap"] * (node.opset >= 19)
    x, mode = node.tensor(0), node.choice("mode", modes)
    axes = as_axes(node.setting("axes", 3, None), x.ndim, x.label)
    pairs = _pairs(node.setting("paddings" if node.opset < 2 else "pads", 1), len(axes))
    widths = dict(zip(axes, pairs, strict=True))
    if mode != "constant":
        return pad(x, widths, mode)
    value = node.values[2] if node.has(2) else np.array(node.setting("value", default=0))
    if not isinstance(value, np.ndarray):
        return pad(x, widths, constant_values=node.tensor(2))
    if value.size > 1:
        raise ModelError(f"its value needs one element, and has {value.size}")
    scalar = within_range(value, x.dtype).flat[0] if value.size else 0
    return pad(x, widths, constant_values=scalar)


@register("Conv")
def _conv(node: Node) -> Tensor:
    x, w, bias = _convolved(node)
    return ops.conv(x, w, bias, groups=node.setting("group", default=1), **_window(node, x))


@register("ConvTranspose")
def _conv_transpose(node: Node) -> Tensor:
    x, w, bias = _convolved(node)
    options, space = _window(node, x), np.array(x.shape[2:])
    window = as_window(len(space), w.shape[2:], options["stride"], options["dilation"])
    extras, auto = node.setting("output_padding", default=0), options["padding"]
    same = space * window.stride if auto in ("same", "same_lower") else None
    if (wanted := node.setting("output_shape", default=same)) is not None:
        spare = (space - 1) * window.stride + window.spans + extras - wanted[-len(space) :]
        lows = np.maximum(0, spare // 2 if auto == "same" else spare - spare // 2)
        options["padding"] = list(zip(lows, spare - lows, strict=True))
    elif auto == "valid":
        options["padding"] = 0
    groups = node.setting("group", default=1)
    return ops.conv_transpose(x, w, bias, output_padding=extras, groups=groups, **options)


@register("MaxPool", "AveragePool")
def _pool(node: Node) -> Tensor:
    x, kernel = node.tensor(0), node.setting("kernel_shape")
    options = _window(node, x)
    if len(kernel) != x.ndim - 2:
        raise ModelError(f"the kernel {kernel} does not suit {x.label}, of shape {x.shape}")
    # With auto_pad, ONNX gives the same shape whichever way it rounds.
    is_explicit = not isinstance(options["padding"], str)
    ceil_mode = is_explicit and bool(node.setting("ceil_mode", default=0))
    options["ceil_mode"] = ceil_mode
    if node.op_type == "MaxPool":
        return ops.max_pool(x, kernel, **options)
    counts_padding = bool(node.setting("count_include_pad", default=0))
    return ops.avg_pool(x, kernel, count_include_pad=counts_padding, **options)


@register("GlobalMaxPool", "GlobalAveragePool")
def _global_pool(node: Node) -> Tensor:
    x = node.tensor(0)
    if x.ndim < 2:
        raise ModelError(f"{x.label}, of shape {x.shape}, has no axes of batch and channels")
    return (ops.max if "Max" in node.op_type else ops.mean)(x, range(2, x.ndim), keepdims=True)


def _convolved(node: Node) -> tuple[Tensor, Tensor, Tensor | None]:
    """The input, the weights and any bias of a Conv or a ConvTranspose."""
    x, w = node.factor(0), node.factor(1)
    if (stated := tuple(node.setting("kernel_shape", default=w.shape[2:]))) != w.shape[2:]:
        raise ModelError(f"its kernel_shape is {stated}, and its weights' is {w.shape[2:]}")
    if w.ndim > 5:
        raise UnsupportedError("more than 3 axes of space are not supported")
    return x, w, node.factor(2) if node.has(2) else None


def _window(node: Node, x: Tensor) -> dict[str, Any]:
    rank, auto = x.ndim - 2, node.choice("auto_pad", ["NOTSET", *_AUTO_PADS])
    if auto != "NOTSET" and any(node.setting("pads", default=[])):
        raise ModelError(f"it has both pads and the auto_pad {auto!r}")
    explicit = _pairs(node.setting("pads", default=[0] * 2 * rank), rank)
    return {
        "stride": node.setting("strides", default=1),
        "dilation": node.setting("dilations", default=1),
        "padding": explicit if auto == "NOTSET" else _AUTO_PADS[auto],
    }


def _pairs(pads: list[int], rank: int) -> list[tuple[int, int]]:
    """ONNX gives all the low widths, and then all the high."""
    if len(pads) != 2 * rank:
        raise ModelError(f"it has {len(pads)} widths, and {rank} axes need {2 * rank}")
    return list(zip(pads[:rank], pads[rank:], strict=True))
