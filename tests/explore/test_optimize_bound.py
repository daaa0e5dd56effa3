"""No mapping beats the lower bound, and the bound is near what good mappings take."""

import itertools
import math

import attrs
import numpy as np
import pytest

import tilepad as tp
from tilepad.explore import floors
from tilepad.explore.bounds import least_cycles
from tilepad.graph import recorder_of
from tilepad.mapping import Blocks, Linear, Planned, Stored

FREE = {"sync_cycles": 0, "kernel_startup_cycles": 0, "exchange_fragment_cycles": 0}
WHAT_IFS = [
    {},
    FREE,
    {"exchange_bytes_per_cycle": 0.25},
    {"workers": 1, "copy_startup_cycles": 900},
]


def bound_of(graph):
    return least_cycles(recorder_of(graph).placement().program)


def random_op(seed):
    """A graph of one stencil, pool, conv or matmul, on a small machine that may be an odd one."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def numbers(low, high, count):
        return rng.integers(low, high + 1, count).tolist()

    def padded(shape, rank):
        widths = [(0, 0)] * (len(shape) - rank) + rng.integers(0, 3, (rank, 2)).tolist()
        x = graph.add_variable(shape, dtype)
        return tp.pad(x, widths, pick("constant", "constant", "edge", "wrap"))

    target = attrs.evolve(tp.Target.mk2(pick(1, 1, 2), pick(1, 2, 5, 8, 16)), **pick(*WHAT_IFS))
    graph, dtype = tp.Graph(target), pick("float16", "float32")
    if seed % 4 == 0:
        rank = pick(1, 2, 2, 3)
        x = padded(numbers(1, 3, pick(0, 1)) + numbers(5, 90 // rank, rank), rank)
        tp.ops.stencil(x, rng.random(numbers(1, 4, rank)) < pick(0.5, 1))
    elif seed % 4 == 1:
        x = padded([*numbers(1, 9, 2), *numbers(4, 30, 2)], 2)
        pick(tp.ops.max_pool, tp.ops.avg_pool)(x, numbers(1, 3, 2), stride=numbers(1, 3, 2))
    elif seed % 4 == 2:
        groups, (inputs, outputs) = pick(1, 1, 4), [pick(1, 3, 8, 20) for _ in "io"]
        w = graph.add_variable((groups * outputs, inputs, *numbers(1, 3, 2)), dtype)
        x = padded([1, groups * inputs, *numbers(4, 16, 2)], 2)
        tp.ops.conv(x, w, groups=groups, stride=pick(1, 2))
    else:
        rows, terms, columns = numbers(1, 70, 3)
        graph.add_variable((rows, terms), dtype) @ graph.add_variable((terms, columns), dtype)
    return graph, rng


def good_mappings(graph, rng):
    """Those that come near the bound: all on one tile, planned, and one grid for all."""
    y, tiles = graph.tensors[-1], graph.target.num_tiles
    yield dict.fromkeys(graph.tensors, 0)
    yield dict.fromkeys(graph.tensors, Planned())
    yield dict.fromkeys(graph.tensors, Linear(1, 1))
    for _ in range(3):
        grid = [1] * y.ndim
        for axis in rng.permutation(y.ndim):
            grid[axis] = int(rng.integers(1, tiles // math.prod(grid) + 1))
        order = rng.permutation(y.ndim).tolist()
        yield {t: Stored(Blocks(grid), order=order, halo=3) for t in graph.tensors}


@pytest.mark.parametrize("seed", range(40))
def test_no_mapping_of_one_op_beats_the_bound(seed):
    graph, rng = random_op(seed)
    bound = bound_of(graph)
    for mappings in good_mappings(graph, rng):
        assert bound <= tp.simulate(graph, mappings, allow_overflow=True).cycles


def test_no_grid_beats_the_bound_where_halos_are_much_of_it():
    target = attrs.evolve(tp.Target.mk2(tiles_per_ipu=32), exchange_bytes_per_cycle=1, **FREE)
    graph = tp.Graph(target)
    x = graph.add_variable((64, 64))
    y = tp.ops.stencil(tp.pad(x, 1), np.ones((3, 3)))
    grids = (grid for grid in itertools.product(range(1, 33), repeat=2) if math.prod(grid) <= 32)
    mappings = (dict.fromkeys([x, y], Stored(Blocks(grid), halo=1)) for grid in grids)
    least = min(tp.simulate(graph, each).cycles for each in mappings)
    (op,) = recorder_of(graph).placement().program.runs
    assert 1.15 * op.primitive.least_cycles(op, target, 32) < bound_of(graph) <= least


@pytest.mark.parametrize("seed", [2, 3, 6, 7, 10, 14])
def test_the_kindest_block_of_a_product_is_that_of_trying_them_all(seed):
    graph, _ = random_op(seed)
    (op,) = recorder_of(graph).placement().program.runs
    problem = op.primitive.problem(op)
    counts = np.indices(problem.shape).reshape(len(problem.shape), -1).T + 1
    share = math.prod(problem.shape) / graph.target.num_tiles
    times = np.maximum(1, share / counts.prod(axis=1))
    least = (problem.product_cycles(graph.target, counts) * times).min()
    assert 0.8 * least <= floors._products(problem, graph.target, has_all_positions=False) <= least


def images(graph, channels):
    return tp.pad(graph.add_variable((1, channels, 48, 48), "float16"), [(0, 0)] * 2 + [(1, 1)] * 2)


def conv(graph, groups):
    w = graph.add_variable((32, 32 // groups, 3, 3), "float16")
    tp.ops.conv(images(graph, 32), w, groups=groups)


@pytest.mark.parametrize(
    ("build", "most"),
    [
        (lambda g: tp.ops.stencil(tp.pad(g.add_variable((192, 192)), 1), np.ones((3, 3))), 1.15),
        (lambda g: tp.ops.max_pool(images(g, 32), 3, stride=2), 1.25),
        (lambda g: conv(g, 1), 2),
        (lambda g: conv(g, 32), 2),
    ],
    ids=["stencil", "pool", "conv", "depthwise"],
)
def test_the_search_ends_near_the_bound(build, most):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16))
    build(graph)
    found = tp.optimize(graph, effort=0.06)
    assert found.lower_bound <= found.profile.cycles <= most * found.lower_bound


def test_the_bound_counts_the_host_link():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=64), fuse=True)
    source, sink = (graph.add_host_tensor((50, 200_000), "float16") for _ in range(2))

    def play(i, _):
        tp.ops.stream_out(tp.ops.stream_in(source[i]) + 1, sink[i])

    tp.loop(50, play, None)
    found = tp.optimize(graph, effort=0.01)
    link_seconds = 2 * source.size / graph.target.host_bytes_per_second
    assert found.lower_bound == pytest.approx(link_seconds * graph.target.clock_hz, abs=1)
    assert found.lower_bound <= found.profile.cycles
