"""`take` and `scatter_add`, against NumPy and plain loops."""

import math

import numpy as np
import pytest

import tilepad as tp
from tilepad.errors import IndexingError, TilepadError
from tilepad.graph import recorder_of
from tilepad.mapping import Blocks, Planned, Stored
from tilepad.passes.weights import place_weights
from tilepad.program import buffers_of
from tilepad.views.resolve import resolve_whole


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


def any_mapping(rng, shape):
    order = tuple(rng.permutation(len(shape)).tolist())
    choices = [Planned(), Planned(), None, Blocks(), 3, rng.integers(0, 8, shape)]
    choices += [Stored(order=order), Stored(Planned(), order=order), Stored(Blocks(), halo=1)]
    return choices[rng.integers(len(choices))] if math.prod(shape) > 1 else None


@pytest.mark.parametrize("seed", range(40))
def test_no_value_depends_on_mappings_views_fusion_or_ipus(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([0, 1, 3, 10, 37], rng.integers(1, 4), p=[0.05, 0.15, 0.3, 0.3, 0.2]))
    axis, dtype = int(rng.integers(len(shape))), rng.choice(["float16", "float32", "int8"])
    indices = rng.integers(-shape[axis], shape[axis], rng.choice([0, 1, 6, 90]) * bool(shape[axis]))
    x = rng.integers(0, 4, shape).astype(dtype)
    updates = rng.integers(-1, 2, x.take(indices, axis).shape).astype(dtype)
    target = tp.Target.mk2(tiles_per_ipu=8, ipus=int(rng.choice([1, 2])))
    graph, given = tp.Graph(target, fuse=bool(seed % 2)), {}

    def variable(values):
        """Some are transposed, and some are part of a larger variable."""
        held, view = [
            (values, lambda t: t),
            (values.T, lambda t: t.T),
            (np.stack([values, values]), lambda t: t[1]),
        ][rng.choice([0, 0, 1, 2])]
        whole = graph.add_variable(held.shape, held.dtype, mapping=any_mapping(rng, held.shape))
        given[whole] = held
        return view(whole)

    def place(like):
        is_new = rng.integers(3)
        return {"mapping": any_mapping(rng, like.shape)} if is_new else {"out": variable(like)}

    table, at, terms = variable(x), variable(indices), variable(updates)
    calls = {
        "take": lambda: tp.ops.take(table, at, axis, **place(updates)) + 1,
        "sum": lambda: tp.ops.scatter_add(table, at, terms, axis, **place(x)) + 1,
    }
    made = {name: calls[name]() for name in rng.permutation(list(calls))}
    tp.ops.scatter_add(table, at, terms, axis, out=table)
    result = tp.run(graph, given)
    np.testing.assert_array_equal(result[made["take"]], x.take(indices, axis) + 1, strict=True)
    np.testing.assert_array_equal(result[made["sum"]], added(x, indices, updates, axis) + 1)
    np.testing.assert_array_equal(result[table], added(x, indices, updates, axis), strict=True)


def test_narrow_floats_are_summed_in_float32():
    graph = small_graph()
    y = tp.ops.scatter_add(graph.add_constant(np.float16([2048])), [0] * 100, np.ones(100), 0)
    assert tp.run(graph)[y].tolist() == [2148]


def test_all_is_read_before_any_is_written():
    graph = small_graph()
    x, order = graph.add_variable(4), graph.add_constant([3, 2, 1, 0])
    tp.ops.scatter_add(x, order[2:], x[:2], 0, out=x)
    tp.ops.take(x, order, 0, out=x)
    assert tp.run(graph, {x: [1, 2, 4, 8]})[x].tolist() == [8, 4, 3, 3]


def test_in_a_loop_with_other_indices_in_each_round():
    graph = small_graph(fuse=True)
    indices = np.random.default_rng(0).integers(0, 50, (5, 7))
    at, first = graph.add_constant(indices), graph.add_variable((50, 4), mapping=Planned())

    def body(i, x):
        return tp.ops.scatter_add(x, at[i], tp.ops.take(x, at[i], 0) + 1, 0)

    last, expected = tp.loop(5, body, first), np.ones((50, 4), "float32")
    for row in indices:
        expected = added(expected, row, expected[row] + 1, 0)
    np.testing.assert_array_equal(tp.run(graph, {first: np.ones((50, 4))})[last], expected)


