"""What arithmetic costs on one tile, in tile cycles, for arrays of counts.

Workers take turns, so a worker's cycle (wc) is `target.workers` cycles of the tile. Unless marked
"assumed", figures are what PopLibs' estimators charge (github.com/graphcore/poplibs at 7eac0f26).
"""

import enum
import functools
import math
from collections.abc import Iterable, Iterator

import attrs
import numpy as np

from tilepad_simulator import costs
from tilepad_simulator.costs import ceil_div
from tilepad_simulator.steps import Ints
from tilepad_simulator.target import Target

PASS_BYTES = 32
"""The input channels that one pass of the matrix unit covers."""
HALF_UNIT = 8
"""The fewest output channels that a pass may be narrowed to."""
NARROW_BYTES = 8
"""The input channels, of one group or of several, that a narrow convolution covers at once."""
ROW_WC = 15
"""Stepping to another row, in a pool or a stencil."""
_NARROW_TAPS = 4
_MOST_MULTIPLIED_EXPONENT = 16


class Number(enum.Enum):
    """A kind of element, with its size in bytes. Integers are worked on one at a time."""

    FLOAT8 = 1
    FLOAT16 = 2
    FLOAT32 = 4
    INTEGER = 0


class Operation(enum.Enum):
    """Element-wise kernels, with the wc for a vector of float32, for one of narrower floats, and
    for an integer (popops/popopsCycleEstimators.cpp and .hpp).

    Of the figures for an integer, those of `ADD` and `SELECT` are published. The rest are assumed,
    and are an add's where none is given.
    """

    ADD = (3, 3, 7)
    MAX = (3, 4)
    RELU = (3, 3)
    NEGATE = SQUARE = FLOAT8_CAST = (2, 2)  # The cast is from the rows sdk_cast_592 and 5832.
    CAST = (1, 1)
    COMPARE = (7, 9)
    SELECT = (10, 20, 5)
    LOGIC = (5, 5, 5)
    DIVIDE = (10, 21, 12)
    RECIPROCAL = (6, 15, 12)
    SQRT = (10, 23)
    RSQRT = (8, 19)
    EXP = (6, 4)
    LOG = TANH = (12, 4)
    SIGMOID = (12, 6)
    ERF = (2 * 41, 4 * 13)  # This and the next three take one element at a time.
    GELU = (2 * 22, 4 * 16)
    SINE = (2 * 2300, 4 * 25)
    POWER = (2 * 312, 4 * 325, 312)
    MULTIPLY_ADD = (4, 4, 9)  # Assumed, as are those below.
    ROUND = (4, 8)  # One element at a time, with a load and a store.
    SILU = (12 + 3, 6 + 3)  # A sigmoid and a product.
    SOFTPLUS = (6 + 3 + 12, 4 + 3 + 4)  # An exp, an add and a log.
    ELU = (6 + 4 + 3, 4 + 4 + 4)  # An exp, a multiply-add and a max.

    def __init__(self, float32_wc: int, narrow_wc: int, integer_wc: int = 7) -> None:
        self._wc = {Number.FLOAT32: float32_wc, Number.INTEGER: integer_wc}
        self._narrow_wc = narrow_wc

    def vector_wc(self, number: Number) -> int:
        return self._wc.get(number, self._narrow_wc)


def power_operations(exponent: float) -> list[Operation]:
    """The kernels that raise to a constant power, one after another.

    Assumed: a small whole or half exponent is worked by repeated squaring and a root.
    """
    size = abs(exponent)
    if size > _MOST_MULTIPLIED_EXPONENT or size % 0.5:
        return [Operation.POWER]
    if exponent == -0.5:
        return [Operation.RSQRT]
    whole, roots = divmod(int(2 * size), 2)
    operations = [Operation.SQUARE] * (whole.bit_length() - 1) + [Operation.SQRT] * roots
    operations += [Operation.ADD] * (whole.bit_count() + roots - 1)  # A product costs as an add.
    operations += [Operation.RECIPROCAL] * (exponent < 0)
    return operations or [Operation.CAST]  # A power of 0 or 1 only stores.


