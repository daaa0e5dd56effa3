"""The gradients of a convolution."""

from tilepad import ops
from tilepad.gradients.forward import Forward, Later, Within, cropped
from tilepad.gradients.products import partials_of
from tilepad.graph import Tensor
from tilepad.ops.composing import as_type
from tilepad.padding import ValuePadder


def conv_rule(forward: Forward, g: Tensor) -> list[Later]:
    (padded, w, *biases), window = forward.op.inputs, forward.primitive.window
    groups, partials = forward.primitive.groups, partials_of(forward)

    def of_input() -> Within:
        inside, starts = forward.inside(0)
        if inside.shape[:2] != padded.shape[:2]:
            inside, starts = forward.operands[0], (0,) * g.ndim
        # The windows may stop short of the end, and what they never read has no gradient.
        axes = zip(g.shape[2:], window.stride, window.spans, strict=True)
        reached = [(length - 1) * stride + span for length, stride, span in axes]
        ends = zip(reached, starts[2:], inside.shape[2:], strict=True)
        widths = [(start, end - start - length) for end, start, length in ends]
        weights = as_type(forward.value(1), g.dtype)
        options = {"groups": groups, "dilation": window.dilation, "partials": partials}
        if any(low >= end for (low, _), end in zip(widths, reached, strict=True)):
            whole = ops.conv_transpose(g, weights, stride=window.stride, **options)
            unread = [n - m for n, m in zip(padded.shape, whole.shape, strict=True)]
            whole = ValuePadder().get_padded_tensor(whole, [0] * g.ndim, unread)
            return Within(inside, cropped(whole, starts, inside.shape))
        result = ops.conv_transpose(g, weights, stride=window.stride, padding=widths, **options)
        return Within(inside, result)

    def of_weights() -> Tensor:
        """A convolution in which the batch takes the place of the channels."""
        x, (batch, _, *space) = as_type(forward.value(0), g.dtype), padded.shape
        x = x.reshape(batch, groups, w.shape[1], *space).transpose(2, 1, 0, *range(3, g.ndim + 1))
        result = ops.conv(
            x.reshape(w.shape[1], groups * batch, *space),
            _swapped(g),
            stride=window.dilation,
            dilation=window.stride,
            groups=groups,
            partials=partials,
        )
        return cropped(_swapped(result), (0,) * g.ndim, w.shape)

    return [of_input, of_weights, *[lambda: ops.sum(g, (0, *range(2, g.ndim)))] * len(biases)]


def _swapped(x: Tensor) -> Tensor:
    return x.transpose(1, 0, *range(2, x.ndim))
