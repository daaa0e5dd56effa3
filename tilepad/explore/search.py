"""`optimize`: a search of a graph's mappings."""

import collections
import math
from collections.abc import Iterable

import attrs

from tilepad.api.simulation import simulate
from tilepad.errors import ArgumentTypeError, TileMemoryError
from tilepad.explore import bounds
from tilepad.explore.candidates import as_stock, grid_of
from tilepad.explore.comparison import Comparison
from tilepad.explore.descent import Descent
from tilepad.explore.executors import ExecutorLike, as_executor
from tilepad.explore.jobs import Ending
from tilepad.explore.saved import nameable, save_mappings
from tilepad.explore.saved.values import without_like
from tilepad.explore.savings import weigh
from tilepad.explore.scoring import Trial
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.graph.tensor import as_tensors
from tilepad.mapping import MappingMethod, Stored, TileMapping
from tilepad.mapping.forms import MappingLike
from tilepad.program import Kind, Program, buffers_of
from tilepad.report.explorer.page import Explorable, Page
from tilepad.report.files import PathLike
from tilepad.report.profile import Profile
from tilepad.report.progress import progress_bar
from tilepad.report.tables import Table, Tabular
from tilepad.views.boxes import covers
from tilepad.views.resolve import resolve_whole
from tilepad.views.spelling import as_int

_EFFORT_FOR_FEW_OPS, _FEW_KINDS, _EFFORT_FOR_A_NETWORK = 1.3, 4, 13.0
_MOST_SPELT_OUT, _MOST_ROWS = 32, 20
_MOST_ALIKE = 4
"""If more tensors than this get one mapping, they are counted and not named."""


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Optimized(Tabular, Explorable):
    """The best mappings that a search found. The graph itself is unchanged."""

    mappings: dict[Tensor, MappingLike]
    """To give to `simulate` or `run`."""
    profile: Profile
    """The graph under `mappings`."""
    baseline: Profile
    """The graph as it was mapped."""
    savings: tuple[str, ...]
    """A sentence for each tensor that is stored anew: how, and what that alone saves."""
    lower_bound: int
    """Cycles that no mapping can beat."""
    stopped: Ending
    """Why the search ended: "converged", "out of budget" or "interrupted"."""

    def save(self, path: PathLike) -> None:
        """Write the mappings as JSON, for `tp.load_mappings`.

        Parameters
        ----------
        path
            The file to write, whole or not at all.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> y = tp.ops.copy(tp.pad(x, 1, "edge"), name="y")
        >>> tp.optimize(graph, effort=0.01).save("best.json")
        """
        save_mappings(path, self.mappings)

    def comparison(self) -> Comparison:
        """Set the result beside the graph as it was mapped.

        Returns
        -------
        Comparison
            Of the profiles "optimized" and "baseline".

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> y = tp.ops.copy(tp.pad(x, 1, "edge"), name="y")
        >>> sorted(tp.optimize(graph, effort=0.01).comparison())
        ['baseline', 'optimized']
        """
        return Comparison.ranked({"optimized": self.profile, "baseline": self.baseline})

    def tables(self) -> list[Table]:
        facts = [["Lower bound", f"{self.lower_bound:,} cycles"], ["Search", self.stopped]]
        return [*self.comparison().tables(), Table([], facts, 2), *tables_of_changes(self)]

    def _page(self) -> Page:
        return Page(self.profile, "optimized", self.baseline, "baseline", self.tables())


def tables_of_changes(found: Optimized) -> list[Table]:
    """The mappings that changed, and what each new storage saves."""
    by_mapping = collections.defaultdict(list)
    for tensor, mapping in found.mappings.items():
        whose = "padding of " if isinstance(mapping, MappingMethod) else ""
        by_mapping[whose, _describe(mapping)].append(tensor.name)
    rows = [
        [f"{whose}{name}", mapping]
        for (whose, mapping), names in by_mapping.items()
        for name in (names if len(names) <= _MOST_ALIKE else [f"{len(names):,} tensors"])
    ]
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS:] = [[f"and {len(rows) - _MOST_ROWS:,} more", ""]]
    tables = Table(["Tensor", "mapping"], rows, 2), Table([], [[s] for s in found.savings], 1)
    return [table for table in tables if table.rows]


