"""Storage worth trying for a tensor, as the ops that use it suggest."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import attrs

from tilepad.graph import Tensor
from tilepad.mapping import Blocks, Linear, Planned, Stored
from tilepad.mapping.storage import Storage, storage_of
from tilepad.planning.placement import Placement
from tilepad.primitives.contraction import Contraction
from tilepad.primitives.convolution import Convolution
from tilepad.primitives.elementwise import Pointwise
from tilepad.primitives.map_blocks import MapBlocks
from tilepad.primitives.pool import Pool
from tilepad.primitives.stencil import Stencil
from tilepad.program import Op, Operand, buffers_of
from tilepad.views.nodes import Shape, Strided, is_plain, low_widths, unpadded
from tilepad.views.shifts import shift_of
from tilepad_simulator.costs import per_vector

_ROW_BYTES = (4, 8, 16)  # A word, a vector, and what the quickest kernels take at once.
_GROUP_BYTES = 32  # Of channels, which the matrix unit takes at once.
_WIDEST_HALO = 8

Wish: TypeAlias = dict[Tensor, Storage]
"""A storage for each of some tensors, to be tried at once."""


def storage_in(placement: Placement, x: Tensor | Operand) -> Storage:
    return placement.layouts(buffers_of(x)).storage_of(x.view)


def stored_like(storage: Storage, tiles: Any) -> Any:
    """`tiles`, in a `Stored` with only the arguments that `storage` needs; or bare, if none."""
    halo = storage.halo if any(storage.halo) and not isinstance(tiles, Linear) else None
    stored = Stored(
        tiles,
        order=None if storage.order == tuple(sorted(storage.order)) else storage.order,
        group=storage.group,
        multiples={axis: m for axis, m in enumerate(storage.multiples) if m > 1},
        halo=halo,
    )
    is_bare = isinstance(tiles, Linear | Blocks) and stored == Stored(tiles)
    return tiles if is_bare else stored


def stored_anew(placement: Placement, x: Tensor, mapping: object, storage: Storage) -> Any:
    """A mapping that changes the storage of `x`, which has `mapping`, and keeps its tiles if it can."""
    tiles = mapping.mapping if isinstance(mapping, Stored) else mapping
    if placement.program.is_planned(*buffers_of(x)):
        tiles = Planned()
    elif not isinstance(tiles, Linear | Blocks):
        tiles = placement.snapshot(x.view, anchored=True)
        # Stretches of one order are crumbs in another, so they are cut afresh.
        if not tiles.layout.is_blocks and len(tiles.layout.tiles) > 1:
            tiles = Linear()
    return stored_like(storage, Blocks() if any(storage.halo) and tiles == Linear() else tiles)


def with_padded_rows(placement: Placement, tensors: Sequence[Tensor]) -> Iterator[Wish]:
    """Rows that start on words, and on vectors, where they do not yet."""
    for size_bytes in _ROW_BYTES:
        wish = {}
        for x in tensors:
            now, unit = storage_in(placement, x), max(1, size_bytes // x.dtype.itemsize)
            axis = now.innermost
            if axis is not None and now.shape[axis] < x.size and now.lengths[axis] % unit:
                multiples = tuple(unit if a == axis else m for a, m in enumerate(now.multiples))
                wish[x] = attrs.evolve(now, multiples=multiples)
        yield wish


def wanted_by(op: Op, place: int, x: Tensor, placement: Placement) -> Iterator[Storage]:
    """For `x`, which lies beneath the operand at `place` among the op's inputs and outputs."""
    operands = op.inputs + op.outputs
    axes = axes_beneath(operands[place], x)
    if axes is None:
        return
    # The order of what is on the other side of the op, so that nothing is transposed.
    for other in op.outputs if place < len(op.inputs) else op.inputs:
        if other.shape == operands[place].shape and set(buffers_of(other)) <= set(op.buffers):
            order = storage_in(placement, other).inner_order
            yield Storage.in_order(x.shape, [axes[axis] for axis in order])
    if (along := vector_axis(op, place)) is not None:
        axis = axes[along]
        last = Storage.in_order(x.shape, [*(a for a in range(x.ndim) if a != axis), axis])
        lanes = per_vector(placement.target, x.dtype.itemsize)
        yield last
        yield attrs.evolve(last, multiples=tuple(lanes if a == axis else 1 for a in range(x.ndim)))
        yield in_groups(last, axis, x.dtype.itemsize)


def in_groups(storage: Storage, axis: int, itemsize: int) -> Storage:
    """Row-major, with groups of an axis innermost; unless that is too short to have several."""
    members = _GROUP_BYTES // itemsize
    if storage.shape[axis] <= members:
        return storage
    return attrs.evolve(storage, order=tuple(sorted(storage.order)), group=(axis, members))


def spans_of(op: Op) -> Shape | None:
    """If it has a window: how far that spans along each axis."""
    if isinstance(op.primitive, Stencil):
        return op.primitive.weights.shape
    if isinstance(op.primitive, MapBlocks):
        return tuple(2 * width + 1 for width in op.primitive.halo)
    if isinstance(op.primitive, Pool | Convolution):
        return (1,) * (op.inputs[0].ndim - op.primitive.window.rank) + op.primitive.window.spans
    return None


def halo_for(op: Op, place: int, x: Tensor) -> Shape | None:
    """Ghost cells for what an op reads of `x`, beneath an input, round the blocks of its result."""
    spans, operand = spans_of(op), op.inputs[place]
    if isinstance(op.primitive, Pointwise):
        widths = shifts_of(operand)
        return widths if any(widths) and len(widths) == x.ndim else None
    if not spans or (place and not isinstance(op.primitive, MapBlocks)):
        return None
    spans, axes = spans[len(spans) - operand.ndim :], axes_beneath(operand, x)
    if axes is None or max(spans, default=1) == 1:
        return None
    # With no pad, the result's blocks are at best centred on those of `x`.
    pads = zip(spans, low_widths(operand.view), strict=True)
    widths = tuple(min(span - 1, max(low, span // 2)) for span, low in pads)
    return tuple(widths[axes.index(axis)] for axis in range(x.ndim))


def shifts_of(x: Operand) -> Shape:
    """How far along each axis a roll or a slice is from the middle of its source, if that is near."""
    view, shifts = x.view, shift_of(x.view)
    if not any(shifts) and isinstance(view, Strided) and is_plain(view) and not view.counters:
        spare = (view.child.shape[axis] - n for axis, n in zip(view.axes, view.shape, strict=True))
        shifts = tuple(view.origin[a] - n // 2 for a, n in zip(view.axes, spare, strict=True))
    return tuple(abs(shift) if abs(shift) <= _WIDEST_HALO else 0 for shift in shifts)


def vector_axis(op: Op, place: int) -> int | None:
    if isinstance(op.primitive, Contraction) and place < 2:
        return op.primitive.vector_axes(op)[place]
    return op.primitive.channel_axis(op) if isinstance(op.primitive, Pool) else None


def axes_beneath(operand: Operand, x: Tensor) -> Shape | None:
    """For each axis of a padded, sliced or transposed view of `x`, which that is of `x`."""
    view = unpadded(operand.view)
    order = storage_of(view, lambda buffer: None).order
    if len(order) != x.ndim or any(view.shape[a] > n for a, n in zip(order, x.shape, strict=True)):
        return None
    return tuple(map(order.index, range(x.ndim)))
