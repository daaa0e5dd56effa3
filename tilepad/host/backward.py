"""The backward pass: each element of a view's gradient is added to the element beneath it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tilepad.dtypes import Array, DType, is_float
from tilepad.errors import DTypeError, HostMemoryError
from tilepad.host import moves, table
from tilepad.host.borders import BorderSums, plan_borders
from tilepad.host.casts import cast
from tilepad.views.boxes import Boxes, join, largest_apart, sizes
from tilepad.views.nodes import Shape, View
from tilepad.views.resolve import resolve_whole


class BackwardPlan(NamedTuple):
    """The largest box is copied, and the others are then added in a fixed order."""

    shape: Shape
    sum_dtype: DType | None
    """The type to work in, if the gradient must first be converted."""
    copies: moves.Mover
    covers: bool
    """Whether the copies reach every element."""
    sums: moves.Mover | BorderSums | None

    def run(self, grad: Array) -> Array:
        shape, sum_dtype, copies, covers, sums = self
        terms = grad if sum_dtype is None else cast(grad, sum_dtype)
        try:  # Quicker than `needs_memory`, which shows in a small call.
            out = (np.empty if covers else np.zeros)(shape, terms.dtype)
        except MemoryError as error:
            raise HostMemoryError(f"the gradient is too large: {error}") from error
        copies.run(terms, out)
        if sums is not None:
            sums.run(terms, out)
        return out if sum_dtype is None else cast(out, grad.dtype)


def plan_backward(
    grad: moves.Form, view: View, source: Any, *, may_repeat: bool = True
) -> BackwardPlan:
    """For gradients of `view`, with respect to a source whose elements it `may_repeat`."""
    shape, strides, dtype = grad
    sum_dtype, action = _sum_type(dtype)
    moves.check_addressable(source.shape, sum_dtype)
    size = dtype.itemsize
    first, rest = _apart(moves.byte_boxes(view, strides, size, lambda _: (size,)), source)
    if not may_repeat:  # There is nothing to add.
        first, rest = join([first, rest]), rest[:0]
    if sum_dtype == dtype or not len(rest):
        covers = sizes(first).sum() == source.size * size
        sums = moves.writing(rest, size, action) if len(rest) else None
        return BackwardPlan(source.shape, None, moves.writing(first, size), covers, sums)
    first, rest = _apart(resolve_whole(view), source)  # What is converted is C-contiguous.
    covers = sizes(first).sum() == source.size
    is_narrow = is_float(dtype) and size < sum_dtype.itemsize
    may_copy = is_narrow and covers and moves.is_dense(shape, strides, size)
    if may_copy and (border := plan_borders(rest, source.shape, size)):
        return BackwardPlan(source.shape, None, moves.of_elements(first, size), covers, border)
    copies = moves.of_elements(first, sum_dtype.itemsize)
    sums = moves.of_elements(rest, sum_dtype.itemsize, action)
    return BackwardPlan(source.shape, sum_dtype, copies, covers, sums)


def _apart(found: Iterable[tuple[Any, Boxes]], source: Any) -> tuple[Boxes, Boxes]:
    return largest_apart(join([boxes for beneath, boxes in found if beneath is source]))


def _sum_type(dtype: DType) -> tuple[DType, int]:
    if dtype.kind in "iu":
        return np.dtype(f"{dtype.kind}8"), table.ADD_INT64
    part = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
    if not (is_float(dtype) or dtype.kind == "c") or part > 8:
        raise DTypeError(f"a gradient must hold numbers of at most 64 bits a part, not {dtype}")
    wide = np.dtype(np.float64 if part == 8 else np.float32)
    action = table.ADD_FLOAT64 if part == 8 else table.ADD_FLOAT32
    return np.promote_types(wide, np.complex64) if dtype.kind == "c" else wide, action
