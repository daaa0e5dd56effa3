"""The one analysis of what a stage's reads cost: exchange, rearrangement and buffers."""

import collections
import functools
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from tilepad.compiler import counting, operands, tally
from tilepad.compiler.alignment import Sizes
from tilepad.compiler.messages import Received, SizedMessage, messages_of, outside
from tilepad.compiler.partners import MESSAGES, new_partners
from tilepad.compiler.readings import FIRST, STOP, as_tagged, readings_of
from tilepad.compiler.seen import Seen, new_seen
from tilepad.compiler.tally import BYTES, PIECES, RECEIVE, SEND
from tilepad.compiler.traffic import Traffic
from tilepad.dtypes import Array
from tilepad.errors import MappingError
from tilepad.limits import check_simulated
from tilepad.mapping.layout import FILLED, Layout
from tilepad.mapping.locate import locate
from tilepad.mapping.storage import Storage
from tilepad.program import Buffer, Delivery, Layouts, Op, Stage, Work
from tilepad.program.primitive import OTHERS, Gather, Stream, Swap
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
    sizes,
)
from tilepad.views.nodes import View, unpadded
from tilepad.views.resolve import Query, resolve, resolve_whole, sources
from tilepad.views.unpadding import without_padding
from tilepad_simulator import HOST, Transfer, costs

_MOST_TENSORS = 16
_FEW_ELEMENTS, _FEW_BOXES = 1 << 18, 100
_Fetch: TypeAlias = tuple[Buffer, bool]
"""A buffer, and whether it is fetched again, for another factor of the same product."""


def analyse(stage: Stage, layouts: Layouts, op: Op) -> Traffic:
    """Count one of an op's stages exactly."""
    counter = _Counter(layouts, stage, op.name)
    kernel_cycles = np.zeros(layouts.target.num_tiles, np.int64)
    idle_cycles = 0
    with_host = counter.stream(stage.stream, op.labels[0]) if stage.stream else []
    for work in stage.work:
        np.add.at(kernel_cycles, work.tiles, work.cycles)
        counter.add(work)
        idle_cycles = max(idle_cycles, work.idle_cycles)
    transfers = counter.between_chips() + with_host
    if stage.swap:
        counter.swap(stage.swap, op.labels[-2])
    read = (*(buffer for buffer, _ in counter.seen), *stage.read_in_place)
    found = counter.by_tensor, counter.partners, counter.between_bands, transfers
    return Traffic(
        layouts.target, *found, kernel_cycles, read, counter.exchanged, counter.pieces, idle_cycles
    )


def list_messages(stage: Stage, layouts: Layouts, op: Op) -> list[SizedMessage]:
    """What `analyse` counts at the ports, message by message, in the order to prefer them."""
    received: dict[_Fetch, list[Received]] = {}
    counter = _Counter(layouts, stage, op.name, received)
    for work in stage.work:
        counter.add(work)
    found = [
        each for (b, _), kept in received.items() for each in messages_of(kept, b.dtype.itemsize)
    ]
    if stream := stage.stream:
        found += outside(stream.tile_bytes, layouts.target, is_sent=stream.to_host)
    if swap := stage.swap:
        for is_sent in True, False:
            found += outside(swap.tile_bytes, layouts.target, is_sent=is_sent, fragments=2)
    return found


