"""Element types, and values converted to them."""

from typing import Any, TypeAlias

import ml_dtypes  # noqa: F401 - teaches NumPy the names bfloat16 and float8_*
import numpy as np
from numpy.typing import DTypeLike, NDArray

from simulator.names import suggest
from tilepad.errors import DTypeError, FillValueError, InputError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

_ALIASES = {
    "fp8": "float8_e4m3fnuz",
    "float8": "float8_e4m3fnuz",
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "fp64": "float64",
}
_COMMON = ("float16", "float32", "bfloat16", "float8", "int8", "uint8", "int16", "int32", "bool")


def as_dtype(spec: DTypeLike) -> DType:
    """A fixed-width element type, from anything that NumPy takes or a usual name in any case."""
    if isinstance(spec, str):
        name = spec.strip().lower()
        # Short codes such as "U3" and "M8" depend on their case.
        if name in _ALIASES or name in np.sctypeDict:
            spec = _ALIASES.get(name, name)
    try:
        dtype = np.dtype(spec)
    except (TypeError, ValueError, SyntaxError) as error:
        raise DTypeError(
            f"unknown dtype {spec!r}. {suggest(spec, _COMMON)} So is any fixed-width NumPy dtype."
        ) from error
    if spec is None or not is_fixed_width(dtype):
        raise DTypeError(f"a tensor needs elements of a fixed width, and {spec!r} gives none")
    return dtype


def is_fixed_width(dtype: DType) -> bool:
    return not dtype.hasobject and dtype.itemsize > 0 and dtype.subdtype is None


def as_scalar(value: Any, dtype: DType) -> Array:
    """`value` as a 0-d array, converted once and straight to `dtype`."""
    scalar = np.zeros((), dtype)
    try:
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.reshape(())[()]
        if dtype.hasobject:
            scalar[()] = value
            return scalar
        if value is None or (isinstance(value, str | bytes) and dtype.kind not in "SUVMm"):
            raise TypeError("it is not a number")
        if isinstance(value, complex | np.complexfloating) and dtype.kind != "c":
            if value.imag:
                raise TypeError("it has an imaginary part")
            value = value.real
        # A Python int is exact at any size, and NumPy checks its range where it would wrap others.
        scalar[()] = int(value) if dtype.kind in "iu" else value
    except (TypeError, ValueError, OverflowError) as error:
        reason = str(error)
        if dtype.kind in "iu":
            reason = f"it holds whole numbers from {np.iinfo(dtype).min} to {np.iinfo(dtype).max}"
        raise FillValueError(f"the value {value!r} does not fit {dtype}: {reason}") from error
    return scalar


def is_float(dtype: DType) -> bool:
    """NumPy's own floats, and bfloat16 and float8, whose `kind` does not say."""
    return dtype.kind == "f" or dtype.name.startswith(("bfloat", "float"))


def as_values(data: Any, dtype: DType, label: str) -> Array:
    """A new array of `data` in `dtype`. Floats may round; nothing else may change."""
    try:
        given = np.asarray(data)
        if given.dtype.kind == "c" and dtype.kind != "c":
            raise TypeError("it is complex")
        with np.errstate(invalid="ignore"):
            values = given.astype(dtype, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"the data for {label} cannot be made {dtype}: {error}") from error
    if given.dtype != dtype and dtype.kind in "biu":
        for lost in given[values != given][:1]:
            raise InputError(f"the data for {label} holds {lost}, which {dtype} cannot")
    return values
