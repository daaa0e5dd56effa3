"""Element-wise ops and matrix products."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilepad import ops
from tilepad.dtypes import FLOAT32, Array, DType, is_float, is_integer, range_of
from tilepad.graph import Tensor
from tilepad.onnx.node import Node, UnsupportedError
from tilepad.onnx.precision import largest, saturated, within_range
from tilepad.onnx.reading import dtype_of
from tilepad.onnx.registry import register
from tilepad.ops.composing import as_type, widened
from tilepad.ops.elementwise import elementwise
from tilepad.ops.matrix import gemm
from tilepad.ops.operands import Operands
from tilepad_simulator.kernels import Operation

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": ops.abs,
    "BitwiseNot": ops.invert,
    "Ceil": ops.ceil,
    "Cos": ops.cos,
    "Erf": ops.erf,
    "Exp": ops.exp,
    "Floor": ops.floor,
    "HardSwish": lambda x: x * ops.clip(x * (1 / 6) + 0.5, 0, 1),
    "IsNaN": ops.isnan,
    "Log": ops.log,
    "Neg": ops.negative,
    "Not": ops.invert,
    "Reciprocal": lambda x: 1 / x,
    "Relu": ops.relu,
    "Round": ops.round,
    "Sigmoid": ops.sigmoid,
    "Sign": ops.sign,
    "Sin": ops.sin,
    "Softplus": ops.softplus,
    "Sqrt": ops.sqrt,
    "Tanh": ops.tanh,
}
_BINARY: dict[str, Callable[[Any, Any], Tensor]] = {
    "Add": ops.add,
    "And": ops.bitwise_and,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
    "Equal": ops.equal,
    "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Max": ops.maximum,
    "Mean": ops.add,
    "Min": ops.minimum,
    "Mul": ops.multiply,
    "Or": ops.bitwise_or,
    "Sub": ops.subtract,
    "Sum": ops.add,
    "Xor": ops.bitwise_xor,
}
ELEMENTWISE = {*_UNARY, *_BINARY, "Cast", "Clip", "Div", "Mod", "Pow", "Where"}
"""Ops that make a uniform result of uniform inputs, so that folding need not expand them."""


@register(*_UNARY)
def _unary(node: Node) -> Tensor:
    return _UNARY[node.op_type](node.tensor(0))


@register(*_BINARY)
def _binary(node: Node) -> Any:
    operands = _operands(node)
    if len(operands) <= 2 and node.op_type != "Mean":
        return functools.reduce(_BINARY[node.op_type], operands)
    operands.sort(key=lambda operand: not isinstance(operand, Tensor))  # So no two scalars meet.
    dtype = operands[0].dtype
    if node.op_type in ("Mean", "Sum"):
        operands = [widened(x) if isinstance(x, Tensor) else x for x in operands]
    total = functools.reduce(_BINARY[node.op_type], operands)
    return as_type(total / len(operands) if node.op_type == "Mean" else total, dtype)


@register("Div")
def _divide(node: Node) -> Tensor:
    a, b = _operands(node)
    return ops.divide(a, b) if is_float(a.dtype) else divide_towards_zero(a, b, a.dtype)


def divide_towards_zero(a: Any, b: Any, dtype: DType) -> Tensor:
    floor = ops.floor_divide(a, b)
    return floor if dtype.kind == "u" else floor + ((floor < 0) & (floor * b != a))


@register("Mod")
def _mod(node: Node) -> Tensor:
    return (fmod if node.setting("fmod", default=0) else ops.remainder)(*_operands(node))


@elementwise(Operation.DIVIDE, Operands.EXACT)
def fmod(a: Array, b: Array) -> Any:
    """The remainder that has the sign of `a`."""
    return np.fmod(a, b)


@register("BitShift")
def _bit_shift(node: Node) -> Tensor:
    is_left = node.choice("direction", ("LEFT", "RIGHT")) == "LEFT"
    return (ops.left_shift if is_left else ops.right_shift)(*_operands(node))


@register("IsInf")
def _is_inf(node: Node) -> Tensor:
    x = node.tensor(0)
    above, below = (node.setting(f"detect_{sign}", default=1) for sign in ("positive", "negative"))
    if above and below:
        return ops.isinf(x)
    return ops.equal(x, math.inf if above else -math.inf if below else math.nan)


@register("Where")
def _where(node: Node) -> Tensor:
    a, b = node.operand(1), node.operand(2)
    is_typed = isinstance(a, Tensor) or isinstance(b, Tensor)  # Two scalars would lose their type.
    return ops.where(node.tensor(0), a if is_typed else node.tensor(1), b)


@register("Pow")
def _power(node: Node) -> Tensor:
    base, exponent = _operands(node)
    dtype, other = (node.weights.dtype(value.dtype) for value in node.values if value is not None)
    is_plain_scalar = not isinstance(exponent, Tensor) and np.float32(exponent) == exponent
    if is_float(dtype) and (dtype == other or is_plain_scalar):
        return ops.power(base, exponent)
    return mixed_power(node.tensor(1), node.tensor(0))


@elementwise(Operation.POWER, Operands.SELECTED)
def mixed_power(exponent: Array, base: Array) -> Any:
    """A power in the type of its base, whatever the exponent's. An integer one drops any fraction."""
    if is_float(base.dtype) or is_float(exponent.dtype):
        return (base.astype(np.float64) ** exponent.astype(np.float64)).astype(base.dtype)
    sizes = np.abs(exponent.astype(np.int64)).astype(np.uint64)
    powers = base.astype(np.uint64) ** sizes  # It wraps round as a signed type would.
    return np.where((exponent < 0) & (abs(base) != 1), 0, powers).astype(base.dtype)


