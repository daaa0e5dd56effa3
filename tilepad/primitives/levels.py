"""The levels of partial results that a reduction passes through."""

import attrs
import numpy as np

from tilepad.dtypes import DType
from tilepad.mapping.layout import from_intervals
from tilepad.mapping.locate import places_by_tile
from tilepad.primitives.blocks import WorkBlocks, totals
from tilepad.program import Buffer, Layouts, Op
from tilepad.views import flat
from tilepad.views.boxes import HEAD, PLACE, TAG, Boxes, Ints, by_tag, join, rectangles, sizes
from tilepad.views.nodes import View
from tilepad.views.resolve import Query


@attrs.frozen(eq=False)
class Level:
    """Partial results: blocks of the result, in order of tile, laid end to end in one buffer."""

    blocks: WorkBlocks
    feeds: Ints
    """For each block or region of the level before, the block here that it goes into."""
    terms: Ints
    """How many values each block combines."""

    @property
    def addresses(self) -> Ints:
        return np.append(0, np.cumsum(self.blocks.sizes))


def within_tiles(held: WorkBlocks, terms: Ints) -> Level:
    """A tile's blocks become one, unless that would be larger than they are together."""
    firsts = np.flatnonzero(np.diff(held.tiles, prepend=-1))
    owner = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(held.tiles)))
    starts = np.minimum.reduceat(held.starts, firsts)
    counts = np.maximum.reduceat(held.starts + held.counts, firsts) - starts
    merges = (counts.prod(axis=1) <= np.add.reduceat(held.sizes, firsts))[owner]
    is_new = ~merges | (np.diff(owner, prepend=-1) > 0)
    merged = WorkBlocks(
        held.tiles,
        np.where(merges[:, None], starts[owner], held.starts),
        np.where(merges[:, None], counts[owner], held.counts),
    )
    return Level(
        merged[is_new], np.cumsum(is_new) - 1, np.add.reduceat(terms, np.flatnonzero(is_new))
    )


def among_neighbours(blocks: WorkBlocks, group: int, tiles_per_ipu: int) -> Level:
    """Up to `group` blocks of the same outputs and IPU become one, on the first one's tile."""
    outputs = np.column_stack([blocks.starts, blocks.counts, blocks.tiles // tiles_per_ipu])
    order = np.lexsort((blocks.tiles, *outputs.T))
    is_other = np.append(True, (np.diff(outputs[order], axis=0) != 0).any(axis=1))
    places = np.arange(len(order))
    rank = places - np.maximum.accumulate(places * is_other)
    leaders = np.empty_like(order)
    leaders[order] = order[places - rank % group]
    kept, feeds, members = np.unique(leaders, return_inverse=True, return_counts=True)
    return Level(blocks[kept], feeds, members * blocks[kept].sizes)


def end_to_end(op: Op, blocks: WorkBlocks, dtype: DType) -> Buffer:
    """Scratch space with room for each block, on its tile."""
    addresses = np.append(0, np.cumsum(blocks.sizes))
    return op.scratch((int(addresses[-1]),), dtype, from_intervals(addresses, blocks.tiles))


def sent_to_owners(
    blocks: WorkBlocks, partials: Buffer, result: View, layouts: Layouts
) -> tuple[Query, Ints, Ints]:
    """The owners of a result fetch their parts of its blocks, which lie end to end in `partials`.

    Gives the read, the owners' tiles, and how many values each gets.
    """
    pieces = pieces_by_owner(blocks, result, layouts)
    tiles, terms = totals(pieces[:, HEAD, TAG], sizes(pieces))
    return read_of(partials, pieces), tiles, terms


def pieces_by_owner(blocks: WorkBlocks, result: View, layouts: Layouts) -> Boxes:
    """Flat boxes of blocks that lie end to end, tagged with the owners of those parts of a result."""
    boxes = rectangles(0, blocks.starts, blocks.counts)
    boxes[:, HEAD, PLACE] = np.cumsum(blocks.sizes) - blocks.sizes
    owned = places_by_tile(flat.flatten(boxes, result.shape), layouts.of_view(result))
    return by_tag(join(list(owned)))


def read_of(partials: Buffer, pieces: Boxes) -> Query:
    return partials.view, join(list(flat.unflatten(pieces, partials.shape)))
