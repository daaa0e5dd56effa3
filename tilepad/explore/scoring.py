"""Costing many mappings of one graph. `lower` remembers, so only what differs is counted."""

import collections
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from tilepad.errors import MappingError
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.mapping.forms import MappingLike
from tilepad.planning import compiling
from tilepad.planning.compiled import Compiled
from tilepad.planning.io_tiles import arranged, with_io_tiles
from tilepad.planning.placement import Placement
from tilepad.program import Buffer, Op, buffers_of
from tilepad.views.boxes import Ints

Mappings = Mapping[Tensor, MappingLike]

_EFFORT_A_TRIAL, _EFFORT_AN_OP, _EFFORT_A_FUSED_OP = 8e-4, 4e-5, 8e-4  # See `Lowered.effort`.
_EFFORT_A_RUN_OP = 3e-4


class Score(NamedTuple):
    """Lower is better, and fitting comes first."""

    excess_bytes: int
    cycles: int
    op_cycles: int = 0
    """Of the ops one after another. Where they overlap, a first gain may show only here."""


@attrs.frozen(eq=False)
class Trial:
    mappings: Mappings
    given: Placement
    score: Score
    cycles_by_op: Mapping[Op, float]
    peak_bytes: Ints

    @property
    def placement(self) -> Placement:
        """Where everything is. `given` is from before any tiles were set aside for streams."""
        return with_io_tiles(self.given)


class _Costs(NamedTuple):
    compiled: Compiled
    cycles: int
    op_cycles: int
    by_op: Mapping[Op, float]


class Scorer:
    """Keeps the best of the mappings that it is offered, and holds `fixed` where it is.

    It refuses to move a tensor off the IPUs that it was made on.
    """

    def __init__(self, graph: Graph, fixed: Sequence[Tensor]) -> None:
        self.effort = 0.0
        self._recorder = recorder_of(graph)
        self._as_mapped = self._recorder.placement()
        self._fixed = {x: with_io_tiles(self._as_mapped).snapshot(x.view) for x in fixed}
        self._counted: set[Hashable] = set()
        self.best = self._trial({}, self._as_mapped, self._costs(self._as_mapped))

    def offer_afresh(self, mappings: Mappings) -> Trial:
        """Try the graph as it is mapped, with `mappings`."""
        mappings, placement = self._changed({}, self._as_mapped, mappings)
        trial = self._trial(mappings, placement, self._costs(placement))
        self.best = min(self.best, trial, key=lambda each: each.score)
        return trial

    def offer(self, changes: Mappings) -> int:
        """Try the best so far, with `changes`. Returns its cycles."""
        mappings, placement = self._changed(self.best.mappings, self.best.given, changes)
        costs = self._costs(placement)
        if (
            Score(0, costs.cycles, costs.op_cycles) < self.best.score
        ):  # Else its memory cannot matter.
            trial = self._trial(mappings, placement, costs)
            self.best = min(self.best, trial, key=lambda each: each.score)
        return costs.cycles

    def _changed(
        self, mappings: Mappings, placement: Placement, changes: Mappings
    ) -> tuple[Mappings, Placement]:
        """Make changes, and then put back any fixed elements that they carried along."""
        unmoved = dict(self._fixed)  # What has been put back is a snapshot, and so stays.
        while changes:
            # The changes go last, so that they win wherever two views share elements.
            mappings = {**{x: m for x, m in mappings.items() if x not in changes}, **changes}
            placement = self._recorder.remapped(placement, changes)
            self._check_sites(buffers_of(*changes), placement)
            moved = [
                x for x, was in unmoved.items() if with_io_tiles(placement).snapshot(x.view) != was
            ]
            changes = {x: unmoved.pop(x) for x in moved}
        return mappings, placement

    def _check_sites(self, buffers: Iterable[Buffer], placement: Placement) -> None:
        for buffer in buffers:
            site = self._as_mapped.program.site_of(buffer)
            layouts = (each.layouts([buffer])[buffer] for each in (self._as_mapped, placement))
            if not site.is_whole and site.holds(next(layouts)) and not site.holds(next(layouts)):
                raise MappingError(f"{buffer.label} must stay on IPUs {site.ipus}")

    def _trial(self, mappings: Mappings, placement: Placement, costs: _Costs) -> Trial:
        peak_bytes = costs.compiled.memory.peak_bytes()
        excess = np.maximum(peak_bytes - placement.target.bytes_per_tile, 0).sum()
        return Trial(
            mappings,
            placement,
            Score(int(excess), costs.cycles, costs.op_cycles),
            costs.by_op,
            peak_bytes,
        )

    def _costs(self, placement: Placement) -> _Costs:
        compiled = compiling.compiled(arranged(placement))
        program, by_op = compiled.program, collections.defaultdict[Op, float](float)
        an_op = _EFFORT_A_FUSED_OP if program.fuses else _EFFORT_AN_OP
        self.effort += _EFFORT_A_TRIAL + an_op * len(compiled.placement.program.runs)
        steps = {op: compiled.lower(op) for op in program.runs}
        for op, lowered in (steps | (compiled.lowered or {})).items():
            choice = compiled.choice(op)
            for key, effort in [(lowered.key, lowered.effort), *(choice.tried if choice else ())]:
                self.effort += 0 if key in self._counted else effort
                self._counted.add(key)
        for op, runs in program.runs.items():
            for each in op.recorded:
                by_op[each] += runs * steps[op].cycles / len(op.recorded)
        apart = sum(runs * steps[op].cycles for op, runs in program.runs.items())
        compiled, cycles = attrs.evolve(compiled, lowered=steps), apart
        if program.fuses or program.target.ipus > 1 or program.beside_io_tiles:
            self.effort += 0 if program.fuses else _EFFORT_A_RUN_OP * len(program.runs)
            cycles = round(compiled.period())
        return _Costs(compiled, cycles, apart, by_op)
