"""Costing many mappings of one graph, each time only where they differ from the best so far."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import attrs
import numpy as np

import simulator
from tilepad.compiler.lowering import Lowering, StepRecord
from tilepad.compiler.memory import analyse_memory
from tilepad.compiler.selection import select
from tilepad.graph import Graph, Tensor
from tilepad.graph.buffer import Buffer, Kind
from tilepad.graph.placement import Placement
from tilepad.graph.program import buffers_of, nodes_of
from tilepad.mapping.forms import MappingLike
from tilepad.ops.base import Op
from tilepad.views.boxes import Ints

Mappings = Mapping[Tensor, MappingLike]

# Effort is counted, and never timed, so that a search does not depend on the machine. It is scaled
# to be about seconds.
_EFFORT_A_STEP, _EFFORT_A_TILE, _EFFORT_A_FRAGMENT, _EFFORT_A_CELL = 1e-3, 4e-6, 2e-8, 6e-7


class Score(NamedTuple):
    """Lower is better, and fitting comes first."""

    excess_bytes: int
    cycles: int
    """Of the ops one after another. On several IPUs, overlap can make the program shorter."""


class _OpCost(NamedTuple):
    cycles: int
    records: list[StepRecord]
    fragments: Ints | int


@attrs.frozen(eq=False)
class Trial:
    mappings: Mappings
    placement: Placement
    score: Score
    cycles_by_op: dict[Op, int]


class Scorer:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.selection = graph, select(graph, None)
        self.effort = 0.0
        self.ops_costed = 0
        self._touched = {
            op: [b for b in buffers_of(*op.inputs, *op.outputs) if b.kind is not Kind.HOST]
            for op in nodes_of(graph.program)
        }
        self._costs: dict[Hashable, _OpCost] = {}

    def start(self, mappings: Mappings) -> Trial:
        trial = self._try(mappings, self.graph.placement(mappings), None)
        assert trial is not None
        return trial

    def improve(self, best: Trial, changes: Mappings) -> Trial | None:
        """`best` with `changes`, if that is better."""
        # The changes go last, so that they win wherever two views share elements.
        mappings = {**{t: m for t, m in best.mappings.items() if t not in changes}, **changes}
        trial = self._try(mappings, best.placement.changed(changes), best.score)
        return trial if trial is not None and trial.score < best.score else None

    def cost(self, op: Op, placement: Placement) -> _OpCost:
        key = op, *(self._key(buffer, placement) for buffer in self._touched[op])
        if key not in self._costs:
            target, lowering = placement.target, Lowering(placement)
            cycles = simulator.run(target, lowering.steps([op])).cycles
            fragments = lowering.fragments if target.exchange_code_bytes else 0
            self._costs[key] = _OpCost(cycles, lowering.records, fragments)
            self.ops_costed += 1
            self.effort += len(lowering.records) * (
                _EFFORT_A_STEP + _EFFORT_A_TILE * target.num_tiles
            )
            self.effort += _EFFORT_A_FRAGMENT * int(lowering.fragments.sum())
            self.effort += _EFFORT_A_CELL * sum(
                len(placement.layout(b).tiles) for b in self._touched[op]
            )
        return self._costs[key]

    def _try(self, mappings: Mappings, placement: Placement, to_beat: Score | None) -> Trial | None:
        replay = _Replay(placement, self)
        for _ in replay.steps(self.selection.program):
            pass
        cycles = sum(replay.cycles_by_op.values())
        self.effort += _EFFORT_A_STEP * (0.3 + 0.02 * len(replay.cycles_by_op))
        if to_beat is not None and not to_beat.excess_bytes and cycles >= to_beat.cycles:
            return None  # No need to look at its memory.
        over = analyse_memory(self.selection, replay).peak_bytes - placement.target.bytes_per_tile
        score = Score(int(np.maximum(over, 0).sum()), cycles)
        return Trial(mappings, placement, score, replay.cycles_by_op)

    @staticmethod
    def _key(buffer: Buffer, placement: Placement) -> Hashable:
        return placement.layout(buffer).digest, placement.is_planned(buffer)


class _Replay(Lowering):
    """Keeps the books from remembered costs, and gives the machine nothing to run."""

    def __init__(self, placement: Placement, scorer: Scorer) -> None:
        super().__init__(placement)
        self.scorer = scorer
        self.cycles_by_op: dict[Op, int] = {}

    def op_steps(self, op: Op, runs: int) -> Iterator[simulator.Step]:
        cost = self.scorer.cost(op, self.placement)
        self.cycles_by_op[op] = runs * cost.cycles
        self.records += cost.records
        self.fragments += cost.fragments
        return iter(())
