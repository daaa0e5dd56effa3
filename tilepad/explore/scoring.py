"""Costing many mappings of one graph. `lower` remembers, so only what differs is counted."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from tilepad.compiler.lowering import StepMemory
from tilepad.compiler.memory import Memory
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.mapping.forms import MappingLike
from tilepad.planning.placement import Placement
from tilepad.program import Op
from tilepad.views.boxes import Ints

Mappings = Mapping[Tensor, MappingLike]

_EFFORT_A_TRIAL, _EFFORT_AN_OP = 8e-4, 4e-5  # See `Lowered.effort`.


class Score(NamedTuple):
    """Lower is better, and fitting comes first."""

    excess_bytes: int
    cycles: int
    """Of the ops one after another. On several IPUs, overlap can make the program shorter."""


@attrs.frozen(eq=False)
class Trial:
    mappings: Mappings
    placement: Placement
    score: Score
    cycles_by_op: dict[Op, int]
    peak_bytes: Ints


class Scorer:
    """Keeps the best of the mappings that it is offered, and holds `fixed` where it is."""

    def __init__(self, graph: Graph, fixed: Sequence[Tensor]) -> None:
        self.effort = 0.0
        self._recorder = recorder_of(graph)
        self._as_mapped = self._recorder.placement()
        self._fixed = {x: self._as_mapped.snapshot(x.view) for x in fixed}
        self._counted: set[Hashable] = set()
        self.best = self._trial({}, self._as_mapped, *self._costs(self._as_mapped))

    def offer_afresh(self, mappings: Mappings) -> Trial:
        """Try the graph as it is mapped, with `mappings`."""
        mappings, placement = self._changed({}, self._as_mapped, mappings)
        trial = self._trial(mappings, placement, *self._costs(placement))
        self.best = min(self.best, trial, key=lambda each: each.score)
        return trial

    def offer(self, changes: Mappings) -> int:
        """Try the best so far, with `changes`. Returns its cycles."""
        mappings, placement = self._changed(self.best.mappings, self.best.placement, changes)
        cycles_by_op, memory_by_op = self._costs(placement)
        cycles = sum(cycles_by_op.values())
        if Score(0, cycles) < self.best.score:  # Else its memory cannot matter.
            trial = self._trial(mappings, placement, cycles_by_op, memory_by_op)
            self.best = min(self.best, trial, key=lambda each: each.score)
        return cycles

    def _changed(
        self, mappings: Mappings, placement: Placement, changes: Mappings
    ) -> tuple[Mappings, Placement]:
        """Make changes, and then put back any fixed elements that they carried along."""
        unmoved = dict(self._fixed)  # What has been put back is a snapshot, and so stays.
        while changes:
            # The changes go last, so that they win wherever two views share elements.
            mappings = {**{x: m for x, m in mappings.items() if x not in changes}, **changes}
            placement = self._recorder.remapped(placement, changes)
            moved = [x for x, was in unmoved.items() if placement.snapshot(x.view) != was]
            changes = {x: unmoved.pop(x) for x in moved}
        return mappings, placement

    def _trial(
        self,
        mappings: Mappings,
        placement: Placement,
        cycles_by_op: dict[Op, int],
        memory_by_op: dict[Op, list[StepMemory]],
    ) -> Trial:
        peak_bytes = Memory.of(placement.program, memory_by_op, placement.layouts).peak_bytes()
        excess = np.maximum(peak_bytes - placement.target.bytes_per_tile, 0).sum()
        score = Score(int(excess), sum(cycles_by_op.values()))
        return Trial(mappings, placement, score, cycles_by_op, peak_bytes)

    def _costs(self, placement: Placement) -> tuple[dict[Op, int], dict[Op, list[StepMemory]]]:
        cycles, memory = {}, {}
        self.effort += _EFFORT_A_TRIAL + _EFFORT_AN_OP * len(placement.program.runs)
        for op, runs in placement.program.runs.items():
            lowered, choice = placement.lower(op), placement.choice(op)
            cycles[op], memory[op] = runs * lowered.cycles, [step.memory for step in lowered.steps]
            for key, effort in [(lowered.key, lowered.effort), *(choice.tried if choice else ())]:
                self.effort += 0 if key in self._counted else effort
                self._counted.add(key)
        return cycles, memory
