"""Rules that lay out a tensor of any shape."""

import abc
import functools
import math
from collections.abc import Sized
from typing import Any, Protocol, runtime_checkable

import attrs
import numpy as np

from tilepad.dtypes import DType
from tilepad.errors import ArgumentTypeError, MappingError
from tilepad.limits import MAX_INTERVALS, check_limit
from tilepad.mapping.assemble import from_grid
from tilepad.mapping.grids import balanced_grid, even_cuts, ladder_grid, nested_tiles, on_ladder
from tilepad.mapping.layout import Layout, from_intervals, on_one_tile
from tilepad.views.boxes import ints
from tilepad.views.nodes import Shape, View
from tilepad.views.spelling import as_int, as_ints
from tilepad_simulator import Target


class Strategy(abc.ABC):
    """A rule for mapping tensors. A subclass supplies one method, `place`.

    Examples
    --------
    >>> class ByRow(tp.mapping.Strategy):
    ...     def place(self, shape, dtype, target):
    ...         return np.indices(shape)[0] % target.num_tiles
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable((3, 2), mapping=ByRow())
    >>> graph.get_tile_mapping(x).to_array().tolist()
    [[0, 0], [1, 1], [2, 2]]
    """

    @abc.abstractmethod
    def place(self, shape: Shape, dtype: DType, target: Target) -> Any:
        """Say where the elements of a tensor go.

        Parameters
        ----------
        shape, dtype
            Those of the tensor.
        target
            The machine that it is on.

        Returns
        -------
        mapping
            A tile number, an integer array of `shape`, intervals by tile, or another strategy.
        """


def _positive(value: Any, field: "attrs.Attribute[Any]") -> int | None:
    if value is not None and as_int(value, field.name) < 1:
        raise MappingError(f"{field.name} must be at least 1, not {value}")
    return None if value is None else int(value)


def _all_positive(values: Any, field: "attrs.Attribute[Any]") -> Shape | None:
    if values is None and field.default is None:
        return None
    lengths = as_ints(values, field.name)
    if min(lengths, default=1) < 1:
        raise MappingError(f"every entry of {field.name} must be at least 1, not {lengths}")
    return lengths


def _parts(grid: Any, field: "attrs.Attribute[Any]") -> tuple[int | None, ...] | None:
    if isinstance(grid, tuple | list) and any(parts is None for parts in grid):
        return tuple(_positive(parts, field) for parts in grid)
    return _all_positive(grid, field)


def _offset(value: Any) -> int:
    return as_int(value, "offset")


def _checked(converter: Any, default: Any = attrs.NOTHING) -> Any:
    return attrs.field(default=default, converter=attrs.Converter(converter, takes_field=True))


