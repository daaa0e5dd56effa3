"""The one mutable thing: what a graph has recorded so far. It hands out immutable programs."""

import collections
import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tilepad.dtypes import Array
from tilepad.errors import ArgumentTypeError, GraphError
from tilepad.graph.changes import Assignments, Changes, check_still, home_of
from tilepad.graph.rules import as_assignment, check_mappings
from tilepad.graph.tensor import Tensor
from tilepad.mapping import TileMapping
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.site import Site
from tilepad.passes.mappings import reassigned, remap
from tilepad.planning.growing import NeedsPlanError
from tilepad.planning.io_tiles import arranged
from tilepad.planning.placement import Placement
from tilepad.planning.rounds import settled
from tilepad.program import (
    Assignment,
    Buffer,
    Item,
    Kind,
    Loop,
    Op,
    Program,
)
from tilepad.program.program import parts_first
from tilepad.views.nodes import View

if TYPE_CHECKING:
    from tilepad.graph.graph import Graph

awaiting_graph = contextvars.ContextVar[tuple[Callable[[Any], object], ...]](
    "awaiting_graph", default=()
)
"""Each is told of any recorder that is about to record. So a loop with no carry finds its graph."""


class Record:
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
        self._changes = Changes(graph.target)
        self._passes: list[Callable[[Program], Program]] = []
        self.placing: Callable[[Program], Placement] = Placement
        self._bodies: list[tuple[Loop, list[Item]]] = [(Loop(1, ()), [])]
        """The program, and then each loop that is still open, with its body so far."""
        self._has_indices = False
        self._calls = 0
        """How many calls are under way, one inside another."""
        self.site: Site | None = None
        """That of the innermost `on_ipus` block."""
        self.leader: View | None = None
        """What element-wise results of its size follow by default, in a `following` block."""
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
        return {"views": parts_first(views, self._changes.placement.assignments), **state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        del state["views"]  # They came first only so that pickle had no need to recurse.
        vars(self).update(state, _lock=threading.RLock())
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
        buffers, assignments = (
            tuple(self.declared.values()),
            dict(self._changes.placement.assignments),
        )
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
                return self._changes.placement.snapshot(view)
        return (settled if self.is_in_loop else arranged)(self.placement()).snapshot(view)

    def remapped(self, placement: Placement, mappings: Mapping[Tensor, MappingLike]) -> Placement:
        changes = self._as_changes(mappings, placement.program)
        placement = self.placing(remap(placement.program, changes))
        placement.check(changes)
        return placement

    def set_mappings(self, mappings: Mapping[Tensor, MappingLike]) -> None:
        with self.call("set_tile_mapping"):
            changes = self._as_changes(mappings, self._changes.placement.program)
            for change in changes:
                self._assign(reassigned(self._changes.placement.program, change))
            self._check(changes)

    def _check(self, changes: Sequence[Assignment]) -> None:
        try:
            (self._changes.placement if self.placing is Placement else self.placement()).check(
                changes
            )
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
        check_still(mappings, self.carries)
        return [
            as_assignment(x, how, self.site or home_of(x, program), is_declared=x in self.declared)
            for x, how in mappings.items()
        ]

    def _assign(self, assignments: Assignments) -> None:
        self._changes.make(assignments)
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

    @contextlib.contextmanager
    def call(self, *function: str) -> Iterator[None]:
        """The ops of this block come from `function`, if any. If it raises, all it did is undone.

        Other threads wait until it ends.
        """
        self._announce()
        with self._lock:
            outer, items, counts = self._origin, self._bodies[-1][1], self.counts.copy()
            sizes = len(items), len(self.declared), len(self.tensors_of), self._changes.undoable
            self._origin, self._newest, self._array_name = (*outer, *function), None, None
            self._calls, carries = self._calls + 1, len(self.carries)
            try:
                yield
            except BaseException:
                self.counts, self._newest = counts, None
                del items[sizes[0] :]
                shorten(self.declared, sizes[1])
                shorten(self.tensors_of, sizes[2])
                shorten(self.carries, carries)
                self._changes.undo(keep=sizes[3])
                raise
            finally:
                self._origin, self._placement, self._array_name = outer, None, None
                self._calls -= 1
            if not self._calls:
                self._changes.keep_all()

    def _announce(self) -> None:
        listeners = awaiting_graph.get()
        token = awaiting_graph.set(())  # They record too, and the outermost must be first to.
        try:
            for listener in listeners:
                listener(self)
        finally:
            awaiting_graph.reset(token)


def shorten(entries: dict[Any, Any], length: int) -> None:
    while len(entries) > length:
        entries.popitem()
