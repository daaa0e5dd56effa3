"""Transposed convolution: a convolution over interior padding, with the kernel turned round."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tilepad.errors import PaddingError, ShapeError
from tilepad.graph import Tensor
from tilepad.ops.composing import composed
from tilepad.ops.convolution import conv
from tilepad.ops.operands import as_tensor
from tilepad.ops.windows import as_window, window_widths
from tilepad.padding import ValuePadder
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
    or the dilation. `partials` is as for `conv`. Returns a new Tensor, called `name`. It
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
    window = as_window(rank, w.shape[2:], stride, dilation)
    wanted = _wanted(x, window, padding, output_padding)
    x = ValuePadder().get_dilated_tensor(x, (0, 0, *(step - 1 for step in window.stride)))
    axes = zip(wanted, window.spans, x.shape[2:], strict=True)
    widths = [(span - 1 - part.start, part.stop - length) for part, span, length in axes]
    w = turned_round(w, groups)
    return conv(x, w, bias, dilation=dilation, groups=groups, padding=widths, partials=partials)


def turned_round(w: Tensor, groups: int) -> Tensor:
    """A view of weights with the inputs and outputs of each group swapped, and the taps reversed."""
    firsts, seconds, *kernel = w.shape
    by_group = w.flip(range(2, w.ndim)).reshape(groups, firsts // groups, seconds, *kernel)
    swapped = by_group.transpose(0, 2, 1, *range(3, by_group.ndim))
    return swapped.reshape(groups * seconds, firsts // groups, *kernel)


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