def lanes(target: Target, number: Number) -> int:
    """The elements in one vector."""
    return costs.per_vector(target, number.value) if number.value else 1


def elementwise_cycles(target: Target, number: Number, operation: Operation, count: Ints) -> Ints:
    loop_wc = operation.vector_wc(number) * _own_vectors(target, number, count)
    return elementwise_start_cycles(target, number) + target.workers * loop_wc


def elementwise_start_cycles(target: Target, number: Number) -> int:
    setup = 26 if number in (Number.FLOAT16, Number.FLOAT8) else 29
    return target.kernel_startup_cycles + 11 + target.workers * setup


def fused_loop_cycles(
    target: Target,
    arithmetic: Iterable[tuple[Number, Operation, Ints]],
    accesses: Iterable[tuple[Number, Ints]],
) -> Ints:
    """One loop that does several operations, and loads or stores several tensors. Start-up aside.

    PopLibs' float add takes 3 wc for two loads, an add and a store, so a worker's float pipeline
    runs beside its main one. Assumed: each operation takes 1 wc, and what its own kernel takes
    beyond an add's; and integers share the main pipeline with the loads and stores. A select takes
    1 wc an element, since the other 4 of its own kernel are three loads and a store.
    """
    main = np.asarray(sum(_own_vectors(target, number, count) for number, count in accesses))
    floats = np.zeros_like(main)
    for number, operation, count in arithmetic:
        beyond = max(0, operation.vector_wc(number) - Operation.ADD.vector_wc(number))
        vector_wc = lanes(target, number) if operation is Operation.SELECT else 1 + beyond
        wc = vector_wc * _own_vectors(target, number, count)
        main, floats = (main + wc, floats) if number is Number.INTEGER else (main, floats + wc)
    cycles: Ints = target.workers * np.maximum(main, floats)
    return cycles


def _own_vectors(target: Target, number: Number, count: Ints) -> Ints:
    """One worker's share of `count` elements."""
    return ceil_div(ceil_div(count, target.workers), lanes(target, number))


def row_cycles(target: Target, rows: Ints) -> Ints:
    """Stepping from row to row, where they do not lie end to end. Assumed to be as for pooling."""
    return _shared(target, 0, ROW_WC * rows)


def partials_cast_cycles(target: Target, wider: Number, count: Ints) -> Ints:
    """Rounding partial sums to the result's type (poplin/PerformanceEstimation.hpp)."""
    return _shared(target, 26, ceil_div(count, lanes(target, wider)))


def stencil_cycles(target: Target, number: Number, outputs: Ints, rows: Ints, taps: Ints) -> Ints:
    """Multiply-adds with no matrix unit, on vectors of neighbouring outputs.

    Assumed: it starts as an add does, takes 1 wc a tap and 2 more for each vector, and 15 wc a
    row, as pooling does. An integer tap costs an integer add.
    """
    busy = (
        ceil_div(outputs, lanes(target, number)) * stencil_vector_wc(number, taps) + ROW_WC * rows
    )
    peak = ceil_div(outputs * taps, macs_per_cycle(target, number, Number.FLOAT32))
    return target.kernel_startup_cycles + 11 + _shared(target, 29, np.maximum(busy, peak))


def stencil_vector_wc(number: Number, taps: Ints) -> Ints:
    return taps * (Operation.ADD.vector_wc(number) if number is Number.INTEGER else 1) + 2


