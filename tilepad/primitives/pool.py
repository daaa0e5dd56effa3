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
from tilepad.program.primitive import OWNERS_COMPUTE, AxisNames, from_the_last
from tilepad.views import nodes
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import Shape, View
from tilepad_simulator import Target
from tilepad_simulator.costs import ceil_div
from tilepad_simulator.kernels import Number, lanes, pool_cycles

_MOST_WINDOWS = 16  # Along one axis, for a pool to be tried as a reduction.
TAP_WC, COMPARING_TAP_WC = 3, 5  # From popnn/PerformanceEstimation.hpp.


class Counted(NamedTuple):
    """Half-open intervals. They may reach past the input and the kernel, which omit idle taps."""

    elements: tuple[int, int]
    taps: tuple[int, int]


@attrs.frozen(kw_only=True)
class Pool(Plannable):
    """Given a second input, a maximum picks from that one, where the first has its winners."""

    window: Window
    margins: tuple[tuple[int, int], ...]
    """Along each sliding axis, the padding at each end that changes no result."""
    counted: tuple[Counted, ...] | None = None
    """For a mean, what counts towards it along each sliding axis. None for a maximum."""
    has_halos: bool = True

    def result_type(self, *inputs: Operand) -> tuple[Shape, DType]:
        return self.window.output_shape(inputs[0].shape), inputs[0].dtype

    def axis_names(self, op: Op) -> AxisNames:
        return from_the_last(op, but=range(-self.window.rank, 0))

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        # One axis at a time, which takes the sum of the kernel's lengths and not their product.
        values, combine = widened(inputs[-1]), np.add if self.counted else np.maximum
        winners = self.winners(inputs[0]) if len(inputs) > 1 else None
        for i in range(self.window.rank)[:: -1 if winners else 1]:
            first, *others = self.taps(i, np.moveaxis(values, i - self.window.rank, 0))
            if winners:
                rows = np.select(
                    [winners[i] == tap for tap in range(1 + len(others))], [first, *others]
                )
            else:
                rows = functools.reduce(combine, others, first)
            rows = rows / self.counts(i, rows) if self.counted else rows
            values = np.moveaxis(rows, 0, i - self.window.rank)
        return rounded(values, op.outputs[0].dtype)

    def taps(self, i: int, rows: Array) -> list[Array]:
        """What each tap along sliding axis i reads of `rows`, which has that axis first."""
        stride, dilation, span = (
            each[i] for each in (self.window.stride, self.window.dilation, self.window.spans)
        )
        return [rows[at : at + len(rows) - span + 1 : stride] for at in range(0, span, dilation)]

    def counts(self, i: int, sums: Array) -> Array:
        """What to divide sums along sliding axis i by, which have that axis first."""
        assert self.counted
        starts, stops = (self._taps_before(i, end, sums) for end in self.counted[i].elements)
        return np.asarray(
            np.clip(stops, *self.counted[i].taps) - np.clip(starts, *self.counted[i].taps), "f4"
        )

    def winners(self, padded: Array) -> list[Array]:
        """For each sliding axis, with that axis first: the tap that wins, once later axes are pooled.

        As in PyTorch, the first greatest element wins, or else the last NaN. Margins never do.
        """
        rank, values, found = self.window.rank, widened(padded), list[Array]()
        for i, (low, _) in reversed(list(enumerate(self.margins))):
            rows = np.moveaxis(values, i - rank, 0)
            taps = self.taps(i, rows)
            first = self._taps_before(i, low, taps[0]).clip(0)
            best, winner = np.full_like(taps[0], -np.inf), np.zeros_like(taps[0], np.int32)
            for tap, read in enumerate(taps):
                wins = (read > best) | np.isnan(read) | (first >= tap)
                best, winner = np.where(wins, read, best), np.where(wins, np.int32(tap), winner)
            values = np.moveaxis(best, 0, i - rank)
            found.insert(0, winner)
        return found

    def _taps_before(self, i: int, place: int, rows: Array) -> Array:
        """For each window along the first axis of `rows`, its taps before a place in the input."""
        starts = np.arange(len(rows)).reshape(-1, *[1] * (rows.ndim - 1)) * self.window.stride[i]
        return ceil_div(place - starts, self.window.dilation[i])

    def core(self, view: View) -> View:
        """The input without its margins."""
        widths = ((0, 0),) * (len(view.shape) - self.window.rank) + self.margins
        lows, axes = tuple(low for low, _ in widths), tuple(range(len(widths)))
        shape = tuple(length - sum(ends) for length, ends in zip(view.shape, widths, strict=True))
        if (nodes.low_widths(view), nodes.unpadded(view).shape) == (lows, shape):
            return nodes.unpadded(view)
        return nodes.strided(view, shape, lows, axes, (1,) * len(shape))

    def own_stages(
        self, op: Op, layouts: Layouts, plan: ReductionPlan | str | None
    ) -> Iterable[Stage]:
        if isinstance(plan, ReductionPlan) and (reduction := self.as_reduction(op)):
            return reduction.primitive.stages(reduction, layouts, plan)
        read = self.window.reads if self.has_halos else self.window.core_reads
        (y,), axis = op.outputs, self.channel_axis(op)
        work = (
            Work(
                [each for x in op.inputs for each in read(blocks, x.view, axis)],
                blocks.tiles,
                self.block_cycles(op, layouts.target, blocks),
                writes=[blocks.read(y.view, vector_axis=axis)],
            )
            for blocks in owned_blocks(layouts, y.view)
        )
        return [Stage(work, packs=self.packs + len(op.inputs), plan=str(plan or OWNERS_COMPUTE))]

    def least_cycles(self, op: Op, target: Target, tiles: int) -> int:
        width = lanes(target, number_of(op.inputs[0].dtype))
        cycles = int(op.largest_share(tiles)) * math.prod(self.window.kernel) * TAP_WC // width
        if reduction := self.as_reduction(op):
            return min(cycles, reduction.primitive.least_cycles(reduction, target, tiles))
        return cycles

    def without_halos(self) -> Self:
        return attrs.evolve(self, has_halos=False) if self.window.overlaps else self

    def as_reduction(self, op: Op) -> Op | None:
        """The same work on a view with an axis for each of the kernel's, if the windows are few."""
        x, window = op.inputs[0], self.window
        view, outputs = x.view, window.lengths(op.outputs[0].shape)
        if len(op.inputs) > 1 or max(outputs) > min(_MOST_WINDOWS, max(window.kernel)):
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
        x = op.inputs[0]
        axes = (a for a in range(x.ndim - self.window.rank) if x.shape[a] > 1)
        return None if number_of(x.dtype) is Number.INTEGER else max(axes, default=None)

    def reaches(self, op: Op, counts: Ints) -> list[Ints]:
        """For each input, the lengths that blocks of the result read."""
        return [self.window.reach(counts)] * len(op.inputs)

    def block_cycles(
        self, op: Op, target: Target, blocks: WorkBlocks, share: float = 1, tap_wc: int = TAP_WC
    ) -> Ints:
        """Each position takes whole vectors, however few its channels, and a `share` of the taps."""
        rank, width = self.window.rank, lanes(target, number_of(op.inputs[0].dtype))
        axis, sliding = self.channel_axis(op), blocks.counts[:, -rank:]
        channels = 1 if axis is None else blocks.counts[:, axis]
        positions, taps = sliding.prod(axis=1), math.prod(self.window.kernel)
        vectors = blocks.sizes // positions // channels * ceil_div(channels, width)
        rows, terms = positions // sliding.max(axis=1), ints(np.ceil(positions * share * taps))
        return pool_cycles(target, vectors, positions, rows, taps, terms, tap_wc)
