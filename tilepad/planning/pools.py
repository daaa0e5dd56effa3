"""Candidate plans for a pool: a grid over its result, or if its windows are few, a reduction."""

import heapq
from collections.abc import Iterator

import attrs
import numpy as np

from tilepad.mapping.assemble import from_grid
from tilepad.mapping.grids import all_grids, even_cuts, largest_blocks
from tilepad.planning import reductions
from tilepad.planning.screening import Candidate, Request, step_estimate, words_in
from tilepad.primitives.blocks import WorkBlocks
from tilepad.primitives.pool import Pool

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
    grids = all_grids(y.shape, target.num_tiles, _MOST_GRIDS)
    counts = largest_blocks(y.shape, grids, (1,) * y.ndim)
    blocks, read = WorkBlocks(counts[:, 0], counts, counts), pool.window.reach(counts)
    words = words_in(target, read.prod(axis=1) * y.dtype.itemsize)
    kernel = pool.cycles(op, target, blocks.sizes, blocks.rows)
    cycles = step_estimate(target, kernel, words, read[:, :-1].prod(axis=1))
    for i in np.argsort(cycles, kind="stable")[:_GRIDS_TRIED]:
        grid = grids[i].tolist()
        layout = from_grid(y.shape, list(map(even_cuts, y.shape, grid)), np.arange(grids[i].prod()))
        plan = f"{grids[i].prod():,} tiles: a grid of {' x '.join(map(str, grid))}"
        yield Candidate(cycles[i], plan, {op.writes[0]: (y.view, layout)})
