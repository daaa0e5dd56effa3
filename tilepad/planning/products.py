"""Choosing how IPUs, and the tiles of each, share a `Problem`."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from tilepad.dtypes import Array
from tilepad.mapping.assemble import from_grid
from tilepad.mapping.following import bringing_storage, grid_in
from tilepad.mapping.grids import all_grids, even_cuts, in_grains, largest_blocks
from tilepad.mapping.layout import Layout
from tilepad.mapping.storage import in_vectors
from tilepad.planning import chips
from tilepad.planning.misfits import Mending, find_misfit, mend
from tilepad.planning.screening import Candidate, Request, Room, step_estimate, words_in
from tilepad.primitives.blocks import WorkBlocks, totals
from tilepad.primitives.contraction import Contraction, Factor
from tilepad.primitives.problem import Misfit, Plan, Problem, Role
from tilepad.program import Layouts
from tilepad.views.boxes import Ints, ints, join
from tilepad.views.nodes import Shape, unpadded
from tilepad.views.resolve import sources
from tilepad_simulator import Target
from tilepad_simulator.costs import ceil_div, per_vector
from tilepad_simulator.kernels import PASS_BYTES, reduce_cycles

_UNEVENNESS = 1.15  # Assumed: the fullest tile's share of the tensors, over the mean.
_LEAST_BUDGET = 0.025
_MOST_GRIDS = 60_000
_SLACK = 1.2
_MOST_ROUNDS, _MOST_ROUNDS_OF_MANY, _CROWDED_SHARE = 256, 8, 0.1
"""Each round is lowered. So an op takes fewer where others keep this share of a tile for their code."""
_SHORTLIST = 24
_NEARLY_AS_QUICK = 1.07
"""A matmul holds what it transposes twice, so it takes the least buffers among the plans that are this
near the quickest. Fitted, to the memory of the dense rows of validation/layers.csv that are "fit"."""


class _Screened(NamedTuple):
    excess: float
    """The share of a tile by which its buffers would not fit."""
    estimate: float
    plan: Plan


def candidates(request: Request) -> Iterator[Candidate]:
    """The plans that fit, or else the one that comes nearest to fitting."""
    op, target = request.op, request.layouts.target
    assert isinstance(op.primitive, Contraction)
    factors = [*op.primitive.factors(op), op.primitive.result(op)]
    width = per_vector(target, op.inputs[0].dtype.itemsize)
    wanted = dict(reversed(list(zip(op.whole_buffers, factors, strict=True))))  # The first wins.
    # A factor that has padding in it is more than its buffer, which then stays where it is.
    wanted = {b: f for b, f in wanted.items() if b in request.free and b and f.view.size == b.size}
    lays_out = [wanted.get(b) is f for b, f in zip(op.whole_buffers[:2], factors, strict=False)]

    def misfit(place: int) -> Misfit | None:
        buffer = op.whole_buffers[place]
        if buffer and lays_out[place] and not request.free[buffer]:
            return None
        return find_misfit(factors[place], op.inputs[place].dtype.itemsize, request.layouts)

    problem = op.primitive.problem(op)
    left, right = (
        None if is_own else chips.sample(factor.view, factor.axes, problem.shape, request.layouts)
        for factor, is_own in zip(factors, lays_out, strict=False)
    )
    problem = attrs.evolve(
        problem,
        samples=(left, right),
        lays_out_right=lays_out[1],
        misfits=(misfit(0), misfit(1)),
        slabs=tuple(
            0 if lays_out[place] else _slab(factors[place], request.layouts)
            for place in range(problem.activations)
        ),
    )
    shifted = {place for place, misfit in enumerate(problem.misfits) if misfit and misfit.shifting}
    shortlist = _shortlist(problem, target, request.room)
    hand = _beside_left(request, problem, factors) if op.writes[0] in request.free else None
    for rank, (_, estimate, plan) in enumerate(shortlist):
        if hand and hand.estimate <= estimate:
            yield hand
            hand = None
        wishes = {b: (f.view, _layout(f, plan, width, f is factors[-1])) for b, f in wanted.items()}
        yield Candidate(estimate, plan, wishes)
        if shifted and not rank:  # Shifting is hard to estimate, so try the other way too.
            regrouped = tuple(sorted(shifted ^ set(plan.regrouped)))
            yield Candidate(estimate, attrs.evolve(plan, regrouped=regrouped), wishes)


def _beside_left(request: Request, problem: Problem, factors: list[Factor]) -> Candidate | None:
    """The tiles that hold the left operand compute, so only its halos and the right one move."""
    op, target, left, result = request.op, request.layouts.target, factors[0], factors[-1]
    layout = problem.samples[0] and chips.beside(left, result.view.shape, request.layouts)
    if not layout:
        return None
    held = WorkBlocks.around(join(list(layout.regions(result.view.shape))), problem.result_rank)
    summed = [None] * (len(problem.shape) - problem.result_rank)
    counts = held.along([*result.axes, *summed], problem.shape).counts
    _, kernel = totals(held.tiles, problem.product_cycles(target, counts))
    words = words_in(target, problem.operand_sizes(counts)[1].max() * problem.itemsize)
    estimate = step_estimate(target, kernel.max(), words) + chips.beside_cycles(target)
    return Candidate(float(estimate), None, {op.writes[0]: (result.view, layout)})


@functools.lru_cache(maxsize=256)
def _shortlist(problem: Problem, target: Target, room: Room) -> list[_Screened]:
    flows = functools.partial(_flows, problem)
    sharings = chips.sharings(problem.shape, problem.grains, target, flows, problem.allowed)
    found = [screened for each in sharings for screened in _best_on(each, problem, target, room)]
    found.sort(key=lambda screened: screened[:2])
    if not found[0].excess:
        return [screened for screened in found if not screened.excess]
    if problem.fills_unit:  # Smaller blocks waste time, and may fit.
        return _shortlist(attrs.evolve(problem, fills_unit=False), target, room)
    return found[:1]


def _flows(problem: Problem, part: Ints) -> list[list[chips.Flow]]:
    """The operands; and then the partial sums, of which an IPU sends one for each of its outputs."""
    channel, position, summed = (
        [axis for axis, role in enumerate(problem.roles) if role is each]
        for each in (Role.CHANNEL, Role.POSITION, Role.SUMMED)
    )
    left, right = (int(sizes[0]) * problem.itemsize for sizes in problem.operand_sizes(part))
    sums = int(problem.result_sizes(part)[0]) * problem.partial_itemsize
    has_halo = bool(((problem.spans(part) > part) & (part < problem.shape)).any())
    operands = [
        chips.Flow(left, problem.samples[0], channel, has_halo=has_halo),
        chips.Flow(right, problem.samples[1], position),
    ]
    return [operands, [chips.Flow(sums, None, summed, messages=1)]]


def _best_on(
    sharing: chips.Sharing, problem: Problem, target: Target, room: Room
) -> Iterator[_Screened]:
    """The best plans that cut each IPU's part alike."""
    ipu_grid = sharing.grid
    # Other ops may choose the same IPUs, so those must have room for everything.
    free = 1 - _UNEVENNESS * room.held_share / ipu_grid.prod() - room.code_share
    grains = problem.grains
    most_parts = ints(in_grains(problem.shape, grains)) // ipu_grid
    grids = all_grids(tuple(most_parts.tolist()), target.tiles_per_ipu, _MOST_GRIDS) * ipu_grid
    grids = problem.allowed(grids)
    counts = largest_blocks(problem.shape, grids, grains)

    budget = min(max(free, _LEAST_BUDGET), room.memory_share) * target.bytes_per_tile
    most_rounds = _MOST_ROUNDS if room.code_share < _CROWDED_SHARE else _MOST_ROUNDS_OF_MANY
    rounds, memory, mending = _in_rounds(problem, target, grids, counts, budget, most_rounds)
    if memory.min() > budget:  # The very least takes far longer than a little more does.
        budget = _SLACK * memory.min()
        rounds, memory, mending = _in_rounds(problem, target, grids, counts, budget, most_rounds)

    shared = _shared_by_pairs(problem, grids, counts) * (grids // ipu_grid % 2 == 0)
    cycles = _estimate(problem, target, grids, counts, rounds, shared.max(axis=1))
    cycles = cycles + mending.cycles + sharing.link_cycles
    if ipu_grid[problem.result_rank :].prod() > 1:  # Each IPU first adds its own sums.
        tile_parts = problem.extent(grids // ipu_grid, Role.SUMMED)
        relayed = problem.result_sizes(counts) // tile_parts
        kernel = reduce_cycles(target, problem.partials, relayed, relayed)
        words = words_in(target, relayed * problem.partial_itemsize)
        cycles = cycles + (tile_parts > 1) * step_estimate(target, kernel, words)
    code_bytes = _code_bytes(problem, target, grids, problem.in_rounds(counts, rounds))
    if room.feeds_product:
        code_bytes = code_bytes + _code_left_to_reader(problem, target, grids, counts)
    cycles = room.weighed(cycles, code_bytes, target)
    fitting = np.flatnonzero(memory <= max(budget, memory.min()))
    if not problem.window.rank and any(m and m.is_transposed for m in problem.misfits):
        lean = memory[fitting][cycles[fitting] <= _NEARLY_AS_QUICK * cycles[fitting].min()].min()
        fitting = fitting[memory[fitting] <= max(lean, _LEAST_BUDGET * target.bytes_per_tile)]
    for i in fitting[np.argsort(cycles[fitting], kind="stable")[:_SHORTLIST]]:
        pair_axis = len(grains) - 1 - int(np.argmax(shared[i, ::-1]))
        by_ipu, by_tile = (tuple(grid.tolist()) for grid in (ipu_grid, grids[i] // ipu_grid))
        regrouped = tuple(np.flatnonzero(mending.regroups[:, i]).tolist())
        size = target.tiles_per_ipu
        plan = Plan(
            problem, by_ipu, by_tile, pair_axis, int(rounds[i]), size, regrouped, sharing.ipus
        )
        yield _Screened(max(0, memory[i] / target.bytes_per_tile - free), cycles[i], plan)


def _in_rounds(
    problem: Problem, target: Target, grids: Ints, counts: Ints, budget: float, most: int
) -> tuple[Ints, Array, Mending]:
    """For each grid: the fewest rounds that keep to `budget` bytes, up to `most`, and its bytes."""
    is_split = problem.extent(grids, Role.SUMMED) > 1
    are_the_result = ~is_split & (problem.partial_itemsize == problem.result_itemsize)
    sums = problem.result_sizes(counts) * problem.partial_itemsize * ~are_the_result
    mending = mend(problem, target, grids, counts, int(budget))
    spare = np.maximum(int(budget) - sums - mending.held_bytes, 1)
    workspace = problem.workspace_sizes(counts)
    fetched, whole = (
        ((mending.copies * sizes).sum(axis=0) + workspace) * problem.itemsize
        for sizes in (_fetched_sizes(problem, grids, counts), problem.operand_sizes(counts))
    )
    received = np.where(fetched <= spare, fetched, whole)  # A round gathers even what is at hand.
    grain, length = problem.grains[-1], counts[:, problem.result_rank :].max(axis=1)
    units = ceil_div(length, grain)
    most_rounds = np.where(problem.can_split_sum(grids), np.minimum(units, most), 1)
    units_a_round = np.maximum(units * spare // np.maximum(received, 1), 1)
    rounds = np.clip(ceil_div(units, units_a_round), 1, most_rounds)
    share = np.minimum(ceil_div(units, rounds) * grain / length, 1)
    memory = sums + np.maximum(received * share + mending.held_bytes, sums * is_split)
    return rounds, memory, mending


def _slab(factor: Factor, layouts: Layouts) -> int:
    layout = layouts[(sources(unpadded(factor.view)) or sources(factor.view))[0]]
    is_innermost = layouts.storage_of(factor.view).innermost == factor.vector_axis
    return int(np.diff(layout.cuts[-1]).max()) if layout.is_blocks and is_innermost else 0


def _code_bytes(problem: Problem, target: Target, grids: Ints, counts: Ints) -> Array:
    """For fetching partial sums and a block of each activation, and for sending as much.

    In each slab of channels, a block is one stretch from its innermost cut axis inwards. But if it
    takes part of a slab, or steps over positions, each position is a stretch.
    """
    stretches, is_cut = np.ones(len(grids)), np.zeros(len(grids), bool)
    fragments = problem.extent(grids, Role.SUMMED) - 1.0
    for axis in reversed(problem.field_axes):
        stretches *= np.where(is_cut, counts[:, axis], 1)
        is_cut |= grids[:, axis] > 1
    skips = problem.window.stride[-1:] > problem.window.kernel[-1:]
    sizes = zip(
        problem.slabs, problem.operand_sizes(counts), problem.channels(counts), strict=False
    )
    for place, (known, size, channels) in enumerate(sizes):
        slab = known or 2 * PASS_BYTES // problem.itemsize
        is_broken = (skips and not place) | (channels % slab > 0) & (known > 0)
        fragments += stretches * (1 + channels // slab) + size / channels * is_broken
    return np.asarray(2 * target.exchange_code_bytes * fragments)


def _code_left_to_reader(problem: Problem, target: Target, grids: Ints, counts: Ints) -> Array:
    """What the next product needs because of how this result lies, if it is planned alike.

    If a tile makes only part of a pass of channels, each position of that slab is a fragment. The
    tile sends its own, and receives those of every slab that it sums over.
    """
    slabs, sums = (problem.extent(grids, role) for role in (Role.CHANNEL, Role.SUMMED))
    slab_bytes = problem.extent(counts, Role.CHANNEL) * problem.result_itemsize
    is_broken = (slabs > 1) & (slab_bytes % PASS_BYTES > 0) & (problem.activations == 1)
    fragments = problem.extent(counts, Role.POSITION) * (1 + slabs / sums)
    return np.asarray(target.exchange_code_bytes * fragments * is_broken)


def _fetched_sizes(problem: Problem, grids: Ints, counts: Ints) -> tuple[Ints, Ints]:
    left, right = problem.operand_sizes(counts)
    is_at_hand = problem.lays_out_right & (problem.extent(grids, Role.POSITION) == 1)
    return left, np.where(is_at_hand, 0, right)


def _shared_by_pairs(problem: Problem, grids: Ints, counts: Ints) -> Ints:
    """For each axis, what a pair of tiles would share, and so take twice as fast, if cut along it."""
    left, right = _fetched_sizes(problem, grids, counts)
    shared = {Role.POSITION: right, Role.CHANNEL: left}
    return ints([shared.get(role, 0 * left) for role in problem.roles]).T


def _estimate(
    problem: Problem, target: Target, grids: Ints, counts: Ints, rounds: Ints, shared: Ints
) -> Array:
    """Cycles for each grid, links aside, if the operands are anywhere that the plan has no say in."""
    left, right = _fetched_sizes(problem, grids, counts)
    left_row, right_row = problem.channels(counts)
    fragments = left / left_row + (1 if problem.lays_out_right else right / right_row)
    words = words_in(target, (left + right) * problem.itemsize) / rounds
    kernel = problem.product_cycles(target, problem.in_rounds(counts, rounds))
    paired = words_in(target, shared * problem.itemsize) / rounds
    products = rounds * step_estimate(target, kernel, words, fragments / rounds, paired)

    parts, outputs = problem.extent(grids, Role.SUMMED), problem.result_sizes(counts)
    owned = ceil_div(outputs, np.clip(outputs // chips.LEAST_SHARE, 1, parts))
    words = words_in(target, owned * problem.partial_itemsize) * (parts - 1)
    kernel = reduce_cycles(target, problem.partials, owned, owned * parts)
    reduction = step_estimate(target, kernel, words, parts - 1)
    return np.asarray(
        products + reduction * (parts > 1) + problem.finish_cycles(target, owned, parts > 1)
    )


def _layout(factor: Factor, plan: Plan, lanes: int, is_result: bool) -> Layout:
    """Each block of the operand is shared out among the tiles that use it, channels innermost.

    The owners of a result add its partial sums, so those are many. An operand is cut along one axis
    only, which makes for less exchange code.
    """
    shape, rank = factor.view.shape, len(factor.view.shape)
    cuts = [_cuts(factor, plan, i) for i in range(rank)]
    used = [axis for axis in factor.axes if axis is not None]
    users = np.moveaxis(plan.tiles, used, range(len(used)))
    users = users.reshape([*(len(axis_cuts) - 1 for axis_cuts in cuts), -1])
    if not rank:
        return from_grid(shape, cuts, users[:1])
    storage = in_vectors(shape, factor.channel_axes, lanes)
    order = [axis for axis in storage.order if shape[axis] > 1] or [0]
    grains = tuple(chips.LEAST_SHARE if axis == order[-1] else 1 for axis in range(rank))
    extents = tuple(int((axis_cuts[1:] - axis_cuts[:-1]).max()) for axis_cuts in cuts)
    wanted = max(1, min(users.shape[-1], math.prod(extents) // chips.LEAST_SHARE))
    shares = _shares(in_grains(extents, grains), order, wanted, rank if is_result else 1)
    for axis, (count, grain) in enumerate(zip(shares, grains, strict=True)):
        if count == 1:
            continue
        lengths = np.diff(cuts[axis])[:, None]
        inside = np.minimum(-(-lengths // grain) * np.arange(count) // count * grain, lengths)
        cuts[axis] = np.append(cuts[axis][:-1, None] + inside, shape[axis])
    picked = even_cuts(users.shape[-1], math.prod(shares))[:-1]
    owners = users[..., picked]
    # With fewer shares than IPUs, the blocks take turns, or the first IPU would have all.
    if len(picked) < (ipus := len(set((users[(0,) * rank] // plan.tiles_per_ipu).tolist()))):
        turns = np.arange(users[..., 0].size).reshape(*users.shape[:-1], 1)
        places = (picked + turns * (users.shape[-1] // ipus)) % users.shape[-1]
        owners = np.take_along_axis(np.sort(users), places, -1)
    owners = owners.reshape(*users.shape[:-1], *shares)
    paired = [axis for i in range(rank) for axis in (i, rank + i)]
    layout = grid_in(storage, cuts, owners.transpose(paired).ravel())
    return bringing_storage(layout, factor.view)


def _shares(lengths: Shape, order: Sequence[int], wanted: int, axes: int) -> list[int]:
    """A grid of at most `wanted` shares of a block, which cuts at most `axes` of its axes."""
    shares = [1] * len(lengths)
    for _ in order[:axes]:
        room = [min(wanted, n) if done == 1 else 1 for n, done in zip(lengths, shares, strict=True)]
        # An outer axis keeps the shares in long stretches, so take one that gives half as many.
        axis = next(axis for axis in order if 2 * room[axis] >= max(room) and shares[axis] == 1)
        shares[axis] = room[axis]
        wanted //= room[axis]
    return shares


def _cuts(factor: Factor, plan: Plan, i: int) -> Ints:
    axis, length = factor.axes[i], factor.view.shape[i]
    if axis is None or plan.grid[axis] == 1:
        return ints([0, length])
    inner = plan.cuts(axis)[1:-1]
    if factor.strides and factor.offsets:
        inner = (inner * factor.strides[i] + factor.offsets[i]).clip(0, length)
    return ints(np.concatenate([[0], inner, [length]]))
