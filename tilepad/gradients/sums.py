"""The gradient of each buffer, as the sum of the terms that its readers have handed back."""

from collections.abc import Iterable

from tilepad.errors import GradientError
from tilepad.gradients import views
from tilepad.graph import Tensor
from tilepad.ops.composing import as_type
from tilepad.program import Buffer
from tilepad.views import nodes
from tilepad.views.nodes import View


class Sums:
    """Terms for slices wait, and go home in one op, so that many slices cost no more than the whole."""

    def __init__(self) -> None:
        self._sums: dict[Buffer, Tensor] = {}
        self._slices: dict[Buffer, list[tuple[View, Tensor]]] = {}

    def __contains__(self, buffer: Buffer) -> bool:
        return buffer in self._sums or buffer in self._slices

    def add(self, x: Tensor, gradient: Tensor, wanted: set[Buffer]) -> None:
        """Add the gradient of a view, in any shape that it broadcasts to, to those of its buffers."""
        if x.view.counters:
            raise GradientError(f"{x.label} is indexed by a loop, and that has no gradient")
        whole = nodes.broadcast(x.view, gradient.shape)
        for buffer, view, term in views.beneath(whole, gradient, wanted):
            if view is None:
                self.add_whole(buffer, term)
            elif view.may_alias:
                self.add_whole(
                    buffer, views.view_backward(as_type(term, buffer.dtype), view, buffer)
                )
            else:
                self._slices.setdefault(buffer, []).append((view, as_type(term, buffer.dtype)))

    def add_whole(self, buffer: Buffer, term: Tensor) -> None:
        term, before = as_type(term, buffer.dtype), self._sums.get(buffer)
        self._sums[buffer] = term if before is None else before + term

    def of(self, buffers: Iterable[Buffer]) -> dict[Buffer, Tensor]:
        """The gradients of those that have any."""
        held = [buffer for buffer in buffers if buffer in self]
        for buffer in held:
            if slices := self._slices.pop(buffer, None):
                view, term = slices[0]
                if len(slices) > 1:
                    view = _end_to_end(view for view, _ in slices)
                    term = term.with_view(_end_to_end(term.view for _, term in slices))
                self.add_whole(buffer, views.view_backward(term, view, buffer))
        return {buffer: self._sums[buffer] for buffer in held}

    def take(self, buffers: Iterable[Buffer]) -> dict[Buffer, Tensor]:
        """As `of`, and then they have none."""
        return {buffer: self._sums.pop(buffer) for buffer in self.of(buffers)}


def _end_to_end(parts: Iterable[View]) -> View:
    return nodes.concat([nodes.reshape(part, (part.size,)) for part in parts], 0)
