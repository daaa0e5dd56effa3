"""`tilepad validate`."""

import json

import attrs
import click

from tilepad import validation


@click.command()
@click.option("--kind", "kinds", multiple=True, help="Rebuild only this kind of row. Repeatable.")
@click.option("--all", "every_row", is_flag=True, help="Print every row before the summary.")
@click.option("--json", "as_json", is_flag=True, help="Print every row as JSON, with its source.")
def validate(kinds: tuple[str, ...], every_row: bool, as_json: bool) -> None:
    """Rebuild published IPU measurements, and print how near the simulated figures come."""
    accuracy = validation.validate(kinds, progress=True)
    if as_json:
        rows = [{**attrs.asdict(row), "error": row.error} for row in accuracy.rows]
        click.echo(json.dumps(rows, indent=2))
    else:
        tables = accuracy.tables() if every_row else accuracy.summary()
        click.echo("\n\n".join(table.to_text() for table in tables))
