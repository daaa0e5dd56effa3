"""Softmax and the norms: statistics of each *row*, and then a function of each element and those.

The owners of the result compute. If each holds whole rows, that is one step. Otherwise:

    first step    a b | c d | e f      each tile finds the statistics of its parts of rows
    then          a..f                 they are combined, as a reduction's partial results are
    last step     A B | C D | E F      each tile fetches those of its rows, and applies them
"""

import enum
import math
from collections.abc import Iterator, Sequence
from typing import Self

import attrs
import numpy as np

from tilepad.dtypes import Array
from tilepad.mapping import Linear
from tilepad.mapping.layout import Layout
from tilepad.mapping.storage import Storage
from tilepad.primitives.arithmetic import number_of, rounded, widened
from tilepad.primitives.blocks import totals
from tilepad.primitives.elementwise import lies_as, read_at
from tilepad.primitives.plannable import Plannable
from tilepad.primitives.reduction import Reduction, ReductionPlan
from tilepad.primitives.relays import bounds_by_ipu, spread_over
from tilepad.program import Layouts, Op, Operand, Stage, Work
from tilepad.program.primitive import AxisNames, from_the_last
from tilepad.views import nodes
from tilepad.views.boxes import Ints, ints, join
from tilepad.views.nodes import Shape, View
from tilepad_simulator import Target
from tilepad_simulator.kernels import Number, Operation, elementwise_cycles, lanes, reduce_cycles

_STATISTICS = np.dtype("float64")
"""As large as a row's two float32 statistics."""
_MOST_PARTS = 128
"""Assumed: with more parts to a row than this, a middle step pays for itself."""
_PILED = 4
"""Assumed: a tile may have the statistics of this many times its even share of the rows."""


class Norm(enum.Enum):
    """Its kernels: how many reductions, those on each element, the one on each row, and the last."""

    SOFTMAX = 2, (Operation.EXP,), Operation.RECIPROCAL, Operation.ADD
    LOG_SOFTMAX = 2, (Operation.EXP,), Operation.LOG, Operation.ADD
    STANDARD = 2, (), Operation.RSQRT, Operation.MULTIPLY_ADD
    ROOT_MEAN_SQUARE = 1, (), Operation.RSQRT, Operation.ADD


