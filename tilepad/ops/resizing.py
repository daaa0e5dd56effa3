"""Resizing: a view that takes the nearest neighbour, or one step that blends several."""

import itertools
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilepad.dtypes import Array
from tilepad.errors import ArgumentTypeError, GraphError, ShapeError
from tilepad.graph import Tensor, concat, recorder_of
from tilepad.limits import MAX_RESIZED_LENGTH, check_limit
from tilepad.mapping import Blocks, Stored
from tilepad.mapping.coarse import CoarseBlocks
from tilepad.mapping.forms import MappingLike
from tilepad.ops.arithmetic import check_arithmetic
from tilepad.ops.copying import copy
from tilepad.ops.recording import apply, op
from tilepad.primitives.resampling import Resampling, Taps
from tilepad.views.nodes import Shape, replaced
from tilepad.views.spelling import as_int
from tilepad_simulator.kernels import PASS_BYTES

_OFFSETS = {"nearest": 0.0, "nearest-exact": 0.5}
"""For each of these modes, the point within an output at which it samples the input."""
_RANKS = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}
"""For each mode that blends neighbours, the axes of space that it takes."""


@op
def resize(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    *,
    name: str | None = None,
    mapping: MappingLike | None = None,
) -> Tensor:
    """Resize the axes of space, as PyTorch's `interpolate` does.

    Parameters
    ----------
    x
        Of shape (batch, channels, *space).
    size, scale_factor
        Give one of the two: one number, or one for each axis of space.
    mode
        "nearest" or "nearest-exact"; or, for floats, "linear", "bilinear" or "trilinear" with 1, 2
        or 3 axes of space, or "bicubic" with 2.
    align_corners
        For the last four: whether the centres of the end elements line up, and not their edges.
    name
        What the op and its result are called in profiles and errors.
    mapping
        Where the result lies; by default, in blocks, and channels last if there are many.

    Returns
    -------
    Tensor
        A new tensor. With a nearest mode and no `mapping`, a view, which costs nothing until an op
        reads it.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([[[0, 4]]]))
    >>> near, smooth = (tp.ops.resize(x, 4, mode=mode) for mode in ("nearest", "linear"))
    >>> result = tp.run(graph)
    >>> result[near].tolist(), result[smooth].tolist()
    ([[[0.0, 0.0, 4.0, 4.0]]], [[[0.0, 1.0, 3.0, 4.0]]])
    """
    if mode not in (modes := [*_OFFSETS, *_RANKS]):
        raise GraphError(f"resize has only the modes {modes}, not {mode!r}")
    if mode in _OFFSETS and align_corners is not None:
        raise GraphError(f"align_corners is for the modes {list(_RANKS)}, and not for {mode!r}")
    axes = _lengths_and_steps(x, size, scale_factor)
    if mode in _OFFSETS:
        for axis, (length, step) in axes.items():
            i = output_indices(x, axis, length).astype("f4")
            x = resized(x, axis, (i + _OFFSETS[mode]) * step)
        result = x if mapping is None else copy(x, name=name, mapping=mapping)
        return recorder_of(x.graph).named(result, name)
    if len(axes) != _RANKS[mode]:
        raise ShapeError(f"the mode {mode!r} needs {_RANKS[mode] + 2} axes, and {x!r} has {x.ndim}")
    taps, cubic = [], -0.75 if mode == "bicubic" else None
    for axis, (length, step) in axes.items():
        i, last = output_indices(x, axis, length).astype("f4"), x.shape[axis] - 1
        places = (
            i * np.float32(last / max(1, length - 1)) if align_corners else (i + 0.5) * step - 0.5
        )
        taps.append(Taps.around(places, axis, x.shape[axis], cubic=cubic))
    return resampled(x, taps, name, mapping)


def _lengths_and_steps(x: Tensor, size: Any, scale_factor: Any) -> dict[int, tuple[int, Any]]:
    """For each axis of space: its new length, and how far apart its outputs lie in the input."""
    if (size is None) == (scale_factor is None):
        raise ArgumentTypeError("resize needs a size or a scale_factor, and not both")
    given = scale_factor if size is None else size
    values = list(given) if np.iterable(given) else [given] * (x.ndim - 2)
    if len(values) != x.ndim - 2 or not values or not all(map(_is_positive, values)):
        raise ShapeError(
            f"cannot resize {x!r} by {given!r}: it needs axes after batch and channels, and a "
            "positive number for each of those, or one for all"
        )
    found = {}
    for axis, value in enumerate(values, 2):
        length = math.floor(x.shape[axis] * value) if size is None else as_int(value, "a size")
        if not length:
            raise ShapeError(
                f"a scale_factor of {value} leaves none of the {x.shape[axis]} elements along "
                f"axis {axis} of {x.label}"
            )
        # PyTorch works in float32, and that decides which neighbour is taken at a boundary.
        found[axis] = length, np.float32(1 / value if size is None else x.shape[axis] / length)
    return found


def output_indices(x: Tensor, axis: int, size: int) -> Array:
    """0 up to `size`, if an axis of `x` can be given that length."""
    length = x.shape[axis]
    if size < 0 or (size and not length):
        raise ShapeError(f"cannot resize axis {axis} of {x.label} from {length} elements to {size}")
    check_limit(size, MAX_RESIZED_LENGTH, f"elements along axis {axis} of the result")
    return np.arange(size)


def resampled(
    x: Tensor, taps: Sequence[Taps], name: str | None = None, mapping: MappingLike | None = None
) -> Tensor:
    """A new tensor, in which each of some axes of `x` is replaced by blends along it."""
    check_arithmetic(x, floats_only="a resize that blends")
    changing = tuple(t for t in taps if not t.is_identity(x.shape[t.axis]))
    primitive = Resampling(taps=changing)
    if mapping is None:
        mapping = _in_vectors(primitive.result_type(x.operand)[0], x)
    return apply(primitive, [x], name, mapping)


def _in_vectors(shape: Shape, x: Tensor) -> MappingLike:
    """Blocks with whole vectors of channels innermost, if there are enough, as a conv reads them."""
    if x.ndim < 3 or shape[1] < (group := PASS_BYTES // x.dtype.itemsize):
        return Blocks()
    return Stored(CoarseBlocks(1, group), order=(0, *range(2, x.ndim), 1))


def resized(x: Tensor, axis: int, places: Array) -> Tensor:
    """A view whose element i along `axis` is that of `x` in which `places[i]` is."""
    length, size = x.shape[axis], len(places)
    if not size:
        return x.slice(axis, 0, 0)
    indices = np.clip(places, 0, length - 1).astype(int)
    if size % length == 0 and np.array_equal(indices, np.arange(size) // (size // length)):
        lifted = x.reshape(*x.shape[: axis + 1], 1, *x.shape[axis + 1 :])
        return lifted.tile(axis + 1, size // length).reshape(replaced(x.shape, axis, size))
    step = max(1, length // size)
    runs = itertools.pairwise([0, *(np.flatnonzero(np.diff(indices) != step) + 1), size])
    return concat((x.slice(axis, indices[a], indices[b - 1] + 1, step) for a, b in runs), axis)


def _is_positive(value: Any) -> bool:
    return isinstance(value, numbers.Real) and 0 < float(value) < math.inf
