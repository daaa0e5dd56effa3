"""The changes that a search tries: to one tensor, and to tensors that should move together."""

import contextlib
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from tilepad.errors import LimitError, MappingError
from tilepad.explore import candidates, storages
from tilepad.explore.dealing import Deal, as_dealt, deals
from tilepad.explore.scoring import Mappings, Scorer
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.mapping import (
    Blocks,
    Like,
    Linear,
    MappingMethod,
    Planned,
    Stored,
    Strategy,
    TileMapping,
)
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.site import Site
from tilepad.mapping.storage import Storage, storage_of
from tilepad.planning.choosing import can_lay_out
from tilepad.program import Buffer, Kind, Op, buffers_of
from tilepad.views.nodes import Shape, unpadded
from tilepad.views.rebuilding import rebuilt
from tilepad_simulator.partition import partition

METHODS = (MappingMethod.EDGE, MappingMethod.LOCAL, MappingMethod.ZERO)
_FAMILY_DRAWS, _TENSOR_DRAWS = 10, 2
_OPERANDS_ALIGNED = 3
_CHANGES_A_JUMP = 3


class _Use(NamedTuple):
    """An op, with its operands as the Tensors that mappings are given to."""

    op: Op
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]

    @classmethod
    def of(cls, op: Op, tensors: Sequence[Tensor]) -> "_Use":
        """A view that moves with a loop's index stands still, as it is in the first round."""
        tensors = [
            x.with_view(rebuilt(x.view, dict.fromkeys(x.view.counters, 0)))
            if x.view.counters
            else x
            for x in tensors
        ]
        return cls(op, tensors[: len(op.inputs)], tensors[len(op.inputs) :])


