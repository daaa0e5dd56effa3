"""The recorded program: what each op reads and writes. `tilepad.ops` says what ops do."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import attrs

from tilepad.errors import GraphError
from tilepad.graph.buffer import Buffer, Kind
from tilepad.graph.tensor import Tensor
from tilepad.limits import MAX_SIMULATED_ELEMENTS, check_limit
from tilepad.mapping.layout import Layout
from tilepad.views.nodes import View
from tilepad.views.resolve import sources
from tilepad.views.runs import count_distinct


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Node:
    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    def lay_out(self, buffer: Buffer, setting: "Setting") -> tuple[View, Layout] | None:
        """Where this op would have a `Planned` buffer: a view of it all, and that view's layout."""
        return None


class Setting(Protocol):
    """What an op's plan may depend on. It is answered by a `Placement`."""

    def held_bytes(self, op: Node) -> int: ...

    def lays_out(self, op: Node, buffer: Buffer) -> bool: ...


@attrs.frozen(eq=False, repr=False)
class Loop:
    count: int
    body: Sequence["Node | Loop"]


def nodes_of(program: Iterable[Node | Loop]) -> Iterator[Node]:
    """Each op once, in order."""
    for item in program:
        if isinstance(item, Loop):
            yield from nodes_of(item.body)
        else:
            yield item


def with_runs(program: Iterable[Node | Loop], runs: int = 1) -> list[tuple[Node, int]]:
    """Each op that ever runs, in order, with how often it does."""
    found = []
    for item in program:
        if isinstance(item, Node):
            found.append((item, runs))
        elif item.count:
            found += with_runs(item.body, runs * item.count)
    return found


def buffers_of(*tensors: Tensor) -> list[Buffer]:
    """The buffers that hold at least one element of the tensors."""
    return list(dict.fromkeys(buffer for tensor in tensors for buffer in sources(tensor.view)))


def check_writable(*tensors: Tensor) -> None:
    """Refuse to write to constants, or to one element twice."""
    for tensor in tensors:
        check_limit(tensor.size, MAX_SIMULATED_ELEMENTS, f"elements written to {tensor.label}")
    for buffer in buffers_of(*tensors):
        if buffer.kind in (Kind.CONSTANT, Kind.PADDING):
            raise GraphError(
                f"cannot write to {buffer.label}, which is constant; "
                "write to a variable, or to a copy made with tp.ops.copy"
            )
    shared = len(buffers_of(*tensors)) < sum(len(buffers_of(tensor)) for tensor in tensors)
    if shared or any(tensor.view.may_alias for tensor in tensors):
        size = sum(tensor.size for tensor in tensors)
        distinct = count_distinct(tensor.view for tensor in tensors)
        if distinct < size:
            labels = ", ".join(dict.fromkeys(tensor.label for tensor in tensors))
            raise GraphError(
                f"cannot write to {labels} through aliases: the {size:,} places written stand for "
                f"only {distinct:,} elements, and an element may be written once in a step"
            )


def live_result_bytes(ops: Sequence[Node]) -> list[int]:
    """After each op, the bytes of the results that are still to be read, or that nothing reads."""
    last_read = {buffer: i for i, op in enumerate(ops) for buffer in buffers_of(*op.inputs)}
    made = {b: i for i, op in reversed(list(enumerate(ops))) for b in buffers_of(*op.outputs)}
    changes = [0] * (len(ops) + 1)
    for buffer in (buffer for buffer in made if buffer.kind is Kind.RESULT):
        changes[made[buffer]] += buffer.size_bytes
        changes[last_read.get(buffer, len(ops))] -= buffer.size_bytes
    return list(itertools.accumulate(changes[:-1]))
