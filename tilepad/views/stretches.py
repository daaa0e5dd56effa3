"""The elements of boxes as plain stretches of consecutive indices."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilepad.jit import inline, kernel
from tilepad.views.boxes import (
    COUNT,
    HEAD,
    OFFSET,
    STEP,
    TAG,
    Boxes,
    Ints,
    in_chunks,
    whole,
)
from tilepad.views.nodes import View
from tilepad.views.resolve import resolve

_LENGTH = 1  # The column of the head that holds a stretch's length.


def stretches(boxes: Boxes) -> Iterator[tuple[Ints, Ints, Ints]]:
    """The tags, starts and stops of the stretches in tidy flat boxes, in chunks. Repeats count once."""
    for chunk in in_chunks(_stretches, boxes, 1):
        starts = chunk[:, HEAD, OFFSET]
        yield chunk[:, HEAD, TAG], starts, starts + chunk[:, HEAD, _LENGTH]


def count_distinct(views: Iterable[View]) -> int:
    """How many different elements lie beneath the views. Each source must have a `size`."""
    seen: dict[Any, NDArray[np.uint64]] = {}
    total = 0
    for source, boxes in resolve([(view, whole(view.shape)) for view in views]):
        if source not in seen:
            seen[source] = np.zeros(source.size // 64 + 1, np.uint64)
        for _, starts, stops in stretches(boxes):
            total += _count_new(seen[source], np.ascontiguousarray(starts), stops)
    return total


@inline
def source_stretch(boxes: Boxes, i: int) -> tuple[int, int]:
    """The length of the stretches in a tidy box, and the last row that is not part of them."""
    length, row = 1, boxes.shape[1] - 1
    while row > 0 and boxes[i, row, STEP] == length:
        length *= boxes[i, row, COUNT]
        row -= 1
    return length, row


@inline
def distinct_count(boxes: Boxes, i: int, last_row: int) -> int:
    """How many indices the rows up to `last_row` have between them, repeats aside."""
    count = 1
    for row in range(1, last_row + 1):
        if boxes[i, row, STEP] != 0:
            count *= boxes[i, row, COUNT]
    return count


@inline
def nth_offset(boxes: Boxes, i: int, last_row: int, n: int) -> int:
    """Where the nth of the indices that `distinct_count` counts lies in the source."""
    offset: int = boxes[i, HEAD, OFFSET]
    row = last_row
    while n:
        offset += n % boxes[i, row, COUNT] * boxes[i, row, STEP]
        n //= boxes[i, row, COUNT]
        row -= 1
    return offset


@inline
def bit_span(start: int, stop: int) -> tuple[np.uint64, int]:
    """A mask for the bits from `start` that share its 64-bit word, and how many they are."""
    count = min(stop - start, 64 - (start & 63))
    return (~np.uint64(0) >> np.uint64(64 - count)) << np.uint64(start & 63), count


@inline
def count_bits(word: Any) -> int:
    # LLVM knows this loop, and turns it into one instruction.
    count = 0
    while word:
        word &= word - np.uint64(1)
        count += 1
    return count


@kernel
def _stretches(boxes: Boxes, out: Boxes) -> tuple[int, int]:
    made = 0
    for i in range(len(boxes)):
        length, row = source_stretch(boxes, i)
        count = distinct_count(boxes, i, row)
        if made + count > len(out):
            return i, made
        for n in range(count):
            out[made, HEAD, TAG] = boxes[i, HEAD, TAG]
            out[made, HEAD, OFFSET] = nth_offset(boxes, i, row, n)
            out[made, HEAD, _LENGTH] = length
            made += 1
    return len(boxes), made


@kernel
def _count_new(seen: NDArray[np.uint64], starts: Ints, stops: Ints) -> int:
    fresh = 0
    for i in range(len(starts)):
        at = starts[i]
        while at < stops[i]:
            mask, count = bit_span(at, stops[i])
            fresh += count_bits(mask & ~seen[at >> 6])
            seen[at >> 6] |= mask
            at += count
    return fresh
