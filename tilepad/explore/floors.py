"""The least that one op's steps can take, whatever the mapping.

Some tile has at least an even *share* of an op's work. Each floor is what that share costs in the
kindest blocks, by the simulator's own formulas.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilepad.primitives.arithmetic import number_of
from tilepad.primitives.contraction import Contraction
from tilepad.primitives.pool import TAP_WC, Pool
from tilepad.primitives.problem import Problem, Role
from tilepad.primitives.stencil import Stencil
from tilepad.program import Kind, Op, Operand
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import View, low_widths, unpadded
from tilepad.views.resolve import sources
from tilepad_simulator import Target, kernels
from tilepad_simulator.kernels import HALF_UNIT, PASS_BYTES

_ROUNDS, _CELLS_A_ROUND, _NEAR_ENOUGH = 40, 400, 0.99
"""How long `_least_for_share` goes on. Stopping sooner only makes a floor lower."""
_MOST_CELLS = 1 << 15


def floor_cycles(op: Op, target: Target) -> int:
    """With the sync, if the op has work. On one IPU, it also bounds the sum over several IPUs."""
    primitive = op.primitive
    cycles: float = primitive.least_cycles(op, target, target.num_tiles)
    if all(x.size for x in op.inputs + op.outputs):
        if isinstance(primitive, Stencil):
            cycles = max(cycles, _stencil(op, primitive, target))
        elif isinstance(primitive, Pool) and not primitive.as_reduction(op):
            cycles = max(cycles, _pool(op, primitive, target))
        elif isinstance(primitive, Contraction) and type(primitive.problem(op)) is Problem:
            cycles = max(cycles, _contraction(op, primitive, target))
    return int(cycles) and target.sync_cycles + int(cycles)


def _least_for_share(
    cycles_of: Callable[[Ints], Ints], lows: Ints, highs: Ints, share: float, whole: int = 1
) -> float:
    """The least that blocks take on one tile, if their sizes add up to `share`.

    Either one block is that large, or each costs its part: so it is the least, over all lengths of
    a block, of `cycles * max(1, share / size)`. Each row of `lows` and `highs` is a cell of lengths
    within which no longer block is quicker. The cells that may hold the least are halved in turn.
    Along the first axis, the tile has as many blocks as make up `whole`.
    """

    def bounds(lows: Ints, highs: Ints) -> tuple[np.ndarray, float]:
        cycles = cycles_of(lows)
        times = (np.maximum(share / n.prod(1, float), whole / n[:, 0]) for n in (highs, lows))
        least, real = (cycles * each.clip(1) for each in times)
        return least, real.min()

    least, best = bounds(lows, highs)
    for _ in range(_ROUNDS):
        order = np.argsort(least, kind="stable")
        if least[order[0]] >= _NEAR_ENOUGH * best:
            break
        order = order[least[order] < best]
        cut, kept = order[:_CELLS_A_ROUND], order[_CELLS_A_ROUND:]
        longest = np.arange(len(cut)), (highs[cut] / lows[cut]).argmax(axis=1)
        ends, starts = highs[cut], lows[cut]
        ends[longest] = np.sqrt(starts[longest] * ends[longest].astype(float))
        starts[longest] = ends[longest] + 1
        halves = np.concatenate([lows[cut], starts]), np.concatenate([ends, highs[cut]])
        new, real = bounds(*halves)
        lows, highs = (
            np.concatenate([a[kept], b]) for a, b in zip((lows, highs), halves, strict=True)
        )
        least, best = np.append(least[kept], new), min(best, real)
    return float(min(least.min(), best))


def _contraction(op: Op, contraction: Contraction, target: Target) -> float:
    """A tile that neither sends nor receives takes all the positions that share its weights."""
    problem = contraction.problem(op)
    cycles = _products(problem, target, has_all_positions=False)
    if not _has_fills(op.inputs[1].view):
        packing = contraction.packs * target.copy_startup_cycles + target.exchange_latency_cycles
        cycles = min(cycles + packing, _products(problem, target, has_all_positions=True))
    # It rounds its sums and adds the bias, or else another step adds the partial sums.
    adding = target.sync_cycles + kernels.reduce_cycles(target, problem.partials, ints(1), ints(1))
    return cycles + int(min(problem.finish_cycles(target, ints(1)), adding))


def _products(problem: Problem, target: Target, *, has_all_positions: bool) -> float:
    """Over the positions, groups, channels and terms of a block, with its positions in one row."""
    roles = Role.POSITION, Role.GROUP, Role.CHANNEL, Role.SUMMED
    last = {role: axis for axis, role in enumerate(problem.roles)}
    whole = [int(problem.extent(ints([problem.shape]), role)[0]) for role in roles]

    def cycles_of(lengths: Ints) -> Ints:
        counts = np.ones((len(lengths), len(problem.shape)), np.int64)
        for role, column in zip(roles, lengths.T, strict=True):
            if role in last:
                counts[:, last[role]] = column
        return problem.product_cycles(target, counts)

    positions, groups, channels, terms = whole
    cells = [((1, channels), (1, terms))]
    if problem.window.rank:  # Few channels have kernels and copies that more channels do not.
        few, full = range(1, min(channels + 1, HALF_UNIT)), PASS_BYTES // problem.itemsize
        if len(few) * terms > _MOST_CELLS:
            return 0
        cells = [((c, c), (n, n)) for c in few for n in range(1, terms + 1)]
        cells += [((HALF_UNIT, channels), (n, n)) for n in range(1, min(full, terms + 1))]
        cells.append(((HALF_UNIT, channels), (full, terms)))
    lows, highs = ints([((1, positions), (1, groups), *cell) for cell in cells]).transpose(2, 0, 1)
    some = (lows <= highs).all(axis=1)
    share, rows = math.prod(whole) / target.num_tiles, positions if has_all_positions else 1
    return _least_for_share(cycles_of, lows[some], highs[some], share, rows)


def _pool(op: Op, pool: Pool, target: Target) -> float:
    """A tile that neither sends nor receives has all the outputs that overlapping windows link."""
    (x, *_), (y,), window = op.inputs, op.outputs, pool.window
    axis, taps = pool.channel_axis(op), math.prod(window.kernel)
    width = 1 if axis is None else min(y.shape[axis], kernels.lanes(target, number_of(x.dtype)))
    field = window.lengths(y.shape)

    def cycles_of(lengths: Ints) -> Ints:
        vectors, positions = lengths.T
        return kernels.pool_cycles(
            target, vectors, positions, ints(1), taps, positions * taps, TAP_WC
        )

    def least(outputs: float) -> float:
        highs = ints([[y.size // math.prod(field), math.prod(field)]])
        return _least_for_share(cycles_of, np.ones_like(highs), highs, outputs / width)

    share, margins = y.size / target.num_tiles, _margins(x)
    if margins is None or max(window.dilation) > 1:
        return least(share)
    if (margins.max(axis=0) >= ints((1,) * (y.ndim - window.rank) + window.kernel)).any():
        return least(share)
    sliding = zip(field, window.kernel, window.stride, strict=True)
    linked = math.prod(length for length, kernel, stride in sliding if kernel > stride)
    packing = (pool.packs + len(op.inputs)) * target.copy_startup_cycles
    return min(least(share) + packing + target.exchange_latency_cycles, least(max(share, linked)))


def _stencil(op: Op, stencil: Stencil, target: Target) -> float:
    """Blocks with few rows have wide halos, and each row takes time to start.

    a a a a a a b b b b b b     Say that a tile's n outputs are in r rows. Then at least n / r
    a a a a a a b b b b b b     columns meet them, and in each the taps reach past their ends.
    c c c c c c d d d d d d     With d sliding axes that is n / r ** (1 / (d - 1)), by Loomis-Whitney.
    """
    (x,), (y,), taps = op.inputs, op.outputs, stencil.weights != 0
    number, margins = number_of(x.dtype), _margins(x)
    sliding = [axis for axis, length in enumerate(taps.shape) if length > 1]
    if margins is None:
        return 0
    lines = {axis: _line_of_taps(taps, axis, margins) for axis in sliding}
    start = int(kernels.stencil_cycles(target, number, ints(0), ints(0), ints(0)))
    an_output = int(kernels.stencil_vector_wc(number, ints(taps.sum()))) / kernels.lanes(
        target, number
    )
    a_receipt, share = x.dtype.itemsize / target.exchange_bytes_per_cycle, y.size / target.num_tiles

    def rows_and_halos(inner: int) -> float:
        others = [axis for axis in sliding if axis != inner]
        if not others:
            return 0
        power = 1 / len(others)
        reach = math.prod(lines[axis].reach for axis in others) ** power * a_receipt
        unsent = power * sum(lines[axis].unsent / y.shape[axis] for axis in others)

        def cycles(most: float) -> float:
            """For an even share, if no tile has more than `most` outputs."""
            pair = (
                2 * most
            )  # Two tiles take what they both need twice as fast, so they count as one.
            rows = max(1, (power * reach * pair / kernels.ROW_WC) ** (1 / (1 + power)))
            return float(share / pair * (kernels.ROW_WC * rows + reach * pair / rows**power))

        # A tile with more than this would lose more by its arithmetic than all could save.
        return cycles(share + cycles(share) / an_output) - unsent * share * a_receipt

    cycles = share * an_output + max(0, min(map(rows_and_halos, sliding), default=0))
    linked = math.prod(y.shape[axis] for axis in sliding if lines[axis].links)
    return start + min(cycles + target.exchange_latency_cycles, max(cycles, linked * an_output))


class _Line(NamedTuple):
    """What follows from a stencil's taps along one axis, for each line of outputs."""

    reach: int
    """A tile that has any of them reads this many more elements than it has outputs."""
    unsent: int
    """So many of those, among all the tiles, may be their own or padding."""
    links: bool
    """Whether each output reads an element that the next one does. If the step has no exchange,
    one tile then has the whole line."""


