"""The index of `tp.loop`, in views and streams."""

import numpy as np
import pytest

import tilepad as tp
from tests.graph.test_loops_against_unrolling import unrolled
from tests.internals import program_of
from tilepad.errors import GraphError, IndexingError, MappingError
from tilepad.mapping import Blocks

DATA = np.arange(12 * 8, dtype="int32").reshape(12, 8) ** 2 % 101


@pytest.mark.parametrize("seed", range(10))
def test_random_indices_pick_what_python_would_or_are_refused(graph, seed):
    rng, x, expected = np.random.default_rng(seed), graph.add_constant(DATA[:, 0]), {}
    for _ in range(40):
        start, pace, length = rng.integers(-13, 14), rng.choice([-2, -1, 1, 3]), rng.integers(-3, 4)
        step = rng.choice([1, 2]) * np.sign(length)

        def key(i, start=start, pace=pace, length=length, step=step):
            return (
                slice(start + pace * i, pace * i + length + start, step)
                if step
                else start + pace * i
            )

        ends = [start + pace * i + extra for i in range(3) for extra in (0, length)]
        zeros = graph.add_constant(np.zeros_like(DATA[key(0) if step else 0, 0]))
        try:
            last = tp.loop(3, lambda i, total, key=key: total * 101 + x[key(i)], zeros)
        except IndexingError:
            assert {end // 12 for end in ends} not in ({0}, {-1})  # All on one side of 0
        else:
            expected[last] = unrolled(3, lambda i, total, key=key: total * 101 + DATA[key(i), 0], 0)
    result = tp.run(graph)
    assert expected
    for last, values in expected.items():
        np.testing.assert_array_equal(result[last], values)


@pytest.mark.parametrize(
    "view",
    [
        lambda x, i, j: x[4 * i + j, :2],
        lambda x, i, j: x[11 - i, 2 * j : 2 * (j + 1)],
        lambda x, i, j: x.T[::-1][j][i : i + 4][::-2],
        lambda x, i, j: x[i : i + 5][j, -2:],
        lambda x, i, j: x[i : i + 2, i : i + 4][:, j],
        lambda x, i, j: x.slice(0, -i - 3, -i - 1).reshape(4, 4)[j, 1:3],
        lambda x, i, j: tp.pad(x[i], 2, "reflect")[3 * j : 3 * j + 2],
        lambda x, i, j: tp.pad(x[i], 1)[2 * j : 2 * j + 2],
        lambda x, i, j: tp.pad(x, 1, constant_values=7)[i, j : j + 2],
        lambda x, i, j: tp.concat([x[0, i : i + 1], x[0, j + 1 : j + 2]]),
        lambda x, i, j: tp.concat([x[:1] * 2, x[1:] * 3])[i, :2],
    ],
)
def test_views_of_two_indices(view):
    def outcome(loop):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        x, zeros = graph.add_constant(DATA, mapping=Blocks()), graph.add_constant(np.int32([0, 0]))
        last = loop(3, lambda i, a: loop(4, lambda j, b: b * 3 + view(x, i, j), a), zeros)
        result = tp.run(graph)
        return result[last].tolist(), result.profile.cycles

    (values, cycles), (expected, least) = outcome(tp.loop), outcome(unrolled)
    assert values == expected
    assert cycles >= least


@pytest.mark.parametrize("carry", [None, ()])
@pytest.mark.parametrize("ipus", [1, 2])
def test_streamed_frames_cost_as_unrolled(carry, ipus):
    def outcome(loop):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4, ipus=ipus))
        frames, out = (graph.add_host_tensor(DATA.shape, "int32") for _ in range(2))

        def body(i, nothing):
            tp.ops.stream_out(tp.ops.stream_in(frames[i], mapping=Blocks()) + 1, out[11 - i])
            return nothing

        assert loop(12, body, carry) == carry
        result = tp.run(graph, {frames: DATA})
        np.testing.assert_array_equal(result[out], DATA[::-1] + 1)
        return result.profile

    looped, plain = outcome(tp.loop), outcome(unrolled)
    assert [step.runs for step in looped.steps] == [12] * 3
    assert (looped.cycles, looped.traffic_bytes) == (plain.cycles, plain.traffic_bytes)


def test_loops_with_no_carry_nest(graph):
    x = graph.add_variable((2, 3), "int32")

    def add_one(view):
        view += 1

    tp.loop(2, lambda i, _: tp.loop(3, lambda j, _: add_one(x[i, j]), None), None)
    result = tp.run(graph, {x: DATA[:2, :3]})
    np.testing.assert_array_equal(result[x], DATA[:2, :3] + 1)
    assert [(step.op, step.runs) for step in result.profile.steps] == [("add", 6)]


