"""What every command does around its work."""

import functools
from typing import Any

import click

from tilepad.errors import TilepadError
from tilepad.jit import on_compile


class ReportingGroup(click.Group):
    """Turns errors into one line and a non-zero exit status, and says when it is compiling."""

    def invoke(self, ctx: click.Context) -> Any:
        notice = "Compiling tilepad's kernels. They are kept, so only a first run waits for this."
        try:
            with on_compile(functools.cache(lambda: click.echo(notice, err=True))):
                return super().invoke(ctx)
        except TilepadError as error:
            raise click.ClickException(str(error)) from error
