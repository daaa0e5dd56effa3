"""A step, cut down to the few numbers that the machine needs to run it.

A stream in the background has two buffers, which swap places. So its step is three tasks, and each
buffer is a unit that takes part in two. From the host they come in this order, and to it reversed:

    host --transfer--> outer buffer <--swap--> inner buffer --exchange--> the IPU's other tiles
"""

import collections
import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from tilepad_simulator import costs, links
from tilepad_simulator.errors import ProgramError
from tilepad_simulator.links import Route
from tilepad_simulator.partition import partition
from tilepad_simulator.steps import HOST, Ints, Step, Transfer
from tilepad_simulator.target import Target

Unit: TypeAlias = Hashable
"""What takes its steps in order: an IPU, by its number; a link; a buffer; or data on the host."""


@attrs.frozen
class _Buffer:
    name: Hashable
    ipu: int
    is_inner: bool


@attrs.frozen
class _HostData:
    name: Hashable


@attrs.frozen(eq=False)
class Member:
    """The share in a step of an IPU, or of a buffer on it."""

    ipu: int
    port_cycles: int = 0
    compute_cycles: int = 0
    """These two are of the slowest tile."""
    buffer: _Buffer | None = None
    off_chip_ports: NDArray[np.signedinteger] | None = None
    """If it has transfers: the port cycles of each tile that takes part in them, or else -1."""

    @property
    def is_ipu(self) -> bool:
        return self.buffer is None

    @property
    def unit(self) -> Unit:
        return self.buffer or self.ipu


@attrs.frozen(eq=False)
class Group:
    """Members that data joins in a step, and that therefore sync together."""

    members: list[Member]
    sync_cycles: int = 0
    routes: dict[int, Route] = attrs.Factory(dict)
    """By rank. Of two that reach a link in the same cycle, the lower goes first."""
    outside_cycles: int = 0
    """How long its transfers with IPUs beyond the target last."""


@attrs.frozen(eq=False, slots=False)
class Task:
    """Groups of one step that share links, and so must be run together."""

    place: int
    """The step's, among all those of the program."""
    groups: list[Group]
    host_data: Sequence[_HostData] = ()

    @functools.cached_property
    def members(self) -> dict[Unit, tuple[Group, Member]]:
        return {member.unit: (group, member) for group in self.groups for member in group.members}

    @functools.cached_property
    def passes(self) -> dict[Unit, int]:
        """How many transfers use each of its other units."""
        routes = [route for group in self.groups for route in group.routes.values()]
        return collections.Counter(u for r in routes for u in (*r.busy_cycles, *self.host_data))

    @functools.cached_property
    def busy_cycles(self) -> dict[Unit, int]:
        """By link."""
        busy = collections.Counter[Unit]()
        for route in (route for group in self.groups for route in group.routes.values()):
            busy.update(route.busy_cycles)
        return busy

    @property
    def units(self) -> list[Unit]:
        return [*self.members, *self.passes]


class Schedule(NamedTuple):
    tasks: list[Task]
    port_cycles: Ints
    compute_cycles: Ints
    """These two are by IPU, and then by tile."""


def schedule(target: Target, step: Step, place: int) -> Schedule:
    exchange = step.scheduled_cycles
    if exchange is None:
        ports = (costs.exchange_cycles(target, port) for port in (step.send, step.receive))
        exchange = np.maximum(*(_by_ipu(target, cycles) for cycles in ports)).ravel()
    exchange, compute = _by_ipu(target, exchange), _by_ipu(target, step.compute_cycles)
    off_chip = _by_ipu(target, step.off_chip)
    routes, inward, outward = _routes(target, step)
    linked = {ipu for route in routes.values() for ipu in route.ipus}
    outer_sync_cycles, outside_cycles = step.outside_cycles
    linked |= set(range(target.ipus) if outside_cycles else ())
    streaming = {route.ipus[0] for route in (inward | outward).values()}
    longest = list(zip(exchange.max(axis=1).tolist(), compute.max(axis=1).tolist(), strict=True))
    busy = {ipu for ipu, cycles in enumerate(longest) if any(cycles)} | streaming

    def members(ipu: int) -> Iterable[Member]:
        waiting = _narrow(np.where(off_chip[ipu], exchange[ipu], -1)) if ipu in linked else None
        yield Member(ipu, *longest[ipu], off_chip_ports=waiting)
        if ipu in streaming:
            yield Member(ipu, longest[ipu][0], buffer=_Buffer(step.buffers, ipu, is_inner=True))

    groups = [
        Group(
            [member for ipu in ipus for member in members(ipu)],
            max(outer_sync_cycles, links.sync_cycles(target, ipus)) if step.syncs else 0,
            {rank: route for rank, route in routes.items() if route.ipus[0] in ipus},
            outside_cycles,
        )
        for ipus in sorted(map(sorted, partition([*zip(busy), *(r.ipus for r in routes.values())])))
    ]
    data = [_HostData(name) for name in dict.fromkeys(step.host_data)]
    own = _tasks(place, groups or [Group([Member(0)])], data)
    before, after = (_background(place, step.buffers, way, data) for way in (inward, outward))
    return Schedule([*before, *own, *reversed(after)], exchange, compute)


def _routes(target: Target, step: Step) -> tuple[dict[int, Route], ...]:
    """By rank: the step's own; and those in the background, from the host and to it."""
    ways: tuple[dict[int, Route], ...] = {}, {}, {}
    for rank, transfer in enumerate(step.transfers):
        _check(target, transfer)
        is_behind = step.buffers is not None and HOST in (transfer.source, transfer.destination)
        if transfer.size_bytes:
            way = 0 if not is_behind else 1 if transfer.source == HOST else 2
            ways[way][rank] = links.route(target, transfer)
    return ways


def _check(target: Target, transfer: Transfer) -> None:
    ends = {transfer.source, transfer.destination}
    if len(ends) < 2 or not ends <= set(range(HOST, target.ipus)):
        raise ProgramError(f"{transfer} does not join two of the host and {target.ipus} IPUs")


def _background(
    place: int, name: Hashable, routes: dict[int, Route], data: Sequence[_HostData]
) -> list[Task]:
    """The transfers of a stream, and then the swaps of its buffers."""
    transfers, swaps = [], []
    for ipu in dict.fromkeys(route.ipus[0] for route in routes.values()):
        outer, inner = (Member(ipu, buffer=_Buffer(name, ipu, side)) for side in (False, True))
        transfers.append(Group([outer], 0, {k: r for k, r in routes.items() if ipu in r.ipus}))
        swaps.append(Task(place, [Group([outer, inner])]))
    return [Task(place, transfers, data), *swaps] if routes else []


def _tasks(place: int, groups: list[Group], data: Sequence[_HostData]) -> list[Task]:
    if len(groups) == 1:
        return [Task(place, groups, data)]
    parts = partition([group, *Task(place, [group], data).passes] for group in groups)
    return [Task(place, [group for group in groups if group in part], data) for part in parts]


def _narrow(cycles: Ints) -> NDArray[np.signedinteger]:
    return cycles.astype(np.min_scalar_type(-1 - int(cycles.max(initial=0))))


def _by_ipu(target: Target, counts: Ints) -> Ints:
    tiles = target.num_tiles
    if counts.ndim and len(counts) != tiles:
        raise ProgramError(f"a step has counts for {len(counts)} tiles; the target has {tiles}")
    return (counts if counts.ndim else np.full(tiles, counts)).reshape(target.ipus, -1)
