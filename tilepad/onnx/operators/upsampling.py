"""ConvTranspose, as one ordinary convolution that multiplies no inserted zeros.

With a stride of s, every s-th output uses every s-th tap of the kernel. Each of those *phases* is an
output channel of the convolution, and the result is a view that interleaves them.
"""

import math
from collections.abc import Sequence

from tilepad import ops
from tilepad.api.padding import pad, pad_to_multiple
from tilepad.errors import ModelError, ShapeError
from tilepad.graph import Tensor
from tilepad.mapping import MappingMethod
from tilepad.onnx.node import Node
from tilepad.onnx.operators.windows import auto_pad_of, kernel_of
from tilepad.onnx.registry import register
from tilepad.ops.windows import as_window
from tilepad.primitives.windows import Window

_LOCAL = MappingMethod.LOCAL


@register("ConvTranspose")
def _conv_transpose(node: Node) -> Tensor:
    x, w = node.tensor(0, is_operand=True), kernel_of(node)
    bias, rank = node.tensor(2) if node.has(2) else None, x.ndim - 2
    strides = node.setting("strides", default=[1] * rank)
    dilations = node.setting("dilations", default=[1] * rank)
    extents = _extents(node, x.shape[2:], as_window(rank, w.shape[2:], strides, dilations))
    groups = node.setting("group", default=1)
    return conv_transpose(x, w, bias, extents, strides=strides, dilations=dilations, groups=groups)


def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    extents: Sequence[tuple[int, int]],
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
) -> Tensor:
    """`extents` has for each axis where in the uncropped result the output starts, and its length."""
    rank, channels = x.ndim - 2, groups * w.shape[1]
    if groups < 1 or x.shape[1] != w.shape[0] or x.shape[1] % groups:
        raise ShapeError(
            f"{x.label}, of shape {x.shape}, does not suit {groups} group(s) of {w.label}, "
            f"of shape {w.shape}"
        )
    phases = _by_phase(_dilated(w, dilations), strides, groups)
    if bias is not None:
        if bias.shape != (channels,):
            raise ShapeError(f"the bias {bias.label} has shape {bias.shape}, not {(channels,)}")
        bias = bias[:, None].broadcast_to(channels, math.prod(strides)).flatten()

    # Each axis of the convolution takes just the positions that some wanted output is at.
    padding, picks = [], []
    for i, (start, count) in enumerate(extents):
        first, stop = start // strides[i], -(-(start + count) // strides[i])
        padding.append((phases.shape[2 + i] - 1 - first, stop - x.shape[2 + i]))
        picks.append(slice(start % strides[i], start % strides[i] + count))
    y = ops.conv(x, phases, bias, groups=groups, padding=padding)

    batch, _, *space = y.shape
    pairs = (axis for i in range(rank) for axis in (2 + rank + i, 2 + i))
    woven = y.reshape(batch, channels, *strides, *space).transpose(0, 1, *pairs)
    lengths = (length * stride for length, stride in zip(space, strides, strict=True))
    return woven.reshape(batch, channels, *lengths)[:, :, *picks]


def _dilated(w: Tensor, dilations: Sequence[int]) -> Tensor:
    for axis, dilation in enumerate(dilations, 2):
        before, after = w.shape[:axis], w.shape[axis + 1 :]
        taps = w.reshape(*before, -1, 1, *after)
        spaced = pad(taps, {axis + 1: (0, dilation - 1)}, mapping_method=_LOCAL)
        span = (w.shape[axis] - 1) * dilation + 1
        w = spaced.reshape(*before, -1, *after).slice(axis, 0, span)
    return w


def _by_phase(w: Tensor, strides: Sequence[int], groups: int) -> Tensor:
    """From (inputs, outputs of a group, *kernel) to (outputs x phases, inputs of a group, *taps)."""
    whole: Tensor = pad_to_multiple(w, (1, 1, *strides), mapping_method=_LOCAL)
    inputs, outputs, *kernel = whole.shape
    taps = [length // stride for length, stride in zip(kernel, strides, strict=True)]
    split = (length for pair in zip(taps, strides, strict=True) for length in pair)
    w = whole.reshape(groups, inputs // groups, outputs, *split)
    tap_axes, phase_axes = range(3, w.ndim, 2), range(4, w.ndim, 2)
    return (
        w.flip(tap_axes)
        .transpose(0, 2, *phase_axes, 1, *tap_axes)
        .reshape(-1, inputs // groups, *taps)
    )


def _extents(node: Node, lengths: Sequence[int], window: Window) -> list[tuple[int, int]]:
    rank, strides, spans, auto = window.rank, window.stride, window.spans, auto_pad_of(node)
    extras = node.setting("output_padding", default=[0] * rank)
    limits = list(map(max, strides, window.dilation))
    if len(extras) != rank or not all(0 <= e < n for e, n in zip(extras, limits, strict=True)):
        raise ModelError(f"its output_padding {extras} must be from 0 to less than {limits}")
    full = [(lengths[i] - 1) * strides[i] + spans[i] + extras[i] for i in range(rank)]
    wanted = node.setting("output_shape", default=None)
    if wanted is None and auto.startswith("SAME"):
        wanted = [lengths[i] * strides[i] for i in range(rank)]
    if wanted is None:
        pads = node.setting("pads", default=[0] * 2 * rank)
        return [(pads[i], full[i] - pads[i] - pads[rank + i]) for i in range(rank)]
    spare = [max(0, have - want) for have, want in zip(full, wanted[-rank:], strict=True)]
    starts = [n // 2 if auto == "SAME_UPPER" else n - n // 2 for n in spare]
    return list(zip(starts, wanted[-rank:], strict=True))
