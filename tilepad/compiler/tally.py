"""The loop that counts what located pieces cost their readers and their owners.

A tally is an int64 array indexed by tile, activity and measure.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilepad.jit import inline, kernel
from tilepad.mapping.layout import FILLED, UNMAPPED
from tilepad.ops.base import Delivery
from tilepad.views.boxes import COUNT, HEAD, OFFSET, OWNER, PITCH, STEP, TAG, Boxes, Ints, quotient
from tilepad.views.runs import bit_span, count_bits, distinct_count, nth_offset, source_run

SEND, RECEIVE, COPY, FILL, BUFFER = range(5)
BYTES, PIECES, UNITS, STRIDED_UNITS = range(4)
"""A unit is a word of the exchange, or a move on a tile."""

_SENT, _RECEIVED, _RECEIVER = range(3)
_OPERAND, _STAGED = int(Delivery.OPERAND), int(Delivery.STAGED)

Marks = NDArray[np.uint64]


def new_tally(num_tiles: int) -> Ints:
    return np.zeros((num_tiles, 5, 4), np.int64)


def new_marks(size: int) -> Marks:
    """For each 64 addresses: which have been sent, and which the latest receiver has had.

    Receivers come one after another, so nothing needs clearing between them.
    """
    return np.zeros((size // 64 + 1, 3), np.uint64)


@kernel
def count(
    pieces: Boxes, marks: Marks, tally: Ints, itemsize: int, word: int, path: int, delivery: int
) -> int:
    """Add pieces to the tally. Returns a tile that reads an unmapped element, or else -1.

    `word` and `path` are the bytes in a word of the exchange and in a move on a tile.
    """
    last = pieces.shape[1] - 1
    for i in range(len(pieces)):
        tile, owner = pieces[i, HEAD, TAG], pieces[i, HEAD, OWNER]
        size = itemsize
        for row in range(1, last + 1):
            size *= pieces[i, row, COUNT]
        unbroken = pieces[i, last, STEP] == 1 and pieces[i, last, PITCH] == 1
        width = itemsize * (pieces[i, last, COUNT] if unbroken else 1)
        left = size

        if owner == UNMAPPED:
            return int(tile)
        if owner == FILLED:
            _add_moves(tally, tile, FILL, size, _stored_width(pieces, i, itemsize), path)
            continue
        if owner != tile:
            length, row = source_run(pieces, i)
            received, sent = _mark(pieces, i, length, row, marks)
            received, sent, length = received * itemsize, sent * itemsize, length * itemsize
            lands = (
                delivery != _STAGED
                and width >= (word if width == length else path)
                and _is_in_order(pieces, i)
            )
            _add_fragments(tally, owner, SEND, sent, length, word)
            _add_fragments(tally, tile, RECEIVE, received, width if lands else length, word)
            if lands:
                left -= received
            if delivery == _OPERAND or not lands:
                tally[tile, BUFFER, BYTES] += received
        elif delivery == _STAGED:
            _add_moves(tally, tile, COPY, size, size, path)
            tally[tile, BUFFER, BYTES] += size
        elif delivery == _OPERAND and width == size:
            left = 0
        if left:
            _add_moves(
                tally, tile, COPY, left, _spread_width(pieces, i, width, itemsize, path), path
            )
    return -1


@inline
def _mark(pieces: Boxes, i: int, length: int, row: int, marks: Any) -> tuple[int, int]:
    """How many of a piece's elements are new to its reader, and how many have never been sent."""
    reader = np.uint64(pieces[i, HEAD, TAG])
    step = pieces[i, row, STEP] if row else 0
    runs = pieces[i, row, COUNT] if step else 1
    received = sent = 0
    # Runs ascend, so those in one word are gathered in a register and marked together.
    word, gathered = pieces[i, HEAD, OFFSET] >> 6, np.uint64(0)
    for plane in range(distinct_count(pieces, i, row - 1)):
        start = nth_offset(pieces, i, row - 1, plane)
        for _ in range(runs):
            at = start
            while at < start + length:
                if at >> 6 != word:
                    received, sent = _mark_word(marks, word, gathered, reader, received, sent)
                    word, gathered = at >> 6, np.uint64(0)
                mask, bits = bit_span(at, start + length)
                gathered |= mask
                at += bits
            start += step
    return _mark_word(marks, word, gathered, reader, received, sent)


@inline
def _mark_word(
    marks: Any, word: int, mask: Any, reader: Any, received: int, sent: int
) -> tuple[int, int]:
    at = np.uint64(word)  # Numba checks a signed index for wrapping.
    had = marks[at, _RECEIVED] if marks[at, _RECEIVER] == reader else np.uint64(0)
    received += count_bits(mask & ~had)
    sent += count_bits(mask & ~marks[at, _SENT])
    marks[at, _SENT] |= mask
    marks[at, _RECEIVED] = had | mask
    marks[at, _RECEIVER] = reader
    return received, sent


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
def _spread_width(pieces: Boxes, i: int, width: int, itemsize: int, path: int) -> int:
    """What fits in a register is stored beside itself over and over as fast as a fill."""
    for row in range(1, pieces.shape[1]):
        beside = pieces[i, row, STEP] == 0 and pieces[i, row, PITCH] * itemsize == width
        if beside and path % width == 0:
            return int(width * pieces[i, row, COUNT])
    return width


@inline
def _add_fragments(tally: Ints, tile: int, activity: int, size: int, width: int, word: int) -> None:
    whole = quotient(size, width)
    rest = size - whole * width
    units = whole * quotient(width + word - 1, word)
    if rest:
        units += quotient(rest + word - 1, word)
    tally[tile, activity, BYTES] += size
    tally[tile, activity, PIECES] += whole + (rest > 0)
    tally[tile, activity, UNITS] += units


@inline
def _add_moves(tally: Ints, tile: int, activity: int, size: int, width: int, path: int) -> None:
    before = tally[tile, activity, UNITS]
    _add_fragments(tally, tile, activity, size, width, path)
    if size > width:
        tally[tile, activity, STRIDED_UNITS] += tally[tile, activity, UNITS] - before
