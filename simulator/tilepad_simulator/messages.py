"""The SimPy model of one exchange, message by message.

    tile 0 sends    |aaaaaa|bbb|              b is for tiles 1 and 2, so it waits for
    tile 1 receives    |aaaaaa|bbb|           both, though tile 2 has been idle
    tile 2 receives    |cc|...|bbb|

Each tile has a send port and a receive port. Timing is known ahead, so a message may leave as soon
as it would find each of its ports clear on getting there. In each cycle the port with most left to
do chooses first, and starts the first of its messages that may leave. That is list scheduling, with
the order of the list as given.

No port then waits if it could start, which is at times too eager: it breaks up rounds. So, as a
compiler can, `exchange` also books the messages strictly in order, and keeps the quicker schedule.
"""

import collections
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import attrs
import numpy as np
import simpy
from simpy.events import ProcessGenerator

from tilepad_simulator import booking, costs
from tilepad_simulator.errors import ProgramError
from tilepad_simulator.steps import HOST, Ints, Port
from tilepad_simulator.target import Target

_MOST_LOOKS = 64
"""A port chooses among this many of its next messages, so that the work grows only as they do."""


@attrs.frozen
class Message:
    """One transmission, to any number of tiles."""

    sender: int
    """A tile, or `HOST`."""
    receivers: tuple[int, ...]
    """Other tiles; or none, if it is for the host."""
    words: int
    """How many words it takes."""
    sent_fragments: int = 1
    """The control instructions that it takes at its sender."""
    received_fragments: int = 1
    """Those at each receiver."""


class Exchange(NamedTuple):
    """Each use of a port by a message: one entry in each array, by message and then sender first."""

    message: Ints
    """Its place among those given."""
    tile: Ints
    """Whose port it is."""
    is_sent: Ints
    """1 for a send port, and 0 for a receive port."""
    start_cycle: Ints
    """When the first word passes the port, counted from the end of the sync."""
    end_cycle: Ints
    """When the last has passed."""


def exchange(target: Target, messages: Iterable[Message]) -> Exchange:
    """Schedule every message of one exchange. Links are left to `run`.

    Parameters
    ----------
    target
        The machine.
    messages
        In the order to prefer them, where a port has a choice.

    Returns
    -------
    Exchange
        When each message passed each of its ports.

    Raises
    ------
    ProgramError
        If a message does not suit the machine.

    Examples
    --------
    >>> from tilepad_simulator import Message, Target, exchange
    >>> found = exchange(Target.mk2(), [Message(1, (0,), words=9), Message(2, (0,), words=9)])
    >>> found.tile.tolist(), found.end_cycle.tolist()
    ([1, 0, 2, 0], [10, 69, 20, 79])
    """
    message, tile, is_sent, delay, cycles = _uses(target, list(messages))
    fabric = _Fabric()
    flights: dict[int, _Flight] = collections.defaultdict(_Flight)
    for number, at, way, late, held in np.column_stack(
        [message, tile, is_sent, delay, cycles]
    ).tolist():
        flights[number].add(fabric.tiles[at][way], late, held)
    fabric.run()
    eager = [each.departure for each in flights.values()]
    in_order = [
        booking.book([(port.bookings, late, held) for port, late, held in each.uses])
        for each in flights.values()
    ]
    starts = (np.array(each, np.int64)[message] + delay for each in (eager, in_order))
    start = min(starts, key=lambda start: (start + cycles).max(initial=0))
    return Exchange(message, tile, is_sent, start, start + cycles)


def _uses(target: Target, messages: list[Message]) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """For each use of a port: the message, the tile and the way; how long after the message has left
    it reaches the port; and how long it holds that.
    """
    rows = []
    for number, each in enumerate(messages):
        sender, receivers, tiles = each.sender, each.receivers, _tiles(target, each)
        # The sender of a multicast may listen to itself, so it completes its pair.
        is_paired = len(receivers) > 1 and all(tile ^ 1 in tiles for tile in receivers)
        if sender != HOST:
            rows.append((number, sender, 1, sender, each.words, each.sent_fragments, 0))
        load = each.words, each.received_fragments, each.words * is_paired
        rows += [(number, tile, 0, sender, *load) for tile in receivers]
    table = np.array(rows, np.int64).reshape(-1, 7).T
    message, tile, is_sent, source, words, fragments, paired = table
    alone = costs.port_cycles(target, Port(words=words, fragments=fragments))
    cycles = costs.port_cycles(target, Port(words=words, fragments=fragments, paired_words=paired))
    # A pair takes its words twice as fast, but cannot have the last before that has been sent.
    delay = costs.latency_cycles(target, _columns_apart(target, source, tile)) + alone - cycles
    return message, tile, is_sent, np.where(is_sent, 0, delay), cycles


