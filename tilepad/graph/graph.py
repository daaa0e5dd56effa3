"""The graph: tensors, their mappings, and the ops recorded on them."""

import collections
import contextlib
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilepad.dtypes import Array, as_array, as_dtype, check_unmasked
from tilepad.errors import ArgumentTypeError, GraphError
from tilepad.graph.assignments import Assignment, as_rule, check_mappings
from tilepad.graph.buffer import Buffer, Kind
from tilepad.graph.placement import Placement
from tilepad.graph.program import Loop, Node, nodes_of
from tilepad.graph.tensor import Tensor, Tensors
from tilepad.limits import MAX_NESTING, MAX_OPS, MAX_REPEATS, check_limit, needs_memory
from tilepad.mapping import Linear, TileMapping
from tilepad.mapping.forms import MappingLike
from tilepad.views import nodes
from tilepad.views.spelling import as_int, as_shape
from tilepad_simulator import Target


class Graph:
    """Tensors on a target, and a program of ops on them.

    Ops are recorded when they are called, and costed by `tp.simulate`. A call that raises leaves
    the graph as it was.
    """

    def __init__(self, target: Target) -> None:
        if not isinstance(target, Target):
            raise ArgumentTypeError(f"a Graph needs a target such as Target.mk2(), not {target!r}")
        self._target = target
        self._declared: dict[Tensor, Buffer] = {}
        self._bodies: list[list[Node | Loop]] = [[]]
        """The program, and then the body of each loop that is still open."""
        self._resident: set[Buffer] = set()
        self._layer: str | None = None
        self._ops = 0
        self._placement = Placement(target, self._bodies[0])
        self._named: collections.Counter[str] = collections.Counter()

    @property
    def target(self) -> Target:
        return self._target

    @property
    def tensors(self) -> Tensors:
        """The variables, constants and results, in the order in which they were added."""
        return Tensors(self._declared)

    def __repr__(self) -> str:
        tensors, ops = len(self._declared), self._ops
        return f"<Graph of {tensors} tensors and {ops} ops on {self.target}>"

    def _repr_html_(self) -> str:
        from tilepad.report.display import graph_html

        return graph_html(self)

    def add_variable(
        self,
        shape: int | Iterable[int],
        dtype: DTypeLike = "float32",
        *,
        name: str | None = None,
        mapping: MappingLike | None = None,
    ) -> Tensor:
        """A tensor that `tp.run` gives values to, or that ops write. `Linear()` by default."""
        return self._declare(self.new_tensor(Kind.VARIABLE, shape, dtype, name, mapping))

    def add_host_tensor(
        self, shape: int | Iterable[int], dtype: DTypeLike = "float32", *, name: str | None = None
    ) -> Tensor:
        """A variable in the host's memory, for `tp.ops.stream_in` and `tp.ops.stream_out`."""
        return self._declare(self.new_tensor(Kind.HOST, shape, dtype, name, 0))

    def add_constant(
        self, array: ArrayLike, *, name: str | None = None, mapping: MappingLike | None = None
    ) -> Tensor:
        """A read-only tensor that holds a copy of `array`. Mapped `Linear()` by default."""
        check_unmasked(array, "a constant")
        given = as_array(array, "a constant")
        is_one_value = given.size > 1 and not any(given.strides)  # As from numpy.broadcast_to.
        with needs_memory("the constant"):
            data = np.array(given[(0,) * given.ndim + (...,)] if is_one_value else given, order="C")
        data.flags.writeable = False
        tensor = self.new_tensor(Kind.CONSTANT, given.shape, data.dtype, name, mapping, data)
        return self._declare(tensor)

    @contextlib.contextmanager
    def repeat(self, count: int) -> Iterator[None]:
        """The ops recorded in this block run `count` times. Loops may be nested.

        Carry a value from one round to the next by copying it into a variable. If the block
        raises, its ops are dropped.
        """
        count = as_int(count, "the count of a loop")
        if count < 0:
            raise GraphError(f"a loop cannot run {count} times")
        check_limit(count, MAX_REPEATS, "rounds of one loop")
        check_limit(len(self._bodies), MAX_NESTING, "loops inside one another")
        body: list[Node | Loop] = []
        self._bodies[-1].append(Loop(count, body))
        self._bodies.append(body)
        try:
            yield
        except BaseException:
            self._bodies[-2].pop()
            self._ops -= len(list(nodes_of(body)))
            self._placement.replan()
            raise
        finally:
            self._bodies.pop()

    @contextlib.contextmanager
    def naming(self, name: str) -> Iterator[None]:
        """Whatever is added in this block with no name of its own gets `name`."""
        outer, self._layer = self._layer, self.name_for(name, "")
        try:
            yield
        finally:
            self._layer = outer

    def set_tile_mapping(self, tensor: Tensor, mapping: MappingLike) -> None:
        """Map the elements beneath `tensor`, and leave the rest where they are.

        A `MappingMethod` re-places only the constant padding of a padded view.
        """
        self.check_owns(tensor)
        self._placement = self.placement({tensor: mapping})
        self._placement.assignments.commit()
        self._placement.replan()

    def get_tile_mapping(self, tensor: Tensor) -> TileMapping:
        """Where the elements of any tensor or view are now."""
        self.check_owns(tensor)
        return self._placement.snapshot(tensor.view, settled=False)

    # The rest is for ops and the compiler.

    @property
    def declared(self) -> Mapping[Tensor, Buffer]:
        """`tensors`, each with its buffer."""
        return types.MappingProxyType(self._declared)

    @property
    def program(self) -> Sequence[Node | Loop]:
        return tuple(self._bodies[0])

    def placement(self, mappings: Mapping[Tensor, MappingLike] | None = None) -> Placement:
        """Where everything would be if `mappings` were set, in order. The graph is unchanged."""
        if mappings is None:
            return self._placement
        check_mappings(mappings)
        self.check_owns(*mappings)
        return self._placement.changed(mappings)

    def check_owns(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise ArgumentTypeError(
                    f"expected a Tensor, such as add_variable and the ops return, not {tensor!r}"
                )
            if tensor.graph is not self:
                raise GraphError(f"{tensor.label} belongs to a different graph")

    def name_for(self, name: str | None, stem: str) -> str:
        """`name`, or else the one that the next unnamed `stem` will have."""
        if name is None:
            return self._layer or f"{stem}_{self._named[stem]}"
        if not isinstance(name, str):
            raise ArgumentTypeError(f"a name must be a string, not {name!r}")
        return name

    def new_tensor(
        self,
        kind: Kind,
        shape: int | Iterable[int],
        dtype: DTypeLike,
        name: str | None,
        mapping: MappingLike | None,
        data: Array | None = None,
    ) -> Tensor:
        """A checked tensor with a buffer of its own, which is not yet part of the graph."""
        name = self.name_for(name, kind.value)
        shape, dtype = as_shape(shape, repr(name)), as_dtype(dtype)
        draft = Tensor(self, nodes.leaf(None, shape), dtype, name)
        rule = as_rule(Linear() if mapping is None else mapping, draft)
        buffer = Buffer(kind, name, shape, dtype, rule, data)
        self._placement.check(Assignment(buffer, buffer.view, rule))
        return draft.with_view(buffer.view)

    @property
    def is_in_loop(self) -> bool:
        return len(self._bodies) > 1

    @property
    def last_op(self) -> Node | Loop:
        return self._bodies[-1][-1]

    def replace_last(self, op: Node) -> None:
        """Put `op` in the place of the last op, whose result goes."""
        self._declared.popitem()
        self._bodies[-1][-1] = op
        self._placement.replan()

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """If this block raises, all that it added is dropped."""
        items, tensors, named = len(self._bodies[-1]), len(self._declared), self._named.copy()
        try:
            yield
        except BaseException:
            self._ops -= len(self._bodies[-1]) - items
            del self._bodies[-1][items:]
            self._named = named
            while len(self._declared) > tensors:
                _, buffer = self._declared.popitem()
                self._resident.discard(buffer)
                self._placement.replan(-buffer.size_bytes * buffer.is_resident)
            raise

    def is_draft(self, tensor: Tensor) -> bool:
        """Whether this is a constant from `new_tensor` that is not yet part of the graph."""
        buffer = tensor.view.source if isinstance(tensor.view, nodes.Leaf) else None
        return bool(buffer and buffer.kind is Kind.CONSTANT and buffer not in self._resident)

    def record(self, op: Node, stem: str, results: Iterable[Tensor] = ()) -> None:
        """Append an op, with the tensors from `new_tensor` that it brings."""
        check_limit(self._ops + 1, MAX_OPS, "ops in one graph")
        for result in results:
            self._declare(result)
        self._bodies[-1].append(op)
        self._ops += 1
        self._placement.replan()
        self._named[stem] += 1

    def _declare(self, tensor: Tensor) -> Tensor:
        assert isinstance(tensor.view, nodes.Leaf)
        buffer = tensor.view.source
        self._declared[tensor] = buffer
        self._named[buffer.kind.value] += 1
        if buffer.is_resident:
            self._resident.add(buffer)
            self._placement.replan(buffer.size_bytes)
        return tensor
