"""Costing many mappings of one graph. `lower` remembers, so only what differs is counted."""

import collections
import functools
import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from tilepad.compiler.lowering import Lowered
from tilepad.errors import LimitError, MappingError
from tilepad.explore.excerpts import Excerpt
from tilepad.explore.saved.values import without_like
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.mapping import Like, MappingMethod, Stored
from tilepad.mapping.forms import MappingLike
from tilepad.planning import compiling
from tilepad.planning.compiled import Compiled
from tilepad.planning.io_tiles import arranged, with_io_tiles
from tilepad.planning.placement import Placement
from tilepad.planning.rounds import efforts_of_settling
from tilepad.program import Buffer, Op, buffers_of
from tilepad.views.boxes import Ints, ints

Mappings = Mapping[Tensor, MappingLike]

# About the seconds that each takes: see `Lowered.effort`.
_EFFORT_A_TRIAL, _EFFORT_A_PLAN, _EFFORT_A_CHANGE = 6e-4, 3e-3, 1e-4
_EFFORT_AN_OP, _EFFORT_A_RUN_OP, _EFFORT_A_FUSED_OP = 1e-4, 3e-4, 4e-4
_EFFORT_A_PLANNED_TILE = 8e-6
_WITHOUT_GHOSTS = 0.5
"""The share of `Lowered.effort` that is counted, unless ghost cells have to be laid out too."""
_HOPELESS_FACTOR, _HOPELESS_SHARE, _OPS_TO_TELL = 1.25, 0.02, 6
"""A trial of an excerpt ends early once at least this many ops have taken this many times what they
took in the best, and have lost this share of its cycles."""


class OutOfBudgetError(Exception):
    pass


class Score(NamedTuple):
    """Lower is better, and fitting comes first."""

    excess_bytes: int
    cycles: int
    op_cycles: int = 0
    """Of the ops one after another. Where they overlap, a first gain may show only here."""


@attrs.frozen(eq=False, slots=False)
class Trial:
    mappings: Mappings
    given: Placement
    score: Score
    cycles_by_op: Mapping[Op, float]
    peak_bytes: Ints

    @functools.cached_property
    def placement(self) -> Placement:
        """Where everything is. `given` is from before any tiles were set aside for streams."""
        return with_io_tiles(self.given)


class _Costs(NamedTuple):
    compiled: Compiled | None
    """None for an excerpt, whose memory is not counted."""
    cycles: int
    op_cycles: int
    by_op: Mapping[Op, float]


