"""A finished mapping, for users to look at."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs
import numpy as np
from numpy.typing import NDArray

from tilepad.errors import MappingError
from tilepad.limits import MAX_DENSE_ELEMENTS, check_limit, needs_memory
from tilepad.mapping.assemble import all_stretches
from tilepad.mapping.layout import FILLED, Layout
from tilepad.views.boxes import Ints
from tilepad.views.nodes import Shape, View
from tilepad.views.spelling import as_int

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@attrs.frozen(repr=False)
class TileMapping:
    """The tile of every element of a tensor, as `Graph.get_tile_mapping` found it.

    It is a snapshot: give it as a mapping and it stays put, where `Like` would follow.
    """

    shape: Shape
    num_tiles: int
    layout: Layout = attrs.field(eq=lambda layout: layout.digest)
    view: View | None = attrs.field(default=None, eq=False)
    """What it was taken from, so that a picture can mark the padding."""

    def to_array(self) -> NDArray[np.int32]:
        """The tile of each element, or -1 where none stores it."""
        check_limit(int(self.layout.cell_sizes.sum()), MAX_DENSE_ELEMENTS, "elements in an array")
        tiles = np.maximum(self.layout.tiles, FILLED).astype(np.int32)
        tiles = tiles.reshape([len(cuts) - 1 for cuts in self.layout.cuts])
        with needs_memory("the array of tiles"):
            for axis, cuts in enumerate(self.layout.cuts):
                tiles = np.repeat(tiles, np.diff(cuts), axis)
        return tiles.reshape(self.shape)

    def intervals(self, tile: int) -> list[tuple[int, int]]:
        """The half-open intervals of row-major indices that `tile` holds, in order."""
        if not 0 <= as_int(tile, "a tile") < self.num_tiles:
            raise MappingError(f"tile {tile} is out of range: tiles are 0 to {self.num_tiles - 1}")
        cells = self.layout.flat_cells(np.flatnonzero(self.layout.tiles == tile))
        _, starts, stops = all_stretches([cells])
        return list(zip(starts.tolist(), stops.tolist(), strict=True))

    @functools.cached_property
    def elements_per_tile(self) -> Ints:
        counts = self.layout.elements_per_tile(self.num_tiles)
        counts.flags.writeable = False
        return counts

    @property
    def imbalance(self) -> float:
        """The fullest tile's elements over the mean of all the target's tiles. 1 is even."""
        counts = self.elements_per_tile
        return float(counts.max() / counts.mean()) if counts.any() else 1.0

    def plot(self, ax: "Axes | None" = None, axes: Sequence[int] | None = None) -> "Axes":
        """Draw the middle plane of two `axes`, by default the longest, coloured by tile."""
        from tilepad.report.plots.tensors import plot_mapping

        return plot_mapping(self, ax, axes)

    def describe(self) -> str:
        counts = self.elements_per_tile
        return (
            f"on {np.count_nonzero(counts):,} of {self.num_tiles:,} tiles, "
            f"at most {counts.max():,} elements each, imbalance {self.imbalance:.2f}"
        )

    def __repr__(self) -> str:
        return f"<TileMapping of {self.shape} {self.describe()}>"

    def _repr_html_(self) -> str:
        from tilepad.report.display import mapping_html

        return mapping_html(self)
