"""How each unit goes through a program, with loops that cost no more to run long than short.

What happens in a round depends only on its *stagger*: how far apart the loop's units are when they
begin it. So a loop remembers where each stagger has led. As soon as that tells when its last round
will end, it interrupts its units, wherever they have got to, and they sleep until then.

Units whose paces nearly match may drift apart for very many rounds before one holds the other up.
The end of such a drift is found by bisection, with single rounds that are rehearsed off the clock.
"""

import bisect
import collections
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

import attrs
import simpy
from simpy.events import ProcessGenerator

from tilepad_simulator.events import Latch
from tilepad_simulator.machine import Machine, TaskRun, Waits
from tilepad_simulator.partition import partition
from tilepad_simulator.schedule import Task, Unit

Stagger: TypeAlias = tuple[int, ...]
"""For each unit of a loop, how many cycles it is behind the first."""
Body: TypeAlias = dict[Unit, list["Task | Loop"]]
"""For each unit, what it takes part in, in order."""

_PATIENCE = 16
"""A loop that has met more staggers than this is taken to drift."""


class _Outcome(NamedTuple):
    """Of one round, or of several."""

    stagger: Stagger
    cycles: int
    """For the first unit."""
    waits: Waits


@attrs.frozen(eq=False)
class Loop:
    count: int
    body: Body
    outcomes: dict[Stagger, _Outcome] = attrs.Factory(dict)
    """Of the rounds that have been run, by the stagger that they began with."""

    @property
    def units(self) -> list[Unit]:
        return list(self.body)

    def foresee(self, stagger: Stagger, rounds: int) -> _Outcome | None:
        """The outcome of so many rounds, if the like of each has been run."""
        path: dict[Stagger, int] = {}
        while len(path) < rounds and stagger not in path:
            if stagger not in self.outcomes:
                return None
            path[stagger] = len(path)
            stagger = self.outcomes[stagger].stagger
        runs = dict.fromkeys(path, 1)
        if rounds > len(path):  # The rest go round the cycle that the path ends in.
            cycle = list(path)[path[stagger] :]
            laps, rest = divmod(rounds - len(path), len(cycle))
            runs |= {each: 1 + laps + (place < rest) for place, each in enumerate(cycle)}
            stagger = cycle[rest]
        return _total(stagger, [(self.outcomes[each], times) for each, times in runs.items()])

    def work_out(self, stagger: Stagger, rounds: int) -> _Outcome:
        """The same, rehearsing what has not been run."""
        legs = []
        while not (rest := self.foresee(stagger, rounds)):
            outcome, alike = self._rehearsed(stagger), self._rounds_alike(stagger, rounds)
            legs.append((outcome, alike))
            stagger, rounds = _drifted(stagger, outcome.stagger, alike), rounds - alike
        return _total(rest.stagger, [*legs, (rest, 1)])

    def _rounds_alike(self, stagger: Stagger, most: int) -> int:
        """For how many rounds each unit keeps the pace that it has in the first.

        While links serve in one order, times are sums and maxima, and so convex in the stagger.
        So if the first two rounds and a later one are alike, those between are too.
        """
        first = self._rehearsed(stagger)

        def differs(number: int) -> bool:
            begun, ended = (_drifted(stagger, first.stagger, n) for n in (number, number + 1))
            return self._rehearsed(begun) != first._replace(stagger=ended)

        if first.stagger == stagger:
            return most
        known = 1
        while 2 * known <= most and not differs(2 * known - 1):
            known *= 2
        return known + bisect.bisect(range(known, min(2 * known, most)), False, key=differs)

    def _rehearsed(self, stagger: Stagger) -> _Outcome:
        if stagger not in self.outcomes:
            round_ = Round(Machine(simpy.Environment(min(stagger))), self.body)
            round_.run(dict(zip(self.body, stagger, strict=True)))
            self.outcomes[stagger] = _Outcome(round_.stagger, round_.first_end, round_.waits)
        return self.outcomes[stagger]


def _total(stagger: Stagger, repeated: Iterable[tuple[_Outcome, int]]) -> _Outcome:
    cycles, waits = 0, Waits()
    for outcome, times in repeated:
        cycles += times * outcome.cycles
        waits.update({wait: times * n for wait, n in outcome.waits.items()})
    return _Outcome(stagger, cycles, waits)


def _drifted(before: Stagger, after: Stagger, rounds: int) -> Stagger:
    """Where so many rounds lead, if each changes the stagger as this one did."""
    return tuple(a + rounds * (b - a) for a, b in zip(before, after, strict=True))


