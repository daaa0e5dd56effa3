"""The quick way to pad an array: a rule for each axis, carried out by shuffles.

It takes the stock Padders and a dense result. For all else, and for all that is an error, it gives
None, and `tilepad.arrays.forward` works from the Padder's whole view.
"""

import math
import operator
from typing import Any

import numpy as np

from tilepad.arrays.forward import PadPlan, order_of
from tilepad.arrays.sides import sides_of
from tilepad.host import moves
from tilepad.host.moves import Form
from tilepad.padding.spelling import Widths
from tilepad.views.nodes import Shape

_MOST_BYTES = 1 << 48
_MOST_ITEM_BYTES = 1024
_LEAST_BLOCKED_BYTES, _LEAP_BYTES = 64 << 10, 32


def plan_shuffled(
    x: Form, widths: Widths, mode: Any, keywords: dict[str, Any], out: Form | None
) -> PadPlan | None:
    # Planning is most of a call on a new small shape, so the usual case takes few steps.
    (shape, strides, dtype), (lower, upper) = x, widths
    if not shape or 0 in shape or dtype.itemsize > _MOST_ITEM_BYTES:
        return None
    if not (sides := sides_of(mode, keywords, len(shape), dtype)):
        return None
    rules, values, crops_first = sides
    padded = tuple(map(operator.add, shape, map(operator.add, lower, upper)))
    size_bytes = math.prod(padded) * dtype.itemsize
    if min(padded) <= 0 or size_bytes > _MOST_BYTES:
        return None
    order, origin = order_of(x), 0
    if out and not (
        out[::2] == (padded, dtype) and moves.is_dense(*out[:2], dtype.itemsize, order)
    ):
        return None
    if min(lower + upper) < 0:
        origin, shape, lower = _cropped(x, widths, crops_first)
        if min(shape) <= 0 or max(widths[0] + widths[1]) > _MOST_BYTES:
            return None
    lengths = padded
    if order == "F":
        shape, strides, lower, lengths = shape[::-1], strides[::-1], lower[::-1], padded[::-1]
        rules = rules[::-1].copy()
    if size_bytes >= _LEAST_BLOCKED_BYTES and _leaps(shape, strides, dtype.itemsize):
        return None
    geometry = np.array((origin, *shape, *strides, *lower, *lengths), np.int64)
    mover = moves.shuffling(geometry, rules, values, size_bytes)
    return mover and PadPlan(padded, order, mover)


def _cropped(x: Form, widths: Widths, crops_first: tuple[bool, ...]) -> tuple[int, Shape, Shape]:
    """The input's offset, its shape and the low widths, after the crops that come first."""
    origin, lengths, lower = 0, [], []
    for length, stride, low, high, is_first in zip(*x[:2], *widths, crops_first, strict=True):
        front, back = (max(-low, 0), max(-high, 0)) if is_first else (0, 0)
        origin += front * stride
        lengths.append(length - front - back)
        lower.append(low + front)
    return origin, tuple(lengths), tuple(lower)


def _leaps(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """Whether neighbours in the result lie far apart in the input, which is best read in blocks."""
    steps = [abs(stride) for length, stride in zip(shape, strides, strict=True) if length > 1]
    return bool(steps) and steps[-1] >= max(_LEAP_BYTES, itemsize + 1)
