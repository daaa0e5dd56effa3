"""Grids of blocks for a family of tensors, in the order of their estimated cycles.

An estimate prices each op's largest block with the simulator's formulas. It only decides which grids
are really costed first.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple, TypeAlias

import attrs
import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.errors import MappingError
from tilepad.explore.storages import shifts_of, spans_of
from tilepad.mapping import Blocks, Strategy
from tilepad.mapping.assemble import from_grid
from tilepad.mapping.grids import all_grids, even_cuts, in_grains, largest_blocks, nested_tiles
from tilepad.mapping.layout import Layout
from tilepad.planning import chips
from tilepad.planning.screening import step_estimate
from tilepad.primitives.arithmetic import number_of
from tilepad.primitives.blocks import WorkBlocks
from tilepad.primitives.convolution import Convolution
from tilepad.primitives.pool import Pool
from tilepad.primitives.reduction import Reduction
from tilepad.primitives.stencil import Stencil
from tilepad.program import Op
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import Leaf, Shape
from tilepad_simulator import Target, costs, kernels
from tilepad_simulator.kernels import Number

_MOST_GRIDS, _GRIDS_KEPT, _MOST_IPU_GRIDS = 8000, 64, 4
_UNEVENNESS, _SMALL_BLOCK = 2, 512
"""A grid is passed over if its largest block is this many times the least, unless it is this small."""
_OVERLAP_DOUBT = 0.2
"""Ports and links work at once. This share of the quicker still counts, since either may be wrong."""
EFFORT_AN_ESTIMATE = 4e-4

Cells: TypeAlias = tuple[float, ...]


@attrs.frozen
class Grid(Strategy):
    """As `Blocks`, with more say in where the cuts fall, and in which tile has each block."""

    parts: Shape
    """Into how many each axis is cut, in all."""
    ipus: Shape | None = None
    """If each IPU takes one block of a coarser grid: that grid."""
    cells: Cells | None = None
    """Each axis is as so many cells, which are never cut. So a pool's input and result are cut alike."""
    fastest: int | None = None
    """The axis along which tiles with consecutive numbers lie; by default, the last."""
    has_light_ends: bool = False
    """Whether the shorter blocks are all at the ends, whose tiles also have padding to fill in."""

    def plainly(self, shape: Shape) -> Strategy:
        """`Blocks`, if that is the same for this shape."""
        grains = grains_of(shape, self.cells)
        is_even = all(
            g == 1 or p == 1 or n % (p * g) == 0
            for n, p, g in zip(shape, self.parts, grains, strict=True)
        )
        is_in_order = self.fastest is None or self.parts[self.fastest] == 1
        is_plain = is_even and is_in_order and not (self.ipus or self.has_light_ends)
        return Blocks(self.parts) if is_plain else self

    def place(self, shape: Shape, dtype: DType, target: Target) -> Layout:
        if math.prod(self.parts) > target.num_tiles:
            raise MappingError(f"{self} needs more tiles than {target} has")
        by_ipu = self.ipus or (1,) * len(shape)
        own = tuple(parts // ipus for parts, ipus in zip(self.parts, by_ipu, strict=True))
        inner = () if self.fastest is None else (self.fastest,)
        tiles = nested_tiles(_along_links(by_ipu), own, target.tiles_per_ipu, inner)
        cut = _cuts_with_light_ends if self.has_light_ends else even_cuts
        cuts = list(map(cut, shape, self.parts, grains_of(shape, self.cells)))
        return from_grid(shape, cuts, tiles.ravel() % target.num_tiles)


class Estimate(NamedTuple):
    cycles: float
    grid: Grid
    innermost: int


def grains_of(shape: Shape, cells: Cells | None) -> Shape:
    if cells is None:
        return (1,) * len(shape)
    return tuple(max(1, round(n / count)) for n, count in zip(shape, cells, strict=True))


def by_estimate(
    ops: Mapping[Op, float], shape: Shape, innermosts: list[int], target: Target, *, by_ipu: bool
) -> Iterator[list[Estimate]]:
    """For each way to share `shape` among IPUs, and each axis that may be innermost: the grids.

    Each list has the best few, and the best of each kind. If `by_ipu` is false, all are as `Blocks`.
    """
    for inner in innermosts:
        for cells in _cells(ops, shape, inner, target) if by_ipu else [None]:
            lengths = in_grains(shape, grains_of(shape, cells))
            fastest = inner if by_ipu and math.prod(shape[inner + 1 :]) > 1 else None
            for ipus in [None, *(_ipu_grids(lengths, target.ipus) if by_ipu else ())]:
                yield _estimates(ops, shape, Grid(lengths, ipus, cells, fastest), inner, target)


def _estimates(
    ops: Mapping[Op, float], shape: Shape, finest: Grid, inner: int, target: Target
) -> list[Estimate]:
    """For grids that are as `finest`, with fewer parts."""
    coarse = finest.ipus or (1,) * len(shape)
    tiles = target.tiles_per_ipu if finest.ipus else target.num_tiles
    grids = all_grids(in_grains(finest.parts, coarse), tiles, _MOST_GRIDS) * ints(coarse)
    largest = largest_blocks(shape, grids, grains_of(shape, finest.cells)).prod(axis=1)
    is_even, kinds = largest <= max(_UNEVENNESS * largest.min(), _SMALL_BLOCK), _kinds(grids)
    by_size = np.lexsort((largest, kinds))
    is_even[by_size[np.unique(kinds[by_size], return_index=True)[1]]] = True
    grids, kinds = grids[is_even], kinds[is_even]
    each = (runs * _op_cycles(op, grids, finest, inner, target) for op, runs in ops.items())
    cycles = sum(each, np.zeros(len(grids)))
    order = np.argsort(cycles, kind="stable")
    firsts = np.unique(kinds[order], return_index=True)[1]
    chosen = order[np.union1d(np.arange(min(len(order), _GRIDS_KEPT)), firsts)]
    return [
        Estimate(cycles[i], attrs.evolve(finest, parts=tuple(grids[i].tolist())), inner)
        for i in chosen
    ]


def _cells(ops: Collection[Op], shape: Shape, inner: int, target: Target) -> list[Cells | None]:
    """Those of the smallest result of a window with strides; and the same, in whole vectors."""
    cells = list(map(float, shape))
    for op in ops:
        if isinstance(op.primitive, Pool | Convolution) and op.outputs[0].ndim == len(shape):
            window, lengths = op.primitive.window, op.outputs[0].shape
            for axis, stride in enumerate(window.stride, -window.rank):
                cells[axis] = min(cells[axis], max(1, lengths[axis])) if stride > 1 else cells[axis]
    lanes = max((costs.per_vector(target, op.outputs[0].dtype.itemsize) for op in ops), default=1)
    vectors = (*cells[:inner], min(cells[inner], shape[inner] / lanes), *cells[inner + 1 :])
    return [None if each == shape else each for each in dict.fromkeys([tuple(cells), vectors])]


def kind_of(estimate: Estimate) -> tuple[object, ...]:
    """Estimates may rank grids of different kinds wrongly, so one of each is worth a trial."""
    grid = estimate.grid
    return estimate.innermost, grid.ipus, int(_kinds(ints([grid.parts]))[0])


def _kinds(grids: Ints) -> Ints:
    """Equal for grids that cut the same axes, and use about as many tiles."""
    used = np.log2(grids.prod(axis=1)).astype(np.int64)
    return ints((grids > 1) @ (1 << np.arange(grids.shape[1]) % 32) * 64 + used)


def _ipu_grids(shape: Shape, ipus: int) -> Iterator[Shape]:
    """Those whose cuts have the least area, for all the IPUs; and the best for each half as many."""
    if ipus == 1:
        return
    grids = all_grids(tuple(ipus * ipus if n > 1 else 1 for n in shape), ipus, _MOST_GRIDS)
    grids = grids[(grids <= shape).all(axis=1)]
    grids = grids[np.argsort(((grids - 1) / np.array(shape)).sum(axis=1), kind="stable")]
    for halvings in range(ipus.bit_length()):
        own = grids[grids.prod(axis=1) == ipus >> halvings]
        yield from map(tuple, own[: 1 if halvings else _MOST_IPU_GRIDS].tolist())


def _along_links(grid: Shape) -> Ints:
    """The IPUs in a grid, so that most neighbours are on one card, or next on a rail of the ladder.

    A single row is a path that zigzags, and not the ring of `BlocksByIpu`, which is tried as well.
    """
    order, cut = np.arange(math.prod(grid)), [a for a, parts in enumerate(grid) if parts > 1]
    if not cut:
        return ints(order.reshape(grid))
    if len(cut) == 1 and len(order) % 2 == 0:
        return ints((order ^ (order // 2 % 2)).reshape(grid))
    rungs = min(cut, key=lambda axis: grid[axis])
    return ints(np.moveaxis(order.reshape([*np.delete(grid, rungs), grid[rungs]]), -1, rungs))


def _cuts_with_light_ends(length: int, parts: int, grain: int) -> Ints:
    longest = -(-length // (grain * parts)) * grain
    first = longest + (length - longest * parts) // (2 * grain) * grain
    return ints(np.clip([0, *(first + longest * np.arange(parts - 1)), length], 0, length))


def _op_cycles(op: Op, grids: Ints, like: Grid, inner: int, target: Target) -> Array:
    primitive, x, y = op.primitive, (op.inputs or op.outputs)[0], op.outputs[0]
    shape, rank = x.shape if isinstance(primitive, Reduction) else y.shape, grids.shape[1]
    if len(shape) != rank or not (x.size and y.size):
        return np.zeros(len(grids))
    counts = largest_blocks(shape, grids, grains := grains_of(shape, like.cells))
    itemsize, sizes = x.dtype.itemsize, counts.prod(axis=1)
    order = (*(axis for axis in range(rank) if axis != inner), inner)
    shifts = [shifts_of(each) for each in op.inputs if each.ndim == rank]
    spans = spans_of(op)
    overlaps = ints(spans) - 1 if spans else ints([(0,) * rank, *shifts]).sum(axis=0)
    cycles: Array
    read, vector_axis = counts, None
    fetched_bytes = np.zeros(
        grids.shape
    )  # What a tile needs of those along each axis, halos aside.
    match primitive:
        case Stencil():
            cycles = primitive.block_cycles(op, target, counts, order)
        case Pool():
            cycles = primitive.block_cycles(op, target, WorkBlocks(sizes, counts, counts))
            read, vector_axis = primitive.window.reach(counts), primitive.channel_axis(op)
        case Convolution():
            problem = primitive.problem(op)
            each, inputs = problem.shape[2], np.full(len(grids), problem.shape[-1])
            channels = costs.ceil_div(counts[:, 1], each), np.minimum(counts[:, 1], each)
            box = np.column_stack([counts[:, 0], *channels, counts[:, 2:], inputs])
            cycles, (left, right) = problem.product_cycles(target, box), problem.operand_sizes(box)
            cycles = cycles + right * itemsize / target.exchange_bytes_per_cycle
            fetched_bytes[:, 1] = left * (1 - channels[1] / each) * itemsize
            read, vector_axis = primitive.window.reach(counts), 1 if x.shape[1] > 1 else None
        case Reduction():
            outputs, number = counts[:, list(primitive.kept)].prod(axis=1), number_of(x.dtype)
            summed = [axis for axis in range(rank) if axis not in primitive.kept]
            parts = grids[:, summed].prod(axis=1)
            owned = costs.ceil_div(outputs, parts).clip(kernels.lanes(target, number))
            kernel = kernels.reduce_cycles(target, Number.FLOAT32, owned, owned * parts)
            adding = step_estimate(target, kernel, owned * parts, parts) * (parts > 1)
            cycles = kernels.reduce_cycles(target, number, outputs, sizes) + adding
            fetched_bytes[:, summed] = (grids[:, summed] > 1) * itemsize
        case _:
            cycles = sizes * max(1, primitive.least_cycles(op, target, 1)) / y.size
    if vector_axis is not None and vector_axis != inner:
        rows = read[:, vector_axis]
        cycles = cycles + costs.transpose_cycles(itemsize, 1, rows, read.prod(axis=1) // rows, True)
    if isinstance(primitive, Pool | Convolution):
        overlaps[-primitive.window.rank :] -= ints(primitive.window.stride) - 1
    # What starts inside a word is shifted, and what is gathered from inside a vector goes by words.
    is_gathered = not isinstance(x.view, Leaf) and not spans
    unit = target.datapath_bytes if is_gathered else target.exchange_word_bytes
    if is_gathered or overlaps.any():
        steps = np.where(shape[inner] % grids[:, inner], grains[inner], counts[:, inner])
        is_ragged = (grids[:, inner] > 1) & (steps * itemsize % unit > 0)
        cycles = cycles + is_ragged * sizes * itemsize / target.datapath_bytes
    face_bytes = read.prod(axis=1, keepdims=True) // read * overlaps.clip(0) * itemsize
    port, filling = _halo_cycles(face_bytes[:, order], read[:, order], grids[:, order], target)
    port = port + fetched_bytes.sum(axis=1) / target.exchange_bytes_per_cycle
    columns = np.minimum(grids.prod(axis=1), target.tiles_per_ipu) // target.tiles_per_column // 2
    exchange = (port > 0) * (port + costs.latency_cycles(target, columns))
    if target.ipus > 1:
        crossing = face_bytes / 2 + fetched_bytes * grids
        link = _link_cycles(crossing, grids, like, target)
        exchange = np.maximum(exchange, link) + _OVERLAP_DOUBT * np.minimum(exchange, link)
    return np.asarray(cycles + exchange + filling)


def _halo_cycles(
    face_bytes: Ints, counts: Ints, grids: Ints, target: Target
) -> tuple[Array, Array]:
    """At a tile's port, and in putting narrow halos and padding in place. Axes are in stored order.

    `face_bytes` has, for each grid and axis, the halo on both sides of a block.
    """
    word, sides = target.exchange_word_bytes, np.minimum(grids - 1, 2)
    stretches = (np.cumprod(counts, axis=1) // counts) * (face_bytes > 0)
    widths = face_bytes / 2 / stretches.clip(1)
    each = np.ceil(widths / word) * word / target.exchange_bytes_per_cycle
    port = sides * stretches * (each + target.exchange_fragment_cycles)
    moves = np.where(widths % word, 2 * target.sub_word_move_cycles, target.short_move_cycles)
    return port.sum(axis=1), (stretches * moves * np.where(widths % word, 1, 1 + (sides == 0))).sum(
        axis=1
    )


def _link_cycles(block_bytes: Array, grids: Ints, like: Grid, target: Target) -> Array:
    """`block_bytes` has, for each grid and axis, what a block at a cut between IPUs sends over it."""
    used = grids.prod(axis=1)
    cut_bytes = block_bytes * (used[:, None] // grids)
    if like.ipus:
        ipus = ints(like.ipus)
        crossing = (cut_bytes * ipus / ipus.prod() * (ipus > 1)).max(axis=1)
    else:  # Each IPU has a band of the first axis that is cut, in the order of the tiles' numbers.
        order = sorted(range(grids.shape[1]), key=lambda axis: axis == like.fastest)
        first = ints(order)[(grids[:, order] > 1).argmax(axis=1)]
        own = np.arange(len(grids)), first
        ends_within_band = target.tiles_per_ipu % (used // grids[own]) > 0
        crossing = np.maximum(cut_bytes[own], ends_within_band * block_bytes.max(axis=1))
        crossing = crossing * (used > target.tiles_per_ipu)
    cycles = crossing * target.clock_hz / target.link_bytes_per_second
    return np.asarray((crossing > 0) * (chips.beside_cycles(target) + cycles))


def in_turn(*streams: Iterator[Estimate]) -> Iterator[Estimate]:
    """One from each stream, round and round, until all have ended."""
    rounds = itertools.zip_longest(*streams)
    return (each for each in itertools.chain.from_iterable(rounds) if each)
