"""The one mutable thing: what a graph has recorded so far. It hands out immutable programs."""

import collections
import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from tilepad.dtypes import Array, DType
from tilepad.errors import ArgumentTypeError, GraphError, MappingError
from tilepad.graph.rules import as_assignment, check_mappings
from tilepad.graph.tensor import Tensor
from tilepad.limits import MAX_NESTING, MAX_OPS, check_limit
from tilepad.mapping import Linear, MappingMethod, TileMapping
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.layout import Layout
from tilepad.mapping.site import Site
from tilepad.passes.mappings import reassigned, remap
from tilepad.planning.growing import GrowingPlacement, NeedsPlanError
from tilepad.planning.io_tiles import arranged
from tilepad.planning.placement import Placement, check_stored
from tilepad.planning.rounds import settled
from tilepad.program import (
    Assignment,
    Buffer,
    Follow,
    Item,
    Kind,
    Loop,
    Op,
    Primitive,
    Program,
    buffers_of,
)
from tilepad.program.program import parts_first
from tilepad.views import nodes
from tilepad.views.indices import Counter
from tilepad.views.nodes import Shape, View
from tilepad.views.spelling import check_size

if TYPE_CHECKING:
    from tilepad.graph.graph import Graph

awaiting_graph = contextvars.ContextVar[tuple[Callable[["Recorder"], object], ...]](
    "awaiting_graph", default=()
)
"""Each is told of any recorder that is about to record. So a loop with no carry finds its graph."""


