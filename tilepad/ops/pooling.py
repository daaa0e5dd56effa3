"""Max and average pooling."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilepad.dtypes import DType, range_of
from tilepad.errors import PaddingError, ShapeError
from tilepad.graph import Tensor
from tilepad.mapping.forms import MappingLike
from tilepad.ops.arithmetic import check_arithmetic
from tilepad.ops.recording import apply, op
from tilepad.ops.windows import Pairs, as_window, check_window_fits, padded_for, window_widths
from tilepad.padding import Padder, ValuePadder
from tilepad.padding.modes import as_view_mode
from tilepad.primitives.pool import Pool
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
    """The maximum of each window, as in PyTorch. Its own constant padding never wins.

    `stride` defaults to `kernel`. The result is `Linear()` by default.
    """
    check_arithmetic(x)
    window = _window(x, kernel, stride, dilation)
    widths = window_widths(window, padding, x)
    padded = _padded(x, window, widths, padding_mode, _lowest(x.dtype), ceil_mode)
    check_window_fits(window, padded)
    return apply(Pool(window=window), [padded], name, mapping)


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
    """The mean of each window, as in PyTorch. The arguments are otherwise those of `max_pool`."""
    check_arithmetic(x, floats_only="avg_pool")
    window = _window(x, kernel, stride, dilation)
    widths = window_widths(window, padding, x)
    if not (count_include_pad or _is_zeros(padding_mode)):
        raise PaddingError(
            f"count_include_pad=False leaves padding out, so it cannot be {padding_mode!r}"
        )
    padded = _padded(x, window, widths, padding_mode, 0, ceil_mode)
    counted = [
        (0, length + low + high) if count_include_pad else (low, length + min(high, 0) + low)
        for length, (low, high) in zip(window.lengths(x.shape), widths, strict=True)
    ]
    check_window_fits(window, padded)
    return apply(Pool(window=window, counted=tuple(counted)), [padded], name, mapping)


def _window(x: Tensor, kernel: Any, stride: Any, dilation: Any) -> Window:
    """One length for the kernel covers all axes after batch and channel; several, the last ones."""
    rank = len(list(kernel)) if np.iterable(kernel) else max(1, x.ndim - 2)
    if not 1 <= rank <= x.ndim:
        raise ShapeError(f"the kernel {kernel!r} does not suit {x.label}, of shape {x.shape}")
    return as_window(rank, kernel, kernel if stride is None else stride, dilation)


def _padded(
    x: Tensor, window: Window, widths: Pairs, mode: Any, fill: Any, ceil_mode: bool
) -> Tensor:
    padded = padded_for(x, widths, mode, fill)
    if not ceil_mode:
        return padded
    extra = []
    for length, (_, high), stride, span in zip(
        window.lengths(padded.shape), widths, window.stride, window.spans, strict=True
    ):
        last_start = -(-(length - span) // stride) * stride
        if last_start >= length - max(high, 0):  # It starts past the input, so PyTorch drops it.
            last_start -= stride
        extra.append((0, last_start + span - length if last_start >= 0 else 0))
    return padded_for(padded, extra, "constant", fill)


def _is_zeros(mode: Any) -> bool:
    if not isinstance(mode, Padder):
        return as_view_mode(mode) == "constant"
    return type(mode) is ValuePadder and np.isscalar(mode.value) and not mode.value


def _lowest(dtype: DType) -> Any:
    if dtype.kind == "b":
        return False
    return -np.inf if dtype.name in ("float16", "float32") else range_of(dtype).min