@pytest.mark.parametrize(("count", "far"), [(64, 0), (64, 37), (1000, 0), (1000, 999)])
def test_on_the_tiles_each_round_costs_as_the_dearest(count, far):
    def cycles(record):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        x, total = graph.add_variable((count, 16), mapping=0), graph.add_variable(16, mapping=0)
        graph.set_tile_mapping(x[far], 3)
        record(lambda i, total: total + x[i], total)
        return tp.simulate(graph).cycles

    dearest = cycles(lambda body, total: body(far, total))
    assert dearest > cycles(lambda body, total: body(1, total))
    assert cycles(lambda body, total: tp.loop(count, body, total)) == count * dearest


def test_a_recurrence_writes_each_row_from_the_last(graph):
    x = graph.add_variable(DATA.shape, "int32")

    def body(i, _):
        x[i + 1] += x[i]

    tp.loop(11, body, None)
    result = tp.run(graph, {x: DATA})
    np.testing.assert_array_equal(result[x], DATA.cumsum(0))
    assert [step.op for step in result.profile.steps] == ["add"]


@pytest.mark.parametrize(("until", "row"), [(None, 9), (lambda c: c[0][0] == DATA[3, 0], 3)])
def test_a_view_of_the_index_may_be_carried(graph, until, row):
    x = graph.add_constant(DATA)
    now, before = tp.loop(10, lambda i, c: (x[i], c[0]), (x[11], x[11]), until=until)
    result = tp.run(graph)
    np.testing.assert_array_equal([result[before], result[now]], DATA[row - 1 : row + 1])


@pytest.mark.parametrize(
    ("use", "error", "words"),
    [
        (lambda x, i: x[i + 9], IndexingError, "from 9 to 12 on axis 0 of 'x'"),
        (lambda x, i: x[i - 1], IndexingError, "one side of 0"),
        (lambda x, i: x[0, 2 * i : 2 * i + 3], IndexingError, "axis 1"),
        (lambda x, i: x[:i], IndexingError, "one length"),
        (lambda x, i: x[i : 2 * i + 1], IndexingError, "one length"),
        (lambda x, i: x[:: i + 1], IndexingError, "loop's index"),
        (lambda x, i: x[i % 2], TypeError, "index a constant"),
        (lambda x, i: x[i * i], TypeError, "index a constant"),
        (lambda x, i: x * i, TypeError, "index a constant"),
        (lambda x, i: i * x, TypeError, "index a constant"),
        (lambda x, i: x + 0.5 * i, TypeError, "index a constant"),
        (lambda x, i: x > i, TypeError, "index a constant"),
        (lambda x, i: x == i, TypeError, "index a constant"),
        (lambda x, i: tp.ops.fill(x, i), ValueError, "index a constant"),
        (lambda x, i: x if i else -x, TypeError, "index a constant"),
        (lambda x, i: i == 0, TypeError, "index a constant"),
        (lambda x, i: range(i), TypeError, "index a constant"),
        (lambda x, i: [x, x][i], TypeError, "index a constant"),
        (lambda x, i: x + DATA[i], TypeError, "index a constant"),
        (lambda x, i: x.graph.set_tile_mapping(x[i], 0), MappingError, "each round"),
        (lambda x, i: tp.ops.fill(tp.concat([x[i], x[2]]), 0), GraphError, "onto one element"),
        (lambda x, i: tp.ops.fill(tp.pad(x, ((0, 1), (0, 0)))[i + 9], 0), GraphError, "constant"),
    ],
)
def test_other_uses_are_refused(graph, use, error, words):
    x = graph.add_variable(DATA.shape, name="x")
    with pytest.raises(error, match=words) as caught:
        tp.loop(4, lambda i, y: (y + 1, use(x, i))[0], x)
    assert isinstance(caught.value, tp.TilepadError)
    assert program_of(graph).body == ()


def test_a_view_of_the_index_has_no_meaning_outside_its_loop(graph):
    x, kept = graph.add_constant(DATA), []
    tp.loop(4, lambda i, y: kept.append(x[i]) or y + 1, x[0])
    for use in [
        lambda row: row + 1,
        lambda row: tp.ops.copy(x[0], mapping=tp.mapping.Like(row)),
        lambda row: tp.run(graph)[row],
        lambda row: tp.loop(2, lambda i, y: y, row),
        lambda row: tp.loop(2, lambda i, y: row, x[0]),
        graph.get_tile_mapping,
    ]:
        with pytest.raises(GraphError, match="outside that loop"):
            use(kept[0])
