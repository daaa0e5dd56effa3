"""From rectangles of a view to flat boxes of the sources beneath it.

Rectangles are pushed down the nodes, deepest view first, so that a node which several others
share is visited once, a node that no rectangle reaches is never visited, and nothing recurses.
"""

import heapq
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from tilepad.jit import kernel
from tilepad.views import flat
from tilepad.views.boxes import (
    COUNT,
    HEAD,
    PITCH,
    PLACE,
    START,
    STEP,
    TAG,
    Boxes,
    Ints,
    bisect,
    copy_box,
    copy_row,
    halves,
    ints,
    join,
    repeat_rows,
    reverse,
    set_row,
    whole,
)
from tilepad.views.nodes import NEW, Concat, Leaf, Reshaped, Strided, View, still_parts

Query: TypeAlias = tuple[View, Boxes]
"""Rectangles of a view."""

_MOST_ROWS = 1 << 20  # 32 MB of boxes from one node.
_FEW_BOXES = 64  # What so few do says little about others.


class _TooManyBoxesError(Exception):
    pass


def resolve(queries: Sequence[Query]) -> Iterator[tuple[Any, Boxes]]:
    """Yield each source beneath the queries, with tidy flat boxes of it.

    Queries that shatter into too many boxes are answered in parts, so a source may come more than
    once. No part has a lower tag than one before it.
    """
    pending = [[query for query in queries if len(query[1])]]
    too_many = math.inf
    while pending:
        part = pending.pop()
        count = sum(len(boxes) for _, boxes in part)
        if count > 1 and 3 * count > 2 * too_many:  # One about as large has failed.
            pending += reversed(_halves(part))
            continue
        try:
            found = _push_down(part)
        except _TooManyBoxesError:
            pending += reversed(_halves(part))
            too_many = count if count > _FEW_BOXES else too_many
        else:
            for source, batches in found.items():
                yield source, batches[0] if len(batches) == 1 else flat.tidy(join(batches))


def resolve_whole(view: View) -> Iterator[tuple[Any, Boxes]]:
    """Resolve all of a view. The places are its row-major indices."""
    return resolve([(view, whole(view.shape))])


def sources(view: View) -> list[Any]:
    """The sources that hold at least one element of the view; or, if it moves, that may."""
    beneath = view
    while isinstance(beneath, Strided | Reshaped):
        beneath = beneath.child
    if isinstance(beneath, Leaf):
        return [beneath.source] if view.size else []
    if view.counters and view.size:
        return list(dict.fromkeys(source for part in still_parts(view) for source in sources(part)))
    return list(dict.fromkeys(source for source, _ in resolve_whole(view)))


def _push_down(queries: Sequence[Query]) -> dict[Hashable, list[Boxes]]:
    found: dict[Hashable, list[Boxes]] = {}
    waiting: dict[View, list[Boxes]] = {}
    deepest_first: list[tuple[int, int, View]] = []
    arrivals = itertools.count()
    while True:
        for view, boxes in queries:
            if len(boxes) * boxes.shape[1] > _MOST_ROWS and not isinstance(view, Leaf):
                raise _TooManyBoxesError
            if view not in waiting:
                heapq.heappush(deepest_first, (-view.depth, next(arrivals), view))
            waiting.setdefault(view, []).append(boxes)
        if not deepest_first:
            return found
        view = heapq.heappop(deepest_first)[-1]
        boxes = join(waiting.pop(view))
        if isinstance(view, Leaf):
            found.setdefault(view.source, []).append(flat.flatten(boxes, view.shape))
            queries = []
        else:
            queries = step_down(view, boxes)


