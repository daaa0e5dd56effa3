"""The SimPy model of an IPU.

           sync   exchange     compute
    tile 0 |====|>>>>>>>>>>>|####........|     > port busy    # computing    . waiting
    tile 1 |====|>>>>.......|############|
    tile 2 |====|...........|##..........|

The exchange is scheduled ahead of time, so it lasts as long as its busiest port. The next sync
is a barrier that opens when the last tile has finished computing.
"""

from collections.abc import Iterable

import numpy as np
import simpy
from simpy.events import ProcessGenerator

from simulator import costs
from simulator.errors import ProgramError
from simulator.steps import Ints, Step
from simulator.target import Target
from simulator.timeline import Span, Timeline


def run(target: Target, program: Iterable[Step]) -> Timeline:
    """Run the steps in order. They are taken one at a time, so `program` may be a generator."""
    if target.ipus > 1:
        raise ProgramError(f"the machine model covers one IPU, and the target has {target.ipus}")
    machine = _Machine(target)
    machine.env.run(machine.env.process(machine.control(program)))
    return Timeline(
        machine.now, tuple(machine.spans), machine.exchange_cycles, machine.compute_cycles
    )


class _Machine:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.env = simpy.Environment()
        self.spans: list[Span] = []
        self.exchange_cycles = np.zeros(target.num_tiles, np.int64)
        self.compute_cycles = np.zeros(target.num_tiles, np.int64)

    @property
    def now(self) -> int:
        return int(self.env.now)

    def control(self, program: Iterable[Step]) -> ProcessGenerator:
        for step in program:
            exchange, compute = self._exchange_cycles(step), self._each_tile(step.compute_cycles)
            self.exchange_cycles += exchange
            self.compute_cycles += compute

            start = self.now
            busy = exchange.any() or compute.any()
            yield self.env.timeout(self.target.sync_cycles if busy else 0)
            synced = self.now
            yield self.env.timeout(int(exchange.max()))
            exchanged = self.now
            # Tiles with the same work share a process.
            tiles = [self.env.process(self._tile(cycles)) for cycles in set(compute.tolist())]
            yield self.env.all_of(tiles)
            self.spans.append(Span(start, synced - start, exchanged - synced, self.now - exchanged))

    def _tile(self, compute_cycles: int) -> ProcessGenerator:
        yield self.env.timeout(compute_cycles)

    def _exchange_cycles(self, step: Step) -> Ints:
        send = self._each_tile(costs.port_cycles(self.target, step.send))
        receive = self._each_tile(costs.port_cycles(self.target, step.receive))
        busy = np.maximum(send, receive)
        return np.where(busy > 0, busy + self.target.exchange_latency_cycles, 0)

    def _each_tile(self, counts: Ints) -> Ints:
        tiles = self.target.num_tiles
        if counts.ndim and len(counts) != tiles:
            raise ProgramError(f"a step has counts for {len(counts)} tiles; the target has {tiles}")
        return np.broadcast_to(counts, tiles)
