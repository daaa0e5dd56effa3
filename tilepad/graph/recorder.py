"""Adding tensors, ops and loops to a graph's record."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import attrs

from tilepad.dtypes import Array, DType
from tilepad.errors import ArgumentTypeError, GraphError
from tilepad.graph.record import Record, shorten
from tilepad.graph.rules import as_assignment
from tilepad.graph.tensor import Tensor
from tilepad.limits import MAX_NESTING, MAX_OPS, check_limit
from tilepad.mapping import Linear
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.layout import Layout
from tilepad.mapping.site import Site
from tilepad.planning.placement import check_stored
from tilepad.program import (
    Assignment,
    Buffer,
    Follow,
    Item,
    Kind,
    Loop,
    Op,
    Primitive,
)
from tilepad.views import nodes
from tilepad.views.indices import Counter
from tilepad.views.nodes import Shape, View
from tilepad.views.spelling import check_size

if TYPE_CHECKING:
    from tilepad.graph.graph import Graph


class Recorder(Record):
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
        with self._lock:
            # The arrays that one op takes share a name, by which version 1 files of mappings go.
            is_array = kind is Kind.CONSTANT and name is None and bool(self._origin)
            name = self.name_for(self._array_name if is_array else name, kind.value)
            with self.call(kind.value):
                check_size(shape, repr(name))
                unplaced = Tensor(self._graph, nodes.leaf(None, shape), dtype, name)
                is_default = mapping is None or isinstance(mapping, Follow)
                given = as_assignment(unplaced, Linear() if mapping is None else mapping, self.site)
                rule = given.rule
                if isinstance(rule, Follow):
                    self._check_in_loop(rule.view, repr(name))
                buffer = Buffer(
                    kind,
                    name,
                    shape,
                    dtype,
                    rule,
                    data,
                    has_default_rule=is_default,
                    site=self.site,
                    strategy=given.strategy,
                )
                if isinstance(rule, Layout) and not rule.is_stored:
                    check_stored(buffer, buffer.view, rule)
                if isinstance(rule, Follow) and rule.storage and any(rule.storage.halo):
                    self._check([Assignment(buffer.view, rule, self.site)])
                tensor = unplaced.with_view(buffer.view)
                self.declared[tensor] = buffer
                self.counts[kind.value] += 1
            self._array_name = name if is_array else None
        return tensor

    def apply(
        self,
        primitive: Primitive,
        inputs: Sequence[Tensor],
        name: str | None,
        mapping: MappingLike | Follow | None,
    ) -> Tensor:
        """Add an op with a new result, and return that. This must be within a `call`."""
        name = self.name_for(name, self._function)
        shape, dtype = primitive.result_type(*(x.operand for x in inputs))
        result = self.declare(Kind.RESULT, shape, dtype, name, mapping)
        self.apply_into(primitive, inputs, [result], name)
        self._newest = result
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
        self.check_owns(*(x for x in (*inputs, *outputs) if x.view.counters))
        read, written = (tuple(x.operand for x in side) for side in (inputs, outputs))
        name = self.name_for(name, self._function)
        op = Op(primitive, read, written, name, self._scope, self._origin, site=self.site)
        self._bodies[-1][1].append(op)
        self.tensors_of[op] = (*inputs, *outputs)
        self.counts[self._function] += 1

    @property
    def _function(self) -> str:
        if not self._origin:
            raise GraphError("a primitive can be recorded only in a function that is marked @op")
        return self._origin[-1]

    def named(self, result: Tensor, name: str | None) -> Tensor:
        """The result of a call that is made of other calls, under that call's own name."""
        if result is self._newest and next(reversed(self.tensors_of)).origin == self._origin:
            return result  # The call recorded it itself.
        name = self.name_for(name, self._function)
        self.counts[self._function] += 1
        if name == result.name:
            return result
        if result is not self._newest:
            return attrs.evolve(result, name=name)
        # Nothing but its op knows of it yet, so its buffer can take the name too.
        buffer = attrs.evolve(self.declared[result], name=name)
        self.redirect(result := attrs.evolve(result, view=buffer.view, name=name))
        self.declared[result], self._newest = buffer, result
        return result

    def redirect(self, output: Tensor) -> None:
        """Make the last op write to `output`, in place of its new result."""
        op, tensors = self.tensors_of.popitem()
        self.declared.popitem()
        op = self._bodies[-1][1][-1] = attrs.evolve(op, outputs=(output.operand,))
        self.tensors_of[op], self._newest = (*tensors[:-1], output), None

    @contextlib.contextmanager
    def scope(self, name: str) -> Iterator[None]:
        with self._lock:
            outer, self._scope = self._scope, (*self._scope, self.name_for(name, ""))
        try:
            yield
        finally:
            with self._lock:
                self._scope = outer

    @contextlib.contextmanager
    def on(self, site: Site | None) -> Iterator[None]:
        with self._lock:
            outer, self.site = self.site, site
        try:
            yield
        finally:
            with self._lock:
                self.site = outer

    @contextlib.contextmanager
    def following(self, leader: View | None) -> Iterator[None]:
        """This must be within a `call`."""
        outer, self.leader = self.leader, leader
        try:
            yield
        finally:
            self.leader = outer

    @contextlib.contextmanager
    def repeat(self, count: int) -> Iterator[None]:
        with self.body(count) as items:
            yield
        self.add_loop(Loop(count, tuple(items)))

    @contextlib.contextmanager
    def body(self, count: int, counter: Counter | None = None) -> Iterator[list[Item]]:
        """What this block records goes into the list that it gives, for `add_loop`."""
        self._announce()
        with self._lock:
            check_limit(len(self._bodies), MAX_NESTING, "loops inside one another")
            items: list[Item] = []
            self._bodies.append((Loop(count, (), counter), items))
            ops = len(self.tensors_of)
        try:
            yield items
        except BaseException:
            with self._lock:
                shorten(self.tensors_of, ops)
            raise
        finally:
            with self._lock:
                self._placement = self._newest = None
                self._bodies.pop()

    def add_loop(self, loop: Loop) -> None:
        with self._lock:
            self._bodies[-1][1].append(loop)
            self._placement = self._newest = None
            self._has_indices |= bool(loop.counter)


def recorder_of(graph: "Graph") -> Recorder:
    """The side of a graph that is for ops and the compiler."""
    recorder = getattr(graph, "_recorder", None)
    if not isinstance(recorder, Recorder):
        raise ArgumentTypeError(f"expected a Graph, not {graph!r}")
    return recorder
