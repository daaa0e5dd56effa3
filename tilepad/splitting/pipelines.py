"""A pipeline: each IPU holds some layers, and hands their results on to the next.

    IPU 0   [ batch 1 ]>[ batch 2 ]>[ batch 3 ]>
    IPU 1              >[ batch 1 ]>[ batch 2 ]>[ batch 3 ]

Nothing here makes batches overlap. IPUs wait for each other only when they exchange, so it follows.
"""

import bisect
import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import attrs

from tilepad.mapping import Planned
from tilepad.mapping.site import Site
from tilepad.passes.cloning import Cloner
from tilepad.passes.moving import moved
from tilepad.primitives.copy import Copy
from tilepad.program import Buffer, Follow, Item, Kind, Op, Operand, Program
from tilepad.program.labels import HANDOVER, layer_of, pass_of
from tilepad.program.program import runs_of, uses


class Unit(NamedTuple):
    """Ops that no cut parts: one layer's forward pass, or one loop."""

    forward: list[Op]
    others: list[Op]
    """Its gradients, and the updates of its weights."""


def units_of(program: Program) -> list[Unit]:
    """Each op is in one. They are in the order of the forward pass."""
    units: list[Unit] = []
    by_layer: dict[str, Unit] = {}
    by_buffer: dict[Buffer, Unit] = {}
    for (layer, is_forward), items in itertools.groupby(program.body, _layer_and_pass):
        ops = [op for op, _ in runs_of(items)]
        if ops and (is_forward or not units):
            units.append(unit := Unit(ops, []))
            by_layer.setdefault(layer, unit)
            for buffer in (b for op in ops for b in op.buffers):
                by_buffer.setdefault(buffer, unit)
            continue
        for op in ops:
            placed = [b for b in (*op.writes, *op.reads) if b in by_buffer]
            largest = max(placed, key=lambda buffer: buffer.size, default=None)
            unit = by_layer.get(layer) or (by_buffer[largest] if largest else units[-1])
            unit.others.append(op)
            for buffer in op.buffers:
                by_buffer.setdefault(buffer, unit)
    return units


def _layer_and_pass(item: Item) -> tuple[str, bool]:
    if not isinstance(item, Op):
        return "", True
    return layer_of(item), pass_of(item) == "forward"


def pipelined(program: Program, starts: Sequence[int], inputs: Collection[Buffer]) -> Program:
    """Stage k runs on IPU k. A buffer lies where it is first used, and is copied to other readers.

    `starts` has the place of each stage's first unit. Each batch gives new values to `inputs`.
    """
    stage_of = {
        op: bisect.bisect(starts, place) - 1
        for place, unit in enumerate(units_of(program))
        for op in unit.forward + unit.others
    }
    builder = _Builder(program, stage_of, inputs)
    for item in program.body:
        builder.add(item)
    return builder.program()


class _Builder:
    def __init__(
        self, program: Program, stage_of: dict[Op, int], inputs: Collection[Buffer]
    ) -> None:
        self._program, self._stage_of = program, dict(stage_of)
        self._body: list[Item] = []
        self._homes: dict[Buffer, int] = {}
        self._copies: dict[Buffer, dict[int, Buffer]] = {}
        """For a buffer, what holds its present values on each stage that has them."""
        self._added: list[Buffer] = []
        self._stage = 0
        """How far the forward pass has come."""
        written = {buffer for use in uses(program.body) for buffer in use.writes}
        self._weights = {b for b in program.buffers if b.is_resident} - written - set(inputs)
        forward = (op for op in program.runs if pass_of(op) == "forward")
        self._last_needed = {buffer: stage_of[op] for op in forward for buffer in op.reads}

    def add(self, item: Item) -> None:
        for op, _ in runs_of([item]):
            while self._stage < self._stage_of[op] and pass_of(op) == "forward":
                self._hand_on()
            for buffer in op.buffers:
                self._homes.setdefault(buffer, self._stage_of[op])
        self._body.append(self._reading_at_hand(item) if isinstance(item, Op) else item)
        for use in uses([item]):
            for buffer in use.writes:
                self._copies.pop(buffer, None)

    def program(self) -> Program:
        program = self._program
        program = attrs.evolve(
            program,
            body=tuple(self._body),
            is_pipeline=True,
            buffers=(*program.buffers, *self._added),
        )
        homes = dict.fromkeys(program.buffers, 0) | self._homes
        sites = [Site.of(program.target, (ipu,)) for ipu in range(program.target.ipus)]
        ops = {op: sites[stage] for op, stage in self._stage_of.items()}
        return moved(program, ops, {buffer: sites[stage] for buffer, stage in homes.items()})

    def _hand_on(self) -> None:
        """All that later stages need goes through the next, so that this one can take another batch."""
        here, self._stage = self._stage, self._stage + 1
        needed = (b for b in self._homes if self._last_needed.get(b, 0) > here)
        self._bring([b for b in needed if self._travels(b)], self._stage)

    def _reading_at_hand(self, op: Op) -> Op:
        stage = self._stage_of[op]
        lacking = [b for b in op.reads if b not in op.writes and stage not in self._held(b)]
        self._bring([b for b in lacking if self._travels(b)], stage)
        for buffer in self._weights.intersection(lacking):
            self._held(buffer)[stage] = self._twin(buffer, stage, buffer.kind)
        at_hand = {b: self._held(b).get(stage, b) for b in op.reads if b not in op.writes}
        views = {buffer: own.view for buffer, own in at_hand.items() if own is not buffer}
        op = Cloner(self._program, {}, views, {}).op(op)
        self._stage_of[op] = stage
        return op

    def _travels(self, buffer: Buffer) -> bool:
        """Weights do not, since each stage that reads them keeps its own."""
        return (buffer.is_resident or buffer.kind is Kind.RESULT) and buffer not in self._weights

    def _held(self, buffer: Buffer) -> dict[int, Buffer]:
        return self._copies.setdefault(buffer, {self._homes.get(buffer, 0): buffer})

    def _bring(self, buffers: Iterable[Buffer], stage: int) -> None:
        """One step copies them, each from the nearest stage that has it."""
        sources, twins = [], []
        for buffer in (b for b in buffers if b.size and stage not in self._held(b)):
            held = self._held(buffer)
            sources.append(held[min(held, key=lambda other: abs(other - stage))])
            twins.append(held.setdefault(stage, self._twin(sources[-1], stage, Kind.RESULT)))
        if sources:
            read, written = (
                tuple(Operand(b.view, b.dtype) for b in side) for side in (sources, twins)
            )
            copy = Op(Copy(), read, written, f"to stage {stage}", (HANDOVER,), ("pipeline", "copy"))
            self._stage_of[copy] = stage
            self._body.append(copy)

    def _twin(self, buffer: Buffer, stage: int, kind: Kind) -> Buffer:
        """It lies on another stage's tiles as the buffer does on its own."""
        is_planned = kind is not Kind.RESULT and self._program.is_planned(buffer)
        rule = Planned() if is_planned else Follow(buffer.view)
        twin = Buffer(kind, buffer.name, buffer.shape, buffer.dtype, rule)
        self._homes[twin] = stage
        self._added.append(twin)
        return twin
