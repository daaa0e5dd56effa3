"""Max and average pooling."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import attrs
import numpy as np

from tilepad.dtypes import Array, DType, range_of
from tilepad.errors import PaddingError, ShapeError
from tilepad.graph import Tensor
from tilepad.graph.placement import Placement
from tilepad.mapping.forms import MappingLike
from tilepad.ops.arithmetic import number_of, rounded, widened
from tilepad.ops.base import Op, Stage, Work
from tilepad.ops.blocks import owned_blocks
from tilepad.ops.windows import Pairs, Window
from tilepad.padding import Padder, ValuePadder
from tilepad.padding.modes import as_view_mode
from tilepad.views.boxes import Ints, ints
from tilepad_simulator import Target
from tilepad_simulator.kernels import Number, pool_cycles


def max_pool(
    x: Tensor,
    kernel: int | Sequence[int],
    *,
    stride: int | Sequence[int] | None = None,
    padding: Any = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    padding_mode: Any = "constant",
    name: str | None = None,
    mapping: MappingLike | None = None,
) -> Tensor:
    """The maximum of each window, as in PyTorch. Its own constant padding never wins.

    `stride` defaults to `kernel`. The result is `Linear()` by default.
    """
    number, window = number_of(x), _window(x, kernel, stride, dilation)
    widths = window.widths(padding, x)
    padded = _padded(x, window, widths, padding_mode, _lowest(x.dtype), ceil_mode)
    shape, fields = window.output_shape(padded), {"window": window, "number": number}
    return Pool.record("max_pool", [padded], shape, x.dtype, name, mapping, **fields)


def avg_pool(
    x: Tensor,
    kernel: int | Sequence[int],
    *,
    stride: int | Sequence[int] | None = None,
    padding: Any = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    padding_mode: Any = "constant",
    name: str | None = None,
    mapping: MappingLike | None = None,
) -> Tensor:
    """The mean of each window, as in PyTorch. The arguments are otherwise those of `max_pool`."""
    number, window = number_of(x, floats_only="avg_pool"), _window(x, kernel, stride, dilation)
    widths = window.widths(padding, x)
    if not (count_include_pad or _is_zeros(padding_mode)):
        raise PaddingError(
            f"count_include_pad=False leaves padding out, so it cannot be {padding_mode!r}"
        )
    padded = _padded(x, window, widths, padding_mode, 0, ceil_mode)
    counted = [
        (0, length + low + high) if count_include_pad else (low, length + min(high, 0) + low)
        for length, (low, high) in zip(window.lengths(x), widths, strict=True)
    ]
    shape, fields = window.output_shape(padded), {"window": window, "number": number}
    return Pool.record(
        "avg_pool", [padded], shape, x.dtype, name, mapping, counted=counted, **fields
    )


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Pool(Op):
    window: Window
    number: Number
    counted: Pairs | None = None
    """For an average, the stretch of each sliding axis that counts towards it. None for a max."""
    has_halos: bool = True

    def without_halos(self) -> Self:
        return attrs.evolve(self, has_halos=False) if self.window.overlaps else self

    def stages(self, placement: Placement) -> Iterable[Stage]:
        return [Stage(self._work(placement))]

    def least_cycles(self, target: Target, tiles: int) -> int:
        share = self.largest_share(tiles)
        return int(share and self._cycles(target, share, ints(1)))

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        # One axis at a time, which takes the sum of the kernel's lengths and not their product.
        values, window, result = widened(inputs[0]), self.window, self.outputs[0]
        combine = np.maximum if self.counted is None else np.add
        axes = zip(
            window.kernel, window.stride, window.dilation, window.lengths(result), strict=True
        )
        for i, (kernel, stride, dilation, length) in enumerate(axes):
            rows = np.moveaxis(values, i - window.rank, 0)
            taps = range(0, kernel * dilation, dilation)
            rows = functools.reduce(combine, (rows[t : t + length * stride : stride] for t in taps))
            if self.counted:  # The taps before each end of the stretch that counts.
                ends = np.subtract.outer(self.counted[i], np.arange(length) * stride)
                before_start, before_stop = np.clip(-(-ends // dilation), 0, kernel).astype("f4")
                rows = rows / (before_stop - before_start).reshape(-1, *[1] * (rows.ndim - 1))
            values = np.moveaxis(rows, 0, i - window.rank)
        return rounded(values, result.dtype)

    def _cycles(self, target: Target, outputs: Ints, rows: Ints) -> Ints:
        taps = math.prod(self.window.kernel)
        return pool_cycles(target, self.number, outputs, rows, taps, is_max=self.counted is None)

    def _work(self, placement: Placement) -> Iterator[Work]:
        for blocks in owned_blocks(placement, self.outputs[0].view):
            cycles = self._cycles(placement.target, blocks.sizes, blocks.rows)
            read = self.window.reads if self.has_halos else self.window.core_reads
            yield Work(read(blocks, self.inputs[0].view), blocks.tiles, cycles)


def _window(x: Tensor, kernel: Any, stride: Any, dilation: Any) -> Window:
    """One length for the kernel covers all axes after batch and channel; several, the last ones."""
    rank = len(list(kernel)) if np.iterable(kernel) else max(1, x.ndim - 2)
    if not 1 <= rank <= x.ndim:
        raise ShapeError(f"the kernel {kernel!r} does not suit {x.label}, of shape {x.shape}")
    return Window.of(rank, kernel, kernel if stride is None else stride, dilation)


def _padded(
    x: Tensor, window: Window, widths: Pairs, mode: Any, fill: Any, ceil_mode: bool
) -> Tensor:
    padded = window.pad(x, widths, mode, fill)
    if not ceil_mode:
        return padded
    extra = []
    for length, (_, high), stride, span in zip(
        window.lengths(padded), widths, window.stride, window.spans, strict=True
    ):
        last_start = -(-(length - span) // stride) * stride
        if last_start >= length - max(high, 0):  # It starts past the input, so PyTorch drops it.
            last_start -= stride
        extra.append((0, last_start + span - length if last_start >= 0 else 0))
    return window.pad(padded, extra, "constant", fill)


def _is_zeros(mode: Any) -> bool:
    if not isinstance(mode, Padder):
        return as_view_mode(mode) == "constant"
    return type(mode) is ValuePadder and np.isscalar(mode.value) and not mode.value


def _lowest(dtype: DType) -> Any:
    if dtype.kind == "b":
        return False
    return -np.inf if dtype.name in ("float16", "float32") else range_of(dtype).min
