"""Candidate plans for a pool: a grid over its result, or if its windows are few, a reduction."""

import heapq
import math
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
from tilepad.primitives.pool_gradient import PoolGradient
from tilepad.program import Buffer
from tilepad.program.layouts import Part
from tilepad.views.nodes import View, unpadded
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


def gradient_candidates(request: Request) -> Iterator[Candidate]:
    """A maximum's gradient first tries staying with the pool's input, which is most of what it reads."""
    op, gradient = request.op, request.op.primitive
    assert isinstance(gradient, PoolGradient)
    if len(op.inputs) > 1 and request.free.keys().isdisjoint(op.reads):
        layout = request.layouts.of_view(gradient.pool.core(op.inputs[2].view))
        if layout.is_stored:
            wishes: dict[Buffer | None, Part] = {op.writes[0]: (op.outputs[0].view, layout)}
            yield Candidate(0, "the tiles that hold the input", wishes)
    yield from _grids(request, gradient)


def _grids(request: Request, pool: Pool | PoolGradient) -> Iterator[Candidate]:
    op, target, (y,) = request.op, request.layouts.target, request.op.outputs
    axis, width = pool.channel_axis(op), lanes(target, number_of(y.dtype))
    # A cut within a group of channels would make each position a fragment.
    groups = (request.layouts.storage_of(x.view).group for x in op.inputs)
    grain = math.lcm(width, *(group[1] for group in groups if group and group[0] == axis))
    grains, channels = (
        tuple(grain if a == axis else 1 for a in range(y.ndim)),
        [] if axis is None else [axis],
    )
    grids = all_grids(in_grains(y.shape, grains), target.num_tiles, _MOST_GRIDS)
    counts = largest_blocks(y.shape, grids, grains)
    cycles = pool.block_cycles(op, target, WorkBlocks(counts[:, 0], counts, counts))
    elements, rows = np.zeros((2, len(grids)), np.int64)
    laid_out: dict[Buffer, View] = {}
    for x, buffer, read in zip(op.inputs, op.whole_buffers, pool.reaches(op, counts), strict=False):
        size, inner = read.prod(axis=1), request.layouts.storage_of(x.view).innermost
        if buffer and buffer in request.free:
            laid_out[buffer], inner = unpadded(x.view), inner if request.free[buffer] else axis
        if axis is not None and inner != axis:
            cycles += transpose_cycles(
                y.dtype.itemsize, 1, read[:, axis], size // read[:, axis], True
            )
        elements += size
        rows += size if inner is None else size // read[:, inner]
    estimates = step_estimate(target, cycles, words_in(target, elements * y.dtype.itemsize), rows)
    for i in np.argsort(estimates, kind="stable")[:_GRIDS_TRIED]:
        grid, tiles = grids[i].tolist(), np.arange(grids[i].prod())
        cuts = list(map(even_cuts, y.shape, grid, grains))
        wishes: dict[Buffer | None, Part] = {
            op.writes[0]: (y.view, grid_in(in_vectors(y.shape, channels, width), cuts, tiles))
        }
        for (
            buffer,
            view,
        ) in laid_out.items():  # Each block goes with the result's in the same place.
            ends = zip(cuts, view.shape, y.shape, strict=True)
            layout = grid_in(
                in_vectors(view.shape, channels, width), [c * n // m for c, n, m in ends], tiles
            )
            wishes[buffer] = view, bringing_storage(layout, view)
        plan = f"{grids[i].prod():,} tiles: a grid of {' x '.join(map(str, grid))}"
        yield Candidate(estimates[i], plan, wishes)
