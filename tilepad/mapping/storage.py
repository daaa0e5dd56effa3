"""How a tensor's elements lie in memory, whichever tiles they are on.

The *space* is an array with a slot for every element, and for slack and ghost cells. It lies in
row-major order, and the tensor is a view of it:

    the tensor     multiples={1: 4}     order=(1, 0)     group=(1, 2)

    a b c          a b c .              a d              a b   c .
    d e f          d e f .              b e              d e   f .
                                        c f              with order=(1, 0)
"""

import bisect
import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import attrs
import numpy as np

from tilepad.dtypes import Array
from tilepad.views import nodes
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import NEW, Concat, Leaf, Shape, Strided, View


@attrs.frozen
class Storage:
    """`Stored`'s arguments, checked against a shape, and with an entry for each axis."""

    shape: Shape
    order: Shape
    group: tuple[int, int] | None
    multiples: Shape
    halo: Shape
    blocks: tuple[Shape, ...] = ()
    """With ghost cells: along each axis, where each block starts."""

    @classmethod
    def in_order(cls, shape: Shape, order: Sequence[int] | None = None) -> Self:
        """With no slack. Row-major by default."""
        rank = len(shape)
        return cls(shape, tuple(order or range(rank)), None, (1,) * rank, (0,) * rank)

    @functools.cached_property
    def units(self) -> Shape:
        """What each axis is padded to a multiple of."""
        axis, size = self.group or (None, 1)
        return tuple(math.lcm(m, size) if a == axis else m for a, m in enumerate(self.multiples))

    @functools.cached_property
    def slack(self) -> Shape:
        return tuple(-length % unit for length, unit in zip(self.shape, self.units, strict=True))

    @functools.cached_property
    def lengths(self) -> Shape:
        """Of each axis, with its slack and its ghost cells."""
        counts = map(len, self.blocks) if self.blocks else [1] * len(self.shape)
        axes = zip(self.shape, self.slack, self.halo, counts, strict=True)
        return tuple(n + slack + 2 * width * count for n, slack, width, count in axes)

    @functools.cached_property
    def space_shape(self) -> Shape:
        lengths = self._grouped_lengths()
        return tuple(lengths[axis] for axis in self._space_axes())

    @property
    def has_gaps(self) -> bool:
        return self.lengths != self.shape

    @functools.cached_property
    def is_row_major(self) -> bool:
        lengths = self._grouped_lengths()
        long_axes = [axis for axis in self._space_axes() if lengths[axis] > 1]
        return 0 in self.shape or (not self.has_gaps and long_axes == sorted(long_axes))

    @property
    def inner_order(self) -> Shape:
        """`order`, but with a grouped axis where the members of its groups are."""
        grouped = self.group[:1] if self.group else ()
        return *(axis for axis in self.order if axis not in grouped), *grouped

    @property
    def innermost(self) -> int | None:
        """The axis along which neighbouring slots differ."""
        return next((a for a in reversed(self.inner_order) if self.lengths[a] > 1), None)

    @functools.cached_property
    def view(self) -> View:
        """The tensor, as a view of the space."""
        places = tuple(np.argsort(self._space_axes()).tolist())
        space = nodes.leaf(None, self.space_shape)
        view = nodes.reshape(nodes.rearrange(space, self._grouped_lengths(), places), self.lengths)
        for axis, (length, width) in enumerate(zip(self.shape, self.halo, strict=True)):
            if length == self.lengths[axis]:
                continue
            blocks = itertools.pairwise([*(self.blocks[axis] if width else [0]), length])
            spans = (
                range(start + (2 * i + 1) * width, stop + (2 * i + 1) * width)
                for i, (start, stop) in enumerate(blocks)
            )
            view = nodes.concat([nodes.take(view, axis, span) for span in spans], axis)
        return view

    def spread(self, view: View) -> View:
        """The space, as a view in which each axis's last element stands in for its slack.

        `view` has the tensor's shape; or, if there are ghost cells, it has `lengths` already.
        """
        for axis, length in enumerate(self.lengths):
            if slack := length - view.shape[axis]:
                last = nodes.take(view, axis, range(view.shape[axis])[-1:])
                filler = nodes.broadcast(last, nodes.replaced(view.shape, axis, slack))
                view = nodes.concat([view, filler], axis)
        grouped = nodes.reshape(view, self._grouped_lengths())
        return nodes.rearrange(grouped, self.space_shape, self._space_axes())

    def slots(self, indices: Ints) -> Ints:
        """Where in the space the elements with these row-major indices are."""
        places = [self._along(*pair) for pair in enumerate(np.unravel_index(indices, self.shape))]
        if self.group:
            axis, size = self.group
            places[axis : axis + 1] = np.divmod(places[axis], size)
        return ints(np.ravel_multi_index([places[a] for a in self._space_axes()], self.space_shape))

    def elements_of(self, space: Array) -> Array:
        """An array of the tensor's shape, from one with an entry for each slot."""
        array = space.reshape(self.space_shape).transpose(np.argsort(self._space_axes()))
        places = (self._along(axis, np.arange(length)) for axis, length in enumerate(self.shape))
        return array.reshape(self.lengths)[np.ix_(*places)]

    def _along(self, axis: int, indices: Ints) -> Ints:
        """Where elements are along one of `lengths`, past the ghost cells before them."""
        blocks = np.searchsorted(self.blocks[axis], indices, side="right") if self.blocks else 0
        return ints(indices + (2 * blocks - 1) * self.halo[axis])

    def _grouped_lengths(self) -> Shape:
        """`lengths`, with the grouped axis as two: its groups, and their members."""
        if not self.group:
            return self.lengths
        axis, size = self.group
        return *self.lengths[:axis], self.lengths[axis] // size, size, *self.lengths[axis + 1 :]

    def _space_axes(self) -> Shape:
        """Those axes, from outermost to innermost."""
        if not self.group:
            return self.order
        return *(axis + (axis > self.group[0]) for axis in self.order), self.group[0] + 1


