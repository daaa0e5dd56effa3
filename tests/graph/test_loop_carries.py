"""`tp.loop`: what its carry costs and holds, `until`, and what it refuses."""

import collections
import pickle

import attrs
import numpy as np
import pytest

import tilepad as tp
from tests.graph.test_loops_against_unrolling import unrolled
from tests.internals import program_of
from tilepad.api import evaluation, execution
from tilepad.errors import DTypeError, GraphError, InputError, LimitError, MappingError, ShapeError
from tilepad.mapping import Blocks, Like, Planned, Stored

CROSS = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])


def small_graph(**options):
    return tp.Graph(tp.Target.mk2(tiles_per_ipu=4), **options)


def jacobi(i, u):
    return tp.ops.stencil(tp.pad(u, 1, "wrap"), CROSS, mapping=Like(u))


def runs(graph, **options):
    return [step.runs for step in tp.simulate(graph, **options).steps]


@pytest.mark.parametrize("mapping", [None, Blocks(), Stored(Blocks(), halo=1)])
def test_a_jacobi_round_is_one_step_with_no_copy_back(mapping):
    def profile(count):
        graph = small_graph()
        tp.loop(count, jacobi, graph.add_variable((64, 64), mapping=mapping))
        return tp.simulate(graph)

    one, many = profile(1), profile(10**9)
    assert [(step.op, step.runs) for step in many.steps] == [("stencil", 10**9)]
    assert many.cycles == 10**9 * one.cycles


def test_deep_loops_record_and_cost_each_op_once(graph):
    def nested(depth, u):
        return tp.loop(2, lambda i, u: nested(depth - 1, u), u) if depth else u + 1

    nested(30, graph.add_variable(8))
    assert runs(graph) == [2**30]


@pytest.mark.parametrize(("count", "arrays"), [(1, 2), (2, 3), (1000, 3)])
def test_memory_holds_the_first_carry_the_current_one_and_the_next(graph, count, arrays):
    tp.loop(count, lambda i, u: u + 1, graph.add_variable(1000, mapping=0))
    assert tp.simulate(graph).peak_bytes[0] == 4000 * arrays + 30  # And a vertex


def two_steps(i, carry):
    u, unchanged = carry
    return (u + unchanged) * 2, unchanged


def leapfrog(i, carry):
    before, now = carry
    return now, 2 * now - before


def swap(i, carry):
    return carry[1], carry[0] + 1


def double_buffer(i, carry):
    source, spare = carry
    return tp.ops.stencil(tp.pad(source, 1, "edge"), CROSS, out=spare), source


def in_place(i, carry):
    a, b = carry
    a += b
    b[1:] *= 2
    return a, b


@pytest.mark.parametrize("body", [two_steps, leapfrog, swap, double_buffer, in_place])
@pytest.mark.parametrize("count", [4, 7, 12])
@pytest.mark.parametrize("mappings", [(Blocks(), Blocks()), (Blocks(), 1)])
def test_usual_bodies_equal_unrolling_in_memory_too(body, count, mappings):
    def outcome(loop):
        target = tp.Target.mk2(tiles_per_ipu=4)  # Unrolling multiplies code and vertices.
        graph = tp.Graph(attrs.evolve(target, vertex_state_bytes=0, exchange_code_bytes=0))
        first = [graph.add_variable((8, 8), "int32", mapping=mapping) for mapping in mappings]
        is_copied = loop is unrolled and body in (double_buffer, in_place)
        last = loop(
            count, body, [tp.ops.copy(x, mapping=Like(x)) if is_copied else x for x in first]
        )
        total = last[0] + last[1]
        result = tp.run(graph, {x: np.arange(64).reshape(8, 8) % 7 for x in first})
        values = [result[x] for x in (*first, *last, total)]
        return values, result.profile.cycles, result.profile.peak_bytes

    np.testing.assert_equal(outcome(tp.loop), outcome(unrolled))


def test_a_first_round_that_differs_stands_apart(graph):
    u = graph.add_variable((16, 16), mapping=0)
    last = tp.loop(100, lambda i, u: tp.ops.add(u, 1, mapping=Blocks()), u)
    assert runs(graph) == [1, 99]
    assert graph.get_tile_mapping(last).to_array().max() == 3


def test_carries_that_start_as_one_tensor_need_no_round_apart(graph):
    b = graph.add_variable(256)
    tp.loop(100, lambda i, c: (c[0] * 2, c[1] + 1), (b, b))
    assert runs(graph) == [100, 100]


