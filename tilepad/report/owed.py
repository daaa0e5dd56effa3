"""What each kind of padding costs, by costing the program again without it."""

import collections
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import cachetools

import tilepad_simulator as simulator
from tilepad.compiler.lowering import Lowered, lower, lowering_key
from tilepad.dtypes import Array
from tilepad.mapping.following import with_storage
from tilepad.mapping.layout import Layout
from tilepad.mapping.storage import Storage
from tilepad.planning.compiled import Compiled, SharedStep
from tilepad.primitives.contraction import Contraction
from tilepad.primitives.elementwise import Pointwise
from tilepad.primitives.lanes import idle_lanes
from tilepad.program import Layouts, Op, Primitive, Stage
from tilepad.views.boxes import ints
from tilepad.views.padding_mask import count_padding
from tilepad.views.shifts import unshifted

KINDS = ("borders", "halos", "storage", "lanes")
_REMEMBERED = 256


@attrs.frozen(kw_only=True)
class Owed:
    """What one kind of padding costs."""

    cycles: int
    """What the program would save without it. Negative for storage that pays for itself."""
    bytes: int
    """Its size: `padding_cost` says what that is for each kind."""


def owed_by_kind(compiled: Compiled, cycles: int | None) -> dict[str, Owed]:
    """`cycles` are those of the whole program, if the quick model gave them."""
    recosting = _Recosting(compiled, cycles)
    return {
        "borders": recosting.owed_to(borders),
        "halos": recosting.owed_to(halos),
        "storage": recosting.owed_to_storage(),
        "lanes": recosting.owed_to(lanes),
    }


_Removal = tuple[int, Lowered] | None
"""The bytes of a kind of padding in one run of an op, and its steps without them, if it has any."""


class _Recosting:
    """The first of some like ops stands for them all."""

    def __init__(self, compiled: Compiled, cycles: int | None) -> None:
        self._compiled, self._program = compiled, compiled.program
        firsts: dict[Hashable, Op] = {}
        self._first = {
            op: firsts.setdefault(lowering_key(op, *compiled.layouts_and_plan(op)), op)
            for op in self._program.runs
        }
        self._runs = collections.Counter[Op]()
        for op, runs in self._program.runs.items():
            self._runs[self._first[op]] += runs
        self._cycles = self._cycles_with({}) if cycles is None else cycles

    def owed_to(self, kind: Callable[[Op, Compiled], _Removal]) -> Owed:
        """An op that would be slower without its padding could keep it, so it saves nothing."""
        size_bytes, quicker = 0, {}
        for op, runs in self._runs.items():
            if removal := kind(op, self._compiled):
                size_bytes += self._program.copies * runs * removal[0]
                if removal[1].cycles < self._compiled.lower(op).cycles:
                    quicker[op] = removal[1]
        return Owed(cycles=max(0, self._saved_by(quicker)), bytes=size_bytes)

    def owed_to_storage(self) -> Owed:
        """Ops share their tensors, so either all do without slack and ghost cells, or none does."""
        compiled, program, others = self._compiled, self._program, {}
        for op in self._runs:
            layouts, plan = compiled.layouts_and_plan(op)
            stored = {buffer: _packed(layout) for buffer, layout in layouts.stored.items()}
            if stored != layouts.stored:
                others[op] = lower(op, attrs.evolve(layouts, stored=stored), plan)
        held = compiled.layouts(
            [*(b for b in program.buffers if b.is_resident), *program.lifetimes]
        )
        size_bytes = sum((held[b].slots - b.size) * b.dtype.itemsize for b in held.stored)
        return Owed(cycles=self._saved_by(others), bytes=program.copies * size_bytes)

    def _saved_by(self, others: Mapping[Op, Lowered]) -> int:
        return self._cycles - self._cycles_with(others) if others else 0

    def _cycles_with(self, others: Mapping[Op, Lowered]) -> int:
        """Of the whole program, if some ops had other steps."""
        compiled, program = self._compiled, self._program
        lowered = functools.lru_cache(_REMEMBERED)(lambda op: others.get(op) or compiled.lower(op))

        def lower_op(op: Op) -> Lowered:
            return lowered(self._first[op])

        if program.target.ipus > 1 or program.beside_io_tiles:
            return compiled.cycles(lower_op)

        # Nothing overlaps, so the steps add up, and like ones need be run only once.
        @cachetools.cached(cachetools.LRUCache(_REMEMBERED), lambda s: tuple(p for _, p in s.parts))
        def alone(step: SharedStep) -> int:
            return simulator.run(program.target, [step.for_machine()]).cycles

        steps = compiled.each_step(program.body, lower_op)
        return sum(program.runs[step.parts[0][0]] * alone(step) for step in steps)


def borders(op: Op, compiled: Compiled) -> _Removal:
    size_bytes = border_bytes(op)
    return (size_bytes, _lower(op, compiled, _Borderless(of=op.primitive))) if size_bytes else None


def border_bytes(op: Op) -> int:
    return sum(count_padding(x.view) * x.dtype.itemsize for x in op.inputs)


def without_halos(op: Op) -> Primitive | None:
    """What it would be with no halos, if it may have some."""
    if (bare := op.primitive.without_halos()) == op.primitive:
        return None
    if isinstance(bare, Pointwise) and all(unshifted(x.view) is x.view for x in op.inputs):
        return None
    return bare


def halos(op: Op, compiled: Compiled) -> _Removal:
    if not (bare := without_halos(op)):
        return None
    lowered = _lower(op, compiled, bare)
    size_bytes = compiled.lower(op).bytes_received - lowered.bytes_received
    return (size_bytes, lowered) if size_bytes > 0 else None


def lanes(op: Op, compiled: Compiled) -> _Removal:
    if not isinstance(op.primitive, Contraction) or not all(x.size for x in op.inputs):
        return None
    problem = op.primitive.problem(op)
    _, size_bytes = idle_lanes(problem, compiled.program.target, ints([problem.shape]))
    full = attrs.evolve(op.primitive, has_idle_lanes=False)
    return int(size_bytes[0]), _lower(op, compiled, full)


def _packed(layout: Layout) -> Layout:
    """The same tiles and order, with no slack and no ghost cells."""
    storage = layout.storage
    if not (storage and storage.has_gaps):
        return layout
    packed = attrs.evolve(Storage.in_order(storage.shape, storage.order), group=storage.group)
    if packed.has_gaps:  # The last group is short.
        packed = Storage.in_order(storage.shape, storage.inner_order)
    return with_storage(layout, packed)


@attrs.frozen(kw_only=True)
class _Borderless(Primitive):
    """It computes as much as the primitive that it is `of`, and reads no padding."""

    of: Primitive

    @property
    def chooses_tiles(self) -> bool:
        return self.of.chooses_tiles

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        return self.of.evaluate(op, *inputs)

    def stages(self, op: Op, layouts: Layouts, plan: Any) -> Iterator[Stage]:
        for stage in self.of.stages(op, layouts, plan):
            yield attrs.evolve(stage, reads_padding=False)


def _lower(op: Op, compiled: Compiled, primitive: Primitive) -> Lowered:
    """The steps of another primitive, with an op's operands, layouts and plan."""
    return lower(attrs.evolve(op, primitive=primitive), *compiled.layouts_and_plan(op))
