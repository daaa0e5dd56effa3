"""Layouts from grids and from loose boxes, always in their one canonical form."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from tilepad.errors import MappingError
from tilepad.jit import kernel
from tilepad.limits import MAX_INTERVALS, check_limit
from tilepad.mapping.layout import UNMAPPED, Layout, from_intervals, on_one_tile
from tilepad.views import boxes, flat
from tilepad.views.boxes import COUNT, HEAD, START, STEP, TAG, Boxes, Ints, ints
from tilepad.views.nodes import Shape
from tilepad.views.stretches import stretches

Stretches = tuple[Ints, Ints, Ints]
"""Tiles, starts and stops."""


def from_grid(shape: Shape, cuts: Sequence[Ints], tiles: Ints) -> Layout:
    """The cells between `cuts` are on `tiles`, in row-major order. Cells may be empty."""
    if 0 in shape or not shape:
        return on_one_tile(math.prod(shape), int(tiles[0]) if len(tiles) else 0)
    table = tiles.reshape([len(axis_cuts) - 1 for axis_cuts in cuts])
    kept = list(cuts)
    for axis, axis_cuts in enumerate(cuts):
        if len(axis_cuts) > 2 and not (is_filled := axis_cuts[1:] > axis_cuts[:-1]).all():
            table, kept[axis] = table.compress(is_filled, axis), np.unique(axis_cuts)
    grid = Layout(shape, tuple(kept), table.ravel())
    last_cut = max((axis for axis, cells in enumerate(table.shape) if cells > 1), default=0)
    if table.shape[:last_cut] == shape[:last_cut]:  # Each cell is one interval.
        ends = np.append(0, np.cumsum(grid.cell_sizes))
        return canonical(shape, from_intervals(ends, grid.tiles))
    if np.bincount(grid.tiles - UNMAPPED).max() == 1:
        return grid
    _check_intervals(math.prod(shape[:last_cut]) * table.shape[last_cut])
    return from_cover(shape, grid.flat_cells())


def from_cover(shape: Shape, cover: Boxes) -> Layout:
    """Tidy flat boxes, tagged with their tiles, that hold each element exactly once."""
    blocks = _find_blocks(shape, [cover], int(cover[:, HEAD, TAG].max(initial=0)))
    if blocks:
        return blocks
    tiles, starts, _ = all_stretches([cover])
    order = np.argsort(starts)
    return from_intervals(np.append(starts[order], math.prod(shape)), tiles[order])


def canonical(shape: Shape, layout: Layout) -> Layout:
    """`layout`, made for any shape of the same size, in the form that suits `shape`."""
    if layout.storage:
        return layout
    if layout.is_blocks:
        return layout if layout.shape == shape else from_cover(shape, layout.flat_cells())
    last_tile, cells = int(layout.tiles.max(initial=0)), np.arange(len(layout.tiles))
    if np.bincount(layout.tiles - UNMAPPED).max(initial=0) <= 1:
        return layout
    chunks = map(layout.flat_cells, np.array_split(cells, 1 + len(cells) // (1 << 16)))
    return _find_blocks(shape, chunks, last_tile) or layout


def all_stretches(batches: Iterable[Boxes]) -> Stretches:
    """The stretches of tidy flat boxes, in the order given."""
    found: list[Stretches] = [(ints([]), ints([]), ints([]))]
    total = 0
    for batch in batches:
        for chunk in stretches(batch):
            found.append((chunk[0].copy(), chunk[1].copy(), chunk[2]))
            total += len(chunk[0])
            _check_intervals(total)
    tiles, starts, stops = map(np.concatenate, zip(*found, strict=True))
    return tiles, starts, stops


def paint(size: int, stretches: Stretches) -> Layout:
    """Intervals in which later stretches cover earlier ones, and what none covers is `UNMAPPED`."""
    tiles, starts, stops = stretches
    edges = np.sort(np.concatenate([ints([0, size]), starts, stops]))
    cuts = edges[np.diff(edges, prepend=-1) > 0]
    painted = _paint(len(cuts) - 1, np.searchsorted(cuts, starts), cuts, stops, tiles)
    return from_intervals(cuts, painted)


def painted(shape: Shape, layers: Iterable[Boxes]) -> Layout:
    """The same, for layers of tidy flat boxes."""
    return canonical(shape, paint(math.prod(shape), all_stretches(layers)))


def check_one_tile_each(stretches: Stretches, label: str) -> None:
    """Refuse stretches that give an element of `label` two different tiles."""
    order = np.argsort(stretches[1], kind="stable")
    tiles, starts, stops = (column[order] for column in stretches)
    # If any two stretches clash, some stretch clashes with the one that reaches furthest before it.
    reach = np.maximum.accumulate(stops)
    furthest = np.maximum.accumulate(np.where(stops == reach, np.arange(len(stops)), 0))
    clashes = np.flatnonzero((starts[1:] < reach[:-1]) & (tiles[1:] != tiles[furthest[:-1]]))
    if len(clashes):
        i = clashes[0]
        raise MappingError(
            f"the mapping gives element {starts[i + 1]} of {label} (counted in row-major order) "
            f"two tiles, {tiles[furthest[i]]} and {tiles[i + 1]}; an element has one. If you are "
            "mapping a view that repeats elements, map the tensor beneath it"
        )


def _check_intervals(count: int) -> None:
    what = "intervals in one mapping (Linear and Blocks have few, and with Stored in any order)"
    check_limit(count, MAX_INTERVALS, what)


def _find_blocks(shape: Shape, cover: Iterable[Boxes], last_tile: int) -> Layout | None:
    grid = find_grid(shape, cover, last_tile) if len(shape) > 1 and 0 not in shape else None
    return grid and from_grid(shape, grid.cuts, grid.tiles)


def find_grid(shape: Shape, cover: Iterable[Boxes], last_tile: int) -> Layout | None:
    """A cell for each tile, if each tile's elements make one rectangle and those make a grid."""
    lows = np.full((last_tile + 1 - UNMAPPED, len(shape)), max(shape))
    highs, counts = np.zeros_like(lows), np.zeros(len(lows), np.int64)
    for batch in cover:
        for rectangles in flat.unflatten(batch, shape):
            _grow_bounds(rectangles, lows, highs, counts)
    used = np.flatnonzero(counts)
    lows, highs = lows[used], highs[used]
    cuts = [np.unique(np.append(lows[:, axis], length)) for axis, length in enumerate(shape)]
    grid = [len(axis_cuts) - 1 for axis_cuts in cuts]
    if math.prod(grid) != len(used) or ((highs - lows).prod(axis=1) != counts[used]).any():
        return None
    return Layout(shape, tuple(cuts), boxes.ints(used[np.lexsort(lows.T[::-1])] + UNMAPPED))


@kernel
def _grow_bounds(rectangles: Boxes, lows: Ints, highs: Ints, counts: Ints) -> None:
    for i in range(len(rectangles)):
        tile, size = rectangles[i, HEAD, TAG] - UNMAPPED, 1
        for axis in range(lows.shape[1]):
            start, count = rectangles[i, 1 + axis, START], rectangles[i, 1 + axis, COUNT]
            stop = start + (count - 1) * rectangles[i, 1 + axis, STEP] + 1
            lows[tile, axis] = min(lows[tile, axis], start)
            highs[tile, axis] = max(highs[tile, axis], stop)
            size *= count
        counts[tile] += size


@kernel
def _paint(cells: int, firsts: Ints, cuts: Ints, stops: Ints, tiles: Ints) -> Ints:
    painted = np.empty(cells, np.int64)
    for cell in range(cells):
        painted[cell] = UNMAPPED
    for i in range(len(firsts)):
        cell = firsts[i]
        while cuts[cell] < stops[i]:
            painted[cell] = tiles[i]
            cell += 1
    return painted
