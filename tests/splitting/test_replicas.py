"""The figures and mappings of a machine of replicas."""

import pickle

import numpy as np
import onnx
import pytest

import tilepad as tp
import tilepad.onnx
import tilepad_simulator as simulator
from tests.splitting.replicating import replicate
from tilepad import ops
from tilepad.errors import MappingError
from tilepad.mapping import Blocks, Linear, Stored
from tilepad_simulator.kernels import Number, Operation, elementwise_cycles

TILES = 4


def machine(ipus):
    return tp.Target.mk2(tiles_per_ipu=TILES, ipus=ipus)


def scaled(batch, ipus, share=2):
    graph = tp.Graph(machine(ipus))
    with graph.on_ipus(0):
        x, w = graph.add_variable((batch, 8, 32), name="x"), graph.add_variable((32, 32), name="w")
        y = ops.relu(x @ w, name="y")
    if share:
        replicate(graph, [x], share)
    return graph, x, w, y


def summed(replicas, length, ipus=None):
    """Each replica has one row, and all end with their sum."""
    graph = tp.Graph(machine(ipus or replicas))
    x = graph.add_variable((replicas, length))
    replicate(graph, [x], 1)
    ops.sum(x, 0, mapping=Linear())
    profile = tp.simulate(graph)
    return profile, [step for step in profile.steps if step.op == "all_reduce"]


def test_the_profile_is_that_of_the_same_ops_recorded_on_each_ipu():
    apart = tp.Graph(machine(4))
    for ipu in range(3):
        with apart.on_ipus(ipu):
            ops.relu(apart.add_variable((2, 8, 32)) @ apart.add_variable((32, 32)))
    expected, profile = tp.simulate(apart), tp.simulate(scaled(6, 4)[0])
    assert (profile.cycles, profile.target) == (expected.cycles, expected.target)
    for name in (
        "compute_cycles",
        "sync_cycles",
        "bytes_sent",
        "peak_bytes",
        "traffic_between_tiles",
    ):
        assert np.array_equal(getattr(profile, name), getattr(expected, name)), name
    assert sum(step.bytes_received for step in profile.steps) == expected.bytes_received.sum() > 0
    assert [span.ipu for span in profile.steps[0].spans] == [0, 1, 2]
    assert np.array_equal(sum(s.by_tile["bytes_sent"] for s in profile.steps), expected.bytes_sent)


def test_a_pickled_graph_keeps_its_replicas():
    graph, *_ = scaled(6, 4)
    assert tp.simulate(pickle.loads(pickle.dumps(graph))) == tp.simulate(graph)


