"""PyTorch's convolution, of an input that is already padded."""

import math
from collections.abc import Sequence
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
from tilepad.program.primitive import Gather
from tilepad.views import nodes
from tilepad.views.nodes import Shape

_BATCH, _GROUP, _CHANNEL, _SPACE = range(4)  # The axes of the problem; the summed one is last.
_SPACE_NAMES = ("depth", "height", "width")
_COLUMN_ELEMENTS = 1 << 21  # How much of the unfolded input is made at a time.


@attrs.frozen(kw_only=True)
class Convolution(Contraction):
    window: Window
    groups: int
    has_halos: bool = True

    def result_type(self, *inputs: Operand) -> tuple[Shape, DType]:
        batch, _, *space = self.window.output_shape(inputs[0].shape)
        return (batch, inputs[1].shape[0], *space), product_dtype(inputs[0].dtype)

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        """Unfold the input's windows into columns, a slab at a time, and hand them to BLAS."""
        x, w, *biases = map(widened, inputs)
        batch, groups, channels, first, *rest, _ = self.problem(op).shape
        rank, depth, row = self.window.rank, math.prod(w.shape[1:]), math.prod(rest)
        windows = np.moveaxis(self.window.slide(x), range(-rank, 0), range(2, 2 + rank))
        out = np.empty((batch, groups, channels, first * row), x.dtype)
        rows = max(1, _COLUMN_ELEMENTS // max(1, groups * depth * row))
        items = max(1, rows // first)
        for n in range(0, batch, items):
            for i in range(0, first, rows):
                slab = windows[n : n + items, *[slice(None)] * (1 + rank), i : i + rows]
                into = out[n : n + items, :, :, i * row : (i + rows) * row]
                columns = slab.reshape(len(slab), groups, depth, into.shape[-1])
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
            names=("batch", "groups", "outputs", *_SPACE_NAMES[-len(space) :], "inputs"),
            window=self.window,
            number=number_of(x.dtype),
            partials=self.partials,
            itemsize=x.dtype.itemsize,
            result_itemsize=op.outputs[0].dtype.itemsize,
            has_bias=bool(biases),
        )

    def factors(self, op: Op) -> list[Factor]:
        (padded, w, *biases), window = op.inputs, self.window
        x, lows = nodes.unpadded(padded.view), window.lengths(nodes.low_widths(padded.view))
        if x.shape[:2] != padded.shape[:2]:  # Padded channels shift the groups.
            x, lows = padded.view, (0,) * window.rank
        by_group, summed = (self.groups, w.shape[0] // self.groups), _SPACE + window.rank
        centres = [span // 2 - low for span, low in zip(window.spans, lows, strict=True)]
        return [
            Factor(
                nodes.reshape(x, (x.shape[0], self.groups, w.shape[1], *x.shape[2:])),
                [_BATCH, _GROUP, summed, *range(_SPACE, summed)],
                (1, 2),
                (1, 1, 1, *window.stride),
                (0, 0, 0, *centres),
            ),
            Factor(
                nodes.reshape(w.view, (*by_group, *w.shape[1:])),
                [_GROUP, _CHANNEL, summed, *[None] * window.rank],
                (2,) if w.shape[1] > 1 else (0, 1),
            ),
            *(Factor(nodes.reshape(bias.view, by_group), [_GROUP, _CHANNEL]) for bias in biases),
        ]

    def vector_axes(self, op: Op) -> tuple[int, int]:
        return 1, int(op.inputs[1].shape[1] > 1)

    def read_products(self, op: Op, blocks: WorkBlocks) -> list[Gather]:
        padded, summed = op.inputs[0], op.inputs[1].shape[1]
        outputs = blocks.along(
            [_BATCH, _GROUP, *range(_SPACE, _SPACE + self.window.rank)], padded.shape
        )
        # A block has one group or all of the sum, so its input channels are consecutive.
        outputs.starts[:, 1] = blocks.starts[:, _GROUP] * summed + blocks.starts[:, -1]
        outputs.counts[:, 1] = blocks.counts[:, _GROUP] * blocks.counts[:, -1]
        read = self.window.reads if self.has_halos else self.window.core_reads
        return [*read(outputs, padded.view, 1), self.factors(op)[1].read(blocks)]

    def without_halos(self) -> Self:
        return attrs.evolve(self, has_halos=False) if self.window.overlaps else self
