"""Two profiles, step by step.

One program may have other steps under other mappings: a plan takes more rounds, or fusing merges
more ops. So steps are matched by the ops that they hold, and a row may have several on a side.

Ops that the user named go by their names. Generated names count the ops of a kind, so one more
`add` shifts those of all later ones. Such ops are lined up as the lines of two texts are.
"""

import collections
import difflib
import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import attrs

from tilepad_simulator.partition import partition

if TYPE_CHECKING:
    from tilepad.report.profile import Profile

_Step = tuple[int, int]
"""A side, 0 or 1, and a place in its profile."""
_MOST_COMPARISONS = 1_000_000
"""Past this, difflib takes no op of a common kind for a landmark, since that is slow."""


class _Op(NamedTuple):
    name: str
    kind: Hashable
    """What it has in common with its twin: its name, but for a generated number."""
    cost: Hashable
    """That of its step, which tells like neighbours apart where it has not changed."""


@attrs.frozen
class Difference:
    """Steps that do the same work in two profiles. Each pair is for the first, then the second."""

    title: str
    steps: tuple[tuple[int, ...], tuple[int, ...]]
    """Their places. One side may have none."""
    seconds: tuple[float, float]
    """Of all their runs, at each one's own clock rate."""

    @property
    def change_seconds(self) -> float:
        """Positive where the first is slower."""
        return self.seconds[0] - self.seconds[1]


def clocks_differ(profiles: Iterable["Profile"]) -> bool:
    """Whether their cycles are of different lengths, so that only their times can be compared."""
    return len({profile.target.clock_hz for profile in profiles}) > 1


def differences(profile: "Profile", against: "Profile") -> list[Difference]:
    """From the largest. Each step of both is in just one."""
    profiles, twins = (profile, against), _twins(_ops(profile), _ops(against))
    holding: dict[Hashable, list[_Step]] = collections.defaultdict(list)
    for side, each in enumerate(profiles):
        for place, step in enumerate(each.steps):
            for name in dict.fromkeys(step.ops):
                holding[twins.get(name, (side, name)) if side else name].append((side, place))
    # The steps of one name pair up in order if both sides have as many, and otherwise go together.
    ties: list[list[_Step]] = []
    for steps in holding.values():
        ours, theirs = ([step for step in steps if step[0] == side] for side in (0, 1))
        is_paired = len(ours) == len(theirs)
        ties += map(list, zip(ours, theirs, strict=True)) if is_paired else [steps]
    rows = [_difference(sorted(steps), profiles) for steps in partition(ties)]
    return sorted(rows, key=lambda row: (-abs(row.change_seconds), *itertools.chain(*row.steps)))


def _ops(profile: "Profile") -> list[_Op]:
    """One for each name, in order."""
    ops: dict[str, _Op] = {}
    for step in profile.steps:
        for part in step.parts:
            stem, _, number = part.name.rpartition("_")
            is_generated = number.isdigit() and stem in part.origin
            kind = (part.origin, part.scope) if is_generated else part.name
            ops.setdefault(
                part.name, _Op(part.name, kind, (step.total_cycles, step.bytes_received))
            )
    return list(ops.values())


def _twins(ours: Sequence[_Op], theirs: Sequence[_Op]) -> dict[str, str]:
    """For each of their ops that has one: the name of ours that does the same work."""
    if {op[:2] for op in ours} == {op[:2] for op in theirs}:  # No name has shifted.
        return {op.name: op.name for op in ours}
    # Equal costs are the better landmarks, unless so few are left that they meet by chance.
    pairs = max(
        ([*_lined_up(ours, theirs, by_cost=by_cost)] for by_cost in (False, True)),
        key=lambda pairs: (len(pairs), sum(a.cost == b.cost for a, b in pairs)),
    )
    twins = {b.name: a.name for a, b in pairs}
    taken, spare = set(twins.values()), collections.defaultdict(list)
    for op in reversed(ours):
        if op.name not in taken:
            spare[op.kind].append(op.name)
    for op in theirs:  # Those that are left have moved, or have no twin.
        if op.name not in twins and spare[op.kind]:
            twins[op.name] = spare[op.kind].pop()
    return twins


def _lined_up(
    ours: Sequence[_Op], theirs: Sequence[_Op], *, by_cost: bool
) -> Iterator[tuple[_Op, _Op]]:
    """Pairs of one kind, which never cross. By cost, those of equal cost are paired first."""
    a, b = ([op[1:] if by_cost else op.kind for op in ops] for ops in (ours, theirs))
    while a and b and a[-1] == b[-1]:  # A common end needs no landmark.
        del a[-1], b[-1]
        yield ours[len(a)], theirs[len(b)]
    matcher = difflib.SequenceMatcher(None, a, b, autojunk=len(a) * len(b) > _MOST_COMPARISONS)
    for change, *ends in matcher.get_opcodes():
        some, others = ours[ends[0] : ends[1]], theirs[ends[2] : ends[3]]
        if change == "equal":
            yield from zip(some, others, strict=True)
        elif by_cost:
            yield from _lined_up(some, others, by_cost=False)


def _difference(steps: list[_Step], profiles: tuple["Profile", "Profile"]) -> Difference:
    ours, theirs = (tuple(place for own, place in steps if own == side) for side in (0, 1))
    first, second = (
        sum(each.steps[place].total_cycles for place in places)
        for each, places in zip(profiles, (ours, theirs), strict=True)
    )
    titles = [profiles[side].steps[place] for side, place in steps]
    seconds = first / profiles[0].target.clock_hz, second / profiles[1].target.clock_hz
    fullest = max(titles, key=lambda step: (len(set(step.ops)), step.total_cycles))
    return Difference(fullest.title, (ours, theirs), seconds)