class _Counter:
    def __init__(
        self,
        layouts: Layouts,
        stage: Stage,
        name: str,
        received: dict[_Fetch, list[Received]] | None = None,
    ) -> None:
        self.received = received
        """If given, this is where the pieces that tiles receive are kept."""
        self.layouts, self.target = layouts, layouts.target
        self.delivery, self.skipped, self.name = stage.delivery, stage.skipped, name
        self.landed_up_to = np.full(self.target.num_tiles, -1)
        self.no_channels = np.zeros(self.target.num_tiles, np.int64)
        self.channels: dict[Buffer, Ints] = collections.defaultdict(self.no_channels.copy)
        """For a buffer that kernels read in vectors of channels: how many each tile gathers."""
        self.by_tensor: dict[str, Ints] = {}
        self.partners = new_partners(self.target.num_tiles)
        self.pieces = 0
        self.exchanged: set[Buffer] = set()
        self.seen: dict[_Fetch, tuple[Seen, Array]] = {}
        """For each: who has had each element, and for which owners that must be tracked."""
        self.read_once, self.reads_padding = stage.read_once, stage.reads_padding
        self.between_ipus = np.zeros((self.target.ipus,) * 2, np.int64)
        self.link_messages = np.zeros((self.target.num_tiles, self.target.ipus), np.int64)
        nobody = np.full(self.target.num_tiles, -1)
        self.last_readers: dict[_Fetch, Ints] = collections.defaultdict(nobody.copy)
        self.between_bands = np.zeros((min(tally.MOST_BANDS, self.target.num_tiles),) * 2, np.int64)

    def add(self, work: Work) -> None:
        queries: list[Query] = []
        in_ghost_cells: list[Query] = []
        # The factors of `x @ x` are fetched apart. An element that was sent once, to a row and a
        # column of tiles, would share a receiver with every other, and so all would take turns.
        gathers = [read for read in work.reads if isinstance(read, Gather) and len(read.boxes)]
        factors = [each for each in gathers if each.vector_axis is not None]
        is_square = len(factors) == 2 and len({_main_source(each.view) for each in factors}) == 1
        again: list[Query] = []
        for read in work.reads:
            if not isinstance(read, Gather):
                queries.append(read)
            elif not len(read.boxes):
                continue
            elif is_square and read is factors[1]:
                again.append((read.view, self._gathered(read)))
            elif (boxes := operands.in_ghost_cells(read, self.layouts)) is not None:
                in_ghost_cells.append((read.view, boxes))
            else:
                queries.append((read.view, self._gathered(read)))
        for written in work.writes:
            self._turn(written, self.layouts.storage_of(written.view))
        # Readers must come in order of tile, so one buffer cannot be read both ways.
        placed = {buffer for view, _ in in_ghost_cells for buffer in sources(view)}
        if placed and any(placed.intersection(sources(view)) for view, _ in queries):
            queries, in_ghost_cells = queries + in_ghost_cells, []
        for some in queries, again, in_ghost_cells:
            is_gathered = some is not in_ghost_cells
            delivery = self.delivery if is_gathered else Delivery.GHOST_CELLS
            kept = some if self.reads_padding else without_padding(some, closes_up=is_gathered)
            for buffer, boxes in resolve(kept):
                self._read((buffer, some is again), boxes, delivery)

    def _gathered(self, gather: Gather) -> Boxes:
        storage = self.layouts.storage_of(gather.view)
        self._turn(gather, storage)
        source = _main_source(gather.view)
        boxes, rows = operands.in_buffer(gather, storage, self._lanes(source))
        if gather.vector_axis is not None and gather.vector_axis == storage.innermost:
            self.channels[source][boxes[:, HEAD, TAG]] = rows
        return boxes

    def _lanes(self, buffer: Buffer) -> int:
        return costs.per_vector(self.target, buffer.dtype.itemsize)

    def _turn(self, gather: Gather, storage: Storage) -> None:
        """Transpose blocks between their stored order and the kernel's, if those differ."""
        if not len(gather.boxes) or not operands.needs_turning(gather, storage):
            return
        buffer = _main_source(gather.view)
        cycles = operands.turning_cycles(
            gather, storage, buffer.dtype.itemsize, self._lanes(buffer)
        )
        counts, tiles = self._tally(buffer.label), gather.boxes[:, HEAD, TAG]
        size_bytes = sizes(gather.boxes) * buffer.dtype.itemsize * (cycles > 0)
        np.add.at(counts[:, tally.COPY, tally.TRANSPOSING], tiles, cycles)
        np.add.at(counts[:, tally.COPY, BYTES], tiles, size_bytes)
        np.add.at(counts[:, RECEIVE, tally.BUFFER_BYTES], tiles, size_bytes)

    def _read(self, fetch: _Fetch, boxes: Boxes, delivery: Delivery) -> None:
        buffer, _ = fetch
        target, layout = self.target, self.layouts[buffer]
        is_filled = len(layout.tiles) == 1 and layout.tiles[0] == FILLED
        if is_filled and buffer in self.skipped:
            return
        if fetch not in self.seen:
            check_simulated(0 if is_filled else layout.slots, buffer.label, target)
            needed = self._owners_of_rereads(buffer, layout)
            extent = layout.extent if needed.any() and not is_filled else 0
            self.seen[fetch] = new_seen(extent, target.ipus), needed
        storage = layout.storage
        inner = storage.innermost if storage and not any(storage.halo) else None
        given = Sizes(
            itemsize=buffer.dtype.itemsize,
            word_bytes=target.exchange_word_bytes,
            path_bytes=target.datapath_bytes,
            least_long_moves=min(costs.least_long_moves(target), 1 << 24),
            columns=-(-target.tiles_per_ipu // target.tiles_per_column),
            workers=target.workers,
            slack=storage.slack[inner] if storage and inner is not None else 0,
            delivery=int(delivery),
        )
        counts, sites = self._tally(buffer.label), counting.sites(target)
        seen, is_tracked = self.seen[fetch]
        received_before = counts[:, RECEIVE, BYTES].sum()
        channels = self.channels.get(buffer, self.no_channels)
        for pieces, readings in self._located(boxes, layout, channels, is_filled=is_filled):
            self.pieces += int((readings[:, STOP] - readings[:, FIRST]).sum())
            loads = np.zeros((0 if self.received is None else len(pieces), 2, 3), np.int64)
            reader = counting.count(
                pieces,
                readings,
                np.empty((len(pieces), counting.FACTS), np.int64),
                seen,
                is_tracked,
                counts,
                self.between_ipus,
                self.between_bands,
                self.link_messages,
                self.last_readers[fetch],
                self.landed_up_to,
                channels,
                sites,
                ints(given),
                self.partners,
                loads,
            )
            if self.received is not None and (kept := loads[:, RECEIVE, BYTES] > 0).any():
                self.received.setdefault(fetch, []).append(Received(pieces[kept], loads[kept]))
            if reader >= 0:
                raise MappingError(
                    f"tile {reader} reads {buffer.label} in {self.name!r}, and it is unmapped "
                    "(MappingMethod.NONE). Give the padded view a method or a mapping with "
                    "graph.set_tile_mapping"
                )
        if counts[:, RECEIVE, BYTES].sum() > received_before:
            self.exchanged.add(buffer)

    def _located(
        self, boxes: Boxes, layout: Layout, channels: Ints, *, is_filled: bool
    ) -> Iterator[tuple[Boxes, Ints]]:
        """Pieces and their readings. Those that are kept are each tagged with their own reader."""
        if self.received is None and not is_filled:
            return readings_of(_by_reader(boxes), layout, channels)
        chunks = [_as_fills(boxes)] if is_filled else locate(_by_reader(boxes), layout)
        return ((pieces, as_tagged(pieces)) for pieces in chunks)

    def between_chips(self) -> list[Transfer]:
        by_ipu = self.link_messages.reshape(self.target.ipus, -1, self.target.ipus)
        return [
            Transfer(a, b, int(self.between_ipus[a, b]), int(by_ipu[b, :, a].max()))
            for a, b in np.argwhere(self.between_ipus).tolist()
        ]

    def stream(self, stream: Stream, label: str) -> list[Transfer]:
        """Each tile's share passes through its port in one message."""
        counts = self._tally(label)[:, SEND if stream.to_host else RECEIVE]
        counts[:, BYTES] = counts[:, tally.OFF_CHIP_BYTES] = stream.tile_bytes
        counts[:, PIECES] = stream.tile_bytes > 0
        self.partners[:, MESSAGES] += counts[:, PIECES]
        counts[:, tally.WORDS] = costs.ceil_div(stream.tile_bytes, self.target.exchange_word_bytes)
        by_ipu = enumerate(stream.tile_bytes.reshape(self.target.ipus, -1).sum(axis=1).tolist())
        return [
            Transfer(ipu, HOST, size) if stream.to_host else Transfer(HOST, ipu, size)
            for ipu, size in by_ipu
            if size
        ]

    def swap(self, swap: Swap, label: str) -> None:
        counts, size_bytes = self._tally(label), swap.tile_bytes
        for way in counts[:, SEND], counts[:, RECEIVE]:
            way[:, BYTES] = way[:, tally.OFF_CHIP_BYTES] = size_bytes
            way[:, PIECES] = 2 * (size_bytes > 0)
            way[:, tally.WORDS] = costs.ceil_div(size_bytes, self.target.exchange_word_bytes)
        counts[:, RECEIVE, tally.BUFFER_BYTES] = size_bytes * swap.is_buffered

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


def _main_source(view: View) -> Buffer:
    buffer: Buffer = (sources(unpadded(view)) or sources(view))[0]
    return buffer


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
    keys = 2 * boxes[:, HEAD, TAG] + narrow
    is_sorted = (keys[1:] >= keys[:-1]).all()
    return boxes if is_sorted else boxes.take(np.argsort(keys, kind="stable"), axis=0)
