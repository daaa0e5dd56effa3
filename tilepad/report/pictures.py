"""Small pictures of how an op's operands and results lie on the tiles."""

import collections
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from tilepad.compiler.sites import stages_of
from tilepad.dtypes import Array
from tilepad.mapping import TileMapping
from tilepad.mapping.layout import FILLED
from tilepad.program import Kind, Layouts, Op
from tilepad.report.details import MARKS, Picture
from tilepad.report.owed import without_halos
from tilepad.report.planes import Elements, Plane, Slots, beneath
from tilepad.report.step import pack
from tilepad.views.boxes import COUNT, HEAD, START, STEP, TAG, Boxes, Ints, ints
from tilepad.views.nodes import View, unpadded

_MOST_CELLS = 48
"""Along each side of a picture."""
_NEAR = 3
"""The cells that a window keeps on each side of an edge."""
_SEARCHED = 512
"""How far from each end of an axis a window looks for edges."""
_CELLS_AT_ONCE = 1 << 20

Reads = dict[View, list[Boxes]]
"""Rectangles of views, tagged with the tiles that read them."""


def halo_reads(op: Op, layouts: Layouts, plan: Any) -> tuple[Reads, Reads]:
    """What tiles read, and what they would if the op had no halos. Nothing, if it has none."""
    if not (bare := without_halos(op)):
        return {}, {}
    return _reads(op, layouts, plan), _reads(attrs.evolve(op, primitive=bare), layouts, plan)


def _reads(op: Op, layouts: Layouts, plan: Any) -> Reads:
    found: Reads = collections.defaultdict(list)
    for stage in stages_of(op, layouts, plan)[0]:
        for read in (read for work in stage.work for read in work.reads):
            found[read[0]].append(read[1])
    return found


def picture_of(view: View, layouts: Layouts, reads: Sequence[Sequence[Boxes]]) -> Picture:
    """`reads` are of this view: with the op's halos, and without them."""

    def tiles_at(indices: Ints) -> Ints:
        tiles = np.full(indices.shape, FILLED)
        for buffer, cells, own in beneath(view, indices):
            if buffer.kind is not Kind.HOST:
                tiles.flat[cells] = layouts[buffer].tiles_at(own)
        return tiles.clip(FILLED)

    # Padded axes come first. Windows slide along the last axes, so those come next.
    shape, inner = view.shape, unpadded(view).shape
    has_halos = bool(reads[0])
    ranks = [(n > m, n > 1 if has_halos else n) for n, m in zip(shape, inner, strict=True)]
    plane = Elements.plane_of(shape, None, [1 + sorted(ranks).index(rank) for rank in ranks])
    elements = Elements(plane, tiles_at, view)
    rows, columns = _picks(elements, has_thin_marks=has_halos or shape != inner)
    tiles, marks = elements.cells(rows, columns)
    if has_halos and shape:
        places = np.unravel_index(plane.indices(rows, columns).ravel(), shape)
        more, fewer = (_fetches(boxes, ints(places), tiles.ravel()) for boxes in reads)
        marks["halo"] = (more > fewer).reshape(tiles.shape) & (tiles >= 0)
    return _picture(plane, rows, columns, tiles, marks)


def storage_picture_of(mapping: TileMapping) -> Picture | None:
    """If it has slack or ghost cells."""
    if not (mapping.layout.storage and mapping.layout.storage.has_gaps and mapping.layout.slots):
        return None
    slots = Slots.of(mapping, None)
    rows, columns = _picks(slots, has_thin_marks=True)
    return _picture(slots.plane, rows, columns, *slots.cells(rows, columns))


def _picks(chart: Elements | Slots, *, has_thin_marks: bool) -> tuple[Ints, Ints]:
    """The rows and columns to show. Even samples would miss thin marks, which lie along edges."""
    plane = chart.plane
    down, across = (
        _window(chart, axis)
        if has_thin_marks and plane.shape[axis] > _MOST_CELLS
        else plane.samples(axis, _MOST_CELLS)
        for axis in (plane.down, plane.across)
    )
    return down, across


def _window(chart: Elements | Slots, axis: int) -> Ints:
    """The two ends of an axis, with the middles of long runs of like cells left out."""
    plane, length = chart.plane, chart.plane.shape[axis]
    end = np.arange(min(length, _SEARCHED))
    line = np.union1d(end, length - 1 - end)
    picks = (line if a == axis else ints([plane.through[a]]) for a in (plane.down, plane.across))
    tiles, marks = chart.cells(*picks)
    cells = ints([tiles, *marks.values()]).reshape(-1, len(line))
    changes = line[1:][np.diff(cells).any(axis=0) & (np.diff(line) == 1)]
    edges = np.concatenate([[0], changes, [length]])
    near = np.add.outer(edges, np.arange(-_NEAR, _NEAR)).clip(0, length - 1)
    kept, half = np.union1d(near, (edges[:-1] + edges[1:]) // 2), _MOST_CELLS // 2
    if len(kept) < _MOST_CELLS:  # There is room to show more of the middles.
        return ints(np.union1d(kept, plane.samples(axis, _MOST_CELLS - len(kept))))
    return ints(np.union1d(kept[:half], kept[-half:]))


def _fetches(reads: Sequence[Boxes], places: Ints, owners: Ints) -> Ints:
    """For some elements, whose `places` have a row an axis: how often other tiles read them."""
    counts = np.zeros(len(owners), np.int64)
    along = [np.unique(each, return_inverse=True) for each in places]
    for boxes in reads:
        holds = [_holds(boxes[:, 1 + axis], indices) for axis, (indices, _) in enumerate(along)]
        near = np.flatnonzero(np.all([each.any(axis=1) for each in holds], axis=0))
        for some in np.array_split(near, 1 + len(near) * len(owners) // _CELLS_AT_ONCE):
            is_fetched = boxes[some, HEAD, TAG][:, None] != owners
            for each, (indices, cells) in zip(holds, along, strict=True):
                if len(indices) > 1:
                    is_fetched &= each[some][:, cells]
            counts += is_fetched.sum(axis=0)
    return counts


def _holds(rows: Ints, indices: Ints) -> Array:
    """By rectangle and index: whether its row for one axis covers the index."""
    taken, rest = np.divmod(indices - rows[:, [START]], np.where(rows == 0, 1, rows)[:, [STEP]])
    return np.asarray((rest == 0) & (taken >= 0) & (taken < rows[:, [COUNT]]))


def _picture(
    plane: Plane, rows: Ints, columns: Ints, tiles: Ints, marks: dict[str, Array]
) -> Picture:
    row_label, column_label = plane.labels
    return Picture(
        rows=tuple(rows.tolist()),
        columns=tuple(columns.tolist()),
        row_label=row_label,
        column_label=column_label,
        packed_tiles=pack(tiles.clip(FILLED).ravel() + 1),
        packed_marks=pack(ints(sum(m << MARKS.index(name) for name, m in marks.items())).ravel()),
    )
