"""The gradient of a view: each element's goes to the element beneath it, and they add up there.

`PadBackward` does that for any view. It is left out where a view of the gradient, or a sum, will do.
"""

from collections.abc import Iterator

from tilepad import ops
from tilepad.gradients.forward import Forward, Later
from tilepad.graph import Tensor
from tilepad.mapping import MappingMethod
from tilepad.ops.recording import apply, one_call
from tilepad.padding.values import full_of
from tilepad.primitives.pad_backward import PadBackward
from tilepad.program import Buffer, Follow, Kind
from tilepad.views import nodes
from tilepad.views.nodes import NEW, Concat, Leaf, Reshaped, Shape, Strided, View
from tilepad.views.rebuilding import rebuilt
from tilepad.views.resolve import sources

_MOST_PARTS = 16


def beneath(
    view: View, gradient: Tensor, wanted: set[Buffer]
) -> Iterator[tuple[Buffer, View | None, Tensor]]:
    """Terms of the gradients of the `wanted` buffers: each of a view, or of the whole if None."""
    found = [buffer for buffer in sources(view) if buffer in wanted]
    if not found:
        return
    if not view.may_alias and view.size == found[0].size:
        rearranged = gradient.with_view(nodes.undone(view, gradient.view))
        yield found[0], None, rearranged.reshape(found[0].shape)
    elif nodes.is_broadcast(view) and isinstance(view, Strided):
        repeats = tuple(axis for axis, along in enumerate(view.axes) if along == NEW)
        once: View = view
        for axis in repeats:
            once = nodes.take(once, axis, range(1))
        yield from beneath(once, ops.sum(gradient, repeats, keepdims=True), wanted)
    elif isinstance(view, Concat) and _has_own_parts(view, found):
        for part, start, stop in zip(view.parts, view.bounds, view.bounds[1:], strict=False):
            yield from beneath(part, gradient.slice(view.axis, start, stop), wanted)
    elif isinstance(view, Reshaped) and nodes.is_broadcast(view.child):
        yield from beneath(view.child, gradient.reshape(view.child.shape), wanted)
    else:
        yield from ((buffer, view, gradient) for buffer in found)


def through(view: View, gradients: dict[Buffer, Tensor], like: Tensor) -> Tensor:
    """The same view of the buffers' gradients, with zeros for the buffers that have none."""

    def replace(leaf: Leaf) -> View:
        found = gradients.get(leaf.source)
        return (
            zeros(leaf.shape, like).view if found is None else nodes.reshape(found.view, leaf.shape)
        )

    return like.with_view(rebuilt(view, {}, replace))


def zeros(shape: Shape, like: Tensor) -> Tensor:
    """They take no memory: whichever tile reads them fills them in."""
    return full_of(0, like, shape, MappingMethod.LOCAL)


def pad_backward_rule(forward: Forward, g: Tensor) -> list[Later]:
    """It is linear, and the view is its transpose."""
    return [lambda: through(forward.primitive.padded, {forward.primitive.source: g}, g)]


def _has_own_parts(view: Concat, buffers: list[Buffer]) -> bool:
    """Whether no buffer is in two of its parts, so that each part can be taken alone."""
    if len(view.parts) > max(_MOST_PARTS, 2 * len(buffers)):
        return False
    return sum(buffer in buffers for part in view.parts for buffer in sources(part)) == len(buffers)


@one_call
def view_backward(gradient: Tensor, view: View, buffer: Buffer) -> Tensor:
    home = None if buffer.kind is Kind.HOST else Follow(buffer.view)
    return apply(PadBackward(padded=view, source=buffer), [gradient], None, home)
