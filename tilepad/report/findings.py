"""The few things in a profile that matter: its dearest kinds of step, and what is worth trying."""

import collections
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING

import attrs

from tilepad.report.diagnosis import FEWER_STREAMS, Diagnosis, diagnose, stakes
from tilepad.report.shares import busiest_link_cycles, waiting_cycles, whole_cycles
from tilepad.report.step import StepProfile
from tilepad.report.tables import format_bytes, format_share

if TYPE_CHECKING:
    from tilepad.report.profile import Profile

_MOST_FINDINGS, _MOST_APART = 12, 7
"""Past the first, only the dearest repeats stand apart, and the other steps go by their kinds."""
_ENOUGH_SHARE = 0.9
"""A long program's findings stop when they cover this much of it."""
_LEAST_SHARE = 0.01
"""Less than this is not worth trying for."""
_MOST_SUGGESTIONS = 3
EVEN_MEMORY = "Spread the memory evenly, by hand or with tp.optimize"
LESS_MEMORY = "Use smaller tensors, a narrower type or more IPUs"


@attrs.frozen
class Finding:
    """Steps that are alike."""

    steps: tuple[int, ...]
    """Their places in the profile, from the dearest."""
    cycles: int
    """Of all their runs."""
    share: float
    """Of `whole_cycles`."""
    words: str
    """What bounds the first."""
    are_repeats: bool
    """Whether they cost the same. If not, they have only their op and their cause in common."""


@attrs.frozen
class Suggestion:
    """Something to try."""

    what: str
    why: str
    steps: tuple[int, ...] = ()
    """The places of those that it might help, from the one with most to gain."""
    cycles: int = 0
    """The most that it could save. Only simulating the change tells what it does save."""


def findings(profile: "Profile") -> list[Finding]:
    """The dearest repeats, and then the dearest kinds of the rest. If few, no step is left out."""
    steps, diagnoses = profile.steps, [*map(diagnose, profile.steps)]
    spent = [step.total_cycles for step in steps]
    total = max(1, whole_cycles(profile))
    groups = _grouped(dict(enumerate(spent)), lambda i: _as_repeat(steps[i]))
    if len(groups) > _MOST_FINDINGS:
        groups, rest = groups[:_MOST_APART], {i for group in groups[_MOST_APART:] for i in group}
        left = sum(spent[i] for i in rest)
        kinds = _grouped(
            {i: spent[i] for i in sorted(rest)}, lambda i: _as_kind(steps[i], diagnoses[i])
        )
        for group in kinds[: _MOST_FINDINGS - _MOST_APART]:
            groups += [group] if left > (1 - _ENOUGH_SHARE) * total else []
            left -= sum(spent[i] for i in group)
    groups.sort(key=lambda group: -sum(spent[i] for i in group))
    sums = [sum(spent[i] for i in group) for group in groups]
    return [
        Finding(
            group,
            cycles,
            cycles / total,
            diagnoses[group[0]].words,
            len({_as_repeat(steps[i]) for i in group}) == 1,
        )
        for group, cycles in zip(groups, sums, strict=True)
    ]


def worth_trying(profile: "Profile") -> list[Suggestion]:
    """At most three, from the one with most at stake. To fit in memory comes before all else."""
    steps, total = profile.steps, whole_cycles(profile)
    helped: dict[str, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    for place, step in enumerate(steps):
        for remedy, cycles in stakes(step).items():
            helped[remedy][place] = step.runs * cycles
    at_stake = collections.Counter({remedy: gains.total() for remedy, gains in helped.items()})
    if waiting := waiting_cycles(profile):  # Quicker steps would mostly just wait for longer.
        slack = profile.cycles - busiest_link_cycles(profile)
        at_stake = collections.Counter({r: min(n, slack) for r, n in at_stake.items()})
        at_stake[FEWER_STREAMS] = helped[FEWER_STREAMS].total() + waiting
        helped[FEWER_STREAMS].update({i: s.runs * s.host_bytes for i, s in enumerate(steps)})
    suggestions = [] if profile.fits else [_to_fit(profile)]
    for remedy, cycles in at_stake.most_common():
        places = tuple(place for place, _ in (+helped[remedy]).most_common())
        if places and cycles > _LEAST_SHARE * total:
            where = f"in {len(places):,} steps, most in" if len(places) > 1 else "in"
            why = f"Up to {format_share(cycles, total)} is at stake, {where} {steps[places[0]].title!r}"
            suggestions.append(Suggestion(remedy, why, places, cycles))
    return suggestions[:_MOST_SUGGESTIONS]


def explanation(profile: "Profile") -> str:
    if not profile.steps:
        return "the program has no steps"
    found, total = findings(profile), max(1, whole_cycles(profile))
    lines = [] if profile.fits else [f"it does not fit: {_to_fit(profile).why}"]
    if (waiting := waiting_cycles(profile)) > _LEAST_SHARE * total:
        share = format_share(waiting, total)
        lines.append(f"between steps, {waiting:,} cycles ({share}) go on waiting for the host link")
    lines += [_line(finding, profile.steps[finding.steps[0]]) for finding in found]
    if rest := len(profile.steps) - sum(len(finding.steps) for finding in found):
        cycles = total - waiting - sum(finding.cycles for finding in found)
        lines.append(f"the other steps, {rest:,} of them, take {cycles / total:.0%}")
    if len(profile.steps) > 1:  # One step's line has its own advice.
        lines += [f"worth trying: {each.what}. {each.why}" for each in worth_trying(profile)]
    return "\n".join(lines)


def _line(finding: Finding, step: StepProfile) -> str:
    times = f"{step.runs:,} x " if step.runs > 1 else ""
    cycles = f"{times}{step.cycles:,} cycles"
    if more := len(finding.steps) - 1:
        others = "more like it" if finding.are_repeats else "lesser steps of its kind"
        cycles += f"; with {more:,} {others}, {finding.cycles:,}"
    return (
        f"step {finding.steps[0]}, {step.title!r}, {cycles} ({finding.share:.0%}): {finding.words}"
    )


def _to_fit(profile: "Profile") -> Suggestion:
    tile, capacity = int(profile.peak_bytes.argmax()), profile.target.bytes_per_tile
    held = {name: int(sizes[tile]) for name, sizes in profile.memory_bytes.items()}
    most = max(held, key=held.__getitem__)
    why = (
        f"tile {tile} needs {format_bytes(sum(held.values()))} of {format_bytes(capacity)}, and "
        f"has {format_bytes(held[most])} of {most}"
    )
    is_uneven = profile.peak_bytes.mean() <= capacity
    what = EVEN_MEMORY if is_uneven else LESS_MEMORY
    fullest = sorted(range(len(profile.steps)), key=lambda i: -profile.steps[i].peak_bytes)
    return Suggestion(what, why, tuple(fullest[:1]))


def _as_repeat(step: StepProfile) -> Hashable:
    return step.op, step.cycles, step.plan, step.bottleneck.activity, step.bytes_received


def _as_kind(step: StepProfile, diagnosis: Diagnosis) -> Hashable:
    return step.op, step.bottleneck.activity, diagnosis.remedy


def _grouped(amounts: dict[int, int], key: Callable[[int], Hashable]) -> list[tuple[int, ...]]:
    """Places, by their keys. The groups, and the places in each, go from the largest amount."""
    groups: dict[Hashable, list[int]] = collections.defaultdict(list)
    for place in sorted(amounts, key=lambda i: -amounts[i]):
        groups[key(place)].append(place)

    def total(group: Iterable[int]) -> int:
        return sum(amounts[place] for place in group)

    return sorted(map(tuple, groups.values()), key=total, reverse=True)
