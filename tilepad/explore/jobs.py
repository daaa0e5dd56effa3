"""One part of a search. It needs nothing from the others, so an executor may run it anywhere."""

import contextlib
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Literal, NamedTuple

import attrs

from tilepad.explore.dealing import Dealt
from tilepad.explore.excerpts import Excerpt
from tilepad.explore.families import FamilySearch
from tilepad.explore.proposals import Proposals
from tilepad.explore.scoring import Mappings, OutOfBudgetError, Scorer, Trial
from tilepad.explore.uses import Flow, sides_of, uses_of
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.mapping import MappingMethod, Planned, Stored, Strategy
from tilepad.mapping.forms import MappingLike
from tilepad.program import Buffer, Op, Program, buffers_of

Ending = Literal["converged", "out of budget", "interrupted"]
Moves = Literal["stock", "families", "ops", "polish"]

_FEW_TWINS = 8
"""More share a snapshot, since `Stored` would be placed again for each."""


class Outcome(NamedTuple):
    changes: Sequence[tuple[int, MappingLike]]
    """Each tensor is a place in `Job.tensors`, which is the same in every copy of the graph."""
    effort: float
    known: Collection[Hashable]
    stopped: Ending


@attrs.frozen(eq=False, kw_only=True)
class Job:
    graph: Graph
    program: Program
    """With the mappings to start from."""
    fixed: Sequence[Tensor]
    movable: Collection[Buffer]
    excerpt: Excerpt | None
    twins: Mapping[Tensor, Sequence[Tensor]]
    dealt: Dealt
    moves: Sequence[Moves]
    """What it tries, in turn. Each takes an even share of what is left of the budget."""
    budget: float
    seed: int
    known: Collection[Hashable]
    """See `Scorer.known`."""

    @property
    def tensors(self) -> list[Tensor]:
        recorder = recorder_of(self.graph)
        return [*recorder.declared, *(x for own in recorder.tensors_of.values() for x in own)]

    def run(self) -> Outcome:
        """On Ctrl-C, it gives the best that it has found."""
        program = self.excerpt.program if self.excerpt else self.program
        ops = self.excerpt.weights if self.excerpt else program.runs
        used = {buffer for op in ops for buffer in op.buffers}
        movable = used.intersection(self.movable) if self.excerpt else self.movable
        flow = Flow(self.graph, program, ops, movable, self.twins)
        own = {*flow.free.values(), *flow.padded}
        twins = {x: [t for t in self.twins[x] if t in own] for x in own if x in self.twins}
        start = recorder_of(self.graph).placing(program)
        scorer = Scorer(self.graph, self.fixed, start, self.excerpt, twins, self.known)
        stopped: Ending = "converged"
        try:
            for place, moves in enumerate(self.moves):
                share = (self.budget - scorer.effort) / (len(self.moves) - place)
                if not self._search(moves, flow, scorer, scorer.effort + share):
                    stopped = "out of budget"
        except KeyboardInterrupt:
            stopped = "interrupted"
        places = {x: place for place, x in enumerate(self.tensors)}
        changes = [(places[x], m) for x, m in self._portable(scorer.best).items() if x in places]
        return Outcome(changes, scorer.effort, scorer.known, stopped)

    def changes_of(self, outcome: Outcome) -> Mappings:
        """For the whole program: each twin takes the mapping too, unless it has its own."""
        tensors = self.tensors
        own = {tensors[place]: mapping for place, mapping in outcome.changes}
        return {twin: mapping for x, mapping in own.items() for twin in self.twins.get(x, ())} | own

    def _search(self, moves: Moves, flow: Flow, scorer: Scorer, budget: float) -> bool:
        """Whether it ends within the budget."""
        if moves != "families":
            scorer.budget, proposals = budget, Proposals(flow, scorer, self.dealt, self.seed)
            propose = {"stock": proposals.stock, "ops": proposals.ops, "polish": proposals.polish}
            with contextlib.suppress(OutOfBudgetError):
                propose[moves]()
                return True
            return False
        cycles = [
            1 + sum(scorer.best.cycles_by_op[use.op] for use in flow.touching(family))
            for family in flow.families
        ]
        left, ended = sum(cycles), 0
        for own, family in sorted(zip(cycles, flow.families, strict=True), key=lambda p: -p[0]):
            scorer.budget, left = scorer.effort + (budget - scorer.effort) * own / left, left - own
            with contextlib.suppress(OutOfBudgetError):
                FamilySearch(flow, family, scorer, self.dealt, self.seed).search()
                ended += 1
        return ended == len(cycles)

    def _portable(self, trial: Trial) -> dict[Tensor, MappingLike]:
        """A trial's mappings, with snapshots in the place of all that refers to views."""
        declared, found = recorder_of(self.graph).declared, dict[Tensor, MappingLike]()
        whole = {buffer: x for x, buffer in declared.items()}
        for x, mapping in trial.mappings.items():
            tiles = mapping.mapping if isinstance(mapping, Stored) else mapping
            is_slow = (
                self.excerpt and tiles is not mapping and len(self.twins.get(x, ())) > _FEW_TWINS
            )
            is_kept = isinstance(tiles, Planned) or (isinstance(tiles, Strategy) and not is_slow)
            if isinstance(mapping, MappingMethod) or (x in declared and is_kept):
                found[x] = mapping
            else:
                beneath = (buffer for buffer in buffers_of(x) if buffer in whole)
                found |= {whole[b]: trial.placement.snapshot(b.view) for b in beneath}
        return found


def twin_tensors(
    graph: Graph, ops: Collection[Op], twins: Mapping[Buffer, Sequence[Buffer]]
) -> dict[Tensor, list[Tensor]]:
    """The same twins, as tensors; and padded views whose buffers are all twins."""
    declared, groups = recorder_of(graph).declared, dict[object, dict[Tensor, None]]()
    for x, buffer in declared.items():
        groups.setdefault(twins.get(buffer, [buffer])[0], {})[x] = None
    for use in uses_of(graph, ops):
        for x in filter(sides_of, use.inputs):
            groups.setdefault(tuple(twins[b][0] for b in buffers_of(x)), {})[x] = None
    return {x: group for group in map(list, groups.values()) for x in group}
