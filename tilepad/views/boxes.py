"""Strided boxes, many to an array, so that Numba loops can walk them.

A batch is an int64 array of shape (boxes, 1 + dims, 4). Each box is a head and a row a dimension:

    head       TAG     PLACE   OFFSET  OWNER
    dimension  START   COUNT   STEP    PITCH

A box pairs elements of a source with places in a destination. The element at index (i, j, ...)
of the box goes to `PLACE + i * PITCH[0] + j * PITCH[1] + ...`. `TAG` is the caller's own and is
carried along; `OWNER` is for whoever cuts a box to say which part it fell in. The source side
takes one of two forms:

* A *rectangle* of some shape has one row for each axis, which covers `START + i * STEP`.
* A *flat* box reads the row-major index `OFFSET + i * STEP[0] + j * STEP[1] + ...`.

In both, a further row with a `STEP` of 0 repeats the same elements `COUNT` times.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilepad.jit import inline, kernel
from tilepad.views.nodes import Shape, row_major_strides

Ints: TypeAlias = NDArray[np.int64]
Boxes: TypeAlias = NDArray[np.int64]

HEAD = 0
TAG, PLACE, OFFSET, OWNER = range(4)
START, COUNT, STEP, PITCH = range(4)

_CHUNK_ROWS = 1 << 14  # Half a megabyte, so that a chunk is still in cache when it is used.


def ints(values: ArrayLike) -> Ints:
    return np.asarray(values, np.int64)


def rectangles(tags: ArrayLike, starts: Ints, counts: Ints, steps: ArrayLike = 1) -> Boxes:
    """Rectangles from arrays of shape (boxes, axes), each bound for a dense block of its own."""
    boxes = np.zeros((len(counts), 1 + counts.shape[1], 4), np.int64)
    boxes[:, HEAD, TAG] = tags
    boxes[:, 1:, START] = starts
    boxes[:, 1:, COUNT] = counts
    boxes[:, 1:, STEP] = steps
    boxes[:, 1:, PITCH] = dense_pitches(counts)
    return boxes


def dense_pitches(counts: Ints) -> Ints:
    pitches = np.ones_like(counts)
    for axis in range(counts.shape[1] - 1, 0, -1):
        pitches[:, axis - 1] = pitches[:, axis] * counts[:, axis]
    return pitches


def whole(shape: Shape, pitches: Sequence[int] | None = None) -> Boxes:
    """The one rectangle that covers `shape`, or none if it is empty. Row-major by default."""
    pitches = row_major_strides(shape) if pitches is None else pitches
    rows = [(0, n, 1, pitch) for n, pitch in zip(shape, pitches, strict=True)]
    return ints([[(0, 0, 0, 0), *rows]])[: int(0 not in shape)]


def intervals(tags: ArrayLike, starts: Ints, stops: Ints, places: ArrayLike = 0) -> Boxes:
    """Flat boxes that each cover one half-open interval."""
    boxes = rectangles(tags, ints(0), (stops - starts)[:, None])
    boxes[:, HEAD, OFFSET] = starts
    boxes[:, HEAD, PLACE] = places
    return boxes


def sizes(boxes: Boxes) -> Ints:
    return product(boxes[:, :, COUNT], range(1, boxes.shape[1]))


def product(table: Ints, columns: Iterable[int]) -> Ints:
    """Of some columns, for each row. NumPy's own `prod` is slow along so short an axis."""
    products = np.ones(len(table), np.int64)
    for column in columns:
        products *= table[:, column]
    return products


def repeats(boxes: Boxes) -> NDArray[np.bool_]:
    """Which boxes hold an element more than once."""
    return np.asarray(((boxes[:, 1:, STEP] == 0) & (boxes[:, 1:, COUNT] > 1)).any(axis=1))


def covers(boxes: Boxes, size: int) -> bool:
    """Whether one of the boxes holds each of its source's `size` elements once."""
    return bool((sizes(boxes)[~repeats(boxes)] == size).any())


def bounds(boxes: Boxes, rank: int) -> tuple[Ints, Ints]:
    """Along each axis, where each rectangle starts, and how many indices it spans."""
    dims = boxes[:, 1 : 1 + rank]
    return dims[..., START], (dims[..., COUNT] - 1) * dims[..., STEP] + 1


def largest_apart(boxes: Boxes) -> tuple[Boxes, Boxes]:
    """The largest box in which no element repeats, if there is one, and the others."""
    plain = np.flatnonzero(~repeats(boxes))
    largest = plain[np.argsort(-sizes(boxes[plain]), kind="stable")[:1]]
    return boxes[largest], np.delete(boxes, largest, axis=0)


def by_tag(boxes: Boxes) -> Boxes:
    return boxes.take(np.argsort(boxes[:, HEAD, TAG], kind="stable"), axis=0)


