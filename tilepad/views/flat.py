"""Flat boxes: making them from rectangles, tidying them, and cutting them back into rectangles.

A *tidy* flat box has no negative step, and as few dimensions as it can. They fill the last rows,
repeats first and then by falling step, so that the box walks its source in ascending order.
"""

from collections.abc import Iterator

import numpy as np

from tilepad.jit import inline, kernel
from tilepad.limits import MAX_PIECES, check_limit
from tilepad.views.boxes import (
    COUNT,
    HEAD,
    OFFSET,
    OWNER,
    PITCH,
    PLACE,
    START,
    STEP,
    TAG,
    Boxes,
    Ints,
    advance,
    copy_box,
    copy_row,
    in_chunks,
    ints,
    join,
    repeat_rows,
    reverse,
    set_row,
    widened,
)
from tilepad.views.nodes import Shape, row_major_strides

_SPENT = -1  # The offset of a box on the stack that has nothing left.


def flatten(rectangles: Boxes, shape: Shape) -> Boxes:
    """Tidy flat boxes for rectangles of `shape`."""
    return tidy(_flatten(rectangles, ints(row_major_strides(shape))))


def tidy(boxes: Boxes) -> Boxes:
    """Tidy flat boxes, and join plain stretches that follow one another. Overwrites `boxes`."""
    boxes = widened(boxes, max(2, boxes.shape[1]))
    return boxes[: _tidy(boxes)]


def swap_sides(boxes: Boxes) -> Boxes:
    """Tidy flat boxes that go the other way: from the destination to the source."""
    swapped = boxes.copy()
    swapped[:, HEAD, OFFSET], swapped[:, HEAD, PLACE] = (
        boxes[:, HEAD, PLACE],
        boxes[:, HEAD, OFFSET],
    )
    swapped[:, 1:, STEP], swapped[:, 1:, PITCH] = boxes[:, 1:, PITCH], boxes[:, 1:, STEP]
    return tidy(swapped)


def source_side(boxes: Boxes) -> Boxes:
    """Tidy flat boxes of the same elements, each placed at its own index."""
    own = boxes.copy()
    own[:, HEAD, PLACE], own[:, 1:, PITCH] = boxes[:, HEAD, OFFSET], boxes[:, 1:, STEP]
    return tidy(own)


def unflatten(boxes: Boxes, shape: Shape) -> Iterator[Boxes]:
    """Rectangles of `shape`, in chunks, that cover tidy flat boxes.

    . . a a a       An interval becomes a partial row,
    b b b b b       some whole rows,
    b b b b b
    c c . . .       and another partial row.
    """
    rows = 1 + len(shape) + repeat_rows(boxes)
    return in_chunks(_unflatten, boxes, rows, ints(shape), ints(row_major_strides(shape)))


def unflatten_all(boxes: Boxes, shape: Shape) -> Boxes:
    """The same in one array, unless they are too many."""
    chunks, count = [], 0
    for chunk in unflatten(boxes, shape):
        chunks.append(chunk)
        check_limit(count := count + len(chunk), MAX_PIECES, "pieces in the mapping of a view")
    return join(chunks)


@kernel
def _flatten(rectangles: Boxes, strides: Ints) -> Boxes:
    out = np.empty_like(rectangles)
    for i in range(len(out)):
        copy_box(rectangles, i, out, i)
        out[i, HEAD, OFFSET] = out[i, HEAD, OWNER] = 0
        for axis in range(len(strides)):
            out[i, HEAD, OFFSET] += out[i, 1 + axis, START] * strides[axis]
            out[i, 1 + axis, STEP] *= strides[axis]
    return out


@kernel
def _tidy(boxes: Boxes) -> int:
    last = boxes.shape[1] - 1
    kept = 0
    after_stretch = False
    for i in range(len(boxes)):
        first = _sort_rows(boxes, i)
        first = _merge_rows(boxes, i, first)
        if first > last:
            set_row(boxes, i, last, 0, 1, 1, 1)
        is_stretch = first >= last and boxes[i, last, STEP] == 1 and boxes[i, last, PITCH] == 1
        if is_stretch and after_stretch and _follows(boxes, kept - 1, i):
            boxes[kept - 1, last, COUNT] += boxes[i, last, COUNT]
        else:
            if kept < i:
                copy_box(boxes, i, boxes, kept)
            kept += 1
        after_stretch = is_stretch
    return kept


@inline
def _sort_rows(boxes: Boxes, i: int) -> int:
    """Insertion-sort the dimensions longer than 1 into the last rows. Returns the first."""
    end = first = int(boxes.shape[1])
    for row in range(end - 1, 0, -1):
        if boxes[i, row, COUNT] == 1:
            continue
        if boxes[i, row, STEP] < 0 or (boxes[i, row, STEP] == 0 and boxes[i, row, PITCH] < 0):
            reverse(boxes, i, row)
        count, step, pitch = boxes[i, row, COUNT], boxes[i, row, STEP], boxes[i, row, PITCH]
        first -= 1
        to = first
        while to + 1 < end and _is_inside(step, pitch, boxes, i, to + 1):
            copy_row(boxes, i, to + 1, boxes, i, to)
            to += 1
        set_row(boxes, i, to, 0, count, step, pitch)
    return first


@inline
def _is_inside(step: int, pitch: int, boxes: Boxes, i: int, row: int) -> bool:
    if boxes[i, row, STEP] == 0:
        return bool(step != 0 or pitch < boxes[i, row, PITCH])
    return bool(0 < step < boxes[i, row, STEP])


