"""Shifted views, as stencils in plain array style are written.

. . . . .
. a b c .       pad(x, 1)[2:, 1:-1]       d e f       Both are x, shifted by a row.
. d e f .                                 . . .
. . . . .       concat([x[1:], x[:1]])    d e f
                                          a b c
"""

import functools
from collections.abc import Hashable, Sequence

import numpy as np

from tilepad.views import nodes
from tilepad.views.boxes import COUNT, HEAD, OFFSET, PLACE
from tilepad.views.nodes import Concat, Leaf, Shape, Strided, View
from tilepad.views.resolve import resolve_whole
from tilepad.views.structure import identity

_DEEPEST = 32
"""Shifts are not looked for in a view that is deeper than this."""


def unshifted(view: View) -> View:
    """The view of the same shape that this one is, once every shift in it is undone."""

    @functools.cache
    def undone(view: View) -> View:
        if source := _uncropped(view) or _unrolled(view):
            return undone(source)
        if isinstance(view, Strided) and (child := undone(view.child)) is not view.child:
            return nodes.strided(child, view.shape, view.origin, view.axes, view.steps, view.moves)
        if isinstance(view, Concat) and view.source_part is None:
            parts = tuple(map(undone, view.parts))
            return view if parts == view.parts else nodes.concat(parts, view.axis)
        return view

    return undone(view) if view.may_alias and view.depth <= _DEEPEST else view


def shift_of(view: View) -> Shape:
    """How far along each axis a shifted view of a whole source reads, for most of its elements."""
    whole = unshifted(view)
    if whole is view or not isinstance(whole, Leaf):
        return (0,) * len(view.shape)
    found = [boxes for source, boxes in resolve_whole(view) if source is whole.source]
    if not found:
        return view.shape
    head = max((box for boxes in found for box in boxes), key=lambda box: box[1:, COUNT].prod())[
        HEAD
    ]
    there, here = (np.unravel_index(head[field], view.shape) for field in (OFFSET, PLACE))
    return tuple(int(a - b) for a, b in zip(there, here, strict=True))


def as_slices(views: Sequence[View], most: int) -> list[View]:
    """The same views, with rolls by less than `most` as slices of one wrapped view for each source."""
    rolls = [_as_roll(view) for view in views]
    keys = [identity(source) if any(shift) else None for source, shift in rolls]
    wrapped: dict[Hashable, tuple[View, Shape]] = {}
    slices = []
    for view, (source, shift), key in zip(views, rolls, keys, strict=True):
        if key is None or max(map(abs, shift)) >= most:
            slices.append(view)
            continue
        if key not in wrapped:
            widths = tuple(min(most, length) for length in source.shape)
            for axis, (width, length) in enumerate(zip(widths, source.shape, strict=True)):
                low, high = (
                    nodes.take(source, axis, r)
                    for r in (range(length - width, length), range(width))
                )
                source = nodes.padded([low], source, [high], axis)
            wrapped[key] = source, widths
        source, widths = wrapped[key]
        origin, rank = tuple(a + b for a, b in zip(widths, shift, strict=True)), len(shift)
        slices.append(nodes.strided(source, view.shape, origin, tuple(range(rank)), (1,) * rank))
    return slices


def _as_roll(view: View) -> tuple[View, list[int]]:
    """What was rolled to give a view, and how far ahead of each place it reads, the short way round."""
    shift = [0] * len(view.shape)
    while isinstance(view, Concat) and (source := _unrolled(view)):
        length = view.shape[view.axis]
        ahead = shift[view.axis] + view.parts[1].shape[view.axis]
        shift[view.axis], view = (ahead + length // 2) % length - length // 2, source
    return view, shift


def _uncropped(view: View) -> View | None:
    if (
        not isinstance(view, Strided)
        or view.moves
        or nodes.is_broadcast(view)
        or set(view.steps) != {1}
    ):
        return None
    source, lows = nodes.unpadded(view.child), nodes.low_widths(view.child)
    origin = [start - low for start, low in zip(view.origin, lows, strict=True)]
    lengths = dict(zip(view.axes, view.shape, strict=True))
    for axis, length in enumerate(source.shape):
        if lengths.get(axis) == length:
            origin[axis] = 0
        elif not 0 <= origin[axis] <= length - lengths.get(axis, 1):
            return None
    if source is view.child or not view.size:
        return None
    return nodes.strided(source, view.shape, tuple(origin), view.axes, view.steps)


def _unrolled(view: View) -> View | None:
    if not isinstance(view, Concat) or len(view.parts) != 2 or view.source_part is not None:
        return None
    joined = nodes.concat(view.parts[::-1], view.axis)  # Two slices in order become one.
    is_one = not (isinstance(joined, Concat) and joined.parts == view.parts[::-1])
    return joined if is_one else None
