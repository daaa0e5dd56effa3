"""The data that the page's scripts draw, as values that JSON can hold."""

import base64
import collections
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tilepad.dtypes import Array
from tilepad.report.details import MARKS, Details, Picture, Placed, StepDetails
from tilepad.report.explorer.lanes import lanes_of
from tilepad.report.gaps import Gaps
from tilepad.report.rows import scope_rows, variable_rows
from tilepad.report.shares import whole_cycles
from tilepad.report.step import PHASES, StepProfile, pack, unpack
from tilepad.report.tables import printable

if TYPE_CHECKING:
    from tilepad.report.profile import Profile

Row = dict[str, Any]
Scope = tuple[str, ...]

WHOLE_FIGURES = (
    *(f"{kind}_cycles" for kind in ("busy", *reversed(PHASES))),
    *("bytes_sent", "bytes_received", "link_bytes", "host_bytes", "peak_bytes"),
)
MOST_ARRAY_BYTES = 10_000_000
"""When the packed arrays come to this, the steps that remain, which are the cheapest, get none."""
_TOO_LARGE = "To keep this page small, only dearer steps have their figures by tile."
NO_DETAILS = (
    "A sweep's profiles, and old files, keep no variables, tensors or padding cost. "
    "To see those, build the graph and explore tp.simulate(graph)."
)
_MODULE_END = re.compile(r"(?<=[^./])[./]")


class _Shared:
    """Arrays and pictures, each kept once. The rest of the data gives their places."""

    def __init__(self) -> None:
        self.arrays: dict[bytes, int] = {}
        self.array_bytes = 0
        self.placements: list[Row] = []
        self._places: dict[Placed, int] = {}

    def array(self, figures: bytes | Array) -> int:
        packed = figures if isinstance(figures, bytes) else pack(figures)
        self.array_bytes += 0 if packed in self.arrays else len(packed)
        return self.arrays.setdefault(packed, len(self.arrays))

    def each(self, figures: Mapping[str, bytes | Array]) -> dict[str, int]:
        return {name: self.array(values) for name, values in figures.items()}

    def placement(self, placed: Placed) -> int:
        if placed not in self._places:
            self._places[placed] = len(self.placements)
            views = [(placed.picture, placed.mapping), (placed.storage_picture, placed.storage)]
            pictures = [self._picture(picture, words) for picture, words in views if picture]
            unpictured = [{"words": f"{placed.mapping}. It has no picture"}]
            kind = f"{placed.shape} {placed.dtype}"
            self.placements.append({"type": kind, "pictures": pictures or unpictured})
        return self._places[placed]

    def _picture(self, picture: Picture, words: str) -> Row:
        axes = "rows", "columns", "row_label", "column_label"
        cells = self.each({"tiles": picture.packed_tiles, "marks": picture.packed_marks})
        return {name: getattr(picture, name) for name in axes} | {"words": words, "cells": cells}


def content_of(profile: "Profile") -> Row:
    shared, details, target = _Shared(), profile.details, profile.target
    total = whole_cycles(profile) or 1
    steps = [_step_row(i, step, total) for i, step in enumerate(profile.steps)]
    by_cost = sorted(range(len(steps)), key=lambda i: -profile.steps[i].total_cycles)
    content = {
        "cycles": profile.cycles,
        "tiles": target.num_tiles,
        "tiles_per_ipu": target.tiles_per_ipu,
        "ipus": target.ipus,
        "capacity": target.bytes_per_tile,
        "fullest_tile": int(profile.peak_bytes.argmax()),
        "fullest_step": max(range(len(steps)), key=lambda i: steps[i]["peak"], default=0),
        "dearest_step": next(iter(by_cost), 0),
        "peak": int(profile.peak_bytes.max()),
        "by_tile": shared.each({name: getattr(profile, name) for name in WHOLE_FIGURES}),
        "memory": shared.each(profile.memory_bytes),
        "traffic": shared.array(profile.traffic_between_tiles.ravel()),
        "lanes": list(lanes_of(profile)),
        "first_rounds": Gaps(profile).first_rounds(),
        "steps": steps,
        "scopes": list(_scopes(profile.steps, total)),
        "variables": list(_variables(details, shared)) if details else [],
        "held": _held(details, shared) if details else None,
        "marks": MARKS,
    }
    for i in by_cost:
        if shared.array_bytes > MOST_ARRAY_BYTES:
            steps[i]["lacks"] = _TOO_LARGE
        else:
            steps[i] |= _by_tile(profile.steps[i], details.steps[i] if details else None, shared)
    arrays = [base64.b64encode(packed).decode() for packed in shared.arrays]
    return content | {"arrays": arrays, "placements": shared.placements}


def phases_in(steps: Sequence[StepProfile]) -> dict[str, int]:
    """The cycles of all their runs, by phase."""
    return {p: sum(step.runs * getattr(step, f"{p}_cycles") for step in steps) for p in PHASES}


def bound_of(step: StepProfile) -> str:
    return printable(step.explain().removesuffix(f". Plan: {step.plan}"))


def _step_row(place: int, step: StepProfile, total_cycles: int) -> Row:
    figures = {
        "runs": step.runs,
        "cycles": step.total_cycles,
        **phases_in([step]),
        "received": step.runs * step.bytes_received,
    }
    return {
        "step": place,
        "name": printable(step.title),
        "op": printable(step.op),
        "scope": _path(step.scope),
        "plan": printable(step.plan),
        "bound": bound_of(step),
        "tile": _bounding_tile(step),
        "figure": _bounding_figure(step),
        "share": step.total_cycles / total_cycles,
        "peak": step.peak_bytes,
        "start": min(span.start_cycle for span in step.spans),
        "end": step.start_cycle + step.cycles,
        **exactly(figures),
    }


