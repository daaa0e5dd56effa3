"""Mappings worth trying for one tensor."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from tilepad.explore.uses import Use
from tilepad.graph import Tensor, recorder_of
from tilepad.mapping import Blocks, Like, Linear, MappingMethod, Strategy, TileMapping
from tilepad.mapping.grids import all_grids
from tilepad.mapping.layout import from_intervals
from tilepad.mapping.site import Site
from tilepad.mapping.storage import Storage
from tilepad.padding import EdgePadder
from tilepad.primitives.convolution import Convolution
from tilepad.primitives.pool import Pool
from tilepad.primitives.reduction import Reduction
from tilepad.program import Follow, Kind, buffers_of
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import Shape, low_widths, unpadded

METHODS = (MappingMethod.LOCAL, MappingMethod.EDGE, MappingMethod.ZERO)
_MOST_GRIDS = 20_000
_FEW_GRIDS = 64  # No more than this, and all are tried.
_ROOMY = _FEW_GRIDS**2  # A length that each of those numbers of parts cuts differently.
_BALANCE = 1.12  # A grid is drawn only if its largest block is within this factor of the least.
_WASTE_POWER = 8  # How much more a larger block counts against a grid than a larger surface does.
_PRICE_SPREAD = 1.8  # Of the logarithm of a cut's price.
_LAST_AXIS_BIAS = 1.5  # Cutting the last axis shortens the rows, which costs more than a halo does.
_ASPECTS = (2, 1.5, 1.1)  # The factors by which a neighbouring grid is taller or wider.
_MOST_HALVINGS = 6  # Of the number of tiles.


def strategies(
    shape: Shape,
    tiles: int,
    storage: Storage,
    rng: np.random.Generator,
    draws: int,
    *,
    shifted: bool = False,
) -> list[Strategy]:
    """Grids, grains, offsets and fewer tiles: the plain ones, and then some drawn at random."""
    space = storage.space_shape
    found: list[Strategy] = [Blocks(), Linear(), *map(Blocks, _grids(shape, tiles, rng, draws))]
    # Padding shifts a result against its source, which a shift by one tile can make up for.
    rows = [math.prod(space[axis:]) for axis in range(len(space), 0, -1)]
    offsets = (0, 1, -1) if shifted else (0,)
    found += [Linear(grain, 1, offset) for offset in offsets for grain in rows]
    found.append(Blocks((1,) * len(shape)))
    fewer = max(1, int(tiles / 2 ** rng.uniform(0.5, _MOST_HALVINGS)))
    found += map(Blocks, _grids(shape, fewer, rng, 1)[-1:])
    found += [
        Linear(min_elements=-(-math.prod(shape) // fewer)),
        Linear(offset=int(rng.integers(tiles))),
    ]
    return list(dict.fromkeys(found))


def neighbours(shape: Shape, tiles: int, now: Blocks) -> Iterator[Strategy]:
    """Grids a little taller or wider than the present one."""
    axes = [a for a, n in enumerate(shape) if n > 1]
    parts = now.grid_for(shape, tiles)
    for more, fewer in itertools.permutations(axes, 2):
        for factor in _ASPECTS if parts[fewer] > 1 else ():
            grid = list(parts)
            grid[fewer] = _even(shape[fewer], min(grid[fewer] - 1, round(grid[fewer] / factor)))
            grid[more] = _even(shape[more], tiles // (math.prod(grid) // grid[more]))
            yield Blocks(tuple(grid))


def where_there_is_room(x: Tensor, held_bytes: Ints, site: Site) -> TileMapping:
    """A stretch for each tile of a site, in proportion to what it has left beside `held_bytes`."""
    room = np.maximum(x.graph.target.bytes_per_tile - held_bytes, 1e-3)
    room *= np.isin(np.arange(len(room)), site.tiles)
    cuts = ints(np.rint(np.append(0, np.cumsum(room)) / room.sum() * x.size))
    layout = from_intervals(np.unique(cuts), np.flatnonzero(np.diff(cuts)))
    return TileMapping(x.shape, len(room), layout)


def aligned(x: Tensor, other: Tensor) -> Like | None:
    """Lay `x` over `other`, which is about its shape: cropped, padded or thinned to suit."""
    if x.ndim != other.ndim or not other.size:
        return Like(other.reshape(x.shape)) if x.size == other.size else None
    for axis, (want, have) in enumerate(zip(x.shape, other.shape, strict=True)):
        if 2 * want > 3 * have:
            times = round(want / have)
            lifted = other[(slice(None),) * (axis + 1) + (None,)]
            shape = (*other.shape[: axis + 1], times, *other.shape[axis + 1 :])
            other = lifted.broadcast_to(shape).reshape(*shape[:axis], -1, *shape[axis + 2 :])
        else:
            other = other.slice(axis, 0, None, max(1, round(have / want)))
        spare = want - other.shape[axis]
        other = EdgePadder().get_part_padded_tensor(other, axis, spare // 2, spare - spare // 2)
    return Like(other)


def over_input(result: Tensor, use: Use) -> Like | None:
    """Lay an op's result over what it reads."""
    x, buffer = use.inputs[0], recorder_of(result.graph).declared[result]
    if (
        buffer.has_default_rule
        and isinstance(rule := buffer.rule, Follow)
        and not rule.view.counters
    ):
        return Like(result.with_view(rule.view))
    if any(each.kind is Kind.HOST for each in buffers_of(x)):
        return None
    if isinstance(reduction := use.op.primitive, Reduction) and x.size:
        middles = (slice(None) if a in reduction.kept else n // 2 for a, n in enumerate(x.shape))
        return Like(x[tuple(middles)].reshape(result.shape))
    if (centres := _centres(use)) is not None:
        return Like(centres)
    return aligned(result, x)


def _centres(use: Use) -> Tensor | None:
    """The middle of each window of a pool or a conv."""
    (x, *_), result, primitive = use.inputs, use.outputs[0], use.op.primitive
    if not isinstance(primitive, Pool | Convolution) or not (result.size and x.size):
        return None
    window = primitive.window
    for axis, stride, span in zip(range(-window.rank, 0), window.stride, window.spans, strict=True):
        x = x.slice(x.ndim + axis, (span - 1) // 2, None, stride)
        x = x.slice(x.ndim + axis, 0, result.shape[axis])
    like = aligned(result, x)
    return result.with_view(like.tensor.view) if like else None


def beneath_result(use: Use) -> Iterator[tuple[Tensor, Like]]:
    """Lay an op's first input, and others as large as its result, where that needs them."""
    result = use.outputs[0]
    if not result.size or any(each.kind is Kind.HOST for each in buffers_of(result)):
        return
    for place, x in enumerate(use.inputs):
        core = x.with_view(unpadded(x.view))
        is_data = not place or x.shape == result.shape
        if is_data and core.size and not core.view.may_alias and (like := aligned(x, result)):
            ends = zip(low_widths(x.view), core.shape, strict=True)
            leader = result.with_view(like.tensor.view)
            yield core, Like(leader[tuple(slice(low, low + n) for low, n in ends)])


def _grids(shape: Shape, tiles: int, rng: np.random.Generator, draws: int) -> list[Shape]:
    """Each draw prices a cut across each axis at random, and takes the cheapest balanced grid."""
    grids = all_grids(shape, tiles, _MOST_GRIDS)
    if len(grids) <= _FEW_GRIDS and tiles <= _FEW_GRIDS and draws > 1:
        # More parts with the same longest one still move the cuts, which is worth a try here.
        grids = all_grids(tuple(_ROOMY if n > 1 else 1 for n in shape), tiles, _MOST_GRIDS)
        return [tuple(grid) for grid in grids[(grids <= shape).all(axis=1)].tolist()]
    if len(grids) > _FEW_GRIDS or draws == 1:
        largest = (-(-np.array(shape, np.int64) // grids)).prod(axis=1)
        balanced = largest <= _BALANCE * largest.min()
        grids, waste = grids[balanced], largest[balanced] / largest.min()
        bias = _LAST_AXIS_BIAS * (np.arange(len(shape)) == len(shape) - 1)
        prices = np.exp(rng.normal(bias, _PRICE_SPREAD, (draws, len(shape))))
        areas = ((grids - 1) / np.array(shape)) @ prices.T
        grids = grids[np.argmin((areas + 1e-9) * waste[:, None] ** _WASTE_POWER, axis=0)]
    return [tuple(grid) for grid in grids.tolist()]


def _even(length: int, parts: int) -> int:
    """The fewest parts whose longest is as short as that of `parts`."""
    return -(-length // -(-length // max(1, min(parts, length))))
