"""Bringing an op's operands to one type: Tensors, arrays and scalars."""

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilepad.dtypes import FLOAT32, DType, as_array, as_scalar, as_values, is_float
from tilepad.errors import DTypeError, InputError, ShapeError
from tilepad.graph import Tensor, recorder_of
from tilepad.graph.checks import check_same_dtype
from tilepad.primitives.arithmetic import working_dtype
from tilepad.primitives.elementwise import Scalar
from tilepad.program import Kind
from tilepad.views.nodes import Shape, broadcast_shape

BOOL, INT32 = np.dtype(bool), np.dtype("int32")


class Operands(enum.Enum):
    """How an element-wise function takes its operands."""

    NUMBERS = enum.auto()
    """Floats are worked on in float32, and the result is rounded once to their type."""
    FLOATS = enum.auto()
    """The same, but integers are refused."""
    EXACT = enum.auto()
    """They keep their type, as in NumPy, and the result has the type that NumPy gives."""
    COMPARED = enum.auto()
    """As `EXACT`, but a scalar need not fit the type: an integer may be compared with 2.5."""
    SELECTED = enum.auto()
    """As `EXACT`, but the first, such as a mask, has no say in the type."""

    @property
    def are_widened(self) -> bool:
        return self in (Operands.NUMBERS, Operands.FLOATS)


def common_dtype(operands: Sequence[Any]) -> DType:
    """The one type of the Tensors. Bools count as 0 and 1 beside numbers of any type."""
    tensors = [x for x in operands if isinstance(x, Tensor) and x.dtype != BOOL]
    if tensors:
        check_same_dtype(*tensors)
        return tensors[0].dtype
    others = [as_array(x, "an operand").dtype for x in operands if not isinstance(x, Tensor)]
    if any(map(is_float, others)):
        return FLOAT32
    return BOOL if all(dtype == BOOL for dtype in others) else INT32


def check_no_wrapping(x: Tensor, other: Any) -> None:
    """NumPy widens narrow integers beside floats, and bools beside numbers. Here they would wrap."""
    if isinstance(other, Tensor) or x.dtype.kind not in "biu" or x.dtype.itemsize >= INT32.itemsize:
        return
    given = as_array(other, "an operand").dtype
    if is_float(given) or (x.dtype == BOOL and given != BOOL):
        to = "float32" if is_float(given) else "int32"
        raise DTypeError(
            f"{x.label} is {x.dtype}, so its sums and products with {given} numbers would not fit "
            f"its type; convert it first, with tp.ops.cast(..., {to!r})"
        )


def as_tensor(x: Any, beside: Tensor, dtype: DType | None = None) -> Tensor:
    """A Tensor as it is, and an array as a constant."""
    if isinstance(x, Tensor):
        return x
    dtype = beside.dtype if dtype is None else dtype
    data = as_values(x, dtype, f"an operand beside {beside.label}")
    return recorder_of(beside.graph).declare(
        Kind.CONSTANT, data.shape, data.dtype, None, None, data
    )


def as_operand(x: Any, beside: Tensor, dtype: DType, kind: Operands) -> Tensor | Scalar:
    """The same, but a scalar stays one, in the type that the function is given."""
    if isinstance(x, Tensor | list | tuple) or np.ndim(x):
        return as_tensor(x, beside, dtype)
    scalar: Any
    try:
        if is_float(dtype) and kind.are_widened and not np.ma.is_masked(x):
            scalar = as_scalar(x, working_dtype(dtype))
        else:
            scalar = as_values(x, dtype, beside.label)
    except InputError as error:
        if kind is Operands.COMPARED and isinstance(x, int | float | np.integer | np.floating):
            return np.float64(x) if is_float(dtype) else x
        raise DTypeError(
            f"the operands beside {beside.label} are {dtype}, which cannot hold {x!r}; "
            "convert it first, with tp.ops.cast(..., 'float32')"
        ) from error
    return scalar[()]  # type: ignore[no-any-return]


def check_broadcast(tensors: Sequence[Tensor], shapes: Sequence[Shape]) -> None:
    """`shapes` belong to `tensors`."""
    joint = broadcast_shape(shapes)[::-1]
    if any(n not in (1, m) for shape in shapes for n, m in zip(shape[::-1], joint, strict=False)):
        described = " and ".join(f"{x.label}, of shape {x.shape}," for x in tensors)
        raise ShapeError(f"{described} do not broadcast together")
