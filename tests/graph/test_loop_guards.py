"""What `tp.loop` must notice: rebound names, odd rounds, and mappings behind a carry."""

import functools

import numpy as np
import pytest

import tilepad as tp
from tests.internals import program_of
from tilepad.errors import DTypeError, GraphError, ShapeError
from tilepad.mapping import Blocks, Stored


@pytest.mark.parametrize("wrap", [lambda f: f, functools.partial, lambda f: lambda i, c: f(i, c)])
def test_rebinding_a_name_that_the_body_reads_is_refused(graph, wrap):
    t = graph.add_variable(1)

    def body(i, _):
        nonlocal t
        t = t + 1

    with pytest.raises(GraphError, match=r"rebinds its name, 't'.*carry"):
        tp.loop(10, wrap(body), None)
    assert not program_of(graph).body


def test_rebinding_a_global_is_refused(graph):
    scope = {"t": graph.add_variable(1)}
    exec("def body(i, _):\n    global t\n    t = t + 1", scope)
    with pytest.raises(GraphError, match="rebinds"):
        tp.loop(10, scope["body"], None)


def test_a_name_may_be_written_in_place_or_rebound_unread(graph):
    t = graph.add_variable(1)
    unread = graph.add_variable(1)
    unbound: tp.Tensor

    def body(i, _):
        nonlocal t, unread, unbound
        t += 1
        unread = unbound = 2 * t

    tp.loop(10, body, None)
    result = tp.run(graph, {t: [0]})
    assert (result[t], result[unread]) == (10, 20)


def test_a_body_with_no_carry_is_told_to_return_none(graph):
    x, host = graph.add_variable(2), graph.add_host_tensor((3, 2), "float32")
    with pytest.raises(GraphError, match="must return None"):
        tp.loop(3, lambda i, _: tp.ops.stream_out(x, host[i]), None)


def test_the_result_counts_the_rounds_of_each_loop_that_stops(graph):
    def count_to(limit, x):
        return tp.loop(100, lambda i, x: x + 1, x, until=lambda x: x >= limit)

    zero = graph.add_constant(np.int32(0))
    count_to(7, zero)
    tp.loop(3, lambda i, x: x + count_to(4, zero), zero)
    assert tp.run(graph).rounds_run == (7, 12)


@pytest.mark.parametrize("odd_tiles", [0, np.arange(64)[::-1] // 16], ids=["piled", "reversed"])
@pytest.mark.parametrize(
    ("count", "odd", "pick"),
    [
        (1000, 101, lambda x, i: x[i]),
        (1000, 502, lambda x, i: x[999 - i]),
        (1000, 333, lambda x, i: x.T[:, i]),
        (500, 202, lambda x, i: x[2 * i + 1]),
    ],
)
def test_one_odd_row_among_many_is_found(count, odd, pick, odd_tiles):
    def cycles(record):
        graph, usual = tp.Graph(tp.Target.mk2(tiles_per_ipu=4)), np.arange(64) // 16
        tiles = np.tile(usual, (1000, 1))
        tiles[pick(np.arange(64_000).reshape(tiles.shape), odd)[0] // 64] = odd_tiles
        x = graph.add_variable(tiles.shape, mapping=tiles)
        record(lambda i, total: total + pick(x, i), graph.add_variable(64, mapping=usual))
        return tp.simulate(graph).cycles

    dearest = cycles(lambda body, total: body(odd, total))
    assert dearest > cycles(lambda body, total: body(0, total))
    assert cycles(lambda body, total: tp.loop(count, body, total)) == count * dearest


def test_a_billion_repeats_are_not_listed(graph):
    rows = graph.add_variable((10, 8)).tile(0, 10**9)
    tp.loop(10**6, lambda i, total: total + rows[i], graph.add_variable(8))
    assert tp.simulate(graph).steps[-1].runs == 10**6


def test_optimize_gives_ghost_cells_to_both_ends_of_a_carry():
    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=64), fuse=True)
    first = graph.add_variable((256, 256), mapping=Blocks())
    weights = np.float32([[0, 1, 0], [1, 0, 1], [0, 1, 0]]) / 4
    last = tp.loop(1000, lambda i, u: tp.ops.stencil(tp.pad(u, 1), weights), first)
    by_hand = tp.simulate(graph, dict.fromkeys([first, last], Stored(Blocks(), halo=1)))
    assert tp.optimize(graph, progress=False).profile.cycles <= by_hand.cycles


@pytest.mark.parametrize("key", [0, np.s_[1:-1, 1:], np.s_[::-2, None, 1:], ...])
@pytest.mark.parametrize("value", [7, np.int32(7), [7], np.full((1, 1, 1, 1), 7), None])
def test_item_assignment_is_one_op_and_agrees_with_numpy(graph, key, value):
    data = np.arange(12, dtype="int32").reshape(4, 3)
    x, expected = graph.add_variable(data.shape, "int32"), data.copy()
    for array in x, expected:
        array[key] = array[::-1][key] if value is None else value
        array[key] += 1
    assert len(program_of(graph).body) == 2
    np.testing.assert_array_equal(tp.run(graph, {x: data})[x], expected)


def test_a_refused_assignment_leaves_the_graph_as_it_was(graph):
    x, whole = graph.add_variable((4, 3)), graph.add_variable(3, "int32")
    with pytest.raises(ShapeError):
        x[0] = [1, 2]
    with pytest.raises(DTypeError, match="cast"):
        x[0] = whole
    assert graph.tensors == (x, whole)


@pytest.mark.parametrize(
    "body",
    [
        lambda x, i, c: c + x[i],
        lambda x, i, c: tp.ops.copy(x[i].T) + c,
        lambda x, i, c: tp.ops.stencil(tp.pad(x[i], 1), np.ones((3, 3))) + c,
        lambda x, i, c: tp.ops.copy(tp.ops.add(c, 1, out=x[i + 1])),
        lambda x, i, c: x[i] @ c,
    ],
)
def test_optimize_works_round_an_index(graph, body):
    x = graph.add_variable((4, 12, 12))
    tp.loop(3, lambda i, c: body(x, i, c), graph.add_variable((12, 12)))
    found = tp.optimize(graph, effort=0.5)
    assert (
        tp.simulate(graph, found.mappings).cycles == found.profile.cycles <= found.baseline.cycles
    )
