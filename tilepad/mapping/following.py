"""The layout of a view, from those of its sources; and the same tiles under another storage."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from tilepad.errors import MappingError
from tilepad.limits import MAX_PIECES, check_limit
from tilepad.mapping import assemble
from tilepad.mapping.layout import ALIGNMENT, Layout
from tilepad.mapping.locate import in_slots, places_by_tile
from tilepad.mapping.storage import Storage, storage_of
from tilepad.views import flat, nodes
from tilepad.views.boxes import HEAD, PLACE, Boxes, Ints, ints, join
from tilepad.views.nodes import Leaf, Shape, Strided, View
from tilepad.views.resolve import resolve_whole


def layout_of(view: View, layouts: Mapping[Any, Layout], storage: Storage | None = None) -> Layout:
    """Each element is on the tile of the view's own. They lie as its do, unless `storage` is given."""
    own = storage or storage_of(
        view, lambda source: (source in layouts and layouts[source].storage) or None
    )
    if not storage and isinstance(view, Strided) and isinstance(view.child, Leaf):
        source = layouts[view.child.source]
        if source.storage and _is_transpose_of(view, source.storage.shape) and not any(own.halo):
            return attrs.evolve(source, storage=own)  # The same space, so slack stays where it is.
    if any(own.halo):
        tiles = layout_of(view, layouts, Storage.in_order(view.shape))
        if ghosted := _with_ghosts(tiles, own):
            return ghosted
        if storage:
            raise MappingError(
                "the ghost cells of halo= need one block a tile, in a grid, as Blocks() gives"
            )
        own = attrs.evolve(own, halo=(0,) * len(view.shape), blocks=())
    return _in_space(own.spread(view), layouts, own)


def with_storage(layout: Layout, storage: Storage) -> Layout:
    """The same tiles, with another storage."""
    if not layout.slots or (layout.storage == storage if layout.storage else storage.is_row_major):
        return layout
    check_limit(len(layout.tiles), MAX_PIECES, "blocks or intervals in a mapping that is Stored")
    return layout_of(nodes.leaf(layout, storage.shape), {layout: layout}, storage)


def repainted(layout: Layout, shape: Shape, layers: Sequence[Boxes]) -> Layout:
    """The same storage, with flat boxes of the tensor moved to the tiles that tag them.

    They are painted over the space, where the cells are few, whatever the order of the axes.
    """
    if not (storage := layout.storage):
        return assemble.painted(shape, [layout.flat_cells(), *layers])
    space = attrs.evolve(layout, storage=None)
    slots = (batch for layer in layers for batch in in_slots(layer, storage))
    painted = assemble.painted(space.shape, [space.flat_cells(), *slots])
    painted = attrs.evolve(painted, storage=storage)
    whole = nodes.leaf(painted, storage.shape)  # Slack and ghost cells then follow their elements.
    return layout_of(whole, {painted: painted}, attrs.evolve(storage, blocks=()))


def stored_as(space: Layout, storage: Storage) -> Layout:
    """The layout of a tensor, from that of its storage's space."""
    if storage.is_row_major:
        return assemble.canonical(storage.shape, space) if space.is_blocks else space
    return attrs.evolve(space, storage=storage)


def grid_in(storage: Storage, cuts: Sequence[Ints], tiles: Ints) -> Layout:
    """As `assemble.from_grid`, under a storage with no groups or ghost cells."""
    table = tiles.reshape([len(axis_cuts) - 1 for axis_cuts in cuts]).transpose(storage.order)
    ends = zip(cuts, storage.shape, storage.lengths, strict=True)
    grown = [np.where(axis_cuts == end, length, axis_cuts) for axis_cuts, end, length in ends]
    space_cuts = [grown[axis] for axis in storage.order]
    return stored_as(assemble.from_grid(storage.space_shape, space_cuts, table.ravel()), storage)


def bringing_storage(layout: Layout, view: View) -> Layout:
    """A view's layout with its storage spelt out, so that it sets that of the buffer beneath."""
    if layout.storage or isinstance(view, Leaf) or not view.size:
        return layout
    return attrs.evolve(layout, storage=Storage.in_order(view.shape))


def pieces_of(view: View, layouts: Mapping[Any, Layout]) -> Boxes:
    """Flat boxes of the view that each lie on one tile, tagged with it and placed at addresses."""
    pieces = []
    first_addresses: dict[Any, int] = {}
    total = count = 0
    for source, boxes in resolve_whole(view):
        if source not in first_addresses:  # No two sources are next to each other.
            first_addresses[source], total = total, total + layouts[source].extent + ALIGNMENT
        for chunk in places_by_tile(boxes, layouts[source]):
            chunk[:, HEAD, PLACE] += first_addresses[source]
            pieces.append(chunk)
            count += len(chunk)
            check_limit(count, MAX_PIECES, "pieces in the mapping of a view")
    return flat.tidy(join(pieces))


def _is_transpose_of(view: Strided, shape: Shape) -> bool:
    is_whole = view.child.shape == shape and view.size == view.child.size
    return is_whole and nodes.is_plain(view)


def _in_space(space: View, layouts: Mapping[Any, Layout], storage: Storage) -> Layout:
    shape = storage.shape if storage.is_row_major else space.shape
    if isinstance(space, Leaf) and not layouts[space.source].storage:
        cells = assemble.canonical(shape, layouts[space.source])
    else:
        cells = assemble.from_cover(shape, pieces_of(space, layouts))
    return cells if storage.is_row_major else attrs.evolve(cells, storage=storage)


def _with_ghosts(tiles: Layout, storage: Storage) -> Layout | None:
    """None unless the tiles hold one block each."""
    grid = assemble.find_grid(storage.shape, [tiles.flat_cells()], int(tiles.tiles.max()))
    if grid is None or not tiles.is_stored:
        return None
    storage = attrs.evolve(storage, blocks=tuple(tuple(cuts[:-1].tolist()) for cuts in grid.cuts))
    cuts = [
        np.append(ints(starts) + 2 * width * np.arange(len(starts)), length)
        for starts, width, length in zip(storage.blocks, storage.halo, storage.lengths, strict=True)
    ]
    grown = assemble.from_grid(storage.lengths, cuts, grid.tiles)
    return _in_space(storage.spread(nodes.leaf(grown, storage.lengths)), {grown: grown}, storage)
