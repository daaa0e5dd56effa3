"""The gradients of matrix products and stencils."""

import math

import numpy as np

from tilepad import ops
from tilepad.gradients.forward import Forward, Later, Within, cropped
from tilepad.graph import Tensor
from tilepad.ops.composing import as_type
from tilepad.ops.elementwise import beside
from tilepad.ops.recording import apply
from tilepad.padding import ValuePadder
from tilepad.primitives.arithmetic import working_dtype
from tilepad.primitives.stencil import Stencil
from tilepad_simulator.kernels import Number


def partials_of(forward: Forward) -> str:
    return "float16" if forward.primitive.partials is Number.FLOAT16 else "float32"


def matmul_rule(forward: Forward, g: Tensor) -> list[Later]:
    a, b, *biases = forward.op.inputs
    alpha, beta = forward.primitive.alpha, forward.primitive.beta
    matrix = g[..., None] if b.ndim == 1 else g
    matrix = matrix[..., None, :] if a.ndim == 1 else matrix

    def product(left: Tensor, right: Tensor) -> Tensor:
        result = ops.matmul(left, right, partials=partials_of(forward))
        return result if alpha == 1 else result * alpha

    def of_left() -> Tensor:
        right = as_type(forward.value(1), g.dtype)
        result = product(matrix, right[None] if b.ndim == 1 else _turned(right))
        return result[..., 0, :] if a.ndim == 1 else result

    def of_right() -> Tensor:
        left, rows = as_type(forward.value(0), g.dtype), matrix
        left = left[None] if a.ndim == 1 else left
        if b.ndim <= 2:  # All the batch shares it, so one product sums over that too.
            count = math.prod(left.shape[:-1])
            left, rows = (x.reshape(count, x.shape[-1]) for x in (left, rows))
        result = product(_turned(left), rows)
        return result[..., 0] if b.ndim == 1 else result

    return [of_left, of_right, *[lambda: g if beta == 1 else g * beta] * len(biases)]


def stencil_rule(forward: Forward, g: Tensor) -> list[Later]:
    def of_input() -> Within:
        weights, (inside, starts) = forward.primitive.weights, forward.inside(0)
        reach = [taps - 1 for taps in weights.shape]
        padded = ValuePadder().get_padded_tensor(g, reach, reach)
        lengths = tuple(length + more for length, more in zip(inside.shape, reach, strict=True))
        flipped = Stencil(weights=np.flip(weights).astype(working_dtype(g.dtype)))
        read, home = cropped(padded, starts, lengths), beside([inside], [inside])
        return Within(inside, apply(flipped, [read], None, home))

    return [of_input]


def _turned(x: Tensor) -> Tensor:
    return x.transpose(*range(x.ndim - 2), -1, -2)
