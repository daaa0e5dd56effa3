"""How IPUs are joined to each other and to the host.

    0 --- 2 --- 4 --- 6       A ladder of two-IPU cards, as in PopLibs' multi-IPU tests. Data runs
    |     |     |     |       along its sender's rail, and then across the rung if it must. Each
    1 --- 3 --- 5 --- 7       direction of each link carries one transfer at a time.

All IPUs share one link to the host.
"""

import functools
import itertools
import math
from typing import TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from tilepad_simulator.steps import HOST, Transfer
from tilepad_simulator.target import Target

Link: TypeAlias = tuple[int, int]
"""From one IPU to the next. The host's two are `(HOST, 0)` and `(0, HOST)`."""

_SAMPLE_BYTES = 1 << 30  # So many that rounding to whole cycles does not show.


@attrs.frozen
class Route:
    """A transfer's way, and its times."""

    ipus: tuple[int, ...]
    """The IPUs at its ends."""
    start_cycles: int
    hop_cycles: int
    busy_cycles: dict[Link, int]
    """How long it holds each link, in the order that it takes them."""


def route(target: Target, transfer: Transfer) -> Route:
    source, destination = transfer.source, transfer.destination
    if HOST in (source, destination):
        link = (HOST, 0) if source == HOST else (0, HOST)
        busy = {link: _cycles(target, transfer.size_bytes / target.host_bytes_per_second)}
        latency = _cycles(target, target.host_latency_seconds)
        return Route((max(source, destination),), latency, 0, busy)

    def along(start: int) -> range:
        end = destination - destination % 2 + start % 2
        return range(start, end + (1 if end >= start else -1), 2 if end >= start else -2)

    stops = list(dict.fromkeys([*along(source), destination]))
    if max(stops) >= target.ipus:  # The last card is half empty, so cross first.
        stops = [source, *along(source ^ 1)]
    busy = {}
    for here, there in itertools.pairwise(stops):
        on_card = here // 2 == there // 2
        rate = target.card_link_bytes_per_second if on_card else target.link_bytes_per_second
        busy[here, there] = _cycles(target, transfer.size_bytes / rate)
    start = _cycles(target, target.link_latency_seconds)
    return Route((source, destination), start, _cycles(target, target.link_hop_seconds), busy)


def name_of(link: Link) -> str:
    if HOST in link[:2]:
        return "the link from the host" if link[0] == HOST else "the link to the host"
    return f"the link from IPU {link[0]} to {link[1]}"


def least_cycles(target: Target, size_bytes: NDArray[np.float64]) -> float:
    """For planning: how long the busiest link takes over bytes given by sender and receiver."""
    busy = float(np.tensordot(size_bytes, _cycles_per_byte(target), 2).max(initial=0))
    start = target.link_latency_seconds + target.link_hop_seconds + target.sync_hop_seconds
    return busy + start * target.clock_hz if busy else 0


@functools.lru_cache(maxsize=8)
def _cycles_per_byte(target: Target) -> NDArray[np.float64]:
    """By sender, receiver and link."""
    pairs = itertools.permutations(range(target.ipus), 2)
    routes = {(a, b): route(target, Transfer(a, b, _SAMPLE_BYTES)) for a, b in pairs}
    links = list({link: None for way in routes.values() for link in way.busy_cycles})
    table = np.zeros((target.ipus, target.ipus, len(links)))
    for pair, way in routes.items():
        table[pair] = [way.busy_cycles.get(link, 0) / _SAMPLE_BYTES for link in links]
    return table


def sync_cycles(target: Target, ipus: list[int]) -> int:
    """A sync of several IPUs takes 1 + n // 4 hops more, for the n that it spans (PopLibs)."""
    span = max(ipus) - min(ipus) + 1
    hops = 1 + span // 4 if span > 1 else 0
    return target.sync_cycles + _cycles(target, hops * target.sync_hop_seconds)


def _cycles(target: Target, seconds: float) -> int:
    return math.ceil(round(seconds * target.clock_hz, 6))
