"""A step, with all that can be worked out before the machine runs it."""

import attrs
import numpy as np

from simulator import costs
from simulator.errors import ProgramError
from simulator.steps import Ints, Step
from simulator.target import Target


@attrs.frozen(eq=False)
class Schedule:
    exchange_cycles: Ints
    compute_cycles: Ints
    """Both by IPU, and then by tile."""
    groups: list[list[int]]
    """The IPUs that the step involves, in groups that sync together."""


def schedule(target: Target, step: Step) -> Schedule:
    send, receive = (
        _by_ipu(target, costs.port_cycles(target, p)) for p in (step.send, step.receive)
    )
    busy = np.maximum(send, receive)
    exchange = np.where(busy > 0, busy + target.exchange_latency_cycles, 0)
    compute = _by_ipu(target, step.compute_cycles)
    involved = np.flatnonzero(exchange.any(axis=1) | compute.any(axis=1))
    return Schedule(exchange, compute, [[ipu] for ipu in involved.tolist()])


def _by_ipu(target: Target, counts: Ints) -> Ints:
    tiles = target.num_tiles
    if counts.ndim and len(counts) != tiles:
        raise ProgramError(f"a step has counts for {len(counts)} tiles; the target has {tiles}")
    return np.broadcast_to(counts, tiles).reshape(target.ipus, -1)
