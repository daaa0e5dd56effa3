"""A finished mapping, for users to look at."""

import functools
from typing import TYPE_CHECKING

import attrs
import numpy as np
from numpy.typing import NDArray

from tilepad.errors import MappingError
from tilepad.limits import MAX_DENSE_ELEMENTS, check_limit
from tilepad.mapping.assemble import all_runs
from tilepad.mapping.layout import FILLED, Layout
from tilepad.views.boxes import Ints
from tilepad.views.nodes import Shape
from tilepad.views.spelling import as_int

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@attrs.frozen(eq=False, repr=False)
class TileMapping:
    """The tile of every element of a tensor, as `Graph.get_tile_mapping` found it.

    It is a snapshot: give it as a mapping and it stays put, where `Like` would follow.
    """

    shape: Shape
    num_tiles: int
    layout: Layout

    def to_array(self) -> NDArray[np.int32]:
        """The tile of each element, or -1 where none stores it."""
        check_limit(int(self.layout.cell_sizes.sum()), MAX_DENSE_ELEMENTS, "elements in an array")
        tiles = np.maximum(self.layout.tiles, FILLED).astype(np.int32)
        tiles = tiles.reshape([len(cuts) - 1 for cuts in self.layout.cuts])
        for axis, cuts in enumerate(self.layout.cuts):
            tiles = np.repeat(tiles, np.diff(cuts), axis)
        return tiles.reshape(self.shape)

    def intervals(self, tile: int) -> list[tuple[int, int]]:
        """The half-open intervals of row-major indices that `tile` holds, in order."""
        if not 0 <= as_int(tile, "a tile") < self.num_tiles:
            raise MappingError(f"tile {tile} is out of range: tiles are 0 to {self.num_tiles - 1}")
        cells = self.layout.flat_cells(np.flatnonzero(self.layout.tiles == tile))
        _, starts, stops = all_runs([cells])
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

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the tensor's last two axes, coloured by tile."""
        from tilepad.report.plots import plot_mapping

        return plot_mapping(self, ax)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TileMapping):
            return NotImplemented
        mine, theirs = self.layout, other.layout
        return (self.shape, mine.shape) == (other.shape, theirs.shape) and all(
            map(np.array_equal, (mine.tiles, *mine.cuts), (theirs.tiles, *theirs.cuts))
        )

    def __hash__(self) -> int:
        return hash((self.shape, len(self.layout.tiles)))

    def __repr__(self) -> str:
        counts = self.elements_per_tile
        return (
            f"<TileMapping of {self.shape} on {np.count_nonzero(counts):,} of {self.num_tiles:,} "
            f"tiles, at most {counts.max():,} elements each, imbalance {self.imbalance:.2f}>"
        )
