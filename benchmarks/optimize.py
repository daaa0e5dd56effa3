"""What `tp.optimize` wins over linear mappings with EDGE padding, and how near it comes to the best."""

import itertools
import math
import statistics
import sys
import time
from functools import partial

import numpy as np
from light_networks import LIGHT
from timing import show

import tilepad as tp

LINEAR = tp.mapping.Linear()


def same(x, width, mode="constant"):
    """Pad the axes after batch and channel."""
    return tp.pad(x, [(0, 0), (0, 0)] + [(width, width)] * (x.ndim - 2), mode)


def stencil(graph, shape, radius=1, is_star=True, mode="constant"):
    distances = np.indices((2 * radius + 1,) * len(shape)) != radius
    weights = (distances.sum(axis=0) <= 1) | (not is_star)
    tp.ops.stencil(tp.pad(graph.add_variable(shape), radius, mode), weights)


def heat(graph):
    u = graph.add_variable((2048, 2048))
    with graph.repeat(100):
        tp.ops.copy(tp.ops.stencil(tp.pad(u, 1, "wrap"), np.ones((3, 3))), u)


def pool(graph):
    tp.ops.max_pool(same(graph.add_variable((4, 64, 112, 112), "float16"), 1), 3, stride=2)


def layer(x, outputs, kernel=3, groups=1, mode="constant"):
    w = x.graph.add_variable((outputs, x.shape[1] // groups, kernel, kernel), x.dtype)
    return tp.ops.conv(same(x, kernel // 2, mode), w, groups=groups, mapping=LINEAR)


def conv(graph, shape, outputs, **options):
    layer(graph.add_variable(shape, "float16"), outputs, **options)


def chain(graph, size):
    x = graph.add_variable((1, 3, size, size), "float16")
    x = tp.ops.relu(layer(x, 16, mode="reflect"), mapping=LINEAR)
    layer(tp.ops.max_pool(x, 2), 16, groups=16, mode="reflect")


def filters(graph):
    x = graph.add_variable((1080, 1920), "float16")
    for size in (5, 3, 3):
        x = tp.ops.stencil(tp.pad(x, size // 2, "edge"), np.ones((size, size)))


GRAPHS = {
    "5-point, 4096^2": (1, stencil, (4096, 4096)),
    "25-point, 1500x2500": (1, stencil, (1500, 2500), 2, False),
    "7-point, 256^3": (1, stencil, (256,) * 3),
    "heat loop, 2048^2": (1, heat),
    "max pool": (1, pool),
    "depthwise conv": (1, lambda graph: conv(graph, (1, 96, 112, 112), 96, groups=96)),
    "dense conv": (1, conv, (1, 64, 56, 56), 64),
    "three filters": (1, filters),
    "conv, relu, pool, conv": (1, chain, 256),
    "5-point, 8192^2": (4, stencil, (8192, 8192)),
    "7-point, 384^3": (4, stencil, (384,) * 3, 1, True, "wrap"),
    "conv, relu, pool, conv, large": (4, chain, 768),
}


def stock(graph):
    padded = [tensors[0] for tensors in tp.graph.recorder_of(graph).tensors_of.values()]
    for strategy, method in itertools.product(
        (LINEAR, tp.mapping.Blocks()), ("EDGE", "LOCAL", "ZERO")
    ):
        placed = {x: tp.MappingMethod[method] for x in padded if x not in graph.tensors}
        yield tp.simulate(
            graph, dict.fromkeys(graph.tensors, strategy) | placed, allow_overflow=True
        )


def timed_search(graph):
    start = time.perf_counter()
    found = tp.optimize(graph, progress=False)
    return found, time.perf_counter() - start


def large_graphs():
    rows, savings = [], []
    for name, (ipus, build, *arguments) in GRAPHS.items():
        graph = tp.Graph(tp.Target.mk2(ipus))
        build(graph, *arguments)
        best_stock = min(profile.cycles for profile in stock(graph) if profile.fits)
        found, seconds = timed_search(graph)
        before, after = (p.phase_cycles["exchange"] for p in (found.baseline, found.profile))
        savings.append(before / max(after, 1))
        cycles = (found.baseline.cycles, best_stock, found.profile.cycles)
        ratios = f"{savings[-1]:.1f}x" if after else "all", f"{cycles[-1] / found.lower_bound:.2f}x"
        rows.append([name, ipus, *(f"{n:,}" for n in cycles), *ratios, f"{seconds:.1f}"])
    show(["", "IPUs", "linear", "best stock", "optimized", "exchange cut", "over bound", "s"], rows)
    capped = statistics.geometric_mean(min(saving, 100) for saving in savings)
    print(
        f"Exchange cycles fall {capped:.1f}x (geometric mean, with no graph counted above 100x).\n"
    )


def stencils(count):
    graph = tp.Graph(tp.Target.mk2())
    x = graph.add_variable((256, 256))
    for _ in range(count):
        x = tp.ops.stencil(tp.pad(x, 1), np.ones((3, 3)))
    return graph


def long_programs():
    graphs = {f"{count:,} stencils, 256^2": partial(stencils, count) for count in (100, 1000)}
    for name in ("resnet50", "squeezenet", "inception_v1", "densenet121"):
        graphs[name] = partial(light_network, name)
    rows = []
    for name, build in graphs.items():
        found, seconds = timed_search(build())
        before, after = found.baseline.cycles, found.profile.cycles
        saving = f"{1 - after / before:.1%}"
        rows.append([name, f"{before:,}", f"{after:,}", saving, f"{seconds:.1f}"])
    show(["", "as recorded", "optimized", "saved", "s"], rows)


def light_network(name):
    return tp.onnx.load(LIGHT / f"light_{name}.onnx", dtype="float16").graph


def every_mapping(shape, tiles):
    grids = (
        g for g in itertools.product(*(range(1, n + 1) for n in shape)) if math.prod(g) <= tiles
    )
    linear = itertools.product((1, 2, shape[-1]), (1, None), range(2))
    return [*map(tp.mapping.Blocks, grids), *itertools.starmap(tp.mapping.Linear, linear)]


def small_graphs(count=24):
    """Against every pair of stock mappings for the input and the result, with every method."""
    gaps = []
    for rng in map(np.random.default_rng, range(count)):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=int(rng.integers(3, 7))))
        x = graph.add_variable(rng.integers(8, 70, 2), ["float16", "float32"][rng.integers(2)])
        padded = tp.pad(
            x, rng.integers(0, 4, (2, 2)), ["constant", "reflect", "wrap"][rng.integers(3)]
        )
        y = [
            tp.ops.copy,
            lambda t: tp.ops.stencil(t, np.ones((3, 3))),
            lambda t: tp.ops.max_pool(t, (2, 2)),
        ][rng.integers(3)](padded)
        methods = [tp.MappingMethod[name] for name in ("EDGE", "LOCAL", "ZERO")]
        choices = [every_mapping(t.shape, graph.target.num_tiles) for t in (x, y)]
        best = min(
            tp.simulate(graph, {x: a, y: b, padded: method}).cycles
            for a, b, method in itertools.product(*choices, methods)
        )
        gaps.append(tp.optimize(graph, progress=False).profile.cycles / best - 1)
    print(
        f"Against exhaustive search on {count} small graphs: from {min(gaps):+.1%} to {max(gaps):+.1%}."
    )


if __name__ == "__main__":
    sections = {f.__name__: f for f in (large_graphs, long_programs, small_graphs)}
    for section in sys.argv[1:] or sections:
        sections[section]()
