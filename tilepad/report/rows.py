"""A profile by variable and by scope, as rows of plain values."""

import functools
from collections.abc import Sequence
from typing import Any

from tilepad.report.details import Variable
from tilepad.report.step import PHASES, StepProfile, unpack

_AS_THEY_ARE = (
    "name", "category", "shape", "dtype", "scope", "mapping", "storage", "first_step", "last_step",
)  # fmt: skip
VARIABLE_COLUMNS = (
    *_AS_THEY_ARE, "bytes", "slack_bytes", "ghost_bytes", "tiles", "most_bytes_on_a_tile",
)  # fmt: skip
_PHASE_CYCLES = tuple(f"{phase}_cycles" for phase in PHASES)
_SUMMED = (*_PHASE_CYCLES, "bytes_sent", "bytes_received", "link_bytes", "host_bytes")
SCOPE_COLUMNS = ("scope", "steps", "cycles", "share", *_SUMMED, "peak_bytes")


def variable_rows(variables: Sequence[Variable]) -> list[dict[str, Any]]:
    """A row for each, in order, with `VARIABLE_COLUMNS`. Bytes are over all the tiles."""

    @functools.cache
    def sums(packed: bytes) -> tuple[int, int, int]:
        sizes = unpack(packed)
        return int(sizes.sum()), int((sizes > 0).sum()), int(sizes.max())

    def row(variable: Variable) -> dict[str, Any]:
        size, tiles, most = sums(variable.packed)
        gaps = sums(variable.packed_slack)[0], sums(variable.packed_ghosts)[0]
        values = *(getattr(variable, name) for name in _AS_THEY_ARE), size, *gaps, tiles, most
        return dict(zip(VARIABLE_COLUMNS, values, strict=True))

    return list(map(row, variables))


def scope_rows(steps: Sequence[StepProfile], total_cycles: int) -> list[dict[str, Any]]:
    """A row for each scope that has ops of its own, in order of first use, with `SCOPE_COLUMNS`.

    Loops count each round, and a fused step is shared among its parts, so the rows add up to the
    steps. `share` is of `total_cycles`, and `peak_bytes` is the most in any of its `steps`.
    """
    rows: dict[tuple[str, ...], dict[str, Any]] = {}
    for step in steps:
        for scope in dict.fromkeys(part.scope for part in step.parts):
            row = rows.setdefault(scope, dict.fromkeys(SCOPE_COLUMNS, 0) | {"scope": scope})
            row["steps"] += 1
            row["peak_bytes"] = max(row["peak_bytes"], step.peak_bytes)
        for name in _SUMMED:
            for part, amount in step.shared_out(step.runs * getattr(step, name)):
                rows[part.scope][name] += amount
    for row in rows.values():
        row["cycles"] = sum(row[name] for name in _PHASE_CYCLES)
        row["share"] = row["cycles"] / total_cycles if total_cycles else 0.0
    return list(rows.values())
