"""Choosing a plane through a tensor, and finding the tile and the marks of some of its cells."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import attrs
import numpy as np

from tilepad.dtypes import Array
from tilepad.errors import AxisError, ShapeError
from tilepad.mapping import TileMapping
from tilepad.mapping.storage import Storage
from tilepad.mapping.tile_mapping import storage_to_show
from tilepad.views.boxes import HEAD, OFFSET, TAG, Ints, ints, rectangles
from tilepad.views.nodes import Shape, View
from tilepad.views.padding_mask import IS_PADDING, padding_mask
from tilepad.views.resolve import resolve
from tilepad.views.spelling import as_axes


@attrs.frozen
class Plane:
    """Of an array in which a scalar or a vector is one row."""

    shape: Shape
    down: int
    across: int
    through: Shape
    """A point in it."""
    unit: str
    names: tuple[str, ...]
    """Of the axes. One that was added has none."""

    @classmethod
    def of(
        cls,
        shape: Shape,
        axes: Sequence[int] | None,
        preference: Sequence[int],
        through: Sequence[int],
        unit: str,
        names: Sequence[str],
    ) -> Self:
        """By default, the two axes that are most preferred, and of equals the last."""
        if 0 in shape:
            raise ShapeError("a tensor with no elements cannot be drawn")
        shape, preference = _two_or_more(shape, 1), _two_or_more(preference, 0)
        if axes is None:
            axes = sorted(sorted(range(len(shape)), key=preference.__getitem__)[-2:])
        if len(plane := as_axes(axes, len(shape), "the tensor")) != 2:
            raise AxisError(f"a picture has two axes, not {len(plane)}")
        down, across = plane
        return cls(shape, down, across, _two_or_more(through, 0), unit, _two_or_more(names, ""))

    def step(self, axis: int, most: int) -> int:
        """How many indices each of at most `most` even samples stands for."""
        return -(-self.shape[axis] // most)

    def samples(self, axis: int, most: int) -> Ints:
        return ints(np.arange(0, self.shape[axis], self.step(axis, most)))

    def indices(self, rows: Ints, columns: Ints) -> Ints:
        """The row-major indices of some cells, by row and column."""
        places: list[Any] = list(self.through)
        places[self.down], places[self.across] = np.ix_(rows, columns)
        return ints(np.ravel_multi_index(places, self.shape))

    @property
    def labels(self) -> tuple[str, str]:
        """For the rows, and for the columns."""
        shown, names = (self.down, self.across), self.names
        fixed = (axis for axis, n in enumerate(self.shape) if axis not in shown and n > 1)
        note = ", ".join(f"{names[axis]} at {self.through[axis]}" for axis in fixed)
        down, across = (names[axis] and f"{self.unit} on {names[axis]}" for axis in shown)
        return down, across + (note and f" ({note})")


def _two_or_more(entries: Sequence[Any], filler: Any) -> tuple[Any, ...]:
    return (filler,) * (2 - len(entries)) + tuple(entries)


@attrs.frozen
class Elements:
    """A plane through the middle of a tensor."""

    plane: Plane
    tiles_at: Callable[[Ints], Ints]
    """From row-major indices."""
    view: View | None
    """What knows which of them are padding."""

    @staticmethod
    def plane_of(shape: Shape, axes: Sequence[int] | None, preference: Sequence[int]) -> Plane:
        names = [f"axis {axis}" for axis in range(len(shape))]
        return Plane.of(shape, axes, preference, [n // 2 for n in shape], "index", names)

    def cells(self, rows: Ints, columns: Ints) -> tuple[Ints, dict[str, Array]]:
        """The tiles, and a mask for each kind of mark."""
        indices = self.plane.indices(rows, columns)
        is_padding = np.zeros(indices.shape, bool)
        if self.view and self.view.may_alias:
            for flag, cells, _ in beneath(padding_mask(self.view), indices):
                is_padding.flat[cells] = flag is IS_PADDING
        return self.tiles_at(indices), {"padding": is_padding}


def beneath(view: View, indices: Ints) -> Iterator[tuple[Any, Ints, Ints]]:
    """Each source of some elements: their places among `indices`, and their indices in it."""
    places = np.unravel_index(indices.ravel(), view.shape) if view.shape else ()
    starts = ints(places).reshape(len(view.shape), indices.size).T
    points = rectangles(np.arange(indices.size), starts, np.ones_like(starts))
    for source, boxes in resolve([(view, points)]):
        yield source, boxes[:, HEAD, TAG], boxes[:, HEAD, OFFSET]


@attrs.frozen
class Slots:
    """A plane through a tensor's slots as they lie in memory. The tensor must have an axis."""

    plane: Plane
    mapping: TileMapping
    storage: Storage
    axes: dict[int, int]
    """For each of the plane's axes that stands for one of the tensor's, that one."""

    @classmethod
    def of(cls, mapping: TileMapping, axes: Sequence[int] | None) -> Self:
        """By default, along the axes that have slack or ghost cells, or else the innermost."""
        storage = storage_to_show(mapping)
        shape, space = storage.shape, storage.space_shape
        names = [f"axis {axis}" for axis in storage.order]
        in_space = {axis: i for i, axis in enumerate(storage.order)}
        middle = [n // 2 for n in shape]
        if storage.group:  # Its members stand for the axis, in the last group, which has the slack.
            axis = storage.group[0]
            names[in_space[axis]] = f"axis {axis}'s group"
            names.append(f"axis {axis}, within a group")
            in_space[axis], middle[axis] = len(space) - 1, shape[axis] - 1
        if axes is not None:
            axes = [in_space[axis] for axis in as_axes(axes, len(shape), "the tensor")]
        has_gaps = [in_space[a] for a, n in enumerate(shape) if storage.lengths[a] > n]
        preference = [(n > 1) + (axis in has_gaps) for axis, n in enumerate(space)]
        plane = Plane.of(space, axes, preference, [0] * len(space), "slot", names)
        slot = storage.slots(ints(np.ravel_multi_index(middle, shape)))
        plane = attrs.evolve(plane, through=tuple(map(int, np.unravel_index(slot, plane.shape))))
        added = len(plane.shape) - len(space)
        return cls(plane, mapping, storage, {added + i: axis for axis, i in in_space.items()})

    def cells(self, rows: Ints, columns: Ints) -> tuple[Ints, dict[str, Array]]:
        """The tiles, and a mask for each kind of mark."""
        storage, slots = self.storage, self.plane.indices(rows, columns)
        grid = np.unravel_index(slots, storage.space_shape)
        places = dict(zip(storage.order, grid, strict=False))
        if storage.group:
            axis, size = storage.group
            places[axis] = places[axis] * size + grid[-1]
        is_slack, is_ghost = np.zeros(slots.shape, bool), np.zeros(slots.shape, bool)
        for axis, place in places.items():
            is_slack |= place >= storage.lengths[axis] - storage.slack[axis]
            if width := storage.halo[axis]:
                # Ghost cells lie within `width` of an edge: in every other one of these intervals.
                bounds = np.add.outer(self.block_edges(axis), [-width, width]).ravel()
                is_ghost |= np.searchsorted(bounds, place, side="right") % 2 == 1
        tiles = attrs.evolve(self.mapping.layout, storage=None).tiles_at(slots)
        return tiles, {"ghost cells": is_ghost & ~is_slack, "slack": is_slack}

    def block_edges(self, axis: int) -> Ints:
        """Where blocks start and end along one of the tensor's axes, each with its ghost cells."""
        cuts = ints([*self.storage.blocks[axis], self.storage.shape[axis]])
        return cuts + 2 * self.storage.halo[axis] * np.arange(len(cuts))
