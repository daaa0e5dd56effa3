"""The course of a search: which jobs it makes, and how it joins what they find.

1. The stock strategies, and on several IPUs some ways to deal the ops out.
2. A job for each family of tensors, which chooses their layouts together.
3. In a long program, a job for each few ops.
4. Changes to one op or tensor at a time, with what is left of the budget.

A job may cost only an excerpt. What it finds is kept if the whole program is then better.
"""

import collections
import contextlib
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Executor

from tilepad.errors import LimitError, MappingError
from tilepad.explore import bounds
from tilepad.explore.dealing import Deal, Dealt, Hand, deals, mappings_as_dealt
from tilepad.explore.excerpts import Likeness
from tilepad.explore.executors import outcomes
from tilepad.explore.jobs import Ending, Job, Moves, Outcome, twin_tensors
from tilepad.explore.proposals import Proposals
from tilepad.explore.scoring import Scorer, Trial
from tilepad.explore.uses import Flow
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.primitives.contraction import Contraction
from tilepad.program import Buffer, Op, buffers_of

FEW_OPS = 8
"""A program of no more is always costed whole. A longer one is cut into pieces of as many."""
_LEAST_EFFORT = 0.08
"""For the stock strategies, and again for the deals, however small the budget is."""
_WORTH_SEARCHING = 1.5
"""The best deal is searched further unless it takes this many times as long as none."""
_LEAST_BUDGET_SHARE = 1 / 24
"""Jobs that would get less of the budget are dropped, from the cheapest ops up."""


