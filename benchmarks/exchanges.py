"""The quick model's exchange beside the scheduled one, on seeded random graphs."""

import statistics
import time
from functools import partial
from unittest import mock

import numpy as np

import tilepad as tp
from tilepad.mapping import Blocks, Like, Linear, Planned
from tilepad.validation import validate, workloads

SEEDS = 5
TILES = 8, 64, 368, 1472


def pad(graph, rng, side):
    x = _variable(graph, rng, side, side)
    mode = rng.choice(["constant", "edge", "reflect", "wrap"])
    tp.ops.copy(tp.pad(x, int(rng.integers(1, 9)), str(mode)), mapping=_mapping(rng))


def stencil(graph, rng, side):
    x, reach = _variable(graph, rng, side, side), int(rng.integers(1, 3))
    taps = np.ones((2 * reach + 1,) * 2)
    tp.ops.stencil(tp.pad(x, reach, str(rng.choice(["edge", "wrap"]))), taps, mapping=Like(x))


def transpose(graph, rng, side):
    x = graph.add_variable((side(), side()), _dtype(rng), mapping=Blocks())
    tp.ops.copy(x.T, mapping=_mapping(rng))


def broadcast(graph, rng, side):
    x = graph.add_variable((side(), side()), _dtype(rng), mapping=Blocks())
    shape = (x.shape[0], 1) if rng.integers(2) else (x.shape[1],)
    tp.ops.add(x, graph.add_variable(shape, x.dtype), mapping=Like(x))


def reduction(graph, rng, side):
    tp.ops.sum(_variable(graph, rng, side, side), [0, 1, None][rng.integers(3)])


def matmul(graph, rng, side):
    rows, summed, columns, dtype = side(), side(), side(), _dtype(rng)
    shapes = (rows, summed), (summed, columns)
    tp.ops.matmul(*(graph.add_variable(shape, dtype, mapping=Planned()) for shape in shapes))


def conv(graph, rng, side):
    (inputs, outputs), dtype = rng.choice([8, 16, 32, 64], 2).tolist(), _dtype(rng)
    shapes = (1, inputs, side() // 8 + 4, side() // 8 + 4), (outputs, inputs, 3, 3)
    x, w = (graph.add_variable(shape, dtype, mapping=Planned()) for shape in shapes)
    tp.ops.conv(x, w, padding=1)


KINDS = pad, stencil, transpose, broadcast, reduction, matmul, conv


def random_graph(kind, tiles, seed):
    """One op, on matrices that give each tile from about 100 to 2,500 elements."""
    rng, graph = np.random.default_rng([seed, tiles]), tp.Graph(tp.Target.mk2(tiles_per_ipu=tiles))
    kind(graph, rng, lambda: int(tiles**0.5 * rng.uniform(10, 50)))
    return graph


def exchange_ratio(graph):
    """The quick model's cycles of exchange over the scheduled ones, or None if there are none."""
    quick, scheduled = (
        tp.simulate(graph, detail=detail).phase_cycles["exchange"]
        for detail in ("ports", "messages")
    )
    return quick / scheduled if scheduled else None


def main():
    print(f"{'median of quick / scheduled':28}", *(f"{tiles:>6,}" for tiles in TILES), "tiles")
    errors = {tiles: [] for tiles in TILES}
    for kind in KINDS:
        medians = []
        for tiles in TILES:
            graphs = (random_graph(kind, tiles, seed) for seed in range(SEEDS))
            ratios = [ratio for ratio in map(exchange_ratio, graphs) if ratio]
            errors[tiles] += [abs(ratio - 1) for ratio in ratios]
            medians.append(statistics.median(ratios))
        print(f"{kind.__name__:28}", *(f"{median:6.2f}" for median in medians))
    print(f"{'median error':28}", *(f"{statistics.median(e):6.1%}" for e in errors.values()))
    every = [error for each in errors.values() for error in each]
    print(
        f"{len(every)} graphs: median error {statistics.median(every):.1%}, worst {max(every):.0%}"
    )
    print(published_rows())
    print(f"A whole-chip 5-point halo step is scheduled in {halo_seconds():.2f} s")


def published_rows():
    """The errors of the rows on halos and re-layouts, with each message scheduled."""
    with mock.patch.object(workloads, "simulate", partial(tp.simulate, detail="messages")):
        rows = validate(["halo", "exchange"]).rows
    return ", ".join(f"{row.id} {row.error:+.0%}" for row in rows)


def halo_seconds():
    graph = tp.Graph(tp.Target.mk2())
    x = graph.add_variable((4096, 4096), mapping=Blocks())
    tp.ops.stencil(tp.pad(x, 1, "edge"), [[0, 1, 0], [1, -4, 1], [0, 1, 0]], mapping=Like(x))
    start = time.perf_counter()
    tp.simulate(graph, detail="messages")
    return time.perf_counter() - start


def _variable(graph, rng, *sides):
    return graph.add_variable([side() for side in sides], _dtype(rng), mapping=_mapping(rng))


def _dtype(rng):
    return str(rng.choice(["float16", "float32"]))


def _mapping(rng):
    return Blocks() if rng.integers(3) else Linear()


if __name__ == "__main__":
    main()
