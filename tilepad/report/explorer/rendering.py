"""Putting the template, the stylesheet, the scripts and the data together as one file."""

import base64
import functools
import hashlib
import json
import zlib
from importlib import resources
from typing import TYPE_CHECKING, Any

import jinja2
from plotly.offline import get_plotlyjs

from tilepad.report.explorer.content import NO_DETAILS, WHOLE_FIGURES, content_of
from tilepad.report.explorer.overview import comparison_of, overview_of
from tilepad.report.marks import MARK_COLOURS
from tilepad.report.step import PHASES
from tilepad.report.tables import format_bytes, format_seconds, format_share, printable

if TYPE_CHECKING:
    from tilepad.report.explorer.page import Page

_SCRIPTS = (
    "common",
    "listings",
    "charts",
    "lanes",
    "timeline",
    "pictures",
    "memory",
    "compare",
    "main",
)


def render(page: "Page") -> str:
    template, parts = _fixed_parts()
    content = content_of(page.profile)
    compared = {} if page.against is None else comparison_of(page, page.against)
    content["differences"] = compared.pop("differences", [])
    content["compared"] = compared.pop("compared", None)
    return template.render(
        page=page,
        profile=page.profile,
        content=content,
        data=_deflated(json.dumps(content, separators=(",", ":"))),
        **overview_of(page),
        **compared,
        **parts,
    )


@functools.cache
def _fixed_parts() -> tuple[jinja2.Template, dict[str, Any]]:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": "{:,}".format,
        "bytes": format_bytes,
        "seconds": format_seconds,
        "share_of": format_share,
        "printable": lambda name: printable(str(name)),
    }
    script, plotly = "\n".join(_read(f"{name}.js") for name in _SCRIPTS), get_plotlyjs()
    return environment.get_template("page.html"), {
        "style": _read("page.css"),
        "script": script,
        "plotly": _deflated(plotly),
        "hashes": [_hash(script), _hash(plotly)],  # The browser will run no other script.
        "phases": PHASES,
        "mark_colours": MARK_COLOURS,
        "no_details": NO_DETAILS,
        "whole_figures": WHOLE_FIGURES,
    }


def _read(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text("utf-8")


def _deflated(text: str) -> str:
    """It is smaller so, and has no character that could end its element."""
    return base64.b64encode(zlib.compress(text.encode(), 4)).decode()


def _hash(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
