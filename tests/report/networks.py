"""The imported networks that the mappings in saved/ are for. They must stay as they are."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tilepad as tp
import tilepad.onnx

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def small():
    """A layer of each kind that is composed of several ops, or that pads."""
    shapes = {"w": (4, 3, 3, 3), "up.w": (4, 2, 3, 3), "norm.gain": (12,), "norm.bias": (12,)}
    shapes |= dict.fromkeys(["b", "gain", "bias", "mean", "variance"], (4,))
    weights = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    weights["widths"] = np.array([0, 0, 1, 1, 0, 0, 1, 1])
    layers = [
        ("conv", "Conv", ["w", "b"], {"pads": [1] * 4}),
        ("bn", "BatchNormalization", ["gain", "bias", "mean", "variance"], {}),
        ("pool", "MaxPool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}),
        ("pad", "Pad", ["widths"], {}),
        ("relu", "Relu", [], {}),
        ("up", "ConvTranspose", ["up.w"], {"strides": [2, 2], "pads": [0, 0, 1, 1]}),
        ("norm", "LayerNormalization", ["norm.gain", "norm.bias"], {}),
        ("softmax", "Softmax", [], {}),
    ]
    nodes, last = [], "image"
    for name, op_type, operands, attributes in layers:
        nodes.append(helper.make_node(op_type, [last, *operands], [name], name, **attributes))
        last = name
    graph = helper.make_graph(
        nodes,
        "small",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, (1, 3, 8, 8))],
        [helper.make_tensor_value_info(last, onnx.TensorProto.FLOAT, (1, 2, 12, 12))],
        [numpy_helper.from_array(values, name) for name, values in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    return tilepad.onnx.load(model, tp.Target.mk2(tiles_per_ipu=8))


def squeezenet():
    return tilepad.onnx.load(LIGHT / "light_squeezenet.onnx")


def alexnet():
    return tilepad.onnx.load(LIGHT / "light_bvlc_alexnet.onnx")
