"""The widgets for one tensor, and the mapping that they stand for."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import ipywidgets as widgets

from tilepad.explore.controls.subjects import Subject, has_constant_padding, labelled
from tilepad.mapping import (
    BlockCyclic,
    Blocks,
    BlocksByIpu,
    Like,
    Linear,
    MappingMethod,
    Planned,
    Stored,
)
from tilepad.mapping.grids import useful_parts
from tilepad.views.stretches import count_distinct

_RECORDED = "as recorded"
_NO_AXIS = -1  # To a menu, None means that nothing is chosen.
_MULTIPLES = (1, 2, 4, 8, 16, 32, 64)
_HALOS = range(9)
_MOST_PERMUTED = 4  # With more axes than this, only the innermost is chosen.
_MOST_CYCLIC_BLOCKS = 4096  # Or as many as three a tile. More take too long to follow a slider.


class Form:
    """Its widgets hold the choice. Those that do not apply are hidden, and keep their values."""

    def __init__(self, subject: Subject, on_change: Callable[[], None]) -> None:
        self._subject, self._on_change, self._is_quiet = subject, on_change, False
        self._initial: dict[Any, int | None] = {}
        """Each widget, with the index of the option that it starts at."""
        x, shape, tiles = subject.x, subject.shape, len(subject.tiles)
        self._axes = axes = [axis for axis, length in enumerate(shape) if length > 1]

        self._padding = self._menu("Padding", _plain([_RECORDED, "LOCAL", "EDGE", "ZERO"]))
        self._strategy = self._menu("Mapping", _strategies(subject))
        self._leader = self._menu("Like", labelled(subject.leaders))
        self._tile = self._slider("Tile", subject.tiles, subject.tiles[0])
        rows = [math.prod(shape[axis:]) for axis in axes[1:]]
        grains = [*_powers_of_two(2 * math.prod(shape) // tiles), *rows]
        self._grain = self._slider("Grain", grains, max(1, 8 // x.dtype.itemsize))
        self._grid, self._block = {}, {}
        own = subject.recorded_tiles
        grid = (own if isinstance(own, Blocks) else Blocks()).grid_for(shape, tiles)
        for a in axes:
            parts = useful_parts(shape[a], tiles).tolist()
            self._grid[a] = self._slider(f"Parts, axis {a}", parts, grid[a])
            lengths = [*_powers_of_two(shape[a]), shape[a]]
            self._block[a] = self._slider(f"Block, axis {a}", lengths, -(-shape[a] // grid[a]))

        stored = subject.recorded_storage
        order = () if stored.order == tuple(range(x.ndim)) else stored.order
        self._order = self._menu("Order", [("default", ()), *_orders(x.ndim, axes)], order)
        axis, size = stored.group or (_NO_AXIS, 16)
        groups = [("none", _NO_AXIS), *((f"axis {a}", a) for a in axes)]
        self._group = self._menu("Group", groups, axis)
        self._members = self._menu("Group size", _plain(_MULTIPLES[1:]), size)
        self._multiples, self._halo = {}, {}
        for a in range(x.ndim):
            multiple = stored.multiples[a]
            self._multiples[a] = self._menu(f"Multiple, axis {a}", _plain(_MULTIPLES), multiple)
            self._halo[a] = self._menu(f"Halo, axis {a}", _plain(_HALOS), stored.halo[a])

        sliders = [self._tile, self._grain, *self._grid.values(), *self._block.values()]
        columns = [
            [self._padding, self._strategy, self._leader, *sliders],
            [self._order, *self._multiples.values()],
            [self._group, self._members, *self._halo.values()],
        ]
        self.widget = widgets.HBox([*map(widgets.VBox, columns)]).add_class("tilepad-form")
        self._show_what_applies()

    def mapping(self) -> Any:
        """None if it is as recorded."""
        shown = filter(self._applies, self._initial)
        if all(control.index == self._initial[control] for control in shown):
            return None
        if self._applies(self._padding):
            return MappingMethod[self._padding.value]
        tiles = self._tiles()
        if is_snapshot := tiles is None:
            tiles = self._subject.x.graph.get_tile_mapping(self._subject.x)
        group = self._group.value
        halo = tuple(c.value if self._applies(c) else 0 for c in self._halo.values())
        stored = Stored(
            tiles,
            order=self._order.value or None,
            group=None if group == _NO_AXIS else (group, self._members.value),
            multiples={axis: c.value for axis, c in self._multiples.items() if c.value > 1},
            halo=halo if any(halo) else None,
        )
        # A bare snapshot would bring back the storage that the widgets have taken away.
        return tiles if stored == Stored(tiles) and not is_snapshot else stored

    def reset(self) -> None:
        self._is_quiet = True
        for control, first in self._initial.items():
            control.index = first
        self._is_quiet = False
        self._show_what_applies()

    def _tiles(self) -> Any:
        def lengths(sliders: dict[int, Any]) -> tuple[int, ...]:
            return tuple(sliders[a].value if a in sliders else 1 for a in self._halo)

        makers: dict[str, Callable[[], Any]] = {
            _RECORDED: lambda: self._subject.recorded_tiles,
            "Linear": lambda: Linear(self._grain.value),
            "Blocks": lambda: Blocks(lengths(self._grid)),
            "BlocksByIpu": BlocksByIpu,
            "BlockCyclic": lambda: BlockCyclic(lengths(self._block)),
            "Like": lambda: Like(self._subject.leaders[self._leader.value]),
            "Planned": Planned,
            "one tile": lambda: self._tile.value,
        }
        return makers[self._strategy.value]()

    def _show_what_applies(self) -> None:
        subject, strategy, axes = self._subject, self._strategy.value, self._axes
        applying = {
            "Linear": [self._grain],
            "Blocks": [*self._grid.values()],
            "BlockCyclic": [*self._block.values()],
            "Like": [self._leader],
            "one tile": [self._tile],
        }.get(strategy, [])
        applying.append(self._padding if has_constant_padding(subject.x) else self._strategy)
        if subject.is_whole:
            applying += [self._multiples[axis] for axis in axes]
            applying += [self._order, self._group] if len(axes) > 1 else []
            applying += [self._members] if self._group.value != _NO_AXIS else []
            if not isinstance(self._tiles(), Linear | BlockCyclic):
                applying += [self._halo[axis] for axis in axes if axis != self._group.value]
        for control in self._initial:
            control.layout.display = None if control in applying else "none"

    @staticmethod
    def _applies(control: Any) -> bool:
        return control.layout.display is None

    def _changed(self, change: Any) -> None:
        if self._is_quiet:
            return
        self._is_quiet, shape, tiles = True, self._subject.shape, len(self._subject.tiles)
        _make_room(change.owner, self._grid, lambda axis, parts: parts, -1, tiles)
        most = max(_MOST_CYCLIC_BLOCKS, 3 * tiles)
        _make_room(change.owner, self._block, lambda axis, n: -(-shape[axis] // n), 1, most)
        self._is_quiet = False
        self._show_what_applies()
        self._on_change()

    def _menu(self, name: str, options: Sequence[tuple[str, Any]], first: Any = None) -> Any:
        if first is not None and first not in [value for _, value in options]:
            options = [*options, (str(first), first)]
        menu = widgets.Dropdown(description=name, options=options)
        if first is not None:
            menu.value = first
        return self._watched(menu)

    def _slider(self, name: str, options: Iterable[int], first: int) -> Any:
        """The browser sends a widget's next value only once the kernel is done with its last."""
        steps = sorted({*options, first})
        return self._watched(widgets.SelectionSlider(description=name, options=steps, value=first))

    def _watched(self, control: Any) -> Any:
        self._initial[control] = control.index
        control.observe(self._changed, "value")
        return control


def _strategies(subject: Subject) -> list[tuple[str, str]]:
    x, target = subject.x, subject.x.graph.target
    can_be_cut = x.size > 1 and len(subject.tiles) > 1
    offered = {
        "Linear": can_be_cut,
        "Blocks": can_be_cut,
        "BlocksByIpu": can_be_cut and len(subject.tiles) > target.tiles_per_ipu,
        "BlockCyclic": can_be_cut,
        "Like": bool(subject.leaders),
        "Planned": subject.can_be_planned,
        "one tile": math.prod(subject.shape) * x.dtype.itemsize <= target.bytes_per_tile,
    }
    if x.view.may_alias and count_distinct([x.view]) < x.size:  # One element would get two tiles.
        offered.clear()
    return _plain([_RECORDED, *(name for name, suits in offered.items() if suits)])


def _orders(rank: int, axes: list[int]) -> list[tuple[str, Any]]:
    """Axes of length 1 go outermost, since their place makes no difference."""
    orders: Iterable[Sequence[int]] = itertools.permutations(axes)
    if len(axes) > _MOST_PERMUTED:
        orders = ([*(a for a in axes if a != last), last] for last in reversed(axes))
    return _plain((*(a for a in range(rank) if a not in axes), *order) for order in orders)


def _make_room(
    moved: Any, sliders: dict[int, Any], parts: Callable[[int, int], int], way: int, most: int
) -> None:
    """Move the other axes' sliders one `way`, until the grid has at most `most` blocks."""
    while moved in sliders.values():
        counts = {slider: parts(axis, slider.value) for axis, slider in sliders.items()}
        if math.prod(counts.values()) <= most:
            return
        others = [slider for slider in counts if slider is not moved and counts[slider] > 1]
        max(others or [moved], key=counts.__getitem__).index += way


def _plain(values: Iterable[Any]) -> list[tuple[str, Any]]:
    return [(str(value), value) for value in values]


def _powers_of_two(most: int) -> list[int]:
    return [1 << power for power in range(max(1, most.bit_length()))]
