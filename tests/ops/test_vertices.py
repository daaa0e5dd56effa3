"""Compute sets of the user's own vertices, and several copies in one step."""

import numpy as np
import pytest

import tilepad as tp
from tests.internals import program_of
from tilepad import errors
from tilepad.ops import Vertex, compute_set, copy_many

DATA = np.arange(32, dtype="int32").reshape(4, 8)


@pytest.fixture
def x(graph):
    return graph.add_variable(DATA.shape, "int32", mapping=tp.mapping.Blocks((4, 1)))


@pytest.fixture
def y(graph):
    return graph.add_variable(DATA.shape, "int32", mapping=tp.mapping.Blocks((4, 1)))


def vertex(inputs, outputs, **changes):
    fields = {"tile": 0, "function": np.negative, "cycles": 100} | changes
    return Vertex(inputs=inputs, outputs=outputs, **fields)


def traffic(profile):
    return profile.bytes_sent.tolist(), profile.bytes_received.tolist()


def test_halos_are_fetched_and_all_read_before_any_writes(graph, x):
    padded = tp.pad(x, [(1, 1), (0, 0)], "edge")
    compute_set(
        vertex([padded[i : i + 3]], [x[i]], tile=i, function=lambda rows: rows.sum(0))
        for i in range(4)
    )
    result = tp.run(graph, {x: DATA})
    np.testing.assert_array_equal(result[x], DATA[[0, 0, 1, 2]] + DATA + DATA[[1, 2, 3, 3]])
    assert traffic(result.profile) == ([32] * 4, [32, 64, 64, 32])
    assert len(result.profile.steps) == 1


def test_the_cycles_on_a_tile_add_up_and_local_data_is_free(graph, x, y):
    jobs = [(0, slice(4), 100), (2, slice(8), 250), (0, slice(4, 8), 30)]
    compute_set(vertex(x[t, part], y[t, part], tile=t, cycles=c) for t, part, c in jobs)
    profile = tp.simulate(graph)
    assert profile.compute_cycles.tolist() == [130, 0, 250, 0]
    assert traffic(profile) == ([0] * 4, [0] * 4)


def test_an_input_that_two_vertices_on_a_tile_share_arrives_once(graph, x, y):
    compute_set([vertex(x[3, :4], y[0, :4]), vertex(x[3, 2:6], y[0, 4:])])
    assert traffic(tp.simulate(graph)) == ([0, 0, 0, 24], [24, 0, 0, 0])


def test_remote_outputs_go_home_in_a_second_step(graph, x, y):
    compute_set([vertex(x[1], [y[:, 0], y[3, 1:]], tile=1, function=lambda r: (r[:4], -r[1:]))])
    result, answer = tp.run(graph, {x: DATA, y: DATA}), DATA.copy()
    answer[:, 0], answer[3, 1:] = DATA[1, :4], -DATA[1, 1:]
    np.testing.assert_array_equal(result[y], answer)
    assert [step.bytes_received for step in result.profile.steps] == [0, 40]
    assert traffic(result.profile) == ([0, 40, 0, 0], [4, 0, 4, 32])


def test_a_function_may_work_in_place_or_take_nothing(graph, x, y):
    in_place = vertex(x[0], y[0], function=lambda row: np.negative(row, out=row))
    compute_set([in_place, vertex([], y[1, 0], function=lambda: 7)])
    result = tp.run(graph, {x: DATA, y: DATA})
    np.testing.assert_array_equal(result[x], DATA)
    assert (result[y[0]].tolist(), result[y[1, 0]]) == ((-DATA[0]).tolist(), 7)


@pytest.mark.parametrize(
    "write",
    [
        lambda pairs: compute_set(vertex(*pair) for pair in pairs),
        copy_many,
    ],
)
def test_one_element_is_written_once_and_constants_never(graph, x, y, write):
    with pytest.raises(errors.GraphError, match=r"8 places.*7 elements"):
        write([(x[0, :4], y[0, :4]), (x[:, 0], y[:, 3])])
    with pytest.raises(errors.GraphError, match="constant"):
        write([(x[0], y[0]), (x, graph.add_constant(DATA))])
    with pytest.raises(errors.GraphError, match="graph"):
        write([(x[0], y[0]), (tp.Graph(graph.target).add_variable(8, "int32"), y[1])])
    write([])
    assert program_of(graph).body == ()


@pytest.mark.parametrize(
    "changes",
    [
        *({"tile": tile} for tile in (-1, 4, 0.5)),
        *({"cycles": cycles} for cycles in (-1, 1.5, 10**30)),
        *({"function": "sort"}, {"outputs": []}, {"inputs": [DATA]}),
    ],
)
def test_bad_vertices(x, y, changes):
    with pytest.raises(tp.TilepadError):
        vertex(**{"inputs": x, "outputs": y} | changes)


@pytest.mark.parametrize(
    "function",
    [lambda a: None, lambda a: a[0], lambda a: (a, a), lambda a: "text", lambda a: a * np.nan],
)
def test_a_function_that_returns_the_wrong_thing_is_named_when_it_runs(graph, x, y, function):
    compute_set([vertex(x, y, function=function)], name="mine")
    tp.simulate(graph)
    with pytest.raises(tp.TilepadError, match="vertex 0 of 'mine'"):
        tp.run(graph, {x: DATA})


def test_a_functions_own_error_reaches_the_caller(graph, x, y):
    compute_set([vertex(x, y, function=lambda a: 1 / 0)])
    with pytest.raises(ZeroDivisionError):
        tp.run(graph, {x: DATA})


def test_copy_many_swaps_in_one_step(graph, x):
    copy_many([(x[0], x[3]), (x[3], x[0])])
    result = tp.run(graph, {x: DATA})
    np.testing.assert_array_equal(result[x], DATA[[3, 1, 2, 0]])
    assert traffic(result.profile) == ([32, 0, 0, 32], [32, 0, 0, 32])
    assert len(result.profile.steps) == 1


def test_copy_many_multicasts_across_copies_of_several_types(graph, x, y):
    half = graph.add_constant(np.float16([1, 2, 3]), mapping=3)
    other = graph.add_variable(3, "float16", mapping=1)
    copy_many([(x[0], y[1]), (half, other), (x[0], y[2])])
    result = tp.run(graph, {x: DATA, y: DATA})
    np.testing.assert_array_equal(result[y], DATA[[0, 0, 0, 3]])
    assert result[other].tolist() == [1, 2, 3]
    assert traffic(result.profile) == ([32, 0, 0, 6], [0, 38, 32, 0])


def test_copy_many_refuses_all_if_one_pair_is_bad(graph, x, y):
    for bad in [(x[1], y[1, :4]), (x[1],), (DATA[1], y[1])]:
        with pytest.raises(tp.TilepadError):
            copy_many([(x[0], y[0]), bad])
    assert program_of(graph).body == ()
