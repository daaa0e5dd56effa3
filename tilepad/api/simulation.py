"""`simulate`: from a graph to a profile."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import attrs

import tilepad_simulator as simulator
from tilepad.compiler.lowering import Books, Lowering
from tilepad.compiler.memory import CATEGORIES, analyse_memory
from tilepad.compiler.overflow import check_fits
from tilepad.compiler.selection import Selection, check_sizes, select
from tilepad.errors import ArgumentTypeError
from tilepad.graph import Graph, Tensor
from tilepad.limits import needs_memory
from tilepad.mapping.forms import MappingLike
from tilepad.report.profile import Profile
from tilepad.report.progress import progress_bar
from tilepad.report.step import StepProfile

_WORTH_COSTING_BYTES = 1 << 28
"""With more variables than this, a program whose variables do not fit is refused at once."""


def simulate(
    graph: Graph,
    mappings: Mapping[Tensor, MappingLike] | None = None,
    *,
    outputs: Iterable[Tensor] | Tensor | None = None,
    allow_overflow: bool = False,
    progress: bool = False,
) -> Profile:
    """Predict the cycles, traffic and memory of a graph. Touches no data.

    `mappings` hold for this call only. `outputs` keeps only what those tensors depend on. A
    program that does not fit raises `TileMemoryError`, or with `allow_overflow` gets a profile
    whose `fits` is False. `progress` shows a bar in a terminal or a notebook.
    """
    check_graph(graph)
    target, placement, selection = graph.target, graph.placement(mappings), select(graph, outputs)
    if not allow_overflow and selection.resident_bytes > _WORTH_COSTING_BYTES:
        check_fits(selection, analyse_memory(selection, placement, Books()))
    check_sizes(selection, target)

    lowering = Lowering(placement)
    with progress_bar("Simulating", show=progress) as report, needs_memory("the simulation"):
        timeline = simulator.run(target, _reported(lowering, selection, report))
    memory = analyse_memory(selection, placement, lowering.books)
    if not allow_overflow:
        check_fits(selection, memory)

    steps = (
        StepProfile(**attrs.asdict(record.facts, recurse=False), spans=spans, memory_bytes=held)
        for record, spans, held in zip(
            memory.records, timeline.ipu_spans, memory.step_bytes, strict=False
        )
    )
    return Profile(
        target=target,
        cycles=timeline.cycles,
        phase_cycles=timeline.phase_cycles,
        steps=tuple(steps),
        compute_cycles=timeline.compute_cycles,
        exchange_cycles=timeline.exchange_cycles,
        sync_cycles=timeline.sync_cycles,
        bytes_sent=lowering.bytes_sent,
        bytes_received=lowering.bytes_received,
        link_bytes=lowering.link_bytes,
        host_bytes=lowering.host_bytes,
        traffic_between_tiles=lowering.between_bands,
        memory_bytes=dict(zip(CATEGORIES, memory.by_category, strict=True)),
    )


def _reported(
    lowering: Lowering, selection: Selection, report: Callable[[float, str], None]
) -> Iterator[simulator.Step | simulator.Repeat]:
    for done, item in enumerate(selection.program, 1):
        yield from lowering.steps([item])
        report(done / len(selection.program), "")


def check_graph(graph: object) -> None:
    if not isinstance(graph, Graph):
        raise ArgumentTypeError(f"expected a Graph, not {graph!r}")
