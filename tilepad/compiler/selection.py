"""Choosing what to simulate, and refusing what is too large to."""

from collections.abc import Iterable
from typing import Any

import attrs

from simulator import Target
from tilepad.graph import Graph, Tensor
from tilepad.graph.buffer import Buffer
from tilepad.graph.program import buffers_of
from tilepad.limits import MAX_OVERFLOW_ELEMENTS, MAX_SIMULATED_ELEMENTS, check_limit
from tilepad.ops.base import Op


@attrs.frozen(eq=False)
class Selection:
    ops: tuple[Op, ...]
    buffers: tuple[Buffer, ...]
    """The variables, constants and results that take memory."""
    outputs: frozenset[Buffer] = frozenset()
    """Those that were asked for, and so must last to the end."""


def select(graph: Graph, outputs: Iterable[Tensor] | Tensor | None) -> Selection:
    """The whole graph, or only what `outputs` depend on."""
    ops = [op for op in graph.program if isinstance(op, Op)]
    if outputs is None:
        return Selection(tuple(ops), tuple(graph.declared.values()))
    outputs = as_outputs(outputs)
    graph.check_owns(*outputs)
    needed, kept = set(buffers_of(*outputs)), []
    for op in reversed(ops):
        if needed.intersection(buffers_of(*op.outputs)):
            needed.update(buffers_of(*op.inputs, *op.outputs))
            kept.append(op)
    buffers = tuple(buffer for buffer in graph.declared.values() if buffer in needed)
    return Selection(tuple(kept[::-1]), buffers, frozenset(buffers_of(*outputs)))


def as_outputs(outputs: Any) -> list[Tensor]:
    many = isinstance(outputs, Iterable) and not isinstance(outputs, Tensor)
    return list(outputs) if many else [outputs]


def check_sizes(selection: Selection, target: Target) -> None:
    for buffer in selection.buffers:
        check_size(buffer.size, buffer.label, target)
    for tensor in (tensor for op in selection.ops for tensor in op.inputs):
        check_size(tensor.size, f"a view of {tensor.label}", target)


def check_size(elements: int, label: str, target: Target) -> None:
    limit = max(target.num_tiles * target.bytes_per_tile, MAX_OVERFLOW_ELEMENTS)
    what = f"elements of {label} to simulate on this target"
    check_limit(elements, min(limit, MAX_SIMULATED_ELEMENTS), what)
