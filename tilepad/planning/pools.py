"""Candidate plans for a pool: a grid over its result, or if its windows are few, a reduction."""

import heapq
from collections.abc import Iterator

import attrs
import numpy as np

from tilepad.mapping.following import grid_in
from tilepad.mapping.grids import all_grids, even_cuts, in_grains, largest_blocks
from tilepad.mapping.storage import in_vectors
from tilepad.planning import reductions
from tilepad.planning.screening import Candidate, Request, step_estimate, words_in
from tilepad.primitives.arithmetic import number_of
from tilepad.primitives.blocks import WorkBlocks
from tilepad.primitives.pool import Pool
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
    size, inner = read.prod(axis=1), source.innermost
    cycles = pool.block_cycles(op, target, WorkBlocks(counts[:, 0], counts, counts))
    if axis is not None and inner != axis:
        cycles += transpose_cycles(y.dtype.itemsize, 1, read[:, axis], size // read[:, axis], True)
    rows = size if inner is None else size // read[:, inner]
    cycles = step_estimate(target, cycles, words_in(target, size * y.dtype.itemsize), rows)
    storage = in_vectors(y.shape, [] if axis is None else [axis], width)
    for i in np.argsort(cycles, kind="stable")[:_GRIDS_TRIED]:
        grid = grids[i].tolist()
        layout = grid_in(
            storage, list(map(even_cuts, y.shape, grid, grains)), np.arange(grids[i].prod())
        )
        plan = f"{grids[i].prod():,} tiles: a grid of {' x '.join(map(str, grid))}"
        yield Candidate(cycles[i], plan, {op.writes[0]: (y.view, layout)})
