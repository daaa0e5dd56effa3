"""Element-wise ops, matrix products and reductions."""

import functools
import math
from collections.abc import Callable
from typing import Any

from tilepad import ops
from tilepad.dtypes import range_of
from tilepad.errors import ModelError
from tilepad.graph import Tensor
from tilepad.onnx.node import Node
from tilepad.onnx.reading import dtype_of
from tilepad.onnx.registry import register

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": ops.abs,
    "Erf": ops.erf,
    "Exp": ops.exp,
    "HardSwish": lambda x: x * ops.clip(x * (1 / 6) + 0.5, 0, 1),
    "Log": ops.log,
    "Neg": ops.negative,
    "Reciprocal": lambda x: 1 / x,
    "Relu": ops.relu,
    "Sigmoid": ops.sigmoid,
    "Softplus": ops.softplus,
    "Sqrt": ops.sqrt,
    "Tanh": ops.tanh,
}
_BINARY: dict[str, Callable[[Any, Any], Tensor]] = {
    "Add": ops.add,
    "Div": ops.divide,
    "Max": ops.maximum,
    "Min": ops.minimum,
    "Mul": ops.multiply,
    "Sub": ops.subtract,
    "Sum": ops.add,
}
_REDUCTIONS = {
    "ReduceMax": ops.max,
    "ReduceMean": ops.mean,
    "ReduceMin": ops.min,
    "ReduceSum": ops.sum,
}


@register(*_UNARY)
def _unary(node: Node) -> Tensor:
    return _UNARY[node.op_type](node.tensor(0))


@register(*_BINARY)
def _binary(node: Node) -> Any:
    operands = [node.operand(i) for i in range(len(node.values))]
    if "axis" in node.attributes:  # Before opset 7, this is where the second operand's axes start.
        a, b = operands
        operands[1] = b.reshape(*b.shape, *[1] * (a.ndim - b.ndim - node.setting("axis") % a.ndim))
    if len(operands) > 2:  # So that no two scalars meet.
        operands.sort(key=lambda operand: not isinstance(operand, Tensor))
    return functools.reduce(_BINARY[node.op_type], operands)


@register("Pow")
def _power(node: Node) -> Tensor:
    base, exponent = node.operand(0), node.operand(1)
    if (
        not (isinstance(base, Tensor) and isinstance(exponent, Tensor))
        or base.dtype == exponent.dtype
    ):
        return ops.power(base, exponent)
    return ops.cast(ops.power(*(ops.cast(x, "float32") for x in (base, exponent))), base.dtype)


@register("LeakyRelu")
def _leaky_relu(node: Node) -> Tensor:
    return ops.leaky_relu(node.tensor(0), node.setting("alpha", default=0.01))


@register("PRelu")
def _prelu(node: Node) -> Tensor:
    x, slope = node.tensor(0), node.tensor(1)
    by_channel = node.opset < 7 and slope.ndim == 1 and x.ndim > 2
    return ops.leaky_relu(x, slope.reshape(-1, *[1] * (x.ndim - 2)) if by_channel else slope)


@register("Elu")
def _elu(node: Node) -> Tensor:
    return ops.elu(node.tensor(0), node.setting("alpha", default=1.0))


@register("HardSigmoid")
def _hard_sigmoid(node: Node) -> Tensor:
    slope, offset = node.setting("alpha", default=0.2), node.setting("beta", default=0.5)
    return ops.clip(node.tensor(0) * slope + offset, 0, 1)


@register("Gelu")
def _gelu(node: Node) -> Tensor:
    x = node.tensor(0)
    if node.setting("approximate", default="none") == "none":
        return ops.gelu(x)
    return x * ops.sigmoid((x * x * 0.044715 + 1) * x * math.sqrt(8 / math.pi))


@register("Clip")
def _clip(node: Node) -> Tensor:
    low, high = (
        node.operand(i) if node.has(i) else node.setting(bound, default=None)
        for i, bound in ((1, "min"), (2, "max"))
    )
    return ops.clip(node.tensor(0), low, high)


@register("Cast")
def _cast(node: Node) -> Tensor:
    x, dtype = node.tensor(0), node.weights.dtype(dtype_of(node.setting("to")))
    if dtype.name == "float8_e8m0fnu":
        raise ModelError(f"a cast to {dtype} is not supported")
    if dtype.name.startswith("float8") and node.setting("saturate", default=1):
        most = float(range_of(dtype).max)
        x = ops.clip(x if x.dtype == "float32" else ops.cast(x, "float32"), -most, most)
    return x if x.dtype == dtype else ops.cast(x, dtype)


@register("MatMul")
def _matmul(node: Node) -> Tensor:
    return ops.matmul(node.tensor(0, is_operand=True), node.tensor(1, is_operand=True))


@register("Gemm")
def _gemm(node: Node) -> Tensor:
    a, b = (node.tensor(i, is_operand=True) for i in range(2))
    if node.setting("transA", default=0) and a.ndim > 1:
        a = a.transpose(*range(a.ndim - 2), -1, -2)
    y = ops.matmul(a, b.T if node.setting("transB", default=0) else b)
    alpha, beta = node.setting("alpha", default=1.0), node.setting("beta", default=1.0)
    y = y if alpha == 1 else y * alpha
    if not (node.has(2) and beta):
        return y
    return ops.add(y, node.operand(2) if beta == 1 else node.operand(2) * beta)


@register(*_REDUCTIONS)
def _reduce(node: Node) -> Tensor:
    x, axes = node.tensor(0), node.setting("axes", 1, [])
    if not axes and node.setting("noop_with_empty_axes", default=0):
        return x
    return _REDUCTIONS[node.op_type](
        x, axes or None, keepdims=bool(node.setting("keepdims", default=1))
    )
