"""`tilepad validate`."""

import json

import attrs
import click

from tilepad import validation


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with workloads and sources.")
def validate(as_json: bool) -> None:
    """Rebuild published IPU measurements, and print them beside the simulated figures."""
    accuracy = validation.validate()
    if as_json:
        click.echo(
            json.dumps([{**attrs.asdict(r), "error": r.error} for r in accuracy.rows], indent=2)
        )
    else:
        click.echo(accuracy)
