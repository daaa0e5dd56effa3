"""Cutting a shape into a grid of blocks."""

import functools
import math

import numpy as np

from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import Shape
from tilepad_simulator.links import ring

BALANCE = 1.05
"""A grid is balanced if its largest block is within this factor of the smallest possible."""


def even_cuts(length: int, parts: int, grain: int = 1) -> Ints:
    """`i * length // parts` for i from 0 to `parts`, in whole grains. No product can overflow."""
    if parts == 1:
        return ints([0, length])
    i, grains = np.arange(parts + 1), -(-length // grain)
    return np.minimum((i * (grains // parts) + i * (grains % parts) // parts) * grain, length)


def largest_blocks(shape: Shape, grids: Ints, grains: Shape) -> Ints:
    """For each grid, the lengths of the largest block that `even_cuts` makes."""
    return ints(np.minimum(-(-ints(in_grains(shape, grains)) // grids) * grains, shape))


def in_grains(shape: Shape, grains: Shape) -> Shape:
    return tuple(-(-length // grain) for length, grain in zip(shape, grains, strict=True))


def useful_parts(length: int, most: int) -> Ints:
    """The numbers of parts, up to `most`, that make the longest part shorter than fewer would."""
    parts = np.arange(1, max(1, min(length, most)) + 1)
    return ints(parts[np.diff(-(-length // parts), prepend=-1) != 0])


def all_grids(shape: Shape, tiles: int, most: int) -> Ints:
    """Grids of at most `tiles` blocks, one a row: every useful one, or a spread of about `most`.

    The array is in column-major order, since planners work on one axis of all grids at a time.
    """
    choices = [useful_parts(length, tiles) for length in shape]
    while True:
        columns, used = list[Ints](), ints([1])
        for options in choices:
            if np.searchsorted(options, tiles // used, side="right").sum() > most:
                break
            old, parts = _extensions(used, options, tiles)
            columns, used = [*(column[old] for column in columns), parts], used[old] * parts
        else:
            return ints(columns).reshape(len(shape), len(used)).T
        longest = max(range(len(shape)), key=lambda axis: len(choices[axis]))
        kept = np.geomspace(1, len(choices[longest]), len(choices[longest]) * 2 // 3)
        choices[longest] = choices[longest][np.unique(kept.round().astype(int)) - 1]


def _extensions(used: Ints, choices: Ints, tiles: int) -> tuple[Ints, Ints]:
    """Each way to cut one more axis of grids of `used` blocks: which grid, and into how many."""
    allowed = np.searchsorted(choices, tiles // used, side="right")
    old = np.repeat(np.arange(len(used)), allowed)
    return old, choices[np.arange(len(old)) - (np.cumsum(allowed) - allowed)[old]]


@functools.lru_cache(maxsize=256)
def balanced_grid(shape: Shape, tiles: int) -> Shape:
    """Of the balanced grids of at most `tiles` blocks, the one whose cuts have the least area."""
    if 0 in shape:
        return (1,) * len(shape)
    grids, used, largest, area = np.ones((1, 0), np.int64), ints([1]), ints([1]), np.zeros(1)
    for axis, length in enumerate(shape):
        if len(used) > 4096:  # Of grids alike in tiles and block size, only the best can win.
            order = np.lexsort((area, largest, used))
            keep = order[
                (np.diff(used[order], prepend=0) | np.diff(largest[order], prepend=0)) != 0
            ]
            grids, used, largest, area = grids[keep], used[keep], largest[keep], area[keep]
        old, parts = _extensions(used, useful_parts(length, tiles), tiles)
        used, largest = used[old] * parts, largest[old] * -(-length // parts)
        area = area[old] + (parts - 1) / length
        if axis == len(shape) - 1:
            balanced = largest <= largest.min() * BALANCE
            old, parts, area = old[balanced], parts[balanced], area[balanced]
        grids = np.column_stack([grids[old], parts])
    # The last of equals cuts the outer axes most, which keeps rows long.
    return max(map(tuple, grids[area <= area.min() * (1 + 1e-12)].tolist()))


def ladder_grid(shape: Shape, ipus: int) -> Ints:
    """The IPUs in a grid over a shape, with the rails of their ladder along its longest axis.

    0 2 4 6      or, if the cards' parts are still longest that way,      0 2 4 6 7 5 3 1
    1 3 5 7
    """
    grid, along = np.ones(len(shape), int), int(np.argmax(shape))
    grid[along] = -(-ipus // 2)
    across = int(np.argmax(np.divide(shape, grid)))
    if ipus % 2 or across == along:
        grid[along] = ipus
    else:
        grid[across] = 2
    return on_ladder(tuple(grid.tolist()), along)


def on_ladder(grid: Shape, along: int) -> Ints:
    """The first IPUs in a grid, with the rails of their ladder along one axis.

    A single row of them is a ring, so that the halos of a periodic border have a link to themselves.
    """
    ipus = math.prod(grid)
    if ipus == grid[along]:
        start = ipus // 2 if ipus % 2 else 0  # An odd ring has a gap, which goes at the ends.
        return ints(np.roll(ring(ipus), start).reshape(grid))
    slabs = np.arange(ipus).reshape(grid[along], *grid[:along], *grid[along + 1 :])
    return ints(np.moveaxis(slabs, 0, along))


def nested_tiles(ipus: Ints, grid: Shape, tiles_per_ipu: int, inner: Shape = ()) -> Ints:
    """The tile of each block, if each IPU of a grid cuts its part into `grid`.

    An IPU's tiles are numbered row-major, as if the `inner` axes came last.
    """
    order = [*(axis for axis in range(len(grid)) if axis not in inner), *inner]
    local = np.arange(math.prod(grid)).reshape([grid[axis] for axis in order])
    local = local.transpose(np.argsort(order))
    if ipus.size == 1:
        return ints(np.ascontiguousarray(local).reshape(grid) + ipus.item() * tiles_per_ipu)
    return ints(np.kron(ipus, np.full_like(local, tiles_per_ipu)) + np.tile(local, ipus.shape))
