"""What a gradient rule sees of the op that it differentiates."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import attrs

from tilepad.graph import Tensor
from tilepad.program import Kind, Op, buffers_of
from tilepad.views import nodes
from tilepad.views.nodes import Concat, Shape


class Within(NamedTuple):
    """The gradient of `part` of an input. The rest of the input is constant."""

    part: Tensor
    gradient: Tensor


Later: TypeAlias = Callable[[], Tensor | Within]
"""Records the gradient of one input, in any shape that the input broadcasts to."""


@attrs.frozen(eq=False)
class Forward:
    op: Op
    operands: Sequence[Tensor]
    """Its inputs and then its output. A later op may have written over them."""
    value: Callable[[int], Tensor]
    """One of those, with the values that it had at the time."""

    @property
    def primitive(self) -> Any:
        return self.op.primitive

    def result(self) -> Tensor:
        return self.value(len(self.op.inputs))

    def inside(self, place: int) -> tuple[Tensor, Shape]:
        """An input without any constant padding that is round it, and where in the input that starts."""
        x = self.operands[place]
        view, starts = x.view, [0] * x.ndim
        while isinstance(view, Concat) and (at := view.source_part) is not None:
            sides = (x.with_view(part) for part in (*view.parts[:at], *view.parts[at + 1 :]))
            if any(buffer.kind is not Kind.PADDING for buffer in buffers_of(*sides)):
                break
            starts[view.axis] += view.bounds[at]
            view = view.parts[at]
        return x.with_view(view), tuple(starts)


Rule: TypeAlias = Callable[[Forward, Tensor], Sequence[Later | None]]
"""From the gradient of an op's output to those of its inputs. None is for one that has none."""


def cropped(x: Tensor, starts: Shape, shape: Shape) -> Tensor:
    axes = tuple(range(x.ndim))
    return x.with_view(nodes.strided(x.view, shape, starts, axes, (1,) * x.ndim))
