"""The element-wise functions. Each is one entry here: its cost, its docstring and its formula.

The formula is NumPy code on arrays. `elementwise` turns it into the public op, which takes Tensors,
and puts the arguments and the result between the docstring's first paragraph and its example.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tilepad.dtypes import Array
from tilepad.jit import kernel
from tilepad.ops.elementwise import elementwise
from tilepad.ops.operands import Operands
from tilepad_simulator.kernels import Operation


@elementwise(Operation.ADD)
def add(a: Array, b: Array) -> Any:
    """`a + b`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([1, 2, 3]))
    >>> y = tp.ops.add(x, 10)
    >>> print(tp.run(graph)[y])
    [11 12 13]
    """
    return np.add(a, b)


@elementwise(Operation.ADD)
def subtract(a: Array, b: Array) -> Any:
    """`a - b`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([1, 2, 3]))
    >>> y = tp.ops.subtract(10, x)
    >>> print(tp.run(graph)[y])
    [9 8 7]
    """
    return np.subtract(a, b)


@elementwise(Operation.ADD)
def multiply(a: Array, b: Array) -> Any:
    """`a * b`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([1, 2, 3]))
    >>> y = tp.ops.multiply(x, x)
    >>> print(tp.run(graph)[y])
    [1 4 9]
    """
    return np.multiply(a, b)


@elementwise(Operation.DIVIDE, Operands.FLOATS)
def divide(a: Array, b: Array) -> Any:
    """`a / b`, for floats.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([1, 2, 3]))
    >>> y = tp.ops.divide(x, 2)
    >>> print(tp.run(graph)[y])
    [0.5 1.  1.5]
    """
    return np.divide(a, b)


@elementwise(Operation.DIVIDE, Operands.EXACT)
def floor_divide(a: Array, b: Array) -> Any:
    """`a // b`, which rounds down. An integer divided by 0 gives 0, as in NumPy.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([-3, 3, 4]))
    >>> y = tp.ops.floor_divide(x, 2)
    >>> print(tp.run(graph)[y])
    [-2  1  2]
    """
    return np.floor_divide(a, b)


@elementwise(Operation.DIVIDE, Operands.EXACT)
def remainder(a: Array, b: Array) -> Any:
    """`a % b`, which has the sign of `b`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([-3, 3, 4]))
    >>> y = tp.ops.remainder(x, 2)
    >>> print(tp.run(graph)[y])
    [1 1 0]
    """
    return np.remainder(a, b)


@elementwise(Operation.POWER)
def power(a: Array, b: Array) -> Any:
    """`a ** b`. An integer to a negative power is an error.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([1, 2, 3]))
    >>> y = tp.ops.power(x, 2)
    >>> print(tp.run(graph)[y])
    [1 4 9]
    """
    return np.power(a, b)


@elementwise(Operation.MULTIPLY_ADD)
def multiply_add(a: Array, b: Array, c: Array) -> Any:
    """`a * b + c`, in one step.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([1, 2, 3]))
    >>> y = tp.ops.multiply_add(x, 10, 5)
    >>> print(tp.run(graph)[y])
    [15 25 35]
    """
    product = np.multiply(a, b, out=np.empty(np.broadcast(a, b, c).shape, np.result_type(a, b)))
    return np.add(product, c, out=product)


@elementwise(Operation.MAX)
def maximum(a: Array, b: Array) -> Any:
    """The greater of `a` and `b`, or NaN if either is.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([-2, 0, 3]))
    >>> y = tp.ops.maximum(x, 1)
    >>> print(tp.run(graph)[y])
    [1 1 3]
    """
    return np.maximum(a, b)


@elementwise(Operation.MAX)
def minimum(a: Array, b: Array) -> Any:
    """The lesser of `a` and `b`, or NaN if either is.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([-2, 0, 3]))
    >>> y = tp.ops.minimum(x, 1)
    >>> print(tp.run(graph)[y])
    [-2  0  1]
    """
    return np.minimum(a, b)


@elementwise(Operation.MAX, optional=("low", "high"))
def clip(x: Array, low: Array | None, high: Array | None) -> Any:
    """`x`, raised to `low` and then lowered to `high`. Either bound may be None.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([-2, 0, 3]))
    >>> y = tp.ops.clip(x, -1, 1)
    >>> print(tp.run(graph)[y])
    [-1  0  1]
    """
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@elementwise(Operation.NEGATE)
def negative(x: Array) -> Any:
    """`-x`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([-2, 0, 3]))
    >>> y = tp.ops.negative(x)
    >>> print(tp.run(graph)[y])
    [ 2  0 -3]
    """
    return np.negative(x)


@elementwise(Operation.NEGATE)
def abs(x: Array) -> Any:
    """The absolute value of `x`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([-2, 0, 3]))
    >>> y = tp.ops.abs(x)
    >>> print(tp.run(graph)[y])
    [2 0 3]
    """
    return np.abs(x)


@elementwise(Operation.COMPARE)
def sign(x: Array) -> Any:
    """-1, 0 or 1, as `x` is negative, zero or positive.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([-2, 0, 3]))
    >>> y = tp.ops.sign(x)
    >>> print(tp.run(graph)[y])
    [-1.  0.  1.]
    """
    return np.sign(x)


@elementwise(Operation.ROUND, Operands.FLOATS)
def floor(x: Array) -> Any:
    """The greatest whole number that is at most `x`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([-1.5, 0.5, 2]))
    >>> y = tp.ops.floor(x)
    >>> print(tp.run(graph)[y])
    [-2.  0.  2.]
    """
    return np.floor(x)


@elementwise(Operation.ROUND, Operands.FLOATS)
def ceil(x: Array) -> Any:
    """The least whole number that is at least `x`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([-1.5, 0.5, 2]))
    >>> y = tp.ops.ceil(x)
    >>> print(tp.run(graph)[y])
    [-1.  1.  2.]
    """
    return np.ceil(x)


@elementwise(Operation.ROUND, Operands.FLOATS)
def round(x: Array) -> Any:
    """The nearest whole number to `x`, or the even one of two.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([-1.5, 0.5, 2.7]))
    >>> y = tp.ops.round(x)
    >>> print(tp.run(graph)[y])
    [-2.  0.  3.]
    """
    return np.rint(x)


@elementwise(Operation.SQRT, Operands.FLOATS)
def sqrt(x: Array) -> Any:
    """The square root of `x`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([1, 4, 9]))
    >>> y = tp.ops.sqrt(x)
    >>> print(tp.run(graph)[y])
    [1. 2. 3.]
    """
    return np.sqrt(x)


@elementwise(Operation.RSQRT, Operands.FLOATS)
def rsqrt(x: Array) -> Any:
    """`1 / sqrt(x)`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([1, 4, 16]))
    >>> y = tp.ops.rsqrt(x)
    >>> print(tp.run(graph)[y])
    [1.   0.5  0.25]
    """
    return 1 / np.sqrt(x)


@elementwise(Operation.EXP, Operands.FLOATS)
def exp(x: Array) -> Any:
    """e to the power of `x`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([-1, 0, 1]))
    >>> y = tp.ops.exp(x)
    >>> print(tp.run(graph)[y].round(2))
    [0.37 1.   2.72]
    """
    return np.exp(x)


@elementwise(Operation.LOG, Operands.FLOATS)
def log(x: Array) -> Any:
    """The natural logarithm of `x`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([1, 2, 10]))
    >>> y = tp.ops.log(x)
    >>> print(tp.run(graph)[y].round(2))
    [0.   0.69 2.3 ]
    """
    return np.log(x)


@elementwise(Operation.SINE, Operands.FLOATS)
def sin(x: Array) -> Any:
    """The sine of `x`, which is in radians.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([-1, 0, 1]))
    >>> y = tp.ops.sin(x)
    >>> print(tp.run(graph)[y].round(2))
    [-0.84  0.    0.84]
    """
    return np.sin(x)


@elementwise(Operation.SINE, Operands.FLOATS)
def cos(x: Array) -> Any:
    """The cosine of `x`, which is in radians.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([-1, 0, 1]))
    >>> y = tp.ops.cos(x)
    >>> print(tp.run(graph)[y].round(2))
    [0.54 1.   0.54]
    """
    return np.cos(x)


@elementwise(Operation.ERF, Operands.FLOATS)
def erf(x: Array) -> Any:
    """The error function of `x`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([-1, 0, 1]))
    >>> y = tp.ops.erf(x)
    >>> print(tp.run(graph)[y].round(2))
    [-0.84  0.    0.84]
    """
    return _erf(x, complement=False)


# Activations


@elementwise(Operation.RELU)
def relu(x: Array) -> Any:
    """`x` where it is positive, and 0 elsewhere.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([-2, 0, 3]))
    >>> y = tp.ops.relu(x)
    >>> print(tp.run(graph)[y])
    [0. 0. 3.]
    """
    return np.maximum(x, 0)


@elementwise(Operation.MAX)
def leaky_relu(x: Array, slope: Any = 0.01) -> Any:
    """`x` where it is positive, and `slope * x` elsewhere.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([-2, 0, 3]))
    >>> y = tp.ops.leaky_relu(x, 0.25)
    >>> print(tp.run(graph)[y])
    [-0.5  0.   3. ]
    """
    return np.where(x < 0, x * slope, x)


@elementwise(Operation.ELU, Operands.FLOATS)
def elu(x: Array, alpha: Any = 1.0) -> Any:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([-1, 0, 1]))
    >>> y = tp.ops.elu(x)
    >>> print(tp.run(graph)[y].round(2))
    [-0.63  0.    1.  ]
    """
    return np.where(x < 0, alpha * np.expm1(x), x)


