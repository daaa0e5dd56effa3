"""The one internal form of a mapping: a grid of cells, each on one tile.

    intervals   |  0  |   1   | 2 |  0 |      shape (size,), a tile may hold many cells

    blocks      |  0  |  1  |                 the tensor's own shape, one cell a tile
                |-----+-----|
                |  2  |  3  |

`tilepad.mapping.assemble` picks the form from the tiles of the elements alone, so a mapping costs
the same however it was spelled. With a `Storage`, the cells cut its space in place of the tensor.

Lining the tiles' memories up, each from an aligned base, gives every slot an *address*. On each
tile, addresses follow the stored order.
"""

import functools
import hashlib
import itertools
import math
from collections.abc import Iterator

import attrs
import numpy as np

from tilepad.mapping.locate import places_by_tile
from tilepad.mapping.storage import Storage
from tilepad.views import boxes, flat
from tilepad.views.boxes import HEAD, PLACE, TAG, Boxes, Ints, ints
from tilepad.views.nodes import Shape

FILLED = -1
"""In place of a tile: nothing is stored, and whichever tile reads the element fills it in."""
UNMAPPED = -2
"""In place of a tile: the element has yet to be given one."""

ALIGNMENT = 64
"""Each tile's part starts at a multiple of this many elements, and so of any word or vector."""

_CELLS_AT_ONCE = 1 << 15


