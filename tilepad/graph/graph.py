"""The graph: tensors, their mappings, and the ops recorded on them."""

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilepad.dtypes import as_array, as_dtype, check_unmasked
from tilepad.errors import ArgumentTypeError, GraphError
from tilepad.graph.recorder import Recorder
from tilepad.graph.tensor import Tensor, Tensors
from tilepad.limits import MAX_REPEATS, check_limit, needs_memory
from tilepad.mapping import TileMapping
from tilepad.mapping.forms import MappingLike
from tilepad.program import Kind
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
        self._recorder = Recorder(self)

    @property
    def target(self) -> Target:
        return self._target

    @property
    def tensors(self) -> Tensors:
        """The variables, constants and results, in the order in which they were added."""
        return Tensors(self._recorder.declared)

    def __repr__(self) -> str:
        tensors, ops = len(self._recorder.declared), len(self._recorder.tensors_of)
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
        return self._add(Kind.VARIABLE, shape, dtype, name, mapping)

    def add_host_tensor(
        self, shape: int | Iterable[int], dtype: DTypeLike = "float32", *, name: str | None = None
    ) -> Tensor:
        """A variable in the host's memory, for `tp.ops.stream_in` and `tp.ops.stream_out`."""
        return self._add(Kind.HOST, shape, dtype, name, 0)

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
        return self._recorder.declare(
            Kind.CONSTANT, given.shape, as_dtype(data.dtype), name, mapping, data
        )

    def repeat(self, count: int) -> contextlib.AbstractContextManager[None]:
        """The ops recorded in this block run `count` times. Loops may be nested.

        Carry a value from one round to the next by writing it to a variable. If the block raises,
        its ops are dropped.
        """
        count = as_int(count, "the count of a loop")
        if count < 0:
            raise GraphError(f"a loop cannot run {count} times")
        check_limit(count, MAX_REPEATS, "rounds of one loop")
        return self._recorder.loop(count)

    def naming(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Whatever is added in this block with no name of its own gets `name`.

        Blocks nest, and the `scope` of each step in a profile lists those that its op was in.
        """
        return self._recorder.scope(name)

    def set_tile_mapping(self, tensor: Tensor, mapping: MappingLike) -> None:
        """Map the elements beneath `tensor`, and leave the rest where they are.

        A `MappingMethod` re-places only the constant padding of a padded view.
        """
        self._recorder.check_owns(tensor)
        self._recorder.set_mappings({tensor: mapping})

    def get_tile_mapping(self, tensor: Tensor) -> TileMapping:
        """Where the elements of any tensor or view are now."""
        self._recorder.check_owns(tensor)
        return self._recorder.placement().snapshot(tensor.view)

    def _add(
        self,
        kind: Kind,
        shape: Any,
        dtype: DTypeLike,
        name: str | None,
        mapping: MappingLike | None,
    ) -> Tensor:
        label = repr(self._recorder.name_for(name, kind.value))
        return self._recorder.declare(kind, as_shape(shape, label), as_dtype(dtype), name, mapping)
