"""Costing a few ops of a long program in the place of all.

    x0 -> x1 -> x2 -> x3 -> ... -> x99 -> x100       a chain of like stencils
       a     b     b     b      b      c             the first op of each kind stands for the rest

Tensors are *twins* if like ops make and read them, and they lie alike. A search gives twins one
mapping, so ops on twins go on costing the same, and only one of them need be costed.
"""

import collections
import itertools
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Self

import attrs

from tilepad.passes.mappings import remap
from tilepad.planning.io_tiles import arranged
from tilepad.planning.placement import Placement
from tilepad.primitives.copy import Streaming
from tilepad.program import Assignment, Buffer, Follow, Kind, Op, Program
from tilepad.program.program import loops_in


@attrs.frozen(eq=False)
class Excerpt:
    weights: Mapping[Op, int]
    """Each op, in order, with how many runs of it and its like there are."""
    program: Program
    """The whole program, but with what the other ops make no longer waiting for them."""


@attrs.frozen(eq=False)
class Likeness:
    placement: Placement
    twins: Mapping[Buffer, Sequence[Buffer]]
    """For each buffer that an op uses: all that are like it, in order, itself included."""
    weights: Mapping[Op, int]
    """The first op of each kind, with how many runs of that kind there are."""
    can_excerpt: bool
    """Not if an op's cost depends on the whole program, or if memory is short."""

    @classmethod
    def of(cls, placement: Placement, apart: Collection[Buffer], *, can_excerpt: bool) -> Self:
        """The buffers in `apart` have no twins."""
        program, keys = placement.program, dict[Hashable, int]()
        kinds = {op: keys.setdefault((op.key, op.site), len(keys)) for op in program.runs}
        roles = collections.defaultdict[Buffer, list[Hashable]](list)
        for op, kind in kinds.items():
            for place, buffer in enumerate(op.buffers):
                roles[buffer].append((kind, place))
        costed = placement if placement.is_split else arranged(placement)
        groups = collections.defaultdict[object, list[Buffer]](list)
        for buffer, own in roles.items():
            rules = tuple(type(given.rule) for given in program.assignments_of(buffer))
            is_alone = buffer in apart or buffer in program.carried
            lies = buffer if is_alone else costed.layouts([buffer])[buffer].digest
            groups[own[0], frozenset(own), rules, program.site_of(buffer), lies].append(buffer)
        twins = {buffer: group for group in groups.values() for buffer in group}
        firsts, weights = dict[Hashable, Op](), collections.Counter[Op]()
        for op, runs in program.runs.items():
            weights[firsts.setdefault((kinds[op], *(twins[b][0] for b in op.buffers)), op)] += runs
        streams = any(isinstance(op.primitive, Streaming) for op in weights)
        is_rewritten = (
            streams or placement.is_split or any(x.counter for x in loops_in(program.body))
        )
        return cls(placement, twins, weights, can_excerpt and not is_rewritten)

    def excerpt(self, ops: Iterable[Op]) -> Excerpt | None:
        """For some of `weights`."""
        program = self.placement.program
        if not self.can_excerpt:
            return None
        weights = {op: self.weights[op] for op in sorted(ops, key=program.places.__getitem__)}
        made, changes = dict[Buffer, Buffer](), []
        for op in weights:
            for buffer in (b for b in op.buffers if b.kind is Kind.RESULT or b.is_resident):
                first, (_, user) = self.twins[buffer][0], program.first_users.get(buffer, (0, op))
                if user in weights:
                    made.setdefault(first, buffer)
                elif first in made:
                    changes.append(Assignment(buffer.view, Follow(made[first].view)))
                else:
                    layout = self.placement.layouts([buffer])[buffer]
                    changes.append(Assignment(buffer.view, layout))
        return Excerpt(weights, remap(program, changes))

    def pieces(self, most_ops: int) -> list[list[Op]]:
        """The ops of `weights`, cut into runs of about one length."""
        ops, count = list(self.weights), -(-len(self.weights) // most_ops)
        cuts = (i * len(ops) // max(1, count) for i in range(count + 1))
        return [ops[start:stop] for start, stop in itertools.pairwise(cuts)]

    def own_buffers(self, ops: Collection[Op]) -> set[Buffer]:
        """The twins of what these ops make, or are the first to read."""
        users = self.placement.program.first_users
        own = (b for op in ops for b in op.buffers if users.get(b, (0, op))[1] in ops)
        return {twin for buffer in own for twin in self.twins[buffer]}

    def users_of(self, buffers: Collection[Buffer]) -> list[Op]:
        return [op for op in self.weights if any(buffer in buffers for buffer in op.buffers)]
