"""Work on several IPUs that keeps off the links: each IPU combines what it holds first.

IPU 0   a b c d  ->  a+b+c+d  ---+        For each owner of a result, one tile of each IPU, its
                                 +-> sum  *relay*, combines that IPU's partial results. So the
IPU 1   e f g h  ->  e+f+g+h  ---+        owner gets one message from each IPU.
"""

from collections.abc import Sequence

import attrs
import numpy as np

from tilepad.dtypes import DType
from tilepad.mapping.grids import even_cuts
from tilepad.mapping.layout import Layout, from_intervals
from tilepad.primitives.blocks import WorkBlocks, grid_blocks, stacked, totals
from tilepad.primitives.levels import end_to_end, pieces_by_owner
from tilepad.program import Buffer, Layouts, Op, Operand, Work, buffers_of
from tilepad.program.primitive import Gather
from tilepad.views.boxes import (
    HEAD,
    OFFSET,
    TAG,
    Boxes,
    Ints,
    by_tag,
    ints,
    join,
    rectangles,
    sizes,
)
from tilepad.views.nodes import Shape, View
from tilepad.views.resolve import Query
from tilepad_simulator import Target
from tilepad_simulator.costs import per_vector
from tilepad_simulator.kernels import Number, reduce_cycles

_MOST_BLOCKS_AN_IPU = 32

RELAYING = "combining on each IPU"


@attrs.frozen(eq=False)
class Relays:
    """Relay i, on `tiles[i]`, combines `terms[i]` values into `outputs[i]` for `owners[i]`."""

    tiles: Ints
    """In rising order."""
    owners: Ints
    outputs: Ints
    terms: Ints

    def work(self, read: Query | Gather, target: Target, number: Number) -> Work:
        tiles, outputs, terms = totals(self.tiles, self.outputs, self.terms)
        return Work([read], tiles, reduce_cycles(target, number, outputs, terms))

    def results(self, op: Op, dtype: DType) -> tuple[Buffer, Query]:
        """Space for what they make, and the owners' read of it."""
        counts = self.outputs[:, None]
        space = end_to_end(op, WorkBlocks(self.tiles, 0 * counts, counts), dtype)
        boxes = rectangles(self.owners, counts.cumsum(0) - counts, counts)
        return space, (space.view, by_tag(boxes))


