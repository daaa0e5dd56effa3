"""Softmax and the normalisations. Narrow floats are worked on in float32, and rounded once."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from tilepad.errors import ArgumentTypeError, ShapeError
from tilepad.graph import Tensor
from tilepad.mapping import Like
from tilepad.ops import reductions
from tilepad.ops.arithmetic import check_arithmetic
from tilepad.ops.composing import as_type, composed, widened
from tilepad.ops.copying import copy
from tilepad.ops.functions import exp, log, multiply_add, sqrt
from tilepad.ops.operands import as_tensor
from tilepad.ops.stencils import stencil
from tilepad.padding import ValuePadder
from tilepad.views.spelling import as_axis, as_int, as_ints


@composed
def softmax(x: Tensor, axis: int) -> Tensor:
    """`exp(x)`, divided by its sum along `axis`. Large values do not overflow.

    Returns a new Tensor of the shape and type of `x`, called `name`. Without a `mapping`, it lies
    with `x`.

    >>> import tilepad as tp
    >>> graph = tp.Graph(tp.Target.mk2())
    >>> y = tp.ops.softmax(graph.add_constant(np.float32([[900, 900], [0, -np.inf]])), axis=1)
    >>> tp.run(graph)[y].tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """
    powers = exp(_less_maximum(_floats(x, "softmax"), axis))
    return as_type(powers / reductions.sum(powers, axis, keepdims=True), x.dtype)


@composed
def log_softmax(x: Tensor, axis: int) -> Tensor:
    """The logarithm of `softmax(x, axis)`, which stays finite where that would round to 0.

    Returns a new Tensor of the shape and type of `x`, called `name`. Without a `mapping`, it lies
    with `x`.

    >>> import tilepad as tp
    >>> graph = tp.Graph(tp.Target.mk2())
    >>> y = tp.ops.log_softmax(graph.add_constant(np.float32([0, 500])), axis=0)
    >>> tp.run(graph)[y].tolist()
    [-500.0, 0.0]
    """
    shifted = _less_maximum(_floats(x, "log_softmax"), axis)
    return as_type(shifted - log(reductions.sum(exp(shifted), axis, keepdims=True)), x.dtype)


@composed
def layer_norm(
    x: Tensor, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over the last axes, as in PyTorch.

    `normalized_shape` has the lengths of those axes. `weight` and `bias` are Tensors, arrays or
    None; they usually have that shape, and may have any that broadcasts to that of `x`. Returns a
    new Tensor of the shape and type of `x`, called `name`. Without a `mapping`, it lies with `x`.

    >>> import tilepad as tp
    >>> graph = tp.Graph(tp.Target.mk2())
    >>> x = graph.add_constant(np.float32([[1, 3], [10, 2]]))
    >>> y = tp.ops.layer_norm(x, 2, bias=[0, 5], eps=0)
    >>> tp.run(graph)[y].tolist()
    [[-1.0, 6.0], [1.0, 4.0]]
    """
    lengths = as_ints(normalized_shape, "normalized_shape")
    if not lengths or x.shape[-len(lengths) :] != lengths:
        raise ShapeError(f"normalized_shape {lengths} is not the end of {x.label}'s, {x.shape}")
    return layer_norm_with_statistics(x, x.ndim - len(lengths), weight, bias, eps)[0]


