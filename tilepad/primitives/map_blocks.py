"""The user's own function, applied to each block of some tensors, with a halo round it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import attrs
import numpy as np

from tilepad.dtypes import Array, DType, as_array, as_values
from tilepad.errors import ShapeError
from tilepad.limits import MAX_BLOCK_READS, check_limit
from tilepad.mapping.layout import Layout
from tilepad.primitives.blocks import WorkBlocks, owned_blocks
from tilepad.program import Layouts, Op, Operand, Primitive, Stage, Work
from tilepad.program.primitive import Gather
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import Shape
from tilepad_simulator import Target
from tilepad_simulator.costs import per_vector


@attrs.frozen(kw_only=True)
class MapBlocks(Primitive):
    """Its inputs are padded by the halo. One with fewer axes than the first has its last axes."""

    is_repeatable = False
    function: Callable[..., Any] = attrs.field(eq=False)
    seen_as: Layout = attrs.field(eq=False)
    """The blocks that the function is given. They stay as recorded, so no value follows a mapping."""
    halo: Shape
    whole_axes: Shape
    """Those of which every element of the result needs all. They have no halo."""
    cycles_per_element: float
    dtype: DType
    has_halos: bool = True

    def result_type(self, *inputs: Operand) -> tuple[Shape, DType]:
        return tuple(n - 2 * h for n, h in zip(inputs[0].shape, self.halo, strict=True)), self.dtype

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        result = np.empty(op.outputs[0].shape, self.dtype)
        for own in self._blocks(result.shape):
            wide = tuple(
                slice(s.start, s.stop + 2 * h) for s, h in zip(own, self.halo, strict=True)
            )
            # Copies, so that the function may work in place.
            blocks = (np.array(x[wide[result.ndim - x.ndim :]]) for x in inputs)
            result[own] = self._trimmed(self.function(*blocks), own, op.name)
        return [result]

    def stages(self, op: Op, layouts: Layouts, plan: None) -> Iterable[Stage]:
        elements_read = 0

        def work(blocks: WorkBlocks) -> Work:
            nonlocal elements_read
            needed = self._spanning(blocks, op.outputs[0].shape)
            elements_read += int(np.prod(needed.counts + 2.0 * ints(self.halo), axis=1).sum())
            check_limit(
                elements_read, MAX_BLOCK_READS, f"elements in the blocks and halos of {op.name!r}"
            )
            reads = [self._read(needed, x, layouts) for x in op.inputs]
            return Work(reads, blocks.tiles, self._cycles(layouts.target, blocks.sizes))

        return [Stage(map(work, owned_blocks(layouts, op.outputs[0].view)))]

    def least_cycles(self, op: Op, target: Target, tiles: int) -> int:
        share = op.largest_share(tiles)
        return int(share and self._cycles(target, share))

    def without_halos(self) -> Self:
        return attrs.evolve(self, has_halos=False) if any(self.halo) else self

    def _cycles(self, target: Target, elements: Ints) -> Ints:
        return target.kernel_startup_cycles + ints(np.ceil(self.cycles_per_element * elements))

    def _spanning(self, blocks: WorkBlocks, shape: Shape) -> WorkBlocks:
        """The same blocks, drawn out along the whole axes."""
        return blocks.along([None if a in self.whole_axes else a for a in range(len(shape))], shape)

    def _read(self, blocks: WorkBlocks, x: Operand, layouts: Layouts) -> Gather:
        axes = slice(len(self.halo) - x.ndim, None)
        halo, starts, counts = ints(self.halo[axes]), blocks.starts[:, axes], blocks.counts[:, axes]
        if not self.has_halos:
            return WorkBlocks(blocks.tiles, starts + halo, counts).read(x.view)
        # As for a stencil, the buffer starts so that the tile's own part is aligned.
        is_inner = np.arange(x.ndim) == layouts.storage_of(x.view).innermost
        lead = -halo % per_vector(layouts.target, x.dtype.itemsize) * is_inner
        wide = WorkBlocks(blocks.tiles, starts, counts + 2 * halo)
        return wide.read(x.view)._replace(block=(starts - lead, wide.counts))

    def _blocks(self, shape: Shape) -> Iterator[tuple[slice, ...]]:
        for regions in self.seen_as.regions(shape) if all(shape) else ():
            blocks = WorkBlocks.around(regions, len(shape))
            is_first = ~blocks.starts[:, list(self.whole_axes)].any(axis=1)
            blocks = self._spanning(blocks[is_first], shape)
            stops = blocks.starts + blocks.counts
            for start, stop in zip(blocks.starts.tolist(), stops.tolist(), strict=True):
                yield tuple(map(slice, start, stop))

    def _trimmed(self, given: Any, own: tuple[slice, ...], name: str) -> Array:
        """What the function gave for a block, checked, and without its halo."""
        shape = tuple(s.stop - s.start for s in own)
        wide = tuple(n + 2 * h for n, h in zip(shape, self.halo, strict=True))
        label = f"the block [{', '.join(f'{s.start}:{s.stop}' for s in own)}] of {name!r}"
        found = None if given is None else as_array(given, label).shape
        if found not in (shape, wide):
            raise ShapeError(
                f"the function gave {'None' if found is None else f'shape {found}'} for {label}; "
                f"it must return an array of shape {shape}"
                + (f", or {wide} with the halo" if any(self.halo) else "")
            )
        if found != shape:  # The halo goes first, since it may hold anything.
            given = np.asanyarray(given)[tuple(map(slice, self.halo, np.add(self.halo, shape)))]
        return as_values(given, self.dtype, f"{label}, whose type dtype= sets,")
