"""Memory on each tile, step by step."""

import collections
from collections.abc import Sequence

import attrs
import numpy as np

from tilepad.compiler.lowering import Books, StepRecord
from tilepad.compiler.selection import Selection
from tilepad.errors import GraphError
from tilepad.graph.buffer import Buffer, Kind
from tilepad.graph.placement import Placement
from tilepad.views.boxes import Ints, ints

CATEGORIES = ("variables", "constants", "padding", "results", "buffers", "exchange code")
"""Buffers are those for received data and for partial sums."""
_BUFFERS, _CODE = CATEGORIES.index("buffers"), CATEGORIES.index("exchange code")
_CATEGORY_OF = {
    Kind.VARIABLE: 0,
    Kind.CONSTANT: 1,
    Kind.PADDING: 2,
    Kind.RESULT: 3,
    Kind.SCRATCH: 4,
}


@attrs.frozen(eq=False)
class Memory:
    placement: Placement
    records: Sequence[StepRecord]
    lives: dict[Buffer, range]
    """The steps during which each buffer is in memory."""
    by_category: Ints
    """For each of `CATEGORIES`, the bytes on each tile when that is fullest."""
    peak_steps: Ints
    """For each tile, the first step in which it is that full."""
    step_bytes: list[dict[str, int]]
    """For each step, the bytes on its fullest tile, by category."""

    @property
    def peak_bytes(self) -> Ints:
        return ints(self.by_category.sum(axis=0))

    def occupants(self, tile: int, step: int) -> collections.Counter[str]:
        """The bytes on a tile in a step, by what they are."""
        occupants: collections.Counter[str] = collections.Counter()
        for buffer, life in self.lives.items():
            if step in life:
                occupants[buffer.label] += int(self.placement.bytes_per_tile(buffer)[tile])
        if self.records:
            occupants["buffers for data in transit"] = int(self.records[step].buffer_bytes[tile])
        return occupants


def analyse_memory(selection: Selection, placement: Placement, books: Books) -> Memory:
    records, lives = books.records, _lifetimes(selection, books)
    changes = collections.defaultdict(list)
    for buffer, life in lives.items():
        changes[life.start].append((buffer, 1))
        changes[life.stop].append((buffer, -1))

    live, by_category = np.zeros((2, len(CATEGORIES), placement.target.num_tiles), np.int64)
    peak_bytes, peak_steps = np.zeros((2, placement.target.num_tiles), np.int64)
    live[_CODE] = books.code_bytes
    step_bytes = []
    for step in range(max(1, len(records))):
        for buffer, sign in changes[step]:
            live[_CATEGORY_OF[buffer.kind]] += sign * placement.bytes_per_tile(buffer)
        held = live.copy()
        held[_BUFFERS] += records[step].buffer_bytes.astype(np.int64) if records else 0
        used = held.sum(axis=0)
        fuller = np.flatnonzero(used > peak_bytes)
        peak_bytes[fuller], peak_steps[fuller] = used[fuller], step
        by_category[:, fuller] = held[:, fuller]
        step_bytes.append(dict(zip(CATEGORIES, held[:, used.argmax()].tolist(), strict=True)))
    return Memory(placement, records, lives, by_category, peak_steps, step_bytes)


def _lifetimes(selection: Selection, books: Books) -> dict[Buffer, range]:
    """A result lives from its op to its last reader, or to the end if nothing reads it."""
    always = range(max(1, len(books.records)))
    lives = {buffer: always for buffer in selection.buffers if buffer.is_resident}
    loops_round = collections.defaultdict(list)
    for loop in books.loops:
        for step in loop:
            loops_round[step].append(loop)
    for step, record in enumerate(books.records):
        for buffer in record.read:
            if buffer.kind is Kind.RESULT and buffer not in lives:
                raise GraphError(
                    f"{record.facts.name!r} reads {buffer.label}, which is never computed: its op "
                    "is in a loop of no rounds, or in a block that raised"
                )
            if buffer.kind is Kind.PADDING:
                lives[buffer] = always
            elif buffer.kind in (Kind.RESULT, Kind.SCRATCH) and buffer not in selection.outputs:
                # A loop that a result was made before will read it again.
                born = lives[buffer].start
                again = [loop.stop for loop in loops_round[step] if born < loop.start]
                lives[buffer] = range(born, max(again, default=step + 1))
        for buffer in record.written:
            if buffer.kind in (Kind.RESULT, Kind.SCRATCH):
                stop = always.stop if buffer.kind is Kind.RESULT else step + 1
                lives[buffer] = range(lives.get(buffer, always[step:]).start, stop)
    return lives
