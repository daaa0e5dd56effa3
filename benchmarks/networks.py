"""Well-known architectures at full size, through both of PyTorch's exporters, on a whole Mk2.

Give the names of some, such as `bert`, to try only those.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from architectures import ARCHITECTURES, built, export
from timing import forget_everything, show

import tilepad as tp
import tilepad.onnx
from tilepad.api.execution import evaluate


def measured(path, dtype):
    """The model, and its cycles, whether it fits, and the seconds to load it and to simulate it."""
    forget_everything()
    start = time.perf_counter()
    model = tilepad.onnx.load(path, dtype=dtype)
    loaded = time.perf_counter()
    profile = tp.simulate(model.graph, allow_overflow=True)
    seconds = f"{loaded - start:.1f} + {time.perf_counter() - loaded:.1f}"
    return model, [f"{profile.cycles:,}", "yes" if profile.fits else "no", seconds]


def error(model, inputs, expected):
    """The largest, as a share of PyTorch's largest value."""
    (y,) = model.outputs.values()
    given = {tensor: inputs[name] for name, tensor in model.inputs.items()}
    found = evaluate(model.graph, given)[y]  # Unlike `tp.run`, it need not fit.
    return np.abs(found - expected).max() / np.abs(expected).max()


def rows_of(architecture, path):
    module, inputs, expected = built(architecture, small=False)
    for exporter in ("dynamo", "script"):
        export(module, inputs, path, exporter)
        tp.simulate(tilepad.onnx.load(path).graph, allow_overflow=True)  # Loads the compiled code.
        (model, wide), (_, narrow) = measured(path, "float32"), measured(path, "float16")
        yield [
            architecture.__name__,
            exporter,
            f"{error(model, inputs, expected):.0e}",
            *wide,
            *narrow,
        ]


if __name__ == "__main__":
    chosen = [a for a in ARCHITECTURES if a.__name__ in sys.argv[1:]] or ARCHITECTURES
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for a in chosen for row in rows_of(a, Path(folder) / "net.onnx")]
    figures = [
        (f"{dtype} cycles", "fits", "load + simulate, s") for dtype in ("float32", "float16")
    ]
    show(["Network", "exporter", "error", *figures[0], *figures[1]], rows, 2)
