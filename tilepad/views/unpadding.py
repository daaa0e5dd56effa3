"""Reads of a view, as they would be if no Padder had added to it. Only for costing."""

from collections.abc import Sequence

import numpy as np

from tilepad.views import flat
from tilepad.views.boxes import COUNT, HEAD, PITCH, PLACE, START, STEP, Boxes, Ints
from tilepad.views.nodes import Concat, Reshaped
from tilepad.views.resolve import Query, step_down


def without_padding(queries: Sequence[Query], *, closes_up: bool) -> list[Query]:
    """Rectangles of the views beneath, which hold all that the queries do but for padding.

    . a b .         a b         If the destination `closes_up`, then rows that only padding kept
    . c d .   ->    c d         apart become one stretch.
    """
    found, pending = [], [*reversed(queries)]
    while pending:
        view, boxes = pending.pop()
        if not view.may_alias:  # As any join may, so no pad is beneath.
            found.append((view, boxes))
        elif isinstance(view, Concat) and view.source_part is not None:
            low, high = view.bounds[view.source_part : view.source_part + 2]
            kept = _cropped(boxes, 1 + view.axis, low, high, closes_up=closes_up)
            pending.append((view.parts[view.source_part], kept))
        elif isinstance(view, Reshaped):  # In chunks, where `step_down` would refuse so many.
            chunks = flat.unflatten(flat.flatten(boxes, view.shape), view.child.shape)
            pending += reversed([(view.child, chunk) for chunk in chunks])
        else:
            pending += reversed(step_down(view, boxes))
    return found


def _cropped(boxes: Boxes, row: int, low: int, high: int, *, closes_up: bool) -> Boxes:
    """What lies from `low` up to `high` along one axis, counted from `low`."""
    start, count, step, pitch = (boxes[:, row, field] for field in (START, COUNT, STEP, PITCH))
    ends = np.where(step > 0, [low - start, high - start], [start - high + 1, start - low + 1])
    first, stop = np.clip(-(-ends // abs(step)), 0, count)
    cropped = boxes.copy()
    cropped[:, row, START], cropped[:, row, COUNT] = start + first * step - low, stop - first
    if closes_up:
        is_cut = stop - first < count
        cropped[is_cut, 1:, PITCH] = _closed_up(cropped[is_cut], row)
    else:
        cropped[:, HEAD, PLACE] += first * pitch
    return cropped.compress(stop > first, axis=0)


def _closed_up(boxes: Boxes, row: int) -> Ints:
    """Pitches with which the rows outside `row` shrink, until the nearest leaves no gap after it."""
    pitches, pitch = boxes[:, 1:, PITCH], abs(boxes[:, row, PITCH, None])
    is_outside = (abs(pitches) > pitch) & (boxes[:, 1:, COUNT] > 1)
    nearest = abs(pitches).min(1, where=is_outside, initial=np.iinfo(np.int64).max, keepdims=True)
    return np.where(is_outside, pitches // nearest * pitch * boxes[:, row, COUNT, None], pitches)
