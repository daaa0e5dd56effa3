"""Several element-wise ops as one kernel, whose intermediates stay in registers."""

import collections
from collections.abc import Iterable, Iterator, Sequence

import attrs
import numpy as np

from tilepad.dtypes import Array
from tilepad.primitives.arithmetic import number_of, rounded
from tilepad.primitives.blocks import WorkBlocks
from tilepad.primitives.elementwise import BOOLS_AT_ONCE, Elementwise, Pointwise
from tilepad.primitives.stencil import Stencil
from tilepad.program import Layouts, Op, Operand, Stage
from tilepad.program.primitive import Gather
from tilepad.views import nodes
from tilepad.views.boxes import Boxes, Ints, ints
from tilepad.views.nodes import NEW, Shape, Strided
from tilepad.views.resolve import Query
from tilepad.views.shifts import as_slices
from tilepad_simulator import Target
from tilepad_simulator.costs import ceil_div
from tilepad_simulator.kernels import (
    Number,
    elementwise_cycles,
    elementwise_start_cycles,
    fused_loop_cycles,
)

_WIDEST_STENCIL = 16


@attrs.frozen
class Instruction:
    function: Elementwise
    registers: tuple[int, ...]
    """What it reads. The op's inputs come first, and then the result of each instruction."""


@attrs.frozen(kw_only=True)
class Fused(Pointwise):
    """All its outputs have one shape and one layout.

    `tp.run` evaluates the ops as they were recorded. Its own values are what fusing is tested by.
    """

    instructions: tuple[Instruction, ...]
    stored: tuple[int, ...]
    """The register of each output."""
    reads_stencils: bool = False
    """Whether shifts of one view are fetched as a stencil's taps are: once, in a block with halos."""

    @property
    def functions(self) -> list[Elementwise]:
        return [each.function for each in self.instructions]

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        values = list(inputs)
        for each in self.instructions:
            function = each.function
            result = function.compute(values[i] for i in each.registers)
            values += rounded(np.broadcast_to(result, op.outputs[0].shape), function.result_dtype)
        return [values[i] for i in self.stored]

    def stages(self, op: Op, layouts: Layouts, plan: None) -> Iterable[Stage]:
        return [attrs.evolve(s, gathers_in_strips=True) for s in super().stages(op, layouts, plan)]

    def cycles(self, op: Op, target: Target, counts: Ints) -> Ints:
        """No less than the dearest of its operations would take alone."""
        functions = self.functions
        alone = (
            elementwise_cycles(target, *loop) for f in {*functions} for loop in f.loops(counts)
        )
        start = elementwise_start_cycles(target, number_of(op.outputs[0].dtype))
        together = start + loop_cycles(target, functions, op.inputs + op.outputs, counts)
        return ints(np.maximum.reduce([together, *alone]))

    def reads(
        self, inputs: Sequence[Operand], regions: Boxes, shape: Shape, layouts: Layouts
    ) -> list[Query | Gather]:
        stencils = list(find_stencils(inputs, shape)) if self.reads_stencils else []
        taps = {tap for *_, own in stencils for tap in own}
        reads = super().reads([x for x in inputs if x not in taps], regions, shape, layouts)
        blocks = WorkBlocks.around(regions, len(shape))
        return reads + [stencil.reads(blocks, x, layouts) for stencil, x, _ in stencils]


def loop_cycles(
    target: Target, functions: Iterable[Elementwise], accessed: Iterable[Operand], counts: Ints
) -> Ints:
    """One loop that applies `functions`, and loads or stores each of `accessed`."""
    accesses = [
        (Number.INTEGER, ceil_div(counts, BOOLS_AT_ONCE))
        if x.dtype.kind == "b"
        else (number_of(x.dtype), counts)
        for x in accessed
        if x.size > 1  # A scalar stays in a register.
    ]
    return fused_loop_cycles(
        target, (loop for f in functions for loop in f.loops(counts)), accesses
    )


def find_stencils(
    inputs: Sequence[Operand], shape: Shape
) -> Iterator[tuple[Stencil, Operand, list[Operand]]]:
    """For nearby slices or rolls of one view: a stencil with those taps, its input, and they."""
    slices: dict[object, list[tuple[Operand, Strided]]] = collections.defaultdict(list)
    for x, view in zip(inputs, as_slices([x.view for x in inputs], _WIDEST_STENCIL), strict=True):
        is_slice = isinstance(view, Strided) and NEW not in view.axes and set(view.steps) == {1}
        if isinstance(view, Strided) and is_slice and x.shape == shape:
            fixed = [start for axis, start in enumerate(view.origin) if axis not in view.axes]
            slices[view.child, view.axes, *fixed].append((x, view))
    for found in slices.values():
        (x, view), origins = found[0], ints([view.origin for _, view in found])
        first = origins.min(axis=0)
        taps = (origins - first)[:, view.axes]
        reach = taps.max(axis=0)
        if reach.max() < _WIDEST_STENCIL and np.prod(reach + 1.0) <= _WIDEST_STENCIL**3:
            weights = np.zeros(reach + 1)
            weights[tuple(taps.T)] = 1
            lengths, origin = tuple((reach + shape).tolist()), tuple(first.tolist())
            whole = nodes.strided(view.child, lengths, origin, view.axes, view.steps)
            yield Stencil(weights=weights), Operand(whole, x.dtype), [x for x, _ in found]
