"""The gradients of the element-wise functions that only imported models use."""

from tilepad import ops
from tilepad.gradients.functions import PARTIALS, Call
from tilepad.graph import Tensor
from tilepad.ops.composing import as_type


def _of_exponent(g: Tensor, call: Call) -> Tensor:
    return g * call.y * ops.log(ops.where(call[1] == 0, 1, call[1]))


def _of_base(g: Tensor, call: Call) -> Tensor:
    exponent = as_type(call[0], g.dtype)
    return g * exponent * ops.power(call[1], ops.where(exponent == 0, 0, exponent - 1))


PARTIALS.update(
    # The softmax that follows cannot tell the peak, and gives no gradient to a saturated score.
    add_mask=[lambda g, c: g, lambda g, c: g, None],
    fmod=[lambda g, c: g, lambda g, c: -g * ops.round((c[0] - c.y) / c[1])],
    mixed_power=[_of_exponent, _of_base],
    saturate=[lambda g, c: ops.where(c.y == c[0], g, 0), None, None],
)
