"""The published figures beside ours."""

import csv
import importlib.resources
import statistics
from collections.abc import Collection

import attrs

from tilepad.errors import InputError
from tilepad.report.progress import progress_bar
from tilepad.report.tables import Table, Tabular, format_share
from tilepad.validation.indexing import indexing_rows
from tilepad.validation.layers import layer_rows, step_costs
from tilepad.validation.workloads import NOT_REBUILT, predict
from tilepad_simulator import Target

ORIGINS = {"hardware": "Hardware", "ipumodel": "Vendor's model", "indexing": "Hardware's indexing"}
_OF_LAYERS = {"layers": "Layers' cycles", "layer memory": "Layers' memory"}
_NEAR = 0.35


@attrs.frozen(kw_only=True)
class Row:
    id: str
    chip: str
    kind: str
    value: float = attrs.field(converter=float)
    """As published, in `unit`."""
    unit: str
    origin: str
    role: str
    """"fit" if the row helped to set a constant or a formula, and "held out" if not."""
    caveat: str
    workload: str
    source: str
    predicted: float | None = None

    @property
    def error(self) -> float | None:
        """A wrong answer to whether something fits counts as 100%."""
        if self.predicted is None:
            return None
        return (
            self.predicted - self.value if self.unit == "fits" else self.predicted / self.value - 1
        )


@attrs.frozen(repr=False)
class Accuracy(Tabular):
    """The published figures beside ours, as `validate` gives them. It prints as tables."""

    rows: tuple[Row, ...]
    """Each has an `id`, `chip`, `kind`, `origin`, `role` and `source`, the published `value` in
    its `unit`, and our `predicted` one with its relative `error`: None if it was not rebuilt.
    """

    def median_error(self, **where: str) -> float:
        """Find the median size of the relative error, over the rows that were rebuilt.

        Parameters
        ----------
        **where
            Values that the rows' fields must have, as in `origin="hardware", role="held out"`.

        Returns
        -------
        float
            A fraction: 0.05 is 5%.
        """
        return statistics.median(self._errors(where))

    def tables(self) -> list[Table]:
        by_origin = [self._rows_table(*each) for each in (ORIGINS | _OF_LAYERS).items()]
        reasons = [(row.id, NOT_REBUILT[row.id]) for row in self.rows if row.predicted is None]
        tables = [*by_origin, Table(["Not rebuilt", "reason"], reasons, 2)]
        return [table for table in tables if table.rows] + self.summary()

    def summary(self) -> list[Table]:
        """Sum up the errors by kind.

        Returns
        -------
        list of Table
            `medians`, and then the layers' cycles and memory, with the held-out rows apart.
        """
        tables = [self.medians(), *(self._layers_table(*each) for each in _OF_LAYERS.items())]
        return [table for table in tables if table.rows]

    def medians(self) -> Table:
        """Sum up the errors.

        Returns
        -------
        Table
            The median and the worst error for each origin, for its held-out rows, and for each
            kind. The training steps of layers are left out.
        """
        groups = {}
        for origin, title in ORIGINS.items():
            groups[title] = {"origin": origin}
            groups[f"{title}, held out"] = {"origin": origin, "role": "held out"}
        groups |= {kind: {"kind": kind} for kind in self._kinds(*ORIGINS)}
        rows = [
            [title, str(len(errors)), f"{statistics.median(errors):.1%}", f"{max(errors):.1%}"]
            for title, where in groups.items()
            if (errors := self._errors(where))
        ]
        return Table(["Error", "rows", "median", "worst"], rows)

    def _layers_table(self, origin: str, title: str) -> Table:
        groups = {kind: {"kind": kind} for kind in self._kinds(origin)}
        parts = [{"origin": origin, "role": role} for role in ("fit", "held out")]
        rows = [
            [name, *(cell for part in parts for cell in _spread(self._errors(where | part)))]
            for name, where in (groups and groups | {"all": {}}).items()
        ]
        figures = "median", f"within {_NEAR:.0%}"
        return Table([title, "fit", *figures, "held out", *figures], rows)

    def _kinds(self, *origins: str) -> list[str]:
        return sorted({row.kind for row in self.rows if row.origin in origins})

    def _errors(self, where: dict[str, str]) -> list[float]:
        rows = (r for r in self.rows if all(getattr(r, k) == v for k, v in where.items()))
        return [abs(row.error) for row in rows if row.error is not None]

    def _rows_table(self, origin: str, title: str) -> Table:
        rows = [
            [r.id, r.role, r.caveat, r.unit, *map(_figure, (r.value, ours)), f"{r.error:+.1%}"]
            for r in self.rows
            if r.origin == origin and (ours := r.predicted) is not None
        ]
        headers = [title, "role", "caveat", "unit", "published", "simulated", "error"]
        return Table(headers, rows, text_columns=4)


def validate(kinds: Collection[str] = (), *, progress: bool = False) -> Accuracy:
    """Rebuild the published measurements that ship with the package.

    Parameters
    ----------
    kinds
        The kinds of row to rebuild, as the summary names them; by default all.
    progress
        Whether to show a bar.

    Returns
    -------
    Accuracy
    """
    text = importlib.resources.files(__package__).joinpath("measurements.csv").read_text("utf-8")
    published = [*csv.DictReader(text.splitlines()), *indexing_rows(), *layer_rows()]
    rows = [Row(**fields) for fields in published]  # type: ignore[arg-type]
    known, wanted = (
        sorted({row.kind for row in rows}),
        {kinds} if isinstance(kinds, str) else {*kinds},
    )
    if unknown := wanted.difference(known):
        raise InputError(
            f"no row is of the kind {min(unknown)!r}; the kinds are {', '.join(known)}"
        )
    rows = [row for row in rows if row.kind in wanted or not wanted]
    with progress_bar("Validating", show=progress) as report:
        for place, row in enumerate(rows):
            report(place / len(rows), row.id)
            rows[place] = row if row.id in NOT_REBUILT else _with_ours(row)
    return Accuracy(tuple(rows))


def _with_ours(row: Row) -> Row:
    target = Target.from_name(row.chip)
    if row.origin in _OF_LAYERS:
        return attrs.evolve(
            row, predicted=float(step_costs(target, row.kind, row.workload)[row.unit])
        )
    return attrs.evolve(row, predicted=float(predict(row.id, target)))


def _spread(errors: list[float]) -> list[str]:
    """How many rows there are, their median error, and the share of them that are near."""
    if not errors:
        return ["0", "", ""]
    near = sum(error <= _NEAR for error in errors)
    return [str(len(errors)), f"{statistics.median(errors):.1%}", format_share(near, len(errors))]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
