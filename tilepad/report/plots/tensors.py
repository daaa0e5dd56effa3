"""A tensor's elements, or its slots as they lie in memory, coloured by tile."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from tilepad.mapping import TileMapping
from tilepad.mapping.tile_mapping import storage_to_show
from tilepad.report.planes import Elements, Slots
from tilepad.report.plots.planes import MOST_SAMPLES, draw
from tilepad.views.boxes import Ints


def plot_mapping(mapping: TileMapping, ax: Axes | None, axes: Sequence[int] | None) -> Axes:
    plane = Elements.plane_of(mapping.shape, axes, preference=mapping.shape)
    samples = (plane.samples(axis, MOST_SAMPLES) for axis in (plane.down, plane.across))
    return draw(ax, plane, *Elements(plane, mapping.layout.tiles_at, mapping.view).cells(*samples))


def plot_storage(mapping: TileMapping, ax: Axes | None, axes: Sequence[int] | None) -> Axes:
    if not storage_to_show(mapping).shape:
        return plot_mapping(mapping, ax, axes)
    slots = Slots.of(mapping, axes)
    samples = (_with_gaps(slots, axis) for axis in (slots.plane.down, slots.plane.across))
    ax = draw(ax, slots.plane, *slots.cells(*samples))
    if (shape := slots.storage.shape) != mapping.shape:
        ax.set_xlabel(f"{ax.get_xlabel()}\nof the tensor as it is stored, in the shape {shape}")
    return ax


def _with_gaps(slots: Slots, along: int) -> Ints:
    """Samples that keep thin gaps in sight, unless those would hide the elements."""
    plane, storage = slots.plane, slots.storage
    samples = plane.samples(along, MOST_SAMPLES)
    if (axis := slots.axes.get(along)) is None:
        return samples
    if storage.halo[axis] and 4 * len(storage.blocks[axis]) <= len(samples):
        ghosts = np.maximum(slots.block_edges(axis) - 1, 0)
        samples[ghosts // plane.step(along, MOST_SAMPLES)] = ghosts
    if storage.slack[axis]:
        samples[-1] = plane.shape[along] - 1
    return samples
