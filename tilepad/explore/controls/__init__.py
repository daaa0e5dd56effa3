"""Controls for a graph's mappings, in a live notebook."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tilepad.explore.controls.code import views
from tilepad.extras import needs_extra
from tilepad.graph import Graph, Tensor

if TYPE_CHECKING:
    from tilepad.explore.controls.panel import Controls

__all__ = ["controls", "views"]


def controls(graph: Graph, tensors: Iterable[Tensor] | Tensor | None = None) -> "Controls":
    """Make controls for mappings, storage and padding, which re-cost a graph as they move.

    They show as the last line of a notebook's cell, and never change the graph.

    Parameters
    ----------
    graph
        The graph to try mappings on. It need not fit.
    tensors
        The tensors and views to offer; by default, the 40 whose ops take longest.

    Returns
    -------
    Controls
        Its `mappings`, `profile` and `code` are those of the last choice that was not refused.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> y = tp.ops.copy(tp.pad(graph.add_variable((4, 6), name="x"), 1))
    >>> chosen = tp.controls(graph)
    >>> chosen.profile == tp.simulate(graph, chosen.mappings)
    True
    """
    with needs_extra("notebook"):
        from tilepad.explore.controls.panel import Controls
    return Controls(graph, tensors)
