"""Adding up the replicas' partial results, in as few all-reduces as the program allows."""

import collections
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import attrs

from tilepad.primitives.all_reduce import Round, quickest_rounds
from tilepad.program import Buffer, Item, Loop, Op, Program
from tilepad.program.program import uses

ALL_REDUCE = "(all-reduce)"
"""The layer that they are in."""


def with_all_reduces(program: Program, partial: Collection[Op], batched: Collection[Op]) -> Program:
    """The results of `partial` ops wait, and go together once one of the `batched` ops needs any.

    Any other op that needs one, as an update of the weights does, waits with them.
    """

    readers = collections.Counter(b for use in uses(program.body) for b in use.reads)

    def reduced(body: Iterable[Item]) -> Iterator[Item]:
        gathered: list[Op] = []
        waiting: list[Op] = []
        unready: set[Buffer] = set()
        """What those are yet to write."""
        unread: set[Buffer] = set()
        for item in [*body, None]:
            if isinstance(item, Op) and (terms := _summed_by(item, gathered, readers)):
                yield item
                gathered = [op for op in gathered if op not in terms] + [item]
                unready.update(item.writes)
                continue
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


def _summed_by(op: Op, gathered: Sequence[Op], readers: Mapping[Buffer, int]) -> set[Op]:
    """The ops whose partial sums this one adds together, if that is all that it does with them.

    Its result is then a partial sum too, as is the gradient of a weight that has several uses.
    """
    if op.origin[-1] != "add" or any(x.shape != op.outputs[0].shape for x in op.inputs):
        return set()
    sums = (
        each for each in gathered if getattr(each.primitive, "function", "") not in ("max", "min")
    )
    makers = {each.writes[0]: each for each in sums if len(each.writes) == 1}
    terms = op.whole_buffers[: len(op.inputs)]
    is_only_use = all(term in makers and readers[term] == 1 for term in terms if term) and all(
        terms
    )
    return {makers[buffer] for buffer in op.reads} if is_only_use else set()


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
