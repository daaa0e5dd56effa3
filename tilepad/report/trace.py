"""A profile in Chrome's trace event format, which Perfetto opens."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tilepad.report.gaps import Gaps
from tilepad.report.step import PHASES

if TYPE_CHECKING:
    from tilepad.report.profile import Profile

Event = dict[str, Any]


def trace(profile: "Profile") -> dict[str, Any]:
    """A track for each IPU and link, with a slice for each step's first run, and for its phases.

    If messages were scheduled, each tile has one too, and a second for what it sends meanwhile.
    """
    about = {"target": str(profile.target), "note": "simulated, not measured on hardware"}
    return {"traceEvents": list(_events(profile)), "displayTimeUnit": "ns", "otherData": about}


def _events(profile: "Profile") -> Iterator[Event]:
    def microseconds(cycle: int) -> float:
        # Perfetto keeps whole nanoseconds. Rounding the ends first keeps slices nested.
        return round(cycle * 1e9 / profile.target.clock_hz) / 1000

    def slices(name: str, track: int, start: int, stop: int, **args: Any) -> Iterator[Event]:
        """One slice of a track, unless it would be empty."""
        if stop > start:
            begins, ends = microseconds(start), microseconds(stop)
            args["cycles"] = stop - start
            yield _event(
                "X", name, tid=1 + track, ts=begins, dur=round(ends - begins, 3), args=args
            )

    yield _event("M", "process_name", args={"name": f"simulated {profile.target}"})
    links = sorted({span.link for step in profile.steps for span in step.link_spans})
    tracks = [*(f"IPU {ipu}" for ipu in range(profile.target.ipus)), *links]
    for track, name in enumerate(tracks):
        yield _event("M", "thread_name", tid=1 + track, args={"name": name})
    used: dict[int, str] = {}
    for step in (step for step in profile.steps if step.packed_messages):
        for tile, activities in step.timelines.items():
            for each in activities:
                is_sent, start, stop = each.kind == "send", each.start_cycle, each.end_cycle
                track = len(tracks) + 2 * tile + is_sent
                used[track] = f"tile {tile}" + " sends" * is_sent
                moved = (
                    {"bytes": each.size_bytes, "tiles": each.partners} if each.size_bytes else {}
                )
                yield from slices(each.kind, track, start, stop, step=step.title, **moved)
    for track in sorted(used):
        yield _event("M", "thread_name", tid=1 + track, args={"name": used[track]})
    for step in profile.steps:
        now = microseconds(step.start_cycle)
        yield _event("C", "fullest tile", ts=now, args={"bytes": step.peak_bytes})
        about = {"runs": step.runs, "bound": step.explain()}
        for use in step.link_spans:
            times = use.start_cycle, use.end_cycle
            yield from slices(
                step.title, tracks.index(use.link), *times, busy_cycles=use.busy_cycles
            )
        for span in step.spans:
            ipu, start = span.ipu, span.start_cycle
            yield from slices(step.title, ipu, start, span.end_cycle, **about)
            for phase in PHASES:
                stop = start + getattr(span, f"{phase}_cycles")
                yield from slices(phase, ipu, start, stop)
                start = stop
    gaps = Gaps(profile)
    for ipu, lane in enumerate(gaps.on_ipus):
        for rounds in gaps.rounds(lane):
            yield from slices("further rounds", ipu, rounds.start_cycle, rounds.end_cycle)


def _event(kind: str, name: str, **fields: Any) -> Event:
    return {"name": name, "ph": kind, "pid": 1, **fields}
