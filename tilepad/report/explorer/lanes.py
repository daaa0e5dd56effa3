"""The lanes of the timeline: for each IPU its scopes, steps and phases, and then each link."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tilepad.report.step import PHASES, StepProfile
from tilepad.report.tables import printable
from tilepad_simulator import LinkSpan, Span

if TYPE_CHECKING:
    from tilepad.report.profile import Profile

_MOST_DEPTHS = 3
_FEW_IPUS = 2
"""More have one lane of names each, or none if they take the same steps as the IPU before."""


class Slice(NamedTuple):
    start_cycle: int
    end_cycle: int
    kind: str
    """Which of the stylesheet's colours it has."""
    step: int
    label: str = ""


def lanes_of(profile: "Profile") -> Iterator[dict[str, Any]]:
    steps, ipus = profile.steps, profile.target.ipus
    on_ipus, on_links = collections.defaultdict(list), collections.defaultdict(list)
    for i, step in enumerate(steps):
        for span in step.spans:
            on_ipus[span.ipu].append((i, span))
        for use in step.link_spans:
            on_links[use.link].append((i, use))
    drawn_cycles = max((step.start_cycle + step.cycles for step in steps), default=0)
    loops_end = 0
    for ipu in range(ipus):
        spans = on_ipus[ipu]
        if ipus <= _FEW_IPUS:
            yield from _names(steps, spans)
        elif [i for i, _ in spans] != [i for i, _ in on_ipus[ipu - 1]]:
            yield next(_names(steps, spans))
        rounds = [
            *_further_rounds(profile, spans, profile.cycles),
            *_late_rounds(profile, spans, drawn_cycles),
        ]
        loops_end = max([loops_end, *(each.end_cycle for each in rounds)])
        yield {"name": f"IPU {ipu}", "kind": "phases", "slices": [*_phases(spans), *rounds]}
    for link, uses in on_links.items():
        slices = [*_uses(uses), *_further_rounds(profile, uses, loops_end)]
        yield {"name": link.removeprefix("the "), "kind": "link", "slices": slices}


def _names(
    steps: Sequence[StepProfile], spans: Sequence[tuple[int, Span]]
) -> Iterator[dict[str, Any]]:
    """A lane for each depth of scope that groups any steps, and then one for the steps."""

    def lane(name: str, runs: Sequence[tuple[int, Span, Span, str]]) -> dict[str, Any]:
        slices = [
            Slice(first.start_cycle, last.end_cycle, ("even", "odd")[n % 2], i, printable(text))
            for n, (i, first, last, text) in enumerate(runs)
            if text
        ]
        return {"name": name, "kind": "names", "slices": slices}

    for depth in range(min(_MOST_DEPTHS, max((len(steps[i].scope) for i, _ in spans), default=0))):
        if len(runs := _scopes(steps, spans, depth)) < len(spans):
            yield lane("scope", runs)
    yield lane("step", [(i, span, span, steps[i].title) for i, span in spans])


def _scopes(
    steps: Sequence[StepProfile], spans: Sequence[tuple[int, Span]], depth: int
) -> list[tuple[int, Span, Span, str]]:
    """For each run of steps in one scope: its first step, its first and last span, and its name."""
    runs = []
    for scope, members in itertools.groupby(spans, lambda pair: steps[pair[0]].scope[: depth + 1]):
        run = list(members)
        runs.append((*run[0], run[-1][1], "".join(scope[depth:])))
    return runs


def _phases(spans: Sequence[tuple[int, Span]]) -> Iterator[Slice]:
    for i, span in spans:
        start = span.start_cycle
        for phase in PHASES:
            if cycles := getattr(span, f"{phase}_cycles"):
                yield Slice(start, start + cycles, phase, i)
                start += cycles


def _uses(uses: Sequence[tuple[int, LinkSpan]]) -> Iterator[Slice]:
    for i, use in uses:
        label = f"{use.link} is busy for {use.busy_cycles:,} cycles"
        yield Slice(use.start_cycle, use.end_cycle, "link", i, label)


def _further_rounds(
    profile: "Profile", spans: Sequence[tuple[int, Span | LinkSpan]], last_cycle: int
) -> Iterator[Slice]:
    """A profile has the times of first runs only, so a gap after a step of a loop is not idle."""
    starts = [span.start_cycle for _, span in spans[1:]] + [last_cycle]
    for (i, span), stop in zip(spans, starts, strict=False):
        if profile.steps[i].runs > 1 and stop > span.end_cycle:
            yield _rounds(profile, span.end_cycle, stop, i)


def _late_rounds(
    profile: "Profile", spans: Sequence[tuple[int, Span]], drawn_cycles: int
) -> Iterator[Slice]:
    """Rounds that a loop ran only at some times are costed after all the steps."""
    looped = [i for i, _ in spans if profile.steps[i].runs > 1]
    if looped and looped[-1] != spans[-1][0] and drawn_cycles < profile.cycles:
        yield _rounds(profile, drawn_cycles, profile.cycles, looped[-1])


def _rounds(profile: "Profile", start_cycle: int, end_cycle: int, step: int) -> Slice:
    label = "further rounds" + ", or waiting" * (profile.target.ipus > 1)
    return Slice(start_cycle, end_cycle, "rounds", step, label)
