"""The gradients of reductions, running sums, softmax and the norms."""

import functools
import math

from tilepad import ops
from tilepad.gradients.forward import Forward, Later
from tilepad.graph import Tensor
from tilepad.ops.composing import as_type, widened
from tilepad.primitives.normalization import Norm


def reduction_rule(forward: Forward, g: Tensor) -> list[Later]:
    shape, function = forward.op.inputs[0].shape, forward.primitive.function
    axes = tuple(axis for axis in range(len(shape)) if axis not in forward.primitive.kept)
    g = g.reshape([1 if axis in axes else length for axis, length in enumerate(shape)])

    def of_input() -> Tensor:
        if function in ("sum", "mean"):
            terms = max(1, math.prod(shape[axis] for axis in axes))
            return (g if function == "sum" else g / terms).broadcast_to(shape)
        is_extreme = forward.value(0) == forward.result().reshape(g.shape)  # Equals share it.
        count = ops.cast(ops.sum(is_extreme, axes, keepdims=True), "float32")
        share = as_type(as_type(g, count.dtype) / count, g.dtype)
        return ops.multiply(is_extreme, share)  # At a NaN the count is 0, so this is NaN.

    return [of_input]


def scan_rule(forward: Forward, g: Tensor) -> list[Later]:
    axis = forward.primitive.axis
    return [lambda: ops.cumsum(g.flip(axis), axis).flip(axis)]


def normalization_rule(forward: Forward, g: Tensor) -> list[Later]:
    primitive = forward.primitive
    axes = tuple(axis for axis in range(len(primitive.shape)) if axis not in primitive.kept)

    def of_logits() -> Tensor:
        wide, y = widened(g), widened(forward.result())
        if primitive.norm is Norm.SOFTMAX:
            return as_type(y * (wide - ops.sum(wide * y, axes, keepdims=True)), g.dtype)
        return as_type(wide - ops.exp(y) * ops.sum(wide, axes, keepdims=True), g.dtype)

    if primitive.norm in (Norm.SOFTMAX, Norm.LOG_SOFTMAX):
        return [of_logits]
    is_centred = primitive.norm is Norm.STANDARD

    def mean(x: Tensor) -> Tensor:
        return ops.mean(x, axes, keepdims=True)

    @functools.cache
    def standardised() -> tuple[Tensor, Tensor]:
        """The result before its weight and bias, and what it was scaled by. They are found again."""
        x = widened(forward.value(0)).reshape(primitive.shape)
        x = x - mean(x) if is_centred else x
        scale = ops.rsqrt(mean(x * x) + primitive.eps)
        return as_type(x * scale, g.dtype), as_type(scale, g.dtype)

    def of_input() -> Tensor:
        standard, scale = standardised()
        weighed = g * as_type(forward.value(1), g.dtype) if primitive.has_weight else g
        weighed = weighed.reshape(primitive.shape)
        along = standard * mean(weighed * standard)
        rest = weighed - along - mean(weighed) if is_centred else weighed - along
        return (rest * scale).reshape(g.shape)

    laters: list[Later] = [of_input]
    if primitive.has_weight:
        laters.append(lambda: g * standardised()[0].reshape(g.shape))
    if len(laters) < len(forward.op.inputs):  # There is a bias.
        laters.append(lambda: g)
    return laters
