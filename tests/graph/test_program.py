"""A program is data: it pickles, passes can rewrite it, and like ops are lowered once."""

import copy
import pickle

import attrs
import numpy as np
import pytest

import tilepad as tp
from tests.internals import program_of
from tests.ops.random_ops import MAKERS
from tests.oracle import World
from tilepad import memo
from tilepad.compiler import lowering
from tilepad.primitives.elementwise import Slot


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
        *("add_constant", "add_host_tensor", "add_variable", "get_tile_mapping", "naming"),
        *("repeat", "set_tile_mapping", "target", "tensors"),
    }
