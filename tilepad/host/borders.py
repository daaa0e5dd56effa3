"""The sums of a backward pass in narrow floats, widening only the border, where they are taken.

. b . . . b .       The gradient is copied as it is. The border's elements and the terms that
b b b b b b b       they lack are then packed side by side, widened, added, rounded, and put
. b . . . b .       back.
"""

import math
from typing import NamedTuple

import numpy as np

from tilepad.dtypes import FLOAT32, Array
from tilepad.host import moves, table
from tilepad.host.casts import cast
from tilepad.mapping.layout import Layout
from tilepad.mapping.locate import locate
from tilepad.views import flat
from tilepad.views.boxes import (
    COUNT,
    HEAD,
    OFFSET,
    PITCH,
    PLACE,
    STEP,
    Boxes,
    bounds,
    dense_pitches,
    join,
    sizes,
)
from tilepad.views.nodes import Shape

_LEAST_ELEMENTS = 1 << 16
_MOST_BOXES, _MOST_CELLS, _MOST_SHARE = 256, 4096, 0.25


class BorderSums(NamedTuple):
    border_size: int
    packed_size: int
    pack_border: moves.Mover
    pack_terms: moves.Mover
    add: moves.Mover
    put_back: moves.Mover

    def run(self, grad: Array, out: Array) -> None:
        packed = np.empty(self.packed_size, grad.dtype)
        self.pack_border.run(out, packed)
        self.pack_terms.run(grad, packed)
        wide = cast(packed, FLOAT32)
        self.add.run(wide, wide)
        self.put_back.run(cast(wide[: self.border_size], grad.dtype), out)


def plan_borders(boxes: Boxes, shape: Shape, itemsize: int) -> BorderSums | None:
    """What adds flat boxes of a C-contiguous gradient. None unless they are few and thin."""
    size = math.prod(shape)
    is_thin = 0 < len(boxes) <= _MOST_BOXES and sizes(boxes).sum() <= _MOST_SHARE * size
    if size < _LEAST_ELEMENTS or not is_thin or not (layout := _around(boxes, shape)):
        return None
    border = layout.flat_cells(np.flatnonzero(layout.tiles == 0))
    terms = join(list(locate(boxes, layout)))
    border_size = int(sizes(border).sum())

    added = terms.copy()  # From their packed places, to the border.
    added[:, HEAD, PLACE] = border_size + np.cumsum(sizes(terms)) - sizes(terms)
    added[:, 1:, PITCH] = dense_pitches(terms[:, 1:, COUNT])
    packed = terms.copy()  # From the gradient, to those places.
    packed[:, HEAD, OFFSET], packed[:, 1:, STEP] = added[:, HEAD, PLACE], added[:, 1:, PITCH]
    return BorderSums(
        border_size=border_size,
        packed_size=border_size + int(sizes(terms).sum()),
        pack_border=moves.of_elements(flat.swap_sides(border), itemsize),
        pack_terms=moves.of_elements(packed, itemsize),
        add=moves.of_elements(added, FLOAT32.itemsize, table.ADD_FLOAT32),
        put_back=moves.of_elements(border, itemsize),
    )


def _around(boxes: Boxes, shape: Shape) -> Layout | None:
    """A grid whose cells on "tile" 0 cover the boxes, so that its addresses pack those together."""
    starts, spans = bounds(join(list(flat.unflatten(boxes, shape))), len(shape))
    stops = starts + spans
    cuts = tuple(np.unique([0, n, *starts[:, i], *stops[:, i]]) for i, n in enumerate(shape))
    grid = [len(axis_cuts) - 1 for axis_cuts in cuts]
    if np.prod(grid, dtype=float) > _MOST_CELLS:
        return None
    tiles = np.ones(grid, np.int64)
    for ends in np.stack([starts, stops], axis=-1):
        tiles[tuple(slice(*np.searchsorted(c, e)) for c, e in zip(cuts, ends, strict=True))] = 0
    return Layout(shape, cuts, tiles.ravel())
