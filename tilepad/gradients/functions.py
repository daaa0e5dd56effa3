"""The gradients of the element-wise functions. At a kink each is what PyTorch gives."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from tilepad import ops
from tilepad.dtypes import is_float
from tilepad.errors import GradientError
from tilepad.gradients.forward import Forward, Later
from tilepad.graph import Tensor
from tilepad.ops.composing import as_type
from tilepad.primitives.elementwise import Slot


@attrs.frozen(eq=False)
class Call:
    """One call of a function: `call[i]` is an argument, a Tensor or a scalar, and `y` the result."""

    _forward: Forward

    def __getitem__(self, place: int) -> Any:
        arguments = self._forward.primitive.arguments
        if arguments[place] is not Slot.INPUT:
            return None if arguments[place] is None else float(arguments[place])
        x = self._forward.value(sum(each is Slot.INPUT for each in arguments[:place]))
        return as_type(x, self._forward.op.outputs[0].dtype) if is_float(x.dtype) else x

    @property
    def y(self) -> Tensor:
        return self._forward.result()


Partial = Callable[[Tensor, Call], Any]
"""From the gradient of the result to that of one argument."""


def _same(g: Tensor, call: Call) -> Tensor:
    return g


def _if_chosen(g: Tensor, own: Any, other: Any) -> Tensor:
    """For a maximum. Equals share it."""
    return ops.where(own == other, g * 0.5, ops.where(own < other, 0, g))


def _of_base(g: Tensor, call: Call) -> Any:
    base, exponent = call[0], call[1]
    if not isinstance(exponent, Tensor):
        return g * exponent * (base if exponent == 2 else base ** (exponent - 1 if exponent else 0))
    return g * exponent * base ** ops.where(exponent == 0, 0, exponent - 1)


def _of_exponent(g: Tensor, call: Call) -> Tensor:
    base = call[0]
    if isinstance(base, Tensor):
        return g * call.y * ops.log(ops.where(base == 0, 1, base))
    with np.errstate(invalid="ignore"):
        return g * call.y * float(np.log(base or 1))


def _of_clipped(g: Tensor, call: Call) -> Tensor:
    x, low, high = call[0], call[1], call[2]
    g = g if low is None else ops.where(x >= low, g, 0)
    return g if high is None else ops.where(x <= high, g, 0)


def _of_low(g: Tensor, call: Call) -> Tensor:
    g = ops.where(call[0] < call[1], g, 0)
    return g if call[2] is None else ops.where(call[1] < call[2], g, 0)


def _of_high(g: Tensor, call: Call) -> Tensor:
    is_over = call[0] > call[2]
    return ops.where(is_over if call[1] is None else (call[2] < call[1]) | is_over, g, 0)


def _of_silu(g: Tensor, call: Call) -> Tensor:
    gate = ops.sigmoid(call[0])
    return g * (gate + call.y * (1 - gate))


def _of_gelu(g: Tensor, call: Call) -> Tensor:
    x: Tensor = call[0]
    density = ops.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return g * (ops.erf(x * math.sqrt(0.5)) * 0.5 + 0.5 + x * density)


def _floor_of_quotient(call: Call) -> Tensor:
    return ops.floor_divide(call[0], call[1])


PARTIALS: dict[str, Sequence[Partial | None]] = {
    "add": [_same, _same],
    "subtract": [_same, lambda g, c: -g],
    "multiply": [lambda g, c: g * c[1], lambda g, c: g * c[0]],
    "multiply_add": [lambda g, c: g * c[1], lambda g, c: g * c[0], _same],
    "divide": [lambda g, c: g / c[1], lambda g, c: -g * (c.y / c[1])],
    "remainder": [_same, lambda g, c: -g * _floor_of_quotient(c)],
    "power": [_of_base, _of_exponent],
    "maximum": [lambda g, c: _if_chosen(g, c[0], c[1]), lambda g, c: _if_chosen(g, c[1], c[0])],
    "minimum": [lambda g, c: _if_chosen(g, c[1], c[0]), lambda g, c: _if_chosen(g, c[0], c[1])],
    "clip": [_of_clipped, _of_low, _of_high],
    "where": [None, lambda g, c: ops.where(c[0], g, 0), lambda g, c: ops.where(c[0], 0, g)],
    "cast": [_same],
    "negative": [lambda g, c: -g],
    "abs": [lambda g, c: g * ops.sign(c[0])],
    "sqrt": [lambda g, c: g * 0.5 / c.y],
    "rsqrt": [lambda g, c: g * -0.5 * c.y / c[0]],
    "exp": [lambda g, c: g * c.y],
    "log": [lambda g, c: g / c[0]],
    "sin": [lambda g, c: g * ops.cos(c[0])],
    "cos": [lambda g, c: -g * ops.sin(c[0])],
    "erf": [lambda g, c: g * (2 / math.sqrt(math.pi)) * ops.exp(-c[0] * c[0])],
    "relu": [lambda g, c: ops.where(c.y <= 0, 0, g)],
    "leaky_relu": [
        lambda g, c: ops.where(c[0] > 0, g, g * c[1]),
        lambda g, c: ops.where(c[0] > 0, 0, g * c[0]),
    ],
    "elu": [
        lambda g, c: ops.where(c[0] > 0, g, g * (c.y + c[1])),
        lambda g, c: g * (ops.exp(ops.minimum(c[0], 0)) - 1),
    ],
    "tanh": [lambda g, c: g * (1 - c.y * c.y)],
    "sigmoid": [lambda g, c: g * c.y * (1 - c.y)],
    "silu": [_of_silu],
    "gelu": [_of_gelu],
    "softplus": [lambda g, c: g * ops.sigmoid(c[0])],
    "floor_divide": [None, None],
    "running_average": [None, None, None],
    **{name: [None] for name in ("sign", "floor", "ceil", "round", "stop_gradient")},
}
"""By the function's name, and then for each argument. None is for a gradient of zero."""


def elementwise_rule(forward: Forward, g: Tensor) -> list[Later | None]:
    name, call = forward.primitive.function.name, Call(forward)
    if name not in PARTIALS:
        raise GradientError(f"{forward.op.name!r} applies {name}, which has no gradient rule")
    pairs = zip(PARTIALS[name], forward.primitive.arguments, strict=True)
    return [
        each and functools.partial(each, g, call) for each, given in pairs if given is Slot.INPUT
    ]
