"""The element-wise functions. Each is one entry here: its cost, its docstring and its formula.

The formula is NumPy code on arrays. `elementwise` turns it into the public op, which takes Tensors.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tilepad.dtypes import Array
from tilepad.jit import kernel
from tilepad.ops.elementwise import elementwise
from tilepad.ops.operands import Operands
from tilepad_simulator.kernels import Operation

_ADD, _MAX, _DIVIDE = Operation.ADD, Operation.MAX, Operation.DIVIDE
_TRANSCENDENTAL = Operation.TRANSCENDENTAL


@elementwise(_ADD)
def add(a: Array, b: Array) -> Any:
    """`a + b`."""
    return np.add(a, b)


@elementwise(_ADD)
def subtract(a: Array, b: Array) -> Any:
    """`a - b`."""
    return np.subtract(a, b)


@elementwise(_ADD)
def multiply(a: Array, b: Array) -> Any:
    """`a * b`."""
    return np.multiply(a, b)


@elementwise(_DIVIDE, Operands.FLOATS)
def divide(a: Array, b: Array) -> Any:
    """`a / b`, for floats."""
    return np.divide(a, b)


@elementwise(_DIVIDE, Operands.EXACT)
def floor_divide(a: Array, b: Array) -> Any:
    """`a // b`, which rounds down. An integer divided by 0 gives 0, as in NumPy."""
    return np.floor_divide(a, b)


@elementwise(_DIVIDE, Operands.EXACT)
def remainder(a: Array, b: Array) -> Any:
    """`a % b`, which has the sign of `b`."""
    return np.remainder(a, b)


@elementwise(_TRANSCENDENTAL)
def power(a: Array, b: Array) -> Any:
    """`a ** b`. An integer to a negative power is an error."""
    return np.power(a, b)


@elementwise(Operation.MULTIPLY_ADD)
def multiply_add(a: Array, b: Array, c: Array) -> Any:
    """`a * b + c`, in one step."""
    product = np.multiply(a, b, out=np.empty(np.broadcast(a, b, c).shape, np.result_type(a, b)))
    return np.add(product, c, out=product)


@elementwise(_MAX)
def maximum(a: Array, b: Array) -> Any:
    """The greater of `a` and `b`, or NaN if either is."""
    return np.maximum(a, b)


@elementwise(_MAX)
def minimum(a: Array, b: Array) -> Any:
    """The lesser of `a` and `b`, or NaN if either is."""
    return np.minimum(a, b)


@elementwise(_MAX, optional=("low", "high"))
def clip(x: Array, low: Array | None, high: Array | None) -> Any:
    """`x`, raised to `low` and then lowered to `high`. Either bound may be None."""
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@elementwise(_ADD)
def negative(x: Array) -> Any:
    """`-x`."""
    return np.negative(x)


@elementwise(_ADD)
def abs(x: Array) -> Any:
    """The absolute value of `x`."""
    return np.abs(x)


@elementwise(_DIVIDE, Operands.FLOATS)
def sqrt(x: Array) -> Any:
    """The square root of `x`."""
    return np.sqrt(x)


@elementwise(_TRANSCENDENTAL, Operands.FLOATS)
def exp(x: Array) -> Any:
    """e to the power of `x`."""
    return np.exp(x)


@elementwise(_TRANSCENDENTAL, Operands.FLOATS)
def log(x: Array) -> Any:
    """The natural logarithm of `x`."""
    return np.log(x)


@elementwise(_TRANSCENDENTAL, Operands.FLOATS)
def erf(x: Array) -> Any:
    """The error function of `x`."""
    return _erf(x, complement=False)


# Activations


@elementwise(_MAX)
def relu(x: Array) -> Any:
    """`x` where it is positive, and 0 elsewhere."""
    return np.maximum(x, 0)


@elementwise(_MAX)
def leaky_relu(x: Array, slope: Any = 0.01) -> Any:
    """`x` where it is positive, and `slope * x` elsewhere."""
    return np.where(x < 0, x * slope, x)


@elementwise(_TRANSCENDENTAL, Operands.FLOATS)
def elu(x: Array, alpha: Any = 1.0) -> Any:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return np.where(x < 0, alpha * np.expm1(x), x)


@elementwise(_TRANSCENDENTAL, Operands.FLOATS)
def tanh(x: Array) -> Any:
    """The hyperbolic tangent of `x`."""
    return np.tanh(x)


@elementwise(_TRANSCENDENTAL, Operands.FLOATS)
def sigmoid(x: Array) -> Any:
    """`1 / (1 + exp(-x))`."""
    return _sigmoid(x)


@elementwise(_TRANSCENDENTAL, Operands.FLOATS)
def silu(x: Array) -> Any:
    """`x * sigmoid(x)`."""
    return x * _sigmoid(x)


@elementwise(_TRANSCENDENTAL, Operands.FLOATS)
def gelu(x: Array) -> Any:
    """`x` times the normal distribution's share below `x`: the exact form, not the tanh one."""
    return x / 2 * _erf(-x / math.sqrt(2), complement=True)


