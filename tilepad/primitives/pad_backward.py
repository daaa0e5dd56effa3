"""The gradient of a pad: halo gradients travel home, and are added."""

import functools
from collections.abc import Iterable, Sequence

import attrs

from tilepad.dtypes import Array, DType
from tilepad.host.backward import plan_backward
from tilepad.host.moves import dense_strides
from tilepad.mapping.locate import places_by_tile
from tilepad.primitives.arithmetic import number_of
from tilepad.primitives.blocks import totals
from tilepad.program import Buffer, Layouts, Op, Operand, Primitive, Stage, Work
from tilepad.program.primitive import Gather
from tilepad.views import flat
from tilepad.views.boxes import HEAD, TAG, by_tag, join, sizes
from tilepad.views.nodes import Shape, View
from tilepad.views.resolve import resolve_whole
from tilepad.views.structure import structure
from tilepad_simulator.kernels import (
    Operation,
    elementwise_cycles,
)


@attrs.frozen(kw_only=True)
class PadBackward(Primitive):
    padded: View = attrs.field(eq=False)
    """The forward pad, as a view of `source`, which stands for the result."""
    source: Buffer = attrs.field(eq=False)
    _structure: bytes = attrs.field(init=False)

    @_structure.default
    def _digest(self) -> bytes:
        return structure([self.padded], [self.source])

    def result_type(self, *inputs: Operand) -> tuple[Shape, DType]:
        return self.source.shape, self.source.dtype

    def evaluate(self, op: Op, *inputs: Array) -> Sequence[Array]:
        shape, dtype = inputs[0].shape, inputs[0].dtype
        form = shape, dense_strides(shape, dtype.itemsize), dtype
        return [_plan_backward(form, self.padded, self.source).run(inputs[0])]

    def stages(self, op: Op, layouts: Layouts, plan: None) -> Iterable[Stage]:
        grad, layout = op.inputs[0], layouts.of_view(op.outputs[0].view)
        found = [boxes for source, boxes in resolve_whole(self.padded) if source is self.source]
        terms = by_tag(join([piece for boxes in found for piece in places_by_tile(boxes, layout)]))
        if not len(terms):
            return [Stage([])]
        reads = flat.unflatten_all(terms, grad.shape)
        tiles, counts = totals(reads[:, HEAD, TAG], sizes(reads))
        cycles = elementwise_cycles(layouts.target, number_of(grad.dtype), Operation.ADD, counts)
        return [Stage([Work([Gather(grad.view, reads)], tiles, cycles)])]


_plan_backward = functools.lru_cache(maxsize=32)(plan_backward)  # For the rounds of a loop.
