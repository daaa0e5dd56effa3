"""`optimize`: a search of a graph's mappings."""

import contextlib
import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

import attrs

from tilepad.api.simulation import check_graph, simulate
from tilepad.compiler.selection import as_outputs
from tilepad.errors import ArgumentTypeError, LimitError, MappingError, TileMemoryError
from tilepad.explore import bounds
from tilepad.explore.comparison import Comparison
from tilepad.explore.moves import Moves
from tilepad.explore.saved import save_mappings
from tilepad.explore.scoring import Mappings, Scorer, Trial
from tilepad.graph import Graph, Tensor
from tilepad.mapping import Like, MappingMethod, TileMapping
from tilepad.mapping.forms import MappingLike
from tilepad.report.files import PathLike
from tilepad.report.profile import Profile
from tilepad.report.progress import progress_bar
from tilepad.report.tables import Table, Tabular
from tilepad.views.spelling import as_int

_EFFORT_FOR_TWO_OPS = 4.0
_IDLE_ROUNDS = 3
_JUMPS = 100
_MOST_ROWS = 20


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Optimized(Tabular):
    """The best mappings that a search found. The graph itself is unchanged."""

    mappings: dict[Tensor, MappingLike]
    """To give to `simulate` or `run`."""
    profile: Profile
    baseline: Profile
    """The graph as it was mapped."""
    lower_bound: int
    """Cycles that no mapping can beat."""
    stopped: Literal["converged", "out of budget", "interrupted"]

    def save(self, path: PathLike) -> None:
        """Write the mappings as JSON, for `tp.load_mappings`."""
        save_mappings(path, self.mappings)

    def comparison(self) -> Comparison:
        return Comparison.ranked({"optimized": self.profile, "baseline": self.baseline})

    def tables(self) -> list[Table]:
        rows = [
            [f"padding of {t.name}" if isinstance(m, MappingMethod) else t.name, _describe(m)]
            for t, m in self.mappings.items()
        ]
        if len(rows) > _MOST_ROWS:
            rows[_MOST_ROWS:] = [[f"and {len(rows) - _MOST_ROWS:,} more", ""]]
        facts = [["Lower bound", f"{self.lower_bound:,} cycles"], ["Search", self.stopped]]
        changes = [Table(["Tensor", "mapping"], rows, 2)] if rows else []
        return [*self.comparison().tables(), Table([], facts, 2), *changes]


def optimize(
    graph: Graph,
    *,
    fixed: Iterable[Tensor] | Tensor = (),
    seed: int = 0,
    effort: float = 1.0,
    progress: bool = True,
) -> Optimized:
    """Search the mappings of variables and results, and the placement of padding, for fewest cycles.

    The elements of `fixed` stay where they are. The result depends only on the graph, `seed` and
    `effort`, which scales the search's budget. Ctrl-C stops it with the best that it has found.
    If no mapping that it finds fits, it raises `TileMemoryError`.
    """
    check_graph(graph)
    fixed = as_outputs(fixed)
    graph.check_owns(*fixed)
    if not isinstance(effort, int | float) or not 0 < effort < math.inf or as_int(seed, "seed") < 0:
        raise ArgumentTypeError(
            f"effort must be above 0 and seed at least 0, not {effort!r}, {seed!r}"
        )
    moves = Moves(graph, fixed, seed)
    least, capacity = bounds.least_peak_bytes(graph, moves.fixed), graph.target.bytes_per_tile
    if least > capacity:
        raise TileMemoryError(
            f"no mapping can fit: some tile must hold at least {least:,} bytes, and a tile has "
            f"{capacity:,}. Use more IPUs, a narrower dtype, smaller tensors or fewer fixed ones"
        )
    baseline = simulate(graph, allow_overflow=True)
    budget = (
        effort * _EFFORT_FOR_TWO_OPS * math.sqrt(max(1, len(moves.ops) / 2) * graph.target.ipus)
    )
    with progress_bar("Optimizing", show=progress) as report:
        search = _Search(Scorer(graph), moves, budget, report)
        stopped = search.run()

    finalists: list[tuple[dict[Tensor, MappingLike], Profile]] = [({}, baseline)]
    for trial in search.finalists():
        mappings = _settled(trial)
        finalists.append((mappings, simulate(graph, mappings, allow_overflow=True)))
    mappings, profile = min(finalists, key=lambda pair: (not pair[1].fits, pair[1].cycles))
    if not profile.fits and stopped != "interrupted":
        why = (
            "ran out of budget, so raise effort="
            if stopped != "converged"
            else "ran out of things to try"
        )
        raise TileMemoryError(
            f"no mapping that fits was found, though none is ruled out: the search {why}. The "
            f"nearest needs {min(int(p.peak_bytes.max()) for _, p in finalists):,} bytes on a tile "
            f"of {capacity:,}, and the tensors alone need {least:,}"
        )
    bound = bounds.least_cycles(graph)
    return Optimized(
        mappings=mappings, profile=profile, baseline=baseline, lower_bound=bound, stopped=stopped
    )


