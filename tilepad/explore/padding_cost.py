"""`padding_cost`: what each kind of padding costs, as a table."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import attrs

from tilepad.errors import LabelError
from tilepad.explore.costed import Costed, costed
from tilepad.graph import Graph, Tensor
from tilepad.mapping.forms import MappingLike
from tilepad.report.owed import Owed, owed_by_kind
from tilepad.report.profile import Profile
from tilepad.report.tables import Table, Tabular, format_bytes, format_share, to_frame
from tilepad_simulator.names import suggest

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["Owed", "PaddingCost", "padding_cost"]


@attrs.frozen(eq=False, repr=False)
class PaddingCost(Tabular, Mapping[str, Owed]):
    """The `cycles` and `bytes` owed to "borders", "halos", "storage" and "lanes".

    `padding_cost` makes one. It is a read-only dict, and prints as a table.
    """

    _owed: dict[str, Owed]
    profile: Profile
    """The profile of the program with all its padding."""

    def __getitem__(self, kind: str) -> Owed:
        if kind not in self._owed:
            raise LabelError(f"no kind of padding is called {kind!r}. {suggest(kind, [*self])}")
        return self._owed[kind]

    def __iter__(self) -> Iterator[str]:
        return iter(self._owed)

    def __len__(self) -> int:
        return len(self._owed)

    def to_pandas(self) -> "DataFrame":
        """Give the table to pandas.

        Returns
        -------
        pandas.DataFrame
            The "cycles" and "bytes", indexed by kind.

        Examples
        --------
        >>> list(tp.padding_cost(tp.Graph(tp.Target.mk2())).to_pandas().index)
        ['borders', 'halos', 'storage', 'lanes']
        """
        rows = [{"kind": kind, **attrs.asdict(owed)} for kind, owed in self.items()]
        return to_frame(rows).set_index("kind")

    def tables(self) -> list[Table]:
        total = self.profile.cycles
        rows = [
            [kind, f"{owed.cycles:,}", format_share(owed.cycles, total), format_bytes(owed.bytes)]
            for kind, owed in self.items()
        ]
        return [Table(["Padding", "cycles", f"of {total:,}", "bytes"], rows)]


def padding_cost(graph: Graph, mappings: Mapping[Tensor, MappingLike] | None = None) -> PaddingCost:
    """Say what each kind of padding costs. Touches no data, and the graph need not fit.

    A kind's `cycles` are what removing it alone would save, with every element on the same tile
    and every op under the same plan. Kinds overlap, so they need not add up.

    Parameters
    ----------
    graph
        The graph to cost.
    mappings
        `{tensor: mapping}`, for this call only.

    Returns
    -------
    PaddingCost
        With `cycles` and `bytes` for each kind. Loops count each round, but for storage's bytes.

        * "borders": what Padders added to the ops' inputs, and its size.
        * "halos": what windows and shifts fetch from past their own place, and those bytes.
        * "storage": slack and ghost cells, and their memory. Its cycles may be negative.
        * "lanes": idle parts of the matrix unit, and the zero weights that would fill them.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=2))
    >>> x = graph.add_variable((8, 8), "float32", mapping=tp.mapping.Blocks((2, 1)))
    >>> y = tp.ops.stencil(tp.pad(x, 1), np.ones((3, 3)), mapping=tp.mapping.Like(x))
    >>> cost = tp.padding_cost(graph)
    >>> cost["borders"].bytes, cost["halos"].bytes, cost["lanes"].cycles
    (144, 64, 0)
    """
    return padding_cost_of(costed(graph, mappings))


def padding_cost_of(whole: Costed) -> PaddingCost:
    return PaddingCost(owed_by_kind(whole.compiled, whole.profile.cycles), whole.profile)
