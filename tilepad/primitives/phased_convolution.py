"""A convolution over interior padding, which neither reads nor multiplies the zeros.

    dilated input    0 a 0 b 0 c 0
    output 0         p q r              q a             phase 0
    output 1           p q r            p a + r b       phase 1
    output 2             p q r          q b             phase 0

The outputs fall into *periods*, and a place in a period is a *phase*. Each tap meets an element in
just one phase. So the work is that of an ordinary convolution with one output for each period.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.primitives.arithmetic import rounded, widened
from tilepad.primitives.blocks import WorkBlocks
from tilepad.primitives.contraction import Factor, product_dtype
from tilepad.primitives.convolution import Convolution
from tilepad.primitives.problem import Problem
from tilepad.primitives.windows import Window
from tilepad.program import Op, Operand
from tilepad.program.primitive import Gather
from tilepad.views.boxes import Ints
from tilepad.views.nodes import Shape
from tilepad_simulator import Target
from tilepad_simulator.costs import ceil_div
from tilepad_simulator.kernels import Operation, Products, elementwise_cycles


class Tap(NamedTuple):
    """In period j, the output at `phase` takes this tap of the element `offset + j * step`."""

    place: int
    phase: int
    offset: int


@attrs.frozen(slots=False)
class Phases:
    """One axis. Output o reads `o * stride + k * dilation`; element i is at `start + i * spacing`."""

    kernel: int
    stride: int
    dilation: int
    start: int
    spacing: int
    outputs: int

    @property
    def period(self) -> int:
        return self.spacing // math.gcd(self.spacing, self.stride)

    @property
    def step(self) -> int:
        """The elements by which the window moves on in a period."""
        return self.period * self.stride // self.spacing

    @functools.cached_property
    def taps(self) -> list[Tap]:
        """Those that ever meet an element."""
        unit, inverse, taps = self.spacing // self.period, pow(self.step, -1, self.period), []
        for place in range(self.kernel):
            distance = self.start - place * self.dilation
            phase = distance // unit * inverse % self.period
            if distance % unit == 0 and phase < self.outputs:
                taps.append(Tap(place, phase, (phase * self.stride - distance) // self.spacing))
        return taps

    @property
    def needs(self) -> range:
        """The elements that all the periods read. It may run past the ends, into padding."""
        offsets = [tap.offset for tap in self.taps]
        return range(min(offsets), max(offsets) + (self.outputs - 1) // self.period * self.step + 1)

    @property
    def window(self) -> tuple[int, int, int]:
        """The kernel, stride and dilation of a window that holds all that a period reads."""
        first = self.needs.start
        offsets = [tap.offset - first for tap in self.taps]
        gap = math.gcd(*offsets) or 1
        return max(offsets) // gap + 1, self.step, gap


@attrs.frozen(kw_only=True)
class PhasedProblem(Problem):
    """Its `window` has the taps that meet elements, and moves once a period."""

    axes: tuple[Phases, ...]

    @property
    def macs(self) -> int:
        return super().macs // math.prod(axis.period for axis in self.axes)

    @property
    def grains(self) -> Shape:
        """Space is cut between periods."""
        *others, summed = super().grains
        return *others[: -len(self.axes)], *(axis.period for axis in self.axes), summed

    def spans(self, counts: Ints) -> Ints:
        reach = reading_window(self.axes).reach(self._in_periods(counts)[:, :-1])
        return np.column_stack([reach, counts[:, -1]])

    def arrangements(self, counts: Ints) -> list[Products]:
        """A tap at a time; or, to fill the matrix unit, with the phases as more output channels."""
        (work,) = super().arrangements(self._in_periods(counts))
        tallies = [np.unique([t.phase for t in a.taps], return_counts=True)[1] for a in self.axes]
        channels, kernel = math.prod(map(len, tallies)), tuple(int(t.max()) for t in tallies)
        return [work, attrs.evolve(work, channels=work.channels * channels, kernel=kernel)]

    def product_cycles(self, target: Target, counts: Ints) -> Ints:
        """The kernel clears one sum for each period, and a loop of stores clears the others."""
        others = self.result_sizes(counts) - self.result_sizes(self._in_periods(counts))
        clearing = elementwise_cycles(target, self.partials, Operation.CAST, others)
        return super().product_cycles(target, counts) + clearing * (others > 0)

    def _in_periods(self, counts: Ints) -> Ints:
        periods = [1] * (len(self.shape) - 1 - len(self.axes)) + [a.period for a in self.axes]
        return ceil_div(counts, np.array([*periods, 1]))


@attrs.frozen(kw_only=True)
class PhasedConvolution(Convolution):
    """The first input has just what each axis `needs`, and `window` is what a period reads of it."""

    picks_route = True
    axes: tuple[Phases, ...]

    def result_type(self, *inputs: Operand) -> tuple[Shape, DType]:
        x, w = inputs[:2]
        return (x.shape[0], w.shape[0], *(a.outputs for a in self.axes)), product_dtype(x.dtype)

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        """A matrix product for each tap, which is added to the outputs of its phase."""
        x, w, *biases = map(widened, inputs)
        out = np.zeros(op.outputs[0].shape, x.dtype)
        w = w.reshape(self.groups, len(w) // self.groups, *w.shape[1:])
        firsts = [axis.needs.start for axis in self.axes]
        for taps in itertools.product(*(axis.taps for axis in self.axes)):
            into, read = out, x
            for i, (tap, axis, first) in enumerate(zip(taps, self.axes, firsts, strict=True), 2):
                before = (slice(None),) * i
                into = into[*before, tap.phase :: axis.period]
                read = read[*before, tap.offset - first :: axis.step][*before, : into.shape[i]]
            columns = read.reshape(len(x), self.groups, w.shape[2], math.prod(into.shape[2:]))
            places: list[Any] = [tap.place for tap in taps]
            weights = np.ascontiguousarray(w[:, :, :, *places])
            into += (weights @ columns).reshape(into.shape)
        for bias in biases:
            out += bias.reshape(-1, *[1] * len(self.axes))
        return rounded(out, op.outputs[0].dtype)

    def problem(self, op: Op) -> PhasedProblem:
        window = attrs.evolve(self.window, kernel=tuple(len(axis.taps) for axis in self.axes))
        ordinary = attrs.evolve(super().problem(op), window=window)
        return PhasedProblem(**attrs.asdict(ordinary, recurse=False), axes=self.axes)

    def input_factor(self, op: Op, axes: Sequence[int]) -> Factor:
        strides = (1, 1, 1, *(axis.step / axis.period for axis in self.axes))
        return attrs.evolve(super().input_factor(op, axes), strides=strides)

    def read_input(self, op: Op, blocks: WorkBlocks, axes: Sequence[int]) -> list[Gather]:
        periods = np.ones(blocks.starts.shape[1], np.int64)
        periods[list(axes[-len(self.axes) :])] = [axis.period for axis in self.axes]
        starts, stops = blocks.starts // periods, ceil_div(blocks.starts + blocks.counts, periods)
        return super().read_input(op, WorkBlocks(blocks.tiles, starts, stops - starts), axes)


def reading_window(axes: Sequence[Phases]) -> Window:
    return Window(*zip(*(axis.window for axis in axes), strict=True))
