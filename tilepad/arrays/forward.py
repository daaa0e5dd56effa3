"""Plans that pad arrays of one shape, dtype and layout."""

from typing import Any, NamedTuple

import numpy as np

from tilepad.arrays.placeholder import LABEL, padded_placeholder, values_of
from tilepad.dtypes import Array, DType
from tilepad.errors import ArgumentTypeError, HostMemoryError, OutputError
from tilepad.graph import Tensor
from tilepad.host import moves
from tilepad.host.moves import Form, check_addressable
from tilepad.padding import Padder
from tilepad.padding.checks import one_gap_an_axis
from tilepad.padding.spelling import Widths
from tilepad.program import Buffer, buffers_of
from tilepad.views.nodes import Shape

_AXES_AT_ONCE = 5
"""Padding k axes takes up to 3^k boxes, so more axes than this are padded in several passes.

An axis counts once for its interior, and once for its edges. Then one more fits, so that a volume
takes one pass."""


class PadPlan(NamedTuple):
    shape: Shape
    """Of the result."""
    order: Any
    mover: moves.Mover
    first: "PadPlan | None" = None
    """An earlier pass, whose result this one reads."""
    background: Array | None = None
    """A value to fill the result with first. That is quicker than filling each gap."""

    def run(self, x: Array, out: Array | None = None) -> Array:
        """`x` and `out` must have the forms that the plan was made for."""
        # Small calls are all overhead, so this calls no Python function that it can do without.
        shape, order, (table, launch, _), first, background = self
        if first is not None:
            x = first.run(x)
        if out is None:
            try:
                if background is not None and not any(background.tobytes()):
                    out, background = np.zeros(shape, x.dtype, order), None
                else:
                    out = np.empty(shape, x.dtype, order)
            except MemoryError as error:
                raise HostMemoryError(f"the result is too large: {error}") from error
        if background is not None:
            out[...] = background
        launch(table, x, out)
        return out


def plan_pad(x: Form, widths: Widths, padder: Padder, out: Form | None, interior: Any) -> PadPlan:
    shape, strides, dtype = x
    order = order_of(x)
    gaps = one_gap_an_axis(interior, len(shape), LABEL)
    axes = [("interior", axis) for axis, gap in enumerate(gaps) if gap]
    axes += [("edges", axis) for axis, pair in enumerate(zip(*widths, strict=True)) if any(pair)]
    plan, at_once = None, _AXES_AT_ONCE + any(gaps)
    while True:
        now, axes = axes[:at_once], axes[at_once:]
        lower, upper = (tuple(w * (("edges", a) in now) for a, w in enumerate(s)) for s in widths)
        between = [gap * (("interior", a) in now) for a, gap in enumerate(gaps)]
        source, padded = padded_placeholder(shape, dtype, (lower, upper), padder, between)
        check_addressable(padded.shape, dtype)
        target_strides = moves.dense_strides(padded.shape, dtype.itemsize, order)
        if out is not None and not axes:
            check_suits(out, padded.shape, dtype)
            target_strides = out[1]
        background = _only_constant(padded, source) if any(between) else None
        mover = _mover(source, strides, padded, target_strides, fills=background is None)
        plan = PadPlan(padded.shape, order, mover, plan, background)
        if not axes:
            return plan
        shape, strides = padded.shape, target_strides


def order_of(x: Form) -> str:
    """The order of a new array like `x`. As in NumPy, Fortran's is kept, and no other."""
    shape, strides, dtype = x
    if not shape or (strides[-1] == dtype.itemsize and shape[-1] > 1):  # This is quicker to see.
        return "C"
    c, fortran = (moves.is_dense(shape, strides, dtype.itemsize, order) for order in "CF")
    return "F" if fortran and not c else "C"


def _only_constant(padded: Tensor, source: Buffer) -> Array | None:
    """The value of all the constants, if they have just one."""
    values = [values_of(buffer) for buffer in buffers_of(padded) if buffer is not source]
    is_one = all(not each.ndim and each.tobytes() == values[0].tobytes() for each in values)
    return values[0] if values and is_one else None


def _mover(
    source: Buffer, strides: Shape, padded: Tensor, target_strides: Shape, *, fills: bool
) -> moves.Mover:
    itemsize = source.dtype.itemsize
    strides = (itemsize,) if moves.is_dense(source.shape, strides, itemsize) else strides

    def strides_of(buffer: Buffer) -> Shape:
        return strides if buffer is source else moves.stored_strides(values_of(buffer))

    found = moves.byte_boxes(padded.view, target_strides, itemsize, strides_of)
    found = (pair for pair in found if fills or pair[0] is source)
    arrays = [(None if buffer is source else values_of(buffer), boxes) for buffer, boxes in found]
    return moves.reading(arrays, itemsize, padded.size * itemsize)


def check_suits(out: Form, shape: Shape, dtype: DType) -> None:
    out_shape, strides, out_dtype = out
    if out_shape != shape or out_dtype != dtype:
        raise OutputError(
            f"out is {out_dtype} of shape {out_shape}, and the result is {dtype} of shape {shape}"
        )
    reach = dtype.itemsize
    for stride, length in sorted(zip(map(abs, strides), shape, strict=True)):
        if length > 1 and stride < reach and 0 not in shape:
            raise OutputError(f"the elements of out may overlap: its strides are {strides}")
        reach += stride * (length - 1)


def form_of_out(out: Array, x: Array) -> Form:
    """Make the checks on `out` that depend on more than its form, and give that."""
    if not isinstance(out, np.ndarray):
        raise ArgumentTypeError(f"out must be a NumPy array, not a {type(out).__name__}")
    flags = out.flags
    if not flags.writeable:
        raise OutputError("out is read-only")
    # Two arrays that each own their memory are apart, and that is quicker to find out.
    if not (flags.owndata and x.flags.owndata and out is not x) and np.shares_memory(out, x):
        raise OutputError("out overlaps the input; pad into another array")
    return out.shape, out.strides, out.dtype
