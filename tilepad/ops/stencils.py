"""Stencils."""

from numpy.typing import ArrayLike

from tilepad.dtypes import as_values
from tilepad.errors import ShapeError
from tilepad.graph import Tensor
from tilepad.limits import MAX_TAPS, check_limit
from tilepad.mapping.forms import MappingLike
from tilepad.ops.arithmetic import check_arithmetic
from tilepad.ops.operands import check_no_wrapping
from tilepad.ops.recording import apply, op
from tilepad.ops.windows import as_window, check_window_fits
from tilepad.primitives.arithmetic import working_dtype
from tilepad.primitives.stencil import Stencil


@op
def stencil(
    x: Tensor, weights: ArrayLike, *, name: str | None = None, mapping: MappingLike | None = None
) -> Tensor:
    """Correlate a tensor with an array of weights, wherever they lie wholly within it.

    Parameters
    ----------
    x
        The input. Pad it first for a result of its own shape.
    weights
        An array, which is part of the op's code. With fewer axes than `x`, it slides over the last
        ones. What lies under a zero weight is not read.
    name
        What the op and its result are called in profiles and errors.
    mapping
        Where the result lies; by default `Linear()`.

    Returns
    -------
    Tensor
        A new tensor, shorter on each axis by one less than the weights are long.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> y = tp.ops.stencil(graph.add_constant(np.int32([1, 4, 9, 16])), [-1, 1])
    >>> tp.run(graph)[y].tolist()
    [3, 5, 7]
    """
    check_arithmetic(x)
    check_no_wrapping(x, weights)
    dtype = working_dtype(x.dtype)
    weights = as_values(weights, dtype, f"the weights of a stencil on {x.label}")
    check_limit(weights.size, MAX_TAPS, "weights of a stencil")
    if weights.ndim > x.ndim or not weights.size:
        raise ShapeError(
            f"weights of shape {weights.shape} do not suit {x.label}, of shape {x.shape}: "
            "they need at least one element, and no more axes"
        )
    check_window_fits(as_window(weights.ndim, weights.shape), x)
    weights = weights.reshape((1,) * (x.ndim - weights.ndim) + weights.shape)
    return apply(Stencil(weights=weights), [x], name, mapping)
