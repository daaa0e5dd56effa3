"""Transposed convolution, as one ordinary convolution that multiplies no inserted zeros.

With a stride of s, every s-th output uses every s-th tap of the kernel. Each of those *phases* is an
output channel of the convolution, and the result is a view that interleaves them. A dilation d
stays one, of d / gcd(s, d), and makes some phases lag behind the others. With s = 2 and d = 3:

    outputs of input 0    0 1 2 3 4 5 6 7 8 9
    the taps              a . . b . . c . . d
    phase 0               a   .   .   c           no lag
    phase 1                 .   b   .   .   d     a lag of 1
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tilepad.errors import PaddingError, ShapeError
from tilepad.graph import Tensor, concat
from tilepad.ops.composing import composed
from tilepad.ops.convolution import conv
from tilepad.ops.indexing import take
from tilepad.ops.operands import as_tensor
from tilepad.ops.windows import as_window, window_widths
from tilepad.padding import ValuePadder
from tilepad.primitives.contraction import product_dtype
from tilepad.primitives.windows import Window
from tilepad.views.spelling import as_int, as_ints


@composed
def conv_transpose(
    x: Tensor,
    w: Any,
    bias: Any = None,
    stride: int | Sequence[int] = 1,
    padding: Any = 0,
    output_padding: int | Sequence[int] = 0,
    groups: int = 1,
    dilation: int | Sequence[int] = 1,
    *,
    partials: DTypeLike | None = None,
) -> Tensor:
    """PyTorch's transposed convolution in 1 to 3 dimensions.

    `x` is (batch, channels, *space), and `w` is (channels, outputs / groups, *kernel). `w` and
    `bias` are Tensors or arrays. `padding` is taken off the result's ends: one width, or a width or
    (low, high) for each axis. `output_padding` is added to the high ends, and is less than the stride
    or the dilation. `partials` is as for `conv`. Returns a view of a new Tensor, called `name`. It
    is planned unless given a `mapping`.

    >>> import tilepad as tp
    >>> graph = tp.Graph(tp.Target.mk2())
    >>> x = graph.add_constant(np.float32([[[1, 10]]]))
    >>> y = tp.ops.conv_transpose(x, [[[1, 2, 3]]], stride=2)
    >>> tp.run(graph)[y].tolist()
    [[[1.0, 2.0, 13.0, 20.0, 30.0]]]
    """
    w, groups, rank = as_tensor(w, x), as_int(groups, "groups"), x.ndim - 2
    has_axes = 1 <= rank <= 3 and w.ndim == x.ndim
    if not has_axes or x.shape[1] != len(w) or groups < 1 or len(w) % groups:
        raise ShapeError(
            f"{x!r} does not suit {groups} group(s) of {w!r}: they are (batch, channels, *space) "
            "and (channels, outputs / groups, *kernel), with 1 to 3 axes of space"
        )
    window, channels = as_window(rank, w.shape[2:], stride, dilation), groups * w.shape[1]
    phases, strides = _by_phase(w, window, groups), window.stride
    if bias is not None:
        bias = as_tensor(bias, x, product_dtype(x.dtype))
        if bias.shape != (channels,):
            raise ShapeError(f"the bias {bias.label} has shape {bias.shape}, not {(channels,)}")
        bias = bias[:, None].tile(1, math.prod(strides)).flatten()

    # Each axis of the convolution takes just the positions that some wanted output is at.
    widths, picks, gaps = [], [], []
    for i, wanted in enumerate(_wanted(x, window, padding, output_padding)):
        first, stop = wanted.start // strides[i], -(-wanted.stop // strides[i])
        gaps.append(window.dilation[i] // math.gcd(strides[i], window.dilation[i]))
        reach = (phases.shape[2 + i] - 1) * gaps[i] + max(_lags(window, i))
        widths.append((reach - first, stop - x.shape[2 + i]))
        picks.append(slice(wanted.start - first * strides[i], wanted.stop - first * strides[i]))
    y = conv(x, phases, bias, dilation=gaps, groups=groups, padding=widths, partials=partials)

    y = y.reshape(len(y), channels, *strides, *y.shape[2:])
    for i in range(rank):
        y = _lined_up(y, 2 + i, 2 + rank + i, _lags(window, i))
    pairs = (axis for i in range(rank) for axis in (2 + rank + i, 2 + i))
    lengths = (length * step for length, step in zip(y.shape[-rank:], strides, strict=True))
    return y.transpose(0, 1, *pairs).reshape(len(y), channels, *lengths)[:, :, *picks]


def _first_taps(window: Window, i: int) -> dict[int, int]:
    """Along axis i, the first tap of each phase that has any."""
    stride, dilation = window.stride[i], window.dilation[i]
    count = min(window.kernel[i], stride // math.gcd(stride, dilation))
    return {tap * dilation % stride: tap for tap in range(count)}


def _lags(window: Window, i: int) -> list[int]:
    """For each phase along axis i, how many whole strides its first tap lies from the kernel's."""
    stride, firsts = window.stride[i], _first_taps(window, i)
    return [firsts.get(phase, 0) * window.dilation[i] // stride for phase in range(stride)]


def _lined_up(y: Tensor, phase_axis: int, axis: int, lags: Sequence[int]) -> Tensor:
    """A view in which each phase is moved on along `axis` by its lag."""
    if not (most := max(lags)):
        return y
    parts = (
        y.slice(phase_axis, phase, phase + 1).slice(axis, most - lag, y.shape[axis] - lag)
        for phase, lag in enumerate(lags)
    )
    return concat(parts, phase_axis)


def _wanted(x: Tensor, window: Window, padding: Any, output_padding: Any) -> list[range]:
    """For each axis, the part of the whole result that is left by the two kinds of padding."""
    if isinstance(padding, str):
        raise PaddingError(f"a transposed convolution's padding is widths, not {padding!r}")
    extras = as_ints(output_padding, "output_padding")
    extras = extras * window.rank if len(extras) == 1 else extras
    limits = tuple(map(max, window.stride, window.dilation))
    if len(extras) != window.rank or min(extras) < 0 or np.greater_equal(extras, limits).any():
        raise PaddingError(f"the output_padding {extras} must be from 0 to less than {limits}")
    wanted = [
        range(low, (x.shape[2 + i] - 1) * window.stride[i] + window.spans[i] + extras[i] - high)
        for i, (low, high) in enumerate(window_widths(window, padding, x))
    ]
    if not all(wanted):
        raise ShapeError(f"the padding {padding!r} leaves nothing of the result from {x!r}")
    return wanted


def _by_phase(w: Tensor, window: Window, groups: int) -> Tensor:
    """From (inputs, outputs of a group, *kernel) to (outputs x phases, inputs of a group, *taps)."""
    (inputs, outputs), pad = w.shape[:2], ValuePadder().get_part_padded_tensor
    w = w.reshape(groups, inputs // groups, outputs, *window.kernel)
    for i, (stride, dilation) in enumerate(zip(window.stride, window.dilation, strict=True)):
        # Cut the axis into (taps, phases). The phases that have no taps get a last one, of zeros.
        axis, period = 3 + 2 * i, stride // math.gcd(stride, dilation)
        taps, firsts = -(-window.kernel[i] // period), _first_taps(window, i)
        shape = *w.shape[:axis], taps, period, *w.shape[axis + 1 :]
        w = pad(w, axis, 0, -window.kernel[i] % period).reshape(shape)
        if dilation > 1:
            order = [firsts.get(phase, period) for phase in range(stride)]
            w = take(pad(w, axis + 1, 0, 1), order, axis + 1)
    tap_axes, phase_axes = range(3, w.ndim, 2), range(4, w.ndim, 2)
    ordered = w.flip(tap_axes).transpose(0, 2, *phase_axes, 1, *tap_axes)
    return ordered.reshape(-1, inputs // groups, *w.shape[3::2])
