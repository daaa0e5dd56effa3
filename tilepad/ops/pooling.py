"""Max and average pooling."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from tilepad.dtypes import DType, is_float, range_of
from tilepad.errors import PaddingError, ShapeError
from tilepad.graph import Tensor
from tilepad.mapping import Planned
from tilepad.mapping.forms import MappingLike
from tilepad.ops.arithmetic import check_arithmetic
from tilepad.ops.recording import apply, op
from tilepad.ops.windows import as_window, check_window_fits, padded_for, window_widths
from tilepad.padding import Padder, ValuePadder
from tilepad.padding.modes import as_view_mode
from tilepad.primitives.pool import Counted, Pool
from tilepad.primitives.windows import Window


@op
def max_pool(
    x: Tensor,
    kernel: int | Sequence[int],
    *,
    stride: int | Sequence[int] | None = None,
    padding: Any = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    padding_mode: Any = "constant",
    name: str | None = None,
    mapping: MappingLike | None = None,
) -> Tensor:
    """The maximum of each window, as in PyTorch.

    `kernel` is one length for all axes after batch and channel, or a length for each of the last
    axes; `stride` defaults to it. `padding` and `padding_mode` are as for `conv`, but the pool's
    own constant padding never wins. With `ceil_mode`, a last window may hang over the end.
    Returns a new Tensor, called `name`, which is planned unless it is given a `mapping`.

    >>> import tilepad as tp
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> y = tp.ops.max_pool(graph.add_constant(np.int32([1, 5, 2, 3, 4])), 2, ceil_mode=True)
    >>> tp.run(graph)[y].tolist()
    [5, 3, 4]
    """
    check_arithmetic(x)
    window = _window(x, kernel, stride, dilation)
    padded, pool = _pool(x, window, padding, padding_mode, ceil_mode, None)
    return apply(pool, [padded], name, Planned() if mapping is None else mapping)


@op
def avg_pool(
    x: Tensor,
    kernel: int | Sequence[int],
    *,
    stride: int | Sequence[int] | None = None,
    padding: Any = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    padding_mode: Any = "constant",
    name: str | None = None,
    mapping: MappingLike | None = None,
) -> Tensor:
    """The mean of each window, as in PyTorch.

    Without `count_include_pad`, the pool's own padding does not count towards a mean. The other
    arguments and the result are as for `max_pool`.

    >>> import tilepad as tp
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> y = tp.ops.avg_pool(graph.add_constant(np.float32([2, 4])), 2, padding=1)
    >>> tp.run(graph)[y].tolist()
    [1.0, 2.0]
    """
    check_arithmetic(x, floats_only="avg_pool")
    window = _window(x, kernel, stride, dilation)
    if not (count_include_pad or _is_zeros(padding_mode)):
        raise PaddingError(
            f"count_include_pad=False leaves padding out, so it cannot be {padding_mode!r}"
        )
    padded, pool = _pool(x, window, padding, padding_mode, ceil_mode, bool(count_include_pad))
    return apply(pool, [padded], name, Planned() if mapping is None else mapping)


def _window(x: Tensor, kernel: Any, stride: Any, dilation: Any) -> Window:
    """One length for the kernel covers all axes after batch and channel; several, the last ones."""
    rank = len(list(kernel)) if np.iterable(kernel) else max(1, x.ndim - 2)
    if not 1 <= rank <= x.ndim:
        raise ShapeError(f"the kernel {kernel!r} does not suit {x.label}, of shape {x.shape}")
    return as_window(rank, kernel, kernel if stride is None else stride, dilation)


def _pool(
    x: Tensor, window: Window, padding: Any, mode: Any, ceil_mode: bool, counts_padding: bool | None
) -> tuple[Tensor, Pool]:
    """The padded input and the primitive: a maximum, if `counts_padding` is None.

    Taps that would only ever read padding which changes nothing are left out, with that padding.
    """
    is_max, widths = counts_padding is None, window_widths(window, padding, x)
    fill = _lowest(x.dtype) if is_max else 0
    is_idle = str(mode).strip().lower() == "constant" if is_max else _is_zeros(mode)
    lengths = window.lengths(padded_for(x, widths, mode, fill).shape)
    kernel, strides, overhangs, margins, counted = [], [], [], [], []
    for i, (length, (low, high)) in enumerate(zip(lengths, widths, strict=True)):
        taps, stride, dilation, span = (each[i] for each in (*attrs.astuple(window), window.spans))
        last = -(-(length - span) // stride) if ceil_mode else (length - span) // stride
        if ceil_mode and last * stride >= length - max(high, 0):
            last -= 1  # That window starts past the input, so PyTorch drops it.
        overhang = last * stride + span - length if ceil_mode and last >= 0 else 0

        own = max(low, 0), length - max(high, 0)
        start, stop = own if is_idle else (0, length)
        first, end = max(0, -((last * stride - start) // dilation)), min(taps, -(-stop // dilation))
        first, end = (first, end) if first < end and last >= 0 else (0, taps)
        shift, overhang = first * dilation, overhang - (taps - end) * dilation
        crop = min(overhang, 0) if is_idle else 0
        widths[i] = low - shift, high + crop
        kernel.append(end - first)
        strides.append((end - first) * dilation if ceil_mode and not last else stride)
        overhangs.append((0, overhang - crop))
        total = length - shift + overhang
        before = min(max(start - shift, 0), total)
        margins.append((before, min(max(length + overhang - stop, 0), total - before)))
        start, stop = (0, length) if counts_padding else own
        counted.append(Counted((start - shift, stop - shift), (-first, taps - first)))
    window = attrs.evolve(window, kernel=tuple(kernel), stride=tuple(strides))
    padded = padded_for(padded_for(x, widths, mode, fill), overhangs, "constant", fill)
    check_window_fits(window, padded)
    return padded, Pool(
        window=window, margins=tuple(margins), counted=None if is_max else tuple(counted)
    )


def _is_zeros(mode: Any) -> bool:
    if not isinstance(mode, Padder):
        return as_view_mode(mode) == "constant"
    return type(mode) is ValuePadder and np.isscalar(mode.value) and not mode.value


def _lowest(dtype: DType) -> Any:
    if dtype.kind == "b":
        return False
    return -np.inf if is_float(dtype) and dtype.itemsize > 1 else range_of(dtype).min
