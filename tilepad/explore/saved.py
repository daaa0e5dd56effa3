"""Mappings as JSON. A tensor is named by its place in the graph, and checked by name and shape."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tilepad.api.simulation import check_graph
from tilepad.errors import FormatError, MappingError
from tilepad.graph import Graph, Tensor
from tilepad.graph.program import nodes_of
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
from tilepad.views.nodes import Shape

VERSION = 1
_BY_VALUE: dict[str, type] = {
    kind.__name__: kind for kind in (Linear, Blocks, BlockCyclic, Planned, MappingMethod)
}


def save_mappings(path: PathLike, mappings: Mapping[Tensor, MappingLike]) -> None:
    """Write `{tensor: mapping}`. A mapping that is no stock strategy is kept as a snapshot.

    Each tensor must be a variable, a constant, a result, or a view that an op reads or writes.
    """
    entries: list[dict[str, Any]] = []
    for graph in dict.fromkeys(getattr(tensor, "graph", None) for tensor in list(mappings)[:1]):
        check_graph(graph)
        assert graph is not None
        placement, places = graph.placement(mappings), {t: i for i, t in enumerate(_tensors(graph))}
        for tensor, mapping in mappings.items():
            if tensor not in places:
                raise MappingError(f"cannot save a mapping of {tensor!r}, a view that no op uses")
            if type(mapping) in _BY_VALUE.values():
                kind, value = type(mapping).__name__, serial.to_data(mapping)
            else:
                found = (
                    mapping if isinstance(mapping, TileMapping) else placement.snapshot(tensor.view)
                )
                cuts = [axis_cuts.tolist() for axis_cuts in found.layout.cuts]
                kind, value = "TileMapping", {"cuts": cuts, "tiles": found.layout.tiles.tolist()}
            entry = {"place": places[tensor], "name": tensor.name, "shape": tensor.shape}
            entries.append({**entry, "kind": kind, "value": value})
    write_json(path, "mappings", VERSION, entries)


def load_mappings(path: PathLike, graph: Graph) -> dict[Tensor, MappingLike]:
    """Read mappings for `graph`, which must have been built as the one that they were saved from."""
    check_graph(graph)
    tensors, mappings = _tensors(graph), {}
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


def _tensors(graph: Graph) -> list[Tensor]:
    used = (tensor for op in nodes_of(graph.program) for tensor in (*op.inputs, *op.outputs))
    return list(dict.fromkeys([*graph.declared, *used]))


def _snapshot(shape: Shape, num_tiles: int, cuts: Any, tiles: Any) -> TileMapping:
    cuts, tiles = [serial.as_ints(axis_cuts) for axis_cuts in cuts], serial.as_ints(tiles)
    lengths = shape if len(cuts) > 1 else (math.prod(shape),)
    is_grid = [(c[0], c[-1], bool((np.diff(c) > 0).all())) for c in cuts] == [
        (0, n, True) for n in lengths
    ]
    if (
        not is_grid
        or tiles.shape != (math.prod(len(c) - 1 for c in cuts),)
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