def body_of(items: Iterable[Task | Loop]) -> Body:
    body: Body = {}
    for item in items:
        for unit in item.units:
            body.setdefault(unit, []).append(item)
    return body


def loops_of(count: int, items: Iterable[Task | Loop]) -> list[Loop]:
    """A loop for each set of units that meet. The sets never do, so each keeps its own pace."""
    items = list(items)
    body, parts = body_of(items), partition(item.units for item in items)
    return [Loop(count, {unit: body[unit] for unit in part}) for part in parts]


class Round:
    """One run through a loop's body, or through the whole program."""

    def __init__(self, machine: Machine, body: Body) -> None:
        self.machine, self.body, self.waits = machine, body, Waits()
        self.runs: dict[Task | Loop, TaskRun | _LoopRun] = {}
        self.to_come = collections.Counter[Task | Loop]()
        self.ends: dict[Unit, int] = {}
        self.ended = Latch(machine.env, len(body))

    @property
    def first_end(self) -> int:
        """When the first unit ended it."""
        return self.ends[next(iter(self.body))]

    @property
    def stagger(self) -> Stagger:
        """At its end."""
        return tuple(self.ends[unit] - self.first_end for unit in self.body)

    def run(self, starts: Mapping[Unit, int]) -> None:
        """As all that the machine does, with a process for each unit. Some may start late."""
        env = self.machine.env

        def process(unit: Unit) -> ProcessGenerator:
            if unit in starts:
                yield env.timeout(starts[unit] - self.machine.now)
            yield from self.take(unit)

        for unit in self.body:
            env.process(process(unit))
        env.run()

    def take(self, unit: Unit) -> ProcessGenerator:
        for item in self.body[unit]:
            yield from self._join(item).take(unit)
        self.ends[unit] = self.machine.now
        self.ended.count_down()

    def _join(self, item: Task | Loop) -> "TaskRun | _LoopRun":
        """The first unit to reach an item makes its run, and the last lets go of it."""
        if item not in self.runs:
            self.to_come[item] = len(item.units)
            self.runs[item] = (
                TaskRun(self.machine, item, self.waits)
                if isinstance(item, Task)
                else _LoopRun(self.machine, item, self.waits)
            )
        self.to_come[item] -= 1
        return self.runs[item] if self.to_come[item] else self.runs.pop(item)


class _LoopRun:
    """One run of a loop. Its round 0 is empty, and so ends when each unit enters."""

    def __init__(self, machine: Machine, loop: Loop, waits: Waits) -> None:
        self.machine, self.env, self.loop, self.waits = machine, machine.env, loop, waits
        self.rounds = {0: Round(machine, {unit: [] for unit in loop.body})}
        self.inside: dict[Unit, simpy.Process] = {}
        self.exits: dict[Unit, int] = {}
        self.env.process(self._watch())

    def take(self, unit: Unit) -> ProcessGenerator:
        assert self.env.active_process
        self.inside[unit] = self.env.active_process
        try:
            for number in range(self.loop.count + 1):
                yield from self._round(number).take(unit)
            return
        except simpy.Interrupt as interrupt:
            if interrupt.cause is not self:  # It is from a loop round this one.
                raise
        finally:
            del self.inside[unit]
        yield self.env.timeout(self.exits[unit] - self.machine.now)

    def _round(self, number: int) -> Round:
        if number not in self.rounds:
            self.rounds[number] = Round(self.machine, self.loop.body)
        return self.rounds[number]

    def _watch(self) -> ProcessGenerator:
        """Learn from each round when its last unit ends it, until the rest can be foreseen."""
        loop, before = self.loop, None
        for number in range(loop.count + 1):
            yield self._round(number).ended
            done = self.rounds.pop(number)
            stagger, now = done.stagger, done.first_end
            if before:
                loop.outcomes[before[0]] = _Outcome(stagger, now - before[1], done.waits)
            before = stagger, now
            self.waits.update(done.waits)
            foresee = loop.work_out if len(loop.outcomes) > _PATIENCE else loop.foresee
            if number < loop.count and (rest := foresee(stagger, loop.count - number)):
                self.waits.update(rest.waits)
                for unit, behind in zip(loop.body, rest.stagger, strict=True):
                    self.exits[unit] = now + rest.cycles + behind
                for process in self.inside.values():
                    process.interrupt(self)
                return
