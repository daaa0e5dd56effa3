"""Turning ops into machine steps, and keeping the books as they go by."""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from simulator import Repeat, Step
from tilepad.compiler.bottleneck import Bottleneck, find_bottleneck
from tilepad.compiler.tally import BUFFER, RECEIVE, SEND
from tilepad.compiler.traffic import analyse
from tilepad.dtypes import Array
from tilepad.graph.buffer import Buffer
from tilepad.graph.placement import Placement
from tilepad.graph.program import Loop, Node, buffers_of
from tilepad.limits import MAX_MOVED_BYTES, check_limit
from tilepad.ops.base import Op, Stage


@attrs.frozen(eq=False, kw_only=True)
class StepRecord:
    """What is kept of a step once the machine has taken it."""

    name: str
    plan: str
    runs: int
    read: Sequence[Buffer]
    written: Sequence[Buffer]
    buffer_bytes: Array
    """Receive buffers on each tile."""
    bytes_sent: int
    bytes_received: int
    bottleneck: Bottleneck


class Lowering:
    """Steps are made one at a time and then dropped, so a long program takes little memory."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.records: list[StepRecord] = []
        self.loops: list[range] = []
        """The steps in each loop."""
        self._moved = 0
        self.bytes_sent = np.zeros(placement.target.num_tiles, np.int64)
        self.bytes_received = np.zeros(placement.target.num_tiles, np.int64)

    def steps(self, program: Sequence[Node | Loop], runs: int = 1) -> Iterator[Step | Repeat]:
        for item in program:
            if isinstance(item, Op):
                yield from (self._step(item, stage, runs) for stage in item.stages(self.placement))
            elif isinstance(item, Loop) and item.count:
                first = len(self.records)
                yield Repeat(item.count, list(self.steps(item.body, runs * item.count)))
                self.loops.append(range(first, len(self.records)))

    def _step(self, op: Op, stage: Stage, runs: int) -> Step:
        traffic = analyse(stage, self.placement, op.name)
        sent, received, buffers = map(traffic.bytes, (SEND, RECEIVE, BUFFER))
        record = StepRecord(
            name=op.name,
            plan=stage.plan,
            runs=runs,
            read=traffic.read,
            written=[*stage.scratch, *(buffers_of(*op.outputs) if stage.writes_outputs else [])],
            buffer_bytes=buffers.astype(np.min_scalar_type(buffers.max())),
            bytes_sent=int(sent.sum()),
            bytes_received=int(received.sum()),
            bottleneck=find_bottleneck(traffic, self.placement),
        )
        self._moved += runs * record.bytes_received
        check_limit(self._moved, MAX_MOVED_BYTES, "bytes moved by the loops")
        if record.bytes_received:
            self.bytes_sent += runs * sent
            self.bytes_received += runs * received
        self.records.append(record)
        return traffic.step()
