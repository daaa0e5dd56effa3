"""Turning ops into machine steps, and keeping the books as they go by."""

import contextlib
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from tilepad.compiler import tally
from tilepad.compiler.analysis import analyse
from tilepad.compiler.bottleneck import Bottleneck, find_bottleneck
from tilepad.compiler.tally import BYTES, COPY, FILL, OFF_CHIP_BYTES, PIECES, RECEIVE, SEND
from tilepad.compiler.traffic import Traffic
from tilepad.dtypes import Array
from tilepad.graph.buffer import Buffer
from tilepad.graph.placement import Placement
from tilepad.graph.program import Loop, Node, buffers_of
from tilepad.limits import MAX_MOVED_BYTES, check_limit
from tilepad.ops.base import Op, Stage
from tilepad.views.boxes import Ints
from tilepad_simulator import Repeat, Step


@attrs.frozen(kw_only=True)
class StepFacts:
    """What the compiler knows of one run of a step."""

    name: str
    plan: str
    """How the op shares its work among the tiles, if it had a choice."""
    runs: int
    """How often loops run the step."""
    kernel_cycles: int
    """The op's own arithmetic, on the tile with most of it."""
    copy_cycles: int
    """Rearranging and filling, on the tile with most of that."""
    bytes_sent: int
    bytes_received: int
    link_bytes: int
    """Those of the bytes received that came from another IPU."""
    host_bytes: int
    """Those of the bytes sent or received that passed to or from the host."""
    bottleneck: Bottleneck


@attrs.frozen(eq=False)
class StepRecord:
    """What is kept of a step once the machine has taken it."""

    facts: StepFacts
    read: Sequence[Buffer]
    written: Sequence[Buffer]
    buffer_bytes: Array
    """Receive buffers on each tile."""


@attrs.define(eq=False)
class Books:
    """What the count of memory needs to know of a program's steps."""

    records: list[StepRecord] = attrs.Factory(list)
    loops: list[range] = attrs.Factory(list)
    """The steps in each loop."""
    code_bytes: Ints | int = 0
    """Exchange code on each tile."""

    @contextlib.contextmanager
    def loop(self) -> Iterator[None]:
        """The steps that are recorded in this block are the body of a loop."""
        first = len(self.records)
        yield
        self.loops.append(range(first, len(self.records)))


class Lowering:
    """Steps are made one at a time and then dropped, so a long program takes little memory."""

    def __init__(self, placement: Placement) -> None:
        tiles = placement.target.num_tiles
        self.placement = placement
        self.books = Books()
        self.bytes_sent, self.bytes_received = np.zeros((2, tiles), np.int64)
        self.link_bytes, self.host_bytes = np.zeros((2, tiles), np.int64)
        self.between_bands = np.zeros((min(tally.MOST_BANDS, tiles),) * 2, np.int64)
        self.boxes_counted = self.fragments = self._moved = 0

    def steps(self, program: Sequence[Node | Loop], runs: int = 1) -> Iterator[Step | Repeat]:
        for item in program:
            if isinstance(item, Op):
                for stage in item.stages(self.placement):
                    traffic = analyse(stage, self.placement, item.name)
                    self._book(item, stage, traffic, runs)
                    yield traffic.step()
            elif isinstance(item, Loop) and item.count:
                with self.books.loop():
                    body = list(self.steps(item.body, runs * item.count))
                yield Repeat(item.count, body)

    def _book(self, op: Op, stage: Stage, traffic: Traffic, runs: int) -> None:
        sent, received = traffic.total[SEND], traffic.total[RECEIVE]
        link, host = received[OFF_CHIP_BYTES], np.zeros_like(self.host_bytes)
        if stage.stream:
            link, host = np.zeros_like(link), stage.stream.tile_bytes
        facts = StepFacts(
            name=op.name,
            plan=stage.plan,
            runs=runs,
            kernel_cycles=int(traffic.kernel_cycles.max()),
            copy_cycles=int((traffic.cycles[COPY] + traffic.cycles[FILL]).max()),
            bytes_sent=int(sent[BYTES].sum()),
            bytes_received=int(received[BYTES].sum()),
            link_bytes=int(link.sum()),
            host_bytes=int(host.sum()),
            bottleneck=find_bottleneck(traffic, self.placement),
        )
        self.boxes_counted += traffic.boxes_counted
        self._moved += runs * max(facts.bytes_sent, facts.bytes_received)
        check_limit(self._moved, MAX_MOVED_BYTES, "bytes moved by the loops")
        if facts.bytes_sent or facts.bytes_received:
            self.bytes_sent += runs * sent[BYTES]
            self.bytes_received += runs * received[BYTES]
            self.link_bytes += runs * link
            self.host_bytes += runs * host
            self.between_bands += runs * traffic.between_bands
            self.fragments += int(received[PIECES].sum() + sent[PIECES].sum())
            if each := self.placement.target.exchange_code_bytes:
                self.books.code_bytes += each * (sent[PIECES] + received[PIECES])
        written = [*stage.scratch, *(buffers_of(*op.outputs) if stage.writes_outputs else [])]
        buffers = received[tally.BUFFER_BYTES]
        compact = buffers.astype(np.min_scalar_type(buffers.max()))
        self.books.records.append(StepRecord(facts, traffic.read, written, compact))
