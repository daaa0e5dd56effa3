"""Blends of neighbours along axes, as in a bilinear resize.

    the input      a       b       c
    the result   a   .   .   .   .   c       each . is a weighted sum of those beside it

The owner of a block of the result fetches the block of the input that its taps reach, and blends
along one axis after another. The weights are part of the code.
"""

import math
from collections.abc import Iterable, Sequence

import attrs
import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.primitives.arithmetic import number_of, rounded, widened
from tilepad.primitives.blocks import WorkBlocks, owned_blocks
from tilepad.program import Layouts, Op, Operand, Primitive, Stage, Work
from tilepad.program.primitive import AxisNames, from_the_last
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import Shape, replaced
from tilepad_simulator.kernels import lanes, stencil_cycles


@attrs.frozen
class Taps:
    """Along `axis`, output i is the sum of the inputs at `sources[i]` times `weights[i]`."""

    axis: int
    sources: Ints = attrs.field(eq=lambda array: (array.shape, array.tobytes()))
    """They never fall, along a row or down a column."""
    weights: Array = attrs.field(eq=lambda array: array.tobytes())

    @classmethod
    def around(
        cls,
        places: Array,
        axis: int,
        length: int,
        *,
        cubic: float | None = None,
        stretch: float = 1,
        repeats_edges: bool = True,
    ) -> "Taps":
        """Those that interpolate at `places` along an axis of `length` elements.

        The kernel is a triangle, or else Keys' cubic with that coefficient. `stretch` widens it,
        against aliasing. Taps beyond the ends read the edge, or else count for nothing.
        """
        reach = math.ceil((1 if cubic is None else 2) * stretch)
        sources = ints(np.floor(places))[:, None] + np.arange(1 - reach, 1 + reach)
        d = abs(sources - places[:, None]) / stretch
        if cubic is None:
            weights = np.maximum(0, 1 - d)
        else:
            near, far = ((cubic + 2) * d - cubic - 3) * d * d + 1, cubic * (d - 1) * (d - 2) ** 2
            weights = np.select([d < 1, d < 2], [near, far])
        inside = np.clip(sources, 0, length - 1)
        weights *= repeats_edges | (sources == inside)
        return cls(axis, inside, weights / weights.sum(axis=1, keepdims=True))

    def is_identity(self, length: int) -> bool:
        if len(self.sources) != length:
            return False
        return not self.weights[self.sources != np.arange(length)[:, None]].any()


@attrs.frozen(kw_only=True)
class Resampling(Primitive):
    taps: tuple[Taps, ...]
    """For each axis that changes."""

    def result_type(self, *inputs: Operand) -> tuple[Shape, DType]:
        shape = inputs[0].shape
        for taps in self.taps:
            shape = replaced(shape, taps.axis, len(taps.sources))
        return shape, inputs[0].dtype

    def axis_names(self, op: Op) -> AxisNames:
        return from_the_last(op, but=(taps.axis - op.inputs[0].ndim for taps in self.taps))

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        x = widened(inputs[0])
        for taps in self.taps:
            along = replaced((1,) * x.ndim, taps.axis, len(taps.sources))
            columns = zip(taps.sources.T, taps.weights.T.astype(x.dtype), strict=True)
            x = np.asarray(sum(x.take(at, taps.axis) * w.reshape(along) for at, w in columns))
        return rounded(x, op.outputs[0].dtype)

    def stages(self, op: Op, layouts: Layouts, plan: None) -> Iterable[Stage]:
        x, target = op.inputs[0], layouts.target
        number, inner = number_of(x.dtype), layouts.storage_of(op.outputs[0].view).innermost

        def work(blocks: WorkBlocks) -> Work:
            needed = self._needed(blocks)
            counts, cycles = needed.counts.copy(), np.zeros_like(blocks.tiles)
            # Assumed: each axis is a stencil, and along the innermost a vector holds one output.
            for taps in sorted(self.taps, key=lambda taps: taps.axis != inner):
                counts[:, taps.axis] = blocks.counts[:, taps.axis]
                outputs, width = counts.prod(axis=1), lanes(target, number)
                slots = outputs * width if taps.axis == inner else outputs
                rows = counts[:, taps.axis]
                cycles += stencil_cycles(target, number, slots, rows, ints(taps.sources.shape[1]))
            return Work([needed.read(x.view, vector_axis=inner)], blocks.tiles, cycles)

        return [Stage(map(work, owned_blocks(layouts, op.outputs[0].view)))]

    def _needed(self, blocks: WorkBlocks) -> WorkBlocks:
        """The blocks of the input that these of the result read."""
        starts, stops = blocks.starts.copy(), blocks.starts + blocks.counts
        for taps in self.taps:
            starts[:, taps.axis] = taps.sources[starts[:, taps.axis], 0]
            stops[:, taps.axis] = taps.sources[stops[:, taps.axis] - 1, -1] + 1
        return WorkBlocks(blocks.tiles, starts, stops - starts)
