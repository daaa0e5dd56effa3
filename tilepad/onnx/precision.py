"""Moving floats between wide types and narrow ones."""

import numpy as np

from tilepad import ops
from tilepad.dtypes import FLOAT32, Array, DType, is_float, range_of
from tilepad.graph import Tensor
from tilepad.ops.composing import as_type


def largest(dtype: DType) -> float:
    return float(range_of(dtype).max)


def saturated(x: Tensor, dtype: DType) -> Tensor:
    """`x` in a float type, with that type's largest values in place of any beyond them."""
    return as_type(ops.clip(as_type(x, FLOAT32), -largest(dtype), largest(dtype)), dtype)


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
