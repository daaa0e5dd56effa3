"""What happens between the first runs of steps, which are all that a profile has the times of.

    IPU   ......[in][work][out]//////////////////////......[last]     . waiting
    host     [in]                  [out]                              / further rounds

A profile does not say where its loops end. One must end where the count of runs falls. Where that
count does not fall, a gap is a wait if other first runs fill it: of another IPU, or of a stream.
"""

import bisect
import collections
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tilepad.report.step import PHASES
from tilepad_simulator import LinkSpan, Span

if TYPE_CHECKING:
    from tilepad.report.profile import Profile

Period = tuple[int, int]
"""A first cycle, and the one after the last."""
Lane = Sequence[tuple[int, Span | LinkSpan]]
"""The first runs on one IPU or link, in order, each with the place of its step."""


class Rounds(NamedTuple):
    """A time in which an IPU or a link runs the further rounds of a loop."""

    start_cycle: int
    end_cycle: int
    step: int
    """The loop's last there."""
    cycles: dict[str, int]
    """How much of the time goes to each phase, or to "link". The rest is waiting."""


class Gaps:
    def __init__(self, profile: "Profile") -> None:
        self._profile, self._runs = profile, [step.runs for step in profile.steps]
        self.on_ipus: list[list[tuple[int, Span]]] = [[] for _ in range(profile.target.ipus)]
        self.on_links: dict[str, list[tuple[int, LinkSpan]]] = collections.defaultdict(list)
        latency = math.ceil(profile.target.host_latency_seconds * profile.target.clock_hz)
        periods = []
        for i, step in enumerate(profile.steps):
            for span in step.spans:
                self.on_ipus[span.ipu].append((i, span))
                periods.append((span.start_cycle, span.end_cycle))
            for use in step.link_spans:
                self.on_links[use.link].append((i, use))
                if step.host_bytes:  # In the background, a stream lies outside its step.
                    periods.append((use.start_cycle - latency, use.end_cycle))
        self._filled = _merged(periods)

    def first_rounds(self) -> list[Period]:
        """The times in which some IPU runs a step for the first time, or waits to."""
        periods = []
        for lane in self.on_ipus:
            for n, (_, span) in enumerate(lane):
                has_waited = not (n and self._ends_loop(lane, n - 1))
                since = self._filled_around(span.start_cycle)[0] if has_waited else span.start_cycle
                periods.append((max(since, lane[n - 1][1].end_cycle if n else 0), span.end_cycle))
        if self._runs[-1:] == [1]:  # A stream may outlast the last step.
            last = self._profile.steps[-1].start_cycle
            periods.append((last, self._filled_around(last)[1]))
        return _merged(period for period in periods if period[0] < period[1])

    def rounds(self, lane: Lane) -> Iterator[Rounds]:
        """For one of `on_ipus` or `on_links`. In a nest, the loops' phases are mixed."""
        owed = collections.Counter[str]()  # The further runs so far that have no place yet.
        is_alone, last_looped = True, 0
        for n, (i, span) in enumerate(lane):
            step, is_last = self._profile.steps[i], n == len(lane) - 1
            if step.runs > 1:
                owed.update({kind: (step.runs - 1) * each for kind, each in _work(span).items()})
                is_alone &= isinstance(span, Span) and len(step.spans) == 1 and not step.host_bytes
                last_looped = i
            start = span.end_cycle
            stop = self._profile.cycles if is_last else lane[n + 1][1].start_cycle
            if self._ends_loop(lane, n):
                # With nothing to wait for, a loop lasts as long as its steps.
                least = start + owed.total()
                stop = min(stop, least if is_alone else max(least, self._loop_is_over(i)))
            elif is_last:  # Rounds that a loop ran only at some times are costed after all steps.
                start = self._filled[-1][1]
            else:
                continue
            if stop > start and (total := owed.total()):
                fitting = min(total, stop - start)
                placed = {kind: cycles * fitting // total for kind, cycles in owed.items()}
                yield Rounds(start, stop, last_looped, placed)
                owed.subtract(placed)
                is_alone |= fitting == total

    def _ends_loop(self, lane: Lane, n: int) -> bool:
        i, span = lane[n]
        if (runs := self._runs[i]) == 1 or n == len(lane) - 1:
            return runs > 1
        j, following = lane[n + 1]
        if min(self._runs[i : j + 1]) < runs:
            return True
        if max(self._runs[i:j]) > runs:  # It waits for an inner loop that runs elsewhere.
            return False
        return self._filled_around(following.start_cycle)[0] > span.end_cycle

    def _filled_around(self, cycle: int) -> Period:
        return self._filled[bisect.bisect(self._filled, cycle, key=lambda period: period[0]) - 1]

    def _loop_is_over(self, step: int) -> int:
        """When one of the IPUs of a loop's step goes on to a step that is in no loop."""
        starts = [self._profile.cycles]
        for span in self._profile.steps[step].spans:
            lane = self.on_ipus[span.ipu]
            later = lane[bisect.bisect(lane, step, key=lambda pair: pair[0]) :]
            starts.append(next((s.start_cycle for i, s in later if self._runs[i] == 1), starts[0]))
        return min(starts)


def _work(span: Span | LinkSpan) -> dict[str, int]:
    if isinstance(span, LinkSpan):
        return {"link": span.busy_cycles}
    return {phase: getattr(span, f"{phase}_cycles") for phase in PHASES}


def _merged(periods: Iterable[Period]) -> list[Period]:
    merged: list[Period] = []
    for start, end in sorted(periods):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged
