"""What a simulation found."""

import copy
import functools
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from tilepad.compiler.memory import CATEGORIES
from tilepad.compiler.tally import MOST_BANDS
from tilepad.errors import InputError, LabelError, ShapeError
from tilepad.report.at_a_glance import tables_of
from tilepad.report.details import Deferred, Details, Placed
from tilepad.report.explorer.page import Explorable, Page
from tilepad.report.files import PathLike, reading_json, write_json, write_text
from tilepad.report.findings import explanation
from tilepad.report.rows import SCOPE_COLUMNS, VARIABLE_COLUMNS, scope_rows, variable_rows
from tilepad.report.shares import whole_cycles
from tilepad.report.step import PHASES, StepProfile, dict_field
from tilepad.report.tables import (
    Paragraphs,
    Table,
    Tabular,
    to_frame,
)
from tilepad.report.trace import trace
from tilepad.report.versions import FORMAT_VERSION, up_to_date
from tilepad.views.boxes import Ints
from tilepad_simulator import Target
from tilepad_simulator.names import suggest

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_BY_TILE = (
    *(f"{kind}_cycles" for kind in (*PHASES, "busy")),
    *("bytes_sent", "bytes_received", "link_bytes", "host_bytes", "peak_bytes"),
)


def _frozen_ints(values: Any) -> Ints:
    array = np.array(values, np.int64)
    array.flags.writeable = False
    return array


def _same_arrays(a: dict[str, Ints], b: dict[str, Ints]) -> bool:
    return a.keys() == b.keys() and all(np.array_equal(a[key], b[key]) for key in a)


def _per_tile() -> Any:
    return attrs.field(converter=_frozen_ints, eq=attrs.cmp_using(np.array_equal), hash=False)


def _picture(name: str, summary: str) -> Callable[..., "Axes"]:
    def plot(self: "Profile", ax: "Axes | None" = None) -> Any:
        """{summary}

        Parameters
        ----------
        ax
            The matplotlib axes to draw on; by default, those of a new figure.

        Returns
        -------
        Axes
            The axes that were drawn on.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> y = tp.ops.copy(tp.pad(graph.add_variable((4, 6)), 1, "edge"))
        >>> ax = tp.simulate(graph).{name}()
        """
        from tilepad.report.plots import profiles  # Only now, since it loads matplotlib.

        return getattr(profiles, name)(self, ax)

    plot.__name__, plot.__doc__ = name, str(plot.__doc__).format(name=name, summary=summary)
    return plot


