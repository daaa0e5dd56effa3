"""Who reads which pieces. Tiles that read just the same boxes share one set of them.

In a product, a whole row of tiles reads each block of one operand, and a whole column each block
of the other. So only the first reader's boxes are cut into pieces, and the others point at those.
"""

from collections.abc import Iterator

import numpy as np

from tilepad.jit import inline, kernel
from tilepad.mapping.layout import Layout
from tilepad.mapping.locate import locate
from tilepad.views.boxes import HEAD, TAG, Boxes, Ints, ints, join, sizes

SHIFT, FIRST, STOP = range(3)
"""In a reading, each piece from `FIRST` up to `STOP` is read by the tile `SHIFT` past its tag. A piece's
first reading has a shift of 0."""

_LEAST_BOXES, _LEAST_SHARING = 64, 2
"""It pays to look for like readers only among so many boxes, which read the elements so many times."""
_MOST_KEPT_ROWS = 1 << 21  # 64 MB of pieces.


def as_tagged(pieces: Boxes) -> Ints:
    """The reading in which each piece is read by the tile that tags it."""
    return ints([[0, 0, len(pieces)]])


def readings_of(boxes: Boxes, layout: Layout, traits: Ints) -> Iterator[tuple[Boxes, Ints]]:
    """As `locate`, with the readings of each chunk. Tiles are alike only if their `traits` are."""
    is_shared = len(boxes) >= _LEAST_BOXES and sizes(boxes).sum() >= _LEAST_SHARING * layout.slots
    if is_shared and (found := _shared(boxes, layout, traits)):
        yield found
    else:
        yield from ((pieces, as_tagged(pieces)) for pieces in locate(boxes, layout))


def _shared(boxes: Boxes, layout: Layout, traits: Ints) -> tuple[Boxes, Ints] | None:
    """None if few tiles are alike, or if the pieces are too many to keep."""
    leaders = np.full(len(traits), -1)
    _find_leaders(boxes, traits, leaders, np.full(2 * len(traits), -1))
    is_led = leaders[boxes[:, HEAD, TAG]] == boxes[:, HEAD, TAG]
    if 4 * np.count_nonzero(is_led) > 3 * len(boxes):
        return None
    chunks, rows = [], 0
    for chunk in locate(boxes[is_led], layout):
        chunks.append(chunk)
        if (rows := rows + len(chunk) * chunk.shape[1]) > _MOST_KEPT_ROWS:
            return None
    pieces, tiles = join(chunks), np.flatnonzero(leaders >= 0)
    tags, leaders = pieces[:, HEAD, TAG], leaders[tiles]
    bounds = np.append(0, np.bincount(tags, minlength=len(traits)).cumsum())
    return pieces, np.column_stack([tiles - leaders, bounds[leaders], bounds[leaders + 1]])


@kernel
def _find_leaders(boxes: Boxes, traits: Ints, leaders: Ints, table: Ints) -> None:
    """For each tile with boxes, the first that has the same. `table` hashes where those begin."""
    start = 0
    while start < len(boxes):
        tile, stop, code = boxes[start, HEAD, TAG], start, 0
        while stop < len(boxes) and boxes[stop, HEAD, TAG] == tile:
            for row in range(boxes.shape[1]):
                for column in range(row == HEAD, 4):
                    code = (code ^ boxes[stop, row, column]) * 1_000_003
            stop += 1
        slot = (code ^ code >> 32) % len(table)
        while table[slot] >= 0 and not _are_alike(boxes, table[slot], start, stop, traits):
            slot = (slot + 1) % len(table)
        if table[slot] < 0:
            table[slot] = start
        leaders[tile], start = boxes[table[slot], HEAD, TAG], stop


@inline
def _are_alike(boxes: Boxes, other: int, start: int, stop: int, traits: Ints) -> bool:
    """Whether the tile whose boxes begin at `other` has just those from `start` up to `stop`."""
    tile, length = boxes[other, HEAD, TAG], stop - start
    if traits[tile] != traits[boxes[start, HEAD, TAG]] or boxes[other + length, HEAD, TAG] == tile:
        return False
    for k in range(length):
        if boxes[other + k, HEAD, TAG] != tile:
            return False
        for row in range(boxes.shape[1]):
            for column in range(row == HEAD, 4):  # All but the tag.
                if boxes[other + k, row, column] != boxes[start + k, row, column]:
                    return False
    return True
