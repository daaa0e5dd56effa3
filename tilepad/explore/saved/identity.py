"""Saying which tensor is meant, in terms that do not depend on the order of tensors and ops.

A *buffer* (a variable, a constant, a result or a side of padding) goes by its name and shape. Where
that is not enough, since the name is shared or is automatic, *clues* tell it from the others. Each
is a digest of the clue before it, and of one more thing:

    0  its name, less any automatic number, and its shape
    1  what it is made from
    2  what is made straight from it
    3  all that follows from it
    4  what it is made from, now that those have their clues too

A buffer is found by as few clues as singled it out when it was saved, so changes elsewhere in the
graph do not matter. Only buffers that agree in every clue go by their order.

A *view* goes by its shape, and by which elements of which buffers it holds at which places.

Clues and checksums are in users' files: to change how one is worked out is a new format.
"""

import collections
import functools
import graphlib
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import attrs

from tilepad.explore.saved.catalogue import Catalogue
from tilepad.graph import Tensor
from tilepad.primitives.elementwise import Elementwise
from tilepad.program import Buffer, Kind
from tilepad.views.boxes import COUNT, OFFSET, PITCH, PLACE, STEP
from tilepad.views.nodes import View
from tilepad.views.resolve import resolve_whole

_PRIME = 2**61 - 1
_PLACE_BASE, _INDEX_BASE = 0x1F3D5B79A2C4E681, 0x0A5C3E1B7D9F2467  # Arbitrary.


@attrs.frozen
class BufferId:
    name: str
    shape: tuple[int, ...]
    is_padding: bool
    clues: tuple[str, ...]
    """From clue 1 on."""
    clues_needed: int
    """How many of those it took to single this buffer out."""
    twins: int
    """How many buffers have all these clues."""
    twin: int = attrs.field(validator=attrs.validators.ge(0))
    """Which of them this is."""


@attrs.frozen
class Part:
    """The elements that a view has of one buffer."""

    buffer: BufferId
    checksum: str


@attrs.frozen
class ViewId:
    name: str
    shape: tuple[int, ...]
    parts: tuple[Part, ...]
    twin: int
    """Which it is, of the views with just these elements."""


@attrs.frozen
class _Link:
    """A buffer's neighbour in the flow of data."""

    buffer: Buffer
    how: str
    is_making: bool
    """Whether one of the two is made from the other, and not just overwritten. These never cycle."""


_Links: TypeAlias = Mapping[Buffer, list[_Link]]


