"""The loop that counts what located pieces cost their readers and their owners."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilepad.compiler.seen import Seen, note_read
from tilepad.jit import inline, kernel
from tilepad.mapping.layout import FILLED, UNMAPPED
from tilepad.program import Delivery
from tilepad.views.boxes import COUNT, HEAD, OWNER, PITCH, STEP, TAG, Boxes, Ints, quotient
from tilepad.views.stretches import source_stretch
from tilepad_simulator import Target

SEND, RECEIVE, COPY, FILL = range(4)
"""A tally is an int64 array indexed by tile, by one of these activities, and by a measure."""
BYTES, PIECES = range(2)
WORDS, COLUMNS, OFF_CHIP_BYTES, PAIRED_BYTES, BUFFER_BYTES = range(2, 7)
"""The further measures of `SEND` and `RECEIVE`."""
STRAIGHT, LONG, LONG_STRETCHES, SHORT, SUB_WORD = range(2, 7)
"""Those of `COPY` and `FILL`: see `tilepad_simulator.costs.Moves`."""

MOST_BANDS = 128
"""Traffic between tiles is kept for at most this many bands of neighbouring tiles."""

_IPU, _FIRST_OF_IPU, _FIRST_OF_PAIR, _COLUMN, _BAND = range(5)
_OPERAND, _STAGED = int(Delivery.OPERAND), int(Delivery.STAGED)


class Sizes(NamedTuple):
    itemsize: int
    word_bytes: int
    path_bytes: int
    least_long_moves: int
    columns: int


def new_tally(num_tiles: int) -> Ints:
    return np.zeros((num_tiles, 4, 7), np.int64)


@functools.lru_cache(maxsize=8)
def sites(target: Target) -> Ints:
    """Where each tile is, so that the loop need not divide."""
    tiles = np.arange(target.num_tiles)
    ipu, local = np.divmod(tiles, target.tiles_per_ipu)
    band = tiles * min(MOST_BANDS, len(tiles)) // len(tiles)
    columns = ipu, tiles - local, tiles - local % 2, local // target.tiles_per_column, band
    return np.column_stack(columns)


@kernel
def count(
    pieces: Boxes,
    seen: Seen,
    is_tracked: NDArray[np.bool_],
    tally: Ints,
    between_ipus: Ints,
    between_bands: Ints,
    sites: Ints,
    given: Ints,
    delivery: int,
) -> int:
    """Add pieces to the tally, and their bytes to the two tables, which go by sender and receiver.

    `is_tracked` says which tiles may own an element that is read twice. `given` holds `Sizes`.
    Returns a tile that reads an unmapped element, or else -1.
    """
    sizes = Sizes(given[0], given[1], given[2], given[3], given[4])
    itemsize, last = sizes.itemsize, pieces.shape[1] - 1
    for i in range(len(pieces)):
        tile, owner = pieces[i, HEAD, TAG], pieces[i, HEAD, OWNER]
        elements = 1
        for row in range(1, last + 1):
            elements *= pieces[i, row, COUNT]
        size = elements * itemsize
        unbroken = pieces[i, last, STEP] == 1 and pieces[i, last, PITCH] == 1
        width = itemsize * (pieces[i, last, COUNT] if unbroken else 1)
        to_copy = size

        if owner == UNMAPPED:
            return int(tile)
        if owner == FILLED:
            _add_moves(tally, tile, FILL, size, _stored_width(pieces, i, itemsize), sizes)
            continue
        if owner != tile:
            length, row = source_stretch(pieces, i)
            pair, chip = sites[tile, _FIRST_OF_PAIR], sites[tile, _FIRST_OF_IPU]
            if is_tracked[owner]:
                received, sent, paired, arrived = note_read(
                    pieces, i, length, row, seen, pair, chip
                )
            else:
                received, sent, paired, arrived = elements, elements, 0, elements
            received, length = received * itemsize, length * itemsize
            least = sizes.word_bytes if width == length else sizes.path_bytes
            lands = delivery != _STAGED and width >= least and _is_in_order(pieces, i)
            _add_fragments(tally, owner, SEND, sent * itemsize, length, sizes.word_bytes)
            _add_fragments(
                tally, tile, RECEIVE, received, width if lands else length, sizes.word_bytes
            )
            between_bands[sites[owner, _BAND], sites[tile, _BAND]] += received
            if sites[owner, _IPU] == sites[tile, _IPU]:
                _add_distance(tally, owner, tile, sites, sizes.columns)
            else:
                between_ipus[sites[owner, _IPU], sites[tile, _IPU]] += arrived * itemsize
                tally[owner, SEND, OFF_CHIP_BYTES] += arrived * itemsize
                tally[tile, RECEIVE, OFF_CHIP_BYTES] += received
            if paired:
                tally[tile, RECEIVE, PAIRED_BYTES] += paired * itemsize
                tally[pair, RECEIVE, PAIRED_BYTES] += paired * itemsize
            if lands:
                to_copy -= received
            if delivery == _OPERAND or not lands:
                tally[tile, RECEIVE, BUFFER_BYTES] += received
        elif delivery == _STAGED:
            _add_moves(tally, tile, COPY, size, size, sizes)
            tally[tile, RECEIVE, BUFFER_BYTES] += size
        elif delivery == _OPERAND and width == size:
            to_copy = 0
        if to_copy:
            _add_moves(tally, tile, COPY, to_copy, _spread_width(pieces, i, width, sizes), sizes)
    return -1


@inline
def _is_in_order(pieces: Boxes, i: int) -> bool:
    """Whether walking up the source also walks up the destination."""
    inner = 0
    for row in range(pieces.shape[1] - 1, 0, -1):
        if pieces[i, row, STEP]:
            if pieces[i, row, PITCH] <= inner:
                return False
            inner = pieces[i, row, PITCH]
    return True


@inline
def _stored_width(pieces: Boxes, i: int, itemsize: int) -> int:
    """The bytes in each unbroken stretch of the destination."""
    for row in range(1, pieces.shape[1]):
        if abs(pieces[i, row, PITCH]) == 1:
            return int(pieces[i, row, COUNT] * itemsize)
    return itemsize


@inline
def _spread_width(pieces: Boxes, i: int, width: int, sizes: Any) -> int:
    """What fits in a register is stored beside itself over and over as fast as a fill."""
    for row in range(1, pieces.shape[1]):
        beside = pieces[i, row, STEP] == 0 and pieces[i, row, PITCH] * sizes.itemsize == width
        if beside and sizes.path_bytes % width == 0:
            return int(width * pieces[i, row, COUNT])
    return width


@inline
def _add_distance(tally: Ints, sender: int, receiver: int, sites: Ints, columns: int) -> None:
    apart = abs(sites[sender, _COLUMN] - sites[receiver, _COLUMN])
    apart = min(apart, columns - apart)
    tally[sender, SEND, COLUMNS] = max(tally[sender, SEND, COLUMNS], apart)
    tally[receiver, RECEIVE, COLUMNS] = max(tally[receiver, RECEIVE, COLUMNS], apart)


@inline
def _add_fragments(tally: Ints, tile: int, activity: int, size: int, width: int, word: int) -> None:
    stretches, words = _in_stretches(size, width, word)
    tally[tile, activity, BYTES] += size
    tally[tile, activity, PIECES] += stretches
    tally[tile, activity, WORDS] += words


@inline
def _add_moves(tally: Ints, tile: int, activity: int, size: int, width: int, sizes: Any) -> None:
    stretches, moves = _in_stretches(size, width, sizes.path_bytes)
    tally[tile, activity, BYTES] += size
    tally[tile, activity, PIECES] += stretches
    if stretches == 1:
        tally[tile, activity, STRAIGHT] += moves
    elif width < sizes.word_bytes:
        tally[tile, activity, SUB_WORD] += moves
    elif moves < stretches * sizes.least_long_moves:
        tally[tile, activity, SHORT] += moves
    else:
        tally[tile, activity, LONG] += moves
        tally[tile, activity, LONG_STRETCHES] += stretches


@inline
def _in_stretches(size: int, width: int, unit: int) -> tuple[int, int]:
    """How many stretches of `width` bytes `size` makes, and how many units they round up to."""
    whole = quotient(size, width)
    rest = size - whole * width
    units = whole * quotient(width + unit - 1, unit)
    return (whole + 1, units + quotient(rest + unit - 1, unit)) if rest else (whole, units)