@attrs.frozen
class Linear(Strategy):
    """Poplar's rule: consecutive stretches in row-major order, spread evenly over the tiles.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable(6, mapping=tp.mapping.Linear(grain=3, min_elements=1, offset=1))
    >>> graph.get_tile_mapping(x).to_array().tolist()
    [1, 1, 1, 2, 2, 2]
    """

    grain: int | None = _checked(_positive, None)
    """A stretch is a multiple of this many elements; by default, 8 bytes' worth."""
    min_elements: int | None = _checked(_positive, None)
    """Tiles are left out so that each gets about this many or more; by default, 128 bytes'
    worth.
    """
    offset: int = attrs.field(default=0, converter=_offset)
    """The tile that gets the first stretch."""

    def place(self, shape: Shape, dtype: DType, target: Target) -> Layout:
        grain = self.grain or max(1, 8 // dtype.itemsize)
        least = self.min_elements or -(-128 // dtype.itemsize)
        tiles = target.num_tiles
        return _linear(math.prod(shape), tiles, grain, least, self.offset % tiles)


@functools.lru_cache(maxsize=64)  # A graph has many tensors and few sizes.
def _linear(size: int, tiles: int, grain: int, least: int, offset: int) -> Layout:
    if size <= grain:
        return on_one_tile(size, offset)
    grains = -(-size // grain)
    most_tiles = max(1, grains // -(-least // grain))
    per_tile = max(-(-grains // tiles), -(-grains // most_tiles))
    used = -(-grains // per_tile)
    cuts = even_cuts(size, used, grain)
    return from_intervals(cuts, (np.arange(used) + offset) % tiles)


@attrs.frozen
class Blocks(Strategy):
    """One block a tile, numbered row-major.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable((2, 4), mapping=tp.mapping.Blocks((2, 2)))
    >>> graph.get_tile_mapping(x).to_array().tolist()
    [[0, 0, 1, 1], [2, 2, 3, 3]]
    """

    grid: tuple[int | None, ...] | None = _checked(_parts, None)
    """Into how many parts each axis is cut. Those that are None, as all are by default, make a
    balanced grid of least surface."""

    def grid_for(self, shape: Shape, tiles: int) -> Shape:
        """Fill in the parts that were left open.

        Parameters
        ----------
        shape
            That of the tensor.
        tiles
            How many there are to share it.

        Returns
        -------
        tuple of int
            Into how many parts each axis is cut.

        Examples
        --------
        >>> tp.mapping.Blocks((None, None, 1)).grid_for((8, 8, 64), 4)
        (2, 2, 1)
        """
        given = (None,) * len(shape) if self.grid is None else self.grid
        _check_rank(self, given, shape)
        if (needed := math.prod(filter(None, given))) > tiles:
            raise MappingError(f"{self} needs {needed:,} tiles, and the target has {tiles:,}")
        lengths = tuple(1 if parts else n for n, parts in zip(shape, given, strict=True))
        chosen = balanced_grid(lengths, tiles // needed)
        return tuple(parts or other for parts, other in zip(given, chosen, strict=True))

    def place(self, shape: Shape, dtype: DType, target: Target) -> Layout:
        grid = self.grid_for(shape, target.num_tiles)
        cuts = [even_cuts(length, parts) for length, parts in zip(shape, grid, strict=True)]
        return from_grid(shape, cuts, np.arange(math.prod(grid)))


@attrs.frozen
class BlocksByIpu(Strategy):
    """One block of the tensor for each IPU, which its tiles share as in `Blocks()`.

    With no grid, blocks that touch are on IPUs that a link joins.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(ipus=4, tiles_per_ipu=1))
    >>> x = graph.add_variable((1, 4), mapping=tp.mapping.BlocksByIpu())
    >>> graph.get_tile_mapping(x).to_array().tolist()
    [[0, 2, 3, 1]]
    """

    grid: Shape | None = _checked(_all_positive, None)
    """Into how many parts the IPUs cut each axis. Their ladder runs along the one with the most."""

    def place(self, shape: Shape, dtype: DType, target: Target) -> Layout:
        if self.grid is not None:
            _check_rank(self, self.grid, shape)
            if (needed := math.prod(self.grid)) > target.ipus:
                raise MappingError(f"{self} needs {needed:,} IPUs, and there are {target.ipus:,}")
        if math.prod(shape) <= 1:
            return on_one_tile(math.prod(shape), 0)
        if self.grid is None:
            ipus = ladder_grid(shape, target.ipus)
        else:
            ipus = on_ladder(self.grid, int(np.argmax(self.grid)))
        part = tuple(max(1, n // parts) for n, parts in zip(shape, ipus.shape, strict=True))
        tiles = nested_tiles(ipus, balanced_grid(part, target.tiles_per_ipu), target.tiles_per_ipu)
        return from_grid(shape, list(map(even_cuts, shape, tiles.shape)), tiles.ravel())


@attrs.frozen
class BlockCyclic(Strategy):
    """Blocks of one shape, numbered row-major and dealt to the tiles in turn.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable(10, mapping=tp.mapping.BlockCyclic((2,)))
    >>> graph.get_tile_mapping(x).to_array().tolist()
    [0, 0, 1, 1, 2, 2, 3, 3, 0, 0]
    """

    block_shape: Shape = _checked(_all_positive)
    """The length of a block on each axis. The last ones may be cut short."""

    def place(self, shape: Shape, dtype: DType, target: Target) -> Layout:
        _check_rank(self, self.block_shape, shape)
        if 0 in shape:
            return on_one_tile(0, 0)
        starts = [range(0, n, width) for n, width in zip(shape, self.block_shape, strict=True)]
        blocks = math.prod(map(len, starts))
        check_limit(blocks, MAX_INTERVALS, f"blocks in {self}")
        cuts = [
            np.append(np.arange(0, axis.stop, min(axis.step, axis.stop)), ints(axis.stop))
            for axis in starts
        ]
        return from_grid(shape, cuts, np.arange(blocks) % target.num_tiles)


def _check_rank(strategy: Strategy, lengths: Sized, shape: Shape) -> None:
    if len(lengths) != len(shape):
        raise MappingError(
            f"{strategy} has {len(lengths)} axes, and the shape {shape} {len(shape)}"
        )


@runtime_checkable
class Viewed(Protocol):
    """What `Like` needs of a tensor."""

    @property
    def view(self) -> View: ...


@attrs.frozen
class Like:
    """Each element goes where the same element of `tensor` is, and follows it if that moves.

    Padding that no tile stores counts as being with its nearest source element.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable(4, mapping=tp.mapping.Blocks())
    >>> y = graph.add_variable(6, mapping=tp.mapping.Like(tp.pad(x, 1)))
    >>> graph.get_tile_mapping(y).to_array().tolist()
    [0, 0, 1, 2, 3, 3]
    """

    tensor: Viewed = attrs.field(eq=id)
    """The tensor or view to follow, which has the shape of the one that is mapped."""

    @tensor.validator
    def _check(self, _: object, tensor: object) -> None:
        if not isinstance(tensor, Viewed):
            raise ArgumentTypeError(f"Like takes a Tensor, not a {type(tensor).__name__}")


@attrs.frozen
class Planned:
    """Lets the op that makes a tensor, or the first that reads it, lay it out.

    Conv, matmul and the pools do so for their operands, storage included. Where no op has a
    preference, it is `Linear()`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable((4, 6), name="x")
    >>> y = x @ graph.add_variable((6, 8), mapping=tp.mapping.Planned())
    """
