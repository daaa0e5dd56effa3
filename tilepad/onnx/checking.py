"""A node against ONNX's schema for its op. What a schema cannot say, each op's function checks."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tilepad.dtypes import FLOAT32, is_float
from tilepad.errors import ModelError
from tilepad.graph import Tensor
from tilepad.limits import MAX_RANK
from tilepad.onnx.inlining import FlatNode
from tilepad.onnx.reading import dtype_of
from tilepad.onnx.weights import Absent, Value, Weights

_MOST_SHAPING_ELEMENTS = 2 * MAX_RANK
"""Of a constant that may shape a result: a Pad's widths are the longest."""


def check(node: FlatNode, read: Mapping[str, Value], weights: Weights) -> dict[str, onnx.TypeProto]:
    """Refuse an invalid node. Gives the types of its outputs, as far as ONNX can tell them."""
    domain, op_type = node.key
    if not onnx.defs.has(op_type, domain):
        return {}
    if not onnx.defs.has(op_type, node.opset, domain):
        raise ModelError(f"it is not valid: opset {node.opset} has no such op")
    if any(isinstance(value, list) for value in read.values()):  # A sequence has lost its type.
        return {}
    types = {name: type_of(value) for name, value in read.items()}
    is_built = any(isinstance(value, Tensor) for value in read.values())
    for name, value in read.items():
        if is_built and weights.float_dtype is not None and is_float(value.dtype):
            # Whatever they were, they are now of one type, which ONNX need not allow.
            types[name].tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(FLOAT32)
        elif op_type == "ReduceSum" and value.dtype.kind in "iu" and value.dtype.itemsize < 4:
            # The schema leaves these out, but their sum has only one meaning.
            types[name].tensor_type.elem_type = onnx.TensorProto.INT32
    data = {
        name: numpy_helper.from_array(value)
        for name, value in read.items()
        if isinstance(value, np.ndarray)
        and value.size <= _MOST_SHAPING_ELEMENTS
        and value.dtype.name in ("int64", "float32")  # ONNX misreads some that are int32.
    }
    opsets = [helper.make_opsetid(*opset) for opset in node.opsets.items()]
    try:
        schema = onnx.defs.get_schema(op_type, node.opset, domain)
        return onnx.shape_inference.infer_node_outputs(schema, node.proto, types, data, {}, opsets)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(f"it is not valid at opset {node.opset}: {error}") from error


def type_of(value: Value | list[Value]) -> onnx.TypeProto:
    if isinstance(value, list):
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def as_absent(inferred: onnx.TypeProto | None) -> Absent:
    """A constant of which only the type is known."""
    tensor = (inferred or onnx.TypeProto()).tensor_type
    if not (tensor.HasField("shape") and all(d.HasField("dim_value") for d in tensor.shape.dim)):
        raise ModelError("the shape of its result depends on data that is absent")
    return Absent(tuple(d.dim_value for d in tensor.shape.dim), dtype_of(tensor.elem_type))
