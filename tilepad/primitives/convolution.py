"""PyTorch's convolution, of an input that is already padded."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Self

import attrs
import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.primitives.arithmetic import number_of, rounded, widened
from tilepad.primitives.blocks import WorkBlocks
from tilepad.primitives.contraction import Contraction, Factor, product_dtype
from tilepad.primitives.problem import Problem, Role
from tilepad.primitives.windows import Window
from tilepad.program import Op, Operand
from tilepad.program.primitive import AxisNames, Gather
from tilepad.views import nodes
from tilepad.views.nodes import Shape

_BATCH, _GROUP, _CHANNEL, _SPACE = range(4)  # The axes of the problem; the summed one is last.
SPACE_NAMES = ("depth", "height", "width")
_COLUMN_ELEMENTS = 1 << 21  # How much of the unfolded input is made at a time.


@attrs.frozen(kw_only=True)
class Sliding(Contraction):
    """A window slides over the first input, which is (batch, channels, *space) and is padded."""

    window: Window
    groups: int
    has_halos: bool = True

    def slabs(self, x: Array) -> Iterator[tuple[slice, slice, Array]]:
        """A few items of the batch, a few rows of the result's space, and their windows.

        Those are (items, channels, *kernel, rows, *rest), and few enough to unfold for BLAS.
        """
        rank = self.window.rank
        windows = np.moveaxis(self.window.slide(x), range(-rank, 0), range(2, 2 + rank))
        length = windows.shape[2 + rank]
        rows = max(1, _COLUMN_ELEMENTS * length // max(1, math.prod(windows.shape[1:])))
        items = max(1, rows // length)
        for n, i in itertools.product(range(0, len(x), items), range(0, length, rows)):
            some, these = slice(n, n + items), slice(i, i + rows)
            yield some, these, windows[some, *[slice(None)] * (1 + rank), these]

    def input_factor(self, op: Op, axes: Sequence[int]) -> Factor:
        """The first input as (batch, groups, inputs, *space), which run along those `axes`."""
        padded, window = op.inputs[0], self.window
        x, lows = nodes.unpadded(padded.view), window.lengths(nodes.low_widths(padded.view))
        if x.shape[:2] != padded.shape[:2]:  # Padded channels shift the groups.
            x, lows = padded.view, (0,) * window.rank
        centres = [span // 2 - low for span, low in zip(window.spans, lows, strict=True)]
        view = nodes.reshape(x, (x.shape[0], self.groups, x.shape[1] // self.groups, *x.shape[2:]))
        return Factor(view, axes, (1, 2), (1, 1, 1, *window.stride), (0, 0, 0, *centres))

    def read_input(self, op: Op, blocks: WorkBlocks, axes: Sequence[int]) -> list[Gather]:
        """What blocks of the box read of the first input. `axes` are as for `input_factor`."""
        padded, (batch, group, inputs, *space) = op.inputs[0], axes
        outputs = blocks.along([batch, group, *space], padded.shape)
        # A block has one group or all of each group's inputs, so its channels are consecutive.
        outputs.starts[:, 1] *= padded.shape[1] // self.groups
        outputs.starts[:, 1] += blocks.starts[:, inputs]
        outputs.counts[:, 1] *= blocks.counts[:, inputs]
        read = self.window.reads if self.has_halos else self.window.core_reads
        return read(outputs, padded.view, self.vector_axes(op)[0])

    def without_halos(self) -> Self:
        return attrs.evolve(self, has_halos=False) if self.window.overlaps else self


@attrs.frozen(kw_only=True)
class Convolution(Sliding):
    def result_type(self, *inputs: Operand) -> tuple[Shape, DType]:
        batch, _, *space = self.window.output_shape(inputs[0].shape)
        return (batch, inputs[1].shape[0], *space), product_dtype(inputs[0].dtype)

    def axis_names(self, op: Op) -> AxisNames:
        x, *others, y = super().axis_names(op)
        return [["batch", *x[1:]], *others, ["batch", *y[1:]]]

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        """Unfold the input's windows into columns, a slab at a time, and hand them to BLAS."""
        x, w, *biases = map(widened, inputs)
        batch, groups, channels, first, *rest, _ = self.problem(op).shape
        depth, row = math.prod(w.shape[1:]), math.prod(rest)
        out = np.empty((batch, groups, channels, first * row), x.dtype)
        for items, rows, windows in self.slabs(x):
            into = out[items, :, :, rows.start * row : rows.stop * row]
            columns = windows.reshape(len(windows), groups, depth, into.shape[-1])
            np.matmul(w.reshape(groups, channels, depth), columns, out=into)
        for bias in biases:
            out += bias.reshape(groups, channels, 1)
        return rounded(out.reshape(op.outputs[0].shape), op.outputs[0].dtype)

    def problem(self, op: Op) -> Problem:
        (x, w, *biases), (batch, outputs, *space) = op.inputs, op.outputs[0].shape
        return Problem(
            shape=(batch, self.groups, outputs // self.groups, *space, w.shape[1]),
            roles=(
                Role.POSITION,
                Role.GROUP,
                Role.CHANNEL,
                *[Role.POSITION] * len(space),
                Role.SUMMED,
            ),
            names=("batch", "groups", "outputs", *SPACE_NAMES[-len(space) :], "inputs"),
            window=self.window,
            number=number_of(x.dtype),
            partials=self.partials,
            itemsize=x.dtype.itemsize,
            result_itemsize=op.outputs[0].dtype.itemsize,
            has_bias=bool(biases),
        )

    def factors(self, op: Op) -> list[Factor]:
        (_, w, *biases), window = op.inputs, self.window
        by_group, summed = (self.groups, w.shape[0] // self.groups), _SPACE + window.rank
        # A transposed conv's weights join the groups to the inputs, so those must lie side by side.
        inputs = (0, 2) if self.groups > 1 and isinstance(w.view, nodes.Reshaped) else (2,)
        return [
            self.input_factor(op, self._input_axes),
            Factor(
                nodes.reshape(w.view, (*by_group, *w.shape[1:])),
                [_GROUP, _CHANNEL, summed, *[None] * window.rank],
                inputs if w.shape[1] > 1 else (0, 1),
            ),
            *(Factor(nodes.reshape(bias.view, by_group), [_GROUP, _CHANNEL]) for bias in biases),
        ]

    def vector_axes(self, op: Op) -> tuple[int, int]:
        return 1, int(op.inputs[1].shape[1] > 1)

    def read_products(self, op: Op, blocks: WorkBlocks) -> list[Gather]:
        return [*self.read_input(op, blocks, self._input_axes), self.factors(op)[1].read(blocks)]

    @property
    def _input_axes(self) -> list[int]:
        summed = _SPACE + self.window.rank
        return [_BATCH, _GROUP, summed, *range(_SPACE, summed)]
