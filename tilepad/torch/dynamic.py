"""A pad of a tensor whose sizes are symbolic.

Each axis is one gather, by indices that the captured graph computes from the sizes it is given.
Constants are first joined to the end of the axis, so that the same gather reaches them.
"""

import itertools
from typing import Any

import torch

from tilepad.arrays.placeholder import placeholder
from tilepad.errors import PaddingError
from tilepad.padding import Padder
from tilepad.program import Buffer
from tilepad.torch import fixed
from tilepad.torch.sizes import Assumption, Size, checked_zero, larger, shape_of, value_of
from tilepad.torch.spelling import Pairs, numpy_dtype
from tilepad.torch.symbolic import Indices, Symbolic, SymbolicGraph, locate
from tilepad.views.nodes import Concat, replaced


def pad(x: Any, widths: Pairs, padder: Padder, fill: Any, assumptions: list[Assumption]) -> Any:
    """`fill`, if there is one, takes the place of the Padder's constants."""
    # A gather's gradient is summed in the tensor's own type, where float16 stops counting at 2048.
    is_narrow = x.is_floating_point() and x.itemsize < 4 and not torch.onnx.is_in_onnx_export()
    padded = x.float() if is_narrow else x
    axes = [axis for axis, pair in enumerate(widths) if not all(map(_is_zero, pair))]
    for axis in axes:
        source, t = placeholder(shape_of(padded, assumptions), numpy_dtype(x.dtype))
        t = Symbolic(SymbolicGraph(t.graph.target, x.device), t.view, t.dtype, t.name)
        view = _padded(t, axis, *widths[axis], padder)
        padded = _Gather(padded, source, view, axis, fill).run(assumptions)
    return padded.to(x.dtype) if axes else x.clone()


def _is_zero(width: Any) -> bool:
    return not isinstance(width, Size) and width == 0


def _padded(t: Symbolic, axis: int, lower: Any, upper: Any, padder: Padder) -> Symbolic:
    """`Padder.get_part_padded_tensor`, without asking whether a symbolic width pads or crops."""
    length = t.shape[axis] + lower + upper
    if length < 0:
        raise PaddingError(f"cannot pad a length of {t.shape[axis]} by ({lower}, {upper})")
    if padder.crops_first:
        dropped = larger(-lower, 0)
        left = t.shape[axis] - dropped - larger(-upper, 0)
        t = t.along(axis, larger(left, 0), lambda i: i + value_of(dropped))
        lower = lower + dropped

    # A side that may be needed is made, and has at least one element.
    low, high = (larger(w, 1 if isinstance(w, Size) else 0) for w in (lower, upper))
    parts = [(t.view, t.shape[axis])]
    if not _is_zero(low):
        parts.insert(0, (padder.get_padding_tensor(t, axis, low, True).view, low))
    if not _is_zero(high):
        parts.append((padder.get_padding_tensor(t, axis, high, False).view, high))
    bounds = (0, *itertools.accumulate(size for _, size in parts))
    views = tuple(view for view, _ in parts)
    joined = t.with_view(Concat(replaced(t.shape, axis, bounds[-1]), 0, True, views, axis, bounds))
    return joined.along(axis, length, lambda i: i + value_of(low - lower))


class _Gather:
    """Axes are counted from the end, so that a trace also suits inputs with more of them."""

    def __init__(self, x: Any, source: Buffer, padded: Symbolic, axis: int, fill: Any) -> None:
        self._source, self._view, self._axis = source, padded.view, axis
        self._fill = fill
        self._pool, self._pool_length = [x], source.shape[axis]
        # The padded axis swaps with the last, so that indices which depend on it alone are 1-D.
        axes_after = list(range(x.ndim))[::-1]
        axes_after[axis], axes_after[-1] = 0, axes_after[axis]
        self._grid = [
            torch.arange(value_of(length), device=x.device)[(..., *[None] * count)]
            for length, count in zip(padded.shape, axes_after, strict=True)
        ]

    def run(self, assumptions: list[Assumption]) -> Any:
        at = list(locate(self._view, self._grid, self._in_buffer))
        dim = self._axis - len(at)
        pool = torch.cat(self._pool, dim) if len(self._pool) > 1 else self._pool[0]
        at[dim] = at[dim] + checked_zero(assumptions, pool.device)
        others = [a for a in range(len(at)) if a != self._axis]
        if at[dim].ndim == 1 and all(at[a] is self._grid[a] for a in others):
            return pool.index_select(dim, at[dim])
        return self._in_order(pool[(..., *at)])

    def _in_buffer(self, buffer: Buffer, at: Indices) -> Indices:
        if buffer is self._source:
            return at
        x, index = self._pool[0], self._pool_length
        values = fixed.constant(buffer, x, self._fill)
        if values.ndim:
            inside = tuple(i.clamp(0, n - 1) for i, n in zip(at, buffer.shape, strict=True))
            shape, offset = self._view.shape, self._grid[self._axis]
            values = self._in_order(torch.broadcast_tensors(values[inside], *self._grid)[0])
        else:
            shape, offset = replaced(self._view.shape, self._axis, 1), self._grid[self._axis] * 0
            values = values.expand([value_of(length) for length in shape])
        self._pool.append(values)
        self._pool_length += shape[self._axis]
        return replaced(tuple(self._grid), self._axis, offset + value_of(index))

    def _in_order(self, gathered: Any) -> Any:
        """Put the padded axis back in its place."""
        return gathered.transpose(-1, self._axis - len(self._grid))
