"""Running an op in the step before it.

sync, exchange for a, compute a; sync, exchange for b, compute b
sync, exchange for a and b, compute a, compute b        if b receives nothing that a writes

What b receives then waits in memory while a computes.
"""

import collections
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from tilepad.compiler.lowering import LoweredStep
from tilepad.planning.compiled import Compiled
from tilepad.planning.fusing.joining import find_link, is_kernel, saved_cycles
from tilepad.primitives.copy import Copy, Streaming
from tilepad.program import Buffer, Item, Loop, Op
from tilepad.views.boxes import Ints, ints


def with_shared_steps(compiled: Compiled, limit_bytes: Ints, *, shares_exchanges: bool) -> Compiled:
    """No tile comes to hold more than its `limit_bytes`."""
    sharer, previous = _Sharer(compiled, limit_bytes), dict(_pairs(compiled.program.body))
    for op in compiled.program.runs:
        for index, step in enumerate(compiled.lower(op).steps):
            may_share = not index and (shares_exchanges or not step.exchanges)
            sharer.add(op, step, previous.get(op) if may_share else None)
    return sharer.result()


class _Sharer:
    """Takes the ops' steps in order. Each is a *part*, and has a *place* in that order."""

    _fullest_bytes: Ints
    _last_bytes: Ints
    """These two are what each tile holds in the present step's fullest part, and in its last."""

    def __init__(self, compiled: Compiled, limit_bytes: Ints) -> None:
        self._compiled, self._limit_bytes = compiled, limit_bytes
        self._used = compiled.memory.totals()
        self._lives = dict(compiled.memory.lives)
        self._sharing: set[Op] = set()
        self._links: dict[Op, list[Buffer]] = collections.defaultdict(list)
        """For each kernel in a neighbour's loop, the results that are no longer stored."""
        self._more_bytes: dict[int, Ints] = collections.defaultdict(lambda: 0 * limit_bytes)
        """By place: the change, from there on, in what is held early."""
        self._place = 0
        self._begin_step(limit_bytes)

    def add(self, op: Op, part: LoweredStep, previous: Op | None) -> None:
        """`previous` is the op whose step it may share."""
        own_bytes, received = next(self._used), ints(part.by_tile["bytes_received"])
        if previous and self._can_run_now(op, part) and self._fits(self._fullest_bytes + received):
            self._sharing.add(op)
            self._hold(received, since=self._first_place)
            self._fullest_bytes = self._fullest_bytes + received
            self._last_bytes = self._last_bytes + received
            own_bytes = own_bytes - self._join(previous, op, part)
            self._fullest_bytes = np.maximum(self._fullest_bytes, own_bytes)
        else:
            self._begin_step(own_bytes)
        self._written.update(op.writes)
        self._touched.update(op.buffers)
        self._last_bytes, self._place = own_bytes, self._place + 1

    def result(self) -> Compiled:
        compiled, steps, early = self._compiled, [], 0 * self._limit_bytes
        for place, (op, held) in enumerate(compiled.memory.steps):
            early = early + self._more_bytes.pop(place, 0)
            more = held._replace(buffer_bytes=held.buffer_bytes + early) if early.any() else held
            steps.append((op, more))
        return attrs.evolve(
            compiled,
            sharing=frozenset(self._sharing),
            saved_cycles={op: saved_cycles(op, own, compiled) for op, own in self._links.items()},
            fused_memory=attrs.evolve(compiled.memory, steps=steps, lives=self._lives),
        )

    def _begin_step(self, used_bytes: Ints) -> None:
        self._first_place = self._place
        self._fullest_bytes = self._last_bytes = used_bytes
        self._written: set[Buffer] = set()
        self._touched: set[Buffer] = set()

    def _can_run_now(self, op: Op, part: LoweredStep) -> bool:
        """Its exchange would come before the step's kernels, and a copy's lands in its outputs."""
        waits = any(op.buffers[place] in self._written for place in part.exchanged)
        lands = isinstance(op.primitive, Copy) and not self._touched.isdisjoint(op.writes)
        return not part.exchanges or not (waits or lands or isinstance(op.primitive, Streaming))

    def _join(self, first: Op, second: Op, part: LoweredStep) -> Ints | int:
        """Run two ops in one loop, if they can. Returns the bytes that this frees for the second."""
        place, bytes_of = self._place, self._compiled.memory.layouts.bytes_per_tile
        if not (link := find_link(first, second, self._compiled, place)):
            return 0
        # Both run at once, so the second's results and buffers are there from the first.
        born = (b for b in second.writes if b in self._lives and self._lives[b].start == place)
        early = sum(map(bytes_of, born), ints(part.memory.buffer_bytes))
        together = self._last_bytes + early - bytes_of(link)
        if not self._fits(together):
            return 0
        self._hold(early, since=place - 1)
        self._fullest_bytes = np.maximum(self._fullest_bytes, together)
        self._links[second if is_kernel(second) else first].append(link)
        return bytes_of(link) if place in self._lives.pop(link) else 0

    def _hold(self, size_bytes: Ints, since: int) -> None:
        """Count bytes in the parts from `since` up to the present one."""
        if size_bytes.any():
            self._more_bytes[since] += size_bytes
            self._more_bytes[self._place] -= size_bytes

    def _fits(self, used_bytes: Ints) -> bool:
        return bool((used_bytes <= self._limit_bytes).all())


def _pairs(body: Sequence[Item]) -> Iterator[tuple[Op, Op]]:
    """Each op that comes straight after another on the same IPUs, with that one."""
    for before, item in zip([None, *body], body, strict=False):
        if isinstance(item, Loop):
            yield from _pairs(item.body)
        elif isinstance(before, Op) and before.site == item.site:
            yield item, before
