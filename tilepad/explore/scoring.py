"""Costing many mappings of one graph, each time only where they differ from the best so far."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

import tilepad_simulator as simulator
from tilepad.compiler.lowering import Books, Lowering
from tilepad.compiler.memory import analyse_memory
from tilepad.compiler.selection import select
from tilepad.graph import Graph, Tensor
from tilepad.graph.buffer import Buffer, Kind
from tilepad.graph.placement import Placement
from tilepad.graph.program import Loop, Node, buffers_of, with_runs
from tilepad.mapping.forms import MappingLike
from tilepad.views.boxes import Ints

Mappings = Mapping[Tensor, MappingLike]

# Effort is counted, and never timed, so that a search does not depend on the machine. These weights
# are a least-squares fit to seconds on the graphs of benchmarks/optimize.py.
_EFFORT_A_TRIAL, _EFFORT_AN_OP, _EFFORT_A_STEP, _EFFORT_A_TILE = 8e-4, 2e-5, 1e-3, 7e-7
_EFFORT_A_BOX, _EFFORT_A_FRAGMENT, _EFFORT_A_BYTE, _EFFORT_A_CELL = 1.1e-7, 2e-9, 5e-11, 2e-7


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
    cycles_by_op: dict[Node, int]
    peak_bytes: Ints


class _OpCost(NamedTuple):
    cycles: int
    books: Books


class Scorer:
    """Keeps the best of the mappings that it is offered, and holds `fixed` where it is."""

    def __init__(self, graph: Graph, fixed: Sequence[Tensor]) -> None:
        self.effort = 0.0
        self._selection, self._as_mapped = select(graph, None), graph.placement()
        self._runs = dict(with_runs(graph.program))
        self._touched = {op: _on_tiles(*op.inputs, *op.outputs) for op in self._runs}
        self._fixed = {x: buffers for x in fixed if (buffers := _on_tiles(x))}
        self._costs: dict[Hashable, _OpCost] = {}
        self.best = self._trial({}, self._as_mapped, self._cycles_by_op(self._as_mapped))

    def offer_afresh(self, mappings: Mappings) -> Trial:
        """Try the graph as it is mapped, with `mappings`."""
        mappings, placement = self._changed({}, self._as_mapped, mappings)
        return self._trial_kept(mappings, placement, self._cycles_by_op(placement))

    def offer(self, changes: Mappings) -> int:
        """Try the best so far, with `changes`. Returns its cycles."""
        mappings, placement = self._changed(self.best.mappings, self.best.placement, changes)
        cycles_by_op = self._cycles_by_op(placement)
        cycles = sum(cycles_by_op.values())
        if Score(0, cycles) < self.best.score:  # Else its memory cannot matter.
            self._trial_kept(mappings, placement, cycles_by_op)
        return cycles

    def _changed(
        self, mappings: Mappings, placement: Placement, changes: Mappings
    ) -> tuple[Mappings, Placement]:
        """Make changes, and then put back any fixed elements that they carried along."""
        while changes:
            # The changes go last, so that they win wherever two views share elements.
            mappings = {**{x: m for x, m in mappings.items() if x not in changes}, **changes}
            placement = placement.changed(changes)
            moved = (x for x in self._fixed if self._has_moved(x, placement))
            changes = {x: self._as_mapped.snapshot(x.view, settled=False) for x in moved}
        return mappings, placement

    def _has_moved(self, x: Tensor, now: Placement) -> bool:
        was = self._as_mapped
        if all(now.layout(buffer).digest == was.layout(buffer).digest for buffer in self._fixed[x]):
            return False
        return now.layout_of_view(x.view).digest != was.layout_of_view(x.view).digest

    def _trial_kept(
        self, mappings: Mappings, placement: Placement, cycles_by_op: dict[Node, int]
    ) -> Trial:
        trial = self._trial(mappings, placement, cycles_by_op)
        if trial.score < self.best.score:
            self.best = trial
        return trial

    def _trial(
        self, mappings: Mappings, placement: Placement, cycles_by_op: dict[Node, int]
    ) -> Trial:
        books = Books()
        self._enter(self._selection.program, placement, books)
        peak_bytes = analyse_memory(self._selection, placement, books).peak_bytes
        excess = np.maximum(peak_bytes - placement.target.bytes_per_tile, 0).sum()
        score = Score(int(excess), sum(cycles_by_op.values()))
        return Trial(mappings, placement, score, cycles_by_op, peak_bytes)

    def _enter(self, program: Sequence[Node | Loop], placement: Placement, books: Books) -> None:
        """Fill in the books from the ops' remembered costs."""
        for item in program:
            if isinstance(item, Node):
                own = self._cost(item, placement).books
                books.records += own.records
                books.code_bytes += own.code_bytes
            elif item.count:
                with books.loop():
                    self._enter(item.body, placement, books)

    def _cycles_by_op(self, placement: Placement) -> dict[Node, int]:
        self.effort += _EFFORT_A_TRIAL + _EFFORT_AN_OP * len(self._runs)
        return {op: runs * self._cost(op, placement).cycles for op, runs in self._runs.items()}

    def _cost(self, op: Node, placement: Placement) -> _OpCost:
        layouts = {buffer: placement.layout(buffer) for buffer in self._touched[op]}
        key = op, *((layout.digest, placement.is_planned(b)) for b, layout in layouts.items())
        if key not in self._costs:
            target, lowering = placement.target, Lowering(placement)
            cycles = simulator.run(target, lowering.steps([op])).cycles
            self._costs[key] = _OpCost(cycles, lowering.books)
            self.effort += (
                len(lowering.books.records) * (_EFFORT_A_STEP + _EFFORT_A_TILE * target.num_tiles)
                + _EFFORT_A_BOX * lowering.boxes_counted
                + _EFFORT_A_FRAGMENT * lowering.fragments
                + _EFFORT_A_BYTE * int(lowering.bytes_received.sum())
                + _EFFORT_A_CELL * sum(len(layout.tiles) for layout in layouts.values())
            )
        return self._costs[key]


def _on_tiles(*tensors: Tensor) -> list[Buffer]:
    return [buffer for buffer in buffers_of(*tensors) if buffer.kind is not Kind.HOST]
