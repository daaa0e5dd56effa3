"""How IPUs are joined to each other and to the host.

    0 --- 2 --- 4 --- 6       A ladder of two-IPU cards, as in PopLibs' multi-IPU tests. Data for
    |     |     |     |       the other rail of another card crosses its own card first, on links
    1 --- 3 --- 5 --- 7       that are kept for that, and then runs along the rail.

Each direction of each link carries one transfer at a time. A tile listens to one sender at a time,
so word must go back to each further sender before its message can come. Tiles wait side by side.

All IPUs share one link to the host.
"""

import functools
import itertools
import math
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from tilepad_simulator.steps import HOST, Transfer
from tilepad_simulator.target import Target

Link: TypeAlias = tuple[int, int] | tuple[int, int, str]
"""From one IPU to the next, and `"onward"` if it crosses a card for traffic between cards. The
host's two are `(HOST, 0)` and `(0, HOST)`."""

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
        link: Link = (HOST, 0) if source == HOST else (0, HOST)
        busy = {link: _cycles(target, transfer.size_bytes / target.host_bytes_per_second)}
        latency = _cycles(target, target.host_latency_seconds)
        return Route((max(source, destination),), latency, 0, busy)

    if source // 2 == destination // 2:
        way: list[Link] = [(source, destination)]
        rate = target.card_link_bytes_per_second
    else:
        way, rate = _between_cards(target, source, destination), target.link_bytes_per_second
    held = _cycles(target, transfer.size_bytes / rate)
    waits = math.ceil(waiting_cycles(target, len(way), transfer.most_messages))
    start = _cycles(target, target.link_latency_seconds) + max(0, waits - held)
    hop = _cycles(target, target.link_hop_seconds)
    return Route((source, destination), start, hop, dict.fromkeys(way, held))


def ring(ipus: int) -> list[int]:
    """Out along one rail and back along the other. If `ipus` is odd, the turn takes two hops."""
    return [*range(0, ipus, 2), *reversed(range(1, ipus, 2))]


def name_of(link: Link) -> str:
    if HOST in link[:2]:
        return "the link from the host" if link[0] == HOST else "the link to the host"
    return ", ".join([f"the link from IPU {link[0]} to {link[1]}", *link[2:]])


def _between_cards(target: Target, source: int, destination: int) -> list[Link]:
    rail = destination % 2 if source ^ 1 < target.ipus else source % 2  # A half card has no rung.
    first, last = (ipu - ipu % 2 + rail for ipu in (source, destination))
    step = 2 if last > first else -2
    way: list[Link] = [(source, first, "onward")] if first != source else []
    way += [(here, here + step) for here in range(first, last, step)]
    return [*way, (last, destination, "onward")] if last != destination else way


def waiting_cycles(target: Target, hops: Any, messages: Any) -> Any:
    """How long a tile waits for all its messages from one IPU but the first."""
    trip = (target.link_latency_seconds + hops * target.link_hop_seconds) * target.clock_hz
    waits = np.clip(messages - 1, 0, target.link_most_waits)
    return np.round(waits * target.link_message_trips * trip, 6)


def least_cycles(target: Target, size_bytes: NDArray[np.float64], messages: Any = 1) -> Any:
    """For planning: how long links take over bytes that are given by sender and receiver.

    `messages` is the most that a tile gets from one IPU: a number, or one for each of some plans.
    """
    per_byte = _cycles_per_byte(target)
    busy = float(np.tensordot(size_bytes, per_byte, 2).max(initial=0))
    if not busy:
        return 0
    hops = np.count_nonzero(per_byte[size_bytes > 0], axis=1).max()
    start = target.link_latency_seconds + hops * target.link_hop_seconds + target.sync_hop_seconds
    return start * target.clock_hz + np.maximum(busy, waiting_cycles(target, hops, messages))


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
