"""Choosing what to simulate, and refusing what is too large to."""

from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from tilepad.graph import Graph, Tensor
from tilepad.graph.buffer import Buffer, Kind
from tilepad.graph.program import Loop, Node, buffers_of, nodes_of
from tilepad.limits import MAX_OVERFLOW_ELEMENTS, MAX_SIMULATED_ELEMENTS, check_limit
from tilepad_simulator import Target


@attrs.frozen(eq=False)
class Selection:
    program: Sequence[Node | Loop]
    buffers: tuple[Buffer, ...]
    """The variables, constants and results that take memory."""
    outputs: frozenset[Buffer] = frozenset()
    """Those that were asked for, and so must last to the end."""

    @property
    def resident_bytes(self) -> int:
        return sum(buffer.size_bytes for buffer in self.buffers if buffer.is_resident)


def select(graph: Graph, outputs: Iterable[Tensor] | Tensor | None) -> Selection:
    """The whole graph, or only what `outputs` depend on."""
    if outputs is None:
        return Selection(graph.program, tuple(graph.declared.values()))
    outputs = as_outputs(outputs)
    graph.check_owns(*outputs)
    needed = set(buffers_of(*outputs))
    program = _needed_part(graph.program, needed)
    buffers = tuple(buffer for buffer in graph.declared.values() if buffer in needed)
    return Selection(program, buffers, frozenset(buffers_of(*outputs)))


def _needed_part(program: Sequence[Node | Loop], needed: set[Buffer]) -> list[Node | Loop]:
    """The items that write what is `needed`, which grows by what they read."""
    kept: list[Node | Loop] = []
    for item in reversed(program):
        if isinstance(item, Loop):
            known = None
            while item.count and known != len(needed):  # A round may need what the last wrote.
                known, body = len(needed), _needed_part(item.body, needed)
            kept += [Loop(item.count, body)] if item.count and body else []
        elif needed.intersection(buffers_of(*item.outputs)):
            needed.update(buffers_of(*item.inputs, *item.outputs))
            kept.append(item)
    return kept[::-1]


def as_outputs(outputs: Any) -> list[Tensor]:
    many = isinstance(outputs, Iterable) and not isinstance(outputs, Tensor)
    return list(outputs) if many else [outputs]


def check_sizes(selection: Selection, target: Target) -> None:
    for buffer in selection.buffers:
        if buffer.kind is not Kind.HOST:
            check_size(buffer.size, buffer.label, target)
    for tensor in (tensor for op in nodes_of(selection.program) for tensor in op.inputs):
        check_size(tensor.size, f"a view of {tensor.label}", target)


def check_size(elements: int, label: str, target: Target) -> None:
    limit = max(target.num_tiles * target.bytes_per_tile, MAX_OVERFLOW_ELEMENTS)
    what = f"elements of {label} to simulate on this target"
    check_limit(elements, min(limit, MAX_SIMULATED_ELEMENTS), what)
