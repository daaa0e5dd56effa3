"""The gradient of a convolution's weights: for each tap, a sum over the batch and space.

    x     a b c d e        tap 0:  a p + b q + c r
    dy      p q r          tap 1:  b p + c q + d r
                           tap 2:  c p + d q + e r

A tile fetches its blocks once, halos included, and transposes them to put the sum innermost. The
taps along the width start inside each other's vectors, so each of those has its own copy of `x`.
"""

import math
from collections.abc import Iterable, Sequence
from typing import ClassVar

import attrs
import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.primitives.arithmetic import number_of, rounded, widened
from tilepad.primitives.blocks import WorkBlocks
from tilepad.primitives.contraction import Factor, product_dtype
from tilepad.primitives.convolution import SPACE_NAMES, Sliding
from tilepad.primitives.problem import Plan, Problem, Role
from tilepad.program import Layouts, Op, Operand, Stage
from tilepad.program.primitive import AxisNames, Gather
from tilepad.views import nodes
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import Shape
from tilepad_simulator import Target
from tilepad_simulator.kernels import (
    HALF_UNIT,
    NARROW_BYTES,
    PASS_BYTES,
    Products,
    depthwise_gradient_cycles,
    transposing_cycles,
)

_GROUP, _OUTPUT, _INPUT, _KERNEL = range(4)  # The axes of the problem. Then come space and batch.


