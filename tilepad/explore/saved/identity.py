"""Saying which tensor is meant, in terms that do not depend on the order of tensors and ops.

A *buffer* (a variable, a constant, a result or a side of padding) goes by its `clues`.
A *view* goes by its shape, and by which elements of which buffers it holds at which places.
"""

import collections
from collections.abc import Mapping
from typing import Any

import attrs

from tilepad.explore.saved.catalogue import Catalogue
from tilepad.explore.saved.checksums import checksums
from tilepad.explore.saved.clues import Clues
from tilepad.graph import Tensor
from tilepad.program import Buffer
from tilepad.views.nodes import View


@attrs.frozen
class BufferId:
    name: str
    shape: tuple[int, ...]
    clues: tuple[str, ...]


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


class Identities:
    """Describes the tensors of one graph, and finds them from descriptions."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._tensors = {buffer: tensor for tensor, buffer in catalogue.buffers.items()}
        self._views: dict[object, list[Tensor]] = collections.defaultdict(list)
        for view in catalogue.views:
            self._views[_view_key(view.shape, self._parts(view.view))].append(view)
        self._clues = Clues(catalogue)

    def describe(self, tensor: Tensor) -> BufferId | ViewId:
        if buffer := self._catalogue.buffers.get(tensor):
            return self._describe(buffer)
        held = self._parts(tensor.view)
        parts = tuple(Part(self._describe(buffer), held[buffer]) for buffer in held)
        twins = self._views[_view_key(tensor.shape, held)]
        twin = next(i for i, other in enumerate(twins) if other is tensor)
        return ViewId(tensor.name, tensor.shape, parts, twin)

    def find(self, wanted: BufferId | ViewId) -> Tensor | None:
        """None if there is no such tensor, or no telling which it is."""
        if isinstance(wanted, BufferId):
            buffer = self._clues.find(wanted.clues)
            return self._tensors[buffer] if buffer else None
        held = {self._clues.find(part.buffer.clues): part.checksum for part in wanted.parts}
        twins = self._views[_view_key(wanted.shape, held)]
        return twins[min(wanted.twin, len(twins) - 1)] if twins else None

    def _describe(self, buffer: Buffer) -> BufferId:
        return BufferId(buffer.name, buffer.shape, self._clues.of(buffer))

    def _parts(self, view: View) -> dict[Buffer, str]:
        return {b: held for b, held in checksums(view).items() if b in self._tensors}


def _view_key(shape: tuple[int, ...], held: Mapping[Any, str]) -> object:
    return shape, frozenset(held.items())