def _tiles(target: Target, message: Message) -> set[int]:
    ends = [*message.receivers] + [message.sender] * (message.sender != HOST)
    tiles = set(ends)
    if not ends or len(tiles) < len(ends) or min(ends) < 0 or max(ends) >= target.num_tiles:
        raise ProgramError(f"{message} does not join different tiles of {target.num_tiles:,}")
    return tiles


def _columns_apart(target: Target, senders: Ints, receivers: Ints) -> Ints:
    """Round the ring of columns; 0 for what comes from off the chip."""
    ipus, local = np.divmod([senders, receivers], target.tiles_per_ipu)
    apart = abs(np.subtract(*local // target.tiles_per_column))
    ring = costs.ceil_div(target.tiles_per_ipu, target.tiles_per_column)
    return np.where(ipus[0] == ipus[1], np.minimum(apart, ring - apart), 0)


@attrs.define(eq=False)
class _Port:
    waiting: dict["_Flight", int] = attrs.Factory(dict)
    """Its messages that have yet to leave, in order, each with its delay in getting here."""
    cycles_left: int = 0
    clear_at: int = 0
    """When the last word of its latest message will have passed."""
    taken: simpy.Event = attrs.field(init=False)
    bookings: booking.Bookings = attrs.Factory(booking.Bookings)
    """Its part of the other schedule."""


@attrs.define(eq=False)
class _Flight:
    """A message, as the ports see it."""

    uses: list[tuple[_Port, int, int]] = attrs.Factory(list)
    """Each of its ports, with the delay until it gets there and the cycles that it takes there."""
    departure: int = 0
    """Until it leaves: the earliest that it could, when it was last looked at."""

    def add(self, port: _Port, delay: int, cycles: int) -> None:
        self.uses.append((port, delay, cycles))
        port.waiting[self] = delay
        port.cycles_left += cycles

    def may_leave(self, now: int) -> bool:
        """Whether it would find each of its ports clear."""
        for port, delay, _ in self.uses:
            if port.clear_at - delay > now:
                self.departure = port.clear_at - delay
                return False
        return True

    def leave(self, now: int) -> None:
        self.departure = now
        for port, delay, cycles in self.uses:
            del port.waiting[self]
            port.clear_at = now + delay + cycles
            port.cycles_left -= cycles
            if not port.taken.triggered:
                port.taken.succeed()


class _Fabric:
    """The tiles' processes, and those that start their messages."""

    def __init__(self) -> None:
        self.env = simpy.Environment()
        self.tiles: dict[int, tuple[_Port, _Port]] = collections.defaultdict(
            lambda: (_Port(), _Port())
        )
        """The receive port and the send port of each tile that takes part."""
        self._choosers: dict[int, dict[_Port, None]] = {}
        """By cycle: the ports that may then be able to start a message."""

    def run(self) -> None:
        self.env.run(self.env.all_of([self.env.process(self._tile(t)) for t in sorted(self.tiles)]))

    def _tile(self, tile: int) -> ProcessGenerator:
        yield self.env.all_of([self.env.process(self._port(port)) for port in self.tiles[tile]])

    def _port(self, port: _Port) -> ProcessGenerator:
        """It chooses whenever a message from one of its senders' distances would arrive as it clears."""
        delays = sorted(set(port.waiting.values()))
        while port.waiting:
            port.taken, now = self.env.event(), int(self.env.now)
            for cycle in (max(now, port.clear_at - delay) for delay in delays):
                if cycle not in self._choosers:
                    self._choosers[cycle] = {}
                    self.env.process(self._choose(cycle))
                self._choosers[cycle][port] = None
            yield port.taken
        yield self.env.timeout(max(0, port.clear_at - self.env.now))

    def _choose(self, cycle: int) -> ProcessGenerator:
        yield self.env.timeout(cycle - self.env.now)
        for port in sorted(self._choosers.pop(cycle), key=lambda port: -port.cycles_left):
            for flight in itertools.islice(port.waiting, _MOST_LOOKS):
                if flight.departure <= cycle and flight.may_leave(cycle):
                    flight.leave(cycle)
                    break
