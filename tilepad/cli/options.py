"""The options that the commands share, and acting on them."""

import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import attrs
import click

from tilepad.cli.parsing import is_target_file
from tilepad.errors import FileError, TileMemoryError
from tilepad.explore.optimized import Optimized
from tilepad.explore.search import optimize
from tilepad.graph import Graph
from tilepad.report.explorer.page import Page, save_page
from tilepad.report.files import PathLike

F = TypeVar("F", bound=Callable[..., Any])

_SHARED = [
    click.option(
        "--target", default="mk2", show_default=True, help="mk1, mk2, bow, c600 or FILE.toml"
    ),
    click.option("--ipus", type=int, help="How many IPUs, in place of the target's own number."),
    click.option("--optimize", is_flag=True, help="Search for better mappings."),
    click.option("--json", "as_json", is_flag=True, help="Print JSON in place of a table."),
    click.option("--html", metavar="FILE", help="Write the explorer's page for the best run."),
    click.option("--trace", metavar="FILE", help="Write a trace of the best run, for Perfetto."),
]


def shared_options(command: F) -> F:
    for option in reversed(_SHARED):
        command = option(command)
    return command


@attrs.frozen(kw_only=True)
class Options:
    """What was given for the shared options."""

    target: str
    ipus: int | None
    optimize: bool
    as_json: bool
    html: str | None
    trace: str | None

    def search(self, graph: Graph) -> Optimized | None:
        """If it finds nothing that fits, say so, and go on to the table of what does not."""
        try:
            return optimize(graph) if self.optimize else None
        except TileMemoryError as error:
            click.echo(f"The search failed: {error}", err=True)
            return None

    def check_reports(self, inputs: Iterable[PathLike] = ()) -> None:
        """Refuse a report that would overwrite an input, or the other report."""
        read = [*inputs, self.target] if is_target_file(self.target) else inputs
        taken = dict.fromkeys(read, "which this command reads")
        for flag, report in {"--html": self.html, "--trace": self.trace}.items():
            if report is None:
                continue
            for path, use in taken.items():
                if _overwrites(report, path):
                    raise FileError(
                        f"{flag} {report!r} would overwrite {str(path)!r}, {use}; name another file"
                    )
            taken[report] = f"which {flag} writes"

    def write_reports(self, page: Page) -> None:
        if self.html is not None:
            save_page(self.html, page)
        if self.trace is not None:
            page.profile.save_trace(self.trace)


def _overwrites(report: PathLike, other: PathLike) -> bool:
    """By any link or spelling. A pipe or a device, such as /dev/null, loses nothing."""
    try:
        report, other = os.path.realpath(report), os.path.realpath(other)
        return os.path.samefile(report, other) and os.path.isfile(report)
    except (OSError, ValueError):  # One is not there yet.
        return report == other
