"""The gradient of a pad: halo gradients travel home, and are added."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from tilepad.dtypes import Array
from tilepad.errors import DTypeError
from tilepad.graph import Tensor
from tilepad.graph.buffer import Buffer, Kind
from tilepad.graph.placement import Placement
from tilepad.host.backward import BackwardPlan, plan_backward
from tilepad.host.borders import BorderPlan
from tilepad.host.moves import dense_strides
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.locate import places_by_tile
from tilepad.ops.arithmetic import number_of
from tilepad.ops.base import Op, Stage, Work
from tilepad.ops.blocks import operand_pitches, totals
from tilepad.padding.spelling import as_view_padder, as_widths, unpadded_shape
from tilepad.views import flat
from tilepad.views.boxes import COUNT, HEAD, PITCH, TAG, by_tag, join, sizes
from tilepad.views.nodes import Leaf, View
from tilepad.views.resolve import resolve_whole
from tilepad_simulator.kernels import Number, Operation, elementwise_cycles


def pad_tensor_backward(
    grad: Tensor,
    pad_width: Any,
    mode: Any,
    *,
    name: str | None = None,
    mapping: MappingLike | None = None,
) -> Tensor:
    """`tp.pad_backward` for a Tensor. The result is `Linear()` by default."""
    number = number_of(grad)
    if grad.dtype.kind == "b":
        raise DTypeError(f"a gradient must hold numbers, and {grad.label} is bool")
    widths = as_widths(pad_width, grad.ndim, grad.label)
    shape = unpadded_shape(grad.shape, widths, grad.label)
    x = grad.graph.new_tensor(Kind.VARIABLE, shape, grad.dtype, grad.name, None)
    padded = as_view_padder(mode, {}, grad.ndim, grad.label).get_padded_tensor(x, *widths)
    assert isinstance(x.view, Leaf)
    fields = {"padded": padded.view, "source": x.view.source, "number": number}
    return PadBackward.record("pad_backward", [grad], shape, grad.dtype, name, mapping, **fields)


@attrs.frozen(eq=False, repr=False, kw_only=True)
class PadBackward(Op):
    padded: View
    """The forward pad, as a view of `source`, which stands for the result."""
    source: Buffer
    number: Number

    def stages(self, placement: Placement) -> Iterable[Stage]:
        grad, layout = self.inputs[0], placement.layout_of_view(self.outputs[0].view)
        found = [boxes for source, boxes in resolve_whole(self.padded) if source is self.source]
        terms = by_tag(join([piece for boxes in found for piece in places_by_tile(boxes, layout)]))
        if not len(terms):
            return [Stage([])]
        reads = join(list(flat.unflatten(terms, grad.shape)))
        reads[:, 1:, PITCH] = operand_pitches(reads[:, 1:, COUNT], grad.view)
        tiles, counts = totals(reads[:, HEAD, TAG], sizes(reads))
        cycles = elementwise_cycles(placement.target, self.number, Operation.ADD, counts)
        return [Stage([Work([(grad.view, reads)], tiles, cycles)])]

    def evaluate(self, *inputs: Array) -> Sequence[Array]:
        return [self._host_plan.run(inputs[0])]

    @functools.cached_property
    def _host_plan(self) -> BackwardPlan | BorderPlan:
        shape, dtype = self.inputs[0].shape, self.inputs[0].dtype
        form = shape, dense_strides(shape, dtype.itemsize), dtype
        return plan_backward(form, self.padded, self.source)
