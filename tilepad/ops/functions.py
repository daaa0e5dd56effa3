"""The element-wise functions. `tilepad.ops.elementwise` says how they work."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from tilepad.dtypes import Array
from tilepad.graph import Tensor
from tilepad.jit import kernel
from tilepad.mapping.forms import MappingLike
from tilepad.ops.elementwise import apply
from tilepad_simulator.kernels import Operation


class _Unary(Protocol):
    def __call__(
        self, x: Tensor, *, name: str | None = None, mapping: MappingLike | None = None
    ) -> Tensor: ...


class _Binary(Protocol):
    def __call__(
        self, a: Any, b: Any, *, name: str | None = None, mapping: MappingLike | None = None
    ) -> Tensor: ...


def _unary(stem: str, function: Callable[[Array], Any], operation: Operation) -> _Unary:
    def op(x: Tensor, *, name: str | None = None, mapping: MappingLike | None = None) -> Tensor:
        floats_only = operation in (Operation.DIVIDE, Operation.TRANSCENDENTAL)
        return apply(stem, function, operation, [x], name, mapping, floats_only=floats_only)

    op.__name__ = op.__qualname__ = stem
    op.__doc__ = f"{stem} of each element."
    return op


def _binary(stem: str, operation: Operation) -> _Binary:
    def op(
        a: Any, b: Any, *, name: str | None = None, mapping: MappingLike | None = None
    ) -> Tensor:
        function, floats_only = getattr(np, stem), operation is Operation.DIVIDE
        return apply(stem, function, operation, [a, b], name, mapping, floats_only=floats_only)

    op.__name__ = op.__qualname__ = stem
    op.__doc__ = f"`numpy.{stem}`, as an op."
    return op


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _multiply_add(a: Array, b: Array, c: Array) -> Any:
    product = np.multiply(a, b, out=np.empty(np.broadcast(a, b, c).shape, np.result_type(a, b)))
    return np.add(product, c, out=product)


def _gelu(x: Array) -> Any:
    return x / 2 * _erf(-x / math.sqrt(2), complement=True)


def _erf(x: Array, *, complement: bool = False) -> Array:
    values = np.array(x, np.float64, order="C")
    _erf_in_place(values.reshape(-1), complement)
    return values


@kernel
def _erf_in_place(values: Array, complement: bool) -> None:  # NumPy has neither function.
    for i in range(len(values)):
        values[i] = math.erfc(values[i]) if complement else math.erf(values[i])


add = _binary("add", Operation.ADD)
subtract = _binary("subtract", Operation.ADD)
multiply = _binary("multiply", Operation.ADD)
divide = _binary("divide", Operation.DIVIDE)
power = _binary("power", Operation.TRANSCENDENTAL)
maximum = _binary("maximum", Operation.MAX)
minimum = _binary("minimum", Operation.MAX)

negative = _unary("negative", np.negative, Operation.ADD)
abs = _unary("abs", np.abs, Operation.ADD)
relu = _unary("relu", lambda x: np.maximum(x, 0), Operation.MAX)
sqrt = _unary("sqrt", np.sqrt, Operation.DIVIDE)
exp = _unary("exp", np.exp, Operation.TRANSCENDENTAL)
log = _unary("log", np.log, Operation.TRANSCENDENTAL)
tanh = _unary("tanh", np.tanh, Operation.TRANSCENDENTAL)
sigmoid = _unary("sigmoid", _sigmoid, Operation.TRANSCENDENTAL)
silu = _unary("silu", lambda x: x * _sigmoid(x), Operation.TRANSCENDENTAL)
gelu = _unary("gelu", _gelu, Operation.TRANSCENDENTAL)
softplus = _unary("softplus", lambda x: np.logaddexp(0, x), Operation.TRANSCENDENTAL)
erf = _unary("erf", _erf, Operation.TRANSCENDENTAL)


def multiply_add(
    a: Any, b: Any, c: Any, *, name: str | None = None, mapping: MappingLike | None = None
) -> Tensor:
    """`a * b + c`, in one step."""
    return apply("multiply_add", _multiply_add, Operation.MULTIPLY_ADD, [a, b, c], name, mapping)


def leaky_relu(
    x: Tensor, slope: Any = 0.01, *, name: str | None = None, mapping: MappingLike | None = None
) -> Tensor:
    """`x` where it is positive, and `slope * x` elsewhere. `slope` may be a Tensor."""

    def function(x: Array, slope: Array) -> Any:
        return np.where(x < 0, x * slope, x)

    return apply("leaky_relu", function, Operation.MAX, [x, slope], name, mapping)


def elu(
    x: Tensor, alpha: float = 1.0, *, name: str | None = None, mapping: MappingLike | None = None
) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    def function(x: Array, alpha: Array) -> Any:
        return np.where(x < 0, alpha * np.expm1(x), x)

    operation = Operation.TRANSCENDENTAL
    return apply("elu", function, operation, [x, alpha], name, mapping, floats_only=True)


def clip(
    x: Tensor, low: Any, high: Any, *, name: str | None = None, mapping: MappingLike | None = None
) -> Tensor:
    """`numpy.clip`, as an op. Either bound may be None."""

    def function(x: Array, *bounds: Array) -> Any:
        x = x if low is None else np.maximum(x, bounds[0])
        return x if high is None else np.minimum(x, bounds[-1])

    operands = [x, *(bound for bound in (low, high) if bound is not None)]
    return apply("clip", function, Operation.MAX, operands, name, mapping)
