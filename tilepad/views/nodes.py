"""Views as immutable nodes, each built in time proportional to its rank.

A reflect pad of `x` is this graph, whatever the size of `x`:

            Concat
          /   |    \\
    Strided   |   Strided       slices with a step of -1
          \\   |    /
            Leaf(x)

A node says where each of its elements comes from, and holds none. The functions here trust their
arguments; `tilepad.views.spelling` checks what users type.
"""

import collections
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import attrs

from tilepad.views.indices import Counter

Shape: TypeAlias = tuple[int, ...]
Moves: TypeAlias = tuple[tuple[Counter, Shape], ...]

NEW = -1
"""In `Strided.axes`: an axis that the child does not have, along which elements repeat."""
_MOST_SPLICED = 64  # So that a join takes a bounded time to build.


@attrs.frozen(eq=False, repr=False)
class View:
    shape: Shape
    depth: int
    """Greater than that of every view beneath."""
    may_alias: bool
    """False if no element can appear twice."""
    counters: frozenset[Counter] = attrs.field(default=frozenset(), kw_only=True)
    """Those of the loops whose rounds move it. What ignores them sees it as it is in round 0."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@attrs.frozen(eq=False, repr=False)
class Leaf(View):
    """All of `source`, in row-major order."""

    source: Any


@attrs.frozen(eq=False, repr=False)
class Strided(View):
    """From `origin` in the child, axis i moves `steps[i]` along the child's axis `axes[i]`.

    One node covers any chain of slices, flips, transposes and broadcasts.
    """

    child: View
    origin: Shape
    axes: Shape
    steps: Shape
    moves: Moves = ()
    """What each round of a loop adds to `origin`."""


@attrs.frozen(eq=False, repr=False)
class Concat(View):
    """Part i fills `bounds[i]` up to `bounds[i + 1]` of `axis`."""

    parts: tuple[View, ...]
    axis: int
    bounds: Shape
    source_part: int | None = None
    """If this is a pad, the one part that is not padding."""


@attrs.frozen(eq=False, repr=False)
class Reshaped(View):
    """The child's elements, in the same row-major order."""

    child: View


def children(view: View) -> Sequence[View]:
    if isinstance(view, Concat):
        return view.parts
    return (view.child,) if isinstance(view, Strided | Reshaped) else ()


def still_parts(view: View) -> list[View]:
    """Views that no loop moves, and that hold all that this one does in any round.

    One that is reached in several ways comes twice.
    """
    ways, pending = collections.Counter[View](), [view]
    while pending:
        if ways[node := pending.pop()] < 2:
            ways[node] += 1
            pending += children(node) if node.counters else ()
    return [node for node in ways.elements() if not node.counters]


def leaf(source: Any, shape: Shape) -> View:
    return Leaf(shape, 0, False, source)


def strided(
    child: View, shape: Shape, origin: Shape, axes: Shape, steps: Shape, moves: Moves = ()
) -> View:
    steps = tuple([1 if n <= 1 else step for n, step in zip(shape, steps, strict=True)])
    if isinstance(child, Strided):
        merged = dict(child.moves)
        for counter, move in moves:
            merged[counter] = _moved(merged.get(counter, (0,) * len(child.origin)), move, child)
        pairs = list(zip(axes, steps, strict=True))
        steps = tuple([1 if axis == NEW else step * child.steps[axis] for axis, step in pairs])
        axes = tuple([NEW if axis == NEW else child.axes[axis] for axis in axes])
        origin = _moved(child.origin, origin, child)
        return strided(child.child, shape, origin, axes, steps, tuple(merged.items()))
    if shape == child.shape and axes == tuple(range(len(shape))) and set(steps) <= {1}:
        return child
    repeats = NEW in axes and any(a == NEW and n > 1 for a, n in zip(axes, shape, strict=True))
    counters = child.counters.union(dict(moves)) if moves else child.counters
    fields = shape, child.depth + 1, child.may_alias or repeats, child
    return Strided(*fields, origin, axes, steps, moves, counters=counters)


def _moved(point: Shape, by: Shape, view: Strided) -> Shape:
    """A point in the child of `view`, moved along the axes of `view`."""
    moved = list(point)
    for distance, axis, step in zip(by, view.axes, view.steps, strict=True):
        if axis != NEW:
            moved[axis] += distance * step
    return tuple(moved)


def rearrange(view: View, shape: Shape, axes: Shape) -> View:
    """Reorder axes, add `NEW` ones of any length, and drop those of length 1."""
    return strided(view, shape, (0,) * len(view.shape), axes, (1,) * len(shape))


def take(view: View, axis: int, indices: range) -> View:
    """The elements at `indices` along one axis."""
    rank = len(view.shape)
    return strided(
        view,
        replaced(view.shape, axis, len(indices)),
        replaced((0,) * rank, axis, indices.start if indices else 0),
        tuple(range(rank)),
        replaced((1,) * rank, axis, indices.step),
    )


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    """What shapes broadcast to, if they do."""
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(next((n for n in column if n != 1), 1) for column in columns)[::-1]


def broadcast(view: View, shape: Shape) -> View:
    kept = range(len(view.shape) - len(shape), len(view.shape))
    axes = [a if a >= 0 and view.shape[a] == n else NEW for a, n in zip(kept, shape, strict=True)]
    return rearrange(view, shape, tuple(axes))