@elementwise(Operation.TANH, Operands.FLOATS)
def tanh(x: Array) -> Any:
    """The hyperbolic tangent of `x`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([-1, 0, 1]))
    >>> y = tp.ops.tanh(x)
    >>> print(tp.run(graph)[y].round(2))
    [-0.76  0.    0.76]
    """
    return np.tanh(x)


@elementwise(Operation.SIGMOID, Operands.FLOATS)
def sigmoid(x: Array) -> Any:
    """`1 / (1 + exp(-x))`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([-1, 0, 1]))
    >>> y = tp.ops.sigmoid(x)
    >>> print(tp.run(graph)[y].round(2))
    [0.27 0.5  0.73]
    """
    return _sigmoid(x)


@elementwise(Operation.SILU, Operands.FLOATS)
def silu(x: Array) -> Any:
    """`x * sigmoid(x)`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([-1, 0, 1]))
    >>> y = tp.ops.silu(x)
    >>> print(tp.run(graph)[y].round(2))
    [-0.27  0.    0.73]
    """
    return x * _sigmoid(x)


@elementwise(Operation.GELU, Operands.FLOATS)
def gelu(x: Array) -> Any:
    """`x` times the normal distribution's share below `x`: the exact form, not the tanh one.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([-1, 0, 1]))
    >>> y = tp.ops.gelu(x)
    >>> print(tp.run(graph)[y].round(2))
    [-0.16  0.    0.84]
    """
    return x / 2 * _erf(-x / math.sqrt(2), complement=True)


