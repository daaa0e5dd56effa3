"""`tilepad validate`."""

import json

import attrs
import click

from tilepad import validation


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with workloads and sources.")
def validate(as_json: bool) -> None:
    """Rebuild published IPU measurements, and print them beside the simulated figures."""
    accuracy = validation.validate(progress=True)
    if as_json:
        rows = [{**attrs.asdict(row), "error": row.error} for row in accuracy.rows]
        click.echo(json.dumps(rows, indent=2))
    else:
        click.echo(accuracy)
