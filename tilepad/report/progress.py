"""A progress bar, where somebody is there to see it."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


@contextlib.contextmanager
def progress_bar(title: str, *, show: bool = True) -> Iterator[Callable[[float, str], None]]:
    """Gives a function that takes the share done and a note. The bar goes when the block ends.

    It shows in a terminal, on standard error, and in a notebook that has ipywidgets.
    """
    if not (show and (console := _console_in_view())):
        yield lambda share, note: None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    notes = TextColumn("{task.fields[note]}", markup=False)
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), notes
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(title, total=1, note="")
        yield lambda share, note: progress.update(task, completed=share, note=note)


def _console_in_view() -> "Console | None":
    from rich.console import Console  # Only now, to keep `import tilepad` quick.

    console = Console(stderr=True)
    seen = importlib.util.find_spec("ipywidgets") if console.is_jupyter else console.is_terminal
    return console if seen else None
