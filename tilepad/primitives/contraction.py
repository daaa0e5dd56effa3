"""What conv and matmul share: following a plan, or else letting the owners compute."""

import abc
import itertools
from collections.abc import Iterable, Iterator, Sequence

import attrs
import numpy as np

from tilepad.dtypes import DType, is_float
from tilepad.mapping.following import grid_in
from tilepad.mapping.storage import Storage
from tilepad.primitives.blocks import WorkBlocks, all_owned_blocks, owned_blocks, totals
from tilepad.primitives.lanes import idle_lanes
from tilepad.primitives.levels import end_to_end
from tilepad.primitives.plannable import Plannable
from tilepad.primitives.problem import Plan, Problem, Role
from tilepad.primitives.regrouping import is_worth_regrouping, regrouping
from tilepad.primitives.relays import RELAYING, relays_of_parts
from tilepad.program import Buffer, Kind, Layouts, Op, Stage, Work, buffers_of
from tilepad.program.primitive import OWNERS_COMPUTE, Gather
from tilepad.views import nodes
from tilepad.views.boxes import Ints
from tilepad.views.nodes import View
from tilepad_simulator import Target
from tilepad_simulator.kernels import Number, macs_per_cycle, reduce_cycles

_BIAS_PACKS = 2
"""PopLibs adds a bias in an op of its own. Assumed: its sync and exchange take as long as a pack."""


@attrs.frozen(eq=False)
class Factor:
    """A view whose axis i runs along `axes[i]` of the problem's box, or is read whole if None."""

    view: View
    axes: Sequence[int | None]
    channel_axes: Sequence[int] = ()
    """The axes of the view that the kernel's vectors run along, the innermost last."""
    strides: Sequence[float] | None = None
    offsets: Sequence[int] | None = None
    """Index j of the box is at about `j * stride + offset` of the view."""

    @property
    def vector_axis(self) -> int | None:
        return next((a for a in reversed(self.channel_axes) if self.view.shape[a] > 1), None)

    def read(self, blocks: WorkBlocks) -> Gather:
        return blocks.along(self.axes, self.view.shape).read(self.view, 1, self.vector_axis)


