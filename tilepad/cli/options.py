"""The options that the commands share, and acting on them."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import click

from tilepad.errors import TileMemoryError
from tilepad.report.files import write_text
from tilepad.report.page import page
from tilepad.report.profile import Profile
from tilepad.report.tables import Table

F = TypeVar("F", bound=Callable[..., Any])

_SHARED = [
    click.option(
        "--target", default="mk2", show_default=True, help="mk1, mk2, bow, c600 or FILE.toml"
    ),
    click.option("--ipus", type=int, help="How many IPUs, in place of the target's own number."),
    click.option("--optimize", is_flag=True, help="Search for better mappings."),
    click.option("--json", "as_json", is_flag=True, help="Print JSON in place of a table."),
    click.option("--html", metavar="FILE", help="Write a report of the best run."),
    click.option("--trace", metavar="FILE", help="Write a trace of the best run, for Perfetto."),
]


def shared_options(command: F) -> F:
    for option in reversed(_SHARED):
        command = option(command)
    return command


@contextlib.contextmanager
def unless_nothing_fits() -> Iterator[None]:
    """If a search finds nothing that fits, say so, and go on to the table of what does not."""
    try:
        yield
    except TileMemoryError as error:
        click.echo(f"The search failed: {error}", err=True)


def write_reports(
    profile: Profile, tables: list[Table], html: str | None, trace: str | None
) -> None:
    if html is not None:
        write_text(html, page(profile, *tables))
    if trace is not None:
        profile.save_trace(trace)