@pytest.mark.parametrize("first", ["planned", "broadcast"])
def test_a_first_carry_with_no_layout_of_its_own(first):
    def outcome(loop):
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=16))
        x, w = (graph.add_variable((64, 64), mapping=Planned()) for _ in range(2))
        if first == "planned":
            last = loop(20, lambda i, x: x @ w, x)
        else:
            last = loop(20, lambda i, total: total + x, graph.add_variable(()).broadcast_to(64, 64))
        return tp.simulate(graph).cycles, [
            graph.get_tile_mapping(t).to_array() for t in (x, w, last)
        ]

    np.testing.assert_equal(outcome(tp.loop), outcome(unrolled))


def rolled(u):
    return tp.concat([u[-1:], u[:-1]])


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        (lambda i, u: rolled(u), ["copy"]),
        (lambda i, u: tp.concat([u[1:] + 1, u[:1]]), ["add", "copy"]),
        (lambda i, u: tp.concat([u[2:], u[1:2], u[:1]]) + 1, ["add"]),
    ],
)
def test_a_carry_that_drifts_for_ever_is_pinned(graph, body, ops):
    u = graph.add_variable(64, "int32", mapping=Blocks())
    last = tp.loop(50, body, u)
    result = tp.run(graph, {u: np.arange(64)})
    assert [(step.op, step.runs) for step in result.profile.steps] == [(op, 50) for op in ops]
    other = small_graph()
    expected = unrolled(50, body, other.add_constant(np.arange(64, dtype="int32")))
    np.testing.assert_array_equal(result[last], tp.run(other)[expected])


def test_the_carry_keeps_its_form(graph):
    x, pair = graph.add_variable(2), collections.namedtuple("Pair", "a b")
    assert type(tp.loop(2, lambda i, c: (c.b, c.a + 1), pair(x, x))) is pair
    assert type(tp.loop(2, lambda i, c: (c[0] + 1,), [x])) is list
    assert tp.loop(2, lambda i, c: c, ()) == ()
    assert tp.loop(0, lambda i, c: c + 1, x) is x


def test_a_body_that_writes_the_first_carry_by_name_sees_it_as_it_was(graph):
    x = graph.add_variable((), "int32")
    last = tp.loop(3, lambda i, c: tp.ops.fill(x, 100) + c, x)
    assert tp.run(graph, {x: 1})[last] == 301


@pytest.mark.parametrize(
    "function",
    [lambda u, out: tp.ops.add(u, 1, out=out), lambda u, out: tp.ops.add(u.flip(), 1, out=out)],
)
def test_a_body_may_return_a_variable_that_it_writes(function):
    def values(loop):
        graph = small_graph()
        out = graph.add_variable(3, "int32")
        last = loop(5, lambda i, u: function(u, out), graph.add_constant(np.int32([1, 2, 4])))
        return tp.run(graph)[last].tolist()

    assert values(tp.loop) == values(unrolled)


def test_writing_to_a_carry_that_was_only_passed_on_leaves_the_first(graph):
    first = graph.add_variable((), "int32")
    last = tp.loop(3, lambda i, x: x, first)
    last += 1
    result = tp.run(graph, {first: 1})
    assert (result[first], result[last]) == (1, 2)


def test_a_variable_that_is_returned_is_held_once(graph):
    first, out = (graph.add_variable(1000, mapping=0) for _ in range(2))
    tp.loop(5, lambda i, u: tp.ops.add(u, 1, out=out), first)
    assert tp.simulate(graph).memory_bytes["results"][0] == 0


def test_until_stops_after_the_round_that_meets_it(graph):
    x = graph.add_variable((), "int32")
    last = tp.loop(1000, lambda i, x: x * 2, x, until=lambda x: x > 100)
    whole = tp.simulate(graph)
    assert [(step.name, step.runs) for step in whole.steps][-1] == ("until", 1000)
    assert whole.bytes_received.tolist() == [0, 1000, 1000, 1000]
    for start, rounds, end in [(1, 7, 128), (500, 1, 1000), (0, 1000, 0)]:
        result = tp.run(graph, {x: start})
        assert result[last] == end
        assert result.profile.cycles * 1000 == whole.cycles * rounds


