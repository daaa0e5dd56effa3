"""Adding up the replicas' partial results, in as few all-reduces as the program allows."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import attrs

from tilepad.primitives.all_reduce import Round, quickest_rounds
from tilepad.program import Buffer, Item, Loop, Op, Program

ALL_REDUCE = "(all-reduce)"
"""The layer that they are in."""


def with_all_reduces(program: Program, partial: Collection[Op], batched: Collection[Op]) -> Program:
    """The results of `partial` ops wait, and go together once one of the `batched` ops needs any.

    Any other op that needs one, as an update of the weights does, waits with them.
    """

    def reduced(body: Iterable[Item]) -> Iterator[Item]:
        gathered: list[Op] = []
        waiting: list[Op] = []
        unready: set[Buffer] = set()
        """What those are yet to write."""
        unread: set[Buffer] = set()
        for item in [*body, None]:
            is_held_up = not isinstance(item, Op) or (
                unready.intersection(item.buffers) or unread.intersection(item.writes)
            )
            if is_held_up and isinstance(item, Op) and item not in batched:
                waiting.append(item)
                unready.update(item.writes)
                unread.update(item.reads)
                continue
            if is_held_up and gathered:
                yield from _all_reduce(gathered, program)
                yield from waiting
                gathered, waiting, unready, unread = [], [], set(), set()
            if isinstance(item, Loop):
                yield attrs.evolve(item, body=tuple(reduced(item.body)))
            elif item:
                yield item
                if item in partial:
                    gathered.append(item)
                    unready.update(item.writes)

    return attrs.evolve(program, body=tuple(reduced(program.body)))


def _all_reduce(makers: Sequence[Op], program: Program) -> Iterator[Loop]:
    """Each round is a loop, even of one, so that fusing leaves it a step of its own."""
    assert program.replicas
    parts = tuple(y for op in makers for y in op.outputs)
    is_backward = any("grad" in op.origin for op in makers)
    origin = ("grad", "all_reduce") if is_backward else ("all_reduce",)
    rounds = quickest_rounds(program.replicas, sum(y.size * y.dtype.itemsize for y in parts))
    for adds in True, False:
        for count, distance, chunks in rounds if adds else rounds[::-1]:
            primitive = Round(
                replicas=program.replicas, distance=distance, chunks=chunks, adds=adds
            )
            name = "reduce-scatter" if adds else "all-gather"
            yield Loop(count, (Op(primitive, parts, parts, name, (ALL_REDUCE,), origin),))
