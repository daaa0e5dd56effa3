"""Blocks of an op's work, each on one tile, and the reads that they make."""

import math
from collections.abc import Iterator, Sequence

import attrs
import numpy as np
from numpy.typing import ArrayLike

from tilepad.mapping.grids import even_cuts
from tilepad.mapping.layout import Layout
from tilepad.program import Kind, Layouts, Op, Operand
from tilepad.program.primitive import Gather
from tilepad.views.boxes import (
    HEAD,
    TAG,
    Boxes,
    Ints,
    bounds,
    ints,
    product,
    rectangles,
)
from tilepad.views.nodes import Leaf, Shape, View
from tilepad_simulator.costs import per_vector


@attrs.frozen(eq=False)
class WorkBlocks:
    """Block i is on `tiles[i]`, and covers `counts[i]` indices from `starts[i]` along each axis."""

    tiles: Ints
    starts: Ints
    counts: Ints

    @classmethod
    def around(cls, boxes: Boxes, rank: int) -> "WorkBlocks":
        """The smallest blocks that hold rectangles."""
        return cls(boxes[:, HEAD, TAG], *bounds(boxes, rank))

    @property
    def sizes(self) -> Ints:
        return product(self.counts, range(self.counts.shape[1]))

    @property
    def rows(self) -> Ints:
        """How many rows each block has, if it is walked along its longest axis."""
        return ints(self.sizes // self.counts.max(axis=1, initial=1))

    def __getitem__(self, which: ArrayLike) -> "WorkBlocks":
        index = np.asarray(which)
        return WorkBlocks(self.tiles[index], self.starts[index], self.counts[index])

    def along(self, axes: Sequence[int | None], shape: Sequence[int]) -> "WorkBlocks":
        """Blocks of `shape`, whose axis i follows `axes[i]` of these, or is whole if that is None."""
        starts, counts = np.zeros((2, len(self.tiles), len(shape)), np.int64)
        for new, (old, length) in enumerate(zip(axes, shape, strict=True)):
            starts[:, new] = 0 if old is None else self.starts[:, old]
            counts[:, new] = length if old is None else self.counts[:, old]
        return WorkBlocks(self.tiles, starts, counts)

    def read(self, view: View, steps: ArrayLike = 1, vector_axis: int | None = None) -> Gather:
        """Each tile reads its blocks of `view`, each into an operand of its own."""
        boxes = rectangles(self.tiles, self.starts, self.counts, steps)
        return Gather(
            view, boxes if self.counts.all() else boxes[self.counts.all(axis=1)], vector_axis
        )


def with_result_in(layout: Layout, op: Op) -> Op:
    """The op, as if its output were a whole buffer with that layout, and not just any view."""
    (out,), owner = op.outputs, next(iter(op.writes), None)
    result = attrs.evolve(op.scratch(out.shape, out.dtype, layout), copy_of=owner)
    return attrs.evolve(op, outputs=(Operand(result.view, out.dtype),))


def owned_blocks(layouts: Layouts, result: View) -> Iterator[WorkBlocks]:
    """The blocks of a result that each tile owns, as few as can be, in order of tile."""
    if result.size and not (isinstance(result, Leaf) and result.source.kind is Kind.SCRATCH):
        # A destination is cut up as a new result that is `Like` it would be.
        chunks = layouts.of_view(result).regions(result.shape)
    else:
        chunks = layouts.regions(result)
    for regions in chunks:
        blocks = WorkBlocks.around(regions, len(result.shape))
        if len(regions) > 1 + np.count_nonzero(np.diff(blocks.tiles)):
            for axis in reversed(range(len(result.shape) - 1)):
                blocks = stacked(blocks, axis)
        yield blocks


def all_owned_blocks(layouts: Layouts, view: View) -> WorkBlocks:
    chunks = [attrs.astuple(each, recurse=False) for each in owned_blocks(layouts, view)]
    return WorkBlocks(*map(np.concatenate, zip(*chunks, strict=True)))


def vector_grains(x: Operand, layouts: Layouts) -> Shape:
    """Where to cut each axis so that no vector is split."""
    innermost = layouts.storage_of(x.view).innermost
    lanes = per_vector(layouts.target, x.dtype.itemsize)
    return tuple(lanes if axis == innermost else 1 for axis in range(x.ndim))


def grid_blocks(shape: Shape, grid: Shape, grains: Shape) -> WorkBlocks:
    """One block a tile, numbered row-major."""
    cuts = list(map(even_cuts, shape, grid, grains))
    cells = np.indices(grid).reshape(len(grid), math.prod(grid))
    starts, stops = (
        ints([c[i + end] for c, i in zip(cuts, cells, strict=True)]).T for end in (0, 1)
    )
    return WorkBlocks(np.arange(len(starts)), starts, stops - starts)


def totals(tiles: Ints, *amounts: Ints) -> tuple[Ints, ...]:
    """The different tiles in an ordered array, and each amount summed for each."""
    firsts = np.flatnonzero(np.diff(tiles, prepend=-1))
    return tiles[firsts], *(np.add.reduceat(amount, firsts) for amount in amounts)


def stacked(blocks: WorkBlocks, axis: int) -> WorkBlocks:
    """Join a tile's blocks that lie end to end along `axis`."""
    alike = np.column_stack([np.delete(a, axis, 1) for a in (blocks.starts, blocks.counts)])
    order = np.lexsort((blocks.starts[:, axis], *alike.T, blocks.tiles))
    blocks, alike = blocks[order], alike[order]
    starts, counts = blocks.starts[:, axis], blocks.counts[:, axis]
    goes_on = (np.diff(blocks.tiles) == 0) & (alike[1:] == alike[:-1]).all(axis=1)
    goes_on &= np.diff(starts) == counts[:-1]
    firsts = np.flatnonzero(np.append(True, ~goes_on))
    joined = blocks[firsts]
    joined.counts[:, axis] = np.add.reduceat(counts, firsts)
    return joined
