"""The record of which mappings were given to which views."""

import functools
from collections.abc import Sequence

import attrs

from tilepad.errors import MappingError
from tilepad.graph.buffer import Buffer, Kind, Rule
from tilepad.graph.program import buffers_of
from tilepad.graph.tensor import Tensor, check_tensors
from tilepad.mapping import Like, MappingMethod
from tilepad.mapping.forms import MappingLike, as_layout
from tilepad.views.nodes import Leaf, View
from tilepad.views.resolve import sources


@attrs.frozen(eq=False, repr=False)
class Assignment:
    """`rule` places the elements beneath `view`."""

    view: View
    rule: Rule

    @functools.cached_property
    def follows(self) -> list[Buffer]:
        """The buffers whose placement this one depends on."""
        if isinstance(self.rule, Like):
            return sources(self.rule.tensor.view)
        if self.rule is MappingMethod.EDGE and isinstance(self.view, Leaf):
            nearest = self.view.source.nearest
            return [] if nearest is None else sources(nearest)
        return []


def as_rule(mapping: MappingLike, tensor: Tensor) -> Rule:
    """Check a mapping for `tensor`, or for a new buffer of its shape and type."""
    if isinstance(mapping, MappingMethod):
        raise MappingError(
            f"{mapping} places constant padding, and {tensor.label} is no padded view; "
            "give it a strategy such as tp.mapping.Linear()"
        )
    if not isinstance(mapping, Like):
        return as_layout(mapping, tensor.shape, tensor.dtype, tensor.graph.target, tensor.label)
    check_tensors(tensor, mapping.tensor)
    if mapping.tensor.view.shape != tensor.shape:
        raise MappingError(
            f"cannot map {tensor.label}, of shape {tensor.shape}, like {mapping.tensor}: "
            "the shapes must be equal, so slice, reshape or broadcast one of them"
        )
    return mapping


class Assignments:
    """For each buffer, the assignments that still matter, oldest first."""

    def __init__(self, earlier: "Assignments | None" = None) -> None:
        self._by_buffer: dict[Buffer, tuple[Assignment, ...]] = (
            dict(earlier._by_buffer) if earlier else {}
        )

    def __getitem__(self, buffer: Buffer) -> tuple[Assignment, ...]:
        if buffer not in self._by_buffer:
            self._by_buffer[buffer] = (Assignment(buffer.view, buffer.rule),)
        return self._by_buffer[buffer]

    def assign(self, tensor: Tensor, mapping: MappingLike) -> dict[Buffer, Assignment]:
        """Record a mapping, and return what it adds for each buffer that it touches."""
        buffers = buffers_of(tensor)
        if isinstance(mapping, MappingMethod) and not tensor.graph.is_declared(tensor):
            added = {b: Assignment(b.view, mapping) for b in buffers if b.kind is Kind.PADDING}
            self._by_buffer.update({buffer: (new,) for buffer, new in added.items()})
            return added
        new = Assignment(tensor.view, as_rule(mapping, tensor))
        for buffer in buffers:
            covers = not tensor.view.may_alias and tensor.size == buffer.size
            self._by_buffer[buffer] = (new,) if covers else (*self[buffer], new)
        return dict.fromkeys(buffers, new)

    def check_no_circle(self, buffers: Sequence[Buffer]) -> None:
        """Refuse a circle through any of `buffers`."""
        finished: set[Buffer] = set()
        path: dict[Buffer, None] = {}
        stack = [iter(buffers)]
        while stack:
            buffer = next(stack[-1], None)
            if buffer is None:
                stack.pop()
                finished.update([path.popitem()[0]] if path else [])
            elif buffer in path:
                raise circle_error([*path][[*path].index(buffer) :])
            elif buffer not in finished:
                path[buffer] = None
                stack.append(other for given in self[buffer] for other in given.follows)


def circle_error(circle: Sequence[Buffer]) -> MappingError:
    return MappingError(
        f"the mappings go round in a circle: {' follows '.join(b.label for b in circle)} follows "
        f"{circle[0].label}. In place of Like(t), graph.get_tile_mapping(t) takes a snapshot"
    )
