"""Shifted views, as stencils in plain array style are written.

. . . . .
. a b c .       pad(x, 1)[2:, 1:-1]       d e f       Both are x, shifted by a row.
. d e f .                                 . . .
. . . . .       concat([x[1:], x[:1]])    d e f
                                          a b c
"""

import functools

from tilepad.views import nodes
from tilepad.views.nodes import Concat, Strided, View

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
