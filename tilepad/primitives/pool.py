"""The maximum or the mean of each window."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import attrs
import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.primitives.arithmetic import number_of, rounded, widened
from tilepad.primitives.blocks import WorkBlocks, owned_blocks
from tilepad.primitives.plannable import Plannable
from tilepad.primitives.reduction import Reduction, ReductionPlan
from tilepad.primitives.windows import Window
from tilepad.program import Layouts, Op, Operand, Stage, Work
from tilepad.program.primitive import OWNERS_COMPUTE
from tilepad.views import nodes
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import Shape
from tilepad_simulator import Target
from tilepad_simulator.costs import ceil_div
from tilepad_simulator.kernels import Number, lanes, pool_cycles

_MOST_WINDOWS = 16  # Along one axis, for a pool to be tried as a reduction.


class Counted(NamedTuple):
    """Half-open intervals. They may reach past the input and the kernel, which omit idle taps."""

    elements: tuple[int, int]
    taps: tuple[int, int]


@attrs.frozen(kw_only=True)
class Pool(Plannable):
    window: Window
    counted: tuple[Counted, ...] | None = None
    """For a mean, what counts towards it along each sliding axis. None for a maximum."""
    has_halos: bool = True

    def result_type(self, *inputs: Operand) -> tuple[Shape, DType]:
        return self.window.output_shape(inputs[0].shape), inputs[0].dtype

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        # One axis at a time, which takes the sum of the kernel's lengths and not their product.
        values, window, result = widened(inputs[0]), self.window, op.outputs[0]
        combine = np.maximum if self.counted is None else np.add
        lengths = window.lengths(result.shape)
        axes = zip(window.kernel, window.stride, window.dilation, lengths, strict=True)
        for i, (kernel, stride, dilation, length) in enumerate(axes):
            rows = np.moveaxis(values, i - window.rank, 0)
            taps = range(0, kernel * dilation, dilation)
            rows = functools.reduce(combine, (rows[t : t + length * stride : stride] for t in taps))
            if self.counted:  # The taps before each end of the interval that counts.
                ends = np.subtract.outer(self.counted[i].elements, np.arange(length) * stride)
                before_start, before_stop = np.clip(
                    -(-ends // dilation), *self.counted[i].taps
                ).astype("f4")
                rows = rows / (before_stop - before_start).reshape(-1, *[1] * (rows.ndim - 1))
            values = np.moveaxis(rows, 0, i - window.rank)
        return rounded(values, result.dtype)

    def own_stages(
        self, op: Op, layouts: Layouts, plan: ReductionPlan | str | None
    ) -> Iterable[Stage]:
        if isinstance(plan, ReductionPlan) and (reduction := self.as_reduction(op)):
            return reduction.primitive.stages(reduction, layouts, plan)
        read = self.window.reads if self.has_halos else self.window.core_reads
        (x,), (y,), axis = op.inputs, op.outputs, self.channel_axis(op)
        work = (
            Work(
                read(blocks, x.view, axis),
                blocks.tiles,
                self.block_cycles(op, layouts.target, blocks),
                writes=[blocks.read(y.view, vector_axis=axis)],
            )
            for blocks in owned_blocks(layouts, y.view)
        )
        return [Stage(work, plan=str(plan or OWNERS_COMPUTE))]

    def least_cycles(self, op: Op, target: Target, tiles: int) -> int:
        share = op.largest_share(tiles)
        cycles = int(share and self._cycles(op, target, share, ints(1)))
        if reduction := self.as_reduction(op):
            return min(cycles, reduction.primitive.least_cycles(reduction, target, tiles))
        return cycles

    def without_halos(self) -> Self:
        return attrs.evolve(self, has_halos=False) if self.window.overlaps else self

    def as_reduction(self, op: Op) -> Op | None:
        """The same work on a view with an axis for each of the kernel's, if the windows are few."""
        (x,), window = op.inputs, self.window
        view, outputs = x.view, window.lengths(op.outputs[0].shape)
        if max(outputs) > min(_MOST_WINDOWS, max(window.kernel)):
            return None
        first = x.ndim - window.rank
        for i, (count, stride, span) in enumerate(
            zip(outputs, window.stride, window.spans, strict=True)
        ):
            taps = (
                range(at, at + span, window.dilation[i]) for at in range(0, count * stride, stride)
            )
            view = nodes.concat([nodes.take(view, first + i, each) for each in taps], first + i)
        shape = (*x.shape[:first], *itertools.chain(*zip(outputs, window.kernel, strict=True)))
        kept = (*range(first), *range(first, len(shape), 2))
        reduction = Reduction(function="mean" if self.counted else "max", kept=kept)
        return attrs.evolve(
            op, primitive=reduction, inputs=(Operand(nodes.reshape(view, shape), x.dtype),)
        )

    def channel_axis(self, op: Op) -> int | None:
        """What the kernel's vectors run along: the last long axis that does not slide."""
        (x,) = op.inputs
        axes = (a for a in range(x.ndim - self.window.rank) if x.shape[a] > 1)
        return None if number_of(x.dtype) is Number.INTEGER else max(axes, default=None)

    def block_cycles(self, op: Op, target: Target, blocks: WorkBlocks) -> Ints:
        """Each position takes whole vectors, however few its channels."""
        axis, width = self.channel_axis(op), lanes(target, number_of(op.inputs[0].dtype))
        channels = 1 if axis is None else blocks.counts[:, axis]
        outputs = blocks.sizes // channels * ceil_div(channels, width) * width
        return self._cycles(op, target, outputs, blocks.rows)

    def _cycles(self, op: Op, target: Target, outputs: Ints, rows: Ints) -> Ints:
        number, taps = number_of(op.inputs[0].dtype), math.prod(self.window.kernel)
        return pool_cycles(target, number, outputs, rows, taps, is_max=self.counted is None)
