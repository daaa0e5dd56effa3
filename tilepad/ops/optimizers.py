"""Updating parameters in place from their gradients, as PyTorch's optimizers do by default."""

from collections.abc import Callable, Mapping

import numpy as np

from tilepad.dtypes import FLOAT32
from tilepad.graph import Tensor, recorder_of
from tilepad.mapping import Like
from tilepad.ops.composing import as_type, widened
from tilepad.ops.functions import multiply_add, sqrt

Tensors = Mapping[str, Tensor]
_MEAN_DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.999, 1e-8


def sgd(parameters: Tensors, gradients: Tensors, learning_rate: float) -> Tensors:
    for name, weights in parameters.items():
        multiply_add(gradients[name], -learning_rate, weights, out=weights)
    return {}


def adam(parameters: Tensors, gradients: Tensors, learning_rate: float) -> Tensors:
    """Its state is float32, since the squares of gradients would vanish in a narrow float."""
    state: dict[str, Tensor] = {}

    def zeros(name: str, like: Tensor, mapping: Like | None) -> Tensor:
        state[name] = like.graph.add_variable(like.shape, FLOAT32, name=name, mapping=mapping)
        recorder_of(like.graph).initial_values[state[name]] = np.zeros((), FLOAT32)
        return state[name]

    steps = zeros("steps", next(iter(parameters.values())).flatten()[0], None)
    steps += 1
    # The averages start at 0, and so are too small at first. These two numbers make up for that.
    spread = sqrt(1 - _SQUARE_DECAY**steps)
    rate, epsilon = -learning_rate * spread / (1 - _MEAN_DECAY**steps), _EPSILON * spread
    for name, weights in parameters.items():
        mean, square = (zeros(f"{name}: {of}", weights, Like(weights)) for of in ("mean", "square"))
        gradient = widened(gradients[name])
        multiply_add(mean, _MEAN_DECAY, gradient * (1 - _MEAN_DECAY), out=mean)
        multiply_add(square, _SQUARE_DECAY, gradient * gradient * (1 - _SQUARE_DECAY), out=square)
        weights += as_type(mean / (sqrt(square) + epsilon) * rate, weights.dtype)
    return state


OPTIMIZERS: dict[str, Callable[[Tensors, Tensors, float], Tensors]] = {"sgd": sgd, "adam": adam}
"""Each records its update, and gives the variables that it has added for its state."""
