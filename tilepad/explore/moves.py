"""The changes that a search tries: to one tensor, and to tensors that should move together."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from simulator.partition import partition
from tilepad.explore import candidates
from tilepad.explore.scoring import Mappings, Scorer
from tilepad.graph import Graph, Tensor
from tilepad.graph.buffer import Buffer, Kind
from tilepad.graph.program import Node, buffers_of, with_runs
from tilepad.mapping import Blocks, Linear, MappingMethod, Planned, Strategy
from tilepad.mapping.forms import MappingLike
from tilepad.views.nodes import storage_order

METHODS = (MappingMethod.EDGE, MappingMethod.LOCAL, MappingMethod.ZERO)
_FAMILY_DRAWS = 8
_OPERANDS_ALIGNED = 3
_MOST_PIECES = 1 << 16
_CHANGES_A_JUMP = 3


class Moves:
    """Each move starts from the scorer's best so far, which changes as the moves are taken."""

    def __init__(self, graph: Graph, fixed: Collection[Buffer], scorer: Scorer, seed: int) -> None:
        self.scorer, self.rng = scorer, np.random.default_rng(seed)
        self.ops = [op for op, _ in with_runs(graph.program)]
        self.free = {
            buffer: tensor
            for tensor, buffer in graph.declared.items()
            if buffer not in fixed and buffer.kind is not Kind.HOST and buffer.size
        }
        inputs = dict.fromkeys(x for op in self.ops for x in op.inputs)
        self.padded = [x for x in inputs if any(strip not in fixed for strip in _padding(x))]
        """The views through which constant padding can be re-placed."""
        flows = ([*self._free_of(*op.outputs), *self._feeding(op)] for op in self.ops)
        self.families = partition(flow for flow in flows if flow)
        """Tensors of one rank that data flows through, and that so want like layouts."""

    def stock(self) -> Iterator[Mappings]:
        """Each stock strategy with each placement of padding: on what is not planned, on
        everything, and on what is no result."""
        unplanned = tuple(t for b, t in self.free.items() if not isinstance(b.rule, Planned))
        inputs = tuple(t for b, t in self.free.items() if b.kind is not Kind.RESULT)
        groups = dict.fromkeys([unplanned, tuple(self.free.values()), inputs])
        methods = METHODS if self.padded else METHODS[:1]
        for tensors, strategy, method in itertools.product(groups, (Blocks(), Linear()), methods):
            yield dict.fromkeys(tensors, strategy) | dict.fromkeys(self.padded, method)

    def round(self) -> Iterator[Mappings]:
        """One pass: over whole families, then the costliest ops, and then the largest tensors."""
        yield {t: Planned() for b, t in self.free.items() if _wants_plan(b)}
        for family in self.families:
            yield from self._together(family)
        for op in sorted(self.ops, key=self.scorer.best.cycles_by_op.__getitem__, reverse=True):
            yield from ({x: method} for x in op.inputs if x in self.padded for method in METHODS)
            yield from self._alignments(op)
        used = set(buffers_of(*(x for op in self.ops for x in (*op.inputs, *op.outputs))))
        for buffer in sorted(self.free, key=lambda buffer: -buffer.size):
            tensor, best = self.free[buffer], self.scorer.best
            if best.score.excess_bytes:
                others = best.peak_bytes - best.placement.bytes_per_tile(buffer)
                yield {tensor: candidates.where_there_is_room(tensor, others)}
            if best.score.excess_bytes or buffer in used:
                yield {tensor: Planned()}
                yield from ({tensor: s} for s in candidates.strategies(tensor, self.rng, 2))

    def jumps(self, count: int) -> Iterator[Mappings]:
        """Random changes to several things at once, which no single change would lead to."""
        options: dict[Tensor, Sequence[Any]] = dict.fromkeys(self.padded, METHODS)
        options |= {t: candidates.strategies(t, self.rng, 4) for t in self.free.values()}
        for _ in range(count):
            picked = (t for t in options if self.rng.random() < _CHANGES_A_JUMP / len(options))
            yield {t: options[t][int(self.rng.integers(len(options[t])))] for t in picked}

    def _together(self, members: Sequence[Tensor]) -> Iterator[Mappings]:
        """One strategy for a whole family; and then, while that helps, the grids next to it."""
        largest = max(members, key=lambda tensor: tensor.size)
        family = [tensor for tensor in members if tensor.ndim == largest.ndim]
        for strategy in candidates.strategies(largest, self.rng, _FAMILY_DRAWS):
            yield from self._alike(family, strategy)
        before = None
        while self.scorer.best is not before:
            before = self.scorer.best
            for tensor in family:
                if isinstance(now := before.mappings.get(tensor), Blocks):
                    for strategy in candidates.neighbours(tensor, now):
                        yield from self._alike(family, strategy)
                    break

    def _alike(self, family: Sequence[Tensor], strategy: Strategy) -> Iterator[Mappings]:
        """`strategy` for all; and the same, with each result laid over what its op reads."""
        alike: dict[Tensor, MappingLike] = dict.fromkeys(family, strategy)
        yield alike
        follows = {}
        for op in self.ops:
            result = op.outputs[0]
            if result in alike and op.inputs and result.graph.declared[result].kind is Kind.RESULT:
                is_compact = isinstance(strategy, Blocks) or _keeps_order(op.inputs[0])
                if is_compact and (like := candidates.aligned(result, op.inputs[0])):
                    follows[result] = like
        if follows:
            yield alike | follows

    def _alignments(self, op: Node) -> Iterator[Mappings]:
        """Each side of an op, laid over where the other side is now."""
        result = op.outputs[0]
        for x in op.inputs[:_OPERANDS_ALIGNED]:
            if (
                x.size
                and result.size
                and all(b.kind is not Kind.HOST for b in buffers_of(x, result))
            ):
                yield from self._laid_over(result, x)
                yield from self._laid_over(x, result)

    def _laid_over(self, moved: Tensor, other: Tensor) -> Iterator[Mappings]:
        placement = self.scorer.best.placement
        # Seen across its rows, a tensor in intervals has as many pieces as elements.
        shatters = not (_keeps_order(moved) and _keeps_order(other)) and any(
            buffer.size > _MOST_PIECES and not placement.layout(buffer).is_blocks
            for buffer in buffers_of(other)
        )
        if shatters:
            return
        is_plain_view = not moved.view.may_alias and all(b in self.free for b in buffers_of(moved))
        for tensor in [moved] if is_plain_view else self._free_of(moved):
            if like := candidates.aligned(tensor, other):
                yield {tensor: placement.snapshot(like.tensor.view)}

    def _free_of(self, *tensors: Tensor) -> list[Tensor]:
        return [self.free[buffer] for buffer in buffers_of(*tensors) if buffer in self.free]

    def _feeding(self, op: Node) -> Iterable[Tensor]:
        """The op's first input, and others as large as its result; so not its weights."""
        shape = op.outputs[0].shape
        data = [x for i, x in enumerate(op.inputs) if i == 0 or x.shape == shape]
        return [tensor for tensor in self._free_of(*data) if tensor.ndim == len(shape)]


def _wants_plan(buffer: Buffer) -> bool:
    return buffer.kind is not Kind.RESULT or isinstance(buffer.rule, Planned)


def _padding(x: Tensor) -> list[Buffer]:
    return [buffer for buffer in buffers_of(x) if buffer.kind is Kind.PADDING]


def _keeps_order(x: Tensor) -> bool:
    order = [axis for axis in storage_order(x.view) if x.shape[axis] > 1]
    return order == sorted(order)
