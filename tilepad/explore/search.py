"""`optimize`: a search of a graph's mappings."""

import math
import numbers
from collections.abc import Iterable, Mapping

from tilepad.api.simulation import simulate
from tilepad.errors import ArgumentTypeError, TileMemoryError
from tilepad.explore import bounds
from tilepad.explore.descent import Descent
from tilepad.explore.executors import ExecutorLike, as_executor
from tilepad.explore.optimized import Optimized, in_plain_terms
from tilepad.explore.saved import nameable
from tilepad.explore.savings import weigh
from tilepad.explore.scoring import Trial
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.graph.checks import as_tensors
from tilepad.mapping.forms import MappingLike
from tilepad.planning.io_tiles import arranged
from tilepad.planning.placement import Placement
from tilepad.planning.rounds import efforts_of_settling
from tilepad.program import Kind, buffers_of
from tilepad.report.profile import Profile
from tilepad.report.progress import progress_bar
from tilepad.views.boxes import covers
from tilepad.views.resolve import resolve_whole
from tilepad.views.spelling import as_int

_EFFORT_FOR_FEW_OPS, _FEW_KINDS, _EFFORT_FOR_A_NETWORK = 1.0, 4, 8.0
_ROUND_OPS_A_KIND = 6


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
    if isinstance(fixed, Mapping):
        raise ArgumentTypeError(
            "fixed lists tensors, which stay as the graph maps them; to hold one to another mapping, "
            "first give it that with graph.set_tile_mapping"
        )
    fixed = as_tensors(fixed)
    recorder.check_owns(*fixed)
    if (
        not isinstance(effort, numbers.Real)
        or not 0 < effort < math.inf
        or as_int(seed, "seed") < 0
    ):
        raise ArgumentTypeError(f"give effort > 0 and seed >= 0, not {effort!r} and {seed!r}")
    executor = as_executor(executor)
    whole = {b for x in fixed for b, boxes in resolve_whole(x.view) if covers(boxes, b.size)}
    fixed = [x for x in fixed if any(b.kind is not Kind.HOST for b in buffers_of(x))]
    program = recorder.placement().as_costed().program
    bounds.check_can_fit(recorder.placement(), whole)
    baseline = simulate(graph, allow_overflow=True)
    descent = None

    def simulated(trial: Trial) -> tuple[dict[Tensor, MappingLike], Profile]:
        mappings = nameable(in_plain_terms(trial), graph)
        return mappings, simulate(graph, mappings, allow_overflow=True)

    try:
        with progress_bar("Optimizing", show=progress) as report:
            descent = Descent(graph, fixed, whole, seed, executor)
            stopped = descent.run(float(effort) * _budget(recorder.placement()), report)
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


def _budget(placement: Placement) -> float:
    """It grows with the ops that are not like one another, and with rounds that are costed apart."""
    kinds = len({op.key for op in placement.as_costed().program.runs})
    kinds += len(efforts_of_settling(arranged(placement))) // _ROUND_OPS_A_KIND
    return min(_EFFORT_FOR_A_NETWORK, _EFFORT_FOR_FEW_OPS * max(1, kinds / _FEW_KINDS))
