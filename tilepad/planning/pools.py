"""Candidate plans for a pool: a grid over its result, or if its windows are few, a reduction."""

import heapq
from collections.abc import Iterator

import attrs
import numpy as np

from tilepad.mapping.following import bringing_storage, grid_in
from tilepad.mapping.grids import all_grids, even_cuts, in_grains, largest_blocks
from tilepad.mapping.storage import in_vectors
from tilepad.planning import reductions
from tilepad.planning.screening import Candidate, Request, step_estimate, words_in
from tilepad.primitives.arithmetic import number_of
from tilepad.primitives.blocks import WorkBlocks
from tilepad.primitives.pool import Pool
from tilepad.program import Buffer
from tilepad.program.layouts import Part
from tilepad.views.nodes import unpadded
from tilepad_simulator.costs import transpose_cycles
from tilepad_simulator.kernels import lanes

_MOST_GRIDS, _GRIDS_TRIED = 20_000, 12


def candidates(request: Request) -> Iterator[Candidate]:
    pool = request.op.primitive
    assert isinstance(pool, Pool)
    reduction = pool.as_reduction(request.op)
    as_one = reductions.candidates(attrs.evolve(request, op=reduction)) if reduction else ()
    has_one_window = max(pool.window.lengths(request.op.outputs[0].shape)) == 1
    grids = () if has_one_window else _grids(request, pool)  # One window is just a reduction.
    return heapq.merge(grids, as_one, key=lambda candidate: candidate.estimate)


def _grids(request: Request, pool: Pool) -> Iterator[Candidate]:
    op, target, (y,) = request.op, request.layouts.target, request.op.outputs
    (x,), axis = op.inputs, pool.channel_axis(op)
    width = lanes(target, number_of(y.dtype))
    grains = tuple(width if a == axis else 1 for a in range(y.ndim))
    grids = all_grids(in_grains(y.shape, grains), target.num_tiles, _MOST_GRIDS)
    counts = largest_blocks(y.shape, grids, grains)
    read, source = pool.window.reach(counts), request.layouts.storage_of(x.view)
    size, channels = read.prod(axis=1), [] if axis is None else [axis]
    lays_out = op.whole_buffers[0] if op.whole_buffers[0] in request.free else None
    inner = axis if lays_out and not request.free[lays_out] else source.innermost
    cycles = pool.block_cycles(op, target, WorkBlocks(counts[:, 0], counts, counts))
    if axis is not None and inner != axis:
        cycles += transpose_cycles(y.dtype.itemsize, 1, read[:, axis], size // read[:, axis], True)
    rows = size if inner is None else size // read[:, inner]
    cycles = step_estimate(target, cycles, words_in(target, size * y.dtype.itemsize), rows)
    for i in np.argsort(cycles, kind="stable")[:_GRIDS_TRIED]:
        grid, tiles = grids[i].tolist(), np.arange(grids[i].prod())
        cuts = list(map(even_cuts, y.shape, grid, grains))
        wishes: dict[Buffer | None, Part] = {
            op.writes[0]: (y.view, grid_in(in_vectors(y.shape, channels, width), cuts, tiles))
        }
        if lays_out:  # Each block of the input goes with the block of outputs in the same place.
            view = unpadded(x.view)
            ends = zip(cuts, view.shape, y.shape, strict=True)
            layout = grid_in(
                in_vectors(view.shape, channels, width), [c * n // m for c, n, m in ends], tiles
            )
            wishes[lays_out] = view, bringing_storage(layout, view)
        plan = f"{grids[i].prod():,} tiles: a grid of {' x '.join(map(str, grid))}"
        yield Candidate(cycles[i], plan, wishes)
