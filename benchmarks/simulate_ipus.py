"""Build and simulate a 9-point stencil with 100 x 100 elements a tile, on more and more IPUs."""

import math
from functools import partial

import numpy as np
from timing import forget_everything, peak_megabytes, show, side_by_side

import tilepad as tp


def simulate(ipus):
    forget_everything()
    graph = tp.Graph(tp.Target.mk2(ipus))
    side = 100 * math.isqrt(graph.target.num_tiles)
    x = graph.add_variable((side, side), mapping=tp.mapping.Blocks())
    tp.ops.stencil(tp.pad(x, 1, "wrap"), np.ones((3, 3)), mapping=tp.mapping.Like(x))
    return tp.simulate(graph)


if __name__ == "__main__":
    rows = []
    for ipus in (1, 4, 16, 64):
        (seconds,) = side_by_side(partial(simulate, ipus), rounds=3)
        per_tile = f"{1e6 * seconds / ipus / 1472:.1f}"
        rows.append([ipus, f"{seconds:.3f}", per_tile, f"{peak_megabytes(simulate, ipus):.0f}"])
    show(["IPUs", "s", "us a tile", "peak MB"], rows, 0)
