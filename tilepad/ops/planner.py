"""Choosing how the tiles share a sum of products: a convolution or a matrix product."""

import enum
import functools
import math

import attrs
import numpy as np

from simulator import Target
from simulator.costs import ceil_div
from simulator.kernels import (
    MatrixUnit,
    Number,
    Operation,
    Products,
    elementwise_cycles,
    product_cycles,
    reduce_cycles,
)
from tilepad.dtypes import Array
from tilepad.mapping.grids import all_grids, even_cuts
from tilepad.ops.windows import Window
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import Shape

MEMORY_SHARE = 0.6
"""The most of a tile's memory that a plan's buffers may take: PopLibs' default."""
_UNEVENNESS = 1.15  # Assumed: the fullest tile's share of the tensors, over the mean.
_BUDGET_STEP = 0.025  # Budgets are rounded down to this share, so that like layers share a plan.
_MOST_GRIDS = 60_000
_MOST_ROUNDS = 256


class Role(enum.Enum):
    """Which operands an axis of the work runs along."""

    POSITION = "left"
    CHANNEL = "right"
    GROUP = "both"
    SUMMED = "both, and not the result"


@attrs.frozen(kw_only=True)
class Problem:
    """The work as a box: the result's axes, and last the axis that is summed."""

    shape: Shape
    roles: tuple[Role, ...]
    names: tuple[str, ...]
    window: Window
    """How the left operand slides along the last of the result's axes."""
    number: Number
    partials: Number
    itemsize: int
    has_bias: bool = False
    lays_out_right: bool = False
    """Whether the right operand goes where the plan puts it, so that a block of one tile's is there."""
    is_channels_last: bool = False
    """Whether a sliding left operand is stored with the summed axis innermost."""

    @property
    def partial_itemsize(self) -> int:
        return self.partials.value or self.itemsize

    def extent(self, counts: Ints, *roles: Role) -> Ints:
        return ints(counts[:, [role in roles for role in self.roles]].prod(axis=1))

    def product_cycles(self, target: Target, counts: Ints) -> Ints:
        """For blocks of the box, with a row of `counts` each."""
        positions, channels = (self.extent(counts, role) for role in (Role.POSITION, Role.CHANNEL))
        sliding = counts[:, -1 - self.window.rank : -1]
        work = Products(
            groups=self.extent(counts, Role.GROUP),
            positions=positions,
            rows=positions // (sliding.max(axis=1) if self.window.rank else positions),
            channels=channels,
            summed=counts[:, -1],
            kernel=self.window.kernel,
        )
        cycles = product_cycles(target, self.number, self.partials, work)
        if self.window.rank:
            return cycles
        swapped = attrs.evolve(work, positions=channels, channels=positions)  # Either can stream.
        return np.minimum(cycles, product_cycles(target, self.number, self.partials, swapped))

    def finish_cycles(self, target: Target, outputs: Ints) -> Ints:
        """Adding the bias and rounding the sums, if there is either to do."""
        cycles = elementwise_cycles(target, self.number, Operation.ADD, outputs)
        return cycles * (self.has_bias or self.partial_itemsize != self.itemsize)