@attrs.frozen(eq=False, repr=False)
class Layout:
    shape: Shape
    cuts: tuple[Ints, ...]
    """For each axis, where each cell starts, and then the axis's length."""
    tiles: Ints
    """The tile of each cell, in row-major order."""
    storage: Storage | None = None
    """None for row-major order, with no gaps."""

    @property
    def slots(self) -> int:
        """How many elements it has room for."""
        return math.prod(self.shape)

    @functools.cached_property
    def extent(self) -> int:
        """An aligned address beyond all of its own."""
        return -(-int((self.addresses + self.cell_sizes).max(initial=0)) // ALIGNMENT) * ALIGNMENT

    @property
    def is_blocks(self) -> bool:
        return len(self.shape) > 1

    @functools.cached_property
    def is_stored(self) -> bool:
        """Whether every element is on a tile."""
        return bool(self.tiles.min(initial=0) >= 0)

    @functools.cached_property
    def cell_sizes(self) -> Ints:
        lengths = (cuts[1:] - cuts[:-1] for cuts in self.cuts)
        return ints(functools.reduce(np.multiply.outer, lengths).ravel())

    @functools.cached_property
    def addresses(self) -> Ints:
        """The address of each cell's first element."""
        sizes = self.cell_sizes[self._by_tile]
        tiles = self.tiles[self._by_tile]
        lasts = np.flatnonzero(tiles[1:] != tiles[:-1])  # Of each tile but the last.
        ends = sizes.cumsum()[lasts]
        sizes[lasts] += (np.concatenate([[0], ends[:-1]]) - ends) % ALIGNMENT
        addresses = np.empty_like(sizes)
        addresses[self._by_tile] = np.cumsum(sizes) - sizes
        return addresses

    @functools.cached_property
    def _by_tile(self) -> Ints:
        return np.argsort(self.tiles, kind="stable")

    @functools.cached_property
    def digest(self) -> bytes:
        """Equal for equal layouts."""
        parts = (array.tobytes() for array in (ints(self.shape), *self.cuts, self.tiles))
        return hashlib.blake2b(b"".join(parts) + repr(self.storage).encode()).digest()

    @property
    def size_bytes(self) -> int:
        """What it takes of this computer's memory, with the arrays above."""
        return 6 * self.tiles.nbytes

    def tiles_at(self, indices: Ints) -> Ints:
        """The tiles of the elements with these row-major indices."""
        indices = self.storage.slots(indices) if self.storage else indices
        places = zip(self.cuts, np.unravel_index(indices, self.shape), strict=True)
        cell = tuple(np.searchsorted(cuts, at, side="right") - 1 for cuts, at in places)
        return ints(self.tiles.reshape([len(cuts) - 1 for cuts in self.cuts])[cell])

    def slots_per_tile(self, num_tiles: int) -> Ints:
        """Elements, slack and ghost cells."""
        slots = np.zeros(num_tiles, np.int64)
        self.add_slots(slots, 1)
        return slots

    def add_slots(self, by_tile: Ints, weight: int) -> None:
        """Add `weight` for each slot to its tile's figure."""
        first, held = self._slots_from_first_tile
        by_tile[first : first + len(held)] += weight * held

    @functools.cached_property
    def _slots_from_first_tile(self) -> tuple[int, Ints]:
        held = _per_tile(self.tiles, self.cell_sizes, 1 + int(self.tiles.max(initial=0)))
        first = int(np.argmax(held > 0))
        return first, held[first:].copy()

    def elements_per_tile(self, num_tiles: int) -> Ints:
        if not (self.storage and self.storage.has_gaps):
            return self.slots_per_tile(num_tiles)
        return _per_tile(self._pieces[:, HEAD, TAG], boxes.sizes(self._pieces), num_tiles)

    @functools.cached_property
    def _pieces(self) -> Boxes:
        """With a storage: flat boxes of the tensor that each lie in one cell, in order of tile."""
        assert self.storage is not None
        whole = flat.flatten(boxes.whole(self.storage.shape), self.storage.shape)
        return boxes.by_tag(boxes.join(list(places_by_tile(whole, self))))

    def flat_cells(self, cells: Ints | None = None) -> Boxes:
        """Cells as tidy flat boxes of the tensor, tagged by tile and placed at their addresses.

        With a storage, `cells` must be all that some tiles have.
        """
        cells = np.arange(len(self.tiles)) if cells is None else cells
        if self.storage:
            return self._pieces[np.isin(self._pieces[:, HEAD, TAG], self.tiles[cells])]
        if self.is_blocks:
            return flat.flatten(self._blocks(cells), self.shape)
        cuts = self.cuts[0]
        return boxes.intervals(
            self.tiles[cells], cuts[cells], cuts[cells + 1], self.addresses[cells]
        )

    def regions(self, shape: Shape) -> Iterator[Boxes]:
        """The cells as rectangles of `shape`, tagged and placed as in `flat_cells`.

        They come in chunks, in order of tile, and no tile is shared between two chunks.
        """
        tiles = self.tiles[self._by_tile]
        edges = np.searchsorted(tiles, tiles[::_CELLS_AT_ONCE]).tolist()
        for start, stop in itertools.pairwise([*dict.fromkeys(edges), len(tiles)]):
            cells = self._by_tile[start:stop]
            if self.is_blocks and shape == self.shape and not self.storage:
                yield self._blocks(cells)
            else:
                yield boxes.join(list(flat.unflatten(self.flat_cells(cells), shape)))

    def _blocks(self, cells: Ints) -> Boxes:
        indices = np.unravel_index(cells, [len(cuts) - 1 for cuts in self.cuts])
        starts = np.stack([cuts[i] for cuts, i in zip(self.cuts, indices, strict=True)], axis=1)
        stops = np.stack([cuts[i + 1] for cuts, i in zip(self.cuts, indices, strict=True)], axis=1)
        blocks = boxes.rectangles(self.tiles[cells], starts, stops - starts)
        blocks[:, HEAD, PLACE] = self.addresses[cells]
        return blocks


def _per_tile(tiles: Ints, amounts: Ints, num_tiles: int) -> Ints:
    counts = np.zeros(num_tiles - UNMAPPED, np.int64)
    np.add.at(counts, tiles - UNMAPPED, amounts)
    return counts[-UNMAPPED:]


def from_intervals(cuts: Ints, tiles: Ints) -> Layout:
    """Elements `cuts[i]` up to `cuts[i + 1]` are on `tiles[i]`. No interval may be empty."""
    changes = np.ones(len(cuts), bool)
    changes[1:-1] = tiles[1:] != tiles[:-1]
    return Layout((int(cuts[-1]),), (ints(cuts[changes]),), ints(tiles[changes[:-1]]))


def on_one_tile(size: int, tile: int) -> Layout:
    return Layout((size,), (ints([0, size] if size else [0]),), ints([tile] if size else []))
