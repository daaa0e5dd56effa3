"""ONNX's reference evaluator, for constant nodes that tilepad's own ops cannot compute."""

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import onnx
from onnx import helper, version_converter
from onnx.external_data_helper import uses_external_data

from tilepad.dtypes import is_float
from tilepad.errors import ModelError
from tilepad.onnx.checking import type_of
from tilepad.onnx.inlining import FlatNode
from tilepad.onnx.reading import dtype_of, tensors_in
from tilepad.primitives.arithmetic import widened

_OLDEST_SOUND_OPSET = 15
"""The evaluator gives older nodes the newer meanings of Softmax, BatchNormalization and others."""
_OLDEST_DEQUANTIZE = 19
"""The evaluator has no older DequantizeLinear, and this one means the same."""
_BEYOND_QUANTIZED = 2**20
"""Past the range of any quantized type, and within int32, through which the evaluator goes."""


def evaluate(
    node: FlatNode, read: Mapping[str, Any], types: Mapping[str, onnx.TypeProto]
) -> list[Any]:
    """A value for each output: an array, a list for a sequence, or None if it is left out."""
    from onnx.reference import ReferenceEvaluator  # Slow to load, and many models never need it.

    if any(map(uses_external_data, tensors_in(node.proto))):
        raise ModelError("external data is not supported in its attributes")
    if {"axis", "broadcast"} <= {attribute.name for attribute in node.proto.attribute}:
        raise ModelError("before opset 7, broadcasting along an axis needs a type of the target's")
    op_type, wanted = node.proto.op_type, [*filter(None, node.proto.output)]
    if "Cast" not in op_type and all(_element_type(types.get(name)) for name in wanted):
        # `_typed` rounds once.
        read = {name: _widened_if_16_bit(value) for name, value in read.items()}
    if op_type == "DequantizeLinear":
        node = attrs.evolve(node, opsets={**node.opsets, "": max(node.opset, _OLDEST_DEQUANTIZE)})
    proto = copy.deepcopy(node.proto)  # One value may be two inputs, of which only one is mended.
    proto.input[:] = [name and f"{name}:{i}" for i, name in enumerate(proto.input)]
    read = {new: read[old] for new, old in zip(proto.input, node.proto.input, strict=True) if old}
    model = model_of(proto, read, node.opsets)
    if node.opset < _OLDEST_SOUND_OPSET:
        with contextlib.suppress(RuntimeError, version_converter.ConvertError):  # It lacks some.
            model = version_converter.convert_version(model, _OLDEST_SOUND_OPSET)
    values = ReferenceEvaluator(model).run(wanted, {**read, **_mended(proto, read)})
    found = {name: _typed(x, types.get(name)) for name, x in zip(wanted, values, strict=True)}
    return [found.get(name) for name in node.proto.output]


def model_of(node: onnx.NodeProto, read: Mapping[str, Any], opsets: Mapping[str, int]) -> Any:
    """A model of one node, with inputs like the values in `read`."""
    inputs = [helper.make_value_info(name, type_of(value)) for name, value in read.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], "node", inputs, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(*o) for o in opsets.items()])


def _widened_if_16_bit(value: Any) -> Any:
    """Only 16-bit floats, since the ops that take narrower ones move or dequantize them."""
    is_narrow = isinstance(value, np.ndarray) and is_float(value.dtype) and value.itemsize == 2
    return widened(value) if is_narrow else value


def _mended(node: onnx.NodeProto, read: Mapping[str, Any]) -> dict[str, Any]:
    """Inputs that the evaluator would misread, in a form that means the same."""
    if node.op_type == "OneHot":
        indices, depth = (read[name].astype(np.int64) for name in node.input[:2])
        return {node.input[0]: indices, node.input[1]: depth.reshape(())}
    if node.op_type != "QuantizeLinear":
        return {}
    x, scale = (read[name] for name in node.input[:2])
    settings = {attribute.name: attribute.i for attribute in node.attribute}
    axis, block = settings.get("axis", 1), settings.get("block_size")
    if block:
        scale = scale.take(np.arange(x.shape[axis]) // block, axis)
    elif scale.size > 1:
        scale = scale.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    else:
        scale = scale.reshape(())
    most = abs(scale.astype(np.float32)) * _BEYOND_QUANTIZED
    return {node.input[0]: np.asarray(np.clip(x, -most, most))}


def _element_type(inferred: onnx.TypeProto | None) -> int:
    return inferred.tensor_type.elem_type if inferred else onnx.TensorProto.UNDEFINED


def _typed(value: Any, inferred: onnx.TypeProto | None) -> Any:
    """The evaluator's results have whatever type NumPy's arithmetic gave them."""
    if isinstance(value, list):
        return value
    code = _element_type(inferred)
    if code in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
        return np.asarray(value)
    return np.asarray(value).astype(dtype_of(code), copy=False)
