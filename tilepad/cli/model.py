"""`tilepad model`."""

import json
from collections.abc import Sequence
from typing import Any

import attrs
import click

from tilepad.cli.options import Options, shared_options
from tilepad.cli.parsing import parse_shape, parse_target
from tilepad.errors import ModelError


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
@shared_options
def model(file: str, shapes: Sequence[str], dtype: str | None, **shared: Any) -> None:
    """Cost an ONNX model, layer by layer."""
    from tilepad.onnx.importer import build  # An extra, which the other commands do without.
    from tilepad.onnx.inputs import real_inputs
    from tilepad.onnx.reading import Source

    options, source = Options(**shared), Source.open(file)
    options.check_reports(source.files())
    inputs = [given.name for given in real_inputs(source.model)]
    sizes = dict(_size(text, inputs) for text in shapes)
    loaded = build(source, parse_target(options.target, options.ipus), sizes, dtype, {}, fuse=True)
    found = options.search(loaded.graph)
    layers = loaded.layers(found.mappings if found else None, progress=True)
    profile = layers.profile
    options.write_reports(profile, layers.tables()[:1])
    if options.as_json:
        whole = {"target": profile.target.name, **profile.record()}
        rows = [attrs.asdict(row) for row in layers.rows]
        click.echo(json.dumps({**whole, "layers": rows}, indent=2))
    else:
        click.echo(layers)
    if not profile.fits:
        raise click.ClickException(
            "the model does not fit in the tiles' memory; try --dtype float16, --ipus or --optimize"
        )


def _size(text: str, inputs: Sequence[str]) -> tuple[str, Any]:
    name, _, lengths = (part.strip() for part in text.rpartition("="))
    if not name and len(inputs) != 1:
        raise ModelError(f"the model's inputs are {list(inputs)}, so write --shape NAME={text}")
    name, shape = name or inputs[0], parse_shape(lengths)
    return name, shape[0] if name not in inputs and len(shape) == 1 else shape
