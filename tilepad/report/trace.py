"""A profile in Chrome's trace event format, which Perfetto opens."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tilepad.report.step import PHASES

if TYPE_CHECKING:
    from tilepad.report.profile import Profile


def trace(profile: "Profile") -> dict[str, Any]:
    """A track for each IPU, with a slice for each step's first run and its phases within it."""
    about = {"target": str(profile.target), "note": "simulated, not measured on hardware"}
    return {"traceEvents": list(_events(profile)), "displayTimeUnit": "ns", "otherData": about}


def _events(profile: "Profile") -> Iterator[dict[str, Any]]:
    def microseconds(cycle: int) -> float:
        # Perfetto keeps whole nanoseconds. Rounding the ends first keeps slices nested.
        return round(cycle * 1e9 / profile.target.clock_hz) / 1000

    def slice_(name: str, ipu: int, start: int, stop: int, **args: Any) -> Iterator[dict[str, Any]]:
        if stop > start:
            times = {
                "ts": microseconds(start),
                "dur": round(microseconds(stop) - microseconds(start), 3),
            }
            args["cycles"] = stop - start
            yield {"name": name, "ph": "X", "pid": 1, "tid": 1 + ipu, **times, "args": args}

    yield {
        "name": "process_name",
        "ph": "M",
        "pid": 1,
        "args": {"name": f"simulated {profile.target}"},
    }
    for ipu in range(profile.target.ipus):
        yield {
            "name": "thread_name",
            "ph": "M",
            "pid": 1,
            "tid": 1 + ipu,
            "args": {"name": f"IPU {ipu}"},
        }
    looping_since: dict[int, int] = {}
    for step in profile.steps:
        at = microseconds(step.start_cycle)
        yield {
            "name": "fullest tile",
            "ph": "C",
            "pid": 1,
            "ts": at,
            "args": {"bytes": step.peak_bytes},
        }
        for span in step.spans:
            ipu, start = span.ipu, span.start_cycle
            yield from slice_(
                "further rounds, or waiting", ipu, looping_since.pop(ipu, start), start
            )
            yield from slice_(
                step.name, ipu, start, span.end_cycle, runs=step.runs, bound=step.explain()
            )
            for phase in PHASES:
                stop = start + getattr(span, f"{phase}_cycles")
                yield from slice_(phase, ipu, start, stop)
                start = stop
            if step.runs > 1:
                looping_since[ipu] = start
    for ipu, start in looping_since.items():
        yield from slice_("further rounds, or waiting", ipu, start, profile.cycles)
