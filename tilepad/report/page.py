"""A profile as one HTML file that needs nothing else."""

import html
from functools import partial
from typing import TYPE_CHECKING

from tilepad.errors import MissingExtraError
from tilepad.report.tables import Table

if TYPE_CHECKING:
    from tilepad.report.profile import Profile

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>tilepad profile</title>
<style>
  body { font: 15px/1.45 system-ui, sans-serif; max-width: 1240px; margin: 2em auto; padding: 0 1em; }
  table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums; }
  th, td { padding: 0.2em 0.7em; border-bottom: 1px solid #ddd; vertical-align: top; }
  img { max-width: 100%; margin: 0.5em 0.5em 0.5em 0; vertical-align: top; }
</style>
<h1>tilepad profile</h1>
<p>These cycles are a model's prediction. They were not measured on hardware.</p>
"""


def page(profile: "Profile", *before: Table) -> str:
    """`before` are tables to put first, such as the comparison that the profile won."""
    steps = [
        [f"{i}: {step.title}", step.explain(), f"{step.runs:,}", f"{step.cycles:,}"]
        for i, step in enumerate(profile.steps)
    ]
    sections = {
        "Summary": "".join(table.to_html() for table in (*before, *profile.tables())),
        **_pictures(profile),
        "Steps": Table(["Step", "what bounds it", "runs", "cycles"], steps, 2).to_html(),
    }
    return (
        _HEAD
        + "\n".join(f"<h2>{title}</h2>\n{body}" for title, body in sections.items())
        + "\n</html>\n"
    )


def _pictures(profile: "Profile") -> dict[str, str]:
    try:
        from tilepad.report.plots.style import as_html
    except MissingExtraError as error:
        return {"Pictures": f"<p>There are none, because {html.escape(str(error))}</p>"}
    lanes = min(6, 1.8 + 0.25 * profile.target.ipus)
    busy = partial(profile.plot_chip, "busy_cycles")
    return {
        "Time": as_html(profile.plot_timeline, "The phases of each step", (12, lanes))
        + as_html(profile.plot_phases, "Each tile's cycles by phase", (6, 4))
        + as_html(busy, "Each tile's busy cycles", (6, 4)),
        "Traffic": as_html(profile.plot_traffic, "Bytes between tiles", (6, 4.5))
        + as_html(partial(profile.plot_chip, "bytes_sent"), "Bytes that each tile sends", (6, 4.5)),
        "Memory": as_html(profile.plot_memory, "Memory on each tile", (6, 3.6))
        + as_html(profile.plot_memory_over_steps, "Memory in each step", (6, 3.6)),
    }
