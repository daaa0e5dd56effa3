"""The published figures beside ours."""

import csv
import importlib.resources
import statistics

import attrs

from tilepad.report.progress import progress_bar
from tilepad.report.tables import Table, Tabular
from tilepad.validation.indexing import indexing_rows
from tilepad.validation.workloads import NOT_REBUILT, predict
from tilepad_simulator import Target

ORIGINS = {"hardware": "Hardware", "ipumodel": "Vendor's model", "indexing": "Hardware's indexing"}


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
        by_origin = [self._rows_table(origin) for origin in ORIGINS]
        reasons = [(row.id, NOT_REBUILT[row.id]) for row in self.rows if row.predicted is None]
        return [*by_origin, Table(["Not rebuilt", "reason"], reasons, 2), self.medians()]

    def medians(self) -> Table:
        """Sum up the errors.

        Returns
        -------
        Table
            The median and the worst error for each origin, for its held-out rows, and for each
            kind.
        """
        groups = {}
        for origin, title in ORIGINS.items():
            groups[title] = {"origin": origin}
            groups[f"{title}, held out"] = {"origin": origin, "role": "held out"}
        groups |= {kind: {"kind": kind} for kind in sorted({row.kind for row in self.rows})}
        rows = [
            [title, str(len(errors)), f"{statistics.median(errors):.1%}", f"{max(errors):.1%}"]
            for title, where in groups.items()
            if (errors := self._errors(where))
        ]
        return Table(["Error", "rows", "median", "worst"], rows)

    def _errors(self, where: dict[str, str]) -> list[float]:
        rows = (r for r in self.rows if all(getattr(r, k) == v for k, v in where.items()))
        return [abs(row.error) for row in rows if row.error is not None]

    def _rows_table(self, origin: str) -> Table:
        rows = [
            [r.id, r.role, r.caveat, r.unit, *map(_figure, (r.value, ours)), f"{r.error:+.1%}"]
            for r in self.rows
            if r.origin == origin and (ours := r.predicted) is not None
        ]
        headers = [ORIGINS[origin], "role", "caveat", "unit", "published", "simulated", "error"]
        return Table(headers, rows, text_columns=4)


def validate(*, progress: bool = False) -> Accuracy:
    """Rebuild every published measurement that ships with the package. `progress` shows a bar."""
    text = importlib.resources.files(__package__).joinpath("measurements.csv").read_text("utf-8")
    published = [*csv.DictReader(text.splitlines()), *indexing_rows()]
    rows = [Row(**fields) for fields in published]  # type: ignore[arg-type]
    with progress_bar("Validating", show=progress) as report:
        for place, row in enumerate(rows):
            report(place / len(rows), row.id)
            rows[place] = row if row.id in NOT_REBUILT else _with_ours(row)
    return Accuracy(tuple(rows))


def _with_ours(row: Row) -> Row:
    return attrs.evolve(row, predicted=float(predict(row.id, Target.from_name(row.chip))))


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
