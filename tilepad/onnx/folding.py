"""Nodes whose values are known before the model runs.

They are built by the same functions as any other node, in a scratch graph that is then evaluated. So
it makes no difference to a result whether the inputs were constant. That graph may compute in any float.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import onnx

from tilepad.api.evaluation import Values
from tilepad.api.execution import evaluate
from tilepad.dtypes import Array
from tilepad.errors import DTypeError, ModelError
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.onnx.inlining import FlatNode
from tilepad.onnx.node import Node, UnsupportedError
from tilepad.onnx.operators.arithmetic import ELEMENTWISE
from tilepad.onnx.precision import is_uniform
from tilepad.onnx.reading import dtype_of
from tilepad.onnx.registry import BUILDERS, build_node
from tilepad.onnx.weights import Absent, Value, Weights
from tilepad.program import buffers_of

_SHAPED_BY_DATA = ("Compress", "NonMaxSuppression", "NonZero", "Unique")
ALWAYS_CONSTANT = tuple(
    ("", op_type) for op_type in ("Shape", "Size", "ConstantOfShape", "EyeLike", *_SHAPED_BY_DATA)
)
"""Ops that need only their input's shape, or whose input must be known."""

_RANDOM = ("Random", "Bernoulli", "Multinomial")
_LITERALS = {"float": "f4", "int": "i8", "string": "O"}


def can_fold(node: FlatNode) -> bool:
    """Whether constant inputs give it constant outputs."""
    domain, op_type = node.key
    has_body = any(attribute.name == "body" for attribute in node.proto.attribute)  # As a Loop has.
    return not (domain or has_body or op_type.startswith(_RANDOM)) and onnx.defs.has(op_type)


def fold(node: Node) -> Sequence[Value]:
    """A constant node's outputs, as many as tilepad can compute itself: perhaps none."""
    if node.op_type in _SHAPED_BY_DATA and any(isinstance(x, Tensor) for x in node.values):
        raise ModelError(
            "the shape of its result depends on data, and every shape must be known when the graph "
            "is built; keep the whole tensor, and mask it with Where"
        )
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
        case "EyeLike":
            code, (rows, columns) = node.setting("dtype", default=0), node.shape(0)
            dtype = dtype_of(code) if code else node.given_dtype(0)
            return [np.eye(rows, columns, node.setting("k", default=0), dtype)]
        case "Identity":
            return [value for value in node.values if value is not None]
        case "MaxPool" if isinstance(x := node.values[0], np.ndarray):
            if any(node.output_names[1:]):
                return _max_pool_with_indices(node, x)
    if ("", node.op_type) not in BUILDERS:
        return []
    try:
        return _computed(node)
    except (DTypeError, UnsupportedError):
        if node.op_type == "Dropout":  # In training it is random.
            raise
        return []


def _max_pool_with_indices(node: Node, x: Array) -> list[Value]:
    """Pools the elements' ranks, which is exact in any type. The reference evaluator's is wrong."""
    order = x.size - 1 - np.argsort(x.ravel()[::-1], kind="stable")  # The first of equals is last.
    ranks = np.argsort(order).reshape(x.shape)
    (highest,) = _computed(attrs.evolve(node, values=[ranks]))
    winners = order[np.asarray(highest)]
    space = x.shape[2:]
    if not node.setting("storage_order", default=0):
        return [x.ravel()[winners], winners]
    by_column = np.arange(x.size).reshape(*x.shape[:2], *space[::-1])
    by_column = by_column.transpose(0, 1, *range(x.ndim - 1, 1, -1))
    return [x.ravel()[winners], by_column.ravel()[winners]]


def _computed(node: Node) -> Sequence[Value]:
    given = [value for value in node.values if value is not None]
    arrays = [value for value in given if isinstance(value, np.ndarray)]
    is_absent = len(arrays) < len(given)
    is_pointwise = node.op_type in ELEMENTWISE and "axis" not in node.attributes
    needs_one_element = is_pointwise and not is_absent and all(map(is_uniform, arrays))
    values = [*map(_first_of, node.values)] if needs_one_element else node.values

    graph = Graph(node.weights.graph.target)
    recorder_of(graph).is_for_values_only = True
    scratch = attrs.evolve(node, values=values, weights=Weights(graph, None))
    with recorder_of(graph).call(node.op_type):
        made = build_node(BUILDERS["", node.op_type], scratch)
    if is_absent:
        return [Absent(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in made]
    results = evaluate(graph, {})
    found = [_value_of(x, results) if isinstance(x, Tensor) else x for x in made]
    if needs_one_element:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        return [np.broadcast_to(np.asarray(x), shape) for x in found]
    return found


def _first_of(value: Value | None) -> Value | None:
    return value.flat[:1].reshape([1] * value.ndim) if isinstance(value, np.ndarray) else value


def _value_of(x: Tensor, results: Values) -> Array:
    match list(buffers_of(x)):
        case [buffer] if buffer.data is not None and not buffer.data.ndim:
            return np.broadcast_to(buffer.data, x.shape)  # A view of a uniform constant is one too.
    return results[x]


def _literal(attributes: Mapping[str, Any]) -> Array | Absent:
    if len(attributes) != 1:
        raise ModelError(f"it needs one value, and has {list(attributes)}")
    ((name, value),) = attributes.items()
    kind = name.removeprefix("value_").removesuffix("s")
    literal: Array | Absent = np.array(value, _LITERALS[kind]) if kind in _LITERALS else value
    return literal
