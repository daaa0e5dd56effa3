"""A model's nodes, with which of them gives and which read each value."""

import collections
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import attrs

from tilepad.graph import Tensor
from tilepad.onnx import operators  # noqa: F401  # It fills BUILDERS.
from tilepad.onnx.node import Node
from tilepad.onnx.registry import BUILDERS, Builder
from tilepad.onnx.weights import Value

STOCK = {op_type: builder for (_, op_type), builder in BUILDERS.items()}
"""tilepad's own builders. Nothing is known of what a user's do, so their nodes are left alone."""
VIEWS = ("Expand", "Flatten", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


@attrs.frozen(eq=False, kw_only=True)
class Call(Node):
    """A node that is to run on the tiles. Its Tensors are stand-ins, of the right shape and type."""

    builder: Builder
    is_stock: bool = True
    """Whether tilepad's own builder was registered for its op, and not a user's."""
    rounded_at: Collection[str] | None = None
    """If given, the call works in float32, and only outputs of these names go back to their type."""

    @property
    def can_merge(self) -> bool:
        """Merged, a call that works in float32 would no longer do so."""
        return self.is_stock and self.rounded_at is None

    @property
    def output(self) -> str:
        return self.output_names[0]

    def reading(self, inputs: Sequence[tuple[str, Value | None]], **changes: Any) -> "Call":
        """The same call with other inputs, each given as its name and its value."""
        names, values = zip(*inputs, strict=True)
        return attrs.evolve(self, input_names=names, values=values, **changes)

    @property
    def inputs(self) -> list[tuple[str, Value | None]]:
        return list(zip(self.input_names, self.values, strict=True))


class Netlist:
    """The calls stay in an order in which they can be built."""

    def __init__(self, values: Mapping[str, Value], results: Collection[str]) -> None:
        self.values, self.results = dict(values), results
        self.op_types: dict[str, str] = {}
        """Of each layer, by its name. A layer keeps its entry when its call is merged away."""
        self.readers: dict[str, list[Call]] = collections.defaultdict(list)
        """A call that reads a value twice is listed twice."""
        self.absorbed: dict[str, str] = {}
        """The layers and constants of the calls that were merged away, and the layer that took each."""
        self._slots: list[Call | None] = []
        self._places: dict[str, int] = {}
        """Of the call that gives each value."""

    def __iter__(self) -> Iterator[Call]:
        """Each call as it is when its turn comes, so the netlist may change meanwhile."""
        return filter(None, self._slots)

    def calls(self, *op_types: str) -> Iterator[Call]:
        return (call for call in self if call.can_merge and call.op_type in op_types)

    def append(self, call: Call) -> None:
        self._slots.append(None)
        self._put(call, len(self._slots) - 1)

    def tensor(self, name: str) -> Tensor:
        """The stand-in for a value that is known to be no constant."""
        value = self.values[name]
        assert isinstance(value, Tensor)
        return value

    def maker(self, name: str) -> Call | None:
        """The call whose first output this is, if it can be merged."""
        call = self._slots[self._places[name]] if name in self._places else None
        is_tensor = isinstance(self.values.get(name), Tensor)
        return call if call and call.can_merge and call.output == name and is_tensor else None

    def sole_reader(self, name: str) -> Call | None:
        """The call that reads a value once, if it can be merged and nothing else needs the value."""
        readers = self.readers[name]
        is_sole = len(readers) == 1 and name not in self.results
        return readers[0] if is_sole and readers[0].can_merge else None

    def new_name(self, name: str) -> str:
        """For a new constant, so that no other has it."""
        while name in self.values or self.readers[name]:
            name += "'"
        return name

    def replace(self, old: Call, new: Call | None) -> None:
        place = self._places[next(filter(None, old.output_names))]
        self._slots[place] = None
        for name in old.input_names:
            self.readers[name].remove(old)
        if new:
            self._put(new, place)

    def absorb(self, call: Call, layer: str, new: Call | None) -> None:
        """Replace a call whose work `layer` now does."""
        constants = (name for name, value in call.inputs if not isinstance(value, Tensor))
        self.absorbed.update(dict.fromkeys([call.name, *constants], layer))
        self.replace(call, new)

    def bypass(self, call: Call, source: str) -> None:
        """Drop a call, since `source` now has the values of its output."""
        given = source, self.values[source]
        for reader in dict.fromkeys(self.readers[call.output]):
            inputs = [given if pair[0] == call.output else pair for pair in reader.inputs]
            self.replace(reader, reader.reading(inputs))
        same = call.reading([given], op_type="Identity", attributes={}, builder=STOCK["Identity"])
        self.absorb(call, self.tensor(source).name, same if call.output in self.results else None)

    def _put(self, call: Call, place: int) -> None:
        self._slots[place] = call
        self._places.update(dict.fromkeys(filter(None, call.output_names), place))
        for name in call.input_names:
            self.readers[name].append(call)
