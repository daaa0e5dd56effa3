"""Nodes whose values are known before the model runs.

They are built by the same functions as any other node, in a scratch graph that is then evaluated. So
it makes no difference to a result whether the inputs were constant.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import onnx

from tilepad.api.execution import _execute, _load
from tilepad.dtypes import FLOAT32, Array, DType
from tilepad.errors import DTypeError, ModelError, NoArithmeticError
from tilepad.graph import Graph, Tensor
from tilepad.graph.program import buffers_of
from tilepad.onnx.inlining import FlatNode
from tilepad.onnx.node import Node, UnsupportedError
from tilepad.onnx.operators.arithmetic import ELEMENTWISE
from tilepad.onnx.precision import elementwise, is_uniform
from tilepad.onnx.registry import BUILDERS, build_node
from tilepad.onnx.weights import Absent, Value, Weights

OF_SHAPE = (("", "Shape"), ("", "Size"))
"""Ops that need only their input's shape."""

_RANDOM = ("Random", "Bernoulli", "Multinomial")
_LITERALS = {"float": "f4", "int": "i8", "string": "O"}


def can_fold(node: FlatNode) -> bool:
    """Whether constant inputs give it constant outputs."""
    domain, op_type = node.key
    return not domain and onnx.defs.has(op_type) and not op_type.startswith(_RANDOM)


def fold(node: Node) -> Sequence[Value]:
    """A constant node's outputs, as many as tilepad can compute itself: perhaps none."""
    match node.op_type:
        case "Shape" | "Size":
            shape = node.shape(0)
            part = shape[node.setting("start", default=0) : node.setting("end", default=None)]
            return [np.array(part if node.op_type == "Shape" else math.prod(shape), np.int64)]
        case "Constant":
            return [_literal(node.attributes)]
        case "ConstantOfShape":  # Often a whole layer's weights, so never expanded.
            value = node.setting("value", default=np.zeros(1, np.float32))
            shape = tuple(node.constant(0).tolist())
            if isinstance(value, Absent):
                return [Absent(shape, value.dtype)]
            return [np.broadcast_to(value.reshape(()), shape)]
        case "Identity":
            return [value for value in node.values if value is not None]
    if ("", node.op_type) not in BUILDERS:
        return []
    try:
        return _in_any_float(node)
    except (DTypeError, UnsupportedError):
        if node.op_type == "Dropout":  # In training it is random.
            raise
        return []


def _in_any_float(node: Node) -> Sequence[Value]:
    """A narrow float that the target lacks is worked on in float32, like one that it has."""
    try:
        return _computed(node, None)
    except NoArithmeticError:
        dtypes = [value.dtype for value in node.values if value is not None]
        if np.dtype("float64") in dtypes and node.op_type not in _NO_REFERENCE:
            raise
        values = _computed(node, FLOAT32)
        return [_as_type(values[0], dtypes[0]), *values[1:]]


_NO_REFERENCE: tuple[str, ...] = ()


def _computed(node: Node, float_dtype: DType | None) -> Sequence[Value]:
    given = [value for value in node.values if value is not None]
    is_absent = any(isinstance(value, Absent) for value in given)
    arrays = [value for value in given if isinstance(value, np.ndarray)]
    shape = None
    if (
        node.op_type in ELEMENTWISE
        and node.opset >= 7
        and not is_absent
        and all(map(is_uniform, arrays))
    ):
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        firsts = [
            v[(slice(1),) * v.ndim + (...,)] if isinstance(v, np.ndarray) else v
            for v in node.values
        ]
        node = attrs.evolve(node, values=firsts)
    graph = Graph(node.weights.graph.target)
    made = build_node(
        BUILDERS["", node.op_type], attrs.evolve(node, weights=Weights(graph, float_dtype))
    )
    if is_absent:
        return [Absent(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in made]
    store = _load(graph, {})
    _execute(graph.program, store)

    def value_of(x: Tensor) -> Array:
        match list(buffers_of(x)):
            case [buffer] if buffer.data is not None and not buffer.data.ndim:
                return np.broadcast_to(buffer.data, x.shape)  # A view of a uniform constant.
        values = store.read(x, "")
        return values if shape is None else np.broadcast_to(values, shape)

    return [value_of(x) if isinstance(x, Tensor) else x for x in made]


def _as_type(value: Value, dtype: DType) -> Value:
    if isinstance(value, np.ndarray):
        return elementwise(lambda some: some.astype(dtype), value)
    return Absent(value.shape, dtype)


def _literal(attributes: Mapping[str, Any]) -> Array | Absent:
    if len(attributes) != 1:
        raise ModelError(f"it needs one value, and has {list(attributes)}")
    ((name, value),) = attributes.items()
    kind = name.removeprefix("value_").removesuffix("s")
    literal: Array | Absent = np.array(value, _LITERALS[kind]) if kind in _LITERALS else value
    return literal
