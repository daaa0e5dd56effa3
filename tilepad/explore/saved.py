"""Mappings as JSON. A tensor is named by its place in the graph, and checked by name and shape."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tilepad.api.simulation import check_graph
from tilepad.errors import FormatError
from tilepad.graph import Graph, Tensor
from tilepad.graph.assignments import check_mappings
from tilepad.graph.buffer import Buffer, Kind
from tilepad.graph.placement import Placement
from tilepad.graph.program import buffers_of, nodes_of
from tilepad.graph.tensor import check_tensors
from tilepad.mapping import (
    BlockCyclic,
    Blocks,
    Linear,
    MappingMethod,
    Planned,
    TileMapping,
    assemble,
)
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.layout import UNMAPPED, from_intervals
from tilepad.report import serial
from tilepad.report.files import PathLike, reading_json, write_json
from tilepad.views.nodes import Leaf, Shape

VERSION = 1
_BY_VALUE: dict[str, type] = {
    kind.__name__: kind for kind in (Linear, Blocks, BlockCyclic, Planned, MappingMethod)
}


def save_mappings(path: PathLike, mappings: Mapping[Tensor, MappingLike]) -> None:
    """Write `{tensor: mapping}`. A mapping that is no stock strategy is kept as a snapshot.

    A view that no op uses is kept as snapshots of the tensors and strips of padding beneath it.
    """
    check_mappings(mappings)
    write_json(path, "mappings", VERSION, list(_entries(mappings)) if mappings else [])


def nameable(mappings: Mapping[Tensor, MappingLike], graph: Graph) -> dict[Tensor, MappingLike]:
    """The same mappings, given to only those tensors that a file can name."""
    return _within(_places(graph), mappings, graph.placement(mappings))


def _within(
    places: Mapping[Tensor, int], mappings: Mapping[Tensor, MappingLike], placement: Placement
) -> dict[Tensor, MappingLike]:
    kept = {tensor: mapping for tensor, mapping in mappings.items() if tensor in places}
    beneath = set(buffers_of(*(tensor for tensor in mappings if tensor not in places)))
    for tensor in places:
        buffer = tensor.graph.declared.get(tensor) or _strip(tensor)
        if buffer and buffer in beneath and not placement.is_planned(buffer):
            kept.pop(tensor, None)
            kept[tensor] = placement.snapshot(tensor.view, settled=False)
    return kept


def _entries(given: Mapping[Tensor, MappingLike]) -> Iterator[dict[str, Any]]:
    check_tensors(*given)
    graph = next(iter(given)).graph
    placement, places = graph.placement(given), _places(graph)
    for tensor, mapping in _within(places, given, placement).items():
        if type(mapping) in _BY_VALUE.values():
            kind, value = type(mapping).__name__, serial.to_data(mapping)
        else:
            found = mapping if isinstance(mapping, TileMapping) else placement.snapshot(tensor.view)
            cuts = [axis_cuts.tolist() for axis_cuts in found.layout.cuts]
            kind, value = "TileMapping", {"cuts": cuts, "tiles": found.layout.tiles.tolist()}
        entry = {"place": places[tensor], "name": tensor.name, "shape": tensor.shape}
        yield {**entry, "kind": kind, "value": value}


def load_mappings(path: PathLike, graph: Graph) -> dict[Tensor, MappingLike]:
    """Read mappings for `graph`, which must have been built as the one that they were saved from."""
    check_graph(graph)
    tensors, mappings = list(_places(graph)), {}
    with reading_json(path, "mappings", VERSION) as entries:
        for entry in entries:
            place, name, shape = entry["place"], entry["name"], tuple(entry["shape"])
            tensor = tensors[place] if 0 <= place < len(tensors) else None
            if tensor is None or (tensor.name, tensor.shape) != (name, shape):
                raise FormatError(
                    f"{str(path)!r} is for another graph: it maps {name!r}, of shape {shape}, "
                    f"where this one has {tensor!r}"
                )
            if entry["kind"] == "TileMapping":
                mappings[tensor] = _snapshot(shape, graph.target.num_tiles, **entry["value"])
            else:
                mappings[tensor] = serial.from_data(entry["value"], _BY_VALUE[entry["kind"]])
    graph.placement(mappings)  # Refuses what does not suit the target.
    return dict(mappings)


def _places(graph: Graph) -> dict[Tensor, int]:
    """Numbers for the declared tensors, then the views that ops use, and then their padding."""
    used = (tensor for op in nodes_of(graph.program) for tensor in (*op.inputs, *op.outputs))
    tensors = list(dict.fromkeys([*graph.tensors, *used]))
    strips = (buffer for buffer in buffers_of(*tensors) if buffer.kind is Kind.PADDING)
    tensors += [Tensor(graph, strip.view, strip.dtype, strip.name) for strip in strips]
    return {tensor: place for place, tensor in enumerate(tensors)}


def _strip(tensor: Tensor) -> Buffer | None:
    """The strip of padding that a tensor is all of, if any."""
    source = tensor.view.source if isinstance(tensor.view, Leaf) else None
    return source if source and source.kind is Kind.PADDING else None


def _snapshot(shape: Shape, num_tiles: int, cuts: Any, tiles: Any) -> TileMapping:
    cuts, tiles = [serial.as_ints(axis_cuts) for axis_cuts in cuts], serial.as_ints(tiles)
    lengths = shape if len(cuts) > 1 else (math.prod(shape),)
    ends = [(axis_cuts[0], axis_cuts[-1]) for axis_cuts in cuts]
    if (
        ends != [(0, length) for length in lengths]
        or any((np.diff(axis_cuts) <= 0).any() for axis_cuts in cuts)
        or tiles.shape != (math.prod(len(axis_cuts) - 1 for axis_cuts in cuts),)
        or (tiles < UNMAPPED).any()
    ):
        raise ValueError(f"its cuts and tiles are no layout of the shape {shape}")
    if (tiles >= num_tiles).any():
        raise FormatError(
            f"the mappings use tile {tiles.max()}, and the target has {num_tiles} tiles"
        )
    if len(cuts) > 1:
        return TileMapping(shape, num_tiles, assemble.from_grid(shape, cuts, tiles))
    return TileMapping(shape, num_tiles, assemble.canonical(shape, from_intervals(cuts[0], tiles)))
