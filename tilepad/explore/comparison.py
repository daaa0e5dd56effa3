"""One graph under several mappings, side by side."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import attrs

from tilepad.api.simulation import simulate
from tilepad.compiler.selection import as_outputs
from tilepad.errors import ArgumentTypeError, LabelError
from tilepad.graph import Graph, Tensor
from tilepad.mapping.forms import MappingLike
from tilepad.report.profile import PHASES, Profile
from tilepad.report.tables import Table, Tabular, format_bytes


@attrs.frozen(eq=False, repr=False)
class Comparison(Tabular, Mapping[Any, Profile]):
    """Profiles by label, fastest first. Those that do not fit come last."""

    _profiles: dict[Any, Profile]

    def __getitem__(self, label: Hashable) -> Profile:
        if label not in self._profiles:
            raise LabelError(f"no candidate is labelled {label!r}; the labels are {list(self)}")
        return self._profiles[label]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._profiles)

    def __len__(self) -> int:
        return len(self._profiles)

    @property
    def best(self) -> Any:
        """The label of the fastest candidate that fits, or None if none does."""
        return next((label for label, profile in self.items() if profile.fits), None)

    def records(self) -> list[dict[str, Any]]:
        """The table as plain numbers."""
        best = next(iter(self.values())).cycles
        return [
            {
                "label": label,
                "cycles": profile.cycles,
                "ratio": profile.cycles / best if best else 1.0,
                **{f"{phase}_cycles": cycles for phase, cycles in profile.phase_cycles.items()},
                "bytes_received": sum(profile.bytes_received.tolist()),
                "peak_bytes": int(profile.peak_bytes.max()),
                "balance": profile.balance,
                "seconds": profile.seconds,
                "fits": profile.fits,
            }
            for label, profile in self.items()
        ]

    def tables(self) -> list[Table]:
        rows = [
            [
                f"{record['label']}{'' if record['fits'] else ' (does not fit)'}",
                f"{record['cycles']:,}",
                f"{record['ratio']:.2f}x",
                *(f"{record[f'{phase}_cycles']:,}" for phase in PHASES),
                format_bytes(record["bytes_received"]),
                format_bytes(record["peak_bytes"]),
                f"{record['balance']:.0%}",
            ]
            for record in self.records()
        ]
        return [Table(["", "cycles", "ratio", *PHASES, "moved", "peak tile", "balance"], rows)]


def compare(
    graph: Graph,
    candidates: Mapping[Any, Mapping[Tensor, MappingLike] | None],
    *,
    outputs: Iterable[Tensor] | Tensor | None = None,
) -> Comparison:
    """Simulate `graph` under each of `{label: mappings}`. `outputs` is as for `simulate`."""
    if not isinstance(candidates, Mapping) or not candidates:
        raise ArgumentTypeError(f"give at least one {{label: mappings}}, not {candidates!r}")
    outputs = None if outputs is None else as_outputs(outputs)
    profiles = {
        label: simulate(graph, mappings, outputs=outputs, allow_overflow=True)
        for label, mappings in candidates.items()
    }
    ranked = sorted(profiles.items(), key=lambda pair: (not pair[1].fits, pair[1].cycles))
    return Comparison(dict(ranked))
