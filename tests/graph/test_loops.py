"""`graph.repeat`, against unrolling."""

import numpy as np
import pytest

import tilepad as tp
from tests.internals import program_of
from tests.oracle import MODES, World

TOTALS = ["compute_cycles", "exchange_cycles", "sync_cycles", "bytes_sent", "bytes_received"]


def random_body(world, variables, depth):
    """A list of functions that record ops, and of (count, body) pairs."""

    def statement():
        a, b, c = (world.pick(variables) for _ in "abc")
        mode, (mapping, _) = world.pick(MODES), world.random_mapping(a.shape)
        padded = tp.pad(a, 1, mode)  # Once: each call would store padding of its own.
        value = world.pick(
            [
                lambda: a.flip(0),
                lambda: tp.ops.add(a, b, mapping=mapping),
                lambda: a @ b,
                lambda: tp.ops.stencil(padded, np.eye(3, dtype=int), mapping=mapping),
                lambda: tp.ops.sum(a, 0) - b,
            ]
        )
        return lambda: tp.ops.copy(value() + c, c)

    return [statement()] + [
        (world.pick([0, 1, 2, 3, 5]), random_body(world, variables, depth - 1))
        if depth and (i == 0 or world.rng.random() < 0.3)
        else statement()
        for i in world.rng.permutation(world.pick([1, 2]))
    ]


def record(graph, body, unrolled):
    for item in body:
        if callable(item):
            item()
        elif unrolled:
            record(graph, item[1] * item[0], unrolled)
        else:
            with graph.repeat(item[0]):
                record(graph, item[1], unrolled)


@pytest.mark.parametrize("seed", range(30))
def test_nested_loops_equal_their_unrolling(seed):
    def outcome(unrolled):
        world = World(seed, "int32", vertex_state_bytes=0)  # Which unrolling multiplies.
        variables = [world.variable((5, 5)).tensor for _ in range(3)]
        record(world.graph, random_body(world, variables, 1 + seed % 3), unrolled)
        result = tp.run(world.graph, world.inputs)
        names = ["cycles", "phase_cycles", *TOTALS, "peak_bytes"]
        facts = {name: getattr(result.profile, name) for name in names}
        steps = sum(step.runs for step in result.profile.steps)
        return facts | {"steps": steps, "values": [result[x] for x in variables]}

    np.testing.assert_equal(outcome(unrolled=False), outcome(unrolled=True))


@pytest.mark.parametrize("counts", [[10**6], [1000, 1000], [10] * 6])
def test_a_million_rounds_cost_a_million_times_one(counts):
    def profile(counts):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        u = graph.add_variable((64, 64))
        body = [lambda: tp.ops.copy(tp.ops.stencil(tp.pad(u, 1, "wrap"), np.eye(3)), u)]
        for count in counts:
            body = [(count, body)]
        record(graph, body, unrolled=False)
        return tp.simulate(graph)

    one, many = profile([]), profile(counts)
    for name in ["cycles", *TOTALS]:
        np.testing.assert_array_equal(getattr(many, name), 10**6 * getattr(one, name))
    np.testing.assert_array_equal(many.peak_bytes, one.peak_bytes)
    assert [step.runs for step in many.steps] == [10**6] * 2


@pytest.mark.parametrize("counts", [(0, 5), (5, 0)])
def test_zero_rounds_do_nothing(graph, counts):
    u = graph.add_variable(2, "int32")
    with graph.repeat(counts[0]), graph.repeat(counts[1]):
        tp.ops.copy(u + 1, u)
    result = tp.run(graph, {u: [1, 2]})
    assert (result[u].tolist(), result.profile.cycles) == ([1, 2], 0)


@pytest.mark.parametrize(("made_inside", "peak"), [(False, 400 + 400 + 4000), (True, 400 + 4000)])
def test_a_result_made_before_a_loop_lives_through_it(graph, made_inside, peak):
    u = graph.add_variable(100, mapping=0)
    early = None if made_inside else u + 1
    with graph.repeat(3):
        tp.ops.copy(u + 1 if made_inside else early, u)
        tp.ops.copy(u.broadcast_to((10, 100)), mapping=0)
    assert tp.simulate(graph).peak_bytes[0] == peak + 3 * 30  # And three vertices


