"""Nearest-neighbour resizing, which is a view."""

import itertools
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from tilepad.dtypes import Array
from tilepad.errors import ArgumentTypeError, GraphError, ShapeError
from tilepad.graph import Tensor, concat, recorder_of
from tilepad.limits import MAX_RESIZED_LENGTH, check_limit
from tilepad.mapping.forms import MappingLike
from tilepad.ops.copying import copy
from tilepad.ops.recording import op
from tilepad.views.nodes import replaced
from tilepad.views.spelling import as_int

_OFFSETS = {"nearest": 0.0, "nearest-exact": 0.5}
"""For each mode, the point within an output at which it samples the input."""


@op
def resize(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    *,
    name: str | None = None,
    mapping: MappingLike | None = None,
) -> Tensor:
    """PyTorch's `interpolate`, in the modes "nearest" and "nearest-exact".

    `x` is (batch, channels, *space). Give either the new `size` or a `scale_factor`: one number, or
    one for each axis of space. Returns a view of `x`, called `name`, which costs nothing until an op
    reads it. With a `mapping`, the view is copied to a new Tensor that lies so.

    >>> import tilepad as tp
    >>> graph = tp.Graph(tp.Target.mk2())
    >>> y = tp.ops.resize(graph.add_constant([[[1, 2, 3]]]), scale_factor=2)
    >>> tp.run(graph)[y].tolist()
    [[[1, 1, 2, 2, 3, 3]]]
    """
    if mode not in list(_OFFSETS):
        raise GraphError(f"resize has only the modes {list(_OFFSETS)}, not {mode!r}")
    if (size is None) == (scale_factor is None):
        raise ArgumentTypeError("resize needs a size or a scale_factor, and not both")
    given = scale_factor if size is None else size
    values = list(given) if np.iterable(given) else [given] * (x.ndim - 2)
    if len(values) != x.ndim - 2 or not values or not all(map(_is_positive, values)):
        raise ShapeError(
            f"cannot resize {x!r} by {given!r}: it needs axes after batch and channels, and a "
            "positive number for each of those, or one for all"
        )
    for axis, value in enumerate(values, 2):
        length = math.floor(x.shape[axis] * value) if size is None else as_int(value, "a size")
        # PyTorch works in float32, and that decides which neighbour is taken at a boundary.
        step = np.float32(1 / value if size is None else x.shape[axis] / length)
        x = resized(x, axis, length, lambda i: (i.astype("f4") + _OFFSETS[mode]) * step)  # noqa: B023
    result = x if mapping is None else copy(x, name=name, mapping=mapping)
    return recorder_of(x.graph).named(result, name)


def resized(x: Tensor, axis: int, size: int, source_of: Callable[[Array], Array]) -> Tensor:
    """A view with `size` elements along `axis`. Element i is that of `x` in which `source_of(i)` is."""
    length = x.shape[axis]
    if size < 0 or (size and not length):
        raise ShapeError(f"cannot resize axis {axis} of {x.label} from {length} elements to {size}")
    check_limit(size, MAX_RESIZED_LENGTH, f"elements along axis {axis} of the result")
    if not size:
        return x.slice(axis, 0, 0)
    indices = np.clip(source_of(np.arange(size)), 0, length - 1).astype(int)
    if size % length == 0 and np.array_equal(indices, np.arange(size) // (size // length)):
        lifted = x.reshape(*x.shape[: axis + 1], 1, *x.shape[axis + 1 :])
        return lifted.tile(axis + 1, size // length).reshape(replaced(x.shape, axis, size))
    step = max(1, length // size)
    runs = itertools.pairwise([0, *(np.flatnonzero(np.diff(indices) != step) + 1), size])
    return concat((x.slice(axis, indices[a], indices[b - 1] + 1, step) for a, b in runs), axis)


def _is_positive(value: Any) -> bool:
    return isinstance(value, numbers.Real) and 0 < float(value) < math.inf
