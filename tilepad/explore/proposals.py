"""The changes that a search tries to one op or tensor at a time, and the stock strategies."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from tilepad.errors import LimitError, MappingError
from tilepad.explore import candidates, storages
from tilepad.explore.candidates import METHODS
from tilepad.explore.dealing import Dealt
from tilepad.explore.scoring import Mappings, Scorer
from tilepad.explore.uses import Flow, Use
from tilepad.graph import Tensor
from tilepad.mapping import Blocks, Linear, Planned
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.storage import Storage
from tilepad.program import Kind, buffers_of

_PAIR_DRAWS, _TENSOR_DRAWS = 10, 2
_OPERANDS_ALIGNED = 3
_IDLE_ROUNDS = 3
_JUMPS, _CHANGES_A_JUMP = 100, 3


class Proposals:
    """Each change is tried on the scorer's best so far."""

    def __init__(self, flow: Flow, scorer: Scorer, dealt: Dealt, seed: int) -> None:
        self._flow, self._scorer, self._dealt = flow, scorer, dealt
        self._rng = np.random.default_rng(seed)

    def stock_mappings(self) -> Iterator[Mappings]:
        """All left to the planners, with each other result over what its op reads, so that a
        transpose moves nothing. Then each stock strategy: on what is not planned, on everything,
        and on what is no result."""
        flow, planned = self._flow, self._planned()
        following = {
            result: like
            for use in flow.uses
            for result in use.outputs[:1]
            if use.inputs and flow.declared.get(result) in flow.free and result not in planned
            if not flow.follows_by_default(result)
            if (like := candidates.over_input(result, use))
        }
        yield from [{**following, **planned}] if following else []
        yield planned
        own = {b: x for b, x in flow.free.items() if not flow.follows_by_default(x)}
        unplanned = tuple(x for b, x in own.items() if not flow.program.is_planned(b))
        inputs = tuple(x for b, x in own.items() if b.kind is not Kind.RESULT)
        every = own if flow.program.fuses else flow.free
        groups = {
            tuple(map(id, each)): each for each in (unplanned, tuple(every.values()), inputs)
        }.values()
        for tensors, strategy in itertools.product(groups, (Blocks(), Linear())):
            yield dict.fromkeys(tensors, strategy) | dict.fromkeys(flow.padded, METHODS[0])

    def stock(self) -> None:
        for mappings in self.stock_mappings():
            self._scorer.offer(mappings, self._scorer.start)

    def ops(self) -> None:
        """One pass over the ops, from the costliest."""
        self._offer(self._planned())
        for use in self._costliest_first():
            self._align(use)
            self._store_for(use)
            for x in self._flow.free_of(*use.inputs[:_OPERANDS_ALIGNED], *use.outputs[:1]):
                if self._flow.can_be_planned(x):
                    self._offer({x: Planned()})
                    self._spread(x)
            self._try_halos(self._flow.free_of(*use.inputs[:1]))
            for x, method in itertools.product(use.inputs, METHODS):
                if x in self._flow.padded:
                    self._offer({x: method})

    def polish(self) -> None:
        """Rounds of every kind of change, until several have found nothing."""
        idle_rounds = 0
        while idle_rounds < _IDLE_ROUNDS:
            before = self._scorer.best
            self._make_room()
            self.ops()
            self._tensors()
            if self._scorer.best is before:
                self._jump()
            if self._scorer.best is before and not idle_rounds:
                self._pairs()
            idle_rounds = idle_rounds + 1 if self._scorer.best is before else 0

    def _offer(self, changes: Mappings) -> float:
        try:
            changes = self._dealt.placed(changes, self._scorer.best)
        except MappingError:  # Such as a grid for more tiles than its IPUs have.
            return math.inf
        return self._scorer.offer(changes)

    def _largest_first(self) -> list[Tensor]:
        return sorted(self._flow.free.values(), key=lambda x: -x.size)

    def _make_room(self) -> None:
        for x in self._largest_first():
            buffer, best = self._flow.declared[x], self._scorer.best
            if best.score.excess_bytes:
                own = best.placement.layouts([buffer]).bytes_per_tile(buffer)
                others = best.peak_bytes - own[: len(best.peak_bytes)]  # Or the first replica's.
                site = best.placement.program.site_of(buffer)
                self._offer({x: candidates.where_there_is_room(x, others, site)})

    def _tensors(self) -> None:
        for family in self._flow.families:
            self._store(family)
        used = {buffer for use in self._flow.uses for buffer in use.op.buffers}
        for x in self._largest_first():
            if self._scorer.best.score.excess_bytes or self._flow.declared[x] in used:
                self._store([x])
                for strategy in self._strategies(x, self._storage(x), _TENSOR_DRAWS):
                    self._offer({x: strategy})

    def _pairs(self) -> None:
        """Change each op's result and its input at once: every pair, the likeliest results first.

        Both go back to row-major order, which is a way out of a storage that was a wrong turn.
        """
        flow = self._flow
        for use in self._costliest_first():
            for result, x in itertools.product(flow.free_of(use.outputs[0]), flow.feeding(use)):
                self._pair(result, x, [view for view in use.inputs if view in flow.padded])

    def _jump(self) -> None:
        """Random changes to several things at once, which no single change would lead to."""
        options: dict[Tensor, Sequence[Any]] = dict.fromkeys(self._flow.padded, METHODS)
        options |= {
            t: self._strategies(t, self._storage(t), _TENSOR_DRAWS)
            for t in self._flow.free.values()
        }
        for _ in range(_JUMPS if options else 0):
            picked = (t for t in options if self._rng.random() < _CHANGES_A_JUMP / len(options))
            self._offer({t: options[t][int(self._rng.integers(len(options[t])))] for t in picked})

    def _costliest_first(self) -> list[Use]:
        return sorted(self._flow.uses, key=lambda use: -self._scorer.best.cycles_by_op[use.op])

    def _pair(self, result: Tensor, x: Tensor, padded: Sequence[Tensor]) -> None:
        def cycles_if_followed(strategy: MappingLike) -> float:
            return self._offer({result: strategy, x: candidates.aligned(x, result) or Linear()})

        results, inputs = (
            self._strategies(t, Storage.in_order(t.shape), _PAIR_DRAWS) for t in (result, x)
        )
        for strategy in sorted(results, key=cycles_if_followed):
            for other, method in itertools.product(inputs, METHODS[: 2 if padded else 1]):
                self._offer({result: strategy, x: other} | dict.fromkeys(padded, method))

    def _strategies(self, x: Tensor, storage: Storage, draws: int) -> list[MappingLike]:
        shape, target = self._dealt.seen_by_strategies(x, self._scorer.best)
        seen = shape, target.num_tiles, storage
        found = candidates.strategies(*seen, self._rng, draws, shifted=True)
        return [storages.stored_like(storage, strategy) for strategy in found]

    def _storage(self, x: Tensor) -> Storage:
        return storages.storage_in(self._scorer.best.placement, x)

    def _try_storage(self, wish: storages.Wish) -> None:
        """Give tensors another storage, on the tiles that they have."""
        best = self._scorer.best
        if changes := {
            x: storages.stored_anew(best.placement, x, best.mappings.get(x), storage)
            for x, storage in wish.items()
            if storage != attrs.evolve(self._storage(x), blocks=())
        }:
            self._offer(changes)

    def _store(self, tensors: Sequence[Tensor]) -> None:
        """For all of these at once: row-major order, padded rows, and ghost cells."""
        self._try_storage({x: Storage.in_order(x.shape) for x in tensors})
        for wish in storages.with_padded_rows(self._scorer.best.placement, tensors):
            self._try_storage(wish)
        self._try_halos(tensors)

    def _try_halos(self, tensors: Sequence[Tensor]) -> None:
        halos = {x: self._flow.halos[x] for x in tensors if x in self._flow.halos}
        self._try_storage(
            {x: attrs.evolve(self._storage(x), halo=halo, blocks=()) for x, halo in halos.items()}
        )

    def _spread(self, x: Tensor) -> None:
        """A planned input, over all the tiles in the storage that it was given."""
        buffer = self._flow.declared[x]
        if buffer.kind is not Kind.RESULT:
            storage = attrs.evolve(self._storage(x), halo=(0,) * x.ndim, blocks=())
            for strategy in Linear(), Blocks():
                self._offer({x: storages.stored_like(storage, strategy)})

    def _store_for(self, use: Use) -> None:
        """What lies beneath each operand, stored as the op would have it."""
        inputs = enumerate(use.inputs[:_OPERANDS_ALIGNED])
        for place, operand in *inputs, (len(use.inputs), use.outputs[0]):
            for x in self._flow.free_of(operand)[:_OPERANDS_ALIGNED]:
                for storage in storages.wanted_by(use.op, place, x, self._scorer.best.placement):
                    self._try_storage({x: storage})

    def _align(self, use: Use) -> None:
        """Each side of an op, laid over where the other side is now."""
        result = use.outputs[0]
        for x in use.inputs[:_OPERANDS_ALIGNED]:
            is_on_tiles = all(buffer.kind is not Kind.HOST for buffer in buffers_of(x, result))
            if x.size and result.size and is_on_tiles:
                self._lay_over(result, x)
                self._lay_over(x, result)

    def _lay_over(self, moved: Tensor, other: Tensor) -> None:
        flow, placement = self._flow, self._scorer.best.placement
        is_plain_view = not moved.view.may_alias and all(b in flow.free for b in buffers_of(moved))
        for tensor in [moved] if is_plain_view else flow.free_of(moved):
            tensor = flow.as_read.get(tensor, tensor)
            if like := candidates.aligned(tensor, other):
                with contextlib.suppress(LimitError):
                    self._offer({tensor: placement.snapshot(like.tensor.view, anchored=True)})

    def _planned(self) -> Mappings:
        flow = self._flow
        wanted = filter(flow.can_be_planned, flow.free.values())
        return dict.fromkeys(wanted, Planned())
