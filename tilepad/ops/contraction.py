"""What conv and matmul share: following a plan, or else letting the owners compute."""

import abc
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import attrs
import numpy as np

from tilepad.graph.buffer import Buffer
from tilepad.graph.placement import Placement
from tilepad.graph.program import Setting
from tilepad.mapping.assemble import from_grid
from tilepad.mapping.grids import even_cuts
from tilepad.mapping.layout import Layout
from tilepad.ops.base import OWNERS_COMPUTE, Op, Stage, Work
from tilepad.ops.blocks import WorkBlocks, owned_blocks, totals
from tilepad.ops.planner import Plan, plan
from tilepad.ops.problem import Problem
from tilepad.views import nodes
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import View
from tilepad.views.resolve import Query, sources
from tilepad_simulator import Target
from tilepad_simulator.kernels import macs_per_cycle, reduce_cycles

_LEAST_SHARE = 16  # Elements: smaller shares would be more fragments than payload.


@attrs.frozen(eq=False)
class Operand:
    """A view whose axis i runs along `axes[i]` of the problem's box, or is read whole if None."""

    view: View
    axes: Sequence[int | None]
    strides: Sequence[int] | None = None
    offsets: Sequence[int] | None = None
    """Index j of the box is at about `j * stride + offset` of the view."""

    @functools.cached_property
    def whole_buffer(self) -> Buffer | None:
        """The buffer whose elements these are, each once, if there is one."""
        found: list[Buffer] = [] if self.view.may_alias else sources(self.view)
        return found[0] if found and found[0].size == self.view.size else None

    def read(self, blocks: WorkBlocks) -> Query:
        return blocks.along(self.axes, self.view.shape).read(self.view)

    def layout(self, plan: Plan) -> Layout:
        """Each block of the operand is shared out among the tiles that use it."""
        shape, rank = self.view.shape, len(self.view.shape)
        cuts = [self._cuts(plan, i) for i in range(rank)]
        used = [axis for axis in self.axes if axis is not None]
        users = np.moveaxis(plan.tiles, used, range(len(used)))
        users = users.reshape([*(len(axis_cuts) - 1 for axis_cuts in cuts), -1])
        if not rank:
            return from_grid(shape, cuts, users[:1])
        extents = [int(np.diff(axis_cuts).max()) for axis_cuts in cuts]
        wanted = max(1, min(users.shape[-1], math.prod(extents) // _LEAST_SHARE))
        # An outer axis keeps the shares in long stretches, so take one that gives half as many.
        order = [axis for axis in nodes.storage_order(self.view) if shape[axis] > 1] or [0]
        grains = [_LEAST_SHARE if axis == order[-1] else 1 for axis in range(rank)]
        room = [
            min(wanted, -(-extent // grain)) for extent, grain in zip(extents, grains, strict=True)
        ]
        axis = next(axis for axis in order if 2 * room[axis] >= max(room))
        shares, grain, lengths = room[axis], grains[axis], np.diff(cuts[axis])[:, None]
        inside = np.minimum(-(-lengths // grain) * np.arange(shares) // shares * grain, lengths)
        pieces = cuts[axis][:-1, None] + inside
        cuts[axis] = np.append(pieces, shape[axis])
        owners = np.moveaxis(users[..., even_cuts(users.shape[-1], shares)[:-1]], -1, axis + 1)
        return from_grid(shape, cuts, owners.ravel())

    def _cuts(self, plan: Plan, i: int) -> Ints:
        axis, length = self.axes[i], self.view.shape[i]
        inner = ints([]) if axis is None else plan.cuts(axis)[1:-1]
        if self.strides and self.offsets:
            inner = np.clip(inner * self.strides[i] + self.offsets[i], 0, length)
        return ints([0, *inner, length])


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Contraction(Op, abc.ABC):
    problem: Problem
    left: Operand
    right: Operand
    bias: Operand | None = None

    def read_left(self, blocks: WorkBlocks) -> list[Query]:
        return [self.left.read(blocks)]

    def lay_out(self, buffer: Buffer, setting: Setting) -> tuple[View, Layout] | None:
        for operand in filter(None, (self._result, self.left, self.right, self.bias)):
            if operand.whole_buffer is buffer and 0 not in self.problem.shape:
                return operand.view, operand.layout(self._plan(setting))
        return None

    def _plan(self, setting: Setting) -> Plan:
        left, right = self.left.whole_buffer, self.right.whole_buffer
        problem = attrs.evolve(
            self.problem,
            lays_out_left=left is not None and setting.lays_out(self, left),
            lays_out_right=right is not None
            and right is not left
            and setting.lays_out(self, right),
        )
        return plan(problem, self.outputs[0].graph.target, setting.held_bytes(self))

    def least_cycles(self, target: Target, tiles: int) -> int:
        problem = self.problem
        macs = math.prod(problem.shape) * math.prod(problem.window.kernel)
        return macs // tiles // macs_per_cycle(target, problem.number, problem.partials)

    def stages(self, placement: Placement) -> Iterable[Stage]:
        result = self._result.view
        if 0 in self.problem.shape or not placement.is_planned(*sources(result)):
            return [self._by_owners(placement)]
        return self._by_plan(self._plan(placement), placement)

    @property
    def _result(self) -> Operand:
        shape = self.problem.shape[:-1]
        return Operand(nodes.reshape(self.outputs[0].view, shape), range(len(shape)))

    def _by_owners(self, placement: Placement) -> Stage:
        axes, target = [*self._result.axes, None], placement.target
        work = (
            self._products(blocks.along(axes, self.problem.shape), target, finishes=True)
            for blocks in owned_blocks(placement, self._result.view)
        )
        result = self.outputs[0]
        if self.problem.partial_itemsize == result.dtype.itemsize or not result.size:
            return Stage(work, plan=OWNERS_COMPUTE)
        partials = self._partials(result.shape, placement.layout_of_view(result.view))
        return Stage(work, scratch=[partials], plan=OWNERS_COMPUTE)

    def _by_plan(self, plan: Plan, placement: Placement) -> Iterator[Stage]:
        problem, target, parts = self.problem, placement.target, plan.grid[-1]
        cuts = [plan.cuts(axis) for axis in range(len(plan.grid))]
        shape = (parts, *problem.shape[:-1])
        tiles = np.moveaxis(plan.tiles, -1, 0).ravel()
        partials = self._partials(
            shape, from_grid(shape, [np.arange(parts + 1), *cuts[:-1]], tiles)
        )
        in_place = parts == 1 and problem.partial_itemsize == problem.result_itemsize

        for round_, blocks in enumerate(_rounds(plan, cuts), 1):
            finishes = parts == 1 and round_ == plan.rounds
            yield Stage(
                [self._products(blocks, target, finishes=finishes)],
                scratch=[] if in_place else [partials],
                writes_outputs=finishes or in_place,
                plan=f"{plan}: round {round_}" if plan.rounds > 1 else str(plan),
            )
        if parts > 1:
            once = None if self.bias else partials.view
            work = self._reduction(partials, placement)
            yield Stage(work, read_once=once, plan=f"adding {parts} partial sums")

    def _products(self, blocks: WorkBlocks, target: Target, *, finishes: bool) -> Work:
        reads = [*self.read_left(blocks), self.right.read(blocks)]
        work = Work(reads, blocks.tiles, self.problem.product_cycles(target, blocks.counts))
        return self._finished(work, blocks, target) if finishes else work

    def _reduction(self, partials: Buffer, placement: Placement) -> Iterator[Work]:
        target, parts = placement.target, partials.shape[0]
        for blocks in owned_blocks(placement, self._result.view):
            read = blocks.along([None, *self._result.axes], partials.shape).read(partials.view)
            cycles = reduce_cycles(
                target, self.problem.partials, blocks.sizes, blocks.sizes * parts
            )
            yield self._finished(Work([read], blocks.tiles, cycles), blocks, target)

    def _finished(self, work: Work, blocks: WorkBlocks, target: Target) -> Work:
        """`work`, and then the bias and the rounding of the results in `blocks`."""
        tiles, outputs = totals(
            blocks.tiles, blocks.counts[:, : len(self._result.axes)].prod(axis=1)
        )
        return Work(
            [*work.reads, *([self.bias.read(blocks)] if self.bias else [])],
            np.append(work.tiles, tiles),
            np.append(work.cycles, self.problem.finish_cycles(target, outputs)),
        )

    def _partials(self, shape: nodes.Shape, layout: Layout) -> Buffer:
        return self.scratch(shape, np.dtype(f"u{self.problem.partial_itemsize}"), layout)


def _rounds(plan: Plan, cuts: Sequence[Ints]) -> Iterator[WorkBlocks]:
    """The tiles' blocks, in order of tile, with the part of the sum that each round takes."""
    order = np.argsort(plan.tiles, axis=None)
    tiles = plan.tiles.ravel()[order]
    cells = np.unravel_index(order, plan.grid)
    starts = np.stack([axis_cuts[i] for axis_cuts, i in zip(cuts, cells, strict=True)], axis=1)
    stops = np.stack([axis_cuts[i + 1] for axis_cuts, i in zip(cuts, cells, strict=True)], axis=1)
    grain, first, length = plan.grains[-1], starts[:, -1], (stops - starts)[:, -1]
    ends = (
        first + np.minimum(-(-length // grain) * i // plan.rounds * grain, length)
        for i in range(plan.rounds + 1)
    )
    for start, stop in itertools.pairwise(ends):
        counts = np.column_stack([(stops - starts)[:, :-1], stop - start])
        blocks = WorkBlocks(tiles, np.column_stack([starts[:, :-1], start]), counts)
        yield blocks[stop > start]