def _operands(node: Node) -> list[Any]:
    """All the inputs, ready to broadcast. At least one is a Tensor."""
    operands: list[Any] = [node.operand(i) for i in range(len(node.values))]
    if not any(isinstance(operand, Tensor) for operand in operands):
        operands[0] = node.tensor(0)
    if "axis" in node.attributes:  # Before opset 7, this is where the second operand's axes start.
        a, b = operands
        operands[1] = b[..., *[None] * (a.ndim - b.ndim - node.setting("axis") % a.ndim)]
    return operands


@register("LeakyRelu")
def _leaky_relu(node: Node) -> Tensor:
    return ops.leaky_relu(node.tensor(0), node.setting("alpha", default=np.float32(0.01)))


@register("PRelu")
def _prelu(node: Node) -> Tensor:
    x, slope = node.tensor(0), node.tensor(1)
    if node.opset < 7 and slope.ndim == 1 and x.ndim > 2:
        return ops.leaky_relu(x, slope.reshape(-1, *[1] * (x.ndim - 2)))
    node.check_broadcasts(1, x.shape)
    return ops.leaky_relu(x, slope)


@register("Elu")
def _elu(node: Node) -> Tensor:
    return ops.elu(node.tensor(0), node.setting("alpha", default=1.0))


@register("HardSigmoid")
def _hard_sigmoid(node: Node) -> Tensor:
    slope = node.setting("alpha", default=np.float32(0.2))
    return ops.clip(node.tensor(0) * slope + node.setting("beta", default=0.5), 0, 1)


@register("Gelu")
def _gelu(node: Node) -> Tensor:
    x = node.tensor(0)
    if node.choice("approximate", ("none", "tanh")) == "none":
        return ops.gelu(x)
    wide = widened(x)
    gate = ops.sigmoid((wide * wide * 0.044715 + 1) * wide * math.sqrt(8 / math.pi))
    return as_type(wide * gate, x.dtype)


@register("Clip")
def _clip(node: Node) -> Tensor:
    x = node.tensor(0)

    def bound(i: int, name: str) -> Tensor | Array:
        if node.has(i):
            node.check_broadcasts(i, (1,))
            return node.operand(i).reshape(())
        if name in node.attributes:
            return within_range(np.array(node.setting(name)), x.dtype)
        return np.array(getattr(range_of(x.dtype), name), x.dtype)

    return ops.clip(x, bound(1, "min"), bound(2, "max"))


@register("CastLike")
def _cast_like(node: Node) -> Tensor | Array:
    x, dtype = node.values[0], node.given_dtype(1)
    if not isinstance(x, np.ndarray) or dtype.name.startswith("float8"):
        return _converted(node, dtype)
    # A constant stays one, though what it is like may not be. Under `dtype=` it is narrowed later.
    if node.weights.float_dtype is not None and is_float(dtype):
        dtype = x.dtype if is_float(x.dtype) else FLOAT32
    return x.astype(dtype)


@register("Cast")
def _cast(node: Node) -> Tensor:
    return _converted(node, dtype_of(node.setting("to")))


def _converted(node: Node, to: DType) -> Tensor:
    x, dtype = node.tensor(0), node.dtype(to)
    is_narrowed = node.weights.float_dtype is not None and is_float(dtype)
    if is_narrowed and is_integer(x.dtype) and range_of(x.dtype).max > largest(dtype):
        dtype = FLOAT32
    if dtype.name == "float8_e8m0fnu":
        raise UnsupportedError(f"a cast to {dtype} is not supported")
    if dtype.name.startswith("float8") and node.setting("saturate", default=1):
        return saturated(x, dtype)
    return as_type(x, dtype)


@register("MatMul")
def _matmul(node: Node) -> Tensor:
    return ops.matmul(node.factor(0), node.factor(1))


@register("Gemm")
def _gemm(node: Node) -> Tensor:
    a, b = node.factor(0), node.factor(1)
    if node.setting("transA", default=0) and a.ndim > 1:
        a = a.transpose(*range(a.ndim - 2), -1, -2)
    b = b.T if node.setting("transB", default=0) else b
    node.check_broadcasts(2, a.shape[:-1] + b.shape[1:])
    alpha, beta = node.setting("alpha", default=1.0), node.setting("beta", default=1.0)
    has_bias = node.has(2) and beta != 0
    if is_float(a.dtype):  # One op, so it is rounded once.
        return gemm(a, b, *([node.factor(2)] if has_bias else []), alpha=alpha, beta=beta)
    y = ops.matmul(a, b)
    y = y if alpha == 1 else y * alpha
    if not has_bias:
        return y
    c = node.operand(2)
    addend = c if isinstance(c, Tensor) else c.item()
    return ops.add(y, addend if beta == 1 else addend * beta)
