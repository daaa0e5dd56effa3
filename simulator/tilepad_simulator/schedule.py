"""A step, with all that can be worked out before the machine runs it."""

from collections.abc import Hashable

import attrs
import numpy as np

from tilepad_simulator import costs, links
from tilepad_simulator.errors import ProgramError
from tilepad_simulator.links import Route
from tilepad_simulator.partition import partition
from tilepad_simulator.steps import HOST, Ints, Step
from tilepad_simulator.target import Target


@attrs.frozen(eq=False)
class Group:
    """IPUs that data joins in a step, and that therefore sync together."""

    ipus: list[int]
    sync_cycles: int
    routes: list[Route]

    @property
    def members(self) -> list[Hashable]:
        """The IPUs and the links that it occupies."""
        return [*self.ipus, *{link: None for route in self.routes for link in route.busy_cycles}]


@attrs.frozen(eq=False)
class Schedule:
    port_cycles: Ints
    compute_cycles: Ints
    off_chip: Ints
    """These three are by IPU, and then by tile."""
    groups: list[Group]


def schedule(target: Target, step: Step) -> Schedule:
    ports = (_by_ipu(target, costs.exchange_cycles(target, p)) for p in (step.send, step.receive))
    exchange, compute = np.maximum(*ports), _by_ipu(target, step.compute_cycles)
    for transfer in step.transfers:
        ends = {transfer.source, transfer.destination}
        if len(ends) < 2 or not ends <= set(range(HOST, target.ipus)):
            raise ProgramError(f"{transfer} does not join two of the host and {target.ipus} IPUs")
    routes = [links.route(target, transfer) for transfer in step.transfers if transfer.size_bytes]
    busy = np.flatnonzero(exchange.any(axis=1) | compute.any(axis=1)).tolist()
    groups = [
        Group(
            ipus,
            links.sync_cycles(target, ipus) if step.syncs else 0,
            [route for route in routes if route.ipus[0] in ipus],
        )
        for ipus in sorted(map(sorted, partition([*zip(busy), *(route.ipus for route in routes)])))
    ]
    return Schedule(exchange, compute, _by_ipu(target, step.off_chip), groups)


def _by_ipu(target: Target, counts: Ints) -> Ints:
    tiles = target.num_tiles
    if counts.ndim and len(counts) != tiles:
        raise ProgramError(f"a step has counts for {len(counts)} tiles; the target has {tiles}")
    return np.broadcast_to(counts, tiles).reshape(target.ipus, -1)
