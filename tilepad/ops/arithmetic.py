"""The types that a target computes in."""

from typing import Any

from tilepad.dtypes import DType, as_dtype, is_float
from tilepad.errors import DTypeError, NoArithmeticError
from tilepad.graph import Tensor, recorder_of
from tilepad.graph.checks import check_same_dtype, check_tensors
from tilepad.primitives.arithmetic import number_of
from tilepad_simulator.kernels import Number

_FLOAT8 = ("float8_e4m3fnuz", "float8_e5m2fnuz")


def check_arithmetic(*tensors: Tensor, floats_only: str = "") -> None:
    """The tensors must be of one type that the target computes in. `floats_only` names an op."""
    check_tensors(*tensors)
    check_same_dtype(*tensors)
    check_dtype(tensors[0].dtype, tensors[0], floats_only)


def check_dtype(dtype: DType, first: Tensor, floats_only: str = "") -> None:
    """The same, for operands that have been brought to `dtype`. Errors name `first`."""
    target = first.graph.target
    if dtype.kind in "biu" and not floats_only:
        return
    if dtype.name in ("float16", "float32") or (dtype.name in _FLOAT8 and target.float8_macs):
        return
    if is_float(dtype) and recorder_of(first.graph).is_for_values_only:
        return
    to = "float16" if is_float(dtype) and dtype.itemsize == 1 else "float32"
    way_out = f"convert it first, with tp.ops.cast(..., {to!r})"
    if dtype.kind in "biu":
        raise DTypeError(f"{first.label} is {dtype}, and {floats_only} needs floats; {way_out}")
    raise NoArithmeticError(
        f"{first.label} is {dtype}, and {target.name} has no such arithmetic; {way_out}"
    )


def as_partials(spec: Any, x: Tensor) -> Number:
    """The type in which a conv or matmul holds its sums: by default float32, or float16 for float8."""
    number = number_of(x.dtype)
    is_float8 = number is Number.FLOAT8
    spec = x.graph.partials if spec is None and number is Number.FLOAT16 else spec
    dtype = as_dtype(("float16" if is_float8 else "float32") if spec is None else spec)
    if is_float8 and dtype.name != "float16":
        raise DTypeError(f"float8 products always have float16 partials, not {dtype}")
    if dtype.name not in ("float16", "float32"):
        raise DTypeError(f"partials are float16 or float32, not {dtype}")
    if dtype.itemsize < number.value:
        raise DTypeError("float32 operands need float32 partials; cast them to float16 for these")
    return Number.INTEGER if number is Number.INTEGER else Number(dtype.itemsize)
