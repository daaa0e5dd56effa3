"""A graph that is compiled once, for reports that need its ops' steps as well as its profile."""

from collections.abc import Mapping
from typing import NamedTuple

from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.limits import needs_memory
from tilepad.mapping.forms import MappingLike
from tilepad.planning import compiling
from tilepad.planning.compiled import Compiled
from tilepad.planning.io_tiles import arranged
from tilepad.report.profile import Profile
from tilepad.report.profiling import profile_of
from tilepad.report.progress import progress_bar


class Costed(NamedTuple):
    compiled: Compiled
    profile: Profile


def costed(
    graph: Graph, mappings: Mapping[Tensor, MappingLike] | None, *, progress: bool = False
) -> Costed:
    """It need not fit."""
    placement = arranged(recorder_of(graph).placement(mappings))
    compiling.check_sizes(placement.program)
    with progress_bar("Simulating", show=progress) as report, needs_memory("the simulation"):
        compiled = compiling.compiled(placement)
        return Costed(compiled, profile_of(compiled, report)[0])