class Scorer:
    """Keeps the best of the mappings that it is offered, and holds `fixed` where it is.

    It refuses to move a tensor off the IPUs that it was made on. Given an excerpt, it adds up the
    cycles of those ops, and leaves out fusing, overlap and memory.
    """

    def __init__(
        self,
        graph: Graph,
        fixed: Sequence[Tensor],
        start: Placement,
        excerpt: Excerpt | None = None,
        twins: Mapping[Tensor, Sequence[Tensor]] | None = None,
        known: Collection[Hashable] = (),
    ) -> None:
        self.effort, self.budget = 0.0, math.inf
        self._recorder, self._excerpt, self._twins = recorder_of(graph), excerpt, twins or {}
        self._fixed = {x: with_io_tiles(start).snapshot(x.view) for x in fixed}
        self.runs = excerpt.weights if excerpt else start.program.runs
        self._counted: set[Hashable] = set()
        self._known_before, self.known = known, set(known)
        """The ops and layouts that have been costed, in terms that hold in any process."""
        self.start = self.best = self._trial({}, start, self._costs(start))
        self.effort = 0.0

    def offer(self, changes: Mappings, base: Trial | None = None) -> float:
        """Try `base`, or else the best so far, with `changes`. Returns its cycles."""
        if self.effort > self.budget:
            raise OutOfBudgetError
        try:
            mappings, placement = self._changed(base or self.best, changes)
            costs = self._costs(placement, self.best)
        except (MappingError, LimitError):  # Such as a circle of Like.
            return math.inf
        if Score(0, costs.cycles, costs.op_cycles) < self.best.score:  # Else memory cannot matter.
            self.keep(self._trial(mappings, placement, costs))
        return costs.cycles

    def tried(self, changes: Mappings, base: Trial) -> Trial | None:
        """`base` with `changes`, unless they are refused. It is not kept, and has no budget."""
        try:
            mappings, placement = self._changed(base, changes)
            return self._trial(mappings, placement, self._costs(placement))
        except (MappingError, LimitError):
            return None

    def learn(self, known: Collection[Hashable]) -> None:
        """Take what another scorer has worked out as free."""
        self.known.update(known)
        self._known_before = frozenset(self.known)

    def keep(self, trial: Trial | None) -> None:
        if trial and trial.score < self.best.score:
            self.best = trial

    def _changed(self, base: Trial, changes: Mappings) -> tuple[Mappings, Placement]:
        """Make changes, and then put back any fixed elements that they carried along."""
        mappings, placement, changes = base.mappings, base.given, self._with_twins(changes)
        if self._recorder.carries:
            changes = self._standing_still(changes, placement)
        unmoved = dict(self._fixed)  # What has been put back is a snapshot, and so stays.
        self.effort += _EFFORT_A_TRIAL + _EFFORT_A_CHANGE * len(changes)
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

    def _standing_still(self, changes: Mappings, base: Placement) -> Mappings:
        """A `Like` could follow a carry from round to round. The search must return snapshots,
        which cannot; so those are what is costed."""
        placement = self._recorder.remapped(base, changes)
        return {x: without_like(mapping, x, placement) for x, mapping in changes.items()}

    def _with_twins(self, changes: Mappings) -> Mappings:
        """Twins take the mapping of the first of them that is given one, or else follow that one."""
        if not self._twins:
            return changes
        found, led = dict[Tensor, MappingLike](), set[Tensor]()
        for x, mapping in changes.items():
            if isinstance(mapping, MappingMethod):
                found |= dict.fromkeys([x, *self._twins.get(x, ())], mapping)
                continue
            beneath = [self._whole[b] for b in buffers_of(x) if b in self._whole]
            if not led.isdisjoint(beneath):
                continue
            found[x], tiles = mapping, mapping.mapping if isinstance(mapping, Stored) else mapping
            is_portable = x in self._recorder.declared and not isinstance(tiles, Like)
            for own in beneath:
                twins = (t for t in self._twins[own] if all(t is not each for each in beneath))
                followers = dict.fromkeys(twins, mapping if is_portable else Like(own))
                found |= followers
                led.update(followers)
        return found

    @functools.cached_property
    def _whole(self) -> dict[Buffer, Tensor]:
        declared = self._recorder.declared
        return {declared[x]: x for x in self._twins if x in declared}

    def _check_sites(self, buffers: Iterable[Buffer], placement: Placement) -> None:
        for buffer in buffers:
            site = self.start.given.program.site_of(buffer)
            layouts = (each.layouts([buffer])[buffer] for each in (self.start.given, placement))
            if not site.is_whole and site.holds(next(layouts)) and not site.holds(next(layouts)):
                raise MappingError(f"{buffer.label} must stay on IPUs {site.ipus}")

    def _trial(self, mappings: Mappings, placement: Placement, costs: _Costs) -> Trial:
        peak_bytes = costs.compiled.memory.peak_bytes if costs.compiled else ints(0)
        excess = np.maximum(peak_bytes - placement.target.bytes_per_tile, 0).sum()
        score = Score(int(excess), costs.cycles, costs.op_cycles)
        return Trial(mappings, placement, score, costs.by_op, peak_bytes)

    def _costs(self, placement: Placement, rival: Trial | None = None) -> _Costs:
        if self._excerpt:
            return self._costs_of_excerpt(self._excerpt, placement, rival)
        compiled = compiling.compiled(placement := arranged(placement))
        for key, effort in efforts_of_settling(placement):
            self.effort += _EFFORT_A_RUN_OP + _WITHOUT_GHOSTS * effort * (key not in self._counted)
            self._counted.add(key)
        program, by_op = compiled.program, collections.defaultdict[Op, float](float)
        an_op = _EFFORT_A_FUSED_OP if program.fuses else _EFFORT_AN_OP
        self.effort += an_op * len(compiled.placement.program.runs)
        steps = {op: compiled.lower(op) for op in program.runs}
        for op, lowered in (steps | (compiled.lowered or {})).items():
            self._count(op, lowered, compiled)
        for op, runs in program.runs.items():
            for each in op.recorded:
                by_op[each] += runs * steps[op].cycles / len(op.recorded)
        apart = sum(runs * steps[op].cycles for op, runs in program.runs.items())
        compiled, cycles = attrs.evolve(compiled, lowered=steps), apart
        if program.fuses or program.target.ipus > 1 or program.beside_io_tiles:
            self.effort += 0 if program.fuses else _EFFORT_A_RUN_OP * len(program.runs)
            cycles = round(compiled.period())
        return _Costs(compiled, cycles, apart, by_op)

    def _costs_of_excerpt(
        self, excerpt: Excerpt, placement: Placement, rival: Trial | None
    ) -> _Costs:
        by_op, cycles, rivals = collections.defaultdict[Op, float](float), 0, 0.0
        for count, (op, runs) in enumerate(excerpt.weights.items(), 1):
            self._count(op, lowered := placement.lower(op), Compiled(placement))
            self.effort += _EFFORT_AN_OP
            by_op[op], cycles = runs * lowered.cycles, cycles + runs * lowered.cycles
            rivals += rival.cycles_by_op[op] if rival else math.inf
            share = _HOPELESS_SHARE * rival.score.cycles if rival else 0
            if (
                rival
                and count >= _OPS_TO_TELL
                and cycles > max(_HOPELESS_FACTOR * rivals, rivals + share)
            ):
                cycles = math.ceil(rival.score.cycles * cycles / max(1, rivals))
                break
        return _Costs(None, cycles, cycles, by_op)

    def _count(self, op: Op, lowered: Lowered, compiled: Compiled) -> None:
        """The effort of what has not been worked out before."""
        choice, efforts = compiled.choice(op), {lowered.key: lowered.effort}
        if choice:
            screening = _EFFORT_A_PLAN + _EFFORT_A_PLANNED_TILE * lowered.target.num_tiles
            efforts |= {**dict(choice.tried), (lowered.key, choice.tried): screening}
        if fresh := {key: effort for key, effort in efforts.items() if key not in self._counted}:
            layouts = compiled.layouts(op.buffers).stored.values()
            name = op.name, len(efforts), *(layout.digest for layout in layouts)
            has_ghosts = any(each.storage and any(each.storage.halo) for each in layouts)
            share = 0 if name in self._known_before else 1 if has_ghosts else _WITHOUT_GHOSTS
            self.effort += share * sum(fresh.values())
            self._counted.update(fresh)
            self.known.add(name)