def _line_of_taps(taps: np.ndarray, axis: int, margins: Ints) -> _Line:
    """Of the lines of taps that never lie wholly in padding, the one with the most."""
    span, (low, high) = taps.shape[axis], margins[:, axis].tolist()
    within = (slice(lo, max(0, n - hi)) for n, (lo, hi) in zip(taps.shape, margins.T, strict=True))
    lines = taps[tuple(slice(None) if a == axis else part for a, part in enumerate(within))]
    lines = np.moveaxis(lines, axis, -1).reshape(-1, span)
    if max(low, high) >= span or not lines.any():
        return _Line(0, 0, links=False)
    line = lines[lines.sum(axis=1).argmax()]
    side_by_side = (line[:-1] & line[1:])[max(0, low - 1) : span - high]
    unsent = span - 1 + math.comb(low, 2) + math.comb(high, 2)
    return _Line(int(line.sum()) - 1, unsent, bool(side_by_side.any()))


def _margins(x: Operand) -> Ints | None:
    """The padding before and after each axis; or None unless the rest is stored, each element once."""
    core = unpadded(x.view)
    if not core.size or core.may_alias or _has_fills(core):
        return None
    lows = ints(low_widths(x.view))
    return ints([lows, ints(x.shape) - core.shape - lows])


def _has_fills(view: View) -> bool:
    """Whether each tile that reads some of it could fill that in for itself."""
    return any(buffer.kind in (Kind.PADDING, Kind.FILL) for buffer in sources(view))