@attrs.frozen(kw_only=True)
class Contraction(Plannable):
    """Sums of products of two inputs, and then the sum with a third, if there is one."""

    partials: Number
    has_idle_lanes: bool = True
    """If not, it is costed as if every pass of the matrix unit were full."""
    skips_padding: bool = False
    """Whether the first input's constant padding is zeros in space, for which no product is taken."""

    @abc.abstractmethod
    def problem(self, op: Op) -> Problem:
        """The work, as a box."""

    @abc.abstractmethod
    def factors(self, op: Op) -> list[Factor]:
        """How each input lies in that box, padding aside."""

    @abc.abstractmethod
    def vector_axes(self, op: Op) -> tuple[int, int]:
        """For each of the first two inputs, the axis that the kernel needs innermost."""

    def read_products(self, op: Op, blocks: WorkBlocks) -> list[Gather]:
        """What blocks of the box read of the first two inputs."""
        return [factor.read(blocks) for factor in self.factors(op)[:2]]

    def result(self, op: Op) -> Factor:
        problem = self.problem(op)
        shape, roles = problem.shape[: problem.result_rank], enumerate(problem.roles)
        # A matmul can stream either operand, so it gives its result in either order.
        channels = [
            a for a, role in roles if problem.window.rank and role in (Role.GROUP, Role.CHANNEL)
        ]
        return Factor(nodes.reshape(op.outputs[0].view, shape), range(len(shape)), channels)

    def own_stages(self, op: Op, layouts: Layouts, plan: Plan | None) -> Iterable[Stage]:
        stages = self._by_plan(op, layouts, plan) if plan else self._by_owners(op, layouts)
        zeros = (
            [b for b in buffers_of(op.inputs[0]) if b.kind is Kind.PADDING]
            if self.skips_padding
            else []
        )
        for stage in stages:
            adds_bias = stage.writes_outputs and len(op.inputs) > 2
            packs = self.packs + _BIAS_PACKS * adds_bias
            yield attrs.evolve(stage, skipped=zeros, packs=packs)

    def least_cycles(self, op: Op, target: Target, tiles: int) -> int:
        problem = self.problem(op)
        return problem.macs // tiles // macs_per_cycle(target, problem.number, problem.partials)

    def _by_owners(self, op: Op, layouts: Layouts) -> Iterator[Stage]:
        problem, result, output = self.problem(op), self.result(op), op.outputs[0]
        along = [None if role is Role.SUMMED else axis for axis, role in enumerate(problem.roles)]
        boxes = (b.along(along, problem.shape) for b in owned_blocks(layouts, result.view))
        if (first := next(boxes, None)) is None:
            yield Stage([], plan=OWNERS_COMPUTE)
            return
        layout, axes = layouts.of_view(output.view), self.vector_axes(op)
        tiles = np.unique(layout.tiles)
        fetched = (int(sizes.max()) for sizes in problem.operand_sizes(first.counts))
        places = [
            place
            for place, size in enumerate(fetched)
            if is_worth_regrouping(op.inputs[place], axes[place], size, len(tiles), layouts)
        ]
        op, scratch = yield from regrouping(op, {p: axes[p] for p in places}, tiles, layouts)
        if problem.partial_itemsize != problem.result_itemsize:
            scratch += (op.scratch(output.shape, problem.partial_dtype, layout),)
        work = (
            self._products(op, blocks, layouts.target, finishes=True)
            for blocks in itertools.chain([first], boxes)
        )
        yield Stage(work, scratch=scratch, plan=OWNERS_COMPUTE)

    def _by_plan(self, op: Op, layouts: Layouts, plan: Plan) -> Iterator[Stage]:
        problem, target, parts = plan.problem, layouts.target, plan.parts
        cuts = [plan.cuts(axis) for axis in range(len(plan.grid))]
        axes = {place: self.vector_axes(op)[place] for place in plan.regrouped}
        op, copies = yield from regrouping(op, axes, np.sort(plan.tiles, axis=None), layouts)
        rank = problem.result_rank
        shape, tiles = (parts, *problem.shape[:rank]), plan.tiles_by_part.ravel()
        final = layouts.storage_of(self.result(op).view)
        storage = Storage.in_order(shape, (0, *(axis + 1 for axis in final.inner_order)))
        storage = attrs.evolve(storage, multiples=(1, *final.multiples))
        layout = grid_in(storage, [np.arange(parts + 1), *cuts[:rank]], tiles)
        partials = op.scratch(shape, problem.partial_dtype, layout)
        in_place = parts == 1 and problem.partial_itemsize == problem.result_itemsize

        for round_, blocks in enumerate(_rounds(plan, cuts), 1):
            finishes = parts == 1 and round_ == plan.rounds
            scratch = [*copies, *_workspace(op, problem, blocks)]
            yield Stage(
                [self._products(op, blocks, target, finishes=finishes)],
                scratch=scratch if in_place else [*scratch, partials],
                writes_outputs=finishes or in_place,
                is_round=True,
                plan=f"{plan}: round {round_}" if plan.rounds > 1 else str(plan),
            )
        if parts > 1:
            yield from self._adding(op, layouts, plan, partials)

    def _products(self, op: Op, blocks: WorkBlocks, target: Target, *, finishes: bool) -> Work:
        problem = self.problem(op)
        cycles, idle_cycles = problem.product_cycles(target, blocks.counts), 0
        if not self.has_idle_lanes:
            cycles = cycles - idle_lanes(problem, target, blocks.counts)[0]
        elif problem.is_thin and len(cycles):
            idle_cycles = int(idle_lanes(problem, target, blocks.counts[[cycles.argmax()]])[0][0])
        work = Work(self.read_products(op, blocks), blocks.tiles, cycles)
        work = self._finished(op, work, blocks, target) if finishes else work
        return attrs.evolve(work, idle_cycles=idle_cycles)

    def _reduction(self, op: Op, layouts: Layouts, partials: Buffer) -> Iterator[Work]:
        target, parts, result = layouts.target, partials.shape[0], self.result(op)
        for blocks in owned_blocks(layouts, result.view):
            read = blocks.along([None, *result.axes], partials.shape).read(partials.view)
            cycles = reduce_cycles(target, self.partials, blocks.sizes, blocks.sizes * parts)
            work = Work([read], blocks.tiles, cycles)
            yield self._finished(op, work, blocks, target, are_reduced=True)

    def _adding(self, op: Op, layouts: Layouts, plan: Plan, partials: Buffer) -> Iterator[Stage]:
        """The owners add the partial sums, once each IPU has added those that would cross a link."""
        target, ipus, relayed = layouts.target, plan.ipu_parts, None
        if target.ipus > 1:
            owned = all_owned_blocks(layouts, self.result(op).view)
            cuts = [plan.cuts(a)[:: plan.tile_grid[a]] for a in range(plan.problem.result_rank)]
            relayed = relays_of_parts(owned, partials, ipus, cuts, layouts)
        if not relayed:
            once = None if plan.problem.has_bias else partials.view
            words = f"adding {plan.parts} partial sums"
            yield Stage(self._reduction(op, layouts, partials), read_once=once, plan=words)
            return
        relays, stacks = relayed
        sums, read = relays.results(op, partials.dtype)
        work = relays.work(stacks.read(partials.view), target, self.partials)
        yield Stage([work], scratch=[sums], writes_outputs=False, plan=RELAYING)
        cycles = reduce_cycles(target, self.partials, owned.sizes, owned.sizes * ipus)
        work = self._finished(
            op, Work([read], owned.tiles, cycles), owned, target, are_reduced=True
        )
        yield Stage([work], plan="adding each IPU's partial sums")

    def _finished(
        self, op: Op, work: Work, blocks: WorkBlocks, target: Target, *, are_reduced: bool = False
    ) -> Work:
        """`work`, and then the bias and the rounding of the results in `blocks`."""
        problem = self.problem(op)
        tiles, outputs = totals(blocks.tiles, problem.result_sizes(blocks.counts))
        return Work(
            [*work.reads, *(bias.read(blocks) for bias in self.factors(op)[2:])],
            np.append(work.tiles, tiles),
            np.append(work.cycles, problem.finish_cycles(target, outputs, are_reduced)),
            writes=[self.result(op).read(blocks)],
        )


