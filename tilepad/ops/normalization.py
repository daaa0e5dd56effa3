"""Softmax and the normalisations. Narrow floats are worked on in float32, and rounded once."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tilepad.dtypes import Array, DType
from tilepad.errors import ArgumentTypeError, ShapeError
from tilepad.graph import Tensor
from tilepad.limits import MAX_TAPS, check_limit
from tilepad.mapping import Like
from tilepad.ops import reductions
from tilepad.ops.arithmetic import check_arithmetic, check_dtype
from tilepad.ops.composing import as_type, composed, widened
from tilepad.ops.copying import copy
from tilepad.ops.elementwise import beside, cast, elementwise
from tilepad.ops.functions import multiply_add, rsqrt, sqrt
from tilepad.ops.operands import as_tensor
from tilepad.ops.recording import apply, one_call
from tilepad.ops.stencils import stencil
from tilepad.padding import ValuePadder
from tilepad.primitives.arithmetic import working_dtype
from tilepad.primitives.batch_norm import Standardize
from tilepad.primitives.elementwise import Slot
from tilepad.primitives.normalization import Norm, Normalization
from tilepad.views.nodes import Shape
from tilepad.views.spelling import as_axis, as_int, as_ints
from tilepad_simulator.kernels import Operation

_CALLED = {Norm.SOFTMAX: "softmax", Norm.LOG_SOFTMAX: "log_softmax"}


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
    return _normalize(x, Norm.SOFTMAX, _all_but(axis, x))


@composed
def softmax_or_zeros(x: Tensor, axis: int) -> Tensor:
    """`softmax`, with zeros for a row that would be NaN, as one that is all masked by -inf would."""
    return _normalize(x, Norm.SOFTMAX, _all_but(axis, x), clears_nans=True)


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
    return _normalize(x, Norm.LOG_SOFTMAX, _all_but(axis, x))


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
    return _normalize(x, Norm.STANDARD, _before(normalized_shape, x), weight, bias, eps)


@composed
def rms_norm(
    x: Tensor, normalized_shape: Any, weight: Any = None, eps: float | None = None
) -> Tensor:
    """`x / sqrt(mean(x * x) + eps) * weight`, over the last axes, as in PyTorch.

    `eps` is by default the epsilon of the type in which it is worked. The other arguments and the
    result are as for `layer_norm`.

    >>> import tilepad as tp
    >>> graph = tp.Graph(tp.Target.mk2())
    >>> y = tp.ops.rms_norm(graph.add_constant(np.float32([[2, -2], [1, 7]])), 2, [5, 10], eps=0)
    >>> tp.run(graph)[y].tolist()
    [[5.0, -10.0], [1.0, 14.0]]
    """
    eps = float(np.finfo("float32").eps) if eps is None else eps
    return _normalize(x, Norm.ROOT_MEAN_SQUARE, _before(normalized_shape, x), weight, None, eps)


def layer_statistics(x: Tensor, first_axis: int, eps: float) -> tuple[Tensor, Tensor]:
    """What `layer_norm` goes by, in float32: the mean, and the inverse of the standard deviation."""
    mean, variance = _moments(_floats(x, "layer_norm"), range(first_axis, x.ndim))
    return mean, 1 / sqrt(variance + eps)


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
    groups = as_int(num_groups, "num_groups")
    weight, bias = (by_channel(t, x) for t in _for_channels(x, weight=weight, bias=bias))
    batch, channels, *space = x.shape
    if groups < 1 or channels % groups:
        raise ShapeError(f"the {channels} channels of {x.label} do not make {groups} equal groups")
    grouped = (batch, groups, channels // groups, *space)
    return _normalize(x, Norm.STANDARD, (0, 1), weight, bias, eps, grouped)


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
    given = _for_channels(
        x, weight=weight, bias=bias, running_mean=running_mean, running_var=running_var
    )
    if training:
        if (count := x.size // max(1, x.shape[1])) < 2:
            raise ShapeError(f"training needs 2 or more values a channel, and {x!r} has {count}")
        mean, variance = _moments(wide, [0, *range(2, x.ndim)])
        _track(running_mean, mean.flatten(), momentum, 1)
        _track(running_var, variance.flatten(), momentum, count / (count - 1))
        weight, bias = (by_channel(t, x) for t in given[:2])
        return standardize(x, mean, rsqrt(variance + eps), weight, bias, x.dtype)
    given = [t if t is None else as_type(t, wide.dtype) for t in given]
    weight, bias, mean, variance = given
    if running_mean is None or running_var is None:
        raise ArgumentTypeError("outside training, batch_norm needs running_mean and running_var")
    scale = (1 if weight is None else weight) / sqrt(variance + eps)
    shift = (0 if bias is None else bias) - mean * scale
    return as_type(multiply_add(wide, by_channel(scale, x), by_channel(shift, x)), x.dtype)


@one_call
def standardize(
    x: Tensor, mean: Tensor, inverse: Tensor, weight: Any, bias: Any, dtype: DType
) -> Tensor:
    """Record a `Standardize`, with a result in `dtype`. `weight` and `bias` may be None."""
    given = x, mean, inverse, 1 if weight is None else weight, 0 if bias is None else bias
    arguments = tuple(
        Slot.INPUT if isinstance(each, Tensor) else np.float32(each) for each in given
    )
    primitive = Standardize(arguments=arguments, operand_dtype=dtype, result_dtype=dtype)
    inputs = [each for each in given if isinstance(each, Tensor)]
    return apply(primitive, inputs, None, beside([x], [x]))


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
    check_limit(size, MAX_TAPS, "channels in one sum")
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


def _normalize(
    x: Tensor,
    norm: Norm,
    kept: Shape,
    weight: Any = None,
    bias: Any = None,
    eps: float = 0,
    shape: Shape | None = None,
    *,
    clears_nans: bool = False,
) -> Tensor:
    """`kept` are axes of `shape`, which is by default that of `x`."""
    check_dtype(working_dtype(x.dtype), x, floats_only=_CALLED.get(norm, "a norm"))
    if not isinstance(eps, int | float | np.number):
        raise ArgumentTypeError(f"eps must be a number, not {eps!r}")
    parameters = [_parameter(given, x) for given in (weight, bias) if given is not None]
    for parameter in parameters:
        parameter.broadcast_to(x.shape)  # Refuses one that would make the result larger.
    primitive = Normalization(
        norm=norm,
        shape=shape or x.shape,
        kept=kept,
        eps=float(eps),
        has_weight=weight is not None,
        clears_nans=clears_nans,
    )
    return apply(primitive, [x, *parameters], None, beside([x], [x]))


def _all_but(axis: int, x: Tensor) -> Shape:
    axis = as_axis(axis, x.ndim, x.label)
    return tuple(a for a in range(x.ndim) if a != axis)


def _before(normalized_shape: Any, x: Tensor) -> Shape:
    lengths = as_ints(normalized_shape, "normalized_shape")
    if not lengths or x.shape[-len(lengths) :] != lengths:
        raise ShapeError(f"normalized_shape {lengths} is not the end of {x.label}'s, {x.shape}")
    return tuple(range(x.ndim - len(lengths)))


def _moments(x: Tensor, axes: Iterable[int]) -> tuple[Tensor, Tensor]:
    """The mean and the variance."""
    mean = reductions.mean(x, axes, keepdims=True)
    centred = x - mean
    return mean, reductions.mean(centred * centred, axes, keepdims=True)


def _parameter(given: Any, x: Tensor) -> Tensor:
    return as_tensor(given, x, working_dtype(x.dtype))


def _for_channels(x: Tensor, **given: Any) -> list[Any]:
    """Parameters with a value for each channel of `x`. None stays None."""
    if x.ndim < 2:
        raise ShapeError(f"{x.label}, of shape {x.shape}, has no axes of batch and channels")
    found = {
        what: value if value is None else _parameter(value, x) for what, value in given.items()
    }
    for what, t in found.items():
        if t is not None and t.shape != x.shape[1:2]:
            raise ShapeError(f"{what} has shape {t.shape}, and {x.label} has {x.shape[1]} channels")
    return list(found.values())


@elementwise(Operation.MULTIPLY_ADD)
def running_average(statistic: Array, share: Array, kept: Array) -> Any:
    """A `multiply_add` that passes no gradient back."""
    return statistic * share + kept


def _track(running: Any, statistic: Tensor, momentum: float, correction: float) -> None:
    """Move a running statistic, if there is one, towards the batch's."""
    if isinstance(running, Tensor):
        terms = statistic, momentum * correction, widened(running) * (1 - momentum)
        if running.dtype == statistic.dtype:
            running_average(*terms, out=running)
        else:
            cast(running_average(*terms), running.dtype, out=running)
    elif running is not None:
        raise ArgumentTypeError("training writes to the running statistics: give variables or None")