def _relay_of(owners: Ints, ipus: Ints, target: Target) -> Ints:
    """An owner is its own relay. Those for other IPUs are moved round, so that few share a tile."""
    size = target.tiles_per_ipu
    return ints(ipus * size + (owners + (owners // size - ipus) * size // target.ipus) % size)


def relays_of_blocks(
    blocks: WorkBlocks, result: View, layouts: Layouts
) -> tuple[Relays, Boxes] | None:
    """The relays for blocks of a result that lie end to end, and the pieces of those that each fetches.

    None if no owner would get more than one message from another IPU anyway.
    """
    target = layouts.target
    if target.ipus == 1:
        return None
    size, tiles, pieces = (
        target.tiles_per_ipu,
        target.num_tiles,
        pieces_by_owner(blocks, result, layouts),
    )
    owners = pieces[:, HEAD, TAG].copy()
    senders = blocks.tiles[blocks.sizes.cumsum().searchsorted(pieces[:, HEAD, OFFSET], "right")]
    messages = np.unique((owners * tiles + senders)[senders // size != owners // size])
    if np.diff(messages // size).all():
        return None
    pieces[:, HEAD, TAG] = _relay_of(owners, senders // size, target)
    pairs, feeds = np.unique(pieces[:, HEAD, TAG] * tiles + owners, return_inverse=True)
    terms = ints(np.bincount(feeds, sizes(pieces)))
    outputs = np.minimum(terms, layouts.of_view(result).elements_per_tile(tiles)[pairs % tiles])
    return Relays(pairs // tiles, pairs % tiles, outputs, terms), by_tag(pieces)


def relays_of_parts(
    owned: WorkBlocks, partials: Buffer, ipus: int, cuts: Sequence[Ints], layouts: Layouts
) -> tuple[Relays, WorkBlocks] | None:
    """The relays for the `owned` blocks of a result, and the block of `partials` that each fetches.

    That has a first axis for the parts, of which each of so many IPUs has an equal run. IPUs
    share its other axes at `cuts`. None if relays would do nothing: if an IPU has one part, or if no
    part leaves its IPU.
    """
    target, (parts, *shape) = layouts.target, partials.shape
    if target.ipus == 1 or parts == ipus:
        return None
    for axis, axis_cuts in enumerate(cuts):
        owned = _split(owned, axis, axis_cuts)
    stacks = owned[np.repeat(np.arange(len(owned.tiles)), ipus)]
    stacks = stacks.along([None, *range(len(shape))], (parts // ipus, *shape))
    stacks.starts[:, 0] = np.tile(np.arange(0, parts, parts // ipus), len(owned.tiles))
    firsts = ints(np.ravel_multi_index(stacks.starts.T, partials.shape))
    tiles = _relay_of(
        stacks.tiles, layouts[partials].tiles_at(firsts) // target.tiles_per_ipu, target
    )
    if (tiles == stacks.tiles).all():
        return None
    order = np.argsort(tiles, kind="stable")
    owners, stacks = stacks.tiles[order], attrs.evolve(stacks, tiles=tiles)[order]
    return Relays(stacks.tiles, owners, stacks.sizes * ipus // parts, stacks.sizes), stacks


def _split(blocks: WorkBlocks, axis: int, cuts: Ints) -> WorkBlocks:
    starts = np.maximum(blocks.starts[:, [axis]], cuts[:-1])
    stops = np.minimum((blocks.starts + blocks.counts)[:, [axis]], cuts[1:])
    meet = np.nonzero(stops > starts)
    split = blocks[meet[0]]
    split.starts[:, axis], split.counts[:, axis] = starts[meet], (stops - starts)[meet]
    return split


def spread_over(ipus: Ints, size: int, dtype: DType, target: Target) -> Layout:
    """Equal stretches for some IPUs, each on as many tiles as can have a vector."""
    grain = per_vector(target, dtype.itemsize)
    cells = np.arange(min(-(-size // grain), len(ipus) * target.tiles_per_ipu))
    places = cells * len(ipus) // len(cells)
    tiles = ipus[places] * target.tiles_per_ipu + cells - np.searchsorted(places, places)
    return from_intervals(even_cuts(size, len(cells), grain), tiles)


def bounds_by_ipu(blocks: WorkBlocks, target: Target) -> WorkBlocks:
    """For blocks in order of tile: one round all of each IPU's, on its first tile."""
    firsts = blocks.tiles - blocks.tiles % target.tiles_per_ipu
    at = np.flatnonzero(np.diff(firsts, prepend=-1))
    starts = np.minimum.reduceat(blocks.starts, at)
    stops = np.maximum.reduceat(blocks.starts + blocks.counts, at)
    return WorkBlocks(firsts[at], starts, stops - starts)


def held_by_ipus(x: Operand, layouts: Layouts) -> WorkBlocks | None:
    """What each IPU holds, as a few blocks on its first tile; or None if it is scattered."""
    target = layouts.target
    if target.ipus == 1:
        return WorkBlocks(ints([0]), ints([[0] * x.ndim]), ints([x.shape]))
    if not all(b in layouts.anchors or layouts[b].is_stored for b in buffers_of(x)):
        return None
    held = WorkBlocks.around(join(list(layouts.regions(x.view))), x.ndim)
    if held.sizes.sum() != x.size:
        return None
    held = attrs.evolve(held, tiles=held.tiles - held.tiles % target.tiles_per_ipu)
    for axis in 2 * [*reversed(layouts.storage_of(x.view).inner_order)]:
        held = stacked(held, axis)
    return held if len(held.tiles) <= _MOST_BLOCKS_AN_IPU * target.ipus else None


def shared_out(held: WorkBlocks, grid: Shape, grains: Shape, target: Target) -> WorkBlocks:
    """Each IPU lays a grid over what it holds, and each of its tiles takes what is in one cell."""
    found = []
    for first, low, counts in zip(*attrs.astuple(bounds_by_ipu(held, target)), strict=True):
        own, corner = held[held.tiles == first], low - low % grains
        cells = grid_blocks(tuple((low + counts - corner).tolist()), grid, grains)
        starts = np.maximum((corner + cells.starts)[:, None], own.starts)
        stops = np.minimum((corner + cells.starts + cells.counts)[:, None], own.starts + own.counts)
        meet = np.nonzero((stops > starts).all(axis=2))
        found.append((first + meet[0], starts[meet], (stops - starts)[meet]))
    return WorkBlocks(*map(np.concatenate, zip(*found, strict=True)))
