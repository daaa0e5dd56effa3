"""Sums, means, maxima and minima along axes, and argmax. Each is planned unless given a mapping."""

from collections.abc import Iterable
from typing import Any, Protocol, TypeAlias, cast

import numpy as np

from tilepad.dtypes import Array
from tilepad.errors import ShapeError
from tilepad.graph import Tensor
from tilepad.limits import MAX_SEARCHED_LENGTH, check_limit
from tilepad.mapping import Planned
from tilepad.mapping.forms import MappingLike
from tilepad.ops.arithmetic import check_arithmetic
from tilepad.ops.composing import as_type, composed
from tilepad.ops.elementwise import elementwise
from tilepad.ops.operands import INT32, Operands, as_tensor
from tilepad.ops.recording import apply, op
from tilepad.primitives.reduction import Reduction
from tilepad.views.nodes import replaced
from tilepad.views.spelling import as_axes, as_axis
from tilepad_simulator.kernels import Operation

Axes: TypeAlias = int | Iterable[int] | None
NO_INDEX = np.int32(MAX_SEARCHED_LENGTH)
"""Greater than every index."""


class _Reducer(Protocol):
    def __call__(
        self,
        x: Tensor,
        axis: Axes = None,
        *,
        keepdims: bool = False,
        name: str | None = None,
        mapping: MappingLike | None = None,
        out: Tensor | None = None,
    ) -> Tensor: ...


def _reducer(function: str, gives: str) -> _Reducer:
    def reduce(
        x: Tensor,
        axis: Axes = None,
        *,
        keepdims: bool = False,
        name: str | None = None,
        mapping: MappingLike | None = None,
    ) -> Tensor:
        """{gives}

        Parameters
        ----------
        x
            The tensor to reduce.
        axis
            One axis, several, or None for all.
        keepdims
            Whether those axes stay in the result, with a length of 1.
        name
            What the op and its result are called in profiles and errors.
        mapping
            Where the result lies. Without one, the tiles that hold `x` share the work.

        Returns
        -------
        Tensor
            A new tensor, with one element for each place on the other axes.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_constant(np.float32([[1, 2], [3, 5]]))
        >>> y = tp.ops.{function}(x, axis=1)
        >>> np.array_equal(tp.run(graph)[y], np.{function}([[1, 2], [3, 5]], axis=1))
        True
        """
        check_arithmetic(x, floats_only="mean" if function == "mean" else "")
        axes = as_axes(axis, x.ndim, x.label)
        if function in ("max", "min") and any(x.shape[a] == 0 for a in axes):
            raise ShapeError(f"{x.label}, of shape {x.shape}, has no {function} along axes {axes}")
        kept = tuple(a for a in range(x.ndim) if a not in axes)
        primitive = Reduction(function=function, kept=kept, keepdims=bool(keepdims))
        return apply(primitive, [x], name, Planned() if mapping is None else mapping)

    reduce.__name__ = reduce.__qualname__ = function
    reduce.__doc__ = str(reduce.__doc__).format(gives=gives, function=function)
    return cast(_Reducer, op(reduce))


sum = _reducer("sum", "The sum of `x` along axes. Bools and narrow integers widen to 32 bits.")
mean = _reducer("mean", "The mean of the floats `x` along axes.")
max = _reducer("max", "The greatest of `x` along axes, or NaN if any is.")
min = _reducer("min", "The least of `x` along axes, or NaN if any is.")


@composed
def argmax(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Find where the greatest element is along an axis: the first of equals, or the first NaN.

    Parameters
    ----------
    x
        The tensor to search.
    axis
        The axis to search along. With None, the index is into `x.flatten()`.
    keepdims
        Whether that axis stays in the result, with a length of 1.
    name
        What the result and its steps are called in profiles and errors.
    mapping
        Where the result lies. Without one, the tiles that hold `x` share the work.

    Returns
    -------
    Tensor
        A new tensor of `int64` indices, with one for each place on the other axes.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> y = tp.ops.argmax(graph.add_constant(np.float32([[1, 7, 7], [5, 3, 2]])), axis=1)
    >>> tp.run(graph)[y].tolist()
    [1, 0]
    """
    if axis is None:
        return argmax(x.flatten(), 0).reshape([1] * x.ndim if keepdims else [])
    axis = as_axis(axis, x.ndim, x.label)
    return index_of(max(x, axis, keepdims=True), x, axis, keepdims=keepdims)


def index_of(value: Tensor, x: Tensor, axis: int, *, keepdims: bool) -> Tensor:
    """Where along `axis` the tensor `x` first holds `value`, which it must hold somewhere."""
    found = index_if_equal(indices_along(x, axis), x, value)
    return as_type(min(found, axis, keepdims=keepdims), np.dtype("int64"))


def indices_along(x: Tensor, axis: int) -> Tensor:
    """A constant that broadcasts against `x`, and holds each element's index along one axis."""
    check_limit(x.shape[axis], MAX_SEARCHED_LENGTH, f"elements along axis {axis} of {x.label}")
    indices = np.arange(x.shape[axis], dtype=INT32)
    return as_tensor(indices.reshape(replaced((1,) * x.ndim, axis, len(indices))), x, INT32)


@elementwise(Operation.SELECT, Operands.SELECTED)
def index_if_equal(index: Array, a: Array, b: Array) -> Any:
    """`index` where `a` is `b` or is NaN, and elsewhere `NO_INDEX`."""
    return np.where((a == b) | (a != a), index, NO_INDEX)
