"""Sums, means, maxima and minima along axes.

With no plan, each tile that owns some of the result fetches all the terms of those elements. A plan
first shrinks the input to partial results, over one or more steps:

    the input     a b | c d | e f | g h
    step 1        a+b | c+d | e+f | g+h       each tile combines a block of the input
    step 2        a+..+d    | e+..+h          a few tiles combine their neighbours' results
    last step     a+..+h                      the owners combine what is left

On several IPUs, nothing crosses a link before the last step: see `relays.py`.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

import attrs
import numpy as np

from tilepad.dtypes import FLOAT32, Array, DType, is_float
from tilepad.mapping.storage import Storage
from tilepad.primitives.arithmetic import number_of, rounded, widened
from tilepad.primitives.blocks import (
    WorkBlocks,
    owned_blocks,
    totals,
    vector_grains,
)
from tilepad.primitives.levels import (
    Level,
    among_neighbours,
    end_to_end,
    read_of,
    sent_to_owners,
    within_tiles,
)
from tilepad.primitives.plannable import Plannable
from tilepad.primitives.relays import RELAYING, held_by_ipus, relays_of_blocks, shared_out
from tilepad.program import Layouts, Op, Operand, Stage, Work
from tilepad.program.primitive import OWNERS_COMPUTE, AxisNames, Gather
from tilepad.views import nodes
from tilepad.views.boxes import (
    HEAD,
    TAG,
    Boxes,
    join,
    rectangles,
    sizes,
)
from tilepad.views.nodes import Shape, View
from tilepad.views.resolve import Query
from tilepad.views.shifts import unshifted
from tilepad_simulator import Target
from tilepad_simulator.kernels import lanes, reduce_cycles


@attrs.frozen
class ReductionPlan:
    groups: tuple[int, ...] | None = None
    """How many partial results each middle step makes into one. None if the owners do it all."""
    grid: Shape | None = None
    """How the tiles of each IPU share its part of the input, which they fetch for the first step.
    None if each takes what it holds."""


@attrs.frozen(kw_only=True)
class Reduction(Plannable):
    needs_anchors = True
    function: str
    """NumPy's name: "sum", "mean", "max" or "min"."""
    kept: Shape
    """The axes that are not reduced."""
    keepdims: bool = False

    def result_type(self, *inputs: Operand) -> tuple[Shape, DType]:
        dtype, axes = inputs[0].dtype, enumerate(inputs[0].shape)
        if self.function == "sum" and dtype.kind in "biu" and dtype.itemsize < 4:
            dtype = np.dtype("uint32" if dtype.kind == "u" else "int32")
        lengths = (n if a in self.kept else 1 for a, n in axes if self.keepdims or a in self.kept)
        return tuple(lengths), dtype

    def axis_names(self, op: Op) -> AxisNames:
        axes = range(op.inputs[0].ndim)
        return [axes, axes if self.keepdims else sorted(self.kept)]

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        x = widened(inputs[0])
        axes = tuple(axis for axis in range(x.ndim) if axis not in self.kept)
        if self.function in ("max", "min"):
            values = getattr(x, self.function)(axes)
        else:  # Summed wider than any order of float32 sums would be, so that none is favoured.
            values = x.sum(axes, np.float64 if x.dtype.kind == "f" else None)
            values = values / np.float64(self.terms(op)) if self.function == "mean" else values
        return rounded(np.reshape(values, op.outputs[0].shape), op.outputs[0].dtype)

    def own_stages(self, op: Op, layouts: Layouts, plan: ReductionPlan | None) -> Iterable[Stage]:
        if plan is None or plan.groups is None:
            return [
                Stage(self._by_owners(op, layouts), plan="one stage" if plan else OWNERS_COMPUTE)
            ]
        return self._by_levels(op, layouts, plan)

    def least_cycles(self, op: Op, target: Target, tiles: int) -> int:
        return op.inputs[0].size // tiles // lanes(target, number_of(op.inputs[0].dtype))

    def result(self, op: Op) -> View:
        """The result, with only the kept axes."""
        shape = op.inputs[0].shape
        return nodes.reshape(op.outputs[0].view, tuple(shape[axis] for axis in self.kept))

    def terms(self, op: Op) -> int:
        return math.prod(n for a, n in enumerate(op.inputs[0].shape) if a not in self.kept)

    def partial_dtype(self, op: Op) -> DType:
        dtype = op.outputs[0].dtype
        return FLOAT32 if self.function in ("sum", "mean") and is_float(dtype) else dtype

    def first_level(self, op: Op, regions: Boxes) -> Level:
        """The partial results that tiles make from these rectangles of the input."""
        held = WorkBlocks.around(regions, op.inputs[0].ndim).along(self.kept, self.result(op).shape)
        return within_tiles(held, sizes(regions))

    def first_terms(self, op: Op) -> View:
        """The first term of each output, in the result's shape. Shifts are not followed."""
        view = unshifted(op.inputs[0].view)
        for axis in set(range(len(view.shape))).difference(self.kept):
            view = nodes.take(view, axis, range(1))
        return nodes.reshape(view, op.outputs[0].shape)

    def _at_hand(self, op: Op, layouts: Layouts) -> Work | None:
        """If each output's terms are all on its own tile, they are read where they lie."""
        (x,), (y,) = op.inputs, op.outputs
        if x.view.may_alias or not x.size or not all(layouts[b].is_stored for b in op.reads):
            return None
        order = Storage.in_order(y.shape)
        if len({layouts.of_view(v, order).digest for v in (self.first_terms(op), y.view)}) > 1:
            return None
        regions = join(list(layouts.regions(x.view)))
        level = self.first_level(op, regions)
        tiles, outputs, terms = totals(level.blocks.tiles, level.blocks.sizes, level.terms)
        cycles = reduce_cycles(layouts.target, number_of(x.dtype), outputs, terms)
        return Work([(x.view, regions)], tiles, cycles) if outputs.sum() == y.size else None

    def _by_owners(self, op: Op, layouts: Layouts) -> Iterator[Work]:
        x, target = op.inputs[0], layouts.target
        if work := self._at_hand(op, layouts):
            yield work
            return
        axes = [self.kept.index(a) if a in self.kept else None for a in range(x.ndim)]
        for blocks in owned_blocks(layouts, self.result(op)):
            tiles, outputs = totals(blocks.tiles, blocks.sizes)
            cycles = reduce_cycles(target, number_of(x.dtype), outputs, outputs * self.terms(op))
            yield Work([blocks.along(axes, x.shape).read(x.view)], tiles, cycles)

    def _by_levels(self, op: Op, layouts: Layouts, plan: ReductionPlan) -> Iterator[Stage]:
        x, target, dtype = op.inputs[0], layouts.target, self.partial_dtype(op)
        read: Query | Gather
        if plan.grid and (held := held_by_ipus(x, layouts)):
            read = shared_out(held, plan.grid, vector_grains(x, layouts), target).read(x.view)
        else:
            read = x.view, join(list(layouts.regions(x.view)))
        levels = [self.first_level(op, read[1])]
        for group in plan.groups or ():
            levels.append(among_neighbours(levels[-1].blocks, group, target.tiles_per_ipu))
        result, last = self.result(op), levels[-1].blocks
        relayed = relays_of_blocks(last, result, layouts)
        steps = len(levels) + 1 + bool(relayed)
        for step, level in enumerate(levels, 1):
            blocks, addresses = level.blocks, level.addresses
            partials = end_to_end(op, blocks, dtype)
            tiles, outputs, terms = totals(blocks.tiles, blocks.sizes, level.terms)
            cycles = reduce_cycles(
                target, number_of(x.dtype if step == 1 else dtype), outputs, terms
            )
            work, words = Work([read], tiles, cycles), f"stage {step} of {steps}"
            yield Stage([work], scratch=[partials], writes_outputs=False, plan=words)
            if step < len(levels):
                readers = levels[step].blocks.tiles[levels[step].feeds]
                read = (
                    partials.view,
                    rectangles(readers, addresses[:-1, None], blocks.sizes[:, None]),
                )
        if relayed:
            relays, fetched = relayed
            work = relays.work(read_of(partials, fetched), target, number_of(dtype))
            partials, read = relays.results(op, dtype)
            words = f"stage {steps - 1} of {steps}: {RELAYING}"
            yield Stage([work], scratch=[partials], writes_outputs=False, plan=words)
            tiles, terms = totals(read[1][:, HEAD, TAG], sizes(read[1]))
        else:
            read, tiles, terms = sent_to_owners(last, partials, result, layouts)
        outputs = layouts.of_view(result).elements_per_tile(target.num_tiles)[tiles]
        work = Work([read], tiles, reduce_cycles(target, number_of(dtype), outputs, terms))
        yield Stage([work], read_once=partials.view, plan=f"stage {steps} of {steps}")