@inline
def _merge_rows(boxes: Boxes, i: int, first: int) -> int:
    """Fold each dimension that only continues the next into it. Returns the first row left."""
    to = int(boxes.shape[1])
    for row in range(to - 1, first - 1, -1):
        if (
            to < boxes.shape[1]
            and boxes[i, row, STEP] == boxes[i, to, COUNT] * boxes[i, to, STEP]
            and boxes[i, row, PITCH] == boxes[i, to, COUNT] * boxes[i, to, PITCH]
        ):
            boxes[i, to, COUNT] *= boxes[i, row, COUNT]
        else:
            to -= 1
            copy_row(boxes, i, row, boxes, i, to)
    for row in range(1, to):
        set_row(boxes, i, row, 0, 1, 0, 0)
    return to


@inline
def _follows(boxes: Boxes, i: int, j: int) -> bool:
    length = boxes[i, boxes.shape[1] - 1, COUNT]
    return bool(
        boxes[j, HEAD, TAG] == boxes[i, HEAD, TAG]
        and boxes[j, HEAD, OWNER] == boxes[i, HEAD, OWNER]
        and boxes[j, HEAD, OFFSET] == boxes[i, HEAD, OFFSET] + length
        and boxes[j, HEAD, PLACE] == boxes[i, HEAD, PLACE] + length
    )


@kernel
def _unflatten(boxes: Boxes, out: Boxes, shape: Ints, strides: Ints) -> tuple[int, int]:
    # A box that is no rectangle gives up its first part, which goes on the stack above the rest.
    # It may gain a row for each axis, and `START` holds the axis that a row moves along.
    spare = len(shape)
    rows = boxes.shape[1] + spare
    stack = np.empty((4 * rows, rows, 4), np.int64)
    made = 0
    for i in range(len(boxes)):
        before = made
        copy_row(boxes, i, HEAD, stack, 0, HEAD)
        for row in range(1, rows):
            if row <= spare:
                set_row(stack, 0, row, 0, 1, 0, 0)
            else:
                copy_row(boxes, i, row - spare, stack, 0, row)
                stack[0, row, START] = _axis_of(stack[0, row, STEP], shape, strides)
        top = 0
        while top >= 0:
            if stack[top, HEAD, OFFSET] == _SPENT:
                top -= 1
            elif _split(stack, top, shape, strides):
                top += 1
            elif made == len(out):
                return i, before
            else:
                _write_rectangle(stack, top, out, made, shape, strides)
                made += 1
                top -= 1
    return len(boxes), made


@inline
def _axis_of(step: int, shape: Ints, strides: Ints) -> int:
    for axis in range(len(shape)):
        if shape[axis] > 1 and step >= strides[axis] and step % strides[axis] == 0:
            return axis
    return 0


@inline
def _split(stack: Boxes, top: int, shape: Ints, strides: Ints) -> bool:
    """Find the outermost dimension that leaves its axis, and push the part before it does."""
    for row in range(1, stack.shape[1]):
        count = stack[top, row, COUNT]
        if count == 1 or stack[top, row, STEP] == 0:
            continue
        axis = stack[top, row, START]
        step = stack[top, row, STEP] // strides[axis]
        at = stack[top, HEAD, OFFSET] // strides[axis] % shape[axis]
        fit = (shape[axis] - 1 - at) // step + 1
        laps = count // fit if fit * step == shape[axis] else 1
        for inner in range(row + 1, stack.shape[1]):
            if stack[top, inner, COUNT] > 1 and stack[top, inner, START] == axis:
                fit = laps = 1
        if fit >= count:
            continue
        copy_box(stack, top, stack, top + 1)
        stack[top + 1, row, COUNT] = fit
        if laps > 1:  # Whole laps of this axis are one more dimension, on the axis outside it.
            for outer in range(1, row - 1):
                copy_row(stack, top + 1, outer + 1, stack, top + 1, outer)
            lap_step, lap_pitch = fit * stack[top, row, STEP], fit * stack[top, row, PITCH]
            lap_axis = _axis_of(lap_step, shape, strides)
            set_row(stack, top + 1, row - 1, lap_axis, laps, lap_step, lap_pitch)
        advance(stack, top, row, fit * laps)
        if fit * laps == count:
            stack[top, HEAD, OFFSET] = _SPENT
        return True
    return False


@inline
def _write_rectangle(
    stack: Boxes, top: int, out: Boxes, j: int, shape: Ints, strides: Ints
) -> None:
    copy_row(stack, top, HEAD, out, j, HEAD)
    for axis in range(len(shape)):
        start = stack[top, HEAD, OFFSET] // strides[axis] % shape[axis]
        set_row(out, j, 1 + axis, start, 1, 1, 0)
    extra = 1 + len(shape)
    for row in range(extra, out.shape[1]):
        set_row(out, j, row, 0, 1, 0, 0)
    for row in range(1, stack.shape[1]):
        axis, count, step = stack[top, row, START], stack[top, row, COUNT], stack[top, row, STEP]
        if count > 1 and step == 0:
            set_row(out, j, extra, 0, count, 0, stack[top, row, PITCH])
            extra += 1
        elif count > 1:
            start = out[j, 1 + axis, START]
            set_row(out, j, 1 + axis, start, count, step // strides[axis], stack[top, row, PITCH])