class Recorder:
    def __init__(self, graph: "Graph") -> None:
        self.declared: dict[Tensor, Buffer] = {}
        """The variables, constants and results, in order."""
        self.tensors_of: dict[Op, tuple[Tensor, ...]] = {}
        """The inputs and outputs of each op, as the user holds them."""
        self.carries: dict[Buffer, tuple[Tensor, ...]] = {}
        """The buffer that holds each carry of a `tp.loop`, with its first and next values."""
        self.is_for_values_only = False
        """Whether it will never be simulated, and so may compute in floats that its target lacks."""
        self.absorbed: dict[str, str] = {}
        """A model's layers and constants that were merged away, and the layer that took each."""
        self.initial_values: dict[Tensor, Array] = {}
        """What some variables hold at the start of a run, unless it is given other values."""
        self.differentiated: dict[Op, set[Buffer]] = {}
        """The last op of each backward pass, and the variables that the pass was by."""
        self._graph = graph
        self._mappings = GrowingPlacement(graph.target, {})
        self._replaced: list[tuple[Buffer, tuple[Assignment, ...]]] = []
        """The assignments that the present call must put back, if it fails."""
        self._passes: list[Callable[[Program], Program]] = []
        self.placing: Callable[[Program], Placement] = Placement
        self._bodies: list[tuple[Loop, list[Item]]] = [(Loop(1, ()), [])]
        """The program, and then each loop that is still open, with its body so far."""
        self._has_indices = False
        self._calls = 0
        """How many calls are under way, one inside another."""
        self.site: Site | None = None
        """That of the innermost `on_ipus` block."""
        self._scope: tuple[str, ...] = ()
        self._origin: tuple[str, ...] = ()
        self.counts: collections.Counter[str] = collections.Counter()
        """How many tensors or ops have been named after each stem, as in "add_3"."""
        self._array_name: str | None = None
        """That of the constant that the present call has just added."""
        self._newest: Tensor | None = None
        """The last op's new result, until anything else is recorded."""
        self._placement: Placement | None = None
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        held = self.declared, *self.tensors_of.values(), *self.carries.values()
        views = [x.view for tensors in held for x in tensors]
        state = {**vars(self), "_placement": None, "_lock": None}
        state["_mappings"] = self._graph.target, self._mappings.assignments
        return {"views": parts_first(views, self._mappings.assignments), **state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        del state["views"]  # They came first only so that pickle had no need to recurse.
        mappings = GrowingPlacement(*state["_mappings"])
        vars(self).update(state, _mappings=mappings, _lock=threading.RLock())
        for buffer in self.declared.values():
            if buffer.data is not None:
                buffer.data.flags.writeable = False

    @property
    def is_in_loop(self) -> bool:
        return len(self._bodies) > 1

    @property
    def newest(self) -> Tensor | None:
        """The last op's new result, while nothing else refers to it, so that it may be redirected."""
        return self._newest

    @property
    def items(self) -> tuple[list[Item], list[Item]]:
        """All that is recorded: before the innermost loop that is still open, and in it so far."""
        *outer, (_, inner) = self._bodies
        return [item for _, items in outer for item in items], list(inner)

    @property
    def last_op(self) -> Op:
        return next(reversed(self.tensors_of))

    def move_back(self, ops: Mapping[Op, int]) -> None:
        """Put ops of the innermost body just before the items that are now at these places in it."""
        items = self._bodies[-1][1]
        places = {item: place for place, item in enumerate(items)}
        items.sort(key=lambda item: (ops[item], 0) if item in ops else (places[item], 1))  # type: ignore[index]
        self._newest = None

    def add_pass(self, rewrite: Callable[[Program], Program]) -> None:
        """From now on, `rewrite` changes the program's ops before they are planned, costed or run."""
        with self.call("add_pass"):
            self._passes.append(rewrite)

    def place_by(self, placing: Callable[[Program], Placement]) -> None:
        """From now on, `placing` says where the program's tensors are, and what is costed."""
        with self.call("place_by"):
            self.placing = placing

    def placement(self, mappings: Mapping[Tensor, MappingLike] | None = None) -> Placement:
        """The program so far and its layouts, as they would be if `mappings` were set in order."""
        with self._lock:
            placement = self._placement = self._placement or self.placing(self._program())
        return placement if mappings is None else self.remapped(placement, mappings)

    def _program(self) -> Program:
        body: tuple[Item, ...] = ()
        for loop, items in reversed(self._bodies):
            body = (Loop(loop.count, (*items, *body)),)
        assert isinstance(body[0], Loop)
        buffers, assignments = tuple(self.declared.values()), dict(self._mappings.assignments)
        program = Program(
            self._graph.target,
            buffers,
            body[0].body,
            assignments,
            fuses=self._graph.fuse,
            memory_share=self._graph.memory_share,
            io_tiles=self._graph.io_tiles,
        )
        for rewrite in self._passes:
            program = rewrite(program)
        return program

    def snapshot(self, view: View) -> TileMapping:
        if self.placing is not Placement:
            return self.placement().snapshot(view)
        with self._lock, contextlib.suppress(NeedsPlanError):
            may_stream = self.counts[Kind.HOST.value] and not self.is_in_loop
            if not (self._has_indices or self._passes or may_stream):
                return self._mappings.snapshot(view)
        return (settled if self.is_in_loop else arranged)(self.placement()).snapshot(view)

    def remapped(self, placement: Placement, mappings: Mapping[Tensor, MappingLike]) -> Placement:
        changes = self._as_changes(mappings, placement.program)
        placement = self.placing(remap(placement.program, changes))
        placement.check(changes)
        return placement

    def set_mappings(self, mappings: Mapping[Tensor, MappingLike]) -> None:
        with self.call("set_tile_mapping"):
            changes = self._as_changes(mappings, self._mappings.program)
            for change in changes:
                self._assign(reassigned(self._mappings.program, change))
            self._check(changes)

    def _check(self, changes: Sequence[Assignment]) -> None:
        try:
            (self._mappings if self.placing is Placement else self.placement()).check(changes)
        except NeedsPlanError:
            self.placement().check(changes)

    def adopt_mappings(self, program: Program) -> None:
        """Take the mappings of a program that a pass has made from this graph's own."""
        with self.call("adopt_mappings"):
            self._assign(program.assignments)

    def _as_changes(
        self, mappings: Mapping[Tensor, MappingLike], program: Program
    ) -> list[Assignment]:
        check_mappings(mappings)
        self.check_owns(*mappings)
        for x in (x for x in mappings if not isinstance(mappings[x], MappingMethod)):
            if x.view.counters or (self.carries and self.carries.keys() & buffers_of(x)):
                raise MappingError(
                    f"this view of {x.label} stands for other elements in each round of its loop, "
                    "so it cannot be mapped; map the tensor that it indexes, the first carry, or "
                    "the result that the body returns"
                )
        return [
            as_assignment(x, how, self.site or _home(x, program), is_declared=x in self.declared)
            for x, how in mappings.items()
        ]

    def _assign(self, assignments: Mapping[Buffer, tuple[Assignment, ...]]) -> None:
        for buffer, given in assignments.items():
            self._replaced.append((buffer, self._mappings.assignments.get(buffer, ())))
            self._mappings.assign(buffer, given)
        self._placement = None

    def check_owns(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise ArgumentTypeError(
                    f"expected a Tensor, such as add_variable and the ops return, not {tensor!r}"
                )
            if tensor.graph is not self._graph:
                raise GraphError(f"{tensor.label} belongs to a different graph")
            self._check_in_loop(tensor.view, tensor.label)

    def _check_in_loop(self, view: View, label: str) -> None:
        if view.counters and view.counters - {loop.counter for loop, _ in self._bodies}:
            raise GraphError(
                f"the view for {label} holds the index of a loop, so it has no meaning outside "
                "that loop; return it from the body, as a carry"
            )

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
    def call(self, *function: str) -> Iterator[None]:
        """The ops of this block come from `function`, if any. If it raises, all it did is undone.

        Other threads wait until it ends.
        """
        self._announce()
        with self._lock:
            outer, items, counts = self._origin, self._bodies[-1][1], self.counts.copy()
            sizes = len(items), len(self.declared), len(self.tensors_of), len(self._replaced)
            self._origin, self._newest, self._array_name = (*outer, *function), None, None
            self._calls, carries = self._calls + 1, len(self.carries)
            try:
                yield
            except BaseException:
                self.counts, self._newest = counts, None
                del items[sizes[0] :]
                _shorten(self.declared, sizes[1])
                _shorten(self.tensors_of, sizes[2])
                _shorten(self.carries, carries)
                while len(self._replaced) > sizes[3]:
                    self._mappings.assign(*self._replaced.pop())
                raise
            finally:
                self._origin, self._placement, self._array_name = outer, None, None
                self._calls -= 1
            if not self._calls:
                self._replaced.clear()

    def _announce(self) -> None:
        listeners = awaiting_graph.get()
        token = awaiting_graph.set(())  # They record too, and the outermost must be first to.
        try:
            for listener in listeners:
                listener(self)
        finally:
            awaiting_graph.reset(token)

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
                _shorten(self.tensors_of, ops)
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


def _home(tensor: Tensor, program: Program) -> Site | None:
    """The IPUs that a tensor's elements were made on, unless those are all."""
    own = (b for b in buffers_of(tensor) if b.kind not in (Kind.PADDING, Kind.FILL))
    sites = {program.site_of(buffer) for buffer in own}
    if len(sites) > 1:
        sites = {Site.of(program.target, tuple(ipu for site in sites for ipu in site.ipus))}
    return next((site for site in sites if not site.is_whole), None)


def _shorten(entries: dict[Any, Any], length: int) -> None:
    while len(entries) > length:
        entries.popitem()
