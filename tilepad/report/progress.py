"""A progress bar, where somebody is there to see it."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


@contextlib.contextmanager
def progress_bar(title: str, *, show: bool = True) -> Iterator[Callable[[float, str], None]]:
    """Gives a function that takes the share done and a note. The bar goes when the block ends.

    It shows in a terminal, on standard error, and in a notebook that has ipywidgets.
    """
    console = Console(stderr=True)
    seen = importlib.util.find_spec("ipywidgets") if console.is_jupyter else console.is_terminal
    if not (show and seen):
        yield lambda share, note: None
        return
    notes = TextColumn("{task.fields[note]}", markup=False)
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), notes
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(title, total=1, note="")
        yield lambda share, note: progress.update(task, completed=share, note=note)