@attrs.frozen(kw_only=True, repr=False)
class Profile(Tabular, Explorable):
    """The cycles, traffic and memory of a program: a prediction, never a hardware measurement.

    The arrays have one entry a tile, and cover the whole program. On every tile,
    `compute_cycles + exchange_cycles + sync_cycles == cycles`; waiting counts as sync.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable((4, 6), name="x")
    >>> y = tp.ops.copy(tp.pad(x, 1, "edge"), name="y")
    >>> profile = tp.simulate(graph)
    >>> profile.fits, [step.name for step in profile.steps]
    (True, ['y'])
    """

    target: Target
    """The machine that was simulated."""
    cycles: int
    """How long the whole program takes."""
    phase_cycles: dict[str, int] = dict_field(PHASES)
    """`cycles`, split by the phase that the machine was in; of several IPUs, the last to end."""
    steps: tuple[StepProfile, ...]
    """The steps in order. A step in a loop is listed once."""
    compute_cycles: Ints = _per_tile()
    """Each tile's time in compute."""
    exchange_cycles: Ints = _per_tile()
    """Each tile's time in exchange."""
    sync_cycles: Ints = _per_tile()
    """Each tile's time in syncs and in waiting for other tiles."""
    bytes_sent: Ints = _per_tile()
    """The payload that each tile sends."""
    bytes_received: Ints = _per_tile()
    """The payload that each tile receives."""
    link_bytes: Ints = _per_tile()
    """Those of `bytes_received` that came from another IPU."""
    host_bytes: Ints = _per_tile()
    """Those of `bytes_sent` and `bytes_received` that passed to or from the host."""
    memory_bytes: dict[str, Ints] = dict_field(CATEGORIES, eq=attrs.cmp_using(_same_arrays))
    """`peak_bytes`, by category."""
    traffic_between_tiles: Ints = _per_tile()
    """Bytes received, by sender and then receiver. Past 128 tiles, by 128 even bands of tiles."""
    _details: Deferred | None = attrs.field(default=None, init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        tiles, phases = self.target.num_tiles, [getattr(self, f"{p}_cycles") for p in PHASES]
        arrays = [*phases, self.bytes_sent, self.bytes_received, self.link_bytes, self.host_bytes]
        if (
            any(array.shape != (tiles,) for array in [*arrays, *self.memory_bytes.values()])
            or self.traffic_between_tiles.shape != (min(tiles, MOST_BANDS),) * 2
            or (np.sum(phases, axis=0) != self.cycles).any()
        ):
            raise ShapeError(f"the figures are no profile of {self.cycles} cycles on {tiles} tiles")

    @functools.cached_property
    def peak_bytes(self) -> Ints:
        """The memory in use on each tile when it is at its fullest."""
        return _frozen_ints(sum(self.memory_bytes.values()))

    @property
    def details(self) -> Details | None:
        """Its variables, each step's traffic and tensors, and what padding costs.

        They are worked out when first needed. A sweep's profiles, and files from before version 3,
        have none.
        """
        return self._details.get() if self._details else None

    @property
    def seconds(self) -> float:
        """`cycles`, at the target's clock rate."""
        return self.cycles / self.target.clock_hz

    @property
    def fits(self) -> bool:
        """Whether every tile has the memory that it needs."""
        return bool(self.peak_bytes.max() <= self.target.bytes_per_tile)

    @property
    def traffic_bytes(self) -> dict[str, int]:
        """Bytes delivered, by the way that they took."""
        between, link = int(self.traffic_between_tiles.sum()), int(self.link_bytes.sum())
        return {"on-chip": between - link, "link": link, "host": int(self.host_bytes.sum())}

    @property
    def busy_cycles(self) -> Ints:
        """For each tile, its time in exchange and compute."""
        return self.compute_cycles + self.exchange_cycles

    @property
    def balance(self) -> float:
        """The mean tile's busy time over the busiest tile's. 1 is even."""
        busy = self.busy_cycles
        return float(busy.mean() / busy.max()) if busy.any() else 1.0

    def explain(self) -> str:
        """Say what bounds the steps that matter most, and what might help.

        Returns
        -------
        str
            At most 18 lines: the dearest steps, with like ones together, and then what is most
            worth trying. Each of the `steps` has an `explain` of its own.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> y = tp.ops.copy(tp.pad(x, 1, "edge"), name="y")
        >>> tp.simulate(graph).explain().startswith("step 0, 'y'")
        True
        """
        return Paragraphs(explanation(self))

    def record(self) -> dict[str, Any]:
        """Give the whole program as one row of plain values.

        Returns
        -------
        dict
            "cycles" and those of each phase, all the "bytes_received", the fullest tile's
            "peak_bytes", "balance", "seconds" and "fits".

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> y = tp.ops.copy(tp.pad(x, 1, "edge"), name="y")
        >>> tp.simulate(graph).record()["fits"]
        True
        """
        return {
            "cycles": self.cycles,
            **{f"{phase}_cycles": cycles for phase, cycles in self.phase_cycles.items()},
            "bytes_received": int(self.bytes_received.sum()),
            "peak_bytes": int(self.peak_bytes.max()),
            "balance": self.balance,
            "seconds": self.seconds,
            "fits": self.fits,
        }

    def to_pandas(self, by: str = "tile") -> "DataFrame":
        """Give the figures to pandas.

        Parameters
        ----------
        by
            "tile", "step", "scope", or "variable", which takes the `details`.

        Returns
        -------
        pandas.DataFrame
            A row for each of those.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> y = tp.ops.copy(tp.pad(x, 1, "edge"), name="y")
        >>> tp.simulate(graph).to_pandas("step")["name"].tolist()
        ['y']
        """
        if by not in (kinds := ("tile", "step", "scope", "variable")):
            raise LabelError(f"a profile has rows by one of {kinds}, not by {by!r}")
        if by == "scope":
            rows = scope_rows(self.steps, whole_cycles(self))
            return to_frame(rows).reindex(columns=SCOPE_COLUMNS)
        if by == "variable":
            if not self.details:
                raise InputError("sweeps and old files keep no variables; simulate the graph again")
            rows = variable_rows(self.details.variables)
            return to_frame(rows).reindex(columns=VARIABLE_COLUMNS).rename_axis(by)
        if by == "step":
            return to_frame([step.record() for step in self.steps]).rename_axis(by)
        return to_frame({name: getattr(self, name) for name in _BY_TILE}).rename_axis(by)

    def save(self, path: PathLike) -> None:
        """Write versioned JSON, which `Profile.load` reads back equal.

        Parameters
        ----------
        path
            The file to write, whole or not at all.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> y = tp.ops.copy(tp.pad(x, 1, "edge"), name="y")
        >>> tp.simulate(graph).save("profile.json")
        """
        from tilepad.report import serial

        details = self.details and serial.to_shared_data(self.details, Placed)
        write_json(path, "profile", FORMAT_VERSION, serial.to_data(self) | {"details": details})

    @classmethod
    def load(cls, path: PathLike) -> "Profile":
        """Read a profile that `save` wrote, in this release or an earlier one.

        Parameters
        ----------
        path
            The file to read.

        Returns
        -------
        Profile
            The profile that was saved.

        Raises
        ------
        FormatError
            If the file is damaged, of another kind, or from a newer release.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> y = tp.ops.copy(tp.pad(x, 1, "edge"), name="y")
        >>> tp.simulate(graph).save("profile.json")
        >>> tp.Profile.load("profile.json") == tp.simulate(graph)
        True
        """
        from tilepad.report import serial

        with reading_json(path, "profile", FORMAT_VERSION) as (version, data):
            data = up_to_date(data, version)
            saved_details, profile = data.pop("details"), serial.from_data(data, cls)
            lengths = {len(figures) for step in profile.steps for figures in step.by_tile.values()}
            if lengths - {profile.target.num_tiles}:
                raise ValueError("a step's figures are not one a tile")
            for step in (step for step in profile.steps if step.packed_messages):
                step.timelines  # noqa: B018 - so that damage shows now
            if saved_details is None:
                return profile
            details = serial.from_shared_data(saved_details, Details, Placed)
            details.check(profile.target.num_tiles, len(profile.steps))
            return with_details(profile, Deferred(details))

    def save_trace(self, path: PathLike) -> None:
        """Write Chrome trace JSON, which Perfetto opens.

        Parameters
        ----------
        path
            The file to write. It has a track for each IPU, and for each tile that has a timeline.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> y = tp.ops.copy(tp.pad(x, 1, "edge"), name="y")
        >>> tp.simulate(graph).save_trace("trace.json")
        """
        write_text(path, json.dumps(trace(self)))

    def plot_chip(
        self, figure: str | ArrayLike = "busy_cycles", ax: "Axes | None" = None
    ) -> "Axes":
        """Draw the chip as a heat map.

        Parameters
        ----------
        figure
            The name of a column of `to_pandas()`, or any array with a number for each tile.
        ax
            The matplotlib axes to draw on; by default, those of a new figure.

        Returns
        -------
        Axes
            The axes that were drawn on.

        Examples
        --------
        >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        >>> x = graph.add_variable((4, 6), name="x")
        >>> y = tp.ops.copy(tp.pad(x, 1, "edge"), name="y")
        >>> ax = tp.simulate(graph).plot_chip("bytes_received")
        """
        from tilepad.report.plots.profiles import plot_chip

        if not isinstance(figure, str):
            return plot_chip(self, np.asarray(figure), "value", ax)
        if figure not in _BY_TILE:
            raise LabelError(f"no figure is called {figure!r}. {suggest(figure, _BY_TILE)}")
        return plot_chip(self, getattr(self, figure), figure.replace("_", " "), ax)

    plot_timeline = _picture("plot_timeline", "Draw the phases of each IPU over time.")
    plot_phases = _picture("plot_phases", "Draw how each tile spent its cycles.")
    plot_traffic = _picture("plot_traffic", "Draw the bytes that passed between each two tiles.")
    plot_memory = _picture("plot_memory", "Draw each tile's memory by category.")
    plot_memory_over_steps = _picture("plot_memory_over_steps", "Draw each step's fullest tile.")

    def tables(self) -> list[Table]:
        """The summary: the main facts, the worst steps, and their plans."""
        return tables_of(self)

    def _page(self) -> Page:
        return Page(self)


def with_details(profile: Profile, details: Deferred | None) -> Profile:
    """A copy that has these. `attrs.evolve` drops them, since they may no longer be true."""
    profile = copy.copy(profile)
    object.__setattr__(profile, "_details", details)
    return profile
