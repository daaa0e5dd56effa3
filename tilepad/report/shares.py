"""What a step's cycles are a share of.

Steps need not add up to the program. Several IPUs run theirs at once, so those add up to more. And
while streams run in the background, an IPU may wait for the host between two steps.
"""

import collections
from typing import TYPE_CHECKING

from tilepad.report.step import PHASES

if TYPE_CHECKING:
    from tilepad.report.profile import Profile


def whole_cycles(profile: "Profile") -> int:
    """The cycles of all steps, and the waits between them."""
    return max(profile.cycles, _step_cycles(profile))


def waiting_cycles(profile: "Profile") -> int:
    """The part of `whole_cycles` in which no step runs."""
    return whole_cycles(profile) - _step_cycles(profile)


def phases_of(profile: "Profile") -> dict[str, int]:
    """`whole_cycles`, by phase. Waiting for the host counts as exchange.

    `Profile.phase_cycles` has those of the last IPU alone, which in a pipeline mostly waits.
    """
    steps = profile.steps
    phases = {p: sum(step.runs * getattr(step, f"{p}_cycles") for step in steps) for p in PHASES}
    phases["exchange"] += waiting_cycles(profile)
    return phases


def busiest_link_cycles(profile: "Profile") -> int:
    """How long the busiest link is in use. No change within a chip can beat that."""
    busy = collections.Counter[str]()
    for step in profile.steps:
        for span in step.link_spans:
            busy[span.link] += step.runs * span.busy_cycles
    return min(max(busy.values(), default=0), profile.cycles)


def _step_cycles(profile: "Profile") -> int:
    return sum(step.total_cycles for step in profile.steps)
