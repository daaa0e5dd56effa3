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
from tilepad.ops.recording import apply, one_call
from tilepad.padding import ValuePadder
from tilepad.primitives.convolution import Convolution
from tilepad.primitives.weight_gradient import WeightGradient


def conv_rule(forward: Forward, g: Tensor) -> list[Later]:
    laters: list[Later] = [
        lambda: _of_input(forward, g, as_type(forward.value(1), g.dtype)),
        lambda: weight_gradient(as_type(forward.value(0), g.dtype), g, forward.primitive),
        lambda: ops.sum(g, (0, *range(2, g.ndim))),
    ]
    return laters[: len(forward.op.inputs)]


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


def _of_input(forward: Forward, dy: Tensor, w: Tensor) -> Within:
    """The gradient of the padded input, which comes first in both primitives."""
    padded, window = forward.operands[0], forward.primitive.window
    inside, starts = forward.inside(0)
    if inside.shape[:2] != padded.shape[:2]:
        inside, starts = padded, (0,) * dy.ndim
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