def reshape(view: View, shape: Shape) -> View:
    if isinstance(view, Reshaped):
        view = view.child
    if shape == view.shape:
        return view
    if isinstance(view, Leaf):
        return leaf(view.source, shape)
    if [n for n in shape if n != 1] == [n for n in view.shape if n != 1]:
        long_axes = (axis for axis, n in enumerate(view.shape) if n != 1)
        return rearrange(view, shape, tuple(NEW if n == 1 else next(long_axes) for n in shape))
    return Reshaped(shape, view.depth + 1, view.may_alias, view, counters=view.counters)


def repeat(view: View, axis: int, count: int) -> View:
    """`count` copies, end to end along `axis`."""
    shape, axes = view.shape, tuple(range(len(view.shape)))
    stacked = rearrange(
        view, (*shape[:axis], count, *shape[axis:]), (*axes[:axis], NEW, *axes[axis:])
    )
    return reshape(stacked, replaced(shape, axis, count * shape[axis]))


def concat(views: Sequence[View], axis: int) -> View:
    parts: list[View] = []
    for view in views:
        if parts and (joined := _rejoined(parts[-1], view, axis)):
            parts[-1] = joined
        elif not isinstance(view.shape[axis], int) or view.shape[axis]:  # It may be symbolic.
            parts.append(view)
    if len(parts) <= 1:
        return parts[0] if parts else views[0]
    bounds = (0, *itertools.accumulate(part.shape[axis] for part in parts))
    shape = replaced(parts[0].shape, axis, bounds[-1])
    depth = max(part.depth for part in parts) + 1
    counters = frozenset([counter for part in parts for counter in part.counters])
    return Concat(shape, depth, True, tuple(parts), axis, bounds, counters=counters)


def parts_of(view: View, axis: int) -> Sequence[View]:
    """What to join in place of `view`, so that joins of joins stay shallow, and quick to search."""
    if isinstance(view, Concat) and view.axis == axis and view.source_part is None:
        return view.parts if len(view.parts) < _MOST_SPLICED else [view]
    return [view]


def padded(low: Sequence[View], source: View, high: Sequence[View], axis: int) -> View:
    """As `concat`, but remembering which part is the source."""
    joined = concat([*low, source, *high], axis)
    if isinstance(joined, Concat) and joined.parts == (*low, source, *high):
        fields = joined.shape, joined.depth, True, joined.parts, axis, joined.bounds
        return Concat(*fields, len(low), counters=joined.counters)
    return joined


def unpadded(view: View) -> View:
    """The view that was padded to give this one, or else this one."""
    while isinstance(view, Concat) and view.source_part is not None:
        view = view.parts[view.source_part]
    return view


def low_widths(view: View) -> Shape:
    """Where `unpadded(view)` starts in `view`, along each axis."""
    starts = [0] * len(view.shape)
    while isinstance(view, Concat) and view.source_part is not None:
        starts[view.axis] += view.bounds[view.source_part]
        view = view.parts[view.source_part]
    return tuple(starts)


def _rejoined(a: View, b: View, axis: int) -> View | None:
    """One slice for two of which the second goes on where the first stops."""
    if not (isinstance(a, Strided) and isinstance(b, Strided) and a.axes[axis] != NEW):
        return None
    along = a.axes[axis]
    onward = replaced(a.origin, along, a.origin[along] + a.shape[axis] * a.steps[axis])
    if (a.child, a.axes, a.steps, onward) != (b.child, b.axes, b.steps, b.origin):
        return None
    if a.moves != b.moves:
        return None
    shape = replaced(a.shape, axis, a.shape[axis] + b.shape[axis])
    return strided(a.child, shape, a.origin, a.axes, a.steps, a.moves)


def replaced(values: Shape, axis: int, value: int) -> Shape:
    return (*values[:axis], value, *values[axis + 1 :])


def row_major_strides(shape: Sequence[int]) -> Shape:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def is_same_slice(a: View, b: View) -> bool:
    """Whether two views take the same elements of one view, in the same way."""
    if isinstance(a, Strided) and isinstance(b, Strided):
        return attrs.astuple(a, recurse=False) == attrs.astuple(b, recurse=False)
    return a is b


def is_plain(view: Strided) -> bool:
    """Whether it only reorders and trims its child's axes: no step, flip, new axis or dropped one."""
    return set(view.steps) == {1} and sorted(view.axes) == list(range(len(view.origin)))


def is_broadcast(view: View) -> bool:
    lengths = zip(view.axes, view.shape, strict=True) if isinstance(view, Strided) else ()
    return any(axis == NEW and length > 1 for axis, length in lengths)


def undone(view: View, onto: View) -> View:
    """Arrange `onto` as the source of `view` is. That must hold all of one source, once."""
    while isinstance(view, Strided | Reshaped):
        shape = view.child.shape
        if isinstance(view, Strided):
            axes = tuple(view.axes.index(a) if a in view.axes else NEW for a in range(len(shape)))
            ends = tuple(
                (n - 1) * (step < 0) for n, step in zip(view.shape, view.steps, strict=True)
            )
            steps = tuple(1 if axis == NEW else view.steps[axis] for axis in axes)
            onto = strided(onto, shape, ends, axes, steps)
        view, onto = view.child, reshape(onto, shape)
    return onto


def substituted(padded: View, source: View, copy: View) -> View:
    """A padded view, made of `copy` in place of its `source`."""

    @functools.cache
    def rebuilt(view: View) -> View:
        if view is source:
            return copy
        if isinstance(view, Leaf) or view.depth <= source.depth:
            return view
        if isinstance(view, Concat):
            return attrs.evolve(view, parts=tuple(map(rebuilt, view.parts)))
        assert isinstance(view, Strided | Reshaped)
        return attrs.evolve(view, child=rebuilt(view.child))

    return rebuilt(padded)
