"""ONNX's reference evaluator, for constant nodes that tilepad's own ops cannot compute."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, version_converter
from onnx.external_data_helper import uses_external_data

from tilepad.errors import ModelError
from tilepad.onnx.checking import type_of
from tilepad.onnx.inlining import FlatNode
from tilepad.onnx.reading import dtype_of, tensors_in

_OLDEST_SOUND_OPSET = 15
"""The evaluator gives older nodes the newer meanings of Softmax, BatchNormalization and others."""


def evaluate(
    node: FlatNode, read: Mapping[str, Any], types: Mapping[str, onnx.TypeProto]
) -> list[Any]:
    """A value for each output: an array, a list for a sequence, or None if it is left out."""
    from onnx.reference import ReferenceEvaluator  # Slow to load, and many models never need it.

    if any(map(uses_external_data, tensors_in(node.proto))):
        raise ModelError("external data is not supported in its attributes")
    if {"axis", "broadcast"} <= {attribute.name for attribute in node.proto.attribute}:
        raise ModelError("before opset 7, broadcasting along an axis needs a type of the target's")
    model, wanted = model_of(node.proto, read, node.opsets), [*filter(None, node.proto.output)]
    if node.opset < _OLDEST_SOUND_OPSET:
        with contextlib.suppress(RuntimeError, version_converter.ConvertError):  # It lacks some.
            model = version_converter.convert_version(model, _OLDEST_SOUND_OPSET)
    values = ReferenceEvaluator(model).run(wanted, dict(read))
    found = {name: _typed(x, types.get(name)) for name, x in zip(wanted, values, strict=True)}
    return [found.get(name) for name in node.proto.output]


def model_of(node: onnx.NodeProto, read: Mapping[str, Any], opsets: Mapping[str, int]) -> Any:
    """A model of one node, with inputs like the values in `read`."""
    inputs = [helper.make_value_info(name, type_of(value)) for name, value in read.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], "node", inputs, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(*o) for o in opsets.items()])


def _typed(value: Any, inferred: onnx.TypeProto | None) -> Any:
    """The evaluator's results have whatever type NumPy's arithmetic gave them."""
    if isinstance(value, list):
        return value
    code = inferred.tensor_type.elem_type if inferred else onnx.TensorProto.UNDEFINED
    if code in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
        return np.asarray(value)
    return np.asarray(value).astype(dtype_of(code), copy=False)
