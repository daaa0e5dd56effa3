"""ResNet-50, from the onnx package's own test data, on a whole Mk2."""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from timing import peak_megabytes, show, side_by_side

import tilepad as tp
import tilepad.onnx
from tilepad.api import execution

PATH = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"


def simulate():
    return tp.simulate(tilepad.onnx.load(PATH).graph)


def recosting_seconds():
    """For each activation in turn: a simulation in which it alone is given `Blocks()`."""
    graph = tilepad.onnx.load(PATH).graph
    tp.simulate(graph)
    for x in (x for x in graph.tensors if x.ndim == 4 and x.shape[0] == 1):
        start = time.perf_counter()
        tp.simulate(graph, {x: tp.mapping.Blocks()}, allow_overflow=True)
        yield time.perf_counter() - start


def with_random_weights():
    """The same network with real arrays, in place of weights that are each one value."""
    model, rng = onnx.load(PATH), np.random.default_rng(0)
    shapes = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    for node in [node for node in model.graph.node if node.op_type == "ConstantOfShape"]:
        values = rng.uniform(0.001, 0.01, shapes[node.input[0]]).astype("float32")
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, node.output[0]))
        model.graph.node.remove(node)
    model.ir_version = 7
    del model.graph.input[1:]
    return model


if __name__ == "__main__":
    python = partial(subprocess.run, check=True, capture_output=True, cwd=Path(__file__).parent)
    fresh = partial(python, [sys.executable, "-c", "import resnet; resnet.simulate()"])
    command = partial(python, [sys.executable, "-m", "tilepad", "model", PATH])
    whole, table = side_by_side(fresh, command, rounds=3)
    recosting = 1e3 * np.array(list(recosting_seconds()))

    proto, x = with_random_weights(), np.ones((1, 3, 224, 224), "float32")
    model = tilepad.onnx.load(proto)
    onnxruntime.set_default_logger_severity(3)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    ((name, tensor),) = model.inputs.items()
    profile = tp.simulate(model.graph)
    execution.simulate = lambda *_: profile  # So that only the values are timed.
    ours, theirs = side_by_side(
        partial(tp.run, model.graph, {tensor: x}),
        partial(session.run, None, {name: x}),
        rest_seconds=0.3,
    )
    rows = [
        [
            "start Python, load, plan and simulate",
            f"{whole:.1f} s, {peak_megabytes(simulate):.0f} MB",
        ],
        ["tilepad model", f"{table:.1f} s"],
        [
            "simulate again, with one mapping changed",
            f"{np.median(recosting):.0f} ms; {recosting.max():.0f} ms at worst",
        ],
        ["tp.run beyond the simulation", f"{1e3 * ours:.0f} ms"],
        ["ONNX Runtime", f"{1e3 * theirs:.0f} ms; ours is {ours / theirs:.1f}x that"],
    ]
    show(["ResNet-50", ""], rows, 2)
