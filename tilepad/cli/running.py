"""What every command does around its work."""

from typing import Any

import click

from tilepad.compiler import counting
from tilepad.errors import TilepadError
from tilepad.jit import compile_elsewhere, on_first_compile


class ReportingGroup(click.Group):
    """Turns errors into one line and a non-zero exit status, and says when it is compiling."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with on_first_compile(_begin_compiling):
                return super().invoke(ctx)
        except TilepadError as error:
            raise click.ClickException(str(error)) from error


def _begin_compiling() -> None:
    notice = "Compiling tilepad's kernels. They are kept, so only a first run waits for this."
    click.echo(notice, err=True)
    # It takes as long as all the kernels that run before it, so it gets a core of its own.
    compile_elsewhere(counting.count, counting.count_nothing)
