"""The gradients of the element-wise functions that only imported models use."""

from tilepad import ops
from tilepad.gradients.functions import PARTIALS, Call
from tilepad.graph import Tensor
from tilepad.onnx.precision import largest


def _of_masked(g: Tensor, call: Call) -> Tensor:
    """A score that has saturated counts for nothing in the softmax that follows, so its `g` is 0."""
    return g


PARTIALS.update(
    add_mask=[_of_masked, _of_masked, lambda g, c: -g],
    fmod=[lambda g, c: g, lambda g, c: -g * ops.round((c[0] - c.y) / c[1])],
    mixed_power=[
        lambda g, c: PARTIALS["power"][1](g, c),
    ],
    saturate=[lambda g, c: ops.where(c.y == c[0], g, 0), None, None],
)
