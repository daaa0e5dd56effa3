"""What arithmetic costs on one tile, in tile cycles, for arrays of counts.

Workers take turns, so a worker's cycle (wc) is `target.workers` cycles of the tile. Unless marked
"assumed", figures are what PopLibs' estimators charge (github.com/graphcore/poplibs at 7eac0f26).
"""

import enum

import attrs
import numpy as np

from tilepad_simulator.costs import ceil_div
from tilepad_simulator.steps import Ints
from tilepad_simulator.target import Target

PASS_BYTES = 32
"""The input channels that one pass of the matrix unit covers."""
HALF_UNIT = 8
"""The fewest output channels that a pass may be narrowed to."""


class Number(enum.Enum):
    """A kind of element, with its size in bytes. Integers are worked on one at a time."""

    FLOAT8 = 1
    FLOAT16 = 2
    FLOAT32 = 4
    INTEGER = 0


class Operation(enum.Enum):
    """Element-wise kernels that cost alike, with the wc for a vector of float32, float16 or for
    one integer (popops/popopsCycleEstimators.cpp)."""

    ADD = (3, 3, 7)
    MAX = (3, 4, 7)
    COMPARE = (7, 9, 7)  # Assumed for an integer.
    SELECT = (10, 20, 5)
    LOGIC = (5, 5, 5)  # Assumed for an integer: as for the four bools in a word.
    MULTIPLY_ADD = (4, 4, 9)  # Assumed.
    DIVIDE = (8, 14, 12)  # Assumed.
    TRANSCENDENTAL = (10, 8, 12)  # Assumed.


