"""Convolutions."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import DTypeLike

from tilepad.errors import ShapeError
from tilepad.graph import Tensor
from tilepad.graph.checks import check_tensors
from tilepad.mapping import Planned
from tilepad.mapping.forms import MappingLike
from tilepad.ops.arithmetic import as_partials, check_arithmetic
from tilepad.ops.operands import as_tensor
from tilepad.ops.recording import apply, op
from tilepad.ops.windows import as_window, check_window_fits, padded_for, window_widths
from tilepad.padding import ValuePadder
from tilepad.primitives.contraction import product_dtype
from tilepad.primitives.convolution import Convolution
from tilepad.primitives.phased_convolution import PhasedConvolution, Phases, reading_window
from tilepad.primitives.windows import Window
from tilepad.program import Kind, buffers_of
from tilepad.views.lattice import lattice_of
from tilepad.views.nodes import View, unpadded
from tilepad.views.resolve import sources
from tilepad.views.spelling import as_int

_FEW_TAPS = 16
"""A smaller window gains little as a patch, and a patch would cut across channels that lie innermost."""


@op
def conv(
    x: Tensor,
    w: Any,
    bias: Any = None,
    *,
    stride: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    padding: Any = 0,
    padding_mode: Any = "constant",
    partials: DTypeLike | None = None,
    name: str | None = None,
    mapping: MappingLike | None = None,
) -> Tensor:
    """Convolve in 1 to 3 dimensions, as PyTorch does.

    Parameters
    ----------
    x
        The input, of shape (batch, channels, *space). Zeros of `interior=` padding cost nothing.
    w
        The weights, a Tensor or an array of shape (outputs, channels / groups, *kernel).
    bias
        A Tensor or an array of shape (outputs,), or None.
    stride, dilation
        One number, or one for each axis of space.
    groups
        Into how many groups the channels divide, each convolved on its own.
    padding
        A width, a width or (low, high) for each axis of space, "valid", "same" or "same_lower".
    padding_mode
        The name of a mode, or a `Padder`.
    partials
        The type of the partial sums. It changes the cost and the memory, and not the values.
    name
        What the op and its result are called in profiles and errors.
    mapping
        Where the result lies. The tiles that own it then compute it; by default, it is planned.

    Returns
    -------
    Tensor
        A new tensor of shape (batch, outputs, *space).

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_constant(np.float32([[[1, 2, 3]]]))
    >>> y = tp.ops.conv(x, np.ones((1, 1, 3), "float32"), padding="same")
    >>> tp.run(graph)[y].tolist()
    [[[3.0, 6.0, 5.0]]]
    """
    check_tensors(x)
    w, dtype, groups = as_tensor(w, x), product_dtype(x.dtype), as_int(groups, "groups")
    biases = [] if bias is None else [as_tensor(bias, x, dtype)]
    check_arithmetic(x, w, *(given for given in biases if given.dtype != dtype))
    _check_shapes(x, w, biases, groups)
    window = as_window(x.ndim - 2, w.shape[2:], stride, dilation)
    padded = padded_for(x, window_widths(window, padding, x), padding_mode, 0)
    check_window_fits(window, padded)
    make: Callable[..., Convolution] = functools.partial(Convolution, window=window)
    if phased := _in_phases(window, padded):
        padded, axes = phased
        make = functools.partial(PhasedConvolution, window=reading_window(axes), axes=axes)
    elif padded.shape == x.shape and not has_zeros_in_space(x) and _cuts_patches(window):
        padded = _patches(x, window)
        w = w.reshape(len(w), math.prod(w.shape[1:]), *[1] * window.rank)
        make = functools.partial(Convolution, window=as_window(window.rank, w.shape[2:], 1, 1))
    primitive = make(
        groups=groups, partials=as_partials(partials, x), skips_padding=has_zeros_in_space(padded)
    )
    return apply(primitive, [padded, w, *biases], name, Planned() if mapping is None else mapping)


def _cuts_patches(window: Window) -> bool:
    """Whether the windows are large, and lie side by side with neither overlap nor gap."""
    return window.kernel == window.stride == window.spans and math.prod(window.kernel) > _FEW_TAPS


def _patches(x: Tensor, window: Window) -> Tensor:
    """A view with each window's elements as channels, so that a plan can share them among tiles."""
    batch, channels, *counts = window.output_shape(x.shape)
    axes = list(zip(counts, window.kernel, strict=True))
    x = x[:, :, *(slice(count * taps) for count, taps in axes)]
    x = x.reshape(batch, channels, *itertools.chain(*axes))
    x = x.transpose(0, 1, *range(3, x.ndim, 2), *range(2, x.ndim, 2))
    return x.reshape(batch, channels * math.prod(window.kernel), *counts)


def _in_phases(window: Window, padded: Tensor) -> tuple[Tensor, tuple[Phases, ...]] | None:
    """If there are zeros between the input's elements: the input without them, and its phases."""
    source, starts, spacings = lattice_of(padded.view, _is_zero_padding)
    axes = []
    for i, outputs in enumerate(window.output_shape(padded.shape)[2:]):
        is_alone = source.shape[2 + i] == 1 and outputs > 1  # Then its neighbours are out of reach.
        spacing = padded.shape[2 + i] * window.stride[i] if is_alone else spacings[2 + i]
        sliding = window.kernel[i], window.stride[i], window.dilation[i]
        axes.append(Phases(*sliding, starts[2 + i], spacing, outputs))
    if all(a.spacing == 1 for a in axes) or not all(a.taps for a in axes) or not source.size:
        return None
    gaps = [spacing - 1 for spacing in spacings[:2]] + [0] * window.rank
    x = ValuePadder().get_dilated_tensor(padded.with_view(source), gaps)
    needs = [range(-starts[i], padded.shape[i] - starts[i]) for i in range(2)]
    needs += [axis.needs for axis in axes]
    widths = [(-need.start, need.stop - n) for need, n in zip(needs, x.shape, strict=True)]
    return padded_for(x, widths, "constant", 0), tuple(axes)


def _is_zero_padding(view: View) -> bool:
    return all(
        side.kind is Kind.PADDING and side.data is not None and not side.data.any()
        for side in sources(view)
    )


def has_zeros_in_space(x: Tensor) -> bool:
    """Whether all its constant padding is zeros, and none of it is in the batch or the channels."""
    sides = [buffer for buffer in buffers_of(x) if buffer.kind is Kind.PADDING]
    are_zeros = all(_is_zero_padding(side.view) for side in sides)
    inside = x.with_view(unpadded(x.view))
    is_round_it = inside.shape[:2] == x.shape[:2] and set(sides).isdisjoint(buffers_of(inside))
    return bool(sides) and are_zeros and is_round_it


def _check_shapes(x: Tensor, w: Tensor, biases: Sequence[Tensor], groups: int) -> None:
    if not 3 <= x.ndim <= 5 or w.ndim != x.ndim:
        problem = "they need the same 3, 4 or 5 axes: two, and then 1 to 3 of space"
    elif groups < 1 or w.shape[0] % groups:
        problem = f"{w.shape[0]} output channels do not divide into {groups} groups"
    elif x.shape[1] != w.shape[1] * groups:
        problem = f"{groups} group(s) of {w.shape[1]} input channels are not {x.shape[1]}"
    elif any(bias.shape != w.shape[:1] for bias in biases):
        problem = f"the bias {biases[0].label} has shape {biases[0].shape}, not {w.shape[:1]}"
    else:
        return
    raise ShapeError(
        f"cannot convolve {x.label}, of shape {x.shape}, with {w.label}, of shape {w.shape}: {problem}"
    )