@pytest.mark.parametrize(("replicas", "length"), [(2, 1 << 15), (4, 1 << 15), (8, 1 << 18)])
def test_an_all_reduce_costs_what_its_steps_do_on_the_whole_machine(replicas, length):
    target = machine(replicas)
    profile, (scatter, gather) = summed(replicas, length)
    assert scatter.runs == gather.runs == replicas - 1
    ring, words = [*range(0, replicas, 2), *range(replicas - 1, 0, -2)], length // replicas
    pairs = list(zip(ring, np.roll(ring, 1).tolist(), strict=True))
    sent = [simulator.Transfer(*pair[::way], 2 * words) for pair in pairs for way in (1, -1)]
    port = simulator.Port(words=words // TILES, fragments=2)
    adding = elementwise_cycles(target, Number.FLOAT32, Operation.ADD, np.array(words // TILES))
    for step, compute in (scatter, adding), (gather, 0):
        by_hand = simulator.Step(send=port, receive=port, transfers=sent, compute_cycles=compute)
        assert step.total_cycles == step.runs * simulator.run(target, [by_hand]).cycles
        assert step.link_bytes == 4 * length
        assert len(step.link_spans) == len({(t.source, t.destination) for t in sent})
    assert scatter.memory_bytes["buffers"] == 4 * words // TILES
    assert gather.memory_bytes["buffers"] == 0
    assert "a larger batch" in gather.explain()
    assert profile.traffic_between_tiles.sum(axis=0).tolist() == profile.bytes_received.tolist()


@pytest.mark.parametrize("replicas", [3, 5, 6, 16])
def test_little_data_takes_few_rounds_and_still_moves_each_chunk_once(replicas):
    length = TILES * replicas * 32
    profile, steps = summed(replicas, length, ipus=16)
    assert sum(step.runs for step in steps) == 2 * int(np.ceil(np.log2(replicas)))
    assert profile.link_bytes.sum() == 2 * (replicas - 1) * 4 * length
    assert not profile.link_bytes[replicas * TILES :].any()


def test_only_the_all_reduces_that_outputs_need_are_costed():
    graph, _, w, y = scaled(4, 2)
    loss = ops.sum(y)
    tp.grad(loss, [w])
    sent = [tp.simulate(graph, outputs=wanted).link_bytes.sum() for wanted in (y, loss, None)]
    assert 0 == sent[0] < sent[1] < w.size * 4 < sent[2]


@pytest.mark.parametrize("mapping", [None, 3, Blocks((1, 2, 2)), Stored(Blocks(), order=(2, 0, 1))])
def test_each_replica_maps_its_share_as_one_ipu_would(mapping):
    (graph, x, w, y), (alone, own_x, own_w, own_y) = scaled(5, 4), scaled(2, 1, share=None)
    if mapping:
        assert (
            tp.simulate(graph, {x: mapping}).cycles == tp.simulate(alone, {own_x: mapping}).cycles
        )
        graph.set_tile_mapping(x, mapping)
        alone.set_tile_mapping(own_x, mapping)
    for whole, own in (x, own_x), (y, own_y):
        tiles = alone.get_tile_mapping(own).to_array()
        expected = np.concatenate([tiles + ipu * TILES for ipu in range(3)])[:5]
        assert np.array_equal(graph.get_tile_mapping(whole).to_array(), expected)
    assert graph.get_tile_mapping(w).layout.digest == alone.get_tile_mapping(own_w).layout.digest
    assert tp.simulate(graph, {x: graph.get_tile_mapping(x)}) == tp.simulate(graph)


def test_mappings_that_make_replicas_differ_are_refused():
    graph, x, w, _ = scaled(4, 2)
    before = tp.simulate(graph)
    with pytest.raises(MappingError, match="all replicas must be alike"):
        graph.set_tile_mapping(x[0], 1)
    with pytest.raises(MappingError, match="the first replica has tiles 0 to 3"):
        tp.simulate(graph, {w: TILES})
    assert tp.simulate(graph) == before


def test_a_search_improves_each_replica(tmp_path):
    graph, x, _, y = scaled(6, 4)
    graph.set_tile_mapping(y, 0)
    found = tp.optimize(graph, fixed=x, effort=0.02, progress=False)
    assert found.lower_bound <= found.profile.cycles < found.baseline.cycles
    found.save(tmp_path / "best.json")
    assert tp.simulate(graph, tp.load_mappings(tmp_path / "best.json", graph)) == found.profile


def test_a_summary_counts_all_replicas():
    def summary(batch, ipus):
        net = onnx.parser.parse_model(f"""<opset_import: ["": 18]>
            net (float[{batch}, 1, 16, 16] x) => (float[] y)
            <float[1, 1, 3, 3] w = {{1, 2, 3, 4, 5, 6, 7, 8, 9}}> {{
                [conv] y = Conv<pads = [1, 1, 1, 1]>(x, w)
            }}""")
        model = tilepad.onnx.load(net, machine(ipus), split="replicas", trainable=True)
        return model.with_training_step().summary()

    many, one = summary(3, 3), summary(1, 1)
    for kind, owed in one.padding.items():
        assert many.padding[kind].bytes == 3 * owed.bytes
    ours, its = many.layers.rows[0], one.layers.rows[0]
    assert (ours.padding_bytes, ours.halo_bytes) == (3 * its.padding_bytes, 3 * its.halo_bytes)
    assert ours.utilisation == pytest.approx(its.utilisation, rel=0.01)
    assert many.training.total_bytes["weights"] == 3 * 9 * 4
    assert many.training.cycles["backward"] > one.training.cycles["backward"]
    assert sum(many.training.cycles.values()) == many.cycles
    assert many.cycles_by_kind["AllReduce"] > 0


def test_a_step_that_is_repeated_counts_once_a_round_in_the_cost_of_training():
    graph, _, w, _ = scaled(6, 3)
    with graph.repeat(5):
        step = tp.training_step(ops.sum(graph.add_variable((8, 32)) @ w), {"w": w})
    cost = step.cost()
    assert sum(cost.cycles.values()) == cost.profile.cycles


def test_a_search_makes_replicas_fit():
    graph = tp.Graph(machine(2))
    x, w = graph.add_variable((2, 50_000)), graph.add_variable(150_000, mapping=0)
    replicate(graph, [x], 1)
    x * w[:50_000]
    assert not tp.simulate(graph, allow_overflow=True).fits
    assert tp.optimize(graph, effort=0.02, progress=False).profile.fits