def lanes(target: Target, number: Number) -> int:
    """The elements in one vector."""
    return max(1, target.datapath_bytes // number.value) if number.value else 1


def elementwise_cycles(target: Target, number: Number, operation: Operation, count: Ints) -> Ints:
    wide, narrow, integer = operation.value
    per_vector = {Number.FLOAT32: wide, Number.INTEGER: integer}.get(number, narrow)
    setup = 26 if number in (Number.FLOAT16, Number.FLOAT8) else 29
    vectors = ceil_div(ceil_div(count, target.workers), lanes(target, number))
    return target.kernel_startup_cycles + 11 + target.workers * (setup + per_vector * vectors)


def mask_cycles(target: Target, count: Ints) -> Ints:
    """Logic on bools, which takes them four at a time."""
    return elementwise_cycles(target, Number.INTEGER, Operation.LOGIC, ceil_div(count, 4))


def stencil_cycles(target: Target, number: Number, outputs: Ints, rows: Ints, taps: Ints) -> Ints:
    """Multiply-adds with no matrix unit, on vectors of neighbouring outputs.

    Assumed: it starts as an add does, takes 1 wc a tap and 2 more for each vector, and 15 wc a
    row, as pooling does. An integer tap costs an integer add.
    """
    per_tap = Operation.ADD.value[2] if number is Number.INTEGER else 1
    busy = ceil_div(outputs, lanes(target, number)) * (per_tap * taps + 2) + 15 * rows
    peak = ceil_div(outputs * taps, macs_per_cycle(target, number, Number.FLOAT32))
    return target.kernel_startup_cycles + 11 + _shared(target, 29, np.maximum(busy, peak))


def pool_cycles(
    target: Target, number: Number, outputs: Ints, rows: Ints, taps: int, *, is_max: bool
) -> Ints:
    """From popnn/PerformanceEstimation.hpp."""
    per_vector = (7 if is_max else 8) + 3 * (taps - 1)
    return 13 + _shared(
        target, 23, ceil_div(outputs, lanes(target, number)) * per_vector + 15 * rows
    )


def reduce_cycles(target: Target, number: Number, outputs: Ints, terms: Ints) -> Ints:
    """Combining `terms` values in all into `outputs` (poplin/PerformanceEstimation.hpp).

    The workers share the outputs; or, if that is quicker, the terms of each, and then
    set up again for every output (assumed).
    """
    at_once = 2 * lanes(target, number) * target.workers
    by_output = (2 * ceil_div(terms, np.maximum(outputs, 1)) + 8) * ceil_div(outputs, at_once)
    by_term = 28 * outputs + 2 * ceil_div(terms, at_once)
    quicker: Ints = np.minimum(by_output, by_term)
    return target.kernel_startup_cycles + 33 + target.workers * (20 + quicker)


def macs_per_cycle(target: Target, number: Number, partials: Number) -> int:
    """A tile's peak rate of multiply-adds. 0 if the target has no such arithmetic."""
    wide = target.float16_macs_with_float32_partials if partials is Number.FLOAT32 else None
    return {
        Number.FLOAT8: min(target.float8_macs, 2 * (wide or target.float8_macs)),
        Number.FLOAT16: min(target.float16_macs, wide or target.float16_macs),
        Number.FLOAT32: target.float32_macs,
        Number.INTEGER: 1,
    }[number]


@attrs.frozen
class MatrixUnit:
    """One *pass* holds `inputs` x `outputs` weights, and streams positions past them."""

    inputs: int
    outputs: int
    position_cycles: int

    @classmethod
    def of(cls, target: Target, number: Number, partials: Number) -> list["MatrixUnit"]:
        """The whole unit, and then the parts of it that a kernel may use in its place."""
        if number is Number.INTEGER:
            return []
        inputs, macs = PASS_BYTES // number.value, macs_per_cycle(target, number, partials)
        outputs = max(1, macs * (8 if number is Number.FLOAT32 else 4) // inputs)
        parts = [HALF_UNIT << i for i in range(((outputs - 1) // HALF_UNIT).bit_length())]
        return [cls(inputs, n, -(-inputs * outputs // macs)) for n in (outputs, *parts)]


@attrs.frozen(eq=False, kw_only=True)
class Products:
    """For each group, `positions` x `channels` sums, each over `summed` x `kernel` products."""

    groups: Ints
    positions: Ints
    rows: Ints
    """The separate rows that the positions lie in."""
    channels: Ints
    summed: Ints
    kernel: tuple[int, ...] = ()


def product_cycles(target: Target, number: Number, partials: Number, work: Products) -> Ints:
    """The quickest of the matrix unit, dot products and a stencil."""
    taps = int(np.prod(work.kernel))
    outputs = work.groups * work.positions * work.channels
    rows = work.groups * work.rows * work.channels
    cycles = stencil_cycles(target, number, outputs, rows, taps * work.summed)
    if number is Number.INTEGER:
        return cycles
    width = min(lanes(target, number), macs_per_cycle(target, number, partials))
    dots = 141 + _shared(target, 0, outputs * (7 + taps * ceil_div(work.summed, width)))
    for unit in MatrixUnit.of(target, number, partials):
        cycles = np.minimum(cycles, _matrix_cycles(target, unit, work, taps))
    return np.minimum(cycles, dots)


def _matrix_cycles(target: Target, unit: MatrixUnit, work: Products, taps: int) -> Ints:
    """From poplin/PerformanceEstimation.hpp. Channels are rounded up to the unit's size."""
    weights = PASS_BYTES * unit.outputs // target.datapath_bytes
    stream = unit.position_cycles * ceil_div(work.positions, target.workers)
    if taps == 1:
        start, passes = 141, ceil_div(work.summed, unit.inputs)
        loop = 30 - 3 * unit.position_cycles + stream
    else:
        # Few channels leave room in a pass for two or four rows of the kernel.
        height = max(work.kernel)
        options = [ceil_div(work.summed, unit.inputs // n) * -(-height // n) for n in (1, 2, 4)]
        start, passes = 109, np.minimum.reduce(options) * (taps // height)
        row_setup = 24 if unit.inputs == 8 else 25  # For float32, and for narrower floats.
        loop = 17 + row_setup * ceil_div(work.rows, target.workers) + stream
    passes = passes * work.groups * ceil_div(work.channels, unit.outputs)
    cycles: Ints = passes * (57 + weights + target.workers * np.maximum(loop, stream))
    return cycles + start - 57


def _shared(target: Target, setup_wc: int, busy_wc: Ints) -> Ints:
    """Work that the workers share evenly, after each has set up."""
    return target.workers * (setup_wc + ceil_div(busy_wc, target.workers))
