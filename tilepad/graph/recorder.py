"""The one mutable thing: what a graph has recorded so far. It hands out immutable programs."""

import collections
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from tilepad.dtypes import Array, DType
from tilepad.errors import ArgumentTypeError, GraphError
from tilepad.graph.rules import as_assignment, as_rule, check_mappings
from tilepad.graph.tensor import Tensor
from tilepad.limits import MAX_NESTING, MAX_OPS, check_limit
from tilepad.mapping import Linear
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.layout import Layout
from tilepad.passes.mappings import remap
from tilepad.planning.placement import Placement, check_stored
from tilepad.program import Assignment, Buffer, Follow, Item, Kind, Loop, Op, Primitive, Program
from tilepad.views import nodes
from tilepad.views.nodes import Shape
from tilepad.views.spelling import check_size

if TYPE_CHECKING:
    from tilepad.graph.graph import Graph


class Recorder:
    def __init__(self, graph: "Graph") -> None:
        self.declared: dict[Tensor, Buffer] = {}
        """The variables, constants and results, in order."""
        self.tensors_of: dict[Op, tuple[Tensor, ...]] = {}
        """The inputs and outputs of each op, as the user holds them."""
        self.is_for_values_only = False
        """Whether it will never be simulated, and so may compute in floats that its target lacks."""
        self._graph = graph
        self._assignments: Mapping[Buffer, tuple[Assignment, ...]] = {}
        self._bodies: list[tuple[int, list[Item]]] = [(1, [])]
        """The program, and then each loop that is still open: its count and its body."""
        self._scope: tuple[str, ...] = ()
        self._origin: tuple[str, ...] = ()
        self.counts: collections.Counter[str] = collections.Counter()
        """How many tensors or ops have been named after each stem, as in "add_3"."""
        self._stems: list[str] = []
        """Those that the present call adds to the counts, if it succeeds."""
        self._placement: Placement | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_placement": None}

    @property
    def is_in_loop(self) -> bool:
        return len(self._bodies) > 1

    def placement(self, mappings: Mapping[Tensor, MappingLike] | None = None) -> Placement:
        """The program so far and its layouts, as they would be if `mappings` were set in order."""
        if self._placement is None:
            body: tuple[Item, ...] = ()
            for count, items in reversed(self._bodies):
                body = (Loop(count, (*items, *body)),)
            assert isinstance(body[0], Loop)
            buffers = tuple(self.declared.values())
            self._placement = Placement(
                Program(self._graph.target, buffers, body[0].body, self._assignments)
            )
        return self._placement if mappings is None else self.remapped(self._placement, mappings)

    def remapped(self, placement: Placement, mappings: Mapping[Tensor, MappingLike]) -> Placement:
        check_mappings(mappings)
        self.check_owns(*mappings)
        changes = [as_assignment(x, mappings[x], is_declared=x in self.declared) for x in mappings]
        placement = Placement(remap(placement.program, changes))
        placement.check(changes)
        return placement

    def set_mappings(self, mappings: Mapping[Tensor, MappingLike]) -> None:
        self._placement = self.placement(mappings)
        self._assignments = self._placement.program.assignments

    def adopt_mappings(self, program: Program) -> None:
        """Take the mappings of a program that a pass has made from this graph's own."""
        self._assignments, self._placement = program.assignments, None

    def check_owns(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise ArgumentTypeError(
                    f"expected a Tensor, such as add_variable and the ops return, not {tensor!r}"
                )
            if tensor.graph is not self._graph:
                raise GraphError(f"{tensor.label} belongs to a different graph")

    def name_for(self, name: str | None, stem: str) -> str:
        """`name`, or else the one that the next unnamed `stem` will have."""
        if name is None:
            return self._scope[-1] if self._scope else f"{stem}_{self.counts[stem]}"
        if not isinstance(name, str):
            raise ArgumentTypeError(f"a name must be a string, not {name!r}")
        return name

    def declare(
        self,
        kind: Kind,
        shape: Shape,
        dtype: DType,
        name: str | None,
        mapping: MappingLike | Follow | None,
        data: Array | None = None,
    ) -> Tensor:
        """Add a tensor with a buffer of its own."""
        with self.call(kind.value):
            name = self.name_for(name, kind.value)
            check_size(shape, repr(name))
            unplaced = Tensor(self._graph, nodes.leaf(None, shape), dtype, name)
            rule = as_rule(Linear() if mapping is None else mapping, unplaced)
            buffer = Buffer(kind, name, shape, dtype, rule, data)
            if isinstance(rule, Layout) and not rule.is_stored:
                check_stored(buffer, buffer.view, rule)
            tensor = unplaced.with_view(buffer.view)
            self.declared[tensor] = buffer
            self._stems.append(kind.value)
        return tensor

    def apply(
        self,
        primitive: Primitive,
        inputs: Sequence[Tensor],
        name: str | None,
        mapping: MappingLike | Follow | None,
    ) -> Tensor:
        """Add an op with a new result, and return that. This must be within a `call`."""
        name = self.name_for(name, self._origin[-1])
        shape, dtype = primitive.result_type(*(x.operand for x in inputs))
        result = self.declare(Kind.RESULT, shape, dtype, name, mapping)
        self.apply_into(primitive, inputs, [result], name)
        return result

    def apply_into(
        self,
        primitive: Primitive,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        name: str | None,
    ) -> None:
        """The same, for an op that writes to views."""
        check_limit(len(self.tensors_of) + 1, MAX_OPS, "ops in one graph")
        read, written = (tuple(x.operand for x in side) for side in (inputs, outputs))
        name = self.name_for(name, self._origin[-1])
        op = Op(primitive, read, written, name, self._scope, self._origin)
        self._bodies[-1][1].append(op)
        self.tensors_of[op] = (*inputs, *outputs)
        self._stems.append(self._origin[-1])

    def redirect(self, output: Tensor) -> None:
        """Make the last op write to `output`, in place of its new result."""
        op, tensors = self.tensors_of.popitem()
        self.declared.popitem()
        op = self._bodies[-1][1][-1] = attrs.evolve(op, outputs=(output.operand,))
        self.tensors_of[op] = (*tensors[:-1], output)

    @contextlib.contextmanager
    def call(self, function: str) -> Iterator[None]:
        """The ops of this block come from `function`. If it raises, all that it added is dropped."""
        outer, items = self._origin, self._bodies[-1][1]
        sizes = len(items), len(self._stems), len(self.declared), len(self.tensors_of)
        self._origin = (*outer, function)
        try:
            yield
        except BaseException:
            del items[sizes[0] :], self._stems[sizes[1] :]
            _shorten(self.declared, sizes[2])
            _shorten(self.tensors_of, sizes[3])
            raise
        finally:
            self._origin, self._placement = outer, None
        if not outer:
            self.counts.update(self._stems)
            self._stems.clear()

    @contextlib.contextmanager
    def scope(self, name: str) -> Iterator[None]:
        outer, self._scope = self._scope, (*self._scope, self.name_for(name, ""))
        try:
            yield
        finally:
            self._scope = outer

    @contextlib.contextmanager
    def loop(self, count: int) -> Iterator[None]:
        check_limit(len(self._bodies), MAX_NESTING, "loops inside one another")
        self._bodies.append((count, []))
        ops = len(self.tensors_of)
        try:
            yield
        except BaseException:
            _shorten(self.tensors_of, ops)
            raise
        else:
            self._bodies[-2][1].append(Loop(count, tuple(self._bodies[-1][1])))
        finally:
            self._bodies.pop()
            self._placement = None


def recorder_of(graph: "Graph") -> Recorder:
    """The side of a graph that is for ops and the compiler."""
    recorder = getattr(graph, "_recorder", None)
    if not isinstance(recorder, Recorder):
        raise ArgumentTypeError(f"expected a Graph, not {graph!r}")
    return recorder


def _shorten(entries: dict[Any, Any], length: int) -> None:
    while len(entries) > length:
        entries.popitem()
