"""The mappings that a graph's tensors have been given since they were made."""

from collections.abc import Collection, Mapping
from typing import Any

from tilepad.errors import MappingError
from tilepad.graph.tensor import Tensor
from tilepad.mapping import MappingMethod
from tilepad.mapping.forms import MappingLike
from tilepad.mapping.site import Site
from tilepad.planning.growing import GrowingPlacement
from tilepad.program import Assignment, Buffer, Kind, Program, buffers_of
from tilepad_simulator import Target

Assignments = Mapping[Buffer, tuple[Assignment, ...]]


class Changes:
    """The latest can be undone, for a call that fails."""

    def __init__(self, target: Target, assignments: Assignments | None = None) -> None:
        self.placement = GrowingPlacement(target, dict(assignments or {}))
        self._replaced: list[tuple[Buffer, tuple[Assignment, ...]]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Changes, (self.placement.target, self.placement.assignments)

    def make(self, assignments: Assignments) -> None:
        for buffer, given in assignments.items():
            self._replaced.append((buffer, self.placement.assignments.get(buffer, ())))
            self.placement.assign(buffer, given)

    @property
    def undoable(self) -> int:
        return len(self._replaced)

    def undo(self, keep: int) -> None:
        while len(self._replaced) > keep:
            self.placement.assign(*self._replaced.pop())

    def keep_all(self) -> None:
        self._replaced.clear()


def check_still(mappings: Mapping[Tensor, MappingLike], carries: Collection[Buffer]) -> None:
    for x in (x for x in mappings if not isinstance(mappings[x], MappingMethod)):
        if x.view.counters or (carries and any(b in carries for b in buffers_of(x))):
            raise MappingError(
                f"this view of {x.label} stands for other elements in each round of its loop, "
                "so it cannot be mapped; map the tensor that it indexes, the first carry, or "
                "the result that the body returns"
            )


def home_of(tensor: Tensor, program: Program) -> Site | None:
    """The IPUs that a tensor's elements were made on, unless those are all."""
    own = (b for b in buffers_of(tensor) if b.kind not in (Kind.PADDING, Kind.FILL))
    sites = {program.site_of(buffer) for buffer in own}
    if len(sites) > 1:
        sites = {Site.of(program.target, tuple(ipu for site in sites for ipu in site.ipus))}
    return next((site for site in sites if not site.is_whole), None)