@pytest.mark.parametrize("index", [np.int32(5), np.int8(-6), np.uint64(2**64 - 1)])
@pytest.mark.parametrize("width", [0, 2])
@pytest.mark.parametrize("name", ["take", "scatter_add"])
def test_an_index_out_of_range_is_named(name, width, index):
    graph, indices = small_graph(), np.array([0, index], index.dtype)
    x = graph.add_constant(np.zeros((5, width), "float32"))
    function, rest = getattr(tp.ops, name), [0] if name == "take" else [x[:2], 0]
    with pytest.raises(IndexingError, match=f"index {index} is out of range"):
        function(x, indices, *rest)
    function(x, graph.add_constant(indices), *rest, name="lookup")
    with pytest.raises(IndexingError, match=f"index {index} .* {name} 'lookup'"):
        tp.run(graph)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tp.ops.take(x, x, 0), "must be integers, not float32"),
        (lambda x: tp.ops.take(x, [True, False], 0), "must be integers, not bool"),
        (lambda x: tp.ops.take(x, [0], 2), "axis 2 is out of range"),
        (lambda x: tp.ops.scatter_add(x, [[0]], x[:1], 0), "one axis"),
        (lambda x: tp.ops.scatter_add(x, [0], x, 0), r"must have shape \(1, 3\)"),
        (lambda x: tp.ops.scatter_add(x, [0, 1], tp.ops.cast(x, "int32"), 0), "int32"),
        (lambda x: tp.ops.take(x, np.arange(99_999) % 3 // 2, 0), "graph.add_constant"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(TilepadError, match=message):
        call(small_graph().add_variable((2, 3)))


@pytest.mark.parametrize(
    ("indices", "boxes"),
    [
        (np.arange(0, 10**5, 3), 1),
        (np.r_[0:500, 90_000:100:-7, [4] * 900], 3),
        (np.broadcast_to(np.arange(9), (40_000, 9)), 1),
    ],
)
def test_an_array_of_indices_gives_a_view_of_few_boxes(indices, boxes):
    graph = small_graph()
    y = tp.ops.take(graph.add_variable((2, 10**5), "int8"), indices, 1)
    assert sum(len(found) for _, found in resolve_whole(y.view)) == boxes
    assert not tp.simulate(graph).steps


@pytest.mark.parametrize(("rows", "dtype", "ipus"), [(30522, "float32", 1), (50257, "float16", 2)])
def test_an_embedding_table_is_spread_evenly_and_stays_put(rows, dtype, ipus):
    graph = tp.Graph(tp.Target.mk2(ipus=ipus))
    table = graph.add_variable((rows, 768), dtype, mapping=Planned())
    tokens = graph.add_variable(64, "int32")
    tp.ops.scatter_add(table, tokens, tp.ops.take(table, tokens, 0), 0, out=table)
    tp.ops.take(table, tokens[:5], 0)
    profile, share = tp.simulate(graph), table.size / graph.target.num_tiles
    assert graph.get_tile_mapping(table).elements_per_tile.max() < 1.15 * share
    share_bytes = share * table.dtype.itemsize
    assert profile.bytes_received.max() < share_bytes / 4
    assert sum(step.copy_cycles for step in profile.steps) < share_bytes / 8


def test_adding_into_the_table_costs_no_more_for_a_longer_one():
    def cycles(rows):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16))
        shapes = ((rows, 32), "float32"), (8, "int32"), ((8, 32), "float32")
        table, *others = (graph.add_variable(*each, mapping=Planned()) for each in shapes)
        tp.ops.scatter_add(table, *others, 0, out=table)
        return tp.simulate(graph).cycles

    assert cycles(40_000) == cycles(4_000)


def test_a_gather_on_one_tile_costs_what_the_formula_says():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=1))
    tp.ops.take(graph.add_variable((100, 8)), graph.add_variable(60, "int32"), 0)
    (step,) = tp.simulate(graph).steps
    assert step.kernel_cycles == 82 + 6 * (30 + 10 * (19 + 2 * 4))


def test_a_models_table_is_left_to_take():
    graph = small_graph()
    table = graph.add_constant(np.zeros((500, 16), "float32"))
    tp.ops.take(table, graph.add_variable(4, "int32"), 0) @ table.T
    (buffer,) = buffers_of(table)
    assert place_weights(recorder_of(graph).placement().program, [buffer]).is_planned(buffer)


@pytest.mark.parametrize("name", ["take", "scatter_add"])
def test_a_result_on_one_tile_is_finished_elsewhere_and_sent_once(name):
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=64))
    long, short = (graph.add_variable((rows, 8), mapping=Planned()) for rows in (20_000, 100))
    if name == "take":
        y = tp.ops.take(long, graph.add_variable(100, "int32"), 0, mapping=63)
    else:
        y = tp.ops.scatter_add(short, graph.add_variable(20_000, "int32"), long, 0, mapping=63)
    assert tp.simulate(graph).steps[-1].bytes_received <= 4 * y.size