def join(batches: Sequence[Boxes]) -> Boxes:
    """One batch from several. Boxes with fewer rows gain rows that repeat once."""
    if len(batches) == 1:
        return batches[0]
    rows = max((batch.shape[1] for batch in batches), default=1)
    return np.concatenate([widened(batch, rows) for batch in batches] or [widened(_NONE, rows)])


_NONE = np.zeros((0, 1, 4), np.int64)


def widened(boxes: Boxes, rows: int) -> Boxes:
    if boxes.shape[1] == rows:
        return boxes
    wide = np.zeros((len(boxes), rows, 4), np.int64)
    wide[:, 1:, COUNT] = 1
    wide[:, : boxes.shape[1]] = boxes
    return wide


def halves(boxes: Boxes) -> tuple[Boxes, Boxes]:
    """Two batches that together cover what `boxes` does, in either form of box."""
    if len(boxes) > 1:
        return boxes[: len(boxes) // 2], boxes[len(boxes) // 2 :]
    row = 1 + int(np.argmax((boxes[0, 1:, COUNT] > 1) & (boxes[0, 1:, STEP] != 0)))
    first, second = boxes.copy(), boxes.copy()
    first[0, row, COUNT] = half = boxes[0, row, COUNT] // 2
    advance(second, 0, row, half)
    second[0, row, START] += half * second[0, row, STEP]
    return first, second


def in_chunks(
    cut: Callable[..., tuple[int, int]], boxes: Boxes, rows: int, *args: Any
) -> Iterator[Boxes]:
    """Run a kernel that cuts boxes into any number of pieces, in bounded memory.

    `cut(boxes, out, *args)` fills `out` with pieces of `rows` rows. It returns how many boxes it
    finished before `out` ran out, and how many pieces those made.
    """
    pending = [boxes] if len(boxes) else []
    while pending:
        batch = pending.pop()
        out = np.empty((_CHUNK_ROWS // rows, rows, 4), np.int64)
        finished, pieces = cut(batch, out, *args)
        if len(batch) > max(finished, 1):
            pending.append(batch[max(finished, 1) :])
        if finished:
            yield out[:pieces] if 2 * pieces > len(out) else out[:pieces].copy()
        else:
            pending += reversed(halves(batch[:1]))


@inline
def copy_row(source: Boxes, i: int, row: int, out: Boxes, j: int, out_row: int) -> None:
    for column in range(4):
        out[j, out_row, column] = source[i, row, column]


@inline
def copy_box(source: Boxes, i: int, out: Boxes, j: int) -> None:
    for row in range(source.shape[1]):
        copy_row(source, i, row, out, j, row)


@inline
def set_row(boxes: Boxes, i: int, row: int, start: int, count: int, step: int, pitch: int) -> None:
    boxes[i, row, START] = start
    boxes[i, row, COUNT] = count
    boxes[i, row, STEP] = step
    boxes[i, row, PITCH] = pitch


@kernel
def advance(boxes: Boxes, i: int, row: int, count: int) -> None:
    """Drop the first `count` indices of one dimension of a flat box."""
    boxes[i, HEAD, OFFSET] += count * boxes[i, row, STEP]
    boxes[i, HEAD, PLACE] += count * boxes[i, row, PITCH]
    boxes[i, row, COUNT] -= count


@inline
def reverse(boxes: Boxes, i: int, row: int) -> None:
    """Walk one dimension from its other end. Each element keeps its place."""
    last = boxes[i, row, COUNT] - 1
    boxes[i, HEAD, OFFSET] += last * boxes[i, row, STEP]
    boxes[i, row, START] += last * boxes[i, row, STEP]
    boxes[i, HEAD, PLACE] += last * boxes[i, row, PITCH]
    boxes[i, row, STEP] = -boxes[i, row, STEP]
    boxes[i, row, PITCH] = -boxes[i, row, PITCH]


@kernel
def repeat_rows(boxes: Boxes) -> int:
    """The most rows that any one box spends on repeats."""
    most = 0
    for i in range(len(boxes)):
        rows = 0
        for row in range(1, boxes.shape[1]):
            rows += boxes[i, row, STEP] == 0 and boxes[i, row, COUNT] > 1
        most = max(most, rows)
    return most


@inline
def bisect(bounds: Ints, low: int, high: int, value: int) -> int:
    """The last i from `low` up to `high` at which `bounds[i] <= value`."""
    while high - low > 1:
        middle = (low + high) >> 1
        if bounds[middle] <= value:
            low = middle
        else:
            high = middle
    return low


@inline
def quotient(amount: int, unit: int) -> int:
    """`amount // unit` for numbers that are not negative, without the code to round those down."""
    return int(np.int64(np.uint64(amount) // np.uint64(unit)))
