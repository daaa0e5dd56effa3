"""One graph under several mappings, side by side."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from tilepad.api.simulation import simulate
from tilepad.errors import ArgumentTypeError, LabelError
from tilepad.graph import Graph, Tensor
from tilepad.graph.checks import as_tensors
from tilepad.mapping.forms import MappingLike
from tilepad.report.differences import clocks_differ
from tilepad.report.explorer.page import Explorable, Page
from tilepad.report.profile import Profile
from tilepad.report.step import PHASES
from tilepad.report.tables import (
    Table,
    Tabular,
    format_bytes,
    format_ratio,
    format_seconds,
    to_frame,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


@attrs.frozen(eq=False, repr=False)
class Comparison(Tabular, Explorable, Mapping[Any, Profile]):
    """Profiles by label, fastest first. Those that do not fit come last.

    `compare` makes one. It is a read-only dict, and prints as a table.
    """

    _profiles: dict[Any, Profile]

    @classmethod
    def ranked(cls, profiles: Mapping[Any, Profile]) -> "Comparison":
        """Rank any profiles by time, even those of different graphs or targets.

        Parameters
        ----------
        profiles
            `{label: profile}`, with at least one entry.

        Returns
        -------
        Comparison
            The same profiles, fastest first.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> y = tp.ops.copy(tp.pad(x, 1, "edge"), name="y")
        >>> tp.Comparison.ranked({"as built": tp.simulate(graph)}).best
        'as built'
        """
        if not profiles:
            raise ArgumentTypeError("there are no profiles to rank")
        return cls(dict(sorted(profiles.items(), key=lambda p: (not p[1].fits, p[1].seconds))))

    def __getitem__(self, label: Hashable) -> Profile:
        if not isinstance(label, Hashable) or label not in self._profiles:
            raise LabelError(f"no candidate is labelled {label!r}; the labels are {list(self)}")
        return self._profiles[label]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._profiles)

    def __len__(self) -> int:
        return len(self._profiles)

    @property
    def best(self) -> Any:
        """The label of the fastest candidate that fits, or None if none does."""
        return next((label for label, profile in self.items() if profile.fits), None)

    def records(self) -> list[dict[str, Any]]:
        """Give the table as plain numbers.

        Returns
        -------
        list of dict
            For each candidate, its `Profile.record`, its "label", and the "ratio" of its time to
            that of the first.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> y = tp.ops.copy(tp.pad(x, 1, "edge"), name="y")
        >>> tp.compare(graph, {"as built": None}).records()[0]["ratio"]
        1.0
        """
        best = next(iter(self.values())).seconds
        return [
            {"label": label, "ratio": profile.seconds / best if best else 1.0, **profile.record()}
            for label, profile in self.items()
        ]

    def to_pandas(self) -> "DataFrame":
        """Give the table to pandas.

        Returns
        -------
        pandas.DataFrame
            The `records`, indexed by label.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> y = tp.ops.copy(tp.pad(x, 1, "edge"), name="y")
        >>> list(tp.compare(graph, {"as built": None}).to_pandas().index)
        ['as built']
        """
        return to_frame(self.records()).set_index("label")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a bar for each candidate, split by phase.

        Parameters
        ----------
        ax
            The matplotlib axes to draw on; by default, those of a new figure.

        Returns
        -------
        Axes
            The axes that were drawn on.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> y = tp.ops.copy(tp.pad(x, 1, "edge"), name="y")
        >>> ax = tp.compare(graph, {"as built": None, "blocks": {x: tp.mapping.Blocks()}}).plot()
        """
        from tilepad.report.plots.comparisons import plot_ranking

        return plot_ranking(self, ax, is_timed=clocks_differ(self.values()))

    def explore(self, against: Any = None) -> Page:
        if against is None or isinstance(against, Explorable):
            return super().explore(against)
        return attrs.evolve(self._page(), against=self[against], against_label=str(against))

    def _page(self) -> Page:
        first, *others = self
        page = Page(self[first], str(first), tables=self.tables())
        if not others:
            return page
        return attrs.evolve(page, against=self[others[0]], against_label=str(others[0]))

    def tables(self) -> list[Table]:
        timed = ["time"] if clocks_differ(self.values()) else []
        rows = [
            [
                f"{record['label']}{'' if record['fits'] else ' (does not fit)'}",
                f"{record['cycles']:,}",
                *(format_seconds(record["seconds"]) for _ in timed),
                format_ratio(record["ratio"]),
                *(f"{record[f'{phase}_cycles']:,}" for phase in PHASES),
                format_bytes(record["bytes_received"]),
                format_bytes(record["peak_bytes"]),
                f"{record['balance']:.0%}",
            ]
            for record in self.records()
        ]
        return [
            Table(["", "cycles", *timed, "ratio", *PHASES, "moved", "peak tile", "balance"], rows)
        ]


def compare(
    graph: Graph,
    candidates: Mapping[Any, Mapping[Tensor, MappingLike] | None],
    *,
    outputs: Iterable[Tensor] | Tensor | None = None,
) -> Comparison:
    """Simulate one graph under several mappings.

    Parameters
    ----------
    graph
        The graph, which is left as it is.
    candidates
        `{label: {tensor: mapping}}`. None in place of the mappings means the graph's own.
    outputs
        As for `simulate`.

    Returns
    -------
    Comparison
        The profiles by label, fastest first. Those that do not fit come last.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable(10_000, mapping=tp.mapping.Blocks())
    >>> y = tp.ops.copy(x)
    >>> tp.compare(graph, {"one tile": {y: 0}, "in place": {y: tp.mapping.Like(x)}}).best
    'in place'
    """
    if not isinstance(candidates, Mapping) or not candidates:
        raise ArgumentTypeError(f"give at least one {{label: mappings}}, not {candidates!r}")
    outputs = None if outputs is None else as_tensors(outputs)
    profiles = {
        label: simulate(graph, mappings, outputs=outputs, allow_overflow=True)
        for label, mappings in candidates.items()
    }
    return Comparison.ranked(profiles)
