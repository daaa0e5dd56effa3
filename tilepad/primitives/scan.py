"""Running sums along an axis. The owner of a block fetches all that comes before it, and adds."""

from collections.abc import Iterable, Sequence

import attrs
import numpy as np

from tilepad.dtypes import Array
from tilepad.primitives.arithmetic import number_of, rounded
from tilepad.primitives.blocks import WorkBlocks, owned_blocks
from tilepad.program import Layouts, Op, Primitive, Stage, Work
from tilepad.program.primitive import AxisNames, from_the_last
from tilepad_simulator.kernels import Number, Operation, elementwise_cycles, lanes


@attrs.frozen(kw_only=True)
class Scan(Primitive):
    axis: int

    def axis_names(self, op: Op) -> AxisNames:
        return from_the_last(op, but=[self.axis - op.inputs[0].ndim])

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        (x,), is_integer = inputs, number_of(inputs[0].dtype) is Number.INTEGER
        return rounded(np.cumsum(x if is_integer else x.astype(np.float64), self.axis), x.dtype)

    def stages(self, op: Op, layouts: Layouts, plan: None) -> Iterable[Stage]:
        x, target = op.inputs[0], layouts.target
        number = number_of(x.dtype)
        # Assumed: an add for each element. A line is one worker's, and one lane of its vectors.
        width = lanes(target, number) if layouts.storage_of(x.view).innermost == self.axis else 1
        at_once = target.workers * lanes(target, number)

        def work(blocks: WorkBlocks) -> Work:
            before = blocks.starts * (np.arange(x.ndim) == self.axis)
            needed = WorkBlocks(blocks.tiles, blocks.starts - before, blocks.counts + before)
            length = needed.counts[:, self.axis]
            slots = np.maximum(needed.sizes * width, length * at_once)
            cycles = elementwise_cycles(target, number, Operation.ADD, slots)
            return Work([needed.read(x.view)], blocks.tiles, cycles)

        return [Stage(map(work, owned_blocks(layouts, op.outputs[0].view)))]
