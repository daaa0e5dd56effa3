"""Reading and writing the elements beneath a view."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.host import moves
from tilepad.limits import needs_memory
from tilepad.views.boxes import Boxes
from tilepad.views.nodes import View

Sources = Callable[[Any], Array]
"""The elements of a source, C-contiguous; or a 0-d array, if they are all the same."""

_SOURCES_AT_ONCE = 16


Found = Iterable[tuple[Any, Boxes]]


def locate(view: View, sources: Sources, dtype: DType) -> Found:
    """Where `gather` finds a view's bytes. That holds while the sources keep their shapes."""
    strides = moves.dense_strides(view.shape, dtype.itemsize)
    return moves.byte_boxes(view, strides, dtype.itemsize, _strides_in(sources))


def gather(view: View, sources: Sources, dtype: DType, found: Found | None = None) -> Array:
    """A new array of a view's elements. `found` is what `locate` gave, if that is known."""
    with needs_memory("the array of values"):
        out = np.empty(view.shape, dtype)
    found = iter(locate(view, sources, dtype) if found is None else found)
    while batch := list(itertools.islice(found, _SOURCES_AT_ONCE)):
        arrays = [(sources(source), boxes.copy()) for source, boxes in batch]
        moves.reading(arrays, out.itemsize, out.nbytes).run(out, out)  # It has no input.
    return out


def scatter(view: View, sources: Sources, values: Array) -> None:
    """Write `values`, which have the view's shape and its sources' type, through the view."""
    found = moves.byte_boxes(view, values.strides, values.itemsize, _strides_in(sources))
    for source, boxes in found:
        if sources(source).ndim or source.size == 1:
            moves.writing(boxes, values.itemsize).run(values, sources(source))


def _strides_in(sources: Sources) -> Callable[[Any], tuple[int, ...]]:
    return lambda source: moves.stored_strides(sources(source))
