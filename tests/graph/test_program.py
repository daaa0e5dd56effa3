"""A program is data: it pickles, passes can rewrite it, and like ops are lowered once."""

import copy
import gc
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import attrs
import numpy as np
import pytest

import tilepad as tp
from tests.internals import program_of
from tests.ops.random_ops import MAKERS
from tests.oracle import World
from tilepad import memo
from tilepad.compiler import lowering
from tilepad.graph import recorder_of
from tilepad.mapping import Like
from tilepad.ops import recording
from tilepad.primitives.copy import Copy
from tilepad.primitives.elementwise import Slot
from tilepad.program import Op


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("seed", range(5))
def test_a_graph_pickles_and_gives_an_equal_profile(make, seed):
    world = World(seed, "float32")
    with world.graph.naming("layer"):
        y = tp.ops.relu(make(world).build()) + 1
    result = tp.run(world.graph, world.inputs)
    graph, inputs, twin = pickle.loads(pickle.dumps((world.graph, world.inputs, y)))
    memo.forget()
    again = tp.run(graph, inputs)
    assert again.profile == result.profile
    np.testing.assert_array_equal(again[twin], result[y])
    assert tp.simulate(graph, outputs=twin * 2).cycles >= tp.simulate(graph, outputs=twin).cycles


def test_a_long_program_with_loops_streams_and_vertices_pickles(graph):
    u = tp.ops.stream_in(graph.add_host_tensor(8))
    for _ in range(3000):
        u = tp.ops.gelu(u)
    with graph.repeat(5):
        tp.ops.compute_set([tp.ops.Vertex(tile=1, function=np.sort, inputs=u, outputs=u, cycles=9)])
    graph.set_tile_mapping(u[:2], 3)
    assert tp.simulate(pickle.loads(pickle.dumps(graph))) == tp.simulate(graph)
    assert tp.simulate(copy.deepcopy(graph)) == tp.simulate(graph)


def test_deep_views_and_long_chains_of_mappings_pickle(graph):
    x = graph.add_variable((4, 4))
    for _ in range(400):
        x = tp.concat([x[1:], x[:1]], axis=0)
    y = tp.ops.copy(x)
    for _ in range(400):
        y = tp.pad(y, 1, mapping_method="EDGE")[2:, 2:] + 1
    graph.set_tile_mapping(graph.add_variable((4, 4)), Like(y))
    twin = pickle.loads(pickle.dumps(graph))
    assert tp.simulate(twin) == tp.simulate(graph)
    twin.set_tile_mapping(twin.tensors[1], 2)
    assert (twin.get_tile_mapping(twin.tensors[-1]).to_array() == 2).all()


def test_a_snapshot_pickles_without_its_program(graph):
    x = graph.add_constant(np.ones(100_000, "float32"))
    for _ in range(400):
        x = x + 1
    snapshot = graph.get_tile_mapping(x)
    assert pickle.loads(pickle.dumps(snapshot)) == copy.deepcopy(snapshot) == snapshot
    assert len(pickle.dumps(snapshot)) < 10_000


def test_constants_stay_read_only(graph):
    graph.add_constant([1, 2])
    for twin in (pickle.loads(pickle.dumps(graph)), copy.deepcopy(graph)):
        assert not program_of(twin).buffers[0].data.flags.writeable


def test_rewritten_ops_keep_their_plans():
    def rebuilt(program):
        ops = (Op(old.primitive, old.inputs, old.outputs, "new") for old in program.body)
        return attrs.evolve(program, body=tuple(ops))

    graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=64))
    y = tp.ops.sum(graph.add_variable((16, 4096)) @ graph.add_variable((4096, 16)))
    before, stale = tp.simulate(graph), recorder_of(graph).placement()
    recorder_of(graph).add_pass(rebuilt)
    for after in (tp.simulate(graph), tp.simulate(graph, outputs=y)):
        assert [(s.plan, s.cycles) for s in after.steps] == [
            (s.plan, s.cycles) for s in before.steps
        ]
        assert {(s.name, s.op) for s in after.steps} == {("new", "matmul"), ("new", "reduction")}
    with pytest.raises(tp.errors.GraphError, match="'new' is no op of the program"):
        stale.lower(program_of(graph).body[0])


def test_a_primitive_needs_an_op_to_come_from(graph):
    x = graph.add_variable(4)
    with pytest.raises(tp.errors.GraphError, match="@op"):
        recording.apply(Copy(), [x], None, None)
    assert graph.tensors == (x,)


def test_an_op_that_fails_leaves_the_mappings_as_they_were(graph):
    @recording.op
    def fail(x):
        graph.set_tile_mapping(x, Like(tp.ops.softmax(x, 0, mapping=2)))
        graph.set_tile_mapping(other[:2], 3)
        assert graph.get_tile_mapping(follower).to_array().tolist() == [2] * 4
        raise KeyError

    x, other = graph.add_variable(4, mapping=0), graph.add_variable(4)
    follower = graph.add_variable(4, mapping=Like(x))
    graph.set_tile_mapping(other, 1)
    before = program_of(graph).assignments
    with pytest.raises(KeyError):
        fail(x)
    assert [graph.get_tile_mapping(t).to_array()[0] for t in graph.tensors] == [0, 1, 0]
    assert program_of(graph).assignments == before
    assert tp.ops.softmax(x, 0).name == "softmax_0"


