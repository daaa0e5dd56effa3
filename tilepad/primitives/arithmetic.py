"""The types that tiles and this computer work in."""

from typing import Any

import numpy as np

from tilepad.dtypes import FLOAT32, Array, DType, is_float
from tilepad.host.casts import cast
from tilepad_simulator.kernels import Number


def number_of(dtype: DType) -> Number:
    """The arithmetic that a tile uses for a type, or the nearest that it has."""
    return Number(min(dtype.itemsize, FLOAT32.itemsize)) if is_float(dtype) else Number.INTEGER


def working_dtype(dtype: DType) -> DType:
    """The type that this computer works in: float32 for any narrower float."""
    return FLOAT32 if is_float(dtype) and dtype.itemsize < FLOAT32.itemsize else dtype


def widened(values: Array) -> Array:
    return cast(values, working_dtype(values.dtype)) if is_float(values.dtype) else values


def rounded(values: Any, dtype: DType) -> list[Array]:
    """An op's one output, rounded once to its type."""
    return [cast(np.asarray(values), dtype)]
