"""Reading and writing the elements beneath a view."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilepad.dtypes import Array, DType
from tilepad.views.boxes import COUNT, HEAD, OFFSET, PITCH, PLACE, STEP
from tilepad.views.nodes import View
from tilepad.views.resolve import resolve_whole

Sources = Callable[[Any], Array]
"""The elements of a source, C-contiguous; or a 0-d array, if they are all the same."""


def gather(view: View, sources: Sources, dtype: DType) -> Array:
    out = np.empty(view.shape, dtype)
    for beneath, above in _windows(view, sources, out):
        above[...] = beneath
    return out


def scatter(view: View, sources: Sources, values: Array) -> None:
    for beneath, above in _windows(view, sources, np.ascontiguousarray(values)):
        beneath[...] = above


def _windows(view: View, sources: Sources, dense: Array) -> Iterator[tuple[Array, Array]]:
    above = dense.reshape(-1).view(f"V{dense.itemsize}")
    for source, boxes in resolve_whole(view):
        beneath = sources(source).reshape(-1).view(above.dtype)
        scale = int(len(beneath) > 1)
        for box in boxes:
            dims = box[1:][box[1:, COUNT] > 1]
            steps, pitches = dims[:, STEP] * dense.itemsize, dims[:, PITCH] * dense.itemsize
            yield (
                as_strided(beneath[box[HEAD, OFFSET] * scale :], dims[:, COUNT], steps * scale),
                as_strided(above[box[HEAD, PLACE] :], dims[:, COUNT], pitches),
            )