class Proposals:
    """`offer` tries a change on the scorer's best so far, and returns the cycles that it gives."""

    def __init__(
        self,
        graph: Graph,
        fixed: Collection[Buffer],
        scorer: Scorer,
        offer: Callable[[Mappings], float],
        seed: int,
    ) -> None:
        self.scorer, self._offer, self.rng = scorer, offer, np.random.default_rng(seed)
        recorder = recorder_of(graph)
        self.declared = recorder.declared
        self._dealt: dict[Buffer, Site] = {}
        """The IPUs that each tensor was given, by the best of the `deals` that helped."""
        self._program = scorer.best.given.program
        held = {x.operand: x for xs in (*recorder.tensors_of.values(), self.declared) for x in xs}
        self.ops = []
        for op in self._program.runs:  # One that a pass has made may have operands that are new.
            tensors = recorder.tensors_of.get(op) or [
                held.get(x, Tensor(graph, x.view, x.dtype, op.name)) for x in op.inputs + op.outputs
            ]
            self.ops.append(_Use.of(op, tensors))
        self.free = {
            buffer: tensor
            for tensor, buffer in self.declared.items()
            if buffer not in fixed and buffer.kind is not Kind.HOST and buffer.size
        }
        inputs = dict.fromkeys(x for op in self.ops for x in op.inputs)
        self.padded = {x: None for x in inputs if any(s not in fixed for s in _padding(x))}
        """The views through which constant padding can be re-placed."""
        self._carries = recorder.carries
        flows = [[*self._free_of(*op.outputs), *self._feeding(op)] for op in self.ops]
        flows += [self._carried_as(buffer) for buffer in self._carries]
        self.families = partition(flow for flow in flows if flow)
        """Tensors of one rank that data flows through, and that so want like layouts."""
        self._halos = {x: halo for op in self.ops for x, halo in self._halos_for(op)}
        """The ghost cells that a tensor's last reader with a window would use."""
        self._as_read: dict[Tensor, Tensor] = {}
        """For a tensor that ops read transposed, as they do channels-last images: that view."""
        for x in (x.with_view(unpadded(x.view)) for x in inputs):
            for tensor in self._free_of(x):
                is_whole = (x.size, x.ndim) == (tensor.size, tensor.ndim) and not x.view.may_alias
                if is_whole and not _keeps_order(x):
                    self._as_read.setdefault(tensor, x)

    def stock(self) -> Iterator[Mappings]:
        """Each stock strategy with each placement of padding: on what is not planned, on
        everything, and on what is no result. Before them: each transpose, made to move nothing;
        and all left to the planners."""
        if still := {
            op.outputs[0]: Like(x)
            for op in self.ops
            for x in op.inputs[:1]
            if self.declared.get(op.outputs[0]) in self.free and x.shape == op.outputs[0].shape
            if not _keeps_order(x) and set(op.op.reads) <= set(op.op.buffers)
        }:
            yield still
        yield self._planned()
        unplanned = tuple(t for b, t in self.free.items() if not self._program.is_planned(b))
        inputs = tuple(t for b, t in self.free.items() if b.kind is not Kind.RESULT)
        groups = dict.fromkeys([unplanned, tuple(self.free.values()), inputs])
        methods = METHODS if self.padded else METHODS[:1]
        for tensors, strategy, method in itertools.product(groups, (Blocks(), Linear()), methods):
            yield dict.fromkeys(tensors, strategy) | dict.fromkeys(self.padded, method)

    def deals(self) -> Iterator[Deal]:
        """Replicas have none, since each is on one IPU."""
        best = self.scorer.best
        if not best.given.is_split:
            ops = self._program.runs
            yield from deals(
                self._program,
                {op: sum(map(best.cycles_by_op.__getitem__, op.recorded)) for op in ops},
            )

    def deal_out(self, deal: Deal) -> None:
        """Try each op's tensors on its IPUs. Later strategies for them keep to those, if that helps."""
        sites = {
            b: deal[op] for op in reversed(self._program.runs) if op in deal for b in op.buffers
        }
        # What was made on other IPUs stays there.
        sites = {
            b: site for b, site in sites.items() if site.share_in(self._program.site_of(b)) == 1
        }
        for strategy in Blocks(), Linear():
            mappings = dict.fromkeys(self.padded, MappingMethod.LOCAL) | as_dealt(
                self._program, deal, sites, self.free, strategy
            )
            if self.scorer.offer_afresh(mappings) is self.scorer.best:
                self._dealt = sites

    def offer(self, changes: Mappings) -> float:
        """Try a change, with each strategy on the IPUs that its tensor was dealt."""
        try:
            changes = {x: self._where_dealt(x, mapping) for x, mapping in changes.items()}
        except MappingError:  # Such as a grid for more tiles than those have.
            return math.inf
        return self._offer(changes)

    def _where_dealt(self, x: Tensor, mapping: MappingLike) -> MappingLike:
        tiles = mapping.mapping if isinstance(mapping, Stored) else mapping
        if (
            isinstance(mapping, Strategy)
            and isinstance(tiles, Strategy)
            and (site := self._site(x))
        ):
            layout = site.place(mapping, x.view, x.dtype, x.label)
            return TileMapping(x.shape, site.machine.num_tiles, layout)
        return mapping

    def _site(self, x: Tensor) -> Site | None:
        """That which a tensor was dealt, while it is still there."""
        placement = self.scorer.best.placement
        for buffer in (b for b in buffers_of(x)[:1] if b in self._dealt):
            site = self._dealt[buffer].within(placement.program.beside_io_tiles)
            return site if site.holds(placement.layouts([buffer])[buffer]) else None
        return None

    def _seen_by_strategies(self, x: Tensor) -> tuple[Shape, int]:
        site = self._site(x)
        return (
            (x.shape, len(site.tiles))
            if site
            else self.scorer.best.placement.seen_by_strategies(x.view)
        )

    def round(self) -> None:
        """One pass: over whole families, then the costliest ops, and then the largest tensors."""
        self.offer(self._planned())
        for family in self.families:
            self._store(family)
        for family in self.families:
            self._together(family)
            self._store(family)
        if dealt := self._dealt:  # A better grid over all the IPUs may yet beat the deal.
            self._dealt = {}
            for family in self.families:
                self._together(family)
            self._dealt = dealt
        for op in self._costliest_first():
            for x, method in itertools.product(op.inputs, METHODS):
                if x in self.padded:
                    self.offer({x: method})
            self._align(op)
            self._store_for(op)
        used = set(buffers_of(*(x for op in self.ops for x in (*op.inputs, *op.outputs))))
        for buffer in sorted(self.free, key=lambda buffer: -buffer.size):
            tensor, best = self.free[buffer], self.scorer.best
            if best.score.excess_bytes:
                own = best.placement.layouts([buffer]).bytes_per_tile(buffer)
                others = best.peak_bytes - own[: len(best.peak_bytes)]  # Or the first replica's.
                site = best.placement.program.site_of(buffer)
                self.offer({tensor: candidates.where_there_is_room(tensor, others, site)})
            if best.score.excess_bytes or buffer in used:
                self.offer({tensor: Planned()})
                self._store([tensor])
                for strategy in self._strategies(tensor, _TENSOR_DRAWS):
                    self.offer({tensor: strategy})

    def pair(self) -> None:
        """Change each op's result and its input at once: every pair, the likeliest results first."""
        for op in self._costliest_first():
            for result, x in itertools.product(self._free_of(op.outputs[0]), self._feeding(op)):
                self._pair(result, x, [view for view in op.inputs if view in self.padded])

    def jump(self, count: int) -> None:
        """Random changes to several things at once, which no single change would lead to."""
        options: dict[Tensor, Sequence[Any]] = dict.fromkeys(self.padded, METHODS)
        options |= {t: self._strategies(t, _TENSOR_DRAWS) for t in self.free.values()}
        for _ in range(count):
            picked = (t for t in options if self.rng.random() < _CHANGES_A_JUMP / len(options))
            self.offer({t: options[t][int(self.rng.integers(len(options[t])))] for t in picked})

    def _costliest_first(self) -> list[_Use]:
        return sorted(self.ops, key=lambda use: self.scorer.best.cycles_by_op[use.op], reverse=True)

    def _pair(self, result: Tensor, x: Tensor, padded: Sequence[Tensor]) -> None:
        def cycles_if_followed(strategy: MappingLike) -> float:
            return self.offer({result: strategy, x: candidates.aligned(x, result) or Linear()})

        results, inputs = (self._strategies(tensor, _FAMILY_DRAWS) for tensor in (result, x))
        for strategy in sorted(results, key=cycles_if_followed):
            for other, method in itertools.product(inputs, METHODS[: 2 if padded else 1]):
                self.offer({result: strategy, x: other} | dict.fromkeys(padded, method))

    def _strategies(self, tensor: Tensor, draws: int) -> list[MappingLike]:
        seen = self._seen_by_strategies(tensor)
        found = candidates.strategies(*seen, self._storage(tensor), self.rng, draws, shifted=True)
        return [self._keeping_storage(tensor, strategy) for strategy in found]

    def _storage(self, x: Tensor) -> Storage:
        return storages.storage_in(self.scorer.best.placement, x)

    def _keeping_storage(self, x: Tensor, strategy: Strategy) -> Any:
        is_plain = all(self._storage(t) == Storage.in_order(t.shape) for t in self._free_of(x))
        return strategy if is_plain else storages.stored_like(self._storage(x), strategy)

    def _try_storage(self, wish: storages.Wish) -> None:
        """Give tensors another storage, on the tiles that they have."""
        best = self.scorer.best
        if changes := {
            x: storages.stored_anew(best.placement, x, best.mappings.get(x), storage)
            for x, storage in wish.items()
            if storage != attrs.evolve(self._storage(x), blocks=())
        }:
            self.offer(changes)

    def _store(self, tensors: Sequence[Tensor]) -> None:
        """For all of these at once: row-major order, padded rows, and ghost cells."""
        self._try_storage({x: Storage.in_order(x.shape) for x in tensors})
        for wish in storages.with_padded_rows(self.scorer.best.placement, tensors):
            self._try_storage(wish)
        halos = {
            x: attrs.evolve(self._storage(x), halo=self._halos[x], blocks=())
            for x in tensors
            if x in self._halos
        }
        self._try_storage(halos)
        if halos and len(tensors) > 1:  # They need blocks, with the readers' blocks laid over them.
            blocks = {x: storages.stored_like(self._storage(x), Blocks()) for x in tensors}
            blocks |= {x: storages.stored_like(storage, Blocks()) for x, storage in halos.items()}
            self.offer(blocks)
            self.offer(blocks | self._followers(blocks))

    def _store_for(self, op: _Use) -> None:
        """What lies beneath each operand, stored as the op would have it."""
        inputs = enumerate(op.inputs[:_OPERANDS_ALIGNED])
        for place, operand in *inputs, (len(op.inputs), op.outputs[0]):
            for x in self._free_of(operand)[:_OPERANDS_ALIGNED]:
                for storage in storages.wanted_by(op.op, place, x, self.scorer.best.placement):
                    self._try_storage({x: storage})

    def _together(self, members: Sequence[Tensor]) -> None:
        """One strategy for a whole family; and then a walk downhill from the best of the grids."""
        largest = max((self._as_read.get(t, t) for t in members), key=lambda tensor: tensor.size)
        family = [tensor for tensor in members if tensor.ndim == largest.ndim]
        storage = self._storage(largest)
        seen = self._seen_by_strategies(largest)
        untried: Iterable[Strategy] = candidates.strategies(*seen, storage, self.rng, _FAMILY_DRAWS)
        cycles: dict[Strategy, float] = {}
        while fresh := [strategy for strategy in dict.fromkeys(untried) if strategy not in cycles]:
            cycles |= {strategy: self._alike(family, strategy) for strategy in fresh}
            best = min((s for s in cycles if isinstance(s, Blocks)), key=cycles.__getitem__)
            untried = candidates.neighbours(*seen, best)

    def _alike(self, family: Sequence[Tensor], strategy: Strategy) -> float:
        """`strategy` for all; and the same, with each result laid over what its op reads."""
        is_grid = isinstance(strategy, Blocks)
        mapped = (self._as_read.get(t, t) if is_grid else t for t in family)
        alike = {x: self._keeping_storage(x, strategy) for x in mapped}
        return min(self.offer(alike), self.offer(alike | self._followers(alike)))

    def _followers(self, tensors: Collection[Tensor]) -> dict[Tensor, Like]:
        """Each result among `tensors`, laid over what its op reads."""
        follows = {}
        for op in self.ops:
            result = op.outputs[0]
            is_made_here = result in tensors and self.declared[result].kind is Kind.RESULT
            if is_made_here and op.inputs and (like := candidates.aligned(result, op.inputs[0])):
                follows[result] = like
        return follows

    def _align(self, op: _Use) -> None:
        """Each side of an op, laid over where the other side is now."""
        result = op.outputs[0]
        for x in op.inputs[:_OPERANDS_ALIGNED]:
            is_on_tiles = all(buffer.kind is not Kind.HOST for buffer in buffers_of(x, result))
            if x.size and result.size and is_on_tiles:
                self._lay_over(result, x)
                self._lay_over(x, result)

    def _lay_over(self, moved: Tensor, other: Tensor) -> None:
        placement = self.scorer.best.placement
        is_plain_view = not moved.view.may_alias and all(b in self.free for b in buffers_of(moved))
        for tensor in [moved] if is_plain_view else self._free_of(moved):
            tensor = self._as_read.get(tensor, tensor)
            if like := candidates.aligned(tensor, other):
                with contextlib.suppress(LimitError):
                    self.offer({tensor: placement.snapshot(like.tensor.view, anchored=True)})

    def _free_of(self, *tensors: Tensor) -> list[Tensor]:
        return [self.free[buffer] for buffer in buffers_of(*tensors) if buffer in self.free]

    def _carried_as(self, carry: Buffer) -> list[Tensor]:
        """What decides where a loop's carry lies: its first value, and the one that is returned.

        Any other buffer stands for itself.
        """
        found = [carry]
        for buffer in found:  # It grows, since either may be a carry itself.
            found += [b for b in buffers_of(*self._carries.get(buffer, ())) if b not in found]
        return [self.free[b] for b in found if b in self.free and len(b.shape) == len(carry.shape)]

    def _halos_for(self, op: _Use) -> Iterator[tuple[Tensor, Shape]]:
        for buffer in buffers_of(*op.inputs[:1]):
            if buffer in self.free or buffer in self._carries:
                read = op.inputs[0].with_view(buffer.view)
                if halo := storages.halo_for(op.op, read):
                    yield from ((x, halo) for x in self._carried_as(buffer))

    def _feeding(self, op: _Use) -> Iterable[Tensor]:
        """The op's first input, and others as large as its result; so not its weights."""
        shape = op.outputs[0].shape
        data = [x for i, x in enumerate(op.inputs) if i == 0 or x.shape == shape]
        behind = dict.fromkeys(x for b in buffers_of(*data) for x in self._carried_as(b))
        return [tensor for tensor in behind if tensor.ndim == len(shape)]

    def _planned(self) -> Mappings:
        return {tensor: Planned() for b, tensor in self.free.items() if self._wants_plan(b)}

    def _wants_plan(self, buffer: Buffer) -> bool:
        _, op = self._program.first_users.get(buffer, (0, None))
        return buffer.kind is not Kind.RESULT or bool(op and buffer in can_lay_out(op))


def _padding(x: Tensor) -> list[Buffer]:
    return [buffer for buffer in buffers_of(x) if buffer.kind is Kind.PADDING]


def _keeps_order(x: Tensor) -> bool:
    return storage_of(x.view, lambda buffer: None).is_row_major
