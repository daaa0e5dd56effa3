"""`tilepad model`."""

import json
from collections.abc import Sequence
from typing import Any

import attrs
import click

from tilepad.cli.options import Options, shared_options
from tilepad.cli.parsing import parse_shape, parse_target
from tilepad.errors import ModelError
from tilepad.explore.optimized import Optimized, tables_of_changes
from tilepad.explore.savings import gains_by_layer
from tilepad.explore.splits import SPLITS
from tilepad.graph import Graph, recorder_of
from tilepad.ops.optimizers import OPTIMIZERS
from tilepad.primitives.contraction import Contraction
from tilepad.program.program import MEMORY_SHARE
from tilepad.report.tables import Table

_MOST_GAINS = 5


@click.command()
@click.argument("file")
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    help="batch=8 for a symbolic size, NAME=1,3,224,224 for an input, or just the shape if there is "
    "one input. May be repeated.",
)
@click.option("--dtype", help="Hold the model's floats in this type.")
@click.option("--partials", help="float16 or float32, for the sums of float16 convs and matmuls.")
@click.option(
    "--memory-share",
    type=float,
    default=MEMORY_SHARE,
    show_default=True,
    help="The most of a tile's memory that the buffers of a conv or matmul may take.",
)
@click.option("--fuse/--no-fuse", default=True, show_default=True, help="Merge ops.")
@click.option(
    "--split",
    type=click.Choice(SPLITS, case_sensitive=False),
    help="How several IPUs share it; by default, the way of highest throughput that fits.",
)
@click.option("--layers", "all_layers", is_flag=True, help="Also print the table of layers.")
@click.option(
    "--train",
    is_flag=True,
    help="Cost a training step: forward, backward and update. The outputs' mean square stands in "
    "for the loss.",
)
@click.option(
    "--optimizer", type=click.Choice(list(OPTIMIZERS)), help="For --train; sgd by default."
)
@shared_options
def model(
    file: str,
    shapes: Sequence[str],
    dtype: str | None,
    partials: str | None,
    memory_share: float,
    fuse: bool,
    split: str | None,
    all_layers: bool,
    train: bool,
    optimizer: str | None,
    **shared: Any,
) -> None:
    """Say how quick an ONNX model is, whether it fits, and what to try."""
    from tilepad.onnx.importer import build  # An extra, which the other commands do without.
    from tilepad.onnx.inputs import real_inputs
    from tilepad.onnx.reading import Source

    if optimizer and not train:
        raise click.UsageError(
            "--optimizer is for --train. To search for mappings, give --optimize"
        )
    options, source = Options(**shared), Source.open(file)
    options.check_reports(source.files())
    inputs = [given.name for given in real_inputs(source.model)]
    sizes = dict(_size(text, inputs) for text in shapes)
    target = parse_target(options.target, options.ipus)
    compiling = {"partials": partials, "memory_share": memory_share, "fuse": fuse}
    loaded = build(
        source,
        target,
        sizes,
        dtype,
        {},
        trainable=train,
        batch_statistics=train,
        split=split,
        **compiling,
    )
    loaded = loaded.with_training_step(optimizer=optimizer or "sgd") if train else loaded
    _check_partials(loaded.graph)
    found = options.search(loaded.graph)
    summary = loaded.summary(found.mappings if found else None, progress=True)
    if options.optimize:  # It has been tried, even if the search failed.
        advice = {what: why for what, why in summary.advice.items() if what != "optimize"}
        summary = attrs.evolve(summary, advice=advice)
    tables, layers = (
        [*summary.tables(), *(_won(found) if found else ())],
        summary.layers.tables()[0],
    )
    page = summary.explore(found.baseline if found else None)
    options.write_reports(attrs.evolve(page, tables=[*tables, layers], against_label="baseline"))
    if options.as_json:
        searched = {"optimized": _won_record(found)} if found else {}
        rows = [attrs.asdict(row) for row in summary.layers.rows]
        click.echo(json.dumps({**summary.record(), **searched, "layers": rows}, indent=2))
    else:
        click.echo("\n\n".join(t.to_text() for t in ([*tables, layers] if all_layers else tables)))
    if not summary.fits:
        raise click.ClickException(
            f"the model does not fit in the tiles' memory; try {' or '.join(summary.advice)}"
        )


def _check_partials(graph: Graph) -> None:
    products = (op for op in recorder_of(graph).tensors_of if isinstance(op.primitive, Contraction))
    if graph.partials == "float16" and all(op.inputs[0].dtype.itemsize > 2 for op in products):
        raise ModelError(
            "--partials float16 is for float16 convs and matmuls, and the model has none; "
            "give --dtype float16 too, or leave it out"
        )


def _won(found: Optimized) -> list[Table]:
    """What a search won, in which layers, and by which changes."""
    before, after = found.baseline, found.profile
    if not found.mappings:
        return [Table([], [["Optimized", f"nothing better was found ({found.stopped})"]], 2)]
    saved = f"{abs(before.cycles - after.cycles) / max(1, before.cycles):.1%}"
    outcome = (
        f"{before.cycles:,} to {after.cycles:,} cycles, {saved} "
        f"{'fewer' if after.cycles <= before.cycles else 'more'}"
        f"{'' if before.fits else ', and now it fits'} ({found.stopped})"
    )
    gains = [*gains_by_layer(before, after).items()][:_MOST_GAINS]
    quicker = [[name, f"{cycles:,}"] for name, cycles in gains if cycles > 0]
    return [
        Table([], [["Optimized", outcome]], 2),
        *([Table(["Quicker layers", "cycles saved"], quicker)] if quicker else []),
        *tables_of_changes(found),
    ]


def _won_record(found: Optimized) -> dict[str, Any]:
    return {
        "baseline": found.baseline.record(),
        "stopped": found.stopped,
        "cycles_saved_by_layer": gains_by_layer(found.baseline, found.profile),
        "changed": [tensor.name for tensor in found.mappings],
        "savings": found.savings,
    }


def _size(text: str, inputs: Sequence[str]) -> tuple[str, Any]:
    name, _, lengths = (part.strip() for part in text.rpartition("="))
    if not name and len(inputs) != 1:
        raise ModelError(f"the model's inputs are {list(inputs)}, so write --shape NAME={text}")
    name, shape = name or inputs[0], parse_shape(lengths)
    return name, shape[0] if name not in inputs and len(shape) == 1 else shape