class Identities:
    """Describes the tensors of one graph, and finds them from descriptions."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._tensors = {buffer: tensor for tensor, buffer in catalogue.buffers.items()}
        self._checksums = functools.cache(self._parts)
        self._views: dict[object, list[Tensor]] = collections.defaultdict(list)
        for view in catalogue.views:
            self._views[_view_key(view.shape, self._checksums(view.view))].append(view)
        self._clues = self._all_clues()
        self._by_clue: dict[str, list[Buffer]] = collections.defaultdict(list)
        # By name, so that twins whose names only look automatic, such as `add_1`, keep to them.
        for buffer in sorted(self._tensors, key=lambda buffer: (len(buffer.name), buffer.name)):
            for clues in self._clues:
                self._by_clue[clues[buffer]].append(buffer)

    def describe(self, tensor: Tensor) -> BufferId | ViewId:
        if buffer := self._catalogue.buffers.get(tensor):
            return self._describe(buffer)
        held = self._checksums(tensor.view)
        parts = tuple(Part(self._describe(buffer), held[buffer]) for buffer in held)
        twins = self._views[_view_key(tensor.shape, held)]
        twin = next(i for i, other in enumerate(twins) if other is tensor)
        return ViewId(tensor.name, tensor.shape, parts, twin)

    def find(self, wanted: BufferId | ViewId) -> Tensor | None:
        """None if there is no such tensor, or no telling which it is."""
        if isinstance(wanted, BufferId):
            buffer = self._find(wanted)
            return self._tensors[buffer] if buffer else None
        held = {self._find(part.buffer): part.checksum for part in wanted.parts}
        twins = self._views[_view_key(wanted.shape, held)]
        return twins[min(wanted.twin, len(twins) - 1)] if twins else None

    def _describe(self, buffer: Buffer) -> BufferId:
        clues = [clues[buffer] for clues in self._clues]
        is_padding = buffer.kind is Kind.PADDING
        needed = int(is_padding or self._catalogue.is_automatic(buffer.name))
        while needed < len(clues) - 1 and len(self._by_clue[clues[needed]]) > 1:
            needed += 1
        twins = self._by_clue[clues[-1]]
        name, shape, twin = buffer.name, buffer.shape, twins.index(buffer)
        return BufferId(name, shape, is_padding, tuple(clues[1:]), needed, len(twins), twin)

    def _find(self, wanted: BufferId) -> Buffer | None:
        clues = self._first_clue(wanted.name, wanted.shape, wanted.is_padding), *wanted.clues
        for clue in clues[wanted.clues_needed :]:
            if len(found := self._by_clue[clue]) == wanted.twins:
                return found[wanted.twin]
        return None

    def _first_clue(self, name: str, shape: tuple[int, ...], is_padding: bool) -> str:
        return _digest(self._catalogue.stem(name), shape, is_padding)

    def _parts(self, view: View) -> dict[Buffer, str]:
        return {buffer: held for buffer, held in checksums(view).items() if buffer in self._tensors}

    def _all_clues(self) -> list[dict[Buffer, str]]:
        sources: _Links = {buffer: [] for buffer in self._tensors}
        followers: _Links = {buffer: [] for buffer in self._tensors}
        for source, follower, how, is_making in self._flows():
            sources[follower].append(_Link(source, how, is_making))
            followers[source].append(_Link(follower, how, is_making))
        makers = {b: [link.buffer for link in sources[b] if link.is_making] for b in sources}
        order = list(graphlib.TopologicalSorter(makers).static_order())
        named = {b: self._first_clue(b.name, b.shape, b.kind is Kind.PADDING) for b in order}
        made: dict[Buffer, str] = {}
        for buffer in order:
            inputs = [
                (link.how, (named if self._is_apart(link.buffer, buffer) else made)[link.buffer])
                for link in sources[buffer]
                if link.is_making
            ]
            made[buffer] = _digest(named[buffer], sorted(inputs))
        read = {
            buffer: _digest(made[buffer], sorted((link.how, made[link.buffer]) for link in links))
            for buffer, links in followers.items()
        }
        followed = _spread(read, followers, reversed(order))
        return [named, made, read, followed, _spread(followed, sources, order)]

    def _is_apart(self, source: Buffer, buffer: Buffer) -> bool:
        """Whether a source is of another layer, whose insides are free to change."""
        is_named = source.kind is not Kind.PADDING and not self._catalogue.is_automatic(source.name)
        return is_named and source.name != buffer.name

    def _flows(self) -> Iterator[tuple[Buffer, Buffer, str, bool]]:
        """A source, what is written from it or pads it, how, and whether that makes the latter."""
        unmade = {buffer for buffer in self._tensors if buffer.kind is Kind.RESULT}
        for op in self._catalogue.ops:
            if len(op.outputs) == 1:
                pairs = [(i, operand, op.outputs[0]) for i, operand in enumerate(op.inputs)]
            else:  # Such as `copy_many`. All inputs to all outputs would be millions of pairs.
                pairs = list(zip(itertools.repeat(0), op.inputs, op.outputs))
            # So that `x + 1` is not taken for `x + 2`.
            scalars = op.primitive.scalars if isinstance(op.primitive, Elementwise) else []
            for i, operand, output in pairs:
                reads, writes = self._checksums(operand.view), self._checksums(output.view)
                for source, written in itertools.product(reads, writes):
                    how = f"{scalars} operand {i} {operand.shape} {reads[source]} to {writes[written]}"
                    yield source, written, how, written in unmade
            unmade.difference_update(*(self._checksums(output.view) for output in op.outputs))
        for side in self._catalogue.sides.values():
            nearest = self._checksums(side.nearest) if side.nearest else {}
            yield from ((source, side, f"beside {nearest[source]}", True) for source in nearest)


def checksums(view: View) -> dict[Buffer, str]:
    """For each buffer beneath a view, a checksum of which of its elements are at which places.

    It is the sum over them of `a ** place * b ** index`, modulo a prime. That takes one geometric
    series for each dimension of a box, and is the same however the view is spelled or cut up.
    """
    sums: dict[Buffer, int] = collections.defaultdict(int)
    for buffer, boxes in resolve_whole(view):
        for head, *dims in boxes.tolist():
            term = _power(head[PLACE], head[OFFSET])
            for dim in dims:
                term *= _series(dim[PITCH], dim[STEP], dim[COUNT])
            sums[buffer] += term
    return {buffer: f"{total % _PRIME:x}" for buffer, total in sums.items()}


def _power(place: int, index: int) -> int:
    return pow(_PLACE_BASE, place, _PRIME) * pow(_INDEX_BASE, index, _PRIME) % _PRIME


@functools.lru_cache(maxsize=1024)
def _series(pitch: int, step: int, count: int) -> int:
    ratio = _power(pitch, step)
    if ratio == 1:
        return count
    return (pow(ratio, count, _PRIME) - 1) * pow(ratio - 1, -1, _PRIME) % _PRIME


def _spread(clues: dict[Buffer, str], links: _Links, order: Iterable[Buffer]) -> dict[Buffer, str]:
    """New clues, each of which takes in those of the buffer's neighbours, and so of theirs."""
    new: dict[Buffer, str] = {}
    for buffer in order:
        near = [
            (link.how, (new if link.is_making else clues)[link.buffer]) for link in links[buffer]
        ]
        new[buffer] = _digest(clues[buffer], sorted(near))
    return new


def _view_key(shape: tuple[int, ...], held: Mapping[Any, str]) -> object:
    return shape, frozenset(held.items())


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]