def test_outputs_keeps_what_earlier_rounds_pass_on(graph):
    a, b, c, unrelated = (graph.add_variable((), "int32") for _ in range(4))
    with graph.repeat(3):
        for name, src, dst in [("a", b, a), ("b", c, b), ("unrelated", a, unrelated)]:
            tp.ops.copy(src, dst, name=name)
        tp.ops.copy(tp.ops.add(c, 1, name="next"), c, name="c")
    steps = tp.simulate(graph, outputs=[a]).steps
    assert [(step.name, step.runs) for step in steps] == [(n, 3) for n in ["a", "b", "next", "c"]]
    assert [step.name for step in tp.simulate(graph, outputs=[c]).steps] == ["next", "c"]
    result = tp.run(graph, {a: 0, b: 0, c: 10, unrelated: 0})
    assert [result[x] for x in (a, b, c)] == [11, 12, 13]


def fail_in_a_loop(graph, u, made):
    with graph.repeat(7):
        made.append(u * 100)
        tp.ops.copy(made[0], u)
        raise KeyError


def test_a_block_that_raises_is_dropped_and_the_outer_loop_goes_on(graph):
    u = graph.add_variable((), "int32", mapping=0)
    with graph.repeat(3):
        with pytest.raises(KeyError):
            fail_in_a_loop(graph, u, [])
        tp.ops.copy(u + 1, u)
    result = tp.run(graph, {u: 1})
    assert result[u] == 4
    assert [step.runs for step in result.profile.steps] == [3, 3]
    assert result.profile.peak_bytes[0] == 8 + 2 * 30  # And two vertices


def test_the_result_of_a_dropped_op_cannot_be_read(graph):
    u, made = graph.add_variable(4, "int32"), []
    with pytest.raises(KeyError):
        fail_in_a_loop(graph, u, made)
    with pytest.raises(tp.TilepadError):
        tp.run(graph, {u: [1, 2, 3, 4]})[made[0]]
    with pytest.raises(tp.TilepadError):
        tp.simulate(graph, outputs=[made[0] + 1])


@pytest.mark.parametrize("count", [-1, 2.5, "3", None, 10**30])
def test_bad_counts(graph, count):
    with pytest.raises(tp.TilepadError), graph.repeat(count):
        pass
    assert program_of(graph).body == ()


def test_an_augmented_assignment_carries(graph):
    u = graph.add_variable(3, name="u")
    total = u * 0
    with graph.repeat(3):
        u += 1
        total += u
    assert tp.run(graph, {u: [0, 1, 2]})[total].tolist() == [6, 9, 12]


def rebind(graph, a, b):
    with graph.repeat(10):
        a = a + 1


def swap(graph, a, b):
    with graph.repeat(10):
        tp.ops.copy(a + 1, b)
        a, b = b, a


def rebind_inside_a_loop_that_carries(graph, a, b):
    with graph.repeat(2):
        b += 1
        rebind(graph, a, b)


def rebind_round_a_loop_that_carries(graph, a, b):
    with graph.repeat(2):
        a = a + 1
        with graph.repeat(5):
            a += 1


@pytest.mark.parametrize(
    "build", [rebind, swap, rebind_inside_a_loop_that_carries, rebind_round_a_loop_that_carries]
)
def test_a_loop_that_carries_nothing_simulates_and_does_not_run(graph, build):
    a, b = graph.add_variable(2), graph.add_variable(2)
    build(graph, a, b)
    assert max(step.runs for step in tp.simulate(graph).steps) >= 10
    with pytest.raises(tp.errors.GraphError, match=r"carries nothing.*tp\.ops\.copy"):
        tp.run(graph, {a: [0, 0], b: [0, 0]})


def test_one_round_need_carry_nothing(graph):
    u = graph.add_variable(())
    with graph.repeat(1):
        v = u + 1
    assert tp.run(graph, {u: 1})[v] == 2
