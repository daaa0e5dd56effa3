"""Every way to spell a mapping, checked and brought to a `Layout`."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.errors import ArgumentTypeError, MappingError
from tilepad.limits import MAX_INTERVALS, check_limit
from tilepad.mapping.assemble import canonical, check_one_tile_each, paint
from tilepad.mapping.layout import UNMAPPED, Layout, from_intervals, on_one_tile
from tilepad.mapping.method import MappingMethod
from tilepad.mapping.strategies import Like, Planned, Strategy
from tilepad.mapping.tile_mapping import TileMapping
from tilepad.views.boxes import ints
from tilepad.views.nodes import Shape
from tilepad_simulator import Target

MappingLike: TypeAlias = (
    Strategy | Like | Planned | MappingMethod | TileMapping | int | Array | Sequence[Sequence[Any]]
)

_MOST_HANDOVERS = 100
_FORMS = (
    "a strategy such as tp.mapping.Linear(), a tile number, a NumPy integer array of the tensor's "
    "shape, a TileMapping, a MappingMethod, or a list, by tile, of lists of (start, stop) intervals"
)


def as_layout(mapping: Any, shape: Shape, dtype: DType, target: Target, label: str) -> Layout:
    """The layout of a mapping that depends on no other tensor."""
    try:
        return layout_from(mapping, shape, dtype, target)
    except MappingError as error:
        raise MappingError(f"cannot map {label}: {error}") from None


def layout_from(mapping: Any, shape: Shape, dtype: DType, target: Target) -> Layout:
    if isinstance(mapping, Strategy):
        mapping = _placed(mapping, shape, dtype, target)
        if isinstance(mapping, Layout):
            return mapping
    return _from_form(mapping, shape, target.num_tiles)


def _placed(mapping: Any, shape: Shape, dtype: DType, target: Target) -> Any:
    for _ in range(_MOST_HANDOVERS):
        mapping = mapping.place(shape, dtype, target)
        if not isinstance(mapping, Strategy):
            return mapping
    raise MappingError(f"{type(mapping).__name__}.place only ever returns another strategy")


def _from_form(mapping: Any, shape: Shape, num_tiles: int) -> Layout:
    if isinstance(mapping, TileMapping):
        _check_shape("the TileMapping", mapping.shape, shape)
        _check_tiles(np.maximum(mapping.layout.tiles, 0), num_tiles)
        return mapping.layout
    if isinstance(mapping, int | np.integer) and not isinstance(mapping, bool):
        _check_tiles(np.array([mapping]), num_tiles)
        return on_one_tile(math.prod(shape), int(mapping))
    if isinstance(mapping, np.ndarray):
        return canonical(shape, _from_array(mapping, shape, num_tiles))
    if isinstance(mapping, list | tuple):
        return canonical(shape, _from_lists(mapping, math.prod(shape), num_tiles))
    hint = f"; did you mean {mapping.__name__}()?" if isinstance(mapping, type) else ""
    raise ArgumentTypeError(f"a mapping is {_FORMS}, not {mapping!r}{hint}")


def _from_array(array: Array, shape: Shape, num_tiles: int) -> Layout:
    if array.dtype.kind not in "iu":
        raise MappingError(f"an array of tiles must hold integers, not {array.dtype}")
    _check_shape("the array of tiles", array.shape, shape)
    tiles = array.ravel()
    starts = np.ones(len(tiles) + 1, bool)
    np.not_equal(tiles[1:], tiles[:-1], out=starts[1:-1])
    check_limit(int(np.count_nonzero(starts)) - 1, MAX_INTERVALS, "intervals in one mapping")
    cuts = np.flatnonzero(starts)
    _check_tiles(tiles[cuts[:-1]], num_tiles)
    return from_intervals(cuts, ints(tiles[cuts[:-1]]))


def _from_lists(by_tile: Sequence[Any], size: int, num_tiles: int) -> Layout:
    try:
        rows = [(tile, start, stop) for tile, held in enumerate(by_tile) for start, stop in held]
        table = np.array(rows or np.empty((0, 3), int)).astype(np.int64, casting="same_kind")
    except (TypeError, ValueError):
        raise MappingError(f"the list is not one of intervals by tile. Give {_FORMS}") from None
    tiles, starts, stops = table.T
    _check_tiles(tiles, num_tiles)
    if len(wrong := table[(starts < 0) | (starts > stops) | (stops > size)]):
        tile, start, stop = wrong[0]
        raise MappingError(f"tile {tile}'s interval ({start}, {stop}) is not within 0 to {size}")
    stretches = tiles[starts < stops], starts[starts < stops], stops[starts < stops]
    check_one_tile_each(stretches, "the tensor")
    layout = paint(size, stretches)
    if len(gaps := np.flatnonzero(layout.tiles == UNMAPPED)):
        start, stop = layout.cuts[0][gaps[0] : gaps[0] + 2]
        raise MappingError(
            f"no tile is given elements {start} up to {stop}; to map only part, map a slice"
        )
    return layout


def _check_shape(what: str, given: Shape, shape: Shape) -> None:
    if given != shape:
        raise MappingError(f"{what} has shape {given}, and the tensor {shape}")


def _check_tiles(tiles: Array, num_tiles: int) -> None:
    if len(wrong := tiles[(tiles < 0) | (tiles >= num_tiles)]):
        raise MappingError(
            f"tile {wrong[0]} is out of range: the target has {num_tiles} tiles, 0 to {num_tiles - 1}"
        )
