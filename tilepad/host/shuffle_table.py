"""From the axes of a pad to the table that `tilepad.host.shuffles` runs.

The result is written once, from front to back, by shuffles (`tilepad.host.vectors`). So short rows
and their padding cost no more than long ones. To list shuffles for the whole result would take more
memory than the result, so one axis is chosen as the *cut*:

    for each index of the axes outside the cut:       A *slab* of the result.
        for each segment of the cut:                  One long run of that axis, or some short ones.
            for each group of the segment:            All alike, and a few kilobytes at most.
                for each shuffle of the group

A *cell* is all that lies at one index of the cut, and a group is one or more whole cells.
"""

import numpy as np

from tilepad.dtypes import Array
from tilepad.host.axes import (
    AXIS_WORDS,
    HIGH_SIDE,
    LENGTH,
    LOW,
    LOW_SIDE,
    PADDED,
    SIDE_WORDS,
    STRIDE,
    VALUE,
    period_at,
    run_at,
)
from tilepad.host.vectors import (
    BYTES,
    HALF_BYTES,
    MOST_HELD,
    ORDER,
    SECOND_SOURCE,
    SHUFFLE_WORDS,
    SOURCE,
    TAKEN,
    VECTOR_BYTES,
)
from tilepad.jit import inline, kernel, outline
from tilepad.views.boxes import Ints

RUNNER, BULK_RUNNER, TOTAL_BYTES, SLAB_BYTES, ORIGIN, INPUT_START, INPUT_END = range(7)
"""The head: the addresses of `shuffles.run` and `run_bulk`, two sizes, and three offsets into
the input: of index 0 of the axes, of its lowest byte, and past its highest."""
OUTER_AXES, AXES, SLABS = range(7, 10)
"""The head goes on with the number of outer axes, and where their rows start. From `SLABS` on are the
kinds of slab: the usual one, and then one that is filled with each value."""
FIRST_SEGMENT, SEGMENTS_END, SLAB_REACH, SLAB_WORDS = range(4)
"""A kind of slab: where its segments start and end, and the greatest offset that they load from."""
GROUPS, GROUP_BYTES, GROUP_STEP, REACH, HELD, PAIRED, WORDS, SEGMENT_WORDS = range(8)
"""A segment, which the shuffles of its first group follow, in so many `WORDS` all told. `REACH` is the
greatest of their offsets. `HELD` is their number, or 0 if they do not suit `repeat_shuffles`. Either
all of them are `PAIRED`, or none. A "shuffle" of more `BYTES` than a vector is a plain copy."""

_LEAST_GROUP_BYTES, _MOST_GROUP_BYTES = 512, 1200
_LEAST_GROUPS = 64  # Planning a byte takes about as long as moving a hundred.
_ROW_GROUPS = 4  # A cell of one row may be so much larger, since it is mostly one plain copy.
_SHORT_RUN_BYTES = 512
_BEST_SHUFFLES = 6  # In a group. Up to this many leave no register wanting.
_LEAST_COPY_BYTES = 12 * VECTOR_BYTES
_MOST_WORDS = 16_000
_OFFSET, _VALUE = range(2)
"""The rows of a *map*, which says of each byte of a cell or a group where it comes from: its offset
into the input, and the number of its value or else 0."""


