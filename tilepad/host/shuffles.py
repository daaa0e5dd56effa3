"""The runner of a table from `tilepad.host.shuffle_table`. It knows no mode, and no dtype.

A shuffle loads and stores a whole vector, though it may need less, and the next one overwrites the
excess. A group that might so reach past the input's last byte, or outside this thread's part of the
result, is run *with care*: through spare vectors on the stack.
"""

from typing import Any, TypeAlias

from tilepad.host.axes import AXIS_WORDS, PADDED, run_at
from tilepad.host.shuffle_table import (
    AXES,
    GROUP_BYTES,
    GROUP_STEP,
    GROUPS,
    HELD,
    INPUT_END,
    INPUT_START,
    NEXT_SEGMENT,
    ORIGIN,
    OUTER_AXES,
    REACH,
    REPEATER,
    SEGMENT_WORDS,
    SLAB_BYTES,
    SLABS,
    TOTAL_BYTES,
)
from tilepad.host.unsafe import call, move, words_at
from tilepad.host.vectors import (
    BYTES,
    SHUFFLE_WORDS,
    SOURCE,
    VECTOR_BYTES,
    repeat_shuffles,
    shuffle,
    spare_vectors,
)
from tilepad.jit import inline, outline
from tilepad.views.boxes import quotient

Bounds: TypeAlias = tuple[int, int, int, int]
"""Addresses: where this thread's part of the result starts and stops, the input's last whole vector,
and the spare vectors. The first of those is a copy of that last one."""

_LINE = 64
_LEAST_CALL_BYTES = 4096  # From here on, the C library's copy makes up for the call.


@outline
def run(table: int, source: int, target: int, part: int, parts: int) -> None:
    head = words_at(table)
    share = (quotient(head[TOTAL_BYTES], parts) | (_LINE - 1)) + 1
    stop = target + min((part + 1) * share, head[TOTAL_BYTES])
    last, spare = source + head[INPUT_END] - VECTOR_BYTES, spare_vectors()
    first = max(last, source + head[INPUT_START])  # The input may be shorter than a vector.
    move(spare, first - last, first, 0, last + VECTOR_BYTES - first)
    bounds = target + part * share, stop, last, spare

    slab = quotient(part * share, head[SLAB_BYTES])
    to = target + slab * head[SLAB_BYTES]
    kind = offset = step = alike = 0
    while to < stop:
        if alike == 0:
            kind, offset, step, alike = _find_slab(table, slab)
        at, end = head[SLABS + kind], min(stop, to + head[SLAB_BYTES])
        while to < end:
            segment = words_at(table + 8 * at)
            rows = table + 8 * (at + SEGMENT_WORDS), table + 8 * segment[NEXT_SEGMENT]
            _run_segment(head, segment, rows, source + offset, to, bounds)
            at, to = segment[NEXT_SEGMENT], to + segment[GROUPS] * segment[GROUP_BYTES]
        slab, offset, alike = slab + 1, offset + step, alike - 1


@inline
def _find_slab(table: int, slab: int) -> tuple[int, int, int, int]:
    """Its kind, its offset into the input, the step to the next one's, and how many go on so."""
    head = words_at(table)
    kind, offset, step, alike = 0, head[ORIGIN], 0, 0
    for i in range(head[OUTER_AXES] - 1, -1, -1):
        axis = words_at(table + 8 * (head[AXES] + i * AXIS_WORDS))
        outer = quotient(slab, axis[PADDED])
        value, along, onwards, count = run_at(axis, slab - outer * axis[PADDED])
        kind, offset, slab = max(kind, value), offset + along, outer
        if alike == 0:
            step, alike = onwards, count
    return kind, offset, step, alike


@inline
def _run_segment(
    head: Any, segment: Any, rows: tuple[int, int], source: int, to: int, bounds: Bounds
) -> None:
    """`rows` are the addresses at which its shuffles start and stop."""
    start, stop, last, _ = bounds
    left, size, step = segment[GROUPS], segment[GROUP_BYTES], segment[GROUP_STEP]
    if to < start:
        skipped = min(left, quotient(start - to, size))
        left, source, to = left - skipped, source + skipped * step, to + skipped * size
    while left and to < stop:
        count = left if to >= start else 0
        while count and (
            to + count * size + VECTOR_BYTES > stop
            or source + max(0, (count - 1) * step) + segment[REACH] > last
        ):
            count >>= 1  # Until so many groups need no care.
        if count == 0:
            _run_with_care(rows, source, to, bounds)
            count = 1
        elif 0 < segment[HELD] <= 3 * count:  # Else to fill the registers would not pay.
            call(head[REPEATER], (rows[0], segment[HELD], source, to, count, step, size))
        else:
            for i in range(count):
                _run_group(rows, source + i * step, to + i * size)
        left, source, to = left - count, source + count * step, to + count * size


@outline
def repeat(rows: int, count: int, source: int, to: int, times: int, step: int, pitch: int) -> None:
    """Compiled apart from `run`, so that its loops have all the registers to themselves."""
    repeat_shuffles(rows, count, source, to, times, step, pitch)


@inline
def _run_group(rows: tuple[int, int], origin: int, to: int) -> None:
    row = rows[0]
    while row < rows[1]:
        source, size = origin + words_at(row)[SOURCE], words_at(row)[BYTES]
        if size <= VECTOR_BYTES:
            shuffle(row, source, to)
        elif size >= _LEAST_CALL_BYTES:
            move(to, 0, source, 0, size)
        else:  # Whole lines of the cache, between two ends that may overlap them.
            move(to, 0, source, 0, _LINE)
            done = _LINE - (to & (_LINE - 1))
            while done < size - _LINE:
                move(to, done, source, done, _LINE)
                done += _LINE
            move(to, size - _LINE, source, size - _LINE, _LINE)
        row, to = row + 8 * SHUFFLE_WORDS, to + size


@inline
def _run_with_care(rows: tuple[int, int], origin: int, to: int, bounds: Bounds) -> None:
    row, (start, stop, last, spare) = rows[0], bounds
    while row < rows[1]:
        source, size = origin + words_at(row)[SOURCE], words_at(row)[BYTES]
        first, end = max(start - to, 0), min(size, stop - to)
        if size <= VECTOR_BYTES:
            fits = start <= to <= stop - VECTOR_BYTES
            made = to if fits else spare + 2 * VECTOR_BYTES
            shuffle(row, source if source <= last else spare + source - last, made)
            source, end = made, 0 if fits else end
        if first < end:
            move(to, first, source, first, end - first)
        row, to = row + 8 * SHUFFLE_WORDS, to + size