@attrs.frozen(kw_only=True)
class WeightProblem(Problem):
    """The box is (groups, outputs, inputs, *kernel, *space, batch), and the window slides in space."""

    activations: ClassVar[int] = 2

    @property
    def field_axes(self) -> list[int]:
        *space, batch = range(self.result_rank, len(self.shape))
        return [batch, *space]

    @property
    def is_depthwise(self) -> bool:
        return self.shape[_GROUP] > 1 and self.shape[_INPUT] == 1

    @property
    def macs(self) -> int:
        return math.prod(self.shape)

    @property
    def is_thin(self) -> bool:
        return not self.is_depthwise and self.shape[_OUTPUT] < 2 * HALF_UNIT

    def can_split_sum(self, grids: Ints) -> Array:
        return np.ones(len(grids), bool)

    def allowed(self, grids: Ints) -> Ints:
        """Part of a group's inputs is a run of channels only within one group."""
        return ints(grids[(grids[:, _INPUT] == 1) | (grids[:, _GROUP] == self.shape[_GROUP])])

    def operand_sizes(self, counts: Ints) -> tuple[Ints, Ints]:
        spans = self.spans(counts)
        left = counts[:, _INPUT] * self.extent(spans, Role.GROUP, Role.SUMMED)
        return left, self.extent(counts, Role.GROUP, Role.CHANNEL, Role.SUMMED)

    def channels(self, counts: Ints) -> tuple[Ints, Ints]:
        return counts[:, _GROUP] * counts[:, _INPUT], counts[:, _GROUP] * counts[:, _OUTPUT]

    @property
    def grains(self) -> Shape:
        """Channels are cut where a convolution's are, so that stretches are long. Taps are not cut."""
        groups = max(1, NARROW_BYTES // max(1, self.shape[_INPUT] * self.itemsize))
        slab = PASS_BYTES // self.itemsize
        channels = (groups, max(slab, HALF_UNIT), slab) if self.fills_unit else (1, 1, 1)
        return *channels, *self.window.kernel, *[1] * (self.window.rank + 1)

    def arrangements(self, counts: Ints) -> list[Products]:
        """A matrix product, of which either side can stream."""
        positions, outputs = self.extent(counts, Role.POSITION), counts[:, _OUTPUT]
        work = Products(
            groups=counts[:, _GROUP],
            positions=positions,
            rows=np.ones_like(positions),
            channels=outputs,
            summed=self.extent(counts, Role.SUMMED),
            width=counts[:, -2],
        )
        return [work, attrs.evolve(work, positions=outputs, channels=positions)]

    def product_cycles(self, target: Target, counts: Ints) -> Ints:
        work, _ = self.arrangements(counts)
        if self.is_depthwise:
            return depthwise_gradient_cycles(target, self.number, self.partials, work)
        inputs, outputs = self.channels(counts)
        of_x = transposing_cycles(target, self.itemsize, self._copy_length(counts), inputs)
        of_dy = transposing_cycles(target, self.itemsize, work.summed, outputs)
        copying = target.copy_startup_cycles + of_x * self.window.kernel[-1] + of_dy
        return copying + super().product_cycles(target, counts)

    def workspace_sizes(self, counts: Ints) -> Ints:
        """Assumed: the first copy of each operand takes the place of what was fetched."""
        copies = 0 if self.is_depthwise else self.window.kernel[-1] - 1
        return copies * self.channels(counts)[0] * self._copy_length(counts)

    def _copy_length(self, counts: Ints) -> Ints:
        """The positions in one transposed copy of `x`, which has no halo along the width."""
        spans = self.spans(counts)
        spans[:, -2] = counts[:, -2]
        return self.extent(spans, Role.SUMMED)


@attrs.frozen(kw_only=True)
class WeightGradient(Sliding):
    """From a convolution's padded input and the gradient of its result."""

    def result_type(self, *inputs: Operand) -> tuple[Shape, DType]:
        x, dy = inputs
        return (dy.shape[1], x.shape[1] // self.groups, *self.window.kernel), product_dtype(x.dtype)

    def axis_names(self, op: Op) -> AxisNames:
        x, dy, dw = super().axis_names(op)
        return [["batch", *x[1:]], ["batch", *dy[1:]], dw]

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        x, dy = map(widened, inputs)
        outputs, *per_output = op.outputs[0].shape
        channels, depth = outputs // self.groups, math.prod(per_output)
        total = np.zeros((self.groups, channels, depth), x.dtype)
        for items, rows, windows in self.slabs(x):
            terms = math.prod(dy[items, :1, rows].shape)
            columns = np.moveaxis(windows, 0, 1 + self.window.rank)
            left = dy[items, :, rows].swapaxes(0, 1).reshape(self.groups, channels, terms)
            total += left @ columns.reshape(self.groups, depth, terms).swapaxes(1, 2)
        return rounded(total.reshape(op.outputs[0].shape), op.outputs[0].dtype)

    def problem(self, op: Op) -> WeightProblem:
        (x, dy), (outputs, inputs, *kernel) = op.inputs, op.outputs[0].shape
        (batch, _, *space), rank = dy.shape, self.window.rank
        return WeightProblem(
            shape=(self.groups, outputs // self.groups, inputs, *kernel, *space, batch),
            roles=(
                Role.GROUP,
                Role.CHANNEL,
                *[Role.POSITION] * (1 + rank),
                *[Role.SUMMED] * (1 + rank),
            ),
            names=("groups", "outputs", "inputs", *["taps"] * rank, *SPACE_NAMES[-rank:], "batch"),
            window=self.window,
            number=number_of(x.dtype),
            partials=self.partials,
            itemsize=x.dtype.itemsize,
            result_itemsize=op.outputs[0].dtype.itemsize,
        )

    def factors(self, op: Op) -> list[Factor]:
        dy, (batch, *space) = op.inputs[1], self.problem(op).field_axes
        by_group = (dy.shape[0], self.groups, dy.shape[1] // self.groups, *dy.shape[2:])
        return [
            self.input_factor(op, [batch, _GROUP, _INPUT, *space]),
            Factor(nodes.reshape(dy.view, by_group), [batch, _GROUP, _OUTPUT, *space], (1, 2)),
        ]

    def result(self, op: Op) -> Factor:
        """Either operand can stream, so it can lie as the weights do."""
        result = super().result(op)
        is_single = op.outputs[0].shape[1] == 1
        return attrs.evolve(result, channel_axes=(_GROUP, _OUTPUT) if is_single else (_INPUT,))

    def vector_axes(self, op: Op) -> tuple[int, int]:
        return 1, 1

    def own_stages(self, op: Op, layouts: Layouts, plan: Plan | None) -> Iterable[Stage]:
        """PopLibs rearranges both operands first. With nothing to transpose, that is a step each."""
        if plan and self.problem(op).is_depthwise:
            plan = attrs.evolve(plan, regrouped=(0, 1))
        return super().own_stages(op, layouts, plan)

    def read_products(self, op: Op, blocks: WorkBlocks) -> list[Gather]:
        batch, *space = self.problem(op).field_axes
        read = self.read_input(op, blocks, [batch, _GROUP, _INPUT, *space])
        return [*read, self.factors(op)[1].read(blocks)]
