"""Taking rows of a table, and adding to them, by indices that are known only at run time.

The exchange is fixed at compile time, so no tile can fetch just the rows that the indices name.
The work is a box, with the table's axes and then the indices, and each tile has a block of it:

    cut        take                                       scatter_add
    columns    nothing more to do                         nothing more to do
    indices    each part needs all the table's rows       each part sums into zeros; then add those
    rows       each part gives a row for every index,     each part needs all the updates
               found or not; then pick among those

So only the kernels' cycles depend on the indices, which are taken to be spread evenly.
"""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.errors import IndexingError
from tilepad.primitives.arithmetic import rounded, widened
from tilepad.primitives.blocks import owned_blocks
from tilepad.primitives.plannable import Plannable
from tilepad.program import Layouts, Op, Operand, Stage, Work
from tilepad.views import nodes
from tilepad.views.nodes import Shape
from tilepad_simulator.indexing import gather_cycles


def check_in_range(indices: Array, length: int, what: str) -> None:
    """`what` says whose indices they are, and of which axis."""
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not -length <= index < length:
            raise IndexingError(f"index {index} is out of range for {what}, of length {length}")


@attrs.frozen(kw_only=True)
class Indexing(Plannable):
    """Its first two inputs are the table and the indices."""

    axis: int

    def positions(self, op: Op, indices: Array) -> Array:
        what = f"{op.origin[-1]} {op.name!r}, along axis {self.axis}"
        check_in_range(indices, op.inputs[0].shape[self.axis], what)
        return indices.astype(np.intp)

    def own_stages(self, op: Op, layouts: Layouts, plan: None) -> Iterator[Stage]:
        out, indices = op.outputs[0], op.inputs[1]
        blocks = owned_blocks(layouts, nodes.reshape(out.view, (out.size,)))
        view = nodes.reshape(indices.view, (indices.size,))
        yield Stage(
            Work(
                [b.along([None], view.shape).read(view)],
                b.tiles,
                gather_cycles(
                    layouts.target, out.dtype.itemsize, b.sizes, b.sizes, b.sizes * 0 + 1
                ),
            )
            for b in blocks
        )


@attrs.frozen(kw_only=True)
class Take(Indexing):
    def result_type(self, *inputs: Operand) -> tuple[Shape, DType]:
        shape = inputs[0].shape
        return (*shape[: self.axis], *inputs[1].shape, *shape[self.axis + 1 :]), inputs[0].dtype

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        return [np.asarray(np.take(inputs[0], self.positions(op, inputs[1]), self.axis))]


@attrs.frozen(kw_only=True)
class ScatterAdd(Indexing):
    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        table, indices, updates = inputs
        sums = widened(table).copy()
        rows, terms = (np.moveaxis(each, self.axis, 0) for each in (sums, widened(updates)))
        np.add.at(rows, self.positions(op, indices), terms)
        return rounded(sums, table.dtype)