@elementwise(Operation.SOFTPLUS, Operands.FLOATS)
def softplus(x: Array) -> Any:
    """`log(1 + exp(x))`.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([-1, 0, 1]))
    >>> y = tp.ops.softplus(x)
    >>> print(tp.run(graph)[y].round(2))
    [0.31 0.69 1.31]
    """
    return np.logaddexp(0, x)


# Masks and bits


@elementwise(Operation.COMPARE, Operands.COMPARED)
def equal(a: Array, b: Array) -> Any:
    """`a == b`, as bools.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([1, 2, 3]))
    >>> y = tp.ops.equal(x, 2)
    >>> print(tp.run(graph)[y])
    [False  True False]
    """
    return np.equal(a, b)


@elementwise(Operation.COMPARE, Operands.COMPARED)
def not_equal(a: Array, b: Array) -> Any:
    """`a != b`, as bools.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([1, 2, 3]))
    >>> y = tp.ops.not_equal(x, 2)
    >>> print(tp.run(graph)[y])
    [ True False  True]
    """
    return np.not_equal(a, b)


@elementwise(Operation.COMPARE, Operands.COMPARED)
def less(a: Array, b: Array) -> Any:
    """`a < b`, as bools.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([1, 2, 3]))
    >>> y = tp.ops.less(x, 2)
    >>> print(tp.run(graph)[y])
    [ True False False]
    """
    return np.less(a, b)


@elementwise(Operation.COMPARE, Operands.COMPARED)
def less_equal(a: Array, b: Array) -> Any:
    """`a <= b`, as bools.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([1, 2, 3]))
    >>> y = tp.ops.less_equal(x, 2)
    >>> print(tp.run(graph)[y])
    [ True  True False]
    """
    return np.less_equal(a, b)


