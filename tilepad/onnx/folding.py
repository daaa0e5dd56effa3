"""Nodes whose values are known before the model runs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from tilepad.dtypes import Array
from tilepad.errors import ModelError
from tilepad.onnx.node import Node
from tilepad.onnx.registry import as_domain
from tilepad.onnx.weights import Absent, Value

OF_SHAPE = ("Shape", "Size")
"""Ops that need only their input's shape."""

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_PLAIN_ATTRIBUTES = ("INT", "INTS", "FLOAT", "FLOATS", "STRING", "STRINGS")
_LITERALS = {"value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}


def can_fold(proto: onnx.NodeProto) -> bool:
    """Whether constant inputs give it constant outputs."""
    if as_domain(proto.domain) or proto.op_type.startswith(_RANDOM):
        return False
    kinds = (
        onnx.AttributeProto.AttributeType.Name(attribute.type) for attribute in proto.attribute
    )
    is_plain = all(kind in _PLAIN_ATTRIBUTES for kind in kinds)  # No subgraph, and no data to load.
    return onnx.defs.has(proto.op_type) and (is_plain or proto.op_type.startswith("Constant"))


def fold(proto: onnx.NodeProto, node: Node) -> Sequence[Value] | None:
    """The node's outputs, or None if they depend on a tensor's values."""
    if not can_fold(proto):
        return None
    if proto.op_type in OF_SHAPE and node.values[0] is not None:
        shape = node.values[0].shape
        part = shape[node.setting("start", default=0) : node.setting("end", default=None)]
        return [np.array(part if proto.op_type == "Shape" else math.prod(shape), np.int64)]
    if proto.op_type == "Constant":
        return [_literal(node.attributes)]
    if proto.op_type == "ConstantOfShape":  # Often a whole layer's weights, so never expanded.
        value = node.setting("value", default=np.zeros(1, np.float32))
        return [np.broadcast_to(value.reshape(()), node.constant(0).tolist())]
    if proto.op_type == "Identity" and isinstance(node.values[0], Absent):
        return [node.values[0]]
    if not all(value is None or isinstance(value, np.ndarray) for value in node.values):
        return None
    from onnx.reference import ReferenceEvaluator  # Slow to load, and many models never need it.

    feeds = {name: value for name, value in zip(proto.input, node.values, strict=True) if name}
    function = onnx.helper.make_function(
        "fold",
        "fold",
        list(feeds),
        proto.output,
        [proto],
        [onnx.helper.make_opsetid("", node.opset)],
    )
    return [
        np.asarray(value) for value in ReferenceEvaluator(function).run(None, feeds, attributes={})
    ]


def _literal(attributes: Mapping[str, Any]) -> Array | Absent:
    ((name, value),) = attributes.items()
    if name != "value" and name not in _LITERALS:
        raise ModelError(f"a Constant given as {name} is not supported")
    literal: Array | Absent = value if name == "value" else np.array(value, _LITERALS[name])
    return literal
