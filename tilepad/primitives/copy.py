"""Moving elements: between tiles, and to and from the host."""

from collections.abc import Iterable, Sequence

import attrs
import numpy as np

from tilepad.dtypes import Array
from tilepad.program import Delivery, Layouts, Op, Primitive, Stage, Work
from tilepad.program.primitive import AxisNames, Stream
from tilepad.views.boxes import (
    HEAD,
    TAG,
    sizes,
)
from tilepad_simulator import Target


@attrs.frozen(kw_only=True)
class Copy(Primitive):
    """Each input goes to the output of the same place."""

    overlaps: bool = False
    """Whether some element is both read and written."""

    def axis_names(self, op: Op) -> AxisNames:
        return [[(place, axis) for axis in range(x.ndim)] for place, x in enumerate(op.inputs)] * 2

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        return inputs

    def stages(self, op: Op, layouts: Layouts, plan: None) -> Iterable[Stage]:
        reads = (
            (src.view, regions)
            for src, dst in zip(op.inputs, op.outputs, strict=True)
            for regions in layouts.regions(dst.view)
        )
        is_whole = all(op.whole_buffers[len(op.inputs) :])
        delivery = (
            Delivery.STAGED if self.overlaps else Delivery.RESULT if is_whole else Delivery.PART
        )
        if len(op.inputs) > 1:
            return [Stage([Work(list(reads))], delivery)]
        return [Stage((Work([read]) for read in reads), delivery, read_once=op.inputs[0].view)]

    def least_cycles(self, op: Op, target: Target, tiles: int) -> int:
        # Every byte is received, at best by a pair of tiles, or else moved on its tile.
        size_bytes = sum(output.size * output.dtype.itemsize for output in op.outputs)
        return int(
            size_bytes / tiles / max(target.datapath_bytes, 2 * target.exchange_bytes_per_cycle)
        )


@attrs.frozen(kw_only=True)
class Streaming(Primitive):
    needs_anchors = True
    follows_site = False
    to_host: bool

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        return inputs

    def stages(self, op: Op, layouts: Layouts, plan: None) -> Iterable[Stage]:
        (on_tiles,) = op.inputs if self.to_host else op.outputs
        elements = np.zeros(layouts.target.num_tiles, np.int64)
        for regions in layouts.regions(on_tiles.view):
            np.add.at(elements, regions[:, HEAD, TAG], sizes(regions))
        stream = Stream(elements * on_tiles.dtype.itemsize, self.to_host)
        return [Stage([], stream=stream, read_in_place=op.reads if self.to_host else ())]
