"""Stencils."""

from numpy.typing import ArrayLike

from tilepad.dtypes import FLOAT32, as_values, is_float
from tilepad.errors import ShapeError
from tilepad.graph import Tensor
from tilepad.mapping.forms import MappingLike
from tilepad.ops.arithmetic import check_arithmetic
from tilepad.ops.recording import apply, op
from tilepad.ops.windows import as_window, check_window_fits
from tilepad.primitives.stencil import Stencil


@op
def stencil(
    x: Tensor, weights: ArrayLike, *, name: str | None = None, mapping: MappingLike | None = None
) -> Tensor:
    """The valid correlation of `x` with an array of weights. Zero weights are not read.

    Weights with fewer axes than `x` slide over its last ones. The result is `Linear()` by default.
    """
    check_arithmetic(x)
    dtype = FLOAT32 if is_float(x.dtype) else x.dtype
    weights = as_values(weights, dtype, f"the weights of a stencil on {x.label}")
    if weights.ndim > x.ndim or not weights.size:
        raise ShapeError(
            f"weights of shape {weights.shape} do not suit {x.label}, of shape {x.shape}: "
            "they need at least one element, and no more axes"
        )
    check_window_fits(as_window(weights.ndim, weights.shape), x)
    weights = weights.reshape((1,) * (x.ndim - weights.ndim) + weights.shape)
    return apply(Stencil(weights=weights), [x], name, mapping)