@elementwise(Operation.COMPARE, Operands.COMPARED)
def greater(a: Array, b: Array) -> Any:
    """`a > b`, as bools.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([1, 2, 3]))
    >>> y = tp.ops.greater(x, 2)
    >>> print(tp.run(graph)[y])
    [False False  True]
    """
    return np.greater(a, b)


@elementwise(Operation.COMPARE, Operands.COMPARED)
def greater_equal(a: Array, b: Array) -> Any:
    """`a >= b`, as bools.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([1, 2, 3]))
    >>> y = tp.ops.greater_equal(x, 2)
    >>> print(tp.run(graph)[y])
    [False  True  True]
    """
    return np.greater_equal(a, b)


@elementwise(Operation.COMPARE, Operands.COMPARED)
def isnan(x: Array) -> Any:
    """Whether `x` is NaN, as bools.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([1, np.nan, np.inf]))
    >>> y = tp.ops.isnan(x)
    >>> print(tp.run(graph)[y])
    [False  True False]
    """
    return np.isnan(x)


@elementwise(Operation.COMPARE, Operands.COMPARED)
def isinf(x: Array) -> Any:
    """Whether `x` is infinite, as bools.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([1, np.nan, -np.inf]))
    >>> y = tp.ops.isinf(x)
    >>> print(tp.run(graph)[y])
    [False False  True]
    """
    return np.isinf(x)


@elementwise(Operation.SELECT, Operands.SELECTED)
def where(mask: Array, a: Array, b: Array) -> Any:
    """`a` where `mask` is true, and `b` elsewhere.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([-2, 0, 3]))
    >>> y = tp.ops.where(x > 0, x, -1)
    >>> print(tp.run(graph)[y])
    [-1 -1  3]
    """
    return np.where(mask, a, b)


@elementwise(Operation.LOGIC, Operands.EXACT)
def bitwise_and(a: Array, b: Array) -> Any:
    """`a & b`, for bools and integers.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([1, 2, 3]))
    >>> y = tp.ops.bitwise_and(x, 1)
    >>> print(tp.run(graph)[y])
    [1 0 1]
    """
    return np.bitwise_and(a, b)


@elementwise(Operation.LOGIC, Operands.EXACT)
def bitwise_or(a: Array, b: Array) -> Any:
    """`a | b`, for bools and integers.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([1, 2, 3]))
    >>> y = tp.ops.bitwise_or(x, 1)
    >>> print(tp.run(graph)[y])
    [1 3 3]
    """
    return np.bitwise_or(a, b)


@elementwise(Operation.LOGIC, Operands.EXACT)
def bitwise_xor(a: Array, b: Array) -> Any:
    """`a ^ b`, for bools and integers.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([1, 2, 3]))
    >>> y = tp.ops.bitwise_xor(x, 1)
    >>> print(tp.run(graph)[y])
    [0 3 2]
    """
    return np.bitwise_xor(a, b)


@elementwise(Operation.LOGIC, Operands.EXACT)
def invert(x: Array) -> Any:
    """`~x`, for bools and integers.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([0, 1, 2]))
    >>> y = tp.ops.invert(x)
    >>> print(tp.run(graph)[y])
    [-1 -2 -3]
    """
    return np.invert(x)


@elementwise(Operation.ADD, Operands.EXACT)
def left_shift(a: Array, b: Array) -> Any:
    """`a << b`, for integers.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([1, 2, 3]))
    >>> y = tp.ops.left_shift(x, 2)
    >>> print(tp.run(graph)[y])
    [ 4  8 12]
    """
    return np.left_shift(a, b)


@elementwise(Operation.ADD, Operands.EXACT)
def right_shift(a: Array, b: Array) -> Any:
    """`a >> b`, for integers.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.int32([4, 8, 13]))
    >>> y = tp.ops.right_shift(x, 2)
    >>> print(tp.run(graph)[y])
    [1 2 3]
    """
    return np.right_shift(a, b)


@elementwise(Operation.CAST, Operands.EXACT)
def stop_gradient(x: Array) -> Any:
    """The values of `x`, which `tp.grad` takes to be constant.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([1, 2, 3]))
    >>> (dx,) = tp.grad(tp.ops.sum(x * tp.ops.stop_gradient(x)), [x])
    >>> print(tp.run(graph)[dx])
    [1. 2. 3.]
    """
    return np.copy(x)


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
