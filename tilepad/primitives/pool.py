"""The maximum or the mean of each window."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import attrs
import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.primitives.arithmetic import number_of, rounded, widened
from tilepad.primitives.blocks import owned_blocks
from tilepad.primitives.windows import Window
from tilepad.program import Layouts, Op, Operand, Primitive, Stage, Work
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import Shape
from tilepad_simulator import Target
from tilepad_simulator.kernels import pool_cycles


@attrs.frozen(kw_only=True)
class Pool(Primitive):
    window: Window
    counted: tuple[tuple[int, int], ...] | None = None
    """For a mean, the interval of each sliding axis that counts towards it. None for a maximum."""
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
                ends = np.subtract.outer(self.counted[i], np.arange(length) * stride)
                before_start, before_stop = np.clip(-(-ends // dilation), 0, kernel).astype("f4")
                rows = rows / (before_stop - before_start).reshape(-1, *[1] * (rows.ndim - 1))
            values = np.moveaxis(rows, 0, i - window.rank)
        return rounded(values, result.dtype)

    def stages(self, op: Op, layouts: Layouts, plan: Any) -> Iterable[Stage]:
        read = self.window.reads if self.has_halos else self.window.core_reads
        work = (
            Work(
                read(blocks, op.inputs[0].view),
                blocks.tiles,
                self.cycles(op, layouts.target, blocks.sizes, blocks.rows),
            )
            for blocks in owned_blocks(layouts, op.outputs[0].view)
        )
        return [Stage(work)]

    def least_cycles(self, op: Op, target: Target, tiles: int) -> int:
        share = op.largest_share(tiles)
        return int(share and self.cycles(op, target, share, ints(1)))

    def without_halos(self) -> Self:
        return attrs.evolve(self, has_halos=False) if self.window.overlaps else self

    def cycles(self, op: Op, target: Target, outputs: Ints, rows: Ints) -> Ints:
        number, taps = number_of(op.inputs[0].dtype), math.prod(self.window.kernel)
        return pool_cycles(target, number, outputs, rows, taps, is_max=self.counted is None)
