"""The gradient of a convolution's weights: for each tap, a sum over the batch and space.

    x     a b c d e        tap 0:  a p + b q + c r
    dy      p q r          tap 1:  b p + c q + d r
                           tap 2:  c p + d q + e r

A tile fetches its block of `x` once, halos included, and unfolds it into a row for each tap.
"""

import math
from collections.abc import Sequence

import attrs
import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.primitives.arithmetic import number_of, rounded, widened
from tilepad.primitives.blocks import WorkBlocks
from tilepad.primitives.contraction import Factor, product_dtype
from tilepad.primitives.convolution import SPACE_NAMES, Sliding
from tilepad.primitives.problem import Problem, Role
from tilepad.program import Op, Operand
from tilepad.program.primitive import Gather
from tilepad.views import nodes
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import Shape
from tilepad_simulator import Target
from tilepad_simulator.kernels import HALF_UNIT, NARROW_BYTES, Products, weight_gradient_cycles

_GROUP, _OUTPUT, _INPUT, _KERNEL = range(4)  # The axes of the problem. Then come space and batch.


@attrs.frozen(kw_only=True)
class WeightProblem(Problem):
    """The box is (groups, outputs, inputs, *kernel, *space, batch), and the window slides in space."""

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
        """Channels are cut between vectors, and the kernel is not cut."""
        lanes = max(1, NARROW_BYTES // self.itemsize)
        groups = max(1, lanes // max(1, self.shape[_INPUT]))
        channels = (groups, HALF_UNIT, lanes) if self.fills_unit else (1, 1, 1)
        return *channels, *self.window.kernel, *[1] * (self.window.rank + 1)

    def arrangements(self, counts: Ints) -> list[Products]:
        if self.is_depthwise:
            return [self._products(counts)]
        work = self._products(counts)
        return [work, attrs.evolve(work, positions=work.channels, channels=work.positions)]

    def product_cycles(self, target: Target, counts: Ints) -> Ints:
        work, taps = self._products(counts), math.prod(self.window.kernel)
        return weight_gradient_cycles(
            target, self.number, self.partials, work, taps=taps, is_depthwise=self.is_depthwise
        )

    def _products(self, counts: Ints) -> Products:
        positions = self.extent(counts, Role.POSITION)
        return Products(
            groups=counts[:, _GROUP],
            positions=positions,
            rows=np.ones_like(positions),
            channels=counts[:, _OUTPUT],
            summed=self.extent(counts, Role.SUMMED),
            width=counts[:, -2],
        )


@attrs.frozen(kw_only=True)
class WeightGradient(Sliding):
    """From a convolution's padded input and the gradient of its result."""

    def result_type(self, *inputs: Operand) -> tuple[Shape, DType]:
        x, dy = inputs
        return (dy.shape[1], x.shape[1] // self.groups, *self.window.kernel), product_dtype(x.dtype)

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
        dy, (batch, *space) = op.inputs[1], self._summed_axes
        by_group = (dy.shape[0], self.groups, dy.shape[1] // self.groups, *dy.shape[2:])
        factors = [
            self.input_factor(op, [batch, _GROUP, _INPUT, *space]),
            Factor(nodes.reshape(dy.view, by_group), [batch, _GROUP, _OUTPUT, *space], (1, 2)),
        ]
        if self.problem(op).is_depthwise:
            return factors
        return [attrs.evolve(f, channel_axes=(0, *range(3, len(by_group)))) for f in factors]

    def result(self, op: Op) -> Factor:
        """Either operand can stream, so it can lie as the weights do."""
        result = super().result(op)
        is_single = op.outputs[0].shape[1] == 1
        return attrs.evolve(result, channel_axes=(_GROUP, _OUTPUT) if is_single else (_INPUT,))

    def vector_axes(self, op: Op) -> tuple[int, int]:
        dy = op.inputs[1]
        long_axes = (axis for axis in range(dy.ndim - 1, 1, -1) if dy.shape[axis] > 1)
        axis = 1 if self.problem(op).is_depthwise else next(long_axes, 0)
        return axis, axis

    def read_products(self, op: Op, blocks: WorkBlocks) -> list[Gather]:
        batch, *space = self._summed_axes
        read = self.read_input(op, blocks, [batch, _GROUP, _INPUT, *space])
        return [*read, self.factors(op)[1].read(blocks)]

    @property
    def _summed_axes(self) -> list[int]:
        """The problem's axes for the batch, and then for space."""
        first = _KERNEL + self.window.rank
        return [first + self.window.rank, *range(first, first + self.window.rank)]
