"""Shapes, axes and indices as NumPy spells them, checked and brought to one form.

`label` names the tensor in errors.
"""

import math
import operator
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from tilepad.errors import ArgumentTypeError, AxisError, IndexingError, ShapeError
from tilepad.limits import MAX_RANK, MAX_VIEW_ELEMENTS, check_limit, listed
from tilepad.views import nodes
from tilepad.views.indices import Counter, Index
from tilepad.views.nodes import NEW, Shape, View


def as_int(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{what} must be a whole number, not {value!r}") from None


def as_ints(values: Any, what: str) -> Shape:
    """One whole number, or a sequence of them."""
    if isinstance(values, Mapping | Set):  # Both can be walked, but not as the caller means.
        raise ArgumentTypeError(
            f"give {what} as a tuple of whole numbers, not as a {type(values).__name__}: {values!r}"
        )
    given = listed(values, f"numbers in {what}") if np.iterable(values) else [values]
    try:
        return tuple(map(operator.index, given))
    except TypeError:
        raise ArgumentTypeError(f"{what} must be whole numbers, not {values!r}") from None


def as_shape(shape: Any, label: str) -> Shape:
    lengths = as_ints(shape, f"the shape of {label}")
    if min(lengths, default=0) < 0:
        raise ShapeError(f"the shape of {label} has a negative length: {lengths}")
    check_size(lengths, label)
    return lengths


def check_size(shape: Shape, label: str) -> None:
    check_limit(len(shape), MAX_RANK, f"axes in {label}")
    check_limit(math.prod(filter(None, shape)), MAX_VIEW_ELEMENTS, f"elements in {label}")


def as_axis(axis: Any, rank: int, label: str) -> int:
    number = as_int(axis, "an axis")
    if not -rank <= number < rank:
        raise AxisError(f"axis {number} is out of range for {label}, which has {rank} axes")
    return number % rank


def as_axes(axes: int | Iterable[int] | None, rank: int, label: str) -> Shape:
    """Distinct axes, in the order given. None means all of them."""
    if axes is None:
        return tuple(range(rank))
    numbers = tuple(as_axis(axis, rank, label) for axis in as_ints(axes, "axes"))
    if len(set(numbers)) < len(numbers):
        raise AxisError(f"the axes {axes} name an axis of {label} twice")
    return numbers


def as_new_shape(shape: Any, old: Shape, label: str) -> Shape:
    """The shape that a reshape asks for, with its -1 worked out."""
    asked = as_ints(shape, f"the new shape of {label}")
    check_size(asked, label)
    size, known = math.prod(old), math.prod(n for n in asked if n != -1)
    lengths = tuple(size // known if n == -1 and known else n for n in asked)
    if asked.count(-1) > 1 or min(lengths, default=0) < 0 or math.prod(lengths) != size:
        raise ShapeError(f"cannot reshape {label}, of shape {old} and {size} elements, to {asked}")
    return lengths


def index(view: View, key: Any, label: str) -> View:
    """NumPy's basic indexing, with the indices of loops."""
    moves: dict[Counter, Shape] = {}
    origin: list[int] = []
    dims: list[tuple[int, int, int]] = []
    for item in without_ellipsis(key, len(view.shape), label):
        axis = len(origin)
        if item is None:
            dims.append((1, NEW, 1))
            continue
        item, moving = _in_round_0(item, view.shape[axis], axis, label)
        for counter, step in moving.items():
            moves[counter] = nodes.replaced(moves.get(counter, (0,) * len(view.shape)), axis, step)
        picked = pick(item, view.shape[axis], axis, label)
        if isinstance(picked, range):
            dims.append((len(picked), axis, picked.step))
            picked = picked.start if picked else 0
        origin.append(picked)
    shape, axes, steps = zip(*dims, strict=True) if dims else ((), (), ())
    return nodes.strided(view, shape, tuple(origin), axes, steps, tuple(moves.items()))


def _in_round_0(item: Any, length: int, axis: int, label: str) -> tuple[Any, Mapping[Counter, int]]:
    """An index or slice in plain numbers, and how far each round of a loop moves it."""
    ends = [item.start, item.stop] if isinstance(item, slice) else [item]
    moving = [end for end in ends if isinstance(end, Index)]
    if not moving:
        return item, {}
    if len(moving) < len(ends) or moving[0].steps != moving[-1].steps:
        raise IndexingError(
            f"a slice of axis {axis} of {label} must have one length in every round, so both its "
            "ends must move alike, as in x[i : i + 3]"
        )
    low, high = moving[0].reach
    for end in moving:
        least, most = end.start + low, end.start + high
        # Python counts from the end below 0, so an index that passes 0 would leap.
        if not (-length <= least <= most < 0 or 0 <= least <= most < length + len(ends) - 1):
            raise IndexingError(
                f"the index of a loop takes values from {least:,} to {most:,} on axis {axis} of "
                f"{label}, which has length {length:,}. It must stay on the axis, and on one side "
                "of 0; to read past an end, pad the tensor"
            )
    if not isinstance(item, slice):
        return moving[0].start, moving[0].steps
    start, stop = (end.start + length * (end.start < 0) for end in moving)
    picked = pick(item := slice(start, stop, item.step), length, axis, label)
    if picked and start + high == length:
        raise IndexingError(f"a backward slice of axis {axis} of {label} would start past its end")
    return item, moving[0].steps if picked else {}


def without_ellipsis(key: Any, rank: int, label: str) -> list[Any]:
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [i for i, item in enumerate(items) if item is Ellipsis]
    used = sum(item is not None for item in items) - len(ellipses)
    if len(ellipses) > 1:
        raise IndexingError(f"an index into {label} may hold only one '...'")
    if used > rank:
        raise IndexingError(f"{used} indices are too many for {label}, which has {rank} axes")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * (rank - used)
    return items


def pick(item: Any, length: int, axis: int, label: str) -> Any:
    """The range that a slice picks from an axis, or the index that a number does."""
    try:
        if isinstance(item, bool):
            raise TypeError("a bool is a mask")
        return range(length)[item]
    except IndexError:
        raise IndexingError(
            f"index {item} is out of range for axis {axis} of {label}, which has length {length}"
        ) from None
    except (TypeError, ValueError):
        raise IndexingError(
            f"{item!r} gives no view of axis {axis} of {label}; use whole numbers, slices with a "
            "step other than 0, None and '...', and join pieces with tp.concat"
        ) from None
