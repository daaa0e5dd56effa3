"""What follows from a loop's body writing in place, since a carry is handed on without a copy."""

from collections.abc import Sequence

from tilepad.errors import GraphError
from tilepad.primitives.elementwise import Elementwise
from tilepad.program import Buffer, Carry, Item, Op, buffers_of
from tilepad.program.program import uses
from tilepad.views.nodes import Leaf
from tilepad.views.overlap import overlap
from tilepad.views.stretches import count_distinct


class CarryAliasing:
    """Which of a loop's carries hold elements of something that its body writes."""

    def __init__(self, body: Sequence[Item], carry: Carry, made: set[Buffer]) -> None:
        """`made` are the results that each round makes afresh."""
        self._carry, self._uses, self._own = carry, list(uses(body)), made.union(carry.current)
        self._written = {buffer for use in self._uses for buffer in use.writes}
        self._handed_on = [set(buffers_of(x)) for x in carry.next]
        self._overwritten = self._with_sources(self._written.intersection(carry.current))
        """The carries whose elements are written, in this round or in a later one."""

    def must_copy_first(self, k: int) -> bool:
        is_written = not self._written.isdisjoint(buffers_of(self._carry.first[k]))
        return is_written or self._carry.current[k] in self._overwritten

    def must_copy_next(self, k: int) -> bool:
        """Whether an op would read this carry while it writes the same elements by another name."""
        at = self._first_write(k)
        op = None if at is None else self._uses[at].item
        if not isinstance(op, Op) or (current := self._carry.current[k]) not in op.reads:
            return False
        operands = [x for x in op.inputs if current in buffers_of(x)]
        views = [x.view for x in (*operands, *op.outputs, self._carry.next[k])]
        return not (isinstance(op.primitive, Elementwise) and all(type(v) is Leaf for v in views))

    def check(self) -> None:
        """Refuse a carry whose value would depend on whether it is shared or copied."""
        for k, (current, following) in enumerate(
            zip(self._carry.current, self._carry.next, strict=True)
        ):
            if (at := self._first_write(k)) is not None:
                later = self._uses[at + (not self._uses[at].loops) :]
                if any(current in read for read in (*(u.reads for u in later), *self._handed_on)):
                    raise _error(current, "the next round overwrites before it has read the carry")
            if current in self._overwritten and following.size:
                others = [x.view for j, x in enumerate(self._carry.next) if j != k]
                if (
                    self._handed_on[k] - self._own
                    or count_distinct([following.view]) < following.size
                    or overlap(others, [following.view])
                ):
                    raise _error(current, "something else holds too, and the body writes the carry")

    def _with_sources(self, currents: set[Buffer]) -> set[Buffer]:
        """These carries, and those that are handed on to become them."""
        for _ in self._carry.current:
            for current, sources in zip(self._carry.current, self._handed_on, strict=True):
                if current in currents:
                    currents |= sources.intersection(self._carry.current)
        return currents

    def _first_write(self, k: int) -> int | None:
        """The place of the first use that writes to an older buffer that is handed on as carry k."""
        older = self._handed_on[k] - self._own
        return next((at for at, use in enumerate(self._uses) if older & {*use.writes}), None)


def _error(current: Buffer, problem: str) -> GraphError:
    return GraphError(
        f"as the next {current.label}, the body of this loop returns elements that {problem}. "
        "Return a new result, such as tp.ops.copy gives"
    )
