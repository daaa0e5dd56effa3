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
from tilepad.host.segments import (
    GROUP_BYTES,
    GROUP_STEP,
    GROUPS,
    REACH,
    WORDS,
    add_copy,
    add_shuffles,
    in_a_row,
    map_element,
    spread,
)
from tilepad.host.vectors import (
    SHUFFLE_WORDS,
    VECTOR_BYTES,
)
from tilepad.jit import inline, kernel
from tilepad.views.boxes import Ints

RUNNER, BULK_RUNNER, TOTAL_BYTES, SLAB_BYTES, ORIGIN, INPUT_START, INPUT_END = range(7)
"""The head: the addresses of `shuffles.run` and `run_bulk`, two sizes, and three offsets into
the input: of index 0 of the axes, of its lowest byte, and past its highest."""
OUTER_AXES, AXES, SLABS = range(7, 10)
"""The head goes on with the number of outer axes, and where their rows start. From `SLABS` on are the
kinds of slab: the usual one, and then one that is filled with each value."""
FIRST_SEGMENT, SEGMENTS_END, SLAB_REACH, SLAB_WORDS = range(4)
"""A kind of slab: where its segments start and end, and the greatest offset that they load from."""

_LEAST_GROUP_BYTES, _MOST_GROUP_BYTES = 512, 1200
_LEAST_GROUPS = 64  # Planning a byte takes about as long as moving a hundred.
_ROW_GROUPS = 4  # A cell of one row may be so much larger, since it is mostly one plain copy.
_SHORT_RUN_BYTES = 512
_BEST_SHUFFLES = 6  # In a group. So many fit in the registers, with their offsets.
_MOST_WORDS = 16_000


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
    map_element(itemsize, cell)
    while cut > 0 and cell_bytes * axes[cut, PADDED] <= limit:
        spread(cell, cell_bytes, axes[cut], 0, axes[cut, PADDED], group)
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
    table[ORIGIN] = table[INPUT_START] = geometry[0]
    table[INPUT_END] = geometry[0] + itemsize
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
    slab, place = SLABS + kind * SLAB_WORDS, 0
    table[slab + FIRST_SEGMENT] = at
    is_unbroken = kind == 0 and in_a_row(cell, 0, cell_bytes) == cell_bytes
    may_pair = most > _LEAST_GROUP_BYTES  # In a small result, it is not worth the planning.
    while place < cut[PADDED]:
        offset, step, count, unit = _next_segment(cut, place, cell_bytes, most)
        if is_unbroken and step == cell_bytes:
            cells, end = count, add_copy(cell, offset, count * cell_bytes, table, at)
        else:
            cells = min(count, _BEST_SHUFFLES * VECTOR_BYTES // cell_bytes)
            while True:  # Until the group has few enough shuffles, or can shrink no further.
                cells = max(1, cells // unit) * unit
                spread(cell, cell_bytes, cut, place, cells, group)
                end = add_shuffles(group, cells * cell_bytes, kind, may_pair, values, table, at)
                made = (end - at) // SHUFFLE_WORDS
                if made <= _BEST_SHUFFLES or cells == unit:
                    break
                cells = cells * _BEST_SHUFFLES // made
        if end == 0:
            return 0
        groups, step = count // cells, 0 if kind else cells * step
        table[at + GROUPS], table[at + GROUP_BYTES] = groups, cells * cell_bytes
        table[at + GROUP_STEP], table[at + WORDS] = step, end - at
        reach = table[at + REACH] + max(0, (groups - 1) * step)
        table[slab + SLAB_REACH] = max(table[slab + SLAB_REACH], reach) if place else reach
        place, at = place + groups * cells, end
    table[slab + SEGMENTS_END] = at
    return at


@inline
def _next_segment(cut: Ints, place: int, cell_bytes: int, most: int) -> tuple[int, int, int, int]:
    """Its offset and step as from `run_at`, the most cells that it may take, and a unit of cells.

    Its group must be a whole number of units.
    """
    _, offset, step, count = run_at(cut, place)
    if count * cell_bytes > _SHORT_RUN_BYTES:
        return offset, step, count, 1
    period, left = period_at(cut, place)
    if period * cell_bytes <= most < left * cell_bytes:  # Short runs that come round many times.
        return offset, 0, left, period
    count = _in_short_runs(cut, place, cell_bytes, most // cell_bytes)
    return offset, 0, count, count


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
