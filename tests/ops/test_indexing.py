"""`take` and `scatter_add`, against NumPy and plain loops."""

import numpy as np
import pytest

import tilepad as tp


def small_graph(**options):
    return tp.Graph(tp.Target.mk2(tiles_per_ipu=8), **options)


def added(x, indices, updates, axis):
    sums = np.moveaxis(x.astype("float64"), axis, 0)
    for index, update in zip(indices, np.moveaxis(updates, axis, 0), strict=True):
        sums[index] += update
    return np.moveaxis(sums, 0, axis).astype(x.dtype)


@pytest.mark.parametrize("seed", range(30))
def test_take_matches_numpy(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 7, rng.integers(1, 4))
    axis = int(rng.integers(-len(shape), len(shape)))
    x = rng.integers(0, 9, shape).astype(rng.choice(["float16", "float64", "bool", "int8"]))
    indices = rng.integers(-shape[axis], shape[axis], rng.integers(0, 6, rng.integers(0, 3)))
    graph = small_graph()
    table = graph.add_constant(x)
    given = graph.add_constant(indices.astype(rng.choice(["int8", "int32", "int64"])))
    taken = [tp.ops.take(table, each, axis) for each in (given, indices)]
    result = tp.run(graph)
    for y in taken:
        np.testing.assert_array_equal(result[y], np.take(x, indices, axis), strict=True)
