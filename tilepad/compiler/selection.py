"""Choosing what to simulate, and refusing what is too large to."""

from collections.abc import Iterable, Iterator

import attrs

from tilepad.graph import Graph, Tensor
from tilepad.graph.buffer import Buffer, Kind
from tilepad.graph.program import buffers_of
from tilepad.limits import MAX_OVERFLOW_ELEMENTS, MAX_SIMULATED_ELEMENTS, check_limit
from tilepad.ops.base import Op


@attrs.frozen(eq=False)
class Selection:
    ops: tuple[Op, ...]
    buffers: tuple[Buffer, ...]
    """The variables, constants and results that take memory."""


def select(graph: Graph, outputs: Iterable[Tensor] | Tensor | None) -> Selection:
    """The whole graph, or only what `outputs` depend on."""
    ops = [op for op in graph.program if isinstance(op, Op)]
    if outputs is None:
        return Selection(tuple(ops), tuple(graph.declared.values()))
    outputs = [outputs] if isinstance(outputs, Tensor) else list(outputs)
    graph.check_owns(*outputs)
    needed, kept = set(buffers_of(*outputs)), []
    for op in reversed(ops):
        if needed.intersection(buffers_of(*op.outputs)):
            needed.update(buffers_of(*op.inputs, *op.outputs))
            kept.append(op)
    return Selection(tuple(kept[::-1]), tuple(b for b in graph.declared.values() if b in needed))


def check_sizes(selection: Selection, machine_bytes: int) -> None:
    limit = min(max(machine_bytes, MAX_OVERFLOW_ELEMENTS), MAX_SIMULATED_ELEMENTS)
    for size, label in _sizes(selection):
        check_limit(size, limit, f"elements of {label} to simulate on this target")


def _sizes(selection: Selection) -> Iterator[tuple[int, str]]:
    yield from ((buffer.size, buffer.label) for buffer in selection.buffers)
    for tensor in (tensor for op in selection.ops for tensor in op.inputs):
        yield tensor.size, f"a view of {tensor.label}"
        yield from ((b.size, b.label) for b in buffers_of(tensor) if b.kind is Kind.PADDING)
