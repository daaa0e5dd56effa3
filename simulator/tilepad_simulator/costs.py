"""What ports and kernels cost, in tile cycles, for arrays of counts.

Figures marked PopLibs are what its estimators charge (github.com/graphcore/poplibs at 7eac0f26).
"""

import math

import attrs
import numpy as np

from tilepad_simulator.steps import Ints, Port
from tilepad_simulator.target import Target

_LONG_MOVE_CYCLES = 5 / 4  # PopLibs' rearranging copy, in poplin/ConvModel.cpp.


def ceil_div(amount: Ints | int, unit: Ints | int) -> Ints:
    return np.negative(-amount // unit)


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
    return np.where(busy > 0, busy + latency_cycles(target, port.columns), 0)


@attrs.frozen(eq=False, kw_only=True)
class Moves:
    """Trips down a tile's data path, however little each carries, by the stretches they are in."""

    straight: Ints
    """In pieces that are one unbroken stretch."""
    long: Ints
    """In pieces of many stretches, each of at least `least_long_moves`."""
    long_stretches: Ints
    short: Ints
    sub_word: Ints
    """In pieces of many stretches, each narrower than a word."""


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
        + moves.sub_word * target.sub_word_move_cycles
    )
    cycles = moves.straight + np.ceil(rearranging).astype(np.int64)
    return np.where(cycles > 0, startup + cycles, 0)
