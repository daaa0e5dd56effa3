"""`sweep`: one simulation for each combination of a function's arguments."""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from numbers import Real
from typing import TYPE_CHECKING, Any, overload

import attrs

from tilepad.api.simulation import simulate
from tilepad.errors import ArgumentTypeError, LabelError
from tilepad.explore.executors import ExecutorLike, as_executor, outcomes
from tilepad.explore.optimized import Optimized
from tilepad.graph import Graph
from tilepad.limits import MAX_SWEEP_POINTS, check_limit
from tilepad.mapping import BlockCyclic, Blocks, Linear
from tilepad.report.differences import clocks_differ
from tilepad.report.profile import Profile, with_details
from tilepad.report.progress import progress_bar
from tilepad.report.step import PHASES
from tilepad.report.tables import Table, Tabular, format_bytes, format_seconds, to_frame
from tilepad_simulator import Target

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_MOST_ROWS = 60


@attrs.frozen(eq=False)
class Point:
    """One combination, with its profile or else with what went wrong."""

    arguments: dict[str, Any]
    profile: Profile | None = None
    error: str | None = None

    def record(self) -> dict[str, Any]:
        figures = self.profile.record() if self.profile else {}
        figures["error"] = self.error
        return {self.column_of(name): value for name, value in figures.items()} | self.arguments

    def column_of(self, figure: str) -> str:
        """A figure makes way for an argument of the same name."""
        return f"profile_{figure}" if figure in self.arguments else figure


