"""The SimPy model of the machine.

           sync   exchange     compute
    tile 0 |====|>>>>>>>>>>>|####........|     > port busy    # computing    . waiting
    tile 1 |====|>>>>.......|############|
    tile 2 |====|...........|##..........|

The exchange is scheduled ahead of time, so it lasts as long as its busiest port. The next sync
is a barrier that opens when the last tile has finished computing. Transfers between chips run beside
the ports, and queue for links; a link serves steps in the order of the program.
"""

from collections.abc import Hashable

import attrs
import numpy as np
import simpy
from simpy.events import ProcessGenerator
from simpy.resources.resource import Request

from tilepad_simulator.links import Link, Route
from tilepad_simulator.schedule import Group, Schedule
from tilepad_simulator.steps import Ints
from tilepad_simulator.target import Target
from tilepad_simulator.timeline import Span

EXCHANGE, COMPUTE = range(2)


@attrs.define(eq=False)
class Machine:
    """All that one step leaves behind for the next."""

    target: Target
    free_at: dict[Hashable, int]
    """The cycle at which each IPU, by its number, and each link has done all that it was given."""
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

    def take(self, step: Schedule) -> tuple[Span, ...]:
        """Run one step. Each IPU joins it when it is free, so independent IPUs overlap."""
        if not step.groups:
            return (Span(self.now, 0, 0, 0),)
        run = _StepRun(self, step)
        run.env.run()
        return tuple(sorted(run.spans, key=lambda span: span.ipu))


class _StepRun:
    """The processes of one step."""

    def __init__(self, machine: Machine, step: Schedule) -> None:
        self.machine, self.step = machine, step
        self.env = simpy.Environment()
        self.spans: list[Span] = []
        self.links: dict[Link, simpy.Resource] = {}
        for group in step.groups:
            for link in (link for route in group.routes for link in route.busy_cycles):
                if link not in self.links:  # An earlier step may still be using it.
                    self.links[link] = simpy.Resource(self.env)
                    self._hold(link, self.links[link].request(), machine.free_at.get(link, 0))
            self.env.process(self._group(group))

    @property
    def now(self) -> int:
        return int(self.env.now)

    def _group(self, group: Group) -> ProcessGenerator:
        env, free_at = self.env, self.machine.free_at
        yield env.all_of([env.timeout(free_at.get(ipu, 0)) for ipu in group.ipus])  # The barrier.
        start = self.now
        yield env.timeout(group.sync_cycles)
        transfers = [(route, env.process(self._transfer(route))) for route in group.routes]
        for ipu in group.ipus:
            env.process(self._ipu(ipu, start, [done for r, done in transfers if ipu in r.ipus]))

    def _ipu(self, ipu: int, start: int, transfers: list[simpy.Process]) -> ProcessGenerator:
        env, step, machine, synced = self.env, self.step, self.machine, self.now
        ports = env.timeout(int(step.port_cycles[ipu].max()))
        yield env.all_of(transfers)
        link_cycles = self.now - synced
        yield ports
        exchanged = self.now
        # Tiles with the same work share a process.
        yield env.all_of(
            [env.process(_tile(env, c)) for c in set(step.compute_cycles[ipu].tolist())]
        )

        span = Span(
            start, synced - start, exchanged - synced, self.now - exchanged, link_cycles, ipu
        )
        self.spans.append(span)
        machine.free_at[ipu] = self.now
        machine.ipu_cycles[:, ipu] += span.exchange_cycles, span.compute_cycles
        waits = link_cycles * (step.off_chip[ipu] > 0)
        machine.tile_cycles[EXCHANGE, ipu] += np.maximum(step.port_cycles[ipu], waits)
        machine.tile_cycles[COMPUTE, ipu] += step.compute_cycles[ipu]

    def _transfer(self, route: Route) -> ProcessGenerator:
        """The head goes on from link to link, while the tail may still be on an earlier one."""
        yield self.env.timeout(route.start_cycles)
        arrivals = []
        for hop, (link, busy) in enumerate(route.busy_cycles.items()):
            request = self.links[link].request()
            yield request
            self._hold(link, request, busy)
            arrivals.append(
                self.env.timeout(busy + (len(route.busy_cycles) - hop) * route.hop_cycles)
            )
            yield self.env.timeout(route.hop_cycles)
        yield self.env.all_of(arrivals)

    def _hold(self, link: Link, request: Request, cycles: int) -> None:
        self.machine.free_at[link] = self.now + cycles
        self.env.process(self._release(link, request, cycles))

    def _release(self, link: Link, request: Request, cycles: int) -> ProcessGenerator:
        yield self.env.timeout(cycles)
        self.links[link].release(request)


def _tile(env: simpy.Environment, compute_cycles: int) -> ProcessGenerator:
    yield env.timeout(compute_cycles)
