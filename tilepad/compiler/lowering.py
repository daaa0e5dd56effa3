"""Turning ops into machine steps, and keeping the books as they go by."""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from simulator import Step
from tilepad.compiler.bottleneck import Bottleneck, find_bottleneck
from tilepad.compiler.tally import BUFFER, RECEIVE, SEND
from tilepad.compiler.traffic import analyse
from tilepad.dtypes import Array
from tilepad.graph.buffer import Buffer
from tilepad.graph.placement import Placement
from tilepad.graph.program import buffers_of
from tilepad.ops.base import Op


@attrs.frozen(eq=False)
class StepRecord:
    """What is kept of a step once the machine has taken it."""

    name: str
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
        self.bytes_sent = np.zeros(placement.target.num_tiles, np.int64)
        self.bytes_received = np.zeros(placement.target.num_tiles, np.int64)

    def steps(self, ops: Sequence[Op]) -> Iterator[Step]:
        for op in ops:
            for stage in op.stages(self.placement):
                traffic = analyse(stage, self.placement, op.name)
                sent, received, buffers = map(traffic.bytes, (SEND, RECEIVE, BUFFER))
                self.bytes_sent += sent
                self.bytes_received += received
                self.records.append(
                    StepRecord(
                        op.name,
                        traffic.read,
                        buffers_of(*op.outputs),
                        buffers.astype(np.min_scalar_type(buffers.max())),
                        int(sent.sum()),
                        int(received.sum()),
                        find_bottleneck(traffic, self.placement),
                    )
                )
                yield traffic.step()
