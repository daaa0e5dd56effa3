"""`run`: a graph's values, with its profile."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from tilepad.api.evaluation import Values
from tilepad.api.simulation import checked_profile
from tilepad.api.store import Store
from tilepad.dtypes import Array, as_values
from tilepad.errors import ArgumentTypeError, InputError
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.graph.checks import check_writable
from tilepad.limits import needs_memory
from tilepad.mapping.forms import MappingLike
from tilepad.planning.io_tiles import arranged
from tilepad.program import Kind, buffers_of
from tilepad.program.program import loops_in
from tilepad.report.profile import Profile
from tilepad.report.progress import progress_bar

_QUIET_SECONDS = 1.0


@attrs.frozen(eq=False, repr=False)
class Result:
    """What `run` gives: index it with any tensor or view for its values when the program ended.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable(3, "int32")
    >>> result = tp.run(graph, {x: [1, 2, 3]})
    >>> result[x[::-1]].tolist()
    [3, 2, 1]
    """

    profile: Profile
    """The cycles, traffic and memory of the run, as `simulate` gives them for the rounds that ran."""
    rounds_run: tuple[int, ...]
    """How many rounds each loop with `until` ran in all, in the order that the loops were begun."""
    _graph: Graph
    _values: Values

    def __getitem__(self, tensor: Tensor) -> Array:
        recorder_of(self._graph).check_owns(tensor)
        return self._values[tensor]

    def __repr__(self) -> str:
        return f"<Result of {self.profile.cycles:,} simulated cycles; index it with a tensor>"


def run(
    graph: Graph,
    inputs: Mapping[Tensor, Any] | None = None,
    mappings: Mapping[Tensor, MappingLike] | None = None,
    *,
    progress: bool = True,
) -> Result:
    """Compute a graph's values, and simulate it.

    Parameters
    ----------
    graph
        The graph to run.
    inputs
        `{variable: array}`. Each array is converted to its variable's type, and is left unchanged.
        A trainable model's weights and an optimizer's state have values already, which these replace.
    mappings
        `{tensor: mapping}`, for this call only. No value depends on them.
    progress
        In a terminal or a notebook, show a bar once the values have taken a second.

    Returns
    -------
    Result
        The values, by tensor, and the profile.

    Raises
    ------
    InputError
        If data does not suit its variable, or an op reads elements that have none.
    TileMemoryError
        If the program does not fit on the tiles.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable(3, "int32")
    >>> y = tp.ops.copy(tp.pad(x, 2, "reflect"))
    >>> tp.run(graph, {x: [1, 2, 3]})[y].tolist()
    [3, 2, 1, 2, 3, 2, 1]
    """
    inputs = {} if inputs is None else inputs
    if not isinstance(inputs, Mapping):
        raise ArgumentTypeError(f"inputs are given as {{tensor: array}}, not a {type(inputs)}")
    placement = recorder_of(graph).placement(mappings)
    profile = checked_profile(arranged(placement, {}))  # What does not fit is refused first.
    values = evaluate(graph, inputs, progress=progress)
    if values.rounds_run:
        profile = checked_profile(arranged(placement, values.rounds_run))
    stopping = (loop for loop in loops_in(placement.program.body) if loop.until)
    rounds_run = tuple(values.rounds_run[loop.counter] for loop in stopping)
    return Result(profile, rounds_run, graph, values)


def evaluate(graph: Graph, inputs: Mapping[Tensor, Any], *, progress: bool = False) -> Values:
    """A graph's values alone, whether or not it fits its target."""
    bar = progress_bar("Running", show=progress, after_seconds=_QUIET_SECONDS)
    with needs_memory("the run"), bar as report:
        return Values(recorder_of(graph).placement().program, _load(graph, inputs), report)


def _load(graph: Graph, inputs: Mapping[Tensor, Any]) -> Store:
    recorder_of(graph).check_owns(*inputs)
    for buffer in buffers_of(*inputs):
        if buffer.kind not in (Kind.VARIABLE, Kind.HOST):
            raise InputError(
                f"only variables take input, and {buffer.label} is a {buffer.kind.value}"
            )
    check_writable(*inputs)
    store = Store()
    for tensor, initial in recorder_of(graph).initial_values.items():
        store.write(tensor.operand, np.broadcast_to(initial, tensor.shape))  # So it is read-only.
    for tensor, data in inputs.items():
        values = as_values(data, tensor.dtype, tensor.label)
        if values.shape != tensor.shape:
            raise InputError(
                f"the data for {tensor.label} has shape {values.shape}, not {tensor.shape}"
            )
        store.write(tensor.operand, values)
    return store