def product_dtype(dtype: DType) -> DType:
    """The type of a conv or matmul. As on the hardware, float8 operands give float16."""
    return np.dtype("float16") if is_float(dtype) and dtype.itemsize == 1 else dtype


def _workspace(op: Op, problem: Problem, blocks: WorkBlocks) -> list[Buffer]:
    sizes = problem.workspace_sizes(blocks.counts)[:, None]
    rooms = WorkBlocks(blocks.tiles, 0 * sizes, sizes)
    return [end_to_end(op, rooms, op.inputs[0].dtype)] if sizes.any() else []


def _rounds(plan: Plan, cuts: Sequence[Ints]) -> Iterator[WorkBlocks]:
    """The tiles' blocks, in order of tile, with the part of the sum that each round takes."""
    order = np.argsort(plan.tiles, axis=None)
    tiles = plan.tiles.ravel()[order]
    cells = np.unravel_index(order, plan.grid)
    starts = np.stack([axis_cuts[i] for axis_cuts, i in zip(cuts, cells, strict=True)], axis=1)
    stops = np.stack([axis_cuts[i + 1] for axis_cuts, i in zip(cuts, cells, strict=True)], axis=1)
    counts = stops - starts
    (axis,) = plan.problem.round_axes(counts.max(axis=0, keepdims=True))
    grain, first, length = plan.problem.grains[axis], starts[:, axis], counts[:, axis]
    ends = (
        first + np.minimum(-(-length // grain) * i // plan.rounds * grain, length)
        for i in range(plan.rounds + 1)
    )
    for start, stop in itertools.pairwise(ends):
        blocks = WorkBlocks(tiles, starts.copy(), counts.copy())
        blocks.starts[:, axis], blocks.counts[:, axis] = start, stop - start
        yield blocks[stop > start]
