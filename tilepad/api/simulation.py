"""`simulate`: from a graph to a profile."""

from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias, get_args

from tilepad.compiler.memory import Memory
from tilepad.compiler.overflow import overflow_error
from tilepad.errors import InputError
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.graph.checks import as_tensors
from tilepad.limits import needs_memory
from tilepad.mapping.forms import MappingLike
from tilepad.planning.compiling import check_sizes, compiled
from tilepad.planning.exchanges import scheduled_exchanges
from tilepad.planning.io_tiles import arranged
from tilepad.planning.placement import Placement
from tilepad.program import buffers_of
from tilepad.report.profile import Profile
from tilepad.report.profiling import profile_of
from tilepad.report.progress import progress_bar
from tilepad_simulator.names import suggest

Detail: TypeAlias = Literal["ports", "messages"]

_WORTH_COSTING_BYTES = 1 << 28
"""With more variables than this, a program whose variables do not fit is refused at once."""


def simulate(
    graph: Graph,
    mappings: Mapping[Tensor, MappingLike] | None = None,
    *,
    outputs: Iterable[Tensor] | Tensor | None = None,
    allow_overflow: bool = False,
    progress: bool = False,
    detail: Detail = "ports",
) -> Profile:
    """Predict the cycles, traffic and memory of a graph. Touches no data.

    Parameters
    ----------
    graph
        The graph to simulate.
    mappings
        `{tensor: mapping}`, for this call only.
    outputs
        Keep only the ops that these tensors depend on; by default, all ops.
    allow_overflow
        For a program that does not fit, give a profile whose `fits` is False, and no error.
    progress
        Show a bar in a terminal or a notebook.
    detail
        "ports" estimates each exchange from the loads on the tiles' ports. "messages" schedules
        every message, which is slower, and gives each step the `timelines` of its tiles.

    Returns
    -------
    Profile
        The figures for the whole program, for each tile and for each step.

    Raises
    ------
    TileMemoryError
        If the program does not fit on the tiles.
    LimitError
        If it has too many messages to schedule.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable(100, "float32", mapping=0)
    >>> y = tp.ops.copy(x, mapping=1)
    >>> tp.simulate(graph).bytes_received.tolist()
    [0, 400, 0, 0]
    >>> tp.simulate(graph, {y: 0}).bytes_received.tolist()
    [0, 0, 0, 0]
    """
    if detail not in get_args(Detail):
        raise InputError(f"unknown detail {detail!r}. {suggest(detail, get_args(Detail))}")
    recorder = recorder_of(graph)
    placement = recorder.placement(mappings)
    if outputs is not None:
        recorder.check_owns(*(outputs := as_tensors(outputs)))
        placement = placement.pruned(buffers_of(*outputs))
    return checked_profile(
        arranged(placement), allow_overflow=allow_overflow, progress=progress, detail=detail
    )


def checked_profile(
    placement: Placement,
    *,
    allow_overflow: bool = False,
    progress: bool = False,
    detail: Detail = "ports",
) -> Profile:
    """The profile of a program whose loops are settled."""
    program = placement.program
    if not allow_overflow and program.held_bytes[0] > _WORTH_COSTING_BYTES:
        at_start = Memory.of(program, {}, placement.layouts)
        if at_start.peak_bytes.max() > program.target.bytes_per_tile:
            raise overflow_error(program, at_start)
    check_sizes(program)
    with progress_bar("Simulating", show=progress) as report, needs_memory("the simulation"):
        made = compiled(placement)
        exchanges = scheduled_exchanges(made) if detail == "messages" else ()
        profile, memory = profile_of(made, report, exchanges)
    if not (allow_overflow or profile.fits):
        raise overflow_error(program, memory)
    return profile
