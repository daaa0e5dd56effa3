"""The counts of one stage, and the cycles that they come to."""

import functools

import attrs
import numpy as np

from tilepad.compiler import tally
from tilepad.compiler.partners import LONGEST, LONGEST_FROM, LONGEST_FROM_WORDS, MESSAGES, SHORTEST
from tilepad.compiler.tally import COPY, FILL, PIECES, RECEIVE, SEND
from tilepad.program import Buffer
from tilepad.views.boxes import Ints, ints
from tilepad_simulator import Port, Target, Transfer, costs


@attrs.frozen(eq=False)
class Traffic:
    """What every tile does in one stage."""

    target: Target
    by_tensor: dict[str, Ints]
    """A tally for each tensor read, by its label: see `tilepad.compiler.tally`."""
    partners: Ints
    """See `tilepad.compiler.partners`."""
    between_bands: Ints
    transfers: list[Transfer]
    kernel_cycles: Ints
    read: tuple[Buffer, ...]
    exchanged: set[Buffer]
    """Those of which some tile receives elements."""
    pieces: int
    """How many were counted."""
    idle_cycles: int = 0
    """How much of the longest kernel call is owed to idle lanes."""

    @functools.cached_property
    def total(self) -> Ints:
        """The tallies together, by activity, measure and tile."""
        first, *others = self.by_tensor.values() or [tally.new_tally(self.target.num_tiles)]
        total = sum(others, first)
        for activity in (SEND, RECEIVE) if others else ():
            columns = [each[:, activity, tally.COLUMNS] for each in (first, *others)]
            total[:, activity, tally.COLUMNS] = np.maximum.reduce(columns)
        return np.ascontiguousarray(total.transpose(1, 2, 0))

    @functools.cached_property
    def cycles(self) -> dict[int, Ints]:
        """How long each activity keeps each tile busy."""
        itemsize = min((buffer.dtype.itemsize for buffer in self.read), default=1)
        send, receive = self._busy_ports
        return {
            SEND: costs.port_cycles(self.target, send),
            RECEIVE: costs.port_cycles(self.target, receive),
            COPY: costs.copy_cycles(self.target, self._moves(COPY)),
            FILL: costs.fill_cycles(self.target, self._moves(FILL), itemsize),
        }

    @property
    def messages(self) -> int:
        return int(self.partners[:, MESSAGES].sum())

    def ports(self) -> Ints:
        """The fields of the send `Port` and of the receive `Port`, which is put down for the waits."""
        (send, receive), partners = self._busy_ports, self.partners.T
        waits = costs.wait_cycles(
            self.target,
            spread_bytes=np.maximum(partners[LONGEST] - partners[SHORTEST], 0),
            rival_words=np.maximum(
                send.words[partners[LONGEST_FROM]] - partners[LONGEST_FROM_WORDS], 0
            ),
        )
        *sent, _ = attrs.astuple(send, recurse=False)
        *received, _ = attrs.astuple(receive, recurse=False)
        return ints([*sent, 0 * waits, *received, waits])

    @functools.cached_property
    def _busy_ports(self) -> tuple[Port, Port]:
        return self._port(SEND), self._port(RECEIVE)

    def _port(self, activity: int) -> Port:
        counts = self.total[activity]
        return Port(
            words=counts[tally.WORDS],
            fragments=counts[PIECES] - counts[tally.FREE_SWITCHES],
            paired_words=counts[tally.PAIRED_BYTES] // self.target.exchange_word_bytes,
            columns=counts[tally.COLUMNS],
        )

    def _moves(self, activity: int) -> costs.Moves:
        counts = self.total[activity]
        return costs.Moves(
            straight=counts[tally.STRAIGHT],
            long=counts[tally.LONG],
            long_stretches=counts[tally.LONG_STRETCHES],
            short=counts[tally.SHORT] + counts[tally.SHIFTED],
            sub_word=counts[tally.SUB_WORD],
            serial=counts[tally.SERIAL],
            transposing_cycles=counts[tally.TRANSPOSING],
        )
