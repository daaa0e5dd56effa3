"""What ports and kernels cost, in tile cycles, for arrays of counts.

Figures marked PopLibs are what its estimators charge (github.com/graphcore/poplibs at 7eac0f26).
"""

import math
from typing import Any

import attrs
import numpy as np

from tilepad_simulator.steps import Ints, Port
from tilepad_simulator.target import Target

SERIAL_WORDS = 2
"""Assumed: a shifted stretch is shared among the workers only beyond this many words for each."""
_LONG_MOVE_CYCLES = 5 / 4  # PopLibs' rearranging copy, in poplin/ConvModel.cpp.


def ceil_div(amount: Ints | int, unit: Ints | int) -> Ints:
    return np.negative(-amount // unit)


def per_vector(target: Target, itemsize: int) -> int:
    """How many elements one trip down the data path carries."""
    return max(1, target.datapath_bytes // itemsize)


def port_cycles(target: Target, port: Port) -> Ints:
    """How long each tile's port is busy. A pair of tiles takes the words they share twice as fast."""
    size_bytes = (port.words - port.paired_words // 2) * target.exchange_word_bytes
    payload = np.ceil(size_bytes / target.exchange_bytes_per_cycle).astype(np.int64)
    return payload + port.fragments * target.exchange_fragment_cycles


def latency_cycles(target: Target, columns: Ints) -> Ints:
    by_distance = np.ceil(columns * target.exchange_column_cycles).astype(np.int64)
    cycles: Ints = target.exchange_latency_cycles + by_distance
    return cycles


def exchange_cycles(target: Target, port: Port) -> Ints:
    busy = port_cycles(target, port)
    return np.where(busy > 0, busy + port.wait_cycles + latency_cycles(target, port.columns), 0)


def wait_cycles(target: Target, *, spread_bytes: Ints, rival_words: Ints) -> Ints:
    """How long a receive port stands idle, because a sender is busy with another tile.

    An exchange ends with its unluckiest port, which finds that the sender of its longest fragment
    has just begun another as long. But fragments of one length keep all ports in step, so it waits
    `spread_bytes`: its longest less its shortest. That sender has only `rival_words` for others.
    """
    size_bytes = np.minimum(spread_bytes, rival_words * target.exchange_word_bytes)
    return np.ceil(size_bytes / target.exchange_bytes_per_cycle).astype(np.int64)


@attrs.frozen(eq=False, kw_only=True)
class Moves:
    """Trips down a tile's data path, however little each carries, by the stretches they are in."""

    straight: Ints
    """In pieces that are one unbroken stretch."""
    long: Ints
    """In pieces of many stretches, each of at least `least_long_moves`."""
    long_stretches: Ints
    short: Ints
    """In shorter stretches; or of a word each, in stretches that are shifted within their words."""
    sub_word: Ints
    """In stretches that are narrower than a word."""
    serial: Ints | int = 0
    """Near a word that another vertex might write. One worker makes them all, as sub-word moves."""
    transposing_cycles: Ints | int = 0
    """Beside these: what transposing kernels take."""


def transpose_cycles(itemsize: int, matrices: Any, rows: Any, columns: Any, is_aligned: Any) -> Any:
    """Transposing matrices, which the workers share, start-up aside.

    From PopLibs' popops/popopsCycleEstimators.cpp at f9273583. The quick kernels take whole
    vectors both ways. Assumed: 1-byte kernels loop as the 2-byte ones do. This is plain arithmetic,
    so that it takes arrays and can be compiled.
    """
    lanes = max(1, 8 // itemsize)
    is_quick = is_aligned & (rows % lanes == 0) & (columns % lanes == 0) & (itemsize <= 4)
    if itemsize < 4:
        quick, slow = 18 + rows // lanes * (4 + columns), 8 + columns * (10 + 5 * rows) // 2
    else:
        quick, slow = 11 + rows * (6 + 3 * columns) // 4, 8 + columns * (5 + 2 * rows)
    return matrices * (slow + is_quick * (quick - slow))


def least_long_moves(target: Target) -> int:
    """From this length on, a loop for each stretch is quicker than one strided loop over all."""
    saving = max(target.short_move_cycles - _LONG_MOVE_CYCLES, 1e-9)
    return math.ceil(target.stretch_startup_cycles / saving)


def copy_cycles(target: Target, moves: Moves) -> Ints:
    """One call that copies within a tile."""
    return _moving_cycles(target, target.copy_startup_cycles, moves)


def fill_cycles(target: Target, moves: Moves, itemsize: int) -> Ints:
    """One call that stores a value. The start-up is from popops/PerformanceEstimation.cpp."""
    return _moving_cycles(target, target.workers * {1: 39, 2: 26}.get(itemsize, 23), moves)


def _moving_cycles(target: Target, startup: int, moves: Moves) -> Ints:
    rearranging = (
        moves.long * _LONG_MOVE_CYCLES
        + moves.long_stretches * target.stretch_startup_cycles
        + moves.short * target.short_move_cycles
        + (moves.sub_word + moves.serial * target.workers) * target.sub_word_move_cycles
        + moves.transposing_cycles
    )
    cycles = moves.straight + np.ceil(rearranging).astype(np.int64)
    return np.where(cycles > 0, startup + cycles, 0)
