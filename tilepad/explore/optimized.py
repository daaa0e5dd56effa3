"""The result of a search, in terms that users can read and save."""

import collections
import contextlib

import attrs

from tilepad.errors import LimitError, MappingError
from tilepad.explore.comparison import Comparison
from tilepad.explore.jobs import Ending
from tilepad.explore.saved import save_mappings
from tilepad.explore.saved.values import without_like
from tilepad.explore.scoring import Trial
from tilepad.explore.storages import storage_in, stored_like
from tilepad.graph import Tensor, recorder_of
from tilepad.mapping import Blocks, Linear, MappingMethod, Stored, Strategy, TileMapping
from tilepad.mapping.assemble import find_grid
from tilepad.mapping.forms import MappingLike
from tilepad.planning.placement import Placement
from tilepad.program import buffers_of
from tilepad.report.explorer.page import Explorable, Page
from tilepad.report.files import PathLike
from tilepad.report.profile import Profile
from tilepad.report.tables import Table, Tabular
from tilepad.views.nodes import Shape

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


def in_plain_terms(trial: Trial) -> dict[Tensor, MappingLike]:
    """A trial's mappings: with each `Like` a snapshot, so that they can be saved; and unless there
    are many, with a stock strategy for each snapshot that one would give."""
    found = {x: without_like(m, x, trial.placement) for x, m in trial.mappings.items()}
    if len(found) > _MOST_SPELT_OUT or trial.placement is not trial.given or trial.given.is_split:
        return found
    return {
        x: _as_stock(x, m, trial.given) if isinstance(m, TileMapping) else m
        for x, m in found.items()
    }


def _describe(mapping: object) -> str:
    if isinstance(mapping, TileMapping):
        return f"{_cut_of(mapping)}: {mapping.describe()}"
    if isinstance(mapping, Stored) and isinstance(tiles := mapping.mapping, TileMapping):
        return str(mapping).replace(repr(tiles), _cut_of(tiles))
    return str(mapping).replace("Blocks(grid=None)", "Blocks()")


def _cut_of(snapshot: TileMapping) -> str:
    grid = _grid_of(snapshot)
    return f"a grid of {' x '.join(map(str, grid))}" if grid else "a mapping of its own"


def _grid_of(snapshot: TileMapping) -> Shape | None:
    """Into how many parts it cuts each axis, if it is a grid of one block a tile."""
    layout, shape = snapshot.layout, snapshot.shape
    if len(layout.tiles) > snapshot.num_tiles or not shape or 0 in shape:
        return None
    grid = find_grid(shape, [layout.flat_cells()], int(layout.tiles.max()))
    return tuple(len(cuts) - 1 for cuts in grid.cuts) if grid else None


def _as_stock(x: Tensor, snapshot: TileMapping, placement: Placement) -> MappingLike:
    """`Blocks` or `Linear`, with its storage, if that lays a whole tensor out as the snapshot does."""
    if x not in recorder_of(x.graph).declared or not x.size:
        return snapshot
    storage, site = storage_in(placement, x), placement.program.site_of(*buffers_of(x))
    options: list[Strategy] = [Linear()]
    if grid := _grid_of(snapshot):
        options.append(Blocks(grid))
    for mapping in (stored_like(storage, strategy) for strategy in options):
        with contextlib.suppress(MappingError, LimitError):
            if site.place(mapping, x.view, x.dtype, x.label).digest == snapshot.layout.digest:
                return mapping  # type: ignore[no-any-return]
    return snapshot
