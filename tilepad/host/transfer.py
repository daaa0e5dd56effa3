"""Reading and writing the elements beneath a view."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.host import moves
from tilepad.limits import needs_memory
from tilepad.views.nodes import View

Sources = Callable[[Any], Array]
"""The elements of a source, C-contiguous; or a 0-d array, if they are all the same."""

_SOURCES_AT_ONCE = 16


def gather(view: View, sources: Sources, dtype: DType) -> Array:
    """A new array of a view's elements."""
    with needs_memory("the array of values"):
        out = np.empty(view.shape, dtype)
    found = moves.byte_boxes(view, out.strides, out.itemsize, _strides_in(sources))
    while batch := list(itertools.islice(found, _SOURCES_AT_ONCE)):
        arrays = [(sources(source), boxes) for source, boxes in batch]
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
