"""Costing a model on other IPUs than those that it was recorded for."""

import functools
from collections.abc import Callable, Iterable, Sequence

from tilepad.mapping.site import Site
from tilepad.passes.moving import moved
from tilepad.planning.placement import Placement
from tilepad.planning.rounds import settled
from tilepad.program import Assignment, Buffer, Layouts, Program


class Moved(Placement):
    """Its program is the one that was recorded. Its layouts are those of what `move` makes of that."""

    def __init__(self, program: Program, move: Callable[[Program], Program]) -> None:
        super().__init__(program)
        self._move = move

    @functools.cached_property
    def _there(self) -> Placement:
        return Placement(self._move(self.program))

    def as_costed(self) -> Placement:
        return self._there

    def pruned(self, outputs: Iterable[Buffer]) -> Placement:
        return self._there.pruned(outputs)

    def layouts(self, buffers: Iterable[Buffer], *, anchored: bool = False) -> Layouts:
        return settled(self._there).layouts(buffers, anchored=anchored)

    def check(self, changes: Sequence[Assignment]) -> None:
        self._there.check(changes)


def on_first_ipus(program: Program, count: int) -> Program:
    site = Site.of(program.target, tuple(range(count)))
    buffers = [*program.buffers, *(buffer for op in program.runs for buffer in op.buffers)]
    return moved(program, dict.fromkeys(program.runs, site), dict.fromkeys(buffers, site))