def in_vectors(shape: Shape, axes: Sequence[int], lanes: int) -> Storage:
    """What a vector kernel likes: `axes` innermost, and if one alone is long, whole vectors of it."""
    order = [*(axis for axis in range(len(shape)) if axis not in axes), *axes]
    long_axes = [axis for axis in axes if shape[axis] > 1]
    multiples = tuple(lanes if long_axes == [axis] else 1 for axis in range(len(shape)))
    return attrs.evolve(Storage.in_order(shape, order), multiples=multiples)


def storage_of(view: View, of_source: Callable[[Any], Storage | None]) -> Storage:
    """How a view's elements lie, given how its sources' do. Row-major, if in no single order."""
    found: dict[View, Storage | None] = {}
    pending = [view] if view.size else []
    while pending:  # Chains are too long to recurse.
        top = pending[-1]
        if missing := [child for child in _children(top) if child not in found]:
            pending += missing
        elif isinstance(top, Leaf):
            stored = of_source(top.source) or Storage.in_order(top.shape)
            found[pending.pop()] = _reshaped(stored, top.shape)
        else:
            found[pending.pop()] = _from_children(top, [found[child] for child in _children(top)])
    return found.get(view) or Storage.in_order(view.shape)


def _children(view: Any) -> Sequence[View]:
    if isinstance(view, Concat):
        return view.parts if view.source_part is None else [view.parts[view.source_part]]
    return [] if isinstance(view, Leaf) else [view.child]


def _from_children(view: View, children: Sequence[Storage | None]) -> Storage | None:
    known = [child for child in children if child]
    if len(known) < len(children):
        return None
    if isinstance(view, Strided):
        return _renamed(known[0], view.shape, view.axes)
    if not isinstance(view, Concat):
        return _reshaped(known[0], view.shape)
    largest = max(known, key=lambda child: math.prod(child.shape))
    for child in known:
        if len({tuple(a for a in s.order if child.shape[a] > 1) for s in (child, largest)}) > 1:
            return None
    return attrs.evolve(largest, shape=view.shape, blocks=())


def _renamed(storage: Storage, shape: Shape, axes: Sequence[int]) -> Storage:
    """Axis i is the old axis `axes[i]`. One that is `NEW` lies just inside the axis before it."""
    order = [axes.index(old) for old in storage.order if old in axes]
    for axis in (axis for axis, old in enumerate(axes) if old == NEW):
        order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    group = storage.group if storage.group and storage.group[0] in axes else None
    return Storage(
        shape,
        tuple(order),
        group and (axes.index(group[0]), group[1]),
        tuple(1 if old == NEW else storage.multiples[old] for old in axes),
        tuple(0 if old == NEW else storage.halo[old] for old in axes),
    )


def _reshaped(storage: Storage, shape: Shape) -> Storage | None:
    """Axes can be split, and joined if they are neighbours in storage."""
    if shape == storage.shape:
        return storage
    shared = sorted(set(_ends(shape).values()) & set(_ends(storage.shape).values()))
    old_runs, new_runs = (_runs(each, shared) for each in (storage.shape, shape))
    kept = {
        new[0]: old[0] for old, new in zip(old_runs, new_runs, strict=True) if len(old + new) == 2
    }
    renamed = _renamed(storage, shape, [kept.get(axis, NEW) for axis in range(len(shape))])
    old_order = storage.order if renamed.group else storage.inner_order
    places = {axis: i for i, axis in enumerate(a for a in old_order if storage.shape[a] > 1)}
    if any(places[b] != places[a] + 1 for run in old_runs for a, b in itertools.pairwise(run)):
        return None
    runs = sorted(zip(old_runs, new_runs, strict=True), key=lambda pair: places[pair[0][0]])
    order = [axis for _, new in runs for axis in new]
    ones = [axis for axis, length in enumerate(shape) if length == 1]
    return attrs.evolve(renamed, order=(*ones, *order))


def _ends(shape: Shape) -> dict[int, int]:
    """For each axis longer than 1, the product of the lengths up to it."""
    products = enumerate(itertools.accumulate(shape, operator.mul))
    return {axis: product for axis, product in products if shape[axis] > 1}


def _runs(shape: Shape, shared: Sequence[int]) -> list[list[int]]:
    """The long axes, in runs that end where those of another shape do."""
    runs: list[list[int]] = [[] for _ in shared]
    for axis, end in _ends(shape).items():
        runs[bisect.bisect_left(shared, end)].append(axis)
    return runs