class _Search:
    """Greedy descent from the best of the stock mappings."""

    def __init__(
        self, scorer: Scorer, moves: Moves, budget: float, report: Callable[[float, str], None]
    ) -> None:
        self.scorer, self.moves, self.budget, self.report = scorer, moves, budget, report
        self.best: list[Trial] = []
        """The best so far, once there is one."""
        self.stock: list[Trial] = []

    def run(self) -> Any:
        try:
            self._start()
            idle = 0
            while idle < _IDLE_ROUNDS:
                before = self.best[0]
                if not self._descend(self.moves.round(self.best)):
                    return "out of budget"
                if self.best[0] is before and not self._descend(self.moves.jumps(_JUMPS)):
                    return "out of budget"
                idle = idle + 1 if self.best[0] is before else 0
        except KeyboardInterrupt:
            return "interrupted"
        return "converged"

    def finalists(self) -> list[Trial]:
        """Scores leave out the overlap of IPUs, so on several a stock mapping may yet be best."""
        return self.best + (self.stock if self.scorer.graph.target.ipus > 1 else [])

    def _start(self) -> None:
        graph = self.scorer.graph
        # What is fixed must not be carried along by something that it follows.
        placement = graph.placement()
        pins: dict[Tensor, MappingLike] = {
            tensor: graph.get_tile_mapping(tensor)
            for tensor, buffer in graph.declared.items()
            if buffer in self.moves.fixed
            and any(given.follows for given in placement.assignments[buffer].history())
        }
        self.best[:] = [self.scorer.start(pins)]
        for mappings in self.moves.stock():
            with contextlib.suppress(LimitError):
                self.stock.append(self.scorer.start({**pins, **mappings}))
                self.best[:] = [min(self.best[0], self.stock[-1], key=lambda trial: trial.score)]
                self._report()

    def _descend(self, proposals: Iterable[Mappings]) -> bool:
        """Take each change that helps. Returns False if the budget ran out first."""
        for changes in proposals:
            if self.scorer.effort > self.budget:
                return False
            with contextlib.suppress(MappingError, LimitError):  # Such as a circle of Like.
                self.best[0] = self.scorer.improve(self.best[0], changes) or self.best[0]
            self._report()
        return True

    def _report(self) -> None:
        score = self.best[0].score
        note = "does not fit yet" if score.excess_bytes else f"{score.cycles:,} cycles"
        self.report(min(1, self.scorer.effort / self.budget), note)


def _settled(trial: Trial) -> dict[Tensor, MappingLike]:
    """A trial's mappings, with each `Like` a snapshot, so that they can be saved."""
    return {
        tensor: trial.placement.snapshot(mapping.tensor.view)
        if isinstance(mapping, Like)
        else mapping
        for tensor, mapping in trial.mappings.items()
    }


def _describe(mapping: object) -> str:
    return f"aligned: {mapping.describe()}" if isinstance(mapping, TileMapping) else str(mapping)
