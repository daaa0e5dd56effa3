"""A model on one screen: how quick it is, whether it fits, where its cycles go, and what to try."""

import collections
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from tilepad.explore.advice import advice_for
from tilepad.explore.costed import Costed
from tilepad.explore.layers import Layer, Layers
from tilepad.explore.padding_cost import PaddingCost, padding_cost_of
from tilepad.explore.training import STAND_IN_LOSS, TrainingCost, TrainingStep, training_cost_of
from tilepad.graph import Tensor
from tilepad.report.explorer.page import Explorable, Page
from tilepad.report.profile import Profile
from tilepad.report.shares import phases_of
from tilepad.report.tables import Table, Tabular, format_bytes, format_seconds, format_share
from tilepad.splitting.split import Split

__all__ = ["Summary"]

_MOST_ROWS = 5
_OTHER = "(other)"


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Summary(Tabular, Explorable):
    """What `tilepad.onnx.Model.summary` gives. Its cycles are simulated, never measured."""

    batch: int
    """The length of the first input's first axis, or 1 if there is none."""
    period_cycles: float
    """From the end of one batch to that of the next. It is less than `cycles` if batches overlap."""
    split: str | None = None
    """On several IPUs, how they share the model: "replicas", "pipeline" or "ops"."""
    split_in_words: str = ""
    """The same, with its shares or its cuts."""
    layers: Layers
    """A row for each layer."""
    padding: PaddingCost
    """The `cycles` and `bytes` owed to each kind of padding, as `tp.padding_cost` gives them."""
    advice: dict[str, str]
    """What to try, each with the reason."""
    training: TrainingCost | None = None
    """If the model has a training step: its cycles by pass, and its memory by what it is for."""

    @property
    def profile(self) -> Profile:
        """The profile of the whole model."""
        return self.layers.profile

    @property
    def cycles(self) -> int:
        """How long one batch takes."""
        return self.profile.cycles

    @property
    def latency_seconds(self) -> float:
        """The same, at the target's clock rate. Its inputs and outputs are not streamed."""
        return self.profile.seconds

    @property
    def samples_per_second(self) -> float:
        """With an endless supply of batches. It is infinite for a model that does no work."""
        seconds = self.period_cycles / self.profile.target.clock_hz
        return self.batch / seconds if self.cycles else math.inf

    @property
    def fits(self) -> bool:
        """Whether every tile has the memory that it needs. If not, the times are as if it had."""
        return self.profile.fits

    @property
    def memory_bytes(self) -> dict[str, int]:
        """By category, on the fullest tile when it is at its fullest."""
        tile = self.profile.peak_bytes.argmax()
        return {name: int(sizes[tile]) for name, sizes in self.profile.memory_bytes.items()}

    @property
    def cycles_by_kind(self) -> dict[str, int]:
        """By ONNX op, from the most. Ops that were added to the graph later are "(other)"."""
        return self._cycles_by(lambda layer: layer.op_type)

    @property
    def cycles_by_module(self) -> dict[str, int]:
        """By innermost module, from the most. Repeated blocks are together, as in "layer.*.fc"."""
        grouped = _with_repeats_starred({layer.module for layer in self.layers.rows})
        return self._cycles_by(lambda layer: grouped[layer.module])

    @property
    def worst_layers(self) -> list[Layer]:
        """The five that take most cycles. Of repeats, with the same op and cycles, only the first."""
        return [alike[0] for alike in self._worst_alike()]

    def record(self) -> dict[str, Any]:
        """Give the summary as plain values, which `json.dumps` takes.

        Returns
        -------
        dict
            The "target"'s name, all of `Profile.record`, and the figures under the names that they
            have here. "worst_layers" are names, and an infinite rate is None.
        """
        return {
            "target": self.profile.target.name,
            **self.profile.record(),
            "batch": self.batch,
            "split": self.split,
            "samples_per_second": self.samples_per_second if self.cycles else None,
            "latency_seconds": self.latency_seconds,
            "cycles_by_kind": self.cycles_by_kind,
            "cycles_by_module": self.cycles_by_module,
            "memory_bytes": self.memory_bytes,
            "padding": {kind: attrs.asdict(owed) for kind, owed in self.padding.items()},
            "worst_layers": [layer.name for layer in self.worst_layers],
            "advice": dict(self.advice),
            **({"training": self.training.record()} if self.training else {}),
        }

    def tables(self) -> list[Table]:
        by_module = self.cycles_by_module
        tables = [
            self._facts(),
            *(self.training.tables() if self.training else ()),
            self._shares("Kind of op", self.cycles_by_kind),
            self._shares("Module", by_module if by_module.keys() - {_OTHER} else {}),
            self._worst(),
            Table(["Try", "because"], list(self.advice.items()), 2),
        ]
        return [table for table in tables if table.rows]

    def _page(self) -> Page:
        facts = [self._throughput(), *filter(None, [self.split_in_words])]
        return Page(self.profile, tables=self.tables(), facts=facts, advice=self.advice)

    def _throughput(self) -> str:
        rate = self.samples_per_second
        return (
            f"{rate:,.{0 if rate >= 100 else 2}f} samples a second, in batches of "
            f"{self.batch:,}{'' if self.fits else ', if it did fit'}"
        )

    def _facts(self) -> Table:
        target, memory, cycles = self.profile.target, self.memory_bytes, self.cycles
        peak, capacity = sum(memory.values()), target.bytes_per_tile
        phases = phases_of(self.profile)
        padding = [
            f"{kind} {format_share(owed.cycles, cycles)} ({format_bytes(owed.bytes)})"
            for kind, owed in self.padding.items()
            if owed.cycles >= 0
        ]
        savings = [
            f"; {kind} saves {-owed.cycles:,} cycles ({format_bytes(owed.bytes)})"
            for kind, owed in self.padding.items()
            if owed.cycles < 0
        ]
        facts = {
            "Simulated": f"{cycles:,} cycles on {target}",
            **({"Split": self.split_in_words} if self.split else {}),
            "Throughput": self._throughput(),
            "Latency": f"{format_seconds(self.latency_seconds)}: "
            + _listed(phases, lambda part: format_share(part, sum(phases.values()))),
            "Memory": f"{'fits' if self.fits else 'DOES NOT FIT'}: the fullest tile needs "
            f"{format_bytes(peak)} of {format_bytes(capacity)} ({format_share(peak, capacity)})",
            "": _listed(memory, format_bytes),
            "Padding": f"cycles owed to {', '.join(padding) or 'none'}{''.join(savings)}",
        }
        if 0 < peak - capacity < memory["exchange code"]:
            facts["Doubt"] = "it lacks less than its exchange code takes, the least certain figure"
        if any(layer.name == STAND_IN_LOSS for layer in self.layers.rows):
            facts["Loss"] = "the outputs' mean square stands in for it"
        return Table([], list(facts.items()), 2)

    def _shares(self, title: str, cycles: Mapping[str, int]) -> Table:
        rows = list(cycles.items())
        if len(rest := rows[_MOST_ROWS:]) > 1:
            rows[_MOST_ROWS:] = [(f"{len(rest):,} more", sum(count for _, count in rest))]
        total = sum(cycles.values())
        cells = [[name, f"{count:,}", format_share(count, total)] for name, count in rows]
        return Table([title, "cycles", "share"], cells)

    def _worst(self) -> Table:
        rows = [
            [
                f"{row.name} in {row.module}" if row.module and "/" not in row.name else row.name,
                row.op_type,
                f"{1 + len(repeats):,} x {row.cycles:,}" if repeats else f"{row.cycles:,}",
                format_share(row.exchange_cycles, row.cycles),
                f"{row.utilisation:.0%}",
            ]
            for row, *repeats in self._worst_alike()
        ]
        return Table(["Worst layers", "op", "cycles", "exchange", "used"], rows, 2)

    def _worst_alike(self) -> list[list[Layer]]:
        alike = collections.defaultdict(list)
        for layer in sorted(self.layers.rows, key=lambda layer: -layer.cycles):
            if layer.cycles:
                alike[layer.op_type, layer.cycles].append(layer)
        return list(alike.values())[:_MOST_ROWS]

    def _cycles_by(self, label: Callable[[Layer], str]) -> dict[str, int]:
        totals = collections.Counter[str]()
        for layer in self.layers.rows:
            totals[label(layer) or _OTHER] += layer.cycles
        return {name: cycles for name, cycles in totals.most_common() if cycles}


