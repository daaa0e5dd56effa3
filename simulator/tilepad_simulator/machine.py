"""The SimPy model of one step.

           sync   exchange     compute
    tile 0 |====|>>>>>>>>>>>|####........|     > port busy    # computing    . waiting
    tile 1 |====|>>>>.......|############|
    tile 2 |====|...........|##..........|

The exchange is scheduled ahead of time, so it lasts as long as its busiest port. The next sync
is a barrier that opens when the last tile has finished computing. Transfers between chips run beside
the ports, and queue for links; a link serves steps in the order of the program.
"""

import collections
from typing import NamedTuple, TypeAlias, cast

import attrs
import simpy
from simpy.events import ProcessGenerator
from simpy.resources.resource import Request

from tilepad_simulator.events import InTurn, Latch
from tilepad_simulator.links import Link, Route, name_of
from tilepad_simulator.schedule import Group, Member, Task, Unit
from tilepad_simulator.timeline import LinkSpan, Span


class Wait(NamedTuple):
    """How long an IPU waited in one run of a step. Its other times are the same in every run."""

    member: Member
    link_cycles: int
    """For the step's own transfers."""
    stream_cycles: int
    """Before the step, for a stream in the background to fill or empty a buffer."""


class Queue(NamedTuple):
    """The order in which a link served several transfers, in one run of a step."""

    task: Task
    link: Unit
    ranks: tuple[int, ...]


Waits: TypeAlias = collections.Counter[Wait | Queue]


@attrs.frozen(eq=False)
class Machine:
    """The clock of a whole program, and what happened in each step's first run."""

    env: simpy.Environment = attrs.Factory(simpy.Environment)
    spans: dict[int, dict[int, Span]] = attrs.Factory(lambda: collections.defaultdict(dict))
    """By the step's place, and then by IPU."""
    link_spans: dict[int, dict[Unit, LinkSpan]] = attrs.Factory(
        lambda: collections.defaultdict(dict)
    )

    @property
    def now(self) -> int:
        return int(self.env.now)


class TaskRun:
    """One run of a task. Each of its units calls `take` when it has done all that comes before."""

    def __init__(self, machine: Machine, task: Task, waits: Waits) -> None:
        self.machine, self.env, self.task, self.waits = machine, machine.env, task, waits
        self.barriers = {group: Latch(self.env, len(group.members)) for group in task.groups}
        self.last_ipu_at: dict[Group, int] = {}
        self.transfers: dict[Group, list[simpy.Process]] = {}
        self.opened = {unit: self.env.event() for unit in task.passes}
        self.passed = {unit: Latch(self.env, count) for unit, count in task.passes.items()}
        self.links = {link: simpy.Resource(self.env) for link in task.busy_cycles}
        self.served: dict[Unit, dict[int, int]] = {link: {} for link in self.links}
        """By link, and then by rank: when each transfer took it."""

    def take(self, unit: Unit) -> ProcessGenerator:
        if unit in self.task.members:
            return self._member(*self.task.members[unit])
        return self._passage(unit)

    def _member(self, group: Group, member: Member) -> ProcessGenerator:
        """An IPU, or a stream's buffer: it meets the others of its group, exchanges and computes."""
        env, machine = self.env, self.machine
        if member.is_ipu:
            self.last_ipu_at[group] = machine.now
        self.barriers[group].count_down()
        yield self.barriers[group]
        start = machine.now
        yield env.timeout(group.sync_cycles)
        synced = machine.now
        if transfers := self._transfers_of(group, member.ipu):
            yield env.all_of(transfers)
        waited = machine.now - synced
        link_cycles = max(waited, group.outside_cycles)
        exchange_cycles = max(member.port_cycles, link_cycles)
        yield env.timeout(exchange_cycles - waited + member.compute_cycles)

        if member.is_ipu:
            phases = group.sync_cycles, exchange_cycles, member.compute_cycles
            span = Span(start, *phases, link_cycles, member.ipu)
            machine.spans[self.task.place].setdefault(member.ipu, span)
            stream_cycles = start - self.last_ipu_at[group]
            if link_cycles or stream_cycles:
                self.waits[Wait(member, link_cycles, stream_cycles)] += 1

    def _transfers_of(self, group: Group, ipu: int) -> list[simpy.Process]:
        """Those to or from an IPU. The first member to ask starts all of the group's."""
        if group not in self.transfers:
            self.transfers[group] = [
                self.env.process(self._transfer(route, rank))
                for rank, route in group.routes.items()
            ]
        started = zip(group.routes.values(), self.transfers[group], strict=True)
        return [transfer for route, transfer in started if ipu in route.ipus]

    def _transfer(self, route: Route, rank: int) -> ProcessGenerator:
        """The head goes on from link to link, while the tail may still be on an earlier one."""
        env, arrival = self.env, self.machine.now
        for data in self.task.host_data:
            yield self.opened[data]
        yield env.timeout(route.start_cycles)
        for hop, (link, busy) in enumerate(route.busy_cycles.items()):
            yield self.opened[link]
            yield InTurn(env, rank)
            request = self.links[link].request()
            yield request
            self.served[link][rank] = self.machine.now
            env.process(self._hold(link, request, busy))
            hops_left = len(route.busy_cycles) - hop
            arrival = max(arrival, self.machine.now + busy + hops_left * route.hop_cycles)
            yield env.timeout(route.hop_cycles)
        yield env.timeout(arrival - self.machine.now)
        for data in self.task.host_data:
            self.passed[data].count_down()

    def _hold(self, link: Link, request: Request, cycles: int) -> ProcessGenerator:
        with request:
            yield self.env.timeout(cycles)
        self.passed[link].count_down()

    def _passage(self, unit: Unit) -> ProcessGenerator:
        """A link, or data on the host: it is open to this step until its transfers have passed."""
        self.opened[unit].succeed()
        yield self.passed[unit]
        if unit in self.links:
            if len(served := self.served[unit]) > 1:
                self.waits[Queue(self.task, unit, tuple(served))] += 1
            times = min(served.values()), self.machine.now, self.task.busy_cycles[unit]
            span = LinkSpan(name_of(cast(Link, unit)), *times)
            self.machine.link_spans[self.task.place].setdefault(unit, span)
