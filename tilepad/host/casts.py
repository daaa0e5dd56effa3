"""`astype`, with vector loops between float32 and the 16-bit floats, where NumPy's are slow."""

from typing import Any

import numpy as np

from tilepad.dtypes import FLOAT32, Array, DType
from tilepad.jit import inline, kernel

_FLOAT16 = np.dtype("float16")
_REBIAS = (127 - 15) << 23  # From float16's exponent to float32's.
_INFINITY = 0x7F800000


def cast(values: Array, dtype: DType) -> Array:
    """A C-contiguous, aligned array of `dtype`, which may be `values` itself."""
    widens = dtype == FLOAT32 and _is_16_bit(values.dtype)
    narrows = values.dtype == FLOAT32 and _is_16_bit(dtype)
    if not (widens or narrows):
        return np.require(values, dtype, ["C", "A"])
    out = np.empty(values.shape, dtype)
    given = np.require(values, None, ["C", "A", "W"]).reshape(-1)
    if widens:
        _widen(given.view(np.uint16), out.reshape(-1).view(np.uint32), values.dtype == _FLOAT16)
    else:
        _narrow(given.view(np.uint32), out.reshape(-1).view(np.uint16), dtype == _FLOAT16)
    return out


def _is_16_bit(dtype: DType) -> bool:
    return dtype.isnative and dtype.type.__name__ in ("float16", "bfloat16")


@kernel
def _widen(bits: Array, out: Array, is_float16: bool) -> None:
    if is_float16:
        for i in range(len(bits)):
            out[i] = _from_float16(np.uint32(bits[i]))
    else:  # bfloat16 is the top half of a float32.
        for i in range(len(bits)):
            out[i] = np.uint32(bits[i]) << 16


@kernel
def _narrow(bits: Array, out: Array, is_float16: bool) -> None:
    if is_float16:
        for i in range(len(bits)):
            out[i] = _to_float16(bits[i])
    else:
        for i in range(len(bits)):
            is_nan = np.int32(bits[i] & 0x7FFFFFFF) > _INFINITY
            out[i] = (bits[i] >> 16) | 0x40 if is_nan else _shift_to_even(bits[i], 16)


@inline
def _from_float16(bits: Any) -> Any:
    size = np.int32(bits & 0x7FFF)
    wide = np.uint32((size << 13) + (2 * _REBIAS if size >= 0x7C00 else _REBIAS))
    subnormal = np.float32(np.float32(size) * np.float32(2.0**-24)).view(np.uint32)
    return np.uint32((bits & 0x8000) << 16) | (subnormal if size < 0x400 else wide)


@inline
def _to_float16(bits: Any) -> Any:
    size = np.int32(bits & 0x7FFFFFFF)
    # The floats from 0.5 up are 2**-24 apart, as float16's subnormals are, so the sum rounds right.
    shifted = np.float32(np.int32(size).view(np.float32) + np.float32(0.5)).view(np.int32)
    narrow = np.int32(
        min(np.int32(_shift_to_even(np.uint32(size - _REBIAS), 13)), np.int32(0x7C00))
    )
    narrow = np.int32(shifted - 0x3F000000) if size < _REBIAS + (1 << 23) else narrow
    narrow = np.int32(0x7E00) if size > _INFINITY else narrow
    return np.uint16(narrow) | np.uint16((bits >> 16) & 0x8000)


@inline
def _shift_to_even(bits: Any, shift: int) -> Any:
    """Shift right, rounding to the nearest, and ties to even."""
    return np.uint32(bits + ((1 << (shift - 1)) - 1) + ((bits >> shift) & 1)) >> shift