def _bounding_figure(step: StepProfile) -> str:
    """Which of its figures by tile shows what bounds it."""
    activity = step.bottleneck.activity
    if activity in ("link", "host"):
        return f"{activity}_bytes"
    is_exchange = activity == "sync" and step.exchange_cycles > step.compute_cycles
    return "port_cycles" if is_exchange or activity in ("send", "receive") else "compute_cycles"


def _bounding_tile(step: StepProfile) -> int:
    """A link is no tile's, so where one bounds a step, this is the tile that uses links most."""
    if step.packed and step.bottleneck.activity in ("link", "host"):
        return int(unpack(step.packed[_bounding_figure(step)]).argmax())
    return step.bottleneck.tile


def exactly(figures: Mapping[str, int]) -> dict[str, int | str]:
    """JavaScript would round a larger number, but it formats a string of digits as it is."""
    return {name: n if abs(n) < 2**53 else str(n) for name, n in figures.items()}


def _by_tile(step: StepProfile, details: StepDetails | None, shared: _Shared) -> Row:
    found: Row = {"by_tile": shared.each(step.packed) or None}
    if step.packed_messages:
        found["messages"] = {
            "uses": shared.each(step.packed_messages.unpacked()),
            "times": {  # When each IPU's exchange begins, and ends.
                span.ipu: (
                    span.start_cycle + span.sync_cycles,
                    span.end_cycle - span.compute_cycles,
                )
                for span in step.spans
            },
        }
    if not details:
        return found | {"lacks": NO_DETAILS}
    tensors = [(printable(t.name), t.role, shared.placement(t.placed)) for t in details.tensors]
    return found | {"tensors": tensors, "traffic": shared.array(details.packed_traffic)}


def _scopes(steps: Sequence[StepProfile], total_cycles: int) -> Iterator[Row]:
    """Each scope with those within it. Its `step` is its dearest."""
    sums: dict[Scope, collections.Counter[str]] = {}
    rows = scope_rows(steps, total_cycles)
    enclosing = _enclosing([row["scope"] for row in rows])
    for row in rows:
        figures = {phase: row[f"{phase}_cycles"] for phase in PHASES}
        figures |= {"cycles": row["cycles"], "received": row["bytes_received"]}
        for scope in enclosing[row["scope"]]:
            sums.setdefault(scope, collections.Counter()).update(figures)
    members = collections.defaultdict(list)
    for i, step in enumerate(steps):
        for scope in {scope for part in step.parts for scope in enclosing[part.scope]}:
            members[scope].append(i)
    for scope, figures in sums.items():
        yield {
            "name": _path(scope) or "(no scope)",
            "step": max(members[scope], key=lambda i: steps[i].total_cycles),
            "steps": len(members[scope]),
            "share": figures["cycles"] / total_cycles,
            **exactly(figures),
        }


def _enclosing(scopes: Sequence[Scope]) -> dict[Scope, list[Scope]]:
    """For each scope: itself, the blocks round it, and the modules that it shares with others.

    A model's layers have their modules in their names, as in "layer1.0.conv" or "/layer1/0/Conv".
    """
    blocks = {s: [s[: depth + 1] for depth in range(len(s))] or [()] for s in scopes}
    modules = {
        block: [(*block[:-1], block[-1][: end.start()]) for end in _MODULE_END.finditer(block[-1])]
        for own in blocks.values()
        for block in filter(None, own)
    }
    members = collections.Counter(m for block, own in modules.items() for m in (block, *own))
    shared = {block: [m for m in own if members[m] > 1] for block, own in modules.items()}
    return {
        scope: [*dict.fromkeys(each for block in own for each in (*shared.get(block, ()), block))]
        for scope, own in blocks.items()
    }


def _path(scope: Scope) -> str:
    return printable(" / ".join(scope))


def _variables(details: Details, shared: _Shared) -> Iterator[Row]:
    """The `step` of each is the one that makes it, or else the first that uses it."""
    uses = collections.defaultdict(list)
    for i, step in enumerate(details.steps):
        for tensor in step.tensors:
            for name in {tensor.name, *tensor.name.split(", ")}:  # A view may join several.
                uses[name].append(i)
    for variable, row in zip(details.variables, variable_rows(details.variables), strict=True):
        first, name = variable.first_step, variable.name
        yield row | {
            "name": printable(name),
            "shape": str(variable.shape),
            "step": next((i for i in uses[name] if i >= first), first) if details.steps else None,
            "spare_bytes": row["slack_bytes"] + row["ghost_bytes"],
            "steps": variable.last_step - variable.first_step + 1,
            "first_part": variable.first_part,
            "last_part": variable.last_part,
            "by_tile": shared.array(variable.packed),
        }


def _held(details: Details, shared: _Shared) -> Row:
    """What it takes, with the variables, to do as `Details.live` does."""
    return {
        "overheads": shared.each(details.packed_overheads),
        "buffers": [shared.array(step.packed_buffers) for step in details.steps],
        "parts": [shared.array(step.packed_fullest_parts) for step in details.steps],
    }
