"""The runner of a table from `tilepad.host.shuffle_table`. It knows no mode, and no dtype.

A shuffle loads and stores a whole vector, though it may need less, and the next one overwrites the
excess. A group that might so reach past the input's last byte, or outside this thread's part of the
result, is run *with care*: through spare vectors on the stack.
"""

from typing import TypeAlias

from tilepad.host.axes import AXIS_WORDS, PADDED, run_at
from tilepad.host.segments import (
    GROUP_BYTES,
    GROUP_STEP,
    GROUPS,
    HELD,
    PAIRED,
    REACH,
    SEGMENT_WORDS,
    WORDS,
)
from tilepad.host.shuffle_table import (
    AXES,
    BULK_RUNNER,
    FIRST_SEGMENT,
    INPUT_END,
    INPUT_START,
    ORIGIN,
    OUTER_AXES,
    SEGMENTS_END,
    SLAB_BYTES,
    SLAB_REACH,
    SLAB_WORDS,
    SLABS,
    TOTAL_BYTES,
)
from tilepad.host.table import CACHE_LINE
from tilepad.host.unsafe import call, move, words_at
from tilepad.host.vectors import (
    BYTES,
    SECOND_SOURCE,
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

_LEAST_CALL_BYTES = 4096  # From here on, the C library's copy makes up for the call.


@outline
def run(table: int, source: int, target: int, part: int, parts: int) -> None:
    head = words_at(table)
    share = (quotient(head[TOTAL_BYTES], parts) | (CACHE_LINE - 1)) + 1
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
        about, size = words_at(table + 8 * (SLABS + kind * SLAB_WORDS)), head[SLAB_BYTES]
        at, end = table + 8 * about[FIRST_SEGMENT], table + 8 * about[SEGMENTS_END]
        count = _carefree(alike, source + offset + about[SLAB_REACH], step, to, size, bounds)
        if count:
            call(head[BULK_RUNNER], (at, end, source + offset, to, count, step, 0))
            to += count * size
        else:
            count = 1
            while at < end and to < stop:
                _run_segment(head[BULK_RUNNER], at, source + offset, to, bounds)
                segment = words_at(at)
                at, to = at + 8 * segment[WORDS], to + segment[GROUPS] * segment[GROUP_BYTES]
        slab, offset, alike = slab + count, offset + count * step, alike - count


@outline
def run_bulk(
    first: int, end: int, source: int, to: int, slabs: int, step: int, groups: int
) -> None:
    """Run the segments from the address `first` to `end`, with no care, for so many slabs.

    `groups`, unless it is 0, is how many of each to run. This is compiled apart from `run`, so that
    its loops have all the registers to themselves.
    """
    for _ in range(slabs):
        at = first
        while at < end:
            segment = words_at(at)
            rows, at = at + 8 * SEGMENT_WORDS, at + 8 * segment[WORDS]
            count, size = groups or segment[GROUPS], segment[GROUP_BYTES]
            onwards, held, is_paired = segment[GROUP_STEP], segment[HELD], segment[PAIRED]
            if count > 1 and 0 < held <= 3 * count:  # Else holding them would not pay.
                repeat_shuffles(is_paired, rows, held, source, to, count, onwards, size)
            else:
                for i in range(count):
                    _run_group(is_paired, rows, at, source + i * onwards, to + i * size)
            to += count * size
        source += step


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
def _carefree(count: int, reach: int, step: int, to: int, size: int, bounds: Bounds) -> int:
    """A number of the next `count` slabs or groups that need no care: at least half of those."""
    start, stop, last, _ = bounds
    if to < start or reach > last:
        return 0
    while count and (
        to + count * size + VECTOR_BYTES > stop or reach + max(0, (count - 1) * step) > last
    ):
        count >>= 1
    return count


@inline
def _run_segment(bulk_runner: int, at: int, source: int, to: int, bounds: Bounds) -> None:
    """Run as much of a segment as lies within the bounds."""
    segment, (start, stop, _, _) = words_at(at), bounds
    left, size, step = segment[GROUPS], segment[GROUP_BYTES], segment[GROUP_STEP]
    end = at + 8 * segment[WORDS]
    if to < start:
        skipped = min(left, quotient(start - to, size))
        left, source, to = left - skipped, source + skipped * step, to + skipped * size
    while left and to < stop:
        count = _carefree(left, source + segment[REACH], step, to, size, bounds)
        if count:
            call(bulk_runner, (at, end, source, to, 1, 0, count))
        else:
            count = 1
            _run_with_care(segment[PAIRED], at + 8 * SEGMENT_WORDS, end, source, to, bounds)
        left, source, to = left - count, source + count * step, to + count * size


@inline
def _run_group(is_paired: int, row: int, rows_end: int, origin: int, to: int) -> None:
    while row < rows_end:
        source, size = origin + words_at(row)[SOURCE], words_at(row)[BYTES]
        if size <= VECTOR_BYTES:
            shuffle(row, is_paired, source, origin + words_at(row)[SECOND_SOURCE], to)
        elif size >= _LEAST_CALL_BYTES:
            move(to, 0, source, 0, size)
        else:
            for line in range(quotient(size - 1, CACHE_LINE)):
                move(to, line * CACHE_LINE, source, line * CACHE_LINE, CACHE_LINE)
            move(to, size - CACHE_LINE, source, size - CACHE_LINE, CACHE_LINE)
        row, to = row + 8 * SHUFFLE_WORDS, to + size


@inline
def _run_with_care(
    is_paired: int, row: int, rows_end: int, origin: int, to: int, bounds: Bounds
) -> None:
    start, stop, last, spare = bounds
    while row < rows_end:
        source, size = origin + words_at(row)[SOURCE], words_at(row)[BYTES]
        first, end = max(start - to, 0), min(size, stop - to)
        if size <= VECTOR_BYTES:
            fits = start <= to <= stop - VECTOR_BYTES
            made = to if fits else spare + 2 * VECTOR_BYTES
            second = origin + words_at(row)[SECOND_SOURCE]
            source += spare - last if source > last else 0
            second += spare - last if second > last else 0
            shuffle(row, is_paired, source, second, made)
            source, end = made, 0 if fits else end
        if first < end:
            move(to, first, source, first, end - first)
        row, to = row + 8 * SHUFFLE_WORDS, to + size
