"""The gradient of a pool: each element adds up what it is owed by the windows that hold it."""

import math
from collections.abc import Iterable, Sequence
from typing import Self

import attrs
import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.primitives.arithmetic import rounded, widened
from tilepad.primitives.blocks import WorkBlocks, owned_blocks
from tilepad.primitives.plannable import Plannable
from tilepad.primitives.pool import COMPARING_TAP_WC, TAP_WC, Pool
from tilepad.program import Layouts, Op, Operand, Stage, Work
from tilepad.program.primitive import OWNERS_COMPUTE, AxisNames
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import Shape
from tilepad_simulator import Target
from tilepad_simulator.costs import ceil_div


@attrs.frozen(kw_only=True)
class PoolGradient(Plannable):
    """Its first input is the gradient of the pool's result.

    For a maximum, that result and the pool's input follow: a tile compares them to find the winners.
    """

    pool: Pool
    shape: Shape
    """Of its result, which is that of the pool's input without the margins."""

    def result_type(self, *inputs: Operand) -> tuple[Shape, DType]:
        return self.shape, inputs[0].dtype

    def axis_names(self, op: Op) -> AxisNames:
        return self.pool.axis_names(op)

    def resized(self, op: Op, part: Op) -> Self:
        return attrs.evolve(self, shape=part.outputs[0].shape)

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        pool, owed = self.pool, widened(inputs[0])
        winners = [] if pool.counted else pool.winners(inputs[2])
        for i, (low, high) in enumerate(pool.margins):  # One axis at a time, as the pool went.
            axis = i - pool.window.rank
            rows, length = np.moveaxis(owed, axis, 0), self.shape[axis]
            sums = np.zeros_like(rows, shape=(low + length + high, *rows.shape[1:]))
            rows = rows / pool.counts(i, rows) if pool.counted else rows
            for tap, read in enumerate(pool.taps(i, sums)):
                read += rows if pool.counted else np.where(winners[i] == tap, rows, 0)
            owed = np.moveaxis(sums, 0, axis)
        inside = (slice(low, -high or None) for low, high in pool.margins)
        return rounded(owed[(..., *inside)], op.outputs[0].dtype)

    def own_stages(self, op: Op, layouts: Layouts, plan: str | None) -> Iterable[Stage]:
        (result,), axis = op.outputs, self.channel_axis(op)
        views = [x.view for x in op.inputs[:2]] + [self.pool.core(x.view) for x in op.inputs[2:]]

        def work(blocks: WorkBlocks) -> Work:
            windows = self._windows_over(blocks, op.inputs[0].shape)
            parts = zip((windows, windows, blocks), views, strict=False)
            reads = [part.read(view, vector_axis=axis) for part, view in parts]
            cycles = self.block_cycles(op, layouts.target, blocks)
            return Work(reads, blocks.tiles, cycles, [blocks.read(result.view, vector_axis=axis)])

        shares = map(work, owned_blocks(layouts, result.view))
        return [Stage(shares, packs=self.packs + len(op.inputs), plan=plan or OWNERS_COMPUTE)]

    def without_halos(self) -> Self:
        return attrs.evolve(self, pool=self.pool.without_halos())

    def channel_axis(self, op: Op) -> int | None:
        return self.pool.channel_axis(op)

    def reaches(self, op: Op, counts: Ints) -> list[Ints]:
        """For each input, about the lengths that blocks of the result read."""
        inner = WorkBlocks(counts[:, 0], (ints(self.shape) - counts) // 2, counts)
        windows = np.maximum(self._windows_over(inner, op.inputs[0].shape).counts, 1)
        return [windows, windows, counts][: len(op.inputs)]

    def block_cycles(self, op: Op, target: Target, blocks: WorkBlocks) -> Ints:
        """The pool's own loop. Each tap is taken to fall evenly on a share of the positions."""
        window, (gradient, *_) = self.pool.window, op.inputs
        windows = math.prod(window.lengths(gradient.shape))
        places = math.prod(
            n + sum(ends)
            for n, ends in zip(window.lengths(self.shape), self.pool.margins, strict=True)
        )
        tap_wc = TAP_WC if self.pool.counted else COMPARING_TAP_WC
        return self.pool.block_cycles(op, target, blocks, windows / places, tap_wc)

    def _windows_over(self, blocks: WorkBlocks, pooled: Shape) -> WorkBlocks:
        """The windows that reach into each block."""
        window, starts, counts = self.pool.window, blocks.starts.copy(), blocks.counts.copy()
        sliding, stride = np.s_[:, -window.rank :], ints(window.stride)
        first = starts[sliding] + ints(self.pool.margins)[:, 0]
        stops = np.minimum(ceil_div(first + counts[sliding], stride), window.lengths(pooled))
        spans = window.spans if self.pool.has_halos else np.minimum(window.spans, stride)
        starts[sliding] = np.clip((first - spans) // stride + 1, 0, stops)
        counts[sliding] = stops - starts[sliding]
        return WorkBlocks(blocks.tiles, starts, counts)
