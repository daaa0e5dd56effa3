"""Taking parts of a tensor, and adding to them, by a list of indices."""

from typing import Any

import numpy as np

from tilepad.dtypes import Array, as_array
from tilepad.errors import DTypeError, LimitError, ShapeError
from tilepad.graph import Tensor, recorder_of
from tilepad.graph.checks import check_tensors
from tilepad.limits import MAX_TAKEN_RUNS
from tilepad.mapping.forms import MappingLike
from tilepad.ops.arithmetic import check_arithmetic
from tilepad.ops.copying import copy
from tilepad.ops.operands import INT32, as_tensor
from tilepad.ops.recording import apply, op
from tilepad.primitives.indexing import ScatterAdd, Take, check_in_range
from tilepad.views import nodes
from tilepad.views.nodes import View, replaced
from tilepad.views.spelling import as_axis, check_size


@op
def take(
    x: Any,
    indices: Any,
    axis: int,
    *,
    name: str | None = None,
    mapping: MappingLike | None = None,
) -> Tensor:
    """The parts of `x` at `indices` along an axis, as in `numpy.take`.

    Parameters
    ----------
    x
        The table, of any type. An array becomes a constant.
    indices
        Integers, of any shape. Negative ones count from the end. A Tensor's are read at run time,
        where one out of range is an error. An array's are known now, and give a view of `x`.
    axis
        The axis of `x` whose place the axes of `indices` take.
    name
        What the op and its result are called in profiles and errors.
    mapping
        Where the result lies; by default `Linear()`. With one, a view is copied.

    Returns
    -------
    Tensor
        A new tensor; or with an array of indices, a view.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> table = graph.add_constant(np.float32([[1, 2], [3, 4], [5, 6]]))
    >>> y = tp.ops.take(table, graph.add_constant([2, 0, -1]), axis=0)
    >>> tp.run(graph)[y].tolist()
    [[5.0, 6.0], [1.0, 2.0], [5.0, 6.0]]
    """
    if isinstance(indices, Tensor) and not isinstance(x, Tensor):
        x = as_tensor(x, indices, as_array(x, "the table").dtype)
    check_tensors(x)
    axis = as_axis(axis, x.ndim, x.label)
    indices = _as_indices(indices, x, axis)
    if isinstance(indices, Tensor):
        return apply(Take(axis=axis), [x, indices], name, mapping)
    check_size((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.label)
    taken = x.with_view(_taken(x.view, indices, axis))
    result = taken if mapping is None else copy(taken, name=name, mapping=mapping)
    return recorder_of(x.graph).named(result, name)


@op
def scatter_add(
    x: Any,
    indices: Any,
    updates: Any,
    axis: int,
    *,
    name: str | None = None,
    mapping: MappingLike | None = None,
) -> Tensor:
    """`x`, with part i of `updates` added to its part `indices[i]`, as in `torch.index_add`.

    Parameters
    ----------
    x
        The table. With `out=x` it is changed where it lies.
    indices
        Integers along one axis, which may repeat. Unlike in PyTorch, negative ones count from the
        end. One out of range is an error.
    updates
        Of the type and shape of `x`, but as long as `indices` along `axis`. Narrow floats are
        summed in float32. Any operand that is an array becomes a constant.
    axis
        The axis of `x` that is indexed.
    name
        What the op and its result are called in profiles and errors.
    mapping
        Where the result lies; by default `Linear()`.

    Returns
    -------
    Tensor
        A new tensor, of the type and shape of `x`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([10, 20, 30]))
    >>> y = tp.ops.scatter_add(x, graph.add_constant([2, 0, 2]), [1, 2, 3], axis=0)
    >>> tp.run(graph)[y].tolist()
    [12.0, 20.0, 34.0]
    """
    if not isinstance(x, Tensor):
        is_typed = isinstance(updates, Tensor)
        dtype = updates.dtype if is_typed else as_array(x, "the table").dtype
        x = as_tensor(x, updates if is_typed else indices, dtype)
    axis = as_axis(axis, x.ndim, x.label)
    indices = as_tensor(_as_indices(indices, x, axis), x, INT32)
    updates = as_tensor(updates, x)
    check_arithmetic(x, updates)
    if indices.ndim != 1:
        raise ShapeError(f"scatter_add needs indices with one axis, not {indices!r}; flatten them")
    if updates.shape != (shape := replaced(x.shape, axis, indices.size)):
        raise ShapeError(
            f"for {indices.size} indices along axis {axis} of {x!r}, the updates must have shape "
            f"{shape}, and {updates.label} has {updates.shape}"
        )
    inputs = [x, indices, updates]
    return apply(ScatterAdd(axis=axis), inputs, name, mapping)


def _as_indices(given: Any, x: Tensor, axis: int) -> Tensor | Array:
    """A Tensor as it is, and an array with its range checked and none negative."""
    indices = given if isinstance(given, Tensor) else as_array(given, "the indices")
    is_empty_list = not indices.size and isinstance(given, list | tuple | range)
    if indices.dtype.kind not in "iu" and not is_empty_list:
        raise DTypeError(f"the indices into {x.label} must be integers, not {indices.dtype}")
    if isinstance(indices, Tensor):
        return indices
    check_in_range(indices, x.shape[axis], f"axis {axis} of {x.label}")
    return np.asarray(indices.astype(np.int64) % max(1, x.shape[axis]))


def _taken(view: View, indices: Array, axis: int) -> View:
    """One slice for each run of indices at even steps. Axes along which they repeat are broadcast."""
    before, after = view.shape[:axis], view.shape[axis + 1 :]
    shape = (*before, *indices.shape, *after)
    for along in range(indices.ndim if indices.size else 0):
        if (indices == (first := indices.take([0], along))).all():
            indices = first
    parts = [nodes.take(view, axis, range(0))]
    for start, step, count in _runs(indices.ravel()):
        part = nodes.take(view, axis, range(start, start + (step * count or 1), step or 1))
        parts.append(nodes.broadcast(part, replaced(view.shape, axis, count)))
    joined = nodes.reshape(nodes.concat(parts, axis), (*before, *indices.shape, *after))
    return nodes.broadcast(joined, shape)


def _runs(indices: Array) -> list[tuple[int, int, int]]:
    """The first index, the step and the count of each run, each as long as it can be."""
    steps = np.append(np.diff(indices), 1)
    turns = np.append(np.flatnonzero(np.diff(steps)) + 1, len(indices))
    runs, first = list[tuple[int, int, int]](), 0
    while first < len(indices):
        last = min(int(turns[turns.searchsorted(first, side="right")]), len(indices) - 1)
        runs.append((int(indices[first]), int(steps[first]), last + 1 - first))
        first = last + 1
        if len(runs) > MAX_TAKEN_RUNS:
            raise LimitError(
                f"these {len(indices):,} indices are more than {MAX_TAKEN_RUNS:,} runs at even "
                "steps, which is the limit for a view; give them as graph.add_constant(indices)"
            )
    return runs
