"""The arguments of conv and pooling that say how their windows slide and are padded."""

from typing import Any

import numpy as np

from tilepad.errors import PaddingError, ShapeError
from tilepad.graph import Tensor
from tilepad.limits import MAX_SIMULATED_ELEMENTS, check_limit
from tilepad.padding import Padder, ValuePadder
from tilepad.padding.modes import as_view_mode
from tilepad.padding.spelling import as_widths
from tilepad.primitives.windows import Window
from tilepad.views.nodes import Shape
from tilepad.views.spelling import as_ints

Pairs = list[tuple[int, int]]


def as_window(rank: int, kernel: Any, stride: Any = 1, dilation: Any = 1) -> Window:
    given = {"kernel": kernel, "stride": stride, "dilation": dilation}
    return Window(*(_one_an_axis(values, rank, what) for what, values in given.items()))


def window_widths(window: Window, padding: Any, x: Tensor) -> Pairs:
    """The (low, high) for each sliding axis, from any spelling of `padding`."""
    if not isinstance(padding, str):
        is_list = isinstance(padding, list | tuple) or np.ndim(padding) > 0
        if is_list and len(padding) == window.rank:
            padding = [item if np.iterable(item) else (item, item) for item in padding]
        elif is_list and window.rank > 1 and len(padding) != 1:
            raise PaddingError(
                f"the padding {padding!r} does not suit the {window.rank} sliding axes of "
                f"{x.label}; give one width, or for each axis a width or (low, high)"
            )
        lower, upper = as_widths(padding, window.rank, f"the window over {x.label}")
        return list(zip(lower, upper, strict=True))
    word = padding.strip().lower()
    if word not in ("valid", "same", "same_upper", "same_lower"):
        raise PaddingError(f"padding is widths, 'valid', 'same' or 'same_lower', not {padding!r}")
    if word == "valid":
        return [(0, 0)] * window.rank
    axes = zip(window.lengths(x.shape), window.stride, window.spans, strict=True)
    needs = [max(0, (-(-n // s) - 1) * s + span - n) for n, s, span in axes]
    lows = [(need + (word == "same_lower")) // 2 for need in needs]
    return [(low, need - low) for low, need in zip(lows, needs, strict=True)]


def padded_for(x: Tensor, widths: Pairs, mode: Any, fill: Any) -> Tensor:
    """`x` as a window sees it, with its last axes padded."""
    if not isinstance(mode, Padder):
        fill = 0 if str(mode).strip().lower().startswith("zero") else fill
        mode = ValuePadder(fill) if as_view_mode(mode) == "constant" else Padder.for_mode(mode)
    pairs = [(0, 0)] * (x.ndim - len(widths)) + widths
    padded: Tensor = mode.get_padded_tensor(x, [a for a, _ in pairs], [b for _, b in pairs])
    return padded


def check_window_fits(window: Window, padded: Tensor) -> None:
    lengths = window.lengths(padded.shape)
    if any(length < span for length, span in zip(lengths, window.spans, strict=True)):
        raise ShapeError(
            f"the window spans {window.spans}, and does not fit in {padded.label}, whose last "
            f"axes are {lengths} with any padding"
        )


def _one_an_axis(values: Any, rank: int, what: str) -> Shape:
    numbers = as_ints(values, what)
    numbers = numbers * rank if len(numbers) == 1 else numbers
    if len(numbers) != rank or min(numbers, default=1) < 1:
        raise ShapeError(
            f"{what} must be a number of at least 1, or {rank} of them, one for each sliding "
            f"axis; not {values!r}"
        )
    check_limit(max(numbers, default=1), MAX_SIMULATED_ELEMENTS, f"elements in a {what}")
    return numbers
