"""A step before a conv or matmul that puts an operand's channels innermost, in aligned vectors.

Without it, each tile transposes or shifts what it has fetched. Where many tiles fetch the same
elements, it is cheaper to do that once.
"""

import math
from collections.abc import Generator, Mapping

import attrs
import numpy as np

from tilepad.mapping.following import grid_in
from tilepad.mapping.grids import balanced_grid, even_cuts, in_grains
from tilepad.mapping.layout import Layout
from tilepad.mapping.storage import in_vectors
from tilepad.primitives.blocks import WorkBlocks, grid_blocks
from tilepad.primitives.relays import held_by_ipus
from tilepad.program import Buffer, Layouts, Op, Operand, Stage, Work
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import Shape, substituted, unpadded
from tilepad.views.resolve import sources
from tilepad_simulator.costs import per_vector

GRAIN_BYTES = 32
"""Blocks are at least this long each way, since a transposing kernel is slow to start."""
_LEAST_SHARING, _LEAST_ELEMENTS = 2, 2048
"""Assumed: beyond twice its share, and what a step costs, a tile had better not transpose."""


def regrouping(
    op: Op, axes: Mapping[int, int], tiles: Ints, layouts: Layouts
) -> Generator[Stage, None, tuple[Op, tuple[Buffer, ...]]]:
    """For each input in `axes`, a stage in which `tiles` copy it with that axis innermost.

    Returns the op as it reads the copies, and the copies. Each is one of its own step's buffers,
    so it is scratch space only from the next.
    """
    inputs = list(op.inputs)
    copies: tuple[Buffer, ...] = ()
    for place, axis in axes.items():
        padded = inputs[place]
        x = Operand(unpadded(padded.view), padded.dtype)
        blocks, layout = _spread(x, axis, tiles, layouts)
        work = Work([blocks.read(x.view, vector_axis=axis)])
        yield Stage([work], scratch=copies, writes_outputs=False, plan="regrouping an operand")
        copy = attrs.evolve(op.scratch(x.shape, x.dtype, layout), copy_of=sources(x.view)[0])
        copies += (copy,)
        inputs[place] = Operand(substituted(padded.view, x.view, copy.view), x.dtype)
    return attrs.evolve(op, inputs=tuple(inputs)), copies


def is_worth_regrouping(x: Operand, axis: int, fetched: int, tiles: int, layouts: Layouts) -> bool:
    """With no plan to say: whether a tile would transpose far more elements than its share."""
    is_transposed = x.shape[axis] > 1 and layouts.storage_of(x.view).innermost != axis
    is_large = fetched > _LEAST_SHARING * x.size / tiles + _LEAST_ELEMENTS
    return is_transposed and is_large and unpadded(x.view).size > 0


def _spread(x: Operand, axis: int, tiles: Ints, layouts: Layouts) -> tuple[WorkBlocks, Layout]:
    turned = axis, layouts.storage_of(x.view).innermost
    grains = tuple(GRAIN_BYTES // x.dtype.itemsize if a in turned else 1 for a in range(x.ndim))
    if layouts.target.ipus > 1 and (held := held_by_ipus(x, layouts)):
        grid, owners = _on_holders(x, held, grains, layouts)
    else:
        grid = balanced_grid(in_grains(x.shape, grains), len(tiles))
        owners = tiles[even_cuts(len(tiles), math.prod(grid))[:-1]]
    storage = in_vectors(x.shape, [axis], per_vector(layouts.target, x.dtype.itemsize))
    layout = grid_in(storage, list(map(even_cuts, x.shape, grid, grains)), owners)
    return attrs.evolve(grid_blocks(x.shape, grid, grains), tiles=owners)[owners.argsort()], layout


def _on_holders(
    x: Operand, held: WorkBlocks, grains: Shape, layouts: Layouts
) -> tuple[Shape, Ints]:
    """A grid, each block of which stays on the IPU that holds its middle; and their tiles."""
    size, lengths = layouts.target.tiles_per_ipu, ints(in_grains(x.shape, grains))
    part = in_grains(tuple(held.counts[held.sizes.argmax()].tolist()), grains)
    ipus = len(np.unique(held.tiles))
    tiles = max(1, size * ipus * int(held.sizes.max()) // x.size)
    grid = tuple((ints(balanced_grid(part, min(tiles, size))) * lengths // part).tolist())
    blocks = grid_blocks(x.shape, grid, grains)
    middles = np.ravel_multi_index((blocks.starts + blocks.counts // 2).T, x.shape)
    firsts = layouts.of_view(x.view).tiles_at(ints(middles)) // size * size
    order = np.argsort(firsts, kind="stable")
    firsts[order] += (np.arange(len(order)) - np.searchsorted(firsts[order], firsts[order])) % size
    return grid, firsts
