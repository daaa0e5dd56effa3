"""What ports and kernels cost, in tile cycles, for arrays of counts.

Figures marked PopLibs are what its estimators charge (github.com/graphcore/poplibs at 7eac0f26).
"""

import numpy as np

from simulator.steps import Ints, Port
from simulator.target import Target


def ceil_div(amount: Ints | int, unit: Ints | int) -> Ints:
    return np.negative(-amount // unit)


def port_cycles(target: Target, port: Port) -> Ints:
    """How long each tile's port is busy, latency aside."""
    payload = np.ceil(port.words * target.exchange_word_bytes / target.exchange_bytes_per_cycle)
    return payload.astype(np.int64) + port.fragments * target.exchange_fragment_cycles


def copy_cycles(target: Target, straight_moves: Ints, strided_moves: Ints) -> Ints:
    """One call that copies within a tile."""
    return _moving_cycles(target.copy_startup_cycles, straight_moves, strided_moves)


def fill_cycles(target: Target, straight_moves: Ints, strided_moves: Ints, itemsize: int) -> Ints:
    """One call that stores a value. The start-up is from popops/PerformanceEstimation.cpp."""
    startup = target.workers * {1: 39, 2: 26}.get(itemsize, 23)
    return _moving_cycles(startup, straight_moves, strided_moves)


def _moving_cycles(startup: int, straight_moves: Ints, strided_moves: Ints) -> Ints:
    """A move is one trip down the data path, however little it carries.

    One unbroken stretch takes a cycle a move (measured on C600). Anything else takes 5/4 as long
    (PopLibs' rearranging copy, poplin/ConvModel.cpp; assumed for fills).
    """
    cycles = straight_moves + ceil_div(5 * strided_moves, 4)
    return np.where(cycles > 0, startup + cycles, 0)
