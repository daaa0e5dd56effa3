"""`tilepad pad`."""

import json
from collections.abc import Mapping
from typing import Any

import click

from tilepad import ops
from tilepad.api.padding import pad as pad_tensor
from tilepad.cli.options import Options, shared_options
from tilepad.cli.parsing import parse_order, parse_shape, parse_target, parse_widths
from tilepad.errors import PaddingError
from tilepad.explore.comparison import Comparison, compare
from tilepad.graph import Graph, Tensor
from tilepad.mapping import Blocks, Like, Linear, MappingMethod, Stored
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.grids import balanced_grid
from tilepad.padding.modes import VIEW_MODES, as_view_mode
from tilepad.report.tables import printable
from tilepad.views.nodes import Shape


@click.command()
@click.option("--shape", required=True, help="The input's shape, as in 1,64,224,224.")
@click.option(
    "--pad", "widths", required=True, help="One width an axis, or low:high. Negative ones crop."
)
@click.option("--mode", default="constant", show_default=True, help=", ".join(VIEW_MODES) + ".")
@click.option("--dtype", default="float16", show_default=True)
@click.option("--order", help="The axes in memory, from outermost to innermost, as in 0,2,3,1.")
@shared_options
def pad(shape: str, widths: str, mode: str, dtype: str, order: str | None, **shared: Any) -> None:
    """Cost a padded copy of a tensor under the stock mappings, best first."""
    options = Options(**shared)
    options.check_reports()
    graph = Graph(parse_target(options.target, options.ipus))
    mode, pairs = as_view_mode(mode), parse_widths(widths)
    x = graph.add_variable(parse_shape(shape), dtype, name="x")
    if len(pairs) != x.ndim:
        raise PaddingError(
            f"the shape {x.shape} has {x.ndim} axes, and --pad has {len(pairs)} entries; "
            "give one width, or low:high, for each axis"
        )
    axes = tuple(range(x.ndim)) if order is None else parse_order(order, x.ndim)
    graph.set_tile_mapping(x, Stored(order=axes))
    padded = pad_tensor(x, pairs, mode)
    y = ops.copy(padded, name="y", mapping=Stored(order=axes))
    comparison = compare(graph, _candidates(x, padded, y, axes, places_padding=mode == "constant"))
    if found := options.search(graph):
        comparison = Comparison.ranked({"optimized": found.profile, **comparison})
    options.write_reports(comparison.explore())

    if options.as_json:
        job = {"shape": x.shape, "pad": pairs, "mode": mode, "dtype": str(x.dtype), "order": axes}
        ranking = {"best": comparison.best, "candidates": comparison.records()}
        click.echo(json.dumps({**job, "target": graph.target.name, **ranking}, indent=2))
    else:
        stored = "" if order is None else f", both stored in the order {axes}"
        click.echo(f"{mode} pad of {x.dtype} x {x.shape}, copied to y {y.shape}{stored}")
        click.echo(f"Cycles simulated on {printable(str(graph.target))}\n\n{comparison}\n")
        labels = list(comparison)
        best, worst = (comparison[label].steps[0].explain() for label in (labels[0], labels[-1]))
        _, _, cause = best.partition("; ")
        click.echo(f"Best: {best}\nWorst: {worst.replace(cause, 'likewise') if cause else worst}")
        if mode == "constant":
            click.echo(_FILLS_NOTE)
    if comparison.best is None:
        raise click.ClickException("no stock mapping fits in the tiles' memory")


_FILLS_NOTE = (
    "Poplar can turn some copies of constants into fills: ZERO and EDGE show the cost when it "
    "does not, and LOCAL when it does."
)


def _candidates(
    x: Tensor, padded: Tensor, y: Tensor, order: Shape, *, places_padding: bool
) -> Mapping[str, Mapping[Tensor, MappingLike]]:
    layouts: dict[str, dict[Tensor, MappingLike]] = {}
    # Left to itself, Blocks might cut the padded shape by another grid, and move every element.
    for strategy in (Linear(), Blocks(balanced_grid(x.shape, x.graph.target.num_tiles))):
        name, stored = type(strategy).__name__, Stored(strategy, order=order)
        layouts[f"x {name}, y {name}"] = {x: stored, y: stored}
        layouts[f"x {name}, y Like(padded)"] = {x: stored, y: Like(padded)}
    if not places_padding:
        return layouts
    return {
        f"{label}, {method.name}": {**mappings, padded: method}
        for label, mappings in layouts.items()
        for method in (MappingMethod.EDGE, MappingMethod.LOCAL, MappingMethod.ZERO)
    }
