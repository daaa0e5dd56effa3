"""One training step of one layer, on a whole chip of the vendor's model.

A step is the forward pass, the gradients of the input and the weights, and a scaled add of the
second into the weights. There is no bias, and partial sums are float32.
"""

import csv
import functools
import hashlib
import importlib.resources
from collections.abc import Callable, Iterator
from typing import Any

from tilepad import ops
from tilepad.api.simulation import simulate
from tilepad.gradients import grad
from tilepad.graph import Graph, Tensor
from tilepad.mapping import Planned, Stored
from tilepad.views.nodes import Shape
from tilepad_simulator import Target

_RATE = 0.01
_SMALL_BATCH = 16


def layer_rows() -> Iterator[dict[str, str]]:
    """The fields of two rows a step: its cycles and its memory. A hash holds about a third out."""
    text = importlib.resources.files(__package__).joinpath("layers.csv").read_text("utf-8")
    for row in csv.DictReader(text.splitlines()):
        kind, sizes = row["kind"], _arguments(row["args"])
        if kind == "conv_step" and 1 < sizes["groups"] == sizes["inputs"]:
            kind = "depthwise_step"
        if kind == "dense_step" and sizes["batch"] <= _SMALL_BATCH:
            kind = "small_dense_step"
        is_fit = hashlib.sha256(row["args"].encode()).digest()[0] % 3
        shared = {
            "chip": row["chip"],
            "kind": kind,
            "role": "fit" if is_fit else "held out",
            "caveat": "",
            "workload": f"{row['dtype']} {row['args']}",
            "source": "graphcore/poplibs@f9273583, tests/benchmark_results.csv",
        }
        cycles = {"id": row["id"], "origin": "layers", "value": row["cycles"], "unit": "cycles"}
        memory = {
            "id": f"{row['id']}_memory",
            "origin": "layer memory",
            "value": row["memory_bytes"],
        }
        yield from (shared | cycles, shared | memory | {"unit": "bytes"})


@functools.cache
def step_costs(target: Target, kind: str, workload: str) -> dict[str, int]:
    """By unit. The bytes are the sum over the tiles of each one's peak."""
    profile = simulate(training_step(target, kind, workload), allow_overflow=True)
    return {"cycles": profile.cycles, "bytes": int(profile.peak_bytes.sum())}


def training_step(target: Target, kind: str, workload: str) -> Graph:
    """The graph of a row of the table."""
    graph, (dtype, args) = Graph(target, partials="float32"), workload.split(maxsplit=1)
    _STEPS[kind](graph, dtype, **_arguments(args))
    return graph


def _arguments(args: str) -> dict[str, Any]:
    """`"batch=4 field=13x13"` gives `{"batch": 4, "field": (13, 13)}`."""
    pairs = (word.split("=") for word in args.split())
    return {k: tuple(map(int, v.split("x"))) if "x" in v else int(v) for k, v in pairs}


def _planned(graph: Graph, dtype: Any, *shape: int) -> Tensor:
    return graph.add_variable(shape, dtype, mapping=Planned())


def _train(y: Tensor, x: Tensor, w: Tensor) -> None:
    _, dw = grad(y, [x, w], _planned(y.graph, y.dtype, *y.shape))
    ops.multiply_add(dw, -_RATE, w, out=w)


def _conv(
    graph: Graph, dtype: str, *, batch: int, inputs: int, outputs: int, groups: int,
    field: Shape, kernel: Shape, stride: Shape, low: Shape, high: Shape,
) -> None:  # fmt: skip
    x = _planned(graph, dtype, batch, inputs, *field)
    w = _planned(graph, dtype, outputs, inputs // groups, *kernel)
    padding = list(zip(low, high, strict=True))
    _train(ops.conv(x, w, stride=stride, padding=padding, groups=groups), x, w)


def _dense(graph: Graph, dtype: str, *, batch: int, inputs: int, outputs: int, groups: int) -> None:
    x = _planned(graph, dtype, groups, batch, inputs)
    w = _planned(graph, dtype, groups, inputs, outputs)
    _train(x @ w, x, w)


def _max_pool(
    graph: Graph, dtype: str, *, batch: int, channels: int, channel_group: int,
    field: Shape, kernel: Shape, stride: Shape, low: Shape, high: Shape,
) -> None:  # fmt: skip
    def grouped(shape: Shape, size: int) -> Tensor:
        return graph.add_variable(shape, dtype, mapping=Stored(order=(1, 0, 2, 3), group=(1, size)))

    x = grouped((batch, channels, *field), channel_group)
    y = ops.max_pool(x, kernel, stride=stride, padding=list(zip(low, high, strict=True)))
    grad(y, [x], grouped(y.shape, 16))


def _embedding(graph: Graph, dtype: str, *, table: Shape, indices: int) -> None:
    """The update is sparse: it adds to the rows that were taken, with no gradient of the table."""
    weights, rows = _planned(graph, dtype, *table), _planned(graph, "int32", indices)
    y = ops.take(weights, rows, 0, mapping=Planned())
    ops.scatter_add(weights, rows, _planned(graph, dtype, *y.shape) * -_RATE, 0, out=weights)


_STEPS: dict[str, Callable[..., None]] = {
    "conv_step": _conv,
    "depthwise_step": _conv,
    "dense_step": _dense,
    "small_dense_step": _dense,
    "max_pool_step": _max_pool,
    "embedding_step": _embedding,
}
