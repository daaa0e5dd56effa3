"""A whole program: its ops and loops, its buffers, and the mappings that they were given."""

import copy
import functools
import graphlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Self, TypeAlias

import attrs

from tilepad.mapping import Planned
from tilepad.program.buffer import Assignment, Buffer, Follow, Kind
from tilepad.program.primitive import Op
from tilepad.views.nodes import Leaf, View
from tilepad.views.structure import children
from tilepad_simulator import Target


@attrs.frozen(eq=False)
class Loop:
    count: int
    body: tuple["Item", ...]


Item: TypeAlias = Op | Loop


def walk(
    body: Iterable[Item], loops: tuple[Loop, ...] = ()
) -> Iterator[tuple[Op, tuple[Loop, ...]]]:
    """Each op that ever runs, once and in order, with the loops that it is in, outermost first."""
    for item in body:
        if isinstance(item, Op):
            yield item, loops
        elif item.count:
            yield from walk(item.body, (*loops, item))


def parts_first(
    views: Iterable[View], assignments: Mapping[Buffer, tuple[Assignment, ...]]
) -> list[View]:
    """All the nodes that these refer to, each after those that it refers to, as pickle needs."""
    given = [assignment for each in assignments.values() for assignment in each]
    pending = [*views, *(a.view for a in given)]
    pending += [a.rule.view for a in given if isinstance(a.rule, Follow)]
    parts: dict[View, list[View]] = {}
    while pending:
        if (view := pending.pop()) not in parts:
            parts[view] = list(children(view))
            if isinstance(view, Leaf) and isinstance(buffer := view.source, Buffer):
                parts[view] += [buffer.rule.view] if isinstance(buffer.rule, Follow) else []
                parts[view] += [buffer.nearest] if buffer.nearest else []
            pending += parts[view]
    return list(graphlib.TopologicalSorter(parts).static_order())


class Lifetime(NamedTuple):
    """When a result is in memory, by the places of ops in `Program.runs`."""

    first: int
    last: int
    ends_with: Item | None
    """The op or loop that reads it last. None if it lasts to the end."""


@attrs.frozen(eq=False, repr=False, slots=False)
class Program:
    """What a graph has recorded. A pass is a function from one of these to another."""

    target: Target
    buffers: tuple[Buffer, ...]
    """The variables, constants, host tensors and results."""
    body: tuple[Item, ...]
    assignments: Mapping[Buffer, tuple[Assignment, ...]]
    """For each buffer that was mapped after it was made: one for all of it, then any for parts."""
    outputs: frozenset[Buffer] = frozenset()
    """Results that must last to the end, though ops read them."""
    fuses: bool = False
    """Whether ops may be merged when it is costed."""

    def assignments_of(self, buffer: Buffer) -> tuple[Assignment, ...]:
        return self.assignments.get(buffer) or (Assignment(buffer.view, buffer.rule),)

    def is_planned(self, buffer: Buffer) -> bool:
        return isinstance(self.assignments_of(buffer)[-1].rule, Planned)

    def with_assignments(self, assignments: Mapping[Buffer, tuple[Assignment, ...]]) -> Self:
        """As `attrs.evolve`, but it keeps the facts below, since no mapping changes them."""
        program = copy.copy(self)
        vars(program)["assignments"] = assignments
        return program

    @functools.cached_property
    def runs(self) -> dict[Op, int]:
        """Each op that ever runs, in order, with how often it does."""
        return {op: math.prod(loop.count for loop in loops) for op, loops in walk(self.body)}

    @functools.cached_property
    def places(self) -> dict[Op, int]:
        return {op: place for place, op in enumerate(self.runs)}

    @functools.cached_property
    def first_users(self) -> dict[Buffer, tuple[int, Op]]:
        """The op that makes each result, or first reads any other buffer, after its place."""
        users: dict[Buffer, tuple[int, Op]] = {}
        for place, op in enumerate(self.runs):
            for buffer in (*op.reads, *(b for b in op.writes if b.kind is Kind.RESULT)):
                users.setdefault(buffer, (place, op))
        return users

    @functools.cached_property
    def lifetimes(self) -> dict[Buffer, Lifetime]:
        """A result lives from its op to its last reader, or to the end if nothing reads it.

        One that was made before a loop that reads it lives through that loop.
        """
        ops = list(walk(self.body))
        ends = {item: place for place, (op, loops) in enumerate(ops) for item in (*loops, op)}
        lives: dict[Buffer, Lifetime] = {}
        for place, (op, loops) in enumerate(ops):
            for buffer in (b for b in op.reads if b in lives and b not in self.outputs):
                first = lives[buffer].first
                reader = next((loop for loop in loops if loop not in ops[first][1]), op)
                lives[buffer] = Lifetime(first, ends[reader], reader)
            for buffer in (b for b in op.writes if b.kind is Kind.RESULT):
                first = lives[buffer].first if buffer in lives else place
                lives[buffer] = Lifetime(first, len(ops) - 1, None)
        return lives

    @functools.cached_property
    def held_bytes(self) -> list[int]:
        """Before each op, and at the end: the size of the variables, constants and live results."""
        changes = [sum(b.size_bytes for b in self.buffers if b.is_resident)] + [0] * len(self.runs)
        for buffer, life in self.lifetimes.items():
            changes[life.first + 1] += buffer.size_bytes
            changes[life.last + 1] -= buffer.size_bytes if life.ends_with else 0
        return list(itertools.accumulate(changes))
