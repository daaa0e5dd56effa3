"""Stencils."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import attrs
import numpy as np
from numpy.typing import ArrayLike

from tilepad.dtypes import FLOAT32, Array, as_values
from tilepad.errors import ShapeError
from tilepad.graph import Tensor
from tilepad.graph.placement import Placement
from tilepad.mapping.forms import MappingLike
from tilepad.ops.arithmetic import number_of, rounded, widened
from tilepad.ops.base import Op, Stage, Work
from tilepad.ops.blocks import WorkBlocks, operand_pitches, owned_blocks
from tilepad.ops.windows import Window
from tilepad.views.boxes import HEAD, PITCH, PLACE, Boxes, by_tag, ints, join, rectangles
from tilepad_simulator import Target
from tilepad_simulator.kernels import Number, stencil_cycles


def stencil(
    x: Tensor, weights: ArrayLike, *, name: str | None = None, mapping: MappingLike | None = None
) -> Tensor:
    """The valid correlation of `x` with an array of weights. Zero weights are not read.

    Weights with fewer axes than `x` slide over its last ones. The result is `Linear()` by default.
    """
    number = number_of(x)
    dtype = x.dtype if number is Number.INTEGER else FLOAT32
    weights = as_values(weights, dtype, f"the weights of a stencil on {x.label}")
    if weights.ndim > x.ndim or not weights.size:
        raise ShapeError(
            f"weights of shape {weights.shape} do not suit {x.label}, of shape {x.shape}: "
            "they need at least one element, and no more axes"
        )
    shape = Window.of(weights.ndim, weights.shape).output_shape(x)
    weights = weights.reshape((1,) * (x.ndim - weights.ndim) + weights.shape)
    return Stencil.record(
        "stencil", [x], shape, x.dtype, name, mapping, weights=weights, number=number
    )


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Stencil(Op):
    weights: Array
    number: Number

    def stages(self, placement: Placement) -> Iterable[Stage]:
        return [Stage(self._work(placement))]

    def least_cycles(self, target: Target, tiles: int) -> int:
        share, taps = self.largest_share(tiles), ints(np.count_nonzero(self.weights))
        return int(share and stencil_cycles(target, self.number, share, ints(1), taps))

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        x, result = widened(inputs[0]), self.outputs[0]
        total, term = np.zeros(result.shape, x.dtype), np.empty(result.shape, x.dtype)
        for tap in np.argwhere(self.weights):
            total += np.multiply(x[_from(tap, result.shape)], self.weights[tuple(tap)], out=term)
        return rounded(total, result.dtype)

    def _work(self, placement: Placement) -> Iterator[Work]:
        taps = ints(np.count_nonzero(self.weights))
        for blocks in owned_blocks(placement, self.outputs[0].view):
            cycles = stencil_cycles(placement.target, self.number, blocks.sizes, blocks.rows, taps)
            yield Work([(self.inputs[0].view, self._reads(blocks))], blocks.tiles, cycles)

    def _reads(self, blocks: WorkBlocks) -> Boxes:
        """Disjoint rectangles that hold exactly what each block reads.

        . a a a .       The outline depends on a block's size only until that reaches the
        b b b b b       kernel's. So it is drawn once for a block no larger, and stretched
        b b b b b       through the middle, where every tap reads.
        . c c c .
        """
        kernel = ints(self.weights.shape)
        small = np.minimum(blocks.counts, kernel)
        kinds = small @ ints(np.cumprod([1, *kernel[:-1] + 1]))[: len(kernel)]
        pitches = operand_pitches(blocks.counts + kernel - 1, self.inputs[0].view)
        found = []
        for kind in np.unique(kinds):
            which = np.flatnonzero(kinds == kind)
            stretch = blocks.counts[which] - small[which]
            for ends in _rectangles_of(self._outline(small[which[0]])):
                start, stop = (ints(end) + stretch * (ints(end) >= kernel) for end in ends)
                boxes = rectangles(blocks.tiles[which], blocks.starts[which] + start, stop - start)
                boxes[:, 1:, PITCH] = pitches[which]
                boxes[:, HEAD, PLACE] = (start * pitches[which]).sum(axis=1)
                found.append(boxes)
        return by_tag(join(found))

    def _outline(self, counts: Array) -> Array:
        """Which elements a block of outputs reads."""
        read = np.zeros(counts + self.weights.shape - 1 if len(counts) else (), bool)
        for tap in np.argwhere(self.weights):
            read[_from(tap, counts)] = True
        return read


def _from(starts: Iterable[int], counts: Iterable[int]) -> tuple[slice, ...]:
    return tuple(slice(start, start + count) for start, count in zip(starts, counts, strict=True))


def _rectangles_of(mask: Array) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """The starts and stops of disjoint rectangles that cover what is true."""
    if mask.ndim == 0:
        yield from [((), ())] if mask else []
        return
    changes = (mask[1:] != mask[:-1]).any(axis=tuple(range(1, mask.ndim)))
    for start, stop in itertools.pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(mask)]):
        for starts, stops in _rectangles_of(mask[start, ...]):
            yield (start, *starts), (stop, *stops)
