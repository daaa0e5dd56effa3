"""Where a piece's stretches start within their words, without a walk over the stretches.

    rows of 3 float16s      |a a|a b|b b|c c|c d|d d|       a and c are of one kind, b and d of another

Along each row of a box the starts repeat after at most as many stretches as a word has elements.
So the stretches are of a few *kinds*. Rows after `last_row` lie within a stretch.
"""

from tilepad.jit import inline
from tilepad.views.boxes import COUNT, HEAD, OFFSET, PITCH, PLACE, STEP, Boxes, quotient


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
