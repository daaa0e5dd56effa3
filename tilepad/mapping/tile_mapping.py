"""A finished mapping, for users to look at."""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs
import numpy as np
from numpy.typing import NDArray

from tilepad.errors import MappingError
from tilepad.limits import MAX_DENSE_ELEMENTS, check_limit, needs_memory
from tilepad.mapping.assemble import all_stretches
from tilepad.mapping.layout import FILLED, Layout
from tilepad.mapping.storage import Storage, storage_of
from tilepad.views.boxes import Ints
from tilepad.views.nodes import Shape, View, leaf
from tilepad.views.spelling import as_int

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@attrs.frozen(repr=False)
class TileMapping:
    """The tile of every element of a tensor, as `Graph.get_tile_mapping` found it.

    It is a snapshot: give it as a mapping and it stays put, where `Like` would follow.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> graph.get_tile_mapping(graph.add_variable((2, 6), mapping=tp.mapping.Blocks((2, 1))))
    <TileMapping of (2, 6) on 2 of 4 tiles, at most 6 elements each, imbalance 2.00>
    """

    shape: Shape
    """The shape of the tensor."""
    num_tiles: int
    """How many tiles the target has, used or not."""
    layout: Layout = attrs.field(eq=lambda layout: layout.digest)
    """The tiles, in the compact form that the compiler reads."""
    view: View | None = attrs.field(default=None, eq=False)
    """What it was taken from, so that a picture can mark the padding. Pickles and copies omit it."""

    def to_array(self) -> NDArray[np.int32]:
        """Spell out the tile of each element.

        Returns
        -------
        numpy.ndarray
            Integers, in the tensor's shape. They are -1 where no tile stores the element.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable(2, mapping=3)
        >>> graph.get_tile_mapping(tp.pad(x, 1)).to_array().tolist()
        [-1, 3, 3, -1]
        """
        check_limit(self.layout.slots, MAX_DENSE_ELEMENTS, "elements in an array")
        tiles = np.maximum(self.layout.tiles, FILLED).astype(np.int32)
        tiles = tiles.reshape([len(cuts) - 1 for cuts in self.layout.cuts])
        with needs_memory("the array of tiles"):
            for axis, cuts in enumerate(self.layout.cuts):
                tiles = np.repeat(tiles, np.diff(cuts), axis)
            if storage := self.layout.storage:
                tiles = storage.elements_of(tiles)
        return tiles.reshape(self.shape)

    def intervals(self, tile: int) -> list[tuple[int, int]]:
        """List what one tile holds.

        Parameters
        ----------
        tile
            The tile's number.

        Returns
        -------
        list of (int, int)
            Half-open intervals of row-major indices, in order.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((2, 4), mapping=tp.mapping.Blocks((1, 2)))
        >>> graph.get_tile_mapping(x).intervals(1)
        [(2, 4), (6, 8)]
        """
        if not 0 <= as_int(tile, "a tile") < self.num_tiles:
            raise MappingError(f"tile {tile} is out of range: tiles are 0 to {self.num_tiles - 1}")
        cells = self.layout.flat_cells(np.flatnonzero(self.layout.tiles == tile))
        _, starts, stops = map(np.sort, all_stretches([cells]))
        edges = np.setxor1d(starts, stops, assume_unique=True).tolist()  # Neighbours join.
        return list(zip(edges[::2], edges[1::2], strict=True))

    @functools.cached_property
    def elements_per_tile(self) -> Ints:
        """How many of the elements each of the target's tiles holds."""
        counts = self.layout.elements_per_tile(self.num_tiles)
        counts.flags.writeable = False
        return counts

    @property
    def imbalance(self) -> float:
        """The fullest tile's elements over the mean of all the target's tiles. 1 is even."""
        counts = self.elements_per_tile
        return float(counts.max() / counts.mean()) if counts.any() else 1.0

    def plot(
        self, ax: "Axes | None" = None, axes: Sequence[int] | None = None, *, storage: bool = False
    ) -> "Axes":
        """Draw a plane of the tensor, coloured by tile.

        Parameters
        ----------
        ax
            The matplotlib axes to draw on; by default, those of a new figure.
        axes
            The two axes of the tensor whose middle plane is drawn; by default, the longest.
        storage
            Draw the slots as they lie in memory, with slack and ghost cells marked. The default
            axes are then those that have some, or else the innermost. A view has the storage that
            a result `Like` it would get.

        Returns
        -------
        Axes
            The axes that were drawn on.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> ax = graph.get_tile_mapping(x).plot(axes=(1, 0))
        """
        from tilepad.report.plots.tensors import plot_mapping, plot_storage

        return (plot_storage if storage else plot_mapping)(self, ax, axes)

    def describe(self) -> str:
        """Sum the mapping up.

        Returns
        -------
        str
            One line, on how many tiles it uses and how evenly, and on its storage unless that
            is plain row-major.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> graph.get_tile_mapping(graph.add_variable(8, mapping=0)).describe()
        'on 1 of 4 tiles, at most 8 elements each, imbalance 4.00'
        >>> x = graph.add_variable(5, mapping=tp.mapping.Stored(0, multiples={0: 8}))
        >>> graph.get_tile_mapping(x).describe().split("; ")[1]
        'stored with multiples={0: 8}, in 8 slots'
        """
        counts = self.elements_per_tile
        tiles = (
            f"on {np.count_nonzero(counts):,} of {self.num_tiles:,} tiles, "
            f"at most {counts.max():,} elements each, imbalance {self.imbalance:.2f}"
        )
        if (storage := storage_to_show(self)).is_row_major:
            return tiles
        arguments = {
            "order": list(storage.order) != sorted(storage.order) and storage.order,
            "group": storage.group,
            "multiples": {axis: m for axis, m in enumerate(storage.multiples) if m > 1},
            "halo": any(storage.halo) and storage.halo,
        }
        given = ", ".join(f"{name}={value}" for name, value in arguments.items() if value)
        reshaped = "" if storage.shape == self.shape else f" as {storage.shape}"
        return f"{tiles}; stored{reshaped} with {given}, in {self.layout.slots:,} slots"

    def __reduce__(self) -> tuple[object, ...]:
        # `view` leads to all the buffers that these follow, and their data.
        return TileMapping, (self.shape, self.num_tiles, self.layout)

    def __repr__(self) -> str:
        return f"<TileMapping of {self.shape} {self.describe()}>"

    def _repr_html_(self) -> str:
        from tilepad.report.display import mapping_html

        return mapping_html(self)


def storage_to_show(mapping: TileMapping) -> Storage:
    """In the tensor's own axes, if they can express it.

    A layout may store a reshaped tensor: a convolution's has an axis for its groups of channels.
    """
    storage = mapping.layout.storage
    if not storage or storage.is_row_major:
        return Storage.in_order(mapping.shape)
    own = storage_of(leaf(None, mapping.shape), lambda _: storage)
    is_same = not own.is_row_major and math.prod(own.lengths) == mapping.layout.slots
    return own if is_same and not (storage.group or any(storage.halo)) else storage
