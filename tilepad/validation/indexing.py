"""Gathers and scatters that were timed on one Bow, in float32, as rounds of a device loop."""

import csv
import hashlib
import importlib.resources
from collections.abc import Iterator

from tilepad import ops
from tilepad.api.simulation import simulate
from tilepad.graph import Graph
from tilepad.mapping import Planned
from tilepad_simulator import Target

_WORKLOADS = {
    "gather": "take {rows_out} rows from a table of {rows_in} x {width}",
    "scatter_add": "add {rows_in} rows of {width} to {rows_out} rows of zeros",
}


def indexing_rows() -> Iterator[dict[str, str]]:
    """The fields of each row. A hash of its id holds about a third of them out."""
    text = importlib.resources.files(__package__).joinpath("indexing.csv").read_text("utf-8")
    for row in csv.DictReader(text.splitlines()):
        row_id = "{kind}_{rows_in}x{width}_{rows_out}".format_map(row)
        yield {
            "id": row_id,
            "chip": "bow",
            "kind": row["kind"],
            "value": row["cycles"],
            "unit": "cycles",
            "origin": "indexing",
            "role": "fit" if hashlib.sha256(row_id.encode()).digest()[0] % 3 else "held out",
            "caveat": "",
            "workload": _WORKLOADS[row["kind"]].format_map(row),
            "source": "graphcore-research/hydronet-gnn@a89c2e4, experiments/bow",
        }


def round_cycles(target: Target, kind: str, rows_in: int, width: int, rows_out: int) -> int:
    """A round is the op alone; for a scatter, after the fill of its zeros."""
    graph = Graph(target)
    x = graph.add_variable((rows_in, width), mapping=Planned())
    count = rows_out if kind == "gather" else rows_in
    indices = graph.add_variable(count, "int32", mapping=Planned())
    if kind == "gather":
        ops.take(x, indices, 0)
    else:
        zeros = ops.fill(graph.add_variable((rows_out, width), mapping=Planned()), 0)
        ops.scatter_add(zeros, indices, x, 0)
    return simulate(graph).cycles
