"""From a change of a control on a whole-chip stencil to its new figures and pictures."""

import statistics
import time

import numpy as np
from timing import forget_everything, show

import tilepad as tp

FIVE, NINE = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]]), np.ones((3, 3))
MOVES = [  # For each tensor in the menu: a control, and the values that it is given in turn.
    (0, "Group", ["axis 0"]),
    (0, "Group size", [64]),
    (0, "Group", ["none"]),
    (0, "Mapping", ["Blocks"]),
    (0, "Parts, axis 0", [8, 16, 23, 40, 50]),
    (0, "Halo, axis 0", [1]),
    (0, "Halo, axis 1", [1]),
    (0, "Multiple, axis 1", [16]),
    (2, "Padding", ["EDGE", "ZERO", "as recorded"]),
    (0, "Order", [(1, 0), "default"]),
    (0, "Mapping", ["BlockCyclic"]),
    (0, "Block, axis 0", [64, 32, 16]),
    (0, "Mapping", ["Linear"]),
    (0, "Grain", [16, 256, 4600]),
    (1, "Mapping", ["Blocks", "Linear", "BlockCyclic"]),
]


def stencil(dtype, weights, fuse):
    graph = tp.Graph(tp.Target.mk2(), fuse=fuse)
    x = graph.add_variable((3200, 4600), dtype, name="x", mapping=tp.mapping.Blocks())
    padded = tp.pad(x, 1)
    y = tp.ops.stencil(padded, weights, name="y", mapping=tp.mapping.Like(x))
    if fuse:
        tp.ops.relu(x + 0.1 * y)
    return tp.controls(graph, [x, y, padded])


def named(widget, description):
    if getattr(widget, "description", None) == description:
        return widget
    found = (named(child, description) for child in getattr(widget, "children", ()))
    return next(filter(None, found), None)


def seconds_by_move(controls):
    """Each choice is costed as if nothing had been before it."""
    seconds = {}
    for tensor, description, values in MOVES:
        named(controls.widget, "Tensor").index = tensor
        for value in values:
            forget_everything()
            start = time.perf_counter()
            named(controls.widget, description).label = str(value)
            seconds[f"{description}: {value}", tensor] = time.perf_counter() - start
            assert controls.refusal is None, controls.refusal
    return seconds


if __name__ == "__main__":
    rows = []
    for name, case in {
        "5-point, float32": ("float32", FIVE, False),
        "9-point, float32": ("float32", NINE, False),
        "9-point, float16": ("float16", NINE, False),
        "9-point and 3 more ops, fused": ("float32", NINE, True),
    }.items():
        _, *rounds = (seconds_by_move(stencil(*case)) for _ in range(4))
        seconds = {move: statistics.median(each[move] for each in rounds) for move in rounds[0]}
        grouping = [seconds[move] for move in seconds if move[0].startswith("Group")]
        others = [seconds[move] for move in seconds if not move[0].startswith("Group")]
        figures = statistics.median(seconds.values()), max(others), max(grouping)
        rows.append([name, *(f"{figure:.2f}" for figure in figures)])
    show(["3200 x 4600 on a Mk2", "median", "slowest, with no group", "slowest group"], rows)