def test_a_huge_count_is_refused_only_if_the_loop_runs_that_far(graph, monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_RUN_OPS", 100)
    x = graph.add_variable((), "int32")
    last = tp.loop(10**15, lambda i, x: x - 1, x, until=lambda x: x == 0)
    assert tp.run(graph, {x: 5})[last] == 0
    with pytest.raises(LimitError):
        tp.run(graph, {x: 500})


def test_with_until_each_round_costs_as_the_dearest():
    def cycles(count, **until):
        graph = small_graph()
        u = graph.add_variable((32, 32), mapping=0)
        tp.loop(count, lambda i, u: tp.ops.add(u, 1, mapping=Blocks()), u, **until)
        return [step.total_cycles for step in tp.simulate(graph).steps if step.op == "add"]

    assert cycles(10, until=lambda u: u[0, 0] > 5) == [10 * cycles(1)[0]]


@pytest.mark.parametrize("fuse", [False, True])
def test_an_inner_loop_may_stop_after_different_rounds(fuse):
    graph = small_graph(fuse=fuse)
    starts = graph.add_constant(np.int32([1, 5, 2, 3]), mapping=0)

    def count_down(i, total):
        pair = starts[i], total
        return (
            tp.loop(99, lambda j, c: (c[0] - 1, c[1] + 10), pair, until=lambda c: c[0] == 0)[1] + 1
        )

    total = tp.loop(4, count_down, graph.add_constant(np.int32(0)))
    result = tp.run(graph)
    assert result[total] == 114
    assert {step.runs for step in result.profile.steps} == {11, 4}
    assert result.profile.cycles == sum(step.total_cycles for step in result.profile.steps)


def test_what_does_not_fit_is_refused_before_it_is_computed(graph):
    x = graph.add_variable(10**6, mapping=0)
    tp.loop(10, lambda i, x: x + 1, x, until=lambda x: x[0] > 0)
    with pytest.raises(tp.TileMemoryError):
        tp.run(graph)  # Computing would find that x has no values.


def test_dropped_results_are_replayed_with_the_rounds_that_ran(graph, monkeypatch):
    monkeypatch.setattr(evaluation, "_KEPT_BYTES", 0)
    x, inner, calls = graph.add_variable(2, "int32"), [], []
    flag = graph.add_variable(1, "bool")

    def body(i, x):
        inner.append(x + 1)
        return inner[0] * 2

    def until(x):
        is_third = lambda: np.array([len(calls.append(0) or calls) == 3])  # noqa: E731
        tp.ops.compute_set([tp.ops.Vertex(tile=0, function=is_third, outputs=[flag], cycles=1)])
        return flag

    after = tp.loop(10, body, x, until=until) + 1
    end = after * 2
    result = tp.run(graph, {x: [0, 1]})
    assert [result[t].tolist() for t in (end, after, inner[0])] == [[30, 46], [15, 23], [7, 11]]
    assert len(calls) == 3


def test_outputs_keeps_only_the_carries_that_it_needs(graph):
    x = graph.add_variable(4)

    def body(i, carry):
        a, b, c = carry
        return tp.ops.add(b, 1, name="a"), tp.ops.add(b, 2, name="b"), tp.ops.add(c, a, name="c")

    a, b, c = tp.loop(5, body, (x, x, x))
    for output, names in [(a, "ab"), (b, "b"), (c, "abc"), (x, "")]:
        assert "".join(step.name for step in tp.simulate(graph, outputs=output).steps) == names


def test_repeat_and_loop_nest_either_way(graph):
    x = graph.add_variable((), "int32")

    def body(i, y):
        with graph.repeat(3):
            y += 1
        return y

    with graph.repeat(2):
        tp.ops.copy(tp.loop(5, body, x), x)
    result = tp.run(graph, {x: 0})
    assert result[x] == 30
    assert [step.runs for step in result.profile.steps] == [2, 30, 2]


def test_a_graph_with_loops_pickles_and_its_mappings_are_saved(graph, tmp_path):
    x = graph.add_variable((3, 16, 16), name="x")
    last = tp.loop(3, lambda i, u: jacobi(i, u) + x[i], x[0], until=lambda u: u[0, 0] > 9)
    twin, twin_x, twin_last = pickle.loads(pickle.dumps((graph, x, last)))
    ours, theirs = tp.run(graph, {x: np.ones(x.shape)}), tp.run(twin, {twin_x: np.ones(x.shape)})
    assert ours.profile == theirs.profile
    np.testing.assert_array_equal(ours[last], theirs[twin_last])
    mappings = {x: Blocks((1, 2, 2)), last: 3}
    tp.save_mappings(tmp_path / "m.json", mappings)
    assert tp.simulate(twin, tp.load_mappings(tmp_path / "m.json", twin)) == tp.simulate(
        graph, mappings
    )


def fail(i, x):
    x.graph.set_tile_mapping(x.graph.tensors[0], 2)
    x.graph.add_variable(3)
    tp.loop(2, lambda j, y: y + 1, x)
    raise KeyError


def overwrite_and_then_read(i, x):
    other = tp.ops.fill(x.graph.tensors[1], 0)
    return tp.ops.add(other, x, out=other)


def write_a_shared_carry(i, pair):
    total = tp.ops.add(*pair, out=pair[0])
    return total, total


@pytest.mark.parametrize(
    ("record", "error", "words"),
    [
        (lambda x: tp.loop(3, lambda i, x: (x + 1)[1:], x), ShapeError, "keep its shape"),
        (lambda x: tp.loop(3, lambda i, x: x > 1, x), DTypeError, "keep its shape and type"),
        (lambda x: tp.loop(3, lambda i, x: (x + 1,), x), GraphError, "carry like"),
        (lambda x: tp.loop(3, lambda i, c: (c[0] + 1,), (x, x)), GraphError, "carry like"),
        (lambda x: tp.loop(3, lambda i, x: None, x), GraphError, "carry like"),
        (lambda x: tp.loop(3, lambda i, c: x + 1, None), GraphError, "carry like"),
        (lambda x: tp.loop(3, lambda i, x: 1.0, x), TypeError, "must be a Tensor"),
        (lambda x: tp.loop(3, lambda i, c: c, (x, 0)), TypeError, "add_constant"),
        (lambda x: tp.loop(3, lambda i, x: small_graph().add_variable(4), x), GraphError, "graph"),
        (lambda x: tp.loop(3, lambda i, x: x, x.graph.tensors[2]), GraphError, "on the host"),
        (lambda x: tp.loop(-1, jacobi, x), GraphError, "cannot run"),
        (lambda x: tp.loop(2.5, jacobi, x), TypeError, "whole number"),
        (lambda x: tp.loop(3, x, jacobi), TypeError, "must be a Tensor"),
        (lambda x: tp.loop(3, lambda i, x: x + 1, x, until=x), TypeError, "functions"),
        (
            lambda x: tp.loop(3, lambda i, x: x + 1, x, until=lambda x: x > 0),
            ShapeError,
            "one bool",
        ),
        (lambda x: tp.loop(3, lambda i, x: x + 1, x, until=lambda x: x[0]), DTypeError, "one bool"),
        (lambda x: tp.loop(3, lambda i, x: x + 1, x, until=lambda x: True), TypeError, "one bool"),
        (
            lambda x: tp.loop(3, lambda i, x: x.graph.set_tile_mapping(x, 1), x),
            MappingError,
            "round",
        ),
        (lambda x: tp.loop(3, overwrite_and_then_read, x), GraphError, "overwrites"),
        (lambda x: tp.loop(3, write_a_shared_carry, (x, x)), GraphError, "holds too"),
        (lambda x: tp.loop(3, fail, x), KeyError, None),
        (lambda x: tp.loop(3, lambda i, _: fail(i, x), None), KeyError, None),
    ],
)
def test_a_refused_loop_leaves_the_graph_as_it_was(graph, record, error, words):
    def facts():
        program = program_of(graph)
        return program.body, program.buffers, program.assignments, repr(graph)

    x, _, _ = graph.add_variable(4), graph.add_variable(4), graph.add_host_tensor(4)
    before = facts()
    with pytest.raises(error, match=words):
        record(x)
    assert facts() == before
    assert (x + 1).name == "add_0"
    assert [(step.runs, step.origin) for step in tp.simulate(graph).steps] == [(1, ("add",))]


def test_a_carry_with_no_values_is_named(graph):
    tp.loop(2, lambda i, x: x + 1, graph.add_variable(2, name="u"))
    with pytest.raises(InputError, match="'u'"):
        tp.run(graph)


@pytest.mark.parametrize(
    ("progress", "quiet_seconds", "is_shown"),
    [(True, 0, True), (False, 0, False), (True, 1e6, False)],
)
def test_a_long_run_shows_its_round(graph, monkeypatch, capsys, progress, quiet_seconds, is_shown):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(execution, "_QUIET_SECONDS", quiet_seconds)
    tp.loop(20, lambda i, x: x + 1, graph.add_constant(np.float32(0)))
    tp.run(graph, progress=progress)
    assert ("round 20 of 20" in capsys.readouterr().err) == is_shown
