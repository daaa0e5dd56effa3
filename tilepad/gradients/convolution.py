"""The gradients of a convolution, and of the gradient of its weights.

Each of an input, the weights and a result's gradient is a product of the other two.
"""

import attrs

from tilepad import ops
from tilepad.gradients.forward import Forward, Later, Within, cropped
from tilepad.gradients.products import partials_of
from tilepad.graph import Tensor
from tilepad.mapping import Planned
from tilepad.ops.composing import as_type
from tilepad.ops.convolution import has_zeros_in_space
from tilepad.ops.recording import apply, one_call
from tilepad.ops.transposed_convolution import turned_round
from tilepad.ops.windows import padded_for
from tilepad.padding import ValuePadder
from tilepad.primitives.convolution import Convolution
from tilepad.primitives.weight_gradient import WeightGradient
from tilepad.primitives.windows import Window
from tilepad.views.nodes import Shape


def conv_rule(forward: Forward, g: Tensor) -> list[Later]:
    laters: list[Later] = [
        lambda: _of_input(forward, g, as_type(forward.value(1), g.dtype)),
        lambda: weight_gradient(as_type(forward.value(0), g.dtype), g, forward.primitive),
        lambda: ops.sum(g, (0, *range(2, g.ndim))),
    ]
    return laters[: len(forward.op.inputs)]


def phased_rule(forward: Forward, g: Tensor) -> list[Later]:
    """The input's gradient is a convolution of `g`, in which stride and spacing change places."""
    phased, padded = forward.primitive, forward.operands[0]
    axes, groups, (inside, starts) = phased.axes, phased.groups, _inside(forward)
    window = Window(*zip(*((a.kernel, a.spacing, a.dilation) for a in axes), strict=True))
    spread = ValuePadder().get_dilated_tensor(g, (0, 0, *(a.stride - 1 for a in axes)))
    widths = []
    for i, (axis, span) in enumerate(zip(axes, window.spans, strict=True), 2):
        first = axis.start + (axis.needs.start + starts[i]) * axis.spacing
        last = first + (inside.shape[i] - 1) * axis.spacing
        widths.append((span - 1 - first, last + 1 - spread.shape[i]))
    spread = padded_for(spread, widths, "constant", 0)

    def of_input() -> Within:
        w = turned_round(as_type(forward.value(1), g.dtype), groups)
        options = {"stride": window.stride, "dilation": window.dilation, "groups": groups}
        return Within(inside, ops.conv(spread, w, partials=partials_of(forward), **options))

    def of_weights() -> Tensor:
        x = forward.value(0)
        x = inside if x is padded else cropped(x, starts, inside.shape)
        other = Convolution(window=window, groups=groups, partials=phased.partials)
        other = attrs.evolve(other, skips_padding=has_zeros_in_space(spread))
        return turned_round(weight_gradient(spread, as_type(x, g.dtype), other), groups)

    return [of_input, of_weights, *conv_rule(forward, g)[2:]]


def weight_gradient_rule(forward: Forward, g: Tensor) -> list[Later]:
    convolution = Convolution(**attrs.asdict(forward.primitive, recurse=False))
    return [
        lambda: _of_input(forward, forward.value(1), g),
        lambda: apply(convolution, [forward.value(0), g], None, Planned()),
    ]


@one_call
def weight_gradient(padded: Tensor, dy: Tensor, convolution: Convolution) -> Tensor:
    primitive = WeightGradient(**attrs.asdict(convolution, recurse=False))
    return apply(primitive, [padded, dy], None, Planned())


def _inside(forward: Forward) -> tuple[Tensor, Shape]:
    """The input without its constant padding, if that is all in space; and where that starts."""
    padded, (inside, starts) = forward.operands[0], forward.inside(0)
    return (
        (inside, starts) if inside.shape[:2] == padded.shape[:2] else (padded, (0,) * padded.ndim)
    )


def _of_input(forward: Forward, dy: Tensor, w: Tensor) -> Within:
    """The gradient of the padded input, which comes first in both primitives."""
    padded, window = forward.operands[0], forward.primitive.window
    inside, starts = _inside(forward)
    # The windows may stop short of the end, and what they never read has no gradient.
    axes = zip(dy.shape[2:], window.stride, window.spans, strict=True)
    reached = [(length - 1) * stride + span for length, stride, span in axes]
    ends = zip(reached, starts[2:], inside.shape[2:], strict=True)
    widths = [(start, end - start - length) for end, start, length in ends]
    options = {
        "stride": window.stride,
        "dilation": window.dilation,
        "groups": forward.primitive.groups,
        "partials": partials_of(forward),
    }
    if any(low >= end for (low, _), end in zip(widths, reached, strict=True)):
        whole = ops.conv_transpose(dy, w, **options)
        unread = [n - m for n, m in zip(padded.shape, whole.shape, strict=True)]
        whole = ValuePadder().get_padded_tensor(whole, [0] * dy.ndim, unread)
        return Within(inside, cropped(whole, starts, inside.shape))
    return Within(inside, ops.conv_transpose(dy, w, padding=widths, **options))
