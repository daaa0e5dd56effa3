"""Candidate plans for a pool: a grid over its result, or if its windows are few, a reduction."""

import heapq
import math
from collections.abc import Iterator

import attrs
import numpy as np

from tilepad.mapping.following import bringing_storage, grid_in
from tilepad.mapping.grids import even_cuts, largest_blocks, nested_tiles
from tilepad.mapping.storage import in_vectors
from tilepad.planning import chips, reductions
from tilepad.planning.screening import Candidate, Request, step_estimate, words_in
from tilepad.primitives.arithmetic import number_of
from tilepad.primitives.blocks import WorkBlocks, totals
from tilepad.primitives.contraction import Factor
from tilepad.primitives.pool import Pool
from tilepad.primitives.pool_gradient import PoolGradient
from tilepad.program import Buffer
from tilepad.program.layouts import Part
from tilepad.views.boxes import Ints, join
from tilepad.views.nodes import Shape, View, unpadded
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
    beside = () if has_one_window else _beside_input(request, pool)
    return heapq.merge(grids, as_one, beside, key=lambda candidate: candidate.estimate)


def _beside_input(request: Request, pool: Pool) -> Iterator[Candidate]:
    op, target, window, (y,) = request.op, request.layouts.target, pool.window, request.op.outputs
    if target.ipus == 1 or not request.free.keys().isdisjoint(op.reads):
        return
    before = y.ndim - window.rank
    middles = (span // 2 - low for span, (low, _) in zip(window.spans, pool.margins, strict=True))
    steps, lows = (*[1] * before, *window.stride), (*[0] * before, *middles)
    x = Factor(pool.core(op.inputs[0].view), range(y.ndim), (), steps, lows)
    if layout := chips.beside(x, y.shape, request.layouts):
        held = WorkBlocks.around(join(list(layout.regions(y.shape))), y.ndim)
        _, cycles = totals(held.tiles, pool.block_cycles(op, target, held))
        estimate = step_estimate(target, cycles.max()) + chips.beside_cycles(target)
        wishes: dict[Buffer | None, Part] = {op.writes[0]: (y.view, layout)}
        yield Candidate(float(estimate), "the tiles that hold the input", wishes)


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
    sharings = list(_sharings(request, pool, grains))
    grids, chosen = chips.grids_within(sharings, y.shape, grains, target, _MOST_GRIDS)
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
    estimates = estimates + np.array([sharing.link_cycles for sharing in sharings])[chosen]
    for i in np.argsort(estimates, kind="stable")[:_GRIDS_TRIED]:
        grid, (by_ipu, ipus, _) = grids[i].tolist(), sharings[chosen[i]]
        by_tile = tuple((grids[i] // by_ipu).tolist())
        tiles = nested_tiles(np.reshape(ipus, by_ipu), by_tile, target.tiles_per_ipu).ravel()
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


def _sharings(
    request: Request, pool: Pool | PoolGradient, grains: Shape
) -> Iterator[chips.Sharing]:
    op, layouts, (y,) = request.op, request.layouts, request.op.outputs
    samples = [
        None if buffer in request.free else chips.sample(x.view, range(y.ndim), y.shape, layouts)
        for x, buffer in zip(op.inputs, op.whole_buffers, strict=False)
    ]
    window = (pool if isinstance(pool, Pool) else pool.pool).window

    def flows(part: Ints) -> list[list[chips.Flow]]:
        has_halo = window.overlaps and bool((part < y.shape)[0, -window.rank :].any())
        sizes = (int(read.prod()) * y.dtype.itemsize for read in pool.reaches(op, part))
        return [[chips.Flow(*pair, has_halo=has_halo) for pair in zip(sizes, samples, strict=True)]]

    return chips.sharings(y.shape, grains, layouts.target, flows)
