"""Pad, Conv and the pools."""

from typing import Any

import numpy as np

from tilepad import ops
from tilepad.api.padding import pad
from tilepad.errors import ModelError
from tilepad.graph import Tensor
from tilepad.mapping import Blocks, MappingMethod
from tilepad.onnx.node import Node
from tilepad.onnx.registry import register
from tilepad.views.spelling import as_axes

_AUTO_PADS = {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


@register("Pad")
def _pad(node: Node) -> Tensor:
    x, mode = node.tensor(0), node.setting("mode", default="constant")
    axes = as_axes(node.setting("axes", 3, None), x.ndim, x.label)
    pairs = _pairs(node.setting("paddings" if node.opset < 2 else "pads", 1), len(axes))
    widths = dict(zip(axes, pairs, strict=True))
    if mode != "constant":
        return pad(x, widths, mode)
    value: Any = node.values[2] if node.has(2) else node.setting("value", default=0)
    if node.has(2) and not isinstance(value, np.ndarray):
        return pad(x, widths, constant_values=node.tensor(2))
    scalar = np.ravel(value)[0] if np.size(value) else 0
    return pad(x, widths, constant_values=scalar, mapping_method=MappingMethod.LOCAL)


@register("Conv")
def _conv(node: Node) -> Tensor:
    x, w = node.tensor(0), node.tensor(1, is_operand=True)
    bias = node.tensor(2, is_operand=True) if node.has(2) else None
    return ops.conv(x, w, bias, groups=node.setting("group", default=1), **_window(node, x))


@register("MaxPool", "AveragePool")
def _pool(node: Node) -> Tensor:
    x, kernel = node.tensor(0), node.setting("kernel_shape")
    options = _window(node, x)
    is_plain = (
        options["padding"] in ("valid", [(0, 0)] * len(kernel)) and np.max(options["dilation"]) == 1
    )
    if is_plain and tuple(kernel) == x.shape[2:]:
        return _global_pool(node)  # Which can share each window among tiles.
    # With auto_pad, ONNX gives the same shape whichever way it rounds.
    is_explicit = not isinstance(options["padding"], str)
    ceil_mode = is_explicit and bool(node.setting("ceil_mode", default=0))
    options |= {"ceil_mode": ceil_mode, "mapping": Blocks()}
    if node.op_type == "MaxPool":
        return ops.max_pool(x, kernel, **options)
    counts_padding = bool(node.setting("count_include_pad", default=0))
    if ceil_mode and counts_padding and "pads" not in node.attributes:
        # ONNX's own tests, which give no pads, count a last window's overhang. ONNX Runtime and
        # PyTorch, whose exports always give pads, do not.
        spans = (np.array(kernel) - 1) * options["dilation"] + 1
        overhangs = (spans - x.shape[2:]) % options["stride"]
        options["padding"] = [(0, int(overhang)) for overhang in overhangs]
    return ops.avg_pool(x, kernel, count_include_pad=counts_padding, **options)


@register("GlobalMaxPool", "GlobalAveragePool")
def _global_pool(node: Node) -> Tensor:
    x = node.tensor(0)
    return (ops.max if "Max" in node.op_type else ops.mean)(x, range(2, x.ndim), keepdims=True)


def _window(node: Node, x: Tensor) -> dict[str, Any]:
    rank, auto = x.ndim - 2, node.setting("auto_pad", default="") or "NOTSET"
    explicit = _pairs(node.setting("pads", default=[0] * 2 * rank), rank)
    return {
        "stride": node.setting("strides", default=1),
        "dilation": node.setting("dilations", default=1),
        "padding": explicit if auto == "NOTSET" else _AUTO_PADS.get(auto, auto),
    }


def _pairs(pads: list[int], rank: int) -> list[tuple[int, int]]:
    """ONNX gives all the low widths, and then all the high."""
    if len(pads) != 2 * rank:
        raise ModelError(f"it has {len(pads)} widths, and {rank} axes need {2 * rank}")
    return list(zip(pads[:rank], pads[rank:], strict=True))