@kernel
def make_table(runner: int, bulk_runner: int, geometry: Ints, sides: Ints, values: Array) -> Ints:
    """The table for a C-contiguous result; or an empty one, if it would be too long.

    `geometry` has the `ORIGIN`, and then all the lengths, the strides, the low widths and the
    result's lengths. `sides` is (axis, low or high, 2, SIDE_WORDS): each word of a side is the first
    of the two numbers, plus the second times the axis's length. `values` has a row of bytes for each
    value, after one that is not used. Neither the input nor the result may be empty.
    """
    table = np.empty(_MOST_WORDS, np.int64)
    axes = np.empty((len(sides) + 1, AXIS_WORDS), np.int64)
    kinds, itemsize = values.shape
    cut = _load_axes(geometry, sides, itemsize, axes, table) - 1
    most = min(max(table[TOTAL_BYTES] // _LEAST_GROUPS, _LEAST_GROUP_BYTES), _MOST_GROUP_BYTES)

    room = _ROW_GROUPS * most + itemsize
    cell, group = np.empty((2, room), np.int64), np.empty((2, room), np.int64)
    cell_bytes, limit = itemsize, _ROW_GROUPS * most
    for byte in range(itemsize):
        cell[_OFFSET, byte], cell[_VALUE, byte] = byte, 0
    while cut > 0 and cell_bytes * axes[cut, PADDED] <= limit:
        _spread(cell, cell_bytes, axes[cut], 0, axes[cut, PADDED], group)
        cell, group, cell_bytes, cut = group, cell, cell_bytes * axes[cut, PADDED], cut - 1
        limit = most

    table[RUNNER], table[BULK_RUNNER] = runner, bulk_runner
    table[SLAB_BYTES] = cell_bytes * axes[cut, PADDED]
    end = _add_outer_axes(axes, cut, kinds, table)
    for kind in range(kinds):
        if table[SLABS + kind * SLAB_WORDS] and end:
            end = _add_slab(cell, cell_bytes, axes[cut], group, most, kind, values, table, end)
    trimmed = np.empty(end, np.int64)
    for word in range(end):
        trimmed[word] = table[word]
    return trimmed


@inline
def _load_axes(geometry: Ints, sides: Ints, itemsize: int, axes: Ints, table: Ints) -> int:
    """Fill in the head's sizes, and the axes, joining those that are as one. Returns how many."""
    rank, kept, after_plain = len(sides), 1, True
    table[TOTAL_BYTES] = itemsize
    table[ORIGIN], table[INPUT_START], table[INPUT_END] = (
        geometry[0],
        geometry[0],
        geometry[0] + itemsize,
    )
    axes[0, LENGTH], axes[0, STRIDE], axes[0, LOW], axes[0, PADDED] = 1, 0, 0, 1
    for axis in range(rank):
        length, stride = geometry[1 + axis], geometry[1 + rank + axis]
        low, padded = geometry[1 + 2 * rank + axis], geometry[1 + 3 * rank + axis]
        table[TOTAL_BYTES] *= padded
        table[INPUT_START if stride < 0 else INPUT_END] += (length - 1) * stride
        is_plain, before = low == 0 and padded == length, axes[kept - 1, LENGTH]
        if is_plain and length == 1:
            continue
        continues = is_plain and axes[kept - 1, STRIDE] == length * stride
        if after_plain and (before == 1 or continues):
            kept, length, padded = kept - 1, before * length, before * padded
        axes[kept, LENGTH], axes[kept, STRIDE] = length, stride
        axes[kept, LOW], axes[kept, PADDED] = low, padded
        for side in range(2):
            for word in range(SIDE_WORDS):
                number = sides[axis, side, 0, word] + sides[axis, side, 1, word] * length
                axes[kept, LOW_SIDE + side * SIDE_WORDS + word] = number
        kept, after_plain = kept + 1, is_plain
    return kept


@inline
def _add_outer_axes(axes: Ints, count: int, kinds: int, table: Ints) -> int:
    """Also mark the kinds of slab that they call for. Returns where the table goes on."""
    table[OUTER_AXES], table[AXES] = count, SLABS + kinds * SLAB_WORDS
    for kind in range(kinds):
        table[SLABS + kind * SLAB_WORDS] = kind == 0
    for i in range(count):
        if axes[i, LOW] > 0:
            table[SLABS + axes[i, LOW_SIDE + VALUE] * SLAB_WORDS] = 1
        if axes[i, PADDED] > axes[i, LOW] + axes[i, LENGTH]:
            table[SLABS + axes[i, HIGH_SIDE + VALUE] * SLAB_WORDS] = 1
        for word in range(AXIS_WORDS):
            table[table[AXES] + i * AXIS_WORDS + word] = axes[i, word]
    return int(table[AXES] + count * AXIS_WORDS)


@inline
def _add_slab(
    cell: Ints,
    cell_bytes: int,
    cut: Ints,
    group: Ints,
    most: int,
    kind: int,
    values: Array,
    table: Ints,
    at: int,
) -> int:
    """Write the segments of a slab from `at` on. Returns where they end, or 0 if they do not fit."""
    place, most_cells = 0, max(1, most // cell_bytes)
    slab = SLABS + kind * SLAB_WORDS
    table[slab + FIRST_SEGMENT] = at
    is_whole = kind == 0 and _in_a_row(cell, place, cell_bytes) == cell_bytes
    while place < cut[PADDED]:
        if at + SEGMENT_WORDS + SHUFFLE_WORDS > len(table):
            return 0
        # The next `count` places go into one segment, whose group is some multiple of `unit` cells.
        _, offset, step, count = run_at(cut, place)
        unit = 1
        if count * cell_bytes <= _SHORT_RUN_BYTES:  # Repeat whole periods, or else list the runs.
            step, (unit, count) = 0, period_at(cut, place)
            if unit > most_cells or count * cell_bytes <= most:
                unit = count = _in_short_runs(cut, place, cell_bytes, most_cells)
        if is_whole and step == cell_bytes:
            cells, end = count, at + SEGMENT_WORDS + SHUFFLE_WORDS
            table[at + REACH] = table[at + SEGMENT_WORDS + SOURCE] = offset + cell[_OFFSET, 0]
            table[at + HELD] = table[at + PAIRED] = 0
            table[at + SEGMENT_WORDS + BYTES] = count * cell_bytes
        else:
            cells = min(count, _BEST_SHUFFLES * VECTOR_BYTES // cell_bytes)
            while True:
                cells = max(1, cells // unit) * unit
                _spread(cell, cell_bytes, cut, place, cells, group)
                table[at + PAIRED] = most > _LEAST_GROUP_BYTES and _pairs_pay(
                    group, cells * cell_bytes, kind
                )
                end = _add_shuffles(group, cells * cell_bytes, kind, values, table, at)
                made = (end - at) // SHUFFLE_WORDS
                if made <= _BEST_SHUFFLES or cells == unit:
                    break
                cells = cells * _BEST_SHUFFLES // made
            if end == 0:
                return 0
        table[at + GROUPS], table[at + GROUP_BYTES] = count // cells, cells * cell_bytes
        table[at + GROUP_STEP], table[at + WORDS] = 0 if kind else cells * step, end - at
        reach = table[at + REACH] + max(0, (count // cells - 1) * table[at + GROUP_STEP])
        table[slab + SLAB_REACH] = max(table[slab + SLAB_REACH], reach) if place else reach
        place, at = place + count // cells * cells, end
    table[slab + SEGMENTS_END] = at
    return at


@inline
def _in_short_runs(axis: Ints, first: int, cell_bytes: int, most_cells: int) -> int:
    """How many places from `first` on lie in runs that are too short for segments of their own."""
    cells = 0
    while cells < most_cells and first + cells < axis[PADDED]:
        count = run_at(axis, first + cells)[3]
        if count * cell_bytes > _SHORT_RUN_BYTES:
            break
        cells += count
    return min(cells, most_cells)


@inline
def _spread(cell: Ints, cell_bytes: int, axis: Ints, first: int, count: int, group: Ints) -> None:
    """From the map of a cell, make that of `count` cells along an axis."""
    value = offset = step = left = 0
    for i in range(count):
        if left == 0:
            value, offset, step, left = run_at(axis, first + i)
        for byte in range(cell_bytes):
            group[_OFFSET, i * cell_bytes + byte] = cell[_OFFSET, byte] + offset
            # Values are numbered in the order of their axes, and a later axis owns the corners.
            group[_VALUE, i * cell_bytes + byte] = max(cell[_VALUE, byte], value)
        offset, left = offset + step, left - 1


@inline
def _add_shuffles(
    group: Ints, size: int, kind: int, values: Array, table: Ints, segment: int
) -> int:
    """Cover a group, each shuffle taking all that it can. Returns where they end, or 0 as above."""
    at, done, reach, held = segment + SEGMENT_WORDS, 0, group[_OFFSET, 0], 0
    while done < size:
        if at + SHUFFLE_WORDS > len(table):
            return 0
        count, offset = 0 if kind else _in_a_row(group, done, size), group[_OFFSET, done]
        second = offset
        if count >= _LEAST_COPY_BYTES:
            held += MOST_HELD
        else:
            count, offset, second = _in_one_shuffle(
                group, done, size, kind, table[segment + PAIRED]
            )
            for word in range(TAKEN, SHUFFLE_WORDS):
                table[at + word] = 0
            for i in range(count):
                value, byte = max(kind, group[_VALUE, done + i]), group[_OFFSET, done + i] - offset
                if value:
                    byte = np.int64(values[value, (done + i) % values.shape[1]])
                elif 0 <= byte < VECTOR_BYTES:
                    table[at + TAKEN] |= 1 << i
                else:
                    byte += offset - second
                table[at + ORDER + (i >> 3)] |= byte << (8 * (i & 7))
        table[at + SOURCE], table[at + SECOND_SOURCE], table[at + BYTES] = offset, second, count
        reach = max(reach if done else offset, max(offset, second))
        at, done, held = at + SHUFFLE_WORDS, done + count, held + 1
    table[segment + REACH], table[segment + HELD] = reach, held if held <= MOST_HELD else 0
    return at


@inline
def _in_a_row(group: Ints, first: int, end: int) -> int:
    """How many bytes from `first` on follow one another in the input."""
    at = first
    while (
        at < end
        and group[_VALUE, at] == 0
        and group[_OFFSET, at] - at == group[_OFFSET, first] - first
    ):
        at += 1
    return at - first


@outline
def _in_one_shuffle(
    group: Ints, first: int, end: int, kind: int, is_paired: int
) -> tuple[int, int, int]:
    """How many bytes from `first` on one shuffle can make, and the offsets of its vector and half.

    The offsets of the bytes are gathered into spans, A and then B. Only one may outgrow a half.
    """
    a_low = a_high = b_low = b_high = group[_OFFSET, first]
    count, spans = min(VECTOR_BYTES, end - first), 0
    for i in range(0 if kind else count):
        if group[_VALUE, first + i]:
            continue
        at = group[_OFFSET, first + i]
        a_room = VECTOR_BYTES if b_high - b_low < HALF_BYTES else HALF_BYTES
        b_room = VECTOR_BYTES if a_high - a_low < HALF_BYTES else HALF_BYTES
        if spans == 0:
            a_low, a_high, spans = at, at, 1
        elif a_high - a_room < at < a_low + a_room:
            a_low, a_high = min(a_low, at), max(a_high, at)
        elif is_paired and spans == 1:
            b_low, b_high, spans = at, at, 2
        elif is_paired and b_high - b_room < at < b_low + b_room:
            b_low, b_high = min(b_low, at), max(b_high, at)
        else:
            count = i
            break
    return (count, a_low, b_low) if b_high - b_low < HALF_BYTES else (count, b_low, a_low)


@inline
def _pairs_pay(group: Ints, size: int, kind: int) -> bool:
    """Whether paired shuffles can make a group, and save a quarter of the shuffles."""
    for byte in range(size):
        if kind or group[_VALUE, byte]:
            return False
    balance = 0
    for is_paired in range(2):
        done = 0
        while done < size:
            done += _in_one_shuffle(group, done, size, kind, is_paired)[0]
            balance += -4 if is_paired else 3
    return balance >= 0
