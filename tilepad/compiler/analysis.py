"""The one analysis of what a stage's reads cost: exchange, rearrangement and buffers."""

import collections
import functools

import numpy as np

from tilepad.compiler import tally
from tilepad.compiler.seen import Seen, new_seen
from tilepad.compiler.tally import BYTES, PIECES, RECEIVE, SEND
from tilepad.compiler.traffic import Traffic
from tilepad.dtypes import Array
from tilepad.errors import MappingError
from tilepad.limits import check_simulated
from tilepad.mapping.layout import FILLED, Layout
from tilepad.mapping.locate import locate
from tilepad.program import Buffer, Layouts, Op, Stage
from tilepad.program.primitive import OTHERS, Stream
from tilepad.views import flat
from tilepad.views.boxes import (
    COUNT,
    HEAD,
    OWNER,
    PITCH,
    STEP,
    TAG,
    Boxes,
    Ints,
    ints,
    join,
    largest_apart,
)
from tilepad.views.resolve import resolve, resolve_whole
from tilepad_simulator import HOST, Transfer, costs

_MOST_TENSORS = 16
_FEW_ELEMENTS, _FEW_BOXES = 1 << 18, 100


def analyse(stage: Stage, layouts: Layouts, op: Op) -> Traffic:
    """Count one of an op's stages exactly."""
    counter = _Counter(layouts, stage, op.name)
    kernel_cycles = np.zeros(layouts.target.num_tiles, np.int64)
    for work in stage.work:
        np.add.at(kernel_cycles, work.tiles, work.cycles)
        for buffer, boxes in resolve(work.reads):
            counter.read(buffer, boxes)
    transfers = [
        Transfer(source, destination, int(counter.between_ipus[source, destination]))
        for source, destination in np.argwhere(counter.between_ipus).tolist()
    ]
    transfers += counter.stream(stage.stream, op.labels[0]) if stage.stream else []
    read = (*counter.seen, *stage.read_in_place)
    found = counter.by_tensor, counter.between_bands, transfers
    return Traffic(layouts.target, *found, kernel_cycles, read, counter.pieces)


class _Counter:
    def __init__(self, layouts: Layouts, stage: Stage, name: str) -> None:
        self.layouts, self.target = layouts, layouts.target
        self.delivery, self.name = int(stage.delivery), name
        self.by_tensor: dict[str, Ints] = {}
        self.pieces = 0
        self.seen: dict[Buffer, tuple[Seen, Array]] = {}
        """For each buffer: who has had each element, and for which owners that must be tracked."""
        self.read_once = stage.read_once
        self.between_ipus = np.zeros((self.target.ipus,) * 2, np.int64)
        self.between_bands = np.zeros((min(tally.MOST_BANDS, self.target.num_tiles),) * 2, np.int64)

    def read(self, buffer: Buffer, boxes: Boxes) -> None:
        target, layout = self.target, self.layouts[buffer]
        is_filled = len(layout.tiles) == 1 and layout.tiles[0] == FILLED
        if buffer not in self.seen:
            stored = 0 if is_filled else buffer.size
            check_simulated(stored, buffer.label, target)
            needed = self._owners_of_rereads(buffer, layout)
            self.seen[buffer] = new_seen(stored if needed.any() else 0, target.ipus), needed
        sizes = tally.Sizes(
            itemsize=buffer.dtype.itemsize,
            word_bytes=target.exchange_word_bytes,
            path_bytes=target.datapath_bytes,
            least_long_moves=min(costs.least_long_moves(target), 1 << 24),
            columns=-(-target.tiles_per_ipu // target.tiles_per_column),
        )
        counts, sites = self._tally(buffer.label), tally.sites(target)
        seen, is_tracked = self.seen[buffer]
        for pieces in [_as_fills(boxes)] if is_filled else locate(_by_reader(boxes), layout):
            self.pieces += len(pieces)
            reader = tally.count(
                pieces,
                seen,
                is_tracked,
                counts,
                self.between_ipus,
                self.between_bands,
                sites,
                ints(sizes),
                self.delivery,
            )
            if reader >= 0:
                raise MappingError(
                    f"tile {reader} reads {buffer.label} in {self.name!r}, and it is unmapped "
                    "(MappingMethod.NONE). Give the padded view a method or a mapping with "
                    "graph.set_tile_mapping"
                )

    def stream(self, stream: Stream, label: str) -> list[Transfer]:
        """Each tile's share passes through its port in one message."""
        counts = self._tally(label)[:, SEND if stream.to_host else RECEIVE]
        counts[:, BYTES] = counts[:, tally.OFF_CHIP_BYTES] = stream.tile_bytes
        counts[:, PIECES] = stream.tile_bytes > 0
        counts[:, tally.WORDS] = costs.ceil_div(stream.tile_bytes, self.target.exchange_word_bytes)
        by_ipu = enumerate(stream.tile_bytes.reshape(self.target.ipus, -1).sum(axis=1).tolist())
        return [
            Transfer(ipu, HOST, size) if stream.to_host else Transfer(HOST, ipu, size)
            for ipu, size in by_ipu
            if size
        ]

    def _owners_of_rereads(self, buffer: Buffer, layout: Layout) -> Array:
        """Which tiles may own an element that is read twice: all, unless it is quick to tell."""
        owners = np.ones(self.target.num_tiles, bool)
        if self.read_once is None or buffer.size < _FEW_ELEMENTS:
            return owners
        if not self.read_once.may_alias:
            return ~owners
        _, rereads = largest_apart(join(self._boxes_read_once[buffer]))
        if len(rereads) > (_FEW_BOXES if layout.is_blocks else 0):
            return owners
        owners[:] = False
        for pieces in locate(rereads, layout):
            owners[pieces[:, HEAD, OWNER].clip(0)] = True
        return owners

    @functools.cached_property
    def _boxes_read_once(self) -> dict[Buffer, list[Boxes]]:
        assert self.read_once is not None
        found = collections.defaultdict(list)
        for buffer, boxes in resolve_whole(self.read_once):
            found[buffer].append(boxes[: _FEW_BOXES + 2])  # Enough to tell that they are too many.
        return found

    def _tally(self, label: str) -> Ints:
        if label not in self.by_tensor and len(self.by_tensor) >= _MOST_TENSORS:
            label = OTHERS
        if label not in self.by_tensor:
            self.by_tensor[label] = tally.new_tally(self.target.num_tiles)
        return self.by_tensor[label]


def _as_fills(boxes: Boxes) -> Boxes:
    """Pieces that are as long as the destination allows, since no source has a say."""
    boxes[:, HEAD, OWNER] = FILLED
    return flat.source_side(flat.swap_sides(boxes))


def _by_reader(boxes: Boxes) -> Boxes:
    """Each tile's boxes together, with those of wide rows first.

    An element read twice then arrives in a wide fragment, and the narrow read is a local copy.
    """
    last = boxes[:, -1]
    narrow = (last[:, STEP] != 1) | (last[:, PITCH] != 1) | (last[:, COUNT] == 1)
    return boxes.take(np.argsort(2 * boxes[:, HEAD, TAG] + narrow, kind="stable"), axis=0)