def optimize(
    graph: Graph,
    *,
    fixed: Iterable[Tensor] | Tensor = (),
    seed: int = 0,
    effort: float = 1.0,
    executor: ExecutorLike | None = None,
    progress: bool = True,
) -> Optimized:
    """Search the mappings and storage of variables and results, and the placement of padding, for
    fewest cycles.

    The result depends only on the graph, `fixed`, `seed` and `effort`. Ctrl-C stops the search with
    the best that it has found.

    Parameters
    ----------
    graph
        The graph, which is left as it is.
    fixed
        Tensors or views whose elements stay on their tiles. A whole tensor keeps its storage too.
    seed
        Of the search's random choices.
    effort
        Scales the search's budget.
    executor
        A `concurrent.futures.Executor` or a Dask client, to share the work. If it has other
        processes, the graph must be picklable.
    progress
        Show a bar in a terminal or a notebook.

    Returns
    -------
    Optimized
        The best mappings found, with their profile and that of the graph as it was.

    Raises
    ------
    TileMemoryError
        If no mapping that it finds fits.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable((4, 6), name="x")
    >>> y = tp.ops.copy(tp.pad(x, 1, "edge"), name="y")
    >>> found = tp.optimize(graph, fixed=x, effort=0.01)
    >>> found.lower_bound <= found.profile.cycles <= found.baseline.cycles
    True
    >>> tp.simulate(graph, found.mappings) == found.profile
    True
    """
    recorder = recorder_of(graph)
    fixed = as_tensors(fixed)
    recorder.check_owns(*fixed)
    if not isinstance(effort, int | float) or not 0 < effort < math.inf or as_int(seed, "seed") < 0:
        raise ArgumentTypeError(f"give effort > 0 and seed >= 0, not {effort!r} and {seed!r}")
    executor = as_executor(executor)
    whole = {b for x in fixed for b, boxes in resolve_whole(x.view) if covers(boxes, b.size)}
    fixed = [x for x in fixed if any(b.kind is not Kind.HOST for b in buffers_of(x))]
    program = recorder.placement().as_costed().program
    bounds.check_can_fit(recorder.placement(), whole)
    baseline = simulate(graph, allow_overflow=True)
    descent = None

    def simulated(trial: Trial) -> tuple[dict[Tensor, MappingLike], Profile]:
        mappings = nameable(_in_plain_terms(trial), graph)
        return mappings, simulate(graph, mappings, allow_overflow=True)

    try:
        with progress_bar("Optimizing", show=progress) as report:
            descent = Descent(graph, fixed, whole, seed, executor)
            stopped = descent.run(effort * _budget(program), report)
        finalists = [simulated(descent.best)]
    except KeyboardInterrupt:
        stopped, finalists = "interrupted", [simulated(descent.best)] if descent else []
    finalists.insert(0, ({}, baseline))
    mappings, profile = min(finalists, key=lambda pair: (not pair[1].fits, pair[1].cycles))
    savings: list[str] = []
    try:
        if stopped != "interrupted":
            (mappings, profile), savings = weigh(graph, (mappings, profile), fixed)
    except KeyboardInterrupt:
        stopped = "interrupted"
    if not profile.fits and stopped != "interrupted":
        lack = "things to try" if stopped == "converged" else "budget, so raise effort="
        nearest = min(int(profile.peak_bytes.max()) for _, profile in finalists)
        raise TileMemoryError(
            f"no mapping that fits was found, though none is ruled out: the search ran out of {lack}. "
            f"The nearest needs {nearest:,} bytes on a tile of {graph.target.bytes_per_tile:,}"
        )
    bound = bounds.least_cycles(program)
    return Optimized(
        mappings=mappings,
        profile=profile,
        baseline=baseline,
        savings=tuple(savings),
        lower_bound=bound,
        stopped=stopped,
    )


def _budget(program: Program) -> float:
    """It grows with the ops that are not like one another."""
    kinds = len({op.key for op in program.runs})
    return min(_EFFORT_FOR_A_NETWORK, _EFFORT_FOR_FEW_OPS * max(1, kinds / _FEW_KINDS))


def _in_plain_terms(trial: Trial) -> dict[Tensor, MappingLike]:
    """A trial's mappings: with each `Like` a snapshot, so that they can be saved; and unless there
    are many, with a stock strategy for each snapshot that one would give."""
    found = {x: without_like(m, x, trial.placement) for x, m in trial.mappings.items()}
    if len(found) > _MOST_SPELT_OUT or trial.placement is not trial.given or trial.given.is_split:
        return found
    return {
        x: as_stock(x, m, trial.given) if isinstance(m, TileMapping) else m
        for x, m in found.items()
    }


def _describe(mapping: object) -> str:
    if isinstance(mapping, TileMapping):
        return f"{_cut_of(mapping)}: {mapping.describe()}"
    if isinstance(mapping, Stored) and isinstance(tiles := mapping.mapping, TileMapping):
        return str(mapping).replace(repr(tiles), _cut_of(tiles))
    return str(mapping).replace("Blocks(grid=None)", "Blocks()")


def _cut_of(snapshot: TileMapping) -> str:
    grid = grid_of(snapshot)
    return f"a grid of {' x '.join(map(str, grid))}" if grid else "a mapping of its own"
