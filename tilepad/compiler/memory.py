"""Memory on each tile, step by step."""

import collections
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

import attrs
import numpy as np

from tilepad.compiler.lowering import StepMemory
from tilepad.dtypes import Array
from tilepad.errors import GraphError
from tilepad.primitives.copy import Streaming
from tilepad.program import Buffer, Kind, Layouts, Op, Program
from tilepad.views.boxes import Ints, ints

CATEGORIES = (
    "variables", "constants", "padding", "results", "buffers", "exchange code", "vertex state",
)  # fmt: skip
"""Buffers are those for received data, for partial sums, and for streams."""
_BUFFERS = CATEGORIES.index("buffers")
_CATEGORY_OF = {Kind.VARIABLE: 0, Kind.CONSTANT: 1, Kind.PADDING: 2, Kind.RESULT: 3}


def category_of(buffer: Buffer) -> str:
    return CATEGORIES[_CATEGORY_OF[buffer.kind]]


@attrs.frozen(eq=False)
class Memory:
    steps: Sequence[tuple[Op, StepMemory]]
    lives: dict[Buffer, range]
    """The steps during which each buffer is in memory."""
    layouts: Layouts

    @classmethod
    def of(
        cls,
        program: Program,
        steps_by_op: Mapping[Op, Sequence[StepMemory]],
        layouts_of: Callable[[Sequence[Buffer]], Layouts],
    ) -> "Memory":
        """With no steps, it has the variables and constants alone."""
        steps = [(op, step) for op, own in steps_by_op.items() for step in own]
        always = range(max(1, len(steps)))
        lives = {buffer: always for buffer in program.buffers if buffer.is_resident}
        starts = np.cumsum([0, *(len(own) for own in steps_by_op.values())]).tolist()
        born = {b: starts[program.lifetimes[b].first + 1] for b in program.carried if steps}
        last_reads: dict[Buffer, int] = {}
        for place, (op, step) in enumerate(steps):
            for buffer in (op.buffers[i] for i in step.reads):
                if buffer.kind is Kind.RESULT and buffer not in born:
                    raise GraphError(
                        f"{op.name!r} reads {buffer.label}, which is never computed: its op is in "
                        "a loop of no rounds, or in a block that raised"
                    )
                last_reads[buffer] = place
            for buffer in op.writes if step.writes_outputs else ():
                born.setdefault(buffer, place)
        lives |= {buffer: always for buffer in last_reads if buffer.kind is Kind.PADDING}
        # The program knows the ops between which a result lives. Their steps narrow that down.
        for buffer, life in program.lifetimes.items() if steps else ():
            is_op = isinstance(life.ends_with, Op) and buffer in last_reads
            lives[buffer] = range(
                born[buffer], last_reads[buffer] + 1 if is_op else starts[life.last + 1]
            )
        return cls(steps, lives, layouts_of([*lives]))

    def by_step(self) -> Iterator[Ints]:
        """For each step, or once if there are none: the bytes in each of `CATEGORIES` on each tile."""
        held = np.zeros((len(CATEGORIES), self.layouts.target.num_tiles), np.int64)
        for category, sizes in self.overheads.items():
            held[CATEGORIES.index(category)] = sizes
        for changes, buffer_bytes in self._changes():
            for buffer, slot_bytes in changes:
                self.layouts[buffer].add_slots(held[_CATEGORY_OF[buffer.kind]], slot_bytes)
            held[_BUFFERS] = self._stream_bytes + buffer_bytes
            yield held.copy()

    def totals(self) -> Iterator[Ints]:
        """The same, with the categories together."""
        held = sum(self.overheads.values(), self._stream_bytes)
        for changes, buffer_bytes in self._changes():
            for buffer, slot_bytes in changes:
                self.layouts[buffer].add_slots(held, slot_bytes)
            yield held + buffer_bytes

    def _changes(self) -> Iterator[tuple[list[tuple[Buffer, int]], Array | int]]:
        """For each step: the buffers that come or go at its start, and the bytes of its own.

        A buffer is paired with the bytes that each of its slots adds, which are negative if it goes.
        """
        changes = collections.defaultdict(list)
        for buffer, life in self.lives.items():
            changes[life.start].append((buffer, buffer.dtype.itemsize))
            changes[life.stop].append((buffer, -buffer.dtype.itemsize))
        for place in range(max(1, len(self.steps))):
            yield changes[place], self.steps[place][1].buffer_bytes if self.steps else 0

    def fullest(self, parts: Iterable[int]) -> Iterator[tuple[Ints, Ints]]:
        """For steps that are each so many of these: in which each tile is fullest, and with what."""
        by_part = self.by_step()
        for count in parts:
            fullest, held = np.zeros(self.layouts.target.num_tiles, np.int64), next(by_part)
            for part, other in enumerate(itertools.islice(by_part, count - 1), 1):
                is_fuller = other.sum(axis=0) > held.sum(axis=0)
                fullest[is_fuller], held = part, np.where(is_fuller, other, held)
            yield fullest, held

    @functools.cached_property
    def peak_bytes(self) -> Ints:
        return ints(functools.reduce(np.maximum, self.totals()))

    def occupants(self, tile: int, step: int) -> collections.Counter[str]:
        """The bytes on a tile in a step, by what they are."""
        occupants = collections.Counter({k: int(v[tile]) for k, v in self.overheads.items()})
        for buffer, life in self.lives.items():
            if step in life:
                occupants[buffer.label] += int(self.layouts.bytes_per_tile(buffer)[tile])
        if self.steps:
            in_transit = int(self.steps[step][1].buffer_bytes[tile])
            occupants["buffers for data in transit and partial results"] = in_transit
        if self._stream_bytes[tile]:
            occupants["buffers for streams"] = int(self._stream_bytes[tile])
        return occupants

    @functools.cached_property
    def overheads(self) -> dict[str, Ints]:
        """What the steps themselves take of each tile, from the start of the program to the end."""
        code = ((step.code_key, step.code_bytes) for _, step in self.steps)
        state = (((op, step.code_key), step.state_bytes) for op, step in self.steps)
        return {"exchange code": self._shared(code), "vertex state": self._shared(state)}

    @functools.cached_property
    def _stream_bytes(self) -> Ints:
        """A stream in the background may use its buffers at any time."""
        return self._shared(
            (op.primitive.buffers, step.stream_bytes)
            for op, step in self.steps
            if isinstance(op.primitive, Streaming) and step.stream_bytes is not None
        )

    def _shared(self, sizes: Iterable[tuple[Hashable, Array]]) -> Ints:
        """The sum on each tile, where sizes with the same key take the room of the largest."""
        largest: dict[Hashable, Array] = {}
        for key, size in sizes:
            if (other := largest.setdefault(key, size)) is not size:
                largest[key] = np.maximum(other, size)
        return sum(largest.values(), np.zeros(self.layouts.target.num_tiles, np.int64))
