"""What gathering and scattering rows by run-time indices costs on one tile, for arrays of counts.

A tile looks at each of its `indices`. Only the `hits` among them name a row that it has.
"""

import numpy as np

from tilepad_simulator.costs import Moves, ceil_div, fill_cycles
from tilepad_simulator.kernels import Number, Operation, elementwise_cycles, reduce_cycles
from tilepad_simulator.steps import Ints
from tilepad_simulator.target import Target

# In worker cycles, from PopLibs' popops/PerformanceEstimation.cpp at 7eac0f26.
_START_WC, _HIT_WC, _MISS_WC, _MOVE_WC = 30, 19, 8, 2
_SCATTER_MISS_WC = 11
"""Fitted to the large scatters that were timed on a Bow, and to the vendor's embedding layers. Beyond
what a gather does, a worker tests that the row is its own among the tile's."""
_SECOND_STAGE_CYCLES = 3000
"""What a gather takes beyond its kernels and exchanges if it cuts rows. Fitted to the gathers that
graphcore-research/hydronet-gnn timed on a Bow, which do not show the cause."""


def gather_cycles(target: Target, itemsize: int, indices: Ints, hits: Ints, width: Ints) -> Ints:
    """Copying a row of `width` elements for each hit. The workers share the indices."""
    own_indices, own_hits = (ceil_div(count, target.workers) for count in (indices, hits))
    moves = _moves(target, itemsize, width)
    return _cycles(target, (own_indices, own_hits), (indices, hits), moves, _MOVE_WC, _MISS_WC)


def picking_cycles(target: Target, itemsize: int, indices: Ints, width: Ints) -> Ints:
    """The second stage of a gather: divide each index to find its part, and take that part's row."""
    dividing = elementwise_cycles(target, Number.INTEGER, Operation.DIVIDE, indices)
    return (
        _SECOND_STAGE_CYCLES + dividing + gather_cycles(target, itemsize, indices, indices, width)
    )


def zeroing_cycles(target: Target, itemsize: int, count: Ints) -> Ints:
    """Filling one stretch, for a scatter to add to."""
    none, moves = 0 * count, ceil_div(count * itemsize, target.datapath_bytes)
    fill = Moves(straight=moves, long=none, long_stretches=none, short=none, sub_word=none)
    return fill_cycles(target, fill, itemsize)


def scatter_cycles(
    target: Target, number: Number, indices: Ints, hits: Ints, width: Ints, rows: Ints
) -> Ints:
    """Adding `width` elements to one of `rows` rows for each hit.

    Two indices may name one row, so the workers share the rows, and each looks at every index.
    Assumed: it loops as the gather does, with an add in place of each move.
    """
    own_hits = ceil_div(hits * ceil_div(rows, target.workers), rows)
    moves = _moves(target, number.value, width) if number.value else width
    add_wc = Operation.ADD.vector_wc(number)
    return _cycles(target, (indices, own_hits), (indices, hits), moves, add_wc, _SCATTER_MISS_WC)


def adding_cycles(target: Target, number: Number, count: Ints, parts: Ints | int) -> Ints:
    """Adding `parts` partial sums to each of `count` elements: in turn, or as one reduction."""
    in_turn = parts * elementwise_cycles(target, number, Operation.ADD, count)
    return np.minimum(in_turn, reduce_cycles(target, number, count, count * (parts + 1)))


def _moves(target: Target, itemsize: int, width: Ints) -> Ints:
    """Rows of narrow elements start only on words, so they go a word at a time."""
    move_bytes = target.datapath_bytes if itemsize >= 4 else target.exchange_word_bytes
    return ceil_div(width * itemsize, move_bytes)


def _cycles(
    target: Target,
    own: tuple[Ints, Ints],
    every: tuple[Ints, Ints],
    vectors: Ints,
    vector_wc: int,
    miss_wc: int,
) -> Ints:
    """The busiest worker takes its `own` indices and hits, with all of each row's `vectors`.

    Assumed: if it is quicker, each worker takes `every` one, with a share of each row.
    """
    ways = (*own, vectors), (*every, ceil_div(vectors, target.workers))
    busy_wc: Ints = np.minimum(
        *(
            hits * (_HIT_WC + vector_wc * n) + (indices - hits) * miss_wc
            for indices, hits, n in ways
        )
    )
    return target.kernel_startup_cycles + target.workers * (_START_WC + busy_wc)
