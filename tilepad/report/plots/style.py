"""What the pictures share."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from tilepad.report.tables import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, SKY, PINK, YELLOW, RED = (
    "#0072B2", "#E69F00", "#009E73", "#56B4E9", "#CC79A7", "#F0E442", "#D55E00",
)  # fmt: skip
GREY = "#BBBBBB"
PHASE_COLOURS = {"sync": GREY, "exchange": ORANGE, "compute": BLUE}
TILE_COLOURS = ListedColormap(colormaps["Blues"](np.linspace(0.3, 1, 256)))
"""One hue, so that marks stand out; and none so pale that white lines would not show."""
_LONGEST_LABEL = 50


def axes_or_new(ax: Axes | None, height: float = 3.6) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # Only now, since it chooses a window system.

    return pyplot.subplots(figsize=(7, height), layout="constrained")[1]


def as_label(name: object) -> str:
    """A user's text, which matplotlib must not read as TeX."""
    text = printable(str(name))
    if len(text) > _LONGEST_LABEL:  # Long names tend to differ at their ends.
        text = f"{text[: _LONGEST_LABEL // 2 - 3]}...{text[-_LONGEST_LABEL // 2 :]}"
    return text.replace("$", r"\$")


def whole_ticks(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def short_numbers(axis: Any, unit: str = "") -> None:
    axis.set_major_formatter(EngFormatter(unit, sep=" " if unit else ""))


def legend_beside(ax: Axes, **options: Any) -> None:
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, **options)


def as_html(draw: Callable[[Axes], object], description: str, size: tuple[float, float]) -> str:
    """An <img> that holds its own picture."""
    figure, out = Figure(size, layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    with warnings.catch_warnings():  # The tables beside it have every name in full.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(out, format="png", dpi=100, metadata={"Software": None})
    data = base64.b64encode(out.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/png;base64,{data}">'
