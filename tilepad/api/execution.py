"""`run`: a graph's values, with its profile."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from tilepad.api.simulation import simulate
from tilepad.api.store import Store
from tilepad.dtypes import Array, as_values
from tilepad.errors import ArgumentTypeError, InputError
from tilepad.graph import Graph, Tensor
from tilepad.graph.buffer import Kind
from tilepad.graph.program import Loop, Node, buffers_of, check_writable
from tilepad.limits import MAX_RUN_OPS, check_limit, needs_memory
from tilepad.mapping.forms import MappingLike
from tilepad.ops.base import Op
from tilepad.report.profile import Profile


@attrs.frozen(eq=False, repr=False)
class Result:
    """What `run` gives: index it with any tensor or view for its values when the program ended."""

    profile: Profile
    _graph: Graph
    _store: Store

    def __getitem__(self, tensor: Tensor) -> Array:
        self._graph.check_owns(tensor)
        values = self._store.read(tensor, "the result")
        return values if values.flags.writeable else values.copy()

    def __repr__(self) -> str:
        return f"<Result of {self.profile.cycles:,} simulated cycles; index it with a tensor>"


def run(
    graph: Graph,
    inputs: Mapping[Tensor, Any] | None = None,
    mappings: Mapping[Tensor, MappingLike] | None = None,
) -> Result:
    """Compute a graph's values from `{variable: array}`, and simulate it. Changes no input."""
    inputs = {} if inputs is None else inputs
    if not isinstance(inputs, Mapping):
        raise ArgumentTypeError(f"inputs are given as {{tensor: array}}, not a {type(inputs)}")
    profile = simulate(graph, mappings)
    check_limit(_count_ops(graph.program), MAX_RUN_OPS, "ops to evaluate, with loops unrolled,")
    # A NaN or an infinity is a value like any other.
    with needs_memory("the run"), np.errstate(all="ignore"):
        store = _load(graph, inputs)
        _execute(graph.program, store)
    return Result(profile, graph, store)


def _count_ops(program: Sequence[Node | Loop]) -> int:
    loops = (item for item in program if isinstance(item, Loop))
    return len(program) + sum(loop.count * max(1, _count_ops(loop.body)) for loop in loops)


def _execute(program: Sequence[Node | Loop], store: Store) -> None:
    for item in program:
        if isinstance(item, Loop):
            for _ in range(item.count):
                _execute(item.body, store)
        elif isinstance(item, Op):
            values = item.evaluate(*(store.read(t, repr(item.name)) for t in item.inputs))
            for tensor, value in zip(item.outputs, values, strict=True):
                store.write(tensor, value)


def _load(graph: Graph, inputs: Mapping[Tensor, Any]) -> Store:
    graph.check_owns(*inputs)
    for buffer in buffers_of(*inputs):
        if buffer.kind not in (Kind.VARIABLE, Kind.HOST):
            raise InputError(
                f"only variables take input, and {buffer.label} is a {buffer.kind.value}"
            )
    check_writable(*inputs)
    store = Store()
    for tensor, data in inputs.items():
        values = as_values(data, tensor.dtype, tensor.label)
        if values.shape != tensor.shape:
            raise InputError(
                f"the data for {tensor.label} has shape {values.shape}, not {tensor.shape}"
            )
        store.write(tensor, values)
    return store