@attrs.frozen(eq=False, repr=False)
class Sweep(Tabular, Sequence[Point]):
    """The points, in the order of the grid: its last argument varies fastest.

    `sweep` makes one. It is a sequence, and prints as a table.
    """

    points: tuple[Point, ...]
    """Each has its `arguments`, and a `profile` or else the text of an `error`."""

    @overload
    def __getitem__(self, index: int) -> Point: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Point]: ...
    def __getitem__(self, index: int | slice) -> Point | Sequence[Point]:
        return self.points[index]

    def __len__(self) -> int:
        return len(self.points)

    def to_pandas(self) -> "DataFrame":
        """Give the table to pandas.

        Returns
        -------
        pandas.DataFrame
            A row for each point: its arguments, its `Profile.record` and its "error". If an
            argument has the name of one of those, that figure's column begins with "profile_".

        Examples
        --------
        >>> points = tp.sweep(lambda n: tp.Graph(tp.Target.mk2(n, 4)), {"n": [1, 2]})
        >>> points.to_pandas()["n"].tolist()
        [1, 2]
        """
        frame = to_frame([point.record() for point in self])
        first = list(self[0].arguments)
        return frame[first + [column for column in frame if column not in first]]

    def plot(self, x: str | None = None, y: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw a figure against one argument, with a line for each combination of the others.

        Parameters
        ----------
        x
            The name of an argument; by default, the first.
        y
            A column of `to_pandas`; by default "cycles", or "seconds" if the targets' clocks
            differ.
        ax
            The matplotlib axes to draw on; by default, those of a new figure.

        Returns
        -------
        Axes
            The axes that were drawn on.

        Examples
        --------
        >>> def build(length):
        ...     graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        ...     return tp.ops.relu(graph.add_variable(length)).graph
        >>> ax = tp.sweep(build, {"length": [100, 200]}).plot("length", "peak_bytes")
        """
        from tilepad.report.plots.comparisons import plot_lines

        names = list(self[0].arguments)
        x = x or next(iter(names), "")
        y = y or self[0].column_of("seconds" if self._is_timed else "cycles")
        columns = list(next((point for point in self if point.profile), self[0]).record())
        if x not in names or y not in columns:
            raise LabelError(f"x must be one of {names} and y of {columns}, not {x!r} and {y!r}")
        lines: dict[str, list[tuple[Any, float]]] = {}
        for point, labels in zip(self, self._labels(), strict=True):
            if point.profile:
                line = ", ".join(f"{name}={labels[name]}" for name in names if name != x)
                at = point.arguments[x] if isinstance(point.arguments[x], Real) else labels[x]
                lines.setdefault(line, []).append((at, point.record()[y]))
        return plot_lines(lines, x, f"simulated {y.replace('_', ' ')}", ax)

    def tables(self) -> list[Table]:
        names, shown = list(self[0].arguments), zip(self[:_MOST_ROWS], self._labels(), strict=False)
        rows = [[*labels.values(), *_cells(point, self._is_timed)] for point, labels in shown]
        timed = ["time"] if self._is_timed else []
        table = Table([*names, "", *timed, "cycles", *PHASES, "peak tile"], rows, len(names) + 1)
        more = [[f"and {len(self) - len(rows):,} more: see to_pandas()"]]
        return [table] if len(self) == len(rows) else [table, Table([], more)]

    @functools.cached_property
    def _is_timed(self) -> bool:
        return clocks_differ(point.profile for point in self if point.profile)

    def _labels(self) -> list[dict[str, str]]:
        """For each point, its arguments as text."""
        names = list(self[0].arguments)
        columns = {name: _told_apart([point.arguments[name] for point in self]) for name in names}
        return [{name: columns[name][i] for name in names} for i in range(len(self))]


def sweep(
    build: Callable[..., Any],
    grid: Mapping[str, Iterable[Any]],
    *,
    executor: ExecutorLike | None = None,
    progress: bool = True,
) -> Sweep:
    """Build and simulate a graph for each combination of a function's arguments.

    Parameters
    ----------
    build
        Takes the arguments by name, and returns a Graph, a (Graph, mappings) pair, a Profile, or
        the result of `optimize`.
    grid
        `{argument: values}`.
    executor
        A `concurrent.futures.Executor` or a Dask client, to share the work. If it has other
        processes, `build` and the values must be picklable.
    progress
        Show a bar in a terminal or a notebook.

    Returns
    -------
    Sweep
        A point for each combination. One that raises is kept with its error, and one that does not
        fit with `fits == False`. The profiles have no `details`.

    Examples
    --------
    >>> def build(length):
    ...     graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    ...     tp.ops.relu(graph.add_variable(length))
    ...     return graph
    >>> [point.profile.fits for point in tp.sweep(build, {"length": [1000, 1_000_000]})]
    [True, False]
    """
    if not callable(build) or not isinstance(grid, Mapping):
        raise ArgumentTypeError(
            f"give a function and {{argument: values}}, not {build!r} and {grid!r}"
        )
    axes = {name: _values(name, values) for name, values in grid.items()}
    check_limit(math.prod(map(len, axes.values())), MAX_SWEEP_POINTS, "points in one sweep")
    todo = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    points = {}
    with progress_bar("Sweeping", show=progress) as report:
        for i, outcome in _outcomes(build, todo, as_executor(executor)):
            if isinstance(outcome, Profile):
                points[i] = Point(todo[i], profile=outcome)
            else:
                points[i] = Point(todo[i], error=outcome)
            report(len(points) / len(todo), f"{len(points):,} of {len(todo):,}")
    return Sweep(tuple(points[i] for i in range(len(todo))))


def _values(name: str, values: Any) -> list[Any]:
    is_many = isinstance(values, Iterable) and not isinstance(values, str)
    found = list(itertools.islice(values, MAX_SWEEP_POINTS + 1)) if is_many else []
    if not found:
        raise ArgumentTypeError(f"{name!r} needs a list of at least one value, not {values!r}")
    return found


def _outcomes(
    build: Callable[..., Any], todo: list[dict[str, Any]], executor: Executor | None
) -> Iterator[tuple[int, Profile | str]]:
    if executor is None:
        yield from enumerate(_attempt(build, arguments) for arguments in todo)
        return
    for i, outcome in outcomes(executor, _attempt, ((build, arguments) for arguments in todo)):
        yield i, _described(outcome) if isinstance(outcome, Exception) else outcome


def _attempt(build: Callable[..., Any], arguments: dict[str, Any]) -> Profile | str:
    try:
        profile = _profile_of(build(**arguments))
        return with_details(profile, None)  # They would keep each point's program alive.
    except Exception as error:
        return _described(error)


def _profile_of(built: Any) -> Profile:
    match built:
        case Profile():
            return built
        case Optimized():
            return built.profile
        case Graph():
            return simulate(built, allow_overflow=True)
        case (Graph() as graph, mappings):
            return simulate(graph, mappings, allow_overflow=True)
    raise ArgumentTypeError(
        "build must return a Graph, a (Graph, mappings) pair, a Profile or what optimize "
        f"returns; not a {type(built).__name__}"
    )


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _cells(point: Point, is_timed: bool) -> list[str]:
    if point.profile is None:
        return [point.error or "", *[""] * (2 + is_timed + len(PHASES))]
    profile = point.profile
    numbers = (f"{cycles:,}" for cycles in (profile.cycles, *profile.phase_cycles.values()))
    return [
        "" if profile.fits else "does not fit",
        *([format_seconds(profile.seconds)] if is_timed else []),
        *numbers,
        format_bytes(profile.peak_bytes.max()),
    ]


def _told_apart(values: Sequence[Any]) -> list[str]:
    """Short labels. Targets and strategies show only what differs from others of their name."""
    distinct = {id(value): value for value in values}
    labels = {key: str(value) for key, value in distinct.items()}
    namesakes: dict[str, dict[int, dict[str, Any]]] = collections.defaultdict(dict)
    for key, value in distinct.items():
        if isinstance(value, Target | Linear | Blocks | BlockCyclic):
            name = value.name if isinstance(value, Target) else type(value).__name__
            namesakes[name][key] = attrs.asdict(value, recurse=False)
    for name, group in namesakes.items():
        first = next(iter(group.values()))
        varied = [f for f in first if any(str(each[f]) != str(first[f]) for each in group.values())]
        for key, fields in group.items():
            settings = ", ".join(f"{field}={fields[field]}" for field in varied)
            labels[key] = f"{name}({settings})" if varied else name
    return [labels[id(value)] for value in values]
