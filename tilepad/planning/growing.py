"""Setting and getting mappings while a graph is being built, at a cost that does not grow with it.

Each new op may change every plan, since it changes what memory holds. It cannot change a layout that
waits for no plan, nor make a circle. So those are worked out without the ops, and are kept.
"""

import collections
from typing import Any

from tilepad.mapping import Planned
from tilepad.planning.placement import Placement
from tilepad.program import Assignment, Buffer, Program
from tilepad_simulator import Target


class NeedsPlanError(Exception):
    """The answer depends on the ops, so the whole program's `Placement` must give it."""


class GrowingPlacement(Placement):
    """The placement of a program with no ops, whose mappings change in place."""

    def __init__(self, target: Target, assignments: dict[Buffer, tuple[Assignment, ...]]) -> None:
        super().__init__(Program(target, (), (), assignments))
        self.assignments = assignments
        self._followers: dict[Any, set[Any]] = collections.defaultdict(set)

    def assign(self, buffer: Buffer, assignments: tuple[Assignment, ...]) -> None:
        """Replace a buffer's assignments, and forget all that was worked out from them."""
        self.assignments[buffer] = assignments
        if not assignments:
            del self.assignments[buffer]
        stale = [buffer]
        while stale:
            question = stale.pop()
            self._answers.pop(question, None)
            self._last_plans.pop(question, None)
            stale += self._followers.pop(question, ())

    def _needs(self, question: Any) -> list[Any]:
        needs = super()._needs(question)
        for need in needs:
            self._followers[need].add(question)
        return needs

    def _answer(self, question: Any) -> Any:
        given = self.program.assignments_of(question) if isinstance(question, Buffer) else ()
        if any(isinstance(assignment.rule, Planned) for assignment in given):
            raise NeedsPlanError
        return super()._answer(question)
