"""The types that a target computes in."""

from typing import Any

import numpy as np

from tilepad.dtypes import FLOAT32, Array, DType, as_dtype, is_float
from tilepad.errors import DTypeError, NoArithmeticError
from tilepad.graph import Tensor
from tilepad.graph.tensor import check_same_dtype, check_tensors
from tilepad.host.casts import cast
from tilepad_simulator.kernels import Number

_FLOAT8 = ("float8_e4m3fnuz", "float8_e5m2fnuz")


def number_of(*tensors: Tensor, floats_only: str = "") -> Number:
    """The arithmetic that an op on the tensors uses. `floats_only` names an op that needs floats."""
    check_tensors(*tensors)
    check_same_dtype(*tensors)
    return number_for(tensors[0].dtype, tensors[0], floats_only)


def number_for(dtype: DType, first: Tensor, floats_only: str = "") -> Number:
    """The same, for operands that have been brought to `dtype`. Errors name `first`."""
    target = first.graph.target
    if dtype.kind in "biu" and not floats_only:
        return Number.INTEGER
    if dtype.name in ("float16", "float32") or (dtype.name in _FLOAT8 and target.float8_macs):
        return Number(dtype.itemsize)
    to = "float16" if is_float(dtype) and dtype.itemsize == 1 else "float32"
    way_out = f"convert it first, with tp.ops.cast(..., {to!r})"
    if dtype.kind in "biu":
        raise DTypeError(f"{first.label} is {dtype}, and {floats_only} needs floats; {way_out}")
    raise NoArithmeticError(
        f"{first.label} is {dtype}, and {target.name} has no such arithmetic; {way_out}"
    )


def as_partials(spec: Any, number: Number) -> Number:
    """The type in which a conv or matmul holds its sums: by default float32, or float16 for float8."""
    is_float8 = number is Number.FLOAT8
    dtype = as_dtype(("float16" if is_float8 else "float32") if spec is None else spec)
    if is_float8 and dtype.name != "float16":
        raise DTypeError(f"float8 products always have float16 partials, not {dtype}")
    if dtype.name not in ("float16", "float32"):
        raise DTypeError(f"partials are float16 or float32, not {dtype}")
    if dtype.itemsize < number.value:
        raise DTypeError("float32 operands need float32 partials; cast them to float16 for these")
    return Number.INTEGER if number is Number.INTEGER else Number(dtype.itemsize)


def product_dtype(x: Tensor) -> DType:
    """The type of a conv or matmul of `x`. As on the hardware, float8 operands give float16."""
    return np.dtype("float16") if x.dtype.name in _FLOAT8 else x.dtype


def widened(values: Array) -> Array:
    """Values in the type that the host works in: float32, for any float."""
    return cast(values, FLOAT32) if is_float(values.dtype) else values


def rounded(values: Any, dtype: DType) -> list[Array]:
    """An op's one output, rounded once to its type."""
    return [cast(np.asarray(values), dtype)]
