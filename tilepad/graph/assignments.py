"""The record of which mappings were given to which views."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence

import attrs

from tilepad.errors import ArgumentTypeError, MappingError
from tilepad.graph.buffer import Buffer, Kind, Rule
from tilepad.graph.program import buffers_of
from tilepad.graph.tensor import Tensor, check_tensors
from tilepad.mapping import Like, MappingMethod, Planned
from tilepad.mapping.forms import MappingLike, as_layout
from tilepad.views.boxes import covers
from tilepad.views.nodes import Leaf, View
from tilepad.views.resolve import resolve_whole, sources


@attrs.frozen(eq=False, repr=False)
class Assignment:
    """`rule` places the elements of `buffer` that lie beneath `view`. `earlier` places the rest."""

    buffer: Buffer
    view: View
    rule: Rule
    earlier: "Assignment | None" = None

    @functools.cached_property
    def follows(self) -> list[Buffer]:
        """The buffers whose placement this one depends on."""
        if isinstance(self.rule, Like):
            return sources(self.rule.tensor.view)
        if self.rule is MappingMethod.EDGE and self.buffer.nearest is not None:
            return sources(self.buffer.nearest)
        return []

    def history(self) -> Iterator["Assignment"]:
        """This assignment and those before it, latest first."""
        assignment: Assignment | None = self
        while assignment is not None:
            yield assignment
            assignment = assignment.earlier


def check_mappings(mappings: object) -> None:
    if not isinstance(mappings, Mapping):
        raise ArgumentTypeError(f"mappings are given as {{tensor: mapping}}, not {mappings!r}")


def as_rule(mapping: MappingLike, tensor: Tensor) -> Rule:
    """Check a mapping for `tensor`, or for a new buffer of its shape and type."""
    if isinstance(mapping, MappingMethod):
        raise MappingError(
            f"{mapping} places constant padding, and {tensor.label} is no padded view; "
            "give it a strategy such as tp.mapping.Linear()"
        )
    if isinstance(mapping, Planned):
        if not isinstance(tensor.view, Leaf):
            raise MappingError(f"Planned() is for a whole tensor, not for a view of {tensor.label}")
        return mapping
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
    """The latest assignment of each buffer. One with a `base` is a draft on top of that."""

    def __init__(self, base: "Assignments | None" = None) -> None:
        self._base: Assignments | None = base and (base._base or base)
        self._latest: dict[Buffer, Assignment] = {**base._latest} if base and base._base else {}
        self._horizon: float = base._horizon if base else math.inf
        """Buffers with a lower serial follow only older ones, and so lead to no circle."""

    def __getitem__(self, buffer: Buffer) -> Assignment:
        if buffer not in self._latest:
            if self._base is not None:
                return self._base[buffer]
            self._latest[buffer] = Assignment(buffer, buffer.view, buffer.rule)
        return self._latest[buffer]

    def assign(self, tensor: Tensor, mapping: MappingLike) -> list[Assignment]:
        """Record a mapping, and return what it adds for each buffer that it touches."""
        if isinstance(mapping, MappingMethod) and tensor not in tensor.graph.declared:
            added = [
                Assignment(buffer, buffer.view, mapping)
                if covers(boxes, buffer.size)
                else Assignment(buffer, tensor.view, mapping, self[buffer])
                for buffer, boxes in resolve_whole(tensor.view)
                if buffer.kind is Kind.PADDING
            ]
        else:
            rule, added = as_rule(mapping, tensor), []
            for buffer in buffers_of(tensor):
                replaces = not tensor.view.may_alias and tensor.size == buffer.size
                earlier = None if replaces else self[buffer]
                added.append(Assignment(buffer, tensor.view, rule, earlier))
        for assignment in added:
            buffer = assignment.buffer
            self._latest[buffer] = assignment
            if any(other.serial >= buffer.serial for other in assignment.follows):
                self._horizon = min(self._horizon, buffer.serial)
        return added

    def commit(self) -> None:
        """Make a draft part of its base, and start afresh."""
        assert self._base is not None
        self._base._latest.update(self._latest)
        self._base._horizon, self._latest = self._horizon, {}

    def check_no_circle(self, buffers: Sequence[Buffer]) -> None:
        """Refuse a circle through any of `buffers`."""
        finished: set[Buffer] = set()
        path: dict[Buffer, None] = {}
        stack = [iter(buffers)]
        while stack:
            buffer = next(stack[-1], None)
            if buffer is None:
                stack.pop()
                if path:
                    finished.add(path.popitem()[0])
            elif buffer in path:
                raise circle_error([*path], buffer)
            elif buffer not in finished and buffer.serial >= self._horizon:
                path[buffer] = None
                stack.append(other for given in self[buffer].history() for other in given.follows)


def circle_error(path: Sequence[Buffer], again: Buffer) -> MappingError:
    """For a path of buffers that follow one another, and that has come to one of them `again`."""
    circle = path[path.index(again) :]
    return MappingError(
        f"the mappings go round in a circle: {' follows '.join(b.label for b in circle)} follows "
        f"{circle[0].label}. Like follows whole variables and strips of padding, so not even one "
        "part can follow another; in place of Like(t), graph.get_tile_mapping(t) takes a snapshot"
    )
