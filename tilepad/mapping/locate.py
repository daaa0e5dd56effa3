"""Where the elements of boxes are stored."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from tilepad.jit import inline, kernel
from tilepad.mapping.storage import Storage
from tilepad.views import flat
from tilepad.views.boxes import (
    COUNT,
    HEAD,
    OFFSET,
    OWNER,
    PITCH,
    PLACE,
    START,
    STEP,
    TAG,
    Boxes,
    Ints,
    bisect,
    by_tag,
    copy_box,
    in_chunks,
    ints,
)
from tilepad.views.resolve import resolve

if TYPE_CHECKING:
    from tilepad.mapping.layout import Layout


def locate(boxes: Boxes, layout: "Layout") -> Iterator[Boxes]:
    """Cut tidy flat boxes of a tensor into pieces that each lie on one tile, in chunks.

    If the boxes are in order of tag, so are the pieces. They are tidy flat boxes over the layout's
    addresses, and their `OWNER` is the tile.
    """
    if not (storage := layout.storage):
        yield from _in_cells(boxes, layout)
        return
    for slots in in_slots(boxes, storage):
        yield from _in_cells(by_tag(slots) if any(storage.halo) else slots, layout)


def in_slots(boxes: Boxes, storage: Storage) -> Iterator[Boxes]:
    """Tidy flat boxes of a tensor, as those of its storage's space, in chunks."""
    for rectangles in flat.unflatten(boxes, storage.shape):
        yield from (slots for _, slots in resolve([(storage.view, rectangles)]))


def _in_cells(boxes: Boxes, layout: "Layout") -> Iterator[Boxes]:
    cells = layout.tiles, layout.addresses
    if not layout.is_blocks:
        yield from map(
            flat.tidy, in_chunks(_in_intervals, boxes, boxes.shape[1], layout.cuts[0], *cells)
        )
        return
    cuts, firsts = np.concatenate(layout.cuts), np.cumsum(ints([0, *map(len, layout.cuts)]))
    for batch in flat.unflatten(boxes, layout.shape):
        yield from map(
            flat.tidy, in_chunks(_in_blocks, batch, batch.shape[1], cuts, firsts, *cells)
        )


def places_by_tile(boxes: Boxes, layout: "Layout") -> Iterator[Boxes]:
    """Flat boxes of the *places* of `boxes`, tagged with the tile that holds what goes there."""
    for chunk in locate(boxes, layout):
        chunk[:, HEAD, TAG] = chunk[:, HEAD, OWNER]
        yield flat.swap_sides(chunk)


@kernel
def _in_intervals(
    boxes: Boxes, out: Boxes, cuts: Ints, tiles: Ints, addresses: Ints
) -> tuple[int, int]:
    # An odometer walks each box. At every stop it takes as many whole slabs as the interval holds.
    rows = boxes.shape[1]
    index = np.zeros(rows, np.int64)
    made = cell = 0
    for i in range(len(boxes)):
        before = made
        at, place = boxes[i, HEAD, OFFSET], boxes[i, HEAD, PLACE]
        while True:
            if made == len(out):
                return i, before
            cell = _find_near(cuts, cell, at)
            room = cuts[cell + 1] - 1 - at
            copy_box(boxes, i, out, made)
            out[made, HEAD, OFFSET] = addresses[cell] + at - cuts[cell]
            out[made, HEAD, PLACE] = place
            out[made, HEAD, OWNER] = tiles[cell]
            row = rows - 1
            while row > 0 and boxes[i, row, STEP] and not index[row]:
                span = (boxes[i, row, COUNT] - 1) * boxes[i, row, STEP]
                if span > room:
                    break
                room -= span
                row -= 1
            made += 1
            if row == 0 or not boxes[i, row, STEP]:
                break
            taken = min(boxes[i, row, COUNT] - index[row], room // boxes[i, row, STEP] + 1)
            for outer in range(1, row):
                if boxes[i, outer, STEP]:
                    out[made - 1, outer, COUNT] = 1
            out[made - 1, row, COUNT] = taken
            while row > 0 and boxes[i, row, STEP]:
                if index[row] + taken == boxes[i, row, COUNT]:
                    taken = -index[row]
                index[row] += taken
                at += taken * boxes[i, row, STEP]
                place += taken * boxes[i, row, PITCH]
                if index[row]:
                    break
                row, taken = row - 1, 1
            else:
                break
    return len(boxes), made


@inline
def _find_near(cuts: Ints, cell: int, at: int) -> int:
    """The interval that holds `at`, which is most often `cell` or the next."""
    if at < cuts[cell]:
        return bisect(cuts, 0, cell, at)
    reach = 1
    while cell + reach < len(cuts) - 1 and cuts[cell + reach] <= at:
        cell += reach
        reach *= 2
    return bisect(cuts, cell, min(cell + reach, len(cuts) - 1), at)


@kernel
def _in_blocks(
    rectangles: Boxes, out: Boxes, cuts: Ints, firsts: Ints, tiles: Ints, addresses: Ints
) -> tuple[int, int]:
    # An odometer again, with a wheel for each axis that turns one block at a time.
    rank = len(firsts) - 1
    index, part = np.zeros(rank, np.int64), np.zeros(rank, np.int64)
    made = 0
    for i in range(len(rectangles)):
        before = made
        turned = 0
        while turned >= 0:
            if made == len(out):
                return i, before
            copy_box(rectangles, i, out, made)
            cell = offset = 0
            cell_stride = stride = 1
            for axis in range(rank - 1, -1, -1):
                row = 1 + axis
                step, left = rectangles[i, row, STEP], rectangles[i, row, COUNT] - index[axis]
                at = rectangles[i, row, START] + index[axis] * step
                if axis >= turned:
                    part[axis] = bisect(cuts, firsts[axis], firsts[axis + 1] - 1, at)
                low, high = cuts[part[axis]], cuts[part[axis] + 1]
                fit = high - at if step == 1 else (high - 1 - at) // step + 1
                out[made, row, COUNT] = min(left, fit)
                out[made, row, STEP] = step * stride
                out[made, HEAD, PLACE] += index[axis] * rectangles[i, row, PITCH]
                offset += (at - low) * stride
                stride *= high - low
                cell += (part[axis] - firsts[axis]) * cell_stride
                cell_stride *= firsts[axis + 1] - firsts[axis] - 1
            out[made, HEAD, OFFSET] = addresses[cell] + offset
            out[made, HEAD, OWNER] = tiles[cell]
            turned = rank - 1
            while turned >= 0:
                index[turned] += out[made, 1 + turned, COUNT]
                if index[turned] < rectangles[i, 1 + turned, COUNT]:
                    break
                index[turned] = 0
                turned -= 1
            made += 1
    return len(rectangles), made
