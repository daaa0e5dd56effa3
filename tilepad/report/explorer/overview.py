"""What the page opens on, and its comparison of two profiles."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tilepad.report.diagnosis import LARGER, MERGED, NARROWER
from tilepad.report.differences import clocks_differ, differences
from tilepad.report.explorer.content import Row, bound_of, exactly, phases_in
from tilepad.report.explorer.lanes import lanes_of
from tilepad.report.findings import EVEN_MEMORY, LESS_MEMORY, Suggestion, findings, worth_trying
from tilepad.report.shares import phases_of, waiting_cycles
from tilepad.report.step import PHASES
from tilepad.report.tables import Table, format_bytes, format_ratio, format_seconds, printable

if TYPE_CHECKING:
    from tilepad.report.explorer.page import Page
    from tilepad.report.profile import Profile

_MOST_SUGGESTIONS = 3
STANDS_FOR = {
    "dtype=float16": NARROWER,
    "a larger batch": LARGER,
    "fuse=True": MERGED,
    "optimize": EVEN_MEMORY,
    "more IPUs": LESS_MEMORY,
}
"""Advice on a model, and the suggestion of the steps that it puts in the model's own terms."""


def overview_of(page: "Page") -> dict[str, Any]:
    profile = page.profile
    return {
        "phase_cycles": phases_of(profile),
        "waiting_cycles": waiting_cycles(profile),
        "suggestions": _suggestions(page)[:_MOST_SUGGESTIONS],
        "findings": [
            (finding, phases_in([profile.steps[i] for i in finding.steps]))
            for finding in findings(profile)
        ],
        "labels": _labels(page),
    }


def comparison_of(page: "Page", against: "Profile") -> dict[str, Any]:
    profile, (label, other) = page.profile, _labels(page)
    ratio = profile.seconds / against.seconds if against.seconds else None
    is_timed = clocks_differ([profile, against])
    unit = "nanoseconds" if is_timed else "cycles"
    scales = [1e9 / each.target.clock_hz if is_timed else 1 for each in (profile, against)]
    facts = [[label, *_facts(profile)], [other, *_facts(against)]]
    headers = ["", "target", "time", "cycles", *PHASES, "received", "fullest tile"]
    return {
        "verdict": f"Against {other}"
        if ratio is None
        else f"{format_ratio(ratio)} the time of {other}",
        "side_by_side": Table(headers, facts, 2),
        "compared_unit": unit,
        "differences": sorted(
            [*_rows(profile, against, other, scales), *_waits(profile, against, scales)],
            key=lambda row: -int(row["size"]),
        ),
        "compared": {
            "labels": (label, other),
            "unit": unit,
            "scales": scales,
            "cycles": (profile.cycles, against.cycles),
            "lanes": list(lanes_of(against)),
            "steps": [{"name": printable(s.title), "runs": s.runs} for s in against.steps],
        },
    }


def _suggestions(page: "Page") -> list[Suggestion]:
    given, own = [], {each.what: each for each in worth_trying(page.profile)}
    for what, why in page.advice.items():
        twin = own.pop(STANDS_FOR.get(what, ""), None)
        given.append(Suggestion(f"Try {what}", why, twin.steps if twin else ()))
    return [*given, *own.values()]


def _labels(page: "Page") -> tuple[str, str]:
    return printable(page.label) or "this", printable(page.against_label) or "the other"


def _facts(profile: "Profile") -> list[str]:
    return [
        str(profile.target),
        format_seconds(profile.seconds),
        *(f"{cycles:,}" for cycles in (profile.cycles, *phases_of(profile).values())),
        format_bytes(profile.bytes_received.sum(dtype=float)),
        format_bytes(profile.peak_bytes.max()) + ("" if profile.fits else ", does not fit"),
    ]


def _rows(
    profile: "Profile", against: "Profile", other: str, scales: Sequence[float]
) -> Iterator[Row]:
    for difference in differences(profile, against):
        ours, theirs = difference.steps
        words = f"{other} has no such step"
        if step := max(
            (against.steps[i] for i in theirs), key=lambda s: s.total_cycles, default=None
        ):
            plan = f". Plan: {printable(step.plan)}" if step.plan else ""
            words = f"In {other}, {step.total_cycles:,} cycles: {bound_of(step)}{plan}"
        yield {
            "name": printable(difference.title),
            "step": max(ours, key=lambda i: profile.steps[i].total_cycles, default=None),
            "steps": ours,
            "words": words,
            **_figures(
                phases_in([profile.steps[i] for i in ours]),
                phases_in([against.steps[i] for i in theirs]),
                scales,
            ),
        }


def _waits(profile: "Profile", against: "Profile", scales: Sequence[float]) -> Iterator[Row]:
    """No step holds them, and yet they may be all the difference."""
    ours, theirs = (
        dict.fromkeys(PHASES, 0) | {"exchange": waiting_cycles(each)} for each in (profile, against)
    )
    if ours["exchange"] or theirs["exchange"]:
        name = "(waiting between steps)"
        yield {"name": name, "step": None, "steps": (), **_figures(ours, theirs, scales)}


def _figures(ours: dict[str, int], theirs: dict[str, int], scales: Sequence[float]) -> Row:
    """Two sides' cycles by phase, in the unit in which they are compared."""
    figures: dict[str, int] = {}
    for side, phases, scale in zip(("", "other_"), (ours, theirs), scales, strict=True):
        scaled = {side + phase: round(cycles * scale) for phase, cycles in phases.items()}
        figures |= scaled | {f"{side}cycles": sum(scaled.values())}
    change = figures["cycles"] - figures["other_cycles"]
    return exactly(figures | {"difference": change, "size": abs(change)})
