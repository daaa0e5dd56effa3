"""The SimPy model of the machine.

           sync   exchange     compute
    tile 0 |====|>>>>>>>>>>>|####........|     > port busy    # computing    . waiting
    tile 1 |====|>>>>.......|############|
    tile 2 |====|...........|##..........|

The exchange is scheduled ahead of time, so it lasts as long as its busiest port. The next sync
is a barrier that opens when the last tile has finished computing.
"""

from collections.abc import Hashable

import attrs
import numpy as np
import simpy
from simpy.events import ProcessGenerator

from simulator.schedule import Schedule
from simulator.steps import Ints
from simulator.target import Target
from simulator.timeline import Span

EXCHANGE, COMPUTE = range(2)


@attrs.define(eq=False)
class Machine:
    """All that one step leaves behind for the next."""

    target: Target
    free_at: dict[Hashable, int]
    """The cycle at which each IPU, by its number, has done all that it was given."""
    tile_cycles: Ints
    """Time in exchange and in compute, by IPU and tile."""
    ipu_cycles: Ints
    """The same for each IPU as a whole, whose phases last as long as their slowest tile."""

    @classmethod
    def idle(cls, target: Target) -> "Machine":
        tiles = np.zeros((2, target.ipus, target.tiles_per_ipu), np.int64)
        return cls(target, {}, tiles, np.zeros((2, target.ipus), np.int64))

    def copy(self) -> "Machine":
        return Machine(
            self.target, {**self.free_at}, self.tile_cycles.copy(), self.ipu_cycles.copy()
        )

    @property
    def now(self) -> int:
        return max(self.free_at.values(), default=0)

    def take(self, step: Schedule) -> Span:
        """Run one step. Each IPU joins it when it is free, so independent IPUs overlap."""
        if not step.groups:
            return Span(self.now, 0, 0, 0)
        env = simpy.Environment()
        groups = [env.process(self._group(env, step, group)) for group in step.groups]
        env.run()
        self.tile_cycles[EXCHANGE] += step.exchange_cycles
        self.tile_cycles[COMPUTE] += step.compute_cycles
        spans: list[Span] = [span for group in groups for span in group.value or ()]
        return max(spans, key=lambda span: sum(attrs.astuple(span)))

    def _group(self, env: simpy.Environment, step: Schedule, ipus: list[int]) -> ProcessGenerator:
        yield env.all_of([env.timeout(self.free_at.get(ipu, 0)) for ipu in ipus])  # The barrier.
        start = int(env.now)
        yield env.timeout(self.target.sync_cycles)
        spans = yield env.all_of([env.process(self._ipu(env, step, ipu, start)) for ipu in ipus])
        return list(spans.values())

    def _ipu(
        self, env: simpy.Environment, step: Schedule, ipu: int, start: int
    ) -> ProcessGenerator:
        synced = int(env.now)
        yield env.timeout(int(step.exchange_cycles[ipu].max()))
        exchanged = int(env.now)
        # Tiles with the same work share a process.
        work = set(step.compute_cycles[ipu].tolist())
        yield env.all_of([env.process(_tile(env, cycles)) for cycles in work])
        self.free_at[ipu] = end = int(env.now)
        self.ipu_cycles[:, ipu] += exchanged - synced, end - exchanged
        return Span(start, synced - start, exchanged - synced, end - exchanged)


def _tile(env: simpy.Environment, compute_cycles: int) -> ProcessGenerator:
    yield env.timeout(compute_cycles)
