"""Build, plan and simulate single ops on a whole Mk2."""

from functools import partial

import numpy as np
from timing import forget_everything, peak_megabytes, show, side_by_side

import tilepad as tp


def convolution(graph, planned):
    x = graph.add_variable((1, 64, 56, 56), "float16")
    w = graph.add_variable(
        (64, 64, 3, 3), "float16", mapping=tp.mapping.Planned() if planned else None
    )
    tp.ops.conv(x, w, padding="same")


def matmul(graph, size):
    a, b = (graph.add_variable((size, size), "float16") for _ in "ab")
    tp.ops.matmul(a, b)


def stencil(graph, shape, mapping, is_star=True):
    distance = np.abs(np.indices((3,) * len(shape)) - 1).sum(axis=0)
    x = graph.add_variable(shape, "float16", mapping=mapping)
    tp.ops.stencil(tp.pad(x, 1, "wrap"), (distance <= 1) | (not is_star), mapping=mapping)


def loop(graph, count):
    x = graph.add_variable((1024, 1024), mapping=tp.mapping.Blocks())
    with graph.repeat(count):
        tp.ops.copy(tp.ops.stencil(tp.pad(x, 1), np.ones((3, 3)), mapping=tp.mapping.Like(x)), x)


LINEAR, BLOCKS = tp.mapping.Linear(), tp.mapping.Blocks()
CASES = {
    "conv 3x3, 64 to 64, 56x56": (convolution, False),
    "the same, weights Planned": (convolution, True),
    "matmul 4096^3": (matmul, 4096),
    "5-point stencil 8192^2, Linear": (stencil, (8192, 8192), LINEAR),
    "5-point stencil 8192^2, Blocks": (stencil, (8192, 8192), BLOCKS),
    "7-point stencil 384^3, Linear": (stencil, (384,) * 3, LINEAR),
    "7-point stencil 384^3, Blocks": (stencil, (384,) * 3, BLOCKS),
    "27-point stencil 384^3, Blocks": (stencil, (384,) * 3, BLOCKS, False),
    "loop of 10 rounds": (loop, 10),
    "loop of 1,000,000 rounds": (loop, 10**6),
}


def simulate(name):
    # Forget the plans and layouts of earlier rounds, so that each pays for its own.
    forget_everything()
    build, *arguments = CASES[name]
    graph = tp.Graph(tp.Target.mk2())
    build(graph, *arguments)
    return tp.simulate(graph)


if __name__ == "__main__":
    seconds = side_by_side(*(partial(simulate, name) for name in CASES))
    rows = [
        [name, f"{1e3 * s:.0f}", f"{peak_megabytes(simulate, name):.0f}"]
        for name, s in zip(CASES, seconds, strict=True)
    ]
    show(["", "ms", "peak MB"], rows)
