"""The tensors of a graph that a file can name."""

import collections
import weakref

import attrs

from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.primitives.normalization import Normalization
from tilepad.program import Buffer, Kind, buffers_of
from tilepad.views.nodes import Shape

_SIDES: weakref.WeakValueDictionary[Buffer, Tensor] = weakref.WeakValueDictionary()
"""One Tensor for each side of padding, so that mappings that name it can be compared."""


@attrs.frozen(eq=False)
class Match:
    """What an entry of a file calls its tensor, and which that is in this graph, if any."""

    name: str
    shape: Shape
    tensor: Tensor | None
    may_be_inner: bool
    """Whether it may be a view or an inner tensor of a layer, which another release need not have."""
    is_guess: bool = False

    @property
    def label(self) -> str:
        return f"{self.name!r}, of shape {self.shape}"


class Catalogue:
    """Each list is in the order in which the graph declares its tensors, or its ops use them."""

    def __init__(self, graph: Graph) -> None:
        recorder = recorder_of(graph)
        used = dict.fromkeys(x for tensors in recorder.tensors_of.values() for x in tensors)
        runs = recorder.placement().program.runs
        self.ops = {op: runs.get(op, 0) for op in recorder.tensors_of}
        """How often each op runs."""
        self.declared = dict(recorder.declared)
        """Variables, constants and results."""
        self.views = [tensor for tensor in used if tensor not in self.declared]
        """The other tensors that ops read or write."""
        self.sides = {
            _SIDES.setdefault(side, Tensor(graph, side.view, side.dtype, side.name)): side
            for side in buffers_of(*self.views)
            if side.kind is Kind.PADDING
        }
        """The constant padding in those views."""
        self.tensors = [*self.declared, *self.views, *self.sides]
        self.buffers = self.declared | self.sides
        """Of the tensors that are a whole buffer."""
        wholes = (
            own[-1]
            for op, own in recorder.tensors_of.items()
            if isinstance(op.primitive, Normalization) or op.origin == ("Gemm",)
        )
        self.merged = {result.name: result for result in wholes}
        """The results of layers that are one op, and that files may know as several."""
        self._names = collections.Counter(tensor.name for tensor in self.declared)
        self._stems, self._absorbed = recorder.counts, recorder.absorbed

    def stem(self, name: str) -> str:
        """A name without the number that the graph gave it, if any: `add_` for `add_3`."""
        stem, _, number = name.rpartition("_")
        return f"{stem}_" if number.isdecimal() and stem in self._stems else name

    def is_automatic(self, name: str) -> bool:
        return self.stem(name) != name

    def has_layer(self, name: str) -> bool:
        """Whether the layer is here whose inner tensors have this name, or `layer: part`."""
        is_here = name in self._names or name.rpartition(": ")[0] in self._names
        return is_here and not self.is_automatic(name)

    def absorber(self, name: str) -> str | None:
        """The layer that does the work of a layer, a `layer: part` or a constant that is gone."""
        found = self._absorbed.get(name) or self._absorbed.get(name.rpartition(": ")[0])
        return None if name in self._names else found

    def is_shared(self, name: str) -> bool:
        """Whether this is the name of a layer of several tensors, or of a part of a layer."""
        return self._names[name] > 1 or name.rpartition(": ")[0] in self._names
