"""A progress bar, where somebody is there to see it."""

import contextlib
import functools
import importlib.util
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


Report = Callable[[float, str], None]


@contextlib.contextmanager
def progress_bar(title: str, *, show: bool = True, after_seconds: float = 0) -> Iterator[Report]:
    """Gives a function that takes the share done and a note. The bar goes when the block ends.

    It shows in a terminal, on standard error, and in a notebook that has ipywidgets.
    """
    due = time.monotonic() + after_seconds
    with contextlib.ExitStack() as stack:
        bar = functools.cache(lambda: stack.enter_context(_bar(title)))
        if show and not after_seconds:
            bar()
        yield lambda share, note: bar()(share, note) if show and time.monotonic() >= due else None


@contextlib.contextmanager
def _bar(title: str) -> Iterator[Report]:
    if not (console := _console_in_view()):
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
