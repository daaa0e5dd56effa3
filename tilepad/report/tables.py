"""Tables that read the same in a terminal and in a notebook. Their cells are only ever text."""

import abc
import html
import io
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs

from tilepad.extras import needs_extra

if TYPE_CHECKING:
    from pandas import DataFrame

# One line under the headers, in ASCII, which prints in any encoding.
_RULES = "\n".join(["    ", "    ", " -- ", *["    "] * 5])


@attrs.frozen
class Table:
    headers: Sequence[str]
    """Empty for a list of labelled facts."""
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """How many columns, from the first, are set to the left. The rest hold numbers."""

    def to_text(self) -> str:
        from rich.box import Box  # Only now, to keep `import tilepad` quick.
        from rich.console import Console
        from rich.table import Table as RichTable
        from rich.text import Text

        table = RichTable(
            box=Box(_RULES, ascii=True),
            show_header=bool(self.headers),
            show_edge=False,
            pad_edge=False,
        )
        for i, header in enumerate(self.headers):
            table.add_column(Text(header), justify="left" if i < self.text_columns else "right")
        for row in self.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        out = io.StringIO()
        Console(file=out, width=10_000, color_system=None, force_jupyter=False).print(table)
        return "\n".join(line.rstrip() for line in out.getvalue().splitlines())

    def to_html(self) -> str:
        head = f"<thead>{self._html_row('th', self.headers)}</thead>" if self.headers else ""
        body = "".join(self._html_row("td", row) for row in self.rows)
        # The classes keep Jupyter from reading a name between two dollar signs as TeX.
        return f'<table class="tex2jax_ignore mathjax_ignore">{head}<tbody>{body}</tbody></table>'

    def _html_row(self, tag: str, cells: Sequence[str]) -> str:
        sides = ["left" if i < self.text_columns else "right" for i in range(len(cells))]
        parts = (
            f'<{tag} style="text-align:{side}">{html.escape(printable(cell))}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(parts)}</tr>"


class Tabular(abc.ABC):
    """Something that shows itself as tables, in a terminal and in a notebook."""

    __slots__ = ()

    @abc.abstractmethod
    def tables(self) -> list[Table]:
        """Give what it prints.

        Returns
        -------
        list of Table
            Each has `headers` and `rows` of text, and the methods `to_text` and `to_html`.
        """

    def __repr__(self) -> str:
        return "\n\n".join(table.to_text() for table in self.tables())

    def _repr_html_(self) -> str:
        return "".join(table.to_html() for table in self.tables())


class Paragraphs(str):
    """A string that a notebook shows as lines of text, not in quotes."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def to_frame(rows_or_columns: list[dict[str, Any]] | dict[str, Any]) -> "DataFrame":
    with needs_extra("notebook"):
        import pandas
    return pandas.DataFrame(rows_or_columns)


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot drive a terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def format_bytes(count: float) -> str:
    return _scaled(count, {"B": 1, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12})


def format_seconds(seconds: float) -> str:
    return _scaled(seconds, {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1})


def format_share(part: float, whole: float) -> str:
    return f"{part / whole if whole else 0:z.0%}"


def format_ratio(ratio: float) -> str:
    """With two decimals, or as many more as show two figures."""
    decimals = 1 - math.floor(math.log10(ratio)) if 0 < ratio < 0.1 else 2
    return f"{ratio:,.{decimals}f}x"


def _scaled(amount: float, units: dict[str, float]) -> str:
    """Three significant figures, in the smallest unit that keeps the number under 1000."""
    for unit, size in units.items():
        if amount / size < 999.5:
            return f"{amount / size:.3g} {unit}"
    return f"{amount / size:,.0f} {unit}"