def step_down(view: View, boxes: Boxes) -> list[Query]:
    if isinstance(view, Strided):
        new = sum(axis == NEW and n > 1 for axis, n in zip(view.axes, view.shape, strict=True))
        moves = ints(view.origin), ints(view.axes), ints(view.steps)
        return [(view.child, _through_strided(boxes, *moves, new))]
    if isinstance(view, Concat):
        pieces, ends = _through_concat(boxes, 1 + view.axis, ints(view.bounds))
        spans = zip(view.parts, itertools.pairwise(ends.tolist()), strict=True)
        return [(part, pieces[start:stop]) for part, (start, stop) in spans if start < stop]
    assert isinstance(view, Reshaped)
    chunks, rows = [], 0
    for chunk in flat.unflatten(flat.flatten(boxes, view.shape), view.child.shape):
        chunks.append(chunk)
        rows += len(chunk) * chunk.shape[1]
        if rows > _MOST_ROWS:
            raise _TooManyBoxesError
    return [(view.child, join(chunks))]


def _halves(queries: list[Query]) -> tuple[list[Query], list[Query]]:
    tags = np.unique(np.concatenate([boxes[:, HEAD, TAG] for _, boxes in queries]))
    if len(tags) > 1:
        masks = [
            (view, boxes, boxes[:, HEAD, TAG] < tags[len(tags) // 2]) for view, boxes in queries
        ]
        return (
            [(view, boxes[low]) for view, boxes, low in masks if low.any()],
            [(view, boxes[~low]) for view, boxes, low in masks if not low.all()],
        )
    if len(queries) > 1:
        return queries[: len(queries) // 2], queries[len(queries) // 2 :]
    view, boxes = queries[0]
    first, second = halves(boxes)
    return [(view, first)], [(view, second)]


@kernel
def _through_strided(boxes: Boxes, origin: Ints, axes: Ints, steps: Ints, new: int) -> Boxes:
    out = np.empty((len(boxes), 1 + len(origin) + repeat_rows(boxes) + new, 4), np.int64)
    for i in range(len(boxes)):
        copy_row(boxes, i, HEAD, out, i, HEAD)
        for axis in range(len(origin)):
            set_row(out, i, 1 + axis, origin[axis], 1, 1, 0)
        extra = 1 + len(origin)
        for row in range(1, boxes.shape[1]):
            count, pitch = boxes[i, row, COUNT], boxes[i, row, PITCH]
            if row <= len(axes) and axes[row - 1] != NEW:
                axis, step = axes[row - 1], steps[row - 1]
                start = origin[axis] + boxes[i, row, START] * step
                step = step * boxes[i, row, STEP] if count > 1 else 1
                set_row(out, i, 1 + axis, start, count, step, pitch)
            elif count > 1:
                set_row(out, i, extra, 0, count, 0, pitch)
                extra += 1
        for row in range(extra, out.shape[1]):
            set_row(out, i, row, 0, 1, 0, 0)
    return out


@kernel
def _through_concat(boxes: Boxes, row: int, bounds: Ints) -> tuple[Boxes, Ints]:
    """Cut at the bounds. The pieces of part p, in its own indices, are ends[p] to ends[p + 1]."""
    parts = len(bounds) - 1
    ends = np.zeros(parts + 2, np.int64)
    out = boxes
    for writing in range(2):  # A counting sort: first the sizes, and then the pieces.
        for i in range(len(boxes)):
            count, step = boxes[i, row, COUNT], abs(boxes[i, row, STEP])
            lowest = boxes[i, row, START] + min(0, (count - 1) * boxes[i, row, STEP])
            done = 0
            while done < count:
                at = lowest + done * step
                part = bisect(bounds, 0, parts, at)
                inside = min(count - done, (bounds[part + 1] - 1 - at) // step + 1)
                if writing:
                    j = ends[part + 1]
                    copy_box(boxes, i, out, j)
                    if out[j, row, STEP] < 0:
                        reverse(out, j, row)
                    out[j, HEAD, PLACE] += done * out[j, row, PITCH]
                    set_row(out, j, row, at - bounds[part], inside, step, out[j, row, PITCH])
                ends[part + 2 - writing] += 1
                done += inside
        if not writing:
            for part in range(parts):
                ends[part + 2] += ends[part + 1]
            out = np.empty((ends[parts + 1], boxes.shape[1], 4), np.int64)
    return out, ends[: parts + 1]
