"""A tensor's slots as they lie in memory, coloured by tile."""

from collections.abc import Sequence

import attrs
import numpy as np
from matplotlib.axes import Axes

from tilepad.dtypes import Array
from tilepad.mapping import TileMapping
from tilepad.mapping.storage import Storage
from tilepad.mapping.tile_mapping import storage_to_show
from tilepad.report.plots.planes import Mark, Plane
from tilepad.report.plots.style import RED
from tilepad.report.plots.tensors import plot_mapping
from tilepad.views.boxes import Ints, ints
from tilepad.views.spelling import as_axes

_GHOSTS = Mark(label="ghost cells (paler)", tint="white", outline="black")
_SLACK = Mark(label="slack (redder)", tint="red", outline=RED)


def plot_storage(mapping: TileMapping, ax: Axes | None, axes: Sequence[int] | None) -> Axes:
    storage = storage_to_show(mapping)
    shape, space = storage.shape, storage.space_shape
    if not shape:
        return plot_mapping(mapping, ax, axes)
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
    plane = Plane.of(space, axes, [(n > 1) + (axis in has_gaps) for axis, n in enumerate(space)])
    slot = storage.slots(ints(np.ravel_multi_index(middle, shape)))
    picks = plane.picks(through=[int(i) for i in np.unravel_index(slot, space)])

    samples = [ints(pick) for pick in picks]
    added = len(plane.shape) - len(space)
    for axis, i in in_space.items():
        if added + i in (plane.down, plane.across):
            _move_into_gaps(samples[added + i], plane.step(added + i), storage, axis)
    grid = np.ix_(*samples)
    slots = np.ravel_multi_index(grid, plane.shape)
    tiles = attrs.evolve(mapping.layout, storage=None).tiles_at(slots)
    is_slack, is_ghost = _gaps(storage, grid[added:], slots.shape)
    ax = plane.draw(ax, picks, tiles, {_GHOSTS: is_ghost, _SLACK: is_slack}, "slot", names)
    if shape != mapping.shape:
        ax.set_xlabel(f"{ax.get_xlabel()}\nof the tensor as it is stored, in the shape {shape}")
    return ax


def _gaps(storage: Storage, grid: Sequence[Ints], shape: Sequence[int]) -> tuple[Array, Array]:
    """Which of a grid of slots are slack, and which are ghost cells."""
    places = dict(zip(storage.order, grid, strict=False))
    if storage.group:
        axis, size = storage.group
        places[axis] = places[axis] * size + grid[-1]
    is_slack, is_ghost = np.zeros(shape, bool), np.zeros(shape, bool)
    for axis, place in places.items():
        is_slack |= place >= storage.lengths[axis] - storage.slack[axis]
        if width := storage.halo[axis]:
            edges = _block_edges(storage, axis)
            # Ghost cells lie within `width` of an edge: in every other one of these intervals.
            bounds = np.add.outer(edges, [-width, width]).ravel()
            is_ghost |= np.searchsorted(bounds, place, side="right") % 2 == 1
    return is_slack, is_ghost & ~is_slack


def _block_edges(storage: Storage, axis: int) -> Ints:
    """Where blocks start and end along an axis, each with its ghost cells."""
    cuts = ints([*storage.blocks[axis], storage.shape[axis]])
    return cuts + 2 * storage.halo[axis] * np.arange(len(cuts))


def _move_into_gaps(samples: Ints, step: int, storage: Storage, axis: int) -> None:
    """Keep gaps that are thinner than a step in sight, unless they would hide the elements."""
    if storage.halo[axis] and 4 * len(storage.blocks[axis]) <= len(samples):
        ghosts = np.maximum(_block_edges(storage, axis) - 1, 0)
        samples[ghosts // step] = ghosts
    if storage.slack[axis]:
        is_grouped = storage.group and storage.group[0] == axis
        samples[-1] = (storage.space_shape[-1] if is_grouped else storage.lengths[axis]) - 1
