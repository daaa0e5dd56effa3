"""Build the API reference from the docstrings, in build/reference."""

import inspect
import warnings
from pathlib import Path

import pdoc

MODULES = [
    "tilepad",  # With the modules that it exports: ops, mapping and errors.
    "tilepad.onnx",
    "tilepad.torch",
    "tilepad.validation",
    "tilepad.explore.controls",
    "tilepad.report.step",  # This and the next four hold the types of results.
    "tilepad.report.explorer.page",
    "tilepad.explore.layers",
    "tilepad.explore.padding_cost",
    "tilepad.explore.summary",
    "tilepad_simulator",
]


def plain_signature(signature, colon):
    """Without the annotations, whose aliases run to several lines. The docstrings give the types."""
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return pdoc.render_helpers.format_signature(inspect.Signature(bare), colon)


if __name__ == "__main__":
    warnings.simplefilter("error")
    pdoc.render.configure(docformat="numpy")
    pdoc.render.env.filters["format_signature"] = plain_signature
    pdoc.pdoc(*MODULES, output_directory=Path(__file__).parent.parent / "build/reference")
