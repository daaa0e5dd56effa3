"""A Padder's view of a tensor of known shape, carried out with PyTorch's own operations.

Only the part of a node that is used is ever made. So a reflection costs a flip of each border and
one join for each axis, and no table of indices has to reach the device.
"""

import bisect
import functools
from typing import Any, TypeAlias

import torch

from tilepad.arrays.cache import PlanCache
from tilepad.arrays.placeholder import LABEL, padded_placeholder, values_of
from tilepad.errors import ArgumentTypeError
from tilepad.padding.spelling import as_view_padder, as_widths, unpadded_shape
from tilepad.program import Buffer
from tilepad.torch.sizes import without_tracer_warning
from tilepad.torch.spelling import Pairs, numpy_dtype
from tilepad.views.nodes import NEW, Concat, Leaf, Reshaped, Shape, Strided, View

Region: TypeAlias = tuple[range, ...]
"""The indices along each axis of a view, in ascending order."""

_views = PlanCache()


def check_dense(x: Any) -> None:
    if x.is_nested or x.layout is not torch.strided:
        kind = "nested" if x.is_nested else x.layout
        raise ArgumentTypeError(f"tilepad pads dense tensors, and this one is {kind}")


def view_of(
    shape: Shape, dtype: Any, widths: Pairs, mode: Any, keywords: dict[str, Any]
) -> tuple[Buffer, View]:
    """A buffer that stands for a tensor, and its padded view."""
    return _views.plan(_make_view, (shape, dtype), (widths, mode, keywords))


def _make_view(
    form: tuple[Shape, Any], widths: Pairs, mode: Any, keywords: dict[str, Any]
) -> tuple[Buffer, View]:
    shape, dtype = form
    padder = as_view_padder(mode, keywords, len(shape), LABEL)
    sides = as_widths(widths, len(shape), LABEL)
    source, padded = padded_placeholder(shape, numpy_dtype(dtype), sides, padder)
    return source, padded.view


def carry_out(source: Buffer, view: View, x: Any, fill: Any = None) -> Any:
    """A new tensor of the view's elements. A 0-d `fill` takes the place of all its constants."""
    if x.is_floating_point() and x.itemsize == 1:  # PyTorch cannot flip float8.
        return carry_out(source, view, x.float(), fill).to(x.dtype)
    if not view.size:
        return x.flatten().narrow(0, 0, 0).reshape(view.shape).clone()
    result = _Reader(source, x, fill).whole(view)
    if isinstance(view, Concat):
        return result
    return result.clone(memory_format=torch.contiguous_format)


def constant(buffer: Buffer, like: Any, fill: Any) -> Any:
    """The values of a buffer that a Padder brought in; as a 0-d tensor, if they are all one."""
    if fill is not None:
        return fill.to(like.dtype)
    data = values_of(buffer)
    if data.ndim:
        with without_tracer_warning():
            return torch.tensor(data.tolist(), dtype=like.dtype, device=like.device)
    # `torch.jit.trace` cannot record a bool.
    return like.new_full((), int(data) if data.dtype == bool else data.item())


def pad_tangent(x: Any, widths: Pairs, mode: Any) -> Any:
    """The linear part of a pad, in which the constants of a Padder count as 0."""
    return carry_out(*view_of(tuple(x.shape), x.dtype, widths, mode, {}), x, x.new_zeros(()))


def pad_backward(grad: Any, widths: Pairs, mode: Any) -> Any:
    shape = unpadded_shape(grad.shape, as_widths(widths, grad.ndim, LABEL), "the tensor")
    anywhere = torch.zeros(shape, dtype=grad.dtype, device=grad.device)
    _, backward = torch.func.vjp(lambda x: pad_tangent(x, widths, mode), anywhere)
    return backward(grad)[0]


class _Reader:
    def __init__(self, source: Buffer, x: Any, fill: Any) -> None:
        self._source, self._x, self._fill = source, x, fill
        self._made: dict[View, Any] = {}

    def whole(self, view: View) -> Any:
        if view not in self._made:
            self._made[view] = self._make(view, tuple(map(range, view.shape)))
        return self._made[view]

    def _read(self, view: View, region: Region) -> Any:
        is_padded = isinstance(view, Concat) and view.source_part is not None
        if is_padded or isinstance(view, Leaf | Reshaped):  # The next axis reads all of a pad.
            return _cut(self.whole(view), view.shape, region)
        return self._make(view, region)

    def _make(self, view: View, region: Region) -> Any:
        if isinstance(view, Strided):
            return self._strided(view, region)
        if isinstance(view, Concat):
            return self._joined(view, region)
        if isinstance(view, Reshaped):
            return self.whole(view.child).reshape(view.shape)
        assert isinstance(view, Leaf)
        values = self._x
        if view.source is not self._source:
            values = constant(view.source, self._x, self._fill).expand(view.source.shape)
        return values if view.shape == view.source.shape else values.reshape(view.shape)

    def _strided(self, view: Strided, region: Region) -> Any:
        wanted, backwards = [range(start, start + 1) for start in view.origin], []
        for axis, step, indices in zip(view.axes, view.steps, region, strict=True):
            if axis != NEW:
                first, last = (view.origin[axis] + step * indices[end] for end in (0, -1))
                low, high = sorted((first, last))
                wanted[axis] = range(low, high + 1, abs(step) * indices.step)
                backwards += [axis] if last < first else []
        x = self._read(view.child, tuple(wanted))
        x = x.flip(backwards) if backwards else x
        if view.axes == tuple(range(len(wanted))):
            return x
        kept = [axis for axis in view.axes if axis != NEW]
        x = x.permute(kept + [axis for axis in range(len(wanted)) if axis not in kept])
        x = x.reshape([1 if axis == NEW else len(wanted[axis]) for axis in view.axes])
        return x.expand([len(indices) for indices in region])

    def _joined(self, view: Concat, region: Region) -> Any:
        axis, parts = view.axis, []
        below = functools.partial(bisect.bisect_left, region[axis])
        for part, start in zip(view.parts, view.bounds, strict=False):
            if inside := region[axis][below(start) : below(start + part.shape[axis])]:
                own = range(inside.start - start, inside.stop - start, inside.step)
                parts.append(self._read(part, (*region[:axis], own, *region[axis + 1 :])))
        return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


def _cut(x: Any, shape: Shape, region: Region) -> Any:
    for axis, (length, indices) in enumerate(zip(shape, region, strict=True)):
        if len(indices) < length:
            x = torch.ops.aten.slice(x, axis, indices[0], indices[-1] + 1, indices.step)
    return x
