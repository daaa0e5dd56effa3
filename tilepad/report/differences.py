"""Two profiles, step by step.

One program may have other steps under other mappings: a plan takes more rounds, or fusing merges
more ops. So steps are matched by the ops that they hold, and a row may have several on a side.
"""

import collections
import itertools
from collections.abc import Hashable
from typing import TYPE_CHECKING

import attrs

from tilepad_simulator.partition import partition

if TYPE_CHECKING:
    from tilepad.report.profile import Profile

_Step = tuple[int, int]
"""A side, 0 or 1, and a place in its profile."""


@attrs.frozen
class Difference:
    """Steps that do the same work in two profiles. Each pair is for the first, then the second."""

    title: str
    steps: tuple[tuple[int, ...], tuple[int, ...]]
    """Their places. One side may have none."""
    cycles: tuple[int, int]
    """Of all their runs."""
    seconds: tuple[float, float]
    """The same, at each one's own clock rate."""

    @property
    def change_seconds(self) -> float:
        """Positive where the first is slower."""
        return self.seconds[0] - self.seconds[1]


def differences(profile: "Profile", against: "Profile") -> list[Difference]:
    """From the largest. Each step of both is in just one."""
    profiles = profile, against
    holding: dict[Hashable, list[_Step]] = collections.defaultdict(list)
    for side, each in enumerate(profiles):
        for place, step in enumerate(each.steps):
            for name in dict.fromkeys(step.ops):
                holding[name].append((side, place))
    # The steps of one name pair up in order if both sides have as many, and otherwise go together.
    ties: list[list[_Step]] = []
    for steps in holding.values():
        ours, theirs = ([step for step in steps if step[0] == side] for side in (0, 1))
        is_paired = len(ours) == len(theirs)
        ties += map(list, zip(ours, theirs, strict=True)) if is_paired else [steps]
    rows = [_difference(sorted(steps), profiles) for steps in partition(ties)]
    return sorted(rows, key=lambda row: (-abs(row.change_seconds), *itertools.chain(*row.steps)))


def _difference(steps: list[_Step], profiles: tuple["Profile", "Profile"]) -> Difference:
    ours, theirs = (tuple(place for own, place in steps if own == side) for side in (0, 1))
    first, second = (
        sum(each.steps[place].total_cycles for place in places)
        for each, places in zip(profiles, (ours, theirs), strict=True)
    )
    titles = [profiles[side].steps[place] for side, place in steps]
    seconds = first / profiles[0].target.clock_hz, second / profiles[1].target.clock_hz
    fullest = max(titles, key=lambda step: (len(set(step.ops)), step.total_cycles))
    return Difference(fullest.title, (ours, theirs), (first, second), seconds)
