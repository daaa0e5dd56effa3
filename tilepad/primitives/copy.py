"""Moving elements: between tiles, and to and from the host."""

from collections.abc import Hashable, Iterable, Sequence

import attrs
import numpy as np

from tilepad.dtypes import Array
from tilepad.mapping.layout import from_intervals
from tilepad.program import Buffer, Delivery, Layouts, Op, Primitive, Stage, Work
from tilepad.program.primitive import AxisNames, Stream
from tilepad.views.boxes import (
    HEAD,
    TAG,
    Ints,
    sizes,
)
from tilepad_simulator import Target, costs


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
    io_tiles: int = 0
    """If it runs in the background: how many tiles, at the end of each IPU, are set aside."""
    note: str = ""
    """Or else why it does not."""
    buffers: Hashable = attrs.field(default=None, eq=False)
    host_data: tuple[Hashable, ...] = attrs.field(default=(), eq=False)
    """These two are as in the simulator's `Step`."""

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        return inputs

    def stages(self, op: Op, layouts: Layouts, plan: None) -> Iterable[Stage]:
        (on_tiles,) = op.inputs if self.to_host else op.outputs
        elements = np.zeros(layouts.target.num_tiles, np.int64)
        for regions in layouts.regions(on_tiles.view):
            np.add.at(elements, regions[:, HEAD, TAG], sizes(regions))
        tile_bytes, read = elements * on_tiles.dtype.itemsize, op.reads if self.to_host else ()
        if self.io_tiles:
            return [attrs.evolve(self._handing_over(op, layouts, tile_bytes), read_in_place=read)]
        stream = Stream(tile_bytes, self.to_host)
        return [Stage([], stream=stream, read_in_place=read, plan=self.note)]

    def _handing_over(self, op: Op, layouts: Layouts, tile_bytes: Ints) -> Stage:
        """The exchange with the tiles set aside, where the tiles' shares lie end to end, in words."""
        target, word = layouts.target, layouts.target.exchange_word_bytes
        words = costs.ceil_div(tile_bytes, word)
        near, far = (_in_order(op, word * each) for each in (words, self._aside(words, target)))
        source, destination = (near, far) if self.to_host else (far, near)
        work = (Work([(source.view, regions)]) for regions in layouts.regions(destination.view))
        stream = Stream(self._aside(tile_bytes, target), self.to_host, in_background=True)
        seconds = target.host_latency_seconds + tile_bytes.sum() / target.host_bytes_per_second
        plan = (
            f"the host link takes {seconds * target.clock_hz:,.0f} cycles in the background, with "
            f"{self.io_tiles:,} of an IPU's tiles set aside"
        )
        return Stage(work, Delivery.RESULT, stream=stream, read_once=source.view, plan=plan)

    def _aside(self, by_tile: Ints, target: Target) -> Ints:
        """Each IPU's total, shared evenly among its tiles that are set aside."""
        shares = np.zeros((target.ipus, target.tiles_per_ipu), np.int64)
        totals = by_tile.reshape(target.ipus, -1).sum(axis=1, keepdims=True)
        shares[:, -self.io_tiles :] = np.diff(
            totals * np.arange(self.io_tiles + 1) // self.io_tiles
        )
        return shares.ravel()


def _in_order(op: Op, tile_bytes: Ints) -> Buffer:
    """So many bytes on each tile, under the name of the tensor that the op streams."""
    tiles = np.flatnonzero(tile_bytes)
    layout = from_intervals(np.append(0, np.cumsum(tile_bytes[tiles])), tiles)
    scratch = op.scratch((int(tile_bytes.sum()),), np.dtype(np.uint8), layout)
    return attrs.evolve(scratch, copy_of=op.buffers[0])
