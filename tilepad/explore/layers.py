"""A profile by layer: the steps of all the ops in one outermost `graph.naming` block."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import attrs

from tilepad.explore.costed import Costed
from tilepad.program import Op
from tilepad.program.labels import HANDOVER, layer_of
from tilepad.report.owed import border_bytes, halos
from tilepad.report.profile import Profile
from tilepad.report.step import PHASES
from tilepad.report.tables import Table, Tabular, format_bytes, to_frame
from tilepad.splitting.all_reduce import ALL_REDUCE

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["Layer", "Layers"]

_OF_SPLITS = {ALL_REDUCE: "AllReduce", HANDOVER: "Handover"}
"""The layers that a split adds, with their kinds."""


@attrs.frozen(kw_only=True)
class Layer:
    """What one layer of a model costs."""

    name: str
    """The name of its node, or of its `graph.naming` block."""
    op_type: str
    """Its ONNX op, such as "Conv"; empty for ops that were added to the graph later."""
    module: str
    """The path of the module that it came from, such as "encoder.layer.0"; empty if unknown."""
    cycles: int
    """The time that all its steps take."""
    sync_cycles: int
    """The part of `cycles` spent in syncs."""
    exchange_cycles: int
    """The part of `cycles` spent in exchanges."""
    compute_cycles: int
    """The part of `cycles` spent computing."""
    utilisation: float
    """The time that its work would take at the peak rate of all tiles, over its `cycles`."""
    peak_bytes: int
    """The most memory in use on any tile during its steps."""
    padding_bytes: int
    """The size of the padding in what it reads."""
    halo_bytes: int
    """The bytes received that would be saved if no window reached past its own stride: into a
    neighbour's halo, or into padding."""
    halo_cycles: int
    """The cycles that this would save."""

    def cells(self) -> list[str]:
        """Give the layer's row of the printed table, as text."""
        cycles = self.cycles, self.sync_cycles, self.exchange_cycles, self.compute_cycles
        return [
            self.name,
            self.op_type,
            *(f"{count:,}" for count in cycles),
            f"{self.utilisation:.0%}",
            *map(format_bytes, (self.peak_bytes, self.padding_bytes, self.halo_bytes)),
            f"{self.halo_cycles:,}",
        ]


@attrs.frozen(eq=False, repr=False)
class Layers(Tabular):
    """A model's cost by layer, as `tilepad.onnx.Model.layers` gives it.

    It prints as a table, without the layers whose figures are all zero, such as views.
    """

    rows: tuple[Layer, ...]
    """The layers, in the model's order."""
    profile: Profile
    """The profile of the whole model."""

    def to_pandas(self) -> "DataFrame":
        """Give the table to pandas.

        Returns
        -------
        pandas.DataFrame
            A row for each layer, indexed by name, with a column for each other field of `Layer`.
        """
        columns = {name: [getattr(r, name) for r in self.rows] for name in attrs.fields_dict(Layer)}
        return to_frame(columns).set_index("name")

    def tables(self) -> list[Table]:
        shown = (row for row in self.rows if row.cycles or row.peak_bytes or row.padding_bytes)
        rows = [row.cells() for row in (*shown, self._total())]
        figures = ["cycles", *PHASES, "used", "peak tile", "padding", "halos", "their cycles"]
        return [Table(["Layer", "op", *figures], rows, 2), self.profile.tables()[0]]

    def _total(self) -> Layer:
        """Its cycles are the program's. On several IPUs, layers also overlap and wait."""
        profile, rows = self.profile, self.rows
        return Layer(
            name="Total",
            op_type="",
            module="",
            cycles=profile.cycles,
            **{f"{phase}_cycles": cycles for phase, cycles in profile.phase_cycles.items()},
            utilisation=sum(row.utilisation * row.cycles for row in rows) / max(1, profile.cycles),
            peak_bytes=int(profile.peak_bytes.max()),
            padding_bytes=sum(row.padding_bytes for row in rows),
            halo_bytes=sum(row.halo_bytes for row in rows),
            halo_cycles=sum(row.halo_cycles for row in rows),
        )


def layers_of(whole: Costed, op_types: Mapping[str, str], modules: Mapping[str, str]) -> Layers:
    """`op_types` has the layers' names, in order. Ops that are in none of them follow, by name."""
    compiled, profile = whole
    peaks, ops = collections.Counter[str](), collections.defaultdict(list)
    spent: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for step, phase in itertools.product(profile.steps, (f"{p}_cycles" for p in PHASES)):
        for part, cycles in step.shared_out(step.runs * getattr(step, phase)):
            name = layer_of(part)
            spent[name][phase] += cycles
            peaks[name] = max(peaks[name], step.peak_bytes)
    for op in compiled.program.runs:
        ops[layer_of(op)].append(op)
    kinds = dict.fromkeys([*op_types, *spent], "") | dict(op_types)
    kinds |= {name: kind for name, kind in _OF_SPLITS.items() if name in spent}
    rows = (
        _layer(name, kind, modules.get(name, ""), spent[name], peaks[name], ops[name], whole)
        for name, kind in kinds.items()
    )
    return Layers(tuple(rows), profile)


def _layer(
    name: str,
    op_type: str,
    module: str,
    spent: collections.Counter[str],
    peak_bytes: int,
    ops: Sequence[Op],
    whole: Costed,
) -> Layer:
    """`spent` has its cycles in each phase."""
    compiled, tiles = whole.compiled, whole.profile.target.num_tiles
    target, runs = compiled.program.target, compiled.program.runs
    copies = compiled.program.copies
    phases = {f"{phase}_cycles": spent[f"{phase}_cycles"] for phase in PHASES}
    cycles = sum(phases.values())
    work_cycles = sum(op.primitive.least_cycles(op, target, 1) for op in ops)
    bare = [(op, *removal) for op in ops if (removal := halos(op, compiled))]
    return Layer(
        name=name,
        op_type=op_type,
        module=module,
        cycles=cycles,
        **phases,
        utilisation=min(1, copies * work_cycles / tiles / max(1, cycles)),
        peak_bytes=peak_bytes,
        padding_bytes=copies * sum(map(border_bytes, ops)),
        halo_bytes=copies * sum(runs[op] * size_bytes for op, size_bytes, _ in bare),
        halo_cycles=sum(
            runs[op] * max(0, compiled.lower(op).cycles - steps.cycles) for op, _, steps in bare
        ),
    )
