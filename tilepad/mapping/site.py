"""Part of a machine, which strategies and plans see as a machine of their own.

the machine's tiles    0 1 2 3 | 4 5 6 7 | 8 9 10 11        three IPUs of four tiles
a site's own numbers   . . . . | 0 1 2 . | 3 4  5  .        three tiles each of IPUs 1 and 2
the others, folded     0 1 2 0 |       0 |         3
"""

import functools
from collections.abc import Hashable

import attrs
import numpy as np

from tilepad.dtypes import DType
from tilepad.mapping.following import bringing_storage
from tilepad.mapping.forms import as_layout
from tilepad.mapping.layout import Layout
from tilepad.mapping.stored import Stored
from tilepad.mapping.strategies import Strategy
from tilepad.memo import memoised
from tilepad.views.boxes import Ints, ints
from tilepad.views.nodes import View
from tilepad_simulator import Target


def _layout_key(site: "Site", layout: Layout) -> Hashable:
    return site, layout.digest


@attrs.frozen(slots=False)
class Site:
    machine: Target
    ipus: tuple[int, ...]
    """In rising order."""
    tiles_per_ipu: int
    """It has the first so many tiles of each."""

    @staticmethod
    @functools.lru_cache(maxsize=256)  # So that the facts below are worked out once.
    def of(machine: Target, ipus: tuple[int, ...] | None = None) -> "Site":
        """Whole IPUs: by default, all."""
        chosen = range(machine.ipus) if ipus is None else sorted(set(ipus))
        return Site(machine, tuple(chosen), machine.tiles_per_ipu)

    @functools.cached_property
    def target(self) -> Target:
        """What it is to a strategy or a plan."""
        return attrs.evolve(self.machine, ipus=len(self.ipus), tiles_per_ipu=self.tiles_per_ipu)

    @functools.cached_property
    def is_whole(self) -> bool:
        return self.target == self.machine

    @functools.cached_property
    def tiles(self) -> Ints:
        """The machine's number for each of its tiles."""
        firsts = ints(self.ipus) * self.machine.tiles_per_ipu
        return ints(np.add.outer(firsts, np.arange(self.tiles_per_ipu)).ravel())

    @functools.cached_property
    def _own_numbers(self) -> Ints:
        """For each of the machine's tiles. One that it lacks is folded onto one in a like place."""
        ipu, tile = np.divmod(np.arange(self.machine.num_tiles), self.machine.tiles_per_ipu)
        numbers = ipu % len(self.ipus) * self.tiles_per_ipu + tile % self.tiles_per_ipu
        numbers[self.tiles] = np.arange(len(self.tiles))
        return ints(numbers)

    def holds(self, layout: Layout) -> bool:
        """Whether all that a layout stores is on its tiles."""
        return self.is_whole or self.folded(layout).digest == layout.digest

    def folded(self, layout: Layout) -> Layout:
        """A layout on the machine, moved onto its tiles."""
        return self.outward(self.inward(layout))

    @memoised(_layout_key)
    def inward(self, layout: Layout) -> Layout:
        """A layout on the machine, in its own numbers."""
        return _renumbered(layout, self._own_numbers)

    @memoised(_layout_key)
    def outward(self, layout: Layout) -> Layout:
        """The reverse."""
        return _renumbered(layout, self.tiles)

    def place(self, strategy: Strategy, view: View, dtype: DType, label: str) -> Layout:
        """A strategy's layout for a view, on its tiles."""
        layout = as_layout(strategy, view.shape, dtype, self.target, label)
        layout = layout if self.is_whole else self.outward(layout)
        return bringing_storage(layout, view) if isinstance(strategy, Stored) else layout

    @functools.lru_cache(maxsize=256)  # noqa: B019 - A site is a small value.
    def within(self, rest: "Site | None") -> "Site":
        """Itself, with no more tiles of each IPU than `rest` has, if the two share any IPU."""
        if rest is None or not self.share_in(rest) or self.tiles_per_ipu <= rest.tiles_per_ipu:
            return self
        return Site(self.machine, self.ipus, rest.tiles_per_ipu)

    def share_in(self, other: "Site") -> float:
        """The share of its IPUs that another site has too."""
        return len(set(self.ipus).intersection(other.ipus)) / len(self.ipus)


def _renumbered(layout: Layout, numbers: Ints) -> Layout:
    tiles = np.where(layout.tiles < 0, layout.tiles, numbers[layout.tiles.clip(0)])
    return layout if (tiles == layout.tiles).all() else attrs.evolve(layout, tiles=tiles)
