"""Moving floats between wide types and narrow ones."""

from typing import Any

import numpy as np

from tilepad.dtypes import FLOAT32, Array, DType, is_float, range_of
from tilepad.graph import Tensor
from tilepad.ops.composing import as_type
from tilepad.ops.elementwise import elementwise
from tilepad_simulator.kernels import Operation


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
    sizes = abs(values.flat[:1] if is_uniform(values) else values)
    sizes = sizes[np.isfinite(sizes) & (sizes != 0)]
    return (float(sizes.min()), float(sizes.max())) if sizes.size else (1, 1)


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
    stored = np.asarray(values.flat[0], values.dtype) if is_uniform(values) else values
    return np.broadcast_to(within_range(stored, dtype).astype(dtype, copy=False), values.shape)


def is_uniform(values: Array) -> bool:
    """Whether it repeats one stored value, as ConstantOfShape's result does."""
    return values.size == 1 or (values.size > 1 and not any(values.strides))
