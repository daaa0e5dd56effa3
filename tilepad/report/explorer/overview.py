"""What the page opens on, and its comparison of two profiles."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tilepad.report.differences import differences
from tilepad.report.explorer.content import Row, bound_of, exactly, phases_of
from tilepad.report.findings import Suggestion, findings, worth_trying
from tilepad.report.step import PHASES
from tilepad.report.tables import Table, format_bytes, format_seconds, printable

if TYPE_CHECKING:
    from tilepad.report.explorer.page import Page
    from tilepad.report.profile import Profile

_MOST_SUGGESTIONS = 3


def overview_of(page: "Page") -> dict[str, Any]:
    profile = page.profile
    return {
        # Those of the profile are the last IPU's, which in a pipeline mostly waits.
        "phase_cycles": phases_of(profile.steps),
        "suggestions": _suggestions(page)[:_MOST_SUGGESTIONS],
        "findings": [
            (finding, phases_of([profile.steps[i] for i in finding.steps]))
            for finding in findings(profile)
        ],
        "labels": _labels(page),
    }


def comparison_of(page: "Page", against: "Profile") -> dict[str, Any]:
    profile, (label, other) = page.profile, _labels(page)
    ratio = profile.seconds / against.seconds if against.seconds else None
    is_timed = profile.target.clock_hz != against.target.clock_hz
    facts = [[label, *_facts(profile)], [other, *_facts(against)]]
    headers = ["", "target", "time", "cycles", *PHASES, "received", "fullest tile"]
    return {
        "verdict": f"Against {other}" if ratio is None else f"{ratio:.2f}x the time of {other}",
        "side_by_side": Table(headers, facts, 2),
        "compared_unit": "nanoseconds" if is_timed else "cycles",
        "differences": list(_rows(profile, against, other, is_timed=is_timed)),
    }


def _suggestions(page: "Page") -> list[Suggestion]:
    """Advice such as "dtype=float16" stands for what the steps suggest on the same subject."""
    given, own = [], worth_trying(page.profile)
    for what, why in page.advice.items():
        twins = [each for each in own if what.rpartition("=")[2] in each.what]
        given.append(Suggestion(f"Try {what}", why, twins[0].steps if twins else ()))
        own = [each for each in own if each not in twins]
    return [*given, *own]


def _labels(page: "Page") -> tuple[str, str]:
    return printable(page.label) or "this", printable(page.against_label) or "the other"


def _facts(profile: "Profile") -> list[str]:
    return [
        str(profile.target),
        format_seconds(profile.seconds),
        *(f"{cycles:,}" for cycles in (profile.cycles, *phases_of(profile.steps).values())),
        format_bytes(profile.bytes_received.sum(dtype=float)),
        format_bytes(profile.peak_bytes.max()) + ("" if profile.fits else ", does not fit"),
    ]


def _rows(profile: "Profile", against: "Profile", other: str, *, is_timed: bool) -> Iterator[Row]:
    for difference in differences(profile, against):
        figures: dict[str, int] = {}
        for side, each, places in zip(
            ("", "other_"), (profile, against), difference.steps, strict=True
        ):
            phases = phases_of([each.steps[i] for i in places])
            if is_timed:
                phases = {p: round(1e9 * n / each.target.clock_hz) for p, n in phases.items()}
            phases["cycles"] = sum(phases.values())
            figures |= {side + name: amount for name, amount in phases.items()}
        change = figures["cycles"] - figures["other_cycles"]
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
            **exactly(figures | {"difference": change, "size": abs(change)}),
        }
