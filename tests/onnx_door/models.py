"""Making small models, and running them here and in ONNX Runtime."""

import copy

import numpy as np
import onnxruntime
from onnx import numpy_helper
from onnx.parser import parse_model

import tilepad as tp
from tilepad.onnx import load

SMALL = tp.Target.mk2(tiles_per_ipu=4)
NEWEST_IN_ONNX_RUNTIME = 28


def model(body, inputs="", opset=19, functions="", **weights):
    """Its output is `y`, and `weights` are its initializers."""
    head = f'<ir_version: 10, opset_import: ["" : {opset}, "my" : 1]>'
    made = parse_model(f"{head} g ({inputs}) => (y) {{ {body} }} {functions}")
    made.graph.initializer.extend(
        numpy_helper.from_array(np.array(w), name) for name, w in weights.items()
    )
    return made


def run(made, dtype=None, target=SMALL, **inputs):
    loaded = load(made, target, dtype=dtype)
    result = tp.run(loaded.graph, {loaded.inputs[name]: x for name, x in inputs.items()})
    return result[loaded.outputs["y"]]


def onnx_runtime(made, inputs):
    """Later opsets only add types and ranks to our ops, so it gets the newest that it knows."""
    made = copy.deepcopy(made)
    made.ir_version = 10
    made.opset_import[0].version = min(made.opset_import[0].version, NEWEST_IN_ONNX_RUNTIME)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(made.SerializeToString(), options).run(None, inputs)
