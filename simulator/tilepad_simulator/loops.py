"""How each unit goes through a program, with loops that cost no more to run long than short.

What happens in a round depends only on its *stagger*: how far apart the loop's units are when they
begin it. So a loop remembers where each stagger has led. As soon as that tells when its last round
will end, it interrupts its units, wherever they have got to, and they sleep until then.
"""

import collections
from collections.abc import Iterable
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
        cycles, waits = 0, Waits()
        for each, times in runs.items():
            cycles += times * self.outcomes[each].cycles
            waits.update({wait: times * n for wait, n in self.outcomes[each].waits.items()})
        return _Outcome(stagger, cycles, waits)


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
            now = done.ends[loop.units[0]]
            stagger = tuple(done.ends[unit] - now for unit in loop.body)
            if before:
                loop.outcomes[before[0]] = _Outcome(stagger, now - before[1], done.waits)
            before = stagger, now
            self.waits.update(done.waits)
            if number < loop.count and (rest := loop.foresee(stagger, loop.count - number)):
                self.waits.update(rest.waits)
                for unit, behind in zip(loop.body, rest.stagger, strict=True):
                    self.exits[unit] = now + rest.cycles + behind
                for process in self.inside.values():
                    process.interrupt(self)
                return
