"""Moving floats between wide types and narrow ones."""

from typing import Any

import numpy as np

from tilepad.dtypes import FLOAT32, Array, DType, is_float, range_of
from tilepad.graph import Tensor
from tilepad.host.casts import cast
from tilepad.ops.composing import as_type
from tilepad.ops.elementwise import elementwise
from tilepad_simulator.kernels import Operation

_CHUNK = 2**17  # So that temporary arrays stay in the cache.


def largest(dtype: DType) -> float:
    return float(range_of(dtype).max)


def saturated(x: Tensor, dtype: DType) -> Tensor:
    """`x` in a float type, clipped to its range. Infinities stay, except in a float8."""
    return as_type(saturate(as_type(x, FLOAT32), largest(dtype), dtype.itemsize > 1), dtype)


@elementwise(Operation.MAX)
def saturate(x: Array, most: Array, keeps_infinity: Array) -> Any:
    """`x`, clipped to the size `most`."""
    return np.where(np.isinf(x) & bool(keeps_infinity), x, np.clip(x, -most, most))


def sizes_in(values: Array) -> tuple[float, float]:
    """The least and the greatest size of the elements that are finite and not 0; or else 1 and 1."""
    sizes = abs(stored_part(values))
    sizes = sizes[np.isfinite(sizes) & (sizes != 0)]
    return (float(sizes.min()), float(sizes.max())) if sizes.size else (1, 1)


def greatest_size(values: Array) -> float:
    """The second of `sizes_in`. For the usual weights it makes no copy, and so is far quicker."""
    stored = stored_part(values)
    most = max(float(stored.max()), -float(stored.min())) if stored.size else 0
    return most if 0 < most < np.inf else sizes_in(values)[1]


def within_range(values: Array, dtype: DType) -> Array:
    """Floats, moved just so far that in `dtype` the finite stay finite and the non-zero non-zero."""
    if not (is_float(values.dtype) and is_float(dtype)) or values.dtype == dtype:
        return values
    values = values.astype(np.float64 if 8 in (values.itemsize, dtype.itemsize) else FLOAT32)
    sizes = np.clip(abs(values), float(range_of(dtype).smallest_subnormal), largest(dtype))
    has_infinity = np.isinf(np.array(np.inf).astype(dtype))  # Most float8s would make it NaN.
    stays = (values == 0) | (np.isinf(values) & has_infinity)
    return np.where(stays, values, np.copysign(sizes, values))


def narrowed(values: Array, dtype: DType) -> Array:
    """A constant in the type that the graph holds it in. A uniform one is not expanded."""
    stored = stored_part(values)
    if stored.dtype == FLOAT32 and dtype == np.float16:
        held = _as_float16(stored)
    else:
        held = within_range(stored, dtype).astype(dtype, copy=False)
    return np.broadcast_to(held, values.shape)


def _as_float16(values: Array) -> Array:
    """As `within_range` and a cast would give, but quick enough for all of a model's weights."""
    flat, held = values.reshape(-1), np.empty(values.size, np.float16)
    for start in range(0, flat.size, _CHUNK):
        given, part = flat[start : start + _CHUNK], held[start : start + _CHUNK]
        part[:] = cast(given, held.dtype)
        bits = part.view(np.uint16) & 0x7FFF
        ends = np.flatnonzero((bits == 0) | (bits >= 0x7C00))  # Zeros and infinities.
        part[ends] = within_range(given[ends], held.dtype)
    return held.reshape(values.shape)


def is_uniform(values: Array) -> bool:
    """Whether it repeats one stored value, as ConstantOfShape's result does."""
    return values.size == 1 or (values.size > 1 and not any(values.strides))


def stored_part(values: Array) -> Array:
    """The same array, with a length of 1 along each axis that is broadcast."""
    return values[*(slice(None if stride else 1) for stride in values.strides), ...]