class Descent:
    """`best` is always a trial of the whole program."""

    def __init__(
        self,
        graph: Graph,
        fixed: Sequence[Tensor],
        unmovable: Collection[Buffer],
        seed: int,
        executor: Executor | None,
    ) -> None:
        self._graph, self._fixed, self._seed, self._executor = graph, fixed, seed, executor
        start = recorder_of(graph).placement()
        program = self._program = start.program
        used = (buffer for op in program.runs for buffer in op.buffers)
        self._movable = {b for b in (*program.buffers, *used) if b not in unmovable}
        self._is_long = len(program.runs) > FEW_OPS
        self._scorer = Scorer(graph, fixed, start)
        self._flow = Flow(graph, program, program.runs, self._movable)
        self._report: Callable[[], None] = lambda: None

    @property
    def best(self) -> Trial:
        return self._scorer.best

    def run(self, budget: float, report: Callable[[float, str], None]) -> Ending:
        def show() -> None:
            score = self.best.score
            note = "does not fit yet" if score.excess_bytes else f"{score.cycles:,} cycles"
            report(min(1, self._scorer.effort / budget), note)

        def left() -> float:
            return budget - self._scorer.effort

        self._report = show
        self._stock(max(_LEAST_EFFORT, budget / 16))
        starts, dealt = [(self.best, Dealt())], Dealt()
        starts += filter(None, [self._best_deal(max(_LEAST_EFFORT, budget / 5))])
        for place, (start, hands) in enumerate(sorted(starts, key=lambda pair: pair[0].score)):
            if self._structured(start, hands, left() / (len(starts) - place)) is self.best:
                dealt = hands
        return self._polish(dealt, left)

    def _stock(self, budget: float) -> None:
        scorer = self._scorer
        if self._is_long and not self.best.score.excess_bytes:
            like = self._likeness(self.best)
            job = self._job(self.best, like, self._movable, ["stock"], budget, Dealt())
            self._joined(self.best, [job])
            return
        for mappings in Proposals(self._flow, scorer, Dealt(), self._seed).stock_mappings():
            if scorer.effort < budget or self.best.score.excess_bytes:
                scorer.offer(mappings, scorer.start)
                self._report()

    def _deals(self, most_cycles: float) -> Iterator[Deal]:
        """Those that might take no more. A replica has none, since it is on one IPU."""
        program, best = self._program, self.best
        if (program.target.ipus == 1 and not program.fuses) or best.given.is_split:
            return
        cycles = {op: sum(map(best.cycles_by_op.__getitem__, op.recorded)) for op in program.runs}
        has_plans = any(isinstance(op.primitive, Contraction) for op in program.runs)
        for deal in deals(program, cycles):
            by_site = collections.defaultdict[Hand, dict[Op, int]](dict)
            for op, hand in deal.items():
                by_site[hand][op] = program.runs[op]
            floors = (bounds.one_after_another(runs, h.site.target) for h, runs in by_site.items())
            if len(by_site) == 1 and not has_plans:
                continue  # A family tries fewer IPUs for itself.
            if program.fuses or max(floors) <= most_cycles:
                yield deal

    def _best_deal(self, budget: float) -> tuple[Trial, Dealt] | None:
        """If it is worth searching from."""
        scorer, found, limit = (
            self._scorer,
            list[tuple[Trial, Dealt]](),
            self._scorer.effort + budget,
        )
        most_cycles = math.inf if self.best.score.excess_bytes else self.best.score.cycles
        for deal in self._deals(most_cycles):
            with contextlib.suppress(MappingError, LimitError):
                for mappings, dealt in mappings_as_dealt(self._flow, deal):
                    if trial := scorer.tried(mappings, scorer.start):
                        scorer.keep(trial)
                        found.append((trial, dealt))
                    if scorer.effort > limit:
                        break
            if scorer.effort > limit:
                break
            self._report()
        best = min(found, key=lambda pair: pair[0].score, default=None)
        return best if best and best[0].score.cycles <= _WORTH_SEARCHING * most_cycles else None

    def _structured(self, start: Trial, dealt: Dealt, budget: float) -> Trial:
        """Search families and then pieces from `start`. Part of the budget is left for polishing."""
        like, flow = self._likeness(start), self._flow
        is_cut = bool(like and len(like.weights) > FEW_OPS)
        parts: list[tuple[Collection[Buffer], Sequence[Moves]]] = [
            (self._with_padding(family), ["families"])
            for family in flow.families
            if not like or any(like.twins.get(b, [b])[0] is b for b in buffers_of(*family))
            if not is_cut or len(family) > FEW_OPS
        ]
        # A plan is seldom at its best on a grid, so it is first improved from where it is.
        plans = not is_cut and any(map(flow.can_be_planned, flow.free.values()))
        families = self._jobs(
            start, like, parts, dealt, budget * (0.2 if is_cut else 0.75 - plans / 4)
        )
        own = [self._job(start, like, self._movable, ["ops"], budget / 4, dealt)] if plans else []
        best = self._joined(start, families, own)
        if is_cut and (like := self._likeness(best)):
            parts = [
                (like.own_buffers(ops) & self._movable, ["ops", "families"])
                for ops in like.pieces(FEW_OPS)
            ]
            best = self._joined(best, self._jobs(best, like, parts, dealt, budget * 0.6))
        return best

    def _polish(self, dealt: Dealt, left: Callable[[], float]) -> Ending:
        if left() <= 0:
            return "out of budget"
        job = self._job(
            self.best,
            self._likeness(self.best),
            self._movable,
            ["polish"],
            left(),
            dealt,
            whole=True,
        )
        outcome = job.run()
        self._join(self.best, job, outcome)
        return outcome.stopped

    def _likeness(self, trial: Trial) -> Likeness | None:
        if not self._is_long:
            return None
        apart = set(buffers_of(*self._fixed))
        return Likeness.of(trial.given, apart, can_excerpt=not trial.score.excess_bytes)

    def _with_padding(self, family: Sequence[Tensor]) -> set[Buffer]:
        """A family's buffers, with the padding and the results of the ops that use them."""
        uses = self._flow.touching(family)
        others = (
            b
            for use in uses
            for b in (*use.op.writes, *use.op.reads)
            if b.nearest or b in use.op.writes
        )
        return {*buffers_of(*family), *others} & self._movable

    def _jobs(
        self,
        start: Trial,
        like: Likeness | None,
        parts: Sequence[tuple[Collection[Buffer], Sequence[Moves]]],
        dealt: Dealt,
        budget: float,
    ) -> list[Job]:
        """They share the budget as their ops share the cycles."""

        def cycles(ops: Collection[Op]) -> float:
            return sum(start.cycles_by_op[each] for op in ops for each in op.recorded)

        users = (
            [op for op in self._program.runs if not set(op.buffers).isdisjoint(own)]
            for own, _ in parts
        )
        weights = [1 + cycles(ops) for ops in users]
        least = min(_LEAST_BUDGET_SHARE * sum(weights), max(weights, default=0))
        total = sum(weight for weight in weights if weight >= least)
        return [
            self._job(start, like, own, moves, budget * weight / total, dealt)
            for (own, moves), weight in zip(parts, weights, strict=True)
            if weight >= least
        ]

    def _job(
        self,
        start: Trial,
        like: Likeness | None,
        movable: Collection[Buffer],
        moves: Sequence[Moves],
        budget: float,
        dealt: Dealt,
        *,
        whole: bool = False,
    ) -> Job:
        if like:
            movable = {twin for b in movable for twin in like.twins.get(b, [b])}
        return Job(
            graph=self._graph,
            program=start.given.program,
            fixed=self._fixed,
            movable=movable,
            excerpt=like.excerpt(like.users_of(movable)) if like and not whole else None,
            twins=twin_tensors(self._graph, self._program.runs, like.twins) if like else {},
            dealt=dealt,
            moves=moves,
            budget=budget,
            seed=self._seed,
            known=frozenset(self._scorer.known),
        )

    def _joined(self, start: Trial, jobs: Sequence[Job], rivals: Sequence[Job] = ()) -> Trial:
        """`start`, with the changes of each job that helps; or else with those of one of `rivals`."""
        best = start
        for job, outcome in self._outcomes([*jobs, *rivals]):
            found = self._join(start if job in rivals else best, job, outcome)
            best = min(best, found, key=lambda trial: trial.score)
        return best

    def _join(self, start: Trial, job: Job, outcome: Outcome) -> Trial:
        self._scorer.effort += outcome.effort
        self._scorer.learn(outcome.known)
        found = self._scorer.tried(job.changes_of(outcome), start) if outcome.changes else None
        self._scorer.keep(found)
        self._report()
        if outcome.stopped == "interrupted":
            raise KeyboardInterrupt
        return found or start

    def _outcomes(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Outcome]]:
        """In the order of the jobs, whichever ends first."""
        if self._executor is None:
            yield from ((job, job.run()) for job in jobs)
            return
        ended: dict[int, Outcome | Exception] = {}
        with contextlib.closing(outcomes(self._executor, Job.run, zip(jobs))) as each:
            for place, job in enumerate(jobs):
                while place not in ended:
                    ended.update([next(each)])
                if isinstance(outcome := ended[place], Exception):
                    raise outcome
                yield job, outcome
