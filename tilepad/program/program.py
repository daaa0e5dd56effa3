"""A whole program: its ops and loops, its buffers, and the mappings that they were given."""

import copy
import functools
import graphlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self, TypeAlias

import attrs

from tilepad.mapping import Planned
from tilepad.mapping.site import Site
from tilepad.program.buffer import Assignment, Buffer, Follow, Kind, Rule
from tilepad.program.operand import Operand, buffers_of
from tilepad.program.primitive import Op
from tilepad.views.indices import Counter
from tilepad.views.nodes import Leaf, View, children
from tilepad_simulator import Target

MEMORY_SHARE = 0.6
"""PopLibs' default."""


@attrs.frozen(eq=False)
class Carry:
    """What a loop passes from round to round, with no op and no copy.

    As recorded, `current[k]` holds `first[k]` in round 0, and then what `next[k]` held at the end
    of the round before. Once a loop is settled these need not pair up, and only say what memory holds.
    """

    first: tuple[Operand, ...] = ()
    current: tuple[Buffer, ...] = ()
    next: tuple[Operand, ...] = ()


@attrs.frozen(eq=False)
class Loop:
    count: int
    body: tuple["Item", ...]
    counter: Counter | None = None
    """What its index counts. `graph.repeat` has none."""
    carry: Carry = Carry()
    until: Operand | None = None
    """One bool. If it is true at the end of a round, that round is the last."""
    extra: int = 0
    """If it stopped after more rounds at some times than at others: those past `count`, in all."""


Item: TypeAlias = Op | Loop


class Use(NamedTuple):
    """An op; or a loop taking its carry at its start, or handing it on at the end of a round."""

    item: Item
    loops: tuple[Loop, ...]
    """Those that repeat it, outermost first."""
    reads: Sequence[Buffer]
    writes: Sequence[Buffer]


def uses(body: Iterable[Item], loops: tuple[Loop, ...] = ()) -> Iterator[Use]:
    """All that ever reads or writes a buffer, once and in order."""
    for item in body:
        if isinstance(item, Op):
            yield Use(item, loops, item.reads, item.writes)
        elif item.count:
            carry, flags = item.carry, [item.until] if item.until else []
            yield Use(item, loops, buffers_of(*carry.first), carry.current)
            yield from uses(item.body, (*loops, item))
            yield Use(item, (*loops, item), buffers_of(*carry.next, *flags), ())


def loops_in(body: Iterable[Item]) -> Iterator[Loop]:
    """Each loop that ever runs, before those inside it."""
    for item in body:
        if isinstance(item, Loop) and item.count:
            yield item
            yield from loops_in(item.body)


def runs_of(body: Iterable[Item], times: int = 1) -> Iterator[tuple[Op, int]]:
    """Each op that ever runs, in order, with how often it does."""
    for item in body:
        if isinstance(item, Op):
            yield item, times
        elif item.count:
            yield from runs_of(item.body, times * item.count + item.extra)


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


@attrs.frozen
class Replicas:
    """Each of the first `count` IPUs of `machine` runs a program whose own target is one IPU."""

    machine: Target
    count: int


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
    memory_share: float = MEMORY_SHARE
    """The most of a tile's memory that a plan's buffers may take."""
    is_pipeline: bool = False
    """Whether it is run for batch after batch, which overlap."""
    replicas: Replicas | None = None
    """If it is the program of one replica, for a share of the batch."""
    io_tiles: int | None = None
    """How many tiles to set aside for streams, if that was said."""
    beside_io_tiles: Site | None = None
    """Once some are set aside: the IPUs that stream, and the tiles that those have left."""

    def assignments_of(self, buffer: Buffer) -> tuple[Assignment, ...]:
        given = self.assignments.get(buffer)
        return given or (
            Assignment(buffer.view, buffer.rule, buffer.site, buffer.strategy, is_own=True),
        )

    def rules_of(self, buffer: Buffer) -> list[Rule]:
        """Those of its assignments."""
        return [given.rule for given in self.assignments.get(buffer, ())] or [buffer.rule]

    def site_of(self, buffer: Buffer) -> Site:
        """Where a strategy would put a buffer."""
        given = self.assignments.get(buffer)
        site = (given[0].site if given else None) or buffer.site or self.everywhere
        return site.within(self.beside_io_tiles) if self.beside_io_tiles else site

    @functools.cached_property
    def everywhere(self) -> Site:
        return Site.of(self.target)

    @property
    def copies(self) -> int:
        """How many times over the machine holds and runs it."""
        return self.replicas.count if self.replicas else 1

    def was_mapped(self, buffer: Buffer) -> bool:
        """Whether a mapping was asked for, when it was made or since."""
        return not buffer.has_default_rule or not self.assignments_of(buffer)[-1].is_own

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
        return dict(runs_of(self.body))

    @functools.cached_property
    def carried(self) -> dict[Buffer, Loop]:
        """The results that no op makes, each with the loop whose carry it holds."""
        return {buffer: loop for loop in loops_in(self.body) for buffer in loop.carry.current}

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

        One that was made before a loop that reads it lives through that loop. A carry lives from
        just before its loop's first op, and what is handed on lives to the end of the round.
        """
        found = list(uses(self.body))
        places = [*itertools.accumulate((isinstance(u.item, Op) for u in found), initial=-1)][1:]
        ends = {use.item: place for use, place in zip(found, places, strict=True)}
        lives: dict[Buffer, Lifetime] = {}
        made_in: dict[Buffer, tuple[Item, ...]] = {}
        for (item, loops, reads, writes), place in zip(found, places, strict=True):
            for buffer in (b for b in reads if b in lives and b not in self.outputs):
                life = lives[buffer]
                if through := next((loop for loop in loops if loop not in made_in[buffer]), None):
                    lives[buffer] = Lifetime(life.first, ends[through], through)
                elif life.ends_with or item not in loops:  # The last round hands nothing on.
                    lives[buffer] = Lifetime(life.first, place, item)
            for buffer in (b for b in writes if b.kind is Kind.RESULT):
                first = lives[buffer].first if buffer in lives else place
                made_in.setdefault(buffer, (*loops, item))
                is_kept = isinstance(item, Op) or buffer in self.outputs
                last = (places[-1], None) if is_kept else (place, item)
                lives[buffer] = Lifetime(first, *last)
        return lives

    @functools.cached_property
    def held_bytes(self) -> list[int]:
        """Before each op, and at the end: the size of the variables, constants and live results."""
        return self._held(lambda buffer: buffer.size_bytes)

    def held_bytes_on(self, site: Site) -> list[int]:
        """The same for some IPUs, if each buffer is spread evenly over its own."""
        if len(site.ipus) == self.target.ipus:
            return self.held_bytes
        return self._held(lambda b: int(b.size_bytes * self.site_of(b).share_in(site)))

    def _held(self, size: Callable[[Buffer], int]) -> list[int]:
        changes = [sum(size(b) for b in self.buffers if b.is_resident)] + [0] * len(self.runs)
        for buffer, life in self.lifetimes.items():
            changes[life.first + 1] += size(buffer)
            changes[life.last + 1] -= size(buffer) if life.ends_with else 0
        return list(itertools.accumulate(changes))
