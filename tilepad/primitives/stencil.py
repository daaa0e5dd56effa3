"""A valid correlation with weights that are part of the code."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import attrs
import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.primitives.arithmetic import number_of, rounded, widened
from tilepad.primitives.blocks import WorkBlocks, owned_blocks
from tilepad.primitives.windows import Window
from tilepad.program import Layouts, Op, Operand, Primitive, Stage, Work
from tilepad.program.primitive import AxisNames, Gather, from_the_last
from tilepad.views.boxes import Ints, ints, join, rectangles
from tilepad.views.nodes import Shape
from tilepad_simulator import Target
from tilepad_simulator.costs import ceil_div
from tilepad_simulator.kernels import lanes, stencil_cycles


@attrs.frozen(kw_only=True)
class Stencil(Primitive):
    weights: Array = attrs.field(eq=lambda weights: (weights.shape, weights.tobytes()))
    """With as many axes as the input. Those that are zero are not read."""
    has_halos: bool = True

    def result_type(self, *inputs: Operand) -> tuple[Shape, DType]:
        lengths = zip(inputs[0].shape, self.weights.shape, strict=True)
        return tuple(length - taps + 1 for length, taps in lengths), inputs[0].dtype

    def axis_names(self, op: Op) -> AxisNames:
        taps = enumerate(self.weights.shape, -self.weights.ndim)
        return from_the_last(op, but=(axis for axis, count in taps if count > 1))

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        x, result = widened(inputs[0]), op.outputs[0]
        total, term = np.zeros(result.shape, x.dtype), np.empty(result.shape, x.dtype)
        for tap in np.argwhere(self.weights):
            total += np.multiply(x[_from(tap, result.shape)], self.weights[tuple(tap)], out=term)
        return rounded(total, result.dtype)

    def stages(self, op: Op, layouts: Layouts, plan: None) -> Iterable[Stage]:
        view, target = op.inputs[0].view, layouts.target
        order = layouts.storage_of(view).inner_order

        def work(blocks: WorkBlocks) -> Work:
            cycles = self.block_cycles(op, target, blocks.counts, order)
            if not self.has_halos:
                return Work(self._window.core_reads(blocks, view, None), blocks.tiles, cycles)
            return Work([self.reads(blocks, op.inputs[0], layouts)], blocks.tiles, cycles)

        return [Stage(map(work, owned_blocks(layouts, op.outputs[0].view)))]

    def block_cycles(self, op: Op, target: Target, counts: Ints, order: Shape) -> Ints:
        """For blocks with a row of `counts` each, of an input whose axes lie in that order."""
        # A row of vectors runs along the innermost axes, as far out as the first that has a halo.
        sliding = (i for i, axis in enumerate(order) if self.weights.shape[axis] > 1)
        row = counts[:, list(order[max(sliding, default=0) :])].prod(axis=1)
        rows, width = counts.prod(axis=1) // row, lanes(target, number_of(op.inputs[0].dtype))
        return self._cycles(op, target, rows * ceil_div(row, width) * width, rows)

    def least_cycles(self, op: Op, target: Target, tiles: int) -> int:
        share = op.largest_share(tiles)
        return int(share and self._cycles(op, target, share, ints(1)))

    def without_halos(self) -> Self:
        return attrs.evolve(self, has_halos=False) if self._window.overlaps else self

    @property
    def _window(self) -> Window:
        ones = (1,) * self.weights.ndim
        return Window(self.weights.shape, ones, ones)

    def _cycles(self, op: Op, target: Target, outputs: Ints, rows: Ints) -> Ints:
        taps = ints(np.count_nonzero(self.weights))
        return stencil_cycles(target, number_of(op.inputs[0].dtype), outputs, rows, taps)

    def reads(self, blocks: WorkBlocks, x: Operand, layouts: Layouts) -> Gather:
        """Disjoint rectangles that hold exactly what each block reads.

        . a a a .       The outline depends on a block's size only until that reaches the
        b b b b b       kernel's. So it is drawn once for a block no larger, and drawn out
        b b b b b       through the middle, where every tap reads.
        . c c c .
        """
        kernel = ints(self.weights.shape)
        small = np.minimum(blocks.counts, kernel)
        kinds = small @ ints(np.cumprod([1, *kernel[:-1] + 1]))[: len(kernel)]
        found, owners = [], []
        for kind in np.unique(kinds):
            which = np.flatnonzero(kinds == kind)
            extra = blocks.counts[which] - small[which]
            for ends in _rectangles_of(self._outline(small[which[0]])):
                start, stop = (ints(end) + extra * (ints(end) >= kernel) for end in ends)
                found.append(
                    rectangles(blocks.tiles[which], blocks.starts[which] + start, stop - start)
                )
                owners.append(which)
        which = np.concatenate([ints([]), *owners])
        by_tile = np.argsort(which, kind="stable")
        operands, view = blocks[which[by_tile]], x.view
        # The buffer starts so that the tile's own part is aligned, and not its halo.
        is_innermost = np.isin(np.arange(x.ndim), layouts.storage_of(view).inner_order[-1:])
        lead = -(kernel // 2) % lanes(layouts.target, number_of(x.dtype)) * is_innermost
        return Gather(
            view, join(found)[by_tile], block=(operands.starts - lead, operands.counts + kernel - 1)
        )

    def _outline(self, counts: Array) -> Array:
        """Which elements a block of outputs reads."""
        read = np.zeros(counts + self.weights.shape - 1 if len(counts) else (), bool)
        read[_from(0 * counts, self.weights.shape)] = self.weights != 0
        for axis, count in enumerate(counts):
            lines, drawn = np.moveaxis(read, axis, 0), 1
            while drawn < count:  # What so many outputs read, shifted, is what as many more read.
                shift = min(drawn, count - drawn)
                lines[shift:] |= lines[:-shift]
                drawn += shift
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
