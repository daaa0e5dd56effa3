"""The cost of a choice beside the graph's own, as HTML."""

import html

from tilepad.report.plots.style import PHASE_COLOURS
from tilepad.report.profile import Profile
from tilepad.report.shares import phases_of, whole_cycles
from tilepad.report.step import PHASES
from tilepad.report.tables import format_bytes, format_seconds, format_share, printable


def figures(chosen: Profile, own: Profile) -> str:
    longest = max(whole_cycles(chosen), whole_cycles(own), 1)
    phases = "".join(f"<th>{key(PHASE_COLOURS[phase], phase)}</th>" for phase in PHASES)
    return (
        f"<p class='tilepad-verdict'>{_verdict(chosen, own)}</p>"
        f"<table><tr><th></th><th></th><th>cycles</th>{phases}<th>fullest tile</th></tr>"
        f"{_row('This choice', chosen, longest)}{_row('As recorded', own, longest)}</table>"
        f"{_worst_step(chosen)}"
    )


def key(colour: str, label: str) -> str:
    """A label after a patch of its colour."""
    return f'<span class="tilepad-key"><i style="background:{colour}"></i>{label}</span>'


def _verdict(chosen: Profile, own: Profile) -> str:
    change = "as many as recorded"
    if own.cycles and chosen.cycles != own.cycles:
        ratio = chosen.cycles / own.cycles
        change = f"{abs(ratio - 1):.1%} {'fewer' if ratio < 1 else 'more'} than as recorded"
        change = f"{ratio:,.1f} times as many as recorded" if ratio >= 2 else change
    fits = "It fits." if chosen.fits else "<b class='tilepad-over'>It does not fit.</b>"
    return f"<b>{chosen.cycles:,} cycles</b> ({format_seconds(chosen.seconds)}), {change}. {fits}"


def _row(label: str, profile: Profile, longest: int) -> str:
    phases = phases_of(profile)
    bar = "".join(
        f'<i style="width:{cycles / longest:.2%};background:{PHASE_COLOURS[phase]}"></i>'
        for phase, cycles in phases.items()
    )
    counts = "".join(f"<td>{n:,}</td>" for n in (profile.cycles, *phases.values()))
    peak, capacity = int(profile.peak_bytes.max()), profile.target.bytes_per_tile
    memory = f"{format_bytes(peak)} ({format_share(peak, capacity)})"
    return f'<tr><th>{label}</th><td class="tilepad-bar">{bar}</td>{counts}<td>{memory}</td></tr>'


def _worst_step(profile: Profile) -> str:
    if not profile.steps:
        return ""
    step = max(profile.steps, key=lambda step: step.total_cycles)
    text = (
        f"{step.title}, {format_share(step.total_cycles, whole_cycles(profile))}: {step.explain()}"
    )
    return f"<p><b>Worst step:</b> {html.escape(printable(text))}</p>"