def pool_cycles(
    target: Target, vectors: Ints, positions: Ints, rows: Ints, taps: int, terms: Ints, term_wc: int
) -> Ints:
    """Positions in `rows` each have `vectors` of channels, and have `terms` among them.

    A work item takes one of the `taps` along one row, for each vector in turn
    (popnn/PerformanceEstimation.hpp). Assumed: rows are cut until every worker has one, a tap
    with no term in a row is left out, and results are first filled, at 1 wc a vector.
    """
    rows = np.maximum(rows, target.workers)
    items = np.minimum(rows * taps, terms)
    sweeps = vectors * (positions + 4 * items + term_wc * terms)
    return 13 + _shared(target, 0, ROW_WC * rows + 23 * items + sweeps)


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
    """Empty for a matrix product. A convolution's operands have their channels innermost."""
    is_grouped: bool = False
    """Whether the whole convolution has several groups, though this share of it may have one."""
    width: Ints | int = 1
    stride: int = 1
    dilation: int = 1
    """Along the kernel's last axis: how many positions there are, and how the kernel moves."""

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)


def product_cycles(target: Target, number: Number, partials: Number, work: Products) -> Ints:
    """The quickest of the kernels that can do the work."""
    if number is Number.INTEGER:
        outputs, rows = (work.groups * work.channels * n for n in (work.positions, work.rows))
        return stencil_cycles(target, number, outputs, rows, work.taps * work.summed)
    cycles = functools.reduce(np.minimum, _general_kernels(target, number, partials, work))
    is_thin = (work.summed < PASS_BYTES // number.value) | (work.channels < HALF_UNIT)
    if not (work.kernel and is_thin.any()):
        return cycles
    quickest = functools.reduce(np.minimum, _thin_kernels(target, number, partials, work), cycles)
    return np.where(is_thin, quickest, cycles)


def transposing_cycles(target: Target, itemsize: int, summed: Ints, channels: Ints) -> Ints:
    """Putting the summed axis of an operand innermost, in whole vectors. Start-up aside."""
    vector = costs.per_vector(target, itemsize)
    rows, columns = (ceil_div(length, vector) * vector for length in (summed, channels))
    cycles: Ints = costs.transpose_cycles(itemsize, 1, rows, columns, True)
    return cycles


def depthwise_gradient_cycles(
    target: Target, number: Number, partials: Number, work: Products
) -> Ints:
    """A dot product for each row of the sum, which is `width` long, with a group in each lane."""
    at_once = min(lanes(target, number), macs_per_cycle(target, number, partials))
    rows = ceil_div(work.summed, work.width)
    stepping = row_cycles(
        target, ceil_div(work.groups, at_once) * work.positions * work.channels * rows
    )
    return _across_groups_cycles(target, at_once, work, rows, work.width) + stepping


def _general_kernels(
    target: Target, number: Number, partials: Number, work: Products
) -> Iterator[Ints]:
    """The matrix unit, whole or in part, and dot products."""
    # The unit writes whole groups of channels, so a copy must close up a convolution's few.
    is_few = (work.channels < HALF_UNIT) & (len(work.kernel) > 0)
    pieces, piece_bytes = work.groups * work.positions, work.channels * partials.value
    compacting = is_few * _rearranging_cycles(target, pieces, piece_bytes) if is_few.any() else 0
    for unit in MatrixUnit.of(target, number, partials):
        yield _matrix_cycles(target, unit, work) + compacting
    at_once = min(lanes(target, number), macs_per_cycle(target, number, partials))
    outputs = work.groups * work.positions * work.channels
    yield 141 + _shared(target, 0, outputs * (7 + work.taps * ceil_div(work.summed, at_once)))


def _thin_kernels(
    target: Target, number: Number, partials: Number, work: Products
) -> Iterator[Ints]:
    """More ways to convolve, for channels that are too few to fill a pass of the matrix unit."""
    if work.taps > 1:
        folded = attrs.evolve(work, summed=work.summed * work.taps, kernel=(1,))
        # Each position's window is copied into one row of channels, so the kernel becomes 1x1.
        pieces = work.groups * work.positions * work.taps
        unfolding = _rearranging_cycles(target, pieces, work.summed * number.value)
        yield from (unfolding + c for c in _general_kernels(target, number, partials, folded))
    macs = macs_per_cycle(target, number, partials)
    # Published runs of one group of 4 channels (conv_pad1_*) go at the matrix unit's pace.
    if number is Number.FLOAT16 and work.is_grouped:
        yield from (_narrow_cycles(target, macs, channels, work) for channels in (1, 2, 4))
    else:
        at_once, row = min(lanes(target, number), macs), work.kernel[-1]
        yield _across_groups_cycles(target, at_once, work, work.summed * work.taps // row, row)


def _rearranging_cycles(target: Target, pieces: Ints, piece_bytes: Ints) -> Ints:
    """The rearranging copy of poplin/ConvModel.cpp."""
    moves = ceil_div(pieces * piece_bytes, np.clip(piece_bytes, 1, target.datapath_bytes))
    is_ragged = piece_bytes % target.datapath_bytes > 0
    return target.copy_startup_cycles + ceil_div(5 * moves, np.where(is_ragged, 3, 4))


def _narrow_cycles(target: Target, macs: int, channels: int, work: Products) -> Ints:
    """The narrow convolution, with its four lanes in groups of `channels` inputs and outputs.

    A pass covers four neighbouring places of a row of the kernel (poplin/PerformanceEstimation.hpp).
    Assumed: it starts as the matrix unit does; weights take the least of their published range for
    one group, and the most for several; a stride over 2 continues the trend; and a copy first pads
    the weights to whole passes.
    """
    groups = NARROW_BYTES // Number.FLOAT16.value // channels
    *other_axes, row_taps = work.kernel
    passes = math.prod(other_axes) * ceil_div(row_taps, ceil_div(_NARROW_TAPS, work.dilation))
    passes = passes * ceil_div(work.groups, groups)
    passes = passes * ceil_div(work.summed, channels) * ceil_div(work.channels, channels)
    sweeps = ceil_div(64, macs)  # At full rate, a position is 4 inputs x 4 outputs x 4 taps.
    row_setup = 10 + sweeps * (10 if work.stride == 1 else 9)
    rows = ceil_div(work.positions, work.width * target.workers)
    loop = 17 + row_setup * rows + sweeps * work.stride * ceil_div(work.positions, target.workers)
    cycles: Ints = 109 + passes * ((35 if groups == 1 else 100) + target.workers * loop)
    return cycles + _rearranging_cycles(target, passes * _NARROW_TAPS, np.array(NARROW_BYTES))


def _across_groups_cycles(
    target: Target, at_once: int, work: Products, dots: Ints, length: Ints | int
) -> Ints:
    """Each output takes `dots` dot products, with a group in each lane: n terms take 3 + 2n wc.

    That is published for the weight gradient of float16. Other uses, and the start, are assumed.
    """
    vectors = ceil_div(work.groups, at_once) * work.positions * work.channels
    return 141 + _shared(target, 0, vectors * dots * (3 + 2 * length))


def _matrix_cycles(target: Target, unit: MatrixUnit, work: Products) -> Ints:
    """From poplin/PerformanceEstimation.hpp. Channels are rounded up to the unit's size."""
    weights = PASS_BYTES * unit.outputs // target.datapath_bytes
    stream = unit.position_cycles * ceil_div(work.positions, target.workers)
    if work.taps == 1:
        start, passes = 141, ceil_div(work.summed, unit.inputs)
        loop = 30 - 3 * unit.position_cycles + stream
    else:
        # Few channels leave room in a pass for two or four rows of the kernel.
        height = max(work.kernel)
        options = [ceil_div(work.summed, unit.inputs // n) * -(-height // n) for n in (1, 2, 4)]
        start, passes = 109, np.minimum.reduce(options) * (work.taps // height)
        row_setup = 24 if unit.inputs == 8 else 25  # For float32, and for narrower floats.
        loop = 17 + row_setup * ceil_div(work.rows, target.workers) + stream
    passes = passes * work.groups * ceil_div(work.channels, unit.outputs)
    cycles: Ints = passes * (57 + weights + target.workers * np.maximum(loop, stream))
    return cycles + start - 57


def _shared(target: Target, setup_wc: int, busy_wc: Ints) -> Ints:
    """Work that the workers share evenly, after each has set up."""
    return target.workers * (setup_wc + ceil_div(busy_wc, target.workers))
