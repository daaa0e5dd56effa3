"""The gradient of a pad: halo gradients travel home, and are added."""

from typing import Any

from tilepad.errors import DTypeError
from tilepad.graph import Tensor
from tilepad.mapping import Planned
from tilepad.mapping.forms import MappingLike
from tilepad.ops.arithmetic import check_arithmetic
from tilepad.ops.recording import apply, op
from tilepad.padding.spelling import as_view_padder, as_widths, unpadded_shape
from tilepad.primitives.pad_backward import PadBackward
from tilepad.program import Buffer, Kind


@op
def pad_backward(
    grad: Tensor,
    pad_width: Any,
    mode: Any,
    interior: Any = 0,
    *,
    name: str | None = None,
    mapping: MappingLike | None = None,
) -> Tensor:
    """`tp.pad_backward` for a Tensor. The result is `Linear()` by default."""
    check_arithmetic(grad)
    if grad.dtype.kind == "b":
        raise DTypeError(f"a gradient must hold numbers, and {grad.label} is bool")
    widths = as_widths(pad_width, grad.ndim, grad.label)
    shape = unpadded_shape(grad.shape, widths, grad.label, interior)
    source = Buffer(Kind.VARIABLE, grad.name, shape, grad.dtype, Planned())  # Never placed.
    padder = as_view_padder(mode, {}, grad.ndim, grad.label)
    dilated = padder.get_dilated_tensor(grad.with_view(source.view), interior)
    padded = padder.get_padded_tensor(dilated, *widths)
    return apply(PadBackward(padded=padded.view, source=source), [grad], name, mapping)