@elementwise(_TRANSCENDENTAL, Operands.FLOATS)
def softplus(x: Array) -> Any:
    """`log(1 + exp(x))`."""
    return np.logaddexp(0, x)


# Masks and bits


@elementwise(Operation.COMPARE, Operands.COMPARED)
def equal(a: Array, b: Array) -> Any:
    """`a == b`, as bools."""
    return np.equal(a, b)


@elementwise(Operation.COMPARE, Operands.COMPARED)
def not_equal(a: Array, b: Array) -> Any:
    """`a != b`, as bools."""
    return np.not_equal(a, b)


@elementwise(Operation.COMPARE, Operands.COMPARED)
def less(a: Array, b: Array) -> Any:
    """`a < b`, as bools."""
    return np.less(a, b)


@elementwise(Operation.COMPARE, Operands.COMPARED)
def less_equal(a: Array, b: Array) -> Any:
    """`a <= b`, as bools."""
    return np.less_equal(a, b)


@elementwise(Operation.COMPARE, Operands.COMPARED)
def greater(a: Array, b: Array) -> Any:
    """`a > b`, as bools."""
    return np.greater(a, b)


@elementwise(Operation.COMPARE, Operands.COMPARED)
def greater_equal(a: Array, b: Array) -> Any:
    """`a >= b`, as bools."""
    return np.greater_equal(a, b)


@elementwise(Operation.SELECT, Operands.SELECTED)
def where(mask: Array, a: Array, b: Array) -> Any:
    """`a` where `mask` is true, and `b` elsewhere."""
    return np.where(mask, a, b)


@elementwise(Operation.LOGIC, Operands.EXACT)
def bitwise_and(a: Array, b: Array) -> Any:
    """`a & b`, for bools and integers."""
    return np.bitwise_and(a, b)


@elementwise(Operation.LOGIC, Operands.EXACT)
def bitwise_or(a: Array, b: Array) -> Any:
    """`a | b`, for bools and integers."""
    return np.bitwise_or(a, b)


@elementwise(Operation.LOGIC, Operands.EXACT)
def bitwise_xor(a: Array, b: Array) -> Any:
    """`a ^ b`, for bools and integers."""
    return np.bitwise_xor(a, b)


@elementwise(Operation.LOGIC, Operands.EXACT)
def invert(x: Array) -> Any:
    """`~x`, for bools and integers."""
    return np.invert(x)


@elementwise(_ADD, Operands.EXACT)
def left_shift(a: Array, b: Array) -> Any:
    """`a << b`, for integers."""
    return np.left_shift(a, b)


@elementwise(_ADD, Operands.EXACT)
def right_shift(a: Array, b: Array) -> Any:
    """`a >> b`, for integers."""
    return np.right_shift(a, b)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _erf(x: Array, *, complement: bool) -> Array:
    values = np.array(x, np.float64, order="C")
    _erf_in_place(values.reshape(-1), complement)
    return values


@kernel
def _erf_in_place(values: Array, complement: bool) -> None:  # NumPy has neither function.
    for i in range(len(values)):
        values[i] = math.erfc(values[i]) if complement else math.erf(values[i])


if not TYPE_CHECKING:  # Type checkers cannot read a list that is computed.
    __all__ = [name for name, value in globals().items() if hasattr(value, "formula")]
