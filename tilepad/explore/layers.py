"""A profile by layer: the steps of all the ops that share a name."""

import collections
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import attrs

import simulator
from tilepad.api.simulation import simulate
from tilepad.compiler.lowering import Lowering
from tilepad.graph import Graph, Tensor
from tilepad.graph.placement import Placement
from tilepad.graph.program import nodes_of
from tilepad.mapping.forms import MappingLike
from tilepad.ops.base import Op
from tilepad.report.profile import Profile
from tilepad.report.step import PHASES, StepProfile
from tilepad.report.tables import Table, Tabular, format_bytes, to_frame
from tilepad.views.padding_mask import count_padding

if TYPE_CHECKING:
    from pandas import DataFrame


@attrs.frozen(kw_only=True)
class Layer:
    name: str
    op_type: str
    cycles: int
    sync_cycles: int
    exchange_cycles: int
    compute_cycles: int
    utilisation: float
    """The time that its work would take at the peak rate of all tiles, over its `cycles`."""
    peak_bytes: int
    padding_bytes: int
    """The size of the padding in what it reads."""
    halo_bytes: int
    halo_cycles: int
    """The bytes received and the cycles that would be saved if no window reached past its own
    stride: into a neighbour's halo, or into padding."""


@attrs.frozen(eq=False, repr=False)
class Layers(Tabular):
    rows: tuple[Layer, ...]
    profile: Profile

    def to_pandas(self) -> "DataFrame":
        columns = {name: [getattr(r, name) for r in self.rows] for name in attrs.fields_dict(Layer)}
        return to_frame(columns).set_index("name")

    def tables(self) -> list[Table]:
        totals = {
            n: sum(getattr(r, n) for r in self.rows) for n in list(attrs.fields_dict(Layer))[2:]
        }
        used = sum(row.utilisation * row.cycles for row in self.rows)
        totals["utilisation"] = used / max(1, totals["cycles"])
        totals["peak_bytes"] = int(self.profile.peak_bytes.max())
        rows = [
            [
                row.name,
                row.op_type,
                *(
                    f"{getattr(row, f'{kind}cycles'):,}"
                    for kind in ("", *(f"{p}_" for p in PHASES))
                ),
                f"{row.utilisation:.0%}",
                *map(format_bytes, (row.peak_bytes, row.padding_bytes, row.halo_bytes)),
                f"{row.halo_cycles:,}",
            ]
            for row in (*self.rows, Layer(name="Total", op_type="", **totals))
        ]
        figures = ["cycles", *PHASES, "used", "peak tile", "padding", "halos", "their cycles"]
        return [Table(["Layer", "op", *figures], rows, 2), self.profile.tables()[0]]


def layers_of(
    graph: Graph,
    op_types: Mapping[str, str],
    mappings: Mapping[Tensor, MappingLike] | None,
    *,
    progress: bool,
) -> Layers:
    """`op_types` has the layers' names, in order. Ops of any other name follow them."""
    profile = simulate(graph, mappings, allow_overflow=True, progress=progress)
    placement = graph.placement(mappings)
    steps, ops = collections.defaultdict(list), collections.defaultdict(list)
    for step in profile.steps:
        steps[step.name].append(step)
    for op in nodes_of(graph.program):
        assert isinstance(op, Op)
        ops[op.name].append(op)
    kinds = dict.fromkeys([*op_types, *steps], "") | dict(op_types)
    return Layers(
        tuple(_layer(n, kind, steps[n], ops[n], placement) for n, kind in kinds.items()), profile
    )


def _layer(
    name: str, op_type: str, steps: Sequence[StepProfile], ops: Sequence[Op], placement: Placement
) -> Layer:
    target = placement.target
    phases = {f"{p}_cycles": sum(s.runs * getattr(s, f"{p}_cycles") for s in steps) for p in PHASES}
    cycles, halo_bytes, halo_cycles = sum(phases.values()), 0, 0
    bare = [op.without_halos() for op in ops]
    if bare != list(ops):
        lowering = Lowering(placement)
        timeline = simulator.run(target, lowering.steps(bare))
        halo_cycles = cycles - sum(span.end_cycle - span.start_cycle for span in timeline.spans)
        halo_bytes = sum(step.bytes_received for step in steps) - int(lowering.bytes_received.sum())
    return Layer(
        name=name,
        op_type=op_type,
        cycles=cycles,
        **phases,
        utilisation=sum(op.least_cycles(target, 1) for op in ops)
        / target.num_tiles
        / max(1, cycles),
        peak_bytes=max((step.peak_bytes for step in steps), default=0),
        padding_bytes=sum(
            count_padding(x.view) * x.dtype.itemsize for op in ops for x in op.inputs
        ),
        halo_bytes=max(0, halo_bytes),
        halo_cycles=max(0, halo_cycles),
    )
