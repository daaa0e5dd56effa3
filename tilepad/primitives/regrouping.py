"""A step before a conv or matmul that puts an operand's channels innermost, in aligned vectors.

Without it, each tile transposes or shifts what it has fetched. Where many tiles fetch the same
elements, it is cheaper to do that once.
"""

import math

import attrs
import numpy as np

from tilepad.mapping.following import grid_in
from tilepad.mapping.grids import balanced_grid, even_cuts, in_grains
from tilepad.mapping.storage import in_vectors
from tilepad.primitives.blocks import grid_blocks
from tilepad.program import Buffer, Layouts, Op, Operand, Work
from tilepad.views.boxes import Ints
from tilepad.views.nodes import substituted, unpadded
from tilepad.views.resolve import sources

GRAIN_BYTES = 32
"""Blocks are at least this long each way, since a transposing kernel is slow to start."""


def regrouped(
    op: Op, place: int, axis: int, layouts: Layouts, tiles: Ints
) -> tuple[Work, Buffer, Op]:
    """Work in which `tiles` copy an input with `axis` innermost; the copy; and the op that reads it."""
    padded = op.inputs[place]
    x = Operand(unpadded(padded.view), padded.dtype)
    turned = axis, layouts.storage_of(x.view).innermost
    grains = tuple(GRAIN_BYTES // x.dtype.itemsize if a in turned else 1 for a in range(x.ndim))
    grid = balanced_grid(in_grains(x.shape, grains), tiles.size)
    owners = np.sort(tiles, axis=None)[even_cuts(tiles.size, math.prod(grid))[:-1]]
    blocks = attrs.evolve(grid_blocks(x.shape, grid, grains), tiles=owners)
    storage = in_vectors(x.shape, [axis], max(1, layouts.target.datapath_bytes // x.dtype.itemsize))
    layout = grid_in(storage, list(map(even_cuts, x.shape, grid, grains)), blocks.tiles)
    copy = attrs.evolve(op.scratch(x.shape, x.dtype, layout), copy_of=sources(x.view)[0])
    inputs = list(op.inputs)
    inputs[place] = Operand(substituted(padded.view, x.view, copy.view), x.dtype)
    return (
        Work([blocks.read(x.view, vector_axis=axis)]),
        copy,
        attrs.evolve(op, inputs=tuple(inputs)),
    )
