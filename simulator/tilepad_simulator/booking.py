"""First fit: each message in turn books the earliest cycles at which all its ports are clear.

    a receive port    |..aaaa.....bbbb|      c is booked last, and takes the
                      |..aaaaccc..bbbb|      first gap that is long enough

No message overtakes one that it would delay. So messages that are listed in rounds stay in rounds,
and near senders fill the cycles in which a far one's words are still on their way.
"""

import bisect
from collections.abc import Sequence

import attrs

_MOST_GAPS = 64
"""A port gives up its earliest gap beyond this many, so that the work grows only as messages do."""


@attrs.define(eq=False)
class Bookings:
    """When one port is taken."""

    _edges: list[int] = attrs.Factory(list)
    """The cycles at which it becomes busy, clear, busy, clear and so on."""

    def first_gap(self, start: int, cycles: int) -> int:
        edges = self._edges
        at = bisect.bisect(edges, start) // 2 * 2
        while at < len(edges) and edges[at] < start + cycles:
            start, at = edges[at + 1], at + 2
        return start

    def book(self, start: int, cycles: int) -> None:
        edges = self._edges
        for edge in start, start + cycles:
            at = bisect.bisect_left(edges, edge)
            if edges[at : at + 1] == [edge]:  # Two bookings meet, and become one.
                del edges[at]
            else:
                edges.insert(at, edge)
        if len(edges) > 2 * _MOST_GAPS:
            del edges[1:3]


def book(uses: Sequence[tuple[Bookings, int, int]]) -> int:
    """Returns when a message leaves, given each port, its delay in getting there and its cycles."""
    departure, tried = 0, -1
    while tried < departure:
        tried = departure
        for port, delay, cycles in uses:
            departure = port.first_gap(departure + delay, cycles) - delay
    for port, delay, cycles in uses:
        port.book(departure + delay, cycles)
    return departure
