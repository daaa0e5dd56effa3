"""Sliding windows, as conv and pooling have them."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilepad.dtypes import Array
from tilepad.limits import MAX_PIECES, check_limit
from tilepad.primitives.blocks import WorkBlocks
from tilepad.program.primitive import Gather
from tilepad.views.boxes import START, Ints, ints
from tilepad.views.nodes import Shape, View


@attrs.frozen
class Window:
    """Along each of the last axes, output o reads the inputs `o * stride + k * dilation`."""

    kernel: Shape
    stride: Shape
    dilation: Shape

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def spans(self) -> Shape:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True))

    def lengths(self, shape: Shape) -> Shape:
        """The lengths of the sliding axes."""
        return shape[len(shape) - self.rank :]

    def output_shape(self, shape: Shape) -> Shape:
        axes = zip(self.lengths(shape), self.stride, self.spans, strict=True)
        outputs = ((length - span) // stride + 1 for length, stride, span in axes)
        return (*shape[: len(shape) - self.rank], *outputs)

    def reach(self, counts: Ints) -> Ints:
        """The lengths that blocks of outputs read, for a row of `counts` each."""
        lengths, first = counts.copy("K"), counts.shape[1] - self.rank
        axes = zip(self.kernel, self.stride, self.spans, strict=True)
        for axis, (kernel, stride, span) in enumerate(axes, first):
            count = counts[:, axis]
            lengths[:, axis] = np.minimum(count * stride + (span - stride), count * kernel)
        return lengths

    def reads(self, outputs: WorkBlocks, view: View, vector_axis: int | None) -> list[Gather]:
        """Exactly the elements of `view` that blocks of outputs need, none twice for one block."""
        first = len(view.shape) - self.rank
        taps = (kernel for i, kernel in enumerate(self.kernel) if not self._is_gapless(i))
        what = "pieces read by a window with gaps, one for each tap in each tile's block,"
        check_limit(math.prod(taps) * len(outputs.tiles), MAX_PIECES, what)
        per_axis = [list(self._progressions(i, outputs, first + i)) for i in range(self.rank)]
        queries = []
        for progressions in itertools.product(*per_axis):
            starts, counts, steps = outputs.starts.copy(), outputs.counts.copy(), [1] * first
            for axis, (start, count, step) in enumerate(progressions, first):
                starts[:, axis], counts[:, axis] = start, count
                steps.append(step)
            queries.append(WorkBlocks(outputs.tiles, starts, counts).read(view, steps, vector_axis))
        return queries

    @property
    def overlaps(self) -> bool:
        return any(span > stride for span, stride in zip(self.spans, self.stride, strict=True))

    def core_reads(self, outputs: WorkBlocks, view: View, vector_axis: int | None) -> list[Gather]:
        """As `reads`, but of only the middle of each window, one stride wide."""
        kernel = tuple(map(min, self.kernel, self.stride))
        shift = np.zeros(len(view.shape), np.int64)
        shift[len(shift) - self.rank :] = (ints(self.spans) - ints(kernel)) // 2
        reads = Window(kernel, self.stride, (1,) * self.rank).reads(outputs, view, vector_axis)
        for read in reads:
            read.boxes[:, 1:, START] += shift
        return reads

    def slide(self, values: Array) -> Array:
        """A view with an axis more for each sliding one: the outputs' axes, then the kernel's."""
        axes = tuple(range(values.ndim - self.rank, values.ndim))
        windows: Any = sliding_window_view(values, self.spans, axes)
        picks = [slice(None, None, step) for step in self.stride + self.dilation]
        return np.asarray(windows[(..., *picks)])

    def _is_gapless(self, i: int) -> bool:
        """Whether the windows along an axis, taken together, read evenly spaced elements."""
        stride, dilation = self.stride[i], self.dilation[i]
        return stride % dilation == 0 and self.kernel[i] * dilation >= stride

    def _progressions(
        self, i: int, outputs: WorkBlocks, axis: int
    ) -> Iterator[tuple[Ints, Ints, int]]:
        kernel, stride, dilation = self.kernel[i], self.stride[i], self.dilation[i]
        start, count = outputs.starts[:, axis] * stride, outputs.counts[:, axis]
        unit = math.gcd(stride, dilation)
        if self._is_gapless(i):
            yield start, (count - 1) * (stride // unit) + kernel, unit
            return
        for tap in range(kernel):
            # After a few outputs, a tap reaches what a later tap reads for the first one.
            is_overtaken = tap + stride // unit < kernel
            own = np.minimum(count, dilation // unit) if is_overtaken else count
            yield start + tap * dilation, own, stride
