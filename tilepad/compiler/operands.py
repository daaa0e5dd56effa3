"""Where in a tile's memory a kernel's operand is put together.

A gathered block lies as its source does, so that stretches stay long. If the kernel needs another
axis innermost, a transposing kernel then turns the block. If the source has ghost cells with room
for the block, nothing is gathered: what the tile lacks lands round what it has.
"""

import numpy as np

from tilepad.mapping.storage import Storage
from tilepad.program import Layouts
from tilepad.program.primitive import Gather
from tilepad.views import nodes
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
    bounds,
    dense_pitches,
    ints,
    join,
)
from tilepad.views.nodes import Concat, Leaf, Strided, View
from tilepad_simulator.costs import ceil_div, transpose_cycles


def in_buffer(gather: Gather, storage: Storage, lanes: int) -> tuple[Boxes, Ints]:
    """The rectangles, placed in a buffer that starts at 0; and the length of its rows, for each."""
    boxes, order = gather.boxes.copy(), list(storage.inner_order)
    starts, counts = gather.block or (None, boxes[:, 1:, COUNT])
    lengths, pitch = _lengths(gather, counts, storage, lanes), np.ones(len(boxes), np.int64)
    for axis in reversed(order):
        boxes[:, 1 + axis, PITCH] = pitch
        pitch = pitch * lengths[:, axis]
    boxes[:, HEAD, PLACE] = (
        0 if starts is None else ((boxes[:, 1:, START] - starts) * boxes[:, 1:, PITCH]).sum(axis=1)
    )
    return boxes, ints([]) if storage.innermost is None else lengths[:, storage.innermost]


def _lengths(gather: Gather, counts: Ints, storage: Storage, lanes: int) -> Ints:
    """Those of the buffer. Its rows start on vectors, unless whole rows can come as they lie."""
    lengths, inner = counts.copy(), storage.innermost
    if inner is not None:
        row = counts[:, inner]
        is_whole = (row >= storage.shape[inner]) & (not gather.view.may_alias)
        unit = np.where(is_whole, storage.units[inner], np.where(row > 1, lanes, 1))
        unit = np.lcm(unit, lanes) if gather.vector_axis == inner else unit
        lengths[:, inner] = ceil_div(row, unit) * unit
    return lengths


def needs_turning(gather: Gather, storage: Storage) -> bool:
    axis = gather.vector_axis
    return axis is not None and storage.shape[axis] > 1 and storage.innermost != axis


def turning_cycles(gather: Gather, storage: Storage, itemsize: int, lanes: int) -> Ints:
    """For each rectangle: transposing its buffer between the stored order and the kernel's."""
    assert gather.vector_axis is not None
    counts, at = gather.boxes[:, 1:, COUNT], storage.inner_order.index(gather.vector_axis)
    outer, inner = list(storage.inner_order[:at]), list(storage.inner_order[at + 1 :])
    matrices, rows, columns = (
        counts[:, outer].prod(axis=1),
        counts[:, gather.vector_axis],
        counts[:, inner].prod(axis=1),
    )
    # With the slack of both buffers, the quick kernel may apply.
    padded = (
        ceil_div(rows, lanes) * lanes,
        _lengths(gather, counts, storage, lanes)[:, inner].prod(axis=1),
    )
    cycles = (
        transpose_cycles(itemsize, matrices, *sides, True) for sides in ((rows, columns), padded)
    )
    return ints(np.minimum(*cycles) * (rows > 1) * (columns > 1))


def in_ghost_cells(gather: Gather, layouts: Layouts) -> Boxes | None:
    """The rectangles, placed round their readers' own blocks; or None unless all have room."""
    source, axes, origin = _beneath(gather.view)
    if not isinstance(source, Leaf) or source.source not in layouts.stored:
        return None
    layout = layouts[source.source]
    storage = layout.storage
    if not storage or not any(storage.halo) or storage.group or storage.shape != source.shape:
        return None
    own = join(list(layout.regions(storage.shape)))  # One for each tile.
    tiles = gather.boxes[:, HEAD, TAG]
    own = own[np.searchsorted(own[:, HEAD, TAG], tiles).clip(max=len(own) - 1)]
    (starts, counts), (firsts, sizes) = (bounds(b, len(origin)) for b in (gather.boxes, own))
    as_stored = np.argsort(axes)
    starts, counts = (starts + origin)[:, as_stored] - firsts, counts[:, as_stored]
    has_room = (starts >= -ints(storage.halo)) & (starts + counts <= sizes + storage.halo)
    is_turned = needs_turning(gather, layouts.storage_of(gather.view))
    if is_turned or (own[:, HEAD, TAG] != tiles).any() or not has_room.all():
        return None
    slack = np.where(firsts + sizes == storage.shape, storage.slack, 0)
    order, pitches = list(storage.order), np.empty_like(sizes)
    pitches[:, order] = dense_pitches((sizes + slack + 2 * ints(storage.halo))[:, order])
    boxes = gather.boxes.copy()
    boxes[:, 1:, PITCH] = pitches[:, axes] * boxes[:, 1:, STEP]
    boxes[:, HEAD, PLACE] = own[:, HEAD, PLACE] + (starts * pitches).sum(axis=1)
    return boxes


def _beneath(view: View) -> tuple[View, Ints, Ints]:
    """The view beneath any pads, transposes and plain slices.

    With it, for each axis of this view: which of its axes that is, and where along it this starts.
    """
    axes, origin = np.arange(len(view.shape)), np.zeros(len(view.shape), np.int64)
    while True:
        if isinstance(view, Concat) and view.source_part is not None:
            origin, view = origin - ints(nodes.low_widths(view))[axes], nodes.unpadded(view)
        elif isinstance(view, Strided) and nodes.is_plain(view):
            axes = ints(view.axes)[axes]
            origin, view = origin + ints(view.origin)[axes], view.child
        else:
            return view, axes, origin
