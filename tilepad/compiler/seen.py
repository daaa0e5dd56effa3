"""Bitmaps of who has had each element in a step, so that none is sent or received twice.

Each row covers 64 addresses. Readers come in order of tile, so a row needs bits only for the latest
pair of tiles and the latest IPU, and a stamp to say which those are. Nothing is ever cleared.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tilepad.jit import inline
from tilepad.views.boxes import COUNT, HEAD, OFFSET, STEP, Boxes
from tilepad.views.stretches import bit_span, count_bits, distinct_count, nth_offset

Seen: TypeAlias = NDArray[np.uint64]
Counts: TypeAlias = tuple[int, int, int, int]
"""Elements that are new to their reader; that have never been sent; that are new to their reader
and not to the other tile of its pair; and that are new to its IPU."""

_STAMP, _SENT, _FIRST_OF_PAIR, _SECOND_OF_PAIR, _ON_IPU = range(5)


def new_seen(size: int, ipus: int) -> Seen:
    return np.zeros((size // 64 + 1, _ON_IPU + (ipus > 1)), np.uint64)


@inline
def note_read(
    pieces: Boxes, i: int, length: int, row: int, seen: Seen, reader: tuple[int, int, int]
) -> Counts:
    """Note that a piece is read. `reader` is its tile, and the first tiles of its pair and its IPU."""
    step = pieces[i, row, STEP] if row else 0
    stretches = pieces[i, row, COUNT] if step else 1
    counts = 0, 0, 0, 0
    # Stretches ascend, so those in one word are gathered in a register and noted together.
    word, gathered = pieces[i, HEAD, OFFSET] >> 6, np.uint64(0)
    for plane in range(distinct_count(pieces, i, row - 1)):
        start = nth_offset(pieces, i, row - 1, plane)
        for _ in range(stretches):
            at = start
            while at < start + length:
                if at >> 6 != word:
                    counts = _note_word(seen, word, gathered, reader, counts)
                    word, gathered = at >> 6, np.uint64(0)
                mask, bits = bit_span(at, start + length)
                gathered |= mask
                at += bits
            start += step
    return _note_word(seen, word, gathered, reader, counts)


@inline
def _note_word(
    seen: Any, word: int, mask: Any, reader: tuple[int, int, int], counts: Counts
) -> Counts:
    tile, pair, chip = reader
    at, none = np.uint64(word), np.uint64(0)  # Numba checks a signed index for wrapping.
    stamp = np.int64(seen[at, _STAMP])
    first = seen[at, _FIRST_OF_PAIR] if stamp == pair else none
    second = seen[at, _SECOND_OF_PAIR] if stamp == pair else none
    new, unsent, arrived = (
        mask & ~(first if tile == pair else second),
        mask & ~seen[at, _SENT],
        none,
    )
    seen[at, _STAMP] = pair
    seen[at, _SENT] |= mask
    seen[at, _FIRST_OF_PAIR] = first | mask if tile == pair else first
    seen[at, _SECOND_OF_PAIR] = second if tile == pair else second | mask
    if seen.shape[1] > _ON_IPU:
        on_ipu = seen[at, _ON_IPU] if stamp >= chip else none
        arrived, seen[at, _ON_IPU] = mask & ~on_ipu, on_ipu | mask
    return (
        counts[0] + count_bits(new),
        counts[1] + count_bits(unsent),
        counts[2] + count_bits(new & first),
        counts[3] + count_bits(arrived),
    )
