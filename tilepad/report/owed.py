"""What each kind of padding costs, by costing the program again without it."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from tilepad.compiler.lowering import Lowered, lower
from tilepad.dtypes import Array
from tilepad.mapping.following import with_storage
from tilepad.mapping.layout import Layout
from tilepad.mapping.storage import Storage
from tilepad.planning.compiled import Compiled
from tilepad.primitives.contraction import Contraction
from tilepad.primitives.elementwise import Pointwise
from tilepad.primitives.lanes import idle_lanes
from tilepad.program import Layouts, Op, Primitive, Stage
from tilepad.views.boxes import ints
from tilepad.views.padding_mask import count_padding
from tilepad.views.shifts import unshifted

KINDS = ("borders", "halos", "storage", "lanes")


@attrs.frozen(kw_only=True)
class Owed:
    """What one kind of padding costs."""

    cycles: int
    """What the program would save without it. Negative for storage that pays for itself."""
    bytes: int
    """Its size: `padding_cost` says what that is for each kind."""


def owed_by_kind(compiled: Compiled, cycles: int | None) -> dict[str, Owed]:
    """`cycles` is `compiled.cycles()`, if that is known."""
    whole = functools.cache(lambda: compiled.cycles() if cycles is None else cycles)

    def saved(others: Mapping[Op, Lowered]) -> int:
        """By giving some ops other steps. Ops share steps and IPUs overlap, so it is no plain sum."""
        if not others:
            return 0
        return whole() - compiled.cycles(lambda op: others.get(op) or compiled.lower(op))

    return {
        "borders": _owed_to(borders, compiled, saved),
        "halos": _owed_to(halos, compiled, saved),
        "storage": _owed_to_storage(compiled, saved),
        "lanes": _owed_to(lanes, compiled, saved),
    }


_Saved = Callable[[Mapping[Op, Lowered]], int]
_Removal = tuple[int, Lowered] | None
"""The bytes of a kind of padding in one run of an op, and its steps without them, if it has any."""


def _owed_to(kind: Callable[[Op, Compiled], _Removal], compiled: Compiled, saved: _Saved) -> Owed:
    """An op that would be slower without its padding could keep it, so it saves nothing."""
    size_bytes, quicker = 0, {}
    for op, runs in compiled.program.runs.items():
        if removal := kind(op, compiled):
            size_bytes += compiled.program.copies * runs * removal[0]
            if removal[1].cycles < compiled.lower(op).cycles:
                quicker[op] = removal[1]
    return Owed(cycles=max(0, saved(quicker)), bytes=size_bytes)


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


def _owed_to_storage(compiled: Compiled, saved: _Saved) -> Owed:
    """Ops share their tensors, so either all do without slack and ghost cells, or none does."""
    program, others = compiled.program, {}
    for op in program.runs:
        layouts, plan = compiled.layouts_and_plan(op)
        stored = {buffer: _packed(layout) for buffer, layout in layouts.stored.items()}
        if stored != layouts.stored:
            others[op] = lower(op, attrs.evolve(layouts, stored=stored), plan)
    held = compiled.layouts([*(b for b in program.buffers if b.is_resident), *program.lifetimes])
    size_bytes = sum(int(held.bytes_per_tile(b).sum()) - b.size_bytes for b in held.stored)
    return Owed(cycles=saved(others), bytes=program.copies * size_bytes)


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
