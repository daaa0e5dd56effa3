"""The lanes of the timeline: for each IPU its scopes, steps and phases, and then each link."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tilepad.report.gaps import Gaps, Rounds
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
    shares: Mapping[str, float] | None = None
    """Of further rounds: how much of the time each kind of work takes."""


def lanes_of(profile: "Profile") -> Iterator[dict[str, Any]]:
    steps, ipus = profile.steps, profile.target.ipus
    gaps = Gaps(profile)
    for ipu, spans in enumerate(gaps.on_ipus):
        if ipus <= _FEW_IPUS:
            yield from _names(steps, spans)
        elif not ipu or [i for i, _ in spans] != [i for i, _ in gaps.on_ipus[ipu - 1]]:
            yield next(_names(steps, spans))
        slices = [*_phases(spans), *map(_rounds, gaps.rounds(spans))]
        yield {"name": f"IPU {ipu}", "kind": "phases", "slices": slices}
    for link, uses in gaps.on_links.items():
        slices = [*_uses(uses), *map(_rounds, gaps.rounds(uses))]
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


def _rounds(rounds: Rounds) -> Slice:
    start, end, step, cycles = rounds
    shares = {kind: each / (end - start) for kind, each in cycles.items() if each}
    return Slice(start, end, "rounds", step, "further rounds", shares)
