"""The explorer's page, and the two methods of whatever has one."""

import abc
import html
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from tilepad.errors import ArgumentTypeError, LabelError
from tilepad.report.files import PathLike, write_text
from tilepad.report.tables import Table

if TYPE_CHECKING:
    from tilepad.report.profile import Profile

__all__ = ["Explorable", "Page"]


@attrs.frozen(eq=False, repr=False)
class Page:
    """The explorer. It shows itself as the last line of a notebook's cell."""

    profile: "Profile"
    """What it shows."""
    label: str = ""
    """What it calls that."""
    against: "Profile | None" = None
    """What it compares that with."""
    against_label: str = ""
    """What it calls the other."""
    tables: Sequence[Table] = ()
    """More for the overview, such as the comparison that the profile won."""
    facts: Sequence[str] = ()
    """What to say beside the time, such as a model's throughput."""
    advice: Mapping[str, str] = attrs.field(factory=dict)
    """What to try, each with its reason, before what the steps themselves suggest."""

    def __attrs_post_init__(self) -> None:
        if self.against is self.profile and self.label and self.label == self.against_label:
            raise LabelError(
                f"{self.label!r} is the entry that the page shows, so it cannot go against that. "
                "Give another label, or explore another entry: comparison[label].explore(against=...)"
            )

    def __repr__(self) -> str:
        return "<tilepad's explorer: it shows in a notebook; elsewhere, use save_html>"

    def _repr_html_(self) -> str:
        source = html.escape(self._text()).encode("ascii", "xmlcharrefreplace").decode()
        # The sandbox keeps the page and the notebook from each other's scripts and styles.
        return (
            '<iframe title="tilepad\'s explorer" sandbox="allow-scripts" style="width: 100%; '
            "height: clamp(480px, 80vh, 900px); border: 1px solid #8886; box-sizing: border-box; "
            f'resize: vertical" srcdoc="{source}">'
            "Trust this notebook, or run the cell again, to see the explorer.</iframe>"
        )

    def _text(self) -> str:
        from tilepad.report.explorer.rendering import render  # Only now, since it loads Jinja.

        return render(self)


class Explorable(abc.ABC):
    """Something that the explorer can show."""

    __slots__ = ()

    def explore(self, against: Any = None) -> Page:
        """Give the interactive report. In a saved notebook it works with no kernel and no network.

        Parameters
        ----------
        against
            What to compare with, step by step: a profile, or anything else that has `explore`. A
            `Comparison` also takes one of its labels, and by default its second entry. The result
            of `optimize` goes against its baseline by default.

        Returns
        -------
        Page
            Leave it as the last line of a cell.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> y = tp.ops.copy(tp.pad(graph.add_variable((4, 6)), 1, "edge"))
        >>> page = tp.simulate(graph).explore(against=tp.simulate(graph, {y: 0}))
        """
        if against is None:
            return self._page()
        if not isinstance(against, Explorable):
            raise ArgumentTypeError(
                f"against= takes a profile, as from tp.simulate, not {type(against).__name__}"
            )
        return attrs.evolve(self._page(), against=against._page().profile, against_label="")

    def save_html(self, path: PathLike, against: Any = None) -> None:
        """Write the page that `explore` gives, as one file that needs nothing else.

        Parameters
        ----------
        path
            The file to write, whole or not at all.
        against
            As for `explore`.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> y = tp.ops.copy(tp.pad(graph.add_variable((4, 6)), 1, "edge"))
        >>> tp.simulate(graph).save_html("report.html")
        """
        save_page(path, self.explore(against))

    @abc.abstractmethod
    def _page(self) -> Page:
        """Its page, when it is given nothing to go against."""


def save_page(path: PathLike, page: Page) -> None:
    write_text(path, page._text())
