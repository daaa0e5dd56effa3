"""The changes that a search tries: to one tensor, and to tensors that should move together."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from simulator.partition import partition
from tilepad.explore import candidates
from tilepad.explore.scoring import Mappings, Trial
from tilepad.graph import Graph, Tensor
from tilepad.graph.buffer import Buffer, Kind
from tilepad.graph.program import Node, buffers_of, nodes_of
from tilepad.mapping import Blocks, Linear, MappingMethod, Planned, Strategy
from tilepad.views.nodes import Leaf, storage_order

METHODS = (MappingMethod.EDGE, MappingMethod.LOCAL, MappingMethod.ZERO)


class Moves:
    def __init__(self, graph: Graph, fixed: Sequence[Tensor], seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.ops = list(nodes_of(graph.program))
        self.fixed = set(buffers_of(*fixed))
        self.free = {
            buffer: tensor
            for tensor, buffer in graph.declared.items()
            if buffer not in self.fixed and buffer.kind is not Kind.HOST and buffer.size
        }
        inputs = dict.fromkeys(x for op in self.ops for x in op.inputs)
        self.padded = [
            x for x in inputs if (strips := _padding(x)) and self.fixed.isdisjoint(strips)
        ]
        """The views through which constant padding can be re-placed."""
        flows = ([*self._free_of(*op.outputs), *self._feeding(op)] for op in self.ops)
        self.families = partition(flow for flow in flows if flow)
        """Tensors of one rank that data flows through, and that so want like layouts."""

    def stock(self) -> Iterator[Mappings]:
        """Each stock strategy with each placement of padding; on everything, and on inputs only."""
        inputs = [tensor for buffer, tensor in self.free.items() if buffer.kind is not Kind.RESULT]
        unplanned = [t for b, t in self.free.items() if not isinstance(b.rule, Planned)]
        for tensors in {len(ts): ts for ts in (unplanned, [*self.free.values()], inputs)}.values():
            for strategy in (Blocks(), Linear()):
                for method in METHODS if self.padded else METHODS[:1]:
                    yield dict.fromkeys(tensors, strategy) | dict.fromkeys(self.padded, method)

    def round(self, latest: Sequence[Trial]) -> Iterator[Mappings]:
        """One pass, costliest ops first. `latest[0]` is the best so far, and changes as it goes."""
        yield {t: Planned() for b, t in self.free.items() if self._wants_plan(b)}
        for family in self.families:
            yield from self._together(family, latest)
        for op in sorted(self.ops, key=lambda op: -latest[0].cycles_by_op.get(op, 0)):  # type: ignore[call-overload]
            yield from ({x: method} for x in op.inputs if x in self.padded for method in METHODS)
            yield from self._alignments(op, latest)
        used = set(self._free_of(*(x for op in self.ops for x in (*op.inputs, *op.outputs))))
        for tensor in sorted(self.free.values(), key=lambda tensor: -tensor.size):
            if tensor in used or latest[0].score.excess_bytes:
                options: list[Any] = [Planned(), *candidates.strategies(tensor, self.rng, 2)]
                yield from ({tensor: option} for option in options)

    def jumps(self, count: int) -> Iterator[Mappings]:
        """Random changes to several things at once, which no single change would lead to."""
        options: dict[Tensor, Sequence[Any]] = dict.fromkeys(self.padded, METHODS)
        options |= {t: candidates.strategies(t, self.rng, 4) for t in self.free.values()}
        for _ in range(count):
            picked = (t for t in options if self.rng.random() < 3 / len(options))
            yield {t: options[t][int(self.rng.integers(len(options[t])))] for t in picked}

    def _together(self, family: list[Tensor], latest: Sequence[Trial]) -> Iterator[Mappings]:
        family = [tensor for tensor in self.free.values() if tensor in set(family)]
        root = max(family, key=lambda tensor: tensor.size)
        ops = [op for op in self.ops if set(self._free_of(*op.outputs)) & set(family)]

        def both_ways(strategy: Strategy) -> Iterator[Mappings]:
            alike: dict[Tensor, Any] = {t: strategy for t in family if t.ndim == root.ndim}
            yield alike
            follows = {
                op.outputs[0]: like
                for op in ops
                if op.outputs[0].view.depth == 0 and op.inputs and _is_result(op.outputs[0])
                and (isinstance(strategy, Blocks) or _keeps_order(op.inputs[0]))
                and (like := candidates.aligned(op.outputs[0], op.inputs[0]))
            }  # fmt: skip
            if any(like.tensor.view is not t.view for t, like in follows.items()):
                yield alike | follows

        for strategy in candidates.strategies(root, self.rng, 8):
            yield from both_ways(strategy)
        now = None
        while now is not (now := latest[0].mappings.get(family[0])):
            for strategy in (
                candidates.neighbours(family[0], now) if family[0].ndim == root.ndim else ()
            ):
                yield from both_ways(strategy)

    def _alignments(self, op: Node, latest: Sequence[Trial]) -> Iterator[Mappings]:
        """Each side of an op, laid over where the other side is now."""
        pairs = [(a, b) for x in op.inputs[:3] for y in op.outputs[:1] for a, b in ((y, x), (x, y))]
        for moved, other in pairs:
            placement, buffers = latest[0].placement, buffers_of(moved)
            if any(b.kind is Kind.HOST for b in buffers_of(moved, other)) or not other.size:
                continue
            # Seen across its rows, a tensor in intervals has as many pieces as elements.
            if not (_keeps_order(moved) and _keeps_order(other)) and not all(
                placement.layout(b).is_blocks or b.size < 1 << 16 for b in buffers_of(other)
            ):
                continue
            is_plain_view = not moved.view.may_alias and all(b in self.free for b in buffers)
            for tensor in [moved] if is_plain_view and buffers else self._free_of(moved):
                if like := candidates.aligned(tensor, other):
                    yield {tensor: placement.snapshot(like.tensor.view)}

    def _free_of(self, *tensors: Tensor) -> list[Tensor]:
        return [self.free[buffer] for buffer in buffers_of(*tensors) if buffer in self.free]

    def _feeding(self, op: Node) -> Iterable[Tensor]:
        """The op's first input, and others as large as its result; so not its weights."""
        shape = op.outputs[0].shape
        data = [x for i, x in enumerate(op.inputs) if i == 0 or x.shape == shape]
        return [tensor for tensor in self._free_of(*data) if tensor.ndim == len(shape)]

    def _wants_plan(self, buffer: Buffer) -> bool:
        return buffer.kind is not Kind.RESULT or isinstance(buffer.rule, Planned)


def _padding(x: Tensor) -> list[Buffer]:
    return [buffer for buffer in buffers_of(x) if buffer.kind is Kind.PADDING]


def _is_result(x: Tensor) -> bool:
    return isinstance(x.view, Leaf) and x.view.source.kind is Kind.RESULT and x in x.graph.declared


def _keeps_order(x: Tensor) -> bool:
    order = [axis for axis in storage_order(x.view) if x.shape[axis] > 1]
    return order == sorted(order)
