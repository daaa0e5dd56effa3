"""A tensor, coloured by tile."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from tilepad.dtypes import Array
from tilepad.host.transfer import gather
from tilepad.mapping import TileMapping
from tilepad.report.plots.planes import Mark, Plane
from tilepad.report.plots.style import RED
from tilepad.views import nodes
from tilepad.views.padding_mask import IS_PADDING, padding_mask

_PADDING = Mark(label="padding (paler)", tint="white", outline=RED)


def plot_mapping(mapping: TileMapping, ax: Axes | None, axes: Sequence[int] | None) -> Axes:
    plane = Plane.of(mapping.shape, axes, preference=mapping.shape)
    picks = plane.picks(through=[n // 2 for n in mapping.shape])
    tiles = mapping.layout.tiles_at(np.ravel_multi_index(np.ix_(*picks), plane.shape))
    marks = {_PADDING: _padding(mapping, plane.shape, picks)}
    names = [f"axis {axis}" for axis in range(len(mapping.shape))]
    return plane.draw(ax, picks, tiles, marks, "index", names)


def _padding(mapping: TileMapping, shape: nodes.Shape, picks: Sequence[range]) -> Array:
    if mapping.view is None:
        return np.zeros([len(pick) for pick in picks], bool)
    mask = nodes.reshape(padding_mask(mapping.view), shape)
    for axis, pick in enumerate(picks):
        mask = nodes.take(mask, axis, pick)
    return gather(mask, lambda source: np.array(source is IS_PADDING), np.dtype(bool))