def layer_norm_with_statistics(
    x: Tensor, first_axis: int, weight: Any, bias: Any, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and in float32 the mean and the inverse of the standard deviation."""
    wide = _floats(x, "layer_norm")
    mean, centred, variance = _moments(wide, range(first_axis, x.ndim))
    inverse = 1 / sqrt(variance + eps)
    standard = centred * inverse
    weight, bias = _parameter(weight, wide), _parameter(bias, wide)
    for given in (t for t in (weight, bias) if t is not None):
        given.broadcast_to(x.shape)  # Refuses one that would make the result larger.
    return as_type(_affine(standard, weight, bias), x.dtype), mean, inverse


@composed
def group_norm(
    x: Tensor, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Normalise each sample's channels in `num_groups` groups, as in PyTorch.

    `x` is (batch, channels, *space). With a group for each channel, this is instance normalisation.
    `weight` and `bias` are Tensors or arrays with a value for each channel, or None. Returns a new
    Tensor of the shape and type of `x`, called `name`. Without a `mapping`, it lies with `x`.

    >>> import tilepad as tp
    >>> graph = tp.Graph(tp.Target.mk2())
    >>> y = tp.ops.group_norm(graph.add_constant(np.float32([[1, 3, 10, 2]])), 2, eps=0)
    >>> tp.run(graph)[y].tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """
    wide, groups = _floats(x, "group_norm"), as_int(num_groups, "num_groups")
    weight, bias = (by_channel(t, x) for t in _for_channels(wide, weight=weight, bias=bias))
    batch, channels, *space = x.shape
    if groups < 1 or channels % groups:
        raise ShapeError(f"the {channels} channels of {x.label} do not make {groups} equal groups")
    members = channels // groups
    grouped = wide.reshape(batch, groups, members * math.prod(space[:1]), *space[1:])
    _, centred, variance = _moments(grouped, range(2, grouped.ndim))
    deviation = sqrt(variance + eps).reshape(batch, groups, 1).tile(2, members)
    scale = (1 if weight is None else weight) / deviation.reshape(*x.shape[:2], *[1] * len(space))
    return as_type(_affine(centred.reshape(x.shape), scale, bias), x.dtype)


@composed
def batch_norm(
    x: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` for each channel, as in PyTorch.

    `x` is (batch, channels, *space). The next four are Tensors or arrays with a value for each
    channel; `weight` and `bias` may be None. In `training` the statistics are the batch's own. The
    running ones are then None, or variables, which are moved by the share `momentum` towards the
    batch's mean and unbiased variance. Returns a new Tensor of the shape and type of `x`, called
    `name`. Without a `mapping`, it lies with `x`.

    >>> import tilepad as tp
    >>> graph = tp.Graph(tp.Target.mk2())
    >>> x = graph.add_constant(np.float32([[1, 10], [3, 2]]))
    >>> y = tp.ops.batch_norm(x, running_mean=[1, 2], running_var=[4, 16], eps=0)
    >>> tp.run(graph)[y].tolist()
    [[0.0, 2.0], [1.0, 0.0]]
    """
    wide = _floats(x, "batch_norm")
    weight, bias, mean, variance = _for_channels(
        wide, weight=weight, bias=bias, running_mean=running_mean, running_var=running_var
    )
    if training:
        if (count := x.size // max(1, x.shape[1])) < 2:
            raise ShapeError(f"training needs 2 or more values a channel, and {x!r} has {count}")
        mean, wide, variance = _moments(wide, [0, *range(2, x.ndim)])
        _track(running_mean, mean.flatten(), momentum, 1)
        _track(running_var, variance.flatten(), momentum, count / (count - 1))
    elif mean is None or variance is None:
        raise ArgumentTypeError("outside training, batch_norm needs running_mean and running_var")
    scale = (1 if weight is None else weight) / sqrt(variance.flatten() + eps)
    shift = bias if training else (0 if bias is None else bias) - mean * scale
    return as_type(_affine(wide, by_channel(scale, x), by_channel(shift, x)), x.dtype)


@composed
def local_response_norm(
    x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """`x / (k + alpha * mean of the squares of size neighbouring channels) ** beta`, as in PyTorch.

    `x` is (batch, channels, *space), and has zeros beyond its channels. An even `size` takes one
    more channel from below than from above. Returns a new Tensor of the shape and type of `x`,
    called `name`. Without a `mapping`, it lies with `x`.

    >>> import tilepad as tp
    >>> graph = tp.Graph(tp.Target.mk2())
    >>> x = graph.add_constant(np.float32([[3, 4]]))
    >>> y = tp.ops.local_response_norm(x, 3, alpha=3, beta=0.5, k=0)
    >>> np.allclose(tp.run(graph)[y], [[3 / 5, 4 / 5]])
    True
    """
    wide = _floats(x, "local_response_norm")
    if as_int(size, "size") < 1 or x.ndim < 2:
        raise ShapeError(f"cannot sum {size} channels at a time of {x.label}, of shape {x.shape}")
    if not x.size:
        return copy(x)
    squares = ValuePadder().get_part_padded_tensor(wide * wide, 1, size // 2, (size - 1) // 2)
    sums = stencil(squares, np.full((size, *[1] * (x.ndim - 2)), alpha / size), mapping=Like(wide))
    return as_type(wide / (sums + k) ** beta, x.dtype)


def by_channel(values: Tensor | None, x: Tensor) -> Any:
    """A view of `values`, if there are any, that broadcasts from axis 1 of `x` on."""
    return None if values is None else values[..., *[None] * (x.ndim - 1 - values.ndim)]


def _floats(x: Tensor, function: str) -> Tensor:
    wide = widened(x)
    check_arithmetic(wide, floats_only=function)
    return wide


def _less_maximum(x: Tensor, axis: int) -> Tensor:
    is_empty = not x.shape[as_axis(axis, x.ndim, x.label)]
    return x if is_empty else x - reductions.max(x, axis, keepdims=True)


def _moments(x: Tensor, axes: Iterable[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, `x` less that, and the variance."""
    mean = reductions.mean(x, axes, keepdims=True)
    centred = x - mean
    return mean, centred, reductions.mean(centred * centred, axes, keepdims=True)


def _affine(x: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
    if shift is None:
        return x if scale is None else x * scale
    return x + shift if scale is None else multiply_add(x, scale, shift)


def _parameter(given: Any, x: Tensor) -> Tensor | None:
    return None if given is None else as_type(as_tensor(given, x), x.dtype)


def _for_channels(x: Tensor, **given: Any) -> list[Any]:
    """Parameters with a value for each channel of `x`, in its type. None stays None."""
    if x.ndim < 2:
        raise ShapeError(f"{x.label}, of shape {x.shape}, has no axes of batch and channels")
    found = {what: _parameter(value, x) for what, value in given.items()}
    for what, t in found.items():
        if t is not None and t.shape != x.shape[1:2]:
            raise ShapeError(f"{what} has shape {t.shape}, and {x.label} has {x.shape[1]} channels")
    return list(found.values())


def _track(running: Any, statistic: Tensor, momentum: float, correction: float) -> None:
    """Move a running statistic, if there is one, towards the batch's."""
    if isinstance(running, Tensor):
        moved = multiply_add(statistic, momentum * correction, widened(running) * (1 - momentum))
        copy(as_type(moved, running.dtype), running)
    elif running is not None:
        raise ArgumentTypeError("training writes to the running statistics: give variables or None")