@attrs.frozen(kw_only=True)
class Normalization(Plannable):
    """Its inputs are x, and then any weight and any bias, which broadcast to x."""

    packs = 0
    norm: Norm
    shape: Shape
    """That of x, or a reshape of it."""
    kept: Shape
    """The axes of that shape that tell one row from another."""
    eps: float = 0
    has_weight: bool = False
    clears_nans: bool = False
    """For a softmax. If any of a row is NaN then all is, so one test of the row's sum finds them."""

    def axis_names(self, op: Op) -> AxisNames:
        shape = op.inputs[0].shape
        rows = [axis for axis in self.kept if self.shape[: axis + 1] == shape[: axis + 1]]
        return from_the_last(op, but=(a - len(shape) for a in range(len(shape)) if a not in rows))

    def resized(self, op: Op, part: Op) -> Self:
        lengths = enumerate(zip(op.inputs[0].shape, part.inputs[0].shape, strict=True))
        shorter = {axis: new for axis, (old, new) in lengths if new != old}
        return attrs.evolve(self, shape=tuple(shorter.get(*each) for each in enumerate(self.shape)))

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        x, *parameters = map(widened, inputs)
        y = self._normalized(x.reshape(self.shape)).reshape(x.shape) if x.size else x
        if self.has_weight:
            y = y * parameters.pop(0).astype(y.dtype)
        return rounded(y + parameters[0].astype(y.dtype) if parameters else y, op.outputs[0].dtype)

    def _normalized(self, x: Array) -> Array:
        axes = tuple(axis for axis in range(x.ndim) if axis not in self.kept)

        def total(terms: Array, count: int = 1) -> Array:
            return np.asarray(terms.sum(axes, np.float64, keepdims=True) / count, x.dtype)

        if self.norm in (Norm.SOFTMAX, Norm.LOG_SOFTMAX):
            x = x - x.max(axes, keepdims=True)
            powers = np.exp(x)
            if self.norm is Norm.SOFTMAX:
                sums = total(powers)
                y = np.asarray(powers / sums)
                return np.where(np.isnan(sums), 0, y) if self.clears_nans else y
            # The greatest power is 1, and beside it the others might be rounded away.
            return np.asarray(x - np.log1p(total(powers * (x != 0)) + (total(x == 0) - 1)))
        count = math.prod(x.shape[axis] for axis in axes)
        x = x - total(x, count) if self.norm is Norm.STANDARD else x
        return np.asarray(x / np.sqrt(total(x * x, count) + self.eps))

    def least_cycles(self, op: Op, target: Target, tiles: int) -> int:
        (x, *_), (_, each, _, last) = op.inputs, self.norm.value
        number = number_of(x.dtype)
        return (
            x.size
            // tiles
            // lanes(target, number)
            * sum(f.vector_wc(number) for f in (*each, last))
        )

    def own_stages(self, op: Op, layouts: Layouts, plan: None) -> Iterator[Stage]:
        (x, *parameters), (y,), target = op.inputs, op.outputs, layouts.target
        if not y.size:
            yield Stage([])
            return
        layout = layouts.of_view(y.view)
        regions = join(list(layout.regions(y.shape)))
        is_at_hand = (
            op.whole_buffers[0] and not x.view.may_alias and lies_as(x.view, layout, layouts)
        )
        in_place = [op.whole_buffers[0]] if op.whole_buffers[0] and is_at_hand else []
        of_x = [] if in_place else [read_at(x, regions, y.shape)]
        of_parameters = [read_at(each, regions, y.shape) for each in parameters]

        rows_shape = tuple(self.shape[axis] for axis in self.kept)
        spread = Linear(min_elements=1).place(rows_shape, _STATISTICS, target)
        statistics = op.scratch(rows_shape, _STATISTICS, spread)
        reduction = Reduction(function="max", kept=self.kept)
        combining = attrs.evolve(
            op,
            inputs=(Operand(nodes.reshape(y.view, self.shape), y.dtype),),
            outputs=(Operand(statistics.view, _STATISTICS),),
        )
        if self.shape != y.shape:
            regions = join(list(layout.regions(self.shape)))
        held = reduction.first_level(combining, regions)
        tiles, rows, terms = totals(held.blocks.tiles, held.blocks.sizes, held.terms)
        before, after = self._cycles(target, number_of(x.dtype), rows, terms)
        parts = -(-int(rows.sum()) // statistics.size)
        if parts == 1:
            yield Stage([Work(of_x + of_parameters, tiles, before + after)], read_in_place=in_place)
            return

        if target.ipus > 1:
            ipus = bounds_by_ipu(held.blocks, target)
            parts = -(-int(rows.sum()) // int(ipus.sizes.sum()))
            near = _near_rows(reduction.first_terms(combining), ipus.tiles, layouts)
            statistics = op.scratch(rows_shape, _STATISTICS, near)
            combining = attrs.evolve(combining, outputs=(Operand(statistics.view, _STATISTICS),))
        middle = (math.isqrt(parts),) * (parts > _MOST_PARTS)
        first, *others, last = reduction.own_stages(combining, layouts, ReductionPlan(middle))
        plan_text = "finding statistics of parts of rows"
        yield Stage(
            [Work(of_x, tiles, before)],
            scratch=first.scratch,
            read_in_place=in_place,
            plan=plan_text,
        )
        for stage in (*others, attrs.evolve(last, scratch=[statistics])):
            yield attrs.evolve(stage, plan="combining statistics")
        of_rows = held.blocks.read(statistics.view)
        work = Work([of_rows, *of_parameters], tiles, after)
        yield Stage([work], read_in_place=in_place, plan="applying statistics")

    def _cycles(self, target: Target, number: Number, rows: Ints, terms: Ints) -> tuple[Ints, Ints]:
        """For tiles with `terms` elements in `rows` rows: finding statistics, and applying them."""
        reductions, each, for_rows, last = self.norm.value
        before = reductions * reduce_cycles(target, number, rows, terms)
        before += sum(elementwise_cycles(target, number, kernel, terms) for kernel in each)
        after = elementwise_cycles(target, Number.FLOAT32, for_rows, rows)
        if self.clears_nans:
            after = after + elementwise_cycles(target, Number.FLOAT32, Operation.COMPARE, rows)
        return ints(before), after + elementwise_cycles(target, number, last, terms)


def _near_rows(firsts: View, first_tiles: Ints, layouts: Layouts) -> Layout:
    """Where statistics go: with the `firsts` of their rows, or else over the IPUs that hold those."""
    target = layouts.target
    beside = layouts.of_view(firsts, Storage.in_order(firsts.shape))
    spread = spread_over(first_tiles // target.tiles_per_ipu, firsts.size, _STATISTICS, target)
    most = beside.elements_per_tile(target.num_tiles).max()
    return beside if most <= _PILED * spread.cell_sizes.max() else spread
