"""What a graph, a tensor and a mapping show as the last line of a notebook's cell."""

import collections
import itertools

from tilepad.errors import TilepadError
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.mapping import TileMapping
from tilepad.report.tables import Table, format_bytes

_MOST_ROWS = 30
_MOST_INPUTS = 4


def graph_html(graph: Graph) -> str:
    recorder = recorder_of(graph)
    kinds = collections.Counter(buffer.kind.value for buffer in recorder.declared.values())
    counts = {f"{kind.replace('_', ' ')}s": n for kind, n in kinds.items()}
    counts["ops"] = len(recorder.tensors_of)
    holds = ", ".join(f"{what}: {count:,}" for what, count in counts.items())
    makers = {tensors[-1]: tensors[: len(op.inputs)] for op, tensors in recorder.tensors_of.items()}
    rows = []
    for tensor, buffer in itertools.islice(recorder.declared.items(), _MOST_ROWS):
        inputs = makers.get(tensor, ())[:_MOST_INPUTS]
        origin = f"from {', '.join(x.name for x in inputs)}" if inputs else buffer.kind.value
        size = format_bytes(buffer.size_bytes)
        rows.append([tensor.name, origin, str(tensor.shape), str(tensor.dtype), size])
    if more := len(graph.tensors) - len(rows):
        rows.append([f"and {more:,} more", "", "", "", ""])
    facts = Table([], [["Graph on", str(graph.target)], ["Holds", holds]], 2)
    return facts.to_html() + Table(["Tensor", "", "shape", "dtype", "size"], rows, 4).to_html()


def tensor_html(tensor: Tensor) -> str:
    size = format_bytes(tensor.size * tensor.dtype.itemsize)
    facts = [["Tensor", f"{tensor.name}: {tensor.shape} {tensor.dtype}, {size}"]]
    try:
        return mapping_html(tensor.graph.get_tile_mapping(tensor), *facts)
    except TilepadError as error:
        return Table([], [*facts, ["Mapping", str(error)]], 2).to_html()


def mapping_html(mapping: TileMapping, *facts: list[str]) -> str:
    table = Table([], [*facts, ["Mapping", mapping.describe()]], 2).to_html()
    try:
        from tilepad.report.plots.style import as_html

        return table + as_html(mapping.plot, "The tensor, coloured by tile", (5, 3.6))
    except TilepadError:  # No matplotlib, or nothing to draw.
        return table