@attrs.frozen
class Plan:
    """The box is cut into a grid of blocks, one a tile. Each tile takes its sum in `rounds` steps."""

    problem: Problem
    grid: Shape
    grains: Shape
    rounds: int
    pair_axis: int
    """The axis along which neighbouring tiles differ."""

    def cuts(self, axis: int) -> Ints:
        length, grain = self.problem.shape[axis], self.grains[axis]
        return np.minimum(even_cuts(-(-length // grain), self.grid[axis]) * grain, length)

    def tiles(self) -> Ints:
        """The tile of each block."""
        order = [
            *(axis for axis in range(len(self.grid)) if axis != self.pair_axis),
            self.pair_axis,
        ]
        tiles = np.arange(math.prod(self.grid)).reshape([self.grid[axis] for axis in order])
        return tiles.transpose(np.argsort(order))

    def __str__(self) -> str:
        splits = [f"{n} / {p}" for n, p in zip(self.problem.names, self.grid, strict=True) if p > 1]
        tiles = f"{math.prod(self.grid):,} tiles: {', '.join(splits)}" if splits else "1 tile"
        return tiles + (f", in {self.rounds} rounds" if self.rounds > 1 else "")


def plan(problem: Problem, target: Target, spare_bytes: int) -> Plan:
    """The plan of least estimated cycles that fits, or else the one that needs least memory."""
    result_bytes = math.prod(problem.shape[:-1]) * problem.itemsize // target.num_tiles
    held = target.bytes_per_tile - spare_bytes + result_bytes
    free = target.bytes_per_tile - _UNEVENNESS * held
    step = target.bytes_per_tile * _BUDGET_STEP
    budget = min(MEMORY_SHARE * target.bytes_per_tile, max(1, free // step) * step)
    return _search(problem, target, int(budget))


@functools.lru_cache(maxsize=1024)
def _search(problem: Problem, target: Target, budget: int) -> Plan:
    grains = _grains(problem, target)
    units = ceil_div(ints(problem.shape), ints(grains))
    grids = all_grids(tuple(units.tolist()), target.num_tiles, _MOST_GRIDS)
    counts = np.minimum(ceil_div(units, grids) * grains, problem.shape)
    # Part of a conv's sum is a run of input channels only within one group.
    can_split = (problem.extent(counts, Role.GROUP) == 1) | (not problem.window.rank)
    allowed = can_split | (grids[:, -1] == 1)
    grids, counts, can_split = grids[allowed], counts[allowed], can_split[allowed]

    outputs = counts[:, :-1].prod(axis=1)
    held = outputs * problem.partial_itemsize
    received = sum(_fetched_sizes(problem, grids, counts)) * problem.itemsize
    most_rounds = np.minimum(ceil_div(counts[:, -1], grains[-1]), _MOST_ROUNDS)
    rounds = ceil_div(received, np.maximum(budget - held, 1))
    rounds = np.clip(rounds, 1, np.where(can_split, most_rounds, 1))
    share = ceil_div(ceil_div(counts[:, -1], grains[-1]), rounds) * grains[-1] / counts[:, -1]
    memory = held + np.maximum(received * np.minimum(share, 1), held * (grids[:, -1] > 1))

    cycles = _estimate(problem, target, grids, counts, rounds)
    best = np.argmin(
        np.where(memory <= budget, cycles, np.inf) if memory.min() <= budget else memory
    )
    shared = _shared_by_pairs(problem, grids[best : best + 1], counts[best : best + 1])[0]
    pair_axis = len(shared) - 1 - int(np.argmax(shared[::-1]))
    return Plan(problem, tuple(grids[best].tolist()), grains, int(rounds[best]), pair_axis)


def _grains(problem: Problem, target: Target) -> Shape:
    """Cuts fall at multiples of these, so that only an axis's end can leave the unit part empty."""
    unit = MatrixUnit.of(target, problem.number, problem.partials)
    sizes = {Role.CHANNEL: unit.outputs, Role.SUMMED: unit.inputs} if unit else {}
    last = {role: axis for axis, role in enumerate(problem.roles)}
    return tuple(sizes.get(r, 1) if last[r] == axis else 1 for axis, r in enumerate(problem.roles))


def _operand_sizes(problem: Problem, counts: Ints) -> tuple[Ints, Ints]:
    """The elements of the left and of the right operand that each block reads."""
    window, spans = problem.window, counts.copy()
    if window.rank:
        sliding = counts[:, -1 - window.rank : -1]
        reach = (sliding - 1) * window.stride + window.spans
        spans[:, -1 - window.rank : -1] = np.minimum(reach, sliding * window.kernel)
    left = problem.extent(spans, Role.POSITION, Role.GROUP, Role.SUMMED)
    right = problem.extent(counts, Role.CHANNEL, Role.GROUP, Role.SUMMED)
    return left, right * math.prod(window.kernel)


def _fetched_sizes(problem: Problem, grids: Ints, counts: Ints) -> tuple[Ints, Ints]:
    left, right = _operand_sizes(problem, counts)
    return left, right * ((problem.extent(grids, Role.POSITION) > 1) | (not problem.lays_out_right))


def _shared_by_pairs(problem: Problem, grids: Ints, counts: Ints) -> Ints:
    """For each axis, what a pair of tiles would share, and so take twice as fast, if cut along it."""
    left, right = _fetched_sizes(problem, grids, counts)
    shared = [{Role.POSITION: right, Role.CHANNEL: left}.get(r, 0 * left) for r in problem.roles]
    return ints(np.column_stack(shared) * (grids % 2 == 0))


def _estimate(problem: Problem, target: Target, grids: Ints, counts: Ints, rounds: Ints) -> Array:
    """Cycles for each grid, if the operands are anywhere that the plan has no say in."""
    left, right = _fetched_sizes(problem, grids, counts)
    window, left_row, right_row = problem.window, counts[:, -1], counts[:, -2]
    skips = window.rank and not problem.is_channels_last and window.stride[-1] > window.kernel[-1]
    if window.rank and not problem.is_channels_last:
        left_row = np.ones_like(left) if skips else counts[:, -2] + window.spans[-1] - 1
    fragments = left / left_row + (1 if window.rank else right / right_row)
    fixed = target.sync_cycles + target.exchange_latency_cycles
    shared = _shared_by_pairs(problem, grids, counts).max(axis=1)
    exchange = (left + right - shared / 2) * problem.itemsize / target.exchange_bytes_per_cycle
    exchange += fragments * (target.exchange_fragment_cycles + 0.5)  # Half a word is wasted.
    if skips and problem.itemsize < target.exchange_word_bytes:
        exchange += left * target.sub_word_move_cycles

    one_round = np.column_stack([counts[:, :-1], ceil_div(counts[:, -1], rounds)])
    compute = rounds * (fixed + problem.product_cycles(target, one_round))

    parts, outputs = grids[:, -1], counts[:, :-1].prod(axis=1)
    owned = ceil_div(outputs, np.minimum(parts, counts[:, :-1].max(axis=1)))
    gather = owned * parts * problem.partial_itemsize / target.exchange_bytes_per_cycle
    reduction = fixed + gather + reduce_cycles(target, problem.partials, owned, owned * parts)
    total = exchange + compute + reduction * (parts > 1) + problem.finish_cycles(target, owned)
    return np.asarray(total)
