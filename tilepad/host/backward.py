"""The backward pass: each element of a view's gradient is added to the element beneath it."""

from typing import Any, NamedTuple

import numpy as np

from tilepad.dtypes import Array, DType, is_float
from tilepad.errors import DTypeError, HostMemoryError
from tilepad.host import moves, table
from tilepad.host.borders import BorderPlan, plan_borders
from tilepad.host.casts import cast
from tilepad.views.boxes import Boxes, join, largest_apart, sizes
from tilepad.views.nodes import Shape, View


class BackwardPlan(NamedTuple):
    """The largest box is copied, and the others are then added in a fixed order."""

    shape: Shape
    sum_dtype: DType | None
    """The type to work in, if the gradient must first be converted."""
    copies: moves.Moves
    covers: bool
    """Whether the copies reach every element."""
    sums: moves.Moves | None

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


def plan_backward(grad: moves.Form, view: View, source: Any) -> BackwardPlan | BorderPlan:
    """For gradients of `view`, with respect to one of its sources."""
    shape, strides, dtype = grad
    sum_dtype, action = _sum_type(dtype)
    moves.check_addressable(source.shape, sum_dtype)
    is_narrow = is_float(dtype) and dtype.itemsize < sum_dtype.itemsize
    is_dense = moves.is_dense(shape, strides, dtype.itemsize)
    if is_narrow and is_dense and (plan := plan_borders(dtype, view, source)):
        return plan
    first, rest = _boxes(view, strides, dtype.itemsize, source)
    converts = len(rest) > 0 and sum_dtype != dtype
    if converts:
        dtype, strides = sum_dtype, moves.dense_strides(shape, sum_dtype.itemsize)
        first, rest = _boxes(view, strides, dtype.itemsize, source)
    covers = int(sizes(first).sum()) == source.size * dtype.itemsize
    copies = moves.writing(first, dtype.itemsize)
    sums = moves.writing(rest, dtype.itemsize, action) if len(rest) else None
    return BackwardPlan(source.shape, sum_dtype if converts else None, copies, covers, sums)


def _boxes(view: View, strides: Shape, itemsize: int, source: Any) -> tuple[Boxes, Boxes]:
    found = moves.byte_boxes(view, strides, itemsize, lambda _: (itemsize,))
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
