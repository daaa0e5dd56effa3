"""Element types, and values converted to them."""

import importlib
import warnings
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tilepad.errors import ArgumentTypeError, DTypeError, FillValueError, InputError, ShapeError
from tilepad_simulator.names import suggest

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

FLOAT32 = np.dtype("float32")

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
        name = _ALIASES.get(name, name)
        if name not in np.sctypeDict and ("float" in name or "int" in name):
            _ml_dtypes()
        if name in np.sctypeDict:  # Short codes such as "U3" and "M8" depend on their case.
            spec = name
    try:
        dtype = np.dtype(spec)
    except (TypeError, ValueError, SyntaxError) as error:
        raise DTypeError(
            f"unknown dtype {spec!r}. {suggest(spec, _COMMON, _ALIASES)} "
            "So is any fixed-width NumPy dtype."
        ) from error
    if spec is None or not is_fixed_width(dtype):
        raise DTypeError(f"a tensor needs elements of a fixed width, and {spec!r} gives none")
    return dtype


def _ml_dtypes() -> Any:
    """Importing it teaches NumPy the names bfloat16 and float8_*, and can take most of a second."""
    return importlib.import_module("ml_dtypes")


def range_of(dtype: DType) -> Any:
    """The `iinfo` or `finfo` of any type of real numbers."""
    module = np if issubclass(dtype.type, np.number) else _ml_dtypes()
    return module.iinfo(dtype) if is_integer(dtype) else module.finfo(dtype)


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
        is_text = isinstance(value, str | bytes)
        if value is None or np.ma.is_masked(value) or (is_text and dtype.kind not in "SUVMm"):
            raise TypeError("it is not a number")
        if isinstance(value, complex | np.complexfloating) and dtype.kind != "c":
            if value.imag:
                raise TypeError("it has an imaginary part")
            value = value.real
        # A Python int is exact at any size, where NumPy would wrap one of its own.
        exact = int(value) if is_integer(dtype) else value
        if is_integer(dtype) and not (held := range_of(dtype)).min <= exact <= held.max:
            raise OverflowError
        if type(exact) is int and dtype.kind in "fc":
            # NumPy would take a Python int through float64, and so round it twice.
            exact = np.array(exact)
        with np.errstate(over="raise"):
            scalar[()] = exact
        if _is_spoiled(value, scalar):
            raise OverflowError(f"it would become {scalar}")
    except (TypeError, ValueError, ArithmeticError) as error:
        reason = str(error)
        if is_integer(dtype):
            limits = range_of(dtype)
            reason = f"it holds whole numbers from {limits.min} to {limits.max}"
        elif is_float(dtype) and isinstance(error, ArithmeticError):
            reason += f", and the largest finite value is {float(range_of(dtype).max):g}"
        raise FillValueError(f"the value {value!r} does not fit {dtype}: {reason}") from error
    return scalar


def _is_spoiled(value: Any, scalar: Array) -> bool:
    """Whether converting `value` did more than round it."""
    if scalar.dtype.kind in "SU":
        return bool(scalar != np.array(value, scalar.dtype.kind))
    if not (is_float(scalar.dtype) or scalar.dtype.kind == "c") or value != value:
        return False
    size = abs(value.item() if isinstance(value, np.generic) else value)
    if not np.isfinite(scalar):
        return bool(np.isnan(scalar) or size != np.inf)
    # The narrowest floats have neither infinity nor NaN, and stop at their largest value.
    return bool(0 < abs(scalar.item()) < size / 2)


def is_float(dtype: DType) -> bool:
    """NumPy's own floats, and bfloat16 and float8, whose `kind` does not say."""
    return dtype.kind == "f" or dtype.type.__name__.startswith(("bfloat", "float"))


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" or dtype.type.__name__.startswith(("int", "uint"))


def as_array(data: Any, what: str) -> Array:
    try:
        return np.asarray(data)
    except ValueError as error:
        raise ShapeError(f"{what} needs a regular array: {error}") from error
    except RuntimeError as error:
        if not getattr(data, "requires_grad", False):
            raise
        raise ArgumentTypeError(
            f"{what} is a torch tensor that requires a gradient, and NumPy would lose that; give "
            "its detach(). To pad it and keep the gradient, use a mode of tilepad.torch.pad"
        ) from error


def check_unmasked(data: Any, label: str) -> None:
    """NumPy would drop the mask of a masked array, and so bring out the values that it hides."""
    if isinstance(data, list | tuple):
        for item in data:
            if not isinstance(item, int | float):
                check_unmasked(item, label)
    elif type(data) is not np.ndarray and np.ma.is_masked(data):
        raise InputError(
            f"the data for {label} has masked elements, which have no value; "
            "give them one, as data.filled(0) does"
        )


def as_values(data: Any, dtype: DType, label: str) -> Array:
    """A new array of `data` in `dtype`. Floats may round; nothing else may change."""
    check_unmasked(data, label)
    rounds = is_float(dtype) or dtype.kind == "c"
    try:
        given = np.asarray(data, dtype if dtype.names else None)
        if given.dtype == dtype:
            return given.copy()
        if given.dtype.kind in ("OSUMm" if dtype.kind == "c" else "OSUMmc") and rounds:
            raise TypeError(f"it is {given.dtype}")
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            values = given.astype(dtype, order="C")
            if rounds:
                changed = np.isfinite(given) & ~np.isfinite(values)
            else:
                back = values.astype(given.dtype)
                changed = (back != given) | ((values != given) if is_integer(dtype) else False)
                changed &= (given == given) | (back == back)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"the data for {label} cannot be made {dtype}: {error}") from error
    if changed.any():
        raise InputError(f"the data for {label} holds {given[changed][0]}, which {dtype} cannot")
    return values
