"""A program as the machine runs it: its ops' steps, some of which may be shared."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import attrs

import tilepad_simulator as simulator
from tilepad.compiler.lowering import Lowered, LoweredStep, lower
from tilepad.compiler.memory import Memory
from tilepad.compiler.merging import merged, quickened
from tilepad.mapping.layout import Layout
from tilepad.planning.choosing import Choice
from tilepad.planning.placement import Placement
from tilepad.primitives.copy import Streaming
from tilepad.program import Buffer, Item, Layouts, Loop, Op, Program
from tilepad.views.boxes import Ints


class SharedStep(NamedTuple):
    """One step of the machine, and the steps of ops that it is made of."""

    whole: LoweredStep
    parts: list[tuple[Op, LoweredStep]]

    @property
    def dearest(self) -> Op:
        return max(self.parts, key=lambda part: part[1].weight)[0]

    def for_machine(self) -> simulator.Step:
        """A stream never joins the step before it, so only the first part can be one."""
        step, first = self.whole.for_machine(), self.parts[0][0].primitive
        if isinstance(first, Streaming):
            return attrs.evolve(step, buffers=first.buffers, host_data=first.host_data)
        return step

    def shares(self) -> dict[Op, float]:
        """How its cycles are put down to the ops that were recorded."""
        total, shares = sum(step.weight for _, step in self.parts), dict[Op, float]()
        for op, step in self.parts:
            for each in op.recorded:
                shares[each] = shares.get(each, 0) + step.weight / total / len(op.recorded)
        return shares


@attrs.frozen(eq=False, slots=False)
class Compiled:
    placement: Placement
    """Of the program before it was fused."""
    program: Program = attrs.Factory(lambda self: self.placement.program, takes_self=True)
    moved: Mapping[Buffer, Layout] = attrs.Factory(dict)
    """The layouts that fusing has changed or added."""
    sharing: frozenset[Op] = frozenset()
    """The ops whose first step is one with the step before."""
    saved_cycles: Mapping[Op, Ints] = attrs.Factory(dict)
    """For a kernel that runs within its neighbour's loop: what each tile saves."""
    fused_memory: Memory | None = None
    lowered: dict[Op, Lowered] | None = None
    """Ops' steps, if they are worth keeping."""

    def layouts(self, buffers: Iterable[Buffer], *, anchored: bool = False) -> Layouts:
        buffers = list(buffers)
        rest = self.placement.layouts(
            (b for b in buffers if b not in self.moved), anchored=anchored
        )
        return attrs.evolve(rest, stored={b: self.moved.get(b) or rest.stored[b] for b in buffers})

    def choice(self, op: Op) -> Choice | None:
        return self.placement.choice(op) if op in self.placement.program.runs else None

    def layouts_and_plan(self, op: Op) -> tuple[Layouts, Any]:
        choice = self.choice(op)
        return self.layouts(op.buffers, anchored=op.primitive.needs_anchors), choice and choice.plan

    def lower(self, op: Op) -> Lowered:
        if self.lowered and op in self.lowered:
            return self.lowered[op]
        return lower(op, *self.layouts_and_plan(op))

    @functools.cached_property
    def memory(self) -> Memory:
        """It has an entry for each part of each step."""
        if self.fused_memory:
            return self.fused_memory
        steps = {op: [step.memory for step in self.lower(op).steps] for op in self.program.runs}
        return Memory.of(self.program, steps, self.layouts)

    def steps(
        self, body: Iterable[Item], lower_op: Callable[[Op], Lowered] | None = None
    ) -> Iterator[SharedStep | Loop]:
        """Those of some items of the program. Loops are left for the caller to enter."""
        parts: list[tuple[Op, LoweredStep]] = []
        for item in body:
            if isinstance(item, Loop):
                yield from self._finished(parts)
                yield item
                continue
            for place, step in enumerate((lower_op or self.lower)(item).steps):
                if place or item not in self.sharing:
                    yield from self._finished(parts)
                saved = self.saved_cycles.get(item)
                parts.append((item, step if saved is None else quickened(step, saved)))
        yield from self._finished(parts)

    def each_step(
        self, body: Iterable[Item], lower_op: Callable[[Op], Lowered] | None = None
    ) -> Iterator[SharedStep]:
        """Those within loops too, once each, as a profile lists them."""
        for each in self.steps(body, lower_op):
            if not isinstance(each, Loop):
                yield each
            elif each.count:
                yield from self.each_step(each.body, lower_op)

    def for_machine(
        self, body: Iterable[Item], lower_op: Callable[[Op], Lowered] | None = None
    ) -> Iterator[simulator.Step | simulator.Repeat]:
        for each in self.steps(body, lower_op):
            if isinstance(each, Loop):
                yield simulator.Repeat(each.count, self.for_machine(each.body, lower_op))
            else:
                yield each.for_machine()

    def cycles(self, lower_op: Callable[[Op], Lowered] | None = None) -> int:
        """Of the whole program."""
        steps = self.for_machine(self.program.body, lower_op)
        return simulator.run(self.program.target, steps).cycles

    def period(self) -> float:
        """The cycles from the end of one run to that of the next, if it is run again and again."""
        if not self.program.is_pipeline:
            return self.cycles()
        return simulator.period(self.program.target, self.for_machine(self.program.body))

    def _finished(self, parts: list[tuple[Op, LoweredStep]]) -> Iterator[SharedStep]:
        """The step that `parts` make, if there are any. That empties the list."""
        if parts:
            steps = [step for _, step in parts]
            yield SharedStep(merged(steps) if self.program.fuses else steps[0], parts.copy())
            parts.clear()
