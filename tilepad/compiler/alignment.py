"""Where a piece's stretches start within their words, without a walk over the stretches.

    rows of 3 float16s      |a a|a b|b b|c c|c d|d d|       a and c are of one kind, b and d of another

Along each row of a box the starts repeat after at most as many stretches as a word has elements.
So the stretches are of a few *kinds*. Rows after `last_row` lie within a stretch.
"""

from typing import NamedTuple

from tilepad.jit import inline
from tilepad.views.boxes import COUNT, HEAD, OFFSET, PITCH, PLACE, STEP, Boxes, quotient


class Sizes(NamedTuple):
    """What is the same for all the pieces of one read."""

    itemsize: int
    word_bytes: int
    path_bytes: int
    least_long_moves: int
    columns: int
    workers: int
    slack: int
    """The slots between one of the source's rows and the next that hold no element."""
    delivery: int
    """A `Delivery`. Those up to `RESULT` write a whole buffer, so nothing beside a piece is kept."""


class Stretches(NamedTuple):
    """How a piece falls into stretches that are unbroken at both ends of their journey."""

    elements: int
    """In the whole piece."""
    width: int
    """The bytes in each."""
    last_row: int
    """The last row of the box that is not part of them."""


@inline
def starts_on_words(pieces: Boxes, i: int, stretches: Stretches, itemsize: int, word: int) -> bool:
    """Whether each stretch is whole words, in both source and destination."""
    rest = _phase(stretches.width, word)
    rest |= _phase(pieces[i, HEAD, OFFSET] * itemsize, word)
    rest |= _phase(pieces[i, HEAD, PLACE] * itemsize, word)
    for row in range(1, stretches.last_row + 1):
        rest |= _phase(pieces[i, row, STEP] * itemsize, word)
        rest |= _phase(pieces[i, row, PITCH] * itemsize, word)
    return rest == 0


@inline
def count_kinds(pieces: Boxes, i: int, last_row: int, itemsize: int, unit: int) -> int:
    kinds = 1
    for row in range(1, last_row + 1):
        kinds *= _period(pieces, i, row, itemsize, unit)
    return kinds


@inline
def nth_kind(
    pieces: Boxes, i: int, last_row: int, itemsize: int, unit: int, n: int
) -> tuple[int, int, int]:
    """How many stretches are of a kind; and the byte at which one starts, in source and destination."""
    many, source, place = 1, pieces[i, HEAD, OFFSET], pieces[i, HEAD, PLACE]
    for row in range(1, last_row + 1):
        period = _period(pieces, i, row, itemsize, unit)
        if period == 1:
            many *= pieces[i, row, COUNT]
            continue
        n, first = divmod(n, period)
        many *= quotient(pieces[i, row, COUNT] - first + period - 1, period)
        source += first * pieces[i, row, STEP]
        place += first * pieces[i, row, PITCH]
    return many, source * itemsize, place * itemsize


@inline
def units_spanned(start: int, size: int, unit: int) -> int:
    """How many aligned words or vectors a stretch touches. All three are in bytes."""
    return quotient(_phase(start, unit) + size + unit - 1, unit)


@inline
def _period(pieces: Boxes, i: int, row: int, itemsize: int, unit: int) -> int:
    count, period = pieces[i, row, COUNT], 1
    step, pitch = pieces[i, row, STEP] * itemsize, pieces[i, row, PITCH] * itemsize
    while period < count and (_phase(period * step, unit) or _phase(period * pitch, unit)):
        period += 1
    return period


@inline
def _phase(address: int, unit: int) -> int:
    """`address % unit`, without a division if the unit is a power of two, as on every real chip."""
    return address % unit if unit & (unit - 1) else address & (unit - 1)
