"""One mapping as plain data: its kind, and its value."""

import math
from typing import Any

import attrs
import numpy as np

from tilepad.errors import FormatError
from tilepad.graph import Tensor, recorder_of
from tilepad.mapping import (
    BlockCyclic,
    Blocks,
    BlocksByIpu,
    Like,
    Linear,
    MappingMethod,
    Planned,
    Stored,
    TileMapping,
)
from tilepad.mapping.assemble import canonical, from_grid
from tilepad.mapping.following import with_storage
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.layout import UNMAPPED, Layout, from_intervals
from tilepad.mapping.storage import Storage
from tilepad.planning.placement import Placement
from tilepad.program import buffers_of
from tilepad.report import serial
from tilepad.views.nodes import Shape

_BY_VALUE: dict[str, type] = {
    kind.__name__: kind
    for kind in (Linear, Blocks, BlocksByIpu, BlockCyclic, Planned, MappingMethod)
}


def without_like(mapping: MappingLike, tensor: Tensor, placement: Placement) -> MappingLike:
    """The same mapping for `tensor`, with a snapshot in place of any `Like`."""
    if isinstance(mapping, Stored):
        return attrs.evolve(mapping, mapping=without_like(mapping.mapping, tensor, placement))
    if isinstance(mapping, Like):
        # A tensor that keeps to part of the machine is not on its leader's very tiles.
        is_free = all(placement.program.site_of(buffer).is_whole for buffer in buffers_of(tensor))
        return placement.snapshot((mapping.tensor if is_free else tensor).view, anchored=True)
    return mapping


def can_hold(mapping: MappingLike, tensor: Tensor, placement: Placement) -> bool:
    """Not if it needs a snapshot of a view, and that would store what lies beneath it otherwise."""
    if type(mapping) in (*_BY_VALUE.values(), Like, Stored, TileMapping):
        return True
    recorder, beneath = recorder_of(tensor.graph), buffers_of(tensor)
    given = recorder.remapped(placement, {tensor: mapping})
    loaded = recorder.remapped(placement, {tensor: given.snapshot(tensor.view, anchored=True)})
    was, now = given.layouts(beneath), loaded.layouts(beneath)
    return all(was.storage_of(buffer.view) == now.storage_of(buffer.view) for buffer in beneath)


def to_data(mapping: Any, tensor: Tensor, placement: Placement) -> dict[str, Any]:
    """`mapping` holds no `Like`. What is not kept by value is kept as a snapshot."""
    kind = type(mapping)
    if kind in _BY_VALUE.values():
        return {"kind": kind.__name__, "value": serial.to_data(mapping)}
    if kind is Stored and type(mapping.mapping) in (*_BY_VALUE.values(), Stored, TileMapping):
        value = attrs.asdict(mapping, recurse=False)
        value["mapping"] = to_data(mapping.mapping, tensor, placement)
        value["multiples"] = list((mapping.multiples or {}).items())
        return {"kind": "Stored", "value": value}
    found = mapping if kind is TileMapping else placement.snapshot(tensor.view, anchored=True)
    layout = found.layout
    value = {"cuts": [cuts.tolist() for cuts in layout.cuts], "tiles": layout.tiles.tolist()}
    storage = {"storage": serial.to_data(layout.storage)} if layout.storage else {}
    return {"kind": "TileMapping", "value": value | storage}


def from_data(entry: Any, tensor: Tensor) -> Any:
    kind, value = entry["kind"], entry["value"]
    if kind == "TileMapping":
        return _snapshot(tensor.shape, tensor.graph.target.num_tiles, **value)
    if kind == "Stored":
        return _stored(tensor, **value)
    return serial.from_data(value, _BY_VALUE[kind])


def _stored(
    tensor: Tensor, mapping: Any, order: Any, group: Any, multiples: Any, halo: Any
) -> Stored:
    tiles = from_data(mapping, tensor)
    stored = Stored(tiles, order=order, group=group, multiples=dict(multiples), halo=halo)
    stored.storage_for(tensor.shape)  # Refuses axes that the tensor lacks.
    return stored


def _snapshot(
    shape: Shape, num_tiles: int, cuts: Any, tiles: Any, storage: Any = None
) -> TileMapping:
    storage = None if storage is None else _storage(shape, storage)
    if (last := serial.as_ints(tiles).max(initial=0)) >= num_tiles:
        raise FormatError(f"the mappings use tile {last}, and the target has {num_tiles} tiles")
    layout = _cells(storage.space_shape if storage else shape, cuts, tiles)
    layout = attrs.evolve(layout, storage=storage)
    if storage and any(storage.halo):
        afresh = with_storage(layout, attrs.evolve(storage, blocks=()))
        if afresh.digest != layout.digest:
            raise ValueError("its storage's ghost cells do not lie round the blocks of its tiles")
    return TileMapping(shape, num_tiles, layout)


def _storage(shape: Shape, data: Any) -> Storage:
    storage = serial.from_data(data, Storage)
    if min(storage.shape, default=1) < 1 or math.prod(storage.shape) != math.prod(shape):
        raise ValueError(f"its storage is for the shape {storage.shape}, and the tensor is {shape}")
    multiples = dict(enumerate(storage.multiples))
    stored = Stored(
        order=storage.order, group=storage.group, multiples=multiples, halo=storage.halo
    )
    if stored.storage_for(storage.shape) != attrs.evolve(storage, blocks=()):
        raise ValueError(f"{storage} is no storage of its own shape")
    if len(storage.blocks) != (len(storage.shape) if any(storage.halo) else 0) or any(
        starts[:1] != (0,) or (np.diff([*starts, length]) <= 0).any()
        for starts, length in zip(storage.blocks, storage.shape, strict=False)
    ):
        raise ValueError(f"its storage's blocks {storage.blocks} do not suit its shape and halo")
    return storage


def _cells(shape: Shape, cuts: Any, tiles: Any) -> Layout:
    cuts, tiles = [serial.as_ints(axis_cuts) for axis_cuts in cuts], serial.as_ints(tiles)
    lengths = shape if len(cuts) > 1 else (math.prod(shape),)
    ends = [(axis_cuts[0], axis_cuts[-1]) for axis_cuts in cuts]
    if (
        ends != [(0, length) for length in lengths]
        or any((np.diff(axis_cuts) <= 0).any() for axis_cuts in cuts)
        or tiles.shape != (math.prod(len(axis_cuts) - 1 for axis_cuts in cuts),)
        or (tiles < UNMAPPED).any()
    ):
        raise ValueError(f"its cuts and tiles are no layout of the stored shape {shape}")
    if len(cuts) > 1:
        return from_grid(shape, cuts, tiles)
    return canonical(shape, from_intervals(cuts[0], tiles))
