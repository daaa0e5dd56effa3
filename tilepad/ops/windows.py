"""Sliding windows, as conv and pooling have them."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilepad.dtypes import Array
from tilepad.errors import PaddingError, ShapeError
from tilepad.graph import Tensor
from tilepad.limits import MAX_PIECES, check_limit
from tilepad.mapping import MappingMethod
from tilepad.ops.blocks import WorkBlocks
from tilepad.padding import Padder, ValuePadder
from tilepad.padding.modes import as_view_mode
from tilepad.padding.spelling import as_widths
from tilepad.views.boxes import Ints
from tilepad.views.nodes import Shape, View, take
from tilepad.views.resolve import Query
from tilepad.views.spelling import as_ints

Pairs = list[tuple[int, int]]


@attrs.frozen
class Window:
    """Along each of the last axes, output o reads the inputs `o * stride + k * dilation`."""

    kernel: Shape
    stride: Shape
    dilation: Shape

    @classmethod
    def of(cls, rank: int, kernel: Any, stride: Any = 1, dilation: Any = 1) -> "Window":
        given = {"kernel": kernel, "stride": stride, "dilation": dilation}
        return cls(*(_one_an_axis(values, rank, what) for what, values in given.items()))

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def spans(self) -> Shape:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True))

    def widths(self, padding: Any, x: Tensor) -> Pairs:
        """The (low, high) for each sliding axis, from any spelling of `padding`."""
        if not isinstance(padding, str):
            is_list = isinstance(padding, list | tuple) or np.ndim(padding) > 0
            if is_list and len(padding) == self.rank:
                padding = [item if np.iterable(item) else (item, item) for item in padding]
            elif is_list and self.rank > 1 and len(padding) != 1:
                raise PaddingError(
                    f"the padding {padding!r} does not suit the {self.rank} sliding axes of "
                    f"{x.label}; give one width, or for each axis a width or (low, high)"
                )
            lower, upper = as_widths(padding, self.rank, f"the window over {x.label}")
            return list(zip(lower, upper, strict=True))
        word = padding.strip().lower()
        if word not in ("valid", "same", "same_upper", "same_lower"):
            raise PaddingError(
                f"padding is widths, 'valid', 'same' or 'same_lower', not {padding!r}"
            )
        if word == "valid":
            return [(0, 0)] * self.rank
        axes = zip(self.lengths(x), self.stride, self.spans, strict=True)
        needs = [max(0, (-(-n // s) - 1) * s + span - n) for n, s, span in axes]
        lows = [(need + (word == "same_lower")) // 2 for need in needs]
        return [(low, need - low) for low, need in zip(lows, needs, strict=True)]

    def lengths(self, x: Tensor) -> Shape:
        """The lengths of the sliding axes."""
        return x.shape[x.ndim - self.rank :]

    def pad(self, x: Tensor, widths: Pairs, mode: Any, fill: Any) -> Tensor:
        """`x` as the window sees it. In constant mode, each tile fills in its own padding."""
        if not isinstance(mode, Padder):
            fill = 0 if str(mode).strip().lower().startswith("zero") else fill
            is_constant = as_view_mode(mode) == "constant"
            mode = ValuePadder(fill, MappingMethod.LOCAL) if is_constant else Padder.for_mode(mode)
        pairs = [(0, 0)] * (x.ndim - self.rank) + widths
        padded: Tensor = mode.get_padded_tensor(x, [a for a, _ in pairs], [b for _, b in pairs])
        return padded

    def output_shape(self, padded: Tensor) -> Shape:
        axes = list(zip(self.lengths(padded), self.stride, self.spans, strict=True))
        if any(length < span for length, _, span in axes):
            raise ShapeError(
                f"the window spans {self.spans}, and does not fit in {padded.label}, whose last "
                f"axes are {self.lengths(padded)} with any padding"
            )
        outputs = ((length - span) // stride + 1 for length, stride, span in axes)
        return (*padded.shape[: padded.ndim - self.rank], *outputs)

    def reads(self, outputs: WorkBlocks, view: View) -> list[Query]:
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
            queries.append(WorkBlocks(outputs.tiles, starts, counts).read(view, steps))
        return queries

    @property
    def overlaps(self) -> bool:
        return any(span > stride for span, stride in zip(self.spans, self.stride, strict=True))

    def core_reads(self, outputs: WorkBlocks, view: View) -> list[Query]:
        """As `reads`, but of only the middle of each window, one stride wide."""
        kernel = tuple(map(min, self.kernel, self.stride))
        for axis, span, core in zip(range(-self.rank, 0), self.spans, kernel, strict=True):
            axis += len(view.shape)
            view = take(view, axis, range((span - core) // 2, view.shape[axis]))
        return Window(kernel, self.stride, (1,) * self.rank).reads(outputs, view)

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


def _one_an_axis(values: Any, rank: int, what: str) -> Shape:
    numbers = as_ints(values, what)
    numbers = numbers * rank if len(numbers) == 1 else numbers
    if len(numbers) != rank or min(numbers, default=1) < 1:
        raise ShapeError(
            f"{what} must be a number of at least 1, or {rank} of them, one for each sliding "
            f"axis; not {values!r}"
        )
    return numbers
