"""One segment of a table from `tilepad.host.shuffle_table`: the shuffles that make its group.

They are worked out from a *map*, which says of each byte of a cell or a group where it comes from.
"""

import numpy as np

from tilepad.dtypes import Array
from tilepad.host.axes import run_at
from tilepad.host.vectors import (
    BYTES,
    FLAG_BITS,
    HALF_BYTES,
    MOST_HELD,
    ORDER,
    SECOND_SOURCE,
    SHUFFLE_WORDS,
    SOURCE,
    TAKEN,
    VECTOR_BYTES,
)
from tilepad.jit import inline, outline
from tilepad.views.boxes import Ints

GROUPS, GROUP_BYTES, GROUP_STEP, REACH, HELD, PAIRED, WORDS, SEGMENT_WORDS = range(8)
"""A segment, which the shuffles of its first group follow, in so many `WORDS` all told. `REACH` is the
greatest of their offsets. `HELD` is their number, or 0 if they do not suit `repeat_shuffles`. Either
all of them are `PAIRED`, or none. A "shuffle" of more `BYTES` than a vector is a plain copy."""
_OFFSET, _VALUE = range(2)
"""The rows of a map: a byte's offset into the input, and the number of its value or else 0."""

_LEAST_COPY_BYTES = 12 * VECTOR_BYTES


@inline
def map_element(itemsize: int, cell: Ints) -> None:
    for byte in range(itemsize):
        cell[_OFFSET, byte], cell[_VALUE, byte] = byte, 0


@inline
def add_copy(cell: Ints, offset: int, size: int, table: Ints, segment: int) -> int:
    """As `add_shuffles`, for cells that follow one another in the input from `offset` on."""
    at, source = segment + SEGMENT_WORDS, offset + cell[_OFFSET, 0]
    if at + SHUFFLE_WORDS > len(table):
        return 0
    table[segment + REACH], table[segment + HELD], table[segment + PAIRED] = source, 0, 0
    table[at + SOURCE], table[at + BYTES] = source, size
    return at + SHUFFLE_WORDS


@inline
def spread(cell: Ints, cell_bytes: int, axis: Ints, first: int, count: int, group: Ints) -> None:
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
def add_shuffles(
    group: Ints, size: int, kind: int, may_pair: bool, values: Array, table: Ints, segment: int
) -> int:
    """Cover a group, each shuffle taking all that it can. Returns where they end; 0 if out of room.

    A `kind` above 0 is the number of a value that takes the place of the input.
    """
    at, done, reach, held = segment + SEGMENT_WORDS, 0, 0, 0
    is_paired = int(may_pair and _pairs_pay(group, size, kind))
    while done < size:
        if at + SHUFFLE_WORDS > len(table):
            return 0
        count, offset = 0 if kind else in_a_row(group, done, size), group[_OFFSET, done]
        second = offset
        if count >= _LEAST_COPY_BYTES:
            held += MOST_HELD  # `repeat_shuffles` takes no copy.
        else:
            count, offset, second = _in_one_shuffle(group, done, size, kind, is_paired)
            for word in range(TAKEN, SHUFFLE_WORDS):
                table[at + word] = 0
            for i in range(count):
                value, byte = max(kind, group[_VALUE, done + i]), group[_OFFSET, done + i] - offset
                if value:
                    byte = np.int64(values[value, (done + i) % values.shape[1]])
                elif 0 <= byte < VECTOR_BYTES:
                    top_bit = (i + 1) * FLAG_BITS - 1
                    table[at + TAKEN + (top_bit >> 6)] |= 1 << (top_bit & 63)
                else:
                    byte += offset - second
                table[at + ORDER + (i >> 3)] |= byte << (8 * (i & 7))
        table[at + SOURCE], table[at + SECOND_SOURCE], table[at + BYTES] = offset, second, count
        reach = max(reach if done else offset, max(offset, second))
        at, done, held = at + SHUFFLE_WORDS, done + count, held + 1
    table[segment + REACH], table[segment + HELD] = reach, held if held <= MOST_HELD else 0
    table[segment + PAIRED] = is_paired
    return at


@inline
def in_a_row(group: Ints, first: int, end: int) -> int:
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