def summary_of(
    whole: Costed,
    layers: Layers,
    inputs: Sequence[Tensor],
    step: TrainingStep | None,
    split: Split | None,
) -> Summary:
    batch = inputs[0].shape[0] if inputs and inputs[0].ndim else 1
    training = training_cost_of(whole, step) if step else None
    advice, padding = advice_for(whole, inputs, batch, step), padding_cost_of(whole)
    cycles = whole.compiled.period() if whole.compiled.program.is_pipeline else whole.profile.cycles
    return Summary(
        batch=batch,
        period_cycles=split.period_cycles(whole.compiled, cycles) if split else cycles,
        split=split.kind if split else None,
        split_in_words=str(split or ""),
        layers=layers,
        padding=padding,
        advice=advice,
        training=training,
    )


def _listed(amounts: Mapping[str, int], spelled: Callable[[int], str]) -> str:
    """Those that are not zero, from the largest."""
    ranked = collections.Counter(amounts).most_common()
    return ", ".join(f"{name} {spelled(amount)}" for name, amount in ranked if amount)


def _with_repeats_starred(paths: Iterable[str]) -> dict[str, str]:
    """A repeat is a numbered module whose path differs from another's only in its numbers, and
    which has a child of the same name as that one does.

    So "h.0.mlp" and "h.1.mlp" become "h.*.mlp". The plain layers of a Sequential stay apart, and so
    does a stem that is unlike the blocks after it.
    """
    split = {path: tuple(path.split(".")) for path in paths}
    alike = collections.defaultdict(set)
    for parts in split.values():
        for i, child in enumerate(parts[1:]):
            if parts[i].isdigit():
                form = tuple("*" if part.isdigit() else part for part in parts[:i])
                alike[form, child].add(parts[: i + 1])
    repeats = {block for blocks in alike.values() if len(blocks) > 1 for block in blocks}
    return {
        path: ".".join("*" if parts[: i + 1] in repeats else part for i, part in enumerate(parts))
        for path, parts in split.items()
    }
