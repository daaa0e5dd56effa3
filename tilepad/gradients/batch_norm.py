"""The gradient of a batch norm in training. It takes two sums, and keeps only the input."""

import functools

from tilepad import ops
from tilepad.gradients.forward import Forward, Later
from tilepad.graph import Tensor
from tilepad.ops.composing import as_type, widened
from tilepad.ops.normalization import standardize
from tilepad.primitives.elementwise import Slot


def standardize_rule(forward: Forward, g: Tensor) -> list[Later | None]:
    """The statistics are given none, since that of the input includes all that passes through them.

    So it is right only if they are the statistics of that same input, as `batch_norm` makes them.
    """
    has_weight, has_bias = (given is Slot.INPUT for given in forward.primitive.arguments[3:])
    axes, wide = (0, *range(2, g.ndim)), widened(g)

    @functools.cache
    def standard() -> Tensor:
        x, mean, inverse = map(forward.value, range(3))
        return standardize(x, mean, inverse, None, None, wide.dtype)

    of_weight = functools.cache(lambda: ops.sum(wide * standard(), axes, keepdims=True))
    of_bias = functools.cache(lambda: ops.sum(wide, axes, keepdims=True))

    def of_input() -> Tensor:
        scale = forward.value(2)
        scale = scale * as_type(forward.value(3), scale.dtype) if has_weight else scale
        lost = ops.multiply_add(standard(), of_weight(), of_bias())
        return ops.multiply_add(lost, -scale.size / max(1, g.size), wide) * scale

    return [of_input, None, None, *[of_weight] * has_weight, *[of_bias] * has_bias]