def test_threads_record_into_one_graph(graph):
    def record(tile):
        for _ in range(40):
            y = tp.ops.softmax(x + 1, 0, name="soft", mapping=tile)
            assert graph.get_tile_mapping(y).to_array().tolist() == [tile] * 4

    x, interval = graph.add_variable(4), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(record, range(4)))
    finally:
        sys.setswitchinterval(interval)
    everything = [(op.name, op.origin, op.scope) for op in program_of(graph).body]
    assert len(everything) == 160 * 2
    adds = [each for each in everything if each[0] != "soft"]
    assert adds == [(f"add_{i}", ("add",), ()) for i in range(160)]


def test_what_is_remembered_keeps_no_function_or_weights_alive():
    def simulated():
        graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
        x, table = graph.add_variable(4), np.ones(4)
        vertex = tp.ops.Vertex(tile=1, function=lambda a: a * table, inputs=x, outputs=x, cycles=7)
        tp.ops.compute_set([vertex])
        tp.ops.stencil(x, [1, 2])
        tp.pad_backward(x, 1, "edge")
        tp.simulate(graph)
        _, stencil, gradient = (op.primitive for op in program_of(graph).body)
        return [weakref.ref(each) for each in (table, stencil.weights, gradient.padded)]

    memo.forget()
    references = simulated()
    gc.collect()
    assert [reference() is None for reference in references] == [True] * 3


def test_an_op_shows_its_primitive_and_cannot_be_changed(graph):
    tp.ops.clip(graph.add_variable(4), None, 6)
    (op,) = program_of(graph).body
    assert (op.primitive.function.name, op.primitive.arguments) == ("clip", (Slot.INPUT, None, 6))
    for frozen, field in [(op, "name"), (op.primitive, "arguments"), (program_of(graph), "body")]:
        with pytest.raises(attrs.exceptions.FrozenInstanceError):
            setattr(frozen, field, ())


def test_a_program_does_not_see_what_is_recorded_later(graph):
    x = graph.add_variable(4)
    with graph.repeat(2):
        x += 1
        program = program_of(graph)
        x += 1
    graph.set_tile_mapping(x, 3)
    assert (len(program.runs), program.assignments) == (1, {})


def test_steps_know_their_scope_and_origin(graph):
    x = graph.add_variable(64)
    with graph.naming("block"):
        with graph.naming("gate"):
            tp.ops.sigmoid(x)
        tp.ops.sum(x, name="total")
    x * 2
    first, *_, middle, last = tp.simulate(graph).steps
    assert (first.name, first.op, first.scope) == ("gate", "sigmoid", ("block", "gate"))
    assert (middle.name, middle.origin, middle.scope) == ("total", ("sum",), ("block",))
    assert (last.name, last.op, last.scope) == ("multiply_0", "multiply", ())


def test_the_figures_of_the_steps_add_up_to_the_programs(tmp_path):
    graph = tp.Graph(tp.Target.mk2(2, 8))
    x = tp.ops.stream_in(graph.add_host_tensor((300, 300)))
    with graph.repeat(3):
        tp.ops.copy(tp.ops.stencil(tp.pad(x, 1), np.ones((3, 3))).T, x)
    tp.simulate(graph).save(tmp_path / "profile.json")
    profile = tp.Profile.load(tmp_path / "profile.json")
    for name in ("compute_cycles", "bytes_sent", "bytes_received", "link_bytes", "host_bytes"):
        total = sum(step.runs * step.by_tile[name] for step in profile.steps)
        np.testing.assert_array_equal(total, getattr(profile, name))
    peaks = [step.by_tile["peak_bytes"] for step in profile.steps]
    np.testing.assert_array_equal(np.max(peaks, axis=0), profile.peak_bytes)


def test_a_repeated_layer_is_costed_once_and_blames_its_own_tensors(graph, monkeypatch):
    counted, analyse = [], lowering.analyse
    monkeypatch.setattr(lowering, "analyse", lambda *args: counted.append(0) or analyse(*args))
    memo.forget()
    for name in "abc":
        tp.ops.copy(tp.pad(graph.add_variable(9000, name=name, mapping=0), 1, "wrap"), mapping=1)
    steps = tp.simulate(graph).steps
    assert len(counted) == 1
    assert all(f"of '{name}'" in step.explain() for name, step in zip("abc", steps, strict=True))


@pytest.mark.parametrize("make", MAKERS)
def test_remembering_changes_no_profile(make):
    def profiles(forgets):
        for seed in range(40):
            world = World(seed // 4, "float16")
            y = make(world).build()
            world.rng = np.random.default_rng(seed)
            some = world.pick([*world.inputs, y])
            if forgets:
                memo.forget()
            yield tp.simulate(world.graph, {some: world.random_mapping(some.shape)[0]})

    assert list(profiles(False)) == list(profiles(True))


def test_a_graph_has_no_public_name_for_the_compiler(graph):
    assert {name for name in dir(graph) if not name.startswith("_")} == {
        "on_ipus",
        *("add_constant", "add_host_tensor", "add_variable", "get_tile_mapping", "naming"),
        *(
            "fuse",
            "memory_share",
            "io_tiles",
            "partials",
            "repeat",
            "set_tile_mapping",
            "target",
            "tensors",
        ),
    }
